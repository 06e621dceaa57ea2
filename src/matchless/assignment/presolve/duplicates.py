"""Equal members merged into one with their summed capacity, and split again in the solution."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.network import (
    Flow,
    Network,
    Side,
    Solution,
    fill_in_order,
    north_west,
    sum_by,
)
from matchless.assignment.presolve.probe import cost_samples
from matchless.costs.base import Cost
from matchless.costs.duplicates import first_equal_rows
from matchless.costs.scans.kd_order import kd_order
from matchless.costs.scans.tiles import TILE_ENTRIES
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

# Proving that members of a matrix are equal reads all of it. On the `matrices` benchmark that pays
# if this part of them are copies, going by this many costs of each.
_WORTHWHILE, _FINGERPRINT = 1 / 4, 12
_FIRST_TILES, _LATER_TILES = 2, 64  # The proof is reconsidered after each batch of so many tiles.


class Classes(NamedTuple):
    """Member ``i`` is in the class ``labels[i]``, and ``leaders`` has one member of each class."""

    leaders: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, firsts: np.ndarray, points: np.ndarray | None, run: Run) -> "Classes":
        """Number the classes of equal ``firsts``, in the k-d order of any ``points``."""
        leaders = np.flatnonzero(firsts == np.arange(len(firsts)))
        if points is not None:
            leaders = leaders[kd_order(points[leaders], run)]
        numbers = np.empty(len(firsts), np.int64)
        numbers[leaders] = np.arange(len(leaders))
        return cls(leaders, numbers[firsts])

    def merge(self, side: Side) -> Side:
        if len(self.leaders) == len(self.labels):
            return side.take(self.leaders)
        return side.merge(self.labels, len(self.leaders))


class Merger:
    """A network with equal members merged and, in few dimensions, all members sorted in space.

    Attributes:
        merged: That network.
    """

    def __init__(self, network: Network, run: Run) -> None:
        self._network = self.merged = network
        cost, sides = network.cost, (network.rows, network.cols)
        points, in_space = _points(cost), cost.low_dimensional
        firsts = [first_equal_rows(side, run) for side in points] if points else _equals(cost, run)
        # A merged arc may carry many units. That breaks no rule of unit arcs if one side has so
        # many copies of each member that every partner can be dealt different ones.
        self._dealt = None
        if network.unit_arcs and firsts:
            for side, own in enumerate(sides):
                copies = np.bincount(firsts[side])
                plenty = copies[copies > 0].min() >= sides[1 - side].capacity.max()
                if plenty and not np.ptp(own.capacity) and not np.ptp(own.minimum):
                    self._dealt = side
        if not firsts or (network.unit_arcs and self._dealt is None):
            firsts = [np.arange(size) for size in network.shape]
        self._rows, self._cols = (
            Classes.of(own, points[side] if in_space else None, run)
            for side, own in enumerate(firsts)
        )
        leaders = self.leaders()
        if in_space or tuple(map(len, leaders)) != network.shape:
            self.merged = replace(
                network.take(*leaders),
                rows=self._rows.merge(network.rows),
                cols=self._cols.merge(network.cols),
                unit_arcs=network.unit_arcs and self._dealt is None,
            )

    def leaders(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each merged row and column, one of the members that it stands for."""
        return self._rows.leaders, self._cols.leaders

    def labels(self) -> np.ndarray:
        """Return the position of each row and then column among the merged rows and columns."""
        return np.r_[self._rows.labels, len(self._rows.leaders) + self._cols.labels]

    def merge(self, flow: Flow) -> Flow:
        """Return a flow of the original network as one of the merged network."""
        return flow.within(self._rows.labels, self._cols.labels)

    def split(self, solution: Solution) -> Solution:
        """Return the solution of the original network."""
        flow, network = solution.flow, self._network
        if self.merged is network:
            return solution
        if self._dealt == 0:
            flow = share_out(flow.transposed(), self._cols, network.cols).transposed()
            flow = _deal(flow, self._rows)
        else:
            flow = share_out(flow, self._rows, network.rows).transposed()
            dealt = self._dealt == 1
            flow = _deal(flow, self._cols) if dealt else share_out(flow, self._cols, network.cols)
            flow = flow.transposed()
        return solution._replace(
            flow=flow,
            row_duals=solution.row_duals[self._rows.labels],
            col_duals=solution.col_duals[self._cols.labels],
        )


def _points(cost: Cost) -> list[np.ndarray]:
    """Return everything that decides a member's costs, for both sides of a cost of vectors."""
    if cost.geometry is None:
        return []
    x, y, _, (left, right, widths) = cost.geometry
    return [np.c_[x, left.T], np.c_[y, right.T]] if len(widths) else [x, y]


def _equals(cost: Cost, run: Run) -> list[np.ndarray]:
    """Return, for both sides, the first member with all the same costs, if enough have copies."""
    if cost.is_sparse:
        return []
    rows, cols = (first_equal_rows(sample) for sample in cost_samples(cost, _FINGERPRINT))
    every_row, every_col = np.arange(len(rows)), np.arange(len(cols))
    if (rows != every_row).sum() + (cols != every_col).sum() < _WORTHWHILE * sum(cost.shape):
        return []

    def compare(span: slice) -> tuple[np.ndarray, np.ndarray]:
        run.check()
        block = cost.block(span, np.s_[:])
        rows_differ = (block != cost.block(rows[span], np.s_[:])).any(1)
        return rows_differ, np.flatnonzero((block != np.take(block, cols, axis=1)).any(0))

    # A few costs suggest who is equal to whom. All of them must bear it out.
    tiles = spans(len(rows), max(TILE_ENTRIES // len(cols), 1))
    rows_apart, cols_apart = [], np.zeros(len(cols), bool)
    ends = [0, *range(_FIRST_TILES, len(tiles), _LATER_TILES), len(tiles)]
    for batch in map(slice, ends, ends[1:]):
        for rows_differ, differing_cols in run.map_shared(compare, tiles[batch]):
            rows_apart.append(rows_differ)
            cols_apart[differing_cols] = True
        if min(cols_apart.mean(), np.concatenate(rows_apart).mean()) > _WORTHWHILE:
            return []
    rows = np.where(np.concatenate(rows_apart), every_row, rows)
    return [rows, np.where(cols_apart, every_col, cols)]


def share_out(flow: Flow, classes: Classes, side: Side) -> Flow:
    """Hand each class's flow to its members in their order: the minimums first, then the rest."""
    if len(classes.leaders) == len(classes.labels):
        return flow._replace(rows=classes.leaders[flow.rows])
    labels, count = classes.labels, len(classes.leaders)
    totals = sum_by(flow.rows, flow.amounts, count)
    loads = fill_in_order(labels, side.minimum, totals)
    loads += fill_in_order(labels, side.capacity - loads, totals - sum_by(labels, loads, count))
    order, members = np.argsort(flow.rows, kind="stable"), np.argsort(labels, kind="stable")
    arc, member, amounts = north_west(flow.amounts[order], loads[members])
    return flow.select(order[arc])._replace(rows=members[member], amounts=amounts)


def _deal(flow: Flow, classes: Classes) -> Flow:
    """Hand each class's units to its members in turn, so that no partner meets one twice."""
    order = np.lexsort((flow.cols, flow.rows))
    units = flow.select(order.repeat(flow.amounts[order]))
    sizes, members = np.bincount(classes.labels), np.argsort(classes.labels, kind="stable")
    turns = np.arange(len(units.rows)) % sizes[units.rows]
    rows = members[(np.cumsum(sizes) - sizes)[units.rows] + turns]
    return Flow.of_pairs(rows, units.cols, units.costs)
