"""The score, the weights, the effect, the summary, and what bad input is told."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from matchless import match_study
from matchless.runtime.errors import InputError

COVARIATES = ["age", "score", "area"]
LALONDE = ["age", "educ", "race", "married", "nodegree", "re74", "re75"]


def generate(size=300, seed=0):
    random = np.random.default_rng(seed)
    age, score = random.normal(50, 10, size), random.normal(size=size)
    area = random.choice(["east", "north", "west"], size)
    risk = (age - 50) / 20 + score / 2 + (area == "east") / 2
    treat = 1 * (risk + random.logistic(size=size) > 1.8)
    y = 2 * treat + risk + random.normal(size=size)
    return pd.DataFrame({"treat": treat, "age": age, "score": score, "area": area, "y": y})


@pytest.fixture
def people():
    return generate()


def test_the_score_maximizes_the_likelihood_without_a_penalty(people):
    x = np.c_[people.age / 50, people.score, pd.get_dummies(people.area)].astype(float)
    best = minimize(
        lambda b: np.logaddexp(0, x @ b).sum() - people.treat @ x @ b,
        np.zeros(5),
        jac=lambda b: (expit(x @ b) - people.treat) @ x,
        tol=1e-10,
    )
    assert match_study(people, "treat", COVARIATES).score == pytest.approx(expit(x @ best.x), 1e-6)


@pytest.mark.parametrize(
    ("estimand", "weights"),
    [
        ("ATT", [1, 4 / 9, 4 / 9, 4 / 9, 1, 1, 8 / 3]),
        ("ATC", [9 / 4, 1, 1, 1, 3 / 8, 3 / 8, 1]),
        ("ATE", [12 / 7, 16 / 21, 16 / 21, 16 / 21, 9 / 14, 9 / 14, 12 / 7]),
    ],
)
def test_the_weights_of_full_matching(estimand, weights):
    people = {"t": [1, 0, 0, 0, 1, 1, 0], "x": [1, 0, 2, 3, 10, 12, 11]}
    study = match_study(people, "t", "x", distance="x", method="full", estimand=estimand)
    assert study.subclass.tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert study.weights == pytest.approx(weights)
    assert study.data["distance"] == pytest.approx([4 / 3, 1, 1, 2, 1, 1, 1])


@pytest.mark.parametrize(
    "options", [{"ratio": 3}, {"method": "full"}, {"ratio": 2, "replace": True}]
)
def test_the_effect_is_that_of_a_weighted_regression_with_a_sandwich(people, options):
    study = match_study(people, "treat", COVARIATES, caliper=0.3, **options)
    data = study.data
    x, w, count = np.c_[np.ones(len(data)), data.treat], data.weight.to_numpy(), len(data)
    bread = np.linalg.inv(x.T * w @ x)
    fit = bread @ (x.T * w @ data.y)
    scores = pd.DataFrame(x * (w * (data.y.to_numpy() - x @ fit))[:, None])

    def variance(clusters):
        sums = scores.groupby(np.asarray(clusters)).sum().to_numpy()
        factor = len(sums) / (len(sums) - 1) * (count - 1) / (count - 2)
        return factor * (bread @ sums.T @ sums @ bread)[1, 1]

    both = variance(data.subclass) + variance(data.index) - variance(range(count))
    effect = study.effect("y")
    assert (effect.estimate, effect.standard_error) == pytest.approx((fit[1], both**0.5))
    assert data.weight.groupby(level=0).sum().tolist() == pytest.approx(
        study.weights[study.weights > 0]
    )
    assert study.effect(people.y[::-1]).estimate == effect.estimate  # It goes by the index.


@pytest.mark.parametrize("options", [{"caliper": 0.2}, {"method": "full"}])
def test_the_interval_holds_a_known_effect(options):
    studies = (match_study(generate(seed=k), "treat", COVARIATES, **options) for k in range(100))
    assert sum(e.low < 2 < e.high for e in (study.effect("y") for study in studies)) >= 91


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, dict])
def test_tables_come_as_they_were_given(people, kind):
    study = match_study(kind(people.to_dict("list")), "treat", COVARIATES)
    assert {type(table) for table in (study.data, study.balance, study.sizes, study.pairs)} == {
        kind
    }
    assert list(study.data["age"]) == people.age[study.subclass >= 0].tolist()
    assert list(study.balance["covariate"]) == [
        "age",
        "score",
        "area=east",
        "area=north",
        "area=west",
    ]
    treated = people.treat == 1
    after = np.average(people.age[~treated], weights=study.weights[~treated])
    difference = (people.age[treated].mean() - after) / people.age[treated].std()
    assert study.balance["difference_after"][0] == pytest.approx(difference)


def test_later_changes_to_the_frame_do_not_reach_the_study(people):
    study, expected = (match_study(own, "treat", COVARIATES) for own in (people, people.copy()))
    people["subclass"] = study.subclass
    people["y"] = people["age"] = 0
    assert study.data.equals(expected.data)
    assert study.effect("y") == expected.effect("y")


def test_a_column_of_body_weights_is_kept(people):
    study = match_study(people.assign(Weight=80), "treat", COVARIATES)
    assert set(study.data["Weight"]) == {80}
    assert set(study.data["match_weight"]) == {1}
    assert "match_weight" in str(study)


def test_everyone_who_is_dropped_has_a_reason():
    people = {
        "t": [1, 1, 1, 1, 1, 0, 0, None],
        "x": [1, 1.5, 30, 1, None, 1, 9, 1],
        "g": [*"aaabaaaa"],
    }
    study = match_study(
        people, "t", "x", distance="x", calipers={"x": 2}, exact="g", missing="skip"
    )
    assert study.reasons.tolist() == [
        "",
        "partners went to others",
        "no partner within the calipers",
        "no partner in the stratum",
        "missing value",
        "",
        "not needed",
        "missing value",
    ]
    assert study.sizes["treated"].tolist() == [5, 1, 1, 1, 1, 1, 1, 0]
    assert "Dropping 4 of the 5 treated (80%) has changed whom the effect is about" in str(study)
    assert "The treatment is missing in 1 of the rows" in str(study)


def test_the_summary_leads_with_balance():
    people = generate(3000)
    assert str(match_study(people, "treat", COVARIATES, caliper=0.1)).startswith("Balanced")
    text = str(match_study(people.assign(noise=people.index), "treat", COVARIATES, score="noise"))
    assert text.startswith("Not balanced: the standardized difference stays above 0.1 for ")
    assert "changed whom" not in text


@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
def test_constant_and_collinear_covariates_change_nothing(people, distance):
    plain = match_study(people, "treat", COVARIATES, distance=distance)
    people = people.assign(year=2020, months=12 * people.age + 1e6)
    study = match_study(people, "treat", [*COVARIATES, "year", "months"], distance=distance)
    assert study.total == pytest.approx(plain.total)
    assert study.notes[-2:] == [
        "'year' is constant, so it adds nothing to the distance.",
        "'months' follows from the covariates before it, so it adds nothing to the distance.",
    ]


def test_a_level_with_only_one_group_is_set_aside(people):
    lone = people.index[people.treat == 1][:3]
    people.loc[lone, "area"] = "south"
    study = match_study(people, "treat", COVARIATES, caliper=0.2)
    rest = match_study(people.drop(lone), "treat", COVARIATES, caliper=0.2)
    assert study.total == pytest.approx(rest.total)
    assert set(study.reasons[lone]) == {"no overlap"}
    assert "Separation by 'area=south' leaves 3 of the treated and 0 of the controls" in str(study)


def test_the_mahalanobis_distance_needs_no_score(people):
    people["dose"] = people.treat + people.score / 100
    study = match_study(people, "treat", ["age", "dose"], distance="mahalanobis")
    assert str(study).startswith("Not balanced")
    assert "no overlap" in str(study)


def test_missing_outcomes(people):
    study = match_study(people, "treat", COVARIATES)
    lost = np.flatnonzero(study.weights)[0]
    outcome = people.y.mask(people.index == lost)
    with pytest.raises(InputError, match="1 matched people without an outcome, use missing='skip'"):
        study.effect(outcome)
    rest = study.data[study.data.subclass != study.subclass[lost]].groupby("treat").y.mean()
    effect = study.effect(outcome, missing="skip")
    assert (effect.estimate, effect.skipped) == (pytest.approx(rest[1] - rest[0]), 1)
    assert study.effect(people.y.where(study.weights > 0)).skipped == 0


def test_one_arm_of_three_can_be_named(people):
    study = match_study(people, "area=east", ["age"])
    assert study.sizes["treated"][0] == (people.area == "east").sum()
    assert "All 2 other values of 'area' count as controls." in study.notes


def test_a_time_limit_is_never_silent():
    study = match_study(generate(3000), "treat", COVARIATES, distance="mahalanobis", time_limit=0)
    assert not study.optimal
    assert "not proved. The time limit" in str(study)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment": "area", "covariates": "age"}, "the treatment 'area' has 3 values"),
        ({"treatment": "one"}, "'one' is '1' in every row"),
        ({"covariates": ["age", "dose"]}, "perfectly separated from the controls by 'dose'"),
        ({"covariates": ["age", "mixed"]}, "separated from the controls by a combination"),
        ({"distance": "dose"}, "there is no overlap: the scores run from"),
        ({"caliper": 0}, "there is no overlap"),
        ({"exact": "dose", "method": "full"}, "there is no overlap"),
        ({"exact": "dose", "fine_balance": "area"}, "there is no overlap"),
        ({"exact": "dose", "ratio": 2, "max_controls": 3}, "there is no overlap"),
        ({"covariates": ["age", "gappy"]}, "row 7, column 'gappy': no value.*missing='skip'"),
        ({"covariates": ["age", "y"], "outcome": "y"}, "'y' is the outcome, but is also matched"),
        ({"covariates": ["age", "treat"]}, "'treat' is the treatment"),
        ({"covariates": []}, "at least one column"),
        ({"covariates": ["aeg"]}, "no column 'aeg'"),
        ({"score": [1, 2]}, "score must have 300 values"),
        ({"score": "age", "distance": "age"}, "choose one"),
        ({"distance": "euclid"}, "distance must be one of"),
        ({"method": "nearest"}, "method must be one of pairs, full, risk_set"),
        ({"estimand": "ATE"}, "needs method='full'"),
        ({"caliper": -1}, "caliper must be at least 0"),
        ({"ratio": 1.5}, "whole number"),
        ({"max_controls": 3}, "ratio is the mean number"),
        ({"min_controls": 2}, "needs max_controls"),
        ({"method": "full", "ratio": 2}, "no meaning with method='full'"),
        ({"replace": True, "fine_balance": "area"}, "cannot be combined"),
        ({"method": "risk_set"}, "needs time"),
        ({"method": "risk_set", "time": "score", "entry": "age"}, "this is after 'score'"),
    ],
)
def test_bad_input_is_told_the_cause(people, options, message):
    people = people.assign(one=1, dose=5 * people.treat, mixed=people.age + people.treat)
    people["gappy"] = people.score.mask(people.index == 7)
    with pytest.raises(InputError, match=message):
        match_study(people, **{"treatment": "treat", "covariates": COVARIATES} | options)


def test_a_covariate_is_no_outcome(people):
    with pytest.raises(InputError, match="'y' is the outcome, but is also matched on"):
        match_study(people, "treat", ["age", "y"]).effect("y")


def test_lalonde_agrees_with_matchit(data):
    """The figures are those of MatchIt 4.7.2, with method = "optimal" and link = "linear.logit"."""
    study = match_study(data / "assignment/tables/lalonde.tab", "treat", LALONDE)
    assert study.score[:2] == pytest.approx([0.63876993330, 0.22463424157], abs=1e-8)
    after = [
        0.071769690,
        -0.129042562,
        1.025859283,
        -0.662867965,
        -0.729567540,
        -0.055205245,
        0.154564881,
        -0.050450794,
        -0.025686041,
    ]
    assert study.balance["difference_after"].to_list() == pytest.approx(after, abs=1e-8)
