"""Excel and OpenDocument workbooks, whose cells have types."""

import io
import re
import zipfile
from typing import Any
from xml.etree import ElementTree

import numpy as np

from matchless.files.tables import cells
from matchless.files.tables.cells import Cells, check_shape, title_notes
from matchless.files.tables.layout import SAMPLE_ROWS, find_layout
from matchless.files.text import check_size, reading
from matchless.frames.spellings import PADDING, as_text
from matchless.frames.table import Note
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

_STATED_EXTENT = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*><[fvi]')
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>/]*><f[^>]*?(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def _sheet_xml(data: bytes, path: FilePath, sheet: str) -> bytes:
    """Return the XML of a sheet of an ``.xlsx`` file. Other workbooks have none."""
    with reading(path, "a workbook"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if "xl/workbook.xml" not in archive.namelist():
            return b""
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{part}"))
            for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        entry = next(entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
        link = next(value for key, value in entry.attrib.items() if key.endswith("}id"))
        part = next(other.attrib["Target"] for other in links if other.get("Id") == link)
        return archive.read(part[1:] if part.startswith("/") else f"xl/{part}")


def _extent(corners: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    letters = max((letters for letters, _ in corners), key=lambda s: (len(s), s), default=b"")
    columns = sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))
    return max((int(row) for _, row in corners), default=0), columns


def _check_sheet(xml: bytes, path: FilePath) -> None:
    """Refuse what the reader would pass over in silence, or would fill memory with."""
    if b"<f" in xml and (formula := _UNSAVED_FORMULA.search(xml)):
        raise InputError(
            f"{path}: cell {formula[1].decode()} holds a formula whose value was never saved. "
            "Open the file in a spreadsheet program, and save it again."
        )
    # The reader stores every empty cell between the filled ones. The extent that a sheet states
    # also counts cells that are only formatted, so it is not enough to refuse a sheet by.
    rows, columns = _extent(_STATED_EXTENT.findall(xml[:4096]))
    if not 0 < rows * columns <= cells.MAX_CELLS:
        check_shape(*_extent(_FILLED_CELL.findall(xml)), path)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip(PADDING)
    return as_text(getattr(value, "value", value))  # An error cell has a value such as #N/A.


def _sheet_rows(data: bytes, path: FilePath, sheet: str | None) -> tuple[list[Any], list[Note]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    if is_archive := data.startswith(b"PK"):
        with reading(path, "a workbook"):
            members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        check_size(sum(member.file_size for member in members), path)
    with reading(path, "a workbook"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    if sheet is None:
        visible = SheetVisibleEnum.Visible
        wanted = [entry.name for entry in book.sheets_metadata if entry.visible == visible]
    else:
        wanted = [name for name in book.sheet_names if name.casefold() == sheet.casefold()]
        if not wanted:
            raise InputError(f"{path}: no such sheet; there are {', '.join(book.sheet_names)}.")
    for name in wanted:
        if is_archive:
            _check_sheet(_sheet_xml(data, path, name), path)
        with reading(path, "a workbook"):
            grid = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = grid.to_python(skip_empty_area=False, preserve_errors=True)
        if any(any(map(_text, row)) for row in rows):
            note = Note(f"{path}: read the sheet {name!r}; for another, write {path}:SHEET.")
            return rows, [note] * (len(wanted) > 1)
    return [], []


def read_workbook(data: bytes, path: FilePath, sheet: str | None, header: bool | None) -> Cells:
    """Return the cells of one sheet, by default the first visible one with anything in it."""
    import polars as pl

    rows, notes = _sheet_rows(data, path, sheet)
    columns = list(zip(*rows, strict=True))
    margin = next((j for j, column in enumerate(columns) if any(map(_text, column))), 0)
    top = [list(map(_text, row[margin:])) for row in rows[:SAMPLE_ROWS]]
    layout = find_layout(top, path, header)
    skipped = layout.start + layout.has_header
    columns = [column[skipped:] for column in columns[margin:]]
    return Cells(
        names=top[layout.start] if layout.has_header else None,
        frame=pl.DataFrame(
            [
                pl.Series(str(j), list(map(_text, column)), pl.String)
                for j, column in enumerate(columns)
            ]
        ),
        lines=np.arange(skipped, len(rows)) + 1,
        notes=(*notes, *title_notes(top[: layout.start], path)),
        exact={
            j: np.array([cell if type(cell) in (int, float) else np.nan for cell in column], float)
            for j, column in enumerate(columns)
        },
    )
