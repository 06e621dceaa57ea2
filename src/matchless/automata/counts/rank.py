"""The numeric rank of a sparse matrix."""

from contextlib import nullcontext

import numpy as np
from scipy import linalg, sparse

from matchless.assignment.presolve.maximum_matching import maximum_matching
from matchless.automata.memory import reserve
from matchless.runtime.threads import serial_blas, spans

_DENSE_ENTRIES = 1500**2  # Up to this size, a singular value decomposition takes about a second.
_LEAST_PIVOT = 1e-10  # Relative to the greatest. Rounding in a large LU stays well below it.
_PEELING_ROUNDS = 200  # Each costs a pass over the matrix, and later ones remove very little.
# OpenBLAS's threaded LU has crashed the process on a matrix much wider than this.
_THREADED_SIDE = 18_000


def numeric_rank(matrix: sparse.csr_array) -> int:
    """Return the rank of ``matrix`` in float64, whatever the scales of its rows and columns."""
    rank, core = _peel(matrix)
    if not core.nnz:
        return rank
    for _ in range(6):  # Alternately rows and columns.
        core = (sparse.diags_array(1 / abs(core).max(axis=1).toarray().ravel()) @ core).T.tocsr()
    if core.shape[0] * core.shape[1] <= _DENSE_ENTRIES:
        return rank + int(np.linalg.matrix_rank(core.toarray()))
    pivots = _pivots(core)
    return rank + int((pivots > _LEAST_PIVOT * pivots.max()).sum())


def _peel(matrix: sparse.csr_array) -> tuple[int, sparse.csr_array]:
    """Eliminate with the rows and columns that have one entry, which changes no other entry."""
    rank = 0
    for _ in range(_PEELING_ROUNDS):
        before = matrix.shape
        for _ in range(2):
            degrees = np.diff(matrix.indptr)
            pivots = np.zeros(matrix.shape[1], bool)
            pivots[matrix.indices[matrix.indptr[:-1][degrees == 1]]] = True
            rank += int(pivots.sum())
            matrix = matrix[degrees > 1][:, ~pivots].T.tocsr()
        if matrix.shape == before:
            break
    filled = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0
    return rank, matrix[np.diff(matrix.indptr) > 0][:, filled]


def _fold(size: int, width: int, rng: np.random.Generator) -> sparse.csr_array:
    """Return a sparse random map from ``size`` coordinates to at most ``width``."""
    if size <= width:
        return sparse.eye_array(size, format="csr")
    parts = (rng.normal(size=8 * size), rng.integers(0, width, 8 * size), np.arange(size + 1) * 8)
    return sparse.csr_array(parts, shape=(size, width))


def _pivots(matrix: sparse.csr_array) -> np.ndarray:
    """Return the LU pivots of random mixtures of the columns: they vanish after the rank.

    This runs at the speed of a matrix product, which a singular value decomposition does not.
    """
    most = int((maximum_matching(matrix.indptr, matrix.indices, matrix.shape[1]) >= 0).sum())
    rng = np.random.default_rng(0)
    rows, cols = (_fold(side, most + most // 4 + 64, rng) for side in matrix.shape)
    task = f"the numeric rank of a block of structural rank {most:,}"
    reserve(8 * rows.shape[1] * most, task)
    mixed = np.empty((rows.shape[1], most), order="F")
    for span in spans(most, 32):
        weights = rng.normal(size=(cols.shape[1], span.stop - span.start))
        mixed[:, span] = rows.T @ (matrix @ (cols @ weights))
    with nullcontext() if most <= _THREADED_SIDE else serial_blas():
        return np.abs(linalg.lapack.dgetrf(mixed, overwrite_a=True)[0].diagonal())
