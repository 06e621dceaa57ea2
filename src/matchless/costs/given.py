"""Checking a matrix of costs that a user gives, and choosing its scaling."""

import sys
from typing import Any

import numpy as np

from matchless.costs.base import Cost
from matchless.costs.matrix import MatrixCost
from matchless.costs.scaling import Scaling
from matchless.costs.scans.tiles import TILE_ENTRIES
from matchless.costs.sparse import SparseCost
from matchless.runtime.checks import real_array
from matchless.runtime.errors import InputError, Option
from matchless.runtime.rounding import EXACT_INTEGERS
from matchless.runtime.threads import Workers, spans
from matchless.runtime.types import Matrix, Sparse

_PLAIN_INTEGERS = 2**31  # Smaller integers need no offset: their sums stay exact in float64.
_NEAR_OVERFLOW, _SHRINK = 2.0**960, 2.0**-64  # Sums of up to 2⁶³ costs must stay finite.
_TILES_PER_TASK = 16
_SAMPLE_ENTRIES, _SAMPLE_ROWS = 2**11, 16


def is_sparse(value: object) -> bool:
    """Return whether ``value`` is a SciPy sparse matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


def canonical_csr(matrix: Sparse, name: str) -> Sparse:
    """Return ``matrix`` as sorted CSR with repeated entries summed and stored zeros kept."""
    if matrix.ndim != 2:
        raise InputError(f"{name} must have 2 dimensions, but its shape is {matrix.shape}.")
    real_array(np.empty(0, matrix.dtype), name)
    if matrix.format == "dia":  # Converting this format drops zeros, so convert positions.
        slots = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
        rows = type(matrix)((slots, matrix.offsets), shape=matrix.shape).tocsr()
        rows.data = matrix.data.ravel()[rows.data - 1]
    else:
        rows = matrix.tocsr(copy=True)
    rows.check_format(full_check=True)
    rows.sum_duplicates()
    return rows


def _refuse_padding(matrix: Sparse) -> None:
    if matrix.format == "bsr" and matrix.blocksize != (1, 1) and not matrix.data.all():
        raise InputError(
            "cost is in BSR format, which pads its blocks with zeros, and a stored zero is a pair "
            "that costs nothing. Build it as CSR, or if all its zeros are padding, convert it with "
            ".tocsr() and call .eliminate_zeros()."
        )


class GivenMatrix:
    """A checked matrix.

    Args:
        limit: The worst entry that is allowed, if any.
        price: The ``unmatched_cost``, if any.

    Attributes:
        scaling: How its entries become costs.
        integer: Whether they are integers, and are solved as such.
        extent: The least and the greatest finite cost.
    """

    def __init__(
        self,
        matrix: Matrix,
        maximize: bool,
        limit: float | None,
        workers: Workers,
        price: float | None = None,
    ) -> None:
        self._sparse = is_sparse(matrix)
        if self._sparse:
            _refuse_padding(matrix)
            self.matrix = canonical_csr(matrix, "cost")
            self._entries = self.matrix.data[:, None]
        else:
            self.matrix = self._entries = real_array(matrix, "cost", ndim=2)
        self.shape: tuple[int, int] = self.matrix.shape
        self.integer = self._entries.dtype.kind != "f"
        low, high, infinite = self._survey(maximize, workers)
        if limit is not None and (low >= limit if maximize else high <= limit):
            limit = None
        self._forbids = infinite or limit is not None
        factor, best = (-1.0, high) if maximize else (1.0, low)
        # Floats within a factor of two differ exactly, so an offset frees their low bits.
        narrow = high - low <= min(abs(low), abs(high)) / 2
        if self.integer and price is not None and abs(best) >= _PLAIN_INTEGERS and not narrow:
            # The offset makes small costs huge, which only exact arithmetic can bear. That needs
            # a price which float64 holds as an integer.
            self.integer = price % 1 == 0 and abs(int(price) - best) <= EXACT_INTEGERS
        shifted = max(-low, high) >= _PLAIN_INTEGERS if self.integer else narrow
        offset = best if shifted else 0.0
        if not self.integer and max(offset - low, high - offset) > _NEAR_OVERFLOW:
            factor *= _SHRINK
        self.scaling = Scaling(factor, offset, limit)
        ends = sorted((end - offset) * factor for end in (low, high))
        self.extent = (ends[0], ends[1])

    def _survey(self, maximize: bool, workers: Workers) -> tuple[float, float, bool]:
        """Return the least and greatest finite entry, and whether some entry is infinite."""
        entries = self._entries
        flipped = abs(entries.strides[0]) < abs(entries.strides[1]) and not self._sparse
        entries = entries.T if flipped else entries
        if not entries.size:
            return 0, 0, False
        wrong, height = np.inf if maximize else -np.inf, max(TILE_ENTRIES // entries.shape[1], 1)

        def survey(first: int, part: np.ndarray) -> tuple[float, float, bool]:
            low, high = part.min(), part.max()
            if self.integer:
                return int(low), int(high), False
            if low != low or wrong in (low, high):
                i, j = np.argwhere((part != part) | (part == wrong))[0]
                self._refuse(*((j, first + i) if flipped else (first + i, j)), maximize)
            if -wrong not in (low, high):
                return float(low), float(high), False
            part = part[part != -wrong]
            return float(part.min(initial=np.inf)), float(part.max(initial=-np.inf)), True

        def survey_tiles(rows: slice) -> list[tuple[float, float, bool]]:
            firsts = range(rows.start, rows.stop, height)
            return [survey(first, entries[first : first + height]) for first in firsts]

        parts = workers.map(survey_tiles, spans(len(entries), _TILES_PER_TASK * height))
        lows, highs, infinite = zip(*(found for part in parts for found in part), strict=True)
        if min(lows) > max(highs):
            return 0.0, 0.0, True
        return min(lows), max(highs), any(infinite)

    def _refuse(self, i: Any, j: Any, maximize: bool) -> None:
        value = self._entries[i, j]
        if self._sparse:
            i, j = np.searchsorted(self.matrix.indptr, i, side="right") - 1, self.matrix.indices[i]
        raise InputError(
            "matrix contains invalid numeric entries: cost[{i}, {j}] is {found}. To forbid a pair, "
            + ("use -inf, since {maximize} is set." if maximize else "use inf."),
            i=i,
            j=j,
            found="NaN" if value != value else f"{value:+}",
            maximize=Option("maximize"),
        )

    def _cost(self, scaling: Scaling) -> Cost:
        matrix = self.matrix
        if self._sparse:
            return SparseCost(matrix.indptr, matrix.indices, scaling(matrix.data), self.shape[1])
        cost = MatrixCost(matrix, scaling, (self.extent[0], min(self.extent[1], scaling.cap)))
        cost.forbids = self._forbids
        return cost

    def capped(self, cap: float = np.inf) -> Cost:
        """Return the cost, with larger finite costs counted as ``cap``."""
        cost = self._cost(self.scaling._replace(cap=cap))
        cost.integral = self.integer and min(self.extent[1], cap) <= EXACT_INTEGERS
        return cost

    def remainder(self) -> Cost | None:
        """Return what float64 rounds off each cost, if the costs are integers too wide for it."""
        if not self.integer or self.extent[1] <= EXACT_INTEGERS:
            return None
        return self._cost(self.scaling._replace(remainder=True))

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the entries of allowed pairs, as 64-bit integers or float64."""
        if self._sparse and len(rows):
            entries = np.asarray(self.matrix[rows, cols]).ravel()
        else:
            entries = self._entries[rows, cols]
        unsigned = entries.dtype.kind == "u" and entries.max(initial=0) >= 2**63
        whole = entries.dtype.kind != "f"
        return entries.astype(np.uint64 if unsigned else np.int64 if whole else np.float64)

    def sample(self) -> np.ndarray:
        """Return some of the finite costs, with the least and the greatest among them."""
        entries = self._entries
        sample = entries.ravel() if entries.size <= 4 * _SAMPLE_ENTRIES else None
        if sample is None:
            random = np.random.default_rng(0)
            places = (random.integers(size, size=_SAMPLE_ENTRIES) for size in entries.shape)
            sample = entries[tuple(places)]
            if not self._sparse:  # Small entries may be as rare as one in a row.
                lines = entries[random.integers(len(entries), size=_SAMPLE_ROWS)]
                sample = np.r_[sample, lines.min(1), lines.max(1)]
        costs = np.r_[self.scaling(sample), self.extent]
        return costs[costs < np.inf]
