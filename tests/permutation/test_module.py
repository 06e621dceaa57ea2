"""``LowRankPermutation`` does what users expect of any torch module."""

import copy
import pickle

import pytest
import torch
from safetensors.torch import load, save
from torch import nn

from matchless.permutation import LowRankPermutation
from matchless.tensors import blocks


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("annealed", [False, True])
@pytest.mark.parametrize("n", [100, 300])
def test_the_defaults_learn_a_shuffle(n, annealed, device):
    x, order = torch.randn(n, 16).to(device), torch.randperm(n).to(device)
    p = LowRankPermutation(n, device=device)
    optimizer = torch.optim.Adam(p.parameters(), lr=0.1)
    for _ in p.anneal(1, 20, 200) if annealed else range(200):
        optimizer.zero_grad()
        error = (p @ x - x[order]).square().mean()
        (error + 0.01 * p.column_penalty()).backward()
        optimizer.step()
    assert torch.equal(p.to_indices(), order)
    assert error < 0.02


def test_rounding_follows_a_scale_that_has_turned_negative():
    p = LowRankPermutation.from_factors(-torch.eye(4), torch.eye(4), scale=torch.tensor(-9.0))
    assert p.to_indices().tolist() == p.argmax().tolist() == p.to_dense().argmax(1).tolist()


def test_torchs_generator_governs_unless_a_seed_is_given():
    v, order = torch.randn(50, 4), torch.arange(50)

    def draws(torch_seed, **options):
        torch.manual_seed(torch_seed)
        wrappers = [LowRankPermutation.from_factors(v, v, **options) for _ in range(2)]
        columns = [p.sample(order, 3).columns.tolist() for p in wrappers]
        return LowRankPermutation(50, **options).v.tolist(), *columns

    first = draws(1)
    assert first == draws(1)
    assert first[1] != first[2]
    assert all(a != b for a, b in zip(first, draws(2), strict=True))
    assert draws(1, seed=7) == draws(2, seed=7)


@pytest.mark.parametrize(
    ("options", "schedule"),
    [({}, (1, 7.3)), ({"form": "softmax"}, (1, 7.3)), ({"form": "relu"}, (-1, 0.123456789))],
)
def test_a_copy_or_a_state_dict_holds_all_that_the_output_depends_on(options, schedule):
    saved, loaded = (nn.Sequential(LowRankPermutation(9, **options)) for _ in range(2))
    list(saved[0].anneal(*schedule, 3))
    loaded.load_state_dict(load(save(saved.state_dict())))
    x = torch.randn(9, 2)
    for twin in loaded, copy.deepcopy(saved), pickle.loads(pickle.dumps(saved)):
        assert torch.equal(twin(x), saved(x))


def test_a_module_made_without_memory_can_be_filled():
    with torch.device("meta"):
        p = LowRankPermutation(9, seed=1)
    assert p.v.is_meta
    p = LowRankPermutation(9, device="meta").to_empty(device="cpu")
    p.reset_parameters()
    torch.testing.assert_close(p.v.norm(dim=1), torch.ones(9))
    assert p.scale == 1


@pytest.mark.parametrize(
    "options", [{"scale": 5.0}, {"scale": 5.0, "nonlinearity": torch.tanh}, {"form": "relu"}]
)
def test_autocast_and_narrow_factors_leave_the_sums_exact(options, device, monkeypatch):
    monkeypatch.setattr(blocks, "CPU_BLOCK_ENTRIES", 1)
    monkeypatch.setattr(blocks, "GPU_BLOCK_ENTRIES", 1)
    p, order = LowRankPermutation(600, device=device, **options), torch.arange(600)
    x = torch.randn(600, 2).to(device)

    def results():
        values = [p @ x, p.column_sums(), p.log_likelihood(order), p.entries(order, order)]
        return values, torch.autograd.grad(sum(value.square().sum() for value in values), p.v)

    with torch.autocast(torch.device(device).type, torch.bfloat16):
        under_autocast = results()[0], p.to_dense()
    torch.testing.assert_close(under_autocast, (results()[0], p.to_dense()))
    narrow = p.bfloat16().column_sums()
    torch.testing.assert_close(narrow, p.float().column_sums().bfloat16())


@pytest.mark.parametrize(
    "options", [{}, {"form": "relu"}, {"scale": 5.0, "nonlinearity": torch.tanh}]
)
def test_one_graph_serves_a_whole_schedule(options, device, monkeypatch):
    monkeypatch.setattr(blocks, "CPU_BLOCK_ENTRIES", 1)
    monkeypatch.setattr(blocks, "GPU_BLOCK_ENTRIES", 1)
    p, x = LowRankPermutation(20, device=device, **options), torch.randn(20, 3).to(device)

    def loss(x):
        return (p @ x).square().sum() + p.column_penalty()

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    # Ten steps are more than torch allows recompilations for.
    for _ in p.anneal(*((0, 0.5) if p.form == "relu" else (1, 9)), 10):
        both = [(y, torch.autograd.grad(y, [*p.parameters()])) for y in (compiled(x), loss(x))]
        torch.testing.assert_close(*both, rtol=1e-4, atol=1e-4)
