"""Many rows with few columns, against a linear programme and against the simplex."""

from types import SimpleNamespace

import numpy as np
import pytest

from matchless import InfeasibleError, assign, match, transport, verify
from matchless.assignment.network import Flow, Network, Side
from matchless.assignment.solvers import few_columns
from matchless.assignment.solvers.column_graph import balance
from matchless.assignment.solvers.shortlists import Arcs
from matchless.runtime.run import Run
from tests.assignment.reference import cost_matrix
from tests.assignment.test_loads import SEEDS, check


def draw_points(random, n, m):
    d = random.choice([2, 3, 20])
    towns = random.normal(size=(4, d)) * random.choice([0, 10])
    x, y = (towns[random.integers(4, size=k)] + random.normal(size=(k, d)) for k in (n, m))
    metric = random.choice(["sqeuclidean", "euclidean", "dot", "cityblock"]).item()
    return (x.round(), y.round(), metric) if random.random() < 0.3 else (x, y, metric)


def draw_limits(random, matrix):
    n, m = matrix.shape
    partners = random.choice([1, 1, 2, 3])
    most = random.multinomial(
        int(partners * n * random.choice([0.7, 1, 1, 1.5])), np.full(m, 1 / m)
    )
    options = {"col_capacity": most, random.choice(["row_capacity", "ratio"]).item(): partners}
    if random.random() < 0.4:
        options["col_minimum"] = (most * 0.6 * random.random(m)).astype(int)
    for name in ("max_cost",) if "ratio" in options else ("max_cost", "unmatched_cost"):
        if random.random() < 0.25:
            options[name] = float(np.quantile(matrix, random.uniform(0.2, 0.9))) + 1e-7
    return options


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_against_a_programme(seed):
    random = np.random.default_rng(seed)
    m = random.integers(2, 12)
    problem = draw_points(random, m * random.integers(17, 30), m)
    matrix = cost_matrix(*problem)
    if seed % 3:
        check(match, problem, matrix, draw_limits(random, matrix))
    else:
        matrix = matrix.round().astype(int)
        check(assign, [matrix], matrix, draw_limits(random, matrix))


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_larger_problems_cold_and_warm_against_the_simplex(seed, monkeypatch):
    random = np.random.default_rng(seed)
    x, y, metric = draw_points(random, 2000, 40)
    options = draw_limits(random, cost_matrix(x[:50], y, metric).repeat(40, 0))
    moved = y + random.normal(size=y.shape) * random.choice([0.01, 1])
    a, b = (weights / weights.sum() for weights in (random.lognormal(size=k) for k in (2000, 40)))

    def totals():
        plan = transport(x, y, a, b, metric)
        assert verify(plan, x, y, metric, a=a, b=b)
        try:
            cold = match(x, y, metric, **options)
            warm = match(x, moved, metric, warm_start=cold, **options)
        except InfeasibleError:
            return [plan.total]
        assert verify(cold, x, y, metric, **options)
        assert verify(warm, x, moved, metric, **options)
        charge = options.get("unmatched_cost", 0)
        return [plan.total, *(result.total - charge * len(result.rows) for result in (cold, warm))]

    ours = totals()
    monkeypatch.setattr(few_columns, "_MOST_COLUMNS", 0)
    assert ours == pytest.approx(totals(), rel=1e-10)


@pytest.mark.parametrize(("radius", "rise", "left"), [(8.0, 3, 0), (2.0, 2, 1)])
def test_a_price_rises_until_enough_rows_leave_or_the_radius_is_reached(radius, rise, left):
    costs = np.array([[0.0, 1], [0, 3], [0, 5], [0, 7]])
    cols = np.tile(np.int32([0, 1]), 4)
    lists = Arcs(np.arange(0, 8, 2), np.full(4, 2, np.int32), cols, costs.ravel())
    sides = (Side.optional(np.full(k, 4 // k)).filled() for k in (4, 2))
    outcome = balance(
        Network(SimpleNamespace(shape=(4, 2)), *sides),
        lists,
        np.zeros(2),
        radius,
        Flow.none(),
        Run(),
    )
    assert outcome.rises.tolist() == [rise, 0, 0]
    assert outcome.excess.tolist() == [left, -left, 0]
    assert outcome.flow.cols.tolist() == [1, 1 - left, 0, 0]
