"""One typed table for every file, data frame and mapping of columns, and what is made of it.

- ``as_table`` makes a ``Table`` of ``Column`` objects, which have kinds and gaps.
- ``column_pairs`` finds names and patterns in two tables, and ``split_rows`` parts one table.
- ``complete_rows`` turns gaps into an error, or into rows to skip.
- ``encode`` and ``standardize`` make coordinates of numbers, dates and categories.
- ``label_key`` says when labels are equal. ``encode_labels``, ``group_codes`` and ``line_up``
  follow it.
- ``caliper`` takes widths in units, days or deviations, and one-sided ranges.
- ``Balance`` and ``pair_weights`` say how alike two groups are.
- ``to_frame``, ``rows_frame`` and ``pairs_frame`` give results in the caller's kind of frame.

Only NumPy is needed until a data frame arrives. Files are read by ``matchless.files.tables``.
"""

from matchless.frames.calipers import Caliper, Width, caliper
from matchless.frames.columns import Column
from matchless.frames.coordinates import Coordinates, encode, standardize
from matchless.frames.imbalance import Balance, pair_weights
from matchless.frames.labels import (
    Labels,
    Missing,
    complete_rows,
    encode_labels,
    group_codes,
    line_up,
    split_rows,
)
from matchless.frames.native import (
    Frame,
    Tabular,
    as_column,
    as_table,
    is_table,
    pairs_frame,
    rows_frame,
    to_frame,
)
from matchless.frames.selection import Names, column_pairs
from matchless.frames.spellings import label_key
from matchless.frames.table import Note, Table

__all__ = [
    "Balance",
    "Caliper",
    "Column",
    "Coordinates",
    "Frame",
    "Labels",
    "Missing",
    "Names",
    "Note",
    "Table",
    "Tabular",
    "Width",
    "as_column",
    "as_table",
    "caliper",
    "column_pairs",
    "complete_rows",
    "encode",
    "encode_labels",
    "group_codes",
    "is_table",
    "label_key",
    "line_up",
    "pair_weights",
    "pairs_frame",
    "rows_frame",
    "split_rows",
    "standardize",
    "to_frame",
]
