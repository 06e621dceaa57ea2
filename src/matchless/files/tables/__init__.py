"""Tables as people save them: CSV and its relatives, workbooks and Parquet."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from matchless.files.tables.cells import PADDING, Cells
from matchless.files.tables.delimited import read_delimited
from matchless.files.tables.layout import looks_numeric
from matchless.files.tables.numerals import decimal_marks, parse_numbers, reads_either_way
from matchless.files.tables.parquet import read_parquet
from matchless.files.tables.workbooks import read_workbook
from matchless.files.text import decode, read_bytes, split_member
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

if TYPE_CHECKING:
    import polars as pl

_SAMPLE_CELLS = 20_000
_TOTAL = re.compile(r"((grand )?totals?|sum(me)?|gesamt):?", re.IGNORECASE)


def name_key(name: str) -> str:
    """Return what two spellings of one column name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Table:
    """The rows of a file. Columns are found by name, in any letter case, or by number from 1.

    Attributes:
        path: The file, as the user named it.
        names: The name of each column. One without a name is called ``column 3``.
        is_text: Whether the file is text, in which cells have no types.
        has_header: Whether the file names its columns.
        has_row_labels: Whether the first column alone has no name, as R and pandas leave it.
        notes: What was passed over, such as a title, in sentences for the user.
    """

    def __init__(self, path: FilePath, cells: Cells) -> None:
        import polars as pl

        text = pl.col(pl.String)
        frame = cells.frame.with_columns(text.str.strip_chars(PADDING).replace("", None))
        given = cells.names or [""] * frame.width
        columns = frame.get_columns()
        kept = [j for j, name in enumerate(given) if name or columns[j].null_count() < len(frame)]
        if kept and cells.names is None:  # Places are all that these columns are known by.
            kept = list(range(kept[0], kept[-1] + 1))
        self._frame, self._lines = frame[:, kept], cells.lines
        if kept and all(columns[j].has_nulls() for j in kept):
            used = ~self._frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
            self._frame, self._lines = self._frame.filter(used), cells.lines[used.to_numpy()]
        self._separator = cells.separator
        self.path = str(path)
        self.names = [given[j] or f"column {j + 1}" for j in kept]
        self.is_text = cells.separator is not None
        self.has_header = cells.names is not None
        self.has_row_labels = self.has_header and len(kept) > 1 and not given[kept[0]]
        self.notes = cells.notes
        self._positions = defaultdict(list)
        for position, name in enumerate(self.names):
            self._positions[name_key(name)].append(position)

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._positions

    def position(self, name: str | int) -> int:
        """Return the index in ``names`` of the column that ``name`` means; an int is one."""
        if isinstance(name, int):
            return name
        found = self._positions.get(name_key(name), [])
        if len(found) > 1:
            found = [position for position in found if self.names[position] == name] or found
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"{self.path} has {len(found)} columns named {name!r}; rename one.")
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        listed = ", ".join(other[:40] for other in self.names[:30])
        more = f" and {len(self.names) - 30:,} more" if len(self.names) > 30 else ""
        message = f"{self.path} has no column {name!r}; it has {listed}{more}."
        raise InputError(" ".join([message, *self.notes]))

    def place(self, row: int, name: str | int | None = None) -> str:
        """Return where a row or cell is, as in ``people.csv, line 7, column 'age'``."""
        where = f"{self.path}, {'line' if self.is_text else 'row'} {self._lines[row]}"
        if name is None:
            return where
        column = self.names[self.position(name)]
        return f"{where}, {column if column.startswith('column ') else f'column {column!r}'}"

    def text(self, name: str | int, *, allow_empty: bool = False) -> list[str]:
        """Return a column as it was typed, less the spaces around each value."""
        column = self._column(name)
        if column.dtype.is_nested() or column.dtype.to_python() is bytes:
            raise InputError(f"{self.place(0, name)}: it holds {column.dtype}, not plain values.")
        if column.has_nulls() and not allow_empty:
            raise InputError(f"{self.place(column.is_null().arg_true()[0], name)}: no value.")
        return column.cast(str).fill_null("").to_list()

    def is_numeric(self, name: str | int) -> bool:
        """Return whether a column is meant to hold numbers, as most of its first values do."""
        column = self._column(name)
        if column.dtype.to_python() is not str:
            return column.dtype.is_numeric() or column.dtype.to_python() is bool
        cells = column.drop_nulls().head(200).cast(str).str.to_lowercase()
        votes = sum(looks_numeric(cell) or cell in ("true", "false") for cell in cells)
        return votes > 0 and 2 * votes >= len(cells)

    def numbers(self, names: Sequence[str | int], *, allow_infinite: bool = False) -> np.ndarray:
        """Return columns as float64, shape ``(len(self), len(names))``.

        A value that is missing, is not a number or could be read two ways raises an error that
        gives its line and column.
        """
        values = np.empty((len(names), len(self)))
        for target, name in zip(values, names, strict=True):
            target[:] = self._parse(name)
        bad = np.isnan(values) if allow_infinite else ~np.isfinite(values)
        if bad.any():
            row = int(bad.any(axis=0).argmax())
            raise self._bad_cell(row, names[int(bad[:, row].argmax())], int(bad.sum()) - 1)
        self._refuse_totals(values)
        return np.ascontiguousarray(values.T)

    def integers(self, names: Sequence[str | int]) -> np.ndarray | None:
        """Return columns as int64, to the last digit, or ``None`` unless they hold only those."""
        values = np.empty((len(names), len(self)), np.int64)
        for target, name in zip(values, names, strict=True):
            column = self._column(name)
            if not (column.dtype.is_integer() or column.dtype.to_python() is str):
                return None
            if (column := column.cast(int, strict=False)).has_nulls():
                return None
            target[:] = column.to_numpy()
        self._refuse_totals(values)
        return np.ascontiguousarray(values.T)

    def _column(self, name: str | int) -> "pl.Series":
        return self._frame.to_series(self.position(name))

    @cached_property
    def _marks(self) -> set[str]:
        import polars as pl

        if not self.is_text:
            return set()
        head = self._frame.head(_SAMPLE_CELLS // self._frame.width + 1)
        return decimal_marks(pl.concat(head.get_columns(), rechunk=True))

    def _parse(self, name: str | int) -> np.ndarray:
        """Return a column as floats, with NaN for each cell that cannot be read."""
        column = self._column(name)
        if column.dtype.is_numeric() or column.dtype.to_python() is bool:
            return column.cast(float).to_numpy()
        if column.dtype.to_python() is not str:
            return np.full(len(column), np.nan)
        column = column.cast(str)
        # Semicolons come from the countries where 1.234 is over a thousand.
        trust_points = self._separator != ";"
        if "," not in self._marks and (trust_points or self._marks):
            plain = column.cast(float, strict=False)
            if not plain.has_nulls():
                return plain.to_numpy()
        return parse_numbers(column, self._marks, trust_points).to_numpy()

    def _bad_cell(self, row: int, name: str | int, others: int) -> InputError:
        value = self._column(name)[row]
        if value is None:
            cause = "no value"
        elif reads_either_way(cell := str(value)):
            cause = (
                f"{cell!r} could be {cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}; "
                "save the file with decimal points and without thousands separators"
            )
        else:
            cause = f"{cell[:40]!r} is not a {'finite ' if looks_numeric(cell) else ''}number"
        more = f" {others:,} more {'cell is' if others == 1 else 'cells are'} unusable too."
        return InputError(f"{self.place(row, name)}: {cause}.{more if others else ''}")

    def _refuse_totals(self, values: np.ndarray) -> None:
        if len(self) < 3:
            return
        last = self._frame[-1:, :10].row(0)
        if any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in last):
            with np.errstate(all="ignore"):
                if np.isclose(values[:, :-1].sum(axis=1), values[:, -1], rtol=1e-3).any():
                    raise InputError(f"{self.place(-1)}: this is a row of totals; delete it.")


def parse_table(
    data: bytes,
    path: FilePath,
    *,
    sheet: str | None = None,
    header: bool | None = None,
    allow_empty: bool = False,
) -> Table:
    """Return the table in ``data``, whose format its first bytes tell. See ``read_table``."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        cells = read_workbook(data, path, sheet, header)
    elif sheet is not None:
        raise InputError(f"{path}: this file is not a workbook, so it has no sheet {sheet!r}.")
    elif data.startswith(b"PAR1") and (data.endswith(b"PAR1") or data[4:5] == b"\x15"):
        cells = read_parquet(data, path)
    else:
        cells = read_delimited(decode(data, path), path, header)
    table = Table(path, cells)
    if not table.names or not (len(table) or allow_empty):
        raise InputError(f"{path} has no rows of data.")
    return table


def read_table(path: FilePath, *, header: bool | None = None, allow_empty: bool = False) -> Table:
    """Read delimited text (compressed or not), a workbook or Parquet.

    Titles above the table and blank rows are passed over. No other row is left out.

    Args:
        path: The file. ``book.xlsx:Name`` picks a sheet.
        header: Whether the table starts with column names. ``None`` judges by the cells, and
            raises an error where they leave it open.
        allow_empty: Whether a header with no rows below it is a table.
    """
    file, sheet = split_member(path)
    return parse_table(read_bytes(file), path, sheet=sheet, header=header, allow_empty=allow_empty)
