"""How a file's cells are to be read, the cells as a reader finds them, and their limits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from matchless.frames.spellings import MISSING_MARKS
from matchless.frames.table import Note
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import FilePath

if TYPE_CHECKING:
    import polars as pl

MAX_CELLS = 200_000_000
MAX_COLUMNS = 50_000


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. Whatever is ``None`` is judged by the file itself.

    The fields are the keywords of ``read_table``.
    """

    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    na_values: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError("{option} must be '.' or ','.", option=Option("decimal"))
        if self.separator is not None and (not self.separator or {*self.separator} & {*'"\r\n'}):
            raise InputError(
                "{option} cannot be empty, a quote or a line end.", option=Option("separator")
            )

    @property
    def marks(self) -> frozenset[str]:
        """The texts that stand for a missing value."""
        if self.na_values is None:
            return MISSING_MARKS
        given = [self.na_values] if isinstance(self.na_values, str) else self.na_values
        return frozenset(["", *map(str, given)])


@dataclass(frozen=True)
class Cells:
    """The rows below the header of a text file or a sheet.

    Attributes:
        names: A name for each column, which may be empty; ``None`` without a header.
        frame: The cells as text. An empty one is null or blank.
        lines: The line, or row, of the file on which each row of ``frame`` starts.
        separator: What parts the cells of a text file; ``None`` for a sheet.
        notes: What was passed over, in sentences for the user.
        exact: For a sheet's columns, the value of each cell that is a number, and otherwise NaN.
    """

    names: list[str] | None
    frame: "pl.DataFrame"
    lines: np.ndarray
    separator: str | None = None
    notes: tuple[Note, ...] = ()
    exact: dict[int, np.ndarray] = field(default_factory=dict)


def check_shape(rows: int, columns: int, path: FilePath) -> None:
    """Refuse a table that is past the limits."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{path} has {rows:,} rows of {columns:,} columns; the limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Save large arrays as .npy, which has no limit."
        )


def title_notes(rows_above: list[list[str]], path: FilePath) -> tuple[Note, ...]:
    """Return a sentence about the rows above a table, unless all are blank."""
    titles = [next(filter(None, row)) for row in rows_above if any(row)]
    if not titles:
        return ()
    count = "1 line" if len(titles) == 1 else f"{len(titles)} lines"
    return (Note(f"{path}: skipped {count} above the table, starting {titles[0][:40]!r}."),)
