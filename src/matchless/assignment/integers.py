"""Exact answers for integer costs that float64 cannot hold."""

from dataclasses import replace

import numpy as np

from matchless.assignment.problem import Constraints
from matchless.assignment.solver import solve
from matchless.assignment.transport import Solution, Transport
from matchless.costs.given import EXACT, GivenMatrix
from matchless.costs.reading import WIDEST
from matchless.runtime.errors import InputError
from matchless.runtime.run import Run

TOO_WIDE = (
    "these integer costs lie too far apart to be solved exactly: those in the answer may differ by "
    "up to 2**60, or 2**50 with partial, groups or a cost limit. Forbid pairs with inf in a float "
    "matrix, or convert the costs with .astype(float) to accept rounding."
)


def refine(given: GivenMatrix, constraints: Constraints, rough: Solution, run: Run) -> Solution:
    """Return the exact solution, with int64 duals, from one that is right up to rounding.

    Taking the rough duals off the costs, in integers, leaves small numbers wherever it matters.
    """
    duals = (rough.row_duals, rough.col_duals)
    largest = max(np.abs(values).max(initial=0) for values in (*duals, rough.lots.costs))
    if constraints.goal not in ("rows", "columns") or largest >= WIDEST:
        raise InputError(TOO_WIDE)
    rows, cols = next(constraints.parts())
    shifts = np.floor(duals[0]).astype(np.int64), np.floor(duals[1]).astype(np.int64)
    clip = EXACT / 2**6
    ceilings = [
        np.full(len(shift), np.inf) if ceiling == np.inf else np.minimum(-shift, clip)
        for shift, ceiling in zip(shifts, constraints.ceilings(0), strict=True)
    ]
    places = (constraints.supply, constraints.capacity)
    problem = Transport(
        given.cost(clip, shifts), *places, ceilings[0], ceilings[1], constraints.once
    )
    problem = problem.take(rows, cols)
    problem = replace(problem, guess=(np.zeros(len(rows)), np.zeros(len(cols))))
    flip = constraints.goal == "columns"
    exact = solve(problem.transposed(), run).transposed() if flip else solve(problem, run)
    if not exact.finished:
        return rough._replace(finished=False)
    shifts[0][rows] += exact.row_duals.astype(np.int64)
    shifts[1][cols] += exact.col_duals.astype(np.int64)
    return Solution(exact.lots.within(rows, cols), *shifts)
