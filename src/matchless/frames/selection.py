"""Which columns of two tables the user means."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import numpy as np

from matchless.frames.labels import encode_labels
from matchless.frames.spellings import name_key, name_words, names_an_id
from matchless.frames.table import Table, listed
from matchless.runtime.errors import InputError, Option

Pair: TypeAlias = tuple[int, int]
"""The position of one variable in the left and in the right table."""

Name: TypeAlias = str | int | Pair
"""A column's name or position. ``"a=b"`` is ``a`` on the left and ``b`` on the right."""

Names: TypeAlias = str | Sequence[Name]
"""Several columns. A string may list some between commas, and ``*`` stands for any characters."""

_LATITUDE_WORDS = {"lat", "latitude"}
_WEIGHT_NAMES = {"weight", "weights", "mass", "supply", "demand", "capacity"}
_LONGITUDE_WORDS = {"lon", "lng", "long", "longitude"}


def column_pair(left: Table, right: Table, name: Name) -> Pair:
    """Return where a column is in each table."""
    if isinstance(name, tuple) and name not in left:
        return name
    if isinstance(name, int | np.integer) and name not in left:
        position = left.position(name)  # The same variable may stand elsewhere on the right.
        by_name = left.has_header and right.has_header and left.names[position] in right
        return position, right.position(left.names[position] if by_name else name)
    mine, equals, theirs = str(name).partition("=")
    for named, bare in () if name in left and name in right else ((left, right), (right, left)):
        # Beside a table of the same width, an array's columns go by that table's names.
        if named.has_header and not bare.has_header and named.width == bare.width and name in named:
            return (named.position(str(name)),) * 2
    if name in left or not equals:
        mine = theirs = str(name)
    return left.position(mine.strip()), right.position(theirs.strip())


def expand(table: Table, names: Names | None) -> list[Name]:
    """Return ``names`` one by one, with lists taken apart and patterns filled in."""
    found: list[Name] = []
    for given in [names] if isinstance(names, str | int) else () if names is None else names:
        if not isinstance(given, str) or given in table:
            found.append(given)
            continue
        for name in filter(None, re.split(r"\s*,\s*", given)):
            if "*" not in name or name in table:
                found.append(name)
                continue
            pattern = re.sub(r"[?\[]", r"[\g<0>]", name_key(name))
            fitting = [
                other if other in table else str(j + 1)
                for j, other in enumerate(table.names)
                if fnmatchcase(name_key(other), pattern)
            ]
            if not fitting:
                raise InputError(f"{table.label} has no column like {name!r}.")
            found += fitting
    return found


def column_pairs(left: Table, right: Table, names: Names | None) -> list[Pair]:
    """Return where each of ``names`` is in each table, without repeats."""
    return list(dict.fromkeys(column_pair(left, right, name) for name in expand(left, names)))


def positions_in_either(left: Table, right: Table, names: Names | None) -> list[set[int]]:
    """Return the positions of ``names`` in each table. One table is enough to have each."""
    positions: list[set[int]] = [set(), set()]
    for given in [names] if isinstance(names, str) else () if names is None else names:
        is_list = isinstance(given, str) and given not in left and given not in right
        for name in filter(None, re.split(r"\s*,\s*", given)) if is_list else [given]:  # type: ignore
            errors = []
            for table, found in zip((left, right), positions, strict=True):
                try:
                    found.update(i for i, _ in column_pairs(table, table, [name]))
                except InputError as error:
                    errors.append(error)
            if len(errors) == 2:
                raise errors[0]
    return positions


def paired_columns(left: Table, right: Table, mine: list[int], theirs: list[int]) -> list[Pair]:
    """Pair some columns of each table: by name where both have names, and otherwise in order."""
    keys = [{name_key(t.names[j]) for j in some} for t, some in ((left, mine), (right, theirs))]
    if (
        keys[0] == keys[1]
        and all(left.names[j] in right for j in mine)
        and (left.has_header or left.native is not None)
    ):
        if left.names == right.names and mine == theirs:
            return [(j, j) for j in mine]
        return [(left.position(left.names[j]), right.position(left.names[j])) for j in mine]
    if left.has_header and right.has_header:
        only = [
            f"only {table.label} has {listed(names)}"
            for table, some, others in ((left, mine, keys[1]), (right, theirs, keys[0]))
            if (names := [table.names[j] for j in some if name_key(table.names[j]) not in others])
        ]
        cause = f"the columns disagree: {', and '.join(only)}"
    elif len(mine) == len(theirs):
        return list(zip(mine, theirs, strict=True))
    else:
        cause = f"{left.label} has {len(mine):,} columns, but {right.label} has {len(theirs):,}"
    raise InputError(
        "{cause}. List what to compare with {columns}.", cause=cause, columns=Option("columns")
    )


def likely_id(table: Table, position: int, evidence: str) -> InputError:
    """Return the error for a column that was not asked for by name, and may be an id."""
    return InputError(
        "{table}: {name!r} looks like an id, {evidence}. Leave it out with {exclude}, or list "
        "what to compare with {columns}.",
        table=table.label,
        name=table.names[position],
        evidence=evidence,
        exclude=Option("exclude", [table.names[position]]),
        columns=Option("columns"),
    )


def other_columns(left: Table, right: Table, taken: Sequence[Collection[int]]) -> list[Pair]:
    """Pair all columns but those ``taken`` in each table, and stop at one that looks like an id."""
    mine, theirs = (
        [j for j in range(table.width) if j not in some]
        for table, some in zip((left, right), taken, strict=True)
    )
    pairs = paired_columns(left, right, mine, theirs)
    for i, j in pairs:
        if left.has_header and names_an_id(left.names[i]):
            raise likely_id(left, i, "by its name")
        if left[i].kind == right[j].kind == "text":
            count = len(encode_labels(left[i], right[j]).names)
            # A few labels may well all differ; of many, that is no accident.
            if count == len(left) + len(right) > 2 or count >= max(len(left), len(right), 20):
                raise likely_id(left, i, "with a different text in each row")
    return pairs


def coordinate_pairs(
    left: Table,
    right: Table,
    columns: Names | None,
    exclude: Names | None,
    taken: Sequence[set[int]],
    for_function: bool = False,
) -> list[Pair] | None:
    """Return ``columns``, or else all that are not ``taken``, less those in ``exclude``.

    A function of the user's may look things up by any column, even an id. If the tables share no
    name, it gets each as it is, and the result is ``None``.
    """
    excluded = positions_in_either(left, right, exclude)
    if columns is not None:
        pairs = column_pairs(left, right, columns)
        pairs = [(i, j) for i, j in pairs if i not in excluded[0] and j not in excluded[1]]
    elif not for_function:
        pairs = other_columns(left, right, [taken[k] | excluded[k] for k in (0, 1)])
    elif any(name in right for name in left.names):
        mine, theirs = (
            sorted({*range(t.width)} - excluded[k]) for k, t in enumerate((left, right))
        )
        pairs = paired_columns(left, right, mine, theirs)
    else:
        return None
    if not pairs:
        raise InputError(
            "there is no column to compare; list some with {option}.", option=Option("columns")
        )
    return pairs


def refuse_unclaimed_weights(coordinates: Iterable[str]) -> None:
    """Stop transport without weights at a default coordinate that is named like weights."""
    for name in coordinates:
        if name_key(name) in _WEIGHT_NAMES:
            raise InputError(
                "{name!r} could be the weights or a coordinate. Name the weights with {a} and {b}, "
                "or the coordinates with {columns}.",
                name=name,
                a=Option("a"),
                b=Option("b"),
                columns=Option("columns"),
            )


def latitude_longitude(names: Iterable[str]) -> Pair | None:
    """Return the positions of the latitude and the longitude, if ``names`` has one of each.

    >>> latitude_longitude(["pickup_lng", "Latitude"]), latitude_longitude(["lat", "width"])
    ((1, 0), None)
    """
    words = list(map(name_words, names))
    north, east = (
        [j for j, some in enumerate(words) if some & wanted]
        for wanted in (_LATITUDE_WORDS, _LONGITUDE_WORDS)
    )
    return (north[0], east[0]) if len(north) == len(east) == 1 and north != east else None


def on_the_globe(
    pairs: list[Pair], names: list[str], metric: object, standardize: bool
) -> tuple[list[Pair], object]:
    """Return the coordinates and their metric. Places get ``"haversine"``, and latitude first."""
    found = latitude_longitude(names)
    if found is None or metric not in (None, "haversine"):
        return pairs, metric
    if len(pairs) == 2 and not standardize:
        return [pairs[k] for k in found], "haversine"
    if metric is None and not (standardize and len(pairs) > 2):
        raise InputError(
            "{north!r} and {east!r} are degrees, which do not measure distance as a plane does. "
            "For kilometres, use {only} and no {standardize}; otherwise name a metric, as in "
            "{plane}.",
            north=names[found[0]],
            east=names[found[1]],
            only=Option("columns", [names[k] for k in found]),
            standardize=Option("standardize"),
            plane=Option("metric", "sqeuclidean"),
        )
    return pairs, metric
