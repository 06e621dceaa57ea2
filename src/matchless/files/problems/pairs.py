"""The file of pairs: a left id, a right id and a cost on each line."""

import numpy as np

from matchless.assignment.result import Matching
from matchless.files.output import unescape, write_table
from matchless.files.problems.sides import Side, label_key
from matchless.files.tables import Table, read_table
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath


def write_pairs(
    result: Matching,
    left: Side,
    right: Side,
    path: FilePath | None = None,
    unmatched: bool = False,
) -> None:
    """Write the pairs, and after them, if asked, each ``unmatched`` member with empty cells."""
    columns = {"left": left.ids[result.rows], "right": right.ids[result.cols], "cost": result.costs}
    if unmatched:
        rows, cols = left.ids[result.unmatched_rows], right.ids[result.unmatched_cols]
        no_rows, no_cols = np.full(len(rows), None), np.full(len(cols), None)
        extra = {"left": (rows, no_cols), "right": (no_rows, cols), "cost": (no_rows, no_cols)}
        columns = {name: np.concatenate([columns[name], *extra[name]]) for name in columns}
    write_table(columns, path)


def _finder(side: Side) -> dict[str, int]:
    return {str(name): member for member, name in enumerate(side.ids.tolist())}


def _members(
    table: Table, position: int, names: list[str], rows: list[int], index: dict[str, int]
) -> np.ndarray:
    # Only text files hold the apostrophe that keeps an id from being run as a formula.
    spellings = (unescape, str, label_key) if table.is_text else (str, unescape, label_key)
    members = np.empty(len(rows), np.int64)
    for k, row in enumerate(rows):
        for spelling in spellings:
            if (member := index.get(spelling(names[row]))) is not None:
                members[k] = member
                break
        else:
            example = f", whose ids are like {next(iter(index))!r}" if index else ""
            raise InputError(
                f"{table.place(row, position)}: {names[row]!r} is not in the problem{example}."
            )
    return members


def read_pairs(path: FilePath, left: Side, right: Side) -> tuple[np.ndarray, np.ndarray]:
    """Return the members that a table pairs, in its columns ``left`` and ``right`` or first two.

    A row with one empty id is an unmatched member, and makes no pair.
    """
    indexes = _finder(left), _finder(right)
    table = read_table(path, header=True, allow_empty=True)
    positions = [0, 1]
    if "left" in table and "right" in table:
        positions = [table.position("left"), table.position("right")]
    elif len(table.names) < 2:
        raise InputError(f"{path} needs two columns, the left and the right id of each pair.")
    elif any(label_key(unescape(table.names[k])) in indexes[k] for k in positions):
        table = read_table(path, header=False)
    names = [table.text(position, allow_empty=True) for position in positions]
    rows = [row for row, pair in enumerate(zip(*names, strict=True)) if all(pair)]
    mine, theirs = (_members(table, positions[k], names[k], rows, indexes[k]) for k in (0, 1))
    return mine, theirs
