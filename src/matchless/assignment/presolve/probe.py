"""Looks at a sample of the costs, which choose among exact methods and so affect only the time."""

import math
from typing import NamedTuple

import numpy as np

from matchless.assignment.network import Network
from matchless.assignment.solvers.state import FEW_COLUMNS
from matchless.costs.base import Cost
from matchless.costs.vectors import VectorCost
from matchless.runtime.rounding import sampled_median
from matchless.runtime.run import Run

# These were set on the `vectors` and `matrices` benchmarks.
_SAMPLE = 5  # Of this many times √m rows, a dozen share a best column if all choose at random.
_LENGTH = 16
# Contention is low if a row's best column has fewer rivals than this. Where there is twice the
# capacity that is needed, it is enough that each listed column has about one.
_FEW_RIVALS = 0.1
_TIED_ROWS = 1 / 4  # Costs are tied if half of the list ties in this part of the rows.
_SCATTER = (
    16  # They are scattered if the deep lists are this many times as deep as the shallow ones.
)

# These were set on the `warm` benchmark. Prices that know nothing give a favourite one rival.
_SOME_RIVALS = 0.7
_DRIFT = 1 / 16  # With capacities, best values may have moved by this part of a list's depth.
# With few columns, one row in so many is sampled. Noise alone leaves an excess of 0.4 deviations.
_LOAD_SAMPLE, _LOAD_NOISE = 32, 0.8
_MOVED_ROWS = 1 / 32  # To move this part of the rows takes about as long as the coarse levels.


class Probe(NamedTuple):
    """What a scan of a few rows at zero prices suggests.

    Attributes:
        low_contention: Rows seldom want the same columns, so prices need hardly move.
        tied: Many rows' cheapest columns tie.
        scattered: The rows' costs are on very different scales.
    """

    low_contention: bool = False
    tied: bool = False
    scattered: bool = False


def _sample(
    network: Network, count: int, prices: np.ndarray, k: int, run: Run
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return some rows, their best columns, and the cost plus price of those."""
    n, m = network.shape
    rows = np.sort(np.random.default_rng(0).choice(n, min(n, count), replace=False))
    cols, costs, _ = network.cost.scan(rows, prices, min(k, m), run)
    return rows, cols, costs + prices[cols]


def _rivals(network: Network, chosen: np.ndarray, sampled: int) -> float:
    """Return how many other units would want a ``chosen`` one, were the sample all rows."""
    counts = np.bincount(chosen, minlength=network.shape[1])
    clashes = (counts * (counts - 1) / network.cols.capacity).sum() / max(len(chosen), 1)
    return clashes * network.rows.capacity.sum() / sampled


def trusts_guess(network: Network, run: Run) -> bool:
    """Return whether the duals of a warm start look better than multiscale prices would be."""
    if network.guess is None:
        return False
    (n, m), (row_duals, col_duals) = network.shape, network.guess
    few_columns = n >= FEW_COLUMNS * m
    count = max(n // _LOAD_SAMPLE, m) if few_columns else 2 * _SAMPLE * math.isqrt(m)
    rows, cols, values = _sample(network, count, -col_duals, 1 if few_columns else _LENGTH, run)
    best, favourites = values.min(1), cols[np.arange(len(rows)), values.argmin(1)]
    wanted = best < network.rows.dual_limit
    if few_columns:  # Few rows may have to move, beyond what the sample's own noise explains.
        supply = network.rows.capacity[rows] * (n / len(rows))
        demand, noise = (np.bincount(favourites, wanted * supply**p, m) for p in (1, 2))
        excess = (demand - network.cols.capacity).clip(0).sum()
        return bool(excess <= _LOAD_NOISE * np.sqrt(noise).sum() + _MOVED_ROWS * supply.sum())
    if network.is_assignment:
        return _rivals(network, favourites[wanted], len(rows)) < _SOME_RIVALS
    depth = np.where(values < np.inf, values, -np.inf).max(1)[wanted] - best[wanted]
    return sampled_median(np.abs(best - row_duals[rows])) <= _DRIFT * sampled_median(depth)


def probe(network: Network, run: Run) -> Probe:
    """Scan a sample of the rows."""
    m, supply, capacity = network.shape[1], network.rows.capacity.sum(), network.cols.capacity
    rows, cols, values = _sample(network, _SAMPLE * math.isqrt(m), np.zeros(m), _LENGTH, run)
    k = cols.shape[1]
    wanted = values < network.rows.dual_limit
    if not wanted.any():
        return Probe(low_contention=True)

    listing = np.flatnonzero(wanted.any(1))
    values, cols, wanted = values[listing], cols[listing], wanted[listing]
    favourites = cols[np.arange(len(cols)), values.argmin(1)]
    low_contention = network.is_assignment and _rivals(network, favourites, len(rows)) < _FEW_RIVALS
    if capacity.sum() >= 2 * supply:
        low_contention |= _rivals(network, cols[wanted], len(rows)) / k < (
            0.5 if network.cost.low_dimensional else 1
        )
    values = np.sort(np.where(wanted, values, values.min(1, keepdims=True)))
    depths = np.sort(values[:, -1] - values[:, 0])
    tied = (values[:, k // 2] == values[:, -1]).mean() > _TIED_ROWS
    scattered = depths[len(depths) // 8] <= depths[-len(depths) // 8] / _SCATTER
    return Probe(bool(low_contention), bool(tied), bool(scattered))


def has_dimension_below(cost: Cost, limit: float) -> bool:
    """Return whether one side lies near a surface of fewer than ``limit`` dimensions."""
    if not (isinstance(cost, VectorCost) and cost.low_dimensional):
        return False
    return cost.geometry.x.shape[1] < limit or cost.least_dimension < limit


def cost_samples(cost: Cost, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each member's costs against ``count`` members of the other side."""
    random = np.random.default_rng(0)
    rows, cols = (np.sort(random.choice(size, min(size, count), False)) for size in cost.shape)
    return cost.block(np.s_[:], cols), cost.block(rows, np.s_[:]).T
