"""The exact finish by the network simplex, within a trust region around the prices.

In each round no dual may move by more than a radius. An artificial arc at that cost takes up
whatever a member cannot place, so the shortlists need not hold a feasible flow, and an arc whose
reduced cost exceeds twice the radius cannot matter and is left out. This is the boxstep method of
Marsten, Hogan and Blankenship (1975). The radius grows while artificial arcs carry flow. Rows that
have passed their bounds are rescanned between rounds, so the last round's duals hold for all pairs.
"""

import itertools
from typing import NamedTuple

import numpy as np

from matchless.assignment.network import UNLIMITED, Flow, Solution, sum_by
from matchless.assignment.solvers.shortlists import Arcs, arcs_of
from matchless.assignment.solvers.simplex import Graph, minimise, with_artificial_arcs
from matchless.assignment.solvers.slackness import MANY_MISSES, Slackness, Windows, mark_held
from matchless.assignment.solvers.state import FEW_COLUMNS
from matchless.runtime.kernel import bare_kernel, step
from matchless.runtime.rounding import power_of_two, sampled_median

# These were set on the `transport` benchmark. A radius larger than the prices need lets the simplex
# try arcs that it must then undo, and each further round costs a pass over the lists.
_GROWTH = 2
_MOST_GROWTH = 2**8  # The growth itself doubles up to this, while rounds place nothing more.
# A whole flow in space gets a radius of this many times its worst error, so that it stays whole.
_HEADROOM = 16
_FEWEST_TIES = 16  # A smaller radius would be lost in rounding.
_MOST_POLISHES = 8  # Rounds that only chase rounding. What they leave goes to the refinement.
# Where most pairs tie, scans list the same few cheap columns for all rows. Arcs between this many
# neighbours in the k-d order, each way, tie every price to those around it.
_NEIGHBOURS = 2
_ROUGH_ROWS = 1 / 50  # A coarse level may leave this part of its rows short of their best columns.
_POTENTIAL_BITS = 61  # The sum of the costs on any path of the tree must fit in int64.


class _Round(NamedTuple):
    """What a round's graph is built from, with ``held`` as the flow's arcs by row.

    Attributes:
        settled: The rows that are full and have no reason to give flow up, so that one with a
            single arc within reach can be left out.
        reach: Twice the radius.
        unit: The cost that the integer 1 stands for.
        rounding: The relative error of a price.
    """

    lists: Arcs
    held: Arcs
    amounts: np.ndarray
    row_duals: np.ndarray
    prices: np.ndarray
    settled: np.ndarray
    unit_arcs: bool
    reach: float
    unit: float
    rounding: float


class TrustRegion(Slackness):
    """The rounds of the simplex on one network."""

    def solve(self, radius: float, rough: bool = False) -> Solution:
        """Return the optimum or, if ``rough``, a flow whose prices are nearly optimal."""
        state, network = self.state, self.state.network
        self.volume_price = network.rows.penalty
        spatial = network.cost.low_dimensional and self.n < FEW_COLUMNS * network.shape[1]
        growth, before, polishes, whole = _GROWTH, np.inf, 0, False
        for count in itertools.count():
            state.run.check()
            windows = self._windows()
            row_duals, errors, misses = self._prove_rows(
                windows, radius / _HEADROOM if whole else radius
            )
            unplaced = self._unplaced(windows)
            polishes += not (unplaced or misses >= 0)
            done = np.count_nonzero(errors) <= self.n * _ROUGH_ROWS * rough
            if not unplaced and (done or polishes > _MOST_POLISHES):
                break
            if whole := spatial and not unplaced:
                radius = max(_HEADROOM * errors.max(), 0 if count else radius)
            elif count and not unplaced:
                radius = min(radius * _GROWTH, errors.max())
            elif count and misses <= self.n * MANY_MISSES:
                growth = min(2 * growth, _MOST_GROWTH) if unplaced >= before else _GROWTH
                radius *= growth
            tie, before = state.tie(row_duals), unplaced or np.inf
            radius = power_of_two(max(radius, 1.0 if network.cost.integral else _FEWEST_TIES * tie))
            if spatial and (misses > self.n * MANY_MISSES or not count):
                self._list_neighbours()
                row_duals = self._row_duals(windows)[0]
            self._round(row_duals, windows, radius, tie)
            state.run.advance(1 / 8)
        row_duals = np.minimum(row_duals, state.lists.bounds)
        return Solution(state.flow, row_duals, -state.prices, True, self.volume_price)

    def _list_neighbours(self) -> None:
        """List, beside each arc in use, the arcs to and from its ends' neighbours in space."""
        state, (n, m) = self.state, self.state.network.shape
        flow, steps = state.flow, np.r_[-_NEIGHBOURS:0, 1 : _NEIGHBOURS + 1][:, None]
        rows = np.r_[(flow.rows + steps).clip(0, n - 1), flow.rows + 0 * steps].T.ravel()
        cols = np.r_[flow.cols + 0 * steps, (flow.cols + steps).clip(0, m - 1)].T.ravel()
        state.lists.include(rows, cols, state.network.cost.pairs(rows, cols), state.prices)

    def _unplaced(self, windows: Windows) -> float:
        """Return how much flow is missing or in excess, by the limits and the columns' prices."""
        duals, n, volume = -self.state.prices, self.n, self.state.network.volume
        missing, excess = self.minimum - self.loads, self.loads - self.capacity
        missing[n:] = np.where(duals < windows.least[n:], -excess[n:], 0)
        excess[n:] = np.where(duals > windows.most[n:], self.loads[n:] - self.minimum[n:], 0)
        unplaced = np.maximum(missing, excess).clip(0).sum(dtype=float)
        return unplaced + (0 if volume is None else abs(int(self.loads[:n].sum()) - volume))

    def _round(self, row_duals: np.ndarray, windows: Windows, radius: float, tie: float) -> None:
        """Solve the problem with every dual within ``radius`` of its present value."""
        state, n, network = self.state, self.n, self.state.network
        duals, members = np.r_[row_duals, -state.prices], len(self.capacity)
        unit = radius * 2.0 ** (members.bit_length() - _POTENTIAL_BITS)
        # Leaving capacity unused is one more arc of each member, from the root or to it.
        slack, spare = self.penalties - duals, self.capacity - self.minimum
        may_idle = (spare > 0) & (slack <= 2 * radius)
        settled = (self.loads == self.capacity) & ~may_idle
        plan = _Round(
            state.lists.arcs,
            self.held,
            state.flow.amounts,
            row_duals,
            state.prices,
            settled[:n],
            network.unit_arcs,
            2 * radius,
            unit,
            self._rounding,
        )
        pairs, costs, fixed = self._pair_arcs(plan)
        loads = sum_by(np.r_[pairs.tails, pairs.heads], np.tile(pairs.flows, 2), members)
        loads += np.concatenate(fixed.loads(*network.shape))
        idle = np.where(slack < -2 * radius, spare, (self.capacity - loads).clip(0, spare))
        idle *= may_idle
        excess = self.capacity - loads - idle
        excess[n:] *= -1
        may_idle &= slack >= -2 * radius

        # Only members that can change take part. After them come a hub, which collects what the
        # rows leave unused where the volume is fixed, and the root.
        active = (excess != 0) | (duals < windows.least) | (duals > windows.most)
        active[pairs.tails] = active[pairs.heads] = True
        active[:n] |= may_idle[:n] & (network.volume is not None)
        nodes, count = np.cumsum(active) - 1, int(active.sum())
        hub, root = count if network.volume is not None else count + 1, count + 1
        uncollected = 0
        if network.volume is not None:
            uncollected = idle[:n].sum() - (self.capacity[:n].sum() - network.volume)
        idlers = np.flatnonzero(may_idle & active)
        real = Graph(
            np.r_[nodes[pairs.tails], np.where(idlers < n, nodes[idlers], root)],
            np.r_[nodes[pairs.heads], np.where(idlers < n, hub, nodes[idlers])],
            np.r_[pairs.costs, np.rint(slack[idlers] / unit).astype(np.int64)],
            np.r_[pairs.capacities, spare[idlers]],
            np.r_[pairs.flows, idle[idlers]],
        )
        radii = np.full(root, round(radius / unit))
        graph = with_artificial_arcs(real, np.r_[excess[active], uncollected], radii)
        tolerance = 0 if network.cost.integral else int(tie / unit)
        try:
            moves = minimise(graph, root + 1, tolerance, state.run) * unit
        finally:
            amounts = graph.flows[: len(costs)]
            used = np.flatnonzero(amounts)
            ends = pairs.tails[used].astype(np.int64), pairs.heads[used].astype(np.int64) - n
            self._adopt(Flow.join([fixed, Flow(*ends, amounts[used], costs[used])]))

        changes = np.zeros(members)
        changes[active] = moves[:count]
        if network.balanced:  # The common part of the change would only make the prices large.
            changes -= sampled_median(moves[:count])
        self.volume_price += moves[hub]
        self.penalties[:n] += moves[hub]
        self._move_prices(changes[n:], 4 * (unit + tie))

    def _pair_arcs(self, plan: _Round) -> tuple[Graph, np.ndarray, Flow]:
        """Return the arcs within reach, their true costs, and the flow that cannot change."""
        size = plan.lists.counts.sum(dtype=np.int64) + len(plan.amounts)
        arrays = (np.empty(size, kind) for kind in ("u4", "u4", "i8", "i8", "i8"))
        graph, costs, fixed = Graph(*arrays), np.empty(size), np.zeros(len(plan.amounts), bool)
        count = _arcs_within_reach(plan, self._marks, graph, costs, fixed)
        graph = Graph(*(array[:count] for array in graph))
        return graph, costs[:count], self.state.flow.select(fixed)


@step
def _add_arc(
    plan: _Round, graph: Graph, costs: np.ndarray, at: int, i: int, j: int, cost: float
) -> float:
    """Write an empty arc at position ``at``, and return its reduced cost."""
    reduced = cost + plan.prices[j] - plan.row_duals[i]
    # An arc that is tight but for rounding must be exactly so, to be found by the first tree.
    if abs(reduced) <= 2 * plan.rounding * (abs(cost) + abs(plan.prices[j])):
        reduced = 0.0
    if abs(reduced) <= plan.reach:
        graph.costs[at] = round(reduced / plan.unit)
        graph.tails[at], graph.heads[at], costs[at] = i, len(plan.row_duals) + j, cost
        graph.capacities[at], graph.flows[at] = 1 if plan.unit_arcs else UNLIMITED, 0
    return reduced


@bare_kernel
def _arcs_within_reach(
    plan: _Round, marks: np.ndarray, graph: Graph, costs: np.ndarray, fixed: np.ndarray
) -> int:
    """Fill ``graph`` and return its size. Flow on an arc that is out of reach above is dropped."""
    lists, held, count = plan.lists, plan.held, 0
    for i in range(len(plan.row_duals)):
        first, dropped = count, False
        for arc in arcs_of(held, i):
            j = np.int64(held.cols[arc])
            reduced = _add_arc(plan, graph, costs, count, i, j, held.costs[arc])
            graph.flows[count], marks[j] = plan.amounts[arc], True
            fixed[arc], dropped = reduced < -plan.reach, dropped or reduced > plan.reach
            count += abs(reduced) <= plan.reach
        used = count - first
        for arc in arcs_of(lists, i):
            j = np.int64(lists.cols[arc])
            if not marks[j]:
                reduced = _add_arc(plan, graph, costs, count, i, j, lists.costs[arc])
                count += abs(reduced) <= plan.reach
        mark_held(held, i, marks, False)
        if plan.settled[i] and not dropped and used == count - first == 1:
            count = first
            for arc in arcs_of(held, i):
                fixed[arc] = True
    return count
