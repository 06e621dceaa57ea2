"""``match``, ``assign``, ``transport`` and ``verify`` on frames."""

import itertools

import numpy as np
import pytest

import matchless
from matchless.runtime.errors import InputError

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")


def people(count, seed, gaps=0.0):
    random = np.random.default_rng(seed)
    columns = {
        "age": random.normal(50, 10, count),
        "area": random.choice(["east", "north", "west"], count),
        "sex": random.choice(["f", "m"], count),
        "seen": np.datetime64("2021-01-01") + random.integers(90, size=count),
    }
    frame = pd.DataFrame(columns, index=[f"p{seed}-{row}" for row in range(count)])
    return frame.mask(random.random(frame.shape) < gaps)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, lambda f: pl.from_pandas(f).lazy()])
def test_frames_give_the_optimum_of_the_matrix_that_they_describe(kind):
    x, y = people(20, 0), people(50, 1)
    a, b = (
        {name: side[name].to_numpy()[axis] for name in side}
        for side, axis in ((x, np.s_[:, None]), (y, np.s_[:]))
    )
    cost = (a["age"] - b["age"]) ** 2 + (a["area"] != b["area"])
    days = (b["seen"] - a["seen"]) / np.timedelta64(1, "D")
    cost[(a["sex"] != b["sex"]) | (days < 0) | (days > 30)] = np.inf
    sides = kind(x), kind(y.iloc[:, ::-1])
    options = {"exclude": "seen", "groups": ["sex"], "calipers": {"seen": (0, 30)}}
    result = matchless.match(*sides, **options)
    assert result.total == pytest.approx(matchless.assign(cost, partial=True).total)
    assert matchless.verify(result, *sides, **options)
    assert list(result.to_frame(*sides)["age_right"]) == list(y["age"].iloc[result.cols])


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True, "row_minimum": 1},
        {"metric": "mahalanobis", "ratio": 2},
        {"groups": "sex", "calipers": {"age": "0.5sd"}, "row_capacity": 2},
    ],
)
def test_skipping_rows_is_dropping_them(options):
    x, y = people(25, 2, 0.05), people(60, 3, 0.05)
    with pytest.raises(InputError, match=r"x, row \d+ \(index 'p2-\d+'\), column '\w+': no value"):
        matchless.match(x, y, **options)
    result = matchless.match(x, y, missing="skip", **options)
    dropped = matchless.match(x.dropna(), y.dropna(), **options)
    assert (result.total, len(result.rows)) == pytest.approx((dropped.total, len(dropped.rows)))
    assert result.skipped_rows.tolist() == np.flatnonzero(x.isna().any(axis=1)).tolist()
    assert matchless.verify(result, x, y, missing="skip", **options)
    pd.testing.assert_frame_equal(result.balance(x, y), dropped.balance(x.dropna(), y.dropna()))


def test_plain_arrays_skip_nan_and_rows_without_a_direction():
    x, y = [[1, 0], [0, 0], [np.nan, 1]], [[0, 1], [2, 0]]
    result = matchless.match(x, y, "cosine", missing="skip")
    assert (result.rows.tolist(), result.skipped_rows.tolist()) == ([0], [1, 2])
    assert matchless.transport(x, y, missing="skip").masses.sum() == pytest.approx(1)


def test_a_ratio_for_each_row_serves_in_rounds():
    random = np.random.default_rng(0)
    for _ in range(15):
        cost = np.where(random.random((3, 5)) < 0.5, np.inf, random.random((3, 5)))
        ratio = random.integers(4, size=3)

        def merit(rows, cols, cost=cost):
            loads = np.bincount(rows, minlength=3)
            return [-(loads >= k).sum() for k in (1, 2, 3)], cost[rows, cols].sum().round(9)

        owners = np.array(list(itertools.product(range(-1, 3), repeat=5)))
        choices = [(some[some >= 0], np.flatnonzero(some >= 0)) for some in owners]
        best = min(
            merit(*pairs)
            for pairs in choices
            if np.isfinite(cost[pairs]).all()
            and (np.bincount(pairs[0], minlength=3) <= ratio).all()
        )
        result = matchless.assign(cost, ratio=ratio)
        assert merit(result.rows, result.cols) == best
        assert matchless.verify(result, cost, ratio=ratio)


def test_labels_capacities_and_covariances_go_by_name():
    left = pl.DataFrame({"male": [1, 0], "smoker": [0, 1]})
    groups = left, left.select("smoker", "male")
    assert matchless.match([50, 51], [51, 50], groups=groups).cols.tolist() == [0, 1]
    days = np.array(["2021-03-01", "2021-04-01"], "M8[D]")
    for groups in (days.astype("M8[ns]"), days[::-1]), ([10, 20], ["20", "10"]):
        assert matchless.match([1, 2], [1, 2], groups=groups).cols.tolist() == [1, 0]

    cost = pd.DataFrame([[1, 2], [1, 5]], ["ann", "bob"], ["x", "y"])
    for beds in pd.Series({"y": 0, "x": 2}), {"y": 0, "x": 2}:
        pairs = matchless.assign(cost, col_capacity=beds).to_frame(cost)
        assert pairs.to_numpy().tolist() == [["ann", "x", 1], ["bob", "x", 1]]

    x, y = pd.DataFrame([[1, 5]]), pd.DataFrame([[5, 1]], columns=[1, 0])
    assert matchless.match(x, y, calipers={0: 0}).costs.tolist() == [0]

    x, y = {"age": [0], "pay": [0]}, {"age": [3, 0], "pay": [0, 5]}
    covariance = pd.DataFrame([[100, 0], [0, 1]], ["pay", "age"], ["pay", "age"])
    assert matchless.match(x, y, "mahalanobis", covariance=covariance).total == pytest.approx(0.5)


def test_places_are_measured_on_the_globe_and_weights_come_from_columns():
    van = pd.DataFrame({"lon": [-21.9], "lat": [64.1], "supply": [3]})
    stops = pd.DataFrame({"lat": [64.1, 64.25], "lon": [-21.7, -21.9], "demand": [1, 2]})
    plan = matchless.transport(van, stops, a="supply", b="demand").to_frame(van, stops)
    assert plan[["mass", "cost"]].round(1).to_numpy().tolist() == [[1, 9.7], [2, 16.7]]
    assert matchless.match(van, stops, columns="lat,lon").cols.tolist() == [0]
    assert matchless.match(van, stops, "euclidean", columns="lat,lon").cols.tolist() == [1]


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ({"a": [1], "b": [1]}, {"a": [1], "c": [1]}, "only x has 'b', and only y has 'c'"),
        ({"id": [1], "a": [1]}, None, "'id' looks like an id"),
        ({"who": ["a", "b"], "a": [1, 2]}, {"who": ["c"], "a": [1]}, "'who' looks like an id"),
        ({"lat": [1], "lon": [1], "age": [1]}, None, "are degrees"),
        ({"a": ["2021-03-01"]}, {"a": [5]}, "is a date, but .* is a number"),
        ({"mass": [1], "a": [1]}, None, "could be the weights or a coordinate"),
    ],
)
def test_an_open_question_is_asked(x, y, cause):
    with pytest.raises(InputError, match=cause):
        matchless.transport(x, y or x)
