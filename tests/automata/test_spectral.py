import math
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from matchless.automata import Hankel, WeightedAutomaton, memory, recover, select_basis
from matchless.automata.spectral import svd
from matchless.automata.spectral.bases import MATCHINGS
from matchless.automata.spectral.svd import cover_factors, leading_spectrum
from tests.automata.reference import (
    PAPER_TABLE,
    all_strings,
    dense_hankel,
    random_source,
    random_strings,
    statistics,
)

STRINGS = random_strings(np.random.default_rng(0), 200, "aabc")


@pytest.fixture(scope="module")
def hankel():
    return Hankel.from_sequences(STRINGS, 5, markers=False)


@pytest.mark.parametrize("scaling", [0, 0.5])
@pytest.mark.parametrize("method", [*MATCHINGS, "full"])
def test_the_papers_function_is_recovered(method, scaling):
    hankel = Hankel.from_table(PAPER_TABLE)
    automaton = recover(hankel, 9, select_basis(hankel, method), scaling=scaling)
    strings = all_strings("abc", 5)
    assert automaton.states == 5
    expected = [PAPER_TABLE.get(x, 0) for x in strings]
    np.testing.assert_allclose(automaton.weight(strings), expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_an_untruncated_fit_recovers_an_automaton_on_long_strings(seed):
    rng = np.random.default_rng(seed)
    operators = dict(zip("abc", rng.normal(size=(3, 4, 4)) / 2, strict=True))
    truth = WeightedAutomaton.from_operators(rng.normal(size=4), operators, rng.normal(size=4))
    short, long = all_strings("abc", 5), random_strings(rng, 20, longest=30)
    hankel = Hankel.from_table(zip(short, truth.weight(short), strict=True))
    for scaling in (0, 0.25):
        learned = recover(hankel, 10, select_basis(hankel, longest=2), scaling=scaling)
        assert learned.states == 4
        np.testing.assert_allclose(learned.weight(long), truth.weight(long), rtol=1e-6)


def test_the_cover_gives_the_dense_decomposition(hankel):
    matrix = hankel.matrix
    left, right = cover_factors(matrix)
    assert left.shape[1] == hankel.structural_rank
    np.testing.assert_allclose((left @ right.T).toarray(), matrix.toarray())
    u, values, _ = np.linalg.svd(matrix.toarray())
    for method, tolerance in (("exact", 1e-8), ("randomized", 1e-5), ("fast", 1e-2)):
        spectrum = leading_spectrum(matrix, 8, method, threads=2)
        np.testing.assert_allclose(spectrum.values, values[:8], rtol=tolerance)
        overlaps = ((spectrum.factor @ spectrum.coordinates) * u[:, :8]).sum(axis=0)
        np.testing.assert_allclose(np.abs(overlaps), 1, rtol=tolerance)


def test_float32_resolves_singular_values_far_below_the_greatest():
    hankel = Hankel.from_sequences(
        random_strings(np.random.default_rng(0), 3000, "aaaabbcdefghijkl"), 5
    )
    scales = sparse.diags_array((hankel.prefix_frequencies + 5) ** -0.25)
    matrix = (scales @ hankel.matrix @ scales).tocsr()
    assert hankel.structural_rank > 2 * svd._STRONG_DIRECTIONS
    fast, exact = (leading_spectrum(matrix, 10**4, method).values for method in ("fast", "exact"))
    np.testing.assert_allclose(fast[:190], exact[:190], rtol=1e-2)


@pytest.mark.parametrize(("method", "size"), [("full", None), ("length", 3), ("matching", None)])
@pytest.mark.parametrize("scaling", [0, 0.5])
def test_factored_operators_follow_the_papers_formulas(hankel, method, size, scaling):
    table, basis = statistics(STRINGS, 5, "substring"), select_basis(hankel, method, size)
    prefixes, suffixes = map(hankel.spell, basis)
    rows, cols = (np.diag((hankel.values[side] * len(STRINGS) + 5) ** -scaling) for side in basis)
    u, values, vt = np.linalg.svd(rows @ dense_hankel(table, prefixes, suffixes) @ cols)
    left, right = (u[:, :12] / values[:12]).T @ rows, cols @ vt[:12].T
    expected = WeightedAutomaton.from_operators(
        [table[s] for s in suffixes] @ right,
        {c: left @ dense_hankel(table, prefixes, suffixes, c) @ right for c in "abc"},
        left @ [table[p] for p in prefixes],
    )
    learned = recover(hankel, 20, basis, scaling=scaling).truncate(12)
    strings = all_strings("abc", 4)
    np.testing.assert_allclose(learned.weight(strings), expected.weight(strings), atol=1e-8)


def test_weights_do_not_depend_on_which_operators_were_multiplied_out(hankel):
    automaton = recover(hankel, 15, scaling=0.25)
    vectors = np.random.default_rng(0).normal(size=(300, 15))
    factored = automaton.operators.advance(vectors[:1], np.zeros(1, int))
    dense = automaton.operators.advance(vectors, np.zeros(300, int))
    np.testing.assert_allclose(dense, vectors @ automaton.operator("a"), atol=1e-12)
    np.testing.assert_allclose(factored, dense[:1], atol=1e-12)


def test_conversions_sum_over_the_right_strings():
    source = random_source(np.random.default_rng(0), stop=0.9)
    strings = all_strings("ab", 9)
    weights = source.weight(strings)
    prefix, substring = (source.convert("string", kind) for kind in ("prefix", "substring"))
    assert prefix.weight("ab") == pytest.approx(weights @ [x[:2] == "ab" for x in strings], 1e-5)
    assert substring.weight("ab") == pytest.approx(weights @ [x.count("ab") for x in strings], 1e-5)
    np.testing.assert_allclose(substring.convert("substring", "string").weight(strings), weights)
    with pytest.raises(ValueError, match="diverges"):
        WeightedAutomaton.from_operators([1], {"a": [[1]]}, [1]).convert("string", "prefix")


def test_an_automaton_is_saved_and_loaded(hankel, tmp_path):
    automaton = recover(hankel, 20).truncate(7).taper()
    automaton.save(tmp_path / "automaton")
    loaded = WeightedAutomaton.load(tmp_path / "automaton")
    np.testing.assert_allclose(loaded.weight(STRINGS), automaton.weight(STRINGS), atol=1e-12)


def test_openfst_text_computes_the_same_weights():
    source = random_source(np.random.default_rng(1), letters=" <")
    acceptor, names = source.to_openfst()
    assert names.splitlines()[:3] == ["<eps>\t0", "%20\t1", "%3C\t2"]
    arcs, final = np.zeros((3, 4, 4)), np.zeros(4)
    for *place, cost in map(str.split, acceptor.splitlines()):
        if len(place) == 1:
            final[int(place[0])] = math.exp(-float(cost))
        else:
            arcs[int(place[2]), int(place[0]), int(place[1])] = math.exp(-float(cost))
    assert arcs[0, 0] @ arcs[2] @ arcs[1] @ final == pytest.approx(source.weight("< ")[0])
    with pytest.raises(ValueError, match="negative"):
        WeightedAutomaton.from_operators([1], {"a": [[-0.5]]}, [1]).to_openfst()


def test_graphviz_labels_stay_text():
    hostile = 'x"];\n\\N&amp;'
    automaton = WeightedAutomaton.from_operators([1], {hostile: [[0.5]], "y": [[0.1]]}, [1])
    dot = automaton.to_dot(max_arcs=1)
    assert r'0 -> 0 [label="x\"];\\n\\N&amp;amp;: 0.5"];' in dot
    assert "1 heaviest of their 2 arcs" in dot


def test_a_fit_too_large_is_refused_with_the_size_and_a_remedy(hankel, monkeypatch):
    basis = select_basis(hankel, "full")
    enough_for_the_matrix = 48 * hankel.matrix.nnz
    monkeypatch.setattr(memory, "memory_limit", lambda: enough_for_the_matrix)
    with pytest.raises(ValueError, match=r"needs about .* GB.*lower max_length"):
        recover(hankel, 50, basis, scaling=0.25)


def test_an_automaton_of_format_version_1_still_gives_its_weights():
    counter = WeightedAutomaton.load(Path(__file__).parent / "data" / "count_a.safetensors")
    assert counter.weight(["abaa", "b"]).tolist() == [3, 0]
