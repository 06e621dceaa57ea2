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

from matchless.costs.base import scan_blocks
from matchless.costs.distances import DOT, ROOT, Calipers, Rule, forbid_apart
from matchless.costs.selection import Selection, fold_tile
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run
from matchless.runtime.simd import PANEL_BYTES, load_panel, multiply_add, store
from matchless.runtime.threads import spans

_TILE_COLUMNS = 2048


class Side(NamedTuple):
    """One side of the expansion. ``vectors`` and ``sizes`` are scaled to be near one."""

    vectors: Any
    terms: Any
    sizes: Any


class Frame(NamedTuple):
    """The centres of the two sides, and powers of two near their typical distances from them."""

    centres: tuple[np.ndarray, np.ndarray]
    scales: tuple[float, float]

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "Frame":
        centres, scales = [], []
        for points in (x, y):
            sample = points[:: max(len(points) // 128, 1)].astype(float)
            centres.append(np.sort(sample, axis=0)[len(sample) // 2])
            lengths = np.sort(np.linalg.norm(sample - centres[-1], axis=1))
            typical = lengths[len(sample) // 2] or lengths[-1] or 1.0
            scales.append(2.0 ** math.frexp(typical)[1])
        return cls((centres[0], centres[1]), (scales[0], scales[1]))

    def unit(self, rule: Rule) -> float:
        """Return the cost, or squared cost under a root, that 1 stands for in a product."""
        return self.scales[0] * self.scales[1] * abs(rule.factor) * (1 if rule.kind == DOT else 2)

    def expand(self, points: Any, side: int, rule: Rule, centres: Any, einsum: Any) -> Side:
        """Expand ``points`` in NumPy or torch, with float64 ``centres`` and its ``einsum``."""
        a, b = centres
        moved = points - centres[side]
        squares = einsum("ij,ij->i", moved, moved)
        if rule.kind == DOT:
            pull, fixed, own = centres[1 - side], a * b * (1 - side), 0 * squares
        else:
            pull, fixed, own = (a - b) * (2 - 4 * side), (a - b) ** 2 * (1 - side), squares
        terms = rule.factor * (own + einsum("ij,j->i", moved, pull) + fixed.sum())
        rounding = own + squares**0.5 * (pull * pull).sum() ** 0.5 + abs(fixed).sum()
        terms = terms - abs(rule.factor) * (points.shape[1] + 8) * 2.0**-52 * rounding
        sign = 1 if side else math.copysign(1, rule.factor if rule.kind == DOT else -rule.factor)
        scale = self.scales[side]
        return Side(moved * (sign / scale), terms / self.unit(rule), squares / scale / scale)


class ProductScan:
    """Candidate columns from products in ``dtype``. Their costs are left to the caller."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, rule: Rule, calipers: Calipers, dtype: type, run: Run
    ) -> None:
        self.rule, self.calipers, self.dtype = rule, calipers, dtype
        self.eps = float(np.finfo(dtype).eps)
        frame = Frame.of(x, y)
        self.unit = frame.unit(rule)
        with np.errstate(over="ignore", invalid="ignore"):
            self.left, self.right = (self._side(p, s, frame, run) for s, p in enumerate((x, y)))
        self.room = float(np.finfo(dtype).max) / 16
        self.fits = all(
            np.abs(side.terms).max() < self.room and side.sizes.max() < self.room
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

    def _side(self, points: np.ndarray, side: int, frame: Frame, run: Run) -> Side:
        n, d = points.shape
        whole = Side(np.empty((n, d), self.dtype), np.empty(n), np.empty(n))

        def expand(span: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                part = frame.expand(points[span], side, self.rule, frame.centres, np.einsum)
                for array, values in zip(whole, part, strict=True):
                    array[span] = values

        run.map(expand, spans(n, max(2**16 // d, 1)))
        # `eps` is twice the unit roundoff. The last term allows for underflow.
        margins = (d + 8) * self.eps / 4 * 1.01 * whole.sizes + d * 2.0**-100
        return whole._replace(terms=whole.terms - margins)

    def _lowered(self, values: np.ndarray) -> np.ndarray:
        """Return ``values`` in low precision, lowered by more than a few additions can add."""
        finite = np.minimum(values, self.room)
        lowered = finite - 2 * self.eps * np.abs(finite)
        return np.where(values == np.inf, np.inf, lowered).astype(self.dtype)

    def scan(
        self, rows: np.ndarray, prices: np.ndarray, k: int, run: Run, blur: float
    ) -> tuple[np.ndarray, ...] | None:
        """Return columns, rough costs and bounds, or ``None`` if the numbers do not fit."""
        left, right, rule = self.left, self.right, self.rule
        root = rule.factor if rule.kind == ROOT else 0.0
        unit = math.sqrt(self.unit) if root else self.unit
        shaped = bool(root) or rule.limit < np.inf
        with np.errstate(over="ignore"):
            charges = np.where(prices < np.inf, np.minimum(prices / unit, 1e300), np.inf)
        if not shaped:  # The column's term and its price often cancel: add them in float64.
            charges = charges + right.terms - 2.0**-51 * np.minimum(np.abs(charges), 1e300)
        centre = middle(charges)
        charges -= centre
        if not self.fits or charges.min() < -self.room:
            return None
        row_terms = col_terms = numbers = self._lowered(np.empty(0))
        if shaped:
            row_terms, col_terms = self._lowered(left.terms), self._lowered(right.terms)
            limit = (rule.limit * abs(rule.limit) if root else rule.limit) / self.unit
            limit = -self._lowered(np.array([min(max(-limit, -self.room), self.room)]))[0]
            numbers = np.array([limit, root * (1 - root * 2 * self.eps)], self.dtype)
        count, d, width = self.panels.shape
        padded: np.ndarray = np.full(count * width, np.inf, self.dtype)
        padded[: len(prices)] = self._lowered(charges)
        sides = (left.vectors, self.panels, row_terms, col_terms, numbers, *self.calipers, padded)
        stretches = spans(count, _TILE_COLUMNS // width * max(2**13 // (d + 16) // 8, 1))

        def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
            selection = Selection(block, k, blur / unit, self.dtype)
            state = (block, k, selection.blur, *selection.buffers)
            turn = int(block[0]) % len(stretches)
            for stretch in stretches[turn:] + stretches[:turn]:
                run.check()
                if not _fold_products(*sides, stretch.start, stretch.stop, *state):
                    break
            return selection.finish()

        cols, rough, limits = scan_blocks(scan, rows, 240, run)
        offsets = centre + (0.0 if shaped else left.terms[rows])
        slips = 2.0**-50 * (np.abs(offsets) + abs(centre) + np.abs(np.nan_to_num(limits, posinf=0)))
        return cols, rough, (limits + offsets - slips) * unit


def middle(values: np.ndarray) -> float:
    """Return about the median of the finite ``values``, or zero if there are none."""
    sample = values[:: max(len(values) // 256, 1)]
    sample = np.sort(sample[np.isfinite(sample)])
    return float(sample[len(sample) // 2]) if len(sample) else 0.0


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
        for r in range(0, len(rows), 6):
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
    x: np.ndarray,
    panels: np.ndarray,
    row_terms: np.ndarray,
    col_terms: np.ndarray,
    numbers: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    widths: np.ndarray,
    prices: np.ndarray,
    first: int,
    end: int,
    rows: np.ndarray,
    k: int,
    blur: float,
    values: np.ndarray,
    costs: np.ndarray,
    cols: np.ndarray,
    counts: np.ndarray,
    limits: np.ndarray,
) -> bool:
    """Select from the panels ``first`` to ``end``, and return whether further ones can matter."""
    width = panels.shape[2]
    step, height = _TILE_COLUMNS // width, 6 if x.shape[1] <= 32 else 24
    memory, picks = np.empty(height * _TILE_COLUMNS + 64, x.dtype), np.arange(height)
    memory = memory[-memory.ctypes.data % 64 // memory.itemsize :]
    tiles, hungry = (end - first + step - 1) // step, True
    for turn in range(tiles):
        panel = first + (turn + rows[0]) % tiles * step
        start, stop, hungry = panel * width, min(panel + step, end) * width, False
        tile = memory[: height * (stop - start)].reshape(height, stop - start)
        for top in range(0, len(rows), height):
            part = slice(top, top + height)
            _multiply(x, rows[part], panels, panel, tile)
            if len(numbers):
                _shape(tile, row_terms, col_terms[start:stop], numbers, rows[part])
            for c in range(len(widths)):
                forbid_apart(tile, left[c][rows[part]], right[c, start:stop], widths[c])
            state = (values[part], costs[part], cols[part], counts[part], limits[part])
            hungry |= fold_tile(tile, picks, prices[start:stop], start, rows[part], k, blur, *state)
        if not hungry:
            break
    return hungry


@kernel
def _shape(
    tile: np.ndarray,
    row_terms: np.ndarray,
    col_terms: np.ndarray,
    numbers: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Complete the costs in ``tile``, forbid those over a limit, and take signed roots if asked."""
    limit, root = numbers[0], numbers[1]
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
