from itertools import combinations, islice, pairwise

import numpy as np
import pytest
import torch

from matchless.similarity import (
    MLP,
    Alternating,
    GradientDescent,
    IdTable,
    Linear,
    Newton,
    Sampling,
    SOGram,
    TwoTower,
)
from matchless.similarity.linear_systems import Ridge
from matchless.similarity.objective.all_pairs import Objective
from matchless.similarity.optimizers import alternating
from matchless.similarity.optimizers.descent import Iterate
from matchless.similarity.optimizers.preconditioner import Kronecker
from matchless.similarity.optimizers.stochastic import PairBatches, block_gradient
from tests.similarity.reference import (
    assert_close,
    placement_on,
    planted,
    random_vector,
    small_features,
    small_objective,
)


def iterates(optimizer, objective, count, start=None):
    start = start or Iterate(objective.initial(0))
    return [start, *islice(optimizer.steps(objective, start, 0), count)]


def values(objective, path):
    return [objective.at(iterate.theta).value for iterate in path]


@pytest.mark.parametrize(
    "optimizer", [Newton(), Newton(False), GradientDescent(), GradientDescent(False)], ids=repr
)
def test_each_step_of_a_line_search_method_goes_down(device, optimizer):
    objective = small_objective(placement_on(device))
    path = values(objective, iterates(optimizer, objective, 12))
    assert len(path) == 13
    assert all(after < before for before, after in pairwise(path))
    assert path[-1] < 0.8 * path[0]


@pytest.mark.parametrize(
    ("tower", "features"), [(IdTable(), "none"), (Linear(), "dense"), (Linear(), "sparse")]
)
@pytest.mark.parametrize("block_width", [3, 2, 1])
def test_alternating_goes_down_to_a_stationary_point(monkeypatch, tower, features, block_width):
    monkeypatch.setattr(alternating, "BLOCK_WIDTH", block_width)
    objective = small_objective(placement_on("cpu"), "squared", tower, features)
    path = iterates(Alternating(), objective, 200)
    assert all(b <= a * (1 + 1e-12) for a, b in pairwise(values(objective, path[:30])))
    assert objective.at(path[-1].theta).gradient().norm() < 1e-3


def test_newton_ends_by_itself_where_the_gradient_is_zero(device):
    objective = small_objective(placement_on(device), "squared", IdTable(), "none")
    zero = Iterate(objective.placement.zeros(objective.layout.size))
    assert iterates(Newton(), objective, 3, zero) == [zero]


def test_the_preconditioner_is_symmetric_and_positive(device):
    objective = small_objective(placement_on(device), tower=MLP((5, 4)), features="sparse")
    inverse = Kronecker(objective.at(random_vector(objective, 1)))
    x, y = random_vector(objective, 2), random_vector(objective, 3)
    assert_close(x @ inverse(y), y @ inverse(x))
    assert x @ inverse(x) > 0


def test_the_preconditioner_saves_products(device):
    def objective_after(optimizer):
        options = {"omega": 0.1, "regularization": 1.0, "max_steps": 8, "device": device}
        model = TwoTower(
            8, row_tower=MLP((16,)), col_tower=MLP((16,)), optimizer=optimizer, **options
        )
        return model.fit(planted()[0], validation=0).history[-1].checks[-1].objective

    assert objective_after(Newton()) < 0.95 * objective_after(Newton(False, cg_steps=3))


def test_sampling_is_unbiased_over_all_blocks(device):
    objective = small_objective(placement_on(device), tower=MLP((5,)), features="sparse")
    theta = random_vector(objective, 1)
    blocks = [(r, c) for r in combinations(range(7), 6) for c in combinations(range(9), 8)]
    estimates = [block_gradient(objective, theta, np.array(r), np.array(c)) for r, c in blocks]
    assert_close(torch.stack(estimates).mean(0), objective.at(theta).gradient())


def test_sogram_on_every_pair_is_the_gradient(device):
    some = small_objective(placement_on(device), tower=MLP((5,)))
    pairs = some.pairs.tolil()
    pairs[2, 4] = 1  # It cannot see an entity without a pair.
    pairs = pairs.tocsr()
    objective = Objective(pairs, some.left, some.right, some.loss, 0.7, 0.3, abs(pairs) * 1.5)
    theta, batches = random_vector(objective, 1), PairBatches(objective)
    every = np.arange(objective.pairs.nnz)
    estimate = batches.gradient(theta, every, batches.gramians(theta, every))
    assert_close(estimate, objective.at(theta).gradient())


@pytest.mark.parametrize(
    "optimizer",
    [
        Sampling(0.5),
        Sampling(0.5, 0.002, False),
        SOGram(16, 0.005, 0.5),
        GradientDescent(),
        Newton(),
    ],
    ids=repr,
)
def test_an_iterate_is_all_that_is_needed_to_go_on(device, optimizer):
    objective = small_objective(placement_on(device))
    path = iterates(optimizer, objective, 14)
    resumed = iterates(optimizer, objective, 7, Iterate(path[7].theta, 7, path[7].memory))
    assert_close(resumed[-1].theta, path[-1].theta)
    first, last = values(objective, [path[0], path[-1]])
    assert last < first


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_ridge_solves_the_normal_equations(kind):
    x, placement = next(iter(small_features("dense"))), placement_on("cpu")
    y = np.random.default_rng(0).normal(size=(len(x), 2))
    ridge = Ridge(next(iter(small_features(kind))), placement, penalty=0.5)
    found = ridge.correction(placement.zeros(6, 2), placement.tensor(y), 50)
    assert_close(found, np.linalg.solve(x.T @ x + 0.5 * np.eye(6), x.T @ y), 1e-2)


def test_implicit_is_the_squared_loss_with_its_settings_divided_by_alpha():
    """Our solution is a fixed point of textbook ALS with confidence 8 and regularisation 4."""
    pairs = planted(24, 12)[0]
    model = TwoTower(4, omega=1 / 8, regularization=4 / 8, dtype="float64").fit(pairs, validation=0)
    liked, q = pairs.toarray(), model.col_embeddings
    confidence = np.where(liked, 8.0, 1.0)
    for row in np.flatnonzero(liked.any(axis=1)):
        weighted = q.T * confidence[row]
        best = np.linalg.solve(weighted @ q + 4 * np.eye(4), weighted @ liked[row])
        assert model.row_embeddings[row] == pytest.approx(best, abs=0.01)
    assert model.history[-1].status == "converged"
