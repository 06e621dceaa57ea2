"""``verify`` must refuse whatever is not a proved optimum."""

import re
from dataclasses import replace

import numpy as np
import pytest

from matchless import assign, match, verify
from tests.assignment.reference import cost_matrix

X, Y = np.random.default_rng(0).normal(size=(2, 40, 3))


def test_swapped_pairs_leave_their_exact_gap():
    result, matrix = match(X, Y), cost_matrix(X, Y)
    cols = result.cols[[1, 0, *range(2, 40)]]
    check = verify(result, X, Y, pairs=(result.rows, cols))
    assert (check.valid, check.optimal, bool(check)) == (True, False, False)
    assert check.gap == pytest.approx(matrix[result.rows, cols].sum() - result.total)


@pytest.mark.parametrize("shift", [0, 1e20])
def test_duals_made_to_fit_a_poor_matching_prove_nothing(shift):
    ends = np.arange(40)
    costs = cost_matrix(X, Y).diagonal()
    forged = replace(
        match(X, Y),
        cols=ends,
        costs=costs,
        total=costs.sum(),
        row_duals=costs + shift,
        col_duals=np.full(40, -shift),
    )
    check = verify(forged, X, Y)
    assert (check.valid, check.optimal) == (True, False)


def test_a_spare_column_may_not_carry_a_dual():
    cost = [[2.0, 1.0]]
    forged = replace(assign(cost), row_duals=np.array([2.0]), col_duals=np.array([0.0, -1.0]))
    assert verify(forged, cost, pairs=([0], [0])).gap == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: {"cols": np.r_[r.cols[1], r.cols[1:]]}, "has 2 partners"),
        (lambda r: {"cols": np.r_[40, r.cols[1:]]}, "40 is not the number of any column"),
        (lambda r: {"rows": np.r_[-1, r.rows[1:]]}, "-1 is not the number of any row"),
        (lambda r: {"costs": r.costs + 1e-6}, "cost .*, not"),
        (lambda r: {"total": r.total - 1}, "the total is"),
        (lambda r: {"unmatched_rows": np.array([3])}, "unmatched_rows does not agree"),
        (lambda r: {"row_duals": r.row_duals[1:]}, "a problem of 39 x 40"),
        (lambda r: {"row_duals": r.row_duals * np.nan}, "gap of inf"),
    ],
)
def test_a_damaged_result_is_named(change, message):
    result = match(X, Y)
    check = verify(replace(result, **change(result)), X, Y)
    assert not check
    assert re.search(message, check.problems[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_cost": 0.1}, "may not be paired"),
        ({"calipers": {0: 0.01}}, "may not be paired"),
        ({"groups": (X[:, 0] > 0, Y[:, 1] > 0)}, "different groups"),
        ({"row_capacity": np.arange(40)}, "row 0 has 1 partners"),
    ],
)
def test_a_broken_constraint_is_named(options, message):
    check = verify(match(X, Y), X, Y, **options)
    assert not check.valid
    assert message in check.problems[0]


@pytest.mark.parametrize(
    "options", [{}, {"max_cost": 0.5}, {"partial": True, "row_capacity": 2, "col_capacity": 2}]
)
def test_a_missing_pair_is_noticed(options):
    result = match(X, Y, **options)
    assert not verify(result, X, Y, pairs=(result.rows[1:], result.cols[1:]), **options)


def test_a_forged_cut_is_noticed():
    cost = [[1, 2], [5, np.inf]]
    forged = replace(
        assign(cost, partial=True), cover_rows=np.array([0]), cover_cols=np.array([], int)
    )
    assert "the most" in verify(forged, cost, pairs=([0], [0]), partial=True).problems[0]


def test_an_integer_gap_of_one_is_seen_past_float64():
    cost = np.array([[0, 1], [2**60, 2**60]])
    assert verify(assign(cost), cost, pairs=([0, 1], [1, 0])).gap == 1
