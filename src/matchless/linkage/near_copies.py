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
# A short number that differs is another year, house or model. Only in one of this many digits, such
# as a date or a telephone number, is a wrong digit taken for a typing error.
_LONG_NUMBER = 7
# The fields in conflict may have this part of the importance: one of many, but not a first name.
_MOST_CONFLICT = 1 / 8
# More conflicts are errors too if they fall at random. A field is then wrong in at most this many
# pairs for each in which all are right. Beyond that, it is what tells look-alikes apart.
_MOST_ERROR_ODDS = 1 / 3
# A pattern of conflicts is put down to errors if they account for this part of its pairs.
_LEAST_EXPLAINED = 1 / 4
# The false discovery rate among near-copies. It is lax because their p-values are far too high.
_DISCOVERY_RATE = 0.5
# More near-copies in one chain than this are a series, such as serial numbers, and no duplicates.
_MOST_DUPLICATES = 32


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
        # How unlikely it is, in nats, that a record drawn at random has each record's value, and
        # that it has the words without digits.
        self._surprises = []
        for field, words in zip(fields, vocabulary.fields, strict=True):
            by_word = _surprise(TokenSets(words).counts, len(groups))
            whole = words @ by_word
            if field.is_quantity:
                whole = _surprise(np.bincount(field.codes + 1), len(groups))[field.codes + 1]
            self._surprises.append((whole, words @ (by_word * ~vocabulary.is_code)))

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
            # Numbers and codes lie so dense that one with a wrong digit says nothing.
            whole, spelled = (np.minimum(s[first], s[second]) for s in self._surprises[number])
            surprises += shares * np.where(differ, spelled, whole)
        is_minor = importances @ conflicts < _MOST_CONFLICT * (importances @ filled)
        # Pairs that agree in little can only be there by chance, and would blur the patterns.
        is_telling = surprises > np.log(len(self._block_surprises))
        is_minor[is_telling] |= _fall_at_random(conflicts[:, is_telling], filled[:, is_telling])
        return np.flatnonzero(is_minor), surprises[is_minor]

    def _shared_part(self, field: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the part of their bigrams that two values share, or 0 if they are in conflict."""
        words, digits = self._vocabulary.fields[field], self._vocabulary.digits
        is_used = np.bincount(np.r_[first, second], minlength=words.shape[0]) > 0
        words, places = words[is_used], is_used.cumsum() - 1
        ends = np.array([places[first], places[second]])

        def overlap(members: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
            shared = TokenSets(members).shared(ends[0], ends[1], self._workers, weighted=False)
            return shared, np.diff(members.indptr)[ends]

        shared, sizes = overlap(words @ self._vocabulary.bigrams)
        size = sizes.mean(axis=0).clip(1)
        is_near = (size - shared <= _MOST_CHANGED_BIGRAMS) & (shared >= _LEAST_SHARED_PART * size)
        shared_numbers, numbers = overlap(words[:, digits > 0])
        has_long_number = (words @ (digits >= _LONG_NUMBER))[ends].any(axis=0)
        is_near &= (shared_numbers == numbers.min(axis=0)) | has_long_number
        return is_near * shared / size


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


def entities_of(count: int, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the near-copies ``first`` and ``second`` among ``count`` records into entities.

    Returns:
        Each record's entity, numbered in the records' order, and whether it belongs to a series.
    """
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    chains = connected_components(graph, directed=False)[1]
    is_serial = np.bincount(chains)[chains] > _MOST_DUPLICATES
    leaders = np.where(is_serial, np.arange(count), np.unique(chains, return_index=True)[1][chains])
    return np.unique(leaders, return_inverse=True)[1], is_serial
