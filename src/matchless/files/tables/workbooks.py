"""Workbooks, whose cells have types, and the errors of other libraries' parsers."""

import io
import re
import zipfile
from typing import Any

import numpy as np

from matchless.files.tables.cells import PADDING, Cells, check_shape, title_notes
from matchless.files.tables.layout import SAMPLE_ROWS, find_layout
from matchless.files.text import check_size, reading
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath


def _check_workbook_size(data: bytes, path: FilePath) -> None:
    """Refuse a workbook whose sheets would fill memory: the reader stores every empty cell."""
    with reading(path, "a workbook"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        parts = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
        heads = b"".join(archive.open(name).read(4096) for name in parts)
    check_size(sum(member.file_size for member in archive.infolist()), path)
    for letters, rows in re.findall(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', heads):
        columns = sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))
        check_shape(int(rows), columns, path)


def _as_typed(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))  # A workbook keeps the id 7 as 7.0.
    return str(value).strip(PADDING)


def read_workbook(data: bytes, path: FilePath, sheet: str | None, header: bool | None) -> Cells:
    """Return the cells of one sheet, by default the first visible one with anything in it."""
    import polars as pl
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    if data.startswith(b"PK"):
        _check_workbook_size(data, path)
    with reading(path, "a workbook"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    if sheet is None:
        visible = SheetVisibleEnum.Visible
        wanted = [entry.name for entry in book.sheets_metadata if entry.visible == visible]
    else:
        wanted = [name for name in book.sheet_names if name.casefold() == sheet.casefold()]
        if not wanted:
            raise InputError(f"{path}: no such sheet; there are {', '.join(book.sheet_names)}.")
    rows: list[list[str]] = []
    notes: tuple[str, ...] = ()
    for name in wanted:
        with reading(path, "a workbook"):
            grid = book.get_sheet_by_name(name, load_merged_cells=False)
            values = grid.to_python(skip_empty_area=False)
        rows = [list(map(_as_typed, row)) for row in values]
        if any(map(any, rows)):
            if len(wanted) > 1:
                notes = (f"{path}: read the sheet {name!r}; for another, write {path}:SHEET.",)
            break

    margin = next((j for j, column in enumerate(zip(*rows, strict=True)) if any(column)), 0)
    rows = [row[margin:] for row in rows] if margin else rows
    layout = find_layout(rows[:SAMPLE_ROWS], path, header)
    skipped = layout.start + layout.has_header
    schema = {str(j): pl.String for j in range(layout.width)}
    return Cells(
        names=rows[layout.start] if layout.has_header else None,
        frame=pl.DataFrame(rows[skipped:], schema=schema, orient="row"),
        lines=np.arange(skipped, len(rows)) + 1,
        notes=notes + title_notes(rows[: layout.start], path),
    )
