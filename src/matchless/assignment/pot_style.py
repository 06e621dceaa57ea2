"""Replacements for POT's ``ot.emd`` and ``ot.emd2``, with their argument names."""

import warnings
from typing import Any

import numpy as np

from matchless.assignment.batch import transport_batch
from matchless.assignment.loss import through_weights
from matchless.assignment.result import Plan
from matchless.assignment.small.transport import transport_small
from matchless.assignment.transport import transport
from matchless.costs.given import canonical_csr, is_sparse
from matchless.runtime.checks import real_array
from matchless.runtime.devices import is_tensor, to_device
from matchless.runtime.errors import InputError, InputTypeError
from matchless.runtime.types import Array, Matrix

_SAME_TOTAL = 1.5e-6  # POT asks the totals to agree to six decimals.
_OPTIMAL, _NOT_PROVED = 1, 3  # POT's result codes. It gives the second for a plan cut short.


class MarginalsError(InputError, AssertionError):
    """The weights do not suit the matrix, or each other. POT raises ``AssertionError`` for that."""


def emd(
    a: Array | None,
    b: Array | None,
    M: Matrix,
    numItermax: int = 100_000,
    log: bool = False,
    center_dual: bool = True,
    numThreads: int | str = 1,
    check_marginals: bool = True,
    potentials_init: tuple[Array, Array] | None = None,
) -> Matrix | tuple[Matrix, dict[str, Any]]:
    """Return the optimal transport plan as a matrix, as POT's ``ot.emd`` does.

    The plan has the type and the device of ``a``, or else of ``b`` or ``M``, but is never integer.

    Args:
        a: The weights of the rows. An empty list stands for equal weights.
        b: The weights of the columns, likewise.
        M: The costs, ``(n, m)``. A SciPy sparse matrix gives a sparse plan.
        numItermax: Ignored, since the search always runs to the optimum.
        log: Also return a dictionary with ``cost``, the duals ``u`` and ``v``, ``warning`` and
            ``result_code``.
        center_dual: Shift the duals so that ``a @ u`` equals ``b @ v``.
        numThreads: Ignored.
        check_marginals: Refuse totals that differ by more than 1.5e-6. In any case ``b`` is scaled
            to the total of ``a``.
        potentials_init: Ignored.

    Example:
        >>> emd([0.75, 0.25], [], [[0, 2], [2, 0]]).tolist()
        [[0.5, 0.25], [0.0, 0.25]]
    """
    matrix, sent, taken = _checked(a, b, M, check_marginals, most_axes=1)
    plan, like = _plan(matrix, sent, taken), _Like(a, b, M)
    moved = like.matrix(plan, is_sparse(matrix))
    return (moved, _log(plan, plan.total, sent, taken, center_dual, like)) if log else moved


def emd2(
    a: Array | None,
    b: Array | None,
    M: Matrix,
    processes: int = 1,
    numItermax: int = 100_000,
    log: bool = False,
    return_matrix: bool = False,
    center_dual: bool = True,
    numThreads: int | str = 1,
    check_marginals: bool = True,
    potentials_init: tuple[Array, Array] | None = None,
) -> Any:
    """Return the cost of the optimal transport plan, as POT's ``ot.emd2`` does.

    For tensors it is differentiable in ``a``, ``b`` and ``M``. With ``log`` or ``return_matrix``
    the result is the list ``[cost, log]``.

    Args:
        a: The weights of the rows. An empty list stands for equal weights.
        b: The weights of the columns, or several histograms as the columns of an ``(m, k)`` array.
            The result is then a list.
        M: The costs, ``(n, m)``, dense or SciPy sparse.
        processes: Ignored. Several histograms are solved on all cores.
        numItermax: Ignored, since the search always runs to the optimum.
        log: Also return a dictionary with the duals ``u`` and ``v``, ``cost``, ``warning`` and
            ``result_code``.
        return_matrix: Put the plan in the log, as ``G``.
        center_dual: Shift the duals so that ``a @ u`` equals ``b @ v``.
        numThreads: Ignored.
        check_marginals: Refuse totals that differ by more than 1.5e-6. In any case ``b`` is scaled
            to the total of ``a``.
        potentials_init: Ignored.

    Example:
        >>> emd2([0.75, 0.25], [], [[0, 2], [2, 0]])
        0.5
    """
    matrix, sent, taken = _checked(a, b, M, check_marginals, most_axes=2)
    like = _Like(a, b, M)

    def answer(plan: Plan, given: Any, histogram: np.ndarray) -> Any:
        cost = like.cost(plan, a, given, M)
        if not (log or return_matrix):
            return cost
        notes = _log(plan, cost, sent, histogram, center_dual, like)
        return [
            cost,
            notes | {"G": like.matrix(plan, is_sparse(matrix))} if return_matrix else notes,
        ]

    if taken.ndim == 1:
        return answer(_plan(matrix, sent, taken), b, taken)
    plans = (
        [_plan(matrix, sent, histogram) for histogram in taken.T]
        if is_sparse(matrix)
        else map(_proved, transport_batch(matrix, sent, _scaled(taken.T, sent)))
    )
    columns: Any = b if is_tensor(b) else taken
    return [answer(plan, columns[:, k], taken[:, k]) for k, plan in enumerate(plans)]


def _checked(
    a: Array | None, b: Array | None, M: Any, same_total: bool, most_axes: int
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the matrix, and the weights in float64. ``b`` may have up to ``most_axes``."""
    if is_tensor(M) and "sparse" in str(M.layout):
        raise InputTypeError("M is a sparse tensor; give a dense one, or a SciPy sparse matrix.")
    matrix = canonical_csr(M, "M") if is_sparse(M) else real_array(M, "M", 2)
    a, b = _weights(a, "a", matrix, 0, 1), _weights(b, "b", matrix, 1, most_axes)
    total, others = float(np.add.reduce(a)), np.add.reduce(b, keepdims=True)
    for other in others.ravel().tolist() if same_total else ():
        if abs(total - other) > _SAME_TOTAL * max(total, 1):
            raise MarginalsError(
                f"a and b must have the same sum, but add up to {total} and {other}. "
                "Divide each by its sum."
            )
    return matrix, a, b


def _weights(given: Array | None, name: str, matrix: Any, side: int, most_axes: int) -> np.ndarray:
    size = matrix.shape[side]
    weights = real_array(() if given is None else given, name).astype(np.float64, copy=False)
    if weights.shape == (0,):
        return np.full(size, 1 / max(size, 1))
    if not 0 < weights.ndim <= most_axes or len(weights) != size:
        raise MarginalsError(
            f"{name} has the shape {weights.shape}, but M has {matrix.shape}, "
            f"so it needs {size} weights."
        )
    return weights


def _scaled(b: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Return each histogram with the total of ``a``. What is not valid stays so, for the error."""
    with np.errstate(all="ignore"):
        factors = a.sum() / b.sum(-1, keepdims=True)
    return b * np.where((factors > 0) & (factors < np.inf), factors, 1)


def _plan(matrix: Any, a: np.ndarray, b: np.ndarray) -> Plan:
    plan = transport_small(matrix, a, b) if isinstance(matrix, np.ndarray) else None
    return plan or _proved(transport(a=a, b=_scaled(b, a), cost=matrix, progress=False))


def _proved(plan: Plan) -> Plan:
    if not plan.optimal:
        warnings.warn(plan.reason, stacklevel=4)
    return plan


def _log(
    plan: Plan, cost: Any, a: np.ndarray, b: np.ndarray, centred: bool, like: "_Like"
) -> dict[str, Any]:
    u, v = plan.row_duals.astype(np.float64), plan.col_duals.astype(np.float64)
    shift = (b @ v / b.sum() - a @ u / a.sum()) / 2 if centred else 0.0
    return {
        "cost": cost,
        "u": like.array(u + shift),
        "v": like.array(v - shift),
        "warning": plan.reason or None,
        "result_code": _OPTIMAL if plan.optimal else _NOT_PROVED,
    }


class _Like:
    """Makes results of the type of the first argument that is given, with tensors before arrays."""

    def __init__(self, a: Any, b: Any, M: Any) -> None:
        tensors = [value for value in (a, b, M) if is_tensor(value) and value.numel()]
        self.device = tensors[0].device if tensors else None
        if tensors:
            import torch

            floats = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
            self.dtype: Any = floats[0] if floats else torch.get_default_dtype()
        else:
            first = a if a is not None and len(a) else b if b is not None and len(b) else M
            dtype = getattr(first, "dtype", None)
            self.dtype = dtype if isinstance(dtype, np.dtype) and dtype.kind == "f" else np.float64

    def array(self, values: np.ndarray) -> Any:
        if self.device is None:
            return values.astype(self.dtype, copy=False)
        return to_device(values, self.device).to(self.dtype)

    def matrix(self, plan: Plan, sparse: bool) -> Any:
        shape = len(plan.row_duals), len(plan.col_duals)
        if sparse:
            from scipy.sparse import coo_matrix

            dtype = self.dtype if self.device is None else np.float64
            return coo_matrix((plan.masses, (plan.rows, plan.cols)), shape, dtype)
        masses = self.array(plan.masses)
        moved = np.zeros(shape, self.dtype) if self.device is None else masses.new_zeros(shape)
        moved[plan.rows, plan.cols] = masses
        return moved

    def cost(self, plan: Plan, a: Any, b: Any, M: Any) -> Any:
        """Return the plan's total, which carries a gradient to each tensor that asks for one."""
        if self.device is None:
            return plan.total if self.dtype == np.float64 else self.dtype.type(plan.total)
        cost = self.array(np.array(plan.total))
        if is_tensor(M) and M.requires_grad:
            paid = M[plan.rows, plan.cols]
            cost = cost + ((paid - paid.detach()) * to_device(plan.masses, M.device)).sum().to(cost)
        for weights, duals in ((a, plan.row_duals), (b, plan.col_duals)):
            if is_tensor(weights) and weights.requires_grad and weights.numel():
                cost = cost + through_weights(weights, duals.astype(np.float64)).to(cost)
        return cost
