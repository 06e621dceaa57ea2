"""Costs made from another cost: with duals taken off exactly, or confined to groups."""

import numpy as np

from matchless.costs.base import Candidates, Cost, Index, batches, positions
from matchless.runtime.kernel import kernel, step
from matchless.runtime.rounding import EQUAL, distil, two_sum
from matchless.runtime.run import Run

_WIDENING = 8  # A row that the rounded scan leaves undecided asks for this many times the columns.


class ReducedCost(Cost):
    """``cost - row dual - column dual``, exact up to one last rounding.

    Duals that dwarf a cost swallow it in float64. Here they come off without error, which leaves
    small numbers wherever a pair could matter.

    Args:
        cost: The cost to reduce.
        row_terms, col_terms: The duals, each the exact sum of a column of terms.
        remainder: What float64 has rounded off integer costs, if anything.
        allowance: A part of each cost's size that is added to it, as rounding that it may have.
    """

    def __init__(
        self,
        cost: Cost,
        row_terms: np.ndarray,
        col_terms: np.ndarray,
        remainder: Cost | None,
        allowance: float = 0.0,
    ) -> None:
        self.cost, self.remainder, self.allowance = cost, remainder, allowance
        self.row_terms, self.col_terms = distil(row_terms), distil(col_terms)
        self.shape, self.forbids = cost.shape, cost.forbids
        self.integral = cost.integral or remainder is not None

    def reduce(self, rows: np.ndarray, cols: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return the reduced costs of pairs whose ``costs`` are known. The arrays broadcast."""
        rows, cols = (np.broadcast_to(ends, costs.shape).astype(np.int64) for ends in (rows, cols))
        rows, cols, reduced = rows.ravel(), cols.ravel(), costs.flatten()
        lost = np.empty(0) if self.remainder is None else self.remainder.pairs(rows, cols)
        terms = (np.ascontiguousarray(own.T) for own in (self.row_terms, self.col_terms))
        _reduce(*terms, rows, cols, lost, self.allowance, reduced)
        return reduced.reshape(costs.shape)

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        rows, cols = positions(rows, self.shape[0]), positions(cols, self.shape[1])
        return self.reduce(rows[:, None], cols, self.cost.block(rows, cols))

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self.reduce(rows, cols, self.cost.pairs(rows, cols))

    def take(self, rows: Index, cols: Index) -> "ReducedCost":
        terms = self.row_terms[:, rows], self.col_terms[:, cols]
        remainder = self.remainder and self.remainder.take(rows, cols)
        return ReducedCost(self.cost.take(rows, cols), *terms, remainder, self.allowance)

    def transposed(self) -> "ReducedCost":
        remainder = self.remainder and self.remainder.transposed()
        return ReducedCost(
            self.cost.transposed(), self.col_terms, self.row_terms, remainder, self.allowance
        )

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        tie: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        """Let the inner cost propose columns in float64, more and more until its bounds decide."""
        m, col_duals = len(prices), self.col_terms[0]
        sizes = np.abs(col_duals) + np.abs(np.where(prices < np.inf, prices, 0))
        rounded_down = prices - col_duals - EQUAL * sizes
        shape = (len(rows), k)
        found = Candidates(np.zeros(shape, np.int32), np.full(shape, np.inf), np.empty(len(rows)))
        pending, length = np.arange(len(rows)), 2 * k
        while len(pending):
            undecided = []
            for batch, count in batches(pending, np.full(len(pending), length), m):
                cols, costs, bounds = self.cost.scan(rows[batch], rounded_down, count, run)
                costs, duals = self.reduce(rows[batch, None], cols, costs), self.row_terms[0]
                sizes = np.abs(duals[rows[batch]]) + np.abs(np.nan_to_num(bounds, posinf=0))
                bounds = np.where(count < m, bounds - duals[rows[batch]] - EQUAL * sizes, np.inf)
                order = np.argsort(costs + prices[cols], axis=1, kind="stable")
                cols, costs = (np.take_along_axis(array, order, 1) for array in (cols, costs))
                values = costs + prices[cols]
                undecided.append(batch[bounds < values[:, k - 1 if precise else 0]])
                bounds = np.minimum(bounds, values[:, k:].min(1, initial=np.inf))
                found.overwrite(batch, Candidates(cols[:, :k], costs[:, :k], bounds))
            pending, length = np.concatenate(undecided), length * _WIDENING
        return found


_two_sum = step(two_sum)


@kernel
def _reduce(
    row_terms: np.ndarray,
    col_terms: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    lost: np.ndarray,
    allowance: float,
    costs: np.ndarray,
) -> None:
    """Take the terms of both duals off each finite cost, and distil the sum as ``distil`` does."""
    first, count = 2 + row_terms.shape[1], 2 + row_terms.shape[1] + col_terms.shape[1]
    terms = np.empty(count)
    for k in range(len(costs)):
        if costs[k] == np.inf:
            continue
        terms[0], terms[1] = costs[k], lost[k] if len(lost) else 0.0
        for at in range(2, count):
            terms[at] = -(
                row_terms[rows[k], at - 2] if at < first else col_terms[cols[k], at - first]
            )
        for _ in range(2 * count):
            changed = False
            for at in range(count - 1, 0, -1):
                total, terms[at] = _two_sum(terms[at - 1], terms[at])
                changed, terms[at - 1] = changed or total != terms[at - 1], total
            if not changed:
                break
        costs[k] = terms[0] + allowance * abs(costs[k])


class GroupedCost(Cost):
    """A cost that forbids pairs of different labels, for groups that cannot be solved apart."""

    forbids = True

    def __init__(self, cost: Cost, row_labels: np.ndarray, col_labels: np.ndarray) -> None:
        self.cost, self.row_labels, self.col_labels = cost, row_labels, col_labels
        self.shape, self.integral, self.tile_width = cost.shape, cost.integral, cost.tile_width

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        together = self.row_labels[rows, None] == self.col_labels[cols]
        return np.where(together, self.cost.block(rows, cols), np.inf)

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        together = self.row_labels[rows] == self.col_labels[cols]
        return np.where(together, self.cost.pairs(rows, cols), np.inf)

    def take(self, rows: Index, cols: Index) -> "GroupedCost":
        return GroupedCost(self.cost.take(rows, cols), self.row_labels[rows], self.col_labels[cols])

    def transposed(self) -> "GroupedCost":
        return GroupedCost(self.cost.transposed(), self.col_labels, self.row_labels)

    def floor(self, run: Run) -> float:
        return self.cost.floor(run)
