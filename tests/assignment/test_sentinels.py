"""A missing-value code in the answer must not blind the solver or ``verify`` to the other pairs."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from matchless import assign, match, transport, verify
from matchless.files.certificates import load_certificate, save_certificate
from tests.assignment.reference import cost_matrix

N, CODED_ROWS, CODED_COLS = 300, 20, 10
HALVES = np.arange(N) % 2
OPTIONS = {
    "plain": {},
    "partial": {"partial": True},
    "price": {"unmatched_cost": 1e25},
    "limit": {"max_cost": 1e25},
    "capacities": {"row_capacity": 2, "col_capacity": 2},
    "minimums": {"row_minimum": 1, "col_minimum": 1, "col_capacity": 2, "unmatched_cost": 1},
    "groups": {"groups": (HALVES, HALVES)},
    "ratio": {"ratio": 2},
    "transport": {"a": 1 + HALVES, "b": 2 - HALVES},
    "mass": {"a": 1 + HALVES, "b": 2 - HALVES, "mass": 1.5 * N - 3},
}


def coded_sides(code):
    x, y = np.random.default_rng(code % 1000 + len(str(code))).normal(size=(2, N, 2))
    x[:CODED_ROWS, 0] = y[:CODED_COLS, 0] = code
    return x, y


def solved(name, code, given):
    """Return the result, the matrix, and a function that verifies."""
    (x, y), options = coded_sides(code), OPTIONS[name]
    matrix = cost_matrix(x, y)
    problem = {"cost": matrix} if given else {"x": x, "y": y}
    solve = transport if "a" in options else assign if given else match

    def check(result, **more):
        return verify(result, **problem, **options, **more)

    return solve(**problem, **options), matrix, check


def one_each(result, chosen):
    """Return the positions of some ``chosen`` pairs that share no member, in the first group."""
    at = np.flatnonzero(chosen & (result.rows % 2 == 0) & (result.cols % 2 == 0))
    at = at[np.unique(result.rows[at], return_index=True)[1]]
    return at[np.unique(result.cols[at], return_index=True)[1]]


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("code", [999_999, 999_999_999])
@pytest.mark.parametrize("name", OPTIONS)
def test_the_small_pairs_are_optimal_and_no_swap_of_them_is_accepted(name, code, given):
    result, matrix, check = solved(name, code, given)
    assert result.costs.max() > code
    assert result.optimal == bool(check(result))
    # The price of a given mass is one float64, which may be too coarse beside the small costs.
    assert result.optimal or (name == "mass" and "float64" in result.reason)
    plan, used = hasattr(result, "masses"), np.zeros((N, N), bool)
    used[result.rows, result.cols] = True
    for coded in (False, True):
        at = one_each(result, ((result.rows < CODED_ROWS) == coded) & (result.costs < code))
        part = np.ix_(result.rows[at], result.cols[at])
        others = np.where(used[part] & ~np.eye(len(at), dtype=bool), np.inf, matrix[part])
        assert others.trace() == pytest.approx(others[linear_sum_assignment(others)].sum())
        losses = others + others.T - others.diagonal() - others.diagonal()[:, None]
        if plan:
            losses[result.masses[at] != result.masses[at, None]] = np.inf
        losses[losses < 1e-5] = np.inf
        if losses.min(initial=np.inf) < np.inf:
            cols, two = result.cols.copy(), at[[*np.unravel_index(losses.argmin(), losses.shape)]]
            cols[two] = cols[two[::-1]]
            swapped = check(result, pairs=(result.rows, cols, *([result.masses] if plan else [])))
            assert (swapped.valid, swapped.optimal) == (True, False)


@pytest.mark.parametrize("name", ["plain", "ratio", "transport"])
def test_corrections_to_the_duals_survive_saving(name, tmp_path):
    result, _, check = solved(name, 999_999_999, given=False)
    save_certificate(result, tmp_path / "proof")
    loaded = load_certificate(tmp_path / "proof")
    assert loaded.dual_corrections.any()
    assert np.array_equal(loaded.dual_corrections, result.dual_corrections)
    assert check(loaded)


def by_products(x, y):
    return (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cityblock", "dot", by_products])
@pytest.mark.parametrize("code", [9_999_999, 999_999_999])
def test_one_code_does_not_excuse_a_shuffle(metric, code):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, N, 3))
    x[0, 0] = code
    result = match(x, y, metric)
    assert verify(result, x, y, metric)
    cols = np.r_[result.cols[0], random.permutation(result.cols[1:])]
    assert not verify(result, x, y, metric, pairs=(result.rows, cols))


def test_a_row_of_stand_ins_does_not_excuse_a_shuffle():
    random = np.random.default_rng(0)
    cost = random.random((N, N))
    cost[0] = 1e30
    result = assign(cost)
    rest = cost[1:][linear_sum_assignment(cost[1:])]
    assert result.costs[1:].sum() == pytest.approx(rest.sum(), rel=1e-13)
    cols = np.r_[result.cols[0], random.permutation(result.cols[1:])]
    assert not verify(result, cost, pairs=(result.rows, cols))
