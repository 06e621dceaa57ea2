"""``match`` against SciPy on the whole matrix."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.families import FAMILIES, GEOMETRIES
from benchmarks.stress import draw_problem
from matchless import match, verify
from tests.assignment.reference import cost_matrix

METRICS = ["sqeuclidean", "euclidean", "cosine", "dot", "cityblock", "mahalanobis"]


def best_total(matrix, maximize=False):
    return matrix[linear_sum_assignment(matrix, maximize)].sum()


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("shape", [(450, 450, 2), (430, 700, 20), (600, 410, 1), (7, 9, 3)])
@pytest.mark.parametrize("metric", METRICS)
def test_metrics(metric, shape, maximize, device):
    random = np.random.default_rng(0)
    x, y = random.normal(size=shape[::2]), random.normal(0.3, 1, shape[1:])
    matrix = cost_matrix(x, y, metric)
    result = match(x, y, metric, maximize=maximize, device=device)
    assert result.total == pytest.approx(best_total(matrix, maximize), rel=1e-11, abs=1e-11)
    np.testing.assert_allclose(result.costs, matrix[result.rows, result.cols], atol=1e-11)
    slack = (matrix - result.row_duals[:, None] - result.col_duals) * (-1 if maximize else 1)
    assert slack.min() > -1e-11
    assert slack[result.rows, result.cols].max() < 1e-11
    assert result.optimal
    assert verify(result, x, y, metric, maximize=maximize, device=device)


@pytest.mark.parametrize("name", [*GEOMETRIES, "duplicates", "clusters-2d", "disjoint-euclidean"])
def test_geometries(name):
    x, y, metric = FAMILIES[name](450, None)
    result = match(x, y, metric)
    assert result.total == pytest.approx(best_total(cost_matrix(x, y, metric)), rel=1e-12)
    assert result.optimal
    assert verify(result, x, y, metric)


@pytest.mark.parametrize("seed", range(40))
def test_random_geometries_with_options(seed):
    _, x, y, options = draw_problem(seed, 500)
    result = match(x, y, **options)
    assert result.optimal
    assert verify(result, x, y, **options).problems == ()


@pytest.mark.parametrize("d", [2, 30])
@pytest.mark.parametrize(("scale", "offset"), [(1e-60, 0), (1e60, 0), (1, 2.0**30), (2.0**-20, 4)])
def test_scale_and_offset_change_nothing(scale, offset, d, device):
    x, y = np.random.default_rng(1).integers(2**20, size=(2, 500, d)) / 2**20
    moved = match(x * scale + offset, y * scale + offset, device=device)
    np.testing.assert_array_equal(moved.cols, match(x, y).cols)
    assert moved.optimal


@pytest.mark.parametrize("d", [2, 30])
@pytest.mark.parametrize("n", [40, 600])
@pytest.mark.parametrize("side", [0, 1])
def test_a_far_outlier_leaves_the_other_pairs_optimal(side, n, d):
    sides = np.random.default_rng(2).random((2, n, d))
    sides[side, 0] = 1e9
    result = match(*sides)
    rest = (result.rows, result.cols)[side] != 0
    matrix = cost_matrix(sides[0, result.rows[rest]], sides[1, result.cols[rest]])
    assert result.costs[rest].sum() == pytest.approx(best_total(matrix), rel=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("seed", range(10))
def test_distance_on_a_line_with_capacities(seed, metric):
    random = np.random.default_rng(seed)
    x, y = random.normal(1, 1, 60).round(seed % 3), random.normal(size=150).round(seed % 3)
    name, copies = (
        ("row_capacity", "col_capacity")[seed % 2],
        random.integers(1, 3, (60, 150)[seed % 2]),
    )
    sides = [x, y]
    sides[seed % 2] = sides[seed % 2].repeat(copies)
    expected = best_total(np.abs(sides[0][:, None] - sides[1]))
    assert match(x, y, metric, **{name: copies}).total == pytest.approx(expected)


def test_every_kind_of_input_gives_the_same_pairs():
    pandas, torch = pytest.importorskip("pandas"), pytest.importorskip("torch")
    x, y = np.random.default_rng(3).integers(100, size=(2, 30, 3))
    expected, left = match(x, y), pandas.DataFrame(x, columns=list("abc"))
    forms = [
        (x.tolist(), y.astype(np.uint8)),
        (x.astype(np.float16), np.asfortranarray(y, np.float32)),
        (x.astype(">f8"), y.repeat(2, 0)[::2]),
        (x + 2**62, y + 2**62),
        (left, pandas.DataFrame(y, columns=list("abc"))[list("cab")]),
        (torch.tensor(x, dtype=torch.bfloat16), torch.tensor(y * 1.0, requires_grad=True)),
    ]
    for form in forms:
        assert match(*form).total == expected.total
    assert match(left, y, calipers={"b": 9}).total == match(x, y, calipers={1: 9}).total


def test_inputs_are_left_unchanged():
    x, y = np.random.default_rng(4).normal(size=(2, 500, 3))
    x.flags.writeable = y.flags.writeable = False
    assert all(match(x, y, metric).optimal for metric in METRICS)


def test_a_given_covariance_and_a_constant_column():
    x, y = np.random.default_rng(5).normal(size=(2, 30, 2))
    covariance = np.array([[2, 0.5], [0.5, 1]])
    expected = best_total(cdist(x, y, "mahalanobis", VI=np.linalg.inv(covariance)))
    assert match(x, y, "mahalanobis", covariance=covariance).total == pytest.approx(expected)
    wider = [np.c_[side, np.full(30, 0.1), side.sum(1)] for side in (x, y)]
    assert match(*wider, "mahalanobis").total == pytest.approx(match(x, y, "mahalanobis").total)


def test_a_function_in_single_precision_verifies():
    x, y = np.random.default_rng(6).normal(size=(2, 700, 50)).astype(np.float32)
    result = match(x, y, lambda a, b: -a @ b.T)
    assert result.total == pytest.approx(match(x, y, "dot").total, rel=1e-6)
    assert verify(result, x, y, lambda a, b: -a @ b.T).problems == ()


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (1, 600)])
@pytest.mark.parametrize("options", [{}, {"partial": True}, {"unmatched_cost": 9}])
def test_empty_and_one_row_inputs(shape, options):
    x, y = np.zeros((shape[0], 2)), np.ones((shape[1], 2))
    result = match(x, y, **options)
    assert (len(result.rows), result.total, result.optimal) == (min(shape), 2 * min(shape), True)
    assert verify(result, x, y, **options)


@pytest.mark.parametrize(
    ("x", "metric", "message"),
    [
        ([[0, 1], [2, np.nan]], "euclidean", r"x\[1, 1\] is NaN"),
        ([[0, -np.inf]], "dot", r"x\[0, 1\] is -inf"),
        ([[1e200, 0]], "dot", "at most 1e"),
        ([[1, 1], [0, 0]], "cosine", "row 1 of x is a zero vector"),
        ([[1, 2, 3]], "cosine", "x has 3 columns and y has 2"),
        ([[1, 2], [3]], "dot", "rectangular"),
        ([["a", "b"]], "dot", "real numbers"),
        ([[1j, 0]], "dot", "real numbers"),
        (np.zeros((2, 2, 2)), "dot", "one row for each item"),
        ([[1, 2]], "manhattan", "cityblock"),
        ([[1, 2]], lambda a, b: np.zeros(len(a)), "one cost for each pair"),
        ([[1, 2]], lambda a, b: a[:, :1] * [[1, np.nan]], "NaN for row 0 of x and row 1 of y"),
    ],
)
def test_bad_input_is_named(x, metric, message):
    with pytest.raises((ValueError, TypeError), match=message):
        match(x, [[1, 2], [3, 4]], metric)


@pytest.mark.parametrize("options", [{}, {"unmatched_cost": 9.0}, {"max_cost": 9.0}])
@pytest.mark.parametrize("shift", [0, 3])
def test_middling_sizes_whether_or_not_dense_searches_end_in_time(shift, options):
    x, y = np.random.default_rng(shift).normal(size=(2, 450, 2))
    result = match(x + shift, y, **options)
    assert verify(result, x + shift, y, **options)
    if not options:
        matrix = cost_matrix(x + shift, y, "sqeuclidean")
        assert result.total == pytest.approx(matrix[linear_sum_assignment(matrix)].sum())
