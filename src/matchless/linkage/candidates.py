"""The pairs that are worth comparing: for each record, those that share the most rare tokens."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy import sparse

from matchless.linkage.fields import Field, Vocabulary
from matchless.linkage.pairs import sorted_union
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


class Index:
    """An inverted index of each register. Records are numbered through both, from the left one.

    Args:
        n: The number of left records.
        groups: Each record's block, outside which it finds nothing.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        vocabulary: Vocabulary,
        n: int,
        groups: np.ndarray,
        run: Run,
    ) -> None:
        vectors = _search_vectors(fields, vocabulary, run)
        vectors = _within_groups(vectors, groups) if groups.any() else vectors
        # Numbering the tokens by their frequency puts each record's rarest ones first.
        order = np.argsort(np.bincount(vectors.indices, minlength=vectors.shape[1]), kind="stable")
        vectors.indices = np.argsort(order).astype(vectors.indices.dtype)[vectors.indices]
        self.registers = range(n), range(n, vectors.shape[0])
        self._vectors, self._run = vectors, run
        self._postings = run.map(lambda r: vectors[r.start : r.stop].tocsc(), self.registers)

    def across(self) -> np.ndarray:
        """Return ``row * m + col`` for each pair on either of its records' shortlists, sorted."""
        (left, right), m = self.registers, len(self.registers[1])
        rows, cols = self._shortlists(np.arange(left.stop), 1, SHORTLIST)
        self._run.stage("Searching", 0.55)
        more_cols, more_rows = self._shortlists(np.arange(right.start, right.stop), 0, SHORTLIST)
        return sorted_union(rows * m + cols - right.start, more_rows * m + more_cols - right.start)

    def within(self, records: np.ndarray, side: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each of one side's ``records`` beside the ``count`` others of it most like it."""
        first, second = self._shortlists(records, side, count + 1)
        return first[first != second], second[first != second]

    def _shortlists(
        self, queries: np.ndarray, side: int, length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query beside each record of ``side`` that is on its shortlist."""
        postings, items = self._postings[side], self.registers[side]
        # Decoys search no more thoroughly than the other register's records do.
        searches = max(len(self.registers[1 - side]), len(queries))
        budget = max(_VISITS_A_RECORD, _VISITS_IN_ALL // searches)
        found = np.full((len(queries), length), -1, np.int32)
        tasks = spans(len(queries), _RECORDS_A_TASK)

        def search(part: slice) -> None:
            some = self._vectors[queries[part]]
            some.has_sorted_indices = False
            some.sort_indices()
            mine = some.indptr, some.indices, some.data
            theirs = postings.indptr, postings.indices, postings.data
            _fill_shortlists(*mine, *theirs, len(items), budget, found[part])
            self._run.advance(1 / (len(tasks) - part.start // _RECORDS_A_TASK))

        self._run.map(search, tasks)
        return queries[np.nonzero(found >= 0)[0]], items.start + found[found >= 0].astype(np.int64)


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
