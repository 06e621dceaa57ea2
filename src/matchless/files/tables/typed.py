"""Files whose columns have types: Parquet, Stata, SPSS and SAS."""

import io
import json
import re
from typing import Any

import numpy as np

from matchless.files.tables.cells import Dialect, check_shape
from matchless.files.text import reading
from matchless.frames.columns import Column, ObjectColumn, Place
from matchless.frames.native import frame_table
from matchless.frames.spellings import as_text
from matchless.frames.table import Table
from matchless.runtime.types import FilePath

# For each format: how it starts, its reader in pyreadstat, and its name.
_STATISTICAL_FORMATS = [
    (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", "read_dta", "a Stata file"),
    (rb"\$FL[23]@\(#\)", "read_sav", "an SPSS file"),
    (rb"\0{12}\xc2\xea\x81\x60", "read_sas7bdat", "a SAS file"),
    (rb"HEADER RECORD\*{7}LIB", "read_xport", "a SAS transport file"),
]
# pandas counts periods from 1970. These are its frequencies, as NumPy's units.
_PERIOD_UNITS = {"Y": "Y", "A": "Y", "Q": "3M", "M": "M", "D": "D", "h": "h", "min": "m", "s": "s"}


def _table(frame: Any, path: FilePath, dialect: Dialect) -> Table:
    table = frame_table(
        frame, str(path), lambda row: f"{path}, row {row % len(frame) + 1}", dialect.marks
    )
    table.native, table.has_header = None, True
    return table


def _without_extension(field: Any, column: Any) -> Any:
    """Return a column of an Arrow extension type as what it stores, and periods as their starts."""
    import pyarrow as pa

    # Whether Arrow knows pandas's types depends on whether pandas has been imported.
    settings = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    if isinstance(field.type, pa.BaseExtensionType):
        settings = getattr(field.type, "__arrow_ext_serialize__", bytes)()
        column = column.cast(field.type.storage_type)
    if b'"freq"' not in settings:
        return column
    unit = _PERIOD_UNITS.get(json.loads(settings)["freq"].removesuffix("-DEC"))
    if unit is None:  # Such as weeks, whose numbers are still good as labels.
        return column.cast(pa.string())
    starts = column.fill_null(0).to_numpy().astype(f"M8[{unit}]").astype("M8[us]")
    return pa.array(starts, mask=column.is_null().to_numpy())


def read_parquet(data: bytes, path: FilePath, dialect: Dialect) -> Table:
    """Return the table in a Parquet file. Arrow reads it, since damage can make Polars abort."""
    import polars as pl
    import pyarrow as pa
    from pyarrow import parquet

    with reading(path, "a Parquet file"):
        file = parquet.ParquetFile(pa.BufferReader(data))
    check_shape(file.metadata.num_rows, file.metadata.num_columns, path)
    with reading(path, "a Parquet file"):
        arrow = file.read()
        arrow.validate(full=True)
        columns = list(map(_without_extension, arrow.schema, arrow.columns))
        frame = pl.from_arrow(pa.table(columns, arrow.column_names))
    return _table(frame, path, dialect)


class _LabelledColumn(ObjectColumn):
    """Codes that all have value labels: a category, which still has its codes as numbers."""

    def __init__(self, name: str, place: Place, codes: np.ndarray, labels: dict[Any, str]) -> None:
        values = [labels.get(code) for code in codes.tolist()]
        super().__init__(name, place, values, [labels[code] for code in sorted(labels)])
        self._numbers = codes

    def floats(self) -> np.ndarray:
        return self._numbers


def read_statistical(data: bytes, path: FilePath, dialect: Dialect) -> Table | None:
    """Return the table in a Stata, SPSS or SAS file, or ``None`` for a file of another kind."""
    formats = [entry for entry in _STATISTICAL_FORMATS if re.match(entry[0], data)]
    if not formats:
        return None
    import polars as pl
    import pyreadstat

    _, reader, kind = formats[0]

    def read(**options: Any) -> Any:
        with reading(path, kind):
            return getattr(pyreadstat, reader)(
                io.BytesIO(data), encoding=dialect.encoding, output_format="polars", **options
            )

    about = read(metadataonly=True)[1]
    check_shape(about.number_rows or 0, about.number_columns, path)
    frame, about = read()
    narrow = [name for name, stored in about.readstat_variable_types.items() if stored == "float"]
    frame = frame.with_columns(
        pl.col(n).cast(pl.Float32) for n in narrow if frame[n].dtype.is_float()
    )
    plain = _table(frame, path, dialect)

    def make_column(position: int) -> Column:
        column = plain[position]
        named = about.variable_value_labels.get(column.name, {})
        labels = {
            code: as_text(label) for code, label in named.items() if not isinstance(code, str)
        }
        if labels and column.kind == "number":
            codes = column.floats()
            if np.isin(codes[~column.missing], list(labels)).all():
                return _LabelledColumn(column.name, column.place, codes, labels)
        return column

    return Table(plain.label, plain.names, len(plain), make_column, plain.place)
