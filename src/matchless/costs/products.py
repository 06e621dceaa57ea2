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

from matchless.costs.base import scan_tiles
from matchless.costs.distances import DOT, ROOT, Calipers, Rule
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run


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

    def expand(self, points: Any, side: int, rule: Rule, centres: Any) -> Side:
        """Expand float64 ``points``, in NumPy or torch, with ``centres`` of the same kind."""
        a, b = centres
        moved = points - centres[side]
        squares = (moved * moved).sum(1)
        if rule.kind == DOT:
            products = points * b if side == 0 else moved * a
            terms, rounding = products.sum(1), abs(products).sum(1)
        else:
            products = moved * (2 * (a - b) if side == 0 else 2 * (b - a))
            base = squares + ((a - b) ** 2).sum() if side == 0 else squares
            terms, rounding = base + products.sum(1), base + abs(products).sum(1)
        terms = rule.factor * terms - abs(rule.factor) * (points.shape[1] + 8) * 2.0**-52 * rounding
        sign = 1 if side else math.copysign(1, rule.factor if rule.kind == DOT else -rule.factor)
        scale = self.scales[side]
        return Side(moved * (sign / scale), terms / self.unit(rule), squares / scale / scale)


class ProductScan:
    """Candidate columns from products in ``dtype``. Their costs are left to the caller."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, rule: Rule, calipers: Calipers, dtype: type
    ) -> None:
        self.rule, self.calipers, self.dtype = rule, calipers, dtype
        self.eps = float(np.finfo(dtype).eps)
        frame = Frame.of(x, y)
        self.unit = frame.unit(rule)
        with np.errstate(over="ignore", invalid="ignore"):
            self.left, self.right = (self._side(p, s, frame) for s, p in enumerate((x, y)))
        self.room = float(np.finfo(dtype).max) / 16
        self.fits = all(
            np.abs(side.terms).max() < self.room and side.sizes.max() < self.room
            for side in (self.left, self.right)
        )

    def _side(self, points: np.ndarray, side: int, frame: Frame) -> Side:
        n, d = points.shape
        whole = Side(np.empty((n, d), self.dtype), np.empty(n), np.empty(n))
        step = max(2**15 // max(d, 1), 1)
        for first in range(0, n, step):
            part = frame.expand(points[first : first + step], side, self.rule, frame.centres)
            for array, values in zip(whole, part, strict=True):
                array[first : first + step] = values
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
        if shaped:
            row_terms, col_terms = self._lowered(left.terms), self._lowered(right.terms)
            limit = (rule.limit * abs(rule.limit) if root else rule.limit) / self.unit
            limit = -float(self._lowered(np.array([-max(limit, -self.room)]).clip(-self.room))[0])

        def tile(block: np.ndarray, span: slice) -> np.ndarray:
            products = left.vectors[block] @ right.vectors[span].T
            if shaped:
                numbers = np.array([limit, root * (1 - root * 2 * self.eps)], self.dtype)
                _shape(products, row_terms[block], col_terms[span], numbers)
            self.calipers.forbid(products, block, span)
            return products

        cols, rough, limits = scan_tiles(
            tile, rows, self._lowered(charges), k, run, blur / unit, (256, 4096)
        )
        offsets = centre + (0.0 if shaped else left.terms[rows])
        slips = 2.0**-50 * (np.abs(offsets) + abs(centre) + np.abs(np.nan_to_num(limits, posinf=0)))
        return cols, rough, (limits + offsets - slips) * unit


def middle(values: np.ndarray) -> float:
    """Return about the median of the finite ``values``, or zero if there are none."""
    sample = values[:: max(len(values) // 256, 1)]
    sample = np.sort(sample[np.isfinite(sample)])
    return float(sample[len(sample) // 2]) if len(sample) else 0.0


@kernel
def _shape(
    tile: np.ndarray, row_terms: np.ndarray, col_terms: np.ndarray, numbers: np.ndarray
) -> None:
    """Complete the costs in ``tile``, forbid those over a limit, and take signed roots if asked."""
    limit, root = numbers[0], numbers[1]
    zero = root - root
    for i in range(tile.shape[0]):
        own = row_terms[i]
        for j in range(tile.shape[1]):
            cost = tile[i, j] + own + col_terms[j]
            if root:
                square = cost if root > 0 else -cost
                rooted = root * np.sqrt(square if square > zero else zero)
                tile[i, j] = np.inf if cost > limit else rooted
            else:
                tile[i, j] = np.inf if cost > limit else cost
