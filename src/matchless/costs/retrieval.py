"""The largest inner products of each query, through the solver's scan."""

import numpy as np

from matchless.costs.base import batches, doubled_to
from matchless.costs.given import canonical_csr
from matchless.costs.metrics import metric_cost
from matchless.runtime.checks import whole_number
from matchless.runtime.devices import kernel_device
from matchless.runtime.errors import InputError
from matchless.runtime.run import Run
from matchless.runtime.types import Device, Matrix, Sparse

# A few more items than needed, and this part more, keep a rough bound clear of the last one.
_SPARE, _SPARE_PART = 4, 16


def top_k(
    queries: Matrix,
    items: Matrix,
    k: int,
    *,
    exclude: Sparse | None = None,
    device: Device = None,
    threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids and scores of each query's ``k`` best items, best first, ``(queries, k)``.

    Args:
        queries, items: Vectors of one width.
        k: How many to return. Slots that cannot be filled hold the id -1 and the score ``-inf``.
        exclude: A SciPy sparse matrix, queries × items, whose stored entries are left out.
        device, threads: How to run.

    Example:
        >>> top_k([[1, 0]], [[1, 5], [3, 0], [2, 2]], k=2)
        (array([[1, 2]]), array([[3., 2.]]))
    """
    k, device = whole_number(k, "k"), kernel_device(device, queries, items)
    cost = metric_cost(queries, items, "dot")
    n, m = cost.shape
    ids, scores = np.full((n, k), -1), np.full((n, k), -np.inf)
    if not (n and m and k):
        return ids, scores
    hidden, keys = np.zeros(n, np.int64), np.empty(0, np.int64)
    if exclude is not None:
        if exclude.shape != (n, m):
            raise InputError(f"exclude must be {n} x {m}, but its shape is {exclude.shape}.")
        exclude = canonical_csr(exclude, "exclude")
        hidden = np.diff(exclude.indptr)
        keys = np.repeat(np.arange(n), hidden) * m + exclude.indices
    keys, prices = np.r_[keys, n * m], np.zeros(m)

    def fill(rows: np.ndarray, length: int, run: Run, precise: bool) -> np.ndarray:
        """Rank from lists of ``length``, and return the rows that they leave unproved."""
        cols, costs, bounds = cost.scan(rows, prices, length, run, precise=precise)
        pairs = rows[:, None] * m + cols
        costs[keys[np.searchsorted(keys, pairs)] == pairs] = np.inf
        order = np.lexsort((cols, costs))[:, :k]
        cols, costs = np.take_along_axis(cols, order, 1), np.take_along_axis(costs, order, 1)
        ids[rows, : min(k, m)] = np.where(costs < np.inf, cols, -1)
        scores[rows, : min(k, m)] = 0.0 - costs
        return rows[costs[:, -1] > bounds]

    with Run(threads, device) as run:
        # A list as long as k plus the excluded items always holds the answer.
        needed = k + hidden + _SPARE + (k + hidden) // _SPARE_PART
        for rows, length in batches(np.arange(n), doubled_to(needed, 1), m):
            if len(undecided := fill(rows, length, run, precise=False)):
                fill(undecided, length, run, precise=True)
    return ids, scores
