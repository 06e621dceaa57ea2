"""The exact finish by successive shortest paths: right from any prices, and quick from good ones.

Each round solves the problem on the shortlists. A search may raise a row's dual above its list's
bound by at most an *overshoot*. Such rows are then rescanned, and lose any arc that is not their
best. If the rescan finds few better columns the overshoot grows, so that mass can travel far in few
rounds. When no row is above its bound, the bounds prove the answer against all pairs.
"""

import numpy as np

from matchless.assignment.network import Solution
from matchless.assignment.solvers.augmentation import Augmenter
from matchless.assignment.solvers.state import SearchState
from matchless.runtime.rounding import EQUAL, power_of_two, sampled_median

# These were set on the `clouds`, `geometries` and `stress` benchmarks.
_FIRST_RADIUS = 1 / 64  # In depths of a list: about what the auction's last phase leaves open.
_BOLD_GROWTH, _CAUTIOUS_GROWTH = 8, 2  # Of the overshoot, where the lists proved right and wrong.
_FIRST_NODES, _MORE_NODES = 64, 4  # The nodes that a search may see, and how that grows.
_ROUGH_ROWS = 1 / 25  # A coarse level stops once this part of its members still changes.
# Short rows are bridged to columns with room if there are this many, and this part of those before.
_MANY_SHORT, _SLOW_FALL = 16, 0.7
_DRIFT = 16  # Prices are moved back to zero once they are this many times the costs.
_MOST_RECENTRINGS, _EXACT_ROUNDS = 4, 8
# Ties and near-ties make every search cross most of the graph. The searches therefore give way to
# the simplex after this much work for each entry of the shortlists. The change sets the search
# back, so a small network gets up to the second figure, as long as that takes only a few seconds.
_PATIENCE, _MOST_PATIENCE, _FEW_SECONDS = 1000, 4000, 1_400_000_000


def shortest_paths(
    state: SearchState, depth: float, overshoot: float, rough: bool
) -> Solution | None:
    """Return the optimum, or ``None`` with ``state`` brought up to date if the searches stall.

    Args:
        state: Lists for every row, and any prices and flow.
        depth: The typical depth of a list.
        overshoot: How far above its bound a row may go at first.
        rough: Whether only good prices are wanted.
    """
    network, lists, run, n = state.network, state.lists, state.run, len(state.rows)
    integral, row_limit = network.cost.integral, network.rows.dual_limit
    paths = Augmenter(network, state.flow, 0.0 if integral else EQUAL)
    row_duals, col_duals = paths.duals[:n], paths.duals[n:]
    col_duals[:] = -np.ceil(state.prices) if integral else -state.prices
    state.prices = -col_duals
    limits = np.repeat([row_limit, network.cols.dual_limit], network.shape)
    radius = max(power_of_two(depth * _FIRST_RADIUS), float(integral))
    overshoot, entries = max(overshoot, float(integral)), int(lists.arcs.counts.sum())
    most_work = max(
        _PATIENCE * entries, 0 if rough else min(_MOST_PATIENCE * entries, _FEW_SECONDS)
    )

    def unsettled() -> np.ndarray:
        return (paths.rooms > 0) & (paths.duals < limits)

    stale, stuck, waiting, polishes = state.rows[:0], False, n, 0
    while paths.work < most_work:
        before = row_duals[stale]
        paths.settle(lists.arcs, state.rows, row_limit, run)
        if stuck:
            right = (before - row_duals[stale]).max(initial=0) < overshoot / 2
            overshoot *= _BOLD_GROWTH if right else _CAUTIOUS_GROWTH
        # Rounding or ties may have left a new bound too low to prove anything.
        if len(stale) and len(unsure := np.intersect1d(stale, state.stale_rows(row_duals), True)):
            state.rescan(unsure, precise=True)
            paths.settle(lists.arcs, unsure, row_limit, run)
        if changing := np.count_nonzero(unsettled()):
            _search_both_ways(state, paths, overshoot, radius, most_work)
        stale, stuck = state.stale_rows(row_duals), bool(unsettled().any())

        if rough and not stuck and (changing <= n * _ROUGH_ROWS or not len(stale)):
            return Solution(state.flow, row_duals, col_duals)
        if len(stale) and paths.work < most_work:
            state.rescan(stale, state.tie(row_duals))
            short = np.flatnonzero(unsettled()[:n])
            if len(short) > max(_MANY_SHORT, waiting * _SLOW_FALL):
                expensive = np.flatnonzero(unsettled()[n:])
                enough = 2 * len(expensive) > len(short)
                state.bridge(short, expensive if enough else np.flatnonzero(paths.rooms[n:]))
            waiting = len(short)
        elif not (stuck or len(stale)):
            # Prices that a long search has all moved far are too coarse for cheap pairs.
            may_shift = network.balanced and polishes < _MOST_RECENTRINGS
            shift = sampled_median(col_duals) if may_shift else 0.0
            if abs(shift) > _DRIFT * (sampled_median(np.abs(state.flow.costs)) + depth):
                col_duals -= shift
                state.prices = -col_duals
                lists.bounds += shift - paths.rounding * abs(shift)
            elif not changing:
                return Solution(state.flow, np.minimum(row_duals, lists.bounds), col_duals)
            polishes += 1
            paths.rounding *= 2 if polishes > _EXACT_ROUNDS else 1  # Rounding alone must end.
    return None


def _search_both_ways(
    state: SearchState, paths: Augmenter, overshoot: float, radius: float, most_work: int
) -> None:
    """Augment until every row is full or at its limit, and so is every column that may have room.

    Searches from rows and from columns take turns, and may see more nodes each time. Between few
    rows and few columns they meet long before either would have crossed the graph.
    """
    network, lists, run, n = state.network, state.lists, state.run, paths.n
    row_duals, col_duals, random = paths.duals[:n], paths.duals[n:], np.random.default_rng(0)
    row_limits = np.maximum(lists.bounds, row_duals) + overshoot
    row_limits = np.minimum(network.rows.dual_limit, row_limits)
    col_limits = np.minimum(network.cols.dual_limit, col_duals + overshoot)
    short = np.flatnonzero((paths.rooms[:n] > 0) & (row_duals < row_limits))
    by_column, nodes = None, _FIRST_NODES
    try:
        while paths.work < most_work:
            if len(short):
                # Short searches gain from the order in memory. Long ones would follow each other.
                short = short if nodes == _FIRST_NODES else random.permutation(short)
                paths.augment(lists.arcs, short, row_limits, radius, nodes, most_work, run)
            short = np.flatnonzero((paths.rooms[:n] > 0) & (row_duals < row_limits))
            expensive = np.flatnonzero((paths.rooms[n:] > 0) & (col_duals < col_limits))
            if not len(short) and (network.balanced or not len(expensive)):
                return
            if len(expensive):
                if by_column is None:
                    state.scan_columns(expensive, state.length // 2)  # No list may hold them.
                    by_column = lists.by_column(run)
                roots = n + random.permutation(expensive)
                paths.augment(by_column, roots, col_limits, radius, nodes, most_work, run)
            nodes = min(_MORE_NODES * nodes, len(paths.duals) * _MORE_NODES)
    finally:
        state.flow = paths.flow()
        state.set_prices(-col_duals)
