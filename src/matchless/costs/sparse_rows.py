"""Costs between the rows of two sparse matrices, such as TF-IDF vectors."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from matchless.costs.base import Cost, Index, positions
from matchless.costs.distances import CITYBLOCK, DOT, EUCLIDEAN, Calipers, Formula
from matchless.runtime.kernel import kernel, step
from matchless.runtime.types import Sparse

# A distance is the two rows' sizes less what they share. Where it is under this part of the sizes,
# that subtraction has lost four bits, and the rows are compared directly.
_CANCELLATION = 1 / 16
# A row is multiplied with all columns at once, by feature, when it needs this part of them.
_BY_FEATURE = 1 / 16


class Compressed(NamedTuple):
    """The arrays of a sorted CSR or CSC matrix."""

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: Sparse) -> "Compressed":
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)


class Postings(NamedTuple):
    """Both sides by row, the columns by feature, and each row's distance from the origin."""

    x: Compressed
    y: Compressed
    features: Compressed
    x_sizes: np.ndarray
    y_sizes: np.ndarray


class SparseRowCost(Cost):
    """A formula between the rows of two sorted float64 CSR matrices, plus ``constant``."""

    def __init__(
        self, x: Sparse, y: Sparse, formula: Formula, constant: float, calipers: Calipers
    ) -> None:
        self.x, self.y, self.formula, self.constant = x, y, formula, constant
        self.calipers, self.shape = calipers, (x.shape[0], y.shape[0])
        self.forbids = formula.limit < np.inf or len(calipers.widths) > 0
        self.tile_width = max(self.shape[1], 1)

    def _sizes(self, matrix: Sparse) -> np.ndarray:
        power = {DOT: 0, CITYBLOCK: 1}.get(self.formula.kind, 2)
        owners = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        sizes = np.bincount(owners, np.abs(matrix.data) ** power, matrix.shape[0])
        return sizes.astype(float) * bool(power)

    @cached_property
    def _postings(self) -> Postings:
        x, y, features = map(Compressed.of, (self.x, self.y, self.y.tocsc()))
        return Postings(x, y, features, self._sizes(self.x), self._sizes(self.y))

    def _costs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        costs = np.empty((len(rows), cols.shape[1]))
        _fill_costs(self._postings, self.formula, self.constant, rows, cols, costs)
        return costs

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        block = self._costs(positions(rows, self.shape[0]), positions(cols, self.shape[1])[None])
        self.calipers.forbid(block, rows, cols)
        return block

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        left, right, widths = self.calipers
        apart = (np.abs(left[:, rows] - right[:, cols]) > widths[:, None]).any(0)
        return np.where(apart, np.inf, self._costs(rows, cols[:, None].copy())[:, 0])

    def take(self, rows: Index, cols: Index) -> "SparseRowCost":
        calipers = self.calipers.take(rows, cols)
        return SparseRowCost(self.x[rows], self.y[cols], self.formula, self.constant, calipers)

    def transposed(self) -> "SparseRowCost":
        calipers = self.calipers.transposed()
        return SparseRowCost(self.y, self.x, self.formula, self.constant, calipers)

    def relaxed(self) -> "SparseRowCost":
        formula, calipers = self.formula._replace(limit=np.inf), Calipers.none(*self.shape)
        return SparseRowCost(self.x, self.y, formula, self.constant, calipers)


@step
def _shared(a: float, b: float, kind: int) -> float:
    """Return what a feature of both rows adds to the sum of their sizes."""
    if kind == CITYBLOCK:
        return abs(a - b) - (abs(a) + abs(b))
    return a * b if kind == DOT else -2 * (a * b)


@step
def _share_with_all(postings: Postings, kind: int, i: int, sums: np.ndarray) -> None:
    """Fill ``sums`` with what row ``i`` shares with each column."""
    x, features = postings.x, postings.features
    for j in range(len(sums)):
        sums[j] = 0.0
    for at in range(x.starts[i], x.starts[i + 1]):
        a, feature = x.values[at], x.indices[at]
        first, end = np.uint64(features.starts[feature]), np.uint64(features.starts[feature + 1])
        for other in range(first, end):
            sums[np.uint32(features.indices[other])] += _shared(a, features.values[other], kind)


@step
def _compare(postings: Postings, kind: int, i: int, j: int) -> float:
    """Return the sum over the features of one pair, by merging its two rows."""
    x, y, sizes = postings.x, postings.y, postings.x_sizes[i] + postings.y_sizes[j]
    p, q, p_end, q_end = x.starts[i], y.starts[j], x.starts[i + 1], y.starts[j + 1]
    shared = direct = 0.0
    while p < p_end or q < q_end:
        in_x = q == q_end or (p < p_end and x.indices[p] <= y.indices[q])
        in_y = p == p_end or (q < q_end and y.indices[q] <= x.indices[p])
        a, b = x.values[p] if in_x else 0.0, y.values[q] if in_y else 0.0
        shared += _shared(a, b, kind) if in_x and in_y else 0.0
        direct += abs(a - b) if kind == CITYBLOCK else (a - b) * (a - b)
        p, q = p + in_x, q + in_y
    return direct if kind != DOT and sizes + shared < sizes * _CANCELLATION else sizes + shared


@kernel
def _fill_costs(
    postings: Postings,
    formula: Formula,
    constant: float,
    rows: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Fill ``costs[r, p]`` for ``rows[r]`` and ``cols[r, p]``. One row of ``cols`` may serve all.

    Both ways to add up the shared features take them in order, so they agree to the bit.
    """
    kind, x_sizes, y_sizes = formula.kind, postings.x_sizes, postings.y_sizes
    by_feature = cols.shape[1] > len(y_sizes) * _BY_FEATURE + 1
    sums = np.empty(len(y_sizes) if by_feature else 0)
    for r in range(len(rows)):
        i, listed = rows[r], r if len(cols) > 1 else 0
        if by_feature:
            _share_with_all(postings, kind, i, sums)
        for slot in range(cols.shape[1]):
            j = np.uint64(cols[listed, slot])
            sizes = x_sizes[i] + y_sizes[j]
            total = sizes + sums[j] if by_feature else 0.0
            if not by_feature or (kind != DOT and total < sizes * _CANCELLATION):
                total = _compare(postings, kind, i, np.int64(j))
            cost = constant + formula.factor * (np.sqrt(total) if kind == EUCLIDEAN else total)
            costs[r, slot] = cost if cost <= formula.limit else np.inf
