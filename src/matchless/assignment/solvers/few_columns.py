"""The exact finish for many rows and few columns, where only a few prices are unknown.

In each round no price may rise by more than a radius, so only the rows with a second column within
that radius can move. The round is solved on the graph of the columns. Rows that have passed their
bounds are then rescanned, so the last round's duals hold for all pairs.
"""

import math

import numpy as np

from matchless.assignment.network import Flow, Network, Solution
from matchless.assignment.solvers.column_graph import Balance, balance
from matchless.assignment.solvers.slackness import MANY_MISSES, MISS, Slackness
from matchless.assignment.solvers.state import FEW_COLUMNS
from matchless.runtime.rounding import EQUAL, power_of_two, sampled_median

# These were set on the `clustering` benchmark and the depots of `cliffs`.
_MOST_COLUMNS = 2048  # The tables of all pairs of columns then take at most 67 MB.
# Where supplies are larger than this, a path moves a mere fragment of one. The simplex is then
# quicker, unless there are at least as many rows as pairs of columns.
_WHOLE_SUPPLY = 1024
_MOST_PARTNERS = 8  # Under unit arcs, a row's moves grow with the square of its partners.
# A sample misjudges a column's load by about its root. So the first radius is this many depths of a
# list, divided by the root of the rows for each column.
_FIRST_RADIUS = 16
# The radius grows by this factor, which itself doubles while rounds place nothing more.
_GROWTH, _MOST_GROWTH = 4, 2**8
# Where the lists have misled a round, they get longer, and the radius grows more slowly.
_LONGEST_LIST, _CAUTIOUS_GROWTH = 16, 2
_SLOW_FALL = 0.7  # If this part of the excess remains too, rows are bridged to columns with room.
_HEADROOM = 16  # A whole flow gets a radius of at most this many times its worst error.
_MOST_POLISHES = 4  # Rounds that only chase rounding. What they leave goes to the refinement.


def has_few_columns(network: Network) -> bool:
    """Return whether this finish can solve ``network``, and is the quickest that can."""
    (n, m), rows = network.shape, network.rows
    if n < FEW_COLUMNS * m or m > _MOST_COLUMNS or network.volume is not None:
        return False
    if network.unit_arcs:
        crowded = network.cols.capacity.sum() >= FEW_COLUMNS * m
        return bool(crowded and rows.capacity.max() <= _MOST_PARTNERS)
    return bool(m * m <= n or rows.capacity.max() <= _WHOLE_SUPPLY)


class FewColumns(Slackness):
    """The rounds of the search among the columns, on one network."""

    def solve(self, depth: float, rough: bool) -> Solution:
        """Return the optimum or, if ``rough``, a flow whose prices are nearly optimal.

        Args:
            depth: The typical depth of a list.
        """
        state, network, (n, m) = self.state, self.state.network, self.state.network.shape
        radius = _FIRST_RADIUS * depth * math.sqrt(m / n)
        flow, growth, before, polishes = Flow.none(), _GROWTH, np.inf, 0
        while True:
            radius = max(power_of_two(radius), float(network.cost.integral))
            outcome = balance(network, state.lists.arcs, state.prices, radius, flow, state.run)
            flow, unplaced = outcome.flow, np.abs(outcome.excess).sum(dtype=float)
            self._take_over(outcome)
            if rough and not unplaced:
                return Solution(state.flow, self._row_duals(self._windows())[0], -state.prices)
            duals, errors, misses = self._prove_rows(self._windows(), radius)
            if misled := misses > n * MANY_MISSES:
                state.length = max(state.length, min(2 * state.length, _LONGEST_LIST))
            if unplaced:
                if misled and unplaced > _SLOW_FALL * before:
                    self._bridge(outcome, radius)
                growth = min(2 * growth, _MOST_GROWTH) if unplaced >= before else _GROWTH
                radius, before = radius * (_CAUTIOUS_GROWTH if misled else growth), unplaced
                continue
            polishes += misses < 0
            if not errors.any() or polishes > _MOST_POLISHES:
                return Solution(state.flow, np.minimum(duals, state.lists.bounds), -state.prices)
            radius, before = min(radius, _HEADROOM * errors.max()), np.inf
            state.run.advance(1 / 4)

    def _take_over(self, outcome: Balance) -> None:
        """Adopt the flow and the prices of a round."""
        state, cols, rises = self.state, self.state.network.cols, outcome.rises
        self._adopt(outcome.real_flow(self.n))
        # Only the idle column's price is fixed. Where nothing can be idle, small prices round
        # least.
        changes = rises[:-1] - (sampled_median(rises[:-1]) if state.network.balanced else rises[-1])
        # A column without a minimum never pays rows to come, even where it stays empty.
        lowest = np.where(cols.minimum > 0, -np.inf, -cols.penalty - state.prices)
        self._move_prices(np.maximum(changes, lowest), EQUAL * rises.max())

    def _bridge(self, outcome: Balance, radius: float) -> None:
        """List columns with room for the rows of crowded ones, which all find the same few."""
        flow, roomy = self.state.flow, np.flatnonzero(outcome.excess[:-1] < 0)
        crowded = np.unique(flow.rows[outcome.rises[flow.cols] > MISS * radius])
        if len(crowded) and len(roomy):
            self.state.bridge(crowded, roomy)
