"""Turning the entries that a user gives into the float64 costs that the solver minimises."""

import math
from typing import NamedTuple

import numpy as np

_LOW_BITS = 2**11 - 1  # Those of a 64-bit integer that float64 may have no room for.


class Scaling(NamedTuple):
    """The cost ``factor * (entry - offset)``, within limits. None of it rounds a float.

    Attributes:
        factor: A signed power of two: negative to maximise, and small where sums could overflow.
        offset: What all entries have in common. An ``int`` is the best of integer entries, and is
            taken off them exactly.
        limit: The worst entry that is allowed, if any.
        cap: Finite costs above this count as this.
        stand_in: What a forbidden pair costs.
        remainder: Whether to give, in the place of an integer cost, what float64 rounds off it.
    """

    factor: float = 1.0
    offset: float = 0.0
    limit: float | None = None
    cap: float = np.inf
    stand_in: float = np.inf
    remainder: bool = False

    def __call__(self, entries: np.ndarray) -> np.ndarray:
        """Return the costs as a new array in C order."""
        if isinstance(self.offset, int):
            costs = self._integer_costs(entries, self.offset)
        elif self.offset:
            costs = np.subtract(entries, self.offset, dtype=np.float64, order="C")
            costs *= self.factor
        else:
            costs = np.multiply(entries, self.factor, dtype=np.float64, order="C")
        if self.cap < np.inf:
            np.minimum(costs, self.cap, out=costs, where=costs < np.inf)
        if self.limit is not None:
            costs[self._past_limit(entries, self.limit)] = np.inf
        return costs if self.stand_in == np.inf else np.minimum(costs, self.stand_in, out=costs)

    def _integer_costs(self, entries: np.ndarray, best: int) -> np.ndarray:
        # The difference of two 64-bit integers, in the right order, always fits without a sign.
        wide, offset = entries.astype(np.uint64), np.uint64(best % 2**64)
        exact = wide - offset if self.factor > 0 else offset - wide
        lost = np.where(exact >> 53 > 0, exact & _LOW_BITS, 0)
        return (lost if self.remainder else exact - lost).astype(np.float64, order="C")

    def _past_limit(self, entries: np.ndarray, limit: float) -> np.ndarray:
        """Compare integers as integers, and floats of any width in float64."""
        integers = entries.dtype.kind in "iu"
        if self.factor > 0:
            return entries > (math.floor(limit) if integers else np.float64(limit))
        return entries < (math.ceil(limit) if integers else np.float64(limit))
