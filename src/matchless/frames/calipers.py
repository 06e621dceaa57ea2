"""Limits on the difference within a pair: in a column's units, days or standard deviations."""

import datetime
import math
import numbers
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from matchless.frames.columns import Column
from matchless.frames.coordinates import joint_kind
from matchless.frames.dates import in_days
from matchless.runtime.errors import InputError, Option

Bound: TypeAlias = float | str | datetime.timedelta | np.timedelta64 | None
Width: TypeAlias = Bound | tuple[Bound, Bound]
"""``2``, ``"0.2sd"``, ``"30d"``, or a range of right less left: ``(0, 30)`` or ``"0..30"``."""

_BOUND = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?) *(sd|d|days?|)", re.IGNORECASE)
_EPSILON = float(np.finfo(np.float64).eps)
# Two values and a width are each rounded when read, and a shift and the difference once more.
_ROUNDINGS = 4
# A huge value elsewhere in the column must not widen the caliper by more than this share of it.
_MOST_SLACK = 1e-8
_FLOAT32_DIGITS = 6  # Every decimal of so many digits survives float32.


class Caliper(NamedTuple):
    """What the solver takes: a pair needs ``abs(left[i] - right[j]) <= width``."""

    left: np.ndarray
    right: np.ndarray
    width: float


def _refusal(name: str, width: object) -> InputError:
    return InputError(
        "{option} on {name}: the width must be at least 0, as in 2, 0.2sd or 30d, or a range of "
        "right less left, as in 0..30, but is {width!r}.",
        option=Option("calipers"),
        name=name,
        width=width,
    )


def _bound(given: object, both: np.ndarray, otherwise: float) -> float:
    """Return one end of a range in the column's units, or NaN if it cannot be read."""
    if given is None or given == "":
        return otherwise
    if isinstance(given, datetime.timedelta | np.timedelta64):
        return float(in_days(np.array([given], "m8[us]"))[0])
    if isinstance(given, numbers.Real) and not isinstance(given, bool):
        return float(given)
    if not isinstance(given, str) or not (found := _BOUND.fullmatch(given.strip())):
        return math.nan
    if found[2].lower() == "sd":
        return float(found[1]) * (float(both.std(ddof=1)) if len(both) > 1 else 0)
    return float(found[1])


def _range(width: Width, both: np.ndarray, name: str) -> tuple[float, float]:
    ends = width.split("..") if isinstance(width, str) and ".." in width else width
    if isinstance(ends, tuple | list) and len(ends) == 2:
        low, high = _bound(ends[0], both, -math.inf), _bound(ends[1], both, math.inf)
    else:
        high = _bound(ends, both, math.nan)
        low = -high
    if not low <= high or (math.isinf(low) and math.isinf(high)):
        raise _refusal(name, width)
    return low, high


def _as_typed(column: Column) -> np.ndarray:
    """Return a column as float64, with float32's 31.200001 as the 31.2 that it was typed as."""
    values = column.numbers()
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    if np.array_equal(narrow, values, equal_nan=True):
        largest = np.fmax.reduce(np.abs(values), initial=1)
        decimals = _FLOAT32_DIGITS - 1 - int(np.log10(largest))
        rounded = values.round(max(decimals, 0))
        if np.array_equal(rounded.astype(np.float32), narrow, equal_nan=True):
            return rounded
    return values


def _refuse_packed_dates(column: Column, values: np.ndarray) -> None:
    """Stop at dates written as 20210301, whose differences are not days."""
    if len(values) and values.min() > 1900_00_00 and values.max() < 2100_00_00:
        months, days = values // 100 % 100, values % 100
        if np.isin(months, range(1, 13)).all() and np.isin(days, range(1, 32)).all():
            raise InputError(
                "{name!r} holds numbers that look like dates, such as {value:.0f}; "
                + ("use {option}." if column.is_from_file else "convert them to dates."),
                name=column.name,
                value=values[0],
                option=Option("date_format", "%Y%m%d"),
            )


def _values(columns: Sequence[Column]) -> list[np.ndarray]:
    whole = [column.integers() for column in columns]
    if any(values is None or not len(values) for values in whole):
        return [_as_typed(column) for column in columns]
    # Times in nanoseconds, for one, fit in float64 only once they are moved towards zero.
    origin = min(values.min() for values in whole)  # type: ignore[union-attr]
    return [(values - origin).view(np.uint64).astype(np.float64) for values in whole]


def _at_least(left: np.ndarray, right: np.ndarray, low: float) -> Caliper:
    """Return the caliper for ``right - left >= low``. It is on ranks, whose shifts are exact."""
    order = np.sort(right)
    slack = _ROUNDINGS * _EPSILON * np.maximum(np.abs(left), abs(low)) * (low != 0)
    first_allowed = np.searchsorted(order, left + low - slack)
    count = float(len(right))
    return Caliper(first_allowed + count, np.searchsorted(order, right).astype(np.float64), count)


def caliper(
    left: Column, right: Column, width: Width, complete: Sequence[np.ndarray] | None = None
) -> Caliper:
    """Return the symmetric caliper that allows the same pairs as ``width`` does.

    A difference that equals a limit as typed is within it, though float64 may say otherwise.
    Dates differ in days, and a deviation is that of both sides together.

    Args:
        left: The left values.
        right: The right values.
        width: See ``Width``. An open end of a range is ``None``, or is left out: ``"0.."``.
        complete: For each side, the rows that take part. The others' values count for nothing.

    >>> from matchless.frames import as_column
    >>> a, b, width = caliper(as_column([31.2], "a"), as_column([32.2, 30.2], "b"), "0..1")
    >>> (abs(a - b) <= width).tolist()
    [True, False]
    """
    columns = left, right
    complete = complete or [~column.missing for column in columns]
    if joint_kind(columns) == "number":
        _refuse_packed_dates(left, left.numbers()[complete[0]])
    sides = _values(columns)
    both = np.concatenate([values[used] for values, used in zip(sides, complete, strict=True)])
    low, high = _range(width, both, repr(left.name))
    filler = both[0] if len(both) else 0.0
    mine, theirs = (np.where(used, v, filler) for v, used in zip(sides, complete, strict=True))
    if math.isinf(high):
        return _at_least(mine, theirs, low)
    if math.isinf(low):
        return _at_least(-mine, -theirs, -high)
    reach = max(abs(low), abs(high))
    slack = min(_ROUNDINGS * _EPSILON * np.abs(both).max(initial=reach), _MOST_SLACK * reach)
    if (both % 1 == 0).all() and low % 1 == high % 1 == 0:
        slack = 0.0  # Whole numbers are not rounded.
    return Caliper(mine + (low + high) / 2, theirs, float((high - low) / 2 + slack))
