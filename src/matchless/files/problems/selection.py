"""Which columns of a table the user means, and which are safe to take without being told."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from matchless.files.arrays import ArrayTable, Source
from matchless.files.tables import Table, name_key
from matchless.files.tables.layout import looks_like_id
from matchless.runtime.errors import InputError

Pair = tuple[int, int]


def column_pair(left: Source, right: Source, name: str) -> Pair:
    """Return where a column is in each source. ``a=b`` is ``a`` on the left, ``b`` on the right."""
    mine, equals, theirs = name.partition("=")
    if name in left or not equals:
        mine = theirs = name
    return left.position(mine.strip()), right.position(theirs.strip())


def expand(source: Source, lists: Iterable[str]) -> list[str]:
    """Return the names in comma-separated ``lists``, with ``*`` standing for any characters."""
    names = []
    for listed in lists:
        for name in [listed] if listed in source else filter(None, re.split(r"\s*,\s*", listed)):
            if "*" not in name or name in source:
                names.append(name)
                continue
            pattern = re.sub(r"[?\[]", r"[\g<0>]", name_key(name))
            found = [
                other if source.has_header else str(j + 1)
                for j, other in enumerate(source.names)
                if fnmatchcase(name_key(other), pattern)
            ]
            if not found:
                raise InputError(f"{source.path} has no column like {name!r}.")
            names += found
    return names


def is_label(table: Table, position: int) -> bool:
    """Return whether a column names or describes its rows, rather than measuring them."""
    return (
        (position == 0 and table.has_row_labels)
        or (table.has_header and looks_like_id(table.names[position]))
        or not table.is_numeric(position)
    )


def refuse_likely_id(table: Table, position: int) -> None:
    """Stop at a column of numbers that looks like an id, though its name does not say so."""
    if name_key(table.names[position]) in ("x", "y", "z") or len(table.names) == 1:
        return
    whole = table.integers([position])
    if whole is None or len(np.unique(whole)) < len(whole):
        return
    counts = len(table) >= (3 if table.has_header else 5) and (np.diff(whole.ravel()) == 1).all()
    padded = any(re.match(r"0\d", cell) for cell in table.text(position))
    leads = position == 0 and table.has_header and len(table) >= 20
    if counts or padded or leads:
        raise InputError(
            f"{table.path}: {table.names[position]!r} looks like an id, with a different whole "
            "number in each row. Name it with --id, or list what to compare with --columns."
        )


def _measures(source: Source, reserved: set[int], notes: list[str]) -> list[int]:
    free = [j for j in range(len(source.names)) if j not in reserved]
    if isinstance(source, ArrayTable):
        return free
    labels = {j for j in free if is_label(source, j)}
    if labels:
        listed = ", ".join(source.names[j] for j in sorted(labels))
        notes.append(f"{source.path}: left out of the distance, as text or ids: {listed}.")
    measures = [j for j in free if j not in labels]
    for position in measures if source.has_header else measures[:1]:
        refuse_likely_id(source, position)
    if not measures:
        raise InputError(f"{source.path} has no column of numbers to compare.")
    return measures


def default_columns(
    left: Source, right: Source, reserved: tuple[set[int], set[int]], notes: list[str]
) -> Sequence[Pair]:
    """Pair the sources' columns of numbers: by name where both have names, or else in order."""
    if left is right:
        return [(j, j) for j in _measures(left, reserved[0] | reserved[1], notes)]
    mine, theirs = _measures(left, reserved[0], notes), _measures(right, reserved[1], notes)
    if not (left.has_header and right.has_header):
        if len(mine) != len(theirs):
            raise InputError(
                f"{left.path} has {len(mine):,} columns of numbers, but {right.path} has "
                f"{len(theirs):,}. List what to compare with --columns."
            )
        return list(zip(mine, theirs, strict=True))
    for source, positions, other in [(left, mine, right), (right, theirs, left)]:
        for name in (source.names[j] for j in positions):
            if name not in other:
                raise InputError(
                    f"{source.path} has the column {name!r}, but {other.path} has not. "
                    "List what to compare with --columns."
                )
    # A column with numbers on one side only is compared too, so that its bad cells are reported.
    names = [left.names[j] for j in mine] + [right.names[j] for j in theirs]
    pairs = dict.fromkeys(column_pair(left, right, name) for name in names)
    return [(i, j) for i, j in pairs if i not in reserved[0] and j not in reserved[1]]
