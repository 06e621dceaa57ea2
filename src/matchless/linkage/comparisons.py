"""How far the two records of each candidate pair agree, by several measures from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from matchless.linkage.candidates import SHORTLIST
from matchless.linkage.fields import Field, Vocabulary
from matchless.linkage.pairs import leading_scores
from matchless.linkage.tokens import TokenSets
from matchless.runtime.run import Run

FULL_AGREEMENT = 255  # An agreement is stored in a byte.
# A record's two best candidates may be its counterpart and a duplicate of that. The rest are not.
_POSSIBLE_COUNTERPARTS = 2


@dataclass
class Comparisons:
    """The evidence about each candidate pair. By every measure, more speaks for a link.

    Attributes:
        levels: For each measure, each pair's agreement in steps of ``1 / FULL_AGREEMENT``.
        usual: For a measure of the context, such as whether a field is empty, its value where
            nothing is amiss. For a measure of agreement, ``None``.
        overall: A plain mean over the fields, from which the learning starts.
    """

    levels: list[np.ndarray]
    usual: list[float | None]
    overall: np.ndarray

    def add(self, values: np.ndarray, usual: float | None = None) -> None:
        """Add a measure, unless it is zero for all pairs."""
        if (levels := np.rint(values.clip(0, 1) * FULL_AGREEMENT).astype(np.uint8)).any():
            self.levels.append(levels)
            self.usual.append(usual)

    def take(self, some: np.ndarray) -> "Comparisons":
        """Return the evidence about some of the pairs."""
        return Comparisons([levels[some] for levels in self.levels], self.usual, self.overall[some])


def _compare_sets(
    members: sparse.csr_array, first: np.ndarray, second: np.ndarray, found: Comparisons, run: Run
) -> np.ndarray:
    """Add three measures of the overlap of two sets of tokens, and return the first."""
    sets = TokenSets(members)
    shared = sets.shared(first, second, run)
    sizes = np.where(sets.sizes > 0, sets.sizes, 1)
    left, right = sizes[first], sizes[second]
    found.add(cosines := shared / np.sqrt(left * right))
    # An abridged value lies within the full one.
    found.add(shared / np.minimum(left, right))
    # A rare name in common says more than a frequent one. Two unique tokens give a half.
    found.add(shared / (shared + np.float32(2 * np.log(len(sizes)))))
    return cosines


def _nearness(field: Field, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how unusual it is for two numbers to be as near: 0 for the extremes, 1 for unique."""
    ranks = field.ranks.astype(np.float32)
    count = np.count_nonzero(~np.isnan(ranks))
    ties = np.bincount(field.codes + 1)[field.codes + 1].astype(np.float32)
    between = np.abs(ranks[first] - ranks[second]) + (ties[first] + ties[second]) / 4
    return np.nan_to_num(1 - np.log(between) / np.float32(np.log(count + 1))).clip(0, 1)


def crowding(
    first: np.ndarray, second: np.ndarray, overall: np.ndarray, is_across: np.ndarray
) -> np.ndarray:
    """Return how well the two ends of each pair agree with records that are not their counterparts.

    A decoy's first end stands for a record of the other register, and so has a crowd of its own.
    """
    count = int(max(first.max(), second.max())) + 1

    def crowds(ends: np.ndarray, some: np.ndarray) -> np.ndarray:
        leading = leading_scores(ends[some], count, overall[some], SHORTLIST)
        return leading[_POSSIBLE_COUNTERPARTS:].clip(0).mean(axis=0)

    across = crowds(first, is_across) + crowds(second, is_across)
    return (
        np.where(is_across, across[first], crowds(first, ~is_across)[first]) + across[second]
    ) / 2


def compare(
    fields: Sequence[Field], vocabulary: Vocabulary, first: np.ndarray, second: np.ndarray, run: Run
) -> Comparisons:
    """Compare records ``first`` and ``second`` by each field, and then by all text together."""
    found = Comparisons([], [], np.zeros(len(first), np.float32))
    filled = np.zeros(len(fields[0].codes), np.float32)
    for done, (field, words) in enumerate(zip(fields, vocabulary.fields, strict=True)):
        by_words = _compare_sets(words, first, second, found, run)
        by_trigrams = _compare_sets(words @ vocabulary.trigrams, first, second, found, run)
        _compare_sets(words @ vocabulary.bigrams, first, second, found, run)
        agreement = by_words + by_trigrams
        if field.is_quantity:
            found.add(nearness := _nearness(field, first, second))
            agreement = np.maximum(agreement, 2 * nearness)
        # An empty field gets a weight of its own, since it is no disagreement.
        is_empty = field.codes < 0
        found.add((is_empty[first] | is_empty[second]).astype(np.float32), usual=0)
        found.overall += field.importance / 2 * agreement
        filled += field.importance * ~is_empty
        run.advance(1 / (len(fields) - done + 1))
    filled = filled.clip(1)
    found.overall /= np.sqrt(filled[first] * filled[second])

    # Words turn up in the wrong field, and a model number says more than the prose around it.
    texts = [w for w, f in zip(vocabulary.fields, fields, strict=True) if not f.is_quantity]
    if texts:
        words, is_code = sum(texts[1:], texts[0]), vocabulary.is_code
        views = [(words[:, is_code], vocabulary.trigrams[is_code])]
        for some, trigrams in views + [(words, vocabulary.trigrams)] * (len(texts) > 1):
            _compare_sets(some, first, second, found, run)
            _compare_sets(some @ trigrams, first, second, found, run)
    return found
