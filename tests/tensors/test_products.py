import pytest
import torch

from matchless.tensors import attention, blocks, dense
from matchless.tensors.sparse import pair_products
from tests.ordering.reference import assert_same_function, draw


@pytest.mark.parametrize("softmax", [True, False])
@pytest.mark.parametrize("width", [3, 130])
def test_attention_equals_the_dense_formulas(device, monkeypatch, softmax, width):
    torch.manual_seed(0)
    monkeypatch.setattr(blocks, "CPU_BLOCK_ENTRIES", 1)
    monkeypatch.setattr(blocks, "GPU_BLOCK_ENTRIES", 1)
    queries, keys = draw(device, 2, 1, 37, 4), draw(device, 41, 4)
    values = draw(device, 3, 41, width)
    inputs = [queries, keys, values]

    def weights():
        return (queries @ keys.T).softmax(-1) if softmax else (queries @ keys.T).relu()

    assert_same_function(attention.attend(*inputs, softmax), weights() @ values, inputs)
    spread = attention.spread(queries, keys, values[:, :37], softmax)
    assert_same_function(spread, weights().mT @ values[:, :37], inputs)


@pytest.mark.parametrize("pairs", [50, 12_000])
def test_pair_products_are_entries_of_the_dense_product(device, pairs):
    torch.manual_seed(0)
    v, w = draw(device, 37, 5), draw(device, 41, 5)
    rows, cols = torch.randint(35, (2, pairs), device=device)
    assert_same_function(pair_products(v, w, rows, cols), (v @ w.T)[rows, cols], [v, w])


def test_the_product_of_large_matrices_equals_torchs_with_its_gradients(monkeypatch):
    monkeypatch.setattr(dense, "_ONEDNN_FROM", 8)
    torch.manual_seed(0)
    a, b = torch.randn(2, 5, 19, requires_grad=True), torch.randn(2, 19, 7, requires_grad=True)
    results = []
    for product in (dense.batch_product, torch.bmm):
        value = product(a, b)
        results.append([value, *torch.autograd.grad(value.sin().sum(), [a, b])])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
