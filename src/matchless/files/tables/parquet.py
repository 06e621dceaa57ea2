"""Parquet files, whose columns have types."""

import io
import os
import subprocess
import sys
from typing import TYPE_CHECKING

import numpy as np

from matchless.files.tables import cells
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

if TYPE_CHECKING:
    import polars as pl

# Some damaged files make Polars print a Rust panic, and a few make it abort the process. So they
# are unpacked in another one, which sends the shape and then, within the limit, the table.
_UNPACK = """
import io, sys, polars as pl
source = pl.scan_parquet(io.BytesIO(sys.stdin.buffer.read()))
rows, columns = source.select(pl.len()).collect().item(), len(source.collect_schema())
print(rows, columns, flush=True)
if rows * columns <= int(sys.argv[1]):
    source.collect().write_ipc_stream(sys.stdout.buffer)
"""


def _unpack(data: bytes, path: FilePath) -> "pl.DataFrame":
    import polars as pl

    done = subprocess.run(
        [sys.executable, "-P", "-c", _UNPACK, str(cells.MAX_CELLS)],
        input=data,
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").split("\n")
        causes = [line.partition(": ")[2] for line in said if line.startswith("polars.")]
        cause = causes[-1][:200] if causes else "reading it failed, or ran out of memory"
        raise InputError(f"{path} is damaged, or is not a Parquet file: {cause}")
    stream = io.BytesIO(done.stdout)
    rows, columns = map(int, stream.readline().split())
    cells.check_shape(rows, columns, path)
    return pl.read_ipc_stream(stream)


def _spread(column: "pl.Series") -> list["pl.Series"]:
    """Return a column of equally long vectors as one column for each coordinate."""
    import polars as pl

    if isinstance(column.dtype, pl.List | pl.Array):
        vectors = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        lengths = vectors.list.len().drop_nulls().unique()
        if len(lengths) == 1 and 0 < lengths[0] * len(column) <= cells.MAX_CELLS:
            return [vectors.list.get(j).alias(f"{column.name}_{j}") for j in range(lengths[0])]
    return [column]


def read_parquet(data: bytes, path: FilePath) -> cells.Cells:
    """Return the cells of a Parquet file, with their types."""
    import polars as pl

    columns = [part for column in _unpack(data, path).iter_columns() for part in _spread(column)]
    frame = pl.DataFrame([column.alias(str(j)) for j, column in enumerate(columns)])
    return cells.Cells([column.name for column in columns], frame, np.arange(len(frame)) + 1)
