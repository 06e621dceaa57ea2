"""Bertsekas's auction on shortlists, with capacities on both sides.

The auction only moves prices near to their optimum; nothing that is proved rests on it. A column
keeps its lots in a heap by bid, and once it is full its price is the lowest bid. The same code runs
the reverse auction, in which columns bid for rows.
"""

from typing import NamedTuple

import numpy as np

from matchless.assignment.shortlists import Edges
from matchless.assignment.transport import Lots
from matchless.runtime.kernel import kernel, signed, unsigned
from matchless.runtime.run import Run
from matchless.runtime.simd import prefetch

_WORK_PER_CALL = 2**24
# The fields of a lot, of a column and of the counters.
_ROW, _AMOUNT, _LEFT, _RIGHT, _COL, _EDGE = range(6)
_BID, _COST = range(2)
_ROOM, _TOP = range(2)
_HEAD, _WAITING, _PENDING, _FREE, _USED, _WORK = range(6)


class Terms(NamedTuple):
    """How bidding goes.

    Attributes:
        step: The least that a bid adds to a price; the auction's ε.
        leap: The largest margin that one bid may add, so that no huge cost reaches the prices.
        tail: Bidding stops when this few places are still sought.
        effort: Or when each row has read its list about this many times.
    """

    step: float
    leap: float
    tail: int
    effort: int


class Sides(NamedTuple):
    """The bidders' lists and places, the places on offer, and whether a pair is used only once."""

    edges: Edges
    supply: np.ndarray
    capacity: np.ndarray
    once: bool


class Outcome(NamedTuple):
    """The lots, the bid on each, and the places still sought."""

    lots: Lots
    bids: np.ndarray
    pending: int


def run_auction(
    sides: Sides,
    ceilings: np.ndarray,
    prices: np.ndarray,
    lots: Lots,
    bids: np.ndarray,
    terms: Terms,
    run: Run,
) -> Outcome:
    """Let rows with empty places bid, raising ``prices`` in place, until their ``ceilings``."""
    edges, supply, capacity, once = sides
    n, m = len(supply), len(capacity)
    longest = int(edges.counts.max(initial=0))
    held = np.zeros(len(edges.cols) if once else 0, bool)
    counters = np.zeros(6, np.int64)
    budget = int(terms.effort * (edges.counts + 8) @ np.sqrt(np.minimum(supply, edges.counts)))
    while True:
        size = 2 * len(lots.rows) + n + m + 2 * longest + 2
        pool = (np.empty((size, 6), np.int32), np.empty((size, 2)))
        columns = np.empty((m, 2), np.int32)
        needs, queue = supply.copy(), np.empty(n + 1, np.int32)
        state = (*edges, held, prices, *pool, columns, needs, queue, counters)
        _open(*state, capacity, *lots, bids)
        while (
            counters[_PENDING] > terms.tail
            and counters[_WORK] < budget
            and counters[_USED] + longest < size
        ):
            run.check()
            stop = min(budget, counters[_WORK] + _WORK_PER_CALL)
            _bid(*state, ceilings, terms.step, terms.leap, terms.tail, stop, longest)
        whole, real = (array[: counters[_USED]] for array in pool)
        live = np.flatnonzero(whole[:, _AMOUNT])
        rows, cols, amounts = (whole[live, at].astype(np.int64) for at in (_ROW, _COL, _AMOUNT))
        lots, bids = Lots(rows, cols, amounts, real[live, _COST]), real[live, _BID]
        if counters[_USED] + longest < size:
            return Outcome(lots, bids, int(counters[_PENDING]))


@kernel
def _meld(whole: np.ndarray, real: np.ndarray, a: int, b: int) -> int:
    """Join two skew heaps of lots, and return the lot with the lowest bid."""
    if a < 0 or b < 0:
        return max(a, b)
    if real[b, _BID] < real[a, _BID]:
        a, b = b, a
    top = a
    while True:
        below = signed(whole[a, _RIGHT])
        whole[a, _RIGHT] = whole[a, _LEFT]
        if below < 0:
            whole[a, _LEFT] = b
            return top
        if real[b, _BID] < real[below, _BID]:
            below, b = b, below
        whole[a, _LEFT] = below
        a = below


@kernel
def _open(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    held: np.ndarray,
    prices: np.ndarray,
    whole: np.ndarray,
    real: np.ndarray,
    columns: np.ndarray,
    needs: np.ndarray,
    queue: np.ndarray,
    counters: np.ndarray,
    capacity: np.ndarray,
    lot_rows: np.ndarray,
    lot_cols: np.ndarray,
    amounts: np.ndarray,
    lot_costs: np.ndarray,
    bids: np.ndarray,
) -> None:
    """Put the lots in their heaps, and queue the rows that have empty places."""
    for j in range(len(capacity)):
        columns[j, _ROOM], columns[j, _TOP] = capacity[j], -1
    for lot in range(len(lot_rows)):
        i, j = lot_rows[lot], lot_cols[lot]
        whole[lot, _ROW], whole[lot, _COL], whole[lot, _AMOUNT] = i, j, amounts[lot]
        whole[lot, _LEFT] = whole[lot, _RIGHT] = whole[lot, _EDGE] = -1
        real[lot, _BID], real[lot, _COST] = max(bids[lot], prices[j]), lot_costs[lot]
        columns[j, _TOP] = _meld(whole, real, signed(columns[j, _TOP]), signed(lot))
        columns[j, _ROOM] -= amounts[lot]
        needs[i] -= amounts[lot]
        for place in range(counts[i] if len(held) else 0):
            if cols[starts[i] + place] == j:
                held[starts[i] + place], whole[lot, _EDGE] = True, place
    waiting = pending = 0
    for i in range(len(needs)):
        if needs[i]:
            queue[waiting] = i
            waiting, pending = waiting + 1, pending + needs[i]
    counters[_HEAD], counters[_WAITING], counters[_PENDING] = 0, waiting, pending
    counters[_FREE], counters[_USED] = -1, len(lot_rows)


@kernel
def _sink(keys: np.ndarray, places: np.ndarray, size: int, at: int) -> None:
    """Restore a binary heap whose entry ``at`` may be too large."""
    key, place = keys[at], places[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[at], places[at], at = keys[child], places[child], child
    keys[at], places[at] = key, place


@kernel
def _bid(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    held: np.ndarray,
    prices: np.ndarray,
    whole: np.ndarray,
    real: np.ndarray,
    columns: np.ndarray,
    needs: np.ndarray,
    queue: np.ndarray,
    counters: np.ndarray,
    ceilings: np.ndarray,
    step: float,
    leap: float,
    tail: int,
    stop: int,
    longest: int,
) -> None:
    """Take rows from the queue. Each buys its cheapest places, and bids up to the next one."""
    head, waiting, pending = counters[_HEAD], counters[_WAITING], counters[_PENDING]
    free, used, work = counters[_FREE], counters[_USED], counters[_WORK]
    once, ring = len(held) > 0, len(queue)
    keys, places = np.empty(longest + 1), np.empty(longest + 1, np.int64)
    taken, touched = np.zeros(longest + 1, np.int64), np.empty(longest + 1, np.int64)
    while pending > tail and work < stop and used + longest < len(whole):
        i = signed(queue[head])
        head, waiting = head + 1 if head + 1 < ring else 0, waiting - 1
        if waiting > 16 and head + 16 < ring:  # Large problems spend their time waiting for lists.
            later, soon = queue[head + 16], queue[head + 8]
            prefetch(starts, later, 1)
            prefetch(counts, later, 1)
            prefetch(ceilings, later, 1)
            prefetch(costs, starts[soon], min(counts[soon], 40) + 7)
            prefetch(cols, starts[soon], min(counts[soon], 40) + 15)
        first, ceiling, want = starts[i], ceilings[i], needs[i]
        pending, needs[i], work = pending - want, 0, work + counts[i] + 8

        if want == 1 and not once:
            best, level, choice = ceiling, ceiling, unsigned(0)
            for edge in range(unsigned(first), unsigned(first + counts[i])):
                value = costs[edge] + prices[np.uint32(cols[edge])]
                level = min(level, max(best, value))
                choice = edge if value < best else choice
                best = min(best, value)
            if best >= ceiling:
                continue
            j = np.uint32(cols[choice])
            # An empty place goes at its price, or every phase would lift all prices for nothing.
            # Half of its margin leaves the bidder with a strictly best column, for the finish.
            level = best if columns[j, _ROOM] else best + max(min(level - best, leap) / 2, step)
            lot = signed(columns[j, _TOP])
            if columns[j, _ROOM] == 0 and whole[lot, _AMOUNT] == 1 and whole[lot, _LEFT] < 0:
                loser = whole[lot, _ROW]
                if loser != i:  # The usual case: the column has one lot, which changes hands.
                    whole[lot, _ROW], real[lot, _COST] = i, costs[choice]
                    real[lot, _BID] = prices[j] = prices[j] + (level - best)
                    if needs[loser] == 0:
                        queue[head + waiting - (ring if head + waiting >= ring else 0)] = loser
                        waiting += 1
                    needs[loser] += 1
                    pending += 1
                    continue
            simple = columns[j, _ROOM] > 0 or whole[lot, _ROW] != i
            keys[0], places[0], size = best, signed(choice) - first, 1
        else:
            simple, size, level = False, 0, ceiling
        if not simple:
            size = 0
            for place in range(counts[i]):
                keys[size], places[size] = costs[first + place] + prices[cols[first + place]], place
                size += keys[size] < ceiling and not (once and held[first + place])
            for at in range(size // 2 - 1, -1, -1):
                _sink(keys, places, size, at)

        bought, last = 0, ceiling
        while size:
            place = places[0]
            j = np.uint32(cols[first + place])
            lot = signed(columns[j, _TOP])
            own = columns[j, _ROOM] == 0 and whole[lot, _ROW] == i
            if want == 0 and (simple or not own):
                break
            if columns[j, _ROOM]:
                amount = min(1 if once else want, columns[j, _ROOM])
                columns[j, _ROOM] -= amount
                want -= amount
            else:  # A row's own lots are bought again, so that they rise with its level.
                loser, amount = whole[lot, _ROW], signed(whole[lot, _AMOUNT])
                if not own:
                    amount = min(amount, want)
                    if needs[loser] == 0:
                        queue[head + waiting - (ring if head + waiting >= ring else 0)] = loser
                        waiting += 1
                    needs[loser] += amount
                    pending, want = pending + amount, want - amount
                whole[lot, _AMOUNT] -= amount
                if whole[lot, _AMOUNT] == 0:
                    if once and whole[lot, _EDGE] >= 0:
                        held[starts[loser] + whole[lot, _EDGE]] = False
                    rest = _meld(whole, real, signed(whole[lot, _LEFT]), signed(whole[lot, _RIGHT]))
                    columns[j, _TOP], whole[lot, _LEFT], free = rest, free, lot
            touched[bought] = place
            bought += taken[place] == 0
            taken[place] += amount
            last, work = keys[0], work + 8
            if columns[j, _ROOM] == 0:
                lot = signed(columns[j, _TOP])
                keys[0] = costs[first + place] + real[lot, _BID] if lot >= 0 else np.inf
            if once or keys[0] >= ceiling:
                size -= 1
                keys[0], places[0] = keys[size], places[size]
            _sink(keys, places, size, signed(0))
        if not simple:
            level = keys[0] if size else ceiling
            if size and bought == 1 and places[0] == touched[0]:  # No column is its own rival.
                level = min(keys[1] if size > 1 else ceiling, keys[2] if size > 2 else ceiling)
            level = min(level, last + leap) + step

        for at in range(bought):
            place = touched[at]
            j, cost = np.uint32(cols[first + place]), costs[first + place]
            lot = free if free >= 0 else used
            free, used = (signed(whole[lot, _LEFT]), used) if free >= 0 else (free, used + 1)
            whole[lot, _ROW], whole[lot, _COL], whole[lot, _AMOUNT] = i, j, taken[place]
            whole[lot, _LEFT], whole[lot, _RIGHT], whole[lot, _EDGE] = -1, -1, place
            real[lot, _BID], real[lot, _COST], taken[place] = max(level - cost, prices[j]), cost, 0
            top = _meld(whole, real, signed(columns[j, _TOP]), lot)
            columns[j, _TOP] = top
            if columns[j, _ROOM] == 0:
                prices[j] = real[top, _BID]
            if once:
                held[first + place] = True
    counters[_HEAD], counters[_WAITING], counters[_PENDING] = head, waiting, pending
    counters[_FREE], counters[_USED], counters[_WORK] = free, used, work
