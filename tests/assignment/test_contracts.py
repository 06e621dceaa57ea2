"""SciPy's contract, the proofs of a batch, foreign pairs, and padded sparse matrices."""

import sys
from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize, sparse

from matchless import assign, assign_batch, linear_sum_assignment, transport, verify
from tests.assignment.exact import can_improve
from tests.assignment.seeds import seeds
from tests.assignment.test_forgeries import draw

SMALL = np.array([[7, 3, 5], [1, 9, 4], [4, 2, 8], [6, 6, 0]])
MATRICES = {
    "list": SMALL.tolist(),
    "tuples": tuple(map(tuple, SMALL.T.tolist())),
    "mixed": [[1, 2.5], [True, 4]],
    "largest integer": [[sys.maxsize, sys.maxsize], [1, 5000]],
    "past 64 bits": [[10**30, 1], [2, 10**30]],
    "paid past 64 bits": [[10**30, 10**29], [2, 1]],
    "fractions": [[Fraction(1, 3), Fraction(1, 2)], [Fraction(1, 5), 1]],
    "masked": np.ma.masked_less(SMALL, 3),
    "matrix": SMALL.view(np.matrix),
    "strided": np.kron(SMALL, np.ones((2, 2)))[::-2, ::2],
    "read-only": np.broadcast_to(SMALL * 1.0, SMALL.shape),
    "other byte order": SMALL.astype(np.dtype(float).newbyteorder()),
    "no rows": np.ones((0, 3)),
    "no columns": [[], []],
    "forbidden": np.where(SMALL % 3 == 0, np.inf, SMALL),
    "infeasible": [[np.inf, np.inf], [1, 2]],
    "minus infinity": [[-np.inf, 1], [1, 2]],
    "not a number": [[np.nan, 1], [1, 2]],
    "largest float": [[np.finfo(float).max, 1], [1, 2]],
    "number": 3,
    "vector": [1, 2],
    "cube": np.ones((2, 2, 2)),
    "ragged": [[1, 2], [3]],
    "complex": SMALL * 1j,
    "text": np.array([["a", "b"], ["c", "d"]]),
    **{code: SMALL.astype(code) for code in ("?", "i1", "u1", "i4", "u8", "f2", "f4")},
}


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("name", MATRICES)
def test_what_scipy_solves_is_solved_and_what_it_refuses_is_refused(name, maximize):
    matrix = MATRICES[name]
    try:
        expected = optimize.linear_sum_assignment(matrix, maximize)
    except (ValueError, TypeError) as error:
        with pytest.raises(type(error)):
            linear_sum_assignment(matrix, maximize)
        return
    rows, cols = linear_sum_assignment(matrix, maximize)
    assert (type(rows), rows.dtype, cols.dtype) == (np.ndarray, np.int64, np.int64)
    assert rows.tolist() == sorted(set(rows))
    assert len(rows) == len(set(cols)) == len(expected[0])
    entries = np.asarray(matrix, float)
    assert entries[rows, cols].sum() == entries[expected].sum()


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (4, 9), (9, 4), (700, 700), (2100, 2100)])
@pytest.mark.parametrize("value", [0, 2.5, 2**62])
def test_a_constant_matrix_gives_the_identity_as_in_scipy(shape, value, maximize):
    rows, cols = linear_sum_assignment(np.full(shape, value), maximize)
    assert rows.tolist() == cols.tolist() == list(range(min(shape)))


@pytest.mark.parametrize("goal", ["plain", "partial", "price", "free"])
def test_a_batch_is_proved_despite_huge_costs(goal):
    for seed in seeds(40):
        _, matrix, options, leeway = draw(goal, seed)
        options = {k: v for k, v in options.items() if not k.startswith(("row_", "col_"))}
        options |= {"partial": True} if goal == "plain" and np.isinf(matrix).any() else {}
        (result,) = assign_batch([matrix], **options)
        assert result.optimal, seed
        assert not can_improve(matrix, result, options, *leeway), seed
        assert verify(result, matrix, **options), seed


@pytest.mark.parametrize(
    "options", [{}, {"maximize": True}, {"max_cost": 9}, {"unmatched_cost": 9}]
)
def test_a_batch_of_integers_has_integer_duals(options):
    costs = np.random.default_rng(0).integers(50, size=(5, 6, 8))
    for cost, result in zip(costs, assign_batch(costs, **options), strict=True):
        assert (result.row_duals.dtype, result.col_duals.dtype) == (np.int64, np.int64)
        assert (result.gap, result.total) == (0, assign(cost, **options).total)
        assert verify(result, cost, **options).tolerance == 0


@pytest.mark.parametrize("form", [np.array, list, tuple])
def test_verify_judges_the_pairs_that_it_is_given(form):
    result = assign(SMALL)
    assert verify(result, SMALL, pairs=form(optimize.linear_sum_assignment(SMALL)))
    check = verify(result, SMALL, pairs=form([[0, 1, 2], [0, 1, 2]]))
    assert (check.valid, check.optimal, check.total, check.gap) == (True, False, 24, 21)
    for none in (form([]), form([[], []])):
        check = verify(result, SMALL, pairs=none)
        assert (check.optimal, check.total) == (False, 0)
    with pytest.raises(ValueError, match="Transpose"):
        verify(result, SMALL, pairs=form([(0, 0), (1, 1), (2, 2)]))


def test_verify_judges_the_plan_that_it_is_given():
    cost = [[1, 5], [5, 1]]
    plan = transport(cost=cost)
    assert verify(plan, cost, pairs=([1, 0], [1, 0], [0.5, 0.5]))
    assert verify(plan, cost, pairs=([0, 1], [1, 0], [0.5, 0.5])).gap == 4


def test_the_padding_of_blocks_is_no_free_pair():
    cost = sparse.csr_array(np.array([[10.0, 0], [10, 20]]))
    assert assign(cost).total == 30
    with pytest.raises(ValueError, match="BSR"):
        assign(cost.tobsr((2, 2)))


def test_rows_on_scattered_scales_are_spared_the_auction(monkeypatch):
    random = np.random.default_rng(0)
    matrix = random.random((3000, 3000)) * 10 ** random.uniform(-6, 6, (3000, 1))
    monkeypatch.delattr("matchless.assignment.search._search_level")
    assert verify(assign(matrix), matrix)
