"""Each design against a linear program on the whole matrix of distances."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from matchless import match_study
from matchless.runtime.errors import InputError

SEEDS = range(12)
BIG = 1e4  # One more pair is worth more than all the distances.


class Case:
    """Random people, some options for their distance, and its matrix. Odd seeds have heavy ties."""

    def __init__(self, seed, share=0.3):
        random = np.random.default_rng(seed)
        size = random.integers(30, 90)
        x = random.normal(size=(size, 3))
        x = x.round() if seed % 2 else x
        self.treated = t = random.random(size) < share + 0.1 * np.tanh(x[:, 0])
        self.data = {"t": t, "a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "s": x[:, 0] + x[:, 1] / 2}
        self.data |= {"sex": random.integers(2, size=size), "ward": random.integers(4, size=size)}
        self.options, score = {"score": "s", "seed": seed}, self.data["s"]
        self.matrix = np.abs(score[:, None] - score)
        allowed = np.ones((size, size), bool)
        if seed % 3 == 1:
            self.options["caliper"] = 0.3
            allowed &= self.matrix <= 0.3 * score.std(ddof=1)
        if seed % 4 >= 2:
            self.options["exact"] = ["sex"]
            allowed &= self.data["sex"][:, None] == self.data["sex"]
        if seed % 5 in (1, 2):
            self.options["distance"] = "mahalanobis"
            pooled = sum(np.cov(x[g].T) * (g.sum() - 1) for g in (t, ~t)) / (size - 2)
            self.matrix = cdist(x, x, "mahalanobis", VI=np.linalg.inv(pooled))
        self.matrix[~allowed] = np.inf
        self.cost = self.matrix[t][:, ~t]

    def study(self, **options):
        study = match_study(self.data, "t", ["a", "b", "c"], **self.options, **options)
        pairs = study.pairs
        assert pairs["distance"] == pytest.approx(self.matrix[pairs["treated"], pairs["control"]])
        assert len({*zip(pairs["treated"], pairs["control"], strict=True)}) == len(pairs["treated"])
        assert study.optimal
        assert study.verify().problems == ()
        return study

    def loads(self, study):
        pairs, size = study.pairs, len(self.treated)
        return (
            np.bincount(pairs["treated"], minlength=size)[self.treated],
            np.bincount(pairs["control"], minlength=size)[~self.treated],
        )


def least(cost, rows, cols, reward=0.0, levels=None):
    """Return the least sum of cost less reward, with each load between its two limits.

    ``levels`` holds a level for each column, and the limits on each level's load.
    """
    i, j = np.nonzero(np.isfinite(cost))
    parts = [(i, cost.shape[0], rows), (j, cost.shape[1], cols)]
    parts += [(levels[0][j], levels[0].max() + 1, levels[1])] if levels else []
    matrices, limits = [], []
    for ends, size, (low, high) in parts:
        sums = sparse.csr_array((np.ones(len(i)), (ends, np.arange(len(i)))), (size, len(i)))
        matrices += [sums, -sums]
        limits += [np.broadcast_to(high, size), -np.broadcast_to(low, size)]
    found = linprog(cost[i, j] - reward, sparse.vstack(matrices), np.hstack(limits), bounds=(0, 1))
    return found.fun


def in_rounds(cost, ratio):
    """Return the best of 1:k matching, where a partner earns more the earlier its round."""
    copies = np.vstack([cost - BIG * (ratio - turn) for turn in range(ratio)])
    return least(copies, (0, 1), (0, 1))


def rounds_value(study, loads, ratio):
    return study.total - BIG * sum((ratio - turn) * np.sum(loads > turn) for turn in range(ratio))


def close(value):
    return pytest.approx(value, abs=1e-6, rel=0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("ratio", "estimand"), [(1, "ATT"), (3, "ATT"), (2, "ATC")])
def test_pairs_in_rounds(seed, ratio, estimand):
    case = Case(seed)
    study, flipped = case.study(ratio=ratio, estimand=estimand), estimand == "ATC"
    loads = case.loads(study)
    assert loads[not flipped].max() == 1
    best = in_rounds(case.cost.T if flipped else case.cost, ratio)
    assert rounds_value(study, loads[flipped], ratio) == close(best)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ratio", [1, 3])
def test_with_replacement(seed, ratio):
    case = Case(seed)
    study = case.study(ratio=ratio, replace=True)
    value = study.total - BIG * case.loads(study)[0].sum()
    assert value == close(least(case.cost, (0, ratio), (0, 999), BIG))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("fewest", "mean"), [(1, 1.6), (2, 2.5)])
def test_variable_ratio(seed, fewest, mean):
    case = Case(seed, 0.25)
    study = case.study(ratio=mean, min_controls=fewest, max_controls=4)
    loads = case.loads(study)[0]
    minimum = np.minimum(loads, fewest)
    assert np.array_equal(
        np.bincount(minimum), np.bincount(case.loads(case.study(ratio=fewest))[0])
    )
    rows, wanted = (minimum, 4 * (loads > 0)), round(mean * np.count_nonzero(loads))
    everyone = np.zeros(case.cost.shape[1], int), (0, wanted)
    assert study.total - BIG * loads.sum() == close(least(case.cost, rows, (0, 1), BIG, everyone))
    assert any("can be had" in note for note in study.notes) == (loads.sum() < wanted)


def assert_stars(study):
    pairs = study.pairs
    several = [np.bincount(ends)[ends] > 1 for ends in (pairs["treated"], pairs["control"])]
    assert not (several[0] & several[1]).any()
    assert np.array_equal(study.subclass[pairs["treated"]], study.subclass[pairs["control"]])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "limits", [{}, {"max_controls": 4, "max_treated": 2}, {"min_controls": 2}, {"max_controls": 1}]
)
def test_full_matching(seed, limits):
    case = Case(seed)
    study = case.study(method="full", **limits)
    assert_stars(study)
    (rows, cols), allowed = case.loads(study), np.isfinite(case.cost)
    fewest = limits.get("min_controls", 1)
    most = limits.get("max_controls", 999), 1 if fewest > 1 else limits.get("max_treated", 999)
    assert rows.max() <= most[0]
    assert cols.max() <= most[1]
    # As many of each group are kept as the limits allow, and their sets are the cheapest.
    counts = np.where(allowed, -1.0, np.inf)
    assert np.minimum(rows, fewest).sum() == close(-least(counts, (0, fewest), (0, most[1])))
    assert np.count_nonzero(cols) == close(-least(counts, (0, most[0]), (0, 1)))
    best = least(case.cost, (np.minimum(rows, fewest), most[0]), (1 * (cols > 0), most[1]))
    assert study.total == close(best)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ratio", [1, 2])
def test_fine_balance(seed, ratio):
    case = Case(seed, 0.22)
    wards = case.data["ward"][case.treated], case.data["ward"][~case.treated]
    partners = case.loads(case.study(ratio=ratio))[0]
    quotas, offered = np.bincount(wards[0], partners, 4), np.bincount(wards[1], None, 4)
    levels = wards[1], (np.minimum(quotas, offered), offered)
    if (best := least(case.cost, (partners, partners), (0, 1), levels=levels)) is None:
        with pytest.raises(InputError, match="fine_balance='ward' cannot be met"):
            case.study(ratio=ratio, fine_balance="ward")
        return
    study = case.study(ratio=ratio, fine_balance="ward")
    assert study.total == close(best)
    is_exact = np.array_equal(np.bincount(wards[1], case.loads(study)[1], 4), quotas)
    assert is_exact == (quotas <= offered).all()
    assert is_exact != any("not exact" in note for note in study.notes)


@pytest.mark.parametrize("seed", SEEDS)
def test_risk_sets(seed):
    case, random = Case(seed), np.random.default_rng(seed)
    t, days = case.treated, random.integers(0, 12, len(case.treated))
    entry = days - random.integers(0, 10, len(t))
    case.data |= {"end": np.datetime64("2020-01-01") + days}
    case.data |= {"start": np.datetime64("2020-01-01") + entry}
    on = days[:, None]
    case.matrix[~((entry <= on) & ((days > on) | ((days == on) & ~t)))] = np.inf
    study = case.study(method="risk_set", time="end", entry="start", ratio=2)
    loads = np.bincount(study.pairs["treated"], minlength=len(t))[t]
    assert rounds_value(study, loads, 2) == close(in_rounds(case.matrix[t], 2))
    assert (study.pairs["treated"] != study.pairs["control"]).all()


def test_a_later_case_serves_as_a_control_and_has_a_row_for_each_part():
    people = {"case": [1, 1, 0, 0], "age": [50, 50, 60, 40], "day": [1, 5, 9, 0], "y": [4, 2, 1, 0]}
    study = match_study(people, "case", ["age"], method="risk_set", time="day", distance="age")
    assert study.data["person"].tolist() == [0, 1, 1, 2]
    assert study.data["is_case"].tolist() == [1, 0, 1, 0]
    assert study.subclass.tolist() == [0, 1, 1, -1]
    assert study.weights.tolist() == [1, 1, 1, 0]
    assert study.effect("y").estimate == 1.5
    assert study.balance["control_after"].tolist() == [55]


def test_the_robust_distance_is_rosenbaums():
    case = Case(5)
    ranks = rankdata(np.column_stack([case.data[name] for name in "abc"]), axis=0)
    covariance = np.corrcoef(ranks.T) * np.arange(len(ranks)).var(ddof=1)
    case.matrix = cdist(ranks, ranks, "mahalanobis", VI=np.linalg.inv(covariance))
    study = case.study(distance="robust_mahalanobis")
    assert study.total == close(least(case.matrix[case.treated][:, ~case.treated], (1, 1), (0, 1)))


@pytest.mark.parametrize("distance", ["propensity", "mahalanobis"])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "full", "caliper": 0.1, "exact": "ward"},
        {"fine_balance": "ward"},
        {"fine_balance": "ward", "ratio": 3},
        {"ratio": 1.5, "max_controls": 3, "exact": "ward"},
    ],
)
def test_larger_designs_hold_their_proofs(distance, options):
    random = np.random.default_rng(0)
    x, ward = random.normal(size=(2, 1500)), random.integers(5, size=1500)
    treated = random.random(1500) < 0.1 + 0.05 * np.tanh(x[0]) + 0.04 * ward
    people = {"t": treated, "a": x[0], "b": x[1], "ward": ward}
    assert match_study(people, "t", ["a", "b"], distance=distance, **options).verify()


@pytest.mark.parametrize("options", [{}, {"method": "full"}, {"replace": True}])
def test_verify_refuses_other_pairs(options):
    study = Case(0).study(**options)
    swapped = replace(study.pairing, cols=np.roll(study.pairing.cols, 5))
    assert not replace(study, pairing=swapped).verify()


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"distance": "mahalanobis"}])
def test_ties_go_by_the_seed_and_not_by_the_order(options):
    people = {"t": np.arange(4200) < 200, "x": np.arange(4200) % 2}
    first, again, other = (
        np.flatnonzero(match_study(people, "t", "x", seed=seed, **options).weights[200:])
        for seed in (0, 0, 1)
    )
    assert len(first) == 200
    assert 1700 < first.mean() < 2300
    assert np.array_equal(first, again)
    assert len(np.intersect1d(first, other)) < 40


def test_full_matching_shares_equal_people_out_evenly():
    people = {
        "t": np.r_[np.ones(110), np.zeros(330)],
        "x": np.repeat([0, 5, 0, 6], [100, 10, 300, 30]),
    }
    study = match_study(people, "t", "x", method="full", distance="x")
    assert np.bincount(study.subclass).tolist() == [4] * 110


def test_a_variable_ratio_shares_equal_people_out_evenly():
    people = {"t": np.arange(400) < 100, "x": np.zeros(400)}
    study = match_study(people, "t", "x", ratio=2, max_controls=5)
    assert np.bincount(study.pairs["subclass"]).tolist() == [2] * 100
    assert study.verify()
