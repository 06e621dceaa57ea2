"""Each row's few promising columns, with a bound on all the others."""

from typing import NamedTuple

import numpy as np

from matchless.costs.base import Candidates
from matchless.costs.spatial import select_smallest
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run
from matchless.runtime.threads import spans


class Edges(NamedTuple):
    """Member ``i`` lists ``cols[starts[i]:][:counts[i]]``, at ``costs``."""

    starts: np.ndarray
    counts: np.ndarray
    cols: np.ndarray
    costs: np.ndarray


def list_values(edges: Edges, rows: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Return the least, second and greatest cost plus price in each list, ``(3, rows)``."""
    values = np.empty((3, len(rows)))
    _values(*edges, rows, prices, values)
    return values


class Shortlists:
    """Lists of any lengths in one pool.

    A rescan adds to a list, and drops old entries only for want of room. A row that has overshot
    from one group of columns to another thus keeps both in view. Its first entries are never
    dropped: they come from the coarse prices, which know scales far below the noise of an auction.

    Attributes:
        edges: The lists.
        bounds: For each row, a value that no unlisted column's cost plus price is below.
    """

    def __init__(self, n: int, m: int) -> None:
        none = np.empty(0, np.int32), np.empty(0)
        self.edges = Edges(np.zeros(n, np.int64), np.zeros(n, np.int32), *none)
        self.bounds = np.full(n, -np.inf)
        self._rooms, self._misses = np.zeros(n, np.int64), np.zeros(n, np.int64)
        self._pinned = np.zeros(n, np.int32)
        self._used = 0
        self._marks = np.zeros(m, np.int8)

    def add(self, rows: np.ndarray, found: Candidates, prices: np.ndarray) -> None:
        """Take in a scan of ``rows`` at ``prices``."""
        _count_misses(*self.edges, rows, *found[:2], prices, self._misses)
        misses, k = self._misses[rows], found.cols.shape[1]
        # A row that keeps missing keeps more, in the end everything, so the solver cannot cycle.
        growth = np.minimum(misses, 2) + np.log2(np.maximum(misses // 8, 1)).astype(int)
        kept = k * 3**growth // 2 ** (growth // 2 + 1)
        first = k * 5 // 2 if found.bounds.min() < np.inf else k
        rooms = np.where(self.edges.counts[rows], self._pinned[rows] + k + kept, first)
        self._reserve(rows, np.minimum(rooms, len(prices)))
        _add(*self.edges, self._rooms, self._pinned, rows, *found[:2], prices, self._marks)
        self.bounds[rows] = found.bounds

    def lay_out(self, counts: np.ndarray, bounds: np.ndarray, room: int) -> tuple[np.ndarray, ...]:
        """Start from lists made elsewhere, and return their columns and costs to be filled in."""
        n = len(counts)
        self._used, self._rooms[:], self._pinned[:], self.bounds = n * room, room, counts, bounds
        pool = np.empty(3 * n * room, np.int32), np.empty(3 * n * room)
        self.edges = Edges(np.arange(n) * room, counts, *pool)
        return tuple(array[: n * room].reshape(n, room) for array in pool)

    def offer(self, cols: np.ndarray, found: Candidates, prices: np.ndarray) -> None:
        """Take in a scan of ``cols`` for their rows. A row without room lowers its bound."""
        _offer(*self.edges, self._rooms, self.bounds, cols, *found[:2], prices)

    def extend(self, rows: np.ndarray, found: Candidates, prices: np.ndarray) -> None:
        """Add columns to the lists of ``rows``, and leave their bounds as they are."""
        k = found.cols.shape[1]
        needed = self.edges.counts[rows] + k
        tight = needed > self._rooms[rows]
        self._reserve(rows[tight], np.minimum(needed[tight] * 3 // 2, len(prices)))
        pairs = found.cols.ravel().astype(np.int64), np.repeat(rows, k).astype(np.int32)[:, None]
        _offer(*self.edges, self._rooms, self.bounds, *pairs, found.costs.reshape(-1, 1), prices)

    def _reserve(self, rows: np.ndarray, rooms: np.ndarray) -> None:
        """Give ``rows`` at least this much room, moving those that need more to the pool's end."""
        grown = rooms > self._rooms[rows]
        if not grown.any():
            return
        rows, old = rows[grown], self.edges
        self._rooms[rows] = rooms[grown]
        if self._used + self._rooms[rows].sum() > len(old.cols):
            rows, self._used = np.flatnonzero(self._rooms), 0
            # Pages that are never written cost nothing, so leave room for all rows and for growth.
            size = 2 * self._rooms.sum() * len(self._rooms) // len(rows)
            self.edges = old._replace(cols=np.empty(size, np.int32), costs=np.empty(size))
        self._used = _move(*old, rows, self._rooms, self._used, *self.edges[2:])

    def by_column(self, run: Run) -> Edges:
        """Return the rows that list each column."""
        m = len(self._marks)
        counts, starts = np.zeros(m, np.int32), np.zeros(m, np.int64)
        # Each thread reads all lists, and writes those of its own columns.
        shares = spans(m, max(-(-m // run.count), 2**14))
        none = np.empty(0, np.int32), np.empty(0)
        run.map(lambda s: _transpose(*self.edges, s.start, s.stop, starts, counts, *none), shares)
        np.cumsum(counts[:-1], out=starts[1:])
        size = counts.sum(dtype=np.int64)
        flipped = Edges(starts, np.zeros_like(counts), np.empty(size, np.int32), np.empty(size))
        run.map(lambda s: _transpose(*self.edges, s.start, s.stop, *flipped), shares)
        return flipped


@kernel
def _move(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    rows: np.ndarray,
    rooms: np.ndarray,
    used: int,
    to_cols: np.ndarray,
    to_costs: np.ndarray,
) -> int:
    for i in rows:
        for place in range(counts[i]):
            to_cols[used + place] = cols[starts[i] + place]
            to_costs[used + place] = costs[starts[i] + place]
        starts[i] = used
        used += rooms[i]
    return used


@kernel
def _count_misses(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    rows: np.ndarray,
    new_cols: np.ndarray,
    new_costs: np.ndarray,
    prices: np.ndarray,
    misses: np.ndarray,
) -> None:
    for r in range(len(rows)):
        i, listed, new = rows[r], np.inf, np.inf
        if counts[i]:
            for edge in range(starts[i], starts[i] + counts[i]):
                listed = min(listed, costs[edge] + prices[cols[edge]])
            for place in range(new_cols.shape[1]):
                new = min(new, new_costs[r, place] + prices[new_cols[r, place]])
            misses[i] += new < listed


@kernel
def _add(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    rooms: np.ndarray,
    pinned: np.ndarray,
    rows: np.ndarray,
    new_cols: np.ndarray,
    new_costs: np.ndarray,
    prices: np.ndarray,
    marks: np.ndarray,
) -> None:
    longest = 0
    for i in rows:
        longest = max(longest, counts[i])
    keys, order = np.empty(longest + 1), np.empty(longest + 1, np.int64)
    old_cols, old_costs = np.empty(longest + 1, np.int32), np.empty(longest + 1)
    for r in range(len(rows)):
        i, old = rows[r], 0
        first, at = starts[i], starts[i] + pinned[i]
        for edge in range(first, at):
            marks[cols[edge]] = 1
        for place in range(new_cols.shape[1] if counts[i] > pinned[i] else 0):
            marks[new_cols[r, place]] |= 2 * (new_costs[r, place] < np.inf)
        for edge in range(at, first + counts[i]):
            old_cols[old], old_costs[old], order[old] = cols[edge], costs[edge], old
            keys[old] = costs[edge] + prices[cols[edge]]
            old += marks[cols[edge]] == 0
        for place in range(new_cols.shape[1]):
            if new_costs[r, place] < np.inf and marks[new_cols[r, place]] & 1 == 0:
                cols[at], costs[at] = new_cols[r, place], new_costs[r, place]
                at += 1
        for edge in range(first, at if counts[i] else first):
            marks[cols[edge]] = 0
        if counts[i] == 0:
            pinned[i] = at - first
        kept = min(old, starts[i] + rooms[i] - at)
        select_smallest(keys, order, 0, old, kept)
        for place in range(kept):
            cols[at + place], costs[at + place] = old_cols[order[place]], old_costs[order[place]]
        counts[i] = at + kept - starts[i]


@kernel
def _offer(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    rooms: np.ndarray,
    bounds: np.ndarray,
    new_cols: np.ndarray,
    new_rows: np.ndarray,
    new_costs: np.ndarray,
    prices: np.ndarray,
) -> None:
    for c in range(len(new_cols)):
        for place in range(new_rows.shape[1]):
            i, j, cost = new_rows[c, place], new_cols[c], new_costs[c, place]
            end, listed = starts[i] + counts[i], cost == np.inf
            for edge in range(np.uint64(starts[i]), np.uint64(end)):
                listed |= cols[edge] == j
            if listed:
                continue
            if counts[i] < rooms[i]:
                cols[end], costs[end] = j, cost
                counts[i] += 1
            else:
                bounds[i] = min(bounds[i], cost + prices[j])


@kernel
def _values(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    rows: np.ndarray,
    prices: np.ndarray,
    values: np.ndarray,
) -> None:
    for r in range(len(rows)):
        best, second, worst = np.inf, np.inf, -np.inf
        first = np.uint64(starts[rows[r]])
        for edge in range(first, first + np.uint64(counts[rows[r]])):
            value = costs[edge] + prices[np.uint32(cols[edge])]
            best, second, worst = min(best, value), min(second, max(best, value)), max(worst, value)
        values[0, r], values[1, r], values[2, r] = best, second, worst


@kernel
def _transpose(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
    first: int,
    end: int,
    col_starts: np.ndarray,
    col_counts: np.ndarray,
    rows: np.ndarray,
    col_costs: np.ndarray,
) -> None:
    """Count the edges of each column, and write them too if there is somewhere to."""
    for i in range(len(starts)):
        for edge in range(np.uint64(starts[i]), np.uint64(starts[i] + counts[i])):
            j = np.uint32(cols[edge])
            if first <= j < end:
                if len(rows):
                    at = np.uint64(col_starts[j] + col_counts[j])
                    rows[at], col_costs[at] = i, costs[edge]
                col_counts[j] += 1
