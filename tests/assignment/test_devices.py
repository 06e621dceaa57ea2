"""Devices that cannot do all that a data centre's GPU can."""

from types import SimpleNamespace

import pytest

from matchless import assign_batch
from matchless.runtime import devices

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("triton", "compiler", "inferred"),
    [(1, "gcc", "cuda:0"), (None, "gcc", "cpu"), (1, None, "cpu")],
)
def test_only_an_inferred_gpu_gives_way_to_the_cpu(triton, compiler, inferred, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(devices, "choose_device", lambda *_: "cuda:0")
    monkeypatch.setattr(devices, "find_spec", lambda _: triton)
    monkeypatch.setattr(devices.shutil, "which", lambda _: compiler)
    monkeypatch.setattr(devices, "_triton_runs", devices._triton_runs.__wrapped__)
    assert devices.kernel_device(None) == inferred
    assert devices.kernel_device("cuda") == "cuda:0"


def test_totals_reach_apples_gpu_in_float32(monkeypatch):
    results = assign_batch(torch.ones((2, 3, 3)))
    results._home = SimpleNamespace(type="mps")
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: tensor)
    assert (results.totals.dtype, results.col_of_row.dtype) == (torch.float32, torch.int64)
    assert results.totals.tolist() == [3, 3]
