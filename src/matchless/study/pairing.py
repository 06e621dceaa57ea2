"""The designs in which each set is one person with partners, as problems for the solver."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from matchless.assignment.constraints import Options, matching_constraints
from matchless.assignment.problem import Problem
from matchless.assignment.report import UNFILLED
from matchless.assignment.result import InfeasibleError, Matching
from matchless.assignment.solve import solve
from matchless.costs.base import Cost
from matchless.costs.scaling import Scaling
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run
from matchless.study.costs import SurplusCost
from matchless.study.distances import Pools


class Solved(NamedTuple):
    """A problem, and the solver's answer with its certificate."""

    problem: Problem
    result: Matching


@dataclass(frozen=True)
class Pairing:
    """The pairs of a design, with what proves them optimal.

    Attributes:
        rows, cols: The two ends of each pair in ``solved``. Rows past the pool are not people.
        solved: The design as a problem, with duals that suit these pairs.
        premises: The problems that settled whom that one has to match.
        notes: Where the design could not be met in full.
    """

    rows: np.ndarray
    cols: np.ndarray
    solved: Solved
    premises: tuple[Solved, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, solved: Solved, *premises: Solved, notes: tuple[str, ...] = ()) -> "Pairing":
        return cls(solved.result.rows, solved.result.cols, solved, premises, notes)


def state(pools: Pools, cost: Cost | None = None, /, **options: Any) -> Problem:
    """Return the problem that ``match`` would make of ``options``, on the pools or on ``cost``."""
    cost = pools.cost() if cost is None else cost
    constraints = matching_constraints(Options(**options), cost.shape)
    return Problem(cost, replace(constraints, labels=pools.labels), Scaling(1.0))


def settle(problem: Problem, run: Run) -> Solved:
    """Solve ``problem``. An answer that the time limit cut short must still keep its rules."""
    result = solve(problem, None, run)
    assert isinstance(result, Matching)
    if result.reason == UNFILLED:
        raise InputError(
            "{option} passed before any matching of this design was found.",
            option=Option("time_limit"),
        )
    return Solved(problem, result)


def prepare(problem: Problem, run: Run) -> Solved:
    """Solve a problem on which a later one rests, whatever the time limit."""
    with run.overtime(np.inf):
        return settle(problem, run)


def nearest(pools: Pools, count: int = 1) -> Problem:
    """Return the problem of finding each row's ``count`` nearest columns, or all that it has."""
    return state(pools, row_capacity=count, col_capacity=pools.shape[0], partial=True)


def deal(cols: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return ``cols`` with the uses of equal columns dealt out among them in turn.

    The distances stay the same, and the weights get as even as they can be.

    >>> deal(np.array([2, 2, 1, 2]), classes=np.array([0, 1, 0])).tolist()
    [0, 2, 1, 0]
    """
    sizes, members = np.bincount(classes), np.argsort(classes, kind="stable")
    order = np.argsort(classes[cols], kind="stable")
    used, dealt = classes[cols[order]], np.empty_like(cols)
    turns = (np.arange(len(used)) - np.searchsorted(used, used)) % sizes[used]
    dealt[order] = members[(np.cumsum(sizes) - sizes)[used] + turns]
    return dealt


def in_rounds(pools: Pools, ratio: int) -> Problem:
    """Return the problem of 1:k matching, with everyone's first partner before anyone's second."""
    return state(pools, **({"ratio": ratio} if ratio > 1 else {"partial": True}))


def with_replacement(pools: Pools, ratio: int, run: Run) -> Pairing:
    """Give each row its nearest columns, whoever else has them."""
    pairing = Pairing.of(settle(nearest(pools, ratio), run))
    return replace(pairing, cols=deal(pairing.cols, pools.column_classes()))


def attainable(pools: Pools, ratio: int, run: Run) -> tuple[np.ndarray, tuple[Solved, ...]]:
    """Return how many partners each row gets from 1:k matching, and what proves that."""
    n, m = pools.shape
    if not pools.calipers and pools.strata is None and ratio * n <= m:
        return np.full(n, ratio), ()
    solved = prepare(in_rounds(pools, ratio), run)
    return np.bincount(solved.result.rows, minlength=n), (solved,)


def variable_ratio(pools: Pools, fewest: int, mean: float, most: int, run: Run) -> Pairing:
    """Give each row from ``fewest`` to ``most`` partners, and ``mean`` on average if possible."""
    minimum, premises = attainable(pools, fewest, run)
    limits = {"row_minimum": minimum, "row_capacity": most * (minimum > 0), "partial": True}
    wanted = round(mean * np.count_nonzero(minimum))
    solved = None
    if 0 < wanted < pools.shape[1]:
        problem = state(pools.undivided(), **limits)
        constraints = replace(problem.constraints, goal="volume", volume=wanted)
        with suppress(InfeasibleError):  # Then fewer are the most that can be had.
            solved = settle(replace(problem, constraints=constraints), run)
    solved = solved or settle(state(pools, **limits), run)
    rows = deal(solved.result.rows, pools.transposed().column_classes(minimum))
    note = f"Only {len(rows):,} of the {wanted:,} partners that the ratio asks for can be had."
    return Pairing(rows, solved.result.cols, solved, premises, (note,) * (len(rows) < wanted))


def finely_balanced(pools: Pools, ratio: int, levels: np.ndarray, name: str, run: Run) -> Pairing:
    """Match 1:k so that the partners have k times the rows' counts of ``levels``.

    Every column is used, since an added row for each level takes its surplus at no cost. Where a
    level has too few, all of them are matched, and the others make up the rest.
    """
    partners, premises = attainable(pools, ratio, run)
    (n, m), count = pools.shape, levels.max() + 1
    own, offered = (levels[side] for side in pools.people)
    surplus = np.bincount(offered, None, count) - np.bincount(own, partners, count).astype(int)
    pools, added = pools.undivided(), np.flatnonzero(surplus > 0)
    members = [np.r_[np.arange(n), np.full(len(added), -1)], np.arange(m)]
    cost = SurplusCost(pools.cost(), members, [np.r_[np.full(n, -1), added], offered])
    capacity, minimum = np.r_[partners, surplus[added]], np.r_[partners, 0 * added]
    try:
        solved = settle(state(pools, cost, row_capacity=capacity, row_minimum=minimum), run)
    except InfeasibleError:
        raise InputError(
            "{option} cannot be met within the calipers and exact strata. Widen them, or merge "
            "some levels.",
            option=Option("fine_balance", name),
        ) from None
    note = (
        f"{np.sum(surplus < 0):,} of the levels of {name!r} lack {-surplus[surplus < 0].sum():,} "
        "partners in all, so its balance is as near to fine as it can be, but not exact."
    )
    return Pairing.of(solved, *premises, notes=(note,) if (surplus < 0).any() else ())
