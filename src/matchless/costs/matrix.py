"""Costs given as a dense matrix, which is read in place and may be a memory map."""

from copy import copy

import numpy as np

from matchless.costs.base import Candidates, Cost, Index, positions
from matchless.costs.scaling import Scaling
from matchless.costs.scans.selection import Selection
from matchless.costs.scans.tiles import scan_blocks
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run

_BITS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}
# One call reads for a few milliseconds, and its buffers stay in the cache.
_ENTRIES_PER_CALL, _SLOTS_PER_CALL = 2**22, 2**14


class MatrixCost(Cost):
    """A part of a matrix of any real type and stride.

    Args:
        matrix: The entries, without NaN.
        scaling: How they become costs.
        extent: The least and the greatest finite cost.
    """

    is_matrix = True

    def __init__(self, matrix: np.ndarray, scaling: Scaling, extent: tuple[float, float]) -> None:
        self.matrix, self.scaling, self.extent, self.shape = matrix, scaling, extent, matrix.shape
        self.rows, self.cols = np.arange(self.shape[0]), np.arange(self.shape[1])
        self._in_order = (True, True)  # Whether all rows, and all columns, stand as in `matrix`.
        self.tile_width = _tile_width(matrix)

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        at_rows, at_cols = self.rows[rows], self.cols[cols]
        if isinstance(cols, slice) and self._in_order[1] and self.matrix.flags.c_contiguous:
            sliced = isinstance(rows, slice) and self._in_order[0]
            entries = self.matrix[rows if sliced else at_rows, cols]
        else:
            entries = np.empty((len(at_rows), len(at_cols)), self.matrix.dtype)
            source: np.ndarray = self.matrix.view(_BITS[self.matrix.itemsize])
            source.flags.writeable = False
            _gather(source, at_rows.copy(), at_cols.copy(), entries.view(source.dtype))
        return self.scaling(entries)

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self.scaling(self.matrix[self.rows[rows], self.cols[cols]])

    def take(self, rows: Index, cols: Index) -> "MatrixCost":
        part = copy(self)
        part.rows, part.cols = self.rows[rows], self.cols[cols]
        part.shape = (len(part.rows), len(part.cols))
        same_rows, same_cols = (
            np.array_equal(kept, positions(np.s_[:], size))
            for kept, size in zip((part.rows, part.cols), self.matrix.shape, strict=True)
        )
        part._in_order = (same_rows, same_cols)
        return part

    def transposed(self) -> "MatrixCost":
        flipped = copy(self)
        flipped.matrix, flipped.rows, flipped.cols = self.matrix.T, self.cols, self.rows
        flipped.shape, flipped._in_order = self.shape[::-1], self._in_order[::-1]
        flipped.tile_width = _tile_width(flipped.matrix)
        return flipped

    def floor(self, run: Run) -> float:
        return self.extent[0]

    def relaxed(self) -> "MatrixCost":
        if not self.forbids:
            return self
        relaxed = copy(self)
        relaxed.scaling, relaxed.forbids = self.scaling._replace(stand_in=self.extent[1]), False
        return relaxed

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        tie: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        matrix = self.matrix
        plain = self.scaling == Scaling() and matrix.dtype in ("f4", "f8") and self._in_order[1]
        if not (plain and matrix.flags.c_contiguous and matrix.flags.aligned):
            return super().scan(rows, prices, k, run, tie)

        def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
            run.check()
            selection = Selection(block, k, tie, np.float64)
            selection.fold(matrix, prices, 0, picks=self.rows[block])
            return selection.finish()

        size = max(min(_ENTRIES_PER_CALL // len(prices), _SLOTS_PER_CALL // k), 1)
        return Candidates(*scan_blocks(scan, rows, size, run))


def _tile_width(matrix: np.ndarray) -> int:
    """Return a width at which a tile reads whole cache lines, whichever way the matrix lies."""
    return 4096 if abs(matrix.strides[1]) <= abs(matrix.strides[0]) else 512


@kernel
def _gather(matrix: np.ndarray, rows: np.ndarray, cols: np.ndarray, block: np.ndarray) -> None:
    """Copy ``matrix[rows][:, cols]``, reading along the shorter stride."""
    if abs(matrix.strides[1]) <= abs(matrix.strides[0]):
        for r in range(len(rows)):
            for c in range(len(cols)):
                block[r, c] = matrix[np.uint64(rows[r]), np.uint64(cols[c])]
        return
    for first in range(0, len(cols), 8):
        for r in range(len(rows)):
            for c in range(first, min(first + 8, len(cols))):
                block[r, np.uint64(c)] = matrix[np.uint64(rows[r]), np.uint64(cols[np.uint64(c)])]
