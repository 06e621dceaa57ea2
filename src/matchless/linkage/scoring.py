"""From fields to scored pairs and their price: shortlist, compare, weigh, check against chance."""

from collections.abc import Sequence

import numpy as np

from matchless.linkage.candidates import Index
from matchless.linkage.chance import Price, checked_price, mutual_best
from matchless.linkage.comparisons import compare, crowding
from matchless.linkage.decoys import OwnSearch, scored_decoys, search_own_register
from matchless.linkage.fields import Field, Vocabulary
from matchless.linkage.learned import FEWEST_LINKS, Towers
from matchless.linkage.near_copies import NearCopies, entities_of
from matchless.linkage.pairs import Pairs, sorted_union
from matchless.linkage.weights import estimate_weights
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas


def _representatives(
    entities: np.ndarray, first: np.ndarray, second: np.ndarray, merits: np.ndarray
) -> np.ndarray:
    """Return whether each pair of records has the most merit of those between its two entities."""
    has_duplicate = np.bincount(entities)[entities] > 1
    is_chosen = ~(has_duplicate[first] | has_duplicate[second])
    rest = np.flatnonzero(~is_chosen)
    rest = rest[np.argsort(-merits[rest], kind="stable")]
    keys = entities[first[rest]] * len(entities) + entities[second[rest]]
    is_chosen[rest[np.unique(keys, return_index=True)[1]]] = True
    return is_chosen & (entities[first] != entities[second])


def _shortlist(
    fields: Sequence[Field],
    vocabulary: Vocabulary,
    groups: np.ndarray,
    near: NearCopies,
    proposed: np.ndarray,
    n: int,
    run: Run,
) -> tuple[Pairs, list[OwnSearch]]:
    """Return the candidate pairs, with the keys ``proposed``, and each register's own search."""
    index, m = Index(fields, vocabulary, n, groups, run), len(groups) - n
    run.stage("Searching", 0.35)
    keys = sorted_union(proposed, index.across())
    run.stage("Searching", 0.6)
    own = [search_own_register(index, side, vocabulary, groups, near, run) for side in (0, 1)]
    return Pairs(keys // m, keys % m, n, m), own


def _evident(
    fields: Sequence[Field], near: NearCopies, is_serial: np.ndarray, pairs: Pairs
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each pair is a near-copy, and whether it is equal in every field."""
    first, second = pairs.rows, pairs.n + pairs.cols
    is_near_copy = near.among(first, second, pairs.n * pairs.m)
    is_near_copy &= ~(is_serial[first] | is_serial[second])
    is_equal = np.all([field.codes[first] == field.codes[second] for field in fields], axis=0)
    return is_near_copy, is_equal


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

    near = NearCopies(fields, vocabulary, groups, run)
    pairs, own = _shortlist(
        fields, vocabulary, groups, near, np.r_[known.rows * m + known.cols, proposed], n, run
    )
    if not (count := len(pairs.rows)):
        return nothing

    # The pairs across the registers and the decoys are compared and scored alike, in one list.
    run.stage("Comparing", 0.8)
    parts = [
        (pairs.rows, n + pairs.cols),
        *(s.look_alikes for s in own),
        *((s.twins,) * 2 for s in own),
    ]
    first, second = np.hstack(parts)
    is_known, is_across = np.zeros(len(first), bool), np.arange(len(first)) < count
    is_known[pairs.find(known.rows, known.cols)] = True
    comparisons = compare(fields, vocabulary, first, second, run)

    # Duplicates are one entity, lest the model take each for a wrong rival of the other.
    entities, is_serial = entities_of(n + m, *np.hstack([search.duplicates for search in own]))
    stands = _representatives(entities, first, second, comparisons.overall + is_known)
    chosen, lefts = np.flatnonzero(stands[:count]), int(entities[:n].max()) + 1
    # Within a family of look-alikes, such as one maker's cameras, it takes more to make a link.
    crowds = crowding(entities[first], entities[second], comparisons.overall * stands, is_across)
    comparisons.add(1 - crowds, usual=1)
    if towers:
        comparisons.add(towers.similarities(first, second))
    entities[n:] -= lefts
    distinct = Pairs(
        entities[first[chosen]], entities[second[chosen]], lefts, int(entities[n:].max()) + 1
    )

    run.stage("Weighing", 0.95)
    with serial_blas():
        weights, least = estimate_weights(distinct, comparisons.take(chosen), is_known[chosen], run)
    scores = weights.scores(comparisons, run)
    ends = np.cumsum([len(part[0]) for part in parts[:-1]])
    _, *within = np.split(np.where(stands | (first == second), scores, -np.inf), ends)
    decoys = [scored_decoys(own[side], entities, *within[side::2]) for side in (0, 1)]
    best = mutual_best(distinct, scores[chosen])
    is_near_copy, is_equal = _evident(fields, near, is_serial, pairs.take(chosen[best]))
    price = checked_price(
        distinct,
        scores[chosen],
        least,
        best,
        is_near_copy | is_known[chosen[best]],
        is_equal,
        decoys,
    )
    return pairs, is_known[:count], scores[:count], price
