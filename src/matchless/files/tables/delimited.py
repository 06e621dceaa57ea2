"""Cutting text into cells. A sample shows the separator and header, and Polars does the rest."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np

from matchless.files.tables.cells import Cells, Dialect, check_shape, title_notes
from matchless.files.tables.layout import SAMPLE_ROWS, Row, find_layout
from matchless.files.text import decoded
from matchless.frames.spellings import PADDING, looks_numeric
from matchless.frames.table import Note
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import FilePath

if TYPE_CHECKING:
    import polars as pl

MAX_LINE = 1 << 24

_SAMPLE_CHARACTERS = 1 << 16
_USUAL_SEPARATORS = "\t;|,"  # The comma is last and loses ties, since it is also a decimal mark.
_RARE_SEPARATORS = ("::", "#", "~", "^", "\x01")
_STAND_IN = "\x1f"  # For a separator of several bytes, which no CSV parser takes.
_QUOTED = r'"(?:[^"]|"")*"'


def _lines(text: str, separator: str, path: FilePath) -> Iterator[str]:
    for found in re.finditer(r".*\n", text):
        line = found[0]
        if len(line) > MAX_LINE:
            raise InputError(f"{path} has a line of more than {MAX_LINE:,} characters.")
        yield line.replace("\t", " ").strip() + "\n" if separator == " " else line


def _sample(text: str, separator: str, path: FilePath) -> tuple[list[Row], list[int]]:
    """Return the first rows, and how many lines lie above each and above the next."""
    reader = csv.reader(_lines(text, separator, path), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    above, size = [0], 0
    try:
        for row in islice(reader, SAMPLE_ROWS):
            check_shape(1, len(row), path)
            rows.append([cell.strip(PADDING) for cell in row])
            above.append(reader.line_num)
            size += sum(map(len, row)) + len(row)
            if size > _SAMPLE_CHARACTERS and len(rows) >= 8:
                break
    except csv.Error:
        pass  # A cell is enormous, and the rows above it must do.
    return rows, above


def _steadiness(widths: list[int]) -> float:
    """Count the neighbouring lines that a separator cuts into equally many cells."""
    return sum(a == b > 1 for a, b in pairwise(widths)) + 0.5 * (max(widths[-2:], default=0) > 1)


def _find_separator(text: str, path: FilePath) -> str:
    top = "".join(islice(_lines(text, "", path), SAMPLE_ROWS))
    # Whatever the separator is, it does not count between quotes.
    top = re.sub(r'(?<![^\W_])"(?:[^"]|"")*+"(?![^\W_])', "text", top)
    lines = [line.strip(PADDING.replace("\t", "")) for line in top.split("\n")]
    lines = [line for line in lines if line.strip(PADDING + _USUAL_SEPARATORS)] or [""]
    widths = {
        s: [line.count(s) + 1 for line in lines] for s in (*_USUAL_SEPARATORS, *_RARE_SEPARATORS)
    }
    best = max(_USUAL_SEPARATORS, key=lambda separator: _steadiness(widths[separator]))
    usual = _steadiness(widths[best])
    for rare in _RARE_SEPARATORS:
        # It must cut every line alike, and no worse than a usual one that may be part of a value.
        is_even = len(set(widths[rare])) == 1 and not all(s.startswith(rare) for s in lines)
        if is_even and (_steadiness(widths[rare]), widths[rare][0]) > (usual, widths[best][-1]):
            return rare
    spaced = _steadiness([len(line.split()) for line in lines])
    if spaced > 2 * usual and any(map(looks_numeric, lines[-1].split())):
        return " "
    is_one_column = (
        len(lines) > 1
        and not re.search(r"[,;|\t]|^[\d\s.+-]*$", lines[0])
        and all(re.fullmatch(r"[+-]?\d+(,\d+)?", line) for line in lines[1:])
    )
    return ";" if is_one_column and any("," in line for line in lines) else best


def _with_regular_quotes(text: str, separator: str, first_line: int, path: FilePath) -> str:
    """Return ``text`` with quotes only around whole cells, which is all that Polars reads right."""
    import polars as pl

    if '"' not in text:
        return text
    mark = rf"\x{ord(separator):02x}"
    if pl.Series([text]).str.contains(rf'\A(?:(?:{_QUOTED}|[^"\n{mark}]*)[\n{mark}])*\z').item():
        return text

    def mend(found: re.Match[str]) -> str:
        if found["bare"] and found["bare"].lstrip(" ").startswith('"'):
            line = first_line + text.count("\n", 0, found.start())
            raise InputError(f"{path}, line {line}: a quote is not closed at the end of its cell.")
        return found["quoted"] or '"' + found["bare"].replace('"', '""') + '"'

    padding = "" if separator == " " else " *+"
    cell = rf'{padding}(?P<quoted>"(?:[^"]|"")*+"){padding}|(?P<bare>[^"\n{mark}]*+"[^\n{mark}]*+)'
    return re.sub(rf"(?<![^\n{mark}])(?:{cell})(?=[\n{mark}])", mend, text)


def _with_single_spaces(text: str) -> str:
    """Return aligned columns with one space between cells, and none at the ends of a line."""
    import polars as pl

    if not any(run in text for run in ("  ", "\t", " \n", "\n ")) and text[:1] != " ":
        return text
    cell = rf"[ \t]*({_QUOTED}|[^ \t\n]+)[ \t]*"
    parted = pl.Series([text]).str.replace_all(cell, "$1 ").str.replace_all(r"[ \t]+\n", "\n")
    return parted.item()


def _too_many_cells(
    line: int, count: int, width: int, separator: str, path: FilePath
) -> InputError:
    return InputError(
        "{path}, line {line}: {count} cells, but the table has {width} columns. A value that holds "
        "{mark!r} must be in quotes; if that is not what parts the cells, use {option}.",
        path=path,
        line=line,
        count=count,
        width=width,
        mark=separator,
        option=Option("separator"),
    )


def _cut(
    text: str, separator: str, width: int, room: int, first_line: int, path: FilePath
) -> tuple["pl.DataFrame", np.ndarray]:
    """Return ``width`` columns and each row's line. Empty cells may pad a row to ``room``."""
    import polars as pl

    line_count = text.count("\n")
    check_shape(line_count, width, path)
    names = separator.join(map(str, range(room)))
    try:
        frame = pl.read_csv(f"{names}\n{text}".encode(), separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError:  # A row is too long, and Polars does not say which.
        bare = re.sub(_QUOTED, lambda cell: "\n" * cell[0].count("\n"), text).split("\n")
        counts = np.array([line.count(separator) + 1 for line in bare])
        at = int((counts > room).argmax())
        raise _too_many_cells(first_line + at, counts[at], width, separator, path) from None
    lines = np.arange(len(frame)) + first_line
    if len(frame) != line_count:
        breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        lines[1:] += np.cumsum(frame.select(breaks).to_series().to_numpy(), dtype=np.int64)[:-1]
    for j in range(room - 1, width - 1, -1):
        if len(rows := frame.to_series(j).str.strip_chars(PADDING).ne("").arg_true()):
            raise _too_many_cells(lines[rows[0]], j + 1, width, separator, path)
    return frame[:, :width], lines


def read_delimited(data: bytes, path: FilePath, dialect: Dialect) -> Cells:
    """Find the separator and the header of a text file, and return its cells as strings."""
    import polars as pl

    text, codec = decoded(data, path, dialect.encoding)
    text += "" if text.endswith("\n") else "\n"
    given = separator = dialect.separator or _find_separator(text, path)
    if len(given.encode()) > 1:
        text, separator = text.replace(given, _STAND_IN), _STAND_IN
    rows, above = _sample(text, separator, path)
    if not rows:
        raise InputError(f"{path} is not a table: its first line is one enormous cell.")
    for row in rows:
        if separator == " " and row[:1] in (["#"], ["//"]):
            del row[0]  # NumPy and CloudCompare write their headers as comments.
    layout = find_layout(rows, path, dialect.header, spaced=separator == " ")

    first = rows[layout.start]
    names = [re.sub("^# |^//", "", first[0]), *first[1:]] if layout.has_header else None
    if names and separator in " \t" and len(names) == layout.width - 1 and rows[-1][-1:] != [""]:
        names.insert(0, "")  # R writes no name above its row names.
    width = len(names) if names else max(layout.width, len(first))

    skipped = above[layout.start + layout.has_header]
    text = text.split("\n", skipped)[-1]
    text = _with_single_spaces(text) if separator == " " else text
    text = _with_regular_quotes(text, separator, skipped + 1, path)
    # Some programs end each row with a separator, or pad it with several.
    room = max(width + 1, *map(len, rows[layout.start :]))
    frame, lines = _cut(text, separator, width, room, skipped + 1, path)
    if separator != given:
        frame = frame.select(pl.all().str.replace_all(separator, given, literal=True))

    notes = title_notes(rows[: layout.start], path)
    if codec == "cp1252" and dialect.encoding is None:
        advice = "{path}: read as Windows-1252; if its accents come out wrong, use {option}."
        notes += (Note(advice, path=path, option=Option("encoding")),)
    return Cells(names, frame, lines, given, notes)
