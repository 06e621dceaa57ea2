"""The exact finish: right from any prices, and quick from good ones.

Each round solves the problem on the shortlists, except that a row gives up once it is ``slack`` past
its bound. Rows past their bounds are then rescanned, and lose any pair that is not their best. When
no row is past its bound, the bounds prove the answer against all pairs.
"""

import math

import numpy as np

from matchless.assignment.market import Market, E
from matchless.assignment.paths import Flow
from matchless.assignment.transport import Solution
from matchless.costs.products import middle

_EQUAL = 2.0**-49  # Values this close, for their size, are a tie.
_COVERED = 2.0**-46  # A bound this close to a row's dual proves it.


def power_of_two(value: float) -> float:
    """Return a power of two near ``value``. Adding those to integer costs rounds nothing."""
    return 2.0 ** max(math.frexp(value * 0.7)[1], -1000)


def finish(market: Market, spread: float, slack: float, rough: bool) -> Solution:
    """Return the optimum, or if ``rough`` stop once few rows still change.

    Args:
        market: Lists for every row, and any prices and pairs.
        spread: A typical depth of a list.
        slack: How far past its bound a row may go at first.
        rough: Whether only good prices are wanted.
    """
    problem, lists, run = market.problem, market.lists, market.run
    n, whole = len(market.rows), problem.cost.whole
    flow = Flow(
        problem.supply, problem.capacity, problem.once, 0.0 if whole else _EQUAL, market.lots
    )
    u, v = flow.duals[:n], flow.duals[n:]
    v[:] = -np.ceil(market.prices) if whole else -market.prices
    radius = max(power_of_two(spread / E("RAD", 64)), float(whole))
    slack, random = max(slack, float(whole)), np.random.default_rng(0)
    rows, fresh, checks, stuck = market.rows, False, 2, 0
    while True:
        if whole:
            np.ceil(lists.bounds, out=lists.bounds)
        overshoot = u[rows]
        flow.settle(lists.edges, rows, problem.row_ceilings)
        overshoot = (overshoot - u[rows]).max(initial=0)
        if fresh and stuck:
            slack *= E("SF",8) if overshoot < slack * E("OV",.5) else E("SO",2)
        market.prices = -v
        if fresh:
            # Rounding or blur may have left a new bound too low to prove anything.
            unsure = rows[(u > lists.bounds + _margins(market, u))[rows]]
            if len(unsure):
                market.rescan(unsure, 0.0, precise=True)
                flow.settle(lists.edges, unsure, problem.row_ceilings)
        w=flow.work
        from matchless.assignment.solver import log
        ceilings = np.minimum(problem.row_ceilings, np.maximum(lists.bounds, u) + slack)
        limits = np.minimum(problem.col_ceilings, v + slack)
        most, edges, first = int(E("MOST",64)), None, None
        try:
            while True:
                roots = np.flatnonzero((flow.needs[:n] > 0) & (u < ceilings))
                first = len(roots) if first is None else first
                w1=flow.work
                if len(roots):
                    flow.augment(lists.edges, random.permutation(roots) if E("SH",1) else roots, ceilings, radius, most, run)
                busy = ((flow.needs[:n] > 0) & (u < ceilings)).any()
                dear = np.flatnonzero((flow.needs[n:] > 0) & (v < limits))
                if E("VV",0): log(market,"    most",most,len(roots),len(dear),(flow.work-w1)/n/32)
                if len(dear) and (not problem.closed or (busy and E("BI",1) and most>=E("BM",0))):
                    edges = edges or lists.by_column(u, -v, np.inf)
                    flow.augment(edges, n + random.permutation(dear), limits, radius, most, run)
                elif not busy:
                    break
                most *= int(E("MG",4))
        finally:
            before, market.prices, market.lots = market.prices, -v, flow.lots()
            market.lowered(before)
        stuck = (
            (flow.needs > 0) & (flow.duals < np.r_[problem.row_ceilings, problem.col_ceilings])
        ).sum()
        margins = _margins(market, u)
        rows, fresh = np.flatnonzero(u > lists.bounds + margins), True
        log(market,"finish roots",first,"work",(flow.work-w)/n/32,"stuck",stuck,"stale",len(rows),"slack",slack/spread)
        if rough and not stuck and first <= n * E("RO", 0.02):
            return Solution(market.lots, u, v)
        if len(rows):
            market.rescan(rows, middle(margins) / 4)
        elif not stuck:
            # A long search rounds at its own scale, which may be too coarse for cheap pairs.
            if problem.closed and abs(shift := middle(v)) > 16 * (
                middle(np.abs(market.lots.costs)) + spread
            ):
                v -= shift
                lists.bounds += shift - _EQUAL * abs(shift) * (not whole)
            elif (
                not checks
                or rough
                or not flow.settle(lists.edges, market.rows, problem.row_ceilings).any()
            ):
                return Solution(market.lots, np.minimum(u, lists.bounds), v)
            rows, fresh, checks = market.rows, False, max(checks - 1, 0)


def _margins(market: Market, u: np.ndarray) -> np.ndarray:
    """Return how far each row's dual may be above its bound."""
    if market.problem.cost.whole:
        return np.zeros(len(u))
    sizes = np.zeros(len(u))
    sizes[market.lots.rows] = np.abs(market.lots.costs)
    return _COVERED * (sizes + np.abs(u))
