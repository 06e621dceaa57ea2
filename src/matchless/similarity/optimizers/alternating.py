"""Alternating least squares, for linear towers with ids under the squared loss.

With one side held still, each entity of the other has a k × k problem of its own. Three things make
a sweep count for more than a textbook one:

- The scores do not change when P is multiplied by a matrix and Q by its inverse transpose. Each
  sweep picks the matrix that makes the penalty least, which plain sweeps only creep towards.
- The same freedom turns the other side's Gramian into a diagonal, so that a step of conjugate
  gradients costs k for an entity, not k².
- Steps are over-relaxed. Any factor below 2 still lowers the objective.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from matchless.runtime.errors import InputError, Option
from matchless.runtime.kernel import summing_kernel
from matchless.similarity.linear_systems import Ridge
from matchless.similarity.objective.all_pairs import Objective
from matchless.similarity.objective.losses import SQUARED
from matchless.similarity.objective.sides import Side
from matchless.similarity.optimizers.descent import Iterate
from matchless.similarity.patterns import HostPattern
from matchless.similarity.placement import gramian
from matchless.similarity.prefetch import prefetch
from matchless.similarity.towers.base import Blocks
from matchless.similarity.towers.layers import Layers

_CG_STEPS = 2
_RIDGE_STEPS = 3
_RELAXATION = 1.5


@dataclass(frozen=True)
class Alternating:
    """Alternating least squares, for ``IdTable`` and ``Linear`` towers on the CPU."""

    first_check: ClassVar[int] = 4
    patience: ClassVar[int] = 1

    @staticmethod
    def suits(objective: Objective) -> bool:
        """Return whether this method can lower ``objective``."""
        networks = (objective.left.network, objective.right.network)
        linear = all(
            isinstance(each, Layers) and each.table and not each.layers for each in networks
        )
        return linear and objective.loss is SQUARED and objective.placement.device.type == "cpu"

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        if not self.suits(objective):
            raise InputError(
                "the alternating optimizer needs IdTable or Linear towers with ids, the squared "
                "loss and the CPU; use {optimizer}.",
                optimizer=Option("optimizer", "newton"),
            )
        left = _Half(objective, objective.pairs, objective.left, objective.right)
        right = _Half(objective, objective.pairs.T.tocsr(), objective.right, objective.left)
        theta, steps = start.theta, count(start.step + 1)
        del start
        for step in steps:
            relaxation = 1.0 if step == 1 else _RELAXATION
            theta = left.improve(theta, right, relaxation, _balance(left, right, theta))
            theta = right.improve(theta, left, relaxation)
            yield Iterate(theta, step)


class _Half:
    """The half of a sweep that moves one side."""

    def __init__(self, objective: Objective, pairs: Any, side: Side, other: Side) -> None:
        assert isinstance(side.network, Layers)
        self.objective, self.side = objective, side
        self.tower: Layers = side.network
        placement, own = objective.placement, side.own
        self._idle = torch.from_numpy(np.diff(pairs.indptr) == 0) & (side.weights[:, 0] == 0)
        pairs = pairs if placement.ranks[1] == 1 else pairs[own]
        self._pattern = pattern = HostPattern(pairs, placement)
        weights = pattern.dots(side.weights[own], other.weights).mul_(objective.omega)
        imputed = pattern.dots(side.imputed[own], other.imputed)
        self._targets = imputed.mul_(weights).neg_().add_(placement.tensor(pairs.data)).numpy()
        self._excess = weights.neg_().add_(1).numpy()
        self._ridge: Ridge | None = None
        if self.tower.features is not None:
            # An entity that the loss ignores would only hold the regression back.
            self._ridge = Ridge(self.tower.features * (~self._idle).numpy()[:, None], placement)

    def _split(self, theta: Tensor) -> Blocks:
        return self.objective.layout.split(theta)

    def parameters(self, theta: Tensor) -> list[Tensor]:
        """Return this side's blocks, each with k columns."""
        return [self._split(theta)[name] for name in self.tower.shapes]

    def vectors(self, theta: Tensor) -> Tensor:
        """Return the vector of every entity that counts in the loss."""
        table, *projection = self.parameters(theta)
        return table if self._ridge is None else self._ridge.predict(projection[0]).add_(table)

    def improve(
        self, theta: Tensor, other: "_Half", relaxation: float, balance: Tensor | None = None
    ) -> Tensor:
        """Return new parameters, in which this side is nearer its best given the ``other``."""
        objective, side, placement = self.objective, self.side, self.objective.placement
        square = other.side.gramian(other.vectors(theta)[other.side.own])
        if balance is None:
            balance = torch.eye(len(square), dtype=torch.float64).expand(2, -1, -1)
        spectrum, basis = torch.linalg.eigh(balance[1].T @ square @ balance[1])
        result = placement.zeros(len(theta))
        for half, turn in zip((self, other), placement.tensor(balance @ basis), strict=True):
            for old, new in zip(half.parameters(theta), half.parameters(result), strict=True):
                torch.matmul(old, turn, out=new)

        # The table holds each vector less what the features give, and only that part is penalised.
        table, *projection = self.parameters(result)
        partners = other.vectors(result)
        given = None if self._ridge is None else self._ridge.predict(projection[0])
        vectors = table if given is None else table.add_(given)
        pull = None if given is None else given[side.own] * objective.regularization
        if side.imputed.shape[1]:
            cross = placement.tensor(gramian(other.side.imputed * other.side.weights, partners))
            towards = (side.imputed * side.weights)[side.own] @ (objective.omega * cross)
            pull = towards if pull is None else pull.add_(towards)
        self._solve(vectors[side.own], partners, spectrum, pull, relaxation)
        if placement.ranks[1] > 1:
            vectors.copy_(placement.assemble(vectors[side.own], side.count))
        if self._ridge is not None and given is not None:
            table.sub_(given)[self._idle] = 0
            change = self._ridge.correction(projection[0], table, _RIDGE_STEPS).mul_(relaxation)
            projection[0].add_(change)
            table.sub_(self._ridge.predict(change))
        return result

    def _solve(
        self, own: Tensor, partners: Tensor, spectrum: Tensor, pull: Tensor | None, relax: float
    ) -> None:
        objective, pattern, placement = self.objective, self._pattern, self.objective.placement
        x, q = own.numpy(), partners.numpy()
        weights = self.side.weights[self.side.own, 0].contiguous().numpy()
        diagonal = placement.tensor(objective.omega * spectrum.clamp(min=0)).numpy()
        pulls = x[:0] if pull is None else pull.numpy()
        constants = np.array([objective.regularization, relax], x.dtype)

        def solve(rows: slice) -> None:
            pairs = (pattern.starts[rows.start :], *pattern.reading(q), self._targets, self._excess)
            work = np.empty((4, x.shape[1]), x.dtype)
            _solve_rows(*pairs, q, diagonal, weights[rows], pulls[rows], constants, x[rows], work)

        placement.workers.map(solve, pattern.row_parts)


def _balance(left: _Half, right: _Half, theta: Tensor) -> Tensor:
    """Return R and its inverse transpose, stacked, that make ‖left R‖² + ‖right R⁻ᵀ‖² least."""
    roots = []
    for half in (left, right):
        square = torch.stack([gramian(block, block) for block in half.parameters(theta)]).sum(0)
        # Any positive definite matrices give a true inverse pair, so the floor costs no exactness.
        square.diagonal().add_(1e-5 * float(square.trace()) + 1e-30)
        roots.append(torch.linalg.cholesky(square))
    u, values, vt = torch.linalg.svd(roots[0].T @ roots[1])
    return torch.stack([roots[1] @ vt.T, roots[0] @ u]) * values.rsqrt()


@summing_kernel
def _solve_rows(
    starts: Any,
    cols: Any,
    soon: Any,
    targets: Any,
    excess: Any,
    partners: Any,
    diagonal: Any,
    weights: Any,
    pulls: Any,
    constants: Any,
    vectors: Any,
    work: Any,
) -> None:
    """Move each of ``vectors`` towards the solution of its own system, by conjugate gradients.

    The system is (weight · diagonal + λ + Σ excess · qqᵀ) x = pull + Σ target · q, over the row's
    partners q. ``pulls`` may be empty.
    """
    penalty, relaxation = constants[0], constants[1]
    zero, k = vectors.dtype.type(0), vectors.shape[1]
    residual, scale, direction, product = work[0], work[1], work[2], work[3]
    for i in range(len(vectors)):
        first, last, weight = starts[i], starts[i + 1], weights[i]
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

        for step in range(_CG_STEPS):
            final, bend = step == _CG_STEPS - 1, zero
            for c in range(k):
                product[c] = (weight * diagonal[c] + penalty) * direction[c]
                bend += product[c] * direction[c]
            for pair in range(first, last):
                j, along = cols[pair], zero
                for c in range(k):
                    along += partners[j, c] * direction[c]
                bend += excess[pair] * along * along
                if not final:
                    along *= excess[pair]
                    for c in range(k):
                        product[c] += along * partners[j, c]
            if not (bend > 0 and size > 0):
                break
            length, last_size, size = size / bend, size, zero
            for c in range(k):
                vectors[i, c] += relaxation * length * direction[c]
            if final:
                break
            for c in range(k):
                residual[c] -= length * product[c]
                size += scale[c] * residual[c] * residual[c]
            for c in range(k):
                direction[c] = scale[c] * residual[c] + size / last_size * direction[c]
