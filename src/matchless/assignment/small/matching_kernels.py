"""Solving and proving one small assignment, and listing its members for a ``Matching``."""

from typing import NamedTuple

import numpy as np

from matchless.assignment.small.proof import (
    FLOAT_LIMIT,
    INTEGER_LIMIT,
    common_offset,
    within_rounding,
)
from matchless.assignment.solvers.dense import (
    LANES,
    SOLVED,
    Work,
    copy_costs,
    least_value,
    new_work,
    search,
)
from matchless.runtime.kernel import bare_kernel, kernel, step
from matchless.runtime.simd import bits_below, load, lowest_bit

_EXCESSIVE = 2**10  # A price this many times higher than needed costs too many bits of the duals.


class Rules(NamedTuple):
    """The options as the kernels read them: times ``sign``, and infinite where not given."""

    sign: float
    partial: bool
    max_cost: float
    unmatched_cost: float


class Slots(NamedTuple):
    """Where the answer to one problem goes, in the caller's sign.

    Attributes:
        col_of_row, pair_costs: Each row's column or -1, and the cost of that pair or zero.
        row_duals, col_duals: As on a ``Matching``.
        row_cover, col_cover: Under ``partial``, whether each member is in the cut.
    """

    col_of_row: np.ndarray
    pair_costs: np.ndarray
    row_duals: np.ndarray
    col_duals: np.ndarray
    row_cover: np.ndarray
    col_cover: np.ndarray


@kernel
def solve_one(matrix: np.ndarray, rules: Rules, integer: bool, slots: Slots) -> float:
    """Fill ``slots``, whose lengths give the shape, since the rows of ``matrix`` may be padded.

    Returns:
        The ``pair_price``, or NaN if the answer is not proved.
    """
    n, m, sign = len(slots.row_duals), len(slots.col_duals), rules.sign
    work, tall = new_work(n, m), n > m
    lowest, highest = copy_costs(matrix, m, sign, rules.max_cost, work)
    if lowest == -np.inf:
        return np.nan
    if lowest == np.inf:
        lowest = highest = 0.0
    price = _search(work, n == m, rules, lowest, highest)
    short, long = (slots.col_duals, slots.row_duals) if tall else (slots.row_duals, slots.col_duals)
    offset = common_offset(lowest, highest)
    if np.isnan(price) or not _prove(work, price, lowest, offset, integer, short):
        return np.nan
    for i in range(len(short)):
        short[i] = 0.0 + sign * short[i]
    for j in range(len(long)):
        long[j] = 0.0 - sign * work.prices[j]
    for i in range(n):
        j = slots.col_of_row[i] = work.owners[i] if tall else work.partners[i]
        slots.pair_costs[i] = matrix[i, j] if j >= 0 else 0.0
    covers = (slots.col_cover, slots.row_cover) if tall else (slots.row_cover, slots.col_cover)
    if rules.partial and not _cut(work, *covers):
        return np.nan
    return sign * price if price < np.inf else 0.0


@step
def _search(work: Work, square: bool, rules: Rules, lowest: float, highest: float) -> float:
    """Match the rows, and return the price of a pair: infinite if all must pair, NaN on failure.

    The most pairs are found at a price that makes every pair worth it. In a small matrix that takes
    a fraction of the time of a cut.
    """
    n, price = len(work.cost), rules.unmatched_cost
    if rules.partial:
        price = _worth_of_a_pair(n * max(min(highest, rules.max_cost) - lowest, 0.0), lowest)
    while search(work, square, price, np.inf) == SOLVED:
        if not rules.partial:
            return price
        excess, pairs = 0.0, 0
        for i in range(n):
            if work.partners[i] >= 0:
                excess += work.cost[i, work.partners[i]] + (work.shifts[i] - lowest)
                pairs += 1
        enough = _worth_of_a_pair(excess, lowest)
        if pairs == n:  # No row has dropped out, so the price has left no trace in the duals.
            return enough
        if not _EXCESSIVE * (enough - lowest) < price - lowest:
            return price
        price = enough
    return np.nan


@step
def _worth_of_a_pair(excess: float, lowest: float) -> float:
    """Return a price at which the largest matchings are the best.

    Some largest matching must cost at most ``excess`` more than as many pairs at ``lowest``. Its
    last pair then adds at most ``excess + lowest`` to the best total of one pair fewer.
    """
    return lowest + (2 * excess or abs(lowest) or 1.0)


@step
def _prove(
    work: Work, price: float, lowest: float, offset: float, integer: bool, duals: np.ndarray
) -> bool:
    """Give each row the largest dual that no pair undercuts, and judge its own choice by it.

    The search keeps the columns' conditions exactly: where they may stay free, prices start at
    zero, and rise only while a column is taken.
    """
    n, priced, largest = len(work.cost), price < np.inf, 0.0
    costs, sizes, errors = work.distances[:n], work.previous[:n], work.settled_at[:n]
    for i in range(n):
        j, shift = work.partners[i], work.shifts[i]
        dual = min(least_value(work.cost, i, work.prices), price - shift)
        duals[i] = dual - (price - shift) if priced else dual + shift
        costs[i], errors[i] = 0.0, price - shift - dual
        sizes[i] = abs(price - offset) if priced else 0.0
        if j >= 0:
            costs[i] = abs(work.cost[i, j] + (shift - offset))
            errors[i] = work.cost[i, j] + work.prices[j] - dual
            sizes[i] = max(sizes[i], costs[i], abs(dual + (shift - offset)), abs(work.prices[j]))
        for free in range(work.cost.shape[1] if j < 0 and errors[i] else 0):
            # A pair that displaces no other is not excused by the rounding of the others.
            if work.owners[free] < 0 and work.cost[i, free] < price - shift:
                return False
        largest = max(largest, sizes[i] + abs(offset))
    if not largest <= (INTEGER_LIMIT if integer else FLOAT_LIMIT):
        return False
    # The checker takes no offset off the costs of vectors, and another off large integers.
    coarsest = abs(offset) / 2 or np.inf
    if integer:
        coarsest = 0.0 if price == np.floor(price) else 1.0
    return within_rounding(costs, sizes, errors, lowest - offset, coarsest)


@step
def _cut(work: Work, by_row: np.ndarray, by_col: np.ndarray) -> bool:
    """Mark the columns that unmatched rows can reach, and the matched rows that they cannot.

    Returns:
        Whether all those columns are taken, which proves that no matching is larger.
    """
    (n, width), queue, count = work.cost.shape, work.settled, 0
    for i in range(n):
        by_row[i], queue[count] = work.partners[i] >= 0, i
        count += not by_row[i]
    while count:
        count -= 1
        i = queue[count]
        for first in range(0, width, LANES):
            allowed = bits_below(load(work.cost, i * width + first, LANES), np.inf)
            while allowed:
                j = first + lowest_bit(allowed)
                allowed &= allowed - 1
                if work.owners[j] < 0:
                    return False
                if not by_col[j]:
                    by_col[j], by_row[work.owners[j]], queue[count] = True, False, work.owners[j]
                    count += 1
    return True


@bare_kernel
def list_members(
    slots: Slots, sign: float, price: float, members: np.ndarray, values: np.ndarray
) -> tuple[int, int, float]:
    """Lay out the arrays of a ``Matching`` end to end.

    Args:
        members: Receives the matched and the other rows, the same for the columns, and the cut.
        values: Receives the duals of the rows and of the columns, and the costs of the pairs.

    Returns:
        The number of pairs, the number of rows in the cut, and the gap.
    """
    cols, u, v = slots.col_of_row, slots.row_duals, slots.col_duals
    n, m, pairs, gap = len(u), len(v), 0, 0.0
    taken = members[n + m :]
    for j in range(m):
        values[n + j], taken[j] = v[j], False
    for i in range(n):
        values[i], j = u[i], cols[i]
        if j >= 0:
            members[pairs], members[n + pairs], taken[j] = i, j, True
            values[n + m + pairs], pairs = slots.pair_costs[i], pairs + 1
            gap += max(sign * (slots.pair_costs[i] - price - v[j] - u[i]), 0.0)
    at = pairs
    for i in range(n):
        if cols[i] < 0:
            members[at], at, gap = i, at + 1, gap + abs(u[i])
    at += pairs
    for j in range(m):
        if not taken[j]:
            members[at], at, gap = j, at + 1, gap + abs(v[j])
    for i in range(n):
        if slots.row_cover[i]:
            members[at], at = i, at + 1
    cover_rows = at - n - m
    for j in range(m):
        if slots.col_cover[j]:
            members[at], at = j, at + 1
    return pairs, cover_rows, gap


@kernel
def solve_and_list(
    matrix: np.ndarray,
    sign: float,
    partial: bool,
    max_cost: float,
    unmatched_cost: float,
    integer: bool,
    members: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int, float, float]:
    """Return what ``list_members`` does and then the price, in one call from Python.

    The ``Rules`` come one by one, since Numba takes microseconds to find the type of a tuple.
    """
    n, m = matrix.shape
    cols, cover = np.empty(n, np.int64), np.empty(n + m, np.bool_)
    for member in range(n + m):  # This compiles sooner than `np.zeros`.
        cover[member] = False
    slots = Slots(cols, np.empty(n), values[:n], values[n : n + m], cover[:n], cover[n:])
    price = solve_one(matrix, Rules(sign, partial, max_cost, unmatched_cost), integer, slots)
    if np.isnan(price):
        return 0, 0, np.inf, price
    pairs, cover_rows, gap = list_members(slots, sign, price, members, values)
    return pairs, cover_rows, gap, price
