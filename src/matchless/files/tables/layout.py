"""Where a table starts among the first rows of a file, and whether it starts with names."""

import re
import statistics
from dataclasses import dataclass

from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

Row = list[str]

# How many rows are looked at to find a table.
SAMPLE_ROWS = 100

_NUMBER = re.compile(r"[+\-−]?((\d[\d.,'’\s]*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_MISSING = re.compile(r"|n/?a|nan|null|none|[-?.]|#.*[!?]|#n/a", re.IGNORECASE)
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|seqn|identifier)|id[\W_]\D*|index|key|name|label|row|nr|no\.?"
    r"|unnamed: 0|__index_level_0__)|.*[a-z]I[Dd]"
)


class UnclearHeaderError(InputError):
    """The first row could be column names or data."""


@dataclass(frozen=True)
class Layout:
    """The index of a table's first row, whether that row holds names, and its usual length."""

    start: int
    has_header: bool
    width: int


def looks_numeric(cell: str) -> bool:
    """Return whether ``cell`` is a number in some spelling."""
    return _NUMBER.fullmatch(cell) is not None


def looks_like_id(name: str) -> bool:
    """Return whether a column of this name is likely to identify its rows.

    >>> [looks_like_id(name) for name in ["ID", "patient_id", "userId", "paid"]]
    [True, True, True, False]
    """
    return _ID_NAME.fullmatch(name) is not None


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _numeric_columns(rows: list[Row]) -> set[int]:
    votes: dict[int, int] = {}
    for row in rows:
        for column, cell in enumerate(row):
            if not _MISSING.fullmatch(cell):
                votes[column] = votes.get(column, 0) + (1 if looks_numeric(cell) else -1)
    return {column for column, vote in votes.items() if vote >= 0}


def _holds_names(row: Row, below: list[Row], numeric: set[int]) -> bool | None:
    """Return whether ``row`` names the columns of ``below``, or ``None`` if it may or may not."""
    numbers = [cell for cell in row if looks_numeric(cell)]
    words = {
        j for j, cell in enumerate(row) if not (looks_numeric(cell) or _MISSING.fullmatch(cell))
    }
    if not numbers:
        return True
    distinct = len(set(numbers)) == len(numbers)
    if words & numeric or (words and not below):
        # One mistyped number must not turn a row of data into names.
        mostly_words = len(words & numeric) > len(numbers) or not row[0] or looks_like_id(row[0])
        return True if distinct and mostly_words else None
    if not (distinct and all(cell.isdigit() for cell in numbers)):
        return False
    if not row[0] or looks_like_id(row[0]):
        return True
    if words:
        repeated = any(other[j : j + 1] == [row[j]] for j in words for other in below)
        return False if repeated else None
    if not below or row != [str(j) for j in range(len(row))]:
        return False
    # 0, 1, 2, ... is what pandas writes above columns without names.
    if all("." in cell for other in below for cell in other):
        return True if len(row) > 1 else None
    return None if len(row) > 1 else False


def find_layout(
    rows: list[Row], path: FilePath, header: bool | None = None, spaced: bool = False
) -> Layout:
    """Find the table in ``rows``, the first rows of a file with their cells stripped.

    Args:
        rows: Blank rows included.
        path: For messages.
        header: Whether the table starts with names, or ``None`` to judge by its cells.
        spaced: Whether spaces separate the cells, so that a title too has many.
    """
    used = [i for i, row in enumerate(rows) if _filled(row)]
    if not used:
        where = f" in its first {len(rows)} rows" if len(rows) >= SAMPLE_ROWS else ""
        raise InputError(f"{path} is empty{where}.")
    body = [rows[i] for i in used[len(used) // 2 :]]
    width = statistics.median_low(map(len, body))
    full = statistics.median_low(map(_filled, body))
    numeric = _numeric_columns(body) if len(used) > 1 else set()

    def is_title(position: int) -> bool:
        row = rows[used[position]]
        if all(looks_numeric(cell) for cell in row if cell) and _filled(row) > 1:
            return False
        if _filled(row) < full:
            return True
        if len(row) <= width or position + 1 == len(used):
            return False
        return spaced or (bool(numeric) and not any(map(looks_numeric, rows[used[position + 1]])))

    start = next((i for position, i in enumerate(used) if not is_title(position)), used[0])
    # A row with gaps directly above the data is no title: it is names, or more data.
    while start > 0 and (not numeric or any(map(looks_numeric, rows[start]))):
        above = rows[start - 1]
        count = _filled(above)
        nearly_full = count >= max(2, full / 2) or (count == full - 1 > 0 and not above[0])
        if not nearly_full or len(above) > width or (spaced and len(above) < width - 1):
            break
        if not numeric and above[0]:
            break
        start -= 1

    if header is None:
        header = _holds_names(rows[start], [rows[i] for i in used if i > start], numeric)
    if header is None:
        shown = ", ".join(rows[start][:4])[:60] + (", ..." if len(rows[start]) > 4 else "")
        raise UnclearHeaderError(
            f"{path}: cannot tell whether the first row ({shown}) holds column names or data. "
            "Start the table with names that are not numbers."
        )
    return Layout(start, header, width)
