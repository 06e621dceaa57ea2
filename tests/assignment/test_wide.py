"""Long vectors, whose exact costs are computed lazily, against SciPy on the whole matrix."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from matchless import match, verify
from matchless.assignment import search
from matchless.assignment.solvers import lazy
from matchless.costs.vectors import VectorCost
from tests.assignment.reference import cost_matrix

D = 513


@pytest.fixture
def outcomes(monkeypatch):
    """Send small problems the lazy way too, and list whether it solved each."""
    solved = []

    def solve(*arguments):
        solution = lazy.solve_lazily(*arguments)
        solved.append(solution is not None)
        return solution

    monkeypatch.setattr(lazy, "_FEWEST_TERMS", 0)
    monkeypatch.setattr(search, "solve_lazily", solve)
    return solved


def check(x, y, metric="sqeuclidean", **options):
    matrix, result = cost_matrix(x, y, metric), match(x, y, metric, **options)
    best = matrix[linear_sum_assignment(matrix, options.get("maximize", False))].sum()
    assert result.optimal
    assert result.total == pytest.approx(best, rel=1e-12, abs=1e-11)
    assert verify(result, x, y, metric, **options)


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("shape", [(130, 130), (90, 170), (170, 90)])
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine", "dot", "cityblock"])
def test_metrics(metric, shape, maximize, outcomes):
    random = np.random.default_rng(0)
    x, y = (random.normal(0.3, 1, (n, D)).astype("f4" if maximize else "f8") for n in shape)
    check(x, y, metric, maximize=maximize)
    assert outcomes == [True]


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("kind", ["copies", "binary", "tails", "offset", "outlier", "repeats"])
def test_awkward_vectors(kind, dense, outcomes, monkeypatch):
    monkeypatch.setattr(search, "_WIDE_ENTRIES", 2**19 * dense)
    monkeypatch.setattr(search, "is_small", lambda n, m: False)
    random = np.random.default_rng(1)
    x, y = random.normal(size=(2, 120, D))
    sides = {
        "copies": (x, x[::-1]),
        "binary": (x > 1, y > 1),
        "tails": (x / np.abs(y[:, :1]), y / np.abs(x[:, :1])),
        "offset": (x + 1e9, y - 1e9),
        "outlier": (x, np.r_[y[1:], 1e12 * y[:1]]),
        "repeats": (x[np.arange(120) // 3], y[np.arange(120) // 2]),
    }
    check(*sides[kind])
    assert outcomes


def test_rows_may_stay_out(outcomes):
    x, y = np.random.default_rng(2).normal(size=(2, 120, D))
    price = np.median(match(x, y).costs)
    gains = np.minimum(cost_matrix(x, y) - price, 0)
    result = match(x, y, unmatched_cost=price)
    assert (result.costs - price).sum() == pytest.approx(gains[linear_sum_assignment(gains)].sum())
    assert verify(result, x, y, unmatched_cost=price)
    assert outcomes == [True, True]


@pytest.mark.parametrize(("apart", "lazily"), [(20, True), (1e4, True), (1e8, False)])
def test_rough_bounds_give_way_to_finer_ones_and_then_to_scans(apart, lazily, outcomes):
    random = np.random.default_rng(3)
    centres = apart * random.normal(size=(2, D))[np.arange(200) % 2]
    check(*(centres + random.normal(size=(2, 200, D))))
    assert outcomes == [lazily]


def test_many_copies_are_merged_instead(outcomes):
    x, y = np.random.default_rng(3).normal(size=(2, 200, D))
    check(x, y[np.arange(200) % 5])
    assert outcomes == [False]


def test_few_costs_are_computed_exactly(outcomes, monkeypatch):
    counts, fill = [], VectorCost._fill
    monkeypatch.setattr(VectorCost, "_fill", lambda *a: counts.append(a[-1].size) or fill(*a))
    assert match(*np.random.default_rng(4).normal(size=(2, 200, D))).optimal
    assert sum(counts) < 10 * 200


def test_time_that_runs_out_keeps_the_first_answer(outcomes, monkeypatch):
    x, y = np.random.default_rng(5).normal(size=(2, 120, D))
    best, first = match(x, y).total, search._search_matrix

    def search_and_expire(network, run):
        solution = first(network, run)
        run.deadline = 0.0
        return solution

    monkeypatch.setattr(search, "_search_matrix", search_and_expire)
    result = match(x, y)
    assert len(result.rows) == 120
    assert result.total - result.gap <= best <= result.total < best * 1.001
