"""Picking each row's cheapest columns out of tiles of costs.

A row ranks columns by *value*, which is cost plus price. It keeps a buffer of the values below its
limit, and lowers the limit whenever the buffer fills. Everything dropped is at or above the limit,
so the last limit is a proved bound on every column that the row does not list.

Values within ``blur`` of a row's best count as ties. Each row meets the columns from a start of its
own and keeps the ties that it meets first, so that similar rows list different columns.
"""

import numpy as np

from matchless.runtime.kernel import kernel, signed, unsigned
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
_SCRAMBLE = 2654435761  # A prime near 2**32 divided by the golden ratio.


class Selection:
    """The buffers of a block of rows.

    Attributes:
        cols: After ``finish``, the first ``k`` entries of a row are its columns.
        costs: Their entries in the tiles; ``inf`` marks an empty place.
        limits: A value that no other column is below.
    """

    def __init__(self, rows: np.ndarray, k: int, blur: float, dtype: type) -> None:
        shape = (len(rows), (2 * k // _LANES + 2) * _LANES)
        self.rows, self.k, self.blur = rows, k, float(blur)
        self.values: np.ndarray = np.empty(shape, dtype)
        self.costs: np.ndarray = np.empty(shape, dtype)
        self.cols = np.empty(shape, np.int32)
        self.counts = np.zeros(len(rows), np.int64)
        self.limits: np.ndarray = np.full(len(rows), np.inf, dtype)
        self.buffers = (self.values, self.costs, self.cols, self.counts, self.limits)
        self._in_order = np.arange(len(rows))

    def fold(
        self, tile: np.ndarray, prices: np.ndarray, first: int, picks: np.ndarray | None = None
    ) -> bool:
        """Take in the columns from ``first`` on, and return whether further tiles can matter.

        ``picks`` gives each row's place in ``tile``, where that holds other rows too.
        """
        tile = tile.view()
        tile.flags.writeable = False  # One compiled form serves the caller's matrix and ours.
        picks = self._in_order if picks is None else picks
        return fold_tile(tile, picks, prices, first, self.rows, self.k, self.blur, *self.buffers)

    def fold_edges(
        self, indptr: np.ndarray, indices: np.ndarray, costs: np.ndarray, prices: np.ndarray
    ) -> None:
        """Take in the rows' entries of a CSR matrix."""
        _fold_edges(indptr, indices, costs, prices, self.rows, self.k, self.blur, *self.buffers)

    def finish(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return columns, costs and limits, with ``k`` places for each row."""
        _finish(self.k, *self.buffers)
        listed = np.s_[:, : self.k]
        return self.cols[listed].copy(), self.costs[listed].astype(float), self.limits.astype(float)


@kernel
def _ranked(values: np.ndarray, start: int, count: int, rank: int) -> float:
    """Return the value of that ``rank`` among ``count`` entries, padded with ``inf`` to lanes."""
    low, high = -np.inf, np.inf
    at, step = 0, _SCRAMBLE % count
    for _ in range(count):
        pivot = values[start + at]
        at = at + step if at + step < count else at + step - count
        if low < pivot < high:
            below = up_to = 0
            for first in range(start, start + count, _LANES):
                lanes = load(values, first, _LANES)
                below += bit_count(bits_below(lanes, pivot))
                up_to += bit_count(bits_up_to(lanes, pivot))
            if below > rank:
                high = pivot
            elif up_to <= rank:
                low = pivot
            else:
                return pivot
    return np.inf


@kernel
def _shrink(
    values: np.ndarray, costs: np.ndarray, cols: np.ndarray, count: int, k: int, blur: float
) -> float:
    """Move the ``k`` least of ``count`` entries to the front, and return the new limit."""
    for at in range(count, (count + _LANES - 1) // _LANES * _LANES):
        values[at] = np.inf
    cut = _ranked(values, 0, count, k)
    ties, best = k, cut
    for first in range(0, count, _LANES):
        lanes = load(values, first, _LANES)
        ties -= bit_count(bits_below(lanes, cut))
        best = min(best, least(lanes))
    kept = 0
    for at in range(count):
        value = values[at]
        values[kept], costs[kept], cols[kept] = value, costs[at], cols[at]
        tied = (value == cut) & (ties > 0)
        ties -= tied
        kept += (value < cut) | tied
    return cut - blur if cut - best <= blur else cut


@kernel
def _lane_limit(
    tile: np.ndarray, start: int, prices: np.ndarray, k: int, blur: float, lanes: np.ndarray
) -> float:
    """Return a limit that keeps a little more than ``k`` values of one row of a tile."""
    lows = widen_like(load(tile, start, _LANES), prices) + load(prices, 0, _LANES)
    for at in range(_LANES, len(prices) - _LANES + 1, _LANES):
        lows = lesser(
            widen_like(load(tile, start + at, _LANES), prices) + load(prices, at, _LANES), lows
        )
    store(lanes, 0, lows)
    lanes[0] = max(_ranked(lanes, 0, _LANES, k), least(lows) + blur)
    lanes[1] = np.inf
    return np.nextafter(lanes[0], lanes[1])


@kernel
def fold_tile(
    tile: np.ndarray,
    picks: np.ndarray,
    prices: np.ndarray,
    first: int,
    rows: np.ndarray,
    k: int,
    blur: float,
    values: np.ndarray,
    costs: np.ndarray,
    cols: np.ndarray,
    counts: np.ndarray,
    limits: np.ndarray,
) -> bool:
    width = tile.shape[1]
    lanes = np.empty(_LANES, values.dtype)
    laned = width >= 2 * _LANES and 4 * k <= 3 * _LANES and blur < np.inf
    hungry = False
    for r in range(len(rows)):
        pick, count, at, shrinks = picks[r], counts[r], 0, 0
        start = pick * width
        if limits[r] == np.inf:
            at = (rows[r] * _SCRAMBLE & 0xFFFFFFFF) * width >> 32
            if laned:
                limits[r], shrinks = _lane_limit(tile, start, prices, k, blur, lanes), 2
        limit, end, left = limits[r], width, width
        while left > 0 and limit > -np.inf:
            step = min(_LANES, end - at)
            if step == _LANES:
                hits = bits_below(
                    widen_like(load(tile, start + at, _LANES), prices) + load(prices, at, _LANES),
                    limit,
                )
            elif width >= _LANES:
                base = min(at, width - _LANES)
                near = widen_like(load(tile, start + base, _LANES), prices) + load(
                    prices, base, _LANES
                )
                hits = (bits_below(near, limit) >> (at - base)) & ((1 << step) - 1)
            else:
                hits = 0
                for j in range(step):
                    hits |= int(tile[pick, at + j] + prices[at + j] < limit) << j
            while hits:
                j = unsigned(at + lowest_bit(hits))
                hits &= hits - 1
                place = unsigned(count)
                values[r, place], costs[r, place] = tile[pick, j] + prices[j], tile[pick, j]
                cols[r, place] = first + signed(j)
                count += 1
            if count > 2 * k:
                lower = _shrink(values[r], costs[r], cols[r], count, k, blur)
                count, shrinks = k, shrinks + 1
                if laned and shrinks == 2:  # This tile is far cheaper than those before it.
                    lower = min(lower, _lane_limit(tile, start, prices, k, blur, lanes))
                limits[r] = min(lower, limit)
                limit = limits[r]
            at, left = at + step, left - step
            if at == width:
                at, end = 0, left
        counts[r] = count
        hungry |= limit > -np.inf
    return hungry


@kernel
def _fold_edges(
    indptr: np.ndarray,
    indices: np.ndarray,
    entries: np.ndarray,
    prices: np.ndarray,
    rows: np.ndarray,
    k: int,
    blur: float,
    values: np.ndarray,
    costs: np.ndarray,
    cols: np.ndarray,
    counts: np.ndarray,
    limits: np.ndarray,
) -> None:
    for r in range(len(rows)):
        first, end = indptr[rows[r]], indptr[rows[r] + 1]
        edge = first + ((rows[r] * _SCRAMBLE & 0xFFFFFFFF) * (end - first) >> 32)
        count = 0
        for _ in range(end - first):
            value = entries[edge] + prices[indices[edge]]
            values[r, count], costs[r, count], cols[r, count] = value, entries[edge], indices[edge]
            count += value < limits[r]
            if count > 2 * k:
                limits[r] = min(limits[r], _shrink(values[r], costs[r], cols[r], count, k, blur))
                count = k
            edge = edge + 1 if edge + 1 < end else first
        counts[r] = count


@kernel
def _finish(
    k: int,
    values: np.ndarray,
    costs: np.ndarray,
    cols: np.ndarray,
    counts: np.ndarray,
    limits: np.ndarray,
) -> None:
    for r in range(len(counts)):
        if counts[r] > k:
            limits[r] = min(limits[r], _shrink(values[r], costs[r], cols[r], counts[r], k, 0.0))
        for place in range(counts[r], k):
            costs[r, place], cols[r, place] = np.inf, 0
