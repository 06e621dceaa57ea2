"""Exact costs between vectors.

Every listed cost comes from ``list_costs``, whose sums run in one fixed order, so that a pair on
the edge of ``max_cost`` is allowed or forbidden alike in every scan and in the checker.
"""

from typing import NamedTuple

import numpy as np

from matchless.runtime.kernel import bare_kernel, kernel, step
from matchless.runtime.simd import lane_sum, load, magnitude, widen

SQUARED, EUCLIDEAN, DOT, CITYBLOCK, ARC = range(5)
_LANES = 8  # The GPU's exact costs add up their lanes in the same order.


class Formula(NamedTuple):
    """How two vectors make a cost.

    Attributes:
        kind: ``SQUARED`` or plain ``EUCLIDEAN`` distance, ``DOT`` for x·y, ``CITYBLOCK``, or
            ``ARC`` for the angle between two unit vectors.
        factor: What that quantity is multiplied by.
        limit: The largest cost allowed.
    """

    kind: int
    factor: float
    limit: float = np.inf

    @property
    def is_distance(self) -> bool:
        """Whether the cost is a metric, under which points in a line have many tied matchings."""
        return self.kind in (EUCLIDEAN, CITYBLOCK, ARC) and self.factor > 0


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
            _forbid_apart(tile, left[rows].copy(), right[cols].copy(), width)


class Geometry(NamedTuple):
    """Two sides of dense vectors, both float32 or both float64, and how they make costs."""

    x: np.ndarray
    y: np.ndarray
    formula: Formula
    calipers: Calipers


@kernel
def _forbid_apart(tile: np.ndarray, left: np.ndarray, right: np.ndarray, width: float) -> None:
    """Write ``inf`` over the pairs whose values differ by more than ``width``."""
    for i in range(len(left)):
        own = left[i]
        for j in range(len(right)):
            tile[i, j] = np.inf if abs(own - right[j]) > width else tile[i, j]


@step
def _sum_over_axes(x: np.ndarray, y: np.ndarray, kind: int, i: int, j: int) -> float:
    """Return the inner product of two vectors, or the sum of their differences or their squares."""
    d, total = x.shape[1], 0.0
    in_lanes = d // _LANES * _LANES
    if in_lanes:
        lanes = widen(load(x, i * d, _LANES)) * 0.0
        for at in range(0, in_lanes, _LANES):
            a, b = widen(load(x, i * d + at, _LANES)), widen(load(y, j * d + at, _LANES))
            if kind == DOT:
                lanes = lanes + a * b
            elif kind == CITYBLOCK:
                lanes = lanes + magnitude(a - b)
            else:
                lanes = lanes + (a - b) * (a - b)
        total = lane_sum(lanes)
    for at in range(np.uint64(in_lanes), np.uint64(d)):
        p, q = np.float64(x[np.uint64(i), at]), np.float64(y[np.uint64(j), at])
        total += p * q if kind == DOT else abs(p - q) if kind == CITYBLOCK else (p - q) * (p - q)
    return total


@bare_kernel
def list_costs(geometry: Geometry, rows: np.ndarray, cols: np.ndarray, costs: np.ndarray) -> None:
    """Overwrite each finite ``costs[r, p]`` with the cost of ``rows[r]`` and ``cols[r, p]``.

    One row of ``cols`` may serve all rows.
    """
    x, y, (kind, factor, limit), (left, right, widths) = geometry
    for r in range(len(rows)):
        i, listed = rows[r], r if len(cols) > 1 else 0
        for slot in range(costs.shape[1]):
            if costs[r, slot] == np.inf:
                continue
            j = np.int64(cols[listed, slot])
            total = _sum_over_axes(x, y, kind, i, j)
            if kind == EUCLIDEAN:
                total = np.sqrt(total)
            elif kind == ARC:
                total = 2 * np.arcsin(min(np.sqrt(total) / 2, 1.0))
            cost = factor * total
            for c in range(len(widths)):
                if abs(left[c, i] - right[c, j]) > widths[c]:
                    cost = np.inf
            costs[r, slot] = cost if cost <= limit else np.inf
