"""The exact finish: right from any prices, and quick from good ones.

Each round solves the problem on the shortlists, except that a row gives up once it is ``slack``
past its bound. Rows past their bounds are rescanned, and lose any pair that is not their best. When
no row is past its bound, the bounds prove the answer against all pairs.
"""

import math

import numpy as np

from matchless.assignment.market import BLUR, Market
from matchless.assignment.paths import Flow
from matchless.assignment.transport import Solution
from matchless.costs.products import middle

_EQUAL = 2.0**-49  # Values this close, for their size, are a tie.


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
    problem, lists = market.problem, market.lists
    n, whole = len(market.rows), problem.cost.whole
    flow = Flow(problem.supply, problem.capacity, problem.once, _EQUAL * (not whole), market.lots)
    u, v = flow.duals[:n], flow.duals[n:]
    v[:] = -np.ceil(market.prices) if whole else -market.prices
    market.prices = -v
    ceilings = np.r_[problem.row_ceilings, problem.col_ceilings]
    radius, slack = max(power_of_two(spread / 64), float(whole)), max(slack, float(whole))
    stale, stuck, waiting, polishes = market.rows[:0], False, n, 0
    while True:
        levels = u[stale]
        flow.settle(lists.edges, market.rows, problem.row_ceilings, market.run)
        if stuck:  # Go much further where the lists turned out to be right.
            slack *= 8 if (levels - u[stale]).max(initial=0) < slack / 2 else 2
        # Rounding or blur may have left a new bound too low to prove anything.
        if len(stale) and len(unsure := np.intersect1d(stale, _stale(market, u), True)):
            market.rescan(unsure, precise=True)
            flow.settle(lists.edges, unsure, problem.row_ceilings, market.run)
        if unsettled := np.count_nonzero((flow.needs > 0) & (flow.duals < ceilings)):
            _search(market, flow, slack, radius)
        stale, stuck = _stale(market, u), ((flow.needs > 0) & (flow.duals < ceilings)).any()

        if rough and not stuck and (unsettled <= n / 25 or not len(stale)):
            return Solution(market.lots, u, v)
        if len(stale):
            market.rescan(stale, _blur(market, u))
            short = np.flatnonzero((flow.needs[:n] > 0) & (u < problem.row_ceilings))
            if len(short) > max(16, waiting * 0.7):
                empty = flow.needs[n:] > 0
                dear = empty & (v < problem.col_ceilings)
                market.bridge(short, np.flatnonzero(dear if 2 * dear.sum() > len(short) else empty))
            waiting = len(short)
        elif not stuck:
            # Prices that a long search has all moved far are too coarse for cheap pairs.
            shift = middle(v) if problem.closed and polishes < 4 else 0.0
            if abs(shift) > 16 * (middle(np.abs(market.lots.costs)) + spread):
                v -= shift
                market.prices = -v
                lists.bounds += shift - flow.rounding * abs(shift)
            elif not unsettled:
                return Solution(market.lots, np.minimum(u, lists.bounds), v)
            polishes += 1
            flow.rounding *= 2 if polishes > 8 else 1  # Rounding alone must not keep us going.


def _search(market: Market, flow: Flow, slack: float, radius: float) -> None:
    """Augment until every row is full or at its ceiling, and so is every column that may be empty.

    Searches from rows and from columns take turns, each allowed four times the nodes of the last.
    Between few rows and few columns they meet long before either would have crossed the graph.
    """
    problem, lists, run, n = market.problem, market.lists, market.run, flow.n
    u, v, random = flow.duals[:n], flow.duals[n:], np.random.default_rng(0)
    row_ceilings = np.minimum(problem.row_ceilings, np.maximum(lists.bounds, u) + slack)
    col_ceilings = np.minimum(problem.col_ceilings, v + slack)
    roots, by_column, most = np.flatnonzero((flow.needs[:n] > 0) & (u < row_ceilings)), None, 64
    try:
        while True:
            if len(roots):
                # Short searches gain from the order in memory. Long ones would follow each other.
                roots = roots if most == 64 else random.permutation(roots)
                flow.augment(lists.edges, roots, row_ceilings, radius, most, run)
            roots = np.flatnonzero((flow.needs[:n] > 0) & (u < row_ceilings))
            dear = np.flatnonzero((flow.needs[n:] > 0) & (v < col_ceilings))
            if not len(roots) and (problem.closed or not len(dear)):
                return
            if len(dear) and by_column is None:
                market.advertise(dear, market.length // 2)  # No list may hold them.
                by_column = lists.by_column(run)
            if len(dear) and by_column:
                flow.augment(
                    by_column, n + random.permutation(dear), col_ceilings, radius, most, run
                )
            most = min(4 * most, 2**40)
    finally:
        before, market.prices, market.lots = market.prices, -v, flow.lots()
        market.lowered(before)


def _stale(market: Market, u: np.ndarray) -> np.ndarray:
    """Return the rows whose bounds do not prove their duals."""
    bounds, lots = market.lists.bounds, market.lots
    if market.problem.cost.whole:
        return np.flatnonzero(u > np.ceil(bounds, out=bounds))
    excess = u - bounds - BLUR * np.abs(u) - 3 * _blur(market, u)
    held = np.flatnonzero((excess > 0)[lots.rows])
    excess[lots.rows[held]] -= BLUR * np.abs(lots.costs[held])
    return np.flatnonzero(excess > 0)


def _blur(market: Market, u: np.ndarray) -> float:
    """Return the difference below which values count as ties, for a row of typical size."""
    if market.problem.cost.whole:
        return 0.125
    return BLUR * (middle(np.abs(u)) + middle(np.abs(market.lots.costs)))
