"""The pairs that are worth comparing: for each record, those that share the most rare tokens."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy import sparse

from matchless.linkage.fields import Field, Vocabulary
from matchless.linkage.tokens import TokenSets, interval_sets
from matchless.runtime.kernel import kernel, unsigned
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

# Each record's shortlist holds its counterpart, and enough others to show what chance looks like.
SHORTLIST = 8
# A record looks up its tokens, rarest first, until it has met this many records. So time grows in
# step with the registers. Small ones can afford more, up to the total for one register.
_VISITS_A_RECORD = 4000
_VISITS_IN_ALL = 100_000_000
_RECORDS_A_TASK = 2048


def _search_vectors(fields: Sequence[Field], vocabulary: Vocabulary, run: Run) -> sparse.csr_array:
    """Return a TF-IDF vector of unit length for each record, and zero for an empty one."""

    def parts_of(number: int) -> list[sparse.csr_array]:
        field, words = fields[number], vocabulary.fields[number]
        views = [words, words @ vocabulary.trigrams]
        views += [interval_sets(field.ranks)] if field.is_quantity else []
        return [TokenSets(view).vectors(field.importance) for view in views]

    # The words of all fields share their coordinates, so that a word is found in the wrong field.
    parts = run.map(parts_of, range(len(fields)))
    words = [views.pop(0) for views in parts]
    vectors = sparse.hstack([*chain(*parts), sum(words[1:], words[0])], format="csr")
    lengths = np.sqrt(vectors.power(2).sum(axis=1))
    vectors.data /= np.repeat(lengths, np.diff(vectors.indptr))
    return vectors


def _within_groups(vectors: sparse.csr_array, groups: np.ndarray) -> sparse.csr_array:
    """Give each group tokens of its own, so that records of different groups share none."""
    keys = np.repeat(groups, np.diff(vectors.indptr)) * vectors.shape[1] + vectors.indices
    distinct, tokens = np.unique(keys, return_inverse=True)
    arrays = vectors.data, tokens.astype(vectors.indices.dtype), vectors.indptr
    return sparse.csr_array(arrays, (len(groups), len(distinct)))


def _shortlists(
    queries: sparse.csr_array, items: sparse.csr_array, run: Run
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query beside each of the items on its shortlist."""
    count, postings = queries.shape[0], items.tocsc()
    # Numbering the tokens by their frequency puts each query's rarest ones first.
    order = np.argsort(np.diff(postings.indptr), kind="stable")
    queries, postings = queries[:, order], postings[:, order]
    budget = max(_VISITS_A_RECORD, _VISITS_IN_ALL // count)
    found = np.full((count, SHORTLIST), -1, np.int32)
    tasks = spans(count, _RECORDS_A_TASK)

    def search(part: slice) -> None:
        some = queries[part].sorted_indices()
        mine = some.indptr, some.indices, some.data
        theirs = postings.indptr, postings.indices, postings.data
        _fill_shortlists(*mine, *theirs, items.shape[0], budget, found[part])
        run.advance(1 / (len(tasks) - part.start // _RECORDS_A_TASK))

    run.map(search, tasks)
    return np.nonzero(found >= 0)[0], found[found >= 0].astype(np.int64)


def sorted_union(*keys: np.ndarray) -> np.ndarray:
    """Like ``np.union1d``, whose hashing is many times slower on millions of keys."""
    ordered = np.sort(np.concatenate(keys))
    return ordered[np.diff(ordered, prepend=-1) > 0]


def find_candidates(
    fields: Sequence[Field], vocabulary: Vocabulary, n: int, groups: np.ndarray | None, run: Run
) -> np.ndarray:
    """Return ``row * m + col`` for each shortlisted pair, sorted. ``n`` records are on the left."""
    vectors = _search_vectors(fields, vocabulary, run)
    vectors = vectors if groups is None else _within_groups(vectors, groups)
    left, right = vectors[:n], vectors[n:]
    del vectors
    run.stage("Searching", 0.4)
    rows, cols = _shortlists(left, right, run)
    run.stage("Searching", 0.6)
    more_cols, more_rows = _shortlists(right, left, run)
    m = right.shape[0]
    return sorted_union(rows * m + cols, more_rows * m + more_cols)


@kernel
def _fill_shortlists(
    starts: np.ndarray,
    tokens: np.ndarray,
    values: np.ndarray,
    item_starts: np.ndarray,
    items: np.ndarray,
    item_values: np.ndarray,
    item_count: int,
    budget: int,
    found: np.ndarray,
) -> None:
    """Fill ``found`` with the items of largest inner product over each query's first tokens."""
    sums, best = np.zeros(item_count, np.float32), np.empty(found.shape[1], np.float32)
    for query in range(len(found)):
        end, visits = starts[query], 0
        while end < starts[query + 1] and visits < budget:
            first, last = item_starts[tokens[end]], item_starts[tokens[end] + 1]
            last, value = min(last, first + budget), values[end]
            for at in range(unsigned(first), unsigned(last)):
                sums[unsigned(items[at])] += value * item_values[at]
            end, visits = end + 1, visits + last - first

        # A second walk over the same items keeps the best in order, and clears the sums.
        best[:], least = 0, np.float32(0)
        for token in tokens[starts[query] : end]:
            first, last = item_starts[token], item_starts[token + 1]
            for at in range(unsigned(first), unsigned(min(last, first + budget))):
                item = unsigned(items[at])
                total, sums[item] = sums[item], 0
                if total > least:
                    slot = len(best) - 1
                    while slot and best[slot - 1] < total:
                        best[slot], found[query, slot] = best[slot - 1], found[query, slot - 1]
                        slot -= 1
                    best[slot], found[query, slot] = total, item
                    least = best[-1]
