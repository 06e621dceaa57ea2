"""Alternating least squares, for linear towers with ids under the squared loss.

With one side held still, each entity of the other has a least-squares problem of its own. Four
things make a sweep count for more than a textbook one:

- Long embeddings are taken a block of coordinates at a time, as in iALS++ (Rendle, Krichene, Zhang
  and Koren, 2021). The other blocks then act only through two matrix products.
- The scores do not change when a block of P is multiplied by a matrix and that of Q by its inverse
  transpose. Each sweep picks the matrix that makes the penalty least, which plain sweeps only
  creep towards.
- The same freedom makes the other side's Gramian diagonal, so that a step of conjugate gradients
  costs as much as the block is wide, and not the square of that.
- Steps are over-relaxed. Any factor below 2 still lowers the objective.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from matchless.runtime.errors import InputError, Option
from matchless.runtime.kernel import summing_kernel
from matchless.runtime.threads import spans
from matchless.similarity.linear_systems import Ridge
from matchless.similarity.objective.all_pairs import Objective
from matchless.similarity.objective.losses import SQUARED
from matchless.similarity.optimizers.descent import Iterate
from matchless.similarity.placement import CACHED_ROWS, gramian
from matchless.similarity.towers.layers import Layers
from matchless.tensors.sparse import HostPattern, prefetch

# Rotating a block costs the square of its width for each entity, and each block reads all pairs
# once more. The two costs meet near this width.
BLOCK_WIDTH = 128
# The other side is about to move, so it does not pay to solve for this one more exactly.
_CG_STEPS = 2
_RIDGE_STEPS = 3
# Over-relaxation about halves the sweeps of one block. Several blocks overshoot together, so they
# take less of it.
_RELAXATION, _RELAXATION_OF_BLOCKS = 1.5, 1.2
# This share of a Gramian's trace is added to its diagonal, so that it can be factorised.
_GRAMIAN_FLOOR = 1e-5


@dataclass(frozen=True)
class Alternating:
    """Alternating least squares, for ``IdTable`` and ``Linear`` towers on the CPU."""

    first_check: ClassVar[int] = 4
    patience: ClassVar[int] = 1

    @staticmethod
    def suits(objective: Objective) -> bool:
        """Return whether this method can lower ``objective``.

        Args:
            objective: The objective of one training run.
        """
        networks = (objective.left.network, objective.right.network)
        linear = all(
            isinstance(each, Layers) and each.table and not each.layers for each in networks
        )
        return linear and objective.loss is SQUARED and objective.placement.device.type == "cpu"

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        """Yield each iterate after ``start``. ``TwoTower.fit`` calls this.

        Args:
            objective: What to lower.
            start: The iterate to go on from.
            seed: The seed of the random choices, if the method makes any.
        """
        if not self.suits(objective):
            raise InputError(
                "the alternating optimizer needs IdTable or Linear towers with ids, the squared "
                "loss and the CPU; use {remedy}.",
                remedy=Option("optimizer", "newton"),
            )
        left, right = _Factor(objective, transposed=False), _Factor(objective, transposed=True)
        dimension = left.tower.dimension
        blocks = spans(dimension, math.ceil(dimension / math.ceil(dimension / BLOCK_WIDTH)))
        usual = _RELAXATION if len(blocks) == 1 else _RELAXATION_OF_BLOCKS
        theta, steps = start.theta, count(start.step + 1)
        del start
        for step in steps:
            # An iterate is never changed, so the sweep works on a copy.
            theta = objective.placement.zeros(len(theta)).copy_(theta)
            _sweep(left, right, theta, blocks, 1.0 if step == 1 else usual)
            yield Iterate(theta, step)


def _sweep(
    left: "_Factor", right: "_Factor", theta: Tensor, blocks: list[slice], relaxation: float
) -> None:
    """Improve each block of coordinates of ``theta`` in place, the rows' and then the columns'."""
    sides = ((left, right), (right, left))
    left.open(theta)
    right.open(theta)
    if several := len(blocks) > 1:
        for mine, other in sides:
            mine.scores = mine.pattern.dots(mine.vectors[mine.shard.own], other.vectors)
    for columns in blocks:
        left.take(columns)
        right.take(columns)
        for mine, other in sides if several else ():
            mine.scores -= mine.block_scores(other)
        left.improve(right, relaxation, _balance(left, right))
        right.improve(left, relaxation, None)
        for mine, other in sides if several else ():
            mine.put_back()
            if columns is not blocks[-1]:
                mine.scores += mine.block_scores(other)
    left.close()
    right.close()


class _Factor:
    """P or Q during a sweep.

    An entity's vector is what its features give, plus its row of the id table times its id scale.
    Between ``open`` and ``close`` the table holds these vectors themselves.

    Attributes:
        vectors: The vector of every entity that counts in the loss.
        block: Their coordinates that are being improved.
        scores: What the other coordinates add to the score of each of this rank's pairs.
    """

    vectors: Tensor
    block: Tensor
    scores: Tensor

    def __init__(self, objective: Objective, transposed: bool) -> None:
        self._objective, placement = objective, objective.placement
        shard, other = (objective.left, objective.right)[:: -1 if transposed else 1]
        assert isinstance(shard.network, Layers)
        self.shard, self.tower = shard, shard.network

        def own_rows(matrix: sparse.csr_array) -> sparse.csr_array:
            matrix = matrix.T.tocsr() if transposed else matrix
            return matrix if placement.ranks == 1 else matrix[shard.own]

        pairs = own_rows(objective.pairs)
        self.pattern = HostPattern(pairs, placement.workers)
        confidences: Tensor | float = 1.0
        if objective.confidences is not None:
            confidences = placement.tensor(own_rows(objective.confidences).data)
        weights = self.pattern.dots(shard.weights[shard.own], other.weights).mul_(objective.omega)
        imputed = self.pattern.dots(shard.imputed[shard.own], other.imputed)
        self._targets = (
            imputed.mul_(weights).neg_().add_(placement.tensor(pairs.data) * confidences)
        )
        self._excess = weights.neg_().add_(confidences)

        scales = self.tower.id_scales
        self._scales = None if scales is None else placement.tensor(scales)[:, None]
        self._penalties = (
            torch.ones_like(shard.weights) if self._scales is None else self._scales**-2
        )
        self._ridge: Ridge | None = None
        if self.tower.features is not None:
            # An entity that the loss ignores would only hold the regression back.
            degrees = (objective.pairs != 0).sum(axis=0 if transposed else 1)
            self._idle = torch.from_numpy(degrees == 0) & (shard.weights[:, 0] == 0)
            self._roots = self._penalties.sqrt()
            factors = (self._roots * ~self._idle[:, None]).numpy()
            self._ridge = Ridge(self.tower.features * factors, placement)

    def _from_features(self, projection: Tensor) -> Tensor:
        assert self._ridge is not None
        return self._ridge.predict(projection).div_(self._roots)

    def open(self, theta: Tensor) -> None:
        """Turn this side's id table in ``theta`` into the vectors."""
        parameters = self._objective.layout.split(theta)
        self.vectors = parameters[self.tower.table]
        if self._scales is not None:
            self.vectors.mul_(self._scales)
        if self._ridge is not None:
            self._projection = parameters[self.tower.projection]
            self.vectors.add_(self._from_features(self._projection))

    def close(self) -> None:
        """Undo ``open``."""
        if self._ridge is not None:
            self.vectors.sub_(self._from_features(self._projection))
            del self._projection
        if self._scales is not None:
            self.vectors.div_(self._scales)
        del self.vectors, self.block

    def take(self, columns: slice) -> None:
        """Make ``columns`` the block. It is a copy, unless it is all of the vectors."""
        self._columns, self.block = columns, self.vectors[:, columns].contiguous()

    def put_back(self) -> None:
        self.vectors[:, self._columns] = self.block

    def block_scores(self, other: "_Factor") -> Tensor:
        """Return what the block adds to the score of each of this rank's pairs."""
        return self.pattern.dots(self.block[self.shard.own], other.block)

    def penalty_gramian(self) -> Tensor:
        """Return ΘᵀΘ, where Θ stacks the block's parameters. Its trace is what is penalised."""
        weights = None if self._scales is None else self._penalties
        if self._ridge is None:
            return gramian(self.block, self.block, weights)
        projection = self._projection[:, self._columns]
        free = self._from_features(projection).sub_(self.block)
        return gramian(free, free, weights) + gramian(projection, projection)

    def _weighted_gramian(self, vectors: Tensor) -> Tensor:
        """Return ``vectors``ᵀ A times the block, where A holds the weights of unobserved pairs."""
        own = self.shard.own
        weights = None if self.shard.uniform else self.shard.weights[own]
        return self.shard.placement.total(gramian(vectors[own], self.block[own], weights))

    def _rotate(self, matrix: Tensor) -> None:
        parts = [self.block, *([self._projection[:, self._columns]] if self._ridge else [])]
        for part in parts:
            for rows in spans(len(part), CACHED_ROWS):
                part[rows] = part[rows] @ matrix

    def improve(self, other: "_Factor", relaxation: float, balance: Tensor | None) -> None:
        """Move the block nearer to its best, given the ``other`` side, which is rotated with it."""
        objective, own, placement = self._objective, self.shard.own, self.shard.placement
        square = other._weighted_gramian(other.block)
        if balance is None:
            balance = torch.eye(len(square), dtype=torch.float64).expand(2, -1, -1)
        spectrum, basis = torch.linalg.eigh(balance[1].T @ square @ balance[1])
        for factor, rotation in zip((self, other), placement.tensor(balance @ basis), strict=True):
            factor._rotate(rotation)

        pull = self._pull_of_unobserved(other)
        if self._ridge is not None:
            # Only a vector's distance from what its features give is penalised.
            projection = self._projection[:, self._columns]
            given = self._from_features(projection)
            towards = (given * self._penalties)[own].mul_(objective.regularization)
            pull = towards if pull is None else pull.add_(towards)
        self._solve(other.block, spectrum, pull, relaxation)
        if placement.ranks > 1:
            self.block.copy_(placement.assemble(self.block[own], self.shard.count))
        if self._ridge is not None:
            self.block[self._idle] = 0
            errors = (self.block - given).mul_(self._roots)
            change = self._ridge.correction(projection.contiguous(), errors, _RIDGE_STEPS)
            projection.add_(change, alpha=relaxation)

    def _pull_of_unobserved(self, other: "_Factor") -> Tensor | None:
        """Return the right-hand sides that all pairs give, were they unobserved, if not zero.

        The block is to make up the difference between the imputed labels and what the coordinates
        before it and after it contribute.
        """
        shard, pull = self.shard, None
        terms = [(shard.imputed, other.shard.imputed, 1.0)] + [
            (self.vectors[:, rest], other.vectors[:, rest], -1.0)
            for rest in (slice(self._columns.start), slice(self._columns.stop, None))
        ]
        for mine, theirs, sign in terms:
            if mine.shape[1]:
                cross = other._weighted_gramian(theirs).mul_(sign * self._objective.omega)
                factors = mine[shard.own], shard.placement.tensor(cross)
                pull = torch.mm(*factors) if pull is None else pull.addmm_(*factors)
        return pull if pull is None or shard.uniform else pull.mul_(shard.weights[shard.own])

    def _solve(
        self, partners: Tensor, spectrum: Tensor, pull: Tensor | None, relaxation: float
    ) -> None:
        objective, pattern, own = self._objective, self.pattern, self.shard.own
        vectors, fixed, targets = self.block[own].numpy(), partners.numpy(), self._targets
        if self.block.shape != self.vectors.shape:
            targets = targets.addcmul(self._excess, self.scores, value=-1)
        pairs = _Pairs(*pattern.reading(fixed), targets.numpy(), self._excess.numpy())
        diagonal = objective.placement.tensor(objective.omega * spectrum.clamp(min=0)).numpy()
        weights = self.shard.weights[own, 0].contiguous().numpy()
        penalties = (self._penalties[own, 0] * objective.regularization).numpy()
        pulls = vectors[:0] if pull is None else pull.numpy()

        def solve(part: slice) -> None:
            rows = _Rows(pattern.starts[part.start :], weights[part], penalties[part], pulls[part])
            work = np.empty((4, vectors.shape[1]), vectors.dtype)
            factor = vectors.dtype.type(relaxation)
            _solve_rows(rows, pairs, fixed, diagonal, factor, vectors[part], work)

        objective.placement.workers.map(solve, pattern.row_parts)


def _balance(left: _Factor, right: _Factor) -> Tensor:
    """Return R and its inverse transpose, stacked, that make ‖left R‖² + ‖right R⁻ᵀ‖² least."""
    roots = []
    for factor in (left, right):
        square = factor.penalty_gramian()
        # Any positive definite matrices give a true inverse pair, so the floor costs no exactness.
        square.diagonal().add_(_GRAMIAN_FLOOR * float(square.trace()) + 1e-30)
        roots.append(torch.linalg.cholesky(square))
    u, values, vt = torch.linalg.svd(roots[0].T @ roots[1])
    return torch.stack([roots[1] @ vt.T, roots[0] @ u]) * values.rsqrt()


class _Rows(NamedTuple):
    """For each row: where its pairs start, and its terms in the system of ``_solve_rows``."""

    starts: np.ndarray
    weights: np.ndarray
    penalties: np.ndarray
    pulls: np.ndarray  # It has no rows if all are zero.


class _Pairs(NamedTuple):
    """For each pair: its partner, the partner to prefetch, and its terms in that system."""

    cols: np.ndarray
    soon: np.ndarray
    targets: np.ndarray
    excess: np.ndarray


@summing_kernel
def _solve_rows(
    rows: _Rows,
    pairs: _Pairs,
    partners: np.ndarray,
    diagonal: np.ndarray,
    relaxation: float,
    vectors: np.ndarray,
    work: np.ndarray,
) -> None:
    """Move each of ``vectors`` towards the solution of its own system, by conjugate gradients.

    The system is (weight · diagonal + penalty + Σ excess · qqᵀ) x = pull + Σ target · q, over the
    row's partners q. Its diagonal is the preconditioner.
    """
    starts, weights, penalties, pulls = rows
    cols, soon, targets, excess = pairs
    zero, k = vectors.dtype.type(0), vectors.shape[1]
    residual, scale, direction, product = work[0], work[1], work[2], work[3]
    for i in range(len(vectors)):
        first, last, weight, penalty = starts[i], starts[i + 1], weights[i], penalties[i]
        # One pass over the row's pairs gives the residual and the diagonal.
        for c in range(k):
            scale[c] = weight * diagonal[c] + penalty
            residual[c] = -scale[c] * vectors[i, c]
        if len(pulls):
            for c in range(k):
                residual[c] += pulls[i, c]
        for pair in range(first, last):
            if pair < len(soon):
                prefetch(partners, soon[pair])
            j, extra, score = cols[pair], excess[pair], zero
            for c in range(k):
                score += partners[j, c] * vectors[i, c]
            error = targets[pair] - extra * score
            for c in range(k):
                q = partners[j, c]
                residual[c] += error * q
                scale[c] += extra * q * q
        size = zero
        for c in range(k):
            scale[c] = penalty / max(scale[c], penalty)
            direction[c] = scale[c] * residual[c]
            size += direction[c] * residual[c]

        # The last step needs only the curvature along its direction, and not the whole product.
        for step in range(_CG_STEPS):
            final, curvature = step == _CG_STEPS - 1, zero
            for c in range(k):
                product[c] = (weight * diagonal[c] + penalty) * direction[c]
                curvature += product[c] * direction[c]
            for pair in range(first, last):
                j, along = cols[pair], zero
                for c in range(k):
                    along += partners[j, c] * direction[c]
                curvature += excess[pair] * along * along
                if not final:
                    along *= excess[pair]
                    for c in range(k):
                        product[c] += along * partners[j, c]
            if not (curvature > 0 and size > 0):
                break
            length, last_size, size = size / curvature, size, zero
            for c in range(k):
                vectors[i, c] += relaxation * length * direction[c]
            if final:
                break
            for c in range(k):
                residual[c] -= length * product[c]
                size += scale[c] * residual[c] * residual[c]
            for c in range(k):
                direction[c] = scale[c] * residual[c] + size / last_size * direction[c]
