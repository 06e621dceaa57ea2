"""A ``Matching`` on disk, with the duals that prove it optimal."""

import dataclasses

import numpy as np

from matchless.assignment.result import Matching
from matchless.files.models import load_model, save_model
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

_KIND = "matching"


def save_certificate(result: Matching, path: FilePath) -> None:
    """Write every field of ``result`` atomically, to the last bit."""
    arrays, plain = {}, {}
    for field in dataclasses.fields(result):
        value = getattr(result, field.name)
        if isinstance(value, np.ndarray) and value.dtype != object:
            arrays[field.name] = value
        else:  # Numbers, and arrays of integers too large for 64 bits, which JSON keeps whole.
            plain[field.name] = value.tolist() if hasattr(value, "tolist") else value
    save_model(path, _KIND, arrays, plain)


def load_certificate(path: FilePath, shape: tuple[int, int] | None = None) -> Matching:
    """Return the ``Matching`` that ``save_certificate`` wrote, for a problem of ``shape``."""
    arrays, fields = load_model(path, _KIND)
    arrays |= {name: np.array(v, object) for name, v in fields.items() if isinstance(v, list)}
    fields.update(arrays)
    try:
        result = Matching(**fields)
    except TypeError as error:
        raise InputError(f"{path} is not a certificate that this version reads: {error}") from None
    saved = len(result.row_duals), len(result.col_duals)
    if shape is not None and saved != shape:
        raise InputError(
            f"{path} belongs to a problem of {saved[0]:,} × {saved[1]:,}, "
            f"but this one is {shape[0]:,} × {shape[1]:,}."
        )
    return result
