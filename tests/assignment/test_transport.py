"""``transport`` against a linear programme, and its promises about weights."""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from matchless import InfeasibleError, match, transport, verify, wasserstein_distance
from tests.assignment.reference import cost_matrix, loads_program

SEEDS = range(int(os.environ.get("MATCHLESS_SEEDS", "60")))


def draw_weights(random, size):
    weights = [np.ones(size), random.integers(0, 4, size), random.lognormal(0, 2, size)]
    weights = weights[random.integers(3)] + 1.0 * (np.arange(size) == 0)
    return weights / weights.sum()


def check(problem, matrix, random, device, **options):
    n, m = matrix.shape
    a, b = draw_weights(random, n), draw_weights(random, m)
    goal = random.choice(["all", "all", "most", "mass"])
    if goal != "all":
        b *= random.choice([0.5, 1, 3])
        options |= {"partial": True} if goal == "most" else {"mass": 0.5 * random.random()}
    if random.random() < 0.2:
        options["max_cost"] = float(np.quantile(matrix[matrix < np.inf], 0.8)) + 1e-7
        matrix = np.where(matrix > options["max_cost"], np.inf, matrix)
    if random.random() < 0.2:
        options["groups"] = (random.integers(2, size=n), random.integers(2, size=m))
        matrix = np.where(options["groups"][0][:, None] == options["groups"][1], matrix, np.inf)
    weights = np.r_[a, b]
    expected = loads_program(
        matrix, weights * (goal == "all"), weights, goal, per_pair=None, volume=options.get("mass")
    )
    options |= problem | {"a": a, "b": b, "device": device}
    if expected is None:
        with pytest.raises(InfeasibleError):
            transport(**options)
        return
    # A time limit keeps a small matrix on the general route.
    plan = transport(**options, time_limit=np.inf)
    assert plan.total == pytest.approx(expected[1], rel=1e-6, abs=1e-6)
    assert plan.masses.sum() == pytest.approx(expected[0][0] if expected[0] else 1, abs=1e-7)
    assert plan.optimal
    assert verify(plan, **options).problems == ()
    reduced = matrix - plan.row_duals[:, None] - plan.col_duals - plan.pair_price
    assert reduced.min() > -1e-9
    bound = a @ plan.row_duals + b @ plan.col_duals + plan.pair_price * plan.masses.sum()
    assert bound == pytest.approx(plan.total, abs=1e-9)
    if goal == "all":
        loads = np.r_[plan.to_sparse().sum(1), plan.to_sparse().sum(0)]
        np.testing.assert_allclose(loads, weights, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("seed", SEEDS)
def test_matrices(seed, device):
    random = np.random.default_rng(seed)
    shape = random.integers(1, random.choice([6, 40]), 2)
    entries = random.normal(size=shape) if seed % 2 else random.integers(-2, 3, shape)
    allowed = random.random(shape) < random.choice([1, 1, 0.7])
    allowed[0, 0] = True
    given = (
        entries
        if allowed.all()
        else sparse.coo_array((entries[allowed], np.nonzero(allowed)), shape)
    )
    check({"cost": given}, np.where(allowed, entries, np.inf), random, device)


@pytest.mark.parametrize("seed", range(20))
def test_a_small_matrix_skips_the_general_route_and_gets_its_answer(seed, monkeypatch):
    random = np.random.default_rng(seed)
    n, m = random.integers(1, 40, 2)
    cost = random.normal(size=(n, m)) if seed % 2 else random.integers(-2, 3, (n, m))
    options = {"cost": cost, "a": 3 * draw_weights(random, n), "normalize": True}
    general = transport(**options, time_limit=np.inf)

    monkeypatch.setattr("matchless.assignment.transport.solve", None)
    plan = transport(**options)
    assert plan.total == pytest.approx(general.total, abs=1e-12)
    assert plan.costs.dtype == general.costs.dtype
    assert verify(plan, **options).problems == ()
    with pytest.raises(ValueError, match="add up to"):
        transport(cost=cost, a=options["a"])


@pytest.mark.parametrize("seed", SEEDS)
def test_vectors(seed, device):
    random = np.random.default_rng(seed)
    d, sizes = random.choice([1, 2, 3, 20]), [(30, 30), (300, 12), (9, 300), (270, 60)][seed % 4]
    x, y = (random.normal(shift, 1, (size, d)) for shift, size in zip((0, 1), sizes, strict=True))
    x, y = (x.round(), y.round()) if seed % 3 == 0 else (x, y)
    metric = random.choice(["sqeuclidean", "euclidean", "dot", "cityblock"]).item()
    check({"x": x, "y": y, "metric": metric}, cost_matrix(x, y, metric), random, device)


def test_equal_weights_give_the_matching():
    x, y = np.random.default_rng(0).normal(size=(2, 600, 3))
    plan = transport(x, y)
    assert plan.cols.tolist() == match(x, y).cols.tolist()
    assert (plan.masses == 1 / 600).all()


def test_a_picture_is_at_distance_zero_from_itself():
    grid, weights = np.indices((24, 24)).reshape(2, -1).T, np.random.default_rng(0).random(576)
    plan = transport(grid, grid, weights, weights)
    assert (plan.total, plan.optimal) == (0, True)
    np.testing.assert_array_equal(plan.masses, weights)


@pytest.mark.parametrize("decades", [8, 30, 250])
def test_weights_across_many_decades(decades):
    random = np.random.default_rng(decades)
    x, y = random.random((2, 400, 2))
    a, b = 10.0 ** random.uniform(-decades, 0, (2, 400))
    plan = transport(x, y, a, b, normalize=True)
    assert verify(plan, x, y, a=a, b=b, normalize=True).problems == ()
    for axis, weights in ((1, a), (0, b)):
        np.testing.assert_allclose(
            plan.to_sparse().sum(axis), weights / weights.sum(), rtol=1e-12, atol=1e-16
        )


def test_totals_may_differ_by_the_rounding_of_their_type():
    x, y = np.random.default_rng(0).random((2, 500, 2))
    a, b = (side / side.sum() for side in np.random.default_rng(1).random((2, 500), np.float32))
    assert verify(transport(x, y, a, b), x, y, a=a, b=b)
    groups = [0, 0, 1], [0, 1, 1]
    plan = transport(cost=np.ones((3, 3)), a=[0.1, 0.2, 0.7], b=[0.3, 0.3, 0.4], groups=groups)
    assert (plan.optimal, plan.total) == (True, pytest.approx(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"a": [1, -1]}, "a is -1.0 for row 1"),
        ({"b": [np.nan, 1]}, "b is NaN for column 0"),
        ({"a": [1, 1, 1]}, "one weight for each row, 2 in all"),
        ({"a": [0, 0]}, "adds up to 0"),
        ({"a": [1, 2]}, "add up to 3.0 .* to 1.0. Use normalize=True .* partial=True"),
        ({"mass": 2}, "the smaller side has only 1"),
        ({"cost": np.eye(2)}, "either the two sides"),
        ({"max_cost": 0.5}, "Use partial=True"),
    ],
)
def test_bad_weights_say_what_to_do(options, message):
    with pytest.raises(ValueError, match=message):
        transport([0, 1], [0, 5], **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: {"masses": plan.masses * 1.001}, "of mass, but room for"),
        (lambda plan: {"masses": plan.masses * 0.999, "total": plan.total * 0.999}, "too little"),
        (lambda plan: {"masses": -plan.masses}, "not a positive number"),
        (lambda plan: {"col_duals": plan.col_duals[::-1]}, "leave a gap"),
    ],
)
def test_a_damaged_plan_is_named(change, message):
    x, y = np.random.default_rng(0).random((30, 2)), np.random.default_rng(1).random((41, 2))
    plan = transport(x, y)
    assert message in verify(replace(plan, **change(plan)), x, y).problems[0]


def test_a_warm_start_and_a_time_limit():
    random = np.random.default_rng(0)
    x, y, a = random.random((900, 2)), random.random((700, 2)), random.dirichlet(np.ones(900))
    earlier, x = transport(x, y, a), x + 0.01 * random.normal(size=x.shape)
    best, stopped = transport(x, y, a), transport(x, y, a, time_limit=0)
    assert transport(x, y, a, warm_start=earlier).total == pytest.approx(best.total, rel=1e-12)
    assert (stopped.optimal, "time limit" in stopped.reason) == (False, True)
    assert stopped.total - stopped.gap <= best.total < stopped.total
    np.testing.assert_allclose(stopped.to_sparse().sum(1), a)


def test_wasserstein_distance_can_skip_a_point_that_lacks_a_value():
    assert wasserstein_distance([0, np.nan, 1, 3], [5, 6, 8], [1, 5, 1, 1], missing="skip") == 5


def test_the_arguments_of_emd_get_a_pointer_to_cost():
    with pytest.raises(ValueError, match=r"transport\(cost=M"):
        transport([0.5, 0.5], [0.5, 0.5], np.eye(2))


@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_wasserstein_distance(p):
    random = np.random.default_rng(0)
    x, y, a, b = (
        random.random((20, 2)),
        random.random((25, 2)),
        random.random(20),
        random.random(25),
    )
    weights = np.r_[a / a.sum(), b / b.sum()]
    for d in (1, 2):
        costs = cost_matrix(x[:, :d], y[:, :d], "euclidean") ** p
        expected = loads_program(costs, weights, weights, "all", per_pair=None)[1] ** (1 / p)
        assert wasserstein_distance(x[:, :d], y[:, :d], a, b, p) == pytest.approx(
            expected, rel=1e-4
        )
    expected = stats.wasserstein_distance(x[:, 0], y[:, 0], a, b)
    assert wasserstein_distance(x[:, 0], y[:, 0], a, b) == pytest.approx(expected, rel=1e-13)
