"""Pairs of records that differ only by typing errors and gaps, whatever the model has learned.

Within a register such records are duplicates, which must not pass for each other's rivals or for
chance. Across the registers they are links that need no other support.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from matchless.linkage.fields import Field, Vocabulary
from matchless.linkage.tokens import TokenSets
from matchless.runtime.threads import Workers

# A typing error changes up to three of a value's bigrams, and can leave a short word under half of
# them. Two values that differ by more are in conflict.
_MOST_CHANGED_BIGRAMS = 4
_LEAST_SHARED_PART = 0.45
# The fields in conflict may have this part of the importance: one of many, but not a first name.
_MOST_CONFLICT = 1 / 8
# The false discovery rate among near-copies. It is lax because their p-values are far too high.
_DISCOVERY_RATE = 0.5


class NearCopies:
    """A test of whether two records are nearly equal, and too distinctive to be so by chance.

    Args:
        groups: Each record's block. Only records of one block are tested.
    """

    def __init__(
        self, fields: Sequence[Field], vocabulary: Vocabulary, groups: np.ndarray, workers: Workers
    ) -> None:
        self._fields, self._vocabulary, self._workers = fields, vocabulary, workers
        self._block_surprises = _surprise(np.bincount(groups), len(groups))[groups]
        # How unlikely it is, in nats, that a record drawn at random has each record's value.
        self._surprises = [
            _surprise(np.bincount(field.codes + 1), len(groups))[field.codes + 1]
            if field.is_quantity
            else words @ _surprise(TokenSets(words).counts, len(groups))
            for field, words in zip(fields, vocabulary.fields, strict=True)
        ]

    def among(self, first: np.ndarray, second: np.ndarray, pairs_in_all: int) -> np.ndarray:
        """Return which pairs are near-copies. They were the likeliest of ``pairs_in_all``."""
        alike, surprises = self._alike(first, second)
        # The procedure of Benjamini and Hochberg (1995): the more such pairs there are, the less
        # distinctive each has to be.
        order = np.argsort(-surprises)
        by_chance = pairs_in_all * np.exp(-surprises[order])
        passes = np.flatnonzero(by_chance <= _DISCOVERY_RATE * np.arange(1, len(order) + 1))
        found = np.zeros(len(first), bool)
        found[alike[order[: passes.max(initial=-1) + 1]]] = True
        return found

    def _alike(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs that are nearly equal, and the surprise of what they agree in."""
        filled = [(f.codes[first] >= 0) & (f.codes[second] >= 0) for f in self._fields]
        allowed = _MOST_CONFLICT * np.dot([field.importance for field in self._fields], filled)
        alike, surprises = np.flatnonzero(allowed), self._block_surprises[first]
        for number, field in enumerate(self._fields):
            pairs = alike[filled[number][alike]]
            mine, theirs = first[pairs], second[pairs]
            shares = np.ones(len(pairs))
            differ = field.codes[mine] != field.codes[theirs]
            shares[differ] = self._shared_part(number, mine[differ], theirs[differ])
            allowed[pairs[shares == 0]] -= field.importance
            alike = alike[allowed[alike] >= 0]
            # Numbers are so dense that one with a wrong digit says nothing.
            shares[differ] *= not field.is_quantity
            surprises[pairs] += shares * np.minimum(*self._surprises[number][[mine, theirs],])
        return alike, surprises[alike]

    def _shared_part(self, field: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the part of their bigrams that two values share, or 0 if they are in conflict."""
        words = self._vocabulary.fields[field]
        is_used = np.bincount(np.r_[first, second], minlength=words.shape[0]) > 0
        sets, places = TokenSets(words[is_used] @ self._vocabulary.bigrams), is_used.cumsum() - 1
        first, second = places[first], places[second]
        shared = sets.shared(first, second, self._workers, weighted=False)
        sizes = np.diff(sets.members.indptr)
        sizes = np.maximum((sizes[first] + sizes[second]) / 2, 1)
        is_near = (sizes - shared <= _MOST_CHANGED_BIGRAMS) & (shared >= _LEAST_SHARED_PART * sizes)
        return is_near * shared / sizes


def _surprise(counts: np.ndarray, total: int) -> np.ndarray:
    """Return minus the log of the chance to draw another record with a value of these counts."""
    return np.log(total / (counts - 1).clip(1))


def entities_of(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number ``count`` records in their order, with one number for all that the pairs join."""
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)
