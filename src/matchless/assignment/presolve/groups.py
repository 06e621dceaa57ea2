"""A problem's groups, as networks of their own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.constraints import Constraints
from matchless.assignment.network import Network, Side
from matchless.costs.base import Cost
from matchless.costs.derived import GroupedCost
from matchless.costs.sparse import SparseCost
from matchless.runtime.run import Run

# A network costs a millisecond or so to set up, which is the time to list this many pairs. Smaller
# groups are listed together as one sparse network, where there are more than a few of them, and
# in pools that bound the memory. These were set on the small groups of the `cliffs` benchmark.
_SMALL_GROUP, _FEW_GROUPS, _POOL = 2**12, 8, 2**21


class Part(NamedTuple):
    """A network, and the positions of its rows and its columns in the whole problem."""

    network: Network
    rows: np.ndarray
    cols: np.ndarray

    def take(self, rows: np.ndarray, cols: np.ndarray) -> "Part":
        if (len(rows), len(cols)) == self.network.shape:
            return self
        return Part(self.network.take(rows, cols), self.rows[rows], self.cols[cols])

    def transposed(self) -> "Part":
        return Part(self.network.transposed(), self.cols, self.rows)


def split_groups(
    cost: Cost,
    constraints: Constraints,
    guess: tuple[np.ndarray, np.ndarray] | None,
    run: Run,
) -> Iterator[Part]:
    """Yield the parts of a problem between which no pair is allowed, without idle members.

    With a seed, the members come in a random order, which is then what breaks the ties.
    """
    labels = constraints.labels
    if labels is not None and constraints.volume is not None:  # The groups share the volume.
        cost, labels = GroupedCost(cost, *labels), None
    whole = Network(cost, constraints.rows, constraints.cols, False, constraints.volume, guess)
    if constraints.divisible:  # Rounding may keep a little of the weights from moving.
        whole = replace(
            whole, rows=Side.optional(whole.rows.capacity), cols=Side.optional(whole.cols.capacity)
        )
    rows, cols = (np.flatnonzero(side.capacity) for side in (whole.rows, whole.cols))
    if run.seed is not None:
        random = run.random()
        rows, cols = random.permutation(rows), random.permutation(cols)

    def part(network: Network, rows: np.ndarray, cols: np.ndarray) -> Part:
        several = min(network.rows.capacity.max(), network.cols.capacity.max()) > 1
        unit_arcs = bool(several) and not constraints.divisible
        return Part(replace(network, unit_arcs=unit_arcs), rows, cols)

    if not len(rows) or not len(cols):
        return
    if labels is None:
        untouched = (len(rows), len(cols)) == cost.shape and run.seed is None
        yield part(whole if untouched else whole.take(rows, cols), rows, cols)
        return
    count = max(side.max() for side in labels) + 1
    (rows, row_counts), (cols, col_counts) = (
        (members[np.argsort(own[members], kind="stable")], np.bincount(own[members], None, count))
        for members, own in zip((rows, cols), labels, strict=True)
    )
    sizes = row_counts * col_counts
    small = (sizes > 0) & (sizes <= _SMALL_GROUP)
    small &= small.sum() > _FEW_GROUPS
    pools = np.where(small, np.cumsum(sizes * small) // _POOL, -1)
    for pool in np.unique(pools[small]):
        own = rows[pools[labels[0][rows]] == pool], cols[pools[labels[1][cols]] == pool]
        network = whole.take(*own)
        listed = _listed(network.cost, row_counts[pools == pool], col_counts[pools == pool])
        yield part(replace(network, cost=listed), *own)
    row_ends, col_ends = np.cumsum(row_counts), np.cumsum(col_counts)
    for group in np.flatnonzero((sizes > 0) & ~small):
        own_rows = rows[row_ends[group] - row_counts[group] : row_ends[group]]
        own_cols = cols[col_ends[group] - col_counts[group] : col_ends[group]]
        yield part(whole.take(own_rows, own_cols), own_rows, own_cols)


def _listed(cost: Cost, row_counts: np.ndarray, col_counts: np.ndarray) -> SparseCost:
    """Return the allowed pairs within consecutive groups of these sizes."""
    lengths = np.repeat(col_counts, row_counts)
    firsts = np.repeat(np.cumsum(col_counts) - col_counts, row_counts)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    cols = np.arange(len(rows)) + np.repeat(firsts - np.cumsum(lengths) + lengths, lengths)
    costs = cost.pairs(rows, cols)
    allowed = costs < np.inf
    return SparseCost.of_pairs(
        rows[allowed], cols[allowed], costs[allowed], cost.shape, cost.integral
    )
