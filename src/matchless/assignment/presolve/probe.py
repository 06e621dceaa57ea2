"""Looks at a sample of the costs, which choose among exact methods and so affect only the time."""

import math
from typing import NamedTuple

import numpy as np

from matchless.assignment.network import Network
from matchless.costs.base import Cost
from matchless.runtime.run import Run

# These were set on the `vectors` and `matrices` benchmarks.
_SAMPLE = 5  # Of this many times √m rows, a dozen share a best column if all choose at random.
_LENGTH = 16
# Contention is low if a row's best column has fewer rivals than this. Where there is twice the
# capacity that is needed, it is enough that each listed column has about one.
_FEW_RIVALS = 0.1
_TIED_ROWS = 1 / 4  # The costs are irregular if half of the list ties in this part of the rows,
_SCATTER = 16  # or if the deep lists are this many times as deep as the shallow ones.


class Probe(NamedTuple):
    """What a scan of a few rows at zero prices suggests.

    Attributes:
        low_contention: Rows seldom want the same columns, so prices need hardly move.
        irregular: Many rows' cheapest columns tie, or their costs are on very different scales.
    """

    low_contention: bool = False
    irregular: bool = False


def probe(network: Network, run: Run) -> Probe:
    """Scan a sample of the rows."""
    (n, m), supply, capacity = network.shape, network.rows.capacity.sum(), network.cols.capacity
    rows = np.sort(np.random.default_rng(0).choice(n, min(n, _SAMPLE * math.isqrt(m)), False))
    k = min(_LENGTH, m)
    cols, values, _ = network.cost.scan(rows, np.zeros(m), k, run)
    wanted = values < network.rows.dual_limit
    if not wanted.any():
        return Probe(low_contention=True)

    def rivals(chosen: np.ndarray) -> float:
        """Return how many other units would want a chosen one, were the sample all rows."""
        counts = np.bincount(chosen, minlength=m)
        return (counts * (counts - 1) / capacity).sum() / len(chosen) * supply / len(rows)

    listing = np.flatnonzero(wanted.any(1))
    values, cols, wanted = values[listing], cols[listing], wanted[listing]
    favourites = cols[np.arange(len(cols)), values.argmin(1)]
    low_contention = network.is_assignment and rivals(favourites) < _FEW_RIVALS
    if capacity.sum() >= 2 * supply:
        low_contention |= rivals(cols[wanted]) / k < (0.5 if network.cost.low_dimensional else 1)
    values = np.sort(np.where(wanted, values, values.min(1, keepdims=True)))
    depths = np.sort(values[:, -1] - values[:, 0])
    tied = (values[:, k // 2] == values[:, -1]).mean() > _TIED_ROWS
    scattered = depths[len(depths) // 8] <= depths[-len(depths) // 8] / _SCATTER
    return Probe(bool(low_contention), bool(tied or scattered))


def cost_samples(cost: Cost, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each member's costs against ``count`` members of the other side."""
    random = np.random.default_rng(0)
    rows, cols = (np.sort(random.choice(size, min(size, count), False)) for size in cost.shape)
    return cost.block(np.s_[:], cols), cost.block(rows, np.s_[:]).T
