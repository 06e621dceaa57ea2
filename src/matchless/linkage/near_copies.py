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
# More conflicts are errors too if they fall at random. A field is then wrong in at most this many
# pairs for each in which all are right. Beyond that, it is what tells look-alikes apart.
_MOST_ERROR_ODDS = 1 / 3
# A pattern of conflicts is put down to errors if they account for this part of its pairs.
_LEAST_EXPLAINED = 1 / 4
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
        filled = np.array([(f.codes[first] >= 0) & (f.codes[second] >= 0) for f in self._fields])
        importances = np.array([field.importance for field in self._fields])
        conflicts, surprises = np.zeros_like(filled), self._block_surprises[first]
        for number, field in enumerate(self._fields):
            shares = filled[number].astype(float)
            differ = filled[number] & (field.codes[first] != field.codes[second])
            shares[differ] = self._shared_part(number, first[differ], second[differ])
            conflicts[number] = differ & (shares == 0)
            # Numbers are so dense that one with a wrong digit says nothing.
            shares[differ] *= not field.is_quantity
            own = self._surprises[number]
            surprises += shares * np.minimum(own[first], own[second])
        is_minor = importances @ conflicts < _MOST_CONFLICT * (importances @ filled)
        # Pairs that agree in little can only be there by chance, and would blur the patterns.
        is_telling = surprises > np.log(len(self._block_surprises))
        is_minor[is_telling] |= _fall_at_random(conflicts[:, is_telling], filled[:, is_telling])
        return np.flatnonzero(is_minor), surprises[is_minor]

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


def _fall_at_random(conflicts: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Return whether independent errors explain each pair's ``conflicts``, a row for each field.

    The pairs with one conflict or none show how often each field is wrong or empty. If far more
    pairs differ in both first name and birthday than that predicts, they are relatives.
    """
    numbers = conflicts.sum(axis=0)
    flawless = np.count_nonzero(numbers == 0)
    odds = conflicts[:, numbers == 1].sum(axis=1) / (flawless + 1)
    fill_rates = (filled[:, numbers == 0].sum(axis=1) + 0.5) / (flawless + 1)
    expected = np.full(len(numbers), float(flawless))
    for is_wrong, is_filled, error_odds, rate in zip(
        conflicts, filled, odds, fill_rates, strict=True
    ):
        expected[is_wrong] *= error_odds if error_odds <= _MOST_ERROR_ODDS else 0
        expected *= np.where(is_filled, rate, 1 - rate)
    # The expected number also serves as the name of a pattern of conflicts and gaps.
    _, patterns, counts = np.unique(expected, return_inverse=True, return_counts=True)
    return expected >= _LEAST_EXPLAINED * counts[patterns]


def _surprise(counts: np.ndarray, total: int) -> np.ndarray:
    """Return minus the log of the chance to draw another record with a value of these counts."""
    return np.log(total / (counts - 1).clip(1))


def entities_of(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number ``count`` records in their order, with one number for all that the pairs join."""
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)
