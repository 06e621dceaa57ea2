"""Input checks and indexing for tensors with leading batch dimensions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from matchless.runtime.checks import finite_array


def as_tensor(value: Any, device: torch.device | str | None = None) -> Tensor:
    """Return a tensor, on ``device`` if one is given. A tensor keeps its gradient."""
    return (value if isinstance(value, Tensor) else torch.tensor(np.array(value))).to(device=device)


def as_indices(value: Any, name: str, count: int, device: torch.device | str) -> Tensor:
    """Return int64 indices, each of them from 0 to ``count - 1``."""
    indices = as_tensor(value, device)
    if indices.numel() == 0:
        return indices.long()
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
        finite_array(indices, name)
        if indices.dtype == torch.bool or not torch.equal(indices, indices.round()):
            raise ValueError(f"{name} must hold whole numbers, but its type is {indices.dtype}.")
    indices = indices.long()
    for end in torch.stack(indices.aminmax()).tolist():
        if not 0 <= end < count:
            raise ValueError(f"{name} holds {end}, but must lie between 0 and {count - 1}.")
    return indices


def as_permutation(value: Any, name: str, device: torch.device | str) -> Tensor:
    """Return int64 indices of shape ``(..., n)`` that hold each of 0 to ``n - 1`` once."""
    indices = as_tensor(value, device)
    if indices.ndim == 0 or indices.numel() == 0:
        raise ValueError(f"{name} must be a permutation, but has shape {tuple(indices.shape)}.")
    indices = as_indices(indices, f"{name} is not a permutation: it", indices.shape[-1], device)
    uses = torch.zeros_like(indices).scatter_add_(-1, indices, torch.ones_like(indices))
    if uses.max() > 1:
        twice = int(uses.argmax()) % indices.shape[-1]
        raise ValueError(f"{name} is not a permutation: it holds {twice} more than once.")
    return indices


def multiply(product: Any, x: Any, length: int, like: Tensor) -> Tensor:
    """Return ``product(x)`` for a vector or a batch of matrices with ``length`` rows.

    ``x`` is first given a type that loses nothing of it or of ``like``.
    """
    x = as_tensor(x, like.device)
    if x.ndim == 0 or x.shape[-2 if x.ndim > 1 else 0] != length or x.is_complex():
        raise ValueError(
            f"x must be real, of shape ({length},) or (..., {length}, d), "
            f"but is {x.dtype} of shape {tuple(x.shape)}."
        )
    x = x.to(torch.promote_types(x.dtype, like.dtype) if x.is_floating_point() else torch.float64)
    return product(x[:, None])[..., 0] if x.ndim == 1 else product(x)
