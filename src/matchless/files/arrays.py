"""NumPy and SciPy files, and the one reader that takes either those or a table."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from matchless.files.tables import Table, parse_table
from matchless.files.text import check_size, read_bytes, reading, split_member
from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

MAX_SIDE = 100_000_000

_NPY = b"\x93NUMPY"


class ArrayTable:
    """A dense or sparse array that answers like a ``Table`` without a header.

    Attributes:
        values: The array, in two dimensions. A sparse one is in CSR form.
    """

    has_header = has_row_labels = False
    notes: tuple[str, ...] = ()

    def __init__(self, path: FilePath, values: Any) -> None:
        if values.dtype.kind not in "biuf":
            raise InputError(f"{path} must hold real numbers, but its type is {values.dtype}.")
        if values.ndim not in (1, 2):
            raise InputError(f"{path} must have rows and columns, but its shape is {values.shape}.")
        if max(values.shape) > MAX_SIDE:
            raise InputError(f"{path} has shape {values.shape}; the limit is {MAX_SIDE:,} a side.")
        values = values.reshape(-1, 1) if values.ndim == 1 else values
        self.path = str(path)
        self.is_sparse = not isinstance(values, np.ndarray)
        self.values = values.tocsr() if self.is_sparse else values
        if not values.dtype.isnative:
            self.values = self.values.astype(values.dtype.newbyteorder("="))

    def __len__(self) -> int:
        return self.values.shape[0]

    def __contains__(self, name: str) -> bool:
        return False

    @property
    def names(self) -> list[str]:
        return [f"column {j + 1}" for j in range(self.values.shape[1])]

    def position(self, name: str | int) -> int:
        """Return the index of the column whose number, from 1, is ``name``; an int is one."""
        width = self.values.shape[1]
        if isinstance(name, int):
            return name
        if name.isdecimal() and 1 <= int(name) <= width:
            return int(name) - 1
        raise InputError(f"{self.path} has no column {name!r}; its columns are 1 to {width:,}.")

    def place(self, row: int, name: str | int | None = None) -> str:
        """Return where a row or an entry is, as an index."""
        return f"{self.path}[{row}{'' if name is None else f', {self.position(name)}'}]"

    def text(self, name: str | int, *, allow_empty: bool = False) -> list[str]:
        """Return a column as text."""
        return [str(value) for value in self.numbers([name]).ravel().tolist()]

    def numbers(self, names: Sequence[str | int]) -> np.ndarray:
        """Return columns as a dense array of finite numbers."""
        chosen = self.values[:, [self.position(name) for name in names]]
        chosen = chosen.toarray() if self.is_sparse else chosen
        if len(bad := np.argwhere(~np.isfinite(chosen))):
            raise InputError(f"{self.place(bad[0, 0], names[bad[0, 1]])} is not a finite number.")
        return chosen

    def whole(self) -> Any:
        """Return the array itself, once it is known to hold only finite numbers."""
        if not self.is_sparse:
            return finite_array(self.values, self.path)
        if len(bad := np.flatnonzero(~np.isfinite(self.values.data))):
            row = int(np.searchsorted(self.values.indptr, bad[0], side="right")) - 1
            place = self.place(row, int(self.values.indices[bad[0]]))
            raise InputError(f"{place} is not a finite number.")
        return self.values


Source = Table | ArrayTable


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


def read_source(path: FilePath, header: bool | None = None) -> Source:
    """Read an array or a table, whichever the file holds, whatever its name says."""
    found = read_array_or_bytes(path)
    if isinstance(found, bytes):
        return parse_table(found, path, sheet=split_member(path)[1], header=header)
    return ArrayTable(path, found)
