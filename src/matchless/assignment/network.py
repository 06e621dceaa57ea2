"""The one problem that the solvers take, a bipartite minimum-cost flow, and its solution."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from matchless.costs.base import Cost, Index

UNLIMITED = 2**62  # The capacity of an arc that has no limit.


class Flow(NamedTuple):
    """Arcs from ``rows`` to ``cols`` that carry ``amounts``, at ``costs`` for each unit."""

    rows: np.ndarray
    cols: np.ndarray
    amounts: np.ndarray
    costs: np.ndarray

    @classmethod
    def none(cls) -> "Flow":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    @classmethod
    def of_pairs(cls, rows: np.ndarray, cols: np.ndarray, costs: np.ndarray) -> "Flow":
        return cls(rows, cols, np.ones(len(rows), np.int64), costs)

    @classmethod
    def join(cls, parts: "list[Flow]") -> "Flow":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(arrays) for arrays in zip(cls.none(), *parts, strict=True)))

    def select(self, index: Index) -> "Flow":
        return Flow(*(array[index] for array in self))

    def transposed(self) -> "Flow":
        return Flow(self.cols, self.rows, self.amounts, self.costs)

    def within(self, rows: np.ndarray, cols: np.ndarray) -> "Flow":
        """Renumber the flow of a part whose members are ``rows`` and ``cols`` of a larger one."""
        return Flow(rows[self.rows], cols[self.cols], self.amounts, self.costs)

    def summed(self, m: int) -> "Flow":
        """Return the flow among ``m`` columns sorted by row and column, with repeats joined."""
        keys = self.rows * m + self.cols
        order = np.argsort(keys, kind="stable")
        flow, firsts = self.select(order), np.flatnonzero(np.diff(keys[order], prepend=-1))
        if len(firsts) == len(keys):
            return flow
        return flow.select(firsts)._replace(amounts=np.add.reduceat(flow.amounts, firsts))

    def loads(self, n: int, m: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the amount that each row sends, and that each column receives."""
        return sum_by(self.rows, self.amounts, n), sum_by(self.cols, self.amounts, m)


class Side(NamedTuple):
    """The rows or the columns: the least and the most load of each member.

    Attributes:
        capacity, minimum: One number for each member.
        penalty: What each unit of capacity costs that is left unused.
    """

    capacity: np.ndarray
    minimum: np.ndarray
    penalty: float = 0.0

    @classmethod
    def optional(cls, capacity: np.ndarray, penalty: float = 0.0) -> "Side":
        return cls(capacity, np.zeros_like(capacity), penalty)

    def filled(self) -> "Side":
        """Return this side with all its capacity required."""
        return Side(self.capacity, self.capacity)

    @property
    def is_filled(self) -> bool:
        return self.minimum is self.capacity or np.array_equal(self.minimum, self.capacity)

    @property
    def has_minimums(self) -> bool:
        """Whether some capacity is required and some is not."""
        return not self.is_filled and bool(self.minimum.any())

    @property
    def dual_limit(self) -> float:
        """The most that a dual may be, on a side without minimums."""
        return np.inf if self.is_filled else self.penalty

    def take(self, members: Index) -> "Side":
        capacity = self.capacity[members]
        minimum = capacity if self.minimum is self.capacity else self.minimum[members]
        return Side(capacity, minimum, self.penalty)

    def merge(self, labels: np.ndarray, count: int) -> "Side":
        """Return the side in which the members of each of ``count`` labels are one."""
        sums = (sum_by(labels, loads, count) for loads in (self.capacity, self.minimum))
        return Side(next(sums), next(sums), self.penalty)


@dataclass(frozen=True, eq=False)
class Network:
    """Send flow from rows to columns at the least sum of costs and penalties.

    Attributes:
        cost: What a unit costs on each arc.
        rows, cols: The two sides. Every capacity is a positive integer.
        unit_arcs: Whether an arc carries at most one unit, although its ends have room for more.
        volume: The total to send, if that is fixed. The rows' penalty is then only a first guess
            at the price which brings that total about.
        guess: Duals of the rows and of the columns to start from, if any.
    """

    cost: Cost
    rows: Side
    cols: Side
    unit_arcs: bool = False
    volume: float | None = None
    guess: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.cost.shape

    @property
    def is_assignment(self) -> bool:
        """Whether every row and column has a capacity of one."""
        return self.rows.capacity.max(initial=1) == 1 and self.cols.capacity.max(initial=1) == 1

    @property
    def balanced(self) -> bool:
        """Whether both sides are filled, so that only differences of prices matter."""
        return self.rows.is_filled and self.cols.is_filled

    @property
    def is_standard(self) -> bool:
        """Whether the auction and shortest paths can take it: one rule holds for each side."""
        cols_fit = self.balanced or not self.cols.minimum.any()
        return cols_fit and not self.rows.has_minimums and self.volume is None

    def transposed(self) -> "Network":
        guess = self.guess and (self.guess[1], self.guess[0])
        cost = self.cost.transposed()
        return replace(self, cost=cost, rows=self.cols, cols=self.rows, guess=guess)

    def take(self, rows: Index, cols: Index) -> "Network":
        return replace(
            self,
            cost=self.cost.take(rows, cols),
            rows=self.rows.take(rows),
            cols=self.cols.take(cols),
            guess=self.guess and (self.guess[0][rows], self.guess[1][cols]),
        )


class Solution(NamedTuple):
    """A flow, with duals that no unused arc undercuts.

    Attributes:
        flow: The arcs that are used.
        row_duals, col_duals: A dual of ``-inf`` says that nothing is proved.
        finished: False where the time limit stopped the search.
        volume_price: Where the volume is fixed, the rows' penalty that brings it about.
    """

    flow: Flow
    row_duals: np.ndarray
    col_duals: np.ndarray
    finished: bool = True
    volume_price: float = 0.0

    def transposed(self) -> "Solution":
        flow = self.flow.transposed()
        return self._replace(flow=flow, row_duals=self.col_duals, col_duals=self.row_duals)


def sum_by(labels: np.ndarray, amounts: np.ndarray, count: int) -> np.ndarray:
    """Return the sum of ``amounts`` for each label. Unlike ``bincount``, it rounds no integer."""
    sums = np.zeros(count, amounts.dtype)
    np.add.at(sums, labels, amounts)
    return sums


def north_west(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pair two lists of amounts in order, by the north-west corner rule.

    Returns:
        For each overlap, its position in ``left``, its position in ``right`` and its amount.

    >>> [part.tolist() for part in north_west(np.array([2, 0, 3]), np.array([1, 3]))]
    [[0, 0, 2], [0, 1, 1], [1, 1, 2]]
    """
    if len(left) and left.min() == left.max() == 1:  # Single units are never split.
        shares = np.diff(np.minimum(np.cumsum(right), len(left)), prepend=0)
        places = np.repeat(np.arange(len(right)), shares)
        return np.arange(len(places)), places, np.ones_like(places)
    left, right = np.cumsum(left), np.cumsum(right)
    ends = np.sort(np.concatenate([left, right]), kind="stable")
    ends = ends[ends <= min(left.max(initial=0), right.max(initial=0))]
    amounts = np.diff(ends, prepend=0)
    ends, amounts = ends[amounts > 0], amounts[amounts > 0]
    return np.searchsorted(left, ends), np.searchsorted(right, ends), amounts


def fill_in_order(labels: np.ndarray, room: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Share out each label's total among its members, filling the ``room`` of each in turn.

    >>> fill_in_order(np.array([0, 1, 0]), np.array([2, 2, 2]), np.array([3, 1])).tolist()
    [2, 1, 1]
    """
    order = np.argsort(labels, kind="stable")
    before = np.cumsum(room[order]) - room[order]
    before -= before[np.searchsorted(labels[order], labels[order])]
    shares = np.empty_like(room)
    shares[order] = (totals[labels[order]] - before).clip(0, room[order])
    return shares
