"""The best vectors for new rows, with the columns held still."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from matchless.runtime.threads import spans
from matchless.similarity.objective.losses import LOSSES
from matchless.similarity.placement import gramian

# Under the logistic loss Newton's method takes about six steps, so this is only a safeguard.
_MOST_STEPS = 50
# The objective is of order one, and float64 cannot show a change that is much less than these.
_SOLVED, _ROUNDING = 1e-14, 1e-9
_BATCH_NUMBERS = 1 << 18  # The columns of a batch of rows hold this many, which stay in the cache.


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
        labels: sparse.csr_array,
        confidences: np.ndarray,
        priors: np.ndarray,
        penalties: np.ndarray,
    ) -> np.ndarray:
        """Return a vector for each row of ``labels``. A row without pairs keeps its prior.

        Args:
            labels: The label of each of the rows' pairs.
            confidences: The weight of each stored entry of ``labels``.
            priors: A vector for each row, from which its distance is penalised.
            penalties: The λ of each row.
        """
        vectors, degrees = priors.astype(np.float64), np.diff(labels.indptr)
        # Rows with equally many pairs have systems of one size, and are solved as one batch.
        for degree in np.unique(degrees[degrees > 0]):
            alike = np.flatnonzero(degrees == degree)
            for span in spans(len(alike), max(1, _BATCH_NUMBERS // (degree * vectors.shape[1]))):
                rows = alike[span]
                entries = labels.indptr[rows, None] + np.arange(degree)
                pairs = labels.indices[entries], labels.data[entries], confidences[entries]
                vectors[rows] = self._minimize(*pairs, vectors[rows], penalties[rows, None])
        return vectors

    def _minimize(
        self,
        cols: np.ndarray,
        labels: np.ndarray,
        confidences: np.ndarray,
        priors: np.ndarray,
        penalties: np.ndarray,
    ) -> np.ndarray:
        """Return the best vectors of a batch of rows, which run along every array's first axis.

        Each problem is convex, and under the squared loss one Newton step solves it.
        """
        loss, (spectrum, basis, target) = LOSSES[self.loss], self._all_unobserved
        given = self.columns[cols], self.weights[cols], self.imputed[cols], labels, confidences
        q, w, imputed, y, c, p, penalty = (
            torch.tensor(array, dtype=torch.float64) for array in (*given, priors, penalties)
        )
        q, p, diagonal = q @ basis, p @ basis, spectrum + penalty
        target = target - _combine(w * imputed, q) + penalty * p

        def value(x: Tensor) -> Tensor:
            scores = _scores(q, x)
            observed = c * loss.value(y, scores) - w * scores**2 / 2
            return observed.sum(1) + (x * (diagonal * x / 2 - target)).sum(1)

        for _ in range(_MOST_STEPS):
            scores = _scores(q, p)
            gradient = _combine(c * loss.slope(y, scores) - w * scores, q) + diagonal * p - target
            step = _solve(diagonal, q, c * loss.curvature(y, scores) - w, gradient)
            if self.loss == "squared" or (step * gradient).sum(1).max() < _SOLVED:
                return ((p - step) @ basis.T).numpy()
            highest = value(p) + _ROUNDING
            while (too_long := value(p - step) > highest).any():
                step[too_long] /= 2
            p = p - step
        return (p @ basis.T).numpy()


def _scores(q: Tensor, x: Tensor) -> Tensor:
    """Return ``q[b] @ x[b]`` for each row b of a batch."""
    return (q @ x[:, :, None])[:, :, 0]


def _combine(factors: Tensor, q: Tensor) -> Tensor:
    """Return ``factors[b] @ q[b]`` for each row b of a batch."""
    return (factors[:, None] @ q)[:, 0]


def _solve(diagonal: Tensor, q: Tensor, excess: Tensor, target: Tensor) -> Tensor:
    """Solve (diag(``diagonal``) + qᵀ diag(``excess``) q) x = ``target`` for each row of a batch."""
    pairs, dimension = q.shape[1:]
    if pairs >= dimension:
        system = (q.mT * excess[:, None]) @ q + diagonal.diag_embed()
        return torch.linalg.solve(system, target[:, :, None])[:, :, 0]
    # With fewer pairs than dimensions, Woodbury's identity gives a smaller system.
    scaled = q / diagonal[:, None]
    small = excess[:, :, None] * (scaled @ q.mT) + torch.eye(pairs, dtype=q.dtype)
    factors = torch.linalg.solve(small, (excess * _scores(scaled, target))[:, :, None])[:, :, 0]
    return target / diagonal - _combine(factors, scaled)
