"""Cutting text into cells: commas, semicolons, tabs, bars or spaces."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np

from matchless.files.tables.cells import PADDING, Cells, check_shape, title_notes
from matchless.files.tables.layout import SAMPLE_ROWS, Row, find_layout, looks_numeric
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

if TYPE_CHECKING:
    import polars as pl

MAX_LINE = 1 << 24

_SAMPLE_CHARACTERS = 1 << 16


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
        pass  # With the wrong separator, a long line is one enormous cell.
    return rows, above


def _steadiness(rows: list[Row]) -> float:
    """Count the neighbouring rows that a separator cuts into equally many cells."""
    widths = [len(row) for row in rows if any(row)]
    return sum(a == b > 1 for a, b in pairwise(widths)) + 0.5 * (max(widths[-2:], default=0) > 1)


def _find_separator(text: str, path: FilePath) -> str:
    samples = {separator: _sample(text, separator, path)[0] for separator in "\t;|, "}
    # The comma loses ties, since it is also a decimal mark.
    best = max("\t;|,", key=lambda separator: _steadiness(samples[separator]))
    words = [row for row in samples[" "] if any(row)]
    if _steadiness(words) > 2 * _steadiness(samples[best]) and any(map(looks_numeric, words[-1])):
        return " "
    lines = [",".join(row) for row in samples[","] if any(row)]
    is_one_column = (
        len(lines) > 1
        and not re.search(r"[,;|\t]|^[\d\s.+-]*$", lines[0])
        and all(re.fullmatch(r"[+-]?\d+(,\d+)?", line) for line in lines[1:])
    )
    return ";" if is_one_column and any("," in line for line in lines) else best


def _is_regular(text: str, separator: str) -> bool:
    """Return whether quotes only enclose whole cells, which is all that Polars reads right."""
    import polars as pl

    if separator != " " and '"' not in text:
        return True
    mark = rf"\x{ord(separator):02x}"
    bare = rf'[^"\n\t{mark}]+' if separator == " " else rf'[^"\n{mark}]*'
    cell = rf'(?:"(?:[^"]|"")*"|{bare})'
    return pl.Series([text]).str.contains(rf"\A(?:(?:{cell}(?:{mark}{cell})*)?\n)*\z").item()


def _regularise(text: str, separator: str, width: int, first_line: int, path: FilePath) -> str:
    """Write ``text`` again, line for line, with regular quotes and at most ``width`` cells."""
    lines = _lines(text, separator, path)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    regular = io.StringIO()
    writer = csv.writer(regular, delimiter=separator, lineterminator="\n")
    line = first_line
    try:
        for row in reader:
            if any(cell.strip(PADDING) for cell in row[width:]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} cells, but the table has {width} columns. "
                    f"A value that holds {separator!r} must be in quotes."
                )
            writer.writerow(row[:width])
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote is not closed at the end of its cell ({error})."
        ) from None
    return regular.getvalue()


def _cut(text: str, separator: str, width: int, first_line: int, path: FilePath) -> "pl.DataFrame":
    import polars as pl

    def parse(regular: str) -> pl.DataFrame:
        names = separator.join(map(str, range(width)))
        source = f"{names}\n{regular}".encode()
        return pl.read_csv(source, separator=separator, infer_schema=False)

    if _is_regular(text, separator):
        try:
            return parse(text)
        except pl.exceptions.PolarsError:
            pass  # A row is too long, and Polars does not say which.
    return parse(_regularise(text, separator, width, first_line, path))


def read_delimited(text: str, path: FilePath, header: bool | None = None) -> Cells:
    """Find the separator and the header of ``text``, and return its cells as strings."""
    import polars as pl

    text += "" if text.endswith("\n") else "\n"
    separator = _find_separator(text, path)
    rows, above = _sample(text, separator, path)
    if not rows:
        raise InputError(f"{path} is not a table: its first line is one enormous cell.")
    for row in rows:
        if separator == " " and row[:1] == ["#"]:
            del row[0]  # NumPy writes its header as a comment.
    layout = find_layout(rows, path, header, spaced=separator == " ")

    first = rows[layout.start]
    names = [first[0].removeprefix("# "), *first[1:]] if layout.has_header else None
    if names and separator in " \t" and len(names) == layout.width - 1 and rows[-1][-1:] != [""]:
        names.insert(0, "")  # R writes no name above its row names.
    width = len(names) if names else max(layout.width, len(first))

    skipped = above[layout.start + layout.has_header]
    text = text.split("\n", skipped)[-1]
    line_count = text.count("\n")
    check_shape(line_count, width, path)
    frame = _cut(text, separator, width, skipped + 1, path)
    lines = np.arange(len(frame)) + skipped + 1
    if len(frame) != line_count:
        breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        lines[1:] += np.cumsum(frame.select(breaks).to_series().to_numpy(), dtype=np.int64)[:-1]
    return Cells(names, frame, lines, separator, title_notes(rows[: layout.start], path))
