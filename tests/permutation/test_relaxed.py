import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from matchless.permutation import relaxed_assignment, relaxed_quadratic_assignment
from matchless.runtime.errors import InputError


def check(result, dense, largest_gap):
    n = len(dense)
    assert sorted(result.permutation) == list(range(n))
    assert result.total == pytest.approx(dense[np.arange(n), result.permutation].sum())
    assert result.optimum == pytest.approx(dense[linear_sum_assignment(dense)].sum())
    assert 0 <= result.gap <= largest_gap


def test_dense_costs_come_near_the_optimum(device):
    cost = -np.random.default_rng(0).random((20, 20))
    check(relaxed_assignment(cost, max_steps=500, device=device), cost, 0.1)


def test_an_unfinished_descent_still_gives_a_permutation(device):
    cost = np.random.default_rng(0).random((20, 20))
    result = relaxed_assignment(cost, max_steps=0, device=device)
    check(result, cost, np.inf)
    assert result.conflicts > 0


@pytest.mark.parametrize(("absent", "shift"), [("zero", 0), ("zero", 0.3), ("forbidden", 0)])
def test_sparse_costs_come_near_the_optimum(absent, shift, device):
    random = np.random.default_rng(0)
    stored, values = random.random((40, 40)) < 0.25, shift - random.random((40, 40))
    result = relaxed_assignment(
        sparse.coo_array(stored * values), absent=absent, max_steps=400, device=device
    )
    check(result, np.where(stored, values, 0 if absent == "zero" else np.inf), 0.2)


def test_the_quadratic_relaxation_beats_chance(device):
    random = np.random.default_rng(0)
    cells = np.indices((3, 4)).reshape(2, -1)
    distance, order = np.abs(cells[:, None] - cells[..., None]).sum(0), random.permutation(12)
    near = np.maximum(3 - distance, 0)
    flow, optimum = near[np.ix_(order, order)], (near * distance).sum()
    options = {"max_steps": 1500, "learning_rate": 0.03, "device": device}
    result = relaxed_quadratic_assignment(flow, distance, optimum=optimum, **options)
    assert sorted(result.permutation) == list(range(12))
    assert result.total == (flow * distance[result.permutation][:, result.permutation]).sum()
    chance = [(flow * distance[p][:, p]).sum() for p in map(random.permutation, [12] * 1000)]
    assert result.total < np.quantile(chance, 0.01)
    assert result.gap == pytest.approx(result.total / optimum - 1)


@pytest.mark.parametrize(
    ("cost", "message"),
    [(sparse.eye_array(3), "absent must be"), (np.ones((2, 3)), "square"), ([[np.nan]], "NaN")],
)
def test_bad_input_is_named(cost, message):
    with pytest.raises(InputError, match=message):
        relaxed_assignment(cost)
