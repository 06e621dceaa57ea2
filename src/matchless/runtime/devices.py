"""The one way to choose a device. Nothing here imports torch unless a GPU is asked for."""

import os
import re
import shutil
import sys
from functools import cache
from importlib.util import find_spec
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


def kernel_device(device: Device, *inputs: Any) -> str:
    """Like ``choose_device``, for work that needs Triton on a GPU.

    Where Triton cannot run, as on Windows, inputs on a GPU are solved on the CPU. A GPU that was
    asked for by name is never replaced.
    """
    chosen = choose_device(device, *inputs)
    return "cpu" if device is None and chosen != "cpu" and not _triton_runs() else chosen


@cache
def _triton_runs() -> bool:
    """Return whether Triton is installed, with the C compiler that builds its launchers."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return find_spec("triton") is not None and bool(compiler)


def to_device(values: Any, device: Any) -> Any:
    """Copy an array or a tensor to a torch device. Apple's MPS has no float64, and gets float32."""
    import torch

    tensor = torch.as_tensor(values)
    if tensor.dtype == torch.float64 and device.type == "mps":
        tensor = tensor.float()
    return tensor.to(device, copy=True)
