"""A ``Matching`` or a ``Plan`` on disk, with the duals that prove it optimal."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from matchless.assignment.result import Matching, Plan
from matchless.files.models import load_model, save_model
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

_KIND = "matching"  # A plan is one that has masses.


def save_certificate(
    result: Matching | Plan, path: FilePath, options: Mapping[str, Any] | None = None
) -> None:
    """Write every field of ``result`` atomically, to the last bit.

    Args:
        result: The matching or transport plan.
        path: The file to write, in the safetensors format.
        options: Numbers and texts that say which question it answers. They prove nothing.
    """
    arrays, plain = {}, {}
    for field in dataclasses.fields(result):
        value = getattr(result, field.name)
        if isinstance(value, np.ndarray) and value.dtype != object:
            arrays[field.name] = value
        else:  # Numbers, and arrays of integers too large for 64 bits, which JSON keeps whole.
            plain[field.name] = value.tolist() if hasattr(value, "tolist") else value
    save_model(path, _KIND, arrays, {**plain, "options": options and dict(options)})


def saved_options(path: FilePath) -> dict[str, Any] | None:
    """Return the ``options`` that a certificate was saved with, if any."""
    return load_model(path, _KIND)[1].get("options")


def load_certificate(
    path: FilePath, shape: tuple[int, int] | None = None, plan: bool | None = None
) -> Matching | Plan:
    """Return what ``save_certificate`` wrote.

    Args:
        path: The file to read.
        shape: That of the problem which it must belong to.
        plan: Whether it must be a ``Plan``, or must be a ``Matching``.
    """
    arrays, fields = load_model(path, _KIND)
    fields.pop("options", None)
    is_plan = "masses" in arrays
    if plan not in (None, is_plan):
        kinds = "a matching", "a transport plan"
        raise InputError(
            f"{path} is the certificate of {kinds[is_plan]}, not of {kinds[not is_plan]}."
        )
    arrays |= {name: np.array(v, object) for name, v in fields.items() if isinstance(v, list)}
    fields.update(arrays)
    try:
        result = Plan(**fields) if is_plan else Matching(**fields)
    except TypeError as error:
        raise InputError(f"{path} is not a certificate that this version reads: {error}") from None
    saved = len(result.row_duals), len(result.col_duals)
    if shape is not None and saved != shape:
        raise InputError(
            f"{path} belongs to a problem of {saved[0]:,} × {saved[1]:,}, "
            f"but this one is {shape[0]:,} × {shape[1]:,}."
        )
    return result
