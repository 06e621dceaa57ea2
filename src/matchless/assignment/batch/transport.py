"""Many problems of transport at once, across CPU threads."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from matchless.assignment.batch.cpu import in_shares
from matchless.assignment.batch.packing import listed, matrices_of, pack
from matchless.assignment.batch.results import Results, naming_problem
from matchless.assignment.result import Plan
from matchless.assignment.small.transport import is_small_plan, new_plans, plan_in
from matchless.assignment.small.transport_kernels import PlanArrays, solve_each
from matchless.assignment.transport import transport
from matchless.runtime.checks import real_array
from matchless.runtime.errors import InputError, Option
from matchless.runtime.rounding import OPTIMAL
from matchless.runtime.threads import thread_count
from matchless.runtime.types import Array

_EFFORT = 8  # A plan takes about this many times as long as an assignment of its size.
# ``transport`` allows at least this many roundings in the total of each side's weights, and has the
# last word on totals that differ by more.
_ROUNDINGS = 4


def transport_batch(
    costs: Array | Iterable[Array],
    a: Array | Iterable[Array] | None = None,
    b: Array | Iterable[Array] | None = None,
    *,
    normalize: bool = False,
    threads: int | None = None,
) -> "Plans":
    """Solve many problems of transport, each as ``transport(cost=...)`` would.

    Small problems are spread over CPU threads, and larger ones go to ``transport``. An error names
    the first problem that has one.

    Args:
        costs: An array or tensor ``(k, n, m)``, or a list of matrices of any shapes. One array or
            tensor ``(n, m)`` serves all problems, which then differ in their weights.
        a: The rows' weights: ``(k, n)``, a list of vectors, or ``(n,)`` for every problem. By
            default they are equal, with a total of 1.
        b: The same for the columns. The totals of a problem's two sides must agree up to rounding.
        normalize: Scale each side's weights to a total of 1.
        threads: The most threads to use.

    Returns:
        A sequence of ``Plan``, which also has the answers of the whole batch as arrays.

    Example:
        >>> plans = transport_batch(np.array([[0, 2], [2, 0]]), [[3, 1], [1, 3], [2, 2]], [2, 2])
        >>> plans.totals.tolist(), plans[0].masses.tolist()
        ([2.0, 2.0, 0.0], [2.0, 1.0, 1.0])
    """
    threads, (costs, tensors) = thread_count(threads), listed(costs)
    given = [_vectors(a, "a"), _vectors(b, "b")]
    if len(getattr(costs, "shape", ())) == 2:
        counts = [len(side) for side in given if side is not None and getattr(side, "ndim", 2) == 2]
        matrices = [real_array(costs, "costs")] * next(iter(counts), 1)
        packed = pack(matrices[:1], None)
        packed = replace(packed, layout=packed.layout.repeat(len(matrices), 0))
    else:
        matrices = matrices_of(costs, "cpu")
        packed = pack(matrices, None)
    layout = packed.layout
    sides = weights_of(given[0], layout[:, 1], "a"), weights_of(given[1], layout[:, 2], "b")
    weights = [_padded(side, layout[:, 1 + at], normalize) for at, side in enumerate(sides)]
    leeway = sum(rounding for _, rounding in weights)
    arrays = new_plans(len(layout), packed.height, packed.width)

    def solve_share(stretch: np.ndarray, offset: int, problems: np.ndarray) -> None:
        solve_each(stretch, offset, layout, problems, weights[0][0], weights[1][0], leeway, arrays)

    in_shares(solve_share, packed, is_small_plan, threads, _EFFORT)
    plans = Plans(arrays, layout, home=tensors[0].device if tensors else None)
    for k in np.flatnonzero(arrays.counts < 0).tolist():
        with naming_problem(k):
            plan = transport(
                a=sides[0][k],
                b=sides[1][k],
                cost=matrices[k],
                normalize=normalize,
                threads=threads,
                progress=False,
            )
        plans._adopt(k, plan)
    return plans


def _vectors(weights: Any, name: str) -> Any:
    """Return one side's weights as an array, or as a list of vectors."""
    if weights is None:
        return None
    weights, _ = listed(weights)
    if not (isinstance(weights, list) and weights and np.ndim(weights[0])):
        return real_array(weights, name)
    return [real_array(vector, f"{name}[{k}]", 1) for k, vector in enumerate(weights)]


def weights_of(weights: Any, sizes: np.ndarray, name: str) -> Any:
    """Return a sequence with the weights of each problem, whose side has that many members."""
    vectors, count = _vectors(weights, name), len(sizes)
    if vectors is None:
        equal = {size: np.full(size, 1 / max(size, 1)) for size in np.unique(sizes).tolist()}
        vectors = equal[sizes[0]] if len(equal) == 1 else [equal[size] for size in sizes.tolist()]
    if getattr(vectors, "ndim", 2) == 1:
        vectors = np.broadcast_to(vectors, (count, len(vectors)))
    if getattr(vectors, "ndim", 2) != 2 or len(vectors) != count:
        raise InputError(
            "{option} must be one vector, or one for each of {count} problems, but {has}.",
            option=Option(name),
            count=count,
            has=f"has the shape {vectors.shape}"
            if isinstance(vectors, np.ndarray)
            else f"holds {len(vectors)}",
        )
    lengths = vectors.shape[1] if isinstance(vectors, np.ndarray) else [len(v) for v in vectors]
    for k in np.flatnonzero(sizes != lengths)[:1].tolist():
        raise InputError(
            "{option} has {length} weights for problem {k}, which needs {size}.",
            option=Option(name),
            length=len(vectors[k]),
            k=k,
            size=sizes[k],
        )
    return vectors


def _padded(vectors: Any, sizes: np.ndarray, normalize: bool) -> tuple[np.ndarray, float]:
    """Return the weights as rows of float64, and the part of their total that may be rounding."""
    given = (
        np.concatenate(vectors) if isinstance(vectors, list) and vectors else np.asarray(vectors)
    )
    rows = np.zeros((len(sizes), sizes.max(initial=0)))
    if given.size == rows.size:
        rows[:] = given.reshape(rows.shape)
    else:
        rows[np.arange(rows.shape[1]) < sizes[:, None]] = given
    if normalize:
        with np.errstate(all="ignore"):  # The kernel leaves what is not valid to ``transport``.
            rows /= np.abs(rows).sum(1, keepdims=True)
    precision = np.finfo(given.dtype if given.dtype.kind == "f" else np.float64).eps
    return rows, max(_ROUNDINGS * float(precision), OPTIMAL)


def entries_of(k: int, plan: Plan | None) -> tuple[np.ndarray, ...]:
    """Return what ``Plans.entries`` holds for problem ``k`` alone, or for no plan at all."""
    if plan is None:
        return *np.empty((3, 0), np.int64), np.empty(0)
    return np.full(len(plan.rows), k), plan.rows, plan.cols, plan.masses


class Plans(Results[Plan]):
    """One ``Plan`` for each problem, made when it is asked for.

    ``totals``, ``row_duals``, ``col_duals`` and ``entries()`` answer for the whole batch with no
    work in Python for each problem. They are tensors on the device of the costs if those were
    tensors, and otherwise NumPy arrays.
    """

    def __init__(self, arrays: PlanArrays, layout: np.ndarray, home: Any) -> None:
        super().__init__(layout, home)
        self._arrays = arrays

    def _adopt(self, k: int, plan: Plan) -> None:
        self._adopted[k] = plan
        self._arrays.row_duals[k, : len(plan.row_duals)] = plan.row_duals
        self._arrays.col_duals[k, : len(plan.col_duals)] = plan.col_duals

    def _make(self, k: int) -> Plan:
        _, n, m, _, _, integer = self._layout[k].tolist()
        return plan_in(self._arrays, k, n, m, bool(integer))

    @cached_property
    def totals(self) -> Any:
        """The total cost of each plan, ``(k,)``, without a gradient."""
        arrays = self._arrays
        totals = np.einsum("kp,kp->k", arrays.masses, arrays.costs)
        for k, plan in self._adopted.items():
            totals[k] = plan.total
        return self._copy_home(totals)

    @cached_property
    def row_duals(self) -> Any:
        """The duals of the rows, ``(k, n)``, padded with zeros."""
        return self._copy_home(self._arrays.row_duals)

    @cached_property
    def col_duals(self) -> Any:
        """The duals of the columns, ``(k, m)``, padded with zeros."""
        return self._copy_home(self._arrays.col_duals)

    def entries(self) -> tuple[Any, Any, Any, Any]:
        """Return the problem, row, column and mass of every pair in use, in no fixed order."""
        arrays = self._arrays
        used = np.arange(arrays.rows.shape[1]) < arrays.counts[:, None]
        parts: list[tuple[np.ndarray, ...]] = [
            (used.nonzero()[0], arrays.rows[used], arrays.cols[used], arrays.masses[used])
        ]
        parts += [entries_of(k, plan) for k, plan in self._adopted.items()]
        problems, rows, cols, masses = (
            self._copy_home(np.concatenate(part)) for part in zip(*parts, strict=True)
        )
        return problems, rows, cols, masses
