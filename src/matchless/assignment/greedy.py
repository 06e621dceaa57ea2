"""The answer when time runs out: the best of the search so far and a plain greedy matching."""

import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from matchless.assignment.constraints import Constraints
from matchless.assignment.network import Flow, fill_in_order, north_west, sum_by
from matchless.assignment.presolve.groups import Part, split_groups
from matchless.assignment.problem import Problem
from matchless.runtime.kernel import kernel
from matchless.runtime.rounding import weighted_sum
from matchless.runtime.run import OutOfTime, Run

GRACE = 0.5  # The seconds past a time limit that may go into a greedy matching.
_QUICK_PAIRS = 2**26  # A greedy matching of this many pairs takes less than the grace.
_GREEDY_SCANS = 4  # Two greedy matchings take about as long as this many scans of all rows.
_MOST_RESERVED = 1 / 4  # Of the limit, so that a poor estimate takes little from the search.
_TRIAL_ROWS, _TRIAL_COLS = 1024, 8192
_LENGTH, _LONGEST = 8, 1024
_FIRST_BATCH = 2**14
_POOR_YIELD = 1 / 2  # If less of a batch finds room, its rows want the same columns.


class Fallback:
    """What makes sure of a greedy matching within the time limit.

    If one is quick beside the limit, the search stops early enough to leave time for it. Otherwise
    it is made first, and the search gets the time that is left.

    Attributes:
        reserve: The seconds before the limit at which the search must stop.
    """

    def __init__(self, problem: Problem, run: Run) -> None:
        self._problem, self._run = problem, run
        self._greedy: Flow | None = None
        self.reserve = _time_for_greedy(problem, run)
        if self.reserve > max(_MOST_RESERVED * run.seconds_left(), 0):
            self._greedy, self.reserve = self._from_nothing(), 0.0

    def _from_nothing(self) -> Flow:
        return _complete(
            self._problem, Flow.none(), np.zeros(self._problem.cost.shape[1]), self._run
        )

    def best(self, searched: Flow, prices: np.ndarray, largest: Flow) -> Flow:
        """Return the best of a few valid flows that can be had within the grace.

        Args:
            searched, prices: The flow and the prices at which the search stopped.
            largest: A flow of the greatest volume if one is known, without its costs.
        """
        problem, constraints = self._problem, self._problem.constraints
        searched = _within_capacity(searched, constraints)
        with self._run.overtime(GRACE):
            flows = [_complete(problem, searched, prices, self._run)] if len(searched.rows) else []
            flows.append(self._greedy or self._from_nothing())
        flows.append(largest._replace(costs=problem.cost.pairs(largest.rows, largest.cols)))
        flows = [_within_volume(flow, constraints) for flow in flows]
        return min(flows, key=lambda flow: _objective(problem, flow))


def _time_for_greedy(problem: Problem, run: Run) -> float:
    """Return about how much longer than the grace a greedy matching takes, under a limit."""
    cost, (n, m), labels = problem.cost, problem.cost.shape, problem.constraints.labels
    pairs = n * m if labels is None else np.bincount(labels[1], minlength=n + m)[labels[0]].sum()
    if run.seconds_left() == np.inf or pairs <= _QUICK_PAIRS or cost.is_sparse:
        return 0.0
    sample = cost.take(np.s_[:: max(n // _TRIAL_ROWS, 1)], np.s_[:: max(m // _TRIAL_COLS, 1)])
    rows, prices = np.arange(sample.shape[0]), np.zeros(sample.shape[1])
    try:
        for _ in range(2):  # The first scan also loads its kernels.
            started = time.perf_counter()
            sample.scan(rows, prices, min(_LENGTH, len(prices)), run)
    except OutOfTime:
        return 0.0
    scale = n / len(rows) if cost.low_dimensional else pairs / len(rows) / len(prices)
    return max(_GREEDY_SCANS * scale * (time.perf_counter() - started) - GRACE, 0.0)


def _objective(problem: Problem, flow: Flow) -> tuple[float, ...]:
    """Return what is missing from the minimums, then from the rounds, and then the cost."""
    constraints = problem.constraints
    loads = flow.loads(*constraints.shape)
    sides = zip((constraints.rows, constraints.cols), loads, strict=True)
    missing = sum((side.minimum - load).clip(0).sum() for side, load in sides)
    counts = [] if constraints.goal == "price" else [-flow.amounts.sum()]
    if constraints.rounds > 1:
        counts = (
            np.bincount(loads[0], minlength=constraints.rounds)
            .cumsum()[: constraints.rounds]
            .tolist()
        )
    return missing, *counts, weighted_sum(flow.costs - problem.price, flow.amounts)


def _within_capacity(flow: Flow, constraints: Constraints) -> Flow:
    """Trim a flow whose members the simplex had overfilled for the time being."""
    for side, limits in enumerate((constraints.rows, constraints.cols)):
        if (sum_by(flow[side], flow.amounts, len(limits.capacity)) > limits.capacity).any():
            flow = flow._replace(amounts=fill_in_order(flow[side], flow.amounts, limits.capacity))
    return flow.select(flow.amounts > 0)


def _within_volume(flow: Flow, constraints: Constraints) -> Flow:
    if constraints.volume is None:
        return flow
    flow, one = flow.select(np.argsort(flow.costs, kind="stable")), np.zeros_like(flow.rows)
    flow = flow._replace(amounts=fill_in_order(one, flow.amounts, np.array([constraints.volume])))
    return flow.select(flow.amounts > 0)


def _stages(problem: Problem) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Yield the loads to aim at, the most pressing first, and the most to pay for a pair."""
    constraints = problem.constraints
    rows, cols = constraints.rows, constraints.cols
    yield rows.minimum, cols.minimum, np.inf
    yield rows.minimum, cols.capacity, np.inf
    yield rows.capacity, cols.minimum, np.inf
    for count in 2 ** np.arange((constraints.rounds - 1).bit_length()):
        yield np.minimum(rows.capacity, count), cols.capacity, np.inf
    yield rows.capacity, cols.capacity, problem.price if constraints.goal == "price" else np.inf


def _complete(problem: Problem, flow: Flow, prices: np.ndarray, run: Run) -> Flow:
    """Add the cheapest pairs at these prices while there is time, and then pairs in order."""
    constraints = problem.constraints
    for supply, capacity, most in _stages(problem):
        sent, received = flow.loads(*constraints.shape)
        unplaced, rooms = (supply - sent).clip(0), (capacity - received).clip(0)
        if not (unplaced.any() and rooms.any()):
            continue
        flows = [flow]
        with suppress(OutOfTime):
            run.check()
            for group in split_groups(problem.cost, constraints, None, run):
                _take_greedily(group, unplaced, rooms, prices, most, flows, run)
        flow = Flow.join(flows)
        flow = Flow.join([flow, _in_order(problem, flow, unplaced, rooms, most)])
    return flow.summed(constraints.shape[1])


def _take_greedily(
    group: Part,
    unplaced: np.ndarray,
    rooms: np.ndarray,
    prices: np.ndarray,
    most: float,
    flows: list[Flow],
    run: Run,
) -> None:
    """Give batches of rows their cheapest columns with room, and add the new arcs to ``flows``."""
    network, rows, cols = group
    waiting, length, size = np.flatnonzero(unplaced[rows]), _LENGTH, _FIRST_BATCH
    while len(waiting) and (open_cols := rooms[cols] > 0).any():
        run.check()
        batch, own = waiting[:size], np.where(open_cols, prices[cols], np.inf)
        found = network.cost.scan(batch, own, min(length, len(cols)), run)
        ends = rows[batch].repeat(found.cols.shape[1]), cols[found.cols.ravel()]
        offers = Flow.of_pairs(*ends, found.costs.ravel())
        values = offers.costs + prices[offers.cols]
        useful = offers.costs < most
        if network.unit_arcs:
            useful &= ~_is_used(offers, Flow.join(flows), len(rooms))
        offers = offers.select(np.flatnonzero(useful)[np.argsort(values[useful], kind="stable")])
        _take_in_order(offers, unplaced, rooms, network.unit_arcs)
        flows.append(offers.select(offers.amounts > 0))
        more = (found.bounds < most + own[open_cols].max()) & (length < len(cols))
        again = batch[(unplaced[rows[batch]] > 0) & more]
        waiting = np.r_[again, waiting[size:]]
        if len(again) > _POOR_YIELD * len(batch):  # Fewer rows with longer lists clash less.
            longest = _LONGEST if len(flows[-1].rows) else len(cols)
            length, size = min(2 * length, max(longest, length)), max(size // 2, length)


def _is_used(offers: Flow, flow: Flow, m: int) -> np.ndarray:
    return np.isin(offers.rows * m + offers.cols, flow.rows * m + flow.cols)


def _in_order(
    problem: Problem, flow: Flow, unplaced: np.ndarray, rooms: np.ndarray, most: float
) -> Flow:
    """Pair what is left of each group in order, keeping the pairs that are allowed and worth it."""
    constraints = problem.constraints
    labels = constraints.labels or tuple(np.zeros(size, np.int64) for size in constraints.shape)
    count, limit = max(own.max() for own in labels) + 1, 1 if constraints.unit_arcs else 2**62
    sides = [np.minimum(left, limit) for left in (unplaced, rooms)]
    totals = np.minimum(sum_by(labels[0], sides[0], count), sum_by(labels[1], sides[1], count))
    orders = [np.argsort(own, kind="stable") for own in labels]
    shares = (fill_in_order(labels[at], sides[at], totals)[orders[at]] for at in (0, 1))
    rows, cols, amounts = north_west(*shares)
    rows, cols = orders[0][rows], orders[1][cols]
    extra = Flow(rows, cols, amounts, problem.cost.pairs(rows, cols))
    extra = extra.select(extra.costs < most)
    return extra.select(~_is_used(extra, flow, len(rooms))) if constraints.unit_arcs else extra


@kernel
def _take_in_order(offers: Flow, unplaced: np.ndarray, rooms: np.ndarray, unit_arcs: bool) -> None:
    for k in range(len(offers.rows)):
        i, j = offers.rows[k], offers.cols[k]
        offers.amounts[k] = min(unplaced[i], rooms[j], 1 if unit_arcs else rooms[j])
        unplaced[i] -= offers.amounts[k]
        rooms[j] -= offers.amounts[k]
