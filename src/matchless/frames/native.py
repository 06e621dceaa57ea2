"""pandas, Polars and Arrow frames, in and out. narwhals is imported only once a frame arrives."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from matchless.frames.columns import ArrayColumn, Column, ObjectColumn, Place, column_of
from matchless.frames.spellings import MISSING_MARKS
from matchless.frames.table import ArrayTable, Table
from matchless.runtime.checks import real_array
from matchless.runtime.errors import InputError, InputTypeError

Frame: TypeAlias = Any
"""A data frame of any library that narwhals knows: pandas, Polars (eager or lazy), Arrow, ..."""

Tabular: TypeAlias = Table | Mapping[str, Any] | Frame
"""A data frame, a mapping of names to columns, or what ``read_table`` returns."""

_MANY_COLUMNS = 16  # So many floats, as of an embedding, are quicker to convert together.


def is_frame(value: object) -> bool:
    """Return whether ``value`` is a data frame. Nothing is imported or computed."""
    return any(hasattr(type(value), name) for name in ("columns", "__narwhals_dataframe__"))


def is_table(value: object) -> bool:
    """Return whether ``value`` has named columns: a ``Table``, a frame, a mapping or records."""
    is_records = isinstance(value, np.ndarray) and value.dtype.names is not None
    return isinstance(value, Table | Mapping) or is_frame(value) or is_records


def is_series(value: object) -> bool:
    """Return whether ``value`` is one column of a data-frame library."""
    return any(hasattr(type(value), name) for name in ("iloc", "null_count")) and not is_frame(
        value
    )


def index_of(value: object) -> np.ndarray | None:
    """Return the row labels of a pandas frame or series. Anything else has none."""
    return np.asarray(value.index) if hasattr(type(value), "iloc") else None  # type: ignore


def _series_column(series: Any, name: str, place: Place, marks: frozenset[str]) -> Column:
    import narwhals.stable.v2 as nw

    dtype = series.dtype
    if dtype == nw.Datetime and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Datetime, nw.Date, nw.Duration) or dtype.is_float():
        return column_of(series.to_numpy(), name, place)
    if dtype.is_integer() or dtype == nw.Boolean:
        filled = series.fill_null(False if dtype == nw.Boolean else 0).to_numpy()
        filled = np.array(filled.tolist()) if filled.dtype == object else filled
        if filled.dtype != object:
            return ArrayColumn(name, place, filled, np.array(series.is_null().to_numpy(), bool))
    if dtype in (nw.Categorical, nw.Enum):
        # Only an Enum and a pandas category have their levels in an order that someone chose.
        levels = list(dtype.categories) if dtype == nw.Enum else []
        if series.implementation.is_pandas_like():
            levels = series.to_native().cat.categories.tolist()
        return ObjectColumn(name, place, series.to_list(), levels)
    return column_of(series.to_list(), name, place, marks)


def as_column(
    values: Any, name: str, place: Place | None = None, marks: frozenset[str] = MISSING_MARKS
) -> Column:
    """Return a list, array, tensor or any library's series as a typed column."""
    if isinstance(values, Column):
        return values
    if not is_series(values):
        return column_of(values, name, place, marks)
    import narwhals.stable.v2 as nw

    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return column_of(values, name, place, marks)
    return _series_column(series, name, place or (lambda row: f"{name}[{row}]"), marks)


def _eager(frame: Frame, label: str) -> Any:
    import narwhals.stable.v2 as nw

    try:
        wrapped = nw.from_native(frame)
    except (TypeError, nw.exceptions.DuplicateError) as error:
        raise InputTypeError(f"{label} cannot be read as a data frame: {error}") from None
    return wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped


def _vectors(values: Any) -> np.ndarray | None:
    """Return a column of equally long lists of numbers as a matrix, and any other as ``None``."""
    try:
        if values.ndim == 1:
            gap = np.full(len(next(row for row in values if row is not None)), np.nan)
            values = np.stack([gap if row is None else row for row in values])
        matrix = np.asarray(values)
    except (TypeError, ValueError, StopIteration):
        return None
    return matrix if matrix.ndim == 2 and matrix.size and matrix.dtype.kind in "biuf" else None


def _frame_columns(frame: Any) -> list[tuple[str, Any]]:
    import narwhals.stable.v2 as nw

    types = list(frame.schema.values())
    if len(types) > _MANY_COLUMNS and types[0].is_float() and types.count(types[0]) == len(types):
        return list(zip(map(str, frame.columns), frame.to_numpy().T, strict=True))
    columns = []
    for series in frame.iter_columns():
        nested = series.dtype in (nw.List, nw.Array)
        nested = nested or (
            series.dtype == nw.Object and len(series) > 0 and np.ndim(series[0]) == 1
        )
        vectors = _vectors(series.to_numpy()) if nested else None
        columns.append((str(series.name), series if vectors is None else vectors))
    return columns


def table_of(
    columns: list[tuple[str, Any]],
    label: str,
    locate: Callable[[int], str] | None = None,
    marks: frozenset[str] = MISSING_MARKS,
) -> Table:
    """Return named sequences as a table. A matrix ``v`` becomes columns ``v_0``, ``v_1``, ..."""
    flat = []
    for name, values in columns:
        if getattr(values, "ndim", 1) == 2:
            flat += [(f"{name}_{j}", values[:, j]) for j in range(values.shape[1])]
        elif isinstance(values, str) or not hasattr(values, "__len__"):
            raise InputTypeError(f"{label}[{name!r}] must be a column, but is {values!r:.40}.")
        else:
            flat.append((name, values))
    if len(lengths := {len(values) for _, values in flat}) > 1:
        raise InputError(f"{label} must have columns of one length, but has {sorted(lengths)}.")

    def make_column(position: int) -> Column:
        name, values = flat[position]
        return as_column(values, name, partial(table.place, name=position), marks)

    table = Table(label, [name for name, _ in flat], max(lengths, default=0), make_column, locate)
    return table


def frame_table(
    frame: Frame,
    label: str,
    locate: Callable[[int], str] | None = None,
    marks: frozenset[str] = MISSING_MARKS,
) -> Table:
    """Return a data frame as a table. A lazy frame is collected."""
    eager = _eager(frame, label)
    index = index_of(frame)

    def locate_by_index(row: int) -> str:
        name = row if index is None else index[row : row + 1].tolist()[0]
        return f"{label}, row {row}" + ("" if name == row else f" (index {name!r})")

    table = table_of(_frame_columns(eager), label, locate or locate_by_index, marks)
    table.native, table.index = eager.to_native(), index
    # These are what pandas and Polars call columns that were given no names.
    unnamed = ([f"{prefix}{j}" for j in range(table.width)] for prefix in ("", "column_"))
    table.has_header = table.names not in unnamed
    return table


def as_table(data: Tabular, label: str = "data") -> Table:
    """Return a data frame, a mapping of columns or an array as a typed table.

    ``matchless.files.tables.open_table`` takes the path of a file as well.

    Args:
        data: An array of numbers, dense or sparse, becomes a table without a header.
        label: What messages call it.

    >>> table = as_table({"age": [31, None], "town": ["Ulm", "NA"]})
    >>> table["AGE"].kind, table["town"].missing.tolist()
    ('number', [False, True])
    """
    if isinstance(data, Table):
        return data
    if is_frame(data):
        return frame_table(data, label)
    if isinstance(data, Mapping):
        table = table_of([(str(name), values) for name, values in data.items()], label)
        table.native = data
        return table
    if isinstance(data, np.ndarray) and data.dtype.names:
        return table_of([(name, data[name]) for name in data.dtype.names], label)
    if hasattr(data, "tocsr") or (isinstance(data, np.ndarray) and data.dtype.kind in "biufmM"):
        values = data
    elif is_series(data):
        table = table_of([(str(getattr(data, "name", None) or "column 1"), data)], label)
        table.has_header, table.index = False, index_of(data)
        return table
    else:
        values = real_array(data, label)
    if values.ndim not in (1, 2):
        raise InputError(f"{label} must have rows and columns, but its shape is {values.shape}.")
    return ArrayTable(label, values)


def _for_frame(values: Any, for_pandas: bool) -> Any:
    """Return a column in the form that every library takes."""
    values = values.values() if isinstance(values, Column) else values
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype == object:
        return values.tolist()
    if values.dtype.kind == "M" and (for_pandas or values.dtype != "M8[D]"):
        return values.astype("M8[us]")
    return values


def to_frame(columns: Mapping[str, Any], *like: Table) -> Frame:
    """Return arrays, lists or ``Column`` objects as the kind of frame that the caller gave.

    That is the kind of the first of ``like`` that came from a frame. Mappings give a ``dict`` of
    arrays, and files and arrays give a Polars frame.
    """
    sources = [table.native for table in like if table.native is not None]
    frames = [source for source in sources if is_frame(source)]
    if sources and not frames:
        return {
            name: values.values() if isinstance(values, Column) else np.asarray(values)
            for name, values in columns.items()
        }
    import narwhals.stable.v2 as nw

    backend: Any = nw.from_native(frames[0]).implementation if frames else nw.Implementation.POLARS
    if not frames:
        import polars  # noqa: F401  # narwhals looks among the modules that are imported.
    plain = {name: _for_frame(values, backend.is_pandas_like()) for name, values in columns.items()}
    return nw.from_dict(plain, backend=backend).to_native()


def _native_rows(table: Table, rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows if table.native_rows is None else table.native_rows[rows], np.int64)


def _side_by_side(
    first: Mapping[str, Any], parts: list[tuple[Table, np.ndarray, str]], last: Mapping[str, Any]
) -> Frame:
    """Return ``first``, some rows of each table under a suffix, and ``last``, as one frame."""
    tables = [table for table, _, _ in parts]
    parts = [part for part in parts if not isinstance(part[0], ArrayTable)]

    def typed(table: Table, rows: np.ndarray, suffix: str) -> dict[str, Column]:
        return {name + suffix: table[j].take(rows) for j, name in enumerate(table.names)}

    frames = [table.native for table in tables if is_frame(table.native)]
    if not frames:
        middle = {name: column for part in parts for name, column in typed(*part).items()}
        return to_frame({**first, **middle, **last}, *tables)
    import narwhals.stable.v2 as nw

    pieces = [nw.from_native(to_frame(first, *tables))] if first else []
    for table, rows, suffix in parts:
        if type(table.native) is type(frames[0]):  # Its columns keep their very types.
            piece = nw.from_native(table.native)[_native_rows(table, rows), :]
            piece = piece.rename({name: f"{name}{suffix}" for name in piece.columns if suffix})
            pieces.append(nw.maybe_reset_index(piece))
        else:
            pieces.append(nw.from_native(to_frame(typed(table, rows, suffix), *tables)))
    pieces += [nw.from_native(to_frame(last, *tables))] if last else []
    return nw.concat(pieces, how="horizontal").to_native()


def rows_frame(table: Table, rows: np.ndarray, added: Mapping[str, Any]) -> Frame:
    """Return some ``rows`` of ``table`` and ``added`` columns, in the caller's kind of frame.

    A pandas frame keeps its index.
    """
    if taken := [name for name in added if name in table.names]:
        raise InputError(f"{table.label} has a column {taken[0]!r} already; rename it.")
    frame = _side_by_side({}, [(table, rows, "")], added)
    if table.index is not None and is_frame(table.native):
        frame.index = table.native.index[_native_rows(table, rows)]
    return frame


def pairs_frame(
    left: Table, right: Table, rows: np.ndarray, cols: np.ndarray, values: Mapping[str, Any]
) -> Frame:
    """Return a line for each pair, in the caller's kind of frame.

    Its columns are ``left`` and ``right``, which hold index labels or else positions; ``values``;
    and both tables' columns, with the suffixes ``_left`` and ``_right``.
    """
    ends = {
        name: _native_rows(table, members) if table.index is None else table.index[members]
        for name, table, members in (("left", left, rows), ("right", right, cols))
    }
    return _side_by_side({**ends, **values}, [(left, rows, "_left"), (right, cols, "_right")], {})
