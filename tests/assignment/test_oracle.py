"""Problems large enough for the multiscale, auction and tree paths, against SciPy and HiGHS."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import maximum_bipartite_matching

from matchless import InfeasibleError, assign, match, transport, verify
from tests.assignment.reference import cost_matrix, loads_program
from tests.assignment.seeds import seeds

METRICS = ["sqeuclidean", "euclidean", "cityblock", "cosine", "dot", "mahalanobis"]
SHAPES = ["normal", "shifted", "clusters", "grid", "copies", "coded"]
ONE_TO_ONE = ["plain", "maximize", "limit", "price", "groups", "small groups", "calipers"]
KINDS = [*ONE_TO_ONE, "row capacity", "col capacity", "minimums", "transport", "mass"]
CODE = 99_999_999


def draw_sides(random, shape, n, m, d):
    points = random.normal(size=(n + m, d))
    if shape == "shifted":
        points[:n] += 1
    elif shape == "clusters":
        points = points / 20 + random.normal(size=(7, d))[random.integers(7, size=n + m)]
    elif shape == "grid":
        points = random.integers(1, 3 + 30 // d, (n + m, d)).astype(float)
    elif shape == "copies":
        points = points[random.integers(random.choice([20, n]), size=n + m)]
    elif shape == "coded":
        points[random.random(n + m) < 0.01, 0] = CODE
    return points[:n], points[n:]


def draw(seed, longest):
    """Return a generator, two sides, a metric, and their matrix."""
    random = np.random.default_rng(seed)
    n, m = np.exp(random.uniform(np.log(300), np.log(longest), 2)).astype(int)
    d, shape = random.choice([1, 2, 3, 8, 40]), random.choice(SHAPES)
    metric = str(random.choice(METRICS[:3] if shape == "coded" else METRICS[: 5 + (d < 9)]))
    x, y = draw_sides(random, shape, n, n if random.random() < 0.3 else m, d)
    return random, x, y, metric, cost_matrix(x, y, metric)


def threshold(matrix, share):
    """Return a cost above this share of the pairs, and well clear of every pair's own."""
    costs = np.sort(matrix, None)[int(share * matrix.size) :]
    gaps = np.flatnonzero(np.diff(costs) > 1e-7 * (1 + np.abs(costs[1:])))
    return costs[gaps[0] : gaps[0] + 2].mean() if len(gaps) else costs[-1] + 1


def cheapest(matrix, count=None):
    """Return the costs of the cheapest ``count`` pairs, by default as many as there can be."""
    matrix = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    if count is None:
        count = (maximum_bipartite_matching(sparse.csr_array(matrix < np.inf)) >= 0).sum()
    spare = np.full((len(matrix), len(matrix) - count), min(matrix.min(), 0) - 1)
    rows, cols = linear_sum_assignment(np.c_[matrix, spare])
    return matrix[rows[cols < matrix.shape[1]], cols[cols < matrix.shape[1]]]


def pose(kind, random, x, y, matrix):
    """Return the options of a problem, and the cost of each unit of its optimum."""
    n, m = matrix.shape
    a, b = random.integers(4, size=n), random.integers(4, size=m)
    if kind == "plain":
        return {}, cheapest(matrix)
    if kind == "maximize":
        return {"maximize": True}, -cheapest(-matrix)
    if kind == "limit":
        limit = threshold(matrix, random.choice([0.002, 0.02, 0.3]))
        return {"max_cost": limit}, cheapest(np.where(matrix <= limit, matrix, np.inf))
    if kind == "price":
        price = threshold(matrix, random.choice([0.002, 0.02, 0.3]))
        costs = cheapest(np.minimum(matrix, price))
        return {"unmatched_cost": price}, costs[costs < price]
    if "groups" in kind:
        labels = [random.integers(3 if kind == "groups" else 60, size=size) for size in (n, m)]
        return {"groups": labels}, cheapest(
            np.where(labels[0][:, None] == labels[1], matrix, np.inf)
        )
    if kind == "calipers":
        apart = np.abs(x[:, -1, None] - y[:, -1])
        width = threshold(apart, random.choice([0.01, 0.2]))
        options = {"calipers": {x.shape[1] - 1: width}}
        return options, cheapest(np.where(apart <= width, matrix, np.inf))
    if kind == "row capacity":
        return {"row_capacity": a}, cheapest(matrix.repeat(a, 0))
    if kind == "col capacity":
        return {"col_capacity": b}, cheapest(matrix.repeat(b, 1))
    if kind == "minimums":  # Extra rows take the places that may stay empty.
        least, most = 1 * (random.random(m) < n / m / 2), np.full(m, n // m + 1)
        places = np.c_[matrix.repeat(least, 1), matrix.repeat(most - least, 1)]
        extra = np.where(np.arange(most.sum()) < least.sum(), np.inf, 0)
        costs = cheapest(np.r_[places, np.tile(extra, (most.sum() - n, 1))], most.sum())
        return {"col_minimum": least, "col_capacity": most}, costs[:n]
    if kind == "mass":
        mass = int(random.uniform(0.5, 1) * min(a.sum(), b.sum()))
        return {"a": a, "b": b, "mass": mass}, cheapest(matrix.repeat(a, 0).repeat(b, 1), mass)
    lighter = a if a.sum() < b.sum() else b
    np.add.at(lighter, random.integers(len(lighter), size=abs(a.sum() - b.sum())), 1)
    return {"a": a, "b": b}, cheapest(matrix.repeat(a, 0).repeat(b, 1))


@pytest.mark.parametrize("seed", seeds(3 * len(KINDS)))
def test_against_scipy_on_the_expanded_matrix(seed):
    kind = KINDS[seed % len(KINDS)]
    random, x, y, metric, matrix = draw(seed, 1500 if kind in ONE_TO_ONE else 600)
    options, expected = pose(kind, random, x, y, matrix)
    given = kind != "calipers" and random.random() < 0.3
    problem = {"cost": matrix} if given else {"x": x, "y": y, "metric": metric}
    solve = transport if "a" in options else assign if given else match
    result = solve(**problem, **options)
    amounts, costs = getattr(result, "masses", np.ones(len(result.rows))), result.costs
    np.testing.assert_allclose(costs, matrix[result.rows, result.cols], 1e-10, 1e-10)
    assert amounts.sum() == len(expected)
    assert result.total == pytest.approx(expected.sum(), 1e-11, 1e-8)
    # A total with a code in it says nothing about the small pairs, so they are solved again alone.
    small = (result.rows, result.cols)
    if kind in ("plain", "limit", "price") and costs.max(initial=0) > CODE / 2:
        part = matrix[np.ix_(*(ends[costs < CODE / 2] for ends in small))]
        assert part.trace() == pytest.approx(cheapest(part).sum(), 1e-11)
    assert result.optimal or (kind == "mass" and costs.max() > CODE / 2)
    assert bool(verify(result, **problem, **options)) == result.optimal


@pytest.mark.parametrize("seed", seeds(6))
def test_capacities_on_both_sides_against_a_linear_programme(seed):
    random, x, y, metric, matrix = draw([seed, 1], 500)
    (n, m), limit = matrix.shape, threshold(matrix, 0.02)
    if (matrix <= limit).mean() > 0.1:  # Ties allow too many pairs for the programme to be quick.
        x, y = x + random.normal(size=x.shape), y + random.normal(size=y.shape)
        metric, matrix = "euclidean", cost_matrix(x, y, "euclidean")
        limit = threshold(matrix, 0.02)
    most, ratio = random.integers(1, 4, n + m), [3, None, None][seed % 3]
    degrees = np.r_[(matrix <= limit).sum(1), (matrix <= limit).sum(0)]
    least = (degrees > 5) * (random.random(n + m) < 0.1 * (seed % 2))
    options = {"max_cost": limit, "row_minimum": least[:n], "col_minimum": least[n:]}
    options |= {"ratio" if ratio else "row_capacity": most[:n], "col_capacity": most[n:]}
    price, goal = 0, "most"
    if seed % 3 == 2:
        price = options["unmatched_cost"] = threshold(matrix, 0.01)
        goal = "price"
    allowed = np.where(matrix <= limit, matrix, np.inf)
    expected = loads_program(allowed, 1 * least, most, goal, ratio, price)
    if expected is None:
        with pytest.raises(InfeasibleError):
            match(x, y, metric, **options)
        return
    result = match(x, y, metric, **options)
    loads = np.bincount(result.rows, minlength=n)
    counts = [(loads > r).sum() for r in range(3)] if ratio else [loads.sum()] * (goal == "most")
    assert counts == pytest.approx(expected[0])
    assert result.total - price * loads.sum() == pytest.approx(expected[1], 1e-7, 1e-5)
    assert result.optimal
    assert verify(result, x, y, metric, **options)
