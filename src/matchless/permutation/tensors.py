"""Turning a caller's arrays, indices and permutations into checked tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from matchless.runtime.checks import finite_array, real_array
from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError
from matchless.runtime.types import Array, Device
from matchless.tensors.precision import has_float64, widen, widest_type


class Operator:
    """A matrix that is known only through ``self @ x``."""

    def __matmul__(self, x: Array) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, args: Sequence[Any] = (), kwargs: object = None
    ) -> Tensor:
        # torch.compile does not look up __matmul__. It sends ``self @ x`` here, with the operands
        # swapped. Outside the compiler, that call means ``x @ self``, which is not offered.
        if torch.compiler.is_compiling() and function is Tensor.matmul:
            return args[1].__matmul__(args[0])
        return NotImplemented


def torch_device(device: Device, *inputs: object) -> torch.device:
    """Return the device asked for, or else that of the inputs. A module may live on any."""
    if device is not None:
        return torch.device(choose_device(device) if "cuda" in str(device) else device)
    devices = [value.device for value in inputs if isinstance(value, Tensor)]
    accelerators = [each for each in devices if each.type != "cpu"]
    return [*accelerators, *devices, torch.get_default_device()][0]


def as_tensor(value: Array, name: str, device: torch.device | str) -> Tensor:
    """Return real numbers as a tensor on ``device``. A tensor keeps its gradient."""
    if not isinstance(value, Tensor):
        value = torch.from_numpy(real_array(value, name).copy())
    if value.is_complex():
        raise InputError(f"{name} must hold real numbers, but its type is {value.dtype}.")
    lacking = value.dtype == torch.float64 and not has_float64(torch.device(device))
    return (value.float() if lacking else value).to(device)


def as_indices(value: Array, name: str, count: int, device: torch.device | str) -> Tensor:
    """Return int64 indices, each of them from 0 to ``count - 1``."""
    indices = as_tensor(value, name, device)
    if indices.numel() == 0 or torch.compiler.is_compiling():  # A graph cannot branch on values.
        return indices.long()
    if indices.is_floating_point() or indices.dtype == torch.bool:
        finite_array(indices, name)
        if indices.dtype == torch.bool or not torch.equal(indices, indices.round()):
            raise InputError(f"{name} must hold whole numbers, but its type is {indices.dtype}.")
    indices = indices.long()
    for end in torch.stack(indices.aminmax()).tolist():
        if not 0 <= end < count:
            raise InputError(f"{name} holds {end}, but must lie between 0 and {count - 1}.")
    return indices


def as_permutation(value: Array, name: str, device: torch.device | str) -> Tensor:
    """Return int64 indices of shape ``(..., n)`` that hold each of 0 to ``n - 1`` once."""
    indices = as_tensor(value, name, device)
    if indices.ndim == 0 or indices.numel() == 0:
        raise InputError(f"{name} must be a permutation, but has shape {tuple(indices.shape)}.")
    indices = as_indices(indices, f"{name} is not a permutation: it", indices.shape[-1], device)
    uses = torch.zeros_like(indices).scatter_add_(-1, indices, torch.ones_like(indices))
    if uses.max() > 1:
        twice = int(uses.argmax()) % indices.shape[-1]
        raise InputError(f"{name} is not a permutation: it holds {twice} more than once.")
    return indices


def multiply(
    product: Callable[[Tensor], Tensor],
    x: Array,
    length: int,
    device: torch.device,
    dtype: torch.dtype,
) -> Tensor:
    """Return ``product(x)`` for a vector or a batch of matrices with ``length`` rows.

    The result's type loses nothing of ``x`` or of ``dtype``. The sums are at least float32.
    """
    x = as_tensor(x, "x", device)
    if x.ndim == 0 or x.shape[-2 if x.ndim > 1 else 0] != length:
        raise InputError(
            f"x must have shape ({length},) or (..., {length}, d), but has shape {tuple(x.shape)}."
        )
    dtype = torch.promote_types(x.dtype, dtype) if x.is_floating_point() else widest_type(device)
    x = widen(x.to(dtype))
    return (product(x[:, None])[..., 0] if x.ndim == 1 else product(x)).to(dtype)
