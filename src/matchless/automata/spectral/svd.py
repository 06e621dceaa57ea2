"""The singular value decomposition of a sparse matrix, at the size of its structural rank.

A vertex cover of r rows and columns touches every nonzero, so H = L Rᵀ exactly, with sparse factors
of r columns. The left singular vectors are L B, and B follows from the r × r matrices LᵀL and RᵀR.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from matchless.assignment.cardinality import maximum_matching, vertex_cover
from matchless.automata.memory import reserve
from matchless.runtime.errors import InputError, Option
from matchless.runtime.kernel import kernel
from matchless.runtime.threads import Workers, spans

METHODS = ("auto", "exact", "randomized")
_TILE = 32
_ENTRIES_PER_CALL = 1 << 22
_POWER_STEPS = 3
_ALWAYS_EXACT = 1000
# Squared lengths below this share of the greatest are rounding.
_NEGLIGIBLE = 1e-13


@kernel
def _add_gram_tile(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add Mᵀ M x to ``out``, one row of M at a time, so that M x is never stored."""
    width = np.uint64(len(total))
    for row in range(len(indptr) - 1):
        for k in range(width):
            total[k] = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            col, value = np.uint64(indices[entry]), data[entry]
            for k in range(width):
                total[k] += value * x[col, k]
        for entry in range(indptr[row], indptr[row + 1]):
            col, value = np.uint64(indices[entry]), data[entry]
            for k in range(width):
                out[col, k] += value * total[k]


def _gram_times(matrix: sparse.csr_array, x: np.ndarray, workers: Workers) -> np.ndarray:
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    starts = np.searchsorted(indptr, np.arange(0, matrix.nnz, _ENTRIES_PER_CALL))
    result = np.empty(x.shape)

    def fill(columns: slice) -> None:
        tile = np.ascontiguousarray(x[:, columns])
        out, total = np.zeros(tile.shape), np.empty(tile.shape[1])
        for start, stop in zip(starts, [*starts[1:], len(indptr)], strict=True):
            _add_gram_tile(indptr[start : stop + 1], indices, matrix.data, tile, out, total)
        result[:, columns] = out

    workers.map(fill, spans(x.shape[1], _TILE))
    return result


def cover_factors(matrix: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return L, with columns of length 1, and R, such that ``matrix`` = L Rᵀ."""
    graph = (matrix.indptr, matrix.indices, matrix.shape[1])
    in_rows, in_cols = vertex_cover(*graph, maximum_matching(*graph))
    rest = sparse.diags_array((~in_rows).astype(np.float64)) @ matrix[:, in_cols]
    norms = np.sqrt(rest.power(2).sum(axis=0))
    picked_rows = sparse.eye_array(matrix.shape[0], format="csr")[in_rows]
    picked_cols = sparse.eye_array(matrix.shape[1], format="csr")[in_cols]
    left = sparse.hstack([picked_rows.T.tocsr(), rest @ sparse.diags_array(1 / norms)], "csr")
    right = sparse.vstack([matrix[in_rows], sparse.diags_array(norms) @ picked_cols], "csr")
    return left, right.T.tocsr()


@dataclass(frozen=True)
class Spectrum:
    """The leading singular ``values``, with left singular vectors ``factor @ coordinates``."""

    factor: sparse.csr_array
    coordinates: np.ndarray
    values: np.ndarray


def leading_spectrum(
    matrix: sparse.csr_array,
    k: int,
    method: str = "auto",
    seed: int = 0,
    threads: int | None = None,
) -> Spectrum:
    """Return up to ``k`` singular values and left vectors. Those lost in rounding are left out.

    The exact method takes memory in r² and time in r³, for structural rank r. The randomized one
    (Halko, Martinsson and Tropp, 2011) takes r k and r k². ``"auto"`` uses it where k is well below
    a large r. Both work on squares, so they resolve values down to about 1e-7 of the greatest.
    """
    if method not in METHODS:
        raise InputError(
            "{svd} must be one of {methods}, but is {method!r}.",
            svd=Option("svd"),
            methods=METHODS,
            method=method,
        )
    left, right = cover_factors(matrix)
    rank = left.shape[1]
    width = k + k // 8 + 16
    small = rank <= max(_ALWAYS_EXACT, 2 * width)
    exact = method == "exact" or width >= rank or (method == "auto" and small)
    width = rank if exact else width
    reserve(
        8 * (4 * rank * width + 3 * width**2),
        f"finding {min(k, rank):,} states in a basis of structural rank {rank:,}",
        "lower {max_length}, {states} or {basis_size}",
    )
    with Workers(threads) as workers:
        if exact:
            span = np.eye(rank)
        else:
            span = _gram_times(
                right, np.random.default_rng(seed).normal(size=(rank, width)), workers
            )
            for _ in range(_POWER_STEPS):
                span = _gram_times(left, _spread_out(span), workers)
                span = _gram_times(right, span, workers)
            span = _spread_out(span)
        # Keep independent columns of L span, and make them orthonormal as Q = L span T⁻¹.
        image = _gram_times(left, span, workers)
        overlaps = image.copy() if exact else span.T @ image
        tolerance = _NEGLIGIBLE * overlaps.diagonal().max()
        triangle, pivots, found, _ = linalg.lapack.dpstrf(overlaps.T, tol=tolerance, overwrite_a=1)
        kept, triangle = pivots[:found] - 1, np.asfortranarray(triangle[:found, :found])
        image = linalg.solve_triangular(triangle, image[:, kept].T, trans="T", overwrite_b=True).T
        projected = image.T @ _gram_times(right, image, workers)  # Qᵀ H Hᵀ Q
    del image, overlaps
    squares, vectors = linalg.eigh(projected, overwrite_a=True, driver="evd")
    n = min(k, int((squares > squares[-1] * np.finfo(float).eps * 16).sum()))
    mixed = linalg.solve_triangular(triangle, vectors[:, : -n - 1 : -1])
    return Spectrum(left, span[:, kept] @ mixed, np.sqrt(squares[: -n - 1 : -1]))


def _spread_out(columns: np.ndarray) -> np.ndarray:
    """Return well-conditioned columns with the same span. LU costs a quarter as much as QR."""
    return linalg.lu(columns, permute_l=True, overwrite_a=True, check_finite=False)[0]
