"""Costs from a file: a matrix with or without labels, a list of edges, or OR-Library's format."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matchless.files.arrays import MAX_SIDE, array_table, read_array_or_bytes
from matchless.files.problems.sides import Side
from matchless.files.problems.vectors import id_evidence, is_id
from matchless.files.tables import Dialect, parse_table
from matchless.files.text import reading
from matchless.frames import Missing, Note, Table, column_pairs, complete_rows
from matchless.frames.members import Labelled
from matchless.frames.spellings import name_words, plain_text
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import FilePath

# Words in the names of an edge list's columns that tell their roles: left, right and cost.
_ROLE_WORDS = (
    {"left", "l", "from", "source", "src", "origin", "row"},
    {"right", "r", "to", "target", "dst", "dest", "destination", "col"},
    {"cost", "weight", "score", "distance", "dist", "value", "similarity", "probability", "price"},
)
_EXACT_IN_FLOAT = 2**53
# A line with only the size, then a line of several whole numbers.
_ORLIB = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,9})[ \t]*[\r\n]\s*(?=-?\d+[ \t]+-?\d+\s)")


@dataclass(frozen=True)
class Costs:
    """Dense or sparse ``values`` between two sides, and ``notes`` on what was passed over."""

    values: Any
    left: Side
    right: Side
    notes: tuple[Note, ...] = ()

    def labelled(self) -> Labelled:
        """Return the matrix with the labels that its file gives."""
        rows, cols = (s.ids if s.ids.dtype == object else None for s in (self.left, self.right))
        return Labelled(self.values, rows, cols)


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
    # Up to NumPy 2.2, what is no integer only ends the numbers, with a warning.
    strict = warnings.catch_warnings(action="error", category=DeprecationWarning)
    with reading(path, "an OR-Library assignment problem"), strict:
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


def _read_costs(
    table: Table, positions: Sequence[int], maximize: bool, missing: Missing
) -> np.ndarray:
    """Return integers where all costs are, so that they are solved exactly. Gaps are NaN."""
    if (whole := table.integers(positions)) is not None:
        return whole
    if dates := [j for j in positions if table[j].kind == "date"]:
        raise InputError(f"{table.place(0, dates[0])}: a date is no cost.")
    values = np.stack([table[j].numbers(allow_infinite=True) for j in positions], axis=1)
    complete_rows((table[j] for j in positions), len(table), missing)
    table.refuse_totals(positions)
    wrong = np.inf if maximize else -np.inf
    if len(bad := np.argwhere(values == wrong)):
        place = table.place(bad[0, 0], positions[bad[0, 1]])
        raise InputError(f"{place}: {wrong} is no cost; {-wrong} forbids a pair.")
    large = np.isfinite(values) & (np.abs(values) >= _EXACT_IN_FLOAT)
    for column in np.flatnonzero(large.any(axis=0)).tolist():
        cells = table[positions[column]].text()
        for row in np.flatnonzero(large[:, column]).tolist():
            is_whole = re.fullmatch(r"[+-]?\d{16,19}", cells[row])
            if is_whole and int(cells[row]) != int(values[row, column]):
                raise InputError(
                    f"{table.place(row, positions[column])}: {cells[row]} would be rounded. Whole "
                    "numbers past 2^53 stay exact only if all costs are 64-bit whole numbers."
                )
    return values


def _positions(table: Table, names: Sequence[str]) -> list[int]:
    return [position for position, _ in column_pairs(table, table, names)]


def _matrix_columns(
    table: Table, id_column: str | None, columns: Sequence[str], taken: set[int]
) -> tuple[int | None, list[int]]:
    """Return the column of row labels, if there is one, and the columns of costs."""
    label = None if id_column is None else table.position(id_column)
    positions = _positions(table, columns)
    if label is None and 0 not in {*positions, *taken} and table.width > 1:
        evidence = id_evidence(table, 0) if table.has_header else None
        if is_id(table, 0) or evidence == "by its name" or not table.is_numeric(0):
            label = 0
        elif evidence and not positions:
            raise InputError(
                "{table}: {name!r} looks like an id, {evidence}. Name it with {id}, or list the "
                "columns of costs with {columns}.",
                table=table.label,
                name=table.names[0],
                evidence=evidence,
                id=Option("id_column"),
                columns=Option("columns"),
            )
    if label is None and not positions:  # The only column of text holds labels, wherever it is.
        texts = [j for j in range(table.width) if j not in taken and table[j].kind == "text"]
        label = texts[0] if len(texts) == 1 and not table[texts[0]].missing.any() else None
    positions = positions or [j for j in range(table.width) if j != label and j not in taken]
    if not positions:
        raise InputError(f"{table.label} has no column of costs.")
    return label, positions


def _matrix(
    table: Table, label: int | None, positions: list[int], maximize: bool, missing: Missing
) -> Costs:
    names = np.arange(len(positions))
    if table.has_header:
        # Looking each name up refuses one that stands twice.
        names = np.array([table.names[table.position(table.names[j])] for j in positions], object)
    left = Side.of_rows(table, label)
    return Costs(_read_costs(table, positions, maximize, missing), left, Side(names), table.notes)


def _edge_columns(table: Table, free: list[int]) -> list[int] | None:
    """Return the left, right and cost columns, by name or else by place; ``None`` if unclear."""
    named = [[j for j in free if name_words(table.names[j]) & role] for role in _ROLE_WORDS]
    named[2] = [j for j in named[2] if table.is_numeric(j) and not is_id(table, j)]
    named[:2] = ([j for j in some if j not in named[2]] for some in named[:2])
    roles = {role: some[0] for role, some in enumerate(named) if len(some) == 1}
    if len(set(roles.values())) < len(roles) or len(named[2]) > 1:
        return None
    if len(roles) < 3 and len(free) != 3:
        return None
    rest = (j for j in free if j not in roles.values())
    positions = [roles[role] if role in roles else next(rest) for role in range(3)]
    if 2 not in roles:  # The cost is known only by its place, so the values must not object.
        ends = (table[j].floats() for j in positions[:2] if table[j].kind == "number")
        if is_id(table, positions[2]) or any(np.nansum(values % 1) for values in ends):
            return None
    return positions


def _edge_ends(table: Table, position: int) -> tuple[Side, np.ndarray]:
    """Return the members that a column names, as they first appear, and the member in each row."""
    codes, texts = table[position].distinct()
    used, first_rows = np.unique(codes, return_index=True)
    index: dict[str, int] = {}
    members = np.empty(len(texts), np.int64)
    for code in used[np.argsort(first_rows)].tolist():
        members[code] = index.setdefault(plain_text(texts[code]), len(index))
    if "" in index:
        raise InputError(f"{table[position].gap(int(np.argmax(members[codes] == index[''])))}.")
    return Side(np.array(list(index), object)), members[codes]


def _edges(
    table: Table, columns: Sequence[str], taken: set[int], maximize: bool, missing: Missing
) -> Costs:
    free = [
        j
        for j in range(int(table.has_row_labels and table.width > 3), table.width)
        if j not in taken
    ]
    positions = _positions(table, columns) or _edge_columns(table, free)
    if positions is None or len(positions) != 3:
        raise InputError(
            "{table}: edges need three columns (left, right and cost), and it has {names}. List "
            "the three in that order with {columns}.",
            table=table.label,
            names=", ".join(table.names[:30]),
            columns=Option("columns"),
        )
    (left, rows), (right, cols) = (_edge_ends(table, position) for position in positions[:2])
    if (again := _first_repeat(rows, cols, len(right))) is not None:
        raise InputError(f"{table.place(again)}: this pair has a cost further up already.")
    roles = "left {!r}, right {!r} and cost {!r}".format(*(table.names[j] for j in positions))
    notes = [*table.notes, Note(f"{table.label}: read as {roles}.")]
    if not (known := complete_rows([table[positions[2]]], len(table), missing)).all():
        notes.append(Note(f"{table.label}: skipped {np.sum(~known):,} pairs without a cost."))
        table, rows, cols = table.take(np.flatnonzero(known)), rows[known], cols[known]
    costs = _read_costs(table, positions[2:], maximize, missing)[:, 0]
    return Costs(_sparse(rows, cols, costs, (len(left), len(right))), left, right, tuple(notes))


def read_costs(
    path: FilePath,
    dialect: Dialect | None = None,
    *,
    edges: bool = False,
    id_column: str | None = None,
    columns: Sequence[str] = (),
    exclude: Sequence[str] = (),
    reserved: Sequence[str] = (),
    maximize: bool = False,
    missing: Missing = "error",
) -> Costs:
    """Read costs from a NumPy, SciPy or OR-Library file, or from a table.

    Args:
        path: The file.
        dialect: How a table is written, where it leaves that open.
        edges: Whether the table has a row of left id, right id and cost for each allowed pair.
        id_column: The column that names the rows. By default the first, if it holds labels.
        columns: Comma-separated lists of the columns of costs, or of the three for ``edges``.
        exclude: Columns that hold no costs.
        reserved: More of those, where they exist.
        maximize: Whether minus infinity, not infinity, forbids a pair.
        missing: With ``"skip"``, a missing cost is NaN in a matrix, and no pair in ``edges``.
    """
    found = read_array_or_bytes(path)
    if isinstance(found, bytes):
        if edges or not (start := _ORLIB.match(found)):
            table = parse_table(found, path, dialect)
            taken = {
                *_positions(table, exclude),
                *(table.position(n) for n in reserved if n in table),
            }
            if edges:
                return _edges(table, columns, taken, maximize, missing)
            label, positions = _matrix_columns(table, id_column, columns, taken)
            return _matrix(table, label, positions, maximize, missing)
        found = _orlib(found[start.end() :], int(start[1]), path)
    given = {"edges": edges, "id_column": id_column, "columns": columns, "exclude": exclude}
    if names := [name for name, value in given.items() if value]:
        raise InputError(
            "{path} is a bare matrix, and {option} is for tables.",
            path=path,
            option=Option(names[0]),
        )
    if found.ndim != 2:
        raise InputError(f"{path} must be a matrix, but its shape is {found.shape}.")
    return _numbered(array_table(path, found).values)
