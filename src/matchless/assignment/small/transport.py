"""The short way from a small matrix and two sides' weights to a proved ``Plan``."""

import numpy as np

from matchless.assignment.result import Plan
from matchless.assignment.small.transport_kernels import PlanArrays, solve_each
from matchless.runtime.rounding import exact_total

# The kernel holds 12 bytes for each entry, and cannot be interrupted. Within these limits that is
# 50 MB and under a second.
_MOST_ENTRIES, _MOST_MEMBERS = 2**22, 2**13


def is_small_plan(n: int, m: int) -> bool:
    """Return whether the kernel takes an ``n`` × ``m`` problem of transport."""
    return n * m <= _MOST_ENTRIES and n + m <= _MOST_MEMBERS


def new_plans(count: int, height: int, width: int) -> PlanArrays:
    """Return room for ``count`` plans. A plan is a forest, so it has fewer pairs than members."""
    ends, values = (
        np.empty((2, count, height + width), np.int64),
        np.zeros((2, count, height + width)),
    )
    duals = np.zeros((count, height)), np.zeros((count, width))
    return PlanArrays(
        ends[0], ends[1], values[0], values[1], np.full(count, -1), *duals, np.empty(count)
    )


def transport_small(matrix: np.ndarray, a: np.ndarray, b: np.ndarray) -> Plan | None:
    """Return the optimum with ``b`` scaled to the total of ``a``, if it can be proved at once."""
    (n, m), integer = matrix.shape, matrix.dtype.kind != "f"
    if not is_small_plan(n, m):
        return None
    costs = matrix.astype(np.float64, "C", copy=not matrix.flags.carray).reshape(-1)
    plans, layout = new_plans(1, n, m), np.array([[0, n, m, m, 1, integer]])
    weights = np.array(a, np.float64, ndmin=2), np.array(b, np.float64, ndmin=2)
    solve_each(costs, 0, layout, np.zeros(1, np.int64), *weights, np.inf, plans)
    return plan_in(plans, 0, n, m, integer) if plans.counts[0] >= 0 else None


def plan_in(plans: PlanArrays, k: int, n: int, m: int, integer: bool) -> Plan:
    """Return the proved answer to problem ``k``."""
    count, dtype = plans.counts[k], np.int64 if integer else np.float64
    rows, cols = plans.rows[k, :count], plans.cols[k, :count]
    order = np.lexsort((cols, rows))
    masses, costs = plans.masses[k][order], plans.costs[k][order]
    return Plan(
        rows[order],
        cols[order],
        masses,
        costs.astype(dtype, copy=False),
        exact_total(masses * costs),
        plans.row_duals[k, :n].astype(dtype),
        plans.col_duals[k, :m].astype(dtype),
        float(plans.gaps[k]),
        True,
    )
