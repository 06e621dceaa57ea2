"""A replacement for ``scipy.optimize.linear_sum_assignment``."""

from dataclasses import replace

import numpy as np

from matchless.assignment.solvers.dense import SOLVED, is_small, solve_dense
from matchless.runtime.devices import is_tensor
from matchless.runtime.errors import InputError, InputTypeError
from matchless.runtime.types import Matrix

# On an easy matrix, dense searches are over before shortlists would be ready. Up to each number of
# entries, they may read each row so many times. These were set on the `small` benchmark.
_PATIENCE = ((2**20, 40.0), (2**22, 4.0))
_EXACT_SUMS = 2**40  # The dense searches add up such integers in float64 without rounding.


def linear_sum_assignment(
    cost_matrix: Matrix, maximize: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows, in rising order, and the columns of an optimal assignment.

    The contract is SciPy's: the shorter side is matched completely, ``inf`` forbids a pair
    (``-inf`` with ``maximize``), and an invalid or infeasible matrix raises ``ValueError``. Among
    equally good assignments the choice may differ. Integers of 64 bits are not rounded.

    Args:
        cost_matrix: The cost of each pair, ``(n, m)``.
        maximize: Seek the greatest total instead of the least.

    Example:
        >>> linear_sum_assignment([[7, 3], [1, 9], [4, 2]])
        (array([1, 2]), array([0, 1]))
    """
    matrix: Matrix = cost_matrix if type(cost_matrix) is np.ndarray else _as_array(cost_matrix)
    if type(matrix) is np.ndarray:
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            return linear_sum_assignment(_as_array(matrix), maximize)
        if pairs := _dense_pairs(matrix, -1.0 if maximize else 1.0):
            return pairs
    return _pairs_by_shortlists(matrix, bool(maximize))


def _pairs_by_shortlists(matrix: Matrix, maximize: bool) -> tuple[np.ndarray, np.ndarray]:
    from matchless.assignment.constraints import Options
    from matchless.assignment.problem import parse
    from matchless.assignment.solve import solve
    from matchless.runtime.run import Run

    with Run() as run:
        # No duals are returned, so they need not fit in 64 bits.
        problem = replace(parse(matrix, None, None, Options(maximize), run), widest=np.inf)
        result = solve(problem, None, run)
    return result.rows, result.cols


def _as_array(value: Matrix) -> Matrix:
    """Convert as SciPy does, which ignores a mask. Tensors and sparse matrices stay as they are."""
    if is_tensor(value) or hasattr(value, "tocsr"):
        return value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"cost_matrix must be rectangular: {error}") from None
    if array.ndim != 2:
        raise InputError(f"expected a matrix, with 2 dimensions, but the shape is {array.shape}.")
    if array.dtype == object:
        rounded = array.astype(np.float64)
        whole = all(isinstance(entry, int | np.integer) for entry in array.flat)
        return array.astype(np.int64) if whole and (np.abs(rounded) < 2**63).all() else rounded
    if array.dtype.kind not in "biuf":
        raise InputTypeError(f"Cannot cast array data from {array.dtype} to real numbers.")
    return array


def _dense_pairs(matrix: np.ndarray, sign: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the pairs if the dense solver finds them quickly and beyond doubt."""
    n, m = matrix.shape
    if not 0 < n * m <= _PATIENCE[-1][0]:
        return None
    if matrix.dtype.kind in "iu" and not -_EXACT_SUMS < matrix.min() <= matrix.max() < _EXACT_SUMS:
        return None
    patience = np.inf if is_small(n, m) else _PATIENCE[n * m > _PATIENCE[0][0]][1]
    costs, cols = np.ascontiguousarray(matrix, np.float64), np.empty(n, np.int64)
    if solve_dense(costs, sign, np.inf, cols, np.empty(n), np.empty(m), patience) != SOLVED:
        return None
    rows = np.arange(n) if n <= m else np.flatnonzero(cols >= 0)
    return rows, cols if n <= m else cols[rows]
