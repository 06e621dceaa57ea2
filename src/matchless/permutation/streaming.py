"""Running a function over a few rows at a time, in the backward pass too."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from matchless.runtime.threads import spans

# Entries in a block. On a CPU it should stay in the cache; a GPU needs enough to keep it busy.
BLOCK_ENTRIES = {"cpu": 2**20, "cuda": 2**25}
_LEAST_ROWS = 16
_WIDEST_ATTENTION = 128


def over_rows(
    function: Callable[..., Tensor],
    width: int,
    parts: Sequence[Tensor],
    shared: Sequence[Tensor],
    *,
    add: bool = False,
) -> Tensor:
    """Return ``function(*parts, *shared)``, worked out for one block of rows at a time.

    Whatever ``function`` makes on the way is dropped, and made again for the backward pass.

    Args:
        function: Returns one row for each row of its block, unless ``add`` is set.
        width: How many entries it makes on the way for each row, over the whole batch.
        parts: Tensors of shape ``(..., n, d)``, to be cut into blocks.
        shared: Tensors that each block needs whole.
        add: Sum the results of the blocks.
    """
    budget = BLOCK_ENTRIES["cuda" if parts[0].is_cuda else "cpu"]
    blocks = spans(parts[0].shape[-2], max(_LEAST_ROWS, budget // max(width, 1)))
    if len(blocks) <= 1:
        return function(*parts, *shared)
    job = _Job(function, blocks, len(parts), len(parts) + len(shared), add)
    probe = function(*job.cut([tensor.detach() for tensor in (*parts, *shared)], slice(1)))
    return _Streamed.apply(job, *parts, *shared, *_parameters(probe))


@dataclass(frozen=True)
class _Job:
    function: Callable[..., Tensor]
    blocks: list[slice]
    parts: int
    arguments: int
    add: bool

    def cut(self, tensors: Sequence[Any], block: slice) -> list[Any]:
        return [
            tensor[..., block, :] if index < self.parts and tensor is not None else tensor
            for index, tensor in enumerate(tensors)
        ]


class _Streamed(torch.autograd.Function):
    """Both passes write into tensors that are made once.

    ``torch.utils.checkpoint`` keeps a few small objects for each block. They split the holes that
    the blocks leave in the heap, and memory creeps towards the size of the whole matrix.
    """

    @staticmethod
    def forward(context: Any, job: _Job, *tensors: Tensor) -> Tensor:
        context.job = job
        context.save_for_backward(*tensors)
        for block in job.blocks:
            piece = job.function(*job.cut(tensors[: job.arguments], block))
            if block.start == 0:
                rows = piece.shape[-2] if job.add else job.blocks[-1].stop
                result = piece.new_zeros(*piece.shape[:-2], rows, piece.shape[-1])
            (result if job.add else result[..., block, :]).add_(piece)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        job, tensors = context.job, context.saved_tensors
        wanted = [index for index, needed in enumerate(context.needs_input_grad[1:]) if needed]
        totals = [torch.zeros_like(t) if i in wanted else None for i, t in enumerate(tensors)]
        for block in job.blocks:
            inputs = job.cut(tensors, block)
            for index in range(job.arguments):
                inputs[index] = inputs[index].detach().requires_grad_(index in wanted)
            with torch.enable_grad():
                piece = job.function(*inputs[: job.arguments])
            shares = torch.autograd.grad(
                piece,
                [inputs[index] for index in wanted],
                gradient if job.add else gradient[..., block, :],
                retain_graph=len(tensors) > job.arguments,
            )
            for index, share in zip(wanted, shares, strict=True):
                job.cut(totals, block)[index].add_(share)
        return None, *totals


def _parameters(result: Tensor) -> list[Tensor]:
    """Return the trainable tensors behind ``result``, such as those of a learned nonlinearity."""
    nodes: list[Any] = [result.grad_fn] if result.grad_fn else []
    for node in nodes:
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in nodes:
                nodes.append(earlier)
    return [node.variable for node in nodes if hasattr(node, "variable")]


def can_attend(keys: Tensor, values: Tensor) -> bool:
    """Return whether a fused kernel serves. Without one, torch would build the whole matrix."""
    narrow = max(keys.shape[-1], values.shape[-1]) <= _WIDEST_ATTENTION
    return narrow and not (keys.is_cuda and keys.dtype == torch.float64)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return ``softmax(queries @ keys.T) @ values`` by fused attention."""
    batch = torch.broadcast_shapes(queries.shape[:-2], keys.shape[:-2], values.shape[:-2])
    # The fused kernels want four dimensions and one width, a multiple of eight.
    width = 8 * math.ceil(max(keys.shape[-1], values.shape[-1]) / 8)

    def fitted(part: Tensor) -> Tensor:
        padded = functional.pad(part, (0, width - part.shape[-1])).expand(*batch, -1, -1)
        return padded.reshape(batch.numel(), 1, part.shape[-2], width).contiguous()

    mixed = functional.scaled_dot_product_attention(
        fitted(queries), fitted(keys), fitted(values), scale=1.0
    )
    return mixed.reshape(*batch, queries.shape[-2], width)[..., : values.shape[-1]]
