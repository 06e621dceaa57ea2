"""Shortest augmenting paths in Triton: one program solves one problem, in float64.

Each step of a search waits for one row of costs and one reduction, so all else stays in registers,
a lane for each column. Only the columns' duals ``v`` are kept. A row's dual is the cost of its own
pair less that column's dual, which keeps a row of huge costs from blurring the others.

A *tag* holds a column in its low 16 bits and that column's row, plus one, above them. One reduction
thus finds both, and free columns win ties.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from matchless.runtime.rounding import RESOLVED_RATIO

INF = constexpr(float("inf"))
COLUMN = constexpr(0xFFFF)  # The column's bits. With all of them set, a tag is a search's root.
INT_MAX = constexpr(0x7FFFFFFF)
RESOLVED = constexpr(RESOLVED_RATIO / 2)  # A pair has two duals, and only the column's is measured.

# These steer the rough passes. They bear on the time alone, since the last pass is always exact.
# The pace is the mean number of steps in about this many recent searches, so that one long search
# does not end a pass.
PACE_SEARCHES = constexpr(8)
# A pass is given up if the rows that are left would take this many steps, for each row of the
# problem, at the present pace. Rough passes take about 20, but searches get longer toward the end.
PATIENCE = constexpr(6)
# The first surcharge is this part of the longest path that the pass was heading for.
FIRST_SURCHARGE = constexpr(1 / 4)
# Each rough pass divides the surcharge, as an auction does its epsilon, and the last one leaves it
# small enough that the exact pass has short searches.
ROUGH_PASSES, SURCHARGE_DIVISOR = constexpr(3), constexpr(8)
# Ties can make every exact pass slow, so after this many restarts one is run to its end.
MOST_RESTARTS = constexpr(2)
ROWS_IN_FLIGHT = constexpr(4)  # Loads that go out together wait for memory only once.


@triton.jit
def _nearest(distances: tensor, tags: tensor) -> tl.tuple:
    """Return the least of distances that are not negative, and the least tag that has it."""
    # Such floats order as their bits do, and a warp reduces 32-bit integers in one instruction.
    bits = distances.to(tl.int64, bitcast=True)
    highs = (bits >> 32).to(tl.int32)
    high = tl.min(highs, 0)
    lows = tl.where(highs == high, bits.to(tl.int32) ^ ~INT_MAX, INT_MAX)
    low = tl.min(lows, 0)
    tag = tl.min(tl.where((highs == high) & (lows == low), tags, INT_MAX), 0)
    least = (high.to(tl.int64) << 32) + low.to(tl.int64) + INT_MAX + 1
    return least.to(tl.float64, bitcast=True), tag


@triton.jit
def _fetch(matrix: tl.tuple, stored_v: tensor, tag: tensor) -> tl.tuple:
    """Start to load the costs of a tag's row, the cost of its pair, and its column's dual."""
    first, row_step, col_step, offsets, _ = matrix
    start = first + tl.maximum((tag >> 16) - 1, 0) * row_step
    column = tag & COLUMN
    return tl.load(start + offsets), tl.load(start + column * col_step), tl.load(stored_v + column)


@triton.jit
def _read(matrix: tl.tuple, rows: tensor) -> tensor:
    """Return each column's cost in one row, or in a row of its own, signed to be minimised."""
    first, row_step, _, offsets, sign = matrix
    return tl.load(first + rows * row_step + offsets).to(tl.float64) * sign


@triton.jit
def _column_minima(matrix: tl.tuple, n: tensor) -> tensor:
    minima = _read(matrix, 0)
    row = 1
    while row < n:
        for k in tl.static_range(ROWS_IN_FLIGHT):
            minima = tl.minimum(minima, _read(matrix, tl.minimum(row + k, n - 1)))
        row += ROWS_IN_FLIGHT
    return tl.where(tl.abs(minima) < INF, minima, 0.0)


@triton.jit
def _search(
    matrix: tl.tuple,
    stored_v: tensor,
    v: tensor,
    tags: tensor,
    root: tensor,
    distances: tensor,
    root_dual: tensor,
    max_cost: tensor,
    price: tensor,
) -> tl.tuple:
    """Run Dijkstra from ``root`` to a free column, or to a row that is better off unmatched.

    Where neither is in reach the search is *stuck*, and drops the row that saves the most.

    Returns:
        The new tags, the columns seen, how far each lies short of the path's length, that length,
        the last column of the path, whether the search was stuck, and its number of steps.
    """
    lanes = tags & COLUMN
    # Leaving out the row of ``leaver`` is a path of length ``price + leave``.
    leaver, leave = COLUMN | ((root + 1) << 16), -root_dual
    came_from = tl.zeros_like(tags) + leaver
    seen = lanes < 0
    last, steps = tl.full([], 0, tl.float64), 1
    level, found = _nearest(distances, tags)
    # Loads that cross the end of the loop go out together. Inside it, they are made one by one.
    raw_row, raw_own, own_v = _fetch(matrix, stored_v, tl.where(level < INF, found, 0))
    while (found > COLUMN) & (level < price + leave):
        row, own = raw_row.to(tl.float64) * matrix[4], raw_own.to(tl.float64) * matrix[4]
        slack = (row - own) - (v - own_v)
        through = level + tl.where(slack < 0, 0.0, slack)
        better = (through < distances) & (row <= max_cost)
        distances = tl.where(better, through, distances)
        came_from = tl.where(better, found, came_from)
        seen |= lanes == (found & COLUMN)
        way_out = level - (own - own_v)
        leaver = tl.where(way_out < leave, found, leaver)
        leave = tl.minimum(leave, way_out)
        last = level
        steps += 1
        level, found = _nearest(tl.where(seen, INF, distances), tags)
        raw_row, raw_own, own_v = _fetch(matrix, stored_v, tl.where(level < INF, found, 0))

    placed = level < price + leave
    stuck = ~placed & (price == INF)
    length = tl.where(placed, level, tl.where(stuck, last, price + leave))
    end = tl.where(placed, found, leaver) & COLUMN
    column = end
    while column != COLUMN:
        back = tl.max(tl.where(lanes == column, came_from, 0), 0)
        tags = tl.where(lanes == column, (back & ~COLUMN) | lanes, tags)
        column = back & COLUMN
    return tags, seen, tl.where(seen, length - distances, 0.0), length, end, stuck, steps


@triton.jit(do_not_specialize=["height", "width"])
def solve_problems(
    costs: tensor,
    layout: tensor,
    settings: tensor,
    col_of_row: tensor,
    pair_costs: tensor,
    duals: tensor,
    cover: tensor,
    pair_prices: tensor,
    solved: tensor,
    height: tensor,
    width: tensor,
    LANES: constexpr,
) -> None:
    """Solve each problem of a ``Packed`` batch into the arrays of a ``Solutions``.

    One pass over the rows settles most problems. Two kinds take more:

    - A square problem whose searches grow long gets a few rough passes, in which every column seen
      also loses a surcharge, and then a fresh exact pass from the duals that they leave (after
      Guthe and Thuerck's Algorithm 1015).
    - Under ``partial``, a pass that dropped rows has found the best matching and the cut. Its costs
      bound what one more pair can be worth, and a pass at that price yields the duals.
    """
    problem = tl.program_id(0).to(tl.int64)
    layout += 6 * problem
    # The searches start from the shorter side, which is called the rows here.
    flip = (tl.load(layout + 1) > tl.load(layout + 2)).to(tl.int32)
    n, m = tl.load(layout + 1 + flip).to(tl.int32), tl.load(layout + 2 - flip).to(tl.int32)
    row_step, col_step = tl.load(layout + 3 + flip), tl.load(layout + 4 - flip)
    integral = tl.load(layout + 5) > 0
    sign, max_cost, price = tl.load(settings), tl.load(settings + 1), tl.load(settings + 2)
    partial, limit = tl.load(settings + 3) > 0, tl.load(settings + 4 + integral.to(tl.int32))
    row_slots = problem * (height + width) + flip * height
    col_slots = problem * (height + width) + (1 - flip) * height

    # Spare lanes read the last column again, and a dual of -inf keeps them out of reach.
    lanes = tl.arange(0, LANES)
    inside = lanes < m
    matrix = costs + tl.load(layout), row_step, col_step, tl.minimum(lanes, m - 1) * col_step, sign
    v = tl.where(inside, 0.0, -INF).to(tl.float64)
    good = m <= LANES
    again = good & (n > 0)
    # Only where every column will be taken may the duals start anywhere.
    square = (n == m) & (price == INF) & ~partial
    if square & again:
        v += _column_minima(matrix, n)

    tags, crowded = lanes, lanes < 0
    zero = tl.full([], 0, tl.float64)
    surcharge, lowest = zero, zero + INF
    rough_passes, restarts = 0, 0
    while again:
        tags = lanes
        root = 0
        longest, pace = zero, tl.full([], 0, tl.float32)
        dropped, slow = n < 0, n < 0
        while (root < n) & good & ~slow:
            row = _read(matrix, root)
            # NaN, -inf and costs that are too large all show as a least cost of -inf.
            least = tl.min(tl.where((row == INF) | (tl.abs(row) <= limit), row, -INF), 0)
            good = least > -INF
            if good:
                lowest = tl.minimum(lowest, least)
                least = tl.where(least < INF, least, 0.0)
                distances = tl.where(row <= max_cost, (row - least) - v, INF)
                shift = tl.min(distances, 0)
                shift = tl.where(shift < INF, shift, 0.0)
                tags, seen, short, length, end, stuck, steps = _search(
                    matrix,
                    duals + col_slots,
                    v,
                    tags,
                    root,
                    distances - shift,
                    least + shift,
                    max_cost,
                    price,
                )
                v -= short + tl.where(seen | (lanes == end), surcharge, 0.0)
                tl.store(duals + col_slots + lanes, v, inside)
                tl.debug_barrier()
                crowded = tl.where(stuck, crowded | seen, crowded)
                dropped |= stuck
                good = (partial | ~stuck) & (length <= limit)
                root += 1
                longest = tl.maximum(longest, length)
                pace += (steps - pace) / PACE_SEARCHES
                slow = (pace * (n - root) > n * PATIENCE) & (longest > 0)
                slow &= square & (surcharge == 0) & (restarts < MOST_RESTARTS)
        again = good & (slow | dropped | (surcharge > 0))
        if slow:
            surcharge = longest * n / root * FIRST_SURCHARGE
            rough_passes, restarts = ROUGH_PASSES, restarts + 1
        elif dropped:
            own = _read(matrix, tl.maximum((tags >> 16) - 1, 0))
            lowest = tl.where(lowest < INF, lowest, 0.0)
            margin = 2 * tl.sum(tl.where(tags > COLUMN, own - lowest, 0.0), 0)
            price = lowest + tl.where(
                margin > 0, margin, tl.where(lowest != 0, tl.abs(lowest), 1.0)
            )
            good &= tl.abs(price) <= limit
            again &= good
            v = tl.where(inside, 0.0, -INF).to(tl.float64)
        else:
            rough_passes -= 1
            surcharge = tl.where(rough_passes > 0, surcharge / SURCHARGE_DIVISOR, 0.0)
        surcharge = tl.where(integral, tl.floor(surcharge), surcharge)

    if good & (n > 0):
        held = tags > COLUMN
        rows = tl.maximum((tags >> 16) - 1, 0)
        own = _read(matrix, rows)
        # Duals that dwarf a cost in play have swallowed its differences from its rivals.
        finest = tl.min(tl.where(held & (own != 0), tl.abs(own), INF), 0)
        largest = tl.max(tl.where(inside, tl.abs(v), 0.0), 0)
        good = (largest <= limit) & (integral | (largest / RESOLVED <= finest))
        u = tl.where(held, own - tl.where(held, v, 0.0), -INF)
        if price == INF:
            price = tl.where(partial, tl.max(u, 0), 0.0)
        slots = problem * height + tl.where(flip > 0, lanes, rows)
        tl.store(col_of_row + slots, tl.where(flip > 0, rows, lanes), held)
        tl.store(pair_costs + slots, own * sign, held)
        tl.store(duals + row_slots + rows, (u - price) * sign, held)
        tl.store(duals + col_slots + lanes, v * sign, inside)
        if partial:
            tl.store(cover + tl.where(crowded, col_slots + lanes, row_slots + rows), 1, held)
    tl.store(pair_prices + problem, tl.where(price < INF, price * sign, 0.0))
    tl.store(solved + problem, good)
