"""The scan of vectors by matrix products, in low precision and with a proved margin.

About centres ``a`` and ``b``, a squared distance or an inner product is a term of the row, plus a
term of the column, plus a multiple of ``(x - a)·(y - b)``. In a format of precision ``eps`` that
last product is wrong by at most ``(d + 4) eps |x - a| |y - b|`` in any order of summation, and
``2 |x| |y| <= |x|² + |y|²`` splits this limit between the two terms. So every tile holds lower
bounds, and one far outlier widens its own margin only.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from matchless.costs.distances import DOT, EUCLIDEAN, Calipers, Formula, Geometry, forbid_apart
from matchless.costs.scans.selection import Buffers, Selection, fold_tile
from matchless.costs.scans.tiles import TILE_ENTRIES, scan_blocks
from matchless.runtime.kernel import kernel
from matchless.runtime.rounding import ROUNDOFF, sampled_median
from matchless.runtime.run import Run
from matchless.runtime.simd import PANEL_BYTES, load_panel, multiply_add, store
from matchless.runtime.threads import spans

# These were set on the `vectors` benchmark.
_TILE_COLUMNS = 2048  # A few rows of such a tile stay in the first-level cache.
_BLOCK_ROWS = 240  # Each panel is read from memory once for this many rows.
_REGISTER_ROWS = 6  # This many rows of sums, and one panel, fill the vector registers.
_WIDE = 32  # Above this many dimensions, a tile has more rows, since panels cost more to fetch.
_TERMS_PER_CALL = 2**21  # For each row, so that one call takes some tens of milliseconds.
_CENTRE_SAMPLE = 128


class Expansion(NamedTuple):
    """One side of the expanded cost. ``vectors`` and ``sizes`` are scaled to be near one."""

    vectors: Any
    terms: Any
    sizes: Any


class Centring(NamedTuple):
    """The centres of the two sides, and powers of two near their typical distances from them."""

    centres: tuple[np.ndarray, np.ndarray]
    scales: tuple[float, float]

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "Centring":
        centres, scales = [], []
        for points in (x, y):
            sample = points[:: max(len(points) // _CENTRE_SAMPLE, 1)].astype(float)
            centres.append(np.sort(sample, axis=0)[len(sample) // 2])
            lengths = np.sort(np.linalg.norm(sample - centres[-1], axis=1))
            typical = lengths[len(sample) // 2] or lengths[-1] or 1.0
            scales.append(2.0 ** math.frexp(typical)[1])
        return cls((centres[0], centres[1]), (scales[0], scales[1]))

    def unit(self, formula: Formula) -> float:
        """Return the cost, or squared cost under a root, that 1 stands for in a product."""
        return (
            self.scales[0]
            * self.scales[1]
            * abs(formula.factor)
            * (1 if formula.kind == DOT else 2)
        )

    def expand(
        self, points: Any, side: int, formula: Formula, centres: Any, einsum: Any
    ) -> Expansion:
        """Expand ``points`` in NumPy or torch, with float64 ``centres`` and its ``einsum``."""
        a, b = centres
        moved = points - centres[side]
        squares = einsum("ij,ij->i", moved, moved)
        if formula.kind == DOT:
            pull, fixed, own = centres[1 - side], a * b * (1 - side), 0 * squares
        else:
            pull, fixed, own = (a - b) * (2 - 4 * side), (a - b) ** 2 * (1 - side), squares
        terms = formula.factor * (own + einsum("ij,j->i", moved, pull) + fixed.sum())
        rounding = own + squares**0.5 * (pull * pull).sum() ** 0.5 + abs(fixed).sum()
        terms = terms - abs(formula.factor) * (points.shape[1] + 8) * 2.0**-52 * rounding
        sign = (
            1
            if side
            else math.copysign(1, formula.factor if formula.kind == DOT else -formula.factor)
        )
        scale = self.scales[side]
        return Expansion(
            moved * (sign / scale), terms / self.unit(formula), squares / scale / scale
        )


class Operands(NamedTuple):
    """What the kernel needs to make tiles of values, all in low precision.

    Attributes:
        x, panels: The two sides of the product.
        row_terms, col_terms: What completes a product to a cost, where the cost itself is needed.
        limit_and_root: Then also the largest cost allowed, and the factor of its root or zero.
        calipers: The calipers, in float64.
        prices: The prices, padded to whole panels. Otherwise they include the columns' terms.
    """

    x: np.ndarray
    panels: np.ndarray
    row_terms: np.ndarray
    col_terms: np.ndarray
    limit_and_root: np.ndarray
    calipers: Calipers
    prices: np.ndarray


class ProductScan:
    """Candidate columns from products in ``dtype``. Their costs are left to the caller."""

    def __init__(self, geometry: Geometry, dtype: type, run: Run) -> None:
        x, y, formula, calipers = geometry
        self.formula, self.calipers, self.dtype = formula, calipers, dtype
        self.eps = float(np.finfo(dtype).eps)
        centring = Centring.of(x, y)
        self.unit = centring.unit(formula)
        with np.errstate(over="ignore", invalid="ignore"):
            self.left, self.right = (self._side(p, s, centring, run) for s, p in enumerate((x, y)))
        self.largest = float(np.finfo(dtype).max) / 16
        self.fits = all(
            np.abs(side.terms).max() < self.largest and side.sizes.max() < self.largest
            for side in (self.left, self.right)
        )

        # Columns are stored in panels, each with one coordinate of all its members side by side.
        (m, d), width = y.shape, PANEL_BYTES // np.dtype(dtype).itemsize
        size = -(-m // width) * d * width
        memory: np.ndarray = np.zeros(size + 64, dtype)
        self.panels = memory[-memory.ctypes.data % 64 // memory.itemsize :][:size].reshape(
            -1, d, width
        )
        _pack(self.right.vectors, self.panels)
        self.right = self.right._replace(vectors=None)

    def _side(self, points: np.ndarray, side: int, centring: Centring, run: Run) -> Expansion:
        n, d = points.shape
        expansion = Expansion(np.empty((n, d), self.dtype), np.empty(n), np.empty(n))

        def expand(span: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                part = centring.expand(
                    points[span], side, self.formula, centring.centres, np.einsum
                )
                for array, values in zip(expansion, part, strict=True):
                    array[span] = values

        run.map(expand, spans(n, max(TILE_ENTRIES // d, 1)))
        # `eps` is twice the unit roundoff. The last term allows for underflow.
        margins = (d + 8) * self.eps / 4 * 1.01 * expansion.sizes + d * 2.0**-100
        return expansion._replace(terms=expansion.terms - margins)

    def _lowered(self, values: np.ndarray) -> np.ndarray:
        """Return ``values`` in low precision, lowered by more than a few additions can add."""
        finite = np.minimum(values, self.largest)
        lowered = finite - 2 * self.eps * np.abs(finite)
        return np.where(values == np.inf, np.inf, lowered).astype(self.dtype)

    def scan(
        self, rows: np.ndarray, prices: np.ndarray, k: int, run: Run, tie: float
    ) -> tuple[np.ndarray, ...] | None:
        """Return columns, rough costs and bounds, or ``None`` if the numbers do not fit."""
        left, right, formula = self.left, self.right, self.formula
        root = formula.factor if formula.kind == EUCLIDEAN else 0.0
        unit = math.sqrt(self.unit) if root else self.unit
        needs_costs = bool(root) or formula.limit < np.inf
        with np.errstate(over="ignore"):
            scaled = np.where(prices < np.inf, np.minimum(prices / unit, 1e300), np.inf)
        if not needs_costs:  # The column's term and its price often cancel: add them in float64.
            scaled = scaled + right.terms - ROUNDOFF / 2 * np.minimum(np.abs(scaled), 1e300)
        centre = sampled_median(scaled)
        scaled -= centre
        if not self.fits or scaled.min() < -self.largest:
            return None
        row_terms = col_terms = limit_and_root = self._lowered(np.empty(0))
        if needs_costs:
            row_terms, col_terms = self._lowered(left.terms), self._lowered(right.terms)
            limit = (formula.limit * abs(formula.limit) if root else formula.limit) / self.unit
            limit = -self._lowered(np.array([min(max(-limit, -self.largest), self.largest)]))[0]
            limit_and_root = np.array([limit, root * (1 - root * 2 * self.eps)], self.dtype)
        count, d, width = self.panels.shape
        padded: np.ndarray = np.full(count * width, np.inf, self.dtype)
        padded[: len(prices)] = self._lowered(scaled)
        terms = (row_terms, col_terms, limit_and_root)
        operands = Operands(left.vectors, self.panels, *terms, self.calipers, padded)
        tiles_per_call = max(_TERMS_PER_CALL // _TILE_COLUMNS // (d + 16), 1)
        stretches = spans(count, _TILE_COLUMNS // width * tiles_per_call)

        def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
            selection = Selection(block, k, tie / unit, self.dtype)
            state = (operands, selection.buffers, selection.lanes)
            turn = int(block[0]) % len(stretches)
            for stretch in stretches[turn:] + stretches[:turn]:
                run.check()
                if not _fold_products(*state, stretch.start, stretch.stop):
                    break
            return selection.finish()

        cols, rough, limits = scan_blocks(scan, rows, _BLOCK_ROWS, run)
        offsets = centre + (0.0 if needs_costs else left.terms[rows])
        margins = ROUNDOFF * (
            np.abs(offsets) + abs(centre) + np.abs(np.nan_to_num(limits, posinf=0))
        )
        return cols, rough, (limits + offsets - margins) * unit


@kernel
def _pack(vectors: np.ndarray, panels: np.ndarray) -> None:
    width = panels.shape[2]
    for j in range(len(vectors)):
        for a in range(vectors.shape[1]):
            panels[j // width, a, j % width] = vectors[j, a]


@kernel
def _multiply(
    x: np.ndarray, rows: np.ndarray, panels: np.ndarray, first: int, tile: np.ndarray
) -> None:
    """Fill ``tile`` with the products of ``rows`` and the panels from ``first`` on.

    Six rows at a time stay in registers. Unlike BLAS, this stays quick in few dimensions.
    """
    _, d, width = panels.shape
    stride, last = tile.shape[1], len(rows) - 1
    for panel in range(stride // width):
        start = (first + panel) * d * width
        for r in range(0, len(rows), _REGISTER_ROWS):
            i0, i1, i2 = rows[r], rows[min(r + 1, last)], rows[min(r + 2, last)]
            i3, i4, i5 = rows[min(r + 3, last)], rows[min(r + 4, last)], rows[min(r + 5, last)]
            y = load_panel(panels, start)
            s0, s1, s2 = y * x[i0, 0], y * x[i1, 0], y * x[i2, 0]
            s3, s4, s5 = y * x[i3, 0], y * x[i4, 0], y * x[i5, 0]
            for a in range(1, d):
                y = load_panel(panels, start + a * width)
                s0, s1 = multiply_add(y, x[i0, a], s0), multiply_add(y, x[i1, a], s1)
                s2, s3 = multiply_add(y, x[i2, a], s2), multiply_add(y, x[i3, a], s3)
                s4, s5 = multiply_add(y, x[i4, a], s4), multiply_add(y, x[i5, a], s5)
            at = r * stride + panel * width
            store(tile, at, s0)
            store(tile, at + stride, s1)
            store(tile, at + 2 * stride, s2)
            store(tile, at + 3 * stride, s3)
            store(tile, at + 4 * stride, s4)
            store(tile, at + 5 * stride, s5)


@kernel
def _fold_products(
    operands: Operands, buffers: Buffers, lanes: np.ndarray, first: int, end: int
) -> bool:
    """Select from the panels ``first`` to ``end``, and return whether further ones can matter."""
    x, panels, row_terms, col_terms, limit_and_root, (left, right, widths), prices = operands
    width, rows = panels.shape[2], buffers.rows
    per_tile, height = _TILE_COLUMNS // width, _REGISTER_ROWS * (1 if x.shape[1] <= _WIDE else 4)
    memory, picks = np.empty(height * _TILE_COLUMNS + 64, x.dtype), np.arange(height)
    memory = memory[-memory.ctypes.data % 64 // memory.itemsize :]  # It starts on a cache line.
    tiles, unfinished = (end - first + per_tile - 1) // per_tile, True
    for turn in range(tiles):
        panel = first + (turn + rows[0]) % tiles * per_tile
        start, stop, unfinished = panel * width, min(panel + per_tile, end) * width, False
        tile = memory[: height * (stop - start)].reshape(height, stop - start)
        for top in range(0, len(rows), height):
            part = rows[top : top + height]
            _multiply(x, part, panels, panel, tile)
            if len(limit_and_root):
                _complete(tile, row_terms, col_terms[start:stop], limit_and_root, part)
            for c in range(len(widths)):
                forbid_apart(tile, left[c][part], right[c, start:stop], widths[c])
            own = picks[: len(part)]
            unfinished |= fold_tile(buffers, lanes, top, tile, own, prices[start:stop], start)
        if not unfinished:
            break
    return unfinished


@kernel
def _complete(
    tile: np.ndarray,
    row_terms: np.ndarray,
    col_terms: np.ndarray,
    limit_and_root: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Complete the costs in ``tile``, forbid those over a limit, and take signed roots if asked."""
    limit, root = limit_and_root[0], limit_and_root[1]
    zero = root - root
    for i in range(len(rows)):
        own = row_terms[rows[i]]
        for j in range(len(col_terms)):
            cost = tile[i, j] + own + col_terms[j]
            if root:
                square = cost if root > 0 else -cost
                rooted = root * np.sqrt(square if square > zero else zero)
                tile[i, j] = np.inf if cost > limit else rooted
            else:
                tile[i, j] = np.inf if cost > limit else cost
