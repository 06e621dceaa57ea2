import pytest
import torch

from matchless.similarity import MLP, IdTable, Linear
from matchless.similarity.optimizers.preconditioner import Kronecker
from matchless.similarity.placement import CPU, Placement, gramian
from tests.similarity.reference import (
    assert_close,
    assert_matches_dense,
    placement_on,
    random_vector,
    small_objective,
)

TOWERS = [
    (MLP((5,), ids=False), "dense"),
    (MLP((5, 4)), "sparse"),
    (MLP((5,)), "none"),
    (Linear(), "dense"),
    (Linear(ids=False), "sparse"),
    (IdTable(), "none"),
]


@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize(("tower", "features"), TOWERS)
def test_value_gradient_and_gauss_newton_equal_the_dense_ones(device, loss, tower, features):
    assert_matches_dense(small_objective(placement_on(device), loss, tower, features))


@pytest.mark.parametrize("chunk_size", [1, 4, None])
@pytest.mark.parametrize(("tower", "features"), TOWERS)
def test_host_caching_and_chunks_change_nothing(device, chunk_size, tower, features):
    placements = placement_on(device), placement_on(device, store=CPU, chunk_size=chunk_size)
    whole, chunked = (small_objective(each, "logistic", tower, features) for each in placements)
    results = []
    for objective in (whole, chunked):
        point, vector = objective.at(random_vector(objective, 1)), random_vector(objective, 2)
        numbers = torch.tensor([point.value, point.curvature(vector)], dtype=torch.float64)
        vectors = point.gradient(), point.gauss_newton(vector), Kronecker(point)(vector)
        results.append((numbers, *vectors))
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


def test_long_float32_sums_keep_their_digits(device):
    x = torch.full((3_000_000, 1), 0.1, device=device)
    exact = len(x) * float(x[0]) ** 2
    assert float(gramian(x, x)) == pytest.approx(exact, rel=1e-4)
    assert Placement().inner(x[:, 0], x[:, 0]) == pytest.approx(exact, rel=1e-4)
