"""The kinds of input on which other assignment solvers have hung, crashed or been wrong."""

import itertools
import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import matchless
from matchless import InfeasibleError, assign, assign_batch, match, verify

INF = np.inf
SMALL = np.array([[5, 2, 4], [3, 1, 6], [4, 3, 3]])
LARGE = 420  # Past the size at which a dense matrix goes to the shortlist solver.


def as_sparse(cost):
    """Store every entry but +inf, zeros included."""
    rows, cols = np.nonzero(cost != INF)
    return sparse.csr_array((cost[rows, cols], (rows, cols)), shape=cost.shape)


def pairs(result):
    return result.rows, result.cols


SOLVERS = {
    "dense": lambda cost: pairs(assign(cost)),
    "sparse": lambda cost: pairs(assign(as_sparse(cost))),
    "scipy-style": lambda cost: matchless.linear_sum_assignment(cost),
    "batch": lambda cost: pairs(assign_batch([cost])[0]),
}
WITH_OPTIONS = {
    "dense": lambda cost, **options: assign(cost, **options),
    "sparse": lambda cost, **options: assign(as_sparse(cost), **options),
    "batch": lambda cost, **options: assign_batch([cost], **options)[0],
}


@pytest.fixture(params=SOLVERS)
def solve(request):
    return SOLVERS[request.param]


@pytest.fixture(params=WITH_OPTIONS)
def solve_with(request):
    return WITH_OPTIONS[request.param]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def exact_total(cost, rows, cols):
    assert len(set(rows)) == len(set(cols)) == len(rows) == min(cost.shape)
    return sum(Fraction(value) for value in cost[rows, cols].tolist())


def enumerated_optimum(cost):
    cost = cost if cost.shape[0] <= cost.shape[1] else cost.T
    rows = np.arange(len(cost))
    choices = (list(c) for c in itertools.permutations(range(cost.shape[1]), len(cost)))
    return min(exact_total(cost, rows, c) for c in choices if (cost[rows, c] < INF).all())


def assert_as_good_as_scipy(cost, rows, cols):
    best = cost[linear_sum_assignment(cost)].sum()
    assert float(exact_total(cost, rows, cols)) == pytest.approx(best, rel=1e-12, abs=0)


def assert_names_a_shortage(error, cost):
    needy, scarce = (error.rows, error.cols) if error.side == "rows" else (error.cols, error.rows)
    allowed = np.isfinite(cost if error.side == "rows" else cost.T)
    assert len(needy) > len(scarce)
    assert set(np.flatnonzero(allowed[needy].any(0))) <= set(scarce)


# Infeasible and invalid input


@pytest.mark.parametrize(
    ("cost", "needy"),
    [
        ([[3, INF, 1], [INF, INF, INF], [2, 5, INF]], [1]),
        ([[2, INF, INF], [5, INF, INF], [1, 3, 4]], [0, 1]),
        ([[3, INF, INF], [7, INF, INF]], [0, 1]),
    ],
)
def test_infeasible_rows_are_named(cost, needy, solve):
    with pytest.raises(InfeasibleError) as caught:
        solve(np.array(cost))
    assert caught.value.rows.tolist() == needy


@pytest.mark.parametrize("shape", [(9, 9), (9, 14), (14, 9), (LARGE, LARGE), (LARGE + 30, LARGE)])
def test_a_hidden_shortage_is_found(shape, solve, random):
    for crowd in (1, min(shape) // 2):
        cost = random.random(shape)
        (cost if shape[0] <= shape[1] else cost.T)[:crowd, crowd - 1 :] = INF
        cost = cost[random.permutation(shape[0])][:, random.permutation(shape[1])]
        with pytest.raises(InfeasibleError) as caught:
            solve(cost)
        assert_names_a_shortage(caught.value, cost)


def test_the_largest_matching_is_there_on_request(solve_with, random):
    result = solve_with(np.array([[3, INF, INF], [7, INF, INF]]), partial=True)
    assert (result.rows.tolist(), result.cols.tolist(), result.total) == ([0], [0], 3)
    for n, m in [(12, 9), (9, 12), (LARGE, LARGE)]:
        cost = np.where(random.random((n, m)) < 1.5 / m, random.random((n, m)), INF)
        gains = np.minimum(cost - 1000, 0)
        result = solve_with(cost, partial=True)
        best = gains[linear_sum_assignment(gains)].sum()
        assert result.total - 1000 * len(result.rows) == pytest.approx(best, abs=1e-6)
        assert verify(result, cost, partial=True)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-INF, "-inf")])
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (LARGE, LARGE), (LARGE + 5, LARGE)])
def test_one_bad_entry_is_located(value, word, shape, solve, random):
    for dtype in (np.float32, np.float64):
        cost = random.random(shape).astype(dtype)
        cost[shape[0] - 1, 1] = value
        with pytest.raises(ValueError, match=rf"{shape[0] - 1}, 1.*{word}"):
            solve(cost)


def test_nothing_but_nan_is_refused(solve):
    with pytest.raises(ValueError, match="NaN"):
        solve(np.full((3, 3), np.nan))


def test_a_zero_vector_has_no_cosine():
    with pytest.raises(ValueError, match="row 1 of y is a zero vector"):
        match([[1, 2], [3, 1]], [[1, 1], [0, 0]], "cosine")


# Shapes


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0)])
def test_empty_input_has_no_pairs(shape, solve):
    assert [len(side) for side in solve(np.empty(shape))] == [0, 0]
    assert match(np.ones((shape[0], 2)), np.ones((shape[1], 2))).total == 0


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (1, 6), (6, 1), (LARGE, LARGE + 1)])
@pytest.mark.parametrize("value", [0, 5])
def test_constant_matrices(shape, value, solve):
    cost = np.full(shape, float(value))
    assert exact_total(cost, *solve(cost)) == value * min(shape)


def test_rectangles_with_and_without_forbidden_pairs(solve, random):
    assert solve(np.array([[INF, 9, 5], [6, INF, 4]]))[1].tolist() == [2, 0]
    assert np.array_equal(solve(np.array([[7, 3], [1, 9], [4, 2]])), [[1, 2], [0, 1]])
    for shape in [(5, 8), (8, 5), (LARGE, LARGE + 3), (2 * LARGE, LARGE)]:
        cost = np.where(random.random(shape) < 0.6, INF, random.normal(size=shape))
        np.fill_diagonal(cost, 4)
        assert_as_good_as_scipy(cost, *solve(cost))


def test_pairs_are_rows_and_columns_sorted_by_row(solve):
    rows, cols = solve(np.array([[9, 1, 9], [9, 9, 1], [1, 9, 9]]))
    assert (rows.tolist(), cols.tolist()) == ([0, 1, 2], [1, 2, 0])


def test_a_stored_zero_is_a_cost(random):
    for cost in np.array([[[0, 2], [3, 0]], [[0, 2], [INF, 0]]]):
        for form in ("csr", "csc", "coo"):
            assert assign(as_sparse(cost).asformat(form)).cols.tolist() == [0, 1]
    cost = random.choice([0, 1, 2, INF], (LARGE, LARGE), p=[0.003, 0.01, 0.03, 0.957])
    assert_as_good_as_scipy(cost, *pairs(assign(as_sparse(cost))))


# Magnitudes


@pytest.mark.parametrize("scale", [1e-60, 1e-20, 1e-12, 1e7, 1e60])
def test_scale_changes_no_pair(scale, solve, random):
    assert solve(SMALL * scale)[1].tolist() == [1, 0, 2]
    for n in (10, LARGE):
        cost = random.random((n, n))
        assert np.array_equal(solve(cost * scale), linear_sum_assignment(cost))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("width", [2, 20])
def test_scale_changes_no_pair_of_points(scale, width, random):
    x, y = random.random((2, LARGE, width))
    expected = linear_sum_assignment(cdist(x, y, "sqeuclidean"))
    assert np.array_equal(pairs(match(x * scale, y * scale)), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [3, 30, LARGE])
def test_a_row_of_the_largest_float_leaves_the_others_optimal(dtype, n, solve, random):
    others = (SMALL[:2] if n == 3 else random.random((n - 1, n))).astype(dtype)
    for place in (0, n - 1):
        _, cols = solve(np.insert(others, place, np.finfo(dtype).max, axis=0))
        assert_as_good_as_scipy(others.astype(float), np.arange(n - 1), np.delete(cols, place))


@pytest.mark.parametrize("n", [30, LARGE])
def test_a_stand_in_that_need_not_be_paid_acts_like_infinity(n, solve, random):
    cost = np.where(random.random((n, n)) < 0.7, INF, random.random((n, n)))
    for stand_in in (1e6, 3.4e38, np.finfo(float).max):
        assert_as_good_as_scipy(cost, *solve(np.minimum(cost, stand_in)))


@pytest.mark.parametrize("offset", [2**53, 2**60, -(2**62)])
def test_large_integers_are_exact(offset, solve, random):
    assert solve(SMALL + offset)[1].tolist() == [1, 0, 2]
    for shape in [(7, 9), (LARGE, LARGE)]:
        cost = random.integers(1000, size=shape)
        assert_as_good_as_scipy(cost, *solve(cost + offset))
    assert assign(SMALL + offset).total == 3 * offset + 8


def test_integers_of_a_wide_range_are_exact_or_refused(solve, random):
    for _ in range(10):
        cost = (random.integers(3, size=(4, 4)) << 60) + random.integers(4, size=(4, 4))
        try:
            rows, cols = solve(cost)
        except ValueError as error:
            assert "integer" in str(error)  # noqa: PT017
        else:
            assert exact_total(cost, rows, cols) == enumerated_optimum(cost)


# Ties


@pytest.mark.parametrize("step", [1e-6, 1e-8, 1e-12, 2**-50])
def test_near_ties_end_and_are_told_apart(step, solve, random):
    cost = np.array([[1, 1 + k * step, 3, 3] for k in (1, 2, 3)] + [[3, 3, 1, 1]])
    assert exact_total(cost, *solve(cost)) - enumerated_optimum(cost) <= max(step / 2, 1e-14)
    cost = random.integers(1, 3, (LARGE, LARGE)) + step * random.integers(
        LARGE, size=(LARGE, LARGE)
    )
    assert_as_good_as_scipy(cost, *solve(cost))


def test_the_near_ties_that_stall_sparse_solvers(data, solve):
    cost = np.loadtxt(data / "assignment/matrices/cost_eps.csv.gz", delimiter=",")
    assert float(exact_total(cost, *solve(cost))) == pytest.approx(224.889950729465, rel=1e-13)


@pytest.mark.parametrize("n", [20, 1001])
@pytest.mark.parametrize("width", [3, 20])
def test_copies_of_one_point_get_different_partners(n, width, random):
    x, y = np.ones((n, width)), random.random((n, width))
    for result in (match(x, y), match(y, x)):
        assert sorted(result.cols) == list(range(n))
        assert result.total == pytest.approx(np.square(x - y).sum())


# Limits on cost


def test_a_limit_acts_inside_the_optimisation(random):
    for options in ({"max_cost": 3}, {"unmatched_cost": 3}):
        result = match([[0], [7]], [[6], [13]], "euclidean", **options)
        assert (result.rows.tolist(), result.cols.tolist()) == ([1], [0])
    x, y = random.random((2, LARGE, 2))
    cost = cdist(x, y + 0.3)
    near = cost <= 0.04
    count = near[linear_sum_assignment(near, maximize=True)].sum()
    assert len(match(x, y + 0.3, "euclidean", max_cost=0.04).rows) == count
    assert count > near[linear_sum_assignment(cost)].sum()


def test_both_meanings_of_a_limit(solve_with):
    cost = np.array([[0.1, 0.45], [0.45, 9]])
    assert solve_with(cost, unmatched_cost=0.5).costs.tolist() == [0.1]
    assert solve_with(cost, max_cost=0.5).costs.tolist() == [0.45, 0.45]


def test_a_caliper_leaves_out_only_those_it_must(random):
    result = match([[0.2], [0.9]], [[0.25], [0.3], [0.5]], calipers={0: 0.1})
    assert [side.tolist() for side in (*pairs(result), result.unmatched_rows)] == [[0], [0], [1]]
    x, y = random.normal(1, size=(LARGE, 3)), random.normal(size=(3 * LARGE, 3))
    near = np.abs(x[:, :1] - y[:, 0]) <= 0.05
    result = match(x, y, calipers={0: 0.05})
    assert near[pairs(result)].all()
    assert len(result.rows) == near[linear_sum_assignment(near, maximize=True)].sum() < LARGE
    assert verify(result, x, y, calipers={0: 0.05})


def test_linking_is_not_greedy(solve_with, random):
    assert solve_with(np.array([[0.9, 0.8], [0.85, 0.05]]), maximize=True).cols.tolist() == [1, 0]
    scores = random.random((LARGE, LARGE))
    assert_as_good_as_scipy(-scores, *pairs(solve_with(scores, maximize=True)))


# Size


def test_stopping_early_is_never_silent(random):
    x, y = random.normal(size=(2, 1000, 2))
    best = match(x, y)
    assert verify(best, x, y)
    for seconds in (1e-6, 3e-3):
        result = match(x, y, time_limit=seconds)
        assert len(set(result.cols)) == len(result.cols)
        if len(result.rows) < len(x):
            assert not result.optimal
        elif result.optimal:
            assert math.isclose(result.total, best.total)
        else:
            assert result.total - result.gap <= best.total * (1 + 1e-12)


def test_more_than_two_to_the_32_pairs():
    """The cost is ``abs(i - j)``, as points on a line and as a band with 32-bit indices."""
    n = 2**16 + 9
    places = np.arange(n, dtype=np.int32)
    rows, cols = np.repeat(places, 3), (places[:, None] + np.int32([-1, 0, 1])).ravel() % n
    band = sparse.csr_array((np.abs(rows - cols), (rows, cols)))
    assert band.indices.dtype == np.int32
    for result in (assign(band), match(places, places, "cityblock")):
        assert np.array_equal(pairs(result), [places, places])
        assert result.total == 0
    assert verify(assign(band), band)


def test_entries_more_than_two_to_the_31_places_into_a_file(tmp_path, random):
    """The file is mostly a hole, so it takes next to no room."""
    whole = np.memmap(tmp_path / "costs", np.uint8, "w+", shape=(LARGE, 2**23))
    cost = whole[:, -LARGE:]
    cost[:] = random.integers(256, size=cost.shape)
    for view in (cost, cost.T):
        result = assign(view)
        assert_as_good_as_scipy(np.array(view, int), *pairs(result))
        assert verify(result, view)


def test_a_shuffle_of_a_large_cloud_is_undone_in_little_memory(random):
    n = 50_000
    x, order = random.random((n, 3)), random.permutation(n)
    match(x[:2000], x[2000:4000])  # Compiling is slow while memory is traced.
    tracemalloc.start()
    result = match(x[order], x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.total == 0
    assert np.array_equal(result.cols, order)
    assert peak < 4000 * n


def test_a_batch_of_large_matrices(device, random):
    costs = random.random((2, 1024, 1024), np.float32)
    for cost, result in zip(costs, assign_batch(costs, device=device), strict=True):
        assert_as_good_as_scipy(cost.astype(float), *pairs(result))
