"""Next-symbol frequencies, read straight from the counts.

An automaton with fewer states than the rank of its Hankel matrix generalises to unseen contexts,
but blurs rare ones. The counts do the opposite, so a windowed model interpolates between the two.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from matchless.automata.counts.hankel import Hankel
from matchless.automata.counts.substrings import Substrings
from matchless.automata.model.mixing import Evidence

UNSEEN = -1
"""The number of a string that was never counted. It indexes a spare, empty last row."""


@dataclass(frozen=True, eq=False)
class NGrams:
    """Strings, numbered as in ``Substrings``, and how often each occurred.

    Attributes:
        keys: For each string but the empty one, its context's number × ``n_codes`` + its last code.
            They are in rising order.
        counts: The occurrences of each of these.
        n_codes: The number of symbols and markers. The last is the start, which is no outcome.
    """

    keys: np.ndarray
    counts: np.ndarray
    n_codes: int

    @classmethod
    def from_hankel(cls, hankel: Hankel) -> Self:
        """Take the counts of a matrix of substring statistics."""
        strings, n_codes = hankel.strings, hankel.alphabet.n_codes
        keys = strings.parent[1:].astype(np.int64) * n_codes + strings.last[1:]
        return cls(keys, np.rint(hankel.values[1:] * hankel.samples).astype(np.float32), n_codes)

    def pack(self) -> dict[str, np.ndarray]:
        """Return the arrays of a model file."""
        return {"ngram_keys": self.keys, "ngram_counts": self.counts}

    @classmethod
    def unpack(cls, arrays: Mapping[str, np.ndarray], n_codes: int) -> Self | None:
        """Undo ``pack``, if the file has counts."""
        if "ngram_keys" not in arrays:
            return None
        return cls(arrays["ngram_keys"], arrays["ngram_counts"], n_codes)

    @cached_property
    def _table(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Each context's distribution over the codes, and the features that its gate reads."""
        contexts, codes = np.divmod(self.keys, self.n_codes)
        size = len(self.keys) + 2
        counts = np.where(codes < self.n_codes - 1, self.counts, 0).astype(np.float64)
        totals, kinds = np.bincount(contexts, counts, size), np.bincount(contexts, minlength=size)
        shares = counts / np.maximum(totals[contexts], 1)
        seen, features = totals > 0, np.zeros((size, 4), np.float32)
        features[seen, 0] = 1
        for place, value in enumerate((totals, kinds, np.bincount(contexts, shares**2, size)), 1):
            features[seen, place] = np.log(value[seen])
        starts = np.append(0, np.cumsum(kinds))
        return sparse.csr_array((shares, codes, starts), (size, self.n_codes)), features

    def extend(self, contexts: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the number of each context with one more code, or ``UNSEEN``."""
        wanted = contexts * self.n_codes + codes
        places = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        return np.where(self.keys[places] == wanted, places + 1, UNSEEN)

    def after(self, contexts: np.ndarray) -> Evidence:
        """Return the share of every outcome after each of ``contexts``."""
        table, features = self._table
        shares = table[contexts.ravel()].toarray()[:, :-1]
        return Evidence(shares.reshape(*contexts.shape, -1), features[contexts])

    def of_events(self, strings: Substrings) -> Evidence:
        """Return the share of each string's last symbol after the rest, then an empty event."""
        table, features = self._table
        numbers = np.zeros(len(strings), np.int64)
        for level in strings.levels[1:]:
            numbers[level] = self.extend(numbers[strings.parent[level]], strings.last[level])
        shares = np.where(numbers > 0, table.data[numbers - 1], 0)
        return Evidence(np.append(shares, 0), features[np.append(numbers[strings.parent], UNSEEN)])
