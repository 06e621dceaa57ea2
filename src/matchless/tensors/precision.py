"""Keeping long sums and small differences in float32 or better, on any device."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def widen(tensor: Tensor) -> Tensor:
    """Return ``tensor`` in float32, or in float64 if it is that already."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def has_float64(device: torch.device) -> bool:
    """Return whether ``device`` is known to compute in float64. Apple's MPS does not."""
    return device.type in ("cpu", "cuda")


def widest_type(device: torch.device) -> torch.dtype:
    """Return the most precise floating-point type that ``device`` has."""
    return torch.float64 if has_float64(device) else torch.float32


def in_float64(tensor: Tensor) -> Tensor:
    """Return ``tensor`` in float64, on the CPU if its own device has no such type."""
    return (tensor if has_float64(tensor.device) else tensor.cpu()).double()


def converted(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return ``tensor`` on ``device`` in ``dtype``. Only a device with float64 converts it."""
    if has_float64(device):
        return tensor.to(device).to(dtype)
    return tensor.to(dtype).to(device)


def like(tensor: Tensor, other: Tensor) -> Tensor:
    """Return ``tensor`` with the device and the type of ``other``."""
    return converted(tensor, other.device, other.dtype)


def _autocasts(tensor: Tensor) -> bool:
    device = tensor.device.type
    # Torch 2.11 cannot compile the question whether a device has autocast.
    available = torch.compiler.is_compiling() or torch.amp.is_autocast_available(device)
    return available and torch.is_autocast_enabled(device)


def undo_autocast(tensor: Tensor) -> Tensor:
    """Return ``tensor`` in the type that it would have had, were autocast off."""
    return widen(tensor) if _autocasts(tensor) else tensor


def without_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    """Return a context in which operations on ``tensor``'s device keep their types."""
    return (
        torch.autocast(tensor.device.type, enabled=False) if _autocasts(tensor) else nullcontext()
    )
