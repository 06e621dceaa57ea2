"""Shortest augmenting paths on one small matrix.

The method is that of Jonker and Volgenant (1987). Its work is cubic at worst, so callers keep it to
matrices for which ``is_small`` holds.
"""

import numpy as np

from matchless.runtime.kernel import kernel
from matchless.runtime.simd import bits_up_to, least, load, lowest_bit, store, where_below

SOLVED = 0
INVALID = 1  # A NaN, or an infinity of the wrong sign.
INFEASIBLE = 2
ROUGH = 3  # Solved, but costs of very different sizes are in play, and small ones may be lost.
SLOW = 4  # Out of patience.

_LANES = 8


def is_small(n: int, m: int) -> bool:
    """Return whether this method beats the shortlist solver on an ``n`` × ``m`` matrix."""
    return n * m <= 2**19 and min(n, m) <= 400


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
    tall = matrix.shape[0] > matrix.shape[1]
    n, m = min(matrix.shape), max(matrix.shape)
    width = (m + _LANES - 1) // _LANES * _LANES
    cost = np.empty((n, width))
    numbers = np.empty((7, width))
    prices, shifts, ceilings = numbers[0], numbers[1], numbers[2]
    indices = np.empty((3, width), np.int64)
    owner, held = indices[0], indices[1]
    if not _copy_reduced(matrix, sign, cost, shifts):
        return INVALID
    for j in range(width):
        prices[j], ceilings[j], owner[j], held[j] = 0.0, np.inf, -1, -1
    for i in range(n):
        ceilings[i] = unmatched_cost - shifts[i]
    if n == m and unmatched_cost == np.inf:
        _reduce_columns(cost, prices, owner, held)
    reads = 0
    for i in range(n):
        if held[i] < 0:
            steps = _augment(cost, i, numbers, indices)
            reads += steps
            # Searches grow longer towards the end, so a slow start is reason enough to stop.
            if steps < 0 or reads > 2 * n + patience * (i + 1) ** 2 / n:
                return INFEASIBLE if steps < 0 else SLOW

    short, long = (col_duals, row_duals) if tall else (row_duals, col_duals)
    for i in range(len(col_of_row)):
        col_of_row[i] = owner[i] if tall else held[i]
    for j in range(m):
        long[j] = 0.0 - prices[j]
    smallest, largest = np.inf, 0.0
    for i in range(n):
        j = held[i]
        short[i] = unmatched_cost if j < 0 else cost[i, j] + prices[j] + shifts[i]
        if j >= 0:
            size = abs(cost[i, j])
            smallest = min(smallest, size) if size else smallest
            largest = max(largest, size, abs(prices[j]))
    return ROUGH if largest > smallest * 2.0**30 else SOLVED


@kernel
def _copy_reduced(matrix: np.ndarray, sign: float, cost: np.ndarray, shifts: np.ndarray) -> bool:
    """Copy ``matrix`` with its shorter side as rows, and return whether its entries are valid."""
    n, width = cost.shape
    m = max(matrix.shape)
    tall = matrix.shape[0] > matrix.shape[1]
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
        shifts[i] = low if low < np.inf and high - low <= abs(low) / 2 else 0.0
        if shifts[i]:
            for j in range(m):
                cost[i, j] -= low
    return True


@kernel
def _reduce_columns(
    cost: np.ndarray, prices: np.ndarray, owner: np.ndarray, held: np.ndarray
) -> None:
    """Price each column of a square so that its cheapest row pays nothing, and give it that row."""
    n, width = cost.shape
    cheapest = np.empty(_LANES)
    for first in range(0, n, _LANES):
        lows = load(cost, first, _LANES)
        rows = load(prices, first, _LANES)
        for i in range(1, n):
            values = load(cost, i * width + first, _LANES)
            rows = where_below(values, lows, float(i), rows)
            lows = where_below(values, lows, values, lows)
        store(cheapest, 0, rows)
        for j in range(first, min(first + _LANES, n)):
            i = int(cheapest[j - first])
            if cost[i, j] < np.inf:
                prices[j] = -cost[i, j]
                if held[i] < 0:
                    held[i], owner[j] = j, i


@kernel
def _augment(cost: np.ndarray, root: int, numbers: np.ndarray, indices: np.ndarray) -> int:
    """Give ``root`` a column along a shortest path, or let the row that loses least drop out.

    Returns:
        The number of rows read, or -1 if neither can be done.
    """
    width = cost.shape[1]
    prices, ceilings, open_prices = numbers[0], numbers[2], numbers[3]
    distance, previous, settled_at = numbers[4], numbers[5], numbers[6]
    owner, held, settled = indices[0], indices[1], indices[2]
    for j in range(width):
        open_prices[j], distance[j] = prices[j], np.inf
    i, paid, base, count = root, 0.0, 0.0, 0
    leaver, leaving_at = root, ceilings[root]
    while True:
        lows = load(numbers, 4 * width, _LANES) + np.inf
        for j in range(0, width, _LANES):
            # Costs are subtracted first, so that a huge one does not swallow the prices.
            offer = (load(cost, i * width + j, _LANES) - paid) + load(open_prices, j, _LANES) + base
            known = load(distance, j, _LANES)
            store(previous, j, where_below(offer, known, float(i), load(previous, j, _LANES)))
            known = where_below(offer, known, offer, known)
            store(distance, j, known)
            lows = where_below(known, lows, known, lows)
        reach = least(lows)
        if reach >= leaving_at:
            if leaving_at == np.inf:
                return -1
            reach, column = leaving_at, held[leaver]
            held[leaver] = -1
            break
        column = -1
        for first in range(0, width, _LANES):
            ties = bits_up_to(load(distance, first, _LANES), reach)
            while ties:
                j = first + lowest_bit(ties)
                ties &= ties - 1
                if column < 0 or owner[j] < 0:
                    column = j
            if column >= 0 and owner[column] < 0:
                break
        i = owner[column]
        if i < 0:
            break
        settled[count], settled_at[count] = column, reach
        count += 1
        open_prices[column], distance[column] = np.inf, np.inf
        paid, base = cost[i, column], reach - prices[column]
        if base + (ceilings[i] - paid) < leaving_at:
            leaver, leaving_at = i, base + (ceilings[i] - paid)
    for step in range(count):
        prices[settled[step]] += max(reach - settled_at[step], 0.0)
    while column >= 0:
        i = int(previous[column])
        owner[column] = i
        column, held[i] = held[i], column
    return count + 1
