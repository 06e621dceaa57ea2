"""The best vector for a new row, with the columns held still."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from matchless.similarity.objective.losses import LOSSES
from matchless.similarity.placement import gramian

_MOST_STEPS = 50


@dataclass(frozen=True)
class FoldIn:
    """One row's part of the objective.

    Attributes:
        columns: Q.
        weights: The weight of each column in a typical row that has no pair with it.
        imputed: Its label there.
        loss: The name of the loss.
        regularization: λ.
    """

    columns: np.ndarray
    weights: np.ndarray
    imputed: np.ndarray
    loss: str
    regularization: float

    @cached_property
    def _everywhere(self) -> tuple[Tensor, Tensor]:
        """The matrix and right-hand side of the row's problem, were no pair observed."""
        columns = torch.from_numpy(self.columns)
        weighted = columns * torch.from_numpy(self.weights)[:, None]
        matrix = gramian(weighted, columns)
        matrix.diagonal().add_(self.regularization)
        return matrix, gramian(weighted, torch.from_numpy(self.imputed)[:, None])[:, 0]

    def __call__(self, cols: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Return the vector of a row with these pairs, penalised for its distance from ``prior``.

        The problem is convex, and under the squared loss one Newton step solves it.
        """
        loss, (matrix, target) = LOSSES[self.loss], self._everywhere
        given = (self.columns[cols], self.weights[cols], self.imputed[cols], labels, prior)
        q, w, imputed, y, p = (torch.tensor(array, dtype=torch.float64) for array in given)
        matrix = matrix - (q.T * w) @ q
        target = target - q.T @ (w * imputed) + self.regularization * p

        def value(x: Tensor) -> float:
            return float(loss.value(y, q @ x).sum() + x @ (0.5 * matrix @ x - target))

        for _ in range(1 if self.loss == "squared" else _MOST_STEPS):
            scores = q @ p
            gradient = q.T @ loss.slope(y, scores) + matrix @ p - target
            step = torch.linalg.solve((q.T * loss.curvature(y, scores)) @ q + matrix, gradient)
            if step @ gradient < 1e-14:
                break
            ceiling = value(p) + 1e-9
            while value(p - step) > ceiling:
                step /= 2
            p = p - step
        return p.numpy()
