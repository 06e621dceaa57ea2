"""The scan of vectors by matrix products in low precision, whose tiles hold lower bounds.

``expansion`` gives the operands and proves the margin.
"""

import math
from typing import NamedTuple

import numpy as np

from matchless.costs.distances import CITYBLOCK, EUCLIDEAN, Geometry
from matchless.costs.scans.expansion import Rounded, aligned_empty
from matchless.costs.scans.selection import Buffers, Selection, fold_tile
from matchless.costs.scans.tiles import scan_blocks
from matchless.runtime.kernel import bare_kernel, step
from matchless.runtime.rounding import ROUNDOFF, sampled_median
from matchless.runtime.run import Run
from matchless.runtime.simd import full_panel, lesser, load_panel, multiply_add, store, widen_like
from matchless.runtime.threads import spans

# These were set on the `vectors` and `wide` benchmarks, with AVX-512 and with AVX2.
_BLOCK_ROWS = 256  # Each panel is read from memory once for this many rows.
# Six rows of sums would fill the registers, but the compiler then keeps some of them in memory.
_REGISTER_ROWS = 4
_TILE_BYTES = 2**18  # A tile stays in a core's own cache.
# Selection is quickest from a wide tile. The longer the vectors, the more rows a tile needs
# instead, to repay fetching its panels.
_FEWEST_ROWS, _MOST_ROWS, _WORDS_PER_ROW = 8, 64, 4
_TERMS_PER_CALL = 2**23  # For each row, so that one call takes some tens of milliseconds.
_ONES = 0x10001  # Two int16 that are both one.


class Factors(NamedTuple):
    """The two sides of the product.

    Attributes:
        x, panels, row_scales, col_scales: As in ``Rounded``.
        start: What each sum starts from, which is the negative of the margin.
        one: Under cityblock distance, a lane that multiplies by one. Otherwise zero.
    """

    x: np.ndarray
    panels: np.ndarray
    row_scales: np.ndarray
    col_scales: np.ndarray
    start: float
    one: float


class Completion(NamedTuple):
    """What turns products into costs. The arrays that a scan does not need are empty.

    Attributes:
        row_terms, col_terms: The members' own terms.
        limit_and_root: The largest cost allowed, and the factor of its root or zero.
        left, right, widths: The calipers, in float64.
    """

    row_terms: np.ndarray
    col_terms: np.ndarray
    limit_and_root: np.ndarray
    left: np.ndarray
    right: np.ndarray
    widths: np.ndarray


class ProductScan:
    """Candidate columns from products in ``dtype``. Their costs are left to the caller."""

    def __init__(self, geometry: Geometry, dtype: type, run: Run) -> None:
        self.formula, self.calipers = geometry.formula, geometry.calipers
        self.rounded = rounded = Rounded(geometry, dtype, run)
        rows, cols, lane = rounded.rows, rounded.cols, rounded.rows.vectors.dtype.type
        one = (_ONES if dtype is np.int16 else 1) * (self.formula.kind == CITYBLOCK)
        self.factors = Factors(
            rows.vectors, cols.vectors, rows.scales, cols.scales, lane(-rounded.margin), lane(one)
        )

    def _lowered(self, values: np.ndarray) -> np.ndarray:
        """Return ``values`` in low precision, lowered by more than a few additions can add."""
        finite = np.minimum(values, self.rounded.largest)
        lowered = finite - 2 * self.rounded.eps * np.abs(finite)
        return np.where(values == np.inf, np.inf, lowered).astype(self.rounded.floats)

    def _completion(self, root: float) -> Completion:
        """Return the terms, for a scan whose root or limit needs the costs themselves."""
        rounded, limit, largest = self.rounded, self.formula.limit, self.rounded.largest
        if not root and limit == np.inf:
            none: np.ndarray = np.empty(0, rounded.floats)
            return Completion(none, none, none, *self.calipers)
        limit = (limit * abs(limit) if root else limit) / rounded.unit
        limit = -self._lowered(np.array([min(max(-limit, -largest), largest)]))[0]
        limit_and_root = np.array([limit, root * (1 - root * 2 * rounded.eps)], rounded.floats)
        terms = self._lowered(rounded.rows.terms), self._lowered(rounded.cols.terms)
        return Completion(*terms, limit_and_root, *self.calipers)

    def _tile_shape(self) -> tuple[int, int]:
        """Return the rows and the panels of a tile, so that all tiles are about equally wide."""
        count, words, width = self.factors.panels.shape
        height = min(max(words // _WORDS_PER_ROW, _FEWEST_ROWS), _MOST_ROWS)
        height -= height % _REGISTER_ROWS
        tiles = -(-count * width * height * self.factors.row_scales.itemsize // _TILE_BYTES)
        return height, -(-count // tiles)

    def scan(
        self, rows: np.ndarray, prices: np.ndarray, k: int, run: Run, tie: float
    ) -> tuple[np.ndarray, ...] | None:
        """Return columns, rough costs and bounds, or ``None`` if the numbers do not fit."""
        rounded, floats = self.rounded, self.rounded.floats
        if not rounded.fits:
            return None
        root = self.formula.factor if self.formula.kind == EUCLIDEAN else 0.0
        unit, completion = math.sqrt(rounded.unit) if root else rounded.unit, self._completion(root)
        needs_costs = len(completion.limit_and_root)
        with np.errstate(over="ignore"):
            scaled = np.where(prices < np.inf, np.minimum(prices / unit, 1e300), np.inf)
        if not needs_costs:  # The column's term and its price often cancel: add them in float64.
            scaled = scaled + rounded.cols.terms - ROUNDOFF / 2 * np.minimum(np.abs(scaled), 1e300)
        centre = sampled_median(scaled)
        scaled -= centre
        if scaled.min() < -rounded.largest:
            return None
        (count, words, width), (height, per_tile) = self.factors.panels.shape, self._tile_shape()
        padded = aligned_empty((count * width,), floats)
        padded[: len(prices)], padded[len(prices) :] = self._lowered(scaled), np.inf
        tiles_per_call = max(_TERMS_PER_CALL // (per_tile * width * (words + 16)), 1)
        stretches, picks = spans(count, per_tile * tiles_per_call), np.arange(height)

        def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
            selection = Selection(block, k, tie / unit, floats)
            tile = aligned_empty((height, per_tile * width), floats)
            state = (self.factors, completion, padded, selection.buffers, selection.lanes)
            turn = int(block[0]) % len(stretches)
            for stretch in stretches[turn:] + stretches[:turn]:
                run.check()
                if not _fold_products(*state, tile, picks, stretch.start, stretch.stop):
                    break
            return selection.finish()

        cols, rough, limits = scan_blocks(scan, rows, _BLOCK_ROWS, run)
        offsets = centre + (0.0 if needs_costs else rounded.rows.terms[rows])
        margins = ROUNDOFF * (
            np.abs(offsets) + abs(centre) + np.abs(np.nan_to_num(limits, posinf=0))
        )
        return cols, rough, (limits + offsets - margins) * unit

    def lower_bounds(self, run: Run) -> np.ndarray | None:
        """Return a matrix that no cost is below, or ``None`` if the numbers do not fit."""
        rounded, formula = self.rounded, self.formula
        if not rounded.fits:
            return None
        row_terms, col_terms = (
            (terms - ROUNDOFF * np.abs(terms)) * rounded.unit
            for terms in (rounded.rows.terms, rounded.cols.terms)
        )
        n, m = len(row_terms), len(col_terms)
        matrix, (count, _, width) = np.empty((n, m)), self.factors.panels.shape
        per_tile = max(_TILE_BYTES // _MOST_ROWS // rounded.cols.scales[:width].nbytes, 1)

        def fill(rows: slice) -> None:
            members = np.arange(rows.start, rows.stop)
            tile = aligned_empty((_MOST_ROWS, per_tile * width), rounded.floats)
            for panels in spans(count, per_tile):
                run.check()
                _multiply(self.factors, members, panels.start, panels.stop, tile)
                cols = np.s_[panels.start * width : panels.stop * width]
                block = matrix[rows, cols]
                np.multiply(tile[: len(members), : block.shape[1]], np.float64(rounded.unit), block)
                block += row_terms[rows, None]
                block += col_terms[cols]
                if formula.kind == EUCLIDEAN:
                    np.sqrt(np.maximum(block * formula.factor, 0), block)
                    block *= formula.factor * (1 - formula.factor * ROUNDOFF)

        run.map(fill, spans(n, _MOST_ROWS))
        return matrix


@bare_kernel
def _multiply(factors: Factors, rows: np.ndarray, first: int, end: int, tile: np.ndarray) -> None:
    """Fill ``tile`` with the products of ``rows`` and the panels from ``first`` to ``end``.

    The sums of four rows stay in registers. Unlike BLAS, this stays quick in few dimensions.
    """
    x, panels, row_scales, col_scales, start, one = factors
    _, words, width = panels.shape
    stride, last = tile.shape[1], len(rows) - 1
    for panel in range(first, end):
        for r in range(0, len(rows), _REGISTER_ROWS):
            i0, i1 = rows[r], rows[min(r + 1, last)]
            i2, i3 = rows[min(r + 2, last)], rows[min(r + 3, last)]
            s0 = s1 = s2 = s3 = full_panel(panels, start)
            if one:
                for a in range(words):
                    y = load_panel(panels, (panel * words + a) * width)
                    s0 = multiply_add(lesser(y, x[i0, a]), one, s0)
                    s1 = multiply_add(lesser(y, x[i1, a]), one, s1)
                    s2 = multiply_add(lesser(y, x[i2, a]), one, s2)
                    s3 = multiply_add(lesser(y, x[i3, a]), one, s3)
            else:
                for a in range(words):
                    y = load_panel(panels, (panel * words + a) * width)
                    s0, s1 = multiply_add(y, x[i0, a], s0), multiply_add(y, x[i1, a], s1)
                    s2, s3 = multiply_add(y, x[i2, a], s2), multiply_add(y, x[i3, a], s3)
            at, scales = r * stride + (panel - first) * width, load_panel(col_scales, panel * width)
            store(tile, at, widen_like(s0, tile) * scales * row_scales[i0])
            store(tile, at + stride, widen_like(s1, tile) * scales * row_scales[i1])
            store(tile, at + 2 * stride, widen_like(s2, tile) * scales * row_scales[i2])
            store(tile, at + 3 * stride, widen_like(s3, tile) * scales * row_scales[i3])


@step
def _complete(completion: Completion, rows: np.ndarray, first: int, tile: np.ndarray) -> None:
    """Complete the costs in ``tile``, forbid those over a limit, and take signed roots if asked."""
    row_terms, col_terms, limit_and_root, left, right, widths = completion
    count = min(tile.shape[1], right.shape[1] - first)
    for r in range(len(rows)):
        if len(limit_and_root):
            limit, root, own = limit_and_root[0], limit_and_root[1], row_terms[rows[r]]
            zero = root - root
            for j in range(count):
                cost = tile[r, j] + own + col_terms[np.uint64(first + j)]
                if root:
                    square = cost if root > 0 else -cost
                    rooted = root * np.sqrt(square if square > zero else zero)
                    tile[r, j] = np.inf if cost > limit else rooted
                else:
                    tile[r, j] = np.inf if cost > limit else cost
        for c in range(len(widths)):
            value, width = left[c, rows[r]], widths[c]
            for j in range(count):
                apart = abs(value - right[c, np.uint64(first + j)]) > width
                tile[r, j] = np.inf if apart else tile[r, j]


@bare_kernel
def _fold_products(
    factors: Factors,
    completion: Completion,
    prices: np.ndarray,
    buffers: Buffers,
    lanes: np.ndarray,
    tile: np.ndarray,
    picks: np.ndarray,
    first: int,
    end: int,
) -> bool:
    """Select from the panels ``first`` to ``end``, and return whether further ones can matter."""
    width, rows = factors.panels.shape[2], buffers.rows
    height, per_tile = len(tile), tile.shape[1] // width
    tiles, unfinished = (end - first + per_tile - 1) // per_tile, True
    for turn in range(tiles):
        panel = first + (turn + rows[0]) % tiles * per_tile
        stop, unfinished = min(panel + per_tile, end), False
        own_prices = prices[panel * width : stop * width]
        for top in range(0, len(rows), height):
            part = rows[top : top + height]
            _multiply(factors, part, panel, stop, tile)
            _complete(completion, part, panel * width, tile)
            own = picks[: len(part)]
            unfinished |= fold_tile(buffers, lanes, top, tile, own, own_prices, panel * width)
        if not unfinished:
            break
    return unfinished
