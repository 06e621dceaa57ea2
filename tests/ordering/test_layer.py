import copy
import itertools
import pickle

import pytest
import torch

from matchless.ordering import (
    LinearAssignment,
    LowRankOrdering,
    PermutationOptimization,
    ScoreOrdering,
    comparator,
    ordering_cost,
)
from matchless.runtime.errors import InputError, InputTypeError
from matchless.tensors import kernels
from tests.ordering.reference import assert_same_function, direct_layer, direct_sinkhorn, draw


def difference(a, b):
    return a - b.mT


FORMS = {
    "dense": lambda: PermutationOptimization(3, steps=3),
    "converged": lambda: PermutationOptimization(3, steps=2, tolerance=1e-12),
    "low-rank": lambda: LowRankOrdering(3, steps=3),
    "score": lambda: ScoreOrdering(3, steps=3),
}


@pytest.fixture(params=FORMS)
def layer(request, device):
    """Each form of the layer in turn, for what all of them promise."""
    return FORMS[request.param]().to(device)


def test_known_values(device):
    layer = PermutationOptimization(1, steps=2, comparator=difference).to(device)
    x = torch.tensor([[[0.1], [0.5], [0.9]]], device=device)
    trace = layer.trace(x)
    found = torch.stack([trace.logits[0, 0], *trace.permutations[0, -1, :2], layer(x).flatten()])
    wanted = [
        [2.64466, 0.67051, -1.97414],
        [0.78069, 0.21146, 0.00770],
        [0.21161, 0.57709, 0.21161],
        [0.19081, 0.5, 0.80919],
    ]
    torch.testing.assert_close(found.cpu(), torch.tensor(wanted), rtol=0, atol=1e-5)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(
    ("n", "options"),
    [
        (2, {}),
        (7, {"temperature": 0.7, "rounds": 2, "step_size": 2.0}),
        (131, {"steps": 2}),
        (5, {"shape": 5, "start": "linear", "temperature": 2.0}),
        (6, {"shape": (2, 3)}),
        (12, {"shape": (2, 3, 2), "start": "linear"}),
    ],
)
def test_values_and_gradients_equal_the_direct_version(device, monkeypatch, n, options):
    monkeypatch.setattr(comparator, "_BLOCK_ENTRIES", 2000)
    layer = PermutationOptimization(3, 19, **options).to(device, torch.float64)
    x = draw(device, 3, n, 3)
    assert_same_function(layer(x), direct_layer(layer, x), [x, *layer.parameters()])


def test_threads_share_the_sets(monkeypatch):
    monkeypatch.setattr(kernels, "_ENTRIES_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    layer, x = PermutationOptimization(3).double(), draw("cpu", 7, 5, 3)
    assert_same_function(layer(x), direct_layer(layer, x), [x, *layer.parameters()])


def test_gradcheck(layer, device):
    mask = torch.tensor([[1, 1, 1, 1], [0, 1, 1, 1]], device=device).bool()
    names, parameters = zip(*layer.double().named_parameters(), strict=True)

    def run(x, *values):
        return torch.func.functional_call(layer, dict(zip(names, values, strict=True)), (x, mask))

    inputs = draw(device, 2, 4, 3), *parameters
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True, nondet_tol=1e-12)


def test_the_input_order_does_not_matter(layer, device):
    x, shuffle = draw(device, 2, 9, 3), torch.randperm(9).to(device)
    torch.testing.assert_close(layer(x[:, shuffle]), layer(x))
    assert torch.equal(shuffle[layer.order(x[:, shuffle])], layer.order(x))


def test_ragged_sets_equal_the_unpadded_ones(layer, device):
    x = draw(device, 4, 6, 3)
    mask = (
        torch.tensor([[1] * 6, [0, 1, 0, 1, 1, 1], [0, 0, 1, 0, 0, 0], [0] * 6]).bool().to(device)
    )
    padded, alone = x.masked_fill(~mask[..., None], torch.nan), torch.zeros_like(x)
    layer.double()
    for index, (real, order) in enumerate(zip(mask, layer.order(padded, mask), strict=True)):
        elements = x[index, real][None]
        alone[index, : real.sum()] = layer(elements)[0]
        places = real.nonzero()[layer.order(elements)[0]]
        assert torch.equal(order, torch.cat([places, (~real).nonzero()]).flatten())
    assert_same_function(layer(padded, mask), alone, [x, *layer.parameters()])


@pytest.mark.parametrize("shape", [(2, 1), (2, 40), (2, 0), (0, 4)])
def test_one_element_equal_elements_and_none(layer, device, shape):
    x = torch.full((*shape, 3), 0.3, device=device, requires_grad=True)
    ordered = layer(x)
    torch.testing.assert_close(ordered, x)
    assert layer.order(x).sort().values.tolist() == [list(range(shape[1]))] * shape[0]
    (ordered * torch.rand_like(x)).sum().backward()
    assert all(
        (each.grad.abs() < 10).all() for each in (x, *layer.parameters()) if each.grad is not None
    )


def test_values_are_moved_in_place_of_x(layer, device):
    x = draw(device, 2, 5, 3)
    torch.testing.assert_close(layer(x, values=x[..., 0]), layer(x)[..., 0])
    torch.testing.assert_close(layer(x, values=x[:, :, None]), layer(x)[:, :, None])


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_costs_no_precision(layer, device, dtype):
    x = torch.randn(2, 8, 3).to(device).requires_grad_()
    with torch.autocast(torch.device(device).type, dtype):
        ordered, narrow = layer(x), layer(x.to(dtype))
    assert_same_function(ordered, layer(x), [x, *layer.parameters()], 1e-5)
    torch.testing.assert_close(narrow, layer(x.to(dtype).float()).to(dtype))
    assert layer.to(dtype)(x.to(dtype)).isfinite().all()


def test_a_layer_can_be_copied(layer, device):
    x = draw(device, 2, 5, 3)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        torch.testing.assert_close(twin(x), layer(x))


def test_bad_input_is_named(layer, device):
    x = torch.rand(2, 5, 3, device=device)
    with pytest.raises(InputError, match=r"\(batch, n, 3\), but has \(5, 3\)"):
        layer(x[0])
    with pytest.raises(InputTypeError, match="floating-point"):
        layer(x.long())
    with pytest.raises(InputTypeError, match="mask must be boolean"):
        layer(x, x[..., 0])
    with pytest.raises(InputError, match="mask must have shape"):
        layer(x, x[0] > 0)
    with pytest.raises(InputError, match="values' shape"):
        layer(x, values=x[0])
    x[1, 2, 0] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        layer.order(x)
    assert layer(x).isnan().flatten(1).any(1).tolist() == [False, True]


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="give shape"):
        PermutationOptimization(1, start="linear")
    with pytest.raises(InputError, match="has 6 positions"):
        PermutationOptimization(1, shape=(2, 3))(torch.rand(1, 5, 1))
    with pytest.raises(InputError, match="comparator must return"):
        PermutationOptimization(1, shape=(2, 2), comparator=difference)(torch.rand(1, 4, 1))
    with pytest.raises(InputError, match="ScoreOrdering"):
        PermutationOptimization(1)(torch.rand(1, 100_000, 1))


def test_the_hard_order_is_the_best_assignment(device):
    layer, x = PermutationOptimization(3).to(device, torch.float64), draw(device, 6, 5, 3)
    every = torch.tensor(list(itertools.permutations(range(5))), device=device)
    trace = layer.trace(x)
    for source, scores in ("logits", trace.logits), ("permutation", layer.permutation(x)):
        best = scores[:, every, torch.arange(5, device=device)].sum(2).argmax(1)
        assert torch.equal(layer.order(x, source=source), every[best])


def test_close_float32_numbers_are_sorted_exactly(device):
    layer = PermutationOptimization(1, comparator=difference, step_size=4).to(device)
    x = torch.rand(2, 200, 1).to(device)
    x[:, :20] = x[:, 20:40] + 2e-7
    assert torch.equal(layer.order(x), x[..., 0].argsort())


def test_a_lattice_lays_points_out_and_each_step_lowers_the_cost(device):
    def by_coordinate(a, b):
        return (a[:, :, None] - b[:, None]).permute(0, 3, 1, 2)

    layer = PermutationOptimization(2, shape=(2, 3), comparator=by_coordinate).to(device)
    shuffle = torch.randperm(6).to(device)
    x = torch.stack([shuffle // 3, shuffle % 3], 1)[None].float()
    assert torch.equal(layer.order(x)[0], shuffle.argsort())
    trace = layer.trace(x)
    costs = [ordering_cost(trace.comparisons, p, (2, 3)) for p in trace.permutations.unbind(1)]
    assert len(costs) == 7
    assert (torch.cat(costs).diff() < 0).all()


def test_linassign_is_sinkhorn_on_linear_scores(device):
    layer = LinearAssignment(3, 4, clamp=0.5).to(device, torch.float64)
    x = draw(device, 2, 4, 3)
    wanted = direct_sinkhorn((x @ layer.start.weight.T).clamp(-0.5, 0.5)).mT @ x
    assert_same_function(layer(x), wanted, [x, *layer.parameters()])


def test_noise_is_gumbel_and_only_in_training(device):
    layer = LinearAssignment(1, 10, noise=2.0).to(device)
    x = torch.zeros(200, 10, 1, device=device)
    noise = layer.trace(x).logits.detach() / 2
    assert [noise.mean().item(), noise.var().item()] == pytest.approx([0.577, 1.645], rel=0.08)
    assert torch.equal(layer.order(x), layer.order(x))
    assert not layer.eval().trace(x).logits.any()


@pytest.mark.parametrize("form", [PermutationOptimization, LowRankOrdering])
def test_it_compiles_to_one_graph(form, device):
    layer, x = form(3, steps=2, rounds=2).to(device, torch.float64), draw(device, 1, 5, 3)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_same_function(compiled(x), layer(x), [x, *layer.parameters()])


def test_autocast_does_not_blur_the_order_of_the_callers_own_network(device):
    score, x = torch.nn.Linear(1, 1, bias=False).to(device), torch.rand(1, 100, 1).to(device) + 9
    torch.nn.init.ones_(score.weight)
    dense = PermutationOptimization(1, comparator=lambda a, b: difference(score(a), score(b)))
    for layer in dense, ScoreOrdering(1, network=score):
        with torch.autocast(torch.device(device).type, torch.bfloat16):
            assert torch.equal(layer.to(device).order(x), x[..., 0].argsort())
