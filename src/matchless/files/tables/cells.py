"""The cells of a table as a reader finds them, and the limits on their number."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

if TYPE_CHECKING:
    import polars as pl

MAX_CELLS = 200_000_000
MAX_COLUMNS = 50_000

# Besides white space: what fixed-width exports and joined files leave around a value.
PADDING = " \t\n\r\0\u00a0\u202f\u200b\ufeff\u3000"


@dataclass(frozen=True)
class Cells:
    """The rows below a table's header.

    Attributes:
        names: A name for each column, which may be empty; ``None`` without a header.
        frame: The cells. An empty one is null or an empty string.
        lines: The line, or row, of the file on which each row of ``frame`` starts.
        separator: What parts the cells of a text file; ``None`` where cells have types.
        notes: What was passed over, in sentences for the user.
    """

    names: list[str] | None
    frame: "pl.DataFrame"
    lines: np.ndarray
    separator: str | None = None
    notes: tuple[str, ...] = ()


def check_shape(rows: int, columns: int, path: FilePath) -> None:
    """Refuse a table that is past the limits."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{path} has {rows:,} rows of {columns:,} columns; the limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Save large arrays as .npy, which has no limit."
        )


def title_notes(rows_above: list[list[str]], path: FilePath) -> tuple[str, ...]:
    """Return a sentence about the rows above a table, unless all are blank."""
    titles = [next(filter(None, row)) for row in rows_above if any(row)]
    if not titles:
        return ()
    count = "1 line" if len(titles) == 1 else f"{len(titles)} lines"
    return (f"{path}: skipped {count} above the table, starting {titles[0][:40]!r}.",)
