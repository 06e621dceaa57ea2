import pytest
import torch

from matchless.ordering import LowRankOrdering, PermutationOptimization, ScoreOrdering
from matchless.tensors import blocks
from tests.ordering.reference import assert_same_function, draw

SCORES = {
    "uniform": torch.rand,
    "normal": torch.randn,
    "two clusters": lambda n: (torch.rand(n) > 0.5) + 0.01 * torch.randn(n),
    "outlier": lambda n: torch.cat([torch.randn(n - 1), torch.tensor([300.0])]),
    "long tail": lambda n: (2 * torch.randn(n)).exp(),
}


def dense_twin(layer):
    def compare(a, _):
        outputs = layer.network(a)
        if isinstance(layer, ScoreOrdering):
            return outputs.expand(-1, -1, a.shape[1])
        u, v = outputs.chunk(2, -1)
        return u @ v.mT

    twin = PermutationOptimization(layer.features, steps=layer.steps, comparator=compare)
    twin.step_size = layer.step_size
    return twin


@pytest.mark.parametrize("step_size", [1, 30])
def test_low_rank_equals_the_dense_layer(device, monkeypatch, step_size):
    monkeypatch.setattr(blocks, "CPU_BLOCK_ENTRIES", 500)
    layer = LowRankOrdering(3, rank=3, step_size=step_size).to(device, torch.float64)
    x, twin = draw(device, 2, 43, 3), dense_twin(layer)
    assert_same_function(layer(x), twin(x), [x, *layer.parameters()], 1e-7)
    assert torch.equal(layer.order(x), twin.order(x))


@pytest.mark.parametrize("step_size", [1, 3, 10])
@pytest.mark.parametrize("kind", SCORES)
def test_interpolation_stays_accurate_as_the_step_size_grows(device, kind, step_size):
    layer = ScoreOrdering(1, network=lambda x: x, step_size=step_size).to(device, torch.float64)
    x = SCORES[kind](700).view(1, -1, 1).to(device, torch.float64).requires_grad_()
    values, twin = torch.cat([x.detach(), draw(device, 1, 700, 1).detach()], 2), dense_twin(layer)
    assert_same_function(layer(x, values=values), twin(x, values=values), [x], 1e-4)


def test_the_score_form_has_the_dense_layers_gradients_and_order(device):
    layer = ScoreOrdering(3).to(device, torch.float64)
    x, twin = draw(device, 1, 400, 3), dense_twin(layer)
    assert_same_function(layer(x), twin(x), [x, *layer.parameters()], 1e-5)
    assert torch.equal(layer.order(x), twin.order(x))


def test_a_large_set_in_float32_equals_the_dense_layer_on_its_distinct_elements(device):
    layer = ScoreOrdering(1, network=lambda x: x).to(device)
    x = torch.randn(1, 500, 1).to(device)
    with torch.no_grad():
        ordered = layer(x.repeat(1, 200, 1)).view(1, 500, 200, 1).mean(2)
        # They differ only in how finely the positions are cut.
        torch.testing.assert_close(ordered, dense_twin(layer)(x), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("form", "n"), [(LowRankOrdering, 1500), (ScoreOrdering, 20_000)])
def test_what_is_saved_for_backward_is_linear_in_n(device, form, n):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
        form(2, steps=2).to(device)(torch.randn(1, n, 2).to(device))
    assert 0 < sum(sizes) < 400 * n
