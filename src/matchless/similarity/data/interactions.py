"""Observed pairs, from a sparse matrix or from a table of raw ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse

from matchless.files.tables import Dialect, open_table
from matchless.frames.spellings import name_key
from matchless.runtime.errors import InputError, InputTypeError, Option
from matchless.similarity.data.feedback import KIND_OF_HEADING, Feedback, feedback_of, kind_of
from matchless.similarity.data.frames import Frame, is_table
from matchless.similarity.data.ids import Ids

# Each entity needs an embedding, so a side longer than this could not be trained on any machine.
_MOST_ENTITIES = 200_000_000
# With a smaller share of likes, the highest rating is probably a stray code such as 99.
_FEWEST_LIKES = 0.1


@dataclass(frozen=True)
class Interactions:
    """Each observed pair once.

    Attributes:
        rows: The id of each row.
        cols: The id of each column.
        values: A CSR matrix with sorted indices, and no duplicates or zeros.
        names: The columns that were read, if this came from a table.
        repeats: How many of the table's lines each value is the mean of, if ever more than one.
    """

    rows: Ids
    cols: Ids
    values: sparse.csr_array
    names: tuple[str, ...] = ()
    repeats: np.ndarray | None = None

    @property
    def _stated_kind(self) -> str | None:
        """The kind of values that their heading names."""
        kinds = {name_key(heading): kind for heading, kind in KIND_OF_HEADING.items()}
        return kinds.get(name_key(self.names[2])) if len(self.names) > 2 else None

    def for_training(self, kind: str | None) -> tuple["Interactions", Feedback]:
        """Return the pairs and how to read their values: as ``kind``, or as they suggest."""
        if not (self.values.data > 0).any():
            raise InputError("interactions has no pair with a positive value to learn from.")
        guessed, kind = kind is None, kind or kind_of(self.values.data, self._stated_kind)
        pairs = self
        if kind == "counts" and self.repeats is not None:
            pairs = self._with_values(self.values.data * self.repeats)
        feedback = feedback_of(pairs.values.data, kind)
        likes = feedback.likes(pairs.values.data)
        if guessed and kind == "ratings" and likes.mean() < _FEWEST_LIKES:
            raise InputError(
                "the ratings go up to {top:g}, but only {share:.1%} are in the upper half of that "
                "scale. Remove any code for a missing rating, or say what they are with {values}.",
                top=feedback.scale,
                share=likes.mean(),
                values=Option("values"),
            )
        if not likes.any():
            raise InputError(
                "interactions has no like to learn from, read as {read}.", read=feedback
            )
        return pairs, feedback

    def on_scale_of(self, feedback: Feedback) -> "Interactions":
        """Return pairs that come after training. A bare 1 is a like, whatever the model's scale."""
        if self._stated_kind in (None, "signs") and (np.abs(self.values.data) == 1).all():
            return self._with_values(self.values.data * np.float32(feedback.scale))
        return self

    def _with_values(self, values: np.ndarray) -> "Interactions":
        return replace(self, values=with_entries(self.values, values), repeats=None)

    def aligned(self, rows: Ids, cols: Ids) -> sparse.csr_array:
        """Return ``values`` with the given rows and columns. Pairs outside them are dropped."""
        entries = self.values.tocoo()
        i, j = rows.find(self.rows.values)[entries.row], cols.find(self.cols.values)[entries.col]
        known = (i >= 0) & (j >= 0)
        shape = (len(rows), len(cols))
        return sparse.csr_array((entries.data[known], (i[known], j[known])), shape)


def with_entries(matrix: sparse.csr_array, entries: np.ndarray) -> sparse.csr_array:
    """Return a matrix with other ``entries``, which shares the pattern of ``matrix``."""
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def read_interactions(
    source: Any,
    name: str = "interactions",
    columns: Sequence[str] | None = None,
    usual: Sequence[str] = (),
    dialect: Dialect | None = None,
) -> Interactions:
    """Return the pairs in ``source``. A value of zero is no pair.

    Args:
        source: A SciPy sparse matrix, whose duplicates add up; or a table, whose repeated pairs
            are averaged: a file, a data frame, a dictionary of columns, a tuple of columns or a
            list of ``(row, column)`` pairs.
        name: What to call ``source`` in a message.
        columns: A table's columns of row ids, of column ids and, if any, of values. By default
            the values are in a column named as values usually are, and the ids in the first two
            others.
        usual: Columns to read in place of that default, if the table has the first two.
        dialect: How a file is written, where it leaves that open.
    """
    if isinstance(source, Interactions):
        return source
    if sparse.issparse(source):
        return _from_matrix(source, name)
    if isinstance(source, list) and all(isinstance(pair, tuple | list) for pair in source):
        if len({len(pair) for pair in source}) > 1:
            raise InputError(f"{name} must hold pairs or triples, but their lengths differ.")
        source = tuple(map(list, zip(*source, strict=True))) or ([], [])
    if isinstance(source, tuple) and len(source) in (2, 3):
        source = dict(zip(("row", "col", "value"), source, strict=False))
    if not is_table(source):
        raise InputTypeError(
            f"{name} must be a SciPy sparse matrix or a table of ids, but is a "
            f"{type(source).__name__}. For a dense matrix, pass scipy.sparse.csr_array(matrix); "
            "for an array of pairs, pass (pairs[:, 0], pairs[:, 1])."
        )
    frame = Frame(open_table(source, name, dialect), name)
    present = [column for column in usual if frame.find(column) is not None]
    if columns is None and usual and present[:2] == list(usual[:2]):
        columns = present
    pairs = _from_table(frame, columns)
    dialect = dialect or Dialect()
    is_judged = isinstance(source, str | PathLike) and columns is None and dialect.header is None
    if is_judged and _heading_is_a_pair(pairs):
        bare = open_table(source, name, replace(dialect, header=False))
        return _from_table(Frame(bare, name), None)
    return pairs


def _heading_is_a_pair(pairs: Interactions) -> bool:
    """Where ids are text, only its names coming back as ids show that a first line is data."""
    sides = zip((pairs.rows, pairs.cols), pairs.names, strict=False)
    return any(ids.values.dtype == object and name in ids.values for ids, name in sides)


def _from_matrix(matrix: Any, name: str) -> Interactions:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a real matrix, but is {matrix.dtype} {matrix.shape}.")
    if max(matrix.shape) > _MOST_ENTITIES:
        raise InputError(
            f"{name} has shape {matrix.shape}, and a side may have {_MOST_ENTITIES:,} entities; "
            "if the ids are spread out, pass a table of them instead."
        )
    with np.errstate(over="ignore"):
        values = sparse.csr_array(matrix.astype(np.float32))  # Always a copy.
    values.check_format(full_check=True)
    values.sum_duplicates()
    ids = [Ids(np.arange(count, dtype=np.int64)) for count in values.shape]
    return _checked(Interactions(ids[0], ids[1], values), name)


def _from_table(frame: Frame, columns: Sequence[str] | None) -> Interactions:
    if columns is not None:
        if isinstance(columns, str) or len(columns) not in (2, 3):
            raise InputError(
                "{columns} must name two or three columns, but is {value!r}.",
                columns=Option("columns"),
                value=columns,
            )
        chosen = [frame.position(column) for column in columns]
        if len(set(chosen)) < len(chosen):
            raise InputError(
                "{columns} names the same column twice: {value}.",
                columns=Option("columns"),
                value=list(columns),
            )
    else:
        chosen = frame.pair_columns(KIND_OF_HEADING)
    (rows, i), (cols, j) = frame.ids(chosen[0]), frame.ids(chosen[1])
    shape = (len(rows), len(cols))
    values = sparse.csr_array((np.ones(len(i), np.float32), (i, j)), shape)
    sums = values
    if len(chosen) == 3:
        sums = sparse.csr_array((frame.numbers(chosen[2]), (i, j)), shape)
    lines = values.data
    with np.errstate(over="ignore"):
        values.data = (sums.data / lines).astype(np.float32)
    repeats = lines[values.data != 0] if values.nnz < len(i) else None
    names = tuple(frame.names[position] for position in chosen)
    return _checked(Interactions(rows, cols, values, names, repeats), frame.label)


def _checked(pairs: Interactions, name: str) -> Interactions:
    values = pairs.values
    if not (finite := np.isfinite(values.data)).all():
        entry = int(finite.argmin())
        row = pairs.rows.values[np.searchsorted(values.indptr, entry, side="right") - 1]
        col = pairs.cols.values[values.indices[entry]]
        found = "NaN" if np.isnan(values.data[entry]) else "infinite or too large"
        raise InputError(f"{name}: the value of the pair ({row}, {col}) is {found}.")
    values.eliminate_zeros()
    return pairs
