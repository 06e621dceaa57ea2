"""Values that belong to a side's members, and matrices between members, put in order by name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from matchless.frames.columns import Column
from matchless.frames.labels import Missing, complete_rows, line_up
from matchless.frames.native import as_column, as_table, index_of, is_frame
from matchless.frames.table import Table
from matchless.runtime.errors import InputError

_EMPTY_ONLY = frozenset([""])


def _counts_from_zero(index: np.ndarray) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def member_order(have: np.ndarray | None, side: Table | None, what: str) -> np.ndarray | None:
    """Return where each member of ``side`` is among the labels ``have``, or ``None`` by position.

    Positions count where either has no labels, or has only the 0, 1, 2, ... that pandas supplies
    and the other's are different ones.
    """
    want = None if side is None else side.index
    if side is None or have is None or want is None or np.array_equal(have, want):
        return None
    try:
        return line_up(have.tolist(), want.tolist(), what, side.label)
    except InputError:
        if _counts_from_zero(have) or _counts_from_zero(want):
            return None
        raise


def member_column(values: Any, side: Table | None, what: str) -> Column:
    """Return a value for each member of ``side``, in its order.

    Args:
        values: The name of one of the side's columns; a series or mapping, which is lined up with
            the side's index; or a sequence in the side's order.
        side: Its table, if it has one.
        what: The argument that ``values`` came in.
    """
    if isinstance(values, str):
        if side is None or not side.width:
            raise InputError(f"{what} names the column {values!r}, but there is no table.")
        return side[values]
    labels = index_of(values)
    if isinstance(values, Mapping):
        if side is None:
            raise InputError(f"{what} has labels, but there is no table to line them up with.")
        want = range(len(side)) if side.index is None else side.index.tolist()
        order = line_up(list(values), want, what, side.label)
        return as_column(list(values.values()), what).take(order)
    # A program that passes a bare list means its text as it is, even "NA".
    is_bare = isinstance(values, list | tuple | np.ndarray)
    column = as_column(values, what, marks=_EMPTY_ONLY) if is_bare else as_column(values, what)
    moved = member_order(labels, side, what)
    return column if moved is None else column.take(moved)


class Labelled(NamedTuple):
    """A matrix, and the labels of its rows and of its columns, or ``None`` where it has none."""

    values: Any
    rows: np.ndarray | None
    cols: np.ndarray | None

    def in_order(
        self, rows: Iterable[Any] | None, cols: Iterable[Any] | None, what: str, other: str
    ) -> Any:
        """Return ``values`` in the order of the labels in ``other``, where both have labels."""
        values = self.values
        for axis, (have, want) in enumerate(((self.rows, rows), (self.cols, cols))):
            if have is not None and want is not None:
                part = f"the {('rows', 'columns')[axis]} of {what}"
                values = values.take(line_up(list(have), list(want), part, other), axis)
        return values

    def square(self, what: str, order: Sequence[Any] | None = None, other: str = "") -> "Labelled":
        """Return a matrix between one set and itself, with rows and columns in the same order.

        That is ``order``, the labels in ``other``, or else the order of the rows. If only one axis
        has labels, they are those of both.
        """
        rows = self.cols if self.rows is None else self.rows
        if rows is None or self.values.shape[0] != self.values.shape[1]:
            return self
        both = Labelled(self.values, rows, rows if self.cols is None else self.cols)
        labels = rows if order is None else np.array(order, object)
        values = both.in_order(list(labels), list(labels), what, other or "its rows")
        return Labelled(values, labels, labels)


def labelled_matrix(matrix: Any, what: str, missing: Missing = "error") -> Labelled:
    """Return the numbers and labels of a data frame. Any other matrix is returned as it is.

    The rows' labels are a pandas index, or else a first column of text.

    Args:
        matrix: A frame, or anything else.
        what: What messages call it.
        missing: With ``"skip"``, a missing value is NaN, and no error.
    """
    if isinstance(matrix, Labelled):
        return matrix
    if not is_frame(matrix):
        return Labelled(matrix, None, None)
    table = as_table(matrix, what)
    rows, positions = table.index, range(table.width)
    if table.width > 1 and table[0].kind in ("text", "category"):
        rows, positions = table[0].text(), positions[1:]
    if (values := table.integers(positions)) is None:
        values = np.stack([table[j].numbers(allow_infinite=True) for j in positions], axis=1)
        complete_rows((table[j] for j in positions), len(table), missing)
    cols = np.array(table.names, object)[positions] if table.has_header else None
    if table.index is not None and cols is not None:
        cols = np.asarray(table.native.columns)[positions]  # In pandas they need not be text.
    if rows is not None and _counts_from_zero(rows):
        is_shuffled = cols is not None and set(cols.tolist()) == set(rows.tolist())
        rows = rows if is_shuffled else None
    elif rows is not None and cols is None and set(rows.tolist()) == set(positions):
        cols = np.arange(table.width)
    return Labelled(values, rows, cols)
