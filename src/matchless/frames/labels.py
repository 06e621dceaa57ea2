"""Labels as codes, rows with gaps, and lining things up by name."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from matchless.frames.columns import Column
from matchless.frames.spellings import label_key, name_key
from matchless.frames.table import listed
from matchless.runtime.errors import InputError, Option

Missing = Literal["error", "skip"]

_LEFT_LABELS = {"1", "t", "yes", "y", "treated", "treatment", "case", "exposed"}


class Labels(NamedTuple):
    """Some columns' labels, numbered together in the order of their first appearance.

    Attributes:
        codes: For each column, the number of each row's label, or −1 where it is missing.
        names: Each label as it was first typed.
        keys: The ``label_key`` of each label.
    """

    codes: list[np.ndarray]
    names: list[str]
    keys: list[Hashable]


def encode_labels(*columns: Column) -> Labels:
    """Number the labels of ``columns``, so that equal labels get equal codes in all of them.

    >>> from matchless.frames import as_column
    >>> labels = encode_labels(as_column([2, 1], "a"), as_column(["1.0", "NA", "x"], "b"))
    >>> [codes.tolist() for codes in labels.codes], labels.names
    ([[0, 1], [1, -1, 2]], ['2', '1', 'x'])
    """
    numbers: dict[Hashable, int] = {}
    names: list[str] = []
    sides = []
    for column in columns:
        if column.kind == "date":
            column.numbers()  # A date that can be read in two ways could equal the wrong one.
        (codes, texts), keys = column.distinct(), column.keys()
        present = np.flatnonzero(~column.missing)
        first_row = np.full(len(texts), len(column))
        np.minimum.at(first_row, codes[present], present)
        used = np.argsort(first_row)[: np.count_nonzero(first_row < len(column))].tolist()
        renumbered = np.full(len(texts), -1)
        for code in used:
            number = renumbered[code] = numbers.setdefault(keys[code], len(numbers))
            if number == len(names):
                names.append(texts[code])
        sides.append(np.where(column.missing, -1, renumbered[codes]))
    return Labels(sides, names, list(numbers))


def group_codes(variables: Iterable[Sequence[Column]]) -> list[np.ndarray]:
    """Return, for each side, codes that are equal where rows agree in every variable.

    A variable is one column for each side. A row with a missing label gets −1.
    """
    joint, gaps = np.zeros(1, np.int64), np.zeros(1, bool)
    lengths: list[int] = []
    for columns in variables:
        whole = [column.stored for column in columns]
        if all(values is not None and np.can_cast(values.dtype, np.int64) for values in whole):
            codes = np.unique(np.concatenate(whole), return_inverse=True)[1]  # type: ignore
        else:
            codes = np.concatenate(encode_labels(*columns).codes)
        gaps = gaps | (codes < 0)
        if lengths:
            codes = np.unique(joint * (codes.max(initial=0) + 2) + codes, return_inverse=True)[1]
        joint, lengths = codes, [len(column) for column in columns]
    return np.split(np.where(gaps, -1, joint), np.cumsum(lengths)[:-1])


def complete_rows(columns: Iterable[Column], length: int, missing: Missing = "error") -> np.ndarray:
    """Return whether each row has a value in all of ``columns``.

    Raises:
        InputError: At the first gap, with its column and row, unless ``missing`` is ``"skip"``.
    """
    if missing not in ("error", "skip"):
        raise InputError(
            "{option} must be 'error' or 'skip', but is {value!r}.",
            option=Option("missing"),
            value=missing,
        )
    complete = np.ones(length, bool)
    columns = [column for column in columns if column.missing.any()]
    for column in columns:
        complete &= ~column.missing
    if missing == "skip" or not columns:
        return complete
    row, others = int(complete.argmin()), length - int(complete.sum()) - 1
    column = next(column for column in columns if column.missing[row])
    message = "{gap}.{more} To leave such rows unmatched, use {skip}."
    if column.kind == "text" and column.cell(row):
        settle = "use {marks}" if column.is_from_file else "make the column categorical"
        message += f" If it is a label, {settle}."
    raise InputError(
        message,
        gap=column.gap(row),
        more=f" {others:,} more {'row has' if others == 1 else 'rows have'} gaps." * (others > 0),
        skip=Option("missing", "skip"),
        marks=Option("na_values", ""),
    )


def line_up(have: Sequence[object], want: Sequence[object], what: str, other: str) -> np.ndarray:
    """Return the position in ``have`` of each label in ``want``. Both must hold the same labels.

    Letter case is ignored where that confuses no two labels.

    Args:
        have: The labels of what is to be put in order.
        want: The labels in the order that is wanted.
        what: What has the labels ``have``, for a message.
        other: What has the labels ``want``.

    >>> line_up(["b", "A", 7], ["a", "7", "b"], "the columns", "the rows").tolist()
    [1, 2, 0]
    """
    keys = [list(map(label_key, labels)) for labels in (have, want)]
    if keys[0] == keys[1]:
        return np.arange(len(have))
    folded = [[name_key(key) if isinstance(key, str) else key for key in side] for side in keys]
    if all(len(set(side)) == len(side) for side in folded):
        keys = folded
    places = [{key: place for place, key in enumerate(side)} for side in keys]
    causes = []
    for name, labels, mine, own, theirs in zip(
        (what, other), (have, want), keys, places, places[::-1], strict=True
    ):
        if alone := [labels[k] for k, key in enumerate(mine) if key not in theirs]:
            causes.append(f"only in {name}: {listed(alone)}")
        elif twice := [labels[k] for k, key in enumerate(mine) if own[key] != k]:
            causes.append(f"more than once in {name}: {listed(twice)}")
    if causes:
        raise InputError(f"the names in {what} and in {other} disagree; {'; '.join(causes)}.")
    return np.array([places[0][key] for key in keys[1]], np.int64)


def split_rows(column: Column, left: object = None, option: str = "split") -> np.ndarray:
    """Return whether each row is on the left side. A row with a gap is on neither.

    Args:
        column: Of two labels, one of them such as 1, true, yes, treated or case.
        left: The left side's label, if it is another. All other labels are then the right side.
        option: The keyword that names the column, for a message.
    """
    (codes,), names, keys = encode_labels(column)
    if left is None:
        chosen = [code for code, key in enumerate(keys) if str(key).casefold() in _LEFT_LABELS]
    else:
        chosen = [code for code, key in enumerate(keys) if key == label_key(left)]
    if not chosen and column.kind == "category":  # Stata and SPSS have codes under their labels.
        wanted = label_key(1 if left is None else left)
        first_rows = np.unique(codes, return_index=True)[1][-len(names) :]
        chosen = [
            k for k, code in enumerate(column.floats()[first_rows]) if label_key(code) == wanted
        ]
    if len(names) < 2:
        held = f"{names[0]!r} in every row" if names else "empty"
        raise InputError(f"{column.name!r} is {held}, so it splits nothing.")
    if len(chosen) != 1 or (left is None and len(names) > 2):
        rarest = int(np.bincount(codes[codes >= 0]).argmin())
        raise InputError(
            "{place} is {value!r}, and the column's values are {values}. Say which is the left "
            "side, as in {option}.",
            place=column.place(int(np.argmax(codes == rarest))),
            value=names[rarest],
            values=listed(names, 8),
            option=Option(option, f"{column.name}={names[rarest]}"),
        )
    return codes == chosen[0]
