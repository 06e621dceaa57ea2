"""A population of tabu searches, after Merz and Freisleben (2000) and Benlic and Hao (2015).

Each generation crosses members, improves every child by a short tabu search, and keeps the best
that are not alike. A population that has stopped improving gives way to a new, more patient one.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from matchless.quadratic.problem import Problem
from matchless.quadratic.relaxation import frank_wolfe
from matchless.quadratic.tabu import tabu_search
from matchless.runtime.progress import Progress
from matchless.runtime.threads import Workers

MEMBERS = 16
_STEPS_PER_ITEM = 4
_SHORTEST_WALK, _LONGEST_WALK = 300, 100_000
_PATIENCE = 7  # Generations without a better best.
_RELAXED_FOUNDERS = 4
_ALWAYS_RELAXED = 160  # From this size, a walk from a random start stays far behind.
_NICHE = 0.3  # Members differ in more than this share of their placements.
# The longest bar, in multiples of n. Random problems like it short, and structured ones long.
_TENURES = (0.3, 3.0)

_Start = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True, eq=False)
class Member:
    """A permutation, its cost, and the tabu steps that went into it."""

    permutation: np.ndarray
    cost: float
    steps: int


class Search:
    """One run, which ends at a deadline, a step budget, or a cost that cannot be beaten.

    Every child draws from a generator of its own, so threads never change a budgeted result.
    """

    def __init__(self, problem: Problem, seed: int, deadline: float, max_steps: float) -> None:
        self.problem, self.deadline, self.max_steps = problem, deadline, max_steps
        self.steps = 0
        self.best = Member(np.arange(problem.size), math.inf, 0)
        self._seeds = np.random.SeedSequence(seed)
        self._bound = problem.lower_bound()
        self._walk = max(_STEPS_PER_ITEM * problem.size, _SHORTEST_WALK)

    @property
    def optimal(self) -> bool:
        """Whether the best cost has met the lower bound, up to rounding."""
        return self.best.cost <= self._bound + 1e-15 * abs(self._bound)

    def run(self, start: np.ndarray | None, members: int, workers: Workers, bar: Progress) -> None:
        """Search until a limit is reached. The first member grows from ``start``, if given."""
        began, stale = time.monotonic(), 0

        def first(_: np.random.Generator) -> np.ndarray:
            return frank_wolfe(self.problem, None, self._stopped) if start is None else start

        try:
            # One start on its own is often enough for graph matching, and on a large problem it
            # may be all that the time allows.
            population = self._grow([first], workers)
            while not (self.optimal or self.steps >= self.max_steps or self._stopped()):
                share = (time.monotonic() - began) / (self.deadline - began)
                bar.update(max(share, self.steps / self.max_steps))
                record = population[0].cost if population else math.inf
                children = self._grow(self._starts(population, members), workers)
                population = _survivors(children + population, members)
                stale = 0 if population and population[0].cost < record else stale + 1
                if stale >= _PATIENCE:
                    population, stale = [], 0
                    self._walk = min(self._walk * 3 // 2, _LONGEST_WALK)
        finally:
            self.deadline = -math.inf  # After Ctrl-C, the other threads stop at once.

    def _stopped(self) -> bool:
        return time.monotonic() >= self.deadline

    def _starts(self, population: list[Member], count: int) -> list[_Start]:
        def child(random: np.random.Generator) -> np.ndarray:
            mother, father = random.permutation(len(population))[:2]
            return cross(population[mother].permutation, population[father].permutation, random)

        def founder(index: int, random: np.random.Generator) -> np.ndarray:
            order = random.permutation(self.problem.size)
            relaxed = index < _RELAXED_FOUNDERS or self.problem.size >= _ALWAYS_RELAXED
            return frank_wolfe(self.problem, order, self._stopped) if relaxed else order

        return [child if len(population) > 1 else partial(founder, i) for i in range(count)]

    def _grow(self, starts: list[_Start], workers: Workers) -> list[Member]:
        """Walk from each start, for as many of them as the limits allow."""
        seeds = self._seeds.spawn(len(starts))

        def walk(index: int) -> Member | None:
            steps = int(min(self._walk, self.max_steps - self.steps - index * self._walk))
            if self.best.cost < math.inf and (steps <= 0 or self._stopped()):
                return None
            random = np.random.default_rng(seeds[index])
            start = starts[index](random)
            longest = self.problem.size * _TENURES[index % len(_TENURES)]
            tenures = (2 + longest * random.random((steps, 2))).astype(np.int32)
            permutation, steps = tabu_search(self.problem, start, tenures, self._stopped)
            return Member(permutation, self.problem.cost(permutation), steps)

        grown = [member for member in workers.map(walk, range(len(starts))) if member]
        self.steps += sum(member.steps for member in grown)
        self.best = min([self.best, *grown], key=lambda member: member.cost)
        return grown


def _survivors(candidates: list[Member], count: int) -> list[Member]:
    """Return the cheapest candidates, best first, passing over any that is like a better one."""
    candidates = sorted(candidates, key=lambda member: member.cost)
    orders = np.array([member.permutation for member in candidates], ndmin=2)
    alike = (orders[:, None] != orders).sum(2) <= _NICHE * orders.shape[1]
    kept, crowded = [], np.zeros(len(alike), dtype=bool)
    for index, member in enumerate(candidates):
        if not crowded[index]:
            kept.append(member)
            crowded |= alike[index]
    return kept[:count]


def cross(mother: np.ndarray, father: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a permutation that takes each placement from either parent, wherever it is free."""
    n = len(mother)
    child, taken = np.full(n, -1), np.zeros(n, dtype=bool)
    inherits = random.random(n) < 0.5
    for parent, items in ((mother, inherits), (father, True), (mother, True)):
        chosen = items & (child < 0) & ~taken[parent]
        child[chosen] = parent[chosen]
        taken[parent[chosen]] = True
    child[child < 0] = random.permutation(np.flatnonzero(~taken))
    return child
