"""The bidding of Bertsekas's auction on shortlists, with capacities on both sides.

A column keeps its standing bids in a heap, and once it is full its price is the lowest of them. The
same code runs the reverse auction, in which columns bid for rows.
"""

from typing import NamedTuple

import numpy as np

from matchless.assignment.network import Flow
from matchless.assignment.solvers.shortlists import Arcs, arcs_of
from matchless.runtime.kernel import bare_kernel, signed, step, unsigned
from matchless.runtime.run import Run
from matchless.runtime.simd import prefetch

_WORK_PER_CALL = 2**24  # Some tens of milliseconds.
_OVERHEAD = 8  # What one bid costs beside reading its list, in entries of a list.
# Large problems spend their time waiting for lists, so those of the next bidders are fetched early.
_LOOK_AHEAD, _FETCHED = 8, 40

# A standing bid. `slot` is the arc's position in its row's list, and `left` and `right` are the
# bid's children in a skew heap. `left` also links the bids that are free for reuse.
_BID = np.dtype(
    [("price", "f8"), ("cost", "f8"), ("amount", "i8")]
    + [(name, "i4") for name in ("row", "col", "slot", "left", "right")],
    align=True,
)
_COLUMN = np.dtype([("room", "i8"), ("lowest", "i8")])
_HEAD, _WAITING, _PENDING, _FREE, _USED, _WORK = range(6)


class Phase(NamedTuple):
    """How bidding goes in one phase.

    Attributes:
        epsilon: The least that a bid adds to a price.
        largest_increment: The most that it adds, so that no huge cost reaches the prices.
        tail: Bidding stops when this little supply is still unplaced.
        effort: Or when each row has read its list about this many times.
    """

    epsilon: float
    largest_increment: float
    tail: int
    effort: int


class Bidders(NamedTuple):
    """One side's lists, supplies and dual limits, and the capacities of the other side."""

    lists: Arcs
    supply: np.ndarray
    limits: np.ndarray
    capacity: np.ndarray
    unit_arcs: bool


class Outcome(NamedTuple):
    """The flow, the standing bid on each of its arcs, and the supply that is still bidding."""

    flow: Flow
    bids: np.ndarray
    pending: int


class _Book(NamedTuple):
    """The state of the bidding.

    Attributes:
        bids, columns: The pool of standing bids, and each column's room and lowest bid.
        held: With unit arcs, which entries of the lists are in use.
        unplaced, queue: What each row has still to place, and a ring of the rows that wait.
        values, slots: A heap of the bidder's offers, and their positions in its list.
        taken, touched: How much it has taken at each position, and the positions at which it has.
    """

    prices: np.ndarray
    bids: np.ndarray
    columns: np.ndarray
    held: np.ndarray
    unplaced: np.ndarray
    queue: np.ndarray
    counters: np.ndarray
    values: np.ndarray
    slots: np.ndarray
    taken: np.ndarray
    touched: np.ndarray


def run_bidding(
    bidders: Bidders, prices: np.ndarray, flow: Flow, bids: np.ndarray, phase: Phase, run: Run
) -> Outcome:
    """Let rows with unplaced supply bid, raising ``prices`` in place, up to their limits."""
    lists, supply = bidders.lists, bidders.supply
    n, m, longest = len(supply), len(prices), int(lists.counts.max(initial=0)) + 1
    held = np.zeros(len(lists.cols) if bidders.unit_arcs else 0, bool)
    counters = np.zeros(6, np.int64)
    reads = np.sqrt(np.minimum(supply, lists.counts))
    budget = int(phase.effort * ((lists.counts + _OVERHEAD) * reads).sum())
    while True:
        size = 2 * len(flow.rows) + n + m + 2 * longest
        pool, columns = np.empty(size, _BID), np.empty(m, _COLUMN)
        waiting = supply.copy(), np.empty(n + 1, np.int32)
        scratch = np.empty(longest), *np.zeros((3, longest), np.int64)
        book = _Book(prices, pool, columns, held, *waiting, counters, *scratch)
        _open_book(bidders, book, flow, bids)
        while counters[_PENDING] > phase.tail and counters[_WORK] < budget and _has_room(book):
            run.check()
            _take_bids(bidders, book, phase, min(budget, counters[_WORK] + _WORK_PER_CALL))
        live = np.flatnonzero(pool["amount"][: counters[_USED]])
        ends = (pool[name][live].astype(np.int64) for name in ("row", "col", "amount"))
        flow, bids = Flow(*ends, pool["cost"][live]), pool["price"][live]  # type: ignore[call-arg]
        if _has_room(book):
            return Outcome(flow, bids, int(counters[_PENDING]))


@bare_kernel
def _has_room(book: _Book) -> bool:
    """Return whether the pool can take the bids of one more row."""
    return book.counters[_USED] + len(book.values) <= len(book.bids)


@step
def _meld(bids: np.ndarray, a: int, b: int) -> int:
    """Join two skew heaps of bids, and return the lowest bid."""
    if a < 0 or b < 0:
        return max(a, b)
    if bids[b].price < bids[a].price:
        a, b = b, a
    top = a
    while True:
        below = signed(bids[a].right)
        bids[a].right = bids[a].left
        if below < 0:
            bids[a].left = b
            return top
        if bids[b].price < bids[below].price:
            below, b = b, below
        bids[a].left = below
        a = below


@step
def _enter_bid(
    book: _Book, i: int, j: int, slot: int, amount: int, cost: float, price: float
) -> None:
    """Add a standing bid to the heap of column ``j``."""
    counters, number = book.counters, book.counters[_FREE]
    if number >= 0:
        counters[_FREE] = book.bids[number].left
    else:
        number = counters[_USED]
        counters[_USED] += 1
    bid = book.bids[number]
    bid.row, bid.col, bid.slot, bid.left, bid.right = i, j, slot, -1, -1
    bid.amount, bid.cost, bid.price = amount, cost, max(price, book.prices[j])
    book.columns[j].lowest = _meld(book.bids, book.columns[j].lowest, number)


@step
def _send_back(book: _Book, i: int, amount: int) -> None:
    """Give row ``i`` more to place, and queue it unless it waits already."""
    counters, ring = book.counters, len(book.queue)
    if book.unplaced[i] == 0:
        at = counters[_HEAD] + counters[_WAITING]
        book.queue[at - ring if at >= ring else at] = i
        counters[_WAITING] += 1
    book.unplaced[i] += amount
    counters[_PENDING] += amount


@bare_kernel
def _open_book(bidders: Bidders, book: _Book, flow: Flow, bids: np.ndarray) -> None:
    """Enter the standing bids, and queue the rows that have supply left."""
    lists, counters = bidders.lists, book.counters
    counters[_HEAD] = counters[_WAITING] = counters[_PENDING] = counters[_USED] = 0
    counters[_FREE] = -1
    for j in range(len(book.columns)):
        book.columns[j].room, book.columns[j].lowest = bidders.capacity[j], -1
    for k in range(len(flow.rows)):
        i, j, own = flow.rows[k], flow.cols[k], -1
        for slot in range(lists.counts[i] if bidders.unit_arcs else 0):
            if lists.cols[lists.starts[i] + slot] == j:
                book.held[lists.starts[i] + slot], own = True, slot
        _enter_bid(book, i, j, own, flow.amounts[k], flow.costs[k], bids[k])
        book.columns[j].room -= flow.amounts[k]
        book.unplaced[i] -= flow.amounts[k]
    for i in range(len(book.unplaced)):
        left, book.unplaced[i] = book.unplaced[i], 0
        if left:
            _send_back(book, i, left)


@step
def _next_bidder(bidders: Bidders, book: _Book) -> int:
    counters, lists, ring = book.counters, bidders.lists, len(book.queue)
    i, head = signed(book.queue[counters[_HEAD]]), counters[_HEAD] + 1
    counters[_HEAD], counters[_WAITING] = head if head < ring else 0, counters[_WAITING] - 1
    if counters[_WAITING] > 2 * _LOOK_AHEAD and head + 2 * _LOOK_AHEAD < ring:
        later, soon = book.queue[head + 2 * _LOOK_AHEAD], book.queue[head + _LOOK_AHEAD]
        prefetch(lists.starts, later, 1)
        prefetch(lists.counts, later, 1)
        prefetch(bidders.limits, later, 1)
        prefetch(lists.costs, lists.starts[soon], min(lists.counts[soon], _FETCHED) + 7)
        prefetch(lists.cols, lists.starts[soon], min(lists.counts[soon], _FETCHED) + 15)
    return i


@step
def _bid_one_unit(bidders: Bidders, book: _Book, phase: Phase, i: int) -> bool:
    """Make the textbook's bid for one unit. Return False if the row would outbid itself."""
    lists, prices, limit = bidders.lists, book.prices, bidders.limits[i]
    best, second, choice = limit, limit, unsigned(0)
    for arc in arcs_of(lists, i):
        value = lists.costs[arc] + prices[np.uint32(lists.cols[arc])]
        second = min(second, max(best, value))
        choice = arc if value < best else choice
        best = min(best, value)
    if best >= limit:
        return True
    j, cost, slot = (
        signed(lists.cols[choice]),
        lists.costs[choice],
        signed(choice) - lists.starts[i],
    )
    column, price = book.columns[unsigned(j)], prices[unsigned(j)]
    if column.room:  # Room goes at its price, or every phase would lift all prices for nothing.
        column.room -= 1
    else:
        lowest = book.bids[unsigned(column.lowest)]
        if lowest.row == i:
            return False
        # Half of its margin leaves the bidder with a strictly best column, which helps the finish.
        price += max(min(second - best, phase.largest_increment) / 2, phase.epsilon)
        if lowest.amount == 1 and lowest.left < 0:  # The column's only bid changes hands.
            _send_back(book, signed(lowest.row), 1)
            lowest.row, lowest.cost, lowest.price, prices[j] = i, cost, price, price
            return True
        _evict(bidders, book, j, 1, i)
    _enter_bid(book, i, j, slot, 1, cost, price)
    if column.room == 0:
        prices[j] = book.bids[column.lowest].price
    return True


@step
def _evict(bidders: Bidders, book: _Book, j: int, amount: int, bidder: int) -> None:
    """Take ``amount`` off the lowest bid of column ``j``, and send its owner back to bid."""
    number = book.columns[j].lowest
    bid = book.bids[number]
    if bid.row != bidder:
        _send_back(book, signed(bid.row), amount)
    bid.amount -= amount
    if bid.amount == 0:
        if bidders.unit_arcs and bid.slot >= 0:
            book.held[bidders.lists.starts[bid.row] + bid.slot] = False
        book.columns[j].lowest = _meld(book.bids, signed(bid.left), signed(bid.right))
        bid.left, book.counters[_FREE] = book.counters[_FREE], number


@step
def _sink(book: _Book, size: int, at: int) -> None:
    """Restore the binary heap of offers, whose entry ``at`` may be too large."""
    values, slots = book.values, book.slots
    value, slot = values[at], slots[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and values[child + 1] < values[child]
        if values[child] >= value:
            break
        values[at], slots[at], at = values[child], slots[child], child
    values[at], slots[at] = value, slot


@step
def _rank_offers(bidders: Bidders, book: _Book, i: int) -> int:
    """Put the row's columns that are below its limit in a heap, and return how many they are."""
    lists, first, size = bidders.lists, bidders.lists.starts[i], 0
    for slot in range(lists.counts[i]):
        value = lists.costs[first + slot] + book.prices[lists.cols[first + slot]]
        book.values[size], book.slots[size] = value, slot
        size += value < bidders.limits[i] and not (bidders.unit_arcs and book.held[first + slot])
    for at in range(size // 2 - 1, -1, -1):
        _sink(book, size, at)
    return size


@bare_kernel
def _bid_many_units(bidders: Bidders, book: _Book, phase: Phase, i: int, wanted: int) -> None:
    """Take the cheapest ``wanted`` units, and bid for all of them up to the value of the next."""
    lists, values, slots = bidders.lists, book.values, book.slots
    first, limit, unit_arcs = lists.starts[i], bidders.limits[i], bidders.unit_arcs
    size, bought, last = _rank_offers(bidders, book, i), 0, limit
    while size:
        slot, j = slots[0], signed(lists.cols[first + slots[0]])
        column = book.columns[j]
        own = column.room == 0 and book.bids[column.lowest].row == i
        if wanted == 0 and not own:
            break
        if column.room:
            amount = min(1 if unit_arcs else wanted, column.room)
            column.room -= amount
        else:  # A row's own bids are made again, so that they rise with its new ones.
            amount = book.bids[column.lowest].amount
            amount = amount if own else min(amount, wanted)
            _evict(bidders, book, j, amount, i)
        wanted -= 0 if own else amount
        book.touched[bought] = slot
        bought += book.taken[slot] == 0
        book.taken[slot] += amount
        book.counters[_WORK] += _OVERHEAD
        last = values[0]
        if column.room == 0:
            next_bid = book.bids[column.lowest].price if column.lowest >= 0 else np.inf
            values[0] = lists.costs[first + slot] + next_bid
        if unit_arcs or values[0] >= limit:
            size -= 1
            values[0], slots[0] = values[size], slots[size]
        _sink(book, size, signed(0))

    rival = values[0] if size else limit
    if size and bought == 1 and slots[0] == book.touched[0]:  # No column is its own rival.
        rival = min(values[1] if size > 1 else limit, values[2] if size > 2 else limit)
    level = min(rival, last + phase.largest_increment) + phase.epsilon
    for at in range(bought):
        slot = book.touched[at]
        j, cost = signed(lists.cols[first + slot]), lists.costs[first + slot]
        _enter_bid(book, i, j, slot, book.taken[slot], cost, level - cost)
        book.taken[slot] = 0
        if book.columns[j].room == 0:
            book.prices[j] = book.bids[book.columns[j].lowest].price
        if unit_arcs:
            book.held[first + slot] = True


@bare_kernel
def _take_bids(bidders: Bidders, book: _Book, phase: Phase, stop: int) -> None:
    """Let the rows in the queue bid in turn, until the work done reaches ``stop``."""
    counters, last_free = book.counters, len(book.bids) - len(book.values)
    while (
        counters[_PENDING] > phase.tail and counters[_WORK] < stop and counters[_USED] <= last_free
    ):
        i = _next_bidder(bidders, book)
        wanted, book.unplaced[i] = book.unplaced[i], 0
        counters[_PENDING] -= wanted
        counters[_WORK] += bidders.lists.counts[i] + _OVERHEAD
        if wanted > 1 or bidders.unit_arcs or not _bid_one_unit(bidders, book, phase, i):
            _bid_many_units(bidders, book, phase, i, wanted)
