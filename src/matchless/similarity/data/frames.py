"""The columns of a file, data frame or dictionary as the ids and features that a model needs."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import numpy as np

from matchless import frames
from matchless.files.tables import open_table
from matchless.frames.spellings import name_words, names_an_id
from matchless.runtime.errors import InputError, Option
from matchless.similarity.data.ids import Ids, encode_ids

_SHORTEST_CODE = 5  # Digits of a postcode. Shorter whole numbers are as likely to be ages or years.
_LARGEST_RATING = 100
_EARLIEST_TIME = 1e8  # In seconds since 1970, which is 1973. No count or rating is so large.
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime"}
_ROW_WORDS = {"row", "user", "customer", "member"}
_COL_WORDS = {"col", "item", "product", "movie", "artist"}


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

    def _is_time(self, position: int) -> bool:
        column = self.table[position]
        if self.table.has_header:
            return bool(name_words(self.names[position]) & _TIME_WORDS) or column.kind == "date"
        return (
            column.kind == "date"
            or np.fmin.reduce(column.floats(), initial=np.inf) > _EARLIEST_TIME
        )

    def _is_wide(self, positions: list[int]) -> bool:
        """Return whether these columns are a matrix, with a row for each user and small values."""
        if len(positions) < 3 or not all(map(self.table.is_numeric, positions[1:])):
            return False
        largest = max(np.nanmax(np.abs(self.table[j].floats()), initial=0) for j in positions[1:])
        distinct = len(np.unique(self.table[positions[0]].distinct().codes))
        if len(positions) == 3:
            return largest <= 1 and distinct <= 2 < self.count / 4
        is_rated = self.table.is_numeric(positions[0]) and distinct <= largest + 2
        return largest <= _LARGEST_RATING and (distinct == self.count or is_rated)

    def pair_columns(self, value_names: Iterable[str]) -> list[int]:
        """Return the columns of row ids, of column ids and, if there is one, of values.

        Names tell the roles where they can, and otherwise places do. Without a header, a third
        column of numbers holds the values, unless they are times.
        """
        if len(self.names) < 2:
            raise InputError(f"{self.label} needs two columns of ids, but has only {self.names}.")
        places = range(min(self.first, len(self.names) - 2), len(self.names))
        values = [p for p in map(self.find, value_names) if p is not None and p in places]
        others = [p for p in places if p not in values]
        named = [p for p in others if name_words(self.names[p]) & (_ROW_WORDS | _COL_WORDS)]
        if len(named) != 2:
            named = [p for p in others if names_an_id(self.names[p])]
        if len(named) != 2 and not values and self._is_wide(others):
            raise self._unclear(
                "looks like a matrix, with a column for each item. Melt it into one row for "
                "each pair, or name"
            )
        timeless = [p for p in others if not (self.table.has_header and self._is_time(p))]
        ids = next(
            list(some)[:2]
            for some in (named * (len(named) == 2), timeless, others, places)
            if len(some) >= 2
        )
        first, second = (name_words(self.names[p]) for p in ids)
        if first & _COL_WORDS and second & _ROW_WORDS:
            ids.reverse()
        if values := [p for p in values if p not in ids]:
            return [*ids, values[0]]
        rest = [
            p for p in others if p not in ids and self.table.is_numeric(p) and not self._is_time(p)
        ]
        if not self.table.has_header:
            return ids + [p for p in rest if p == 2]
        for position in rest if len(rest) == 1 else ():
            found = set(np.unique(self.table[position].floats()).tolist())
            if 1 in found and found & {0, -1} and found <= {-1, 0, 1}:
                name = self.names[position]
                raise self._unclear(f"has values in {name!r} that may be dislikes. Name")
        return ids

    def _unclear(self, cause: str) -> InputError:
        return InputError(
            "{table} {cause} the two columns of ids, and any of values, with {columns}.",
            table=self.label,
            cause=cause,
            columns=Option("columns"),
        )
