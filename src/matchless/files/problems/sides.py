"""One side of a problem as its file knows it: ids, lines, and a value for each member."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from matchless.files.arrays import read_array_or_bytes
from matchless.files.tables import Dialect, parse_table
from matchless.files.text import decoded, split_member
from matchless.frames import Column, Table, as_column, label_key, line_up
from matchless.frames.spellings import PADDING, looks_numeric
from matchless.runtime.errors import InputError, Option


@dataclass(frozen=True)
class Side:
    """The left or the right members of a problem.

    Attributes:
        ids: What each member is called in the output: text, or its index in the file from 0.
        table: The table in which each member is a row, if there is one.
        id_position: The column of ``table`` that the ids are from.
    """

    ids: np.ndarray
    table: Table | None = None
    id_position: int | None = None

    @classmethod
    def of_rows(cls, table: Table, id_position: int | None, rows: np.ndarray | None = None) -> Self:
        """Return some ``rows`` of ``table``, or all, named by a column of distinct ids."""
        table = table if rows is None else table.take(rows)
        if id_position is None:
            return cls(np.arange(len(table)) if rows is None else rows, table)
        column = table[id_position]
        ids = column.text()
        if "" in (distinct := set(ids.tolist())):
            raise InputError(f"{column.gap(ids.tolist().index(''))}.")
        if len(distinct) < len(ids):
            first: dict[str, int] = {}
            again = next(i for i, name in enumerate(ids) if first.setdefault(name, i) != i)
            raise InputError(
                f"{column.place(again)}: the id {ids[again]!r} was used at "
                f"{table.place(first[ids[again]])}. Pairs need ids that differ."
            )
        return cls(ids, table, id_position)

    def __len__(self) -> int:
        return len(self.ids)

    def place(self, member: int) -> str:
        """Return the file and line of a member, or its id where it has no line."""
        return self.describe([member]) if self.table is None else self.table.place(member)

    def describe(self, members: Sequence[int] | np.ndarray, shown: int = 8) -> str:
        """Return a short list of the ids of ``members``."""
        listed = ", ".join(repr(name) for name in self.ids[list(members[:shown])].tolist())
        return listed + (f" and {len(members) - shown:,} more" if len(members) > shown else "")

    def values(self, column_or_file: str, dialect: Dialect) -> Column:
        """Return each member's value, from a column of the table or from a file.

        The file has one value a line in the members' order, or an id and a value on each line.
        """
        path = column_or_file
        if self.table is not None and (path in self.table or not split_member(path)[0].exists()):
            return self.table[column_or_file]
        found = read_array_or_bytes(path)
        if isinstance(found, bytes):
            by_id = self._by_id(found, path, dialect)
            return self._by_line(found, path, dialect) if by_id is None else by_id
        if not isinstance(found, np.ndarray) or found.size != len(self):
            raise InputError(
                f"{path} must hold {len(self):,} values, but its shape is {found.shape}."
            )
        return as_column(found.ravel(), path)

    def _by_id(self, data: bytes, path: str, dialect: Dialect) -> Column | None:
        table = None
        with suppress(InputError):  # Then it is a list, and is judged as one.
            table = parse_table(data, path, replace(dialect, header=False, separator=None))
        # Positions could as well be parts of a list's numbers, as in 1200,5 or 1,200,000, so they
        # count as ids only in the first of two columns.
        are_positions = self.ids.dtype.kind == "i"
        if table is None or table.width < 2 or (are_positions and table.width > 2):
            return None
        known = set(map(label_key, self.ids.tolist()))
        for at in range(1 if are_positions else table.width):
            keys = [label_key(text) for text in table.text(at, allow_empty=True)]
            if known.issubset(keys) if at else not known.isdisjoint(keys):
                break
        else:
            return None
        if table.width > 2:
            raise InputError(
                f"{path} has {table.width} columns, but must have two: an id and its value."
            )
        if len(keys) > len(self) and keys[0] not in known:
            table = parse_table(data, path, replace(dialect, header=True, separator=None))
        ids = table.text(at, allow_empty=True)
        return table[1 - at].take(line_up(ids, self.ids.tolist(), path, "the problem"))

    def _by_line(self, data: bytes, path: str, dialect: Dialect) -> Column:
        text = decoded(data, path, dialect.encoding)[0]
        cells = enumerate((line.strip(PADDING + '"') for line in text.split("\n")), 1)
        lines = [(number, cell) for number, cell in cells if cell]
        is_number = [looks_numeric(cell) for _, cell in lines]
        if len(lines) == len(self) + 1 and not is_number[0] and all(is_number[1:]):
            del lines[0]  # Only above numbers is a word known to be a heading.
        if len(lines) != len(self):
            advice = " Delete a heading above labels." if len(lines) == len(self) + 1 else ""
            raise InputError(
                f"{path} must hold {len(self):,} values, one a line, not {len(lines):,}.{advice}"
            )
        values = [cell for _, cell in lines]
        column = as_column(values, path, lambda row: f"{path}, line {lines[row][0]}", dialect.marks)
        column.is_from_file = True
        return column

    def counts(self, given: str, option: str, dialect: Dialect) -> int | Column:
        """Return a number of partners for each member: one for all, a column or a file."""
        if looks_numeric(given):
            if not re.fullmatch("[0-9]{1,18}", given):
                raise InputError(
                    "{option} must be a whole number, 0 or more, not {given}.",
                    option=Option(option),
                    given=given,
                )
            return int(given)
        column = self.values(given, dialect)
        values = np.nan_to_num(column.numbers())
        if len(bad := np.flatnonzero((values < 0) | (values % 1 > 0))):
            raise InputError(
                "{place}: {option} must be a whole number, 0 or more, not {given}.",
                place=column.place(bad[0]),
                option=Option(option),
                given=column.cell(bad[0]),
            )
        return column
