"""A look at a sample of rows at the lowest prices, to see what a problem needs."""

import math
from typing import NamedTuple

import numpy as np

from matchless.assignment.transport import Transport
from matchless.runtime.run import Run


class Probe(NamedTuple):
    """What the sample suggests. It only chooses among exact methods.

    Attributes:
        peaceful: Rows seldom want the same columns, so prices need hardly move.
        irregular: Many rows' cheapest columns tie, or their costs are on very different scales.
    """

    peaceful: bool
    irregular: bool


def probe(problem: Transport, run: Run) -> Probe:
    """Scan enough rows that a dozen would share their best column if all chose at random."""
    (n, m), places = problem.cost.shape, problem.supply.sum()
    rows = np.sort(np.random.default_rng(0).choice(n, min(n, 5 * math.isqrt(m)), replace=False))
    prices, k = np.maximum(0.0, -problem.col_ceilings), min(16, m)
    cols, costs, _ = problem.cost.scan(rows, prices, k, run)
    values = costs + prices[cols]
    wanted = values < problem.row_ceilings[rows, None]
    if not wanted.any():
        return Probe(peaceful=True, irregular=False)

    def rivals(chosen: np.ndarray) -> float:
        """Return how many other places would want a chosen one, were the sample all rows."""
        counts = np.bincount(chosen, minlength=m)
        return (counts * (counts - 1) / problem.capacity).sum() / len(chosen) * places / len(rows)

    listing = np.flatnonzero(wanted.any(1))
    values, cols, wanted = values[listing], cols[listing], wanted[listing]
    peaceful = problem.unit and rivals(cols[np.arange(len(cols)), values.argmin(1)]) < 0.1
    if problem.capacity.sum() >= 2 * places:
        peaceful |= rivals(cols[wanted]) / k < (0.5 if problem.cost.local else 1)
    values = np.sort(np.where(wanted, values, values.min(1, keepdims=True)))
    depths = np.sort(values[:, -1] - values[:, 0])
    tied = 4 * (values[:, k // 2] == values[:, -1]).sum() > len(values)
    scattered = depths[len(depths) // 8] <= depths[-len(depths) // 8] / 16
    return Probe(bool(peaceful), bool(tied or scattered))
