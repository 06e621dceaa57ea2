"""The typed table that every file, data frame and mapping of columns becomes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from matchless.frames.columns import ArrayColumn, Column
from matchless.frames.spellings import name_key
from matchless.runtime.errors import InputError, Wording

_TOTAL = re.compile(r"((grand )?totals?|sum(me)?|gesamt):?", re.IGNORECASE)


class Note(str):
    """A sentence for the user. It may have fields, which are spelled as those of an error are."""

    _sentence: InputError

    def __new__(cls, message: str, /, **fields: object) -> Self:
        sentence = InputError(message, **fields)
        note = super().__new__(cls, str(sentence))
        note._sentence = sentence
        return note

    def worded(self, wording: Wording) -> str:
        """Return the sentence with its fields spelled by ``wording``."""
        return self._sentence.worded(wording)


def listed(items: Iterable[object], shown: int = 12) -> str:
    """Return the first few of ``items`` for a message, and the number of the others."""
    items = list(items)
    rest = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(repr(item)[:60] for item in items[:shown]) + rest


class Table:
    """Named, typed columns of one length. ``table[name]`` is a ``Column``.

    A column is found by its name in any letter case, by an int that counts from 0, or by digits in
    a string that count from 1. It is typed when it is first used.

    Attributes:
        label: What messages call the table: its file, or the argument that it came in.
        names: The name of each column. One without a name is called ``column 3``.
        has_header: Whether the source names its columns.
        has_row_labels: Whether the first column alone has no name, as R and pandas write it.
        index: The labels of a pandas frame's rows, or ``None``.
        native: The data frame or mapping that the table was made from, or ``None``.
        native_rows: Which rows of ``native`` the table holds, or ``None`` for all.
        notes: What was passed over, such as a title, in sentences for the user.
    """

    has_header = True
    has_row_labels = False
    index: np.ndarray | None = None
    native: Any = None
    native_rows: np.ndarray | None = None
    notes: tuple[Note, ...] = ()

    def __init__(
        self,
        label: str,
        names: Sequence[str],
        length: int,
        make_column: Callable[[int], Column],
        locate: Callable[[int], str] | None = None,
    ) -> None:
        self.label, self.names, self._length = label, list(names), length
        self._make_column, self._columns = make_column, dict[int, Column]()
        self._locate = locate or (lambda row: f"{label}, row {row}")

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: object) -> bool:
        return name_key(str(name)) in self._positions

    def __getitem__(self, name: str | int) -> Column:
        position = self.position(name)
        if position not in self._columns:
            self._columns[position] = self._make_column(position)
        return self._columns[position]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[name_key(name)].append(position)
        return dict(positions)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.names)

    def position(self, name: str | int) -> int:
        """Return the index in ``names`` of the column that ``name`` means."""
        if isinstance(name, int | np.integer):
            if -self.width <= name < self.width:
                return int(name) % self.width
        elif found := self._positions.get(name_key(name := str(name)), []):
            if len(found) > 1:
                found = [position for position in found if self.names[position] == name] or found
            if len(found) > 1:
                raise InputError(f"{self.label} has {len(found)} columns named {name!r}.")
            return found[0]
        elif name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        known = f"{self.width:,} columns, without names"
        if self.has_header:
            known = listed(self.names, 30).replace("'", "")
        raise InputError(
            " ".join([f"{self.label} has no column {name!r}; it has {known}.", *self.notes])
        )

    def place(self, row: int, name: str | int | None = None) -> str:
        """Return where a row or cell is, as in ``people.csv, line 7, column 'age'``."""
        if name is None:
            return self._locate(row)
        column = self.names[self.position(name)]
        shown = column if re.fullmatch(r"column \d+", column) else f"column {column!r}"
        return f"{self._locate(row)}, {shown}"

    def take(self, rows: np.ndarray) -> "Table":
        """Return some rows, by position. Messages still give their places in the whole."""
        part = Table(
            self.label,
            self.names,
            len(rows),
            lambda position: self[position].take(rows),
            lambda row: self.place(rows[row]),
        )
        part.has_header, part.has_row_labels = self.has_header, self.has_row_labels
        part.index, part.notes = None if self.index is None else self.index[rows], self.notes
        part.native, part.native_rows = (
            self.native,
            rows if self.native_rows is None else self.native_rows[rows],
        )
        return part

    def text(self, name: str | int, *, allow_empty: bool = False) -> list[str]:
        """Return a column as it was typed, less the spaces around each value.

        Args:
            name: The column's name or position.
            allow_empty: Whether an empty cell is allowed. Otherwise it is an error.
        """
        texts = self[name].text().tolist()
        if not allow_empty and "" in texts:
            raise InputError(f"{self[name].gap(texts.index(''))}.")
        return texts

    def is_numeric(self, name: str | int) -> bool:
        """Return whether a column is meant to hold numbers or truth values."""
        return self[name].kind in ("number", "truth")

    def numbers(self, names: Sequence[str | int], *, allow_infinite: bool = False) -> np.ndarray:
        """Return columns as float64, of shape ``(len(self), len(names))``.

        A value that is missing, is not a number or could be read in two ways is an error.

        Args:
            names: The columns' names or positions.
            allow_infinite: Whether infinity is allowed. Otherwise it is an error.
        """
        values = np.empty((len(names), len(self)))
        for target, name in zip(values, names, strict=True):
            column = self[name]
            target[:] = column.numbers(allow_infinite=allow_infinite)
            if column.missing.any():
                raise InputError(f"{column.gap(int(column.missing.argmax()))}.")
        self.refuse_totals(names)
        return np.ascontiguousarray(values.T)

    def integers(self, names: Sequence[str | int]) -> np.ndarray | None:
        """Return columns as int64, to the last digit, or ``None`` unless they hold only those."""
        values = np.empty((len(names), len(self)), np.int64)
        for target, name in zip(values, names, strict=True):
            if (whole := self[name].integers()) is None:
                return None
            target[:] = whole
        self.refuse_totals(names)
        return np.ascontiguousarray(values.T)

    def refuse_totals(self, names: Iterable[str | int]) -> None:
        """Stop at a file's last row if it is called a total, and is one in one of ``names``."""
        if len(self) < 3 or not self.width or not self[0].is_from_file:
            return
        if any(_TOTAL.fullmatch(self[j].cell(len(self) - 1)) for j in range(min(self.width, 10))):
            for values in (self[name].floats() for name in names):
                with np.errstate(all="ignore"):
                    if np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3):
                        raise InputError(f"{self.place(-1)}: this is a row of totals; delete it.")


class ArrayTable(Table):
    """A dense or sparse array, as a table without a header.

    Attributes:
        values: The array, in two dimensions. A sparse one is in CSR form.
    """

    has_header = False

    def __init__(self, label: object, values: Any) -> None:
        values = values.reshape(-1, 1) if values.ndim == 1 else values
        self.values = values if isinstance(values, np.ndarray) else values.tocsr()
        self.label, self._length = str(label), values.shape[0]
        self._make_column, self._columns = self._column, {}

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return [f"column {j + 1}" for j in range(self.width)]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        return {}

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def place(self, row: int, name: str | int | None = None) -> str:
        return f"{self.label}[{row}{'' if name is None else f', {self.position(name)}'}]"

    def _column(self, j: int) -> Column:
        values = self.values
        values = values[:, j] if isinstance(values, np.ndarray) else values[:, [j]].toarray()[:, 0]
        gaps = np.ma.getmaskarray(values) if isinstance(values, np.ma.MaskedArray) else None
        return ArrayColumn(f"column {j + 1}", lambda i: self.place(i, j), np.asarray(values), gaps)
