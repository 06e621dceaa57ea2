"""Decoys: what records find in their own register, where they have no counterpart."""

from typing import NamedTuple

import numpy as np

from matchless.linkage.candidates import SHORTLIST, Index
from matchless.linkage.fields import Vocabulary
from matchless.linkage.near_copies import NearCopies
from matchless.linkage.pairs import leading_scores
from matchless.linkage.tokens import TokenSets
from matchless.runtime.run import Run

# This many records of each register search it for decoys. They show a rate of one in ten thousand.
_MOST_ASKED = 10_000
# If this share of them has a duplicate, it is worth a search for those of all the others.
_MANY_DUPLICATES = 0.01
# A few neighbours a record suffice to join all the duplicates of one entity.
_NEIGHBOURS_FOR_DUPLICATES = 3
# Records that are less likely to have a twin add up to under one coincidence.
_LEAST_TWIN_CHANCE = 1 / _MOST_ASKED


class OwnSearch(NamedTuple):
    """What the ``asked`` records found in their own register, as pairs of records.

    The ``twins`` are asked records that may have an equal one by chance, as ``twin_chances`` says.
    """

    asked: np.ndarray
    look_alikes: tuple[np.ndarray, np.ndarray]
    duplicates: tuple[np.ndarray, np.ndarray]
    twins: np.ndarray
    twin_chances: np.ndarray


def _twin_chances(vocabulary: Vocabulary, groups: np.ndarray, register: range) -> np.ndarray:
    """Return the chance that each record has an equal one, if words combined independently.

    Equal records of one register have been taken for copies, so no search finds these.
    """
    own = np.s_[register.start : register.stop]
    logs = np.log(np.bincount(groups[own])[groups[own]])
    for words in (words[own] for words in vocabulary.fields):
        others = (TokenSets(words).counts - 1).clip(np.finfo(float).tiny)
        logs += words @ np.log(others / len(register))
    has_words = np.any([np.diff(words.indptr)[own] for words in vocabulary.fields], axis=0)
    return -np.expm1(-np.exp(logs)) * has_words


def search_own_register(
    index: Index, side: int, vocabulary: Vocabulary, groups: np.ndarray, near: NearCopies, run: Run
) -> OwnSearch:
    register = index.registers[side]
    everyone = np.arange(register.start, register.stop)
    asked = np.sort(run.random().permutation(everyone)[:_MOST_ASKED])
    first, second = look_alikes = index.within(asked, side, SHORTLIST)
    same = near.among(first, second, len(asked) * len(register))
    if len(asked) < len(register) and same.sum() >= _MANY_DUPLICATES * len(asked):
        first, second = index.within(everyone, side, _NEIGHBOURS_FOR_DUPLICATES)
        same = near.among(first, second, len(register) ** 2)
    chances = _twin_chances(vocabulary, groups, register)[asked - register.start]
    likely = chances > _LEAST_TWIN_CHANCE
    return OwnSearch(
        asked, look_alikes, (first[same], second[same]), asked[likely], chances[likely]
    )


class Decoys(NamedTuple):
    """Scored pairs within one register. Entities are numbered as in the pairs across.

    Attributes:
        asked: The entities that searched their own register, in order.
        askers: For each pair, the position of its first entity in ``asked``.
        found: For each pair, its second entity.
        scores: Each pair's score.
        twin_scores: What some of the asked records would score with an exact twin.
        twin_chances: The chance that each of those has such a twin by coincidence.
    """

    asked: np.ndarray
    askers: np.ndarray
    found: np.ndarray
    scores: np.ndarray
    twin_scores: np.ndarray
    twin_chances: np.ndarray

    def best(self) -> np.ndarray:
        """Return the best score of each asked record."""
        return leading_scores(self.askers, len(self.asked), self.scores, 1)[0]

    def highest(self) -> float:
        """Return the best score that chance has reached, or by a twin is likely to."""
        order = np.argsort(-self.twin_scores)
        likely = order[self.twin_chances[order].cumsum() > 0.5]
        return float(np.r_[self.scores, self.twin_scores[likely]].max(initial=-np.inf))

    def links_above(self, levels: np.ndarray, claims: np.ndarray) -> np.ndarray:
        """Count the asked records that would be linked at each score, were they on the other side.

        To be linked, a record must outdo the best score, in ``claims``, of the entity it finds.
        """
        wins = (self.scores == self.best()[self.askers]) & (self.scores >= claims[self.found])
        winners = np.unique(self.askers[wins])
        scores = np.r_[self.best()[winners], self.twin_scores]
        chances = np.r_[np.ones(len(winners)), self.twin_chances]
        order = np.argsort(-scores)
        return np.r_[0, chances[order].cumsum()][np.searchsorted(-scores[order], -levels, "right")]


def scored_decoys(
    search: OwnSearch, entities: np.ndarray, scores: np.ndarray, twin_scores: np.ndarray
) -> Decoys:
    """Return one register's decoys. Pairs whose ``scores`` are −inf do not count."""
    first, second = (entities[ends] for ends in search.look_alikes)
    asked = np.unique(entities[search.asked])
    askers = np.searchsorted(asked, first)
    return Decoys(asked, askers, second, scores, twin_scores, search.twin_chances)
