"""The best vector for a new row, with the columns held still."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from matchless.similarity.objective.losses import LOSSES
from matchless.similarity.placement import gramian

# Under the logistic loss Newton's method takes about six steps, so this is only a safeguard.
_MOST_STEPS = 50
# The objective is of order one, and float64 cannot show a change that is much less than these.
_SOLVED, _ROUNDING = 1e-14, 1e-9


@dataclass(frozen=True)
class FoldIn:
    """One row's part of the objective.

    Attributes:
        columns: Q.
        weights: The weight of each column in a typical row that has no pair with it.
        imputed: Its label there.
        loss: The name of the loss.
    """

    columns: np.ndarray
    weights: np.ndarray
    imputed: np.ndarray
    loss: str

    @cached_property
    def _all_unobserved(self) -> tuple[Tensor, Tensor, Tensor]:
        """The eigenvalues and eigenvectors of QᵀWQ, and QᵀWỹ in that basis."""
        columns, weights = torch.from_numpy(self.columns), torch.from_numpy(self.weights)[:, None]
        values, basis = torch.linalg.eigh(gramian(columns, columns, weights))
        target = gramian(columns, torch.from_numpy(self.imputed)[:, None], weights)[:, 0]
        return values.clamp_(min=0), basis, target @ basis

    def __call__(
        self,
        cols: np.ndarray,
        labels: np.ndarray,
        confidences: np.ndarray,
        prior: np.ndarray,
        penalty: float,
    ) -> np.ndarray:
        """Return the vector of a row with these pairs, penalised for its distance from ``prior``.

        The problem is convex, and under the squared loss one Newton step solves it.
        """
        loss, (spectrum, basis, target) = LOSSES[self.loss], self._all_unobserved
        given = self.columns[cols], self.weights[cols], self.imputed[cols], labels, confidences
        q, w, imputed, y, c, p = (torch.tensor(a, dtype=torch.float64) for a in (*given, prior))
        q, p, diagonal = q @ basis, p @ basis, spectrum + penalty
        target = target - (w * imputed) @ q + penalty * p

        def value(x: Tensor) -> float:
            scores = q @ x
            observed = c @ loss.value(y, scores) - w @ scores**2 / 2
            return float(observed + x @ (diagonal * x / 2 - target))

        for _ in range(1 if self.loss == "squared" else _MOST_STEPS):
            scores = q @ p
            gradient = (c * loss.slope(y, scores) - w * scores) @ q + diagonal * p - target
            step = _solve(diagonal, q, c * loss.curvature(y, scores) - w, gradient)
            if step @ gradient < _SOLVED:
                break
            highest = value(p) + _ROUNDING
            while value(p - step) > highest:
                step /= 2
            p = p - step
        return (basis @ p).numpy()


def _solve(diagonal: Tensor, q: Tensor, excess: Tensor, target: Tensor) -> Tensor:
    """Solve (diag(``diagonal``) + qᵀ diag(``excess``) q) x = ``target``."""
    if len(q) >= len(diagonal):
        return torch.linalg.solve((q.T * excess) @ q + diagonal.diag(), target)
    # With fewer pairs than dimensions, Woodbury's identity gives a smaller system.
    scaled = q / diagonal
    small = excess[:, None] * (scaled @ q.T) + torch.eye(len(q), dtype=q.dtype)
    return target / diagonal - torch.linalg.solve(small, excess * (scaled @ target)) @ scaled
