"""The built-in comparator: a two-layer network on every pair, without a tensor of the pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from matchless.ordering.base import WideLinear
from matchless.runtime.checks import whole_number
from matchless.runtime.kernel import summing_kernel
from matchless.runtime.threads import spans
from matchless.tensors import kernels
from matchless.tensors.precision import like, widen, without_autocast

# Without the kernels, this many hidden units are held at once: 64 MB in float32.
_BLOCK_ENTRIES = 1 << 24
# A kernel handles about this many hidden units in the time of one entry of a Sinkhorn round.
_UNITS_PER_ENTRY = 8


class Comparator(nn.Module):
    """``f(a, b) = Linear(ReLU(Linear([a; b])))``, with one output for each axis of a lattice.

    The first layer is applied to each element once, not to each pair, and the hidden units of the
    pairs are never stored. The last layer has no bias, which would cancel in f(a, b) − f(b, a).

    Args:
        features: The width of an element.
        hidden: The width of the hidden layer.
        axes: The number of outputs.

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
        """Return f of every pair of an element of ``a`` and one of ``b``, ``(batch, axes, n, m)``.

        Args:
            a: Sets of shape ``(batch, n, features)``.
            b: Sets of shape ``(batch, m, features)``.
        """
        a, b = widen(a), widen(b)
        of_a, of_b = like(self.hidden.weight, a).chunk(2, dim=1)
        with without_autocast(a):
            first = nn.functional.linear(a, of_a, like(self.hidden.bias, a))
            second = nn.functional.linear(b, of_b)
            weight = like(self.output.weight, a)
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
            entries = scores.numel() * hidden // _UNITS_PER_ENTRY
            kernels.run(_score_pairs, entries, first, second, weights, scores)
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
            kernels.run(_sum_active_pairs, grad.numel() * hidden // _UNITS_PER_ENTRY, *tensors)
        else:
            for rows, units in _blocks(first, second):
                passed = units.sign_()[:, None] * grad[:, :, rows, :, None]
                by_i[:, :, rows] = passed.sum(3)
                by_j += passed.sum(2)
        of_weight = (by_i * first[:, None]).sum((0, 2)) + (by_j * second[:, None]).sum((0, 2))
        return (by_i * weight[:, None]).sum(1), (by_j * weight[:, None]).sum(1), of_weight


@summing_kernel
def _score_pairs(
    first: np.ndarray, second: np.ndarray, weight: np.ndarray, scores: np.ndarray
) -> None:
    """Set ``scores[s, a, i, j]`` to ``weight[s, a] @ relu(first[s, i] + second[s, j])``."""
    sets, axes, n, m = scores.shape
    zero = scores.dtype.type(0)
    for s in range(sets):
        for a in range(axes):
            for i in range(n):
                for j in range(m):
                    total = zero
                    for h in range(first.shape[2]):
                        unit = first[s, i, h] + second[s, j, h]
                        total += weight[s, a, h] * (zero if unit < zero else unit)
                    scores[s, a, i, j] = total


@summing_kernel
def _sum_active_pairs(
    first: np.ndarray, second: np.ndarray, grad: np.ndarray, by_i: np.ndarray, by_j: np.ndarray
) -> None:
    """Add ``grad[s, a, i, j]`` to ``by_i[s, a, i, h]`` and ``by_j[s, a, j, h]`` where h is on."""
    sets, axes, n, m = grad.shape
    zero = grad.dtype.type(0)
    for s in range(sets):
        for a in range(axes):
            for i in range(n):
                for j in range(m):
                    value = grad[s, a, i, j]
                    for h in range(first.shape[2]):
                        passed = value if first[s, i, h] + second[s, j, h] > zero else zero
                        by_i[s, a, i, h] += passed
                        by_j[s, a, j, h] += passed
