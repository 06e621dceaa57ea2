"""Shortest augmenting paths on one small matrix, by the method of Jonker and Volgenant (1987)."""

from typing import NamedTuple

import numpy as np

from matchless.runtime.kernel import bare_kernel, kernel, step
from matchless.runtime.rounding import RESOLVED_RATIO
from matchless.runtime.simd import bits_up_to, least, load, lowest_bit, store, where_below

SOLVED = 0
INVALID = 1  # A NaN, or an infinity of the wrong sign.
INFEASIBLE = 2
UNRESOLVED = 3  # Solved, but the duals dwarf some cost in play, whose differences may be lost.
STALLED = 4  # Out of patience.

# Its work is cubic at worst. Up to these sizes it beats the shortlists even then, on the `small`
# and `batches` benchmarks.
_SMALL_ENTRIES, _SMALL_SIDE = 2**19, 400
_LANES = 8


class _Work(NamedTuple):
    """A matrix whose shorter side is its rows, padded to whole vectors, and the search's state.

    Attributes:
        shifts: What has been taken off each row's costs.
        limits: What each row pays to stay unmatched, less its shift.
        open_prices: The prices, but infinite for the columns that a search has settled.
        distances, previous: Each column's distance, and the row from which it is reached.
        settled, settled_at: The settled columns in order, and their distances. Before the first
            search, ``settled_at`` holds each row's least cost.
        owners, partners: Each column's row and each row's column, or -1.
    """

    cost: np.ndarray
    prices: np.ndarray
    shifts: np.ndarray
    limits: np.ndarray
    open_prices: np.ndarray
    distances: np.ndarray
    previous: np.ndarray
    settled_at: np.ndarray
    settled: np.ndarray
    owners: np.ndarray
    partners: np.ndarray


def is_small(n: int, m: int) -> bool:
    """Return whether this method beats the shortlists on any ``n`` × ``m`` matrix."""
    return n * m <= _SMALL_ENTRIES and min(n, m) <= _SMALL_SIDE


@kernel
def solve_dense(
    matrix: np.ndarray,
    sign: float,
    unmatched_cost: float,
    col_of_row: np.ndarray,
    row_duals: np.ndarray,
    col_duals: np.ndarray,
    patience: float,
) -> int:
    """Minimise ``sign * matrix``, fill the three outputs, and return a status.

    Args:
        matrix: Costs, float64 in C order, of any shape.
        sign: 1 to minimise and -1 to maximise.
        unmatched_cost: What a member of the shorter side pays to stay out, or ``inf``.
        col_of_row: Receives each row's column or -1 (int64).
        row_duals: With ``col_duals``, receives duals whose sum is at most ``sign * matrix``. They
            are at most ``unmatched_cost`` on the shorter side (the rows, in a square) and, unless
            both sides are filled, at most zero on the other.
        col_duals: See ``row_duals``.
        patience: How many times the searches may read each row, on average, or ``inf``.
    """
    n, m = min(matrix.shape), max(matrix.shape)
    width = (m + _LANES - 1) // _LANES * _LANES
    reals, indices = np.empty((7, width)), np.empty((3, width), np.int64)
    work = _Work(
        np.empty((n, width)),
        *(reals[0], reals[1], reals[2], reals[3], reals[4], reals[5], reals[6]),
        *(indices[0], indices[1], indices[2]),
    )
    status = _search(matrix, sign, unmatched_cost, patience, work)
    if status != SOLVED:
        return status
    tall = matrix.shape[0] > matrix.shape[1]
    for i in range(len(col_of_row)):
        col_of_row[i] = work.owners[i] if tall else work.partners[i]
    short, long = (col_duals, row_duals) if tall else (row_duals, col_duals)
    return _read_duals(work, unmatched_cost, short, long)


@bare_kernel
def _search(
    matrix: np.ndarray, sign: float, unmatched_cost: float, patience: float, work: _Work
) -> int:
    n, width = work.cost.shape
    if not _copy_costs(matrix, sign, work):
        return INVALID
    for j in range(width):
        work.prices[j], work.owners[j], work.partners[j] = 0.0, -1, -1
        work.limits[j] = unmatched_cost - work.shifts[j] if j < n else np.inf
    if matrix.shape[0] == matrix.shape[1] and unmatched_cost == np.inf:
        _reduce_columns(work)
    reads = 0
    for i in range(n):
        if work.partners[i] < 0:
            steps = _augment(work, i)
            reads += steps
            # Searches grow longer towards the end, so a slow start is reason enough to stop.
            if steps < 0 or reads > 2 * n + patience * (i + 1) ** 2 / n:
                return INFEASIBLE if steps < 0 else STALLED
    return SOLVED


@step
def _read_duals(work: _Work, unmatched_cost: float, short: np.ndarray, long: np.ndarray) -> int:
    for j in range(len(long)):
        long[j] = 0.0 - work.prices[j]
    smallest, largest = np.inf, 0.0
    for i in range(len(short)):
        j = work.partners[i]
        short[i] = unmatched_cost if j < 0 else work.cost[i, j] + work.prices[j] + work.shifts[i]
        if j >= 0:
            size = abs(work.cost[i, j])
            smallest = min(smallest, size) if size else smallest
            largest = max(largest, size, abs(work.prices[j]))
    return UNRESOLVED if 2 * largest > smallest * RESOLVED_RATIO else SOLVED


@step
def _copy_costs(matrix: np.ndarray, sign: float, work: _Work) -> bool:
    """Copy ``matrix`` with its shorter side as rows, and return whether its entries are valid."""
    cost, m, tall = work.cost, max(matrix.shape), matrix.shape[0] > matrix.shape[1]
    n, width = cost.shape
    if tall:  # In the order of the source, which is the one that is not in the cache.
        for j in range(m):
            for i in range(n):
                cost[i, j] = sign * matrix[j, i]
    for i in range(n):
        valid = 0
        if not tall:
            for j in range(m):
                cost[i, j] = sign * matrix[i, j]
        for j in range(m):
            valid += cost[i, j] > -np.inf
        if valid < m:
            return False
        for j in range(m, width):
            cost[i, j] = np.inf
        lows = load(cost, i * width, _LANES)
        highs = where_below(lows, np.inf, lows * -1.0, np.inf)
        for j in range(_LANES, width, _LANES):
            values = load(cost, i * width + j, _LANES)
            lows = where_below(values, lows, values, lows)
            values = where_below(values, np.inf, values * -1.0, np.inf)
            highs = where_below(values, highs, values, highs)
        low, high = least(lows), -least(highs)
        # An offset that dominates its row comes off without rounding, and frees the low bits.
        work.shifts[i] = low if low < np.inf and high - low <= abs(low) / 2 else 0.0
        work.settled_at[i] = low - work.shifts[i] if low < np.inf else 0.0
        if work.shifts[i]:
            for j in range(m):
                cost[i, j] -= low
    return True


@step
def _reduce_columns(work: _Work) -> None:
    """Price each column of a square so that it ties for best in one row, and give it that row.

    Rows are compared by their costs above their own least. Otherwise a few rows of large negative
    costs would set all the prices, far from any optimum.
    """
    cost, cheapest, row_minima = work.cost, work.previous, work.settled_at
    n, width = cost.shape
    for first in range(0, n, _LANES):
        lows, rows = load(cost, first, _LANES) - row_minima[0], load(work.prices, first, _LANES)
        for i in range(1, n):
            values = load(cost, i * width + first, _LANES) - row_minima[i]
            rows = where_below(values, lows, float(i), rows)
            lows = where_below(values, lows, values, lows)
        store(cheapest, first, rows)
    for j in range(n):
        i = int(cheapest[j])
        if cost[i, j] < np.inf:
            work.prices[j] = row_minima[i] - cost[i, j]
            if work.partners[i] < 0:
                work.partners[i], work.owners[j] = j, i


@step
def _relax(work: _Work, i: int, paid: float, base: float) -> float:
    """Offer every open column a path through row ``i``, and return the least distance."""
    width, distances, previous = work.cost.shape[1], work.distances, work.previous
    lows = load(distances, 0, _LANES) + np.inf
    for j in range(0, width, _LANES):
        # Costs are subtracted first, so that a huge one does not swallow the prices.
        offer = load(work.cost, i * width + j, _LANES) - paid
        offer, known = offer + load(work.open_prices, j, _LANES) + base, load(distances, j, _LANES)
        store(previous, j, where_below(offer, known, float(i), load(previous, j, _LANES)))
        known = where_below(offer, known, offer, known)
        store(distances, j, known)
        lows = where_below(known, lows, known, lows)
    return least(lows)


@step
def _nearest_column(work: _Work, reach: float) -> int:
    """Return the first free column at distance ``reach``, or else the first that is taken."""
    column = -1
    for first in range(0, work.cost.shape[1], _LANES):
        ties = bits_up_to(load(work.distances, first, _LANES), reach)
        while ties:
            j = first + lowest_bit(ties)
            ties &= ties - 1
            if work.owners[j] < 0:
                return j
            column = j if column < 0 else column
    return column


@step
def _augment(work: _Work, root: int) -> int:
    """Give ``root`` a column along a shortest path, or let the row that loses least drop out.

    Returns:
        The number of rows read, or -1 if neither can be done.
    """
    prices, owners, partners = work.prices, work.owners, work.partners
    for j in range(work.cost.shape[1]):
        work.open_prices[j], work.distances[j] = prices[j], np.inf
    i, paid, base, count = root, 0.0, 0.0, 0
    leaver, leaving_at = root, work.limits[root]
    while True:
        reach = _relax(work, i, paid, base)
        if reach >= leaving_at:
            if leaving_at == np.inf:
                return -1
            reach, column = leaving_at, partners[leaver]
            partners[leaver] = -1
            break
        column = _nearest_column(work, reach)
        i = owners[column]
        if i < 0:
            break
        work.settled[count], work.settled_at[count], count = column, reach, count + 1
        work.open_prices[column], work.distances[column] = np.inf, np.inf
        paid, base = work.cost[i, column], reach - prices[column]
        if base + (work.limits[i] - paid) < leaving_at:
            leaver, leaving_at = i, base + (work.limits[i] - paid)
    for at in range(count):
        prices[work.settled[at]] += max(reach - work.settled_at[at], 0.0)
    while column >= 0:
        i = int(work.previous[column])
        owners[column] = i
        column, partners[i] = partners[i], column
    return count + 1
