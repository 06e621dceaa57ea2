"""A population of tabu searches, after Merz and Freisleben (2000) and Benlic and Hao (2015).

Each generation crosses members, improves every child by a short tabu search, and keeps the best
that are not alike. A population that has stopped improving gives way to a new, more patient one.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from matchless.quadratic.budget import Budget, Layout
from matchless.quadratic.frank_wolfe import frank_wolfe
from matchless.quadratic.problem import Problem
from matchless.quadratic.tabu import tabu_search

# These were set on the instances of the QAPLIB benchmark that take longest to solve.
_MEMBERS = 32
_STEPS_PER_ITEM = 4  # A child's walk is this long at first, within the bounds below.
_SHORTEST_WALK, _LONGEST_WALK = 300, 100_000
_PATIENCE = 15  # After this many generations without a better best, the population is replaced.
_GROWTH = 1.5  # Each new population walks this much further.
# Members differ in more places than this share of the items. The largest kind of interchangeable
# items counts as one, since it only fills the places that the others leave.
_NICHE = 0.2
# This share of the children take one whole region from the mother (Drezner, 2003), which suits a
# real geometry. The others take items at random.
_COHESIVE_SHARE = 0.7
# A new population has this many members from the relaxation, and the others start at random. From
# the size below, a walk from a random start stays far behind, and all come from the relaxation.
_RELAXED_FOUNDERS, _ALWAYS_RELAXED = 4, 160
# The longest bar, in multiples of n. Random problems like it short, and structured ones long.
_TENURES = (0.3, 1.0, 3.0)
_LEAST_TENURE = 2  # A shorter bar would let the next step undo a swap.
# Without a limit from the caller, the population gets this long after the first descent, and at
# least a second.
_SECONDS_PER_PLACE = 0.01

_Start = Callable[[np.random.Generator], np.ndarray]


class MemeticSearch:
    """One search of a dense problem.

    Every child draws from a generator of its own, so threads never change a budgeted result.
    """

    def __init__(self, problem: Problem, budget: Budget, seeds: np.random.SeedSequence) -> None:
        self._problem, self._budget, self._seeds = problem, budget, seeds
        self._best = Layout(np.arange(problem.size), math.inf)
        self._walk = max(_STEPS_PER_ITEM * problem.movers, _SHORTEST_WALK)
        # More threads than members would idle, but a budget of steps must not depend on them.
        self._members = _MEMBERS if budget.max_steps < math.inf else max(_MEMBERS, budget.run.count)

    def run(self, start: np.ndarray | None, hint: np.ndarray | None = None) -> Layout:
        """Search until the budget is spent.

        The first member grows from ``start``, or else from a descent that leans towards ``hint``.
        """
        problem, budget = self._problem, self._budget
        # One start on its own is often enough, and on a large problem it may be all that the time
        # allows, so it gets every thread.
        first = frank_wolfe(problem, hint, budget.run, budget.run.count) if start is None else start
        self._best = Layout(first, problem.cost(first))
        if self._best.cost <= budget.enough:
            return self._best
        if budget.default:
            budget.allow(max(1, _SECONDS_PER_PLACE * problem.size))
        budget.cut_short = True
        population, stale = self._grow([lambda _: first]), 0
        while not budget.spent(self._best):
            record = population[0].cost if population else math.inf
            population = self._survivors(self._grow(self._starts(population)) + population)
            stale = 0 if population and population[0].cost < record else stale + 1
            if stale >= _PATIENCE:
                population, stale = [], 0
                self._walk = min(int(self._walk * _GROWTH), _LONGEST_WALK)
        return self._best

    def _starts(self, population: list[Layout]) -> list[_Start]:
        problem = self._problem

        def child(random: np.random.Generator) -> np.ndarray:
            mother, father = (
                population[i].permutation for i in random.permutation(len(population))[:2]
            )
            if random.random() < _COHESIVE_SHARE:
                inherits = problem.neighbourhood(mother, int(random.integers(problem.size)))
            else:
                inherits = random.random(problem.size) < 0.5
            return cross(mother, problem.aligned(father, mother), inherits, random)

        def founder(index: int, random: np.random.Generator) -> np.ndarray:
            order = random.permutation(problem.size)
            relaxed = index < _RELAXED_FOUNDERS or problem.movers >= _ALWAYS_RELAXED
            return frank_wolfe(problem, order, self._budget.run, 1) if relaxed else order

        return [child if len(population) > 1 else partial(founder, i) for i in range(self._members)]

    def _grow(self, starts: list[_Start]) -> list[Layout]:
        """Walk from each start, for as many of them as the budget allows."""
        problem, budget, seeds = self._problem, self._budget, self._seeds.spawn(len(starts))

        def grow(index: int) -> tuple[Layout, int] | None:
            steps = int(min(self._walk, budget.max_steps - budget.steps - index * self._walk))
            if steps <= 0 or budget.late():
                return None
            random = np.random.default_rng(seeds[index])
            start = starts[index](random)
            longest = problem.movers * _TENURES[index % len(_TENURES)]
            tenures = (_LEAST_TENURE + longest * random.random((steps, 2))).astype(np.int32)
            walk = tabu_search(problem, start, tenures, budget.late)
            if not walk.descending:
                budget.cut_short = False
            return Layout(walk.permutation, problem.cost(walk.permutation)), walk.steps

        grown = [result for result in budget.run.map(grow, range(len(starts))) if result]
        budget.steps += sum(steps for _, steps in grown)
        members = [member for member, _ in grown]
        self._best = min([self._best, *members], key=lambda member: member.cost)
        return members

    def _survivors(self, candidates: list[Layout]) -> list[Layout]:
        """Return the cheapest candidates, best first, without any that is like a better one."""
        candidates = sorted(candidates, key=lambda member: member.cost)
        orders = np.array(
            [self._problem.occupants(member.permutation) for member in candidates], ndmin=2
        )
        alike = (orders[:, None] != orders).sum(2) <= _NICHE * (self._problem.movers + 1)
        kept, crowded = [], np.zeros(len(alike), dtype=bool)
        for index, member in enumerate(candidates):
            if not crowded[index]:
                kept.append(member)
                crowded |= alike[index]
        return kept[: self._members]


def cross(
    mother: np.ndarray, father: np.ndarray, inherits: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Return a permutation with the mother's places for the items that ``inherits`` marks.

    Each other item takes its place from the father, or else from the mother, if that is free.
    """
    n = len(mother)
    child, taken = np.full(n, -1), np.zeros(n, dtype=bool)
    for parent, items in ((mother, inherits), (father, True), (mother, True)):
        chosen = items & (child < 0) & ~taken[parent]
        child[chosen] = parent[chosen]
        taken[parent[chosen]] = True
    child[child < 0] = random.permutation(np.flatnonzero(~taken))
    return child
