"""Costs of vectors as a term of the row, plus a term of the column, plus a product of the two.

About centres ``a`` and ``b``, a squared distance or an inner product expands so, with a multiple of
``(x - a)·(y - b)`` as the product. Cityblock distance does too, if the product is the sum of the
lesser coordinates, since ``|p - q| = p + q - 2 min(p, q)``.

Only the product needs all pairs, and it is taken in low precision. Each vector is scaled to one
length before it is rounded, so that one margin covers the error of every product, and a far
outlier widens the margins of its own pairs only.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from matchless.costs.distances import CITYBLOCK, DOT, Formula, Geometry
from matchless.runtime.kernel import summing_kernel
from matchless.runtime.run import Run
from matchless.runtime.simd import PANEL_BYTES
from matchless.runtime.threads import spans

# A centre is the median of a sample, which is smaller for wide vectors because sorting it is slow.
_CENTRE_SAMPLE, _SMALLEST_SAMPLE, _SAMPLE_ENTRIES = 128, 7, 2**14
_ENTRIES_PER_TASK = 2**19  # About a third of a millisecond.
_LONGEST_INTEGER = 32767  # Products of two vectors of this length also fit in int32.
_SHORTEST = 2.0**-40  # Shorter vectors count as this part of a typical one, so nothing underflows.
_SMALLEST_SCALE = 2.0**-400  # Below this, squares underflow even in float64.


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
        count = min(max(_SAMPLE_ENTRIES // x.shape[1], _SMALLEST_SAMPLE), _CENTRE_SAMPLE)
        for points in (x, y):
            sample = points[:: max(len(points) // count, 1)][:count]
            centres.append(np.sort(sample, axis=0)[len(sample) // 2].astype(float))
            lengths = np.sort(np.linalg.norm(sample - centres[-1], axis=1))
            typical = lengths[len(sample) // 2] or lengths[-1] or 1.0
            scales.append(2.0 ** math.frexp(typical)[1])
        return cls((centres[0], centres[1]), (scales[0], scales[1]))

    def unit(self, formula: Formula) -> float:
        """Return the cost, or squared cost under a root, that 1 stands for in a product."""
        multiple = abs(formula.factor) * (1 if formula.kind == DOT else 2)
        return self.scales[0] * self.scales[1] * multiple

    def expand(
        self, points: Any, side: int, formula: Formula, centres: Any, einsum: Any
    ) -> Expansion:
        """Expand ``points`` in NumPy or torch, with float64 ``centres`` and its ``einsum``."""
        moved, scale = points - centres[side], self.scales[side]
        squares = einsum("ij,ij->i", moved, moved)
        slope, fixed = _linear_part(side, formula, centres)
        terms = _terms(formula, squares, einsum("ij,j->i", moved, slope), slope, fixed)
        vectors = moved * (_sign(side, formula) / scale)
        return Expansion(vectors, terms / self.unit(formula), squares / scale / scale)


def _linear_part(side: int, formula: Formula, centres: Any) -> tuple[Any, Any]:
    """Return the slope of one side's terms, and the summands of the constant, which rows carry."""
    a, b = centres
    if formula.kind == DOT:
        return centres[1 - side], a * b * (1 - side)
    return (a - b) * (2 - 4 * side), (a - b) ** 2 * (1 - side)


def _terms(formula: Formula, squares: Any, sloped: Any, slope: Any, fixed: Any) -> Any:
    """Return the terms of one side, lowered by what float64 may have added to them."""
    own = 0 * squares if formula.kind == DOT else squares
    size = own + squares**0.5 * (slope * slope).sum() ** 0.5 + abs(fixed).sum()
    rounding = abs(formula.factor) * (len(slope) + 8) * 2.0**-52 * size
    return formula.factor * (own + sloped + fixed.sum()) - rounding


def _sign(side: int, formula: Formula) -> float:
    """Return the sign of the product in the cost, which the rows carry."""
    return 1.0 if side else math.copysign(1, formula.factor * (1 if formula.kind == DOT else -1))


class RoundedSide(NamedTuple):
    """One side in low precision.

    Attributes:
        vectors: The centred, scaled and rounded vectors, with int16 in pairs as int32.
        scales: What restores the length of each.
        terms: The members' own terms.
    """

    vectors: np.ndarray
    scales: np.ndarray
    terms: np.ndarray


class Rounded:
    """A cost with its vectors rounded to ``dtype``, which is int16, float32 or float64.

    No pair costs less than ``unit`` times the sum of its two terms and of ``product - margin``
    times its two scales. Under Euclidean distance that holds for the square of the cost.

    Attributes:
        rows, cols: The two sides. The vectors of the columns are stored in panels, each with one
            coordinate of all its members side by side.
        floats: The type in which the scales are kept and applied.
        largest: A number of which ``floats`` can add a few.
        fits: Whether all numbers are within that range. If not, nothing is proved.
    """

    def __init__(self, geometry: Geometry, dtype: type, run: Run) -> None:
        x, y, self.formula, _ = geometry
        d, self._dtype = x.shape[1], dtype
        self.floats = np.float64 if dtype is np.float64 else np.float32
        self.eps = float(np.finfo(self.floats).eps)
        self.largest = float(np.finfo(self.floats).max) / 16
        self._length = float(_LONGEST_INTEGER) if dtype is np.int16 else 1.0
        self._centring = centring = Centring.of(x, y)
        self.unit = centring.unit(self.formula)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            if self.formula.kind == CITYBLOCK:
                self._share_one_grid(x, y)
            self.rows, self.cols = (self._side(p, side, run) for side, p in enumerate((x, y)))
        self.fits = min(centring.scales) > _SMALLEST_SCALE and all(
            np.abs(side.terms).max() < self.largest
            and np.abs(side.scales).max() < self.largest**0.5 / self._length
            for side in (self.rows, self.cols)
        )
        # Rounding to integers moves a vector by at most √d / 2. A float sum of d terms is wrong by
        # at most d eps / 2 of their lengths' product, and the steps around it by a few eps more.
        # The exact costs are such sums too, in float64.
        integers = 1.001 * (self._length * d**0.5 + d / 4) + 8 * self.eps * self._length**2
        sums = (d + 16) * (self.eps + 2.0**-52) / 2
        self.margin = math.ceil(integers) if dtype is np.int16 else sums * (1.01 + 2 * sums)
        if self.formula.kind == CITYBLOCK:
            self.margin = 0  # Its errors are part of the terms.

    def _share_one_grid(self, x: np.ndarray, y: np.ndarray) -> None:
        """Give all vectors one centre and one scale, as a comparison of coordinates needs."""
        centre = self._centring.centres[1]
        reach = max(np.maximum(p.max(0) - centre, centre - p.min(0)).max() for p in (x, y))
        # A sum of all coordinates must fit in int32 too.
        scale = 2.0 ** math.frexp(reach)[1] * max(len(centre) / 2**15, 1)
        self._centring = Centring((centre, centre), (scale, scale))
        self.unit = 2 * abs(self.formula.factor) * scale

    def _side(self, points: np.ndarray, side: int, run: Run) -> RoundedSide:
        (n, d), formula, dtype = points.shape, self.formula, self._dtype
        centre, scale = self._centring.centres[side], self._centring.scales[side]
        lanes, stored = (np.int32, d + d % 2) if dtype is np.int16 else (dtype, d)
        width = PANEL_BYTES // np.dtype(lanes).itemsize
        words = stored * np.dtype(dtype).itemsize // np.dtype(lanes).itemsize
        vectors = aligned_empty((-(-n // width), words, width) if side else (n, words), lanes)
        slope, fixed = _linear_part(side, formula, self._centring.centres)
        cityblock, measures = formula.kind == CITYBLOCK, np.empty((n, 3))
        lengths = (scale, scale) if cityblock else (scale * _SHORTEST, np.inf)
        target = self._length * (1.0 if cityblock else _sign(side, formula))

        def round_span(span: slice) -> None:
            count = span.stop - span.start
            if side:
                rounded = np.empty((-(-count // width) * width, stored), dtype)
                rounded[count:] = 0
            else:
                rounded = vectors[span].view(dtype)
            _round(points[span], centre, slope, *lengths, target, rounded, measures[span])
            if cityblock:  # Its terms need other sums.
                measures[span, 0] = np.einsum("ij->i", np.abs(rounded[:count]), dtype=float)
                measures[span, 1] = np.einsum("ij->i", rounded[:count], dtype=float)
            if side:
                packed: np.ndarray = rounded.view(lanes)
                panels = packed.reshape(-1, width, words).transpose(0, 2, 1)
                vectors[span.start // width :][: len(panels)] = panels

        run.map(round_span, spans(n, max(_ENTRIES_PER_TASK // d // width, 1) * width))
        sizes, sums, own_lengths = measures.T
        if cityblock:
            sign = math.copysign(1, formula.factor)
            # Integers are each off by a half and add exactly. Floats err with the length of a sum.
            errors = 32 * self.eps * sizes
            errors += 0.501 * d if dtype is np.int16 else 2 * d * self.eps * sizes
            terms = (sign * sums - errors) / (2 * self._length) - d * 2.0**-100
            scales = np.full(n, 1.0 if side else -sign / self._length)
        else:
            terms = _terms(formula, sizes, sums, slope, fixed) / self.unit
            scales = own_lengths / (scale * self._length)
        padded = aligned_empty((-(-n // width) * width,), self.floats)
        padded[:n], padded[n:] = scales, 0
        return RoundedSide(vectors, padded, terms)


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory: np.ndarray = np.empty(size + 64, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size].reshape(shape)


@summing_kernel
def _round(
    points: np.ndarray,
    centre: np.ndarray,
    slope: np.ndarray,
    shortest: float,
    longest: float,
    target: float,
    rounded: np.ndarray,
    measures: np.ndarray,
) -> None:
    """Centre each point and scale it to the length ``target``, which may be negative.

    ``measures`` receives its square, its product with ``slope``, and the length that it was taken
    to have, which is held between ``shortest`` and ``longest``.
    """
    d = len(centre)
    for i in range(len(points)):
        square = sloped = 0.0
        for a in range(d):
            moved = points[i, a] - centre[a]
            square += moved * moved
            sloped += moved * slope[a]
        length = min(max(math.sqrt(square), shortest), longest)
        measures[i, 0], measures[i, 1], measures[i, 2] = square, sloped, length
        # Without `copysign` in its way, the compiler would move the division into the loop.
        factor = math.copysign(target / length, target)
        rounded[i, -1] = 0  # An odd width is padded to whole pairs.
        for a in range(d):
            value = (points[i, a] - centre[a]) * factor
            rounded[i, a] = np.rint(value) if abs(target) > 1 else value
