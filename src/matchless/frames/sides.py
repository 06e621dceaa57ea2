"""From the tables and names that a caller gives to the plain arrays that the solver takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from matchless.frames.calipers import Caliper, caliper
from matchless.frames.coordinates import Coordinates, encode
from matchless.frames.coordinates import standardize as standardized
from matchless.frames.imbalance import Balance, pair_weights
from matchless.frames.labels import Missing
from matchless.frames.members import labelled_matrix
from matchless.frames.native import as_table, is_series, is_table
from matchless.frames.options import (
    Calipers,
    Groups,
    MemberOptions,
    Variable,
    are_names,
    has_names,
    taken_columns,
)
from matchless.frames.selection import Names, column_pairs, coordinate_pairs, on_the_globe
from matchless.frames.table import ArrayTable, Table
from matchless.runtime.checks import finite_array, real_array
from matchless.runtime.errors import InputError, Option

NO_ONE_SKIPPED = np.empty(0, np.int64), np.empty(0, np.int64)


@dataclass(frozen=True)
class Sides:
    """A problem's data as plain arrays.

    ``assign``, ``transport`` and ``verify`` take it as their ``cost``, so it is prepared only once.

    Attributes:
        arrays: The left and the right vectors, or the costs alone. A row that is skipped holds a
            stand-in, and must be given no partner.
        amounts: The capacities, minimums or weights, under the keywords that they came in.
        metric: The one that was asked for, or the one that the columns' names call for.
        groups: The group of each left and right member, if only equal groups may pair.
        skipped: The left and the right members that lack a value.
        calipers: Symmetric ones, which allow the same pairs as those that were asked for.
        covariance: In the order of the coordinates.
        coordinates: The vectors in their own units, if they came from named columns.
    """

    arrays: tuple[Any, ...]
    amounts: dict[str, Any]
    metric: Any = None
    groups: tuple[np.ndarray, np.ndarray] | None = None
    skipped: tuple[np.ndarray, np.ndarray] = NO_ONE_SKIPPED
    calipers: list[Caliper] = field(default_factory=list)
    covariance: Any = None
    coordinates: Coordinates | None = None

    def keywords(self, divisible: bool) -> dict[str, Any]:
        """Return the solver's options, in which skipped members have nothing to give or take."""
        limits = dict(self.amounts)
        limits |= {} if self.groups is None else {"groups": self.groups}
        limits |= {"calipers": self.calipers} if self.calipers else {}
        most = "ratio" if "ratio" in limits else "row_capacity", "col_capacity"
        for side, gaps in enumerate(self.skipped):
            if not len(gaps):
                continue
            size = (
                self.arrays[0].shape[side] if len(self.arrays) == 1 else self.arrays[side].shape[0]
            )
            defaults = {most[side]: 1, ("row_minimum", "col_minimum")[side]: None}
            for name, default in (
                {"ab"[side]: 1 / max(size - len(gaps), 1)} if divisible else defaults
            ).items():
                if (given := limits.get(name, default)) is not None and np.shape(given) in (
                    (),
                    (size,),
                ):
                    limits[name] = np.array(np.broadcast_to(real_array(given, name), size))
                    limits[name][gaps] = 0
        return limits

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


def _skipped(complete: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.flatnonzero(~complete[0]), np.flatnonzero(~complete[1])


def axis_tables(labels: Sequence[np.ndarray | None], shape: Sequence[int]) -> list[Table]:
    """Return the rows and the columns of a cost matrix as tables that have only an index."""
    tables = []
    for name, index, size in zip(("rows", "columns"), labels, shape, strict=True):
        tables.append(as_table({}, f"the {name} of cost").take(np.arange(size)))
        tables[-1].index, tables[-1].native = index, None
    return tables


def cost_sides(
    cost: Any,
    *,
    groups: Groups | None = None,
    amounts: Mapping[str, Any] | None = None,
    missing: Missing = "error",
) -> Sides:
    """Return a cost matrix and its options as plain arrays. See ``vector_sides``."""
    amounts = dict(amounts or {})
    values, *labels = labelled_matrix(cost, "cost", missing)
    if groups is None and missing == "error" and not any(map(has_names, amounts.values())):
        return Sides((values,), amounts)
    if not hasattr(values, "tocsr") and (
        missing == "skip" or len(getattr(values, "shape", ())) != 2
    ):
        values = real_array(values, "cost", 2)
    options = MemberOptions.find(axis_tables(labels, values.shape), groups, None, amounts)
    complete = options.complete(values.shape, missing)
    if missing == "skip" and isinstance(values, np.ndarray) and (gaps := np.isnan(values)).any():
        complete[0] &= ~gaps.any(axis=1)
        values = np.where(gaps, 0, values)
    return Sides(
        (values,), options.plain_amounts(), None, options.group_codes(), _skipped(complete)
    )


def _holds_columns(side: Any) -> bool:
    """Return whether a side needs more than being read as an array of numbers."""
    if isinstance(side, np.ndarray):
        return side.dtype.kind in "mMV"
    return not isinstance(side, ArrayTable) and (is_table(side) or is_series(side))


def _length(side: Any) -> int:
    try:
        return side.shape[0] if hasattr(side, "shape") else len(side)
    except (TypeError, IndexError):
        raise InputError(f"a side must have one row for each item, but is {side!r:.40}.") from None


def _rows_with_values(vectors: Any, metric: Any) -> np.ndarray:
    """Return which rows hold no NaN and, under the cosine, have a direction."""
    if isinstance(vectors, np.ndarray):
        usable = ~(np.isnan(np.asarray(vectors)) | np.ma.getmask(vectors)).any(axis=1)
        return usable & np.asarray(vectors).any(axis=1) if metric == "cosine" else usable
    sizes = np.asarray(abs(vectors).sum(axis=1)).ravel()
    return sizes > 0 if metric == "cosine" else ~np.isnan(sizes)


def _with_stand_ins(vectors: Any, complete: np.ndarray) -> Any:
    """Return ``vectors`` with a complete row's values in each of the others."""
    if complete.all():
        return vectors
    if not complete.any():
        return np.ones(vectors.shape)
    return vectors[np.where(complete, np.arange(len(complete)), complete.argmax())]


def _standardize(
    arrays: Sequence[Any], complete: Sequence[np.ndarray], coordinates: Coordinates | None
) -> list[np.ndarray]:
    """Return ``arrays`` on the scales of their complete rows."""
    if not all(isinstance(array, np.ndarray) for array in arrays):
        raise InputError(
            "{option} would make sparse vectors dense; scale them beforehand.",
            option=Option("standardize"),
        )
    if arrays[0].shape[1] != arrays[1].shape[1]:
        return list(arrays)  # The solver says what is wrong.
    parts = [
        finite_array(array, name)[slice(None) if used.all() else used]
        for array, used, name in zip(arrays, complete, "xy", strict=True)
    ]
    scaled = standardized(*parts, variables=coordinates.variables if coordinates else None)
    # A row that is skipped repeats the last complete one above it, or the very last.
    return [
        part if used.all() else part[np.cumsum(used) - 1] if len(part) else array
        for array, part, used in zip(arrays, scaled, complete, strict=True)
    ]


def _pooled_covariance(arrays: Sequence[np.ndarray], complete: Sequence[np.ndarray]) -> np.ndarray:
    """Return the covariance within the two sides, which their stand-ins must not bend."""
    parts = [array[used].astype(np.float64) for array, used in zip(arrays, complete, strict=True)]
    moved = [part - part[0] for part in parts if len(part)]  # A constant is then exactly zero.
    spreads = np.concatenate([part - part.mean(axis=0) for part in moved] or parts)
    return spreads.T @ spreads / max(len(spreads) - 2, 1)


def _named_coordinates(
    tables: Sequence[Table],
    pairs: list[tuple[int, int]],
    categories: Names | None,
    metric: Any,
    standardize: bool,
) -> tuple[Coordinates, list[Variable], Any]:
    """Return the columns at ``pairs`` as coordinates and as they are, and the metric for them."""
    left, right = tables
    named = int(right.has_header and not left.has_header)
    names = [tables[named].names[pair[named]] for pair in pairs]
    pairs, metric = on_the_globe(pairs, names, metric, standardize)
    variables: list[Variable] = [(left[i], right[j]) for i, j in pairs]
    coded = column_pairs(left, right, categories)
    chosen = [k for k, pair in enumerate(pairs) if pair in coded]
    coordinates = encode(variables, chosen, compact=True, named=named)
    for side, table in enumerate(tables):
        table.refuse_totals(pair[side] for pair in pairs)
    return coordinates, variables, metric


def vector_sides(
    x: Any,
    y: Any,
    metric: Any = None,
    *,
    columns: Names | None = None,
    exclude: Names | None = None,
    categories: Names | None = None,
    groups: Groups | None = None,
    calipers: Calipers | None = None,
    covariance: Any = None,
    amounts: Mapping[str, Any] | None = None,
    missing: Missing = "error",
    standardize: bool = False,
) -> Sides:
    """Return two tables or arrays, and the options that name their columns, as plain arrays.

    Arrays that need nothing done are passed on untouched. The arguments are those of ``match``, and
    ``amounts`` holds its capacities and minimums, or the weights of ``transport``.
    """
    amounts = dict(amounts or {})
    by_name = _holds_columns(x) or _holds_columns(y) or are_names(groups)
    by_name = by_name or any(names is not None for names in (columns, exclude, categories))
    by_name = by_name or any(isinstance(amount, str) for amount in amounts.values())
    by_position = standardize or missing != "error" or isinstance(calipers, Mapping)

    # The coordinates, from columns or as they came.
    tables: list[Any] = [None, None]
    arrays: Sequence[Any] = x, y
    coordinates, variables = None, list[Variable]()
    if by_name or by_position or isinstance(x, Table) or isinstance(y, Table):
        left, right = tables = [as_table(x, "x"), as_table(y, "y")]
        if not by_name:
            arrays = [table.values for table in tables]
        elif pairs := coordinate_pairs(
            left,
            right,
            columns,
            exclude,
            taken_columns(left, right, groups, amounts.values()),
            callable(metric),
        ):
            coordinates, variables, metric = _named_coordinates(
                tables, pairs, categories, metric, standardize
            )
            is_raw = covariance is not None or standardize or callable(metric)
            arrays = (
                coordinates.values if is_raw else coordinates.for_distance(metric == "cityblock")
            )
        else:
            arrays = [table.numbers(range(table.width), allow_infinite=True) for table in tables]
    elif groups is calipers is covariance is None and not any(map(has_names, amounts.values())):
        return Sides((x, y), amounts, "sqeuclidean" if metric is None else metric)
    metric = "sqeuclidean" if metric is None else metric

    # The rows that lack a value, which must move no scale.
    options = MemberOptions.find(tables, groups, calipers, amounts)
    complete = options.complete(list(map(_length, arrays)), missing, variables)
    if missing == "skip":
        for used, array in zip(complete, arrays, strict=True):
            used &= _rows_with_values(array, None if standardize else metric)
        arrays = list(map(_with_stand_ins, arrays, complete))
    if standardize:
        if metric == "haversine" or covariance is not None:
            raise InputError(
                "{other} needs the columns' own units; leave out {standardize}.",
                other=Option("metric", metric) if covariance is None else Option("covariance"),
                standardize=Option("standardize"),
            )
        arrays = _standardize(arrays, complete, coordinates)
    skipped = _skipped(complete)

    if not any(table is not None and table.has_header for table in tables):
        coordinates = None
    if covariance is not None:
        order = coordinates.names if coordinates else None
        covariance = labelled_matrix(covariance, "covariance")
        covariance = covariance.square("covariance", order, "the coordinates").values
    elif metric == "mahalanobis" and any(map(len, skipped)) and isinstance(arrays[0], np.ndarray):
        covariance = _pooled_covariance(arrays, complete)
    return Sides(
        tuple(arrays),
        options.plain_amounts(),
        metric,
        options.group_codes(),
        skipped,
        [caliper(mine, theirs, width, complete) for (mine, theirs), width in options.calipers],
        covariance,
        coordinates,
    )
