"""The solutions of a problem's blocks, put together into one flow with one certificate."""

import math
from dataclasses import dataclass, field

import numpy as np

from matchless.assignment.certificate import Duals
from matchless.assignment.network import Flow, Solution
from matchless.assignment.presolve.feasibility import Block, Decomposition
from matchless.assignment.problem import Problem
from matchless.assignment.scaling import price_shares
from matchless.costs.base import Cost, batches
from matchless.runtime.rounding import EQUAL
from matchless.runtime.run import OutOfTime, Run

# The price of a pair is rounded up to this many bits. Its multiples are then exact, and it keeps a
# margin over duals that refinement still moves a little.
_PRICE_BITS = 20


@dataclass
class SolvedBlock:
    """A block with its flow, and the duals of its rows and then its columns as a sum of terms.

    Attributes:
        sizes: How large the duals were that the solver last worked with, which sets their rounding.
    """

    block: Block
    flow: Flow
    terms: np.ndarray
    sizes: np.ndarray
    finished: bool
    volume_price: float

    @classmethod
    def of(cls, block: Block, solution: Solution) -> "SolvedBlock":
        duals = np.concatenate([solution.row_duals, solution.col_duals])
        return cls(block, solution.flow, duals[None], np.abs(duals), *solution[3:])

    def members(self, n: int) -> np.ndarray:
        """Return the positions of its members among the problem's ``n`` rows and its columns."""
        _, rows, cols = self.block.part
        return np.concatenate([rows + n, cols] if self.block.flipped else [rows, cols + n])


@dataclass
class Answer:
    """What the solvers found for one problem.

    Attributes:
        cost: The cost that they worked with, which may be capped.
        stopped: Whether time ran out before some group was split into blocks.
    """

    problem: Problem
    cost: Cost
    decomposition: Decomposition
    blocks: list[SolvedBlock] = field(default_factory=list)
    stopped: bool = False

    @property
    def finished(self) -> bool:
        return not self.stopped and all(solved.finished for solved in self.blocks)

    def flow(self) -> Flow:
        flows = [solved.block.in_problem(solved.flow) for solved in self.blocks]
        return Flow.join(flows + self.decomposition.forced)

    def local_duals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms of every member's dual within its block, and their ``sizes``."""
        (n, m), cols = self.cost.shape, self.problem.constraints.cols
        depth = max((len(solved.terms) for solved in self.blocks), default=1)
        terms, sizes = np.zeros((depth + 1, n + m)), np.zeros(n + m)
        all_filled = self.decomposition.constraints.goal == "rows" and cols.is_filled
        for solved in self.blocks:
            members, (rows, _) = solved.members(n), solved.block.part.network.shape
            terms[: len(solved.terms), members], sizes[members] = solved.terms, solved.sizes
            # The duals of a tight block may all shift. Its columns could have room in the problem,
            # so none may be positive.
            if solved.block.part.network.balanced and not all_filled and solved.finished:
                shift = max(solved.terms[:, rows:].sum(0).max(), 0)
                shift = shift if len(solved.terms) == 1 else _rounded_up(shift)
                terms[-1, members[:rows]], terms[-1, members[rows:]] = shift, -shift
        return terms if terms[-1].any() else terms[:-1], sizes

    def least_price(self, duals: np.ndarray, run: Run) -> float:
        """Return a price of a pair at which the ``duals`` of all blocks make one certificate."""
        (n, _), decomposition = self.cost.shape, self.decomposition
        if not decomposition.was_cut:
            filled = [
                solved.members(n)[: solved.block.part.network.shape[0]] for solved in self.blocks
            ]
            price = max((duals[members].max() for members in filled), default=0.0)
            return _rounded_up(max(price, 0) if decomposition.constraints.rounds > 1 else price)
        # The price must outweigh each dual, keep out the pairs that lead to a lower level, and keep
        # in those that are forced.
        forced = Flow.join(decomposition.forced)
        try:
            floor = self.cost.floor(run)
        except OutOfTime:  # It may have to read all pairs.
            return np.inf
        self._price_exhausted(duals, floor)
        gains = forced.costs - duals[forced.rows] - duals[n + forced.cols]
        tops = duals[:n].max() + duals[n:].max() - floor
        sizes = np.abs(duals) if decomposition.constraints.rounds > 1 else duals
        return _rounded_up(max(sizes.max(), tops, gains.max(initial=0)))

    def _price_exhausted(self, duals: np.ndarray, floor: float) -> None:
        """Lower the duals of members that a cut left without capacity, below all their pairs."""
        n, (rows, cols) = self.cost.shape[0], self.decomposition.exhausted
        for own, members, other in ((duals[:n], rows, duals[n:]), (duals[n:], cols, duals[:n])):
            if members.any():
                # The margin keeps a large dual from rounding the floor away.
                depth = _rounded_up(max(other.max() - floor, 0))
                own[members] = -math.ceil(depth) if self.problem.exact else -depth

    def duals(self, run: Run) -> tuple[Duals, np.ndarray] | None:
        """Return the certificate's duals and the ``sizes`` behind them, if every block has some."""
        problem, decomposition = self.problem, self.decomposition
        terms, sizes = self.local_duals()
        if self.stopped or not np.isfinite(terms).all():
            return None
        goal, price = decomposition.constraints.goal, problem.price
        if goal == "volume":
            price = self.blocks[0].volume_price if self.blocks else 0.0
            if problem.exact and len(terms) == 1:
                # Rounding all potentials one way keeps every inequality between integer costs.
                n, price = self.cost.shape[0], math.floor(price)
                terms = np.c_[np.floor(terms[:, :n]), np.ceil(terms[:, n:])]
        elif goal == "most" or decomposition.was_cut:
            rounded = terms.sum(0)
            before, least = rounded.copy(), self.least_price(rounded, run)
            if least == np.inf:
                return None
            terms[0] += rounded - before
            least = math.ceil(least) if problem.exact else least
            price = max(least, price) if problem.constraints.goal == "price" else least
        if price:
            shares = price_shares(decomposition.constraints.rounds, decomposition.levels)
            terms = np.r_[terms, [price * shares]]
        return Duals(terms, 0.0 if goal in ("rows", "columns") else float(price)), sizes


def price_absent_members(problem: Problem, duals: Duals, run: Run) -> None:
    """Give the members without capacity the largest duals that none of their pairs undercuts."""
    constraints, cost, (n, m) = problem.constraints, problem.cost, problem.cost.shape
    absent = np.concatenate([constraints.rows.capacity, constraints.cols.capacity]) == 0
    if not (absent.any() and n and m):
        return
    values, rows, cols = duals.terms.sum(0), np.s_[:n], np.s_[n:]
    for own, other, side, most in (
        (rows, cols, constraints.rows, duals.price),
        (cols, rows, constraints.cols, 0.0),
    ):
        members, scanned = np.flatnonzero(absent[own]), cost if own == rows else cost.transposed()
        # Absent rows come first, and need not yet mind the absent columns.
        prices = np.where(absent[other] & (own == rows), np.inf, -values[other])
        try:
            for batch, k in batches(members, np.full(len(members), 2), len(prices)):
                found = scanned.scan(batch, prices, k, run)
                least = np.minimum((found.costs + prices[found.cols]).min(1), found.bounds)
                least = (
                    np.floor(least)
                    if problem.exact
                    else least - EQUAL * np.abs(np.nan_to_num(least))
                )
                capped = np.minimum(least, most)
                values[own][batch] = (
                    np.where(least < np.inf, least, most) if side.is_filled else capped
                )
        except OutOfTime:
            break
    duals.terms[:, absent] = 0
    duals.terms[0, absent] = values[absent]


def _rounded_up(value: float) -> float:
    if not value:
        return 0.0
    grain = 2.0 ** (math.frexp(value)[1] - _PRICE_BITS)
    return (math.ceil(value / grain) + 1) * grain
