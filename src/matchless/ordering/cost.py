"""The pairwise cost of a soft permutation, its gradient, and the steps that lower it.

``permutation[s, i, k]`` is the weight of element i of set s at position k. Positions are the
cells of a lattice in row-major order, and only cells in a line along one axis are compared.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from matchless.runtime.errors import InputError
from matchless.tensors.dense import batch_product
from matchless.tensors.precision import widen, without_autocast

# Up to this many positions a product with a matrix of signs beats a cumulative sum.
_SIGN_MATRIX_POSITIONS = 128
_LEAST_NORM = 1e-10  # The paper's floor under the norm of the comparisons.


def ordering_cost(
    comparisons: Tensor,
    permutation: Tensor,
    shape: Sequence[int] | None = None,
    neighbors: bool = False,
) -> Tensor:
    """Return each set's cost: on a hard order, twice the sum of C[i, j] over i before j.

    Args:
        comparisons: The antisymmetric matrix C of each set and axis, shape ``(batch, axes, n, n)``.
        permutation: The weight of each element at each position, shape ``(batch, n, n)``.
        shape: The sides of the lattice of positions. ``None`` is a sequence.
        neighbors: Whether only adjacent positions count.

    Example:
        >>> comparisons = torch.tensor([[[[0.0, -1.0], [1.0, 0.0]]]])  # 0 belongs before 1
        >>> ordering_cost(comparisons, torch.eye(2)[None])
        tensor([-2.])
    """
    gradient = cost_gradient(comparisons, permutation, shape, neighbors)
    return (permutation * gradient).sum((1, 2)) / 2


def cost_gradient(
    comparisons: Tensor,
    permutation: Tensor,
    shape: Sequence[int] | None = None,
    neighbors: bool = False,
) -> Tensor:
    """Return the gradient of ``ordering_cost`` with respect to ``permutation``, in closed form.

    Args:
        comparisons: The antisymmetric matrix C of each set and axis, shape ``(batch, axes, n, n)``.
        permutation: The weight of each element at each position, shape ``(batch, n, n)``.
        shape: The sides of the lattice of positions. ``None`` is a sequence.
        neighbors: Whether only adjacent positions count.
    """
    permutation = widen(permutation)
    lattice = Lattice(shape or permutation.shape[-1:], permutation, neighbors)
    if comparisons.ndim != 4 or comparisons.shape[1] != len(lattice.shape):
        raise InputError(
            f"comparisons must have shape (batch, {len(lattice.shape)}, n, n), "
            f"but have {tuple(comparisons.shape)}."
        )
    pulls = 2 * comparisons.to(permutation.dtype)
    with without_autocast(permutation):
        return lattice.add_gradient(torch.zeros_like(permutation), pulls.unbind(1), permutation)


class Lattice:
    """The positions that a set is laid out on, for tensors of the type and device of ``like``."""

    def __init__(self, shape: Sequence[int], like: Tensor, neighbors: bool = False) -> None:
        self.shape, self._neighbors = tuple(shape), neighbors
        self._signs: list[Tensor] = []
        if (n := math.prod(shape)) <= _SIGN_MATRIX_POSITIONS:
            eye = torch.eye(n, dtype=like.dtype, device=like.device)
            self._signs = [self.lead(eye, axis) for axis in range(len(shape))]

    def add_gradient(self, total: Tensor, pulls: Sequence[Tensor], permutation: Tensor) -> Tensor:
        """Return ``total`` plus 2·C·D(P) for each axis, given each 2·C in ``pulls``."""
        for axis, pull in enumerate(pulls):
            # D acts on the positions, so it can come last, and autograd need not keep D(P).
            total = total + self.lead(batch_product(pull, permutation), axis)
        return total

    def lead(self, weights: Tensor, axis: int) -> Tensor:
        """Apply D along one axis of the lattice, whose cells are the last axis of ``weights``."""
        if self._signs:
            return weights @ self._signs[axis]
        cells = weights.unflatten(-1, self.shape)
        return lead(cells, axis - len(self.shape), self._neighbors).flatten(-len(self.shape))


def lead(weights: Tensor, dim: int = -1, neighbors: bool = False) -> Tensor:
    """Return D: at each position along ``dim``, the weight after it less the weight before it.

    >>> lead(torch.tensor([1.0, 2.0, 4.0]))
    tensor([ 6.,  3., -3.])
    """
    return _Lead.apply(weights, dim, neighbors)


class _Lead(torch.autograd.Function):
    """D is linear and its adjoint is −D, so nothing is saved."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, dim: int, neighbors: bool) -> Tensor:
        ctx.dim, ctx.neighbors = dim, neighbors
        last = weights.shape[dim] - 1
        if neighbors:
            result = torch.zeros_like(weights)
            result.narrow(dim, 0, last).add_(weights.narrow(dim, 1, last))
            result.narrow(dim, 1, last).sub_(weights.narrow(dim, 0, last))
            return result
        sums = weights.cumsum(dim)
        return (sums.narrow(dim, last, 1) + weights).sub_(sums, alpha=2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return lead(grad, ctx.dim, ctx.neighbors).neg_(), None, None


def inverse_norm(squared: Tensor) -> Tensor:
    """Return 1 / sqrt(``squared``), or 0 where comparisons express no preference.

    The paper divides by at least 1e-10 instead, which gives a set of equal elements a gradient
    of rounding noise times 1e10.
    """
    return squared.clamp(min=_LEAST_NORM**2).rsqrt().masked_fill(squared <= _LEAST_NORM**2, 0)
