import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import structural_rank

from matchless.automata import END, START, Hankel, memory, select_basis
from matchless.automata.counts import rank
from matchless.automata.spectral.bases import MATCHINGS, SIZED
from matchless.files.sequences import read_sequences
from tests.automata.reference import PAPER_TABLE, dense_hankel, random_strings, statistics


@pytest.fixture(scope="module")
def hankel():
    return Hankel.from_sequences(random_strings(np.random.default_rng(0), 60, "aabcd"), 5)


@pytest.mark.parametrize("statistic", ["string", "prefix", "substring"])
def test_matrix_is_the_obvious_one(statistic):
    rng = np.random.default_rng(1)
    for max_length in (1, 2, 3, 5, 12):
        strings = ["", *random_strings(rng, 25, "aé😀")]
        table = statistics(strings, max_length, statistic)
        hankel = Hankel.from_sequences(strings, max_length, statistic=statistic, markers=False)
        prefixes, suffixes = hankel.spell(hankel.prefixes), hankel.spell(hankel.suffixes)
        assert set(prefixes) == {x[:i] for x in table for i in range(len(x) + 1)}
        assert set(suffixes) == {x[i:] for x in table for i in range(len(x) + 1)}
        dense = dense_hankel(table, prefixes, suffixes)
        np.testing.assert_allclose(hankel.matrix.toarray(), dense)
        assert hankel.structural_rank == structural_rank(sparse.csr_array(dense))
        assert hankel.numeric_rank() == np.linalg.matrix_rank(dense)


def test_markers_count_towards_the_length():
    hankel = Hankel.from_sequences([[7], []], 2)
    expected = [[], [7], [END], [START], [7, END], [START, 7], [START, END]]
    assert hankel.spell(hankel.prefixes) == expected
    assert (hankel.values * 2).tolist() == [5, 1, 2, 2, 1, 1, 1]


def test_text_tokens_and_integers_agree(hankel):
    strings = random_strings(np.random.default_rng(0), 60, "aabcd")
    tokens = [[2 * c for c in x] for x in strings]
    arrays = (np.array([10**12 + ord(c) for c in x], int) for x in strings)
    for sequences in (tokens, arrays):
        assert (Hankel.from_sequences(sequences, 5).matrix != hankel.matrix).nnz == 0


def test_a_table_adds_repeats_and_drops_zeros():
    hankel = Hankel.from_table([("ab", 1), ("ab", 2), ("c", 1), ("c", -1), ("abcd", 5)], 3)
    assert hankel.spell(hankel.prefixes) == ["", "a", "ab"]
    assert hankel.matrix.data.tolist() == [3, 3, 3]


def test_the_papers_example():
    hankel = Hankel.from_table(PAPER_TABLE)
    assert (hankel.shape, hankel.matrix.nnz) == ((9, 9), 18)
    assert hankel.structural_rank == hankel.numeric_rank() == 5


@pytest.mark.parametrize("method", MATCHINGS)
def test_a_matched_block_keeps_the_structural_rank(hankel, method):
    block = hankel.block(*select_basis(hankel, method))
    assert block.shape == (structural_rank(block),) * 2
    assert block.shape[0] == structural_rank(hankel.matrix)


def test_frequency_first_has_the_most_frequent_strings(hankel):
    totals = [[hankel.values[side].sum() for side in select_basis(hankel, m)] for m in MATCHINGS]
    assert (np.argmax(totals, axis=0) == MATCHINGS.index("frequency-first")).all()


def test_the_earlier_cut_is_of_the_same_string(hankel):
    cuts = hankel.cuts(hankel.prefixes, hankel.suffixes, chained=True)
    rows = np.repeat(hankel.prefixes, np.diff(cuts.indptr))
    inner = rows > 0
    assert ((cuts.earlier >= 0) == inner).all()
    assert (cuts.sources[cuts.earlier[inner]] == cuts.sources[inner]).all()
    assert (rows[cuts.earlier[inner]] == hankel.strings.parent[rows[inner]]).all()


def test_baseline_bases(hankel):
    for method in SIZED:
        assert [len(set(side)) for side in select_basis(hankel, method, 20)] == [20, 20]
    frequent = select_basis(hankel, "most-frequent", 20).prefixes
    assert hankel.values[frequent].min() >= np.delete(hankel.values, frequent).max()
    norms = np.linalg.norm(hankel.matrix.toarray(), axis=0)
    highest = select_basis(hankel, "highest-norm", 20).suffixes
    assert norms[highest].min() >= np.delete(norms, highest).max() - 1e-12
    short = select_basis(hankel, "length", 2).prefixes
    assert short.tolist() == np.flatnonzero(hankel.strings.length <= 2).tolist()
    draws = [select_basis(hankel, "random-cuts", 40, seed=s).prefixes.tolist() for s in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]


def test_rank_by_pivots_is_the_rank_by_singular_values(hankel, monkeypatch):
    matrices = [hankel.matrix, hankel.block(*select_basis(hankel)), hankel.matrix[:40]]
    monkeypatch.setattr(rank, "_DENSE_ENTRIES", 0)
    for matrix in matrices:
        assert rank.numeric_rank(matrix) == np.linalg.matrix_rank(matrix.toarray())


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        ([], "no sequences"),
        ([1, 2, 3], r"sequences\[0\] is 1"),
        ([[1, "a"]], "all strings or all integers"),
        ([[0.5]], "one is 0.5"),
        ([[[1]]], "strings or integers"),
    ],
)
def test_bad_sequences_are_refused(sequences, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Hankel.from_sequences(sequences)


def test_counting_stops_before_memory_does(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e5)
    with pytest.raises(ValueError, match=r"GB.*lower max_length"):
        Hankel.from_sequences([np.random.default_rng(0).integers(50, size=5000)], 8)


@pytest.mark.parametrize(("problem", "expected"), [(4, (52474, 3845)), (13, (348274, 32277))])
def test_published_sizes_and_ranks(data, problem, expected):
    pytest.importorskip("charset_normalizer")
    file = read_sequences(data / f"sequences/spice/{problem}.spice.train.xz")
    hankel = Hankel.from_sequences(file.sequences, 7)
    assert (hankel.size, hankel.structural_rank) == expected
