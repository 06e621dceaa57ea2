"""Turning the entries of a user's matrix into the float64 costs that the solver minimises."""

from typing import NamedTuple

import numpy as np

WIDEST = 2**61


class Reading(NamedTuple):
    """The cost ``factor * (entry - offset)``, with limits, and with huge costs tamed.

    Attributes:
        factor: A signed power of two: negative to maximise, and small where sums could overflow.
        offset: What all entries have in common. An ``int`` is taken off integer entries exactly,
            and is the least of them (the greatest, to maximise); what is left is cut at ``WIDEST``.
        limit: Entries above this are forbidden.
        clip: Finite costs above this count as this.
        squeeze: Costs larger in size than its first number are multiplied by its second.
        stand_in: What a forbidden pair costs.
    """

    factor: float = 1.0
    offset: float = 0.0
    limit: float = np.inf
    clip: float = np.inf
    squeeze: tuple[float, float] | None = None
    stand_in: float = np.inf

    def __call__(self, entries: np.ndarray, shifts: np.ndarray | None = None) -> np.ndarray:
        """Return new costs in C order. Integer ``shifts`` come off integer entries exactly."""
        if isinstance(self.offset, int):
            # The difference of two 64-bit integers, in the right order, always fits without a sign.
            wide, offset = entries.astype(np.uint64), np.uint64(self.offset % 2**64)
            spans = np.minimum(wide - offset if self.factor > 0 else offset - wide, WIDEST)
            spans = spans.view(np.int64)
            costs = (spans if shifts is None else spans - shifts).astype(np.float64, order="C")
        elif self.offset:
            costs = np.subtract(entries, self.offset, dtype=np.float64, order="C")
            costs *= self.factor
        else:
            costs = np.multiply(entries, self.factor, dtype=np.float64, order="C")
        if self.clip < np.inf:
            np.minimum(costs, self.clip, out=costs, where=costs < np.inf)
        if self.squeeze:
            costs[np.abs(costs) > self.squeeze[0]] *= self.squeeze[1]
        if self.limit < np.inf:
            exact = entries.dtype.kind in "iu"
            costs[entries > (int(self.limit // 1) if exact else np.float64(self.limit))] = np.inf
        return costs if self.stand_in == np.inf else np.minimum(costs, self.stand_in, out=costs)
