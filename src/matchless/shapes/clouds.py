"""Checking, sampling and measuring clouds of points."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from matchless.assignment.api import assign
from matchless.runtime.checks import finite_array, real_array
from matchless.runtime.errors import InputError, Option
from matchless.runtime.kernel import kernel
from matchless.runtime.types import Array


def cloud(
    points: Array, name: str, dimensions: int | None = None, *, holes: bool = False
) -> np.ndarray:
    """Return ``points`` as float64 rows, which must be finite unless ``holes`` are allowed."""
    rows = (real_array if holes else finite_array)(points, name, 2).astype(np.float64, copy=False)
    if rows.size == 0:
        raise InputError(f"{name} has no points: its shape is {rows.shape}.")
    if dimensions not in (None, rows.shape[1]):
        raise InputError(f"{name} must have {dimensions} coordinates, but has {rows.shape[1]}.")
    return rows


def holes_in(points: np.ndarray) -> np.ndarray:
    """Return which rows a scanner left empty: as NaN or infinity, or as a repeated origin.

    >>> holes_in(np.array([[0, 0], [1, 2], [np.nan, 2], [0, 0]])).tolist()
    [True, False, True, True]
    """
    sizes = abs(points) @ np.full(points.shape[1], 1 / points.shape[1])
    missing, at_origin = ~np.isfinite(sizes), sizes == 0
    return missing | at_origin if at_origin.sum() > 1 else missing


def vertex_indices(value: Array, name: str, count: int) -> np.ndarray:
    """Return ``value`` as indices into ``count`` vertices."""
    indices = real_array(value, name)
    if indices.size and (indices.dtype.kind == "f" or indices.min() < 0 or indices.max() >= count):
        raise InputError(f"{name} must hold whole vertex indices from 0 to {count - 1}.")
    return indices.astype(np.int64)


def check_room(sources: int, targets: int) -> None:
    """Refuse a one-to-one matching of more source points than there are target points."""
    if sources > targets:
        raise InputError(
            "with {option}, {sources:,} source points cannot each take a different one of "
            "{targets:,} target points; swap the two.",
            option=Option("bijective", True),
            sources=sources,
            targets=targets,
        )


def distinct_rows(rows: np.ndarray, least: float, most: int) -> list[int]:
    """Return up to ``most`` rows, by index, that differ from all earlier ones that are returned.

    Two rows differ if the mean square of their difference is above ``least``.
    """
    kept: list[int] = []
    left = np.arange(len(rows))
    while len(left) and len(kept) < most:
        kept.append(first := int(left[0]))
        left = left[np.square(rows[left] - rows[first]).mean(1) > least]
    return kept


def first_copies(points: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first row that equals it."""
    rows = np.ascontiguousarray(points + 0.0)  # The sum turns -0.0 into 0.0.
    # Most clouds repeat no point, which sorting a hash of each row shows ten times as fast.
    factors = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1
    if np.diff(np.sort(rows.view(np.uint64) @ factors)).all():
        return np.arange(len(rows))
    as_bytes = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, first, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    return first[kinds]


def centre(points: np.ndarray) -> np.ndarray:
    """Return the mean row. On narrow rows, a product is ten times as fast as ``mean``."""
    return np.ones(len(points)) @ points / len(points)


def radius(points: np.ndarray, name: str) -> float:
    """Return the root mean square distance of the points from their centre."""
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = points - centre(points)
        size = float(np.sqrt(np.vdot(offsets, offsets) / len(points)))
    if not np.isfinite(size):
        raise InputError(f"the coordinates of {name} are too large to square; scale them down.")
    return size


def subset(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Return up to ``count`` of the points, at random."""
    if len(points) <= count:
        return points
    return points.take(random.choice(len(points), count, replace=False), 0)


def search_tree(points: np.ndarray) -> KDTree:
    """Return a k-d tree. Splitting at midpoints builds it twice as fast as at medians."""
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def matched_candidates(
    costs: np.ndarray, cols: np.ndarray, limit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the exact partial matching among listed candidates.

    Row ``i`` may take ``cols[i, j]`` at ``costs[i, j]``, or stay unmatched at ``limit``.
    """
    near = costs < limit
    in_play, cols = np.unique(cols[near], return_inverse=True)
    starts, shape = np.append(0, near.sum(1).cumsum()), (len(costs), len(in_play))
    listed = sparse.csr_array((costs[near], cols, starts), shape)
    pairs = assign(listed, unmatched_cost=limit, threads=1, progress=False)
    return pairs.rows, in_play[pairs.cols]


def farthest_first(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to ``count`` rows that each lie farthest from all before, and those distances.

    The first is the row farthest from the centre.

    >>> farthest_first(np.array([[0.0], [1.0], [4.0], [10.0]]), 3)[0].tolist()
    [3, 0, 2]
    """
    count = min(count, len(points))
    chosen, squares = np.empty(count, np.int64), np.empty(count)
    columns = np.ascontiguousarray((points - points.mean(0)).T)
    _sample_farthest(columns, np.square(columns).sum(0), np.empty(len(points)), chosen, squares)
    return chosen, np.sqrt(squares)


@kernel
def _sample_farthest(
    columns: np.ndarray,
    nearest: np.ndarray,
    scratch: np.ndarray,
    chosen: np.ndarray,
    squares: np.ndarray,
) -> None:
    for taken in range(len(chosen)):
        farthest = 0
        for i in range(len(nearest)):
            scratch[i] = 0.0
            if nearest[i] > nearest[farthest]:
                farthest = i
        chosen[taken], squares[taken] = farthest, nearest[farthest]
        for axis in range(len(columns)):
            for i in range(len(nearest)):
                scratch[i] += (columns[axis, i] - columns[axis, farthest]) ** 2
        for i in range(len(nearest)):
            nearest[i] = min(nearest[i], scratch[i]) if taken else scratch[i]


def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the inner product of each row of ``first`` with the same row of ``second``."""
    return np.einsum("...i,...i->...", first, second)
