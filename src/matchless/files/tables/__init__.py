"""Tables as people save them: CSV and its relatives, workbooks, Parquet, Stata, SPSS and SAS."""

from collections.abc import Sequence
from os import PathLike

from matchless.files.tables.cells import Dialect
from matchless.files.tables.delimited import read_delimited
from matchless.files.tables.typed import read_parquet, read_statistical
from matchless.files.tables.workbooks import read_workbook
from matchless.files.text import read_bytes, split_member
from matchless.frames import Table, Tabular, as_table
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

__all__ = ["Dialect", "Table", "open_table", "parse_table", "read_table"]


def _parse(data: bytes, path: FilePath, dialect: Dialect) -> Table:
    from matchless.files.tables.written import written_table  # This imports Polars.

    sheet = split_member(path)[1]
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return written_table(read_workbook(data, path, sheet, dialect.header), path, dialect)
    if sheet is not None:
        raise InputError(f"{path}: this file is not a workbook, so it has no sheet {sheet!r}.")
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or data[4:5] == b"\x15"):
        return read_parquet(data, path, dialect)
    if (table := read_statistical(data, path, dialect)) is not None:
        return table
    return written_table(read_delimited(data, path, dialect), path, dialect)


def parse_table(
    data: bytes, path: FilePath, dialect: Dialect | None = None, *, allow_empty: bool = False
) -> Table:
    """Return the table in ``data``, whose format its first bytes tell. See ``read_table``."""
    table = _parse(data, path, dialect or Dialect())
    if not table.names or not (len(table) or allow_empty):
        raise InputError(f"{path} has no rows of data.")
    return table


def read_table(
    path: FilePath,
    *,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    na_values: Sequence[str] | None = None,
    allow_empty: bool = False,
) -> Table:
    """Read delimited text, a workbook, or a Parquet, Stata, SPSS or SAS file, compressed or not.

    Titles above the table and blank rows are passed over. No other row is left out. The keywords
    are needed only where the file leaves something open, and then an error names the keyword.

    Args:
        path: The file. ``book.xlsx:Name`` picks a sheet.
        header: Whether the table starts with column names.
        separator: What parts the cells. A space stands for any run of spaces and tabs.
        encoding: The name of a codec, for text that is not in UTF-8, UTF-16 or Windows-1252.
        decimal: The decimal mark, ``"."`` or ``","``.
        date_format: How dates are written, in the codes of ``datetime.strptime``.
        na_values: What marks a missing value beside an empty cell, in place of the usual marks.
        allow_empty: Whether a header with no rows below it is a table.
    """
    dialect = Dialect(header, separator, encoding, decimal, date_format, na_values)
    return parse_table(read_bytes(split_member(path)[0]), path, dialect, allow_empty=allow_empty)


def open_table(
    source: Tabular | FilePath, label: str = "data", dialect: Dialect | None = None
) -> Table:
    """Return a file, data frame, mapping of columns or array as a typed table.

    Args:
        source: A path is read as ``read_table`` reads it.
        label: What messages call a source that is no file.
        dialect: The keywords of ``read_table``, for a file.
    """
    if isinstance(source, str | PathLike):
        return parse_table(read_bytes(split_member(source)[0]), source, dialect)
    return as_table(source, label)
