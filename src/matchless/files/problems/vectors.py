"""The two tables of a matching problem, out of two files or one, and their coordinates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matchless.files.problems.sides import Side
from matchless.frames import Missing, Note, Table, column_pairs, complete_rows, split_rows
from matchless.frames.selection import (
    Pair,
    column_pair,
    likely_id,
    other_columns,
    positions_in_either,
)
from matchless.frames.spellings import may_name_an_id, name_key, names_an_id
from matchless.frames.table import ArrayTable
from matchless.runtime.errors import InputError, Option


@dataclass(frozen=True)
class Vectors:
    """Two sides whose members are rows of tables.

    Attributes:
        columns: The coordinates, or ``None`` for all of two bare arrays.
        sideless: How many rows of a split file are on neither side, for lack of a value.
        notes: What was passed over, in sentences for the user.
    """

    left: Side
    right: Side
    columns: list[Pair] | None
    sideless: int
    notes: list[Note]


def is_id(table: Table, position: int) -> bool:
    """Return whether a column's name, or its lack of one, says that it identifies the rows."""
    is_unnamed = position == 0 and table.has_row_labels
    return is_unnamed or (table.has_header and names_an_id(table.names[position]))


def id_evidence(table: Table, position: int) -> str | None:
    """Return why a column of numbers may be an id, though its name does not settle that."""
    name = table.names[position]
    if isinstance(table, ArrayTable) or table.width == 1 or name_key(name) in ("x", "y", "z"):
        return None
    if (whole := table[position].integers()) is None:
        return None
    if table.has_header and may_name_an_id(name):
        return "by its name"
    # Most columns repeat a value early on, which spares sorting the rest.
    if any(len(np.unique(part)) < len(part) for part in (whole[:1000], whole)):
        return None
    counts = len(table) >= (3 if table.has_header else 5) and (np.diff(whole) == 1).all()
    leads = position == 0 and table.has_header and len(table) >= 20
    if counts or leads or any(re.match(r"0\d", cell) for cell in table[position].text()):
        return "with a different whole number in each row"
    return None


def _is_measure(table: Table, position: int, other: Table) -> bool:
    # A column with numbers on one side only is compared too, so that its bad cells are reported.
    name = table.names[position]
    in_both = table.has_header and other.has_header and name in other
    return table.is_numeric(position) or (in_both and other.is_numeric(name))


def _default_columns(
    sources: Sequence[Table], taken: list[set[int]], only_numbers: bool, notes: list[Note]
) -> list[Pair]:
    """Pair the columns that are not ``taken`` and are no ids. Say which others are left out."""
    for table, other, positions in zip(sources, sources[::-1], taken, strict=True):
        free = [j for j in range(table.width) if j not in positions]
        left_out = [
            j
            for j in free
            if is_id(table, j) or (only_numbers and not _is_measure(table, j, other))
        ]
        positions.update(left_out)
        if left_out:
            names = ", ".join(table.names[j] for j in left_out)
            note = "{table}: left out of the distance, as text or ids: {names}; see {option}."
            notes.append(Note(note, table=table.label, names=names, option=Option("columns")))
        kept = [j for j in free if j not in positions]
        for j in kept if table.has_header else kept[:1]:
            if table.is_numeric(j) and (evidence := id_evidence(table, j)):
                raise likely_id(table, j, evidence)
    return other_columns(sources[0], sources[1], taken)


def gather_vectors(
    first: Table,
    second: Table | None = None,
    *,
    split: str | None = None,
    columns: Sequence[str] = (),
    exclude: Sequence[str] = (),
    id_column: str | None = None,
    groups: Sequence[str] = (),
    categories: Sequence[str] = (),
    reserved: Sequence[str] = (),
    missing: Missing = "error",
) -> Vectors:
    """Take the two sides of a problem from two tables, or from one that ``split`` divides.

    Wherever a column is named, ``a=b`` means ``a`` on the left and ``b`` on the right.

    Args:
        first: The left side, or both.
        second: The right side.
        split: A column of two values such as 1 and 0, or ``column=value`` for the left side.
        columns: The coordinates. By default, they are all the columns of numbers.
        exclude: Columns that are no coordinates. All others then are, but for ids.
        id_column: The column that names the rows. Without one, they are numbered from 0.
        groups: The columns in which a pair must be equal.
        categories: Columns that are coordinates by default too, whatever they hold.
        reserved: Further columns that are no coordinates by default, where they exist.
        missing: Whether a row without a value in the column ``split`` is an error.
    """
    sources = first, first if second is None else second
    notes = [note for source in sources for note in source.notes]
    jobs = column_pairs(*sources, groups)
    rows: Sequence[np.ndarray | None] = None, None
    sideless = 0
    if split is not None:
        name, equals, value = (split, "", "") if split in first else split.partition("=")
        jobs.append((first.position(name),) * 2)
        has_side = complete_rows([first[name]], len(first), missing)
        is_left = split_rows(first[name], value if equals else None)
        rows = np.flatnonzero(is_left), np.flatnonzero(has_side & ~is_left)
        sideless = len(first) - int(has_side.sum())
        if not (columns or exclude):
            raise InputError(
                "with {split}, name the coordinates with {columns}, or all other columns with "
                "{exclude}, so that no outcome becomes a covariate. {table} has {names}.",
                split=Option("split"),
                columns=Option("columns"),
                exclude=Option("exclude"),
                table=first.label,
                names=", ".join(first.names[:30]) + ", ..." * (first.width > 30),
            )
    ids: Sequence[int | None] = None, None
    if id_column is not None:
        jobs.append(ids := column_pair(*sources, id_column))
    left, right = map(Side.of_rows, sources, ids, rows)

    excluded = positions_in_either(*sources, exclude)
    coded = column_pairs(*sources, categories)
    pairs: list[Pair] | None = None
    if columns:
        pairs = column_pairs(*sources, columns)
        pairs = [(i, j) for i, j in pairs if i not in excluded[0] and j not in excluded[1]]
    elif jobs or exclude or coded or not all(isinstance(source, ArrayTable) for source in sources):
        for k, source in enumerate(sources):
            excluded[k] |= {pair[k] for pair in jobs}
            excluded[k] |= {source.position(name) for name in reserved if name in source}
            excluded[k] |= {pair[k] for pair in coded}
        pairs = _default_columns(sources, excluded, not exclude, notes) + coded
        if not pairs:
            raise InputError(
                "{table} has no column of numbers to compare; list others with {columns}.",
                table=first.label,
                columns=Option("columns"),
            )
    elif sources[0].width != sources[1].width:
        raise InputError(
            f"{first.label} has {first.width:,} columns, "
            f"but {sources[1].label} has {sources[1].width:,}."
        )
    if split is not None:
        first.refuse_totals(i for i, _ in pairs or ())
    return Vectors(left, right, pairs, sideless, list(dict.fromkeys(notes)))
