"""Asking the processor early for a row that a kernel is about to read."""

import numpy as np

from matchless.runtime import simd
from matchless.runtime.kernel import kernel

_PAIRS_AHEAD = 32
_CACHED_BYTES = 1 << 22
_MOST_BYTES = 1024  # Along a longer row, the processor sees the pattern by itself.


def upcoming(cols: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the row of ``matrix`` to ask for at each pair: none, if it stays in the cache."""
    return cols[_PAIRS_AHEAD:] if matrix.nbytes > _CACHED_BYTES else cols[:0]


@kernel
def prefetch(matrix: np.ndarray, row: int) -> None:
    """Start loading ``matrix[row]`` into the cache. It changes no result.

    Once the embeddings outgrow the cache, waiting for them is most of the sparse work.
    """
    width = matrix.shape[1]
    simd.prefetch(matrix, row * width, min(width, _MOST_BYTES // matrix.itemsize))
