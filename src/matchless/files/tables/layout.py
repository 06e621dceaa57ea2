"""Where a table starts among the first rows of a file, and whether it starts with names."""

import statistics
from dataclasses import dataclass
from itertools import pairwise

from matchless.frames.spellings import MISSING_MARKS, MISSING_WORDS, looks_numeric, may_name_an_id
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import FilePath

Row = list[str]

# How many rows are looked at to find a table.
SAMPLE_ROWS = 100


class UnclearHeaderError(InputError):
    """The first row could be data, or could be column names or a title."""


@dataclass(frozen=True)
class Layout:
    """The index of a table's first row, whether that row holds names, and its usual length."""

    start: int
    has_header: bool
    width: int


def _is_gap(cell: str) -> bool:
    return cell in MISSING_MARKS or cell in MISSING_WORDS


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _numeric_columns(rows: list[Row]) -> set[int]:
    votes: dict[int, int] = {}
    for row in rows:
        for column, cell in enumerate(row):
            if not _is_gap(cell):
                votes[column] = votes.get(column, 0) + (1 if looks_numeric(cell) else -1)
    return {column for column, vote in votes.items() if vote >= 0}


def _may_be_codes(row: Row, below: list[Row]) -> bool:
    """Return whether a row of whole numbers, such as years or rooms, stands apart from the rest."""
    if len(row) < 2 or len(below) < 2 or any(len(cell) > 18 for cell in row):
        return False
    codes, cells = list(map(int, row)), [cell for other in below for cell in other if cell]
    if codes != sorted(codes):
        return False
    if len(row) > 2 and all("." in cell or "," in cell for cell in cells):
        return True
    if all(len(cell.partition(".")[0]) < len(row[0]) for cell in cells):
        return True
    # One row more than a square matrix has, and the only one that counts up.
    counts = [
        all(
            b.isdecimal() and a.isdecimal() and float(b) == float(a) + 1 for a, b in pairwise(other)
        )
        for other in (row, *below)
    ]
    return len(below) == len(row) > 2 and counts[0] and not any(counts[1:])


def _holds_names(row: Row, below: list[Row], numeric: set[int]) -> bool | None:
    """Return whether ``row`` names the columns of ``below``, or ``None`` if it may or may not."""
    numbers = [cell for cell in row if looks_numeric(cell)]
    words = {j for j, cell in enumerate(row) if not (looks_numeric(cell) or _is_gap(cell))}
    if not numbers:
        return True
    distinct = len(set(numbers)) == len(numbers)
    if words & numeric or (words and not below):
        # One mistyped number must not turn a row of data into names.
        mostly_words = len(words & numeric) > len(numbers) or not row[0] or may_name_an_id(row[0])
        return True if distinct and mostly_words else None
    if not (distinct and all(cell.isdecimal() for cell in numbers)):
        return False
    if not row[0] or may_name_an_id(row[0]):
        return True
    if words:
        repeated = any(other[j : j + 1] == [row[j]] for j in words for other in below)
        return False if repeated else None
    if not below or row != [str(j) for j in range(len(row))]:
        return None if len(numbers) == len(row) and _may_be_codes(row, below) else False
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

    named = header
    if named is None:
        named = _holds_names(rows[start], [rows[i] for i in used if i > start], numeric)
    if named is None:
        raise _unclear(rows[start], "holds column names or data", path)
    # Above a table without names, a short row that fits its columns may be data with gaps.
    for i in [] if named else reversed([i for i in used if i < start]):
        filled = [(j, cell) for j, cell in enumerate(rows[i]) if not _is_gap(cell)]
        if len(rows[i]) != width or any(looks_numeric(c) != (j in numeric) for j, c in filled):
            break
        if header is None:
            raise _unclear(rows[i], "is a title or a row with gaps", path)
        start = i
    return Layout(start, named, width)


def _unclear(row: Row, doubt: str, path: FilePath) -> UnclearHeaderError:
    advice = "Say which, with {yes} or {no}."
    if "title" in doubt:
        advice = "Delete a title, or keep the row with {no}."
    return UnclearHeaderError(
        "{path}: cannot tell whether the first row ({shown}) {doubt}. " + advice,
        path=path,
        shown=", ".join(row[:4])[:60] + (", ..." if len(row) > 4 else ""),
        doubt=doubt,
        yes=Option("header", True),
        no=Option("header", False),
    )
