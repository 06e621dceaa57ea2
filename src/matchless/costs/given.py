"""Costs that a user gives, as a matrix or a function: checking them, and how to read them."""

import math
import sys
from copy import copy
from typing import Any

import numpy as np

from matchless.costs.base import Cost
from matchless.costs.matrix import MatrixCost
from matchless.costs.reading import Reading
from matchless.costs.sparse import SparseCost
from matchless.costs.tiled import FunctionCost
from matchless.runtime.checks import real_array
from matchless.runtime.errors import InputError
from matchless.runtime.threads import Workers, spans

EXACT = 2**50  # Integer costs that span less than this are solved in float64 without rounding.


def is_sparse(value: object) -> bool:
    """Return whether ``value`` is a SciPy sparse matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


def canonical_csr(matrix: Any, name: str) -> Any:
    """Return ``matrix`` as sorted CSR with repeated entries summed and stored zeros kept."""
    if matrix.ndim != 2:
        raise InputError(f"{name} must have 2 dimensions, but its shape is {matrix.shape}.")
    real_array(np.empty(0, matrix.dtype), name)
    if matrix.format == "dia":  # Converting this format drops zeros, so convert positions.
        places = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
        rows = type(matrix)((places, matrix.offsets), shape=matrix.shape).tocsr()
        rows.data = matrix.data.ravel()[rows.data - 1]
    else:
        rows = matrix.tocsr(copy=True)
    rows.check_format(full_check=True)
    rows.sum_duplicates()
    return rows


class GivenMatrix:
    """A checked matrix.

    Attributes:
        reading: How its entries become costs.
        integer: Whether they are integers.
        extent: The least and the greatest finite cost.
        span: Their difference.
    """

    def __init__(self, matrix: Any, maximize: bool, limit: float, workers: Workers) -> None:
        self._sparse = is_sparse(matrix)
        if self._sparse:
            self.matrix = canonical_csr(matrix, "cost")
            self._entries = self.matrix.data[:, None]
        else:
            self.matrix = self._entries = real_array(matrix, "cost", ndim=2)
        self.shape: tuple[int, int] = self.matrix.shape
        self.integer = self._entries.dtype.kind != "f"
        low, high, infinite = self._survey(maximize, workers)
        self._forbids = infinite or high > limit
        limit, factor = limit if high > limit else np.inf, -1.0 if maximize else 1.0
        near = high if maximize else low
        offset: float = 0.0
        if self.integer and max(-low, high) >= 2**31:
            offset = near
        elif not self.integer and high - low <= min(abs(low), abs(high)) / 2:
            offset = near  # Taking it off rounds nothing, and frees the low bits.
        if not self.integer and max(offset - low, high - offset) > 2.0**960:
            factor /= 2.0**64
        self.reading = Reading(factor, offset, limit)
        ends = sorted((end - offset) * factor for end in (low, high))
        self.extent, self.span = (ends[0], ends[1]), ends[1] - ends[0]

    def _survey(self, maximize: bool, workers: Workers) -> tuple[float, float, bool]:
        """Return the least and greatest finite entry, and whether some entry is infinite."""
        entries = self._entries
        flipped = abs(entries.strides[0]) < abs(entries.strides[1]) and not self._sparse
        entries = entries.T if flipped else entries
        if not entries.size:
            return 0, 0, False
        wrong, step = np.inf if maximize else -np.inf, max(2**16 // entries.shape[1], 1)

        def survey(rows: slice) -> list[tuple[Any, Any, bool]]:
            found: list[tuple[Any, Any, bool]] = []
            for first in range(rows.start, rows.stop, step):
                part = entries[first : min(first + step, rows.stop)]
                low, high = part.min(), part.max()
                if self.integer:
                    found.append((int(low), int(high), False))
                elif low != low or wrong in (low, high):
                    i, j = np.argwhere((part != part) | (part == wrong))[0]
                    self._refuse(*((j, first + i) if flipped else (first + i, j)), maximize)
                elif -wrong in (low, high):
                    part = part[part != -wrong]
                    found.append(
                        (float(part.min(initial=np.inf)), float(part.max(initial=-np.inf)), True)
                    )
                else:
                    found.append((float(low), float(high), False))
            return found

        parts = workers.map(survey, spans(len(entries), 16 * step))
        lows, highs, infinite = zip(*(found for part in parts for found in part), strict=True)
        return (
            (min(lows), max(highs), any(infinite)) if min(lows) <= max(highs) else (0.0, 0.0, True)
        )

    def _refuse(self, i: Any, j: Any, maximize: bool) -> None:
        value = self._entries[i, j]
        if self._sparse:
            i, j = np.searchsorted(self.matrix.indptr, i, side="right") - 1, self.matrix.indices[i]
        found = "NaN" if value != value else f"{value:+}"
        raise InputError(
            f"matrix contains invalid numeric entries: cost[{i}, {j}] is {found}. "
            f"To forbid a pair, use {'-inf, since maximize is set' if maximize else 'inf'}."
        )

    def cost(
        self,
        clip: float = np.inf,
        shifts: tuple[np.ndarray, np.ndarray] | None = None,
        squeeze: tuple[float, float] | None = None,
    ) -> Cost:
        """Return the cost, less integer ``shifts``, and with the ``Reading``'s two remedies."""
        reading, matrix = self.reading._replace(clip=clip, squeeze=squeeze), self.matrix
        above, factor = squeeze or (np.inf, 1)
        low, high = (end * factor if abs(end) > above else end for end in self.extent)
        extent = (low, min(high, clip))
        cost: Cost
        if self._sparse:
            moves = None
            if shifts is not None:
                moves = np.repeat(shifts[0], np.diff(matrix.indptr)) + shifts[1][matrix.indices]
            cost = SparseCost(
                matrix.indptr, matrix.indices, reading(matrix.data, moves), self.shape[1]
            )
        else:
            cost = MatrixCost(matrix, reading, extent if shifts is None else (-clip, clip), shifts)
            cost.forbids = self._forbids
        cost.whole = self.integer and min(self.span, clip) <= EXACT
        return cost

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the entries of allowed pairs, as 64-bit integers or float64."""
        if self._sparse and len(rows):
            entries = np.asarray(self.matrix[rows, cols]).ravel()
        else:
            entries = self._entries[rows, cols]
        unsigned = entries.dtype.kind == "u" and entries.max(initial=0) >= 2**63
        return entries.astype(np.uint64 if unsigned else np.int64 if self.integer else np.float64)

    def tiers(self) -> list[tuple[float, float]]:
        """Return the wide gaps between the sizes of a sample of the costs, as two numbers each.

        The first is a power of two that outweighs any rearrangement of the costs below the gap. The
        second is the least size above it.
        """
        entries = self._entries
        if not entries.size:
            return []
        random = np.random.default_rng(0)
        sample = entries.ravel() if entries.size <= 2**13 else None
        if sample is None:
            sample = entries[tuple(random.integers(size, size=2**11) for size in entries.shape)]
            if not self._sparse:  # Small entries may be as rare as one in a row.
                lines = entries[random.integers(len(entries), size=16)]
                sample = np.r_[sample, lines.min(1), lines.max(1)]
        return _tiers(np.r_[self.reading(sample), self.extent], min(self.shape))


class GivenFunction:
    """A user's function, which may return huge costs just as a matrix may hold them."""

    def __init__(self, cost: FunctionCost) -> None:
        (n, m), self._cost = cost.shape, cost
        rows = np.s_[:: max(n // 16, 1)]
        self._sample = cost.block(rows, np.s_[:: max(m // 1024, 1)]) if n * m else np.zeros(1)
        finite = self._sample[self._sample < np.inf]
        self.extent = finite.min(initial=0), finite.max(initial=0)

    def cost(self, clip: float = np.inf, squeeze: tuple[float, float] | None = None) -> Cost:
        cost = copy(self._cost)
        cost.reading = cost.reading._replace(clip=clip, squeeze=squeeze)
        return cost

    def tiers(self) -> list[tuple[float, float]]:
        return _tiers(self._sample, max(min(self._cost.shape), 1))


def _tiers(costs: np.ndarray, pairs: int) -> list[tuple[float, float]]:
    sizes, room = np.sort(np.abs(costs[(costs < np.inf) & (costs != 0)])), 16.0 * pairs
    gaps = np.flatnonzero(sizes[1:] / (room * 2**12) > sizes[:-1])
    return [(2.0 ** math.frexp(sizes[at] * room)[1], sizes[at + 1]) for at in gaps[-3:]]
