"""The links that the user knows already."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from matchless.frames import Column, Table, Tabular, as_column, as_table, encode_labels, is_table
from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import Array

Known: TypeAlias = Array | Sequence[tuple[int, int]] | tuple[Array, Array] | Tabular
"""Pairs of positions, ``(rows, cols)``, or a table like that of ``Links.to_frame``."""


def _by_label(labels: Column, register: Table) -> np.ndarray:
    """Return the records that ``labels`` name: by a pandas index, or else by position."""
    index = np.arange(len(register)) if register.index is None else register.index
    (have, want), names, _ = encode_labels(as_column(index, "index"), labels)
    counts = np.bincount(have[have >= 0], minlength=len(names) + 1)[want]
    if len(bad := np.flatnonzero(counts != 1)):
        how = "position" if register.index is None else "label in the index"
        raise InputError(
            f"{labels.place(bad[0])}: {labels.cell(bad[0])!r} is the {how} of "
            f"{counts[bad[0]] or 'no'} records of {register.label}."
        )
    records = np.empty(len(names) + 1, np.int64)
    records[have] = np.arange(len(have))
    return records[want]


def _positions(known: Known, left: Table, right: Table) -> np.ndarray:
    if is_table(known):
        table = as_table(known, "known")
        is_named = table.width != 2 or ("left" in table and "right" in table)
        mine, theirs = (table["left"], table["right"]) if is_named else (table[0], table[1])
        return np.column_stack([_by_label(mine, left), _by_label(theirs, right)])
    pairs = finite_array(list(known) if isinstance(known, set | zip) else known, "known")
    if isinstance(known, tuple) and len(known) == 2 and not isinstance(known[0], tuple):
        pairs = pairs.T
    if pairs.size and (pairs.shape[-1:] != (2,) or pairs.ndim > 2 or (pairs % 1).any()):
        raise InputError(
            "{known} must hold a left and a right position a link, but is {shape} of {kind}.",
            known=Option("known"),
            shape=pairs.shape,
            kind=pairs.dtype,
        )
    return pairs.astype(np.int64).reshape(-1, 2)


def read_known(known: Known | None, left: Table, right: Table) -> np.ndarray:
    """Return the distinct ``known`` links as positions, of shape ``(links, 2)``."""
    pairs = np.unique(_positions([] if known is None else known, left, right), axis=0)
    for ends, table in zip(pairs.T, (left, right), strict=True):
        if len(outside := ends[(ends < 0) | (ends >= len(table))]):
            raise InputError(
                "{known} has the position {position}, but {table} has {count:,} records.",
                known=Option("known"),
                position=outside[0],
                table=table.label,
                count=len(table),
            )
        if len(twice := np.flatnonzero(np.bincount(ends) > 1)):
            raise InputError(
                "{known} gives {place} more than one link, but links are one-to-one.",
                known=Option("known"),
                place=table.place(twice[0]),
            )
    return pairs
