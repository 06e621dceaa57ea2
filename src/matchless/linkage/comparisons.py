"""How far the two records of each candidate pair agree, by several measures from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from matchless.linkage.candidates import SHORTLIST
from matchless.linkage.fields import Field, Vocabulary
from matchless.linkage.tokens import TokenSets
from matchless.runtime.run import Run

FULL_AGREEMENT = 255  # An agreement is stored in a byte.
# A record's two best candidates may be its counterpart and a duplicate of that. The rest are not.
_POSSIBLE_COUNTERPARTS = 2


class Pairs(NamedTuple):
    """Candidate pairs, sorted by row and then column, in registers of ``n`` and ``m`` records."""

    rows: np.ndarray
    cols: np.ndarray
    n: int
    m: int

    def take(self, some: np.ndarray | slice) -> "Pairs":
        """Return some of the pairs."""
        return Pairs(self.rows[some], self.cols[some], self.n, self.m)

    def find(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the positions of pairs that are among these."""
        return np.searchsorted(self.rows * self.m + self.cols, rows * self.m + cols)

    def sides(self) -> tuple[tuple[np.ndarray, int], ...]:
        """Return, for each register, every pair's record and the number of records."""
        return (self.rows, self.n), (self.cols, self.m)

    def best_rivals(self, scores: np.ndarray) -> np.ndarray:
        """Return the best score among the other pairs of each pair's two records, or −inf."""
        rivals = []
        for records, count in self.sides():
            first, second = leading_scores(records, count, scores, 2)[:, records]
            rivals.append(np.where(scores == first, second, first))
        return np.max(rivals, axis=0)


def leading_scores(records: np.ndarray, count: int, scores: np.ndarray, k: int) -> np.ndarray:
    """Return the ``k`` best ``scores`` of each of ``count`` records, as ``(k, count)``."""
    leading, scores = np.full((k, count), -np.inf, scores.dtype), scores.copy()
    for best in leading:
        np.maximum.at(best, records, scores)
        tied = np.flatnonzero(scores == best[records])
        scores[tied[np.unique(records[tied], return_index=True)[1]]] = -np.inf
    return leading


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


def _compare_sets(
    members: sparse.csr_array, pairs: Pairs, found: Comparisons, run: Run
) -> np.ndarray:
    """Add three measures of the overlap of two sets of tokens, and return the first."""
    sets, rights = TokenSets(members), pairs.n + pairs.cols
    shared = sets.shared(pairs.rows, rights, run)
    sizes = np.where(sets.sizes > 0, sets.sizes, 1)
    left, right = sizes[pairs.rows], sizes[rights]
    found.add(cosines := shared / np.sqrt(left * right))
    # An abridged value lies within the full one.
    found.add(shared / np.minimum(left, right))
    # A rare name in common says more than a frequent one. Two unique tokens give a half.
    found.add(shared / (shared + np.float32(2 * np.log(len(sizes)))))
    return cosines


def _nearness(field: Field, pairs: Pairs) -> np.ndarray:
    """Return how unusual it is for two numbers to be as near: 0 for the extremes, 1 for unique."""
    ranks, rights = field.ranks.astype(np.float32), pairs.n + pairs.cols
    count = np.count_nonzero(~np.isnan(ranks))
    ties = np.bincount(field.codes + 1)[field.codes + 1].astype(np.float32)
    between = np.abs(ranks[pairs.rows] - ranks[rights]) + (ties[pairs.rows] + ties[rights]) / 4
    return np.nan_to_num(1 - np.log(between) / np.float32(np.log(count + 1))).clip(0, 1)


def _crowding(pairs: Pairs, overall: np.ndarray) -> np.ndarray:
    """Return how well each pair's records agree with records that are not their counterparts."""
    sides = []
    for records, count in pairs.sides():
        others = leading_scores(records, count, overall, SHORTLIST)[_POSSIBLE_COUNTERPARTS:]
        sides.append(others.clip(0).mean(axis=0)[records])
    return (sides[0] + sides[1]) / 2


def compare(fields: Sequence[Field], vocabulary: Vocabulary, pairs: Pairs, run: Run) -> Comparisons:
    """Compare each field, and then the text of all fields together."""
    found = Comparisons([], [], np.zeros(len(pairs.rows), np.float32))
    filled, rights = np.zeros(pairs.n + pairs.m, np.float32), pairs.n + pairs.cols
    for done, (field, words) in enumerate(zip(fields, vocabulary.fields, strict=True)):
        by_words = _compare_sets(words, pairs, found, run)
        by_trigrams = _compare_sets(words @ vocabulary.trigrams, pairs, found, run)
        _compare_sets(words @ vocabulary.bigrams, pairs, found, run)
        agreement = by_words + by_trigrams
        if field.is_quantity:
            found.add(nearness := _nearness(field, pairs))
            agreement = np.maximum(agreement, 2 * nearness)
        # An empty field gets a weight of its own, since it is no disagreement.
        is_empty = field.codes < 0
        found.add((is_empty[pairs.rows] | is_empty[rights]).astype(np.float32), usual=0)
        found.overall += field.importance / 2 * agreement
        filled += field.importance * ~is_empty
        run.advance(1 / (len(fields) - done + 1))
    filled = filled.clip(1)
    found.overall /= np.sqrt(filled[pairs.rows] * filled[rights])

    # Words turn up in the wrong field, and a model number says more than the prose around it.
    texts = [w for w, f in zip(vocabulary.fields, fields, strict=True) if not f.is_quantity]
    if texts:
        words, is_code = sum(texts[1:], texts[0]), vocabulary.is_code
        views = [(words[:, is_code], vocabulary.trigrams[is_code])]
        for some, trigrams in views + [(words, vocabulary.trigrams)] * (len(texts) > 1):
            _compare_sets(some, pairs, found, run)
            _compare_sets(some @ trigrams, pairs, found, run)

    # Within a family of look-alikes, such as one maker's cameras, it takes more to make a link.
    found.add(1 - _crowding(pairs, found.overall), usual=1)
    return found
