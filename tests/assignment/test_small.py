"""The short way for small assignments, against the general route and the checker."""

import numpy as np
import pytest

from matchless import assign, assign_batch, match, verify
from matchless.assignment.small import matching
from matchless.assignment.small.matching import assign_small, match_small, rules_of

DRAWS = 60
FIELDS = "rows cols costs unmatched_rows unmatched_cols row_duals col_duals cover_rows cover_cols"
ORDINARY = ["uniform", "ties", "integers", "negative", "offset", "sparse"]
AWKWARD = ["decades", "stand-ins", "large rows", "large columns", "wide integers", "zeros"]


def draw(kind, random):
    n, m = shape = tuple(random.integers(0 if kind == "ties" else 1, 14, 2))
    unit, some = random.random(shape), random.random(shape) < random.random()
    return {
        "uniform": unit * 10.0 ** random.integers(-30, 30),
        "ties": np.round(3 * unit) / 10,
        "integers": (unit * 50).astype(int) - random.choice([0, 20, 2**40]),
        "negative": unit - random.random(),
        "offset": unit + random.choice([3, -1e9, 1e12]),
        "sparse": np.where(some, np.inf, unit),
        "decades": 10 ** (30 * unit - 15) * np.where(some, 1, random.choice([1, -1])),
        "stand-ins": np.where(some, random.choice([1e6, 1e9, 1e18, -1e12]), unit),
        "large rows": unit * 10.0 ** random.choice([0, 5, 14], (n, 1)),
        "large columns": unit + 10.0 ** random.choice([0, 7, 14], m),
        "wide integers": (unit * 9).astype(int) + some * 2 ** random.choice([45, 52, 55]),
        "zeros": np.where(some, 0, 10 ** (-20 * unit) * random.choice([1, -1])),
    }[kind]


def draw_options(cost, random):
    finite = cost[np.isfinite(cost)]
    limit, price = (random.choice(finite).item() if finite.size else 1 for _ in range(2))
    options = [
        {},
        {"partial": True},
        {"max_cost": limit},
        {"unmatched_cost": price},
        {"unmatched_cost": price + 0.3, "max_cost": limit},
    ][random.integers(5)]
    if random.random() < 0.3:
        flipped = {"min_score" if k == "max_cost" else k: -v for k, v in options.items()}
        return -cost, flipped | {"maximize": True, "partial": "partial" in options}
    return cost, options


@pytest.mark.parametrize("kind", ORDINARY + AWKWARD)
def test_whatever_is_called_optimal_passes_the_checker(kind):
    random, proved = np.random.default_rng(len(kind)), 0
    for _ in range(DRAWS):
        cost, options = draw_options(draw(kind, random), random)
        if result := assign_small(cost, rules_of(**options)):
            check = verify(result, cost, **options)
            assert check, (check.problems, cost.tolist(), options)
            proved += 1
    assert proved >= DRAWS * (0.8 if kind in ORDINARY else 0.1)


@pytest.mark.parametrize("kind", ["uniform", "integers", "offset"])
def test_the_result_is_that_of_the_general_route_and_of_a_batch(kind, monkeypatch):
    random = np.random.default_rng(0)
    cases = [draw_options(draw(kind, random), random) for _ in range(30)]
    results = [assign(cost, **options) for cost, options in cases]
    monkeypatch.setattr(matching, "is_small", lambda n, m: False)
    for (cost, options), result in zip(cases, results, strict=True):
        general, batched = assign(cost, **options), assign_batch([cost], **options)[0]
        assert type(result.total) is type(general.total)
        if "unmatched_cost" not in options:  # A pair that costs just that may be made or not.
            assert result.total == pytest.approx(general.total, rel=1e-14)
        for name in FIELDS.split():
            assert getattr(result, name).dtype == getattr(general, name).dtype
            assert np.array_equal(getattr(result, name), getattr(batched, name))


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cityblock", "dot", "cosine"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_vectors_have_the_checkers_costs_to_the_bit(metric, dtype):
    random = np.random.default_rng(0)
    for d in (2, 19):
        x, y = (random.uniform(1, 90, (n, d)).astype(dtype) for n in (9, 12))
        limit = float(np.median(match(x, y, metric).costs))
        result = match_small(x, y, metric, rules_of(max_cost=limit))
        assert verify(result, x, y, metric, max_cost=limit)
        assert result.costs.max() <= limit


@pytest.mark.parametrize("price", [0.3, 1e9 + 0.3, 1e17])
def test_a_huge_price_beside_a_single_allowed_pair_is_still_proved(price):
    x, y = np.array([[0.0]]), np.array([[0.47]])
    assert verify(match(x, y, unmatched_cost=price), x, y, unmatched_cost=price)
    options = {"unmatched_cost": price, "max_cost": 0.5}
    assert verify(assign([[0.22, 0.9]], **options), [[0.22, 0.9]], **options)


def test_lists_views_and_frames_without_members_take_the_short_way():
    cost = np.random.default_rng(0).random((6, 8))
    cost.flags.writeable = False
    for given in (cost, cost.tolist(), cost.T, cost[::2], cost.astype(">f4"), cost > 0.5, cost[:0]):
        assert verify(assign_small(given, rules_of()), given)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"threads": 0}, "threads"),
        ({"device": "tpu"}, "device"),
        ({"max_cost": [1]}, "max_cost must be a number"),
        ({"max_cost": True}, "max_cost must be a number"),
        ({"min_score": 1}, "min_score"),
    ],
)
def test_bad_options_are_refused_as_on_a_large_problem(arguments, message):
    assign(np.eye(3), max_cost=1)
    with pytest.raises(ValueError, match=message):
        assign(np.eye(3), **arguments)
    with pytest.raises(ValueError, match=message):
        match(np.eye(3), np.eye(3), **arguments)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_bad_coordinate_is_not_taken_for_a_forbidden_pair(value):
    with pytest.raises(ValueError, match=r"y\[1, 0\]"):
        match(np.zeros((1, 1)), np.array([[1.0], [value]]), max_cost=5)
