"""Coarse problems, whose duals give the first prices of a finer one."""

from typing import NamedTuple

import numpy as np

from matchless.assignment.transport import Solution, Transport
from matchless.costs.base import Cost
from matchless.costs.products import middle
from matchless.costs.spatial import kd_order
from matchless.costs.vectors import VectorCost
from matchless.runtime.run import Run


class Coarse(NamedTuple):
    """A sample of a problem, in which a pair may be used any number of times.

    Attributes:
        problem: That problem, with its members in spatial order.
        bridge: The cost of its rows against all the fine columns.
        weight: How many fine places one coarse place stands for.
    """

    problem: Transport
    bridge: Cost
    weight: int


def coarsen(fine: Transport, in_order: bool, run: Run) -> Coarse | None:
    """Sample each side evenly along a k-d order, so that every region keeps its share."""
    n, m = fine.cost.shape
    if min(n, m) < 16 or max(n, m) < 256 or (cost := fine.cost.relaxed()) is None:
        return None
    orders = (
        [np.arange(n), np.arange(m)]
        if in_order
        else [kd_order(side, run) for side in cost.sketch()]
    )
    places = fine.supply, fine.capacity
    # In many dimensions a finer sample tells little more, and costs a scan of its own.
    shrink = 16 if isinstance(cost, VectorCost) and not cost.local else 4
    weight = shrink * int(max(min(places[0].sum() // n, places[1].sum() // m), 1))
    random = np.random.default_rng(n)
    rows, supply = _sample(orders[0], places[0], weight, random)
    cols, capacity = _sample(orders[1], places[1], weight, random)
    if len(rows) + len(cols) > 0.8 * (n + m):
        return None
    ceilings = fine.row_ceilings[rows], fine.col_ceilings[cols]
    problem = Transport(cost.take(rows, cols), supply, capacity, *ceilings)
    return Coarse(problem, cost.take(rows, np.s_[:]), weight)


def _sample(
    order: np.ndarray, places: np.ndarray, weight: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw one place from each run of ``weight``, and return who was drawn and how often."""
    ends = np.cumsum(places[order])
    count = max(round(ends[-1] / weight), 1)
    marks = np.minimum(
        np.arange(count) * weight + random.integers(weight, size=count), ends[-1] - 1
    )
    drawn = order[np.searchsorted(ends, marks, side="right")]
    firsts = np.flatnonzero(np.diff(drawn, prepend=-1))
    return drawn[firsts], np.diff(firsts, append=count)


def finer_prices(fine: Transport, coarse: Coarse, solution: Solution, run: Run) -> np.ndarray:
    """Price each column so that no coarse row would gain by moving to it."""
    prices = -coarse.bridge.column_minima(solution.row_duals, run)
    if fine.closed:
        return prices - middle(prices)
    # Coarse rows pay more than fine ones, so lower the prices until as many places are free.
    excess = prices + fine.col_ceilings
    order = np.argsort(-excess, kind="stable")
    filled = solution.lots.amounts.sum() * coarse.weight
    last = min(
        np.searchsorted(np.cumsum(fine.capacity[order]), filled, side="right"), len(order) - 1
    )
    return np.maximum(prices - max(excess[order[last]], 0), -fine.col_ceilings)
