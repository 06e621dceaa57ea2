import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from matchless import matching_loss, transport, transport_loss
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


def weighted_sets(device):
    random = torch.manual_seed(0)
    shapes = (2, 5, 3), (2, 7, 3), (2, 5), (7,)
    drawn = (torch.rand(shape, generator=random, dtype=torch.float64) + 0.1 for shape in shapes)
    return [tensor.to(device).requires_grad_() for tensor in drawn]


@pytest.mark.parametrize("metric", METRICS)
def test_the_transport_loss_has_the_plans_total_and_true_gradients(metric, device):
    def losses(*given):
        return transport_loss(*given, metric, normalize=True, reduction="none")

    x, y, a, b = given = weighted_sets(device)
    totals = [transport(x[k], y[k], a[k], b, metric, normalize=True).total for k in (0, 1)]
    assert losses(*given).tolist() == pytest.approx(totals)
    # Under cityblock distance several plans tie, so only the weights have a gradient.
    points = (x.detach(), y.detach()) if metric == "cityblock" else (x, y)
    assert torch.autograd.gradcheck(losses, (*points, a, b), fast_mode=True, nondet_tol=1e-12)


def test_large_weighted_sets_get_the_same_loss_without_a_matrix(monkeypatch, device):
    found = []
    for entries in (100, 0):
        monkeypatch.setattr(loss, "_PLAN_ENTRIES", entries)
        given = weighted_sets(device)
        total = transport_loss(*given, normalize=True)
        found.append([total, *torch.autograd.grad(total, given)])
    torch.testing.assert_close(*found)


def test_equal_weights_give_the_matching_loss_and_unequal_totals_an_error():
    x, y = torch.rand((2, 3, 6, 2), generator=torch.manual_seed(0))
    torch.testing.assert_close(transport_loss(x, y), matching_loss(x, y))
    with pytest.raises(ValueError, match=r"set 2.*normalize=True"):
        transport_loss(x, y, torch.tensor([1.0, 1, 2])[:, None].expand(3, 6) / 6)


class WithoutDoubles(torch.Tensor):
    """Stands in for a tensor on Apple's MPS, which has no float64 until it is moved to the CPU."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        assert not isinstance(result, cls) or result.dtype != torch.float64, function
        return result


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_losses_make_no_float64_where_the_points_are(metric):
    x, y = torch.rand((2, 3, 6, 2), generator=torch.manual_seed(0))
    for function in (matching_loss, transport_loss):
        found = function(
            x.as_subclass(WithoutDoubles), y.as_subclass(WithoutDoubles), metric=metric
        )
        assert found.item() == function(x, y, metric=metric).item()
