"""Sums over attention weights that are never stored.

The weights are ``softmax(queries @ keys.mT)`` along each row, or else ``relu(queries @ keys.mT)``.
Both passes make them a block of rows at a time. Inputs have shape ``(..., rows, width)``, with
batch dimensions that broadcast and one floating-point type, which autocast does not lower.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from matchless.tensors.blocks import batch_shape, row_blocks
from matchless.tensors.precision import without_autocast

# Torch's fused kernels take vectors up to this width, and want a multiple of the step.
_FUSED_WIDTH, _FUSED_WIDTH_STEP = 128, 8


def attend(queries: Tensor, keys: Tensor, values: Tensor, softmax: bool = True) -> Tensor:
    """Return ``weights @ values``."""
    width = max(keys.shape[-1], values.shape[-1])
    # A GPU has no fused kernel for float64, and torch would then build the whole matrix.
    if softmax and width <= _FUSED_WIDTH and (keys.is_cpu or keys.dtype != torch.float64):
        return _fused(queries, keys, values)
    return _blockwise(queries, keys, values, transposed=False, softmax=softmax)


def spread(queries: Tensor, keys: Tensor, values: Tensor, softmax: bool = True) -> Tensor:
    """Return ``weights.mT @ values``: each query shares its value among the keys.

    >>> spread(torch.zeros(3, 1), torch.ones(2, 1), torch.ones(3, 1)).flatten()
    tensor([1.5000, 1.5000])
    """
    return _blockwise(queries, keys, values, transposed=True, softmax=softmax).mT


def _one_batch(*tensors: Tensor) -> tuple[torch.Size, list[Tensor]]:
    """Return the batch dimensions of the tensors, and each with those merged into one."""
    batch = batch_shape(*tensors)
    count = batch.numel()
    return batch, [t.expand(*batch, -1, -1).reshape(count, *t.shape[-2:]) for t in tensors]


def _fused(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    batch, parts = _one_batch(queries, keys, values)
    width = max(keys.shape[-1], values.shape[-1])
    width += -width % _FUSED_WIDTH_STEP
    q, k, v = (functional.pad(p, (0, width - p.shape[-1])).contiguous()[:, None] for p in parts)
    with without_autocast(keys):
        mixed = functional.scaled_dot_product_attention(q, k, v, scale=1.0)
    return mixed.reshape(*batch, queries.shape[-2], width)[..., : values.shape[-1]]


def _blockwise(
    queries: Tensor, keys: Tensor, values: Tensor, transposed: bool, softmax: bool
) -> Tensor:
    batch, (queries, keys, values) = _one_batch(queries, keys, values)
    # With the keys along the last axis, the products of thin matrices vectorise.
    result = _Blockwise.apply(queries, keys.mT.contiguous(), values, transposed, softmax)
    return result.reshape(*batch, *result.shape[1:])


def _logits(queries: Tensor, keys: Tensor) -> Iterator[tuple[slice, Tensor]]:
    for rows in row_blocks(queries, len(keys) * keys.shape[2]):
        yield rows, queries[:, rows] @ keys


def _new_result(
    queries: Tensor, keys: Tensor, values: Tensor, transposed: bool, softmax: bool
) -> Tensor:
    batch, n, _ = queries.shape
    if transposed:
        return queries.new_zeros(batch, values.shape[2], keys.shape[2])
    return queries.new_zeros(batch, n, values.shape[2])


def _forward(
    queries: Tensor, keys: Tensor, values: Tensor, transposed: bool, softmax: bool
) -> Tensor:
    result = _new_result(queries, keys, values, transposed, softmax)
    with without_autocast(queries):
        for rows, logits in _logits(queries, keys):
            weights = logits.softmax(2) if softmax else logits.relu_()
            if not transposed:
                result[:, rows] = weights @ values
            else:
                result.baddbmm_(values[:, rows].mT, weights)
    return result


def _new_gradients(queries: Tensor, keys: Tensor, values: Tensor, *_: object) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape) for tensor in (queries, keys, values)]


def _backward(
    queries: Tensor, keys: Tensor, values: Tensor, grad: Tensor, transposed: bool, softmax: bool
) -> list[Tensor]:
    of_queries, of_keys, of_values = gradients = _new_gradients(queries, keys, values)
    grad = grad.contiguous()
    with without_autocast(queries):
        for rows, logits in _logits(queries, keys):
            weights = logits.softmax(2) if softmax else logits.relu_()
            # The gradient of the weights is the product of two thin matrices, left @ right.
            if transposed:
                left, right = values[:, rows], grad
                of_values[:, rows] = weights @ right.mT
            else:
                left, right = grad[:, rows], values.mT
                of_values.baddbmm_(weights.mT, left)
            if softmax:
                mixed = of_values[:, rows] if transposed else weights @ values
                means = (left * mixed).sum(2, keepdim=True)
                of_logits = weights.mul_(torch.baddbmm(-means, left, right))
            else:
                of_logits = weights.sign_().mul_(left @ right)
            of_queries[:, rows] = of_logits @ keys.mT
            of_keys.baddbmm_(queries[:, rows].mT, of_logits)
    return gradients


# The compiler sees each pass as one operator. It would otherwise unroll the loop over the blocks.
_forward_operator = torch.library.custom_op("matchless::attention", _forward, mutates_args=())
_forward_operator.register_fake(_new_result)
_backward_operator = torch.library.custom_op(
    "matchless::attention_grad", _backward, mutates_args=()
)
_backward_operator.register_fake(_new_gradients)


class _Blockwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, values: Tensor, transposed: bool, softmax: bool
    ) -> Tensor:
        ctx.save_for_backward(q, k, values)
        ctx.options = transposed, softmax
        run = _forward_operator if torch.compiler.is_compiling() else _forward
        return run(q, k, values, transposed, softmax)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        run = _backward_operator if torch.compiler.is_compiling() else _backward
        queries, keys, values = ctx.saved_tensors
        return *run(queries, keys, values, grad, *ctx.options), None, None
