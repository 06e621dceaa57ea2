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

from matchless.assignment.network import Flow, Solution, sum_by
from matchless.assignment.solvers.shortlists import Arcs, arcs_of
from matchless.assignment.solvers.simplex import UNLIMITED, Graph, minimise, with_artificial_arcs
from matchless.assignment.solvers.state import FEW_COLUMNS, SearchState
from matchless.runtime.kernel import bare_kernel, step
from matchless.runtime.rounding import ROUNDOFF, power_of_two, sampled_median

# These were set on the `transport` benchmark. A radius larger than the prices need lets the simplex
# try arcs that it must then undo, and each further round costs a pass over the lists.
_GROWTH = 2
_MOST_GROWTH = 2**8  # The growth itself doubles up to this, while rounds place nothing more.
# A whole flow in space gets a radius of this many times its worst error, so that it stays whole.
_HEADROOM = 16
_FEWEST_TIES = 16  # A smaller radius would be lost in rounding.
_MOST_POLISHES = 8  # Rounds that only chase rounding. What they leave goes to the refinement.
# The radius stays as it is if a rescan finds a column this much better, for this part of the rows.
_MISS, _MANY_MISSES = 1 / 2, 1 / 10
# Where most pairs tie, scans list the same few cheap columns for all rows. Arcs between this many
# neighbours in the k-d order, each way, tie every price to those around it.
_NEIGHBOURS = 2
_ROUGH_ROWS = 1 / 50  # A coarse level may leave this part of its rows short of their best columns.
_POTENTIAL_BITS = 61  # The sum of the costs on any path of the tree must fit in int64.


class _Windows(NamedTuple):
    """The least and the most that each dual of one side may be, for its member's load."""

    least: np.ndarray
    most: np.ndarray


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


class TrustRegion:
    """The rounds of the simplex on one network.

    Args:
        state: Lists for every row, and any prices and flow.
        penalties: The penalty of each row and then each column, if not those of the two sides.
    """

    def __init__(self, state: SearchState, penalties: np.ndarray | None = None) -> None:
        network = state.network
        self.state, self.n = state, network.shape[0]
        sides = network.rows, network.cols
        self.capacity = np.concatenate([side.capacity for side in sides])
        self.minimum = np.concatenate([side.minimum for side in sides])
        own = np.repeat([float(side.penalty) for side in sides], network.shape)
        self.penalties = own if penalties is None else penalties.copy()
        self.volume_price = network.rows.penalty
        self._marks = np.zeros(network.shape[1], bool)
        self._rounding = 0.0 if network.cost.integral else ROUNDOFF
        self._adopt(state.flow.summed(network.shape[1]))

    def _adopt(self, flow: Flow) -> None:
        self.state.flow = flow = flow.select(np.argsort(flow.rows, kind="stable"))
        counts = np.bincount(flow.rows, minlength=self.n)
        cols = flow.cols.astype(np.int32)
        self.held = Arcs(np.cumsum(counts) - counts, counts.astype(np.int32), cols, flow.costs)
        self.loads = np.concatenate(flow.loads(*self.state.network.shape))

    def solve(self, radius: float, rough: bool = False) -> Solution:
        """Return the optimum or, if ``rough``, a flow whose prices are nearly optimal."""
        state, network = self.state, self.state.network
        if network.cost.integral:
            state.set_prices(np.ceil(state.prices), scan_columns=False)
        spatial = network.cost.low_dimensional and self.n < FEW_COLUMNS * network.shape[1]
        growth, before, polishes, whole = _GROWTH, np.inf, 0, False
        for count in itertools.count():
            state.run.check()
            windows = self._windows()
            row_duals, errors, misses = self._prove_rows(
                windows, radius / _HEADROOM if whole else radius
            )
            errors[errors <= state.tolerances(row_duals)] = 0
            unplaced = self._unplaced(windows)
            polishes += not (unplaced or misses >= 0)
            done = np.count_nonzero(errors) <= self.n * _ROUGH_ROWS * rough
            if not unplaced and (done or polishes > _MOST_POLISHES):
                break
            if whole := spatial and not unplaced:
                radius = max(_HEADROOM * errors.max(), 0 if count else radius)
            elif count and not unplaced:
                radius = min(radius * _GROWTH, errors.max())
            elif count and misses <= self.n * _MANY_MISSES:
                growth = min(2 * growth, _MOST_GROWTH) if unplaced >= before else _GROWTH
                radius *= growth
            tie, before = state.tie(row_duals), unplaced or np.inf
            radius = power_of_two(max(radius, 1.0 if network.cost.integral else _FEWEST_TIES * tie))
            if spatial and (misses > self.n * _MANY_MISSES or not count):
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

    def _windows(self) -> _Windows:
        """Return what complementary slackness with the unused capacity asks of each dual."""
        loads, penalties = self.loads, self.penalties
        least = np.where(loads < self.capacity, penalties, -np.inf)
        most = np.where(loads > self.minimum, penalties, np.inf)
        least[loads < self.minimum], most[loads > self.capacity] = np.inf, -np.inf
        return _Windows(least, most)

    def _row_duals(self, windows: _Windows) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's dual, and how far the row is from complementary slackness."""
        state, n = self.state, self.n
        best, dearest = np.empty(n), np.empty(n)
        unit_arcs = state.network.unit_arcs
        _extremes(
            state.lists.arcs,
            self.held,
            state.prices,
            unit_arcs,
            self._rounding,
            self._marks,
            best,
            dearest,
        )
        needed = np.maximum(dearest, windows.least[:n])
        allowed = np.minimum(best, np.where(windows.most[:n] > -np.inf, windows.most[:n], np.inf))
        duals = np.minimum(needed, allowed)
        return duals, np.subtract(needed, duals, out=np.zeros(n), where=needed > duals)

    def _prove_rows(self, windows: _Windows, radius: float) -> tuple[np.ndarray, np.ndarray, int]:
        """Rescan the stale rows. Return the duals, their errors, and how many fell far.

        That last is -1 if no row was stale.
        """
        state = self.state
        before, errors = self._row_duals(windows)
        duals = before
        for precise in (False, True):
            if not len(stale := state.stale_rows(duals)):
                break
            state.rescan(stale, 0.0 if precise else state.tie(duals), precise)
            duals, errors = self._row_duals(windows)
        misses = -1 if duals is before else np.count_nonzero(duals < before - _MISS * radius)
        return duals, errors, int(misses)

    def _unplaced(self, windows: _Windows) -> float:
        """Return how much flow is missing or in excess, by the limits and the columns' prices."""
        duals, n, volume = -self.state.prices, self.n, self.state.network.volume
        missing, excess = self.minimum - self.loads, self.loads - self.capacity
        missing[n:] = np.where(duals < windows.least[n:], -excess[n:], 0)
        excess[n:] = np.where(duals > windows.most[n:], self.loads[n:] - self.minimum[n:], 0)
        unplaced = np.maximum(missing, excess).clip(0).sum(dtype=float)
        return unplaced + (0 if volume is None else abs(int(self.loads[:n].sum()) - volume))

    def _round(self, row_duals: np.ndarray, windows: _Windows, radius: float, tie: float) -> None:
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

    def _move_prices(self, changes: np.ndarray, rounding: float) -> None:
        """Change the prices. One that only ``rounding`` keeps from its penalty is set to it."""
        state, n = self.state, self.n
        if state.network.cost.integral:
            changes, rounding = np.rint(changes), 0.0
        duals, windows = -(state.prices + changes), self._windows()
        inside = duals.clip(windows.least[n:], windows.most[n:])
        near = np.abs(inside - duals) <= rounding + ROUNDOFF * np.abs(state.prices)
        cost, (rows, cols) = state.network.cost, state.network.shape
        scan_columns = not cost.low_dimensional and rows < 4 * cols
        state.set_prices(0.0 - np.where(near, inside, duals), scan_columns)


@step
def _mark_held(held: Arcs, i: int, marks: np.ndarray, on: bool) -> None:
    for arc in arcs_of(held, i):
        marks[held.cols[arc]] = on


@bare_kernel
def _extremes(
    lists: Arcs,
    held: Arcs,
    prices: np.ndarray,
    unit_arcs: bool,
    rounding: float,
    marks: np.ndarray,
    best: np.ndarray,
    dearest: np.ndarray,
) -> None:
    """Find each row's least value among arcs with room, and its greatest among those in use.

    A value is rounded up, so that the noise in a huge price makes no small pair look poor.
    """
    for i in range(len(best)):
        low, high = np.inf, -np.inf
        for arc in arcs_of(held, i):
            value = held.costs[arc] + prices[held.cols[arc]]
            high = max(high, value)
            low = low if unit_arcs else min(low, value + rounding * abs(prices[held.cols[arc]]))
            marks[held.cols[arc]] = unit_arcs
        for arc in arcs_of(lists, i):
            j = np.uint32(lists.cols[arc])
            value = lists.costs[arc] + prices[j] + rounding * abs(prices[j])
            low = min(low, np.inf if marks[j] else value)
        _mark_held(held, i, marks, False)
        best[i], dearest[i] = low, high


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
        _mark_held(held, i, marks, False)
        if plan.settled[i] and not dropped and used == count - first == 1:
            count = first
            for arc in arcs_of(held, i):
                fixed[arc] = True
    return count
