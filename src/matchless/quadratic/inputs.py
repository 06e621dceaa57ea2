"""Checking the matrices and placements of a problem, and scoring a layout exactly."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from matchless.frames.members import labelled_matrix
from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import Array, Matrix

MAX_DENSE_SIZE = 10_000  # One float64 matrix of this side takes 800 MB, and a search holds several.
MAX_GRAPH_SIZE = 100_000  # The first steps on two graphs take time, but no memory, for every pair.
_LARGEST_VALUE = 1e140  # A sum of products of two such values is still finite.

Placements = Mapping[int, int] | Sequence[tuple[int, int]] | np.ndarray


class Matrices(NamedTuple):
    """The matrices of a problem in the caller's types, each of them a NumPy or a CSR array."""

    flow: np.ndarray | sparse.csr_array
    distance: np.ndarray | sparse.csr_array
    linear: np.ndarray | None

    @classmethod
    def check(cls, flow: Matrix, distance: Matrix, linear: Matrix | None) -> Self:
        """Return the matrices lined up by label, if their shapes fit and all values are finite."""
        flows = labelled_matrix(flow, "flow").square("flow")
        distances = labelled_matrix(distance, "distance").square("distance")
        labelled = labelled_matrix(linear, "linear")
        linear = labelled.in_order(flows.rows, distances.rows, "linear", "flow and distance")
        squares = _matrix(flows.values, "flow"), _matrix(distances.values, "distance")
        for name, matrix in zip(("flow", "distance"), squares, strict=True):
            if matrix.shape[0] != matrix.shape[1]:
                raise InputError(f"{name} must be square, but its shape is {matrix.shape}.")
        n, m = (matrix.shape[0] for matrix in squares)
        if n > m:
            raise InputError(f"flow has {n} items, but distance has only {m} places for them.")
        costs = None if linear is None else dense(_matrix(linear, "linear"), "linear")
        if costs is not None and costs.shape != (n, m):
            raise InputError(
                "{option} must have shape {wanted}, but its shape is {found}.",
                option=Option("linear"),
                wanted=(n, m),
                found=costs.shape,
            )
        return cls(*squares, costs)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of items and of places."""
        return self.flow.shape[0], self.distance.shape[0]

    @property
    def integers(self) -> bool:
        """Whether every matrix has an integer or a boolean type."""
        return all(matrix.dtype.kind != "f" for matrix in self if matrix is not None)

    def magnitude(self) -> float:
        """Return a number that no sum of terms of the objective can exceed in size."""
        flows = np.abs(values(self.flow), dtype=float).sum()
        placed = 0 if self.linear is None else len(self.linear) * _largest(self.linear)
        return float(flows * _largest(self.distance) + placed)

    def total(self, order: np.ndarray) -> float:
        """Return the objective of a layout: an exact ``int`` if the matrices hold integers."""
        if sparse.issparse(self.flow) or sparse.issparse(self.distance):
            pairs = sparse.coo_array(self.flow)
            rows, cols = (order[ends] for ends in pairs.coords)
            flows, distances = pairs.data, self.distance[rows, cols] if pairs.nnz else pairs.data
        else:
            flows, distances = self.flow, self.distance[np.ix_(order, order)]
        placed = np.zeros(0) if self.linear is None else self.linear[np.arange(len(order)), order]
        if not self.integers:
            return float(np.multiply(flows, distances, dtype=float).sum() + placed.sum(dtype=float))
        kind = np.int64 if self.magnitude() < 2**62 else object
        rows = zip(np.atleast_2d(flows), np.atleast_2d(distances), strict=True)
        return sum(int(a.astype(kind) @ b.astype(kind)) for a, b in rows) + sum(placed.tolist())


def values(matrix: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Return the stored entries of ``matrix``."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def dense(matrix: np.ndarray | sparse.csr_array, name: str) -> np.ndarray:
    """Return ``matrix`` as a NumPy array, unless it is too large for that."""
    if max(matrix.shape) > MAX_DENSE_SIZE:
        raise InputError(
            "{name} has shape {shape}, but the limit is {limit:,} a side. Only sparse graphs "
            "without negative weights may be larger, with {maximize} and no {linear}.",
            name=name,
            shape=matrix.shape,
            limit=MAX_DENSE_SIZE,
            maximize=Option("maximize", True),
            linear=Option("linear"),
        )
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _largest(matrix: np.ndarray | sparse.csr_array) -> float:
    return max(float(values(matrix).max(initial=0)), -float(values(matrix).min(initial=0)))


def _matrix(value: Matrix, name: str) -> np.ndarray | sparse.csr_array:
    shape = getattr(value, "shape", ())
    if max(shape, default=0) > MAX_GRAPH_SIZE:
        raise InputError(f"{name} has shape {shape}, but the limit is {MAX_GRAPH_SIZE:,} a side.")
    if sparse.issparse(value) and len(shape) == 2:
        matrix = sparse.csr_array(value, copy=True)
        matrix.sum_duplicates()
        finite_array(matrix.data, f"{name}.data")
    else:
        matrix = finite_array(value, name, 2)
    if _largest(matrix) > _LARGEST_VALUE:
        raise InputError(f"{name} holds values beyond {_LARGEST_VALUE:g}; scale it down.")
    return matrix


def placements(pairs: Placements | None, name: str, n: int, m: int) -> np.ndarray:
    """Return the place of each item that ``pairs`` names, and -1 for the others."""
    place_of, option = np.full(n, -1, dtype=np.int64), Option(name)
    if pairs is None or len(pairs) == 0:
        return place_of
    table = finite_array(list(pairs.items()) if isinstance(pairs, Mapping) else pairs, name, 2)
    if table.shape[1] != 2 or (table != table.astype(np.int64)).any():
        raise InputError("{option} must give items and places as whole numbers.", option=option)
    items, places = table.astype(np.int64).T
    for noun, numbers, count in (("item", items, n), ("place", places, m)):
        if len(outside := numbers[(numbers < 0) | (numbers >= count)]):
            fault = f"{noun} {outside[0]}, outside 0 to {count - 1}"
        elif (uses := np.bincount(numbers)).max() > 1:
            fault = f"{noun} {uses.argmax()} more than once"
        else:
            continue
        raise InputError("{option} names {fault}.", option=option, fault=fault)
    place_of[items] = places
    return place_of


def whole_layout(value: Array, name: str, fixed: np.ndarray, m: int) -> np.ndarray:
    """Return a place for every item, if ``value`` gives one and keeps the ``fixed`` ones."""
    order, n = finite_array(value, name, 1), len(fixed)
    if len(order) != n:
        raise InputError(
            "{option} must give a place to each of {n} items, but has {count}.",
            option=Option(name),
            n=n,
            count=len(order),
        )
    order = placements(np.column_stack([np.arange(n), order]), name, n, m)
    if len(moved := np.flatnonzero((fixed >= 0) & (order != fixed))):
        raise InputError(
            "{option} moves item {item}, which is fixed.", option=Option(name), item=moved[0]
        )
    return order
