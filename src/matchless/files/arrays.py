"""NumPy and SciPy files, and the one reader that takes either those or a table."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from matchless.files.tables import Dialect, parse_table
from matchless.files.text import check_size, read_bytes, reading, split_member
from matchless.frames.table import ArrayTable, Table
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

MAX_SIDE = 100_000_000

_NPY = b"\x93NUMPY"


def array_table(path: FilePath, values: Any) -> ArrayTable:
    """Return the array that a file holds as a table, if it has the type and shape of one."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{path} must hold real numbers, but its type is {values.dtype}.")
    if values.ndim not in (1, 2):
        raise InputError(f"{path} must have rows and columns, but its shape is {values.shape}.")
    if max(values.shape) > MAX_SIDE:
        raise InputError(f"{path} has shape {values.shape}; the limit is {MAX_SIDE:,} a side.")
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    return ArrayTable(path, values)


def _read_sparse(data: bytes, path: FilePath) -> Any:
    from scipy import sparse

    with reading(path, "a SciPy sparse matrix"):
        matrix = sparse.load_npz(io.BytesIO(data))
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)  # An index out of range would crash a kernel.
    return matrix


def _read_archive(data: bytes, path: FilePath, member: str | None) -> Any:
    """Return the array in a ``.npz`` file, or ``None`` for another kind of zip archive."""
    with reading(path, "a .npz file or a workbook"):
        entries = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if not all(entry.filename.endswith(".npy") for entry in entries):
        return None
    check_size(sum(entry.file_size for entry in entries), path)
    names = [entry.filename.removesuffix(".npy") for entry in entries]
    if member is None and {"format", "shape", "data"} <= set(names):
        return _read_sparse(data, path)
    if member is None and len(names) == 1:
        member = names[0]
    if member not in names:
        raise InputError(
            f"{path}: the arrays in this file are {', '.join(names[:20])}; "
            f"pick one, as in {split_member(path)[0]}:{names[0]}."
        )
    with reading(path, "a .npz file of numbers"):
        return np.load(io.BytesIO(data))[member]


def read_array_or_bytes(path: FilePath) -> Any:
    """Return the array that a NumPy or SciPy file holds, or the bytes of any other file.

    An uncompressed ``.npy`` file is mapped, not read. ``arrays.npz:x`` picks one array of several.
    """
    file, member = split_member(path)
    if member is None and Path(file).is_file():
        with file.open("rb") as stream:
            is_npy = stream.read(len(_NPY)) == _NPY
        if is_npy:
            with reading(path, "a .npy file of numbers"):
                return np.load(file, mmap_mode="r")
    data = read_bytes(file)
    if data.startswith(_NPY) and member is None:
        with reading(path, "a .npy file of numbers"):
            return np.load(io.BytesIO(data))
    if data.startswith(b"PK\x03\x04") and (array := _read_archive(data, path, member)) is not None:
        return array
    return data


def read_source(path: FilePath, dialect: Dialect | None = None) -> Table:
    """Read an array or a table, whichever the file holds, whatever its name says."""
    found = read_array_or_bytes(path)
    return (
        parse_table(found, path, dialect) if isinstance(found, bytes) else array_table(path, found)
    )
