from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

from benchmarks.ngrams import kneser_ney_bits
from examples.hankel_bases import load_text
from matchless import automata
from matchless.automata import END, UNKNOWN, SequenceModel, fit, learn
from matchless.automata.model import mixing, operators, vectors
from matchless.automata.model.ngrams import NGrams
from matchless.files import sequences as files
from tests.automata.reference import all_strings, parity_strings, random_strings

RNG = np.random.default_rng(0)
TRAINING, VALIDATION = (random_strings(RNG, count, "aabc") for count in (300, 60))
PROBES = ["", "a", "abcab", "z", "azb", "cccccccccccc", "abzzcab"]


@pytest.fixture(
    scope="module",
    params=[(mode, tuned) for mode in ("windowed", "untruncated") for tuned in (False, True)],
    ids=str,
)
def model(request):
    mode, tuned = request.param
    return fit(TRAINING, 12, mode=mode, max_length=4, validation=VALIDATION if tuned else None)


def test_next_probabilities_are_distributions(model):
    table = model.next_probabilities(PROBES)
    assert model.outcomes == ("a", "b", "c", END, UNKNOWN)
    assert (table > 0).all()
    np.testing.assert_allclose(table.sum(axis=1), 1)
    symbols, probabilities = model.predict(PROBES, k=9)
    np.testing.assert_array_equal(probabilities, -np.sort(-table[:, :-1]))
    assert [row[0] for row in symbols] == [model.outcomes[i] for i in table[:, :-1].argmax(axis=1)]


def test_a_sequence_is_as_likely_as_its_steps(model):
    for x in PROBES:
        table = model.next_probabilities([x[:i] for i in range(len(x) + 1)])
        steps = np.log(table[np.arange(len(x) + 1), [*("abc_z".index(c) for c in x), 3]])
        assert model.log_probability(x) == pytest.approx(steps.sum())
        assert model.log_probability(x, complete=False) == pytest.approx(steps[:-1].sum())
        assert model.bits_per_symbol(x) == pytest.approx(-steps.mean() / np.log(2))


def test_small_blocks_and_factored_operators_change_nothing(model, monkeypatch):
    expected = model.log_probability(PROBES), model.next_probabilities(PROBES)
    monkeypatch.setattr(vectors, "_BLOCK_NUMBERS", 4)
    np.testing.assert_allclose(model.log_probability(PROBES), expected[0])
    monkeypatch.setattr(operators, "_TABLE_BYTES", 0)
    fresh = replace(model.predictor, automaton=model.automaton.truncate(12))
    model = replace(model, predictor=fresh)
    np.testing.assert_allclose(model.log_probability(PROBES), expected[0])
    np.testing.assert_allclose(model.next_probabilities(PROBES), expected[1])


def test_long_sequences_stay_finite(model):
    assert 0 < model.bits_per_symbol("abcaz" * 20_000) < 20
    assert model.log_probability([]).shape == (0,)
    assert model.predict([]).symbols == []


def test_samples_follow_the_model(model):
    drawn = model.sample(4000, prefix="a", seed=1)
    assert drawn == model.sample(4000, prefix="a", seed=1)
    strings = ["a" + x for x in all_strings("abc", 2)]
    expected = np.exp(model.log_probability(strings) - model.log_probability("a", complete=False))
    np.testing.assert_allclose([drawn.count(x) / 4000 for x in strings], expected, atol=0.02)
    assert max(map(len, model.sample(50, max_symbols=3))) == 3


def test_saving_keeps_every_answer(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = SequenceModel.load(tmp_path / "model")
    assert loaded.settings == model.settings
    np.testing.assert_allclose(loaded.log_probability(PROBES), model.log_probability(PROBES))


def test_a_checked_in_model_gives_the_same_answers():
    model = SequenceModel.load(Path(__file__).parent / "data" / "parity.safetensors")
    expected = [-4.7366141, -9.1417328, -10.480548]
    np.testing.assert_allclose(model.log_probability(["abba", "ab", "z"]), expected, rtol=1e-6)


def test_the_papers_protocol():
    model = fit(TRAINING, 12, max_length=3, basis="matching", scaling=0)
    weight = model.automaton.weight
    scores = np.abs([*weight(["bca", "bcb", "bcc"]), *weight("bc", end=True), 0])
    expected = 0.999 * scores / scores.sum() + 0.001 / 5
    np.testing.assert_allclose(model.next_probabilities("aabc")[0], expected)


def test_the_counts_propose_relative_frequencies():
    ngrams = NGrams.from_hankel(automata.Hankel.from_sequences(TRAINING, 3))
    marked = [f"^{x}$" for x in TRAINING]
    for context in ("", "a", "^b", "ca", "zz"):
        number = np.zeros(1, np.int64)
        for symbol in context:
            number = ngrams.extend(number, np.array(["abc$z^".index(symbol)]))
        counts = [
            sum(x.startswith(context + c, i) for x in marked for i in range(len(x)))
            for c in "abc$z"
        ]
        shares = ngrams.after(number).shares[0]
        np.testing.assert_allclose(shares, np.divide(counts, max(sum(counts), 1)))


def test_the_counts_make_up_for_too_few_states():
    training, validation, test = load_text(sentences=1000)
    alone, mixed = (
        fit(training, 10, max_length=4, validation=validation, counts=counts).bits_per_symbol(test)
        for counts in (False, True)
    )
    assert mixed < 0.9 * alone
    assert mixed < 1.01 * kneser_ney_bits(training, test, 4)


def test_a_large_fit_in_float32_predicts_as_well_as_the_exact_one(tmp_path):
    training, validation, test = load_text(sentences=1000)
    options = {"max_length": 6, "validation": validation, "counts": False}
    fast, exact = (fit(training, 300, svd=svd, **options) for svd in ("auto", "exact"))
    assert fast.automaton.initial.dtype == np.float32
    fast.save(tmp_path / "model")
    fast = SequenceModel.load(tmp_path / "model")
    assert fast.bits_per_symbol(test) == pytest.approx(exact.bits_per_symbol(test), rel=0.01)
    np.testing.assert_allclose(fast.next_probabilities(test[:5]).sum(axis=1), 1)
    assert len(fast.sample(2, max_symbols=5)) == 2


def test_gates_are_the_most_likely_ones():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2, 2000, 4))
    features[..., 0] = 1
    evidence = mixing.Evidence(rng.random((2, 2000)) ** np.exp(features[..., 1]), features)

    def loss(gates):
        return -np.log(mixing.mix(evidence, gates.reshape(2, 4), 3)).mean()

    assert loss(mixing.fit_gates(evidence, 3)) < minimize(loss, np.zeros(8)).fun + 1e-3


def test_the_deterministic_form_of_a_small_window_is_exact():
    model = fit(TRAINING, 12, max_length=3, validation=VALIDATION)
    automaton = model.deterministic(100)
    assert automaton.states == 17
    assert '[label="<s>a\\nstop ' in automaton.to_dot()
    np.testing.assert_allclose(np.log(automaton.weight(PROBES)), model.log_probability(PROBES))


def test_the_deterministic_form_is_a_distribution_that_exports(model):
    automaton = model.deterministic(6)
    assert automaton.convert("string", "prefix").weight("") == pytest.approx(1)
    assert automaton.to_openfst()[0].startswith("0\t")
    with pytest.raises(ValueError, match="deterministic"):
        model.to_openfst()


def test_learn_finds_memory_that_no_window_has():
    strings = parity_strings(np.random.default_rng(0), 3000)
    model = learn(strings, max_states=30)
    assert model.settings.mode == "untruncated"
    assert {trial.settings.mode for trial in model.trials} == {"untruncated", "windowed"}
    even, odd = model.next_probabilities(["abbbbbbbbbbbbba", "abbbbbbbbbbbbbb"])[:, 2]
    assert even > 5 * odd
    again = fit(strings, **asdict(model.settings))
    np.testing.assert_allclose(again.automaton.weight("ab"), model.automaton.weight("ab"))


@pytest.mark.parametrize(
    "sequences", [[""], ["a"], "abcabcabc" * 30, [[]], [[5, 5], []], [["to", "be"], ["be"]]]
)
def test_learn_copes_with_very_little(sequences):
    model = learn(sequences)
    assert np.isfinite(model.log_probability(sequences)).all()
    assert len(model.sample(2, max_symbols=5)) == 2


def test_learn_keeps_what_is_fixed_and_is_seeded():
    options = {"mode": "windowed", "max_length": 3, "basis": "random-cuts", "states": 5}
    first, second = (learn(TRAINING, symbols="d", seed=3, threads=1, **options) for _ in "12")
    assert options.items() <= asdict(first.settings).items()
    assert first.alphabet.symbols == tuple("abcd")
    assert first.log_probability("abd") == second.log_probability("abd")
    assert len(learn(TRAINING, time_limit=0).trials) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "long"}, "mode must be"),
        ({"basis": "best"}, "basis must be"),
        ({"basis": "length"}, "needs a size"),
        ({"basis": "full", "basis_size": 3}, "leave the size out"),
        ({"states": 0}, "states must be at least 1"),
        ({"max_length": 1000}, "at most 64"),
        ({"scaling": 2}, "between 0 and 1"),
        ({"validation": []}, "no sequences"),
        ({"validation": [[1]]}, "all strings or all integers"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        learn(TRAINING, **options)


def test_a_string_is_not_read_as_tokens():
    with pytest.raises(TypeError, match="as a list"):
        fit([["to", "be"]], 3).log_probability(["to be"])


def test_a_repeated_symbol_earns_nothing():
    assert automata.spice_ndcg([[3, 3, 3]], [(0.5, {3: 0.25})]) == 0.5


def test_pautomac(data):
    pytest.importorskip("charset_normalizer")
    stem = data / "sequences/pautomac/3.pautomac"
    training, test = (files.read_sequences(f"{stem}.{x}.xz").sequences for x in ("train", "test"))
    truth = files.read_pautomac_solution(f"{stem}_solution.txt.xz")
    parts = files.read_pautomac_model(f"{stem}_model.txt.xz")
    weights = automata.WeightedAutomaton.from_operators(*parts).weight(test)
    np.testing.assert_allclose(weights / weights.sum(), truth, rtol=1e-8)
    model = learn(training, mode="untruncated", basis="most-frequent")
    assert automata.pautomac_perplexity(model.log_probability(test), truth) < 1.01 * 49.956
