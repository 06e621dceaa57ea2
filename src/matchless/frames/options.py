"""The options that give each member a value: groups, calipers, capacities and weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from matchless.frames.calipers import Width
from matchless.frames.columns import Column
from matchless.frames.labels import Missing, complete_rows, group_codes
from matchless.frames.members import member_column, member_order
from matchless.frames.native import as_table, is_series, is_table
from matchless.frames.selection import Name, Names, column_pair, column_pairs, paired_columns
from matchless.frames.table import Table
from matchless.runtime.errors import InputError, InputTypeError, Option

PerMember: TypeAlias = ArrayLike | str | Mapping[Any, Any] | Column
"""A column's name, values in the side's order, or a series or mapping that goes by its index."""

Groups: TypeAlias = Names | tuple[PerMember, PerMember]
"""Names of columns, or the labels of the rows and those of the columns."""

Calipers: TypeAlias = Mapping[Name, Width] | Sequence[tuple[PerMember, PerMember, Width]]
"""``{column: width}``, or a list of ``(left values, right values, width)``."""

Tables: TypeAlias = Sequence[Table | None]
Variable: TypeAlias = Sequence[Column]  # Its column on each side.

# The options that hold a number for each member, and the side that each belongs to.
SIDE_OF = {"row_capacity": 0, "row_minimum": 0, "ratio": 0, "a": 0}
SIDE_OF |= {"col_capacity": 1, "col_minimum": 1, "b": 1}


def are_names(groups: object) -> bool:
    """Return whether ``groups`` names columns, and does not hold the labels themselves."""
    names = groups if isinstance(groups, list | tuple) else [groups]
    return len(names) > 0 and all(isinstance(name, str) for name in names)


def has_names(amount: object) -> bool:
    """Return whether a capacity or weight is more than plain numbers in the side's order."""
    return isinstance(amount, str | Mapping | Column) or is_series(amount)


def taken_columns(
    left: Table, right: Table, groups: Any, amounts: Iterable[object]
) -> list[set[int]]:
    """Return the columns of each table that have another job than being coordinates."""
    pairs = column_pairs(left, right, groups) if are_names(groups) else []
    names = [amount for amount in amounts if isinstance(amount, str)]
    return [
        {pair[k] for pair in pairs} | {table.position(name) for name in names if name in table}
        for k, table in enumerate((left, right))
    ]


def _label_table(labels: Any, side: Table | None, what: str) -> Table | None:
    """Return labels that have named columns as a table in the order of ``side``."""
    # A mapping to single labels goes from members to labels, and not from names to columns.
    if not is_table(labels) or (
        isinstance(labels, Mapping) and not np.ndim(next(iter(labels.values()), 0))
    ):
        return None
    table = as_table(labels, what)
    order = member_order(table.index, side, what)
    return table if order is None else table.take(order)


def _label_columns(labels: Any, side: Table | None, what: str) -> list[Column]:
    """Return the one column of a sequence of labels, or the several of rows of labels."""
    if isinstance(labels, list | tuple) and labels and isinstance(labels[0], list | tuple):
        labels = np.array(labels, object)
    if getattr(labels, "ndim", 1) == 2:
        return [member_column(labels[:, j], side, what) for j in range(labels.shape[1])]
    return [member_column(labels, side, what)]


def _group_variables(groups: Any, tables: Tables) -> list[Variable]:
    left, right = tables
    if are_names(groups) and left is not None and right is not None:
        if not left.width:
            raise InputError("a matrix of costs has no columns of labels; give two sequences.")
        return [(left[i], right[j]) for i, j in column_pairs(left, right, groups)]
    if not isinstance(groups, tuple | list | np.ndarray) or len(groups) != 2:
        raise InputTypeError(
            "{option} must be names of columns, or two sequences: a label for each row, and for "
            "each column.",
            option=Option("groups"),
        )
    given = [(groups[k], tables[k], f"groups[{k}]") for k in (0, 1)]
    mine, theirs = (_label_table(*side) for side in given)
    if mine is not None and theirs is not None and max(mine.width, theirs.width) > 1:
        pairs = paired_columns(mine, theirs, list(range(mine.width)), list(range(theirs.width)))
        return [(mine[i], theirs[j]) for i, j in pairs]
    sides = [
        _label_columns(*side) if table is None else [table[j] for j in range(table.width)]
        for table, side in zip((mine, theirs), given, strict=True)
    ]
    if len(sides[0]) != len(sides[1]):
        raise InputError(
            f"groups[0] has {len(sides[0])} columns of labels, but groups[1] has {len(sides[1])}."
        )
    return list(zip(*sides, strict=True))


def _caliper_variables(calipers: Any, tables: Tables) -> list[tuple[Variable, Width]]:
    left, right = tables
    if isinstance(calipers, Mapping) and left is not None and right is not None:
        if not (left.has_header or right.has_header):
            for name in calipers:
                if isinstance(name, str) and not name.isdecimal():
                    raise InputError(f"calipers names the column {name!r}, but none has a name.")
        named = [(column_pair(left, right, name), width) for name, width in calipers.items()]
        return [((left[i], right[j]), width) for (i, j), width in named]
    if not isinstance(calipers, list | tuple) or not all(
        isinstance(entry, list | tuple) and len(entry) == 3 for entry in calipers
    ):
        raise InputTypeError(
            "calipers must be {column: width}, or a list of (x values, y values, width)."
        )
    return [
        ([member_column(entry[k], tables[k], f"calipers[{c}][{k}]") for k in (0, 1)], entry[2])
        for c, entry in enumerate(calipers)
    ]


@dataclass(frozen=True)
class MemberOptions:
    """The columns that the options stand for, each in the order of its side."""

    groups: list[Variable]
    calipers: list[tuple[Variable, Width]]
    amounts: dict[str, Any]

    @classmethod
    def find(
        cls,
        tables: Tables,
        groups: Groups | None,
        calipers: Calipers | None,
        amounts: Mapping[str, Any],
    ) -> Self:
        """Look the options up in the two sides' ``tables``, which are ``None`` for bare arrays."""
        return cls(
            [] if groups is None else _group_variables(groups, tables),
            [] if calipers is None else _caliper_variables(calipers, tables),
            {
                name: member_column(given, tables[SIDE_OF[name]], name)
                if has_names(given)
                else given
                for name, given in amounts.items()
            },
        )

    def complete(
        self, shape: Sequence[int], missing: Missing, others: Sequence[Variable] = ()
    ) -> list[np.ndarray]:
        """Return, for each side, which members have a value in these columns and in ``others``."""
        variables = [*others, *self.groups, *(variable for variable, _ in self.calipers)]
        columns = [[variable[side] for variable in variables] for side in (0, 1)]
        for name, amount in self.amounts.items():
            columns[SIDE_OF[name]] += [amount] if isinstance(amount, Column) else []
        labels = [column for variable in self.groups for column in variable]
        for some, size, member in zip(columns, shape, ("row", "column"), strict=True):
            if wrong := [column for column in some if len(column) != size]:
                noun = "labels" if wrong[0] in labels else "values"
                raise InputError(
                    f"{wrong[0].name} must have {size:,} {noun}, one for each {member}, "
                    f"but has {len(wrong[0]):,}."
                )
        return [complete_rows(columns[side], shape[side], missing) for side in (0, 1)]

    def group_codes(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return a group for each left and right member. One without a label is put in any."""
        if not self.groups:
            return None
        left, right = group_codes(self.groups)
        return np.maximum(left, 0), np.maximum(right, 0)

    def plain_amounts(self) -> dict[str, Any]:
        """Return the capacities and weights as numbers. A missing one is 0."""
        plain = dict(self.amounts)
        for name, column in self.amounts.items():
            if isinstance(column, Column):
                whole = column.integers()
                plain[name] = np.nan_to_num(column.numbers()) if whole is None else whole
        return plain
