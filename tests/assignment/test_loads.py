"""Minimum loads, ``ratio``, ``seed`` and scores, with every other option, against a programme."""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from matchless import InfeasibleError, assign, match, verify
from tests.assignment.reference import cost_matrix, loads_program

SEEDS = range(int(os.environ.get("MATCHLESS_SEEDS", "60")))


def draw_options(random, matrix):
    n, m = matrix.shape
    finite = np.unique(matrix[matrix < np.inf].round(9)) if (matrix < np.inf).any() else [0.0]
    goal = random.choice(["full", "partial", "unmatched_cost", "ratio", "ratio"])
    options = {
        "partial": {"partial": True},
        "unmatched_cost": {"unmatched_cost": float(random.choice(finite))},
        "ratio": {"ratio": int(random.choice([1, 2, 3, 5, 100]))},
    }.get(goal, {})
    for side, size in (("row", n), ("col", m)):
        most = random.integers(0, 5, size) if random.random() < 0.4 else int(random.integers(1, 5))
        if side == "row" and goal == "ratio":
            most = options["ratio"]
        elif random.random() < 0.7:
            options[f"{side}_capacity"] = most
        else:
            most = 1
        if random.random() < 0.5:
            wanted = random.integers(0, 3, size) * (random.random(size) < random.random() ** 2)
            options[f"{side}_minimum"] = np.minimum(wanted, most)
    if random.random() < 0.3:
        options["max_cost"] = float(finite[int(random.random() * len(finite))]) + 1e-7
    if random.random() < 0.2:
        options["groups"] = (random.integers(2, size=n), random.integers(2, size=m))
    return options | ({"seed": 3} if random.random() < 0.3 else {})


def expected_answer(matrix, options):
    n, m = matrix.shape
    matrix = np.where(matrix <= options.get("max_cost", np.inf), matrix, np.inf)
    if "groups" in options:
        matrix[options["groups"][0][:, None] != options["groups"][1]] = np.inf
    least, most = (
        np.concatenate(
            [
                np.broadcast_to(options.get(f"{side}_{name}", default), size)
                for side, size in (("row", n), ("col", m))
            ]
        )
        for name, default in (("minimum", 0), ("capacity", 1))
    )
    most[:n] = options.get("ratio", most[:n])
    goal = "most" if {"partial", "ratio", "max_cost", "groups", "calipers"} & set(options) else None
    if "unmatched_cost" in options:
        return loads_program(matrix, least, most, "price", price=options["unmatched_cost"])
    if goal is None:
        filled = np.s_[:n] if most[:n].sum() <= most[n:].sum() else np.s_[n:]
        least[filled] = most[filled]
    return loads_program(
        matrix, least, most, goal, options.get("ratio") and min(options["ratio"], m)
    )


def check(solve, problem, matrix, options):
    expected = expected_answer(matrix, options)
    if expected is None:
        with pytest.raises(InfeasibleError):
            solve(*problem, **options)
        return
    result = solve(*problem, **options)
    objective = result.total - options.get("unmatched_cost", 0) * len(result.rows)
    assert objective == pytest.approx(expected[1], rel=1e-6, abs=1e-6)
    loads = np.bincount(result.rows, minlength=len(matrix))
    counts = [(loads > r).sum() for r in range(len(expected[0]))]
    assert (counts if "ratio" in options else [loads.sum()] * len(counts)) == pytest.approx(
        expected[0]
    )
    assert result.optimal
    assert verify(result, *problem, **options).problems == ()


@pytest.mark.parametrize("seed", SEEDS)
def test_matrices(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, random.choice([6, 25]), 2)
    entries = random.normal(size=shape) if seed % 2 else random.integers(-2, 3, shape)
    allowed = random.random(shape) < random.choice([1, 1, 0.5, 0.2])
    matrix = np.where(allowed, entries, np.inf)
    given = (
        entries
        if allowed.all()
        else sparse.coo_array((entries[allowed], np.nonzero(allowed)), shape)
    )
    check(assign, [given], matrix, draw_options(random, matrix))


@pytest.mark.parametrize("seed", SEEDS)
def test_vectors(seed):
    random = np.random.default_rng(seed)
    d = random.choice([1, 1, 2, 20])
    x, y = (random.normal(shift, 1, (random.integers(1, 40), d)) for shift in (0, 1))
    x, y = (x.round(), y.round()) if seed % 3 == 0 else (x, y)
    metric = random.choice(["sqeuclidean", "euclidean", "dot", "cityblock"]).item()
    matrix = cost_matrix(x, y, metric)
    options = draw_options(random, matrix)
    if seed % 2:
        options["calipers"] = {0: 1.0}
        matrix[np.abs(x[:, :1] - y[:, 0]) > 1] = np.inf
    check(match, [x, y, metric], matrix, options)


def test_everyone_gets_one_before_anyone_gets_two():
    cases, controls, options = [50, 53], [50, 51, 80], {"calipers": {0: 3}}
    unfair = match(cases, controls, row_capacity=2, **options)
    fair = match(cases, controls, ratio=2, **options)
    assert (unfair.rows.tolist(), fair.rows.tolist()) == ([0, 0], [0, 1])
    check = verify(fair, cases, controls, ratio=2, pairs=(unfair.rows, unfair.cols), **options)
    assert "round by round" in check.problems[0]
    for levels in ([1, 1], [1, 3], [2, 1], [3, 1]):
        forged = replace(fair, row_levels=np.array(levels))
        assert not verify(forged, cases, controls, ratio=2, pairs=([0, 0], [0, 1]), **options)


def test_an_unmet_minimum_names_who_competes_for_what():
    cost = [[1, np.inf, 2], [1, np.inf, 3], [1, 1, 1]]
    with pytest.raises(
        InfeasibleError, match="col_minimum cannot be met: column 1 may pair only with row 2"
    ):
        assign(cost, col_capacity=3, col_minimum=[0, 2, 0])
    with pytest.raises(
        ValueError, match="column 0 has a col_minimum of 2, above its col_capacity of 1"
    ):
        assign(cost, col_minimum=2)


def test_a_small_problem_minds_minimums_that_fill_the_longer_side():
    with pytest.raises(InfeasibleError, match="col_minimum"):
        assign([[1, 2, 3], [1, 2, 3]], partial=True, col_minimum=1)


def test_a_seed_draws_fairly_among_ties_and_repeats():
    random = np.random.default_rng(0)
    cases, controls = random.integers(40, 60, 200), random.integers(40, 60, 4000)
    first, again, other = (match(cases, controls, seed=seed) for seed in (1, 1, 2))
    assert first.cols.tolist() == again.cols.tolist() != other.cols.tolist()
    assert 1700 < first.cols.mean() < 2300
    assert first.total == match(cases, controls).total == 0


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize(
    "names", [["unmatched_cost"], ["min_score"], ["min_score", "unmatched_cost"]]
)
def test_scores_with_a_threshold_mirror_costs(names, integer, engine):
    x, y = np.random.default_rng(0).integers(-9, 9, (2, 30, 3))
    scores = (x @ y.T) * (1 if integer else 1.0)
    options = dict(zip(names, (40, 60), strict=False))
    mirrored = {name.replace("min_score", "max_cost"): -value for name, value in options.items()}
    expected = assign(-scores, **mirrored)
    for problem, solve in (([scores], assign), ([-x, y, "dot"], match)):
        result = solve(*problem, maximize=True, **options)
        gain = result.total - options.get("unmatched_cost", 0) * len(result.rows)
        assert gain == -expected.total - options.get("unmatched_cost", 0) * len(expected.rows)
        assert verify(result, *problem, maximize=True, **options).problems == ()
