"""The file of pairs: a left id, a right id and a cost on each line."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from matchless.files.output import unescape, write_table
from matchless.files.problems.sides import Side
from matchless.files.tables import Dialect, parse_table
from matchless.files.text import read_bytes, split_member
from matchless.frames import Column, as_table, label_key
from matchless.frames.columns import with_gaps
from matchless.frames.selection import positions_in_either
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath


def kept_columns(left: Side, right: Side, keep: Sequence[str]) -> list[dict[str, Column]]:
    """Return each side's columns among ``keep``, under the names that they have in the output."""
    mine, theirs = (
        as_table({}, "this side") if s.table is None else s.table for s in (left, right)
    )
    positions = positions_in_either(mine, theirs, keep)
    return [
        {f"{table.names[j]}_{suffix}": table[j] for j in sorted(some)}
        for table, some, suffix in zip((mine, theirs), positions, ("left", "right"), strict=True)
    ]


def write_pairs(
    rows: np.ndarray,
    cols: np.ndarray,
    values: Mapping[str, np.ndarray],
    left: Side,
    right: Side,
    path: FilePath | None = None,
    *,
    unmatched: bool = False,
    kept: Sequence[Mapping[str, Column]] = ({}, {}),
) -> None:
    """Write a line for each pair: its ids, its ``values`` and both sides' ``kept`` columns.

    With ``unmatched``, a line follows for each member without a partner, its other cells empty.
    """
    lines = np.arange(len(rows))
    if unmatched:
        idle_rows, idle_cols = (
            np.flatnonzero(np.bincount(members, minlength=len(side)) == 0)
            for members, side in ((rows, left), (cols, right))
        )
        no_rows, no_cols = np.full(len(idle_rows), -1), np.full(len(idle_cols), -1)
        rows, cols = np.r_[rows, idle_rows, no_cols], np.r_[cols, no_rows, idle_cols]
        lines = np.r_[lines, no_rows, no_cols]

    def at(array: np.ndarray, places: np.ndarray) -> np.ndarray:
        return with_gaps(array[places], places < 0) if len(array) else np.full(len(places), None)

    columns: dict[str, Any] = {"left": at(left.ids, rows), "right": at(right.ids, cols)}
    columns |= {name: at(array, lines) for name, array in values.items()}
    for side, members in zip(kept, (rows, cols), strict=True):
        columns |= {name: column.take(members) for name, column in side.items()}
    write_table(columns, path)


class _Finder:
    """Finds a side's members by their ids, as typed or else by the rule for labels."""

    def __init__(self, side: Side) -> None:
        self._typed = {str(name): member for member, name in enumerate(side.ids.tolist())}

    @cached_property
    def _keyed(self) -> dict[Hashable, int]:
        return {label_key(name): member for name, member in self._typed.items()}

    def find(self, name: str, is_escaped: bool) -> int | None:
        for spelling in (unescape(name), name) if is_escaped else (name, unescape(name)):
            if spelling in self._typed:
                return self._typed[spelling]
        return self._keyed.get(label_key(unescape(name)))

    def members(self, column: Column) -> np.ndarray:
        # Only text files hold the apostrophe that keeps an id from being run as a formula.
        names = column.text().tolist()
        found = [self.find(name, column.is_from_file) for name in names]
        if None in found:
            row = found.index(None)
            example = f", whose ids are like {next(iter(self._typed))!r}" if self._typed else ""
            raise InputError(f"{column.place(row)}: {names[row]!r} is not in the problem{example}.")
        return np.array(found, np.int64)


class PairsFile:
    """A table of pairs. The ids are in the columns ``left`` and ``right``, or else the first two.

    Attributes:
        is_plan: Whether a column ``mass`` makes it a transport plan.
    """

    def __init__(self, path: FilePath) -> None:
        self._path, self._data = path, read_bytes(split_member(path)[0])
        self._table = parse_table(self._data, path, Dialect(header=True), allow_empty=True)
        self.is_plan = "mass" in self._table

    def read(self, left: Side, right: Side) -> list[np.ndarray]:
        """Return the left and the right member of each pair and, for a plan, its mass.

        A row with one empty id is an unmatched member, and makes no pair. Nor does a mass of 0.
        """
        finders, table, positions = (_Finder(left), _Finder(right)), self._table, [0, 1]
        if "left" in table and "right" in table:
            positions = [table.position("left"), table.position("right")]
        elif table.width < 2:
            raise InputError(f"{self._path} needs two columns, the left and right id of each pair.")
        elif not self.is_plan and any(
            finders[k].find(table.names[k], True) is not None for k in positions
        ):
            table = parse_table(self._data, self._path, Dialect(header=False))
        is_pair = (table[positions[0]].text() != "") & (table[positions[1]].text() != "")
        if self.is_plan:
            is_pair &= table["mass"].numbers() != 0
        table = table.take(np.flatnonzero(is_pair))
        ends = [finders[k].members(table[positions[k]]) for k in (0, 1)]
        return [*ends, table.numbers(["mass"])[:, 0]] if self.is_plan else ends
