"""The matrix product that takes most of the layer's time on large sets."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from matchless.ordering import kernels
from matchless.tensors.precision import without_autocast

_ONEDNN_FROM = 512


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b`` on batches of matrices.

    Large float32 products go to oneDNN, which uses AVX-512 on AMD processors where torch's default
    library does not, and is then nearly twice as fast.
    """
    large = a.shape[2] >= _ONEDNN_FROM and len(a) > 0 and a.dtype == torch.float32
    if large and kernels.serves(a) and torch.backends.mkldnn.is_available():
        return _Product.apply(a, b)
    return torch.bmm(a, b)


def _times_transpose(a: Tensor, b: Tensor) -> Tensor:
    with without_autocast(a):
        products = [
            torch.nn.functional.linear(left.to_mkldnn(), right.to_mkldnn()).to_dense()
            for left, right in zip(a, b, strict=True)
        ]
    return torch.stack(products)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return _times_transpose(a, b.mT)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        a, b = ctx.saved_tensors
        return _times_transpose(grad, b), _times_transpose(a.mT, grad.mT)
