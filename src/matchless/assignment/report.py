"""The solver's answer as a ``Matching``, with its gap."""

import math

import numpy as np

from matchless.assignment.plan import Answer
from matchless.assignment.problem import Constraints
from matchless.assignment.result import Matching
from matchless.assignment.units import Units, total
from matchless.costs.base import Cost
from matchless.runtime.run import OutOfTime, Run


def report(answer: Answer, cost: Cost, units: Units, costs: np.ndarray, run: Run) -> Matching:
    """Return ``answer`` as a ``Matching``. ``costs`` are those of its lots, in the user's units."""
    (lots, u, v, finished), cover_rows, cover_cols, price = answer
    constraints = units.constraints
    goal, refined = constraints.goal, u.dtype.kind == "i"
    if goal not in ("most", "price"):
        price = 0.0
    elif not math.isfinite(price):
        price, finished = 0.0, False
    if not refined:
        u, v = u - price * cover_rows, v - price * cover_cols
    proved = np.isfinite(u).all() and np.isfinite(v).all()
    if not proved:
        u, v = np.zeros(len(u)), np.zeros(len(v))
    elif not (constraints.supply.all() and constraints.capacity.all()) and all(cost.shape):
        _lower_absent(u, v, price, cost, constraints, run)

    gap = 0.0 if refined else np.inf
    if proved and not refined:
        gap = constraints.gap(
            lots._replace(costs=lots.costs - price), (u, v), constraints.ceilings(0)
        )
    if goal == "most" and len(lots.rows) < _cut_size(answer, constraints):
        gap = np.inf
    exact = refined or (cost.whole and finished)
    allowance = 0.0 if exact else constraints.tolerance(lots, (u, v), price)
    order = np.argsort(lots.rows * len(v) + lots.cols, kind="stable")
    loads = lots.loads(len(u), len(v))
    row_duals, col_duals, pair_price = units.outward(u, v, price, exact)
    covers = [np.flatnonzero(mask & (goal == "most")) for mask in (cover_rows, cover_cols)]
    return Matching(
        rows=lots.rows[order],
        cols=lots.cols[order],
        costs=costs[order],
        total=total(costs),
        unmatched_rows=np.flatnonzero(loads[0] == 0),
        unmatched_cols=np.flatnonzero(loads[1] == 0),
        row_duals=row_duals,
        col_duals=col_duals,
        gap=gap / abs(units.factor),
        optimal=bool(gap <= allowance),
        pair_price=pair_price,
        cover_rows=covers[0],
        cover_cols=covers[1],
    )


def _cut_size(answer: Answer, constraints: Constraints) -> int:
    """Return the number of pairs that fill the cover, with the pairs made outside it."""
    lots, rows, cols = answer.solution.lots, answer.cover_rows, answer.cover_cols
    outside = ~rows[lots.rows] & ~cols[lots.cols]
    return int(constraints.supply[rows].sum() + constraints.capacity[cols].sum() + outside.sum())


def _lower_absent(
    u: np.ndarray, v: np.ndarray, price: float, cost: Cost, constraints: Constraints, run: Run
) -> None:
    """Give members without capacity duals that none of their pairs undercuts."""
    try:
        floor = min(cost.floor(run) - price, 0)
    except OutOfTime:
        return
    u[constraints.supply == 0] = min(floor - v.max(), 0)
    v[constraints.capacity == 0] = min(floor - u.max(), 0)
