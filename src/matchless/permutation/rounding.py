"""From two factors to a true permutation."""

import numpy as np

from matchless.assignment.api import match


def round_factors(
    v: np.ndarray, w: np.ndarray, device: str, threads: int | None, progress: bool | None
) -> np.ndarray:
    """Return a column of its own for each unit row of ``v``, with the greatest sum of cosines."""
    if v.shape == w.shape and np.array_equal(np.sort(v[:, 0]), np.sort(w[:, 0])):
        # Equal rows have cosine 1, which nothing beats: an exact code is decoded by sorting.
        v_order, w_order = _row_order(v), _row_order(w)
        columns = np.empty(len(v), dtype=np.int64)
        columns[v_order] = w_order
        if np.array_equal(v, w[columns]):
            return columns
    return match(v, w, metric="dot", device=device, threads=threads, progress=progress).cols


def _row_order(rows: np.ndarray) -> np.ndarray:
    as_bytes = np.ascontiguousarray(rows).view(f"S{rows.shape[1] * rows.itemsize}")
    return np.argsort(as_bytes[:, 0], kind="stable")
