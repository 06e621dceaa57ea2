"""Columns that a file holds as text, and the numbers, dates and gaps that they spell."""

import re
from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from matchless.files.tables.cells import Cells, Dialect
from matchless.frames.columns import (
    VOTERS,
    Column,
    Distinct,
    Kind,
    Place,
    date_keys,
    kind_of_texts,
    with_gaps,
)
from matchless.frames.dates import in_days, parse_dates
from matchless.frames.spellings import MISSING_WORDS, PADDING, label_key
from matchless.frames.table import Table
from matchless.runtime.errors import Option
from matchless.runtime.types import FilePath

_SAMPLE_CELLS = 20_000  # From the top of a file, to see which decimal mark it uses.
_GAP = r"[ '’\u00a0\u202f]"
_OTHER = {".": ",", ",": "."}
_EITHER_WAY = re.compile(r"[+\-−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CODE = r"^[+]|^-?0[0-9]|^[0-9]{19}"  # As a number, 007 or +4930 would lose something.


def _grammar(mark: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{_OTHER[mark]}][0-9]{{3}})+|(?:{_GAP}[0-9]{{3}})+)"
    return rf"^[+-]?(?:{grouped}|[0-9]*)(?:[{mark}][0-9]+)?(?:[eE][+-]?[0-9]+)?$"


def _reading(cells: pl.Series, mark: str) -> pl.Series:
    """Return each cell's value under one decimal mark, and null where it has none."""
    cells = cells.str.replace("−", "-", literal=True)
    plain = cells.str.replace_all(rf"[{_OTHER[mark]}]|{_GAP}", "")
    values = plain.str.replace(",", ".", literal=True).cast(float, strict=False)
    return values.set(~cells.str.contains(_grammar(mark)).fill_null(False), None)


def _proved_marks(readings: dict[str, pl.Series]) -> set[str]:
    """Return the decimal marks that some cell proves to be in use: 1,5 does, and 1,500 not."""
    return {
        mark
        for mark, other in _OTHER.items()
        if (readings[mark].is_not_null() & readings[other].is_null()).any()
    }


def _stripped(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(PADDING).fill_null("")


class WrittenColumn(Column):
    """A column of a text file or a sheet. Its kind is what most of its first cells spell.

    Args:
        cells: The cells as text.
        dialect: What the user says about the file.
        file_marks: Returns the decimal marks that the file proves to be in use.
        trust_points: Whether ``1.234`` is a fraction where nothing shows the mark.
        exact: The values of a sheet's cells that are numbers already, and NaN for the others.
    """

    is_from_file = True

    def __init__(
        self,
        name: str,
        place: Place,
        cells: pl.Series,
        dialect: Dialect,
        file_marks: Callable[[], set[str]],
        trust_points: bool,
        exact: np.ndarray | None = None,
    ) -> None:
        super().__init__(name, place, len(cells))
        self._raw, self._dialect, self._exact = cells, dialect, exact
        self._file_marks, self._trust_points = file_marks, trust_points

    @cached_property
    def _cells(self) -> pl.Series:
        return _stripped(self._raw)

    def _cast(self, cells: pl.Series) -> np.ndarray | None:
        """Return ``cells`` as floats if all are plain numbers, as they are in most files."""
        if self._dialect.date_format or self._dialect.na_values:
            return None
        values = cells.cast(float, strict=False).to_numpy()
        return None if np.isnan(values).any() else values

    @cached_property
    def _plain(self) -> np.ndarray | None:
        return None if self._cast(self._raw.head(1)) is None else self._cast(self._raw)

    @cached_property
    def kind(self) -> Kind:  # type: ignore[override]
        if len(self) and self._cast(self._raw.head(VOTERS)) is not None:
            return "number"
        voters = self._cells.filter(~self._cells.is_in(list(self._dialect.marks))).head(VOTERS)
        return kind_of_texts(voters, self._dialect.date_format)

    @cached_property
    def missing(self) -> np.ndarray:  # type: ignore[override]
        if self._plain is not None:
            return np.zeros(len(self), bool)
        marks = self._dialect.marks
        if self.kind != "text" and self._dialect.na_values is None:
            marks |= MISSING_WORDS
        return self._cells.is_in(list(marks)).to_numpy()

    def _spelled_numbers(self, cells: pl.Series) -> np.ndarray:
        """Return the value of each cell, or NaN where it has none or might have two."""
        if (mark := self._dialect.decimal) is not None:
            values, doubtful = _reading(cells, mark), cells.str.contains(r"[.,][0-9]")
            doubtful &= values.is_null()
        else:
            readings = {mark: _reading(cells, mark) for mark in _OTHER}
            marks = _proved_marks(readings) or self._file_marks()
            first = next(iter(marks)) if len(marks) == 1 else "."
            values = readings[first].fill_null(readings[_OTHER[first]])
            doubtful = (readings["."] != readings[","]) & (len(marks) != 1)
            if self._trust_points:
                doubtful &= cells.str.contains(",", literal=True)
        if values.null_count() > cells.null_count():  # What is left may be inf, 5. or TRUE.
            words = cells.str.to_lowercase().replace({"true": "1", "false": "0"})
            values = values.fill_null(words.cast(float, strict=False))
        return values.set(doubtful.fill_null(False), None).to_numpy()

    def _points_are_decimal(self) -> bool:
        if self._dialect.decimal is not None:
            return self._dialect.decimal == "."
        marks = self._file_marks()
        return "," not in marks and (self._trust_points or bool(marks))

    @cached_property
    def _floats(self) -> np.ndarray:
        if self._exact is None and self._plain is not None and self._points_are_decimal():
            return self._plain
        if self.kind == "date":
            codes, texts = self._distinct
            used = np.flatnonzero(np.bincount(codes[~self.missing]))
            days = np.full(len(texts), np.nan)
            days[used] = in_days(parse_dates([texts[k] for k in used], self._dialect.date_format))
            return days[codes]
        typed = np.zeros(len(self), bool) if self._exact is None else ~np.isnan(self._exact)
        cells = self._cells.set(pl.Series(self.missing | typed), None)
        plain = cells.cast(float, strict=False)
        if plain.null_count() == cells.null_count() and self._points_are_decimal():
            values = plain.to_numpy()
        else:
            values = self._spelled_numbers(cells)
        values = values if self._exact is None else np.where(typed, self._exact, values)
        return with_gaps(values, self.missing)

    def floats(self) -> np.ndarray:
        return self._floats

    def integers(self) -> np.ndarray | None:
        if self._dialect.date_format or (len(self) and not self.cell(0).lstrip("+-").isdecimal()):
            return None
        whole = self._raw.cast(int, strict=False)
        whole = self._cells.cast(int, strict=False) if whole.has_nulls() else whole
        has_gaps = whole.has_nulls() or (self._dialect.na_values and self.missing.any())
        return None if has_gaps else whole.to_numpy()

    @cached_property
    def _distinct(self) -> Distinct:
        texts = self._cells.unique(maintain_order=True)
        codes = self._cells.cast(pl.Enum(texts)).to_physical().to_numpy()
        return Distinct(codes.astype(np.int64), texts.to_list())

    def distinct(self) -> Distinct:
        return self._distinct

    def keys(self) -> list[Hashable]:
        (codes, texts), keys = self._distinct, super().keys()
        if self.kind not in ("number", "date"):
            return keys
        values = np.full(len(texts), np.nan)
        values[codes] = self._floats
        if self.kind == "date":
            return date_keys(keys, values)
        # Only the column knows what 1.000 or 2,5 is. Bare digits may be too many for a float.
        return [
            key
            if value != value or text.lstrip("+-").isdecimal() or "E" in text
            else label_key(value)
            for key, text, value in zip(keys, texts, values.tolist(), strict=True)
        ]

    def text(self) -> np.ndarray:
        return self._cells.to_numpy()

    def cell(self, row: int) -> str:
        return (self._raw[int(row)] or "").strip(PADDING)

    def values(self) -> np.ndarray:
        is_typed = self.kind != "text" and not (np.isnan(self._floats) & ~self.missing).any()
        if is_typed and self.kind == "date":
            has_times = np.nansum(self._floats % 1) > 0
            instants = np.rint(self._floats * 86_400e6).astype("M8[us]")
            return instants if has_times else instants.astype("M8[D]")
        if is_typed and self.kind == "truth":
            return with_gaps(self._floats == 1, self.missing)
        if is_typed and not self._cells.str.contains(_CODE).any():
            whole = self._cells.set(pl.Series(self.missing), "0").cast(int, strict=False)
            return self._floats if whole.has_nulls() else with_gaps(whole.to_numpy(), self.missing)
        return self._cells.replace("", None).to_numpy()

    def complaint(self, row: int) -> tuple[str, Option | None]:
        cell = self.cell(row)
        if self.kind != "date" and _EITHER_WAY.fullmatch(cell):
            either = f"could be {cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}"
            return either, Option("decimal", cell[-4])
        return super().complaint(row)


def _blank_rows(columns: list[pl.Series]) -> np.ndarray:
    """Return the rows with nothing in them. Only those blank so far are looked at again."""
    rows = (_stripped(columns[0]) == "").arg_true()
    for column in columns[1:]:
        if not len(rows):
            break
        rows = rows.filter(_stripped(column.gather(rows)) == "")
    return rows.to_numpy()


def written_table(cells: Cells, path: FilePath, dialect: Dialect) -> Table:
    """Return ``cells`` as a table, less blank rows and the blank columns that have no name."""
    frame, lines, exact = cells.frame, cells.lines, cells.exact
    given = cells.names or [""] * frame.width
    if len(blank := _blank_rows(frame.get_columns())):
        rows = np.delete(np.arange(len(frame)), blank)
        frame, lines, exact = frame[rows], lines[rows], {j: v[rows] for j, v in exact.items()}
    columns = frame.get_columns()

    def is_used(j: int) -> bool:
        first = columns[j][0] if len(frame) else None
        return bool((first or "").strip(PADDING)) or _stripped(columns[j]).ne("").any()

    kept = [j for j, name in enumerate(given) if name or is_used(j)]
    if kept and cells.names is None:  # Places are all that these columns are known by.
        kept = list(range(kept[0], kept[-1] + 1))

    @cache
    def file_marks() -> set[str]:
        if cells.separator is None:
            return set()
        top = frame.head(_SAMPLE_CELLS // frame.width + 1).get_columns()
        sample = _stripped(pl.concat(top, rechunk=True))
        return _proved_marks({mark: _reading(sample, mark) for mark in _OTHER})

    def make_column(position: int) -> Column:
        j, place = kept[position], partial(table.place, name=position)
        # Semicolons come from the countries where 1.234 is over a thousand.
        trust_points = cells.separator != ";"
        name = table.names[position]
        return WrittenColumn(
            name, place, columns[j], dialect, file_marks, trust_points, exact.get(j)
        )

    unit = "row" if cells.separator is None else "line"
    names = [given[j] or f"column {j + 1}" for j in kept]
    table = Table(str(path), names, len(frame), make_column, lambda i: f"{path}, {unit} {lines[i]}")
    table.has_header, table.notes = cells.names is not None, cells.notes
    table.has_row_labels = table.has_header and len(kept) > 1 and not given[kept[0]]
    return table
