"""The two sets of vectors of a matching problem, out of two files or one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matchless.files.arrays import ArrayTable, Source
from matchless.files.problems.selection import column_pair, default_columns, expand
from matchless.files.problems.sides import Side, encode_labels, group_codes, label_key
from matchless.runtime.errors import InputError

_LEFT_LABELS = {"1", "true", "t", "yes", "y", "treated", "treatment", "case", "exposed"}


@dataclass(frozen=True)
class Vectors:
    """Two sets of vectors, with what their files say about them.

    Attributes:
        x: A row for each member of ``left``, dense or sparse, in the file's units.
        y: The same for ``right``.
        names: The name of each coordinate, or ``None`` where the files give none.
        calipers: The left values, right values and width of each caliper.
        groups: The group of each left and right member, if only equal groups may pair.
        notes: What was passed over, in sentences for the user.
    """

    x: Any
    y: Any
    left: Side
    right: Side
    names: list[str] | None
    calipers: list[tuple[np.ndarray, np.ndarray, float]]
    groups: tuple[np.ndarray, np.ndarray] | None
    notes: list[str]


def _split_rows(source: Source, split: str) -> tuple[int, np.ndarray]:
    """Return the column that ``split`` names, and which rows it puts on the left."""
    name, equals, wanted = (split, "", "") if split in source else split.partition("=")
    position = source.position(name)
    codes, labels = encode_labels(source.text(position))
    listed = ", ".join(map(repr, labels[:8])) + (", ..." if len(labels) > 8 else "")
    if equals:
        chosen = [code for code, label in enumerate(labels) if label == label_key(wanted)]
    else:
        chosen = [code for code, label in enumerate(labels) if label.casefold() in _LEFT_LABELS]
    if len(labels) < 2:
        raise InputError(f"{source.path}: {name!r} is {listed} in every row, so it splits nothing.")
    if len(chosen) != 1 or not (equals or len(labels) == 2):
        rarest = int(np.bincount(codes).argmin())
        raise InputError(
            f"{source.place(int(np.argmax(codes == rarest)))}: {name!r} is {labels[rarest]!r}, and "
            f"its values are {listed}. Say which is the left side, with --split {name}=VALUE."
        )
    return position, codes == chosen[0]


def _coordinates(sides: tuple[Side, Side], pairs: Sequence[tuple[int, int]]) -> list[np.ndarray]:
    arrays: dict[Any, np.ndarray] = {}
    keys = [(side.source, tuple(pair[k] for pair in pairs)) for k, side in enumerate(sides)]
    for source, positions in dict.fromkeys(keys):  # Once only, where both sides share a file.
        assert source is not None
        arrays[source, positions] = source.numbers(positions)
    return [side.take(arrays[key]) for side, key in zip(sides, keys, strict=True)]


def gather_vectors(
    first: Source,
    second: Source | None = None,
    *,
    split: str | None = None,
    columns: Sequence[str] = (),
    id_column: str | None = None,
    calipers: Sequence[tuple[str, float]] = (),
    groups: Sequence[str] = (),
    reserved: Sequence[str] = (),
) -> Vectors:
    """Take the two sides of a problem from two sources, or from one that ``split`` divides.

    Wherever a column is named, ``a=b`` means ``a`` on the left and ``b`` on the right.

    Args:
        first: The left side, or both.
        second: The right side.
        split: A column of two values such as 1 and 0, or ``column=value`` for the left side.
        columns: Comma-separated lists of the coordinates. By default, all columns of numbers.
        id_column: The column that names the rows. Without one, they are numbered from 0.
        calipers: Columns, each with the largest difference that a pair may have in it.
        groups: Comma-separated lists of the columns in which a pair must be equal.
        reserved: Further columns that are no coordinates by default, where they exist.
    """
    sources = first, first if second is None else second
    notes = [note for source in dict.fromkeys(sources) for note in source.notes]
    group_pairs = [column_pair(*sources, name) for name in expand(first, groups)]
    taken = list(group_pairs)
    rows: Sequence[np.ndarray | None] = None, None
    if split is not None:
        position, is_left = _split_rows(first, split)
        rows = np.flatnonzero(is_left), np.flatnonzero(~is_left)
        taken.append((position, position))
    ids: Sequence[int | None] = None, None
    if id_column is not None:
        taken.append(ids := column_pair(*sources, id_column))
    left, right = map(Side.of_rows, sources, ids, rows)

    names = None
    arrays = [source for source in sources if isinstance(source, ArrayTable)]
    if len(arrays) == 2 and not (columns or taken):
        x, y = (array.whole() for array in arrays)
        if x.shape[1] != y.shape[1]:
            raise InputError(
                f"{arrays[0].path} has {x.shape[1]:,} columns, "
                f"but {arrays[1].path} has {y.shape[1]:,}."
            )
    else:
        if columns:
            pairs: Sequence[tuple[int, int]] = list(
                dict.fromkeys(column_pair(*sources, name) for name in expand(first, columns))
            )
        else:
            mine, theirs = (
                {pair[k] for pair in taken} | {source.position(n) for n in reserved if n in source}
                for k, source in enumerate(sources)
            )
            pairs = default_columns(*sources, (mine, theirs), notes)
        if not pairs:
            raise InputError("there is no column to compare; list some with --columns.")
        x, y = _coordinates((left, right), pairs)
        for k in (1, 0):
            if sources[k].has_header:
                names = [sources[k].names[pair[k]] for pair in pairs]

    limits = []
    for name, width in calipers:
        mine_values, their_values = _coordinates((left, right), [column_pair(*sources, name)])
        limits.append((mine_values[:, 0], their_values[:, 0], width))
    codes = None
    if group_pairs:
        codes = group_codes(
            [left.text(i) for i, _ in group_pairs], [right.text(j) for _, j in group_pairs]
        )
    return Vectors(x, y, left, right, names, limits, codes, notes)
