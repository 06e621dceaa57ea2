"""Records of one register that are equal in all that is compared, and so are scored once."""

from collections.abc import Sequence

import numpy as np

from matchless.costs.duplicates import first_equal_rows


class Copies:
    """The distinct records of one register, and a queue of the copies of each.

    Args:
        codes: For each variable, a code for each record.
        usable: Whether each record may be linked at all.
        apart: Records that stand for themselves alone, whatever they equal.

    Attributes:
        originals: The first record of each distinct one, in order.
        counts: The number of copies of each.
        left_over: How many of those ``take`` has not handed out.
        numbers: For each record, the number of its distinct one, or −1 if it is not usable.
    """

    def __init__(self, codes: Sequence[np.ndarray], usable: np.ndarray, apart: np.ndarray) -> None:
        own = np.full(len(usable), -1)
        own[apart] = apart
        records = np.flatnonzero(usable | (own >= 0))
        firsts = first_equal_rows(np.column_stack([*codes, own])[records].astype(np.float64))
        originals, numbers, self.counts = np.unique(firsts, return_inverse=True, return_counts=True)
        self.originals, self.left_over = records[originals], self.counts.copy()
        self.numbers = np.full(len(usable), -1)
        self.numbers[records] = numbers
        self._queues = records[np.argsort(numbers, kind="stable")]
        self._ends = np.cumsum(self.counts)

    def take(self, distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the next ``counts`` copies of each of the records ``distinct``."""
        starts = self._ends[distinct] - self.left_over[distinct]
        self.left_over[distinct] -= counts
        offsets = np.repeat(starts - (np.cumsum(counts) - counts), counts)
        return self._queues[offsets + np.arange(len(offsets))]
