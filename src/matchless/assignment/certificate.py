"""Complementary slackness, judged pair by pair. The solver and the checker share this.

Here a row's dual includes the price P that a pair earns, so that a pair's reduced cost is its cost
less two duals. A flow is optimal if no unused pair has a negative reduced cost, no used pair has a
positive one, and each dual suits its member's load. A row that could drop a unit must have a dual
of at most P, and one that could add a unit at least P; for a column the same holds with zero.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.constraints import Constraints
from matchless.assignment.network import Flow, Side
from matchless.assignment.presolve.groups import split_groups
from matchless.assignment.problem import Problem
from matchless.costs.base import Cost, batches, doubled_to
from matchless.costs.derived import ReducedCost
from matchless.runtime.rounding import (
    EXACT_INTEGERS,
    LARGEST_AMPLIFICATION,
    OPTIMAL,
    ROUNDOFF,
    TIER_GAP,
    distil,
    sampled_median,
    weighted_sum,
)
from matchless.runtime.run import OutOfTime, Run

# With integer costs, the rounding of smaller falls cannot add up to 1 over all members.
_PLAIN_FALL = 2**20
# A row whose rough bound proves nothing is scanned with a longer list, and then precisely.
_SHORTEST, _LONGER = 8, 64


class Duals(NamedTuple):
    """A dual for each row and then each column, as the exact sum of a column of ``terms``."""

    terms: np.ndarray
    price: float

    def reduced_cost(self, problem: Problem, allowance: float = 0.0) -> ReducedCost:
        n, remainder = problem.cost.shape[0], problem.matrix and problem.matrix.remainder()
        sides = self.terms[:, :n], self.terms[:, n:]
        return ReducedCost(problem.cost, *sides, remainder or None, allowance)


class Tolerances(NamedTuple):
    """How much each used pair, and each member's condition, may be off by rounding."""

    pairs: np.ndarray
    members: np.ndarray


class Judgement(NamedTuple):
    """How far a flow and its duals are from complementary slackness.

    Attributes:
        gap: The objective less the duals' lower bound. No term of it is negative, so none cancels.
        tolerance: The sum of the tolerances.
        pair_errors, member_errors: Each used pair's reduced cost, and how far each member's dual is
            from suiting its load.
    """

    gap: float
    tolerance: float
    pair_errors: np.ndarray
    member_errors: np.ndarray


class Audit:
    """One flow of one problem, ready to be held against duals.

    Attributes:
        can_add, can_drop: How much load each row and then column could gain and lose.
        feasible: Whether no member is below its minimum.
    """

    def __init__(self, problem: Problem, constraints: Constraints, flow: Flow, run: Run) -> None:
        self.problem, self.constraints, self.flow = problem, constraints, flow
        self.n, m = constraints.shape
        self.loads = np.concatenate(flow.loads(self.n, m))
        self.capacity = np.concatenate([constraints.rows.capacity, constraints.cols.capacity])
        self.minimum = np.concatenate([constraints.rows.minimum, constraints.cols.minimum])
        self.can_add, self.can_drop = self.capacity - self.loads, self.loads - self.minimum
        self.feasible = bool(self.can_drop.min(initial=0) >= -constraints.leeway)
        if constraints.volume is not None:
            self.feasible &= abs(flow.amounts.sum() - constraints.volume) <= constraints.leeway
        for room in (self.can_add, self.can_drop):
            room[room <= constraints.leeway] = 0
        self._measure_tiers(run)

    def _measure_tiers(self, run: Run) -> None:
        """Find the size by which each used pair is judged, and the mean size of its tier.

        The first is its own cost, or the median of its tier if that is larger: a cost that is small
        by chance asks for no more precision than its like.
        """
        sizes = np.abs(self.flow.costs)
        ordered = np.sort(sizes[sizes > 0])
        self._scales, self._means = sizes, np.zeros(len(sizes))
        self.finest_scale = abs(self.problem.price) or np.inf
        if len(ordered):
            edges = np.r_[
                0, np.flatnonzero(ordered[1:] / TIER_GAP > ordered[:-1]) + 1, len(ordered)
            ]
            tiers = np.searchsorted(ordered[edges[1:-1]], sizes, "right")
            medians = ordered[(edges[:-1] + edges[1:]) // 2]
            self._scales, self.finest_scale = np.maximum(sizes, medians[tiers]), medians[0]
            self._means = (np.add.reduceat(ordered, edges[:-1]) / np.diff(edges))[tiers]
        price, priced = abs(self.problem.price), self.constraints.goal == "price"
        try:
            # A pair that costs nothing could cost less, where some costs are negative.
            if len(ordered) < len(sizes) and (floor := self.problem.cost.floor(run)) < 0:
                self.finest_scale = min(self.finest_scale, -floor)
            if priced and not self.problem.exact and self.finest_scale / TIER_GAP > price:
                self.finest_scale = min(self.finest_scale, max(self._finest_missed(run), price))
        except OutOfTime:  # Either may read all pairs. Without them, the strictest scale holds.
            self.finest_scale = 0.0
        self._scales = np.where(sizes > 0, self._scales, self.finest_scale)

    def _finest_missed(self, run: Run) -> float:
        """Return the least size of a pair that is worth its price, between members with room.

        Adding it would displace no pair, so the sizes of those in use say nothing about it.
        """
        room, price = self.can_add > 0, self.problem.price
        ceilings = np.where(room[: self.n], price, -np.inf)
        prices = np.where(room[self.n :], 0.0, np.inf)
        least = self.least_values(self.problem.cost, ceilings, prices, np.zeros(self.n), 0, run)
        return float(np.abs(least[least < ceilings]).min(initial=np.inf))

    def least_values(
        self,
        cost: Cost,
        ceilings: np.ndarray,
        prices: np.ndarray,
        slips: np.ndarray,
        tie: float,
        run: Run,
    ) -> np.ndarray:
        """Return each row's least cost plus price among the pairs it could add, up to its ceiling.

        A scan's bound on the unlisted columns will do where it is within ``slips`` of that.
        """
        (n, m), constraints, flow = cost.shape, self.constraints, self.flow
        least, made, partners = ceilings.copy(), np.array([n * m]), np.zeros(n, np.int64)
        if (
            constraints.unit_arcs
        ):  # Otherwise a pair in use could carry more, or a capacity forbids it.
            made, partners = np.r_[np.sort(flow.rows * m + flow.cols), made], self.loads[:n]
        lengths = doubled_to(2 * partners + 2, _SHORTEST)
        involved = Side.optional(1 * (ceilings > -np.inf) * (self.capacity[:n] > 0))
        offered = Side.optional(1 * (prices < np.inf) * (self.capacity[n:] > 0))
        groups = replace(constraints, rows=involved, cols=offered, volume=None)
        for network, rows, cols in split_groups(cost, groups, None, run):
            for asked, length in batches(np.arange(len(rows)), lengths[rows], len(cols)):
                run.advance(len(asked) / n)
                for k, precise in ((length, False), (length + _LONGER, False), (length, True)):
                    ties = 0.0 if precise and tie < np.inf else tie
                    found = network.cost.scan(
                        asked, prices[cols], min(k, len(cols)), run, ties, precise
                    )
                    i, j = rows[asked], cols[found.cols]
                    keys = i[:, None] * m + j
                    values = np.where(
                        made[np.searchsorted(made, keys)] == keys, np.inf, found.costs + prices[j]
                    )
                    least[i] = np.minimum(least[i], values.min(1))
                    unsure = (found.bounds < least[i] - slips[i]) & (k < len(cols))
                    if precise:
                        least[i[unsure]] = found.bounds[unsure]
                    if not len(asked := asked[unsure]):
                        break
        return least

    def pair_sizes(self, sizes: np.ndarray) -> np.ndarray:
        """Return, for each used pair, the sum of its two members' ``sizes``."""
        return sizes[self.flow.rows] + sizes[self.n + self.flow.cols]

    def tolerances(self, sizes: np.ndarray, finest: bool = False) -> Tolerances:
        """Return what rounding may explain, where the members' duals have these ``sizes``.

        Args:
            finest: Whether to judge every pair like those of the smallest tier.
        """
        if self.problem.exact:
            return Tolerances(np.zeros(len(self.flow.rows)), np.zeros(len(sizes)))
        costs, scales = np.abs(self.flow.costs), self._scales
        if finest:
            scales = np.minimum(scales, self.finest_scale * TIER_GAP)
            costs = np.minimum(costs, scales)
        duals = self.pair_sizes(sizes)
        typical = sampled_median(costs + duals)
        with np.errstate(over="ignore"):
            pairs = costs + np.minimum(
                duals + typical + self._means, LARGEST_AMPLIFICATION * scales
            )
            members = np.minimum(
                sizes + typical + self._means.min(initial=np.inf if len(costs) else 0),
                LARGEST_AMPLIFICATION * self.finest_scale,
            )
        return Tolerances(OPTIMAL * pairs, OPTIMAL * members)

    def unresolved(self, sizes: np.ndarray, tolerances: Tolerances) -> np.ndarray:
        """Return the used pairs for which duals of these ``sizes`` are too coarse in float64."""
        if self.problem.exact:
            return self.pair_sizes(sizes) > 4 * EXACT_INTEGERS
        return ROUNDOFF * self.pair_sizes(sizes) > tolerances.pairs / 2

    def judge(
        self, duals: Duals, tolerances: Tolerances, exactly: bool, falls: np.ndarray | None = None
    ) -> Judgement:
        """Measure the errors of ``duals``, whose rows' part must first be lowered by ``falls``."""
        flow, n, terms = self.flow, self.n, duals.terms
        if exactly:
            pair_errors = duals.reduced_cost(self.problem).reduce(flow.rows, flow.cols, flow.costs)
        else:
            pair_errors = flow.costs - terms[0, n + flow.cols] - terms[0, flow.rows]
        # Under `ratio`, a row's r-th partner earns P once more for each later round.
        last = np.zeros(len(self.loads))
        later = self.constraints.rounds - self.loads[:n] if self.constraints.rounds > 1 else 0
        last[:n] = duals.price * (1 + later)
        following = last.copy()
        following[:n] -= duals.price * (self.constraints.rounds > 1)
        above = [
            distil(np.r_[terms, [-gain]])[0] if exactly else terms[0] - gain
            for gain in (last, following)
        ]
        if falls is not None:
            # A fall is rounded, and a huge one would swallow the errors that it is added to. So
            # each condition gets the end of the fall's range that is worse for it.
            doubt = ROUNDOFF * np.where(self.problem.exact & (falls < _PLAIN_FALL), 0, falls)
            pair_errors = pair_errors + falls[flow.rows] + doubt[flow.rows]
            above[0][:n] = above[0][:n] - falls + doubt
            above[1][:n] = above[1][:n] - falls - doubt
        too_high = np.where(self.can_drop > 0, np.maximum(above[0], 0), 0)
        too_low = np.where(self.can_add > 0, np.maximum(-above[1], 0), 0)
        pair_errors = np.maximum(pair_errors, 0)
        with np.errstate(over="ignore"):
            gap = weighted_sum(pair_errors, flow.amounts)
            gap += weighted_sum(too_high, self.can_drop) + weighted_sum(too_low, self.can_add)
            rooms = np.minimum(self.can_add[:n], self.capacity[n:].sum())
            tolerance = weighted_sum(tolerances.pairs, flow.amounts)
            tolerance += weighted_sum(tolerances.members[:n], rooms)
        return Judgement(gap, tolerance, pair_errors, np.maximum(too_high, too_low))

    def suits_levels(self, row_levels: np.ndarray, col_levels: np.ndarray) -> bool:
        """Return whether the loads are those that the levels prove to be the best possible.

        The proof also needs that no unused pair leads from a row to a column of a higher level.
        """
        n, rounds, flow = self.n, self.constraints.rounds, self.flow
        full, loads = self.can_add == 0, self.loads[:n]
        rows_suit = full[:n] | (row_levels <= rounds)
        if rounds > 1:
            rows_suit &= full[:n] | (loads >= row_levels - 1)
            rows_suit &= loads <= np.maximum(row_levels, self.minimum[:n])
        cols_suit = full[n:] | (col_levels > rounds)
        crossing = col_levels[flow.cols] < row_levels[flow.rows]
        return bool(rows_suit.all() and cols_suit.all() and not crossing.any())
