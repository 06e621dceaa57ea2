"""The one way to choose a device. Nothing here imports torch unless a GPU is asked for."""

import re
import sys
from typing import Any

from matchless.runtime.errors import InputError, Option
from matchless.runtime.extras import require
from matchless.runtime.types import Device


def is_tensor(value: object) -> bool:
    """Return whether ``value`` is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def choose_device(device: Device, *inputs: Any) -> str:
    """Return ``"cpu"`` or ``"cuda:N"``: the device asked for, or else where the inputs live."""
    if device is None:
        on_gpu = [value.device for value in inputs if is_tensor(value) and value.is_cuda]
        return str(on_gpu[0]) if on_gpu else "cpu"
    name = str(device)
    if name == "cpu":
        return name
    if not re.fullmatch(r"cuda(:\d+)?", name):
        raise InputError(
            "{option} must be 'cpu', 'cuda' or 'cuda:N', but is {name!r}.",
            option=Option("device"),
            name=name,
        )
    require("torch")
    import torch

    count = torch.cuda.device_count()
    if int(name[5:] or 0) >= count:
        raise InputError(
            "{option} is {name!r}, but torch sees {count} GPUs; use {remedy}.",
            option=Option("device"),
            name=name,
            count=count,
            remedy=Option("device", "cpu"),
        )
    return name if ":" in name else f"cuda:{torch.cuda.current_device()}"
