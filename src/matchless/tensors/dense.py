"""Products of large dense matrices, by the faster of the two libraries that torch ships."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from matchless.tensors import kernels
from matchless.tensors.precision import without_autocast

_ONEDNN_FROM = 512  # Below this side, copying the matrices for oneDNN costs what it saves.


def batch_product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b`` for two batches of matrices.

    Torch's default library uses AVX-512 only on Intel's processors. oneDNN uses it on any, which
    halves the time of a large float32 product on AMD's.
    """
    large = len(a) > 0 and a.shape[2] >= _ONEDNN_FROM and a.dtype == b.dtype == torch.float32
    if large and kernels.serves(a) and torch.backends.mkldnn.is_available():
        return _OneDnnProduct.apply(a, b)
    return torch.bmm(a, b)


class _OneDnnProduct(torch.autograd.Function):
    """Autograd would keep oneDNN's copies of both operands. This keeps only the originals."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return _times_transpose(a, b.mT)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        a, b = ctx.saved_tensors
        return _times_transpose(grad, b), _times_transpose(a.mT, grad.mT)


def _times_transpose(a: Tensor, b: Tensor) -> Tensor:
    with without_autocast(a):
        pairs = ((left.to_mkldnn(), right.to_mkldnn()) for left, right in zip(a, b, strict=True))
        return torch.stack([torch.nn.functional.linear(*pair).to_dense() for pair in pairs])
