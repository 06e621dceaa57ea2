"""Costs that a user's function computes, a block at a time."""

from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np

from matchless.costs.base import Cost, Index
from matchless.costs.distances import Calipers
from matchless.costs.scaling import Scaling
from matchless.runtime.checks import real_array
from matchless.runtime.errors import InputError
from matchless.runtime.types import Array, Sparse

Side = np.ndarray | Sparse
CostFunction = Callable[[Side, Side], Array]
_SAMPLE = 128  # The side of a block that shows the range of the costs.
_NOISE_SAMPLE = 32  # The pairs on which a function is compared with itself.


class FunctionCost(Cost):
    """What ``function(x[rows], y[cols])`` returns, scaled, with calipers on top."""

    forbids = True
    tile_width = 256  # Functions often broadcast to rows × columns × features.

    def __init__(
        self, function: CostFunction, x: Side, y: Side, scaling: Scaling, calipers: Calipers
    ) -> None:
        self.function, self.x, self.y = function, x, y
        self.scaling, self.calipers, self.shape = scaling, calipers, (x.shape[0], y.shape[0])
        self._members = np.arange(self.shape[0]), np.arange(self.shape[1])
        self._flipped = False

    def _entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        block = real_array(self.function(self.x[rows], self.y[cols]), "what metric returns")
        if block.shape != (len(rows), len(cols)):
            raise InputError(
                f"metric must return one cost for each pair: for {len(rows)} rows of x and "
                f"{len(cols)} rows of y it returned the shape {block.shape}."
            )
        if not (valid := self.scaling.factor * block > -np.inf).all():
            i, j = np.argwhere(~valid)[0]
            found = "NaN" if np.isnan(block[i, j]) else block[i, j]
            raise InputError(f"metric gave {found} for row {rows[i]} of x and row {cols[j]} of y.")
        return block

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        left, right = self._members[0][rows], self._members[1][cols]
        entries = self._entries(right, left).T if self._flipped else self._entries(left, right)
        block = self.scaling(entries)
        self.calipers.forbid(block, rows, cols)
        return block

    def _with(self, rows: np.ndarray, cols: np.ndarray, calipers: Calipers) -> Self:
        other = copy(self)
        other._members, other.calipers, other.shape = (rows, cols), calipers, (len(rows), len(cols))
        return other

    def take(self, rows: Index, cols: Index) -> Self:
        left, right = self._members
        return self._with(left[rows], right[cols], self.calipers.take(rows, cols))

    def transposed(self) -> Self:
        other = self._with(*self._members[::-1], self.calipers.transposed())
        other._flipped = not self._flipped
        return other

    def capped(self, cap: float) -> Self:
        """Return this cost with larger finite costs counted as ``cap``."""
        other = copy(self)
        other.scaling = self.scaling._replace(cap=cap)
        return other

    def sample(self) -> np.ndarray:
        """Return the finite costs among some that are spread over all rows and columns."""
        if not all(self.shape):
            return np.empty(0)
        block = self.block(*(np.s_[:: max(size // _SAMPLE, 1)] for size in self.shape))
        return block[block < np.inf]

    def relaxed(self) -> Self:
        other = self._with(*self._members, Calipers.none(*self.shape))
        other.scaling, other.forbids = self.scaling._replace(limit=None), False
        finite = other.sample()
        stand_in = 2 * finite.max() - finite.min() if len(finite) else 0.0
        other.scaling = other.scaling._replace(stand_in=stand_in)
        return other

    def noise(self, rows: np.ndarray, cols: np.ndarray) -> float:
        """Return how far the function disagrees with itself between blocks of different shapes."""
        if not len(rows):
            return 0.0
        rows, cols = (ends[:: max(len(ends) // _NOISE_SAMPLE, 1)] for ends in (rows, cols))
        block = self.block(rows, cols)
        singly = np.hstack([self.block(rows, cols[j : j + 1]) for j in range(len(cols))])
        finite = np.isfinite(block) & np.isfinite(singly)
        return float(np.abs(block[finite] - singly[finite]).max(initial=0))
