"""The one problem that the solver solves, and its answer."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from matchless.costs.base import Cost, Index


class Lots(NamedTuple):
    """``amounts`` of pairs between ``rows`` and ``cols``, each pair at ``costs``."""

    rows: np.ndarray
    cols: np.ndarray
    amounts: np.ndarray
    costs: np.ndarray

    @classmethod
    def none(cls) -> "Lots":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    @classmethod
    def join(cls, parts: "list[Lots]") -> "Lots":
        return cls(*(np.concatenate(arrays) for arrays in zip(cls.none(), *parts, strict=True)))

    def select(self, index: Index) -> "Lots":
        return Lots(*(array[index] for array in self))

    def transposed(self) -> "Lots":
        return Lots(self.cols, self.rows, self.amounts, self.costs)

    def within(self, rows: np.ndarray, cols: np.ndarray) -> "Lots":
        """Renumber the lots of a part whose members are ``rows`` and ``cols`` of the whole."""
        return Lots(rows[self.rows], cols[self.cols], self.amounts, self.costs)

    def loads(self, n: int, m: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of partners of each row and of each column."""
        return (
            np.bincount(self.rows, self.amounts, n).astype(np.int64),
            np.bincount(self.cols, self.amounts, m).astype(np.int64),
        )


@dataclass(frozen=True, eq=False)
class Transport:
    """Fill the places of rows and columns with pairs, at least cost.

    Each place left empty costs the *ceiling* of its row or column, and ``inf`` demands that it be
    filled. Unequal sides and priced rejection are both choices of ceilings, and a ceiling is also
    the most that its member's dual value may be.

    Attributes:
        cost: What each pair costs.
        supply: The places of each row, at least one.
        capacity: The places of each column, at least one.
        row_ceilings, col_ceilings: See above.
        once: Whether a pair may be used only once, although both its ends have room for more.
        guess: Duals of rows and of columns to start from, if any.
    """

    cost: Cost
    supply: np.ndarray
    capacity: np.ndarray
    row_ceilings: np.ndarray
    col_ceilings: np.ndarray
    once: bool = False
    guess: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def unit(self) -> bool:
        """Whether every row and column has one place."""
        return self.supply.max(initial=1) == 1 and self.capacity.max(initial=1) == 1

    @property
    def even(self) -> bool:
        """Whether all rows have one ceiling, and columns are all filled or all free to be empty."""
        same = (self.row_ceilings == self.row_ceilings[0]).all()
        return bool(same and (self.closed or not self.col_ceilings.any()))

    @property
    def closed(self) -> bool:
        """Whether the columns must be filled too, so that only differences of prices matter."""
        return bool(self.col_ceilings[0] == np.inf)

    def transposed(self) -> "Transport":
        cost, ceilings = self.cost.transposed(), (self.col_ceilings, self.row_ceilings)
        guess = self.guess and (self.guess[1], self.guess[0])
        return Transport(cost, self.capacity, self.supply, *ceilings, self.once, guess)

    def take(self, rows: Index, cols: Index) -> "Transport":
        return replace(
            self,
            cost=self.cost.take(rows, cols),
            supply=self.supply[rows],
            capacity=self.capacity[cols],
            row_ceilings=self.row_ceilings[rows],
            col_ceilings=self.col_ceilings[cols],
            guess=self.guess and (self.guess[0][rows], self.guess[1][cols]),
        )


class Solution(NamedTuple):
    """Pairs, with duals that no pair outside them undercuts.

    A dual of ``-inf`` says that nothing is proved, as after a time limit.
    """

    lots: Lots
    row_duals: np.ndarray
    col_duals: np.ndarray
    finished: bool = True

    def transposed(self) -> "Solution":
        return Solution(self.lots.transposed(), self.col_duals, self.row_duals, self.finished)


def overlaps(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lay two lists of amounts side by side, and return which overlap and by how much.

    >>> [part.tolist() for part in overlaps(np.array([2, 0, 3]), np.array([1, 3]))]
    [[0, 0, 2], [0, 1, 1], [1, 1, 2]]
    """
    left, right = np.cumsum(left), np.cumsum(right)
    ends = np.sort(np.concatenate([left, right]), kind="stable")
    ends = ends[ends <= min(left.max(initial=0), right.max(initial=0))]
    amounts = np.diff(ends, prepend=0)
    ends, amounts = ends[amounts > 0], amounts[amounts > 0]
    return np.searchsorted(left, ends), np.searchsorted(right, ends), amounts
