"""Costs given for some pairs only. The others are forbidden."""

import numpy as np

from matchless.costs.base import Candidates, Cost, Index, positions
from matchless.costs.scans.selection import Selection
from matchless.costs.scans.tiles import scan_blocks
from matchless.runtime.kernel import kernel, step
from matchless.runtime.run import Run

_SLOTS_PER_CALL = 2**15  # The buffers of one call then stay in the cache.
_LOOKUP_TABLE = 64  # Columns are renumbered through a table if it has this many for each row.


class SparseCost(Cost):
    """CSR arrays with sorted, distinct columns in each row. A stored ``inf`` forbids too."""

    forbids = True
    is_sparse = True

    def __init__(self, indptr: np.ndarray, indices: np.ndarray, costs: np.ndarray, m: int) -> None:
        self.indptr, self.indices = np.asarray(indptr, np.int64), np.asarray(indices, np.int32)
        self.costs, self.shape = costs, (len(indptr) - 1, m)

    def arc_rows(self) -> np.ndarray:
        """Return the row of each stored pair."""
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
        block[part.arc_rows(), part.indices] = part.costs
        return block

    def find(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return where each pair is stored, or -1."""
        keys = np.r_[self.arc_rows() * self.shape[1] + self.indices, np.iinfo(np.int64).max]
        slots = np.searchsorted(keys, rows * self.shape[1] + cols)
        return np.where(keys[slots] == rows * self.shape[1] + cols, slots, -1)

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return np.r_[self.costs, np.inf][self.find(rows, cols)]

    def take(self, rows: Index, cols: Index) -> "SparseCost":
        """Return the cost between these rows and these columns, of which none is repeated."""
        rows, cols = positions(rows, self.shape[0]), positions(cols, self.shape[1])
        order = np.argsort(cols)
        numbers = np.empty(0, np.int64)
        if len(rows) > self.shape[1] // _LOOKUP_TABLE:  # A small part must not cost as much as all.
            numbers = np.full(self.shape[1], -1)
            numbers[cols] = np.arange(len(cols))
        size = (self.indptr[rows + 1] - self.indptr[rows]).sum()
        part = np.zeros(len(rows) + 1, np.int64), np.empty(size, np.int32), np.empty(size)
        _take((self.indptr, self.indices, self.costs), rows, (numbers, cols[order], order), part)
        cost = SparseCost(part[0], part[1][: part[0][-1]], part[2][: part[0][-1]], len(cols))
        cost.integral = self.integral
        return cost

    def transposed(self) -> "SparseCost":
        cols = self.indices.astype(np.int64)
        return self.of_pairs(cols, self.arc_rows(), self.costs, self.shape[::-1], self.integral)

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


@step
def _new_number(numbering: tuple, col: int) -> int:
    """Look a column up in the table or, without one, among the sorted columns. -1 if absent."""
    table, ordered, numbers = numbering
    if len(table):
        return table[col]
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < col else (low, middle)
    return numbers[low] if low < len(ordered) and ordered[low] == col else -1


@kernel
def _take(whole: tuple, rows: np.ndarray, numbering: tuple, part: tuple) -> None:
    """Copy ``rows`` from one set of CSR arrays to another, with their columns renumbered."""
    starts, cols, costs = part
    for r in range(len(rows)):
        end = starts[r]
        for arc in range(whole[0][rows[r]], whole[0][rows[r] + 1]):
            cols[end], costs[end] = _new_number(numbering, whole[1][arc]), whole[2][arc]
            end += cols[end] >= 0
        starts[r + 1], gap = end, 1
        while 3 * gap < end - starts[r]:
            gap = 3 * gap + 1
        while gap:  # Shell's sort is quick on short rows, and compiles in no time.
            for arc in range(starts[r] + gap, end):
                col, cost, at = cols[arc], costs[arc], arc
                while at - gap >= starts[r] and cols[at - gap] > col:
                    cols[at], costs[at], at = cols[at - gap], costs[at - gap], at - gap
                cols[at], costs[at] = col, cost
            gap //= 3
