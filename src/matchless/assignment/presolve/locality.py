"""An order for a large sparse network in which neighbours in the graph are near in memory.

The search spends most of its time waiting for the lists and prices of neighbours. A breadth-first
order, as Cuthill and McKee's for matrices, keeps those in the cache where the graph is like a mesh.
"""

import numpy as np

from matchless.assignment.presolve.groups import Part
from matchless.costs.sparse import SparseCost
from matchless.runtime.kernel import kernel

# These were set on the `sparse` benchmark.
_CACHED_ARCS = 2**19  # Smaller graphs fit in the cache as they are.
_WIDEST_FRONT = 1 / 64  # If this part of the columns waits at once, no order keeps neighbours near.


def in_local_order(part: Part) -> Part:
    """Return ``part`` with its members in breadth-first order, where that helps."""
    cost = part.network.cost
    if not isinstance(cost, SparseCost) or len(cost.indices) < _CACHED_ARCS:
        return part
    n, m = cost.shape
    listers, cols = np.full(m, -1), np.empty(m, np.int64)
    listers[cost.indices] = cost.arc_rows()
    if not _breadth_first(cost.indptr, cost.indices, listers, int(m * _WIDEST_FRONT), cols):
        return part
    positions = np.empty(m, np.int64)
    positions[cols] = np.arange(m)
    firsts = cost.indices[np.minimum(cost.indptr[:n], len(cost.indices) - 1)]
    rows = np.argsort(positions[firsts], kind="stable")
    return Part(part.network.take(rows, cols), part.rows[rows], part.cols[cols])


@kernel
def _breadth_first(
    indptr: np.ndarray, indices: np.ndarray, listers: np.ndarray, widest: int, order: np.ndarray
) -> bool:
    """Order the columns, of which each leads on through one row that lists it, or give up."""
    seen, count, done = np.zeros(len(order), np.bool_), 0, 0
    for start in range(len(order)):
        if not seen[start]:
            seen[start], order[count], count = True, start, count + 1
        while done < count:
            i, done = listers[order[done]], done + 1
            for arc in range(indptr[i], indptr[i + 1] if i >= 0 else 0):
                if not seen[indices[arc]]:
                    seen[indices[arc]], order[count], count = True, indices[arc], count + 1
            if count - done > widest:
                return False
    return True
