"""Writing a table of results."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from matchless.files.atomic import atomic_path, write_standard_output
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

# Apostrophes that are already there get one more, so that `unescape` is an exact inverse.
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]|'*[\t\r]")
_ANY_FORMULA = re.compile(f"\0(?:{_FORMULA.pattern})")
_PLAIN_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".npy", ".npz", ".json", ".gz", ".xz", ".bz2", ".zip"}


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> [escape(text) for text in ["=1+1", "-5", "Ann"]]
    ["'=1+1", '-5', 'Ann']
    """
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def unescape(text: str) -> str:
    """Undo ``escape``."""
    return text[1:] if text.startswith("'") and escape(text[1:]) == text else text


def check_table_format(path: FilePath) -> None:
    """Refuse a name that promises a format which ``write_table`` does not write."""
    if Path(path).suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"cannot write {path}: name the output .csv, .tsv or .parquet.")


def write_table(columns: Mapping[str, Any], path: FilePath | None = None) -> None:
    """Write equally long ``columns`` (arrays or lists; ``None`` is an empty cell) atomically.

    The suffix of ``path`` picks Parquet or TSV; anything else is CSV in UTF-8. Without a path,
    CSV goes to standard output.
    """
    if path is None:
        text = io.StringIO()
        _write_text(columns, text, ",")
        write_standard_output(text.getvalue().encode())
        return
    check_table_format(path)
    suffix = Path(path).suffix.lower()
    with atomic_path(path) as draft:
        if suffix in (".parquet", ".pq"):
            draft.write_bytes(_as_parquet(columns))
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_text(columns, file, "\t" if suffix == ".tsv" else ",")


def _as_list(column: Any) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else list(column)


def _as_cells(column: Any) -> Iterable[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column.tolist()
    cells = _as_list(column)
    if set(map(type, cells)) == {str} and not _ANY_FORMULA.search("\0" + "\0".join(cells)):
        return cells  # One search of the whole column spares a call for each cell.
    return (escape(value) if isinstance(value, str) else value for value in cells)


def _write_text(columns: Mapping[str, Any], file: TextIO, separator: str) -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(escape, columns))
    writer.writerows(zip(*map(_as_cells, columns.values()), strict=True))


def _as_parquet(columns: Mapping[str, Any]) -> bytes:
    import polars as pl

    typed = {
        name: values if isinstance(values, np.ndarray) and values.dtype != object else list(values)
        for name, values in columns.items()
    }
    # Written to memory first, so that a full disk raises the system's own error.
    buffer = io.BytesIO()
    pl.DataFrame(typed).write_parquet(buffer)
    return buffer.getvalue()
