"""The built-in comparator: a two-layer network on every pair, without a tensor of the pairs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from matchless.ordering import kernels
from matchless.ordering.base import WideLinear
from matchless.runtime.checks import whole_number
from matchless.runtime.threads import spans
from matchless.tensors.precision import widen, without_autocast

_BLOCK_ENTRIES = 1 << 24


class Comparator(nn.Module):
    """``f(a, b) = Linear(ReLU(Linear([a; b])))``, with one output for each axis of a lattice.

    The first layer is applied to each element once, not to each pair, and the hidden units of the
    pairs are never stored. The last layer has no bias, which would cancel in f(a, b) − f(b, a).

    Example:
        >>> Comparator(features=3, axes=2)(torch.rand(8, 5, 3), torch.rand(8, 4, 3)).shape
        torch.Size([8, 2, 5, 4])
    """

    def __init__(self, features: int, hidden: int = 16, axes: int = 1) -> None:
        super().__init__()
        features = whole_number(features, "features", least=1)
        self.hidden = WideLinear(2 * features, whole_number(hidden, "hidden", least=1))
        self.output = WideLinear(hidden, whole_number(axes, "axes", least=1), bias=False)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """Map ``(batch, n, features)`` and ``(batch, m, features)`` to ``(batch, axes, n, m)``."""
        a, b = widen(a), widen(b)
        of_a, of_b = self.hidden.weight.to(a.dtype).chunk(2, dim=1)
        with without_autocast(a):
            first = nn.functional.linear(a, of_a, self.hidden.bias.to(a.dtype))
            second = nn.functional.linear(b, of_b)
            weight = self.output.weight.to(a.dtype)
            return _PairScores.apply(first.contiguous(), second.contiguous(), weight)


def _blocks(first: Tensor, second: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield some rows at a time, and their pairs' hidden units: ``(batch, rows, m, hidden)``."""
    for rows in spans(first.shape[1], max(1, _BLOCK_ENTRIES // max(1, second.numel()))):
        yield rows, (first[:, rows, None] + second[:, None]).relu_()


class _PairScores(torch.autograd.Function):
    """``scores[s, a, i, j] = weight[a] @ relu(first[s, i] + second[s, j])``."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(first, second, weight)
        (batch, n, hidden), m = first.shape, second.shape[1]
        scores = first.new_empty(batch, len(weight), n, m)
        if kernels.serves(first):
            weights = weight.repeat(batch, 1, 1)
            entries = scores.numel() * hidden // 8
            kernels.run(kernels.score_pairs, entries, first, second, weights, scores)
        else:
            for rows, units in _blocks(first, second):
                scores[:, :, rows] = (units @ weight.T).permute(0, 3, 1, 2)
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first, second, weight = ctx.saved_tensors
        (batch, axes, n, m), hidden = grad.shape, first.shape[2]
        # All three gradients follow from the sums of `grad` over the pairs where a unit is on.
        by_i, by_j = grad.new_zeros(batch, axes, n, hidden), grad.new_zeros(batch, axes, m, hidden)
        if kernels.serves(first):
            tensors = first, second, grad.contiguous(), by_i, by_j
            kernels.run(kernels.sum_active_pairs, grad.numel() * hidden // 8, *tensors)
        else:
            for rows, units in _blocks(first, second):
                passed = units.sign_()[:, None] * grad[:, :, rows, :, None]
                by_i[:, :, rows] = passed.sum(3)
                by_j += passed.sum(2)
        of_weight = (by_i * first[:, None]).sum((0, 2)) + (by_j * second[:, None]).sum((0, 2))
        return (by_i * weight[:, None]).sum(1), (by_j * weight[:, None]).sum(1), of_weight
