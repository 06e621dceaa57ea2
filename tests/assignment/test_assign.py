"""``assign`` and ``linear_sum_assignment`` against exact enumeration and SciPy."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import optimize, sparse

from matchless import InfeasibleError, assign, linear_sum_assignment, match, verify
from tests.assignment.reference import brute_force, exact_total

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=5)
EXAMPLES = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])


@EXAMPLES
@given(
    small=arrays(float, SHAPES, elements=st.sampled_from([-3, 0, 1, 2, 5, np.inf])),
    exponent=st.integers(-200, 200),
    offset=st.sampled_from([0, 2.0**50, -(2.0**40)]),
)
def test_floats_at_any_scale_and_offset(engine, small, exponent, offset):
    matrix = (small + offset) * 2.0**exponent
    expected = brute_force(matrix)
    if expected is None:
        with pytest.raises(InfeasibleError):
            assign(matrix)
        return
    result = assign(matrix)
    assert exact_total(matrix, result.rows, result.cols) == expected
    assert exact_total(matrix, *linear_sum_assignment(-matrix, maximize=True)) == expected
    assert result.optimal
    assert verify(result, matrix)


@EXAMPLES
@given(
    small=arrays(float, SHAPES, elements=st.sampled_from([0, 1, 2, 5, 7, np.nan, np.nan])),
    huge=st.sampled_from([1e9, 1e18, 3.4e38, np.finfo(float).max]),
)
def test_huge_entries_beside_small_ones(engine, small, huge):
    matrix = np.nan_to_num(small, nan=huge)
    assert exact_total(matrix, *linear_sum_assignment(matrix)) == brute_force(matrix)


@EXAMPLES
@given(
    coarse=arrays(np.int64, SHAPES, elements=st.integers(0, 3)),
    seed=st.integers(0, 99),
    step=st.sampled_from([1, 2**45, 2**57]),
    base=st.sampled_from([0, 2**62, -(2**62)]),
    maximize=st.booleans(),
)
def test_integers_are_exact_past_float64(engine, coarse, seed, step, base, maximize):
    matrix = coarse * step + np.random.default_rng(seed).integers(4, size=coarse.shape) + base
    result = assign(matrix, maximize)
    assert result.total == (-brute_force(-matrix) if maximize else brute_force(matrix))
    assert (result.optimal, result.gap) == (True, 0)
    check = verify(result, matrix, maximize=maximize)
    assert (check.optimal, check.gap, check.tolerance) == (True, 0, 0)


@pytest.mark.parametrize("n", [5, 40, 450])
@pytest.mark.parametrize("levels", [[-1], [1], [1, 2], [-3, 1]])
def test_huge_entries_in_the_answer_leave_the_rest_optimal(levels, n):
    random = np.random.default_rng(n)
    rare = random.random((n, n + n % 3)) < 1.5 / n
    huge = random.choice(levels, rare.shape) * (rare if levels[0] < 0 else ~rare)
    small = random.integers(1, 100, rare.shape)
    matrix = np.where(huge, huge * 2.0**100, small)
    best = optimize.linear_sum_assignment(np.where(huge, huge * 1e6, small))
    result = assign(matrix)
    assert exact_total(matrix, result.rows, result.cols) == exact_total(matrix, *best)
    assert result.optimal
    assert verify(result, matrix)
    looked_up = match(*map(np.arange, matrix.shape), lambda a, b: matrix[a, b[:, 0]])
    assert exact_total(matrix, looked_up.rows, looked_up.cols) == exact_total(matrix, *best)


def test_large_random_integers_are_exact():
    random = np.random.default_rng(0)
    coarse, fine = random.integers(40, size=(500, 600)), random.integers(1000, size=(500, 600))
    rows, cols = optimize.linear_sum_assignment(coarse * 10**6 + fine)
    matrix = coarse * 2**55 + fine
    assert assign(matrix).total == sum(matrix[rows, cols].tolist())


def test_integers_too_wide_are_refused_unless_the_answer_avoids_them():
    top = np.iinfo(np.int64).max
    assert assign([[top, 2], [1, top]]).total == 3
    with pytest.raises(ValueError, match="too far apart"):
        assign([[top, top - 1], [0, 3]])


@pytest.mark.parametrize("shape", [(450, 450), (420, 900), (900, 420)])
@pytest.mark.parametrize("kind", ["uniform", "product", "ties", "repeats", "scales", "forbidden"])
def test_large_matrices(kind, shape):
    random = np.random.default_rng(1)
    a, b, noise = random.random((shape[0], 1)), random.random(shape[1]), random.random(shape)
    matrix = {
        "uniform": noise,
        "product": a * b,
        "ties": np.minimum(np.abs(a - b) * 300, 1).round(1),
        "repeats": noise[(9 * a).astype(int), (9 * b).astype(int)],
        "scales": noise * np.exp(20 * a),
        "forbidden": np.where(random.random(shape) < 0.05, a * b, np.inf),
    }[kind]
    result = assign(matrix)
    assert result.total == pytest.approx(
        matrix[optimize.linear_sum_assignment(matrix)].sum(), rel=1e-12
    )
    assert result.optimal
    assert verify(result, matrix)


def test_a_memory_map_is_read_in_place(tmp_path):
    matrix = np.random.default_rng(2).random((500, 700), np.float32)
    np.save(tmp_path / "cost.npy", matrix)
    assert assign(np.load(tmp_path / "cost.npy", mmap_mode="r")).total == assign(matrix).total


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_a_stored_zero_is_a_cost_in_every_sparse_format(form):
    matrix = sparse.csr_array(np.array([[1.0, 2], [3, 1]]))
    matrix = matrix.tobsr((1, 1)) if form == "bsr" else matrix.asformat(form)
    matrix.data[matrix.data == 1] = 0
    assert assign(matrix).cols.tolist() == [0, 1]


def test_the_rest_of_scipys_contract():
    rows, cols = linear_sum_assignment(cost_matrix=np.empty((0, 4)))
    assert (rows.dtype, cols.dtype, len(rows)) == (np.int64, np.int64, 0)
    assert linear_sum_assignment(np.eye(3, dtype=bool), maximize=True)[1].tolist() == [0, 1, 2]
    for bad, message in [
        ([1, 2], "2 dimensions"),
        ([[np.nan]], "invalid numeric entries"),
        ([[np.inf]], "cost matrix is infeasible"),
    ]:
        with pytest.raises(ValueError, match=message):
            linear_sum_assignment(bad)
