"""The paper's stochastic rivals to Newton's method, on the same objective."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import ClassVar

import numpy as np
from torch import Tensor

from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError
from matchless.similarity.objective.all_pairs import Objective
from matchless.similarity.objective.shards import Embedding
from matchless.similarity.optimizers.descent import Iterate, scale_diagonally
from matchless.similarity.towers.base import Blocks


@dataclass(frozen=True)
class Sampling:
    """Stochastic gradients from a random block of rows and columns, with all of its pairs.

    Args:
        fraction: The share of the rows, and of the columns, in a block.
        rate: The step size.
        scaled: Scale the steps diagonally (AdaGrad).
    """

    fraction: float = 0.25
    rate: float = 0.05
    scaled: bool = True
    first_check: ClassVar[int] = 256
    patience: ClassVar[int] = 2

    def __post_init__(self) -> None:
        _check_share(self.fraction, "fraction")
        real_number(self.rate, "rate", least=0)

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        """Yield each iterate after ``start``. ``TwoTower.fit`` calls this.

        Args:
            objective: What to lower.
            start: The iterate to go on from.
            seed: The seed of the random choices, if the method makes any.
        """
        for random in _generators(objective, start, seed):
            rows, cols = (
                np.sort(random.choice(size, math.ceil(self.fraction * size), replace=False))
                for size in objective.pairs.shape
            )
            gradient = block_gradient(objective, start.theta, rows, cols)
            yield (start := _advance(start, gradient, start.memory, self.rate, self.scaled))


@dataclass(frozen=True)
class SOGram:
    """Stochastic gradients from observed pairs, with running estimates of the Gramians.

    After Krichene et al., ICLR 2019. It is biased, and never sees an entity without a pair.

    Args:
        batch_size: How many observed pairs are in each of a step's two batches.
        rate: The step size.
        renewal: The share of the Gramians that each step renews. Stale ones make it diverge.
        scaled: Scale the steps diagonally (AdaGrad).
    """

    batch_size: int = 512
    rate: float = 0.03
    renewal: float = 0.5
    scaled: bool = True
    first_check: ClassVar[int] = 256
    patience: ClassVar[int] = 2

    def __post_init__(self) -> None:
        whole_number(self.batch_size, "batch_size", least=1)
        real_number(self.rate, "rate", least=0)
        _check_share(self.renewal, "renewal")

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        """Yield each iterate after ``start``. ``TwoTower.fit`` calls this.

        Args:
            objective: What to lower.
            start: The iterate to go on from.
            seed: The seed of the random choices, if the method makes any.
        """
        batches = PairBatches(objective)
        for random in _generators(objective, start, seed):
            first, second = random.integers(objective.pairs.nnz, size=(2, self.batch_size))
            memory = start.memory | {
                name: start.memory.get(name, new).to(new).lerp(new, self.renewal)
                for name, new in batches.gramians(start.theta, second).items()
            }
            gradient = batches.gradient(start.theta, first, memory)
            yield (start := _advance(start, gradient, memory, self.rate, self.scaled))


def block_gradient(whole: Objective, theta: Tensor, rows: np.ndarray, cols: np.ndarray) -> Tensor:
    """Return an unbiased estimate of the gradient from one block of the pairs."""
    scale = math.prod(whole.pairs.shape) / (len(rows) * len(cols))
    left, right = whole.left.subset(rows), whole.right.subset(cols)
    pairs = whole.pairs[rows][:, cols]
    confidences = None if whole.confidences is None else whole.confidences[rows][:, cols]
    penalty = whole.regularization / scale
    block = Objective(pairs, left, right, whole.loss, whole.omega, penalty, confidences)
    return block.at(theta).gradient().mul_(scale)


class PairBatches:
    """Estimates from a batch of observed pairs. They are exact if the batch is every pair."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._ends = objective.pairs.tocoo().coords
        # An entity's weight is spread over its pairs.
        self._shares = [1 / np.bincount(ends)[ends] for ends in self._ends]

    def _embed(self, theta: Tensor, batch: np.ndarray) -> list[Embedding]:
        objective, scale = self._objective, self._objective.pairs.nnz / len(batch)
        weights, tensor = objective.layout.split(theta), objective.placement.tensor
        sides = zip((objective.left, objective.right), self._ends, self._shares, strict=True)
        return [
            Embedding(side.subset(ends[batch], tensor(scale * shares[batch])), weights)
            for side, ends, shares in sides
        ]

    def gramians(self, theta: Tensor, batch: np.ndarray) -> Blocks:
        """Return estimates of the four Gramians that change."""
        p, q = self._embed(theta, batch)
        return {
            "left": p.gramian,
            "left cross": p.cross,
            "right": q.gramian,
            "right cross": q.cross,
        }

    def gradient(self, theta: Tensor, batch: np.ndarray, gramians: Blocks) -> Tensor:
        """Return an estimate of the gradient, with ``gramians`` held constant."""
        objective = self._objective
        p, q = self._embed(theta, batch)
        slopes = objective.slopes((p.vectors * q.vectors).sum(1), batch)[:, None]
        slopes *= objective.pairs.nnz / len(batch)
        result = theta * objective.regularization
        blocks = objective.layout.split(result)
        objective.pull(p, slopes * q.vectors, gramians["right"], gramians["right cross"], blocks)
        objective.pull(q, slopes * p.vectors, gramians["left"], gramians["left cross"], blocks)
        return result


def _check_share(value: float, name: str) -> None:
    if not 0 < real_number(value, name) <= 1:
        raise InputError(f"{name} must be above 0 and at most 1, but is {value}.")


def _generators(objective: Objective, start: Iterate, seed: int) -> Iterator[np.random.Generator]:
    """Yield a generator for each step, seeded by its number so that a resumed fit draws alike."""
    if objective.placement.ranks > 1:
        raise InputError("Sampling and SOGram run in one process; use Newton with several ranks.")
    return (np.random.default_rng([seed, step]) for step in count(start.step))


def _advance(last: Iterate, gradient: Tensor, memory: Blocks, rate: float, scaled: bool) -> Iterate:
    if scaled:
        gradient, memory = scale_diagonally(gradient, memory)
    return Iterate(last.theta.add(gradient, alpha=-rate), last.step + 1, memory)
