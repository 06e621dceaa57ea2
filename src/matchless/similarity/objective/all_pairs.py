"""The loss over all m × n pairs, its gradient and its Gauss-Newton product, with no m × n term.

With scores ŷ = p·q, confidences c, imputed labels ỹ = p̃·q̃ and weights w = ω·a·b, the objective is

    Σ_observed c ℓ(y, ŷ) + Σ_unobserved ½ w (ỹ − ŷ)² + ½ λ ‖θ‖².

The second sum is taken over all pairs, where it is a product of k × k Gramians, and its observed
part is taken off again (Yuan, Li, Quan and Lin, KDD 2021).
"""

from functools import cached_property

import torch
from scipy import sparse
from torch import Tensor

from matchless.similarity.objective.losses import Loss
from matchless.similarity.objective.shards import Embedding, Shard
from matchless.similarity.towers.base import Blocks, Layout, Selection


class Objective:
    """The objective of two sides and their observed pairs. Each rank keeps its own rows' pairs.

    Args:
        pairs: The labels y, as a SciPy CSR matrix without duplicates.
        left: The rows.
        right: The columns.
        loss: ℓ.
        omega: ω.
        regularization: λ.
        confidences: c, as a matrix with the pattern of ``pairs``, or ``None`` for ones.
    """

    def __init__(
        self,
        pairs: sparse.csr_array,
        left: Shard,
        right: Shard,
        loss: Loss,
        omega: float,
        regularization: float,
        confidences: sparse.csr_array | None = None,
    ) -> None:
        self.pairs, self.confidences, self.left, self.right = pairs, confidences, left, right
        self.loss, self.omega, self.regularization = loss, omega, regularization
        self.placement = placement = left.placement
        self.layout = Layout(left.network, right.network)
        own = pairs if placement.ranks == 1 else pairs[left.own]
        self.pattern = placement.pattern(own)
        self.labels = placement.tensor(own.data)
        self._confidences = None
        if confidences is not None:
            own = confidences if placement.ranks == 1 else confidences[left.own]
            self._confidences = placement.tensor(own.data)
        self.pair_weights = self.pattern.dots(left.weights[left.own], right.weights).mul_(omega)
        self.pair_imputed = self.pattern.dots(left.imputed[left.own], right.imputed)

    def initial(self, seed: int) -> Tensor:
        """Return random parameters: all zeros would be a stationary point."""
        theta = self.placement.zeros(self.layout.size)
        generator = torch.Generator().manual_seed(seed)
        if self.placement.rank == 0:  # Each rank may have drawn its modules' weights anew.
            for side in (self.left, self.right):
                side.network.initialize(self.layout.split(theta), generator)
        return self.placement.total(theta)

    def at(self, theta: Tensor) -> "Point":
        """Run both towers at ``theta``, which must not be changed afterwards."""
        return Point(self, theta)

    def gramian_value(self, left: Embedding, right: Embedding) -> Tensor:
        """Return Σ ½ w (ỹ − ŷ)² over all pairs."""
        constant = (self.left.imputed_gramian * self.right.imputed_gramian).sum()
        square = (left.gramian * right.gramian).sum()
        return self.omega * (0.5 * (constant + square) - (left.cross * right.cross).sum())

    def weigh(self, terms: Tensor, chosen: Selection = slice(None)) -> Tensor:
        """Multiply a term for each of the ``chosen`` observed pairs by its confidence, in place."""
        return terms if self._confidences is None else terms.mul_(self._confidences[chosen])

    def slopes(self, scores: Tensor, chosen: Selection = slice(None)) -> Tensor:
        """Return X = c ℓ' − w (ŷ − ỹ) on the ``chosen`` observed pairs, given their scores."""
        slopes = self.weigh(self.loss.slope(self.labels[chosen], scores), chosen)
        return slopes.addcmul_(self.pair_weights[chosen], self.pair_imputed[chosen] - scores)

    def pull(
        self,
        embedding: Embedding,
        observed: Tensor,
        gramian: Tensor,
        cross: Tensor,
        gradient: Blocks,
    ) -> None:
        """Add one side's part of the gradient, given XQ and the other side's two Gramians."""
        imputed = embedding.shard.imputed[embedding.shard.own]
        embedding.pull(observed, self.omega * gramian, (imputed, -self.omega * cross), gradient)


class Point:
    """The objective at one value of the parameters."""

    def __init__(self, objective: Objective, theta: Tensor) -> None:
        self.objective, self.theta = objective, theta
        weights = objective.layout.split(theta)
        self.left = Embedding(objective.left, weights)
        self.right = Embedding(objective.right, weights)
        self.all_right = objective.placement.assemble(self.right.vectors, objective.right.count)

    @cached_property
    def scores(self) -> Tensor:
        """ŷ on this rank's observed pairs."""
        return self.objective.pattern.dots(self.left.vectors, self.all_right)

    @cached_property
    def value(self) -> float:
        """The objective."""
        objective, placement = self.objective, self.objective.placement
        terms = objective.weigh(objective.loss.value(objective.labels, self.scores))
        terms.addcmul_(
            objective.pair_weights, (objective.pair_imputed - self.scores).square_(), value=-0.5
        )
        observed = float(placement.total(terms.sum(dtype=torch.float64)))
        everywhere = placement.agree(float(objective.gramian_value(self.left, self.right)))
        penalty = 0.5 * objective.regularization * placement.inner(self.theta, self.theta)
        return observed + everywhere + penalty

    @cached_property
    def excess(self) -> Tensor:
        """c ℓ'' − w on this rank's observed pairs. It may be negative, and must not be clipped."""
        objective = self.objective
        curvatures = objective.loss.curvature(objective.labels, self.scores)
        return objective.weigh(curvatures).sub_(objective.pair_weights)

    def to_columns(self, values: Tensor, left: Tensor) -> Tensor:
        """Return XᵀP for this rank's columns, where X holds ``values`` and P is ``left``."""
        objective, placement = self.objective, self.objective.placement
        out = placement.zeros(objective.right.count, left.shape[1])
        objective.pattern.add_transposed(values, left, out)
        return placement.total(out)[objective.right.own]

    def gradient(self) -> Tensor:
        """Return the gradient."""
        objective, left, right = self.objective, self.left, self.right
        slopes = objective.slopes(self.scores)
        result = objective.placement.zeros(objective.layout.size)
        blocks = objective.layout.split(result)
        observed = objective.pattern.times(slopes, self.all_right)
        objective.pull(left, observed, right.gramian, right.cross, blocks)
        observed = self.to_columns(slopes, left.vectors)
        objective.pull(right, observed, left.gramian, left.cross, blocks)
        return objective.placement.total(result).add_(self.theta, alpha=objective.regularization)

    def _score_changes(self, w: Tensor, h: Tensor) -> Tensor:
        """Return how the observed scores move when P moves by ``w`` and Q by ``h``."""
        objective = self.objective
        all_h = objective.placement.assemble(h, objective.right.count)
        changes = objective.pattern.dots(w, self.all_right)
        return changes.add_(objective.pattern.dots(self.left.vectors, all_h))

    def curvature(self, direction: Tensor) -> float:
        """Return ``direction · gauss_newton(direction)``, without the backward passes."""
        objective, left, right = self.objective, self.left, self.right
        placement, moves = objective.placement, objective.layout.split(direction)
        (w, left_mixed), (h, right_mixed) = left.push(moves), right.push(moves)
        observed = self._score_changes(w, h).square_().mul_(self.excess).sum(dtype=torch.float64)
        everywhere = 2 * left_mixed * right_mixed.T
        everywhere += left.shard.gramian(w) * right.gramian + right.shard.gramian(h) * left.gramian
        data = float(placement.total(observed)) + objective.omega * float(everywhere.sum())
        penalty = objective.regularization * placement.inner(direction, direction)
        return placement.agree(data) + penalty

    def gauss_newton(self, direction: Tensor) -> Tensor:
        """Return the Gauss-Newton matrix times ``direction``."""
        objective, left, right = self.objective, self.left, self.right
        placement, pattern, omega = objective.placement, objective.pattern, objective.omega
        moves = objective.layout.split(direction)
        (w, left_mixed), (h, right_mixed) = left.push(moves), right.push(moves)
        z = self._score_changes(w, h).mul_(self.excess)
        result = placement.zeros(objective.layout.size)
        blocks = objective.layout.split(result)
        observed = pattern.times(z, self.all_right)
        left.pull(observed, omega * right_mixed, (w, omega * right.gramian), blocks)
        observed = self.to_columns(z, left.vectors)
        right.pull(observed, omega * left_mixed, (h, omega * left.gramian), blocks)
        return placement.total(result).add_(direction, alpha=objective.regularization)
