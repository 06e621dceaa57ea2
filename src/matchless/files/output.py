"""Writing a table of results."""

import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from matchless.files.atomic import atomic_path, write_standard_output
from matchless.frames import Column
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

if TYPE_CHECKING:
    import polars as pl

# Apostrophes that are already there get one more, so that `unescape` is an exact inverse.
_FORMULA = r"^(?:'*\s*[=+\-@＝＋－＠]|'*[\t\r])"
_SIGNED_NUMBER = r"[+-][.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?"
_PARQUET = (".parquet", ".pq")
_ROWS_A_PIECE = 1 << 17  # Few enough that one buffer's memory serves the next.
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".npy", ".npz", ".json", ".gz", ".xz", ".bz2", ".zip"}
_OTHER_FORMATS |= {".dta", ".sav", ".sas7bdat", ".xpt"}


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> [escape(text) for text in ["=1+1", "-5", "Ann"]]
    ["'=1+1", '-5', 'Ann']
    """
    is_formula = re.match(_FORMULA, text) and not re.fullmatch(_SIGNED_NUMBER, text)
    return f"'{text}" if is_formula else text


def unescape(text: str) -> str:
    """Undo ``escape``."""
    return text[1:] if text.startswith("'") and escape(text[1:]) == text else text


def check_table_format(path: FilePath) -> None:
    """Refuse a name that promises a format which ``write_table`` does not write."""
    if Path(path).suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"cannot write {path}: name the output .csv, .tsv or .parquet.")


def _series(name: str, values: Any, as_text: bool) -> "pl.Series":
    import polars as pl

    if isinstance(values, Column):
        values = values.text() if as_text else values.values()
    if not isinstance(values, np.ndarray) or values.dtype == object:
        values = values.tolist() if isinstance(values, np.ndarray) else list(values)
    series = pl.Series(name, values, strict=False, nan_to_null=True)
    if series.dtype.is_object() or series.dtype.is_nested():
        series = pl.Series(
            name, [value if value is None else str(value) for value in values], pl.String
        )
    if not as_text or series.dtype != pl.String:
        return series
    risky = series.str.contains(_FORMULA).arg_true()
    escaped = pl.Series([escape(text) for text in series.gather(risky)], dtype=pl.String)
    return series.scatter(risky, escaped).replace("", None)


def _pieces(frame: "pl.DataFrame", suffix: str) -> Iterator[bytes]:
    """Yield the file's bytes. We write them, so that a full disk raises the usual error."""
    if suffix in _PARQUET:
        frame.write_parquet(content := io.BytesIO())
        yield content.getvalue()
        return
    for start in range(0, max(len(frame), 1), _ROWS_A_PIECE):
        frame.slice(start, _ROWS_A_PIECE).write_csv(
            content := io.BytesIO(),
            include_header=start == 0,
            separator="\t" if suffix == ".tsv" else ",",
        )
        yield content.getvalue()


def write_table(columns: Mapping[str, Any], path: FilePath | None = None) -> None:
    """Write equally long ``columns`` atomically. ``None`` and NaN are empty cells.

    Args:
        columns: Arrays, lists or columns of a typed table. In a text file, those are as typed.
        path: Its suffix picks Parquet or TSV, and anything else is CSV in UTF-8. Without a path,
            CSV goes to standard output.
    """
    import polars as pl

    if path is not None:
        check_table_format(path)
    suffix = "" if path is None else Path(path).suffix.lower()
    as_text = suffix not in _PARQUET
    series = [
        _series(escape(name) if as_text else name, values, as_text)
        for name, values in columns.items()
    ]
    if len(lengths := {len(column) for column in series}) > 1:
        raise InputError(f"some columns are shorter than others: {sorted(lengths)}.")
    pieces = _pieces(pl.DataFrame(series), suffix)
    if path is None:
        for piece in pieces:
            write_standard_output(piece)
    else:
        with atomic_path(path) as draft, draft.open("wb") as file:
            file.writelines(pieces)
