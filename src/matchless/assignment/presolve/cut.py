"""The most flow that a network can carry, with a minimum cut that proves it.

The allowed pairs can number n × m, so the search holds a few for each row. It finds a maximum flow
on them, sees which rows and columns the short rows can reach by alternating paths, and asks the
scan for pairs that lead out of this set. When there are none, the set is a Hall violator.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.network import Flow, Network, north_west
from matchless.assignment.presolve.line import allowed_ranges, sweep
from matchless.assignment.presolve.maximum_flow import maximum_flow
from matchless.assignment.presolve.maximum_matching import maximum_matching, vertex_cover
from matchless.costs.base import Cost, batches, doubled_to
from matchless.costs.sparse import SparseCost
from matchless.runtime.run import Run

# These were set on the `options` benchmark.
_LENGTH = 16  # A random graph of this degree nearly always holds a maximum flow, if there is one.
# All allowed pairs are listed if a sample of rows has at most this many each, and they turn out to
# be at most so many for each member.
_SPARSE_ROW, _SPARSE_MEMBER = 48, 128
_SAMPLE_ROWS, _SAMPLE_LENGTH, _FIRST_LENGTH = 64, 512, 64


class Cut(NamedTuple):
    """Rows that cannot all be filled, and the columns that they compete for.

    Attributes:
        rows, cols: Masks. Every maximum flow fills these columns from these rows, and fills all
            other rows from the other columns. No row is marked if all can be filled.
        flow: One maximum flow, without its costs. With unit arcs it includes every allowed pair of
            a marked row and an unmarked column.
    """

    rows: np.ndarray
    cols: np.ndarray
    flow: Flow

    def forced(self) -> Flow:
        """Return the pairs that cross the cut, which every maximum flow makes."""
        return self.flow.select(self.rows[self.flow.rows] & ~self.cols[self.flow.cols])


def find_cut(network: Network, run: Run) -> Cut:
    """Return the cut of ``network``. Only its capacities play a part, and they may be zero."""
    supply, capacity = network.rows.capacity, network.cols.capacity
    if not len(capacity):
        return Cut(supply > 0, np.zeros(0, bool), Flow.none())
    if not network.cost.forbids and _any_order_will_do(network):
        short = supply.sum() > capacity.sum()
        rows, cols, amounts = north_west(supply * (not network.unit_arcs), capacity)
        flow = Flow(rows, cols, amounts, np.zeros(len(rows)))
        return Cut((supply > 0) & short, np.full(len(capacity), short), flow)
    if not network.unit_arcs and (ranges := allowed_ranges(network.cost)):
        return Cut(*sweep(ranges, supply, capacity))
    return _search_for_cut(network, run)


def _any_order_will_do(network: Network) -> bool:
    """Return whether the totals alone decide, where every pair is allowed."""
    supply, capacity = network.rows.capacity, network.cols.capacity
    if not network.unit_arcs:
        return True
    alike = not np.ptp(supply) and not np.ptp(capacity)
    return alike and supply[0] <= len(capacity) and capacity[0] <= len(supply)


def _search_for_cut(network: Network, run: Run) -> Cut:
    cost, (n, m), supply = network.cost, network.shape, network.rows.capacity
    run.stage("Counting pairs", 0.05)
    if isinstance(cost, SparseCost):
        keys = (cost.arc_rows() * m + cost.indices)[cost.costs < np.inf]
        return _cut_of_arcs(network, keys, Flow.none(), run)
    keys, complete = np.empty(0, np.int64), np.zeros(n, bool)
    cut = Cut(supply > 0, np.zeros(m, bool), Flow.none())
    while True:
        # A row that is short may look for as many partners again as it has.
        partners = np.bincount(np.r_[cut.flow.rows, cut.forced().rows], minlength=n)
        needed = 2 * np.maximum(partners + 1, np.minimum(supply + 1, _LENGTH))
        asked, found = np.flatnonzero(cut.rows & ~complete), [keys]
        prices = np.where(cut.cols, np.inf, 0.0)
        for rows, length in batches(asked, doubled_to(needed[asked], _LENGTH), m):
            new, _, exhausted = _allowed(cost, rows, prices, length, run)
            found.append(new)
            complete[rows] = exhausted & (not len(keys))
        known, keys = len(keys), np.sort(np.concatenate(found))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        if len(keys) == known:
            return cut
        run.check()
        cut = _cut_of_arcs(network, keys, cut.flow, run)
        if not cut.rows.any():
            return cut


def listed_in_full(network: Network, run: Run) -> Network:
    """Return ``network`` with its cost as a sparse matrix, if few enough pairs are allowed.

    One scan then serves the cut and both sides of it. A tree needs no such help.
    """
    cost, (n, m) = network.cost, network.shape
    if not cost.forbids or cost.low_dimensional or cost.is_sparse:
        return network
    prices, sample = np.zeros(m), np.arange(0, n, max(n // _SAMPLE_ROWS, 1))
    seen = _allowed(cost, sample, prices, min(_SAMPLE_LENGTH, m), run)[0]
    if len(seen) > _SPARSE_ROW * len(sample):
        return network
    rows, length, found = np.arange(n), _FIRST_LENGTH, []
    while len(rows):
        if len(rows) * min(length, m) > _SPARSE_MEMBER * (n + m):
            return network
        done = np.zeros(n, bool)
        for batch, k in batches(rows, np.full(len(rows), length), m):
            keys, costs, done[batch] = _allowed(cost, batch, prices, k, run)
            found.append((keys[done[keys // m]], costs[done[keys // m]]))
        rows, length = rows[~done[rows]], 4 * length
    keys, costs = (np.concatenate(part) for part in zip(*found, strict=True))
    sources, targets = np.divmod(keys, m)
    return replace(
        network, cost=SparseCost.of_pairs(sources, targets, costs, (n, m), cost.integral)
    )


def _allowed(
    cost: Cost, rows: np.ndarray, prices: np.ndarray, k: int, run: Run
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return up to ``k`` allowed pairs a row, as keys and costs, and which rows have no more."""
    found = cost.scan(rows, prices, k, run, tie=np.inf)
    # A rough scan may fill a list with pairs that turn out to be just past a limit.
    unsure = (found.bounds < np.inf) & (2 * (found.costs < np.inf).sum(1) <= k)
    if unsure.any():
        found.overwrite(unsure, cost.scan(rows[unsure], prices, k, run, np.inf, precise=True))
    allowed = found.costs < np.inf
    keys = np.repeat(rows * len(prices), allowed.sum(1)) + found.cols[allowed]
    return keys, found.costs[allowed], (found.bounds == np.inf) | (k == len(prices))


def _cut_of_arcs(network: Network, keys: np.ndarray, earlier: Flow, run: Run) -> Cut:
    """Return the cut of the arcs ``row * m + column`` in ``keys``, which hold an earlier flow."""
    (n, m), supply, capacity = network.shape, network.rows.capacity, network.cols.capacity
    sources, targets = np.divmod(keys, m)
    if (supply == 1).all() and (capacity == 1).all():
        starts = np.r_[0, np.cumsum(np.bincount(sources, minlength=n))]
        partners = maximum_matching(starts, targets, m)
        covered, cols = vertex_cover(starts, targets, m, partners)
        rows = np.flatnonzero(partners >= 0)
        return Cut(~covered, cols, Flow.of_pairs(rows, partners[rows], np.zeros(len(rows))))

    amounts = np.zeros(len(keys), np.int64)
    amounts[np.searchsorted(keys, earlier.rows * m + earlier.cols)] = earlier.amounts
    amounts, reached = maximum_flow(network, sources, targets, amounts, run)
    flow = Flow(sources, targets, amounts, np.zeros(len(keys))).select(amounts > 0)
    return Cut(reached[:n], reached[n:], flow)
