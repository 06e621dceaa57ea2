"""Between the caller's numbers and the solver's, and what keeps huge ones from drowning the rest.

Precision is kept in four places, from the outside in. ``costs.scaling`` takes a common offset off a
matrix. ``simplifications`` tries a problem without its huge costs, or without its huge price. If
the duals still dwarf a cost in play, ``refinement`` solves again on the exact reduced costs. Where
even that fails, the result is not called optimal. The tolerances are in ``runtime.rounding``.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.certificate import Duals
from matchless.assignment.constraints import Constraints
from matchless.assignment.problem import Problem
from matchless.assignment.result import Matching, Plan
from matchless.costs.base import Cost
from matchless.costs.function import FunctionCost
from matchless.runtime.errors import InputError, InputTypeError
from matchless.runtime.rounding import (
    EXACT_INTEGERS,
    LARGEST_AMPLIFICATION,
    TIER_GAP,
    distil,
    sampled_median,
)
from matchless.runtime.run import OutOfTime, Run

_MOST_CAPS = 3  # Each is one more solve, and real inputs have one or two stand-ins.
_HEADROOM = 16  # A cap is this many times what all the smaller costs in an answer can add up to.
_SAMPLE_ROWS, _SAMPLE_LENGTH = 32, 4
_LARGEST_DUAL = 2.0**1020  # A few of these and a cost can be added without overflow.


class Simplification(NamedTuple):
    """A problem whose optimum is the caller's, if it pays less than ``cap`` for every pair.

    If its goal is the most pairs in the place of a price, that price must also be high enough.
    """

    cost: Cost
    constraints: Constraints
    cap: float


def simplifications(problem: Problem, run: Run) -> Iterator[Simplification]:
    """Yield the problems to try in turn. The last is the caller's own."""
    source = problem.cost if isinstance(problem.cost, FunctionCost) else problem.matrix
    caps = _caps(source.sample(), max(min(problem.cost.shape), 1)) if source else []
    for cap in [*caps, np.inf]:
        cost = source.capped(cap) if source else problem.cost
        cost.integral &= problem.exact
        if _price_dwarfs_costs(problem, run):
            yield Simplification(cost, replace(problem.constraints, goal="most"), cap)
        yield Simplification(cost, problem.constraints, cap)


def _caps(sample: np.ndarray, pairs: int) -> list[float]:
    """Return a power of two within each wide gap between the sizes of the costs."""
    sizes, room = np.sort(np.abs(sample[sample != 0])), float(_HEADROOM * pairs)
    gaps = np.flatnonzero(sizes[1:] / (room * TIER_GAP) > sizes[:-1])[-_MOST_CAPS:]
    caps = [2.0 ** math.frexp(sizes[at] * room)[1] for at in gaps]
    return [cap for cap in caps if -sample.min() < cap < sample.max()]


def _price_dwarfs_costs(problem: Problem, run: Run) -> bool:
    """Return whether rows that cannot be filled would lift prices far above the costs."""
    cost, constraints, (n, m) = problem.cost, problem.constraints, problem.cost.shape
    restricted = cost.forbids or constraints.unit_arcs or constraints.labels is not None
    if constraints.goal != "price" or not (restricted and n * m):
        return False
    rows = np.arange(0, n, max(n // _SAMPLE_ROWS, 1))
    try:
        costs = cost.scan(rows, np.zeros(m), min(_SAMPLE_LENGTH, m), run).costs
    except OutOfTime:
        return False
    typical = sampled_median(np.abs(costs[costs != 0])) or np.inf
    return problem.price > LARGEST_AMPLIFICATION * typical


def _offsets(problem: Problem) -> tuple[float, float, float]:
    """Return what the rows' duals, the columns' and the price of a pair get of a common offset."""
    offset, goal = problem.scaling.offset, problem.constraints.goal
    return (
        (offset, 0, 0)
        if goal == "rows"
        else (0, offset, 0)
        if goal == "columns"
        else (0, 0, offset)
    )


def callers_duals(
    problem: Problem, duals: Duals, integers: bool, corrected: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the duals of all members in the caller's units, their corrections, and the price.

    Args:
        integers: Whether to give exact integers, which need no corrections.
        corrected: Whether rounding the duals to float64 would lose too much.
    """
    (n, m), factor, offsets = problem.cost.shape, problem.scaling.factor, _offsets(problem)
    terms, none = np.r_[duals.terms, [np.repeat([-duals.price, 0.0], [n, m])]], np.empty((0, 0))
    priced = problem.constraints.goal == "price"
    price: float = problem.constraints.price
    if integers:
        wide = np.abs(terms).sum(0).max(initial=0) + abs(problem.scaling.offset) >= 2**62
        exact = np.asarray(np.frompyfunc(int, 1, 1)(terms)) if wide else terms.astype(np.int64)
        shifts = np.repeat(np.array([int(own) for own in offsets[:2]], exact.dtype), [n, m])
        values = exact.sum(0) * int(factor) + shifts
        fits = np.abs(values).max(initial=0) < 2**63
        price = price if priced else int(duals.price) * int(factor) + int(offsets[2])
        return values.astype(np.int64) if fits else values, none, price
    terms = np.r_[terms, [np.repeat([float(offset) * factor for offset in offsets[:2]], [n, m])]]
    with np.errstate(over="ignore"):
        terms = (distil(terms) if corrected else terms.sum(0, keepdims=True)) / factor
        price = price if priced else float(np.float64(duals.price) / factor + offsets[2])
    return terms[0], terms[1:] if len(terms) > 1 else none, price


@np.errstate(over="ignore")
def solvers_duals(problem: Problem, result: Matching | Plan) -> Duals | None:
    """Return the duals of ``result`` in the solver's units exactly, if they can be added up."""
    (n, m), factor, offsets = problem.cost.shape, problem.scaling.factor, _offsets(problem)
    price = problem.price
    if problem.constraints.goal in ("most", "volume"):
        price = float((result.pair_price - offsets[2]) * factor)
    terms = [np.repeat([price, 0.0], [n, m])]
    for values in (
        np.concatenate([result.row_duals, result.col_duals]),
        np.repeat([-offset for offset in offsets[:2]], [n, m]) if problem.scaling.offset else None,
    ):
        terms += [] if values is None else [term * factor for term in _as_terms(values)]
    if np.size(result.dual_corrections):
        terms += list(np.asarray(result.dual_corrections, np.float64) * factor)
    if not np.abs(terms).sum(0).max(initial=0) < _LARGEST_DUAL:
        return None
    return Duals(distil(np.array(terms)), price)


def _as_terms(values: np.ndarray) -> list[np.ndarray]:
    """Return floats whose sum is exactly ``values``, which may be integers of any size."""
    terms = [values.astype(np.float64)]
    while values.dtype.kind != "f" and np.abs(terms[-1]).max(initial=0) > EXACT_INTEGERS:
        values = values.astype(object) - np.frompyfunc(int, 1, 1)(terms[-1])
        terms.append(values.astype(np.float64))
    return terms


def levels_of(problem: Problem, result: Matching | Plan) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels of the rows and of the columns that the cuts of ``result`` stand for."""
    (n, m), rounds = problem.cost.shape, problem.constraints.rounds
    if rounds > 1 and (len(result.row_levels), len(result.col_levels)) == (n, m):
        # Any whole levels may be tried as a proof. A NaN would slip through every comparison.
        rows, cols = (
            np.nan_to_num(levels).clip(1, rounds + 1).astype(np.int64)
            for levels in (result.row_levels, result.col_levels)
        )
        return rows, cols
    rows, cols = np.ones(n, np.int64), np.full(m, rounds + 1)
    rows[np.asarray(result.cover_rows, np.int64)] = rounds + 1
    cols[np.asarray(result.cover_cols, np.int64)] = 1
    return rows, cols


def price_shares(rounds: int, levels: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return how many times the price of a pair is added to each member's dual in its block."""
    return np.concatenate([rounds + 1 - levels[0], levels[1] - rounds - 1])


def starting_duals(
    problem: Problem, earlier: Matching | Plan | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the duals of a warm start, as the solvers would have had them in their blocks."""
    if earlier is None:
        return None
    if not isinstance(earlier, Matching | Plan):
        kind = "Plan" if problem.weights else "Matching"
        raise InputTypeError(
            f"warm_start must be an earlier {kind}, but is a {type(earlier).__name__}."
        )
    (n, m), constraints = problem.cost.shape, problem.constraints
    if (len(earlier.row_duals), len(earlier.col_duals)) != (n, m):
        raise InputError(
            f"warm_start is from a problem of {len(earlier.row_duals)} x "
            f"{len(earlier.col_duals)}, but this one is {n} x {m}."
        )
    if (duals := solvers_duals(problem, earlier)) is None:
        return None
    values = duals.terms[0]
    if constraints.goal == "most":
        values = values - duals.price * price_shares(
            constraints.rounds, levels_of(problem, earlier)
        )
    elif (
        constraints.goal == "price"
        and constraints.rows.capacity.sum() > constraints.cols.capacity.sum()
    ):
        values = values + np.repeat([-duals.price, duals.price], [n, m])
    return values[:n], values[n:]
