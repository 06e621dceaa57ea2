"""Columns as coordinates: numbers as they are, dates in days, and categories as indicators."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from matchless.frames.columns import VOTERS, Column, Kind
from matchless.frames.labels import encode_labels
from matchless.frames.spellings import label_key
from matchless.runtime.errors import InputError, Option

# A category with more levels is an id or free text, and its indicators would fill memory.
MAX_LEVELS = 1000
MAX_INDICATOR_CELLS = 200_000_000
# A number, perhaps with a currency, a unit or a per cent sign, or a time of day.
_QUANTITY = re.compile(r"[(+\-−$€£¥ ]*\d[\d.,:' ]*(e[+-]?\d+| ?[%$€£¥)]| [^\W\d]{1,3})?")
_SAMPLE_VALUES = 2_000_000  # Enough to tell which column dominates.


@dataclass(frozen=True)
class Coordinates:
    """Some variables of one or more tables, as numbers.

    Attributes:
        values: For each table, an array with a row for each of its rows. Gaps are NaN.
        names: The name of each coordinate. An indicator is called ``area=north``.
        variables: For each coordinate, the number of the variable that it comes from. A category
            has an indicator for each level, in the levels' order, but one of two levels has only
            the second's.
    """

    values: list[np.ndarray]
    names: list[str]
    variables: np.ndarray

    def take(self, *rows: np.ndarray) -> Self:
        """Return some rows of each table."""
        parts = [values[some] for values, some in zip(self.values, rows, strict=True)]
        return replace(self, values=parts)

    def for_distance(self, cityblock: bool = False) -> list[np.ndarray]:
        """Return the values, scaled so that two levels of any category are a distance of 1 apart.

        Args:
            cityblock: Whether the distance is the sum of absolute differences, and not Euclidean.
        """
        several = np.bincount(self.variables)[self.variables] > 1
        scales = np.where(several, 0.5 if cityblock else 0.5**0.5, 1)
        return [values * scales for values in self.values] if several.any() else self.values


def joint_kind(columns: Sequence[Column]) -> Kind:
    """Return how a variable is read, given its column in each table."""
    kinds = {column.kind: column for column in columns if not column.missing.all()}
    if "category" in kinds:
        return "category"
    if "date" in kinds and (other := kinds.get("number") or kinds.get("truth")) is not None:
        date = kinds["date"]
        raise InputError(
            f"{date.place(int(date.missing.argmin()))} is a date, "
            f"but {other.place(int(other.missing.argmin()))} is a number."
        )
    return "date" if "date" in kinds else "text" if set(kinds) == {"text"} else "number"


def _refuse_numbers_as_text(columns: Sequence[Column]) -> None:
    for column in columns:
        rows = np.flatnonzero(~column.missing)[:VOTERS].tolist()
        rows = [row for row in rows if _QUANTITY.fullmatch(column.cell(row))]
        if rows and 2 * len(rows) >= min(VOTERS, int(np.sum(~column.missing))):
            raise InputError(
                "{place}: {cell!r} is text that looks like a number. Convert the column to "
                "plain numbers, or use {option}.",
                place=column.place(rows[0]),
                cell=column.cell(rows[0]),
                option=Option("categories", [column.name]),
            )


def _indicators(columns: Sequence[Column], name: str) -> tuple[list[np.ndarray], list[str]]:
    labels = encode_labels(*columns)
    count = len(labels.names)
    if count > MAX_LEVELS or count * sum(map(len, columns)) > MAX_INDICATOR_CELLS:
        raise InputError(
            "{name!r} has {count:,} different values, which is too many for a category. Leave it "
            "out, or use {option} to pair only equal values.",
            name=name,
            count=count,
            option=Option("groups", [name]),
        )
    declared = {label_key(level): rank for rank, level in enumerate(columns[0].levels)}

    def rank(code: int) -> tuple[int, int, str]:
        key = str(labels.keys[code])  # Whole numbers go by their length first, so 9 is before 10.
        return declared.get(key, len(declared)), len(key) if key.isdecimal() else 0, key

    order = np.array(sorted(range(count), key=rank)[count == 2 :], np.int64)
    blocks = [
        np.where(codes[:, None] < 0, np.nan, codes[:, None] == order) for codes in labels.codes
    ]
    return blocks, [f"{name}={labels.names[code]}" for code in order]


def _shared_type(variables: Sequence[Sequence[Column]]) -> np.dtype | None:
    """Return float32 or int64 if all is stored so: one is quicker, the other exact past 2⁵³."""
    stored = [column.stored for columns in variables for column in columns]
    types = {None if values is None else values.dtype.name for values in stored}
    return np.dtype(types.pop()) if types in ({"float32"}, {"int64"}) else None


def encode(
    variables: Sequence[Sequence[Column]],
    categories: Iterable[int] = (),
    *,
    compact: bool = False,
    named: int = 0,
) -> Coordinates:
    """Return ``variables`` as coordinates. Each is a sequence with one column from each table.

    Args:
        variables: At least one.
        categories: The positions among ``variables`` of numbers that are codes of categories.
        compact: Whether float32 or int64 may be kept. Otherwise the result is float64.
        named: The table whose names the coordinates get.

    >>> from matchless.frames import as_table
    >>> table = as_table({"age": [30, 41], "sex": ["m", "f"]})
    >>> found = encode([[table["age"]], [table["sex"]]])
    >>> found.names, found.values[0].tolist()
    (['age', 'sex=m'], [[30.0, 1.0], [41.0, 0.0]])
    """
    categories = set(categories)
    dtype = _shared_type(variables) if compact and not categories else None
    blocks, names, owners = [], [], []
    for number, columns in enumerate(variables):
        kind = "category" if number in categories else joint_kind(columns)
        if kind == "text":
            _refuse_numbers_as_text(columns)
        if kind in ("category", "text"):
            parts, labels = _indicators(columns, columns[named].name)
        else:
            parts, labels = [column.numbers() for column in columns], [columns[named].name]
        blocks.append(parts if dtype is None else [column.stored for column in columns])
        names += labels
        owners += [number] * len(labels)
    # Stacking rows and transposing once is several times quicker than filling columns.
    values = [
        np.ascontiguousarray(np.vstack([part.T for part in parts]).T)
        for parts in zip(*blocks, strict=True)
    ]
    return Coordinates(values, names, np.array(owners, np.int64))


def standardize(*sides: np.ndarray, variables: np.ndarray | None = None) -> list[np.ndarray]:
    """Return copies in which each column has mean 0 and deviation 1 over all sides together.

    A constant column becomes 0.

    Args:
        sides: Arrays of one width, without gaps.
        variables: As in ``Coordinates``. The indicators of one category share a variance of 1, so
            that it counts as much as one column of numbers, and a rare level no more than others.
    """
    both = np.concatenate(sides, dtype=np.float64)
    if len(both):
        variables = np.arange(both.shape[1]) if variables is None else variables
        low, high = both.min(axis=0), both.max(axis=0)
        constant = low == high
        both -= low
        both /= np.where(constant, 1, high - low)  # So that no square overflows.
        both -= both.mean(axis=0)
        variances = np.bincount(variables, np.einsum("ij,ij->j", both, both) / len(both))
        both /= np.where(constant, 1, np.sqrt(variances[variables]))
    return np.split(both, np.cumsum([len(side) for side in sides])[:-1])


def column_shares(x: np.ndarray, y: np.ndarray, squared: bool = True) -> np.ndarray:
    """Estimate each column's share of the distance between a random left and right row.

    >>> column_shares(np.array([[0, 0]]), np.array([[1, 3]]))
    array([0.1, 0.9])
    """
    x, y = (side[:: side.size // _SAMPLE_VALUES + 1].astype(np.float64) for side in (x, y))
    with np.errstate(all="ignore"):
        spread = x.var(axis=0) + y.var(axis=0) + (x.mean(axis=0) - y.mean(axis=0)) ** 2
        spread = spread if squared else np.sqrt(spread)
        return np.nan_to_num(spread / spread.sum())
