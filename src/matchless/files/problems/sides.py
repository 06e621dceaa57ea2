"""One side of a problem as its file knows it: ids, lines, and a value for each member."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from matchless.files.arrays import Source, read_array_or_bytes
from matchless.files.tables.cells import PADDING
from matchless.files.tables.layout import looks_numeric
from matchless.files.text import decode, split_member
from matchless.runtime.errors import InputError


def label_key(label: str) -> str:
    """Return what two spellings of one label have in common.

    >>> label_key("2.0") == label_key("2")
    True
    """
    return re.sub(r"^([+-]?\d+)[.,]00?$", r"\1", unicodedata.normalize("NFC", label))


def encode_labels(labels: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return a code for each label, and the label of each code, in order of first appearance."""
    keys: dict[str, int] = {}
    codes = {label: keys.setdefault(label_key(label), len(keys)) for label in dict.fromkeys(labels)}
    return np.fromiter(map(codes.__getitem__, labels), np.int64, len(labels)), list(keys)


def _read_list(path: str, length: int) -> list[str]:
    found = read_array_or_bytes(path)
    if isinstance(found, bytes):
        lines = (line.strip(PADDING + '"') for line in decode(found, path).split("\n"))
        values = [line for line in lines if line]
        if len(values) == length + 1 and values.count(values[0]) == 1:
            values = values if looks_numeric(values[0]) else values[1:]  # A header.
    elif isinstance(found, np.ndarray) and found.size == length:
        values = [str(value) for value in found.ravel().tolist()]
    else:
        raise InputError(f"{path} must hold {length:,} values, but its shape is {found.shape}.")
    if len(values) != length:
        raise InputError(f"{path} must hold {length:,} values, one a line, not {len(values):,}.")
    return values


@dataclass(frozen=True)
class Side:
    """The left or the right members of a problem.

    Attributes:
        ids: What each member is called in the output: text, or its index in the file from 0.
        source: The table in which each member is a row, if there is one.
        rows: The row of ``source`` for each member.
    """

    ids: np.ndarray
    source: Source | None = None
    rows: np.ndarray | None = None

    @classmethod
    def of_rows(cls, source: Source, id_column: str | int | None, rows: np.ndarray | None) -> Self:
        """Return some ``rows`` of ``source``, or all, named by a column of distinct ids."""
        rows = np.arange(len(source)) if rows is None else rows
        side = cls(rows, source, rows)
        if id_column is None:
            return side
        ids = side.text(id_column)
        if len(set(ids)) < len(ids):
            first: dict[str, int] = {}
            again = next(i for i, name in enumerate(ids) if first.setdefault(name, i) != i)
            raise InputError(
                f"{source.place(rows[again], id_column)}: the id {ids[again]!r} was used at "
                f"{side.place(first[ids[again]])}. Pairs need ids that differ."
            )
        return cls(np.array(ids, object), source, rows)

    def __len__(self) -> int:
        return len(self.ids)

    def place(self, member: int) -> str:
        """Return the file and line of a member, or its id where it has no line."""
        if self.source is None or self.rows is None:
            return self.describe([member])
        return self.source.place(self.rows[member])

    def describe(self, members: Sequence[int] | np.ndarray, shown: int = 8) -> str:
        """Return a short list of the ids of ``members``."""
        listed = ", ".join(repr(name) for name in self.ids[members[:shown]].tolist())
        return listed + (f" and {len(members) - shown:,} more" if len(members) > shown else "")

    def take(self, values: np.ndarray) -> np.ndarray:
        """Return this side's share of ``values``, which has a row for each row of the source."""
        return values if len(self) == values.shape[0] else values[self.rows]

    def text(self, column: str | int) -> list[str]:
        """Return each member's value in a column of the source."""
        assert self.source is not None
        assert self.rows is not None
        values = self.take(np.array(self.source.text(column, allow_empty=True), object)).tolist()
        if "" in values:
            raise InputError(f"{self.source.place(self.rows[values.index('')], column)}: no value.")
        return values

    def values(self, column_or_file: str) -> list[str]:
        """Return each member's value, from a column of the source or a file with one a line."""
        is_column = self.source is not None and (
            column_or_file in self.source or not split_member(column_or_file)[0].exists()
        )
        return self.text(column_or_file) if is_column else _read_list(column_or_file, len(self))

    def capacities(self, given: str) -> int | np.ndarray:
        """Return the most partners for each member: one number, a column or a file."""
        if looks_numeric(given):
            if not re.fullmatch("[0-9]{1,18}", given):
                raise InputError(f"a capacity must be a whole number, 0 or more, not {given}.")
            return int(given)
        codes, labels = encode_labels(self.values(given))
        for code, label in enumerate(labels):
            if not re.fullmatch("[0-9]{1,18}", label):
                raise InputError(
                    f"{given} gives the capacity {label!r} to "
                    f"{self.place(int(np.argmax(codes == code)))}; it must be a whole number."
                )
        return np.array(list(map(int, labels)), np.int64)[codes]


def group_codes(
    left: Sequence[Sequence[str]], right: Sequence[Sequence[str]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return codes that are equal where members agree in every one of several lists of labels."""
    joint = np.zeros(len(left[0]) + len(right[0]), np.int64)
    for mine, theirs in zip(left, right, strict=True):
        codes, labels = encode_labels([*mine, *theirs])
        joint = np.unique(joint * len(labels) + codes, return_inverse=True)[1]
    return joint[: len(left[0])], joint[len(left[0]) :]
