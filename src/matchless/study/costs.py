"""The two costs that designs need beyond plain distances."""

import numpy as np

from matchless.costs.base import Candidates, Cost, Index
from matchless.runtime.run import Run


class OffsetCost(Cost):
    """``cost[i, j] - row_offsets[i] - col_offsets[j]``. The scan takes the offsets as prices."""

    # Few pairs cost less than nothing, so the solver should not read them all to find equal rows.
    is_sparse = True

    def __init__(self, cost: Cost, row_offsets: np.ndarray, col_offsets: np.ndarray) -> None:
        self.cost, self.row_offsets, self.col_offsets = cost, row_offsets, col_offsets
        self.shape, self.forbids = cost.shape, cost.forbids

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        return self.cost.block(rows, cols) - (self.row_offsets[rows, None] + self.col_offsets[cols])

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self.cost.pairs(rows, cols) - (self.row_offsets[rows] + self.col_offsets[cols])

    def take(self, rows: Index, cols: Index) -> "OffsetCost":
        return OffsetCost(
            self.cost.take(rows, cols), self.row_offsets[rows], self.col_offsets[cols]
        )

    def transposed(self) -> "OffsetCost":
        return OffsetCost(self.cost.transposed(), self.col_offsets, self.row_offsets)

    def relaxed(self) -> None:
        return None

    def floor(self, run: Run) -> float:
        return self.cost.floor(run) - self.row_offsets.max() - self.col_offsets.max()

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        tie: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        cols, costs, bounds = self.cost.scan(rows, prices - self.col_offsets, k, run, tie, precise)
        own = self.row_offsets[rows]
        return Candidates(cols, costs - (own[:, None] + self.col_offsets[cols]), bounds - own)


class SurplusCost(Cost):
    """A cost with more members on one side, each of which takes one level's people at no cost.

    Args:
        cost: The cost between people.
        members: For both sides, each member's position in ``cost``, or −1 if it is an added one.
        levels: For both sides, the level of each added member and of each person whom one may
            take. The others have −1.
    """

    forbids = True
    is_sparse = True

    def __init__(self, cost: Cost, members: list[np.ndarray], levels: list[np.ndarray]) -> None:
        self.cost, self.members, self.levels = cost, members, levels
        self.shape = len(members[0]), len(members[1])

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        i, j = self.members[0][rows], self.members[1][cols]
        block = np.where(self.levels[0][rows, None] == self.levels[1][cols], 0.0, np.inf)
        if (i >= 0).any() and (j >= 0).any():
            block[np.ix_(i >= 0, j >= 0)] = self.cost.block(i[i >= 0], j[j >= 0])
        return block

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        i, j = self.members[0][rows], self.members[1][cols]
        costs = np.where(self.levels[0][rows] == self.levels[1][cols], 0.0, np.inf)
        people = (i >= 0) & (j >= 0)
        costs[people] = self.cost.pairs(i[people], j[people])
        return costs

    def take(self, rows: Index, cols: Index) -> "SurplusCost":
        kept = self.members[0][rows], self.members[1][cols]
        cost = self.cost.take(*(side[side >= 0] for side in kept))
        members = [np.where(side >= 0, np.cumsum(side >= 0) - 1, -1) for side in kept]
        return SurplusCost(cost, members, [self.levels[0][rows], self.levels[1][cols]])

    def transposed(self) -> "SurplusCost":
        return SurplusCost(self.cost.transposed(), self.members[::-1], self.levels[::-1])

    def floor(self, run: Run) -> float:
        return 0.0

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        tie: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        people = np.flatnonzero(self.members[1] >= 0)
        real = (self.members[0][rows] >= 0) & (k <= len(people))
        shape = len(rows), k
        found = Candidates(np.zeros(shape, np.int32), np.empty(shape), np.empty(len(rows)))
        if not real.all():
            found.overwrite(~real, super().scan(rows[~real], prices, k, run, tie, precise))
        if real.any():
            own = self.members[0][rows[real]]
            listed = self.cost.scan(own, prices[people], k, run, tie, precise)
            listed.cols[:] = people[listed.cols]
            self._offer_added(rows[real], prices, listed)
            found.overwrite(real, listed)
        return found

    def _offer_added(self, rows: np.ndarray, prices: np.ndarray, listed: Candidates) -> None:
        """Put each row's added column, if it has one, in the place of a dearer one in its list."""
        if not len(added := np.flatnonzero(self.members[1] < 0)):
            return
        column_of = np.full(max(side.max() for side in self.levels) + 1, -1)
        column_of[self.levels[1][added]] = added
        own = column_of[self.levels[0][rows]]
        offers, values = np.where(own < 0, np.inf, prices[own]), listed.costs + prices[listed.cols]
        dearest = values.max(1)
        better = np.flatnonzero(offers < dearest)
        slots = better, values[better].argmax(1)
        listed.cols[slots], listed.costs[slots] = own[better], 0.0
        np.minimum(listed.bounds, np.maximum(offers, dearest), out=listed.bounds)
