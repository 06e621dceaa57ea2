import pytest
import torch

from matchless.tensors import kernels


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["kernels", "torch"])
def either_path(request, monkeypatch):
    """Run a test on the CPU's kernels, and again on the torch code that other devices use."""
    if request.param == "torch":
        monkeypatch.setattr(kernels, "serves", lambda tensor: False)
