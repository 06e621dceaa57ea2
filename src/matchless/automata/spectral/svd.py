"""The singular value decomposition of a sparse matrix, at the size of its structural rank.

A vertex cover of r rows and columns touches every nonzero, so H = L Rᵀ exactly, with sparse factors
of r columns. The left singular vectors are L B, and B follows from the r × r matrices LᵀL and RᵀR.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from matchless.assignment.presolve.maximum_matching import maximum_matching, vertex_cover
from matchless.automata.memory import reserve
from matchless.runtime.checks import one_of
from matchless.runtime.kernel import summing_kernel, unsigned
from matchless.runtime.threads import Workers, spans

METHODS = ("auto", "exact", "randomized", "fast")
# A product takes this many bytes of each row of its dense operand at once, to stay in the cache.
_TILE_BYTES = 256
_ENTRIES_PER_CALL = 1 << 22  # A kernel returns after about this many, so that Ctrl-C is heard.
# Rows with at most this many entries are multiplied out in a Gram matrix. They are long strings,
# which all meet the same few short ones, so their products fall on top of each other.
_LIGHT_ROW = 12
# With this many steps of subspace iteration, Penn Treebank scores as with the exact method.
_POWER_STEPS = 3
_FAST_POWER_STEPS = 1
_ALWAYS_EXACT = 1000  # Up to this rank the exact method takes under half a second.
# Squared lengths below this many times the unit of rounding, relative to the greatest, are noise.
_NEGLIGIBLE = {np.float64: 450, np.float32: 100}
# The fast method finds this many of the strongest directions in float64, in so many steps. The
# squares of the other singular values then span a range that float32 can hold.
_STRONG_DIRECTIONS, _STRONG_STEPS = 96, 5
# Of those, the ones whose square is this many times the least have converged, and are taken out.
_STRONG_RATIO = 16
_LEAST_SQUARE = 1e-12  # Relative to the greatest, this is the rounding that taking them out leaves.
_SYMMETRIC_BLOCKS = 6  # A symmetric product in so many bands does 58% of the full one's work.


@summing_kernel
def _add_gram_tile(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add Mᵀ M x to ``out``, one row of M at a time, so that M x is never stored."""
    width = unsigned(len(total))
    for row in range(len(indptr) - 1):
        for k in range(width):
            total[k] = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            col, value = unsigned(indices[entry]), data[entry]
            for k in range(width):
                total[k] += value * x[col, k]
        for entry in range(indptr[row], indptr[row + 1]):
            col, value = unsigned(indices[entry]), data[entry]
            for k in range(width):
                out[col, k] += value * total[k]


class _Gram:
    """MᵀM for a tall sparse M, as an operator on dense columns."""

    def __init__(self, matrix: sparse.csr_array, dtype: type, workers: Workers) -> None:
        is_light = np.diff(matrix.indptr) <= _LIGHT_ROW
        light, heavy = matrix[is_light], matrix[~is_light]
        self._light = (light.T.tocsr() @ light).astype(dtype)
        self._indptr = heavy.indptr.astype(np.int64)
        self._entries = heavy.indices.astype(np.int32, copy=False), heavy.data.astype(dtype)
        starts = np.searchsorted(self._indptr, np.arange(0, heavy.nnz, _ENTRIES_PER_CALL))
        self._parts = list(zip(starts, [*starts[1:], len(self._indptr)], strict=False))
        self._workers = workers

    def times(self, x: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write the product with ``x`` to ``out``, which may be ``x`` itself, and return it."""

        def fill(columns: slice) -> None:
            tile = np.ascontiguousarray(x[:, columns])
            product, total = self._light @ tile, np.empty(tile.shape[1], tile.dtype)
            for start, stop in self._parts:
                _add_gram_tile(self._indptr[start : stop + 1], *self._entries, tile, product, total)
            out[:, columns] = product

        self._workers.map(fill, spans(x.shape[1], _TILE_BYTES // x.itemsize))
        return out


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
    ``"fast"`` is subspace iteration in float32, from the heaviest rows and columns of the cover.
    """
    one_of(method, "svd", METHODS)
    left, right = cover_factors(matrix)
    rank, fast = left.shape[1], method == "fast"
    width = k + k // 8 + 16  # The last few columns of an iterated subspace converge slowly.
    small = rank <= max(_ALWAYS_EXACT, 2 * width)
    exact = method == "exact" or width >= rank or (method == "auto" and small)
    width, dtype = rank if exact else width, np.float32 if fast else np.float64
    reserve(
        np.dtype(dtype).itemsize * (3 * rank * width + 5 * width**2),
        f"finding {min(k, rank):,} states in a basis of structural rank {rank:,}",
        "lower {max_length}, {states} or {basis_size}",
    )
    with Workers(threads) as workers:
        of_left, of_right = _Gram(left, dtype, workers), _Gram(right, dtype, workers)
        if fast or exact:
            span = np.zeros((rank, width), dtype, order="F")
            span[np.argsort(-right.power(2).sum(axis=0))[:width], np.arange(width)] = 1
        else:
            span = np.asfortranarray(np.random.default_rng(seed).normal(size=(rank, width)))
            span = _well_conditioned(of_right.times(span, span))
        for _ in range(0 if exact else _FAST_POWER_STEPS if fast else _POWER_STEPS):
            span = _well_conditioned(of_right.times(of_left.times(span, span), span))
        # The Rayleigh-Ritz step, with X for the span, solves XᵀLᵀ HHᵀ LX v = σ² XᵀLᵀLX v.
        image = of_left.times(span, np.empty_like(span))
        overlaps = _symmetric_product(span, image)
        projected = _symmetric_product(image, of_right.times(image, np.empty_like(image)))
    del image
    squares, vectors = _generalized_eigenvectors(projected, overlaps, k)
    return Spectrum(left, span @ vectors, np.sqrt(squares))


def _well_conditioned(columns: np.ndarray) -> np.ndarray:
    """Return well-conditioned columns with the same span. LU costs a quarter as much as QR."""
    getrf, laswp = linalg.get_lapack_funcs(("getrf", "laswp"), (columns,))
    lower, pivots, _ = getrf(columns, overwrite_a=True)
    for col in range(lower.shape[1]):
        lower[:col, col], lower[col, col] = 0, 1
    return laswp(lower, pivots, inc=-1, overwrite_a=True)


def _symmetric_product(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return xᵀy, which is known to be symmetric."""
    width = x.shape[1]
    result = np.empty((width, width), x.dtype, order="F")
    for band in spans(width, width // _SYMMETRIC_BLOCKS + 1):
        result[band, band.start :] = x[:, band].T @ y[:, band.start :]
        result[band.stop :, band] = result[band, band.stop :].T
    return result


def _generalized_eigenvectors(
    matrix: np.ndarray, metric: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``k`` greatest λ and their v with ``matrix`` v = λ ``metric`` v, greatest first.

    ``metric`` may be singular, and is overwritten. A pivoted Cholesky factorisation picks
    independent coordinates, and the vectors are zero in the others.
    """
    dtype = matrix.dtype.type
    pstrf, sygst = linalg.get_lapack_funcs(("pstrf", "sygst"), (metric,))
    scales = metric.diagonal() ** -0.5
    for square in (matrix, metric):
        square *= scales
        square *= scales[:, None]
    tolerance = _NEGLIGIBLE[dtype] * np.finfo(dtype).eps
    triangle, pivots, found, _ = pstrf(metric, tol=tolerance, overwrite_a=True)
    kept, triangle = pivots[:found] - 1, np.asfortranarray(triangle[:found, :found])
    standard = sygst(matrix[np.ix_(kept, kept)].T, triangle, overwrite_a=True)[0]
    values, vectors = (_eigh_in_float32 if dtype is np.float32 else _eigh)(standard)
    result = np.zeros((len(matrix), min(k, len(values))), dtype)
    result[kept] = linalg.solve_triangular(triangle, vectors[:, :k], check_finite=False)
    result *= scales[:, None]
    return values[:k].astype(np.float64), result


def _eigh(upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues that stand above rounding, greatest first, and their vectors."""
    values, vectors = linalg.eigh(
        upper, lower=False, overwrite_a=True, check_finite=False, driver="evd"
    )
    real = int((values > max(values[-1], 0) * np.finfo(upper.dtype).eps * 16).sum())
    return values[::-1][:real], vectors[:, ::-1][:, :real]


def _eigh_in_float32(upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like ``_eigh``, having first taken the strongest directions out in float64."""
    whole = np.triu(upper).astype(np.float64)
    whole += np.triu(upper, 1).T
    if len(whole) <= 2 * _STRONG_DIRECTIONS:
        return _eigh(whole)
    image = whole[:, np.argsort(-whole.diagonal())[:_STRONG_DIRECTIONS]]
    for _ in range(_STRONG_STEPS):
        strong = linalg.qr(image, mode="economic")[0]
        image = whole @ strong
    first, rotation = _eigh(strong.T @ image)
    converged = first >= _STRONG_RATIO * first[-1]
    first, strong = first[converged], strong @ rotation[:, converged]
    whole -= (strong * first) @ strong.T
    upper[:] = whole.T
    del whole
    values, vectors = _eigh(upper)
    real = int((values > first.max(initial=0) * _LEAST_SQUARE).sum())
    both = np.hstack([strong, vectors[:, :real]], dtype=np.float32)
    return np.concatenate([first, values[:real]]), both
