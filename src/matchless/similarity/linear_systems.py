"""Conjugate gradients, and ridge regression by them."""

from collections.abc import Callable
from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from matchless.similarity.placement import Placement

# The regression is part of a sweep, or of a guess for new entities, so three digits are plenty.
_RIDGE_TOLERANCE = 1e-3


def conjugate_gradients(
    matrix: Callable[[Tensor], Tensor],
    target: Tensor,
    precondition: Callable[[Tensor], Tensor],
    inner: Callable[[Tensor, Tensor], float],
    max_steps: int,
    tolerance: float,
    curvature: Callable[[Tensor], float],
) -> Tensor:
    """Return a rough solution of ``matrix(x) = target``.

    Args:
        matrix: A positive definite linear map.
        target: The right-hand side.
        precondition: Returns a new tensor near the inverse map of its argument.
        inner: The inner product.
        max_steps: The most steps.
        tolerance: Stop once the preconditioned residual has shrunk by this factor.
        curvature: ``inner(x, matrix(x))`` at less cost. The last step needs no more than that.
    """
    solution, residual = torch.zeros_like(target), target.clone()
    direction = precondition(residual)
    size = first_size = inner(residual, direction)
    for step in range(1, max_steps + 1):
        product = matrix(direction) if step < max_steps else None
        along = curvature(direction) if product is None else inner(direction, product)
        if not (along > 0 and size > 0):  # The target is zero, or rounding has taken over.
            break
        solution.add_(direction, alpha=size / along)
        if product is None:
            break
        residual.sub_(product, alpha=size / along)
        del product
        scaled = precondition(residual)
        size, last_size = inner(residual, scaled), size
        if size <= tolerance**2 * first_size:
            break
        direction = scaled.add_(direction, alpha=size / last_size)
    return solution


class Ridge:
    """Regression from dense or sparse ``features`` X to vectors Y: ‖Y − XW‖² + penalty · ‖W‖²."""

    def __init__(self, features: Any, placement: Placement, penalty: float = 1.0) -> None:
        self._placement, self._penalty = placement, penalty
        self._pattern = None
        if sparse.issparse(features):
            features = features.tocsr()
            self._pattern = placement.pattern(features)
        self._values = placement.tensor(features if self._pattern is None else features.data)
        self._diagonal = placement.tensor((features**2).sum(axis=0) + penalty)[:, None]

    def predict(self, weights: Tensor) -> Tensor:
        """Return XW."""
        if self._pattern is None:
            return self._values @ weights
        return self._pattern.times(self._values, weights)

    def _add_transposed(self, vectors: Tensor, out: Tensor) -> Tensor:
        if self._pattern is None:
            return out.addmm_(self._values.T, vectors)
        return self._pattern.add_transposed(self._values, vectors, out)

    def _inner(self, x: Tensor, y: Tensor) -> float:
        return self._placement.inner(x.view(-1), y.view(-1))

    def _curvature(self, weights: Tensor) -> float:
        predicted = self.predict(weights)
        return self._inner(predicted, predicted) + self._penalty * self._inner(weights, weights)

    def correction(self, weights: Tensor, errors: Tensor, max_steps: int) -> Tensor:
        """Return what to add to ``weights``, given their ``errors`` Y − XW."""
        return conjugate_gradients(
            lambda x: self._add_transposed(self.predict(x), x * self._penalty),
            self._add_transposed(errors, weights * -self._penalty),
            lambda residual: residual / self._diagonal,
            self._inner,
            max_steps,
            _RIDGE_TOLERANCE,
            self._curvature,
        )
