"""The most pairs that can be made, with a cut that proves it.

The allowed pairs can number n × m, so the search holds a few for each row. It finds a largest
matching among them, sees which rows and columns that matching's free rows can reach, and asks the
scan for pairs that lead out of this set. When there are none, the set is the cut.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.cardinality import maximum_matching, vertex_cover
from matchless.assignment.transport import Transport
from matchless.costs.base import Cost
from matchless.costs.sparse import SparseCost
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

_LENGTH = 16


class Cut(NamedTuple):
    """Rows that cannot all be filled, and the columns that they compete for.

    Attributes:
        rows, cols: Masks. Every largest matching fills these columns from these rows, and fills all
            other rows from the other columns. No row is marked if all can be filled.
        forced: The allowed pairs of a marked row and an unmarked column, which it also makes.
    """

    rows: np.ndarray
    cols: np.ndarray
    forced: tuple[np.ndarray, np.ndarray]


def find_cut(problem: Transport, run: Run) -> Cut:
    """Return the cut of ``problem``, whose ceilings play no part."""
    cost, (n, m) = problem.cost, problem.cost.shape
    keys, listed = np.empty(0, np.int64), np.zeros(n, bool)
    rows, cols, leaving = np.ones(n, bool), np.zeros(m, bool), np.zeros(n, np.int64)
    partners = np.zeros(n, np.int64)
    while True:
        # A row that is short of partners may look for as many again as it has.
        lengths = np.maximum(partners + leaving + 1, np.minimum(problem.supply + 1, _LENGTH))
        lengths = np.maximum(1 << np.ceil(np.log2(lengths)).astype(int) + 1, _LENGTH)
        found = [keys]
        prices, asked = np.where(cols, np.inf, 0.0), np.flatnonzero(rows & ~listed)
        for length in np.unique(lengths[asked]).tolist():
            alike = asked[lengths[asked] == length]
            for span in spans(len(alike), max(2**21 // length, 1)):
                edges, _, complete = _allowed(cost, alike[span], prices, min(length, m), run)
                found.append(edges)
                listed[alike[span]] = complete & (not len(keys))
        known, keys = len(keys), np.sort(np.concatenate(found))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        if len(keys) > known:
            run.check()
            rows, cols, partners = _largest(problem, *np.divmod(keys, m))
        sources, targets = np.divmod(keys, m)
        out = rows[sources] & ~cols[targets]
        if len(keys) == known or not rows.any():
            return Cut(rows, cols, (sources[out], targets[out]))
        leaving = np.bincount(sources[out], minlength=n)


def listed_in_full(problem: Transport, run: Run) -> Transport:
    """Return ``problem`` with its cost as a sparse matrix, if few enough pairs are allowed.

    One scan then serves the cut and both sides of it. A tree needs no such help.
    """
    cost, (n, m) = problem.cost, problem.cost.shape
    if not cost.forbids or cost.local or isinstance(cost, SparseCost):
        return problem
    prices, sample = np.zeros(m), np.arange(0, n, max(n // 64, 1))
    if len(_allowed(cost, sample, prices, min(512, m), run)[0]) > 48 * len(sample):
        return problem
    rows, k, found = np.arange(n), 64, []
    while len(rows):
        if len(rows) * k > 128 * (n + m):
            return problem
        done = np.zeros(n, bool)
        for span in spans(len(rows), max(2**21 // k, 1)):
            keys, costs, done[rows[span]] = _allowed(cost, rows[span], prices, min(k, m), run)
            found.append((keys[done[keys // m]], costs[done[keys // m]]))
        rows, k = rows[~done[rows]], 4 * k
    keys, costs = (np.concatenate(part) for part in zip(*found, strict=True))
    sources, targets = np.divmod(keys, m)
    return replace(problem, cost=SparseCost.of_pairs(sources, targets, costs, (n, m), cost.whole))


def _allowed(
    cost: Cost, rows: np.ndarray, prices: np.ndarray, k: int, run: Run
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return up to ``k`` allowed pairs a row, as keys and costs, and which rows have no more."""
    found = cost.scan(rows, prices, k, run, blur=np.inf)
    # A rough scan may fill a list with pairs that turn out to be just past a limit.
    unsure = (found.bounds < np.inf) & (2 * (found.costs < np.inf).sum(1) <= k)
    if unsure.any():
        better = cost.scan(rows[unsure], prices, k, run, blur=np.inf, precise=True)
        for array, values in zip(found, better, strict=True):
            array[unsure] = values
    allowed = found.costs < np.inf
    keys = np.repeat(rows * len(prices), allowed.sum(1)) + found.cols[allowed]
    return keys, found.costs[allowed], found.bounds == np.inf


def _largest(
    problem: Transport, sources: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what a largest matching's free rows reach, as two masks, and each row's partners."""
    n, m = problem.cost.shape
    indptr = np.r_[0, np.cumsum(np.bincount(sources, minlength=n))]
    if problem.unit:
        matching = maximum_matching(indptr, targets, m)
        covered, cols = vertex_cover(indptr, targets, m, matching)
        return ~covered, cols, (matching >= 0).astype(np.int64)

    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    source, sink = n + m, n + m + 1
    tails = np.r_[sources, np.arange(n, n + m), np.full(n, source)].astype(np.int32)
    heads = np.r_[targets + n, np.full(m, sink), np.arange(n)].astype(np.int32)
    # Where one side has single places, a pair's own limit says nothing, and must not be the cut.
    limits = np.r_[
        np.full(len(sources), 1 if problem.once else 2), problem.capacity, problem.supply
    ]
    network = csr_array((limits.astype(np.int32), (tails, heads)), shape=(sink + 1, sink + 1))
    flow = maximum_flow(network, source, sink).flow
    reached = np.zeros(sink + 1, bool)
    reached[breadth_first_order((network - flow) > 0, source, return_predecessors=False)] = True
    return reached[:n], reached[n:source], flow[[source]].toarray()[0, :n].astype(np.int64)
