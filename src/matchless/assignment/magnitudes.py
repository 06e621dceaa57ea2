"""Solving given costs that may be of very different sizes."""

import math

import numpy as np

from matchless.assignment.integers import TOO_WIDE, refine
from matchless.assignment.plan import Answer, solve_constrained
from matchless.assignment.transport import Lots
from matchless.assignment.units import Units
from matchless.costs.base import Cost
from matchless.costs.given import EXACT, GivenFunction, GivenMatrix
from matchless.runtime.errors import InputError
from matchless.runtime.run import Run


def solve_given(
    given: GivenMatrix | GivenFunction,
    units: Units,
    guess: tuple[np.ndarray, np.ndarray] | None,
    run: Run,
) -> tuple[Answer, Cost]:
    """Return the answer, and the cost that its duals belong to."""
    constraints, price, tiers = units.constraints, units.price, given.tiers()
    low, high = given.extent
    # Cutting huge costs down changes nothing if the answer avoids them.
    for clip in [*(clip for clip, _ in tiers if -low < clip < high), np.inf]:
        cost = given.cost(clip)
        cost.whole &= price % 1 == 0 and abs(price) <= EXACT
        answer = solve_constrained(cost, constraints, price, guess, run)
        if answer.solution.lots.costs.max(initial=-np.inf) < clip:
            break
    solution = answer.solution
    if isinstance(given, GivenMatrix) and given.integer:
        largest = max(np.abs(duals).max(initial=0) for duals in solution[1:3])
        if given.span > EXACT and not cost.whole and solution.finished and len(solution.lots.rows):
            solution = refine(given, constraints, solution, run)
        elif cost.whole and largest > 4 * EXACT:
            raise InputError(TOO_WIDE)
        return answer._replace(solution=solution), cost

    # Huge costs in the answer may have drowned the small ones. Scaled down together, they still
    # come first. The pairs found so are kept if they are cheaper; the duals prove either.
    for limit, huge in tiers:
        if solution.finished and np.abs(solution.lots.costs).max(initial=0) > limit:
            factor = 2.0 ** (math.frexp(limit)[1] - math.frexp(huge)[1] + 4)
            squeezed, worth = given.cost(squeeze=(limit, factor)), price
            worth *= factor if abs(price) > limit else 1
            other = solve_constrained(squeezed, constraints, worth, None, run).solution
            lots = other.lots._replace(costs=cost.pairs(*other.lots[:2]))
            if other.finished and _saving(solution.lots, lots, price) > 0:
                solution = solution._replace(lots=lots)
    return answer._replace(solution=solution), cost


def _saving(old: Lots, new: Lots, price: float) -> float:
    """Return the fall in the objective, with its sign exact."""
    extra = len(new.rows) - len(old.rows)
    return math.fsum(np.r_[old.costs, -new.costs, np.full(abs(extra), np.sign(extra) * price)])
