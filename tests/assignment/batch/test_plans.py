"""Small problems of transport: the kernel, the batch, and POT's contract."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import coo_matrix

from matchless import InfeasibleError, emd, emd2, transport, transport_batch, verify
from matchless.assignment.small.transport import transport_small
from tests.assignment.test_small import AWKWARD, DRAWS, ORDINARY, draw


def weights(size, random):
    drawn = [
        np.ones(size),
        random.random(size),
        random.integers(0, 4, size) + np.eye(size)[0],
        10 ** random.uniform(-40, 0, size),
    ][random.integers(4)]
    return drawn / drawn.sum()


def problem(n, m, seed=0):
    random = np.random.default_rng(seed)
    x, y = random.random((n, 1, 2)), random.random((m, 2))
    return random.dirichlet(np.ones(n)), random.dirichlet(np.ones(m)), np.square(x - y).sum(2)


def linear_program(a, b, cost):
    n, m = cost.shape
    sums = np.r_[np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))]
    return linprog(cost.ravel(), A_eq=sums, b_eq=np.r_[a, b]).x.reshape(n, m)


@pytest.mark.parametrize("kind", ORDINARY + AWKWARD)
def test_whatever_is_called_optimal_passes_the_checker(kind):
    random, proved = np.random.default_rng(len(kind)), 0
    for _ in range(DRAWS):
        while not (cost := draw(kind, random)).size:
            pass
        a, b = (weights(size, random) for size in cost.shape)
        if plan := transport_small(cost, a, b):
            check = verify(plan, cost, a=a, b=b)
            assert check, (check.problems, cost.tolist(), a.tolist(), b.tolist())
            assert (
                plan.row_duals[:, None] + plan.col_duals - cost <= 1e-12 * abs(cost).max()
            ).all()
            proved += 1
    assert proved >= (0.9 * DRAWS if kind in ORDINARY[:-1] else 1)


@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_histograms_with_long_tails_and_many_ties_are_proved_at_once(power):
    bins = np.arange(150.0)
    a, b = np.exp(-(((bins - 40) / 5) ** 2)), np.exp(-(((bins - 90) / 12) ** 2))
    a, b, cost = a / a.sum(), b / b.sum(), abs(bins[:, None] - bins) ** power
    assert verify(transport_small(cost, a, b), cost, a=a, b=b)
    assert transport_small(cost, a, a).total == 0
    assert verify(transport_small(cost, a, a[::-1]), cost, a=a, b=a[::-1])


@pytest.mark.parametrize("never", [1e6, 1e12, 1e300])
def test_a_stand_in_that_need_not_be_paid_is_proved_at_once(never):
    a, b, cost = problem(30, 35)
    cost[cost > 0.6] = never
    assert verify(transport_small(cost, a, b), cost, a=a, b=b)


def test_a_vanishing_row_without_partners_gets_no_infinite_dual():
    cost, a = np.array([[1, 2], [np.inf, np.inf]]), [1, 1e-30]
    assert verify(transport_batch([cost], a)[0], cost, a=a)


def test_equal_weights_leave_no_crumbs():
    plan = transport_small(problem(21, 14)[2], np.full(21, 1 / 21), np.full(14, 1 / 14))
    assert set(np.round(plan.masses * 42, 12)) <= {1, 2}


def test_a_ragged_batch_agrees_with_transport_for_any_thread_count():
    a, b, costs = map(
        list, zip(*(problem(3 + k % 50, 60 - k % 45, k) for k in range(120)), strict=True)
    )
    costs[5] = np.where(costs[5] > 0.02, 1e30, costs[5])  # This one is left to `transport`.
    plans = transport_batch(costs, a, b, threads=3)
    assert np.array_equal(plans.totals, transport_batch(costs, a, b, threads=1).totals)
    problems, rows, cols, masses = plans.entries()
    for k in (0, 5, 77, 119):
        assert verify(plans[k], costs[k], a=a[k], b=b[k])
        assert plans.totals[k] == pytest.approx(transport(a=a[k], b=b[k], cost=costs[k]).total)
        own = problems == k
        assert masses[own] @ costs[k][rows[own], cols[own]] == pytest.approx(plans[k].total)
        assert np.array_equal(plans.row_duals[k, : len(a[k])], plans[k].row_duals)


def test_a_matrix_or_a_side_may_serve_every_problem():
    a, _, cost = problem(7, 9)
    counts = np.random.default_rng(0).integers(1, 5, (4, 9))
    expected = [transport(a=a, b=b, cost=cost, normalize=True).total for b in counts]
    for costs in (cost, [cost] * 4, np.array([cost] * 4)):
        assert transport_batch(costs, a, counts, normalize=True).totals == pytest.approx(expected)
    assert transport_batch([cost, cost.T]).totals == pytest.approx([transport(cost=cost).total] * 2)
    assert len(transport_batch([])) == len(transport_batch(np.empty((0, 2, 3))).totals) == 0


@pytest.mark.parametrize(
    ("a", "message"),
    [
        ([[0.5, 0.5], [0.5, 0.6]], r"costs\[1\].*normalize=True"),
        ([[0.5, 0.5], [1.5, -0.5]], r"costs\[1\].*not negative"),
        ([[np.nan, 1], [0.5, 0.5]], r"costs\[0\].*NaN"),
        ([[0.5, 0.5], [1]], "1 weights for problem 1, which needs 2"),
        ([[0.5, 0.5]], "each of 2 problems"),
    ],
)
def test_bad_weights_are_named_with_their_problem(a, message):
    with pytest.raises(ValueError, match=message):
        transport_batch(np.ones((2, 2, 3)), a)


def test_bad_costs_are_refused_even_without_weight():
    with pytest.raises(ValueError, match=r"cost\[1, 0\] is NaN"):
        emd([1, 0], [], [[1, 2], [np.nan, 3]])
    with pytest.raises(InfeasibleError):
        emd([], [], [[1, np.inf], [2, np.inf]])


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (12, 7), (9, 40)])
def test_emd_gives_the_linear_programs_plan_and_centred_duals(shape):
    a, b, cost = problem(*shape)
    plan, log = emd(a, b, cost, numItermax=1, log=True)
    assert plan == pytest.approx(linear_program(a, b, cost), abs=1e-9)
    assert (log["warning"], log["result_code"]) == (None, 1)
    assert a @ log["u"] == pytest.approx(b @ log["v"]) == pytest.approx(log["cost"] / 2)
    assert (log["u"][:, None] + log["v"] <= cost + 1e-14).all()
    assert emd2(a, b, cost) == log["cost"]
    assert emd(a, b, coo_matrix(cost)).toarray() == pytest.approx(plan)


def test_several_histograms_give_a_list():
    a, _, cost = problem(6, 8)
    b = np.random.default_rng(0).dirichlet(np.ones(8), 3).T
    for k, (total, log) in enumerate(emd2(a, b, cost, return_matrix=True)):
        assert log["G"] == pytest.approx(linear_program(a, b[:, k], cost), abs=1e-9)
        assert total == emd2(a, b, cost)[k] == pytest.approx(emd2(a, b[:, k], cost))


def test_types_follow_the_weights_but_are_never_integer():
    a, b, cost = problem(3, 4)
    assert emd(a.astype("f4"), b, cost).dtype == emd2([], b.astype("f4"), cost).dtype == "f4"
    assert emd(np.array([1, 2]), [1.5, 1.5], np.eye(2, dtype=int)).tolist() == [[0, 1], [1.5, 0.5]]


def test_mismatches_raise_what_pot_raises():
    a, b, cost = problem(3, 4)
    for solver in (emd, emd2):
        with pytest.raises(AssertionError, match="needs 3 weights"):
            solver(b, b, cost)
        with pytest.raises(AssertionError, match="same sum"):
            solver(a, 2 * b, cost)
    assert emd(a, 2 * b, cost, check_marginals=False).sum(0) == pytest.approx(b)


def test_emd2_has_pots_values_and_gradients(device):
    ot, torch = pytest.importorskip("ot"), pytest.importorskip("torch")
    found = []
    for solver in (emd2, ot.emd2):
        given = [torch.tensor(v, device=device, requires_grad=True) for v in problem(8, 11)]
        total = solver(*given)
        found.append([total, *torch.autograd.grad(10 * total, given)])
    torch.testing.assert_close(*found)
    plan = emd([], [], given[2].float())
    assert (plan.dtype, plan.device) == (torch.float32, given[2].device)
