"""One face for the tables that users bring: files, data frames and dictionaries of columns."""

import numbers
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from matchless.files.tables import Table, name_key, read_table
from matchless.runtime.checks import finite_array
from matchless.similarity.data.ids import Ids, encode_ids


def is_table(value: Any) -> bool:
    """Return whether ``Frame`` takes ``value``."""
    return isinstance(value, str | PathLike | Table | Mapping) or hasattr(value, "columns")


class Frame:
    """Columns by position.

    Attributes:
        label: What to call the table in a message.
        names: The name of each column.
    """

    def __init__(self, table: Any, label: str) -> None:
        table = read_table(table) if isinstance(table, str | PathLike) else table
        self._table: Any = table
        if isinstance(table, Table):
            self.label, self.names, self.count = table.path, table.names, len(table)
            return
        self._keys = list(table if isinstance(table, Mapping) else table.columns)
        self.label, self.names = label, [str(key) for key in self._keys]
        lengths = {len(table[key]) for key in self._keys}
        if len(lengths) != 1:
            raise ValueError(f"{label} must have columns of one length, but has {sorted(lengths)}.")
        self.count = lengths.pop()

    @property
    def first(self) -> int:
        """The first column of data: the row numbers that R and pandas write are passed over."""
        return int(isinstance(self._table, Table) and self._table.has_row_labels)

    def find(self, name: Any) -> int | None:
        """Return the position of the column called ``name``, in any letter case."""
        if str(name) in self.names:
            return self.names.index(str(name))
        keys = [name_key(each) for each in self.names]
        return keys.index(key) if (key := name_key(str(name))) in keys else None

    def position(self, name: Any) -> int:
        """Like ``find``, for a column that must be there."""
        if isinstance(self._table, Table):
            return self._table.position(str(name))
        if (position := self.find(name)) is None:
            raise ValueError(f"{self.label} has no column {name!r}; it has {self.names[:30]}.")
        return position

    def _place(self, position: int) -> str:
        return f"{self.label}[{self.names[position]!r}]"

    def _column(self, position: int) -> Any:
        return self._table[self._keys[position]]

    def ids(self, position: int) -> tuple[Ids, np.ndarray]:
        """Return a column's distinct ids, and each row's position among them."""
        if isinstance(self._table, Table):
            return encode_ids(self._table.text(position), self._place(position), untyped=True)
        return encode_ids(self._column(position), self._place(position))

    def is_numeric(self, position: int) -> bool:
        """Return whether a column holds numbers."""
        if isinstance(self._table, Table):
            return self._table.is_numeric(position)
        cells = (cell for cell in self._column(position) if not _is_missing(cell))
        return all(isinstance(cell, numbers.Number | np.bool_) for cell in cells)

    def numbers(self, position: int) -> np.ndarray:
        """Return a column as finite floats."""
        if isinstance(self._table, Table):
            return self._table.numbers([position])[:, 0]
        return finite_array(self._column(position), self._place(position), 1).astype(np.float64)

    def text(self, position: int) -> list[str]:
        """Return a column as text. A missing cell is empty, and a list is joined by spaces."""
        if isinstance(self._table, Table):
            return self._table.text(position, allow_empty=True)
        return [_as_text(cell) for cell in self._column(position)]


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and cell != cell) or repr(cell) == "<NA>"


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if np.iterable(cell):
        return " ".join(map(str, cell))
    return "" if _is_missing(cell) else str(cell)
