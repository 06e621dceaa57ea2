"""Equal points merged into one with a capacity, and split again in the answer."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.transport import Lots, Solution, Transport, overlaps
from matchless.costs.spatial import kd_order
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run
from matchless.runtime.threads import spans


class Classes(NamedTuple):
    """Member ``i`` is in the class ``labels[i]``, and ``leaders`` has one member of each class."""

    leaders: np.ndarray
    labels: np.ndarray


class Merger:
    """A problem with equal points merged and, in few dimensions, all points sorted in space.

    Attributes:
        merged: That problem.
    """

    def __init__(self, problem: Transport, points: tuple[np.ndarray, np.ndarray], run: Run) -> None:
        self.problem = problem
        local, places = problem.cost.local, (problem.supply, problem.capacity)
        self.rows, self.cols = (_classes(side, True, local, run) for side in points)
        # Merged ends can use a pair many times. That breaks no rule if one side has so many copies
        # of each point that every partner can be dealt different ones.
        self._dealt = None
        if problem.once:
            for side, classes in enumerate((self.rows, self.cols)):
                plenty = np.bincount(classes.labels).min() >= places[1 - side].max()
                self._dealt = side if plenty and not np.ptp(places[side]) else self._dealt
            if self._dealt is None:
                self.rows, self.cols = (_classes(side, False, local, run) for side in points)
        self.merged = problem
        if (
            problem.cost.local
            or (len(self.rows.leaders), len(self.cols.leaders)) != problem.cost.shape
        ):
            self.merged = replace(
                problem.take(self.rows.leaders, self.cols.leaders),
                supply=np.bincount(self.rows.labels, problem.supply).astype(np.int64),
                capacity=np.bincount(self.cols.labels, problem.capacity).astype(np.int64),
                once=problem.once and self._dealt is None,
            )

    def split(self, solution: Solution) -> Solution:
        """Return the solution of the original problem."""
        lots, problem = solution.lots, self.problem
        if self._dealt == 0:
            lots = _share_out(lots.transposed(), self.cols, problem.capacity).transposed()
            lots = _deal(lots, self.rows)
        else:
            lots = _share_out(lots, self.rows, problem.supply).transposed()
            dealt = self._dealt == 1
            lots = (
                _deal(lots, self.cols) if dealt else _share_out(lots, self.cols, problem.capacity)
            )
            lots = lots.transposed()
        duals = solution.row_duals[self.rows.labels], solution.col_duals[self.cols.labels]
        return Solution(lots, *duals, solution.finished)


def _classes(points: np.ndarray, merge: bool, sort: bool, run: Run) -> Classes:
    firsts = np.arange(len(points))
    if merge:
        bits = np.ascontiguousarray(points).view(np.uint32)
        bits.flags.writeable = False
        hashes = np.empty(len(points), np.uint64)
        run.map(
            lambda s: _hash(bits[s], hashes[s]), spans(len(points), max(2**21 // bits.shape[1], 1))
        )
        _find_firsts(bits, hashes, np.full(2 << len(points).bit_length(), -1, np.int32), firsts)
    leaders = np.flatnonzero(firsts == np.arange(len(points)))
    if sort:
        leaders = leaders[kd_order(points[leaders], run)]
    numbers = np.empty(len(points), np.int64)
    numbers[leaders] = np.arange(len(leaders))
    return Classes(leaders, numbers[firsts])


def _share_out(lots: Lots, classes: Classes, places: np.ndarray) -> Lots:
    """Hand each class's lots to its members, filling them in their order."""
    if len(classes.leaders) == len(places):
        return lots._replace(rows=classes.leaders[lots.rows])
    members = np.argsort(classes.labels, kind="stable")
    count = len(classes.leaders)
    spare = np.bincount(classes.labels, places, count) - np.bincount(lots.rows, lots.amounts, count)
    # One more lot for each class takes up its empty places, so that the two lists keep in step.
    order = np.argsort(np.r_[lots.rows, np.arange(count)], kind="stable")
    lot, member, amounts = overlaps(
        np.r_[lots.amounts, spare.astype(np.int64)][order], places[members]
    )
    real = order[lot] < len(lots.rows)
    return lots.select(order[lot[real]])._replace(rows=members[member[real]], amounts=amounts[real])


def _deal(lots: Lots, classes: Classes) -> Lots:
    """Hand each class's pairs to its members in turn, so that no partner meets one twice."""
    order = np.lexsort((lots.cols, lots.rows))
    pairs = lots.select(order.repeat(lots.amounts[order]))
    sizes, members = np.bincount(classes.labels), np.argsort(classes.labels, kind="stable")
    turns = np.arange(len(pairs.rows)) % sizes[pairs.rows]
    rows = members[(np.cumsum(sizes) - sizes)[pairs.rows] + turns]
    return pairs._replace(rows=rows, amounts=np.ones(len(rows), np.int64))


@kernel
def _hash(bits: np.ndarray, hashes: np.ndarray) -> None:
    for i in range(len(bits)):
        total = np.uint64(0)
        for a in range(bits.shape[1]):
            word = (np.uint64(bits[i, a]) + (np.uint64(a + 1) << np.uint64(32))) * np.uint64(
                0x9E3779B97F4A7C15
            )
            total += (word ^ (word >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        hashes[i] = total ^ (total >> np.uint64(32))


@kernel
def _find_firsts(
    bits: np.ndarray, hashes: np.ndarray, table: np.ndarray, firsts: np.ndarray
) -> None:
    """Point each row at the first one with the same bits."""
    mask = len(table) - 1
    for i in range(len(bits)):
        slot = np.int64(hashes[i]) & mask
        while table[slot] >= 0:
            other, same = table[slot], hashes[table[slot]] == hashes[i]
            for a in range(bits.shape[1] if same else 0):
                same &= bits[i, a] == bits[other, a]
            if same:
                break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = i
        firsts[i] = table[slot]
