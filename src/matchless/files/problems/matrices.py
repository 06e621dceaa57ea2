"""Costs from a file: a matrix with or without labels, a list of edges, or OR-Library's format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matchless.files.arrays import MAX_SIDE, ArrayTable, read_array_or_bytes
from matchless.files.problems.selection import expand, is_label, refuse_likely_id
from matchless.files.problems.sides import Side
from matchless.files.tables import Table, parse_table
from matchless.files.text import reading, split_member
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

_EXACT_IN_FLOAT = 2**53
# A line with only the size, then a line of several whole numbers.
_ORLIB = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,9})[ \t]*[\r\n]\s*(?=-?\d+[ \t]+-?\d+\s)")


@dataclass(frozen=True)
class Costs:
    """Dense or sparse ``values`` between two sides, and ``notes`` on what was passed over."""

    values: Any
    left: Side
    right: Side
    notes: tuple[str, ...] = ()


def _numbered(values: Any) -> Costs:
    rows, cols = values.shape
    return Costs(values, Side(np.arange(rows)), Side(np.arange(cols)))


def _first_repeat(rows: np.ndarray, cols: np.ndarray, width: int) -> int | None:
    keys = rows * width + cols
    order = np.argsort(keys, kind="stable")
    repeats = order[1:][np.diff(keys[order]) == 0]
    return int(repeats.min()) if len(repeats) else None


def _sparse(rows: np.ndarray, cols: np.ndarray, costs: np.ndarray, shape: tuple[int, int]) -> Any:
    from scipy import sparse

    return sparse.csr_array((costs, (rows, cols)), shape=shape)


def _orlib(body: bytes, size: int, path: FilePath) -> Any:
    """Return ``size`` squared costs, or lines of row, column (both from 1) and cost."""
    with reading(path, "an OR-Library assignment problem"):
        numbers = np.fromstring(body, np.int64, sep=" ")
    if max(int(numbers.max()), -int(numbers.min())) >= np.iinfo(np.int64).max:
        raise InputError(f"{path} holds a cost that does not fit in 64 bits.")
    if len(numbers) == size * size:
        return numbers.reshape(size, size)
    first_line = re.match(rb"[^\r\n]*", body)
    if first_line and len(first_line[0].split()) == 3 and len(numbers) % 3 == 0:
        rows, cols = numbers[0::3] - 1, numbers[1::3] - 1
        in_range = min(rows.min(), cols.min()) >= 0 and max(rows.max(), cols.max()) < size
        if in_range and size <= MAX_SIDE and _first_repeat(rows, cols, size) is None:
            return _sparse(rows, cols, numbers[2::3], (size, size))
    raise InputError(
        f"{path} starts like an OR-Library problem of size {size:,}, but holds "
        f"{len(numbers):,} numbers instead of {size * size:,}."
    )


def _read_costs(table: Table, positions: Sequence[int], maximize: bool) -> np.ndarray:
    """Return integers where all costs are, so that they are solved exactly."""
    if (whole := table.integers(positions)) is not None:
        return whole
    values = table.numbers(positions, allow_infinite=True)
    wrong = np.inf if maximize else -np.inf
    if len(bad := np.argwhere(values == wrong)):
        place = table.place(bad[0, 0], positions[bad[0, 1]])
        raise InputError(f"{place}: {wrong} is no cost; {-wrong} forbids a pair.")
    large = np.isfinite(values) & (np.abs(values) >= _EXACT_IN_FLOAT)
    for column in np.flatnonzero(large.any(axis=0)).tolist():
        cells = table.text(positions[column])
        for row in np.flatnonzero(large[:, column]).tolist():
            is_whole = re.fullmatch(r"[+-]?\d{16,19}", cells[row])
            if is_whole and int(cells[row]) != int(values[row, column]):
                raise InputError(
                    f"{table.place(row, positions[column])}: {cells[row]} would be rounded. Whole "
                    "numbers past 2^53 stay exact only if all costs are 64-bit whole numbers."
                )
    return values


def _matrix(
    table: Table,
    id_column: str | None,
    columns: Sequence[str],
    reserved: Sequence[str],
    maximize: bool,
) -> Costs:
    label = None if id_column is None else table.position(id_column)
    positions = list(dict.fromkeys(map(table.position, expand(table, columns))))
    if label is None and 0 not in positions and len(table.names) > 1 and is_label(table, 0):
        label = 0
    if not positions:
        taken = {label, *(table.position(name) for name in reserved if name in table)}
        positions = [j for j in range(len(table.names)) if j not in taken]
        if label is None and table.has_header:
            refuse_likely_id(table, 0)
    if not positions:
        raise InputError(f"{table.path} has no column of costs.")
    names = np.arange(len(positions))
    if table.has_header:
        # Looking each name up refuses one that stands twice.
        names = np.array([table.names[table.position(table.names[j])] for j in positions], object)
    left = Side.of_rows(table, label, None)
    return Costs(_read_costs(table, positions, maximize), left, Side(names), table.notes)


def _edges(table: Table, columns: Sequence[str], maximize: bool) -> Costs:
    positions = list(map(table.position, expand(table, columns))) or range(len(table.names))
    if len(positions) != 3:
        raise InputError(
            f"{table.path}: edges need three columns (left, right and cost), not "
            f"{len(positions)}. List them in that order with --columns."
        )
    sides, ends = [], []
    for position in positions[:2]:
        index: dict[str, int] = {}
        ends.append(np.array([index.setdefault(name, len(index)) for name in table.text(position)]))
        sides.append(Side(np.array(list(index), object)))
    (left, right), (rows, cols) = sides, ends
    if (again := _first_repeat(rows, cols, len(right))) is not None:
        raise InputError(f"{table.place(again)}: this pair has a cost further up already.")
    costs = _read_costs(table, positions[2:], maximize)[:, 0]
    return Costs(_sparse(rows, cols, costs, (len(left), len(right))), left, right, table.notes)


def read_costs(
    path: FilePath,
    *,
    edges: bool = False,
    id_column: str | None = None,
    columns: Sequence[str] = (),
    reserved: Sequence[str] = (),
    header: bool | None = None,
    maximize: bool = False,
) -> Costs:
    """Read costs from a NumPy, SciPy or OR-Library file, or from a table.

    Args:
        path: The file.
        edges: Whether the table has a row of left id, right id and cost for each allowed pair.
        id_column: The column that names the rows. By default the first, if it holds labels.
        columns: Comma-separated lists of the columns of costs, or of the three for ``edges``.
        reserved: Columns that hold no costs, where they exist.
        header: Whether a table starts with column names, or ``None`` to judge by its cells.
        maximize: Whether minus infinity, not infinity, forbids a pair.
    """
    found = read_array_or_bytes(path)
    if isinstance(found, bytes):
        if edges or not (start := _ORLIB.match(found)):
            table = parse_table(found, path, sheet=split_member(path)[1], header=header)
            if edges:
                return _edges(table, columns, maximize)
            return _matrix(table, id_column, columns, reserved, maximize)
        found = _orlib(found[start.end() :], int(start[1]), path)
    if edges or id_column or columns:
        raise InputError(f"{path} is a bare matrix; --edges, --id and --columns are for tables.")
    if found.ndim != 2:
        raise InputError(f"{path} must be a matrix, but its shape is {found.shape}.")
    return _numbered(ArrayTable(path, found).values)
