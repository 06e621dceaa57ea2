"""The exact finish for many rows and few columns, where only a few prices are unknown.

In each round no price may rise by more than a radius, so only the rows with a second column within
that radius can move. The round is solved on the graph of the columns. Rows that have passed their
bounds are then rescanned, so the last round's duals hold for all pairs.
"""

import math

import numpy as np

from matchless.assignment.network import Flow, Network, Solution, sum_by
from matchless.assignment.solvers.column_graph import Balance, balance
from matchless.assignment.solvers.state import FEW_COLUMNS, SearchState
from matchless.runtime.rounding import power_of_two, sampled_median

# These were set on the `clustering` benchmark and the depots of `cliffs`.
_MOST_COLUMNS = 2048  # The tables of all pairs of columns then take at most 67 MB.
# Where supplies are larger than this, a path moves a mere fragment of one. The simplex is then
# quicker, unless there are at least as many rows as pairs of columns.
_WHOLE_SUPPLY = 1024
# A sample misjudges a column's load by about its root. So the first radius is this many depths of a
# list, divided by the root of the rows for each column.
_FIRST_RADIUS = 16
# The radius grows by this factor, which itself doubles while rounds place nothing more.
_GROWTH, _MOST_GROWTH = 4, 2**8
# The lists have misled a round if a rescan finds a column that is better by this part of the
# radius, for this part of the rows. They then get longer, and the radius grows more slowly.
_MISS, _MANY_MISSES = 1 / 2, 1 / 10
_LONGEST_LIST, _CAUTIOUS_GROWTH = 16, 2
_SLOW_FALL = 0.7  # If this part of the excess remains too, rows are bridged to columns with room.
_HEADROOM = 16  # A whole flow gets a radius of at most this many times its worst error.
_MOST_POLISHES = 4  # Rounds that only chase rounding. What they leave goes to the refinement.


def has_few_columns(network: Network) -> bool:
    """Return whether this finish can solve ``network``, and is the quickest that can."""
    (n, m), rows = network.shape, network.rows
    if n < FEW_COLUMNS * m or m > _MOST_COLUMNS or network.unit_arcs or network.volume is not None:
        return False
    return not rows.has_minimums and (m * m <= n or rows.capacity.max() <= _WHOLE_SUPPLY)


def solve_few_columns(state: SearchState, depth: float, rough: bool) -> Solution:
    """Return the optimum or, if ``rough``, a flow whose prices are nearly optimal.

    Args:
        state: Lists for every row, and any prices.
        depth: The typical depth of a list.
    """
    network, integral = state.network, state.network.cost.integral
    if integral:
        state.set_prices(np.ceil(state.prices), scan_columns=False)
    (n, m), rows, cols = network.shape, network.rows, network.cols
    radius = _FIRST_RADIUS * depth * math.sqrt(m / n)
    flow, growth, before, polishes = Flow.none(), _GROWTH, np.inf, 0
    while True:
        radius = max(power_of_two(radius), float(integral))
        outcome = balance(state.lists.arcs, rows, cols, state.prices, radius, flow, state.run)
        flow, unplaced = outcome.flow, np.abs(outcome.excess).sum(dtype=float)
        _adopt(state, outcome)
        duals, falls = _prove_rows(state, trusting=rough and not unplaced)
        if misled := np.count_nonzero(falls > _MISS * radius) > n * _MANY_MISSES:
            state.length = min(2 * state.length, _LONGEST_LIST)
        if unplaced:
            if misled and unplaced > _SLOW_FALL * before:
                _bridge(state, outcome, radius)
            growth = min(2 * growth, _MOST_GROWTH) if unplaced >= before else _GROWTH
            radius, before = radius * (_CAUTIOUS_GROWTH if misled else growth), unplaced
            continue
        error, polishes = _worst_error(state, flow, duals), polishes + (not len(falls))
        if rough or not error or polishes > _MOST_POLISHES:
            return Solution(state.flow, np.minimum(duals, state.lists.bounds), -state.prices)
        radius, before = min(radius, _HEADROOM * error), np.inf
        state.run.advance(1 / 4)


def _bridge(state: SearchState, outcome: Balance, radius: float) -> None:
    """List columns with room for the rows of crowded columns, which would all find the same few."""
    crowded = state.flow.rows[outcome.rises[state.flow.cols] > _MISS * radius]
    roomy = np.flatnonzero(outcome.excess[:-1] < 0)
    if len(crowded) and len(roomy):
        state.bridge(np.unique(crowded), roomy)


def _worst_error(state: SearchState, flow: Flow, duals: np.ndarray) -> float:
    """Return the most by which a choice in use is worse than its row's best, beyond rounding."""
    flow = flow.select(np.s_[: np.searchsorted(flow.rows, len(duals))])
    errors = flow.costs + np.r_[state.prices, 0][flow.cols] - duals[flow.rows]
    return errors.max(where=errors > state.tolerances(duals)[flow.rows], initial=0)


def _adopt(state: SearchState, outcome: Balance) -> None:
    """Take over the flow and the prices of a round."""
    (n, m), cols, rises = state.network.shape, state.network.cols, outcome.rises
    state.flow = outcome.real_flow(n)
    # Only the idle column's price is fixed. Where nothing can be idle, small prices round least.
    prices = state.prices + (rises[:m] - rises[m])
    if state.network.balanced:
        prices = state.prices + (rises[:m] - sampled_median(rises[:m]))
    elif not outcome.excess.any():
        # Rounding must not leave a price on the wrong side of the penalty for its load. Nor does
        # a column without a minimum ever pay rows to come, even where it stays empty.
        loads = sum_by(state.flow.cols, state.flow.amounts, m)
        unforced = (loads > cols.minimum) | (cols.minimum == 0)
        prices = np.where(loads < cols.capacity, np.minimum(prices, -cols.penalty), prices)
        prices = np.where(unforced, np.maximum(prices, -cols.penalty), prices)
    state.set_prices(prices, scan_columns=False)


def _prove_rows(state: SearchState, trusting: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rescan the stale rows, unless ``trusting``. Return all duals, and how far the stale fell."""
    limit, falls = state.network.rows.dual_limit, []
    duals = np.minimum(state.values(state.rows)[0], limit)
    for precise in () if trusting else (False, True):
        if not len(stale := state.stale_rows(duals)):
            break
        before = duals[stale]
        state.rescan(stale, 0.0 if precise else state.tie(duals), precise)
        duals[stale] = np.minimum(state.values(stale)[0], limit)
        falls.append(before - duals[stale])
    return duals, np.concatenate([np.empty(0), *falls])
