"""Costs given for some pairs only. The others are forbidden."""

import numpy as np

from matchless.costs.base import Candidates, Cost, Index, positions
from matchless.costs.scans.selection import Selection
from matchless.costs.scans.tiles import scan_blocks
from matchless.runtime.run import Run

_SLOTS_PER_CALL = 2**15  # The buffers of one call then stay in the cache.


class SparseCost(Cost):
    """CSR arrays with sorted, distinct columns in each row. A stored ``inf`` forbids too."""

    forbids = True
    storage = "sparse"

    def __init__(self, indptr: np.ndarray, indices: np.ndarray, costs: np.ndarray, m: int) -> None:
        self.indptr, self.indices = indptr.astype(np.int64), indices.astype(np.int32)
        self.costs, self.shape = costs, (len(indptr) - 1, m)

    def _arc_rows(self) -> np.ndarray:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    @classmethod
    def of_pairs(
        cls,
        rows: np.ndarray,
        cols: np.ndarray,
        costs: np.ndarray,
        shape: tuple[int, int],
        integral: bool,
    ) -> "SparseCost":
        """Return the cost of distinct pairs, given in any order."""
        keys = rows * shape[1] + cols
        order = np.argsort(keys) if (keys[1:] < keys[:-1]).any() else np.s_[:]
        indptr = np.r_[0, np.cumsum(np.bincount(rows, minlength=shape[0]))]
        cost = cls(indptr, cols[order], costs[order], shape[1])
        cost.integral = integral
        return cost

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        part = self.take(rows, cols)
        block = np.full(part.shape, np.inf)
        block[part._arc_rows(), part.indices] = part.costs
        return block

    def find(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return where each pair is stored, or -1."""
        keys = np.r_[self._arc_rows() * self.shape[1] + self.indices, np.iinfo(np.int64).max]
        slots = np.searchsorted(keys, rows * self.shape[1] + cols)
        return np.where(keys[slots] == rows * self.shape[1] + cols, slots, -1)

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return np.r_[self.costs, np.inf][self.find(rows, cols)]

    def take(self, rows: Index, cols: Index) -> "SparseCost":
        """Return the cost between these rows and these columns, of which none is repeated."""
        rows, cols = positions(rows, self.shape[0]), positions(cols, self.shape[1])
        counts = self.indptr[rows + 1] - self.indptr[rows]
        arcs = np.repeat(self.indptr[rows + 1] - np.cumsum(counts), counts) + np.arange(
            counts.sum()
        )
        if len(arcs) > self.shape[1] // 16:
            numbers = np.full(self.shape[1], -1)
            numbers[cols] = np.arange(len(cols))
            targets = numbers[self.indices[arcs]]
        else:  # A small part must not cost as much as the whole.
            order, wanted = np.r_[np.argsort(cols), -1], self.indices[arcs]
            targets = order[np.searchsorted(cols, wanted, sorter=order[:-1])]
            targets[np.r_[cols, -1][targets] != wanted] = -1
        sources, kept = np.repeat(np.arange(len(rows)), counts), targets >= 0
        costs, shape = self.costs[arcs[kept]], (len(rows), len(cols))
        return self.of_pairs(sources[kept], targets[kept], costs, shape, self.integral)

    def transposed(self) -> "SparseCost":
        cols = self.indices.astype(np.int64)
        return self.of_pairs(cols, self._arc_rows(), self.costs, self.shape[::-1], self.integral)

    def floor(self, run: Run) -> float:
        return float(self.costs.min(initial=np.inf))

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        tie: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
            run.check()
            selection = Selection(block, k, tie, np.float64)
            selection.fold_arcs(self.indptr, self.indices, self.costs, prices)
            return selection.finish()

        return Candidates(*scan_blocks(scan, rows, max(_SLOTS_PER_CALL // k, 1), run))
