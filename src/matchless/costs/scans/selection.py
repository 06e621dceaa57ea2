"""Picking each row's cheapest columns out of tiles of costs.

A row ranks columns by *value*, which is cost plus price. It keeps a buffer of the values below its
limit, and lowers the limit whenever the buffer fills. Everything dropped is at or above the limit,
so the last limit is a proved bound on every column that the row does not list.

Values within ``tie`` of a row's best count as ties. Each row meets the columns from a start of its
own and keeps the ties that it meets first, so that similar rows list different columns.
"""

from typing import Any, NamedTuple

import numpy as np

from matchless.runtime.kernel import bare_kernel, signed, step, unsigned
from matchless.runtime.simd import (
    bit_count,
    bits_below,
    bits_up_to,
    least,
    lesser,
    load,
    lowest_bit,
    store,
    widen_like,
)

_LANES = 64
_GOLDEN_LANES = 39  # About the lanes divided by the golden ratio.
GOLDEN_PRIME = 2654435761  # A prime near 2**32 divided by the golden ratio.
# The least values of the lanes give a first limit, if a list is at most this part of the lanes.
_MOST_BY_LANES = 3 / 4


class Buffers(NamedTuple):
    """What each row of a block has kept so far.

    Attributes:
        rows: The rows, by their numbers in the cost.
        values, costs, cols: The first ``counts[r]`` entries of row ``r`` are its candidates.
        limits: A value that no column which was dropped is below.
        k, tie: As in ``Cost.scan``.
    """

    rows: np.ndarray
    values: np.ndarray
    costs: np.ndarray
    cols: np.ndarray
    counts: np.ndarray
    limits: np.ndarray
    k: int
    tie: float


class Selection:
    """The buffers of a block of rows, in the precision ``dtype``."""

    def __init__(self, rows: np.ndarray, k: int, tie: float, dtype: type) -> None:
        shape = (len(rows), (2 * k // _LANES + 2) * _LANES)
        self.buffers = Buffers(
            rows=rows,
            values=np.empty(shape, dtype),
            costs=np.empty(shape, dtype),
            cols=np.empty(shape, np.int32),
            counts=np.zeros(len(rows), np.int64),
            limits=np.full(len(rows), np.inf, dtype),
            k=k,
            tie=float(tie),
        )
        self.lanes: np.ndarray = np.empty(_LANES, dtype)
        self._in_order = np.arange(len(rows))

    def fold(
        self, tile: np.ndarray, prices: np.ndarray, first: int, picks: np.ndarray | None = None
    ) -> bool:
        """Take in the columns from ``first`` on, and return whether further tiles can matter.

        ``picks`` gives each row's position in ``tile``, where that holds other rows too.
        """
        tile = tile.view()
        tile.flags.writeable = False  # One compiled form serves the caller's matrix and ours.
        picks = self._in_order if picks is None else picks
        return fold_tile(self.buffers, self.lanes, 0, tile, picks, prices, first)

    def fold_arcs(
        self, indptr: np.ndarray, indices: np.ndarray, costs: np.ndarray, prices: np.ndarray
    ) -> None:
        """Take in the rows' entries of a CSR matrix."""
        _fold_arcs(self.buffers, indptr, indices, costs, prices)

    def finish(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return columns, costs and limits, with ``k`` slots for each row."""
        kept = self.buffers
        _finish(kept)
        listed = np.s_[:, : kept.k]
        return kept.cols[listed].copy(), kept.costs[listed].astype(float), kept.limits.astype(float)


@bare_kernel
def _ranked(values: np.ndarray, count: int, rank: int) -> float:
    """Return the value of that ``rank`` among ``count`` entries, padded with ``inf`` to lanes.

    It is the greatest value that has at most ``rank`` below it. Each pivot narrows the range in
    which it must lie, with no branch that the processor could mispredict.
    """
    low, high, skip = -np.inf, np.inf, 0
    for first in range(0, count, _LANES):
        own = load(values, first, _LANES)
        untried = bits_below(own, high) & ~bits_up_to(own, low)
        while untried:
            skip = (skip + _GOLDEN_LANES) % _LANES  # Sorted values must not be tried in order.
            pivot = values[unsigned(first + lowest_bit(untried >> skip << skip or untried))]
            below = _count_below(values, count, pivot)
            if below == rank:
                return pivot
            low, high = (low, pivot) if below > rank else (pivot, high)
            under, over = bits_below(own, pivot), ~bits_up_to(own, pivot)
            untried &= under if below > rank else over
    return low if _count_below(values, count, high) > rank else high


@step
def _count_below(values: np.ndarray, count: int, limit: float) -> int:
    below = 0
    for first in range(0, count, _LANES):
        below += bit_count(bits_below(load(values, first, _LANES), limit))
    return below


@bare_kernel
def _shrink(
    values: np.ndarray, costs: np.ndarray, cols: np.ndarray, count: int, k: int, tie: float
) -> float:
    """Move the ``k`` least of ``count`` entries to the front, and return the new limit."""
    for at in range(count, (count + _LANES - 1) // _LANES * _LANES):
        values[at] = np.inf
    cut = _ranked(values, count, k)
    ties, best, kept = k - _count_below(values, count, cut), cut, 0
    for at in range(count):
        value, to = values[at], unsigned(kept)
        values[to], costs[to], cols[to], best = value, costs[at], cols[at], min(best, value)
        tied = (value == cut) & (ties > 0)
        ties -= tied
        kept += (value < cut) | tied
    return cut - tie if cut - best <= tie else cut


@step
def _values(tile: np.ndarray, pick: int, prices: np.ndarray, at: int) -> Any:
    """Return a vector of the values in one row of a tile, from column ``at``."""
    costs = widen_like(load(tile, pick * tile.shape[1] + at, _LANES), prices)
    return costs + load(prices, at, _LANES)


@bare_kernel
def _lane_limit(
    tile: np.ndarray, pick: int, prices: np.ndarray, k: int, tie: float, lanes: np.ndarray
) -> float:
    """Return a limit that keeps a little more than ``k`` values of one row of a tile."""
    lows = _values(tile, pick, prices, signed(0))
    for at in range(_LANES, len(prices) - _LANES + 1, _LANES):
        lows = lesser(_values(tile, pick, prices, at), lows)
    store(lanes, 0, lows)
    lanes[0] = max(_ranked(lanes, signed(_LANES), k), least(lows) + tie)
    lanes[1] = np.inf
    return np.nextafter(lanes[0], lanes[1])


@step
def _own_start(row: int, width: int) -> int:
    """Return where a row starts to read ``width`` columns, so that rows meet ties in turn."""
    return (row * GOLDEN_PRIME & 0xFFFFFFFF) * width >> 32


@step
def _below_limit(
    tile: np.ndarray, pick: int, prices: np.ndarray, at: int, count: int, limit: float
) -> int:
    """Return one bit for each of ``count`` columns from ``at`` whose value is below ``limit``."""
    width = len(prices)
    if width < _LANES:
        hits = 0
        for j in range(count):
            hits |= int(tile[pick, at + j] + prices[at + j] < limit) << j
        return hits
    base = min(at, width - _LANES)
    hits = bits_below(_values(tile, pick, prices, base), limit)
    return hits if count == _LANES else (hits >> (at - base)) & ((1 << count) - 1)


@bare_kernel
def fold_tile(
    buffers: Buffers,
    lanes: np.ndarray,
    top: int,
    tile: np.ndarray,
    picks: np.ndarray,
    prices: np.ndarray,
    first: int,
) -> bool:
    """Offer the rows ``picks`` of ``tile`` to the buffers from ``top`` on. See ``Selection``."""
    rows, values, costs, cols, counts, limits, k, tie = buffers
    width, unfinished = len(prices), False
    by_lanes = width >= 2 * _LANES and k <= _MOST_BY_LANES * _LANES and tie < np.inf
    for r in range(top, top + len(picks)):
        pick, count, at, shrinks = picks[r - top], counts[r], 0, 0
        if limits[r] == np.inf:
            at = _own_start(rows[r], width)
            if by_lanes:
                limits[r], shrinks = _lane_limit(tile, pick, prices, k, tie, lanes), 2
        limit, end, left = limits[r], width, width
        while left > 0 and limit > -np.inf:
            # Few vectors hold a hit. Marking them first spares a hard branch for each of them.
            stride = min(-at % _LANES or _LANES * _LANES, end - at)
            marked = 1 << stride // _LANES if stride % _LANES else 0
            for bit in range(stride // _LANES):
                hits = bits_below(_values(tile, pick, prices, at + bit * _LANES), limit)
                marked |= int(hits != 0) << bit
            while marked:
                start = at + lowest_bit(marked) * _LANES
                marked &= marked - 1
                size = min(_LANES, at + stride - start)
                hits = _below_limit(tile, pick, prices, start, size, limit)
                while hits:
                    j, slot = unsigned(start + lowest_bit(hits)), unsigned(count)
                    hits &= hits - 1
                    values[r, slot], costs[r, slot] = tile[pick, j] + prices[j], tile[pick, j]
                    cols[r, slot] = first + signed(j)
                    count += 1
                if count > 2 * k:
                    lower = _shrink(values[r], costs[r], cols[r], count, k, tie)
                    count, shrinks = k, shrinks + 1
                    if by_lanes and shrinks == 2:  # This tile is far cheaper than those before it.
                        lower = min(lower, _lane_limit(tile, pick, prices, k, tie, lanes))
                    limits[r] = min(lower, limit)
                    limit = limits[r]
            at, left = at + stride, left - stride
            if at == width:
                at, end = 0, left
        counts[r] = count
        unfinished |= limit > -np.inf
    return unfinished


@bare_kernel
def _fold_arcs(
    buffers: Buffers,
    indptr: np.ndarray,
    indices: np.ndarray,
    entries: np.ndarray,
    prices: np.ndarray,
) -> None:
    rows, values, costs, cols, counts, limits, k, tie = buffers
    for r in range(len(rows)):
        first, end = indptr[rows[r]], indptr[rows[r] + 1]
        arc, count = first + _own_start(rows[r], end - first), 0
        for _ in range(end - first):
            value = entries[arc] + prices[indices[arc]]
            values[r, count], costs[r, count], cols[r, count] = value, entries[arc], indices[arc]
            count += value < limits[r]
            if count > 2 * k:
                limits[r] = min(limits[r], _shrink(values[r], costs[r], cols[r], count, k, tie))
                count = k
            arc = arc + 1 if arc + 1 < end else first
        counts[r] = count


@bare_kernel
def _finish(buffers: Buffers) -> None:
    _, values, costs, cols, counts, limits, k, _ = buffers
    for r in range(len(counts)):
        if counts[r] > k:
            limits[r] = min(limits[r], _shrink(values[r], costs[r], cols[r], counts[r], k, 0.0))
        for slot in range(counts[r], k):
            costs[r, slot], cols[r, slot] = np.inf, 0
