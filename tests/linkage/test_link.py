import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest

import matchless
from benchmarks import registers
from benchmarks.registers import f1
from matchless import link
from matchless.linkage.pairs import Pairs, leading_scores
from matchless.linkage.tokens import TokenSets, ngram_sets, word_sets, words_of
from matchless.linkage.weights import link_probabilities
from matchless.runtime.errors import InputError
from matchless.runtime.threads import Workers

OURS = {"name": ["Ada Lovelace", "Alan Turing", "Emmy Noether", "Kurt Gödel"]}
THEIRS = {"name": ["GODEL, KURT", "Grace Hopper", "Ada Lovelase", "Noether, Emmy"]}


def made(links):
    return list(zip(links.rows.tolist(), links.cols.tolist(), strict=True))


def quality(case, **options):
    links = link(case.left, case.right, **options)
    return f1(links.rows, links.cols, case.links)


def test_shared_weights_equal_those_of_python_sets():
    texts = ["a b-c", "", "Ünï b c", "東京 a", "bc bc", "..."]
    members, words = word_sets(texts)
    sets = TokenSets(members @ ngram_sets(words, 3))
    grams = [{f" {w} "[k : k + 3] for w in words_of(text) for k in range(len(w))} for text in texts]
    first, second = np.divmod(np.arange(36), 6)
    expected = [
        sum(np.log1p(6 / sum(gram in other for other in grams)) for gram in grams[i] & grams[j])
        for i, j in zip(first, second, strict=True)
    ]
    np.testing.assert_allclose(sets.shared(first, second, Workers(1)), expected, rtol=1e-6)


def test_leading_scores_equal_a_sort():
    rng = np.random.default_rng(0)
    records, scores = rng.integers(30, size=100), rng.integers(9, size=100).astype(np.float32)
    expected = [
        [*sorted(scores[records == r], reverse=True), *[-np.inf] * 3][:3] for r in range(31)
    ]
    np.testing.assert_array_equal(leading_scores(records, 31, scores, 3).T, expected)


def test_probabilities_on_a_tree_equal_a_count_of_all_matchings():
    pairs = Pairs(np.array([0, 0, 1, 2, 2, 3]), np.array([0, 1, 1, 1, 2, 2]), 4, 3)
    log_odds = np.random.default_rng(0).normal(1, 2, 6)
    matchings = [
        chosen
        for chosen in map(np.array, itertools.product([False, True], repeat=6))
        if len(set(pairs.rows[chosen])) == len(set(pairs.cols[chosen])) == chosen.sum()
    ]
    expected = np.average(matchings, axis=0, weights=np.exp(np.array(matchings) @ log_odds))
    np.testing.assert_allclose(link_probabilities(pairs, log_odds), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "removed", "least"),
    [("people", 0, 0.99), ("people", 2 / 3, 0.95), ("payments", 0, 0.97), ("firms", 2 / 3, 0.75)],
)
def test_generated_registers(kind, removed, least):
    assert quality(getattr(registers, kind)(900, seed=5).thinned(removed)) > least


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (OURS["name"], THEIRS["name"], [(0, 2), (2, 3), (3, 0)]),
        (["Ada"], ["ada"], [(0, 0)]),
        (["Ada Lovelace"], ["Adam Smith"], []),
        (["Ada"], ["Kurt"], []),
        ([], ["Ada"], []),
        ([], [], []),
        ([None, "", "Ada", "!"], [None, "Ada", "", "!"], [(2, 1)]),
        (
            ["Иван Петров", "東京都港区芝公園"],
            ["東京都港区芝公園4", "петров иван"],
            [(0, 1), (1, 0)],
        ),
        ([10.5, 99.25, 4711.0], ["4711", "10.50"], [(0, 1), (2, 0)]),
        ([19120623, 18151210], ["1815-12-10", "1912-06-23"], [(0, 1), (1, 0)]),
    ],
)
def test_tiny_registers(ours, theirs, expected):
    assert made(link({"name": ours}, {"name": theirs})) == expected


def test_the_result_is_consistent_and_does_not_depend_on_threads():
    case = registers.people(400).thinned(0.5)
    links, again = (link(case.left, case.right, threads=threads) for threads in (1, 3))
    assert made(links) == made(again)
    assert sorted([*links.rows, *links.unmatched_rows]) == list(range(300))
    assert sorted([*links.cols, *links.unmatched_cols]) == list(range(300))
    assert links.scores.min() > links.threshold
    stricter = link(case.left, case.right, threshold=float(np.median(links.scores)))
    assert len(stricter) == pytest.approx(len(links) / 2, abs=2)


def test_equal_records_are_all_linked_however_many():
    ours, theirs = ["Ann Lee"] * 50 + ["Bo Chan"], ["Bo Chan"] * 2 + ["Ann Lee"] * 40
    links = link({"name": ours}, {"name": theirs})
    assert made(links) == [*((i, i + 2) for i in range(40)), (50, 0)]
    assert links.probabilities[-1] <= 0.5


def test_a_fifth_of_the_records_have_a_mistyped_duplicate():
    case = registers.people(600).thinned(0.4)
    rows = np.r_[np.arange(480), np.arange(96)]
    right = {name: values[rows] for name, values in case.right.items()}
    right["last"][480:] = [name and name + "e" for name in right["last"][480:]]
    links = link(case.left, right)
    assert f1(links.rows, rows[links.cols], case.links) > 0.96


def test_blocking():
    case = registers.people(500)
    case.left["sex"] = np.where(np.arange(500) < 7, None, case.left["sex"])
    links = link(case.left, case.right, groups="sex")
    assert (case.left["sex"][links.rows] == case.right["sex"][links.cols]).all()
    assert links.rows.min() == 7
    assert f1(links.rows, links.cols, case.links) > 0.98
    assert links.notes == ["Records that are empty in groups stay unlinked: 7."]
    assert not len(link(OURS | {"in": [1] * 4}, THEIRS | {"in": [2] * 4}, groups=["in"]))


def test_ids_are_left_out_unless_they_are_asked_for():
    ours, theirs = (side | {"id": [1, 2, 3, 4], "n": [1] * 4} for side in (OURS, THEIRS))
    links = link(ours, theirs, exclude="n")
    assert links.columns == ["name"]
    assert "'id'" in links.notes[0]
    assert made(link(ours, theirs, "id")) == [(i, i) for i in range(4)]


def test_frames_come_back_in_kind():
    frame = link(pd.DataFrame(OURS, index=list("abcd")), pd.DataFrame(THEIRS)).to_frame()
    assert list(frame) == ["left", "right", "score", "probability", "name_left", "name_right"]
    assert frame["left"].tolist() == ["a", "c", "d"]
    frame = matchless.link(pl.DataFrame(OURS), pl.DataFrame(THEIRS)).to_frame()
    assert frame["name_right"].to_list() == ["Ada Lovelase", "Noether, Emmy", "GODEL, KURT"]


@pytest.mark.parametrize(
    "known",
    [
        [(1, 1), (0, 2)],
        ((1, 1), (0, 2)),
        ([1, 0], [1, 2]),
        {(1, 1)},
        pd.DataFrame({"right": [1], "left": ["b"]}),
    ],
)
def test_known_links_are_kept_whatever_they_score(known):
    links = link(pd.DataFrame(OURS, index=list("abcd")), THEIRS, known=known)
    assert made(links) == [(0, 2), (1, 1), (2, 3), (3, 0)]
    assert links.probabilities[1] == 1


def test_known_links_teach_words_that_share_no_spelling():
    pytest.importorskip("torch")
    case = registers.firms(800)
    known, hidden = case.links[:400], case.links[400:]
    without, taught = (link(case.left, case.right, known=given) for given in (None, known))
    scores = [f1(x.rows[x.rows >= 400], x.cols[x.rows >= 400], hidden) for x in (without, taught)]
    assert scores[1] > max(scores[0] + 0.03, 0.95)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": ["nmae"]}, "no column 'nmae'"),
        ({"columns": []}, "0 columns to compare"),
        ({"threshold": np.nan}, "threshold must be finite"),
        ({"known": [(0, 4)]}, "position 4, but right has 4"),
        ({"known": [(0, 1), (0, 2)]}, "left, row 0 more than one link"),
        ({"known": [(0, 1, 2)]}, "a left and a right position"),
        ({"known": {"left": ["x"], "right": [0]}}, "'x' is the position of no records"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        link(OURS, THEIRS, **options)


def test_dates_saved_as_numbers_are_refused_but_years_are_compared():
    days = ["1950-03-14", "1961-07-29", "1987-11-02"]
    with pytest.raises(InputError, match="18336 is a number, but the other register has dates"):
        link({"day": [18336, 22491, 32083]}, {"day": days})
    names = {"name": ["Ada Lovelace", "Alan Turing", "Emmy Noether"]}
    assert len(link(names | {"day": days}, names | {"day": [1950, 1961, 1987]})) == 3


def test_a_mistyped_date_is_text_but_ambiguous_dates_are_an_error():
    days = ["1950-03-14", "1961-07-29", "1987-11-02"]
    assert len(link({"day": days}, {"day": [*days[:2], "1987-11-92"]})) >= 2
    with pytest.raises(InputError, match="01/02/1950"):
        link({"day": days}, {"day": ["01/02/1950", "03/04/1961"]})


def test_public_registers(data):
    assert quality(registers.abt_buy(data)) > 0.93
    assert quality(registers.dblp_acm(data)) > 0.98
