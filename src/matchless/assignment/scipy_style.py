"""A replacement for ``scipy.optimize.linear_sum_assignment``."""

from typing import Any

import numpy as np

from matchless.assignment.dense import SOLVED, is_small, solve_dense


def linear_sum_assignment(
    cost_matrix: Any, maximize: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows, in rising order, and the columns of an optimal assignment.

    The contract is SciPy's: the shorter side is matched completely, ``inf`` forbids a pair
    (``-inf`` with ``maximize``), and an invalid or infeasible matrix raises ``ValueError``. Among
    equally good assignments the choice may differ. Integers are not rounded.

    Example:
        >>> linear_sum_assignment([[7, 3], [1, 9], [4, 2]])
        (array([1, 2]), array([0, 1]))
    """
    matrix = np.asarray(cost_matrix) if type(cost_matrix) is list else cost_matrix
    if type(matrix) is np.ndarray and matrix.ndim == 2 and 0 < matrix.size <= 2**22:
        kind, (n, m) = matrix.dtype.kind, matrix.shape
        if kind in "fb" or (kind in "iu" and matrix.min() > -(2**40) and matrix.max() < 2**40):
            costs, cols = np.ascontiguousarray(matrix, np.float64), np.empty(n, np.int64)
            sign = -1.0 if maximize else 1.0
            # On an easy matrix, plain searches are over before shortlists would be ready.
            patience = np.inf if is_small(n, m) else 40.0 if n * m <= 2**20 else 4.0
            if solve_dense(costs, sign, np.inf, cols, np.empty(n), np.empty(m), patience) == SOLVED:
                rows = np.arange(n) if n <= m else np.flatnonzero(cols >= 0)
                return rows, cols if n <= m else cols[rows]
    from matchless.assignment.api import assign

    result = assign(matrix, maximize, progress=False)
    return result.rows, result.cols
