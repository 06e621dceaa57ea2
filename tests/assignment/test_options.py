"""Every option, alone and together, against a linear program."""

import os

import numpy as np
import pytest
from scipy import sparse

from matchless import InfeasibleError, assign, match, verify
from tests.assignment.reference import cost_matrix, linear_program

SEEDS = range(int(os.environ.get("MATCHLESS_SEEDS", "60")))


def draw_options(random, matrix):
    n, m = matrix.shape
    finite = matrix[matrix < np.inf] if (matrix < np.inf).any() else np.zeros(1)
    options = {}
    goal = random.choice(["full", "full", "partial", "unmatched_cost"])
    if goal == "partial":
        options["partial"] = True
    if goal == "unmatched_cost":
        options["unmatched_cost"] = np.quantile(finite, random.random() ** 2).item()
    if random.random() < 0.3:
        ordered = np.unique(finite.round(9))
        options["max_cost"] = ordered[int(random.random() ** 3 * len(ordered))].item() + 1e-7
    for name, size in (("row_capacity", n), ("col_capacity", m)):
        if random.random() < 0.4:
            choices = [
                int(random.integers(1, 4)),
                random.integers(0, 4, size),
                random.geometric(0.1, size),
            ]
            options[name] = choices[random.integers(3)]
    if random.random() < 0.2:
        options["groups"] = (random.integers(3, size=n), random.integers(4, size=m))
    return options


def check(solve, problem, matrix, options, device, **extra):
    """Hold the result against the linear program, the checker and the bound's own formula."""
    implied = {"partial": True} if "calipers" in extra and "unmatched_cost" not in options else {}
    expected = linear_program(matrix, **options | implied)
    if expected is None:
        with pytest.raises(InfeasibleError) as caught:
            solve(*problem, **options, **extra, device=device)
        check_witness(caught.value, matrix, options)
        return
    result = solve(*problem, **options, **extra, device=device)
    objective = result.total - options.get("unmatched_cost", 0) * len(result.rows)
    assert objective == pytest.approx(expected[1], rel=1e-7, abs=1e-7)
    assert expected[0] in (None, len(result.rows))
    assert result.optimal
    assert verify(result, *problem, **options, **extra, device=device).problems == ()

    reduced = 1.0 * matrix - result.row_duals[:, None] - result.col_duals - result.pair_price
    reduced[matrix > options.get("max_cost", np.inf)] = np.inf
    if "groups" in options:
        reduced[options["groups"][0][:, None] != options["groups"][1]] = np.inf
    bound = np.minimum(reduced, 0).sum() + result.pair_price * len(result.rows)
    bound += (options.get("row_capacity", 1) * result.row_duals).sum()
    bound += (options.get("col_capacity", 1) * result.col_duals).sum()
    assert bound == pytest.approx(result.total, rel=1e-7, abs=1e-6)


def check_witness(error, matrix, options):
    places = [
        np.broadcast_to(options.get(name, 1), size)
        for name, size in zip(("row_capacity", "col_capacity"), matrix.shape, strict=True)
    ]
    needy, scarce, allowed = error.rows, error.cols, matrix < np.inf
    if error.side == "columns":
        needy, scarce, allowed, places = scarce, needy, allowed.T, places[::-1]
    offers = np.minimum(allowed[needy].sum(0), places[1])
    assert set(np.flatnonzero(offers)) <= set(scarce)
    assert offers.sum() < places[0][needy].sum()


def draw_shape(random):
    n, m = random.integers(1, random.choice([8, 30, 90]), 2)
    return (n, n) if random.random() < 0.3 else (n, m)


@pytest.mark.parametrize("seed", SEEDS)
def test_matrices(seed, engine, device):
    random = np.random.default_rng(seed)
    shape = draw_shape(random)
    entries = [
        random.normal(size=shape),
        random.integers(-2, 3, shape),
        random.integers(1000, size=shape),
    ][seed % 3]
    allowed = random.random(shape) < random.choice([1, 1, 0.5, 0.1])
    matrix = given = entries if allowed.all() else np.where(allowed, entries, np.inf)
    if seed % 4 == 0:
        given = sparse.coo_array((entries[allowed], np.nonzero(allowed)), shape)
    check(assign, [given], matrix, draw_options(random, matrix), device)


@pytest.mark.parametrize("seed", SEEDS)
def test_vectors(seed, engine, device):
    random = np.random.default_rng(seed)
    d = random.choice([1, 2, 3, 20])
    x, y = (random.normal(size=(size, d)) for size in draw_shape(random))
    metric = random.choice(["sqeuclidean", "euclidean", "cosine", "dot", "cityblock"]).item()
    if seed % 3 == 0 and metric != "cosine":
        x, y = x.round(), y.round()
    matrix, extra = cost_matrix(x, y, metric), {"metric": metric}
    if seed % 4 == 0:
        extra["calipers"] = {0: 1.0}
        matrix[np.abs(x[:, :1] - y[:, 0]) > 1] = np.inf
    if seed % 7 == 0:
        x, y = sparse.csr_array(x), sparse.csr_matrix(y)
    elif seed % 7 == 1:
        extra["metric"] = lambda a, b: cost_matrix(a, b, metric)
    check(match, [x, y], matrix, draw_options(random, matrix), device, **extra)


@pytest.mark.parametrize("seed", SEEDS)
def test_problems_with_coarse_levels_verify(seed, device):
    random = np.random.default_rng(seed)
    d, n = random.choice([1, 2, 3, 8, 24]), random.integers(450, 900)
    x, y = random.normal(size=(n, d)), random.normal(0.5, 1, (random.choice([n, 300, 2000]), d))
    if seed % 3 == 0:
        x, y = x.round(), y.round()
    metric = random.choice(["sqeuclidean", "euclidean", "dot", "cityblock"]).item()
    matrix = cost_matrix(x, y, metric)
    options = draw_options(random, matrix) | {"device": device}
    options |= {} if "unmatched_cost" in options else {"partial": True}
    matched, assigned = match(x, y, metric, **options), assign(matrix, **options)
    assert verify(matched, matrix, pairs=(matched.rows, matched.cols), **options).gap < 1e-6
    assert verify(assigned, matrix, **options).problems == ()
    assert verify(matched, x, y, metric, **options).problems == ()
    assert matched.optimal
    assert assigned.optimal


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partial": True, "unmatched_cost": 1}, "choose one"),
        ({"maximize": True, "max_cost": 1}, "maximize cannot"),
        ({"min_score": 1}, "min_score has a meaning only with maximize"),
        ({"row_capacity": -1}, "row_capacity is -1"),
        ({"col_capacity": [1, 1.5, 1]}, r"col_capacity\[1\] is 1.5"),
        ({"col_capacity": [1, 1]}, "one number or 3 numbers"),
        ({"groups": ([1, 2], [1])}, r"groups\[1\] must have 3 labels"),
        ({"groups": ([1, np.nan], [1, 1, 1])}, r"groups\[0\]\[1\] is missing"),
        ({"calipers": {"age": 1}}, "calipers names the column 'age'"),
        ({"calipers": {0: -1}}, "width must be at least 0"),
        ({"calipers": 3}, "calipers must be"),
        ({"max_cost": np.nan}, "max_cost must be finite"),
        ({"covariance": np.eye(2)}, "only with metric='mahalanobis'"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"time_limit": -1}, "time_limit must be at least 0"),
        ({"device": "tpu"}, "device must be"),
        ({"warm_start": 3}, "warm_start must be an earlier Matching"),
    ],
)
def test_options_without_a_meaning_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        match(np.zeros((2, 2)), np.ones((3, 2)), **options)


@pytest.mark.parametrize("seed", range(12))
def test_copies_are_dealt_out_so_that_no_pair_repeats(seed, device):
    random = np.random.default_rng(seed)
    sides = [random.normal(size=(40, 2)).round(seed % 3), random.integers(2, size=(45, 2))]
    x, y = sides[:: 1 if seed % 2 else -1]
    options = {"row_capacity": 2 + seed % 2, "col_capacity": 3}
    options |= [{}, {"max_cost": 1.5}, {"unmatched_cost": 1.5}][seed // 4]
    check(match, [x, y], cost_matrix(x, y), options, device)


def test_a_row_that_ties_with_staying_out_up_to_rounding(engine):
    for cost, price in np.random.default_rng(0).normal([-50, 0], [10, 1], (40, 2)):
        result = assign([[cost, 9, 9], [cost, 9, 9]], unmatched_cost=price)
        assert (result.total, result.optimal) == (cost, True)


@pytest.mark.parametrize("price", [1e9, 1e18, 1e300])
@pytest.mark.parametrize("integer", [False, True])
def test_a_huge_price_for_staying_out_leaves_small_costs_their_say(price, integer, engine):
    random = np.random.default_rng(0)
    entries = random.integers(1, 100, (60, 50)) if integer else random.random((60, 50))
    cost = sparse.csr_array(entries * (random.random((60, 50)) < 0.04))
    result, most = assign(cost, unmatched_cost=price), assign(cost, partial=True)
    assert (len(result.rows), result.total) == (
        len(most.rows),
        pytest.approx(most.total, rel=1e-13),
    )
    assert result.optimal
    assert verify(result, cost, unmatched_cost=price)
