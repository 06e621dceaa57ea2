"""How far a flow and prices are from complementary slackness, which steers a finish's rounds."""

from typing import NamedTuple

import numpy as np

from matchless.assignment.network import Flow
from matchless.assignment.solvers.shortlists import Arcs, arcs_of
from matchless.assignment.solvers.state import SearchState
from matchless.runtime.kernel import bare_kernel, step
from matchless.runtime.rounding import ROUNDOFF

# The lists have misled a round if a rescan finds a column that is better by this part of the
# radius, for this part of the rows. Both were set on the `transport` benchmark.
MISS, MANY_MISSES = 1 / 2, 1 / 10


class Windows(NamedTuple):
    """The least and the most that each dual of one side may be, for its member's load."""

    least: np.ndarray
    most: np.ndarray


class Slackness:
    """The conditions of optimality on the shortlists, for a finish that works in rounds.

    Args:
        state: Lists for every row, and any prices and flow.
        penalties: The penalty of each row and then each column, if not those of the two sides.

    Attributes:
        capacity, minimum, loads: Those of each row and then each column.
        held: The arcs of the flow, by row.
    """

    def __init__(self, state: SearchState, penalties: np.ndarray | None = None) -> None:
        network = state.network
        self.state, self.n = state, network.shape[0]
        sides = network.rows, network.cols
        self.capacity = np.concatenate([side.capacity for side in sides])
        self.minimum = np.concatenate([side.minimum for side in sides])
        own = np.repeat([float(side.penalty) for side in sides], network.shape)
        self.penalties = own if penalties is None else penalties.copy()
        self._marks = np.zeros(network.shape[1], bool)
        self._rounding = 0.0 if network.cost.integral else ROUNDOFF
        if network.cost.integral:
            state.set_prices(np.ceil(state.prices), scan_columns=False)
        self._adopt(state.flow.summed(network.shape[1]))

    def _adopt(self, flow: Flow) -> None:
        self.state.flow = flow = flow.select(np.argsort(flow.rows, kind="stable"))
        counts = np.bincount(flow.rows, minlength=self.n)
        cols = flow.cols.astype(np.int32)
        self.held = Arcs(np.cumsum(counts) - counts, counts.astype(np.int32), cols, flow.costs)
        self.loads = np.concatenate(flow.loads(*self.state.network.shape))

    def _windows(self) -> Windows:
        """Return what complementary slackness with the unused capacity asks of each dual."""
        loads, penalties = self.loads, self.penalties
        least = np.where(loads < self.capacity, penalties, -np.inf)
        most = np.where(loads > self.minimum, penalties, np.inf)
        least[loads < self.minimum], most[loads > self.capacity] = np.inf, -np.inf
        return Windows(least, most)

    def _row_duals(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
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

    def _prove_rows(self, windows: Windows, radius: float) -> tuple[np.ndarray, np.ndarray, int]:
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
        misses = -1 if duals is before else np.count_nonzero(duals < before - MISS * radius)
        errors[errors <= state.tolerances(duals)] = 0
        return duals, errors, int(misses)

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
def mark_held(held: Arcs, i: int, marks: np.ndarray, on: bool) -> None:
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
        mark_held(held, i, marks, False)
        best[i], dearest[i] = low, high
