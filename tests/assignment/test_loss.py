import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from matchless import matching_loss
from matchless.assignment import loss

torch = pytest.importorskip("torch")

METRICS = ["sqeuclidean", "euclidean", "cityblock", "cosine", "dot"]


def points(device, *shape, seed=0):
    values = np.random.default_rng(seed).normal(size=shape)
    return torch.tensor(values, device=device, requires_grad=True)


def slow_loss(x, y, metric="sqeuclidean"):
    x, y = (side.detach().cpu().double().numpy() for side in (x, y))
    cost = -x @ y.T if metric == "dot" else cdist(x, y, metric)
    return cost[linear_sum_assignment(cost)].mean() if cost.size else 0.0


@pytest.mark.parametrize("metric", METRICS)
def test_values_and_gradients(metric, device):
    x, y = points(device, 2, 5, 3), points(device, 2, 4, 3, seed=1)
    expected = [slow_loss(*sets, metric) for sets in zip(x, y, strict=True)]
    assert matching_loss(x, y, metric, reduction="none").tolist() == pytest.approx(expected)
    assert matching_loss(x, y, metric, reduction="sum").item() == pytest.approx(sum(expected))
    assert matching_loss(x, y, metric).item() == pytest.approx(np.mean(expected))
    assert matching_loss(x[1], y[1], metric).item() == pytest.approx(expected[1])
    assert torch.autograd.gradcheck(lambda *xy: matching_loss(*xy, metric), (x, y), fast_mode=True)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_masked_points_count_for_nothing(metric, together, device, monkeypatch):
    monkeypatch.setattr(loss, "fits", lambda *_: together)
    monkeypatch.setattr(loss, "_ENTRIES", {"cpu": 100, "cuda": 100})
    x, y = points(device, 5, 9, 3), points(device, 5, 7, 3, seed=1)
    x_mask, y_mask = x[..., 0] > -0.5, y[..., 0] > -0.5
    x_mask[0] = y_mask[1] = False
    x = x.where(x_mask[..., None], torch.nan).detach().requires_grad_()
    losses = matching_loss(x, y, metric, x_mask=x_mask, y_mask=y_mask, reduction="none")
    expected = [slow_loss(x[k, x_mask[k]], y[k, y_mask[k]], metric) for k in range(5)]
    assert losses.tolist() == pytest.approx(expected)
    losses.sum().backward()
    assert x.grad.isfinite().all()
    assert not x.grad[~x_mask].any()


@pytest.mark.parametrize("metric", METRICS[:3])
def test_equal_sets_have_no_loss_and_no_gradient(metric, device):
    x = points(device, 2, 40, 3)
    value = matching_loss(x, x.detach().flip(1), metric)
    value.backward()
    assert value == 0
    assert not x.grad.any()


def test_a_large_common_offset_changes_nothing(device):
    x, y = points(device, 40, 2), points(device, 40, 2, seed=1)
    assert matching_loss(x + 1e9, y + 1e9).item() == pytest.approx(slow_loss(x, y), rel=1e-5)


def test_half_precision_does_not_overflow(device):
    x, y = (300 * points(device, 30, 3, seed=seed).half() for seed in (0, 1))
    with torch.autocast(torch.device(device).type):
        assert matching_loss(x, y).item() == pytest.approx(slow_loss(x, y), rel=1e-5)


def test_large_sets_never_get_a_matrix(device, monkeypatch):
    monkeypatch.delattr(loss, "_all_costs")
    x = points(device, 5000, 3)
    assert matching_loss(x, x.flip(0) + 1e-4).item() == pytest.approx(3e-8)


def test_empty_input_costs_nothing(device):
    for shapes in [((0, 4, 3), (0, 4, 3)), ((2, 0, 3), (2, 4, 3)), ((4, 3), (0, 3))]:
        value = matching_loss(*(points(device, *shape) for shape in shapes))
        value.backward()
        assert value == 0


def test_bad_input_is_named(device):
    x = points(device, 2, 4, 3).detach()
    spoiled = x.clone()
    spoiled[1, 2] = 0
    for arguments, options, message in [
        ((x, spoiled / spoiled), {}, r"y\[1, 2, 0\] is NaN"),
        ((spoiled, x, "cosine"), {}, r"x\[1, 2\] is all zeros"),
        ((x, x[0]), {}, "shapes"),
        ((x, x[..., :2]), {}, "shapes"),
        ((x, x.tolist()), {}, "y must be a torch tensor"),
        ((x, x, "chebyshev"), {}, "metric"),
        ((x, x), {"reduction": "max"}, "reduction"),
        ((x, x), {"x_mask": [4, 2]}, "x_mask"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            matching_loss(*arguments, **options)
