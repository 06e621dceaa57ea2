import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.nn.functional import normalize, softplus
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from matchless.permutation import LowRankPermutation
from matchless.runtime.errors import InputError
from matchless.tensors import blocks

# The options of each form, and the plain formula for its matrix.
FORMS = {
    "relu": ({"threshold": 0.2}, lambda s: (s - 0.2).relu() / 0.8),
    "softplus": (
        {"threshold": 0.0, "nonlinearity": softplus},
        lambda s: softplus(s) / np.log1p(np.e),
    ),
    "softmax": ({"form": "softmax", "scale": 7.0}, lambda s: (7 * s).softmax(-1)),
    "softmax of tanh": (
        {"form": "softmax", "scale": 7.0, "nonlinearity": torch.tanh},
        lambda s: (7 * s.tanh()).softmax(-1),
    ),
}
N, M = 37, 41
ROWS, COLS = torch.tensor([[0, 5, 5], [36, 2, 0]]), torch.tensor([40, 3, 0])
MATCHES = torch.tensor(np.random.default_rng(0).permuted(np.tile(np.arange(M), (2, 1)), axis=1))[
    :, :N
]


def log_chosen(dense, floor):
    return (dense.gather(-1, MATCHES[..., None].to(dense.device))[..., 0] + floor).log()


def penalty(dense):
    return (dense.sum(-1) - 1).square().sum(-1) + (dense.sum(-2) - 1).square().sum(-1)


# Each operation, as the module does it and as the dense matrix does.
OPERATIONS = {
    "product": (lambda p, x: p @ x, lambda d, x, _: d @ x),
    "vector": (lambda p, x: p @ x[:, 0], lambda d, x, _: d @ x[:, 0]),
    "wide": (lambda p, x: p @ x.repeat(1, 50), lambda d, x, _: d @ x.repeat(1, 50)),
    "transpose": (lambda p, x: p.T @ x[:N], lambda d, x, _: d.mT @ x[:N]),
    "entries": (lambda p, _: p.entries(ROWS, COLS), lambda d, *_: d[..., ROWS, COLS]),
    "columns": (lambda p, _: p.column_sums(), lambda d, *_: d.sum(-2)),
    "penalty": (lambda p, _: p.column_penalty(), lambda d, *_: penalty(d)),
    "likelihood": (
        lambda p, _: p.log_likelihood(MATCHES),
        lambda d, _, floor: log_chosen(d, floor),
    ),
    "dense": (lambda p, _: p.to_dense(), lambda d, *_: d),
}


def limit_blocks(monkeypatch, entries):
    monkeypatch.setattr(blocks, "CPU_BLOCK_ENTRIES", entries)
    monkeypatch.setattr(blocks, "GPU_BLOCK_ENTRIES", entries)


@pytest.fixture
def small_blocks(monkeypatch):
    limit_blocks(monkeypatch, 1)


def leaves(device, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    shapes = (2, N, 4), (M, 4), (M, 3)
    return [torch.randn(s, generator=generator).to(device, dtype).requires_grad_() for s in shapes]


def cosines(v, w):
    return normalize(v, dim=-1) @ normalize(w, dim=-1).mT


def assert_same_values_and_gradients(ours, theirs, inputs, tolerance=1e-9):
    def with_gradients(value):
        weights = torch.arange(value.numel()).sin().view(value.shape).to(value)
        return value, *torch.autograd.grad(value, inputs, weights, materialize_grads=True)

    torch.testing.assert_close(*map(with_gradients, (ours, theirs)), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("form", FORMS)
def test_equals_the_dense_form(form, operation, device, small_blocks):
    (options, formula), (fast, slow) = FORMS[form], OPERATIONS[operation]
    v, w, x = inputs = leaves(device)
    ours = fast(LowRankPermutation.from_factors(v, w, **options), x)
    theirs = slow(formula(cosines(v, w)), x, 0 if "form" in options else 1e-5)
    assert_same_values_and_gradients(ours, theirs, inputs)


def test_fused_attention_in_float32_with_a_learned_scale(device):
    v, w, x = leaves(device, torch.float32)
    scale = torch.nn.Parameter(torch.tensor(7.0, device=device))
    p = LowRankPermutation.from_factors(v, w, form="softmax", scale=scale)
    assert [id(parameter) for parameter in p.parameters()] == [id(scale)]
    theirs = (scale * cosines(v, w)).softmax(-1) @ x
    assert_same_values_and_gradients(p @ x, theirs, [v, w, x, scale], 2e-4)


def test_a_learned_nonlinearity_gets_its_gradient(device, small_blocks):
    v, w, x = leaves(device)
    bend = torch.nn.PReLU().to(v)
    log_scale = torch.ones((), device=device, dtype=v.dtype, requires_grad=True)
    p = LowRankPermutation.from_factors(
        v, w, form="softmax", scale=log_scale.exp(), nonlinearity=bend
    )
    theirs = (log_scale.exp() * bend(cosines(v, w))).softmax(-1) @ x
    assert_same_values_and_gradients(p @ x, theirs, [v, w, x, bend.weight, log_scale])


def test_many_entries_at_once(device):
    v, w, _ = leaves(device, torch.float32)
    rows, cols = np.random.default_rng(0).integers(N, size=(2, 12_000))
    ours = LowRankPermutation.from_factors(v[0], w, threshold=0.2).entries(rows, cols)
    theirs = FORMS["relu"][1](cosines(v[0], w))[rows, cols]
    assert_same_values_and_gradients(ours, theirs, [v, w], 1e-3)


@pytest.mark.parametrize("k", [1, 5, N - 1])
def test_a_sample_is_the_softmax_over_its_columns(k, device, small_blocks):
    v, w, x = inputs = leaves(device)
    p = LowRankPermutation.from_factors(v, w, form="softmax", scale=7.0)
    for operation in ("product", "likelihood"):
        sample, logits = p.sample(MATCHES, k), 7 * cosines(v, w)
        drawn = torch.zeros_like(logits, dtype=torch.bool).scatter(-1, sample.columns, True)
        assert (drawn.sum(-1) == k + 1).all()
        assert torch.equal(sample.columns[..., 0].cpu(), MATCHES)
        dense = logits.masked_fill(~drawn, -torch.inf).softmax(-1)
        ours = sample @ x if operation == "product" else sample.log_likelihood()
        assert_same_values_and_gradients(ours, OPERATIONS[operation][1](dense, x, 0), inputs)
    assert not torch.equal(p.sample(MATCHES, k).columns, sample.columns)


class LargestTensor(TorchDispatchMode):
    entries = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.entries = max([self.entries, *sizes])
        return result


@pytest.mark.parametrize("form", ["relu", "softmax"])
def test_no_square_matrix_is_made_or_kept(form, device, monkeypatch):
    n, kept = 600, []
    limit_blocks(monkeypatch, n * n // 8)
    p = LowRankPermutation(n, form=form, device=device)
    x, order = torch.ones(n, 3, device=device), torch.arange(n)

    def keep(tensor):
        kept.append(tensor.numel())
        return tensor

    for job in (
        lambda: p @ x,
        lambda: p.T @ x,
        p.column_penalty,
        lambda: p.entries(order, order),
        lambda: p.log_likelihood(order),
        lambda: p.sample(order, 20) @ x,
    ):
        kept.clear()
        with LargestTensor() as largest:
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                result = job()
            result.sum().backward()
        assert largest.entries <= n * n // 8
        assert sum(kept) < n * n / 2


def test_backward_uses_the_settings_of_its_forward_pass(small_blocks):
    v, w, x = inputs = leaves("cpu")
    p = LowRankPermutation.from_factors(v, w, threshold=0.2)
    ours, p.threshold = p @ x, 0.9
    assert_same_values_and_gradients(ours, FORMS["relu"][1](cosines(v, w)) @ x, inputs)


@pytest.mark.parametrize("form", ["relu", "softmax", "stochastic"])
def test_learns_a_permutation_with_one_factor_frozen(form, device):
    order = torch.tensor(np.random.default_rng(0).permutation(30), device=device)
    p = LowRankPermutation(
        30, form=form.replace("stochastic", "softmax"), frozen="w", device=device
    )
    frozen, optimizer = p.w.clone(), torch.optim.Adam(p.parameters(), lr=0.1)
    for _ in p.anneal(*((-1, 0.5) if form == "relu" else (1, 20)), 150):
        optimizer.zero_grad()
        loss = (
            p.sample(order, 8).log_likelihood() if form == "stochastic" else p.log_likelihood(order)
        )
        (-loss.mean()).backward()
        optimizer.step()
    assert torch.equal(p.to_indices(), order)
    assert torch.equal(p.w, frozen)


def test_schedules():
    p = LowRankPermutation(5, form="softmax")
    assert [p.scale for _ in p.anneal(0, 10, 3)] == [0, 5, 10]
    assert [p.scale for _ in p.anneal(1, 100, 3, geometric=True)] == pytest.approx([1, 10, 100])


def test_rounding_is_optimal_where_the_argmax_collides(device):
    v, w, _ = leaves(device)
    p = LowRankPermutation.from_factors(v, w)
    assert len(p.argmax()[0].unique()) < N
    best = [linear_sum_assignment(s, True)[1] for s in cosines(v, w).detach().cpu().numpy()]
    assert np.array_equal(p.to_indices().cpu(), best)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LowRankPermutation(100, 6, form="relu"), "rank 6 is too small .* use rank 7"),
        (lambda: LowRankPermutation(100, 2, threshold=0.99), "rank 2 is too small"),
        (lambda: LowRankPermutation(100, threshold=1), "below 1"),
        (lambda: LowRankPermutation(100, threshold=-0.5), "no rank holds"),
        (lambda: next(LowRankPermutation(5).anneal(-1, 0.5, 9)), "give form='relu'"),
        (lambda: setattr(LowRankPermutation(5), "threshold", 0), "give form='relu'"),
        (lambda: LowRankPermutation(5, form="sinkhorn"), "form must be"),
        (lambda: LowRankPermutation(5, scale=float("nan")), "scale must be finite"),
        (lambda: LowRankPermutation(5) @ torch.ones(4, 2), r"shape \(4, 2\)"),
        (lambda: LowRankPermutation(5).log_likelihood([0, 1, 2, 3, 5]), "matches holds 5"),
        (lambda: LowRankPermutation(5).entries([-1], [0]), "rows holds -1"),
        (lambda: LowRankPermutation(5).sample(range(5), 5), "k must be below"),
        (lambda: LowRankPermutation.from_factors([[1, np.nan]], [[1, 0]]), r"v\[0, 1\] is NaN"),
        (lambda: LowRankPermutation.from_factors(np.eye(2), np.eye(3)), "share their rank"),
        (lambda: LowRankPermutation.from_indices([0, 2, 2]), "holds 2 more than once"),
        (lambda: LowRankPermutation.from_indices([1, 2, 3]), "not a permutation: it holds 3"),
        (lambda: LowRankPermutation.from_indices([0, np.nan]), "NaN"),
        (lambda: LowRankPermutation.from_indices([0, 0.5]), "whole numbers"),
        (lambda: LowRankPermutation.from_indices([]), "must be a permutation"),
        (lambda: LowRankPermutation.from_indices(range(100), 2), "or the threshold to 0.998"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
