"""Each row's few promising columns, with a bound on all the others."""

from typing import NamedTuple

import numpy as np

from matchless.costs.base import Candidates
from matchless.costs.scans.kd_order import select_smallest
from matchless.runtime.kernel import bare_kernel, kernel, step, unsigned
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

# These were set on the `geometries` benchmark.
_FIRST_ROOM = 2.5  # In lengths of a list: room for the first scan, one more, and some offers.
_MISSES_TO_GROW = 8  # From this many misses on, a list's room grows with their number.
_COLUMNS_PER_THREAD = 2**14
_PINNED, _FRESH = 1, 2  # The marks of a column while a row's list is rebuilt.


class Arcs(NamedTuple):
    """Member ``i`` lists ``cols[starts[i]:][:counts[i]]``, at ``costs``."""

    starts: np.ndarray
    counts: np.ndarray
    cols: np.ndarray
    costs: np.ndarray


def list_values(arcs: Arcs, rows: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Return the least, second and greatest cost plus price in each list, ``(3, rows)``."""
    values = np.empty((3, len(rows)))
    _values(arcs, rows, prices, values)
    return values


class Shortlists:
    """Lists of any lengths in one pool.

    A rescan adds to a list, and drops old entries only for want of room. A row that has overshot
    from one group of columns to another thus keeps both in view. Its first entries are *pinned*:
    they come from the multiscale prices, which know scales far below the noise of an auction.

    Attributes:
        arcs: The lists.
        bounds: For each row, a value that no unlisted column's cost plus price is below.
    """

    def __init__(self, n: int, m: int) -> None:
        none = np.empty(0, np.int32), np.empty(0)
        self.arcs = Arcs(np.zeros(n, np.int64), np.zeros(n, np.int32), *none)
        self.bounds = np.full(n, -np.inf)
        self._rooms, self._misses = np.zeros(n, np.int64), np.zeros(n, np.int64)
        self._pinned = np.zeros(n, np.int32)
        self._used = 0
        self._marks = np.zeros(m, np.int8)

    def add(self, rows: np.ndarray, found: Candidates, prices: np.ndarray) -> None:
        """Take in a scan of ``rows`` at ``prices``."""
        k = found.cols.shape[1]
        first = min(int(k * _FIRST_ROOM) if found.bounds.min() < np.inf else k, len(prices))
        self.bounds[rows] = found.bounds
        if not self.arcs.counts[rows].any():
            self._reserve(rows, np.full(len(rows), first))
            _copy_scan(self.arcs, self._pinned, rows, found)
            return
        _count_misses(self.arcs, rows, found, prices, self._misses)
        misses = self._misses[rows]
        # A miss is a scan that finds a better column than the list had. A row that keeps missing
        # keeps more of its old entries, and in the end all of them, so the solver cannot cycle.
        doublings = np.log2(np.maximum(misses // _MISSES_TO_GROW, 1)).astype(int)
        growth = np.minimum(misses, 2) + doublings
        kept = k * 3**growth // 2 ** (growth // 2 + 1)
        rooms = np.where(self.arcs.counts[rows], self._pinned[rows] + k + kept, first)
        self._reserve(rows, np.minimum(rooms, len(prices)))
        _merge_scan(self.arcs, self._rooms, self._pinned, rows, found, prices, self._marks)

    def lay_out(self, counts: np.ndarray, bounds: np.ndarray, room: int) -> tuple[np.ndarray, ...]:
        """Start from lists made elsewhere, and return their columns and costs to be filled in."""
        n = len(counts)
        self._used, self._rooms[:], self._pinned[:], self.bounds = n * room, room, counts, bounds
        pool = np.empty(3 * n * room, np.int32), np.empty(3 * n * room)
        self.arcs = Arcs(np.arange(n) * room, counts, *pool)
        return tuple(array[: n * room].reshape(n, room) for array in pool)

    def offer(
        self, rows: np.ndarray, cols: np.ndarray, costs: np.ndarray, prices: np.ndarray
    ) -> None:
        """List these pairs where there is room. A row without room lowers its bound."""
        pairs = (rows.astype(np.int64).ravel(), cols.astype(np.int64).ravel(), costs.ravel())
        _offer(self.arcs, self._rooms, self.bounds, *pairs, prices)

    def include(
        self, rows: np.ndarray, cols: np.ndarray, costs: np.ndarray, prices: np.ndarray
    ) -> None:
        """List these pairs, making room for them."""
        needed = self.arcs.counts + np.bincount(rows.ravel(), minlength=len(self.bounds))
        tight = np.flatnonzero(needed > self._rooms)
        self._reserve(tight, np.minimum(needed[tight] * 3 // 2, len(prices)))
        self.offer(rows, cols, costs, prices)

    def _reserve(self, rows: np.ndarray, rooms: np.ndarray) -> None:
        """Give ``rows`` at least this much room, moving those that need more to the pool's end."""
        grown = rooms > self._rooms[rows]
        if not grown.any():
            return
        rows, old = rows[grown], self.arcs
        self._rooms[rows] = rooms[grown]
        if self._used + self._rooms[rows].sum() > len(old.cols):
            rows, self._used = np.flatnonzero(self._rooms), 0
            # Pages that are never written cost nothing, so leave room for all rows and for growth.
            size = 2 * self._rooms.sum() * len(self._rooms) // len(rows)
            self.arcs = old._replace(cols=np.empty(size, np.int32), costs=np.empty(size))
        self._used = _move(old, self.arcs, rows, self._rooms, self._used)

    def by_column(self, run: Run) -> Arcs:
        """Return the rows that list each column."""
        m = len(self._marks)
        # Each thread reads all lists, and writes those of its own columns.
        shares = spans(m, max(-(-m // run.count), _COLUMNS_PER_THREAD))
        counted = Shortlists(m, 0).arcs
        run.map(lambda own: _transpose(self.arcs, own.start, own.stop, counted), shares)
        np.cumsum(counted.counts[:-1], out=counted.starts[1:])
        size = counted.counts.sum(dtype=np.int64)
        pool = np.empty(size, np.int32), np.empty(size)
        flipped = Arcs(counted.starts, np.zeros(m, np.int32), *pool)
        run.map(lambda own: _transpose(self.arcs, own.start, own.stop, flipped), shares)
        return flipped


@step
def arcs_of(arcs: Arcs, i: int) -> range:
    """Return the positions of a member's list in the pool."""
    return range(unsigned(arcs.starts[i]), unsigned(arcs.starts[i] + arcs.counts[i]))


@bare_kernel
def _move(old: Arcs, new: Arcs, rows: np.ndarray, rooms: np.ndarray, used: int) -> int:
    for i in rows:
        for slot in range(old.counts[i]):
            new.cols[used + slot] = old.cols[old.starts[i] + slot]
            new.costs[used + slot] = old.costs[old.starts[i] + slot]
        new.starts[i] = used
        used += rooms[i]
    return used


@bare_kernel
def _count_misses(
    arcs: Arcs, rows: np.ndarray, found: Candidates, prices: np.ndarray, misses: np.ndarray
) -> None:
    for r in range(len(rows)):
        i, listed, new = rows[r], np.inf, np.inf
        if arcs.counts[i]:
            for arc in arcs_of(arcs, i):
                listed = min(listed, arcs.costs[arc] + prices[arcs.cols[arc]])
            for slot in range(found.cols.shape[1]):
                new = min(new, found.costs[r, slot] + prices[found.cols[r, slot]])
            misses[i] += new < listed


@bare_kernel
def _copy_scan(arcs: Arcs, pinned: np.ndarray, rows: np.ndarray, found: Candidates) -> None:
    """Fill lists that were empty."""
    for r in range(len(rows)):
        at = first = arcs.starts[rows[r]]
        for slot in range(found.cols.shape[1]):
            arcs.cols[at], arcs.costs[at] = found.cols[r, slot], found.costs[r, slot]
            at += found.costs[r, slot] < np.inf
        arcs.counts[rows[r]] = pinned[rows[r]] = at - first


@kernel
def _merge_scan(
    arcs: Arcs,
    rooms: np.ndarray,
    pinned: np.ndarray,
    rows: np.ndarray,
    found: Candidates,
    prices: np.ndarray,
    marks: np.ndarray,
) -> None:
    """Rebuild each list from its pinned entries, the scan's, and the best old ones that fit."""
    starts, counts, cols, costs = arcs
    new_cols, new_costs, _ = found
    longest = 0
    for i in rows:
        longest = max(longest, counts[i])
    keys, order = np.empty(longest + 1), np.empty(longest + 1, np.int64)
    old_cols, old_costs = np.empty(longest + 1, np.int32), np.empty(longest + 1)
    for r in range(len(rows)):
        i, old = rows[r], 0
        first, at = starts[i], starts[i] + pinned[i]
        for arc in range(first, at):
            marks[cols[arc]] = _PINNED
        for slot in range(new_cols.shape[1] if counts[i] > pinned[i] else 0):
            marks[new_cols[r, slot]] |= _FRESH * (new_costs[r, slot] < np.inf)
        for arc in range(at, first + counts[i]):
            old_cols[old], old_costs[old], order[old] = cols[arc], costs[arc], old
            keys[old] = costs[arc] + prices[cols[arc]]
            old += marks[cols[arc]] == 0
        for slot in range(new_cols.shape[1]):
            if new_costs[r, slot] < np.inf and marks[new_cols[r, slot]] & _PINNED == 0:
                cols[at], costs[at] = new_cols[r, slot], new_costs[r, slot]
                at += 1
        for arc in range(first, at if counts[i] else first):
            marks[cols[arc]] = 0
        if counts[i] == 0:
            pinned[i] = at - first
        kept = min(old, first + rooms[i] - at)
        select_smallest(keys, order, 0, old, kept)
        for slot in range(kept):
            cols[at + slot], costs[at + slot] = old_cols[order[slot]], old_costs[order[slot]]
        counts[i] = at + kept - first


@bare_kernel
def _offer(
    arcs: Arcs,
    rooms: np.ndarray,
    bounds: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    prices: np.ndarray,
) -> None:
    for pair in range(len(rows)):
        i, j, cost = rows[pair], cols[pair], costs[pair]
        end, listed = arcs.starts[i] + arcs.counts[i], cost == np.inf
        for arc in arcs_of(arcs, i):
            listed |= arcs.cols[arc] == j
        if listed:
            continue
        if arcs.counts[i] < rooms[i]:
            arcs.cols[end], arcs.costs[end] = j, cost
            arcs.counts[i] += 1
        else:
            bounds[i] = min(bounds[i], cost + prices[j])


@bare_kernel
def _values(arcs: Arcs, rows: np.ndarray, prices: np.ndarray, values: np.ndarray) -> None:
    for r in range(len(rows)):
        best, second, worst = np.inf, np.inf, -np.inf
        for arc in arcs_of(arcs, rows[r]):
            value = arcs.costs[arc] + prices[np.uint32(arcs.cols[arc])]
            best, second, worst = min(best, value), min(second, max(best, value)), max(worst, value)
        values[0, r], values[1, r], values[2, r] = best, second, worst


@bare_kernel
def _transpose(arcs: Arcs, first: int, end: int, flipped: Arcs) -> None:
    """Count the arcs of the columns from ``first`` to ``end``, and write them if there is room."""
    for i in range(len(arcs.starts)):
        for arc in arcs_of(arcs, i):
            j = np.uint32(arcs.cols[arc])
            if first <= j < end:
                if len(flipped.cols):
                    at = unsigned(flipped.starts[j] + flipped.counts[j])
                    flipped.cols[at], flipped.costs[at] = i, arcs.costs[arc]
                flipped.counts[j] += 1
