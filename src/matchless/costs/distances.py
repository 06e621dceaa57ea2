"""Exact costs between vectors.

Every listed cost comes from ``list_costs``, whose sums run in one fixed order, so that a pair on
the edge of ``max_cost`` is allowed or forbidden alike in every scan and in the checker.
"""

from typing import NamedTuple

import numpy as np

from matchless.runtime.kernel import kernel
from matchless.runtime.simd import lane_sum, load, magnitude, widen

SQUARE, ROOT, DOT, CITY = range(4)


class Rule(NamedTuple):
    """How two vectors make a cost.

    Attributes:
        kind: ``SQUARE`` or ``ROOT`` for Euclidean distance, ``DOT`` for x·y, or ``CITY``.
        factor: What that quantity is multiplied by.
        limit: The largest cost allowed.
    """

    kind: int
    factor: float
    limit: float = np.inf


class Calipers(NamedTuple):
    """A pair is allowed where ``abs(left[c, i] - right[c, j]) <= widths[c]`` for every ``c``."""

    left: np.ndarray
    right: np.ndarray
    widths: np.ndarray

    @classmethod
    def none(cls, n: int, m: int) -> "Calipers":
        return cls(np.empty((0, n)), np.empty((0, m)), np.empty(0))

    def take(self, rows: np.ndarray | slice, cols: np.ndarray | slice) -> "Calipers":
        left, right = self.left[:, rows], self.right[:, cols]
        return Calipers(np.ascontiguousarray(left), np.ascontiguousarray(right), self.widths)

    def transposed(self) -> "Calipers":
        return Calipers(self.right, self.left, self.widths)

    def forbid(self, tile: np.ndarray, rows: np.ndarray | slice, cols: np.ndarray | slice) -> None:
        """Write ``inf`` over the pairs of ``tile`` that are too far apart."""
        for left, right, width in zip(*self, strict=True):
            forbid_apart(tile, left[rows].copy(), right[cols].copy(), width)


@kernel
def forbid_apart(tile: np.ndarray, left: np.ndarray, right: np.ndarray, width: float) -> None:
    """Write ``inf`` over the pairs whose values differ by more than ``width``."""
    for i in range(len(left)):
        own = left[i]
        for j in range(len(right)):
            tile[i, j] = np.inf if abs(own - right[j]) > width else tile[i, j]


@kernel
def list_costs(
    x: np.ndarray,
    y: np.ndarray,
    kind: int,
    factor: float,
    limit: float,
    left: np.ndarray,
    right: np.ndarray,
    widths: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Overwrite each finite ``costs[r, p]`` with the cost of ``rows[r]`` and ``cols[r, p]``.

    One row of ``cols`` may serve all rows.
    """
    d = x.shape[1]
    whole = d // 8 * 8
    for r in range(len(rows)):
        i, listed = rows[r], r if len(cols) > 1 else 0
        for place in range(costs.shape[1]):
            if costs[r, place] == np.inf:
                continue
            j = np.uint64(cols[listed, place])
            total = 0.0
            if whole:
                lanes = widen(load(x, i * d, 8)) * 0.0
                for at in range(0, whole, 8):
                    a, b = widen(load(x, i * d + at, 8)), widen(load(y, np.int64(j) * d + at, 8))
                    if kind == DOT:
                        lanes = lanes + a * b
                    elif kind == CITY:
                        lanes = lanes + magnitude(a - b)
                    else:
                        lanes = lanes + (a - b) * (a - b)
                total = lane_sum(lanes)
            for at in range(whole, d):
                p, q = np.float64(x[i, at]), np.float64(y[j, at])
                total += p * q if kind == DOT else abs(p - q) if kind == CITY else (p - q) * (p - q)
            cost = factor * (np.sqrt(total) if kind == ROOT else total)
            for c in range(len(widths)):
                if abs(left[c, i] - right[c, j]) > widths[c]:
                    cost = np.inf
            costs[r, place] = cost if cost <= limit else np.inf
