"""From fields to scored pairs and their price: shortlist, compare, weigh, check against chance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matchless.linkage.candidates import SHORTLIST, Index
from matchless.linkage.chance import Decoys, Price, checked_price, mutual_best
from matchless.linkage.comparisons import Comparisons, compare, crowding
from matchless.linkage.fields import Field, Vocabulary
from matchless.linkage.learned import FEWEST_LINKS, Towers
from matchless.linkage.near_copies import NearCopies, entities_of
from matchless.linkage.pairs import Pairs, sorted_union
from matchless.linkage.tokens import TokenSets
from matchless.linkage.weights import estimate_weights
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas

# This many records of each register search it for decoys. They show a rate of one in ten thousand.
_MOST_ASKED = 10_000
# If this share of them has a duplicate, it is worth a search for those of all the others.
_MANY_DUPLICATES = 0.01
# A few neighbours a record suffice to join all the duplicates of one entity.
_NEIGHBOURS_FOR_DUPLICATES = 3
# Records that are less likely to have a twin add up to under one coincidence.
_LEAST_TWIN_CHANCE = 1 / _MOST_ASKED


class _OwnSearch(NamedTuple):
    """What the ``asked`` records found in their own register, as pairs of records."""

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


def _search_own_register(
    index: Index, side: int, vocabulary: Vocabulary, groups: np.ndarray, near: NearCopies, run: Run
) -> _OwnSearch:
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
    return _OwnSearch(
        asked, look_alikes, (first[same], second[same]), asked[likely], chances[likely]
    )


def _add_crowding(
    comparisons: Comparisons, first: np.ndarray, second: np.ndarray, across: int, count: int
) -> None:
    """Within a family of look-alikes, such as one maker's cameras, a link takes more agreement.

    The first ``across`` pairs lie across the registers, and the others are decoys.
    """
    overall = comparisons.overall * (first != second)
    lefts, rights = (crowding(ends[:across], count, overall[:across]) for ends in (first, second))
    crowds, own = lefts + rights, crowding(first[across:], count, overall[across:])
    crowds = np.r_[crowds[first[:across]], own[first[across:]]] + crowds[second]
    comparisons.add(1 - crowds / 2, usual=1)


def _between_entities(
    pairs: Pairs, entities: np.ndarray, merits: np.ndarray
) -> tuple[Pairs, np.ndarray]:
    """Return the pairs of entities, and the pair of records of most merit that stands for each."""
    n = int(entities[: pairs.n].max()) + 1
    m = int(entities.max()) + 1 - n
    every = Pairs(entities[pairs.rows], entities[pairs.n + pairs.cols] - n, n, m)
    has_duplicate = np.bincount(entities)[entities] > 1
    is_chosen = ~(has_duplicate[pairs.rows] | has_duplicate[pairs.n + pairs.cols])
    rest = np.flatnonzero(~is_chosen)
    rest = rest[np.argsort(-merits[rest], kind="stable")]
    is_chosen[rest[np.unique(every.rows[rest] * m + every.cols[rest], return_index=True)[1]]] = True
    return every.take(is_chosen), np.flatnonzero(is_chosen)


def _decoys(
    search: _OwnSearch, entities: np.ndarray, scores: np.ndarray, twin_scores: np.ndarray
) -> Decoys:
    first, second = search.look_alikes
    differ = entities[first] != entities[second]
    asked = np.unique(entities[search.asked])
    askers, found = np.searchsorted(asked, entities[first[differ]]), entities[second[differ]]
    return Decoys(asked, askers, found, scores[differ], twin_scores, search.twin_chances)


def score_pairs(
    fields: Sequence[Field], blocks: np.ndarray | None, known: Pairs, run: Run
) -> tuple[Pairs, np.ndarray, np.ndarray, Price]:
    """Return the candidate pairs, whether each is ``known``, their scores, and a link's price."""
    n, m = known.n, known.m
    nothing = known, np.empty(0, bool), np.empty(0, np.float32), Price(np.inf, np.empty(0), [])
    if not (n and m):
        return nothing
    vocabulary = Vocabulary.of(fields)
    groups = np.zeros(n + m, np.int64) if blocks is None else blocks + 1
    towers = Towers(vocabulary.fields, known, run) if len(known.rows) >= FEWEST_LINKS else None
    proposed = towers.candidates(run) if towers else np.empty(0, np.int64)
    proposed = proposed[groups[proposed // m] == groups[n + proposed % m]]

    index = Index(fields, vocabulary, n, blocks, run)
    run.stage("Searching", 0.35)
    keys = sorted_union(known.rows * m + known.cols, proposed, index.across())
    if not len(keys):
        return nothing
    pairs, is_known = Pairs(keys // m, keys % m, n, m), np.zeros(len(keys), bool)
    is_known[pairs.find(known.rows, known.cols)] = True
    run.stage("Searching", 0.6)
    near = NearCopies(fields, vocabulary, groups, run)
    own = [_search_own_register(index, side, vocabulary, groups, near, run) for side in (0, 1)]
    del index

    # The pairs across the registers and the decoys are compared and scored alike, in one list.
    run.stage("Comparing", 0.8)
    parts = [(pairs.rows, n + pairs.cols)]
    parts += [part for s in own for part in (s.look_alikes, (s.twins, s.twins))]
    first, second = np.hstack(parts)
    comparisons = compare(fields, vocabulary, first, second, run)
    _add_crowding(comparisons, first, second, len(keys), n + m)
    if towers:
        comparisons.add(towers.similarities(first, second))

    # Duplicates are one entity, lest the model take each for a wrong rival of the other.
    run.stage("Weighing", 0.95)
    entities, is_serial = entities_of(n + m, *np.hstack([search.duplicates for search in own]))
    distinct, chosen = _between_entities(
        pairs, entities, comparisons.overall[: len(keys)] + is_known
    )
    across, is_given = comparisons.take(chosen), is_known[chosen]
    is_near_copy, is_equal = np.zeros((2, len(chosen)), bool)
    best = mutual_best(distinct, across.overall)
    first, second = first[chosen[best]], second[chosen[best]]
    is_near_copy[best] = near.among(first, second, n * m) & ~(is_serial[first] | is_serial[second])
    is_equal[best] = np.all([field.codes[first] == field.codes[second] for field in fields], axis=0)
    with serial_blas():
        weights, least = estimate_weights(distinct, across, is_given, run)
    ends = np.cumsum([len(part[0]) for part in parts])
    scores, *within = np.split(weights.scores(comparisons, run), ends[:-1])

    price = checked_price(
        distinct,
        scores[chosen],
        least,
        is_near_copy | is_given,
        is_equal,
        [
            _decoys(own[0], entities, *within[:2]),
            _decoys(own[1], entities - distinct.n, *within[2:]),
        ],
    )
    return pairs, is_known, scores, price
