"""The columns of a file, data frame or dictionary as the ids and features that a model needs."""

from os import PathLike
from typing import Any

import numpy as np

from matchless import frames
from matchless.files.tables import open_table
from matchless.similarity.data.ids import Ids, encode_ids

_SHORTEST_CODE = 5  # Digits of a postcode. Shorter whole numbers are as likely to be ages or years.


def is_table(value: Any) -> bool:
    """Return whether ``Frame`` takes ``value``."""
    return isinstance(value, str | PathLike) or frames.is_table(value)


class Frame:
    """A typed table, with its columns as ids, numbers or text.

    Attributes:
        label: What to call the table in a message.
        names: The name of each column.
        first: The first column of data: the row numbers that R and pandas write are passed over.
    """

    def __init__(self, table: Any, label: str) -> None:
        self.table = table = open_table(table, label)
        self.label, self.names, self.count = table.label, table.names, len(table)
        self.first = int(table.has_row_labels)

    def find(self, name: Any) -> int | None:
        """Return the position of the column called ``name``, in any letter case."""
        return self.position(name) if name in self.table else None

    def position(self, name: Any) -> int:
        """Like ``find``, for a column that must be there."""
        return self.table.position(str(name))

    def ids(self, position: int) -> tuple[Ids, np.ndarray]:
        """Return a column's distinct ids, and each row's position among them."""
        column, name = self.table[position], f"{self.label}[{self.names[position]!r}]"
        if not column.is_from_file:
            return encode_ids(column.values(), name)
        codes, texts = column.distinct()
        if "" in texts:
            self.table.text(position)  # This names the empty cell.
        ids, places = encode_ids(texts, name, untyped=True)
        return ids, places[codes]

    def is_numeric(self, position: int) -> bool:
        """Return whether a column holds numbers, and not codes of which some have letters."""
        column = self.table[position]
        if not self.table.is_numeric(position):
            return False
        read = ~np.isnan(column.floats())
        if (read | column.missing).all():
            return True
        lengths = {len(text) if text.isdecimal() else 0 for text in column.text()[read]}
        return len(lengths) != 1 or lengths.pop() < _SHORTEST_CODE

    def numbers(self, position: int) -> np.ndarray:
        """Return a column as finite floats."""
        return self.table.numbers([position])[:, 0]

    def text(self, position: int) -> list[str]:
        """Return a column as text. A missing cell is empty, and a list is joined by spaces."""
        column = self.table[position]
        return np.where(column.missing, "", column.text()).tolist()
