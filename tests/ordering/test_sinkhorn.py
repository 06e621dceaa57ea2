import pytest
import torch

from matchless.ordering import sinkhorn
from matchless.runtime.errors import InputError
from tests.ordering.reference import assert_same_function, direct_sinkhorn, draw


def log_sinkhorn(logits, rounds):
    for _ in range(rounds):
        logits = logits.log_softmax(-1).log_softmax(-2)
    return logits.exp()


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(("n", "rounds"), [(2, 1), (5, 4), (37, 3), (70, 100)])
def test_rounds_equal_the_direct_version(device, n, rounds):
    logits = draw(device, 2, 3, n, n)
    assert_same_function(sinkhorn(logits, rounds), direct_sinkhorn(logits, rounds), [logits])


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("rounds", [4, 60])
@pytest.mark.parametrize("scale", [30, 1000])
def test_wide_logits_lose_no_column_in_float32(device, rounds, scale):
    logits = (scale * torch.randn(20, 9, 9)).round().to(device).requires_grad_()
    wanted = log_sinkhorn(logits.double(), rounds).float()
    assert_same_function(sinkhorn(logits, rounds), wanted, [logits], 2e-3)


@pytest.mark.parametrize("scale", [1, 30, 1e5])
@pytest.mark.parametrize("rank", [1, 20])
def test_a_tolerance_is_met_on_both_axes(device, scale, rank):
    logits = scale * draw(device, 4, 20, rank) @ draw(device, 4, rank, 20)
    balanced = sinkhorn(logits, tolerance=1e-8)
    assert max((balanced.sum(axis) - 1).abs().max() for axis in (1, 2)) <= 1e-8
    assert torch.autograd.grad(balanced[:, 0, 0].sum(), logits)[0].isfinite().all()


def test_the_implicit_gradient_is_that_of_many_rounds(device):
    logits = draw(device, 3, 6, 6)
    assert_same_function(sinkhorn(logits, tolerance=1e-12), log_sinkhorn(logits, 200), [logits])


@pytest.mark.parametrize("tolerance", [None, 1e-6])
def test_nan_stays_in_its_own_set(device, tolerance):
    logits = torch.randn(2, 4, 4).to(device)
    logits[0, 1, 2] = torch.nan
    balanced = sinkhorn(logits, tolerance=tolerance)
    assert balanced[0].isnan().all()
    assert balanced[1].isfinite().all()


def test_a_tolerance_that_cannot_be_met_is_an_error():
    logits = torch.zeros(3, 3)
    logits[:2, 1:] = -torch.inf
    with pytest.raises(InputError, match="left a row sum"):
        sinkhorn(logits, tolerance=1e-6)
