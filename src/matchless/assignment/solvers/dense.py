"""Shortest augmenting paths on one small matrix, by the method of Jonker and Volgenant (1987)."""

from typing import NamedTuple

import numpy as np

from matchless.runtime.kernel import bare_kernel, kernel, step, unsigned
from matchless.runtime.rounding import RESOLVED_RATIO
from matchless.runtime.simd import bits_up_to, least, lesser, load, lowest_bit, store, where_below

SOLVED = 0
INVALID = 1  # A NaN, or an infinity of the wrong sign.
INFEASIBLE = 2
UNRESOLVED = 3  # Solved, but the duals dwarf some cost in play, whose differences may be lost.
STALLED = 4  # Out of patience.

# Its work is cubic at worst. Up to these sizes it beats the shortlists even then, on the `small`
# and `batches` benchmarks.
_SMALL_ENTRIES, _SMALL_SIDE = 2**19, 400
LANES = 8


class Work(NamedTuple):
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
    n, m = matrix.shape
    work = new_work(n, m)
    if copy_costs(matrix, m, sign, np.inf, work)[0] == -np.inf:
        return INVALID
    status = search(work, n == m, unmatched_cost, patience)
    if status != SOLVED:
        return status
    tall = n > m
    for i in range(len(col_of_row)):
        col_of_row[i] = work.owners[i] if tall else work.partners[i]
    short, long = (col_duals, row_duals) if tall else (row_duals, col_duals)
    return _read_duals(work, unmatched_cost, short, long)


@kernel
def new_work(n: int, m: int) -> Work:
    """Return room for an ``n`` × ``m`` problem."""
    width = (max(n, m) + LANES - 1) // LANES * LANES
    reals, indices = np.empty((7, width)), np.empty((3, width), np.int64)
    return Work(
        np.empty((min(n, m), width)),
        *(reals[0], reals[1], reals[2], reals[3], reals[4], reals[5], reals[6]),
        *(indices[0], indices[1], indices[2]),
    )


@bare_kernel
def search(work: Work, square: bool, unmatched_cost: float, patience: float) -> int:
    """Match the rows of the copied costs from scratch, and return a status."""
    n, width = work.cost.shape
    for j in range(width):
        work.prices[j], work.owners[j], work.partners[j] = 0.0, -1, -1
        work.limits[j] = unmatched_cost - work.shifts[j] if j < n else np.inf
    if square and unmatched_cost == np.inf:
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
def _read_duals(work: Work, unmatched_cost: float, short: np.ndarray, long: np.ndarray) -> int:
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


@bare_kernel
def copy_costs(
    matrix: np.ndarray, m: int, sign: float, max_cost: float, work: Work
) -> tuple[float, float]:
    """Copy the first ``m`` columns times ``sign``, and forbid what is then above ``max_cost``.

    Returns:
        Before that, the least cost (``-inf`` if any is invalid) and the greatest that is finite.
    """
    cost, (short, width), long = work.cost, work.cost.shape, max(len(matrix), m)
    if len(matrix) > m:  # A few rows of the source at a time, so that both stay in the cache.
        whole = long // LANES * LANES
        for first in range(0, whole, LANES):
            for i in range(unsigned(short)):
                for lane in range(LANES):
                    j = unsigned(first + lane)
                    cost[i, j] = sign * matrix[j, i]
        for j in range(whole, long):
            for i in range(short):
                cost[i, j] = sign * matrix[j, i]
    for i in range(short):
        for j in range(long if len(matrix) <= m else 0):
            cost[i, j] = sign * matrix[i, j]
        for j in range(long, width):
            cost[i, j] = np.inf
    lowest, highest = np.inf, -np.inf
    for i in range(short):
        low, high = survey_row(cost, i, max_cost)
        lowest, highest = min(lowest, low), max(highest, high)
        # An offset that dominates its row comes off without rounding, and frees the low bits.
        work.shifts[i] = low if abs(low) < np.inf and high - low <= abs(low) / 2 else 0.0
        work.settled_at[i] = low - work.shifts[i] if low < np.inf else 0.0
        for j in range(long if work.shifts[i] else 0):
            cost[i, j] -= low
    return lowest, highest


@step
def survey_row(cost: np.ndarray, i: int, max_cost: float) -> tuple[float, float]:
    """Forbid a padded row's costs above ``max_cost``, and return its range like ``copy_costs``."""
    width = cost.shape[1]
    values = load(cost, i * width, LANES)
    lows = highs = where_below(values, values, np.inf, np.inf)
    numbers = all_lanes = (1 << LANES) - 1
    for at in range(i * width, (i + 1) * width, LANES):
        values = load(cost, at, LANES)
        if max_cost < np.inf:
            store(cost, at, where_below(values * -1.0, -max_cost, np.inf, values))
        numbers &= bits_up_to(values, np.inf)
        lows = lesser(values, lows)
        highs = lesser(where_below(values, np.inf, values * -1.0, np.inf), highs)
    return least(lows) if numbers == all_lanes else -np.inf, -least(highs)


@step
def least_value(cost: np.ndarray, i: int, prices: np.ndarray) -> float:
    """Return the least cost plus price in a padded row."""
    width = cost.shape[1]
    lows = load(cost, i * width, LANES) + load(prices, 0, LANES)
    for j in range(LANES, width, LANES):
        lows = lesser(load(cost, i * width + j, LANES) + load(prices, j, LANES), lows)
    return least(lows)


@step
def _reduce_columns(work: Work) -> None:
    """Price each column of a square so that it ties for best in one row, and give it that row.

    Rows are compared by their costs above their own least. Otherwise a few rows of large negative
    costs would set all the prices, far from any optimum.
    """
    cost, cheapest, row_minima = work.cost, work.previous, work.settled_at
    n, width = cost.shape
    for first in range(0, n, LANES):
        lows, rows = load(cost, first, LANES) - row_minima[0], load(work.prices, first, LANES)
        for i in range(1, n):
            values = load(cost, i * width + first, LANES) - row_minima[i]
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
def _relax(work: Work, i: int, paid: float, base: float) -> float:
    """Offer every open column a path through row ``i``, and return the least distance."""
    width, distances, previous = work.cost.shape[1], work.distances, work.previous
    lows = load(distances, 0, LANES) + np.inf
    for j in range(0, width, LANES):
        # Costs are subtracted first, so that a huge one does not swallow the prices.
        offer = load(work.cost, i * width + j, LANES) - paid
        offer, known = offer + load(work.open_prices, j, LANES) + base, load(distances, j, LANES)
        store(previous, j, where_below(offer, known, float(i), load(previous, j, LANES)))
        known = where_below(offer, known, offer, known)
        store(distances, j, known)
        lows = where_below(known, lows, known, lows)
    return least(lows)


@step
def _nearest_column(work: Work, reach: float) -> int:
    """Return the first free column at distance ``reach``, or else the first that is taken."""
    column = -1
    for first in range(0, work.cost.shape[1], LANES):
        ties = bits_up_to(load(work.distances, first, LANES), reach)
        while ties:
            j = first + lowest_bit(ties)
            ties &= ties - 1
            if work.owners[j] < 0:
                return j
            column = j if column < 0 else column
    return column


@step
def _augment(work: Work, root: int) -> int:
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
