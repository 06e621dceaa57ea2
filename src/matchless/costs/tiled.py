"""Costs that exist only as exact tiles: a user's function, and rows of sparse matrices."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from matchless.costs.base import Cost, Index, positions
from matchless.costs.distances import CITY, DOT, ROOT, Calipers, Rule
from matchless.costs.reading import Reading
from matchless.runtime.checks import real_array
from matchless.runtime.errors import InputError
from matchless.runtime.kernel import kernel


class TiledCost(Cost):
    """Two sides that can be indexed by row, with a limit on cost and calipers on top."""

    def __init__(self, x: Any, y: Any, limit: float, calipers: Calipers) -> None:
        self.x, self.y, self.limit, self.calipers = x, y, limit, calipers
        self.shape = (x.shape[0], y.shape[0])
        self.forbids = limit < np.inf or len(calipers.widths) > 0

    @abstractmethod
    def _measure(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return a block of costs before the limit and the calipers."""

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        block = self._measure(positions(rows, self.shape[0]), positions(cols, self.shape[1]))
        if self.limit < np.inf:
            block[block > self.limit] = np.inf
        self.calipers.forbid(block, rows, cols)
        return block

    def _with(self, x: Any, y: Any, calipers: Calipers) -> Self:
        other = copy(self)
        other.x, other.y, other.calipers, other.shape = x, y, calipers, (x.shape[0], y.shape[0])
        vars(other).pop("_postings", None)
        return other

    def take(self, rows: Index, cols: Index) -> Self:
        return self._with(self.x[rows], self.y[cols], self.calipers.take(rows, cols))

    def transposed(self) -> Self:
        return self._with(self.y, self.x, self.calipers.transposed())

    def relaxed(self) -> Self:
        other = self._with(self.x, self.y, Calipers.none(*self.shape))
        other.limit, other.forbids = np.inf, False
        return other


class FunctionCost(TiledCost):
    """What ``function(left[rows], right[cols])`` returns. Here ``x`` and ``y`` are positions."""

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        left: Any,
        right: Any,
        factor: float,
        limit: float,
        calipers: Calipers,
    ) -> None:
        super().__init__(np.arange(left.shape[0]), np.arange(right.shape[0]), limit, calipers)
        self.function, self.sides, self.reading = function, (left, right), Reading(factor)
        self.forbids, self._flipped = True, False

    def _measure(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        rows, cols = (self.y[cols], self.x[rows]) if self._flipped else (self.x[rows], self.y[cols])
        answer = self.function(self.sides[0][rows], self.sides[1][cols])
        block = real_array(answer, "what metric returns")
        if block.shape != (len(rows), len(cols)):
            raise InputError(
                f"metric must return one cost for each pair: for {len(rows)} rows of x and "
                f"{len(cols)} rows of y it returned the shape {block.shape}."
            )
        if not (valid := self.reading.factor * block > -np.inf).all():
            i, j = np.argwhere(~valid)[0]
            found = "NaN" if np.isnan(block[i, j]) else block[i, j]
            raise InputError(f"metric gave {found} for row {rows[i]} of x and row {cols[j]} of y.")
        # The limit acts on the costs as given, before any is cut down.
        limited = self.reading._replace(limit=self.limit)
        return limited(block.T if self._flipped else block)

    def transposed(self) -> Self:
        other = super().transposed()
        other._flipped = not self._flipped
        return other

    def relaxed(self) -> Self:
        other = super().relaxed()
        sample = other.block(*(np.s_[:: max(size // 128, 1)] for size in self.shape))
        finite = sample[sample < np.inf]
        stand_in = 2 * finite.max() - finite.min() if len(finite) else 0.0
        other.reading = other.reading._replace(stand_in=stand_in)
        return other

    def _width(self, usual: int) -> int:
        return 256  # Functions often broadcast to rows × columns × features.


class SparseRowCost(TiledCost):
    """A metric between the rows of two sorted float64 CSR matrices, plus ``constant``."""

    def __init__(self, x: Any, y: Any, rule: Rule, constant: float, calipers: Calipers) -> None:
        super().__init__(x, y, rule.limit, calipers)
        self.rule, self.constant = rule, constant

    @cached_property
    def _postings(self) -> tuple[np.ndarray, ...]:
        """The arrays of ``x`` and ``y`` by row, those of ``y`` by feature, and the rows' sizes."""
        arrays = [
            array
            for matrix in (self.x, self.y, self.y.tocsc())
            for array in (
                matrix.indptr.astype(np.int64),
                matrix.indices.astype(np.int32),
                matrix.data,
            )
        ]
        power = {DOT: 0, CITY: 1}.get(self.rule.kind, 2)
        for matrix in (self.x, self.y):
            owners = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
            sizes = np.bincount(owners, np.abs(matrix.data) ** power, matrix.shape[0])
            arrays.append(sizes.astype(float) * bool(power))
        return tuple(arrays)

    def _measure(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        block = np.empty((len(rows), len(cols)))
        _sparse_costs(*self._postings, *self.rule[:2], self.constant, rows, cols[None], block)
        return block

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        costs, (left, right, widths) = np.empty((len(rows), 1)), self.calipers
        _sparse_costs(
            *self._postings, *self.rule[:2], self.constant, rows, cols[:, None].copy(), costs
        )
        apart = (np.abs(left[:, rows] - right[:, cols]) > widths[:, None]).any(0)
        return np.where(apart | (costs[:, 0] > self.limit), np.inf, costs[:, 0])

    def _width(self, usual: int) -> int:
        return self.shape[1]


@kernel
def _shared(a: float, b: float, kind: int) -> float:
    """Return what a feature of both rows adds to the sum of their sizes."""
    return (
        abs(a - b) - (abs(a) + abs(b)) if kind == CITY else a * b if kind == DOT else -2 * (a * b)
    )


@kernel
def _sparse_costs(
    x_starts: np.ndarray,
    x_features: np.ndarray,
    x_values: np.ndarray,
    y_starts: np.ndarray,
    y_features: np.ndarray,
    y_values: np.ndarray,
    feature_starts: np.ndarray,
    feature_cols: np.ndarray,
    feature_values: np.ndarray,
    x_sizes: np.ndarray,
    y_sizes: np.ndarray,
    kind: int,
    factor: float,
    constant: float,
    rows: np.ndarray,
    cols: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Fill ``costs[r, p]`` for ``rows[r]`` and ``cols[r, p]``. One row of ``cols`` may serve all.

    Both ways to add up the shared features take them in order, so they agree to the bit.
    """
    by_feature = 16 * cols.shape[1] > len(y_sizes) + 16
    sums = np.empty(len(y_sizes) if by_feature else 0)
    for r in range(len(rows)):
        i, listed = rows[r], r if len(cols) > 1 else 0
        if by_feature:
            sums[:] = 0.0
            for at in range(x_starts[i], x_starts[i + 1]):
                a, feature = x_values[at], x_features[at]
                for other in range(
                    np.uint64(feature_starts[feature]), np.uint64(feature_starts[feature + 1])
                ):
                    sums[np.uint32(feature_cols[other])] += _shared(a, feature_values[other], kind)
        for place in range(cols.shape[1]):
            j = np.uint64(cols[listed, place])
            sizes = x_sizes[i] + y_sizes[j]
            total = sizes + sums[j] if by_feature else 0.0
            # Near rows lose their distance in the sum of their sizes: measure those directly.
            if not by_feature or (kind != DOT and total < sizes / 16):
                shared = direct = 0.0
                p, q, p_end, q_end = (
                    x_starts[i],
                    y_starts[j],
                    x_starts[i + 1],
                    y_starts[np.int64(j) + 1],
                )
                while p < p_end or q < q_end:
                    in_x = q == q_end or (p < p_end and x_features[p] <= y_features[q])
                    in_y = p == p_end or (q < q_end and y_features[q] <= x_features[p])
                    a, b = x_values[p] if in_x else 0.0, y_values[q] if in_y else 0.0
                    shared += _shared(a, b, kind) if in_x and in_y else 0.0
                    direct += abs(a - b) if kind == CITY else (a - b) * (a - b)
                    p, q = p + in_x, q + in_y
                total = direct if kind != DOT and sizes + shared < sizes / 16 else sizes + shared
            costs[r, place] = constant + factor * (np.sqrt(total) if kind == ROOT else total)
