"""Inner products of listed pairs of rows, in memory that does not grow with pairs times rank."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from matchless.permutation.streaming import over_rows
from matchless.permutation.tensors import take_rows
from matchless.runtime.kernel import summing_kernel

_WORTH_COMPILING = 10_000


def pair_products(v: Tensor, w: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    """Return ``(v @ w.mT)[..., rows, cols]``, for two vectors of indices known to be in range."""
    plain = v.is_cpu and v.ndim == w.ndim == 2 and v.dtype == torch.float32
    if plain and len(rows) >= _WORTH_COMPILING:  # Torch's gather is far slower on a CPU.
        return _Compiled.apply(*(part.contiguous() for part in (v, w, rows, cols)))

    def products(rows: Tensor, cols: Tensor, v: Tensor, w: Tensor) -> Tensor:
        return (take_rows(v, rows[:, 0]) * take_rows(w, cols[:, 0])).sum(-1, keepdim=True)

    width = max(v[..., 0, :].numel(), w[..., 0, :].numel())
    return over_rows(products, width, [rows[:, None], cols[:, None]], [v, w])[..., 0]


@summing_kernel
def _products(
    v: np.ndarray, w: np.ndarray, rows: np.ndarray, cols: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(rows)):
        i, j, total = rows[pair], cols[pair], np.float32(0)
        for k in range(v.shape[1]):
            total += v[i, k] * w[j, k]
        out[pair] = total


@summing_kernel
def _add_rows(
    w: np.ndarray, rows: np.ndarray, cols: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(rows)):
        i, j, weight = rows[pair], cols[pair], weights[pair]
        for k in range(w.shape[1]):
            out[i, k] += weight * w[j, k]


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        context.save_for_backward(*inputs)
        v, w, rows, cols = (part.detach().numpy() for part in inputs)
        out = np.empty(len(rows), np.float32)
        _products(v, w, rows, cols, out)
        return torch.from_numpy(out)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        v, w, rows, cols = (part.detach().numpy() for part in context.saved_tensors)
        weights, for_v, for_w = gradient.contiguous().numpy(), np.zeros_like(v), np.zeros_like(w)
        _add_rows(w, rows, cols, weights, for_v)
        _add_rows(v, cols, rows, weights, for_w)
        return torch.from_numpy(for_v), torch.from_numpy(for_w), None, None
