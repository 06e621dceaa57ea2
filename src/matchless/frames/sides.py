"""From the tables and names that a caller gives to the plain arrays that the solver takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from matchless.frames.calipers import Caliper, caliper
from matchless.frames.columns import Column
from matchless.frames.coordinates import Coordinates, encode
from matchless.frames.coordinates import standardize as standardized
from matchless.frames.imbalance import Balance, pair_weights
from matchless.frames.labels import Missing, complete_rows, group_codes
from matchless.frames.members import labelled_matrix, member_column, member_order
from matchless.frames.native import as_table, is_series, is_table
from matchless.frames.selection import (
    Names,
    Pair,
    column_pair,
    column_pairs,
    latitude_longitude,
    other_columns,
    paired_columns,
    positions_in_either,
)
from matchless.frames.table import ArrayTable, Table
from matchless.runtime.checks import real_array
from matchless.runtime.errors import InputError, InputTypeError, Option

Tables = Sequence[Table | None]
Variable = Sequence[Column]

# The options that hold a number for each member, and the side that each belongs to.
_SIDE_OF = {"row_capacity": 0, "row_minimum": 0, "ratio": 0, "a": 0}
_SIDE_OF |= {"col_capacity": 1, "col_minimum": 1, "b": 1}


@dataclass(frozen=True)
class Sides:
    """A problem's data as plain arrays.

    Attributes:
        arrays: The left and the right vectors, or the costs alone. A row that is skipped holds a
            stand-in, and must be given no partner.
        groups: The group of each left and right member, if only equal groups may pair.
        amounts: The capacities, minimums or weights, under the keywords that they came in.
        skipped: The left and the right members that lack a value.
        metric: The one that was asked for, or the one that the columns' names call for.
        calipers: Symmetric ones, which allow the same pairs as those that were asked for.
        covariance: In the order of the coordinates.
        coordinates: The vectors in their own units, if they came from named columns.
    """

    arrays: tuple[Any, ...]
    groups: tuple[np.ndarray, np.ndarray] | None
    amounts: dict[str, Any]
    skipped: tuple[np.ndarray, np.ndarray]
    metric: Any = None
    calipers: list[Caliper] = field(default_factory=list)
    covariance: Any = None
    coordinates: Coordinates | None = None

    def balance(self, rows: np.ndarray, cols: np.ndarray) -> tuple[Balance, Balance]:
        """Return the balance before matching and with these pairs. Skipped rows are left out."""
        values = self.arrays if self.coordinates is None else self.coordinates.values
        values = [real_array(side, "a side").reshape(len(side), -1) for side in values]
        weights = pair_weights(rows, cols, (len(values[0]), len(values[1])))
        x, y, left, right = (
            np.delete(array, gaps, axis=0) if len(gaps) else array
            for array, gaps in zip((*values, *weights), self.skipped * 2, strict=True)
        )
        return Balance(x, y), Balance(x, y, (left, right))


def _are_names(groups: Any) -> bool:
    listed = isinstance(groups, list | tuple) and len(groups) > 0
    return isinstance(groups, str) or (listed and all(isinstance(name, str) for name in groups))


def _label_columns(labels: Any, side: Table | None, what: str) -> list[Column]:
    """Return the one column of a sequence of labels, or the several of rows of labels."""
    if is_table(labels) and not isinstance(labels, Mapping):
        table = as_table(labels, what)
        return [table[j] for j in range(table.width)]
    if isinstance(labels, list | tuple) and labels and isinstance(labels[0], list | tuple):
        labels = np.array(labels, object)
    if getattr(labels, "ndim", 1) == 2:
        return [member_column(labels[:, j], side, what) for j in range(labels.shape[1])]
    return [member_column(labels, side, what)]


def _group_variables(groups: Any, tables: Tables) -> list[Variable]:
    left, right = tables
    if groups is None:
        return []
    if _are_names(groups) and left is not None and right is not None:
        return [(left[i], right[j]) for i, j in column_pairs(left, right, groups)]
    if not isinstance(groups, tuple | list | np.ndarray) or len(groups) != 2:
        raise InputTypeError(
            "{option} must be names of columns, or two sequences: a label for each row, and for "
            "each column.",
            option=Option("groups"),
        )
    if all(is_table(labels) and not _is_lookup(labels) for labels in groups):
        frames = [as_table(labels, f"groups[{k}]") for k, labels in enumerate(groups)]
        for k, frame in enumerate(frames):
            if (order := member_order(frame.index, tables[k], frame.label)) is not None:
                frames[k] = frame.take(order)
        mine, theirs = frames
        if mine.width == theirs.width == 1:
            return [(mine[0], theirs[0])]
        pairs = paired_columns(mine, theirs, list(range(mine.width)), list(range(theirs.width)))
        return [(mine[i], theirs[j]) for i, j in pairs]
    sides = [_label_columns(groups[k], tables[k], f"groups[{k}]") for k in (0, 1)]
    if len(sides[0]) != len(sides[1]):
        raise InputError(
            f"groups[0] has {len(sides[0])} columns of labels, but groups[1] has {len(sides[1])}."
        )
    return list(zip(*sides, strict=True))


def _is_lookup(labels: Any) -> bool:
    """Return whether ``labels`` maps members to labels, and not names to columns."""
    return isinstance(labels, Mapping) and np.ndim(next(iter(labels.values()), 0)) == 0


def _caliper_variables(calipers: Any, tables: Tables) -> list[tuple[Variable, Any]]:
    left, right = tables
    if calipers is None:
        return []
    if isinstance(calipers, Mapping) and left is not None and right is not None:
        pairs = [column_pair(left, right, name) for name in calipers]
        return [
            ((left[i], right[j]), w) for (i, j), w in zip(pairs, calipers.values(), strict=True)
        ]
    if not isinstance(calipers, list | tuple) or not all(
        isinstance(entry, list | tuple) and len(entry) == 3 for entry in calipers
    ):
        raise InputTypeError(
            "calipers must be {column: width}, or a list of (x values, y values, width)."
        )
    return [
        ([member_column(entry[k], tables[k], f"calipers[{c}][{k}]") for k in (0, 1)], entry[2])
        for c, entry in enumerate(calipers)
    ]


def _has_names(amount: Any) -> bool:
    return isinstance(amount, str | Mapping | Column) or is_series(amount)


def _amount_columns(amounts: Mapping[str, Any], tables: Tables) -> dict[str, Column]:
    return {
        name: member_column(amount, tables[_SIDE_OF[name]], name)
        for name, amount in amounts.items()
        if _has_names(amount)
    }


def _complete(
    variables: Sequence[Variable],
    amounts: Mapping[str, Column],
    shape: Sequence[int],
    missing: Missing,
) -> list[np.ndarray]:
    """Return, for each side, which members have a value in every column that is used."""
    complete = []
    for side, size in enumerate(shape):
        columns = [columns[side] for columns in variables]
        columns += [column for name, column in amounts.items() if _SIDE_OF[name] == side]
        for column in columns:
            if len(column) != size:
                raise InputError(
                    f"{column.name} must have {size:,} values, one for each "
                    f"{('row', 'column')[side]}, but has {len(column):,}."
                )
        complete.append(complete_rows(columns, size, missing))
    return complete


def _sides(
    arrays: Sequence[Any],
    groups: Sequence[Variable],
    amounts: Mapping[str, Any],
    columns: Mapping[str, Column],
    complete: Sequence[np.ndarray],
) -> Sides:
    codes = None
    if groups:
        mine, theirs = (np.maximum(codes, 0) for codes in group_codes(groups))
        codes = mine, theirs
    plain = dict(amounts)
    for name, column in columns.items():
        whole = column.integers()
        plain[name] = np.nan_to_num(column.numbers()) if whole is None else whole
    return Sides(
        tuple(arrays), codes, plain, (np.flatnonzero(~complete[0]), np.flatnonzero(~complete[1]))
    )


def _axis_table(labels: np.ndarray | None, size: int, label: str) -> Table:
    """Return the rows or columns of a matrix as a table that has only an index."""
    table = as_table({}, label).take(np.arange(size))
    table.index = labels
    return table


def cost_sides(
    cost: Any,
    *,
    groups: Any = None,
    amounts: Mapping[str, Any] | None = None,
    missing: Missing = "error",
) -> Sides:
    """Return a cost matrix and its options as plain arrays. See ``vector_sides``."""
    amounts = amounts or {}
    values, *labels = labelled_matrix(cost, "cost", gaps=missing == "skip")
    nothing = np.empty(0, np.int64)
    if groups is None and missing == "error" and not any(map(_has_names, amounts.values())):
        return Sides((values,), None, dict(amounts), (nothing, nothing))
    if not hasattr(values, "shape") or missing == "skip":
        values = values if hasattr(values, "tocsr") else real_array(values, "cost", 2)
    if len(values.shape) != 2:
        raise InputError(f"cost must have 2 dimensions, but its shape is {values.shape}.")
    names = "the rows of cost", "the columns of cost"
    tables = list(map(_axis_table, labels, values.shape, names))
    variables, columns = _group_variables(groups, tables), _amount_columns(amounts, tables)
    complete = _complete(variables, columns, values.shape, missing)
    if missing == "skip" and isinstance(values, np.ndarray) and (gaps := np.isnan(values)).any():
        complete[0] &= ~gaps.any(axis=1)
        values = np.where(gaps, 0, values)
    return _sides([values], variables, amounts, columns, complete)


def _holds_columns(side: Any) -> bool:
    """Return whether a side needs more than being read as an array of numbers."""
    if isinstance(side, np.ndarray) and side.dtype.kind in "mM":
        return True
    return not isinstance(side, ArrayTable) and (is_table(side) or is_series(side))


def taken_columns(
    left: Table, right: Table, groups: Any, amounts: Mapping[str, Any]
) -> list[set[int]]:
    """Return the columns of each table that have another job than being coordinates."""
    pairs = column_pairs(left, right, groups) if _are_names(groups) else []
    taken = [{i for i, _ in pairs}, {j for _, j in pairs}]
    for amount in amounts.values():
        for table, positions in zip((left, right), taken, strict=True):
            if isinstance(amount, str) and amount in table:
                positions.add(table.position(amount))
    return taken


def _coordinate_pairs(
    left: Table,
    right: Table,
    columns: Names | None,
    exclude: Names | None,
    taken: list[set[int]],
    is_function: bool,
) -> list[Pair] | None:
    """Return the coordinates, or ``None`` for a function of tables that have nothing in common."""
    excluded = positions_in_either(left, right, exclude)
    if columns is not None:
        pairs = column_pairs(left, right, columns)
        pairs = [(i, j) for i, j in pairs if i not in excluded[0] and j not in excluded[1]]
    elif is_function and not any(name in right for name in left.names):
        return None
    elif is_function:  # It may well look things up by an id.
        free = (
            [j for j in range(t.width) if j not in excluded[k]] for k, t in enumerate((left, right))
        )
        pairs = paired_columns(left, right, *free)
    else:
        pairs = other_columns(left, right, [taken[k] | excluded[k] for k in (0, 1)])
    if not pairs:
        raise InputError(
            "there is no column to compare; list some with {option}.", option=Option("columns")
        )
    return pairs


def _on_the_globe(
    pairs: list[Pair], names: list[str], metric: Any, standardize: bool
) -> tuple[list[Pair], Any]:
    """Return the coordinates and the metric, with latitude first if they are places."""
    found = latitude_longitude(names)
    if found is None or metric not in (None, "haversine"):
        return pairs, metric
    if len(pairs) == 2 and not standardize:
        return [pairs[k] for k in found], "haversine"
    if metric is None and not (standardize and len(pairs) > 2):
        raise InputError(
            "{north!r} and {east!r} are degrees, which do not measure distance as a plane does. "
            "For kilometres, use {only} and no {standardize}; otherwise name a metric, "
            "as in {plane}.",
            north=names[found[0]],
            east=names[found[1]],
            only=Option("columns", [names[k] for k in found]),
            standardize=Option("standardize"),
            plane=Option("metric", "sqeuclidean"),
        )
    return pairs, metric


def _rows_with_values(vectors: Any, metric: Any) -> np.ndarray:
    """Return which rows hold no NaN and, under the cosine, have a direction."""
    if isinstance(vectors, np.ndarray):
        usable = ~np.isnan(vectors).any(axis=1) & ~np.ma.getmaskarray(vectors).any(axis=1)
        return np.asarray(usable & vectors.any(axis=1) if metric == "cosine" else usable)
    sizes = np.asarray(abs(vectors).sum(axis=1)).ravel()
    return sizes > 0 if metric == "cosine" else ~np.isnan(sizes)


def _with_stand_ins(vectors: Any, complete: np.ndarray) -> Any:
    if complete.all():
        return vectors
    if not complete.any():
        return np.ones(vectors.shape)
    filled = vectors[np.where(complete, np.arange(len(complete)), complete.argmax())]
    return np.asarray(filled) if isinstance(filled, np.ndarray) else filled


def _standardize(
    arrays: Sequence[Any], complete: Sequence[np.ndarray], variables: np.ndarray | None
) -> list[np.ndarray]:
    if not all(isinstance(array, np.ndarray) for array in arrays):
        raise InputError(
            "{option} would make sparse vectors dense; scale them beforehand.",
            option=Option("standardize"),
        )
    parts = [
        array if used.all() else array[used] for array, used in zip(arrays, complete, strict=True)
    ]
    scaled = [np.zeros(array.shape) for array in arrays]
    for whole, used, part in zip(
        scaled, complete, standardized(*parts, variables=variables), strict=True
    ):
        whole[used] = part
    return scaled


def _pooled_covariance(arrays: Sequence[np.ndarray], complete: Sequence[np.ndarray]) -> np.ndarray:
    parts = [array[used].astype(np.float64) for array, used in zip(arrays, complete, strict=True)]
    moved = [part - part[:1] for part in parts if len(part)]  # A constant is then exactly zero.
    spreads = np.concatenate([part - part.mean(axis=0) for part in moved] or parts)
    return spreads.T @ spreads / max(len(spreads) - 2, 1)


def _refuse_with_standardize(metric: Any, covariance: Any) -> None:
    if metric == "haversine" or covariance is not None:
        raise InputError(
            "{other} needs the columns' own units; leave out {standardize}.",
            other=Option("metric", metric) if covariance is None else Option("covariance"),
            standardize=Option("standardize"),
        )


def _length(side: Any) -> int:
    try:
        return side.shape[0] if hasattr(side, "shape") else len(side)
    except (TypeError, IndexError):
        raise InputError(f"a side must have one row for each item, but is {side!r:.40}.") from None


def vector_sides(
    x: Any,
    y: Any,
    metric: Any = None,
    *,
    columns: Names | None = None,
    exclude: Names | None = None,
    categories: Names | None = None,
    groups: Any = None,
    calipers: Any = None,
    covariance: Any = None,
    amounts: Mapping[str, Any] | None = None,
    missing: Missing = "error",
    standardize: bool = False,
) -> Sides:
    """Return two tables or arrays, and the options that name their columns, as plain arrays.

    Arrays that need nothing done are passed on untouched. The arguments are those of ``match``, and
    ``amounts`` holds its capacities and minimums, or the weights of ``transport``.
    """
    amounts = amounts or {}
    by_column = any(map(_holds_columns, (x, y))) or _are_names(groups)
    by_column = by_column or any(isinstance(amount, str) for amount in amounts.values())
    by_column = by_column or any(names is not None for names in (columns, exclude, categories))
    by_row = standardize or missing != "error"
    tables: list[Any] = [None, None]
    if by_column or by_row or isinstance(calipers, Mapping) or isinstance(x, Table):
        tables = [as_table(x, "x"), as_table(y, "y")]
    left, right = tables

    variables: list[Variable] = []
    coordinates = None
    if by_column:
        taken = taken_columns(left, right, groups, amounts)
        pairs = _coordinate_pairs(left, right, columns, exclude, taken, callable(metric))
        if pairs is None:
            arrays = [table.numbers(range(table.width), allow_infinite=True) for table in tables]
        else:
            named = 0 if left.has_header or not right.has_header else 1
            names = [tables[named].names[pair[named]] for pair in pairs]
            pairs, metric = _on_the_globe(pairs, names, metric, standardize)
            variables = [(left[i], right[j]) for i, j in pairs]
            coded = column_pairs(left, right, categories)
            coordinates = encode(
                variables,
                (k for k, pair in enumerate(pairs) if pair in coded),
                compact=True,
                named=named,
            )
            for k, table in enumerate(tables):
                table.refuse_totals(pair[k] for pair in pairs)
            arrays = coordinates.values
            if covariance is None and not (standardize or callable(metric)):
                arrays = coordinates.for_distance(1 if metric == "cityblock" else 2)
    else:
        arrays = [x, y] if left is None else [left.values, right.values]
    metric = "sqeuclidean" if metric is None else metric

    labels, limits = _group_variables(groups, tables), _caliper_variables(calipers, tables)
    counted = _amount_columns(amounts, tables)
    used = [*variables, *labels, *(variable for variable, _ in limits)]
    complete = _complete(used, counted, list(map(_length, arrays)), missing)
    if missing == "skip":
        for k, array in enumerate(arrays):
            complete[k] &= _rows_with_values(array, None if standardize else metric)
    if standardize:
        _refuse_with_standardize(metric, covariance)
        arrays = _standardize(arrays, complete, coordinates.variables if coordinates else None)
    if not all(side.all() for side in complete):
        if metric == "mahalanobis" and covariance is None and isinstance(arrays[0], np.ndarray):
            covariance = _pooled_covariance(arrays, complete)
        arrays = list(map(_with_stand_ins, arrays, complete))
    if not any(table is not None and table.has_header for table in tables):
        coordinates = None
    if covariance is not None:
        order = None if coordinates is None else coordinates.names
        matrix = labelled_matrix(covariance, "covariance")
        covariance = matrix.square("covariance", order, "the coordinates").values
    return replace(
        _sides(arrays, labels, amounts, counted, complete),
        metric=metric,
        calipers=[caliper(mine, theirs, width, complete) for (mine, theirs), width in limits],
        covariance=covariance,
        coordinates=coordinates,
    )
