"""A result's pairs and balance, beside the tables that the caller gave."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from matchless.frames.members import labelled_matrix
from matchless.frames.native import Frame, Tabular, as_table, is_frame, pairs_frame, to_frame
from matchless.frames.selection import Names
from matchless.frames.sides import vector_sides
from matchless.runtime.errors import InputError


def result_frame(
    x: Tabular,
    y: Tabular | None,
    shape: tuple[int, int],
    rows: np.ndarray,
    cols: np.ndarray,
    values: Mapping[str, np.ndarray],
) -> Frame:
    """Return the pairs of a problem of ``shape`` between two sides, or in the matrix ``x``."""
    if y is None:
        matrix = labelled_matrix(x, "cost", "skip")
        given = np.shape(matrix.values)
    else:
        left, right = as_table(x, "x"), as_table(y, "y")
        given = len(left), len(right)
    if given != shape:
        raise InputError(f"the result is for a problem of shape {shape}, not {given}.")
    if y is not None:
        return pairs_frame(left, right, rows, cols, values)
    ends = {
        name: members if labels is None else labels[members]
        for name, labels, members in (("left", matrix.rows, rows), ("right", matrix.cols, cols))
    }
    return to_frame({**ends, **values}, *([as_table(x)] if is_frame(x) else []))


def balance_frame(
    x: Tabular,
    y: Tabular,
    columns: Names | None,
    rows: np.ndarray,
    cols: np.ndarray,
    skipped: tuple[np.ndarray, np.ndarray],
) -> Frame:
    """Return each coordinate's standardized mean difference, before and after these pairs.

    Members that were ``skipped``, or that lack one of these ``columns``, count in neither.
    """
    left, right = as_table(x, "x"), as_table(y, "y")
    sides = vector_sides(left, right, "sqeuclidean", columns=columns, missing="skip")
    mine, theirs = map(np.union1d, sides.skipped, skipped)
    before, after = replace(sides, skipped=(mine, theirs)).balance(rows, cols)
    names = sides.coordinates.names if sides.coordinates else np.arange(len(before.difference))
    table = {"column": names, "before": before.difference, "after": after.difference}
    return to_frame(table, left, right)
