"""Ordering turns on small differences, so it never runs in less than float32."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn


def widen(tensor: Tensor) -> Tensor:
    """Return ``tensor`` in float32, or in float64 if it is that already."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Return a context in which operations on ``tensor``'s device keep their types."""
    device = tensor.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()


class WideLinear(nn.Linear):
    """A Xavier-initialised linear layer that computes in its widened input's type."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = widen(x)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        with without_autocast(x):
            return nn.functional.linear(x, self.weight.to(x.dtype), bias)
