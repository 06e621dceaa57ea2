"""From a group to blocks that are known to be feasible, with no large constant involved.

Where the most pairs are sought, a minimum cut splits a group into a block that fills its columns
and one that fills its rows (Dulmage and Mendelsohn). Under ``ratio`` there is a cut for each round.
A member's *level* is the first round in which it is on the short side of the cut. Every best
matching pairs members of one level, apart from the pairs that unit arcs force across a cut. Its
rows of level r have r − 1 or r partners, and its columns are full unless they are of the last
level.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.constraints import Constraints
from matchless.assignment.network import Flow, Network, Side
from matchless.assignment.presolve.cut import Cut, find_cut, listed_in_full
from matchless.assignment.presolve.groups import Part
from matchless.assignment.result import InfeasibleError
from matchless.runtime.run import Run


class Block(NamedTuple):
    """A feasible network for the solvers, whose rows are the problem's columns if it is flipped."""

    part: Part
    flipped: bool

    @classmethod
    def of(cls, part: Part, flipped: bool) -> "Block":
        return cls(part.transposed() if flipped else part, flipped)

    def in_problem(self, flow: Flow) -> Flow:
        """Return a flow of this block in the problem's own rows and columns."""
        flow = flow.within(self.part.rows, self.part.cols)
        return flow.transposed() if self.flipped else flow


class Decomposition:
    """Splits the groups of one problem, and collects what the cuts prove.

    Attributes:
        levels: Those of the rows and of the columns, from 1 to one more than there are rounds.
        forced: The pairs that cross a cut.
        exhausted: The rows and the columns that have all their partners through those.
        largest: For each group that was counted, a flow of the greatest volume, without its costs.
        was_cut: Whether some group has members of different levels.
    """

    def __init__(self, constraints: Constraints, price: float, run: Run) -> None:
        self.constraints, self.price, self.run = constraints, price, run
        n, m = constraints.shape
        self.last = constraints.rounds + 1
        self.levels = np.ones(n, np.int64), np.full(m, self.last)
        self.exhausted = np.zeros(n, bool), np.zeros(m, bool)
        self.forced: list[Flow] = []
        self.largest: list[Flow] = []
        self.was_cut = False

    def _is_flipped(self, network: Network) -> bool:
        """Return whether the columns are the side to be filled, which the solvers call rows."""
        goal = self.constraints.goal
        if goal in ("rows", "columns", "volume") or self.constraints.rounds > 1:
            return goal == "columns"
        return bool(network.rows.capacity.sum() > network.cols.capacity.sum())

    def uncut(self, group: Part) -> Block:
        """Return ``group`` as one block, which is feasible unless a cut says otherwise."""
        block = Block.of(group, self._is_flipped(group.network))
        network, goal = block.part.network, self.constraints.goal
        self.levels[0][group.rows] = self.levels[1][group.cols] = 1 if block.flipped else self.last
        if goal in ("price", "volume"):
            network = replace(network, rows=network.rows._replace(penalty=self.price))
        else:
            network = _filling_rows(network)
        return block._replace(part=block.part._replace(network=network))

    def split(self, group: Part) -> list[Block]:
        """Return the blocks of ``group``, or raise ``InfeasibleError``."""
        goal, run = self.constraints.goal, self.run
        sides = group.network.rows, group.network.cols
        for flipped, side in enumerate(sides):
            required = side.has_minimums if goal in ("rows", "columns") else side.minimum.any()
            # Minimums can also fill the side with more capacity, which the goal leaves open.
            overfilled = (
                goal == ("columns", "rows")[flipped]
                and not self.constraints.divisible
                and side.minimum.sum() > sides[1 - flipped].capacity.sum()
            )
            if required or overfilled:
                self._require_minimums(Block.of(group, bool(flipped)))
        block = self.uncut(group)
        if goal == "price" or (goal == "volume" and not group.network.cost.forbids):
            return [block]
        part = group.transposed() if block.flipped else group
        part = part._replace(network=listed_in_full(part.network, run))
        cut = find_cut(part.network, run)
        self.largest.append(Block(part, block.flipped).in_problem(cut.flow))
        network = replace(block.part.network, cost=part.network.cost)
        moved, wanted = (
            cut.flow.amounts.sum(),
            self.constraints.volume or network.rows.capacity.sum(),
        )
        if not cut.rows.any() or (goal == "volume" and moved >= wanted):
            return [block._replace(part=block.part._replace(network=network))]
        if goal != "most" and (goal == "volume" or wanted - moved > self.constraints.leeway):
            raise self._shortage(
                Block(part, block.flipped), cut, "mass" if goal == "volume" else None
            )
        self.was_cut = True
        served = np.zeros(len(part.rows), np.int64)
        return self._split_at(Block(part, block.flipped), served, cut, 1, self.last - 1, self.last)

    def _require_minimums(self, block: Block) -> None:
        network = block.part.network
        cut = find_cut(replace(network, rows=Side.optional(network.rows.minimum)), self.run)
        if cut.rows.any():
            raise self._shortage(block, cut, "col_minimum" if block.flipped else "row_minimum")

    def _shortage(self, block: Block, cut: Cut, option: str | None) -> InfeasibleError:
        needy = np.sort(block.part.rows[cut.rows])
        scarce = np.union1d(block.part.cols[cut.cols], block.part.cols[cut.forced().cols])
        if block.flipped:
            return InfeasibleError(scarce, needy, "columns", option)
        return InfeasibleError(needy, scarce, "rows", option)

    def _wanted(self, rows: Side, served: np.ndarray, rounds: int) -> np.ndarray:
        """Return the partners that each row still wants in the first ``rounds``."""
        due = np.minimum(rows.capacity, rounds)
        if self.constraints.rounds == 1 and rounds:
            due = rows.capacity
        return np.maximum(np.maximum(due, rows.minimum) - served, 0)

    def _split_at(
        self, block: Block, served: np.ndarray, cut: Cut, first: int, middle: int, last: int
    ) -> list[Block]:
        """Split members of the levels ``first`` to ``last`` by the ``cut`` of round ``middle``.

        ``served`` counts each row's forced pairs, which the columns' limits allow for already.
        """
        network, forced = block.part.network, cut.forced()
        forced = forced._replace(costs=network.cost.pairs(forced.rows, forced.cols))
        self.forced.append(block.in_problem(forced))
        sent, received = forced.loads(*network.shape)
        cols = Side(network.cols.capacity - received, (network.cols.minimum - received).clip(0))
        part, blocks = block.part._replace(network=replace(network, cols=cols)), []
        for short, levels in ((True, (first, middle)), (False, (middle + 1, last))):
            own = np.flatnonzero(cut.rows == short), np.flatnonzero(cut.cols == short)
            inner = Block(part.take(*own), block.flipped)
            blocks += self._split_levels(inner, (served + sent)[own[0]], *levels)
        return blocks

    def _split_levels(self, block: Block, served: np.ndarray, first: int, last: int) -> list[Block]:
        part, network = block.part, block.part.network
        if first < last and len(part.rows):
            middle = (first + last) // 2
            rows = Side.optional(self._wanted(network.rows, served, middle))
            cut = find_cut(replace(network, rows=rows), self.run)
            return self._split_at(block, served, cut, first, middle, last)
        level = last
        own = (part.cols, part.rows) if block.flipped else (part.rows, part.cols)
        # Flipping happens only without rounds, where it swaps the two levels.
        self.levels[0][own[0]] = self.levels[1][own[1]] = 3 - level if block.flipped else level
        most, least = (self._wanted(network.rows, served, r) for r in (level, level - 1))
        rows = Side(most, least)
        kept = np.flatnonzero(rows.capacity), np.flatnonzero(network.cols.capacity)
        for side, members, limits in zip(
            (block.flipped, not block.flipped), part[1:], (rows, network.cols), strict=True
        ):
            self.exhausted[side][members] = limits.capacity == 0
        if not (len(kept[0]) and len(kept[1])):
            return []
        part = part._replace(network=replace(network, rows=rows)).take(*kept)
        part = part if level == self.last else part.transposed()
        part = part._replace(network=_filling_rows(part.network))
        return [Block(part, block.flipped == (level == self.last))]


def _filling_rows(network: Network) -> Network:
    """Return ``network`` with its rows filled, and its columns too if no capacity is left over."""
    tight = network.rows.capacity.sum() == network.cols.capacity.sum()
    cols = network.cols.filled() if tight else network.cols
    return replace(network, rows=network.rows.filled(), cols=cols)
