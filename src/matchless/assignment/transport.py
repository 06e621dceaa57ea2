"""``transport`` and ``wasserstein_distance``."""

from typing import Any, cast

import numpy as np

from matchless.assignment.constraints import Options
from matchless.assignment.problem import parse
from matchless.assignment.result import Plan
from matchless.assignment.solve import solve
from matchless.costs.metrics import Metric
from matchless.frames import Missing, Names, Tabular
from matchless.frames.options import Calipers, Groups, PerMember
from matchless.frames.sides import Sides
from matchless.runtime.checks import real_number
from matchless.runtime.devices import kernel_device
from matchless.runtime.errors import InputError
from matchless.runtime.run import Run
from matchless.runtime.types import Array, Device, Matrix


def transport(
    x: Matrix | Tabular | None = None,
    y: Matrix | Tabular | None = None,
    a: PerMember | None = None,
    b: PerMember | None = None,
    metric: Metric | None = None,
    *,
    cost: Matrix | Sides | None = None,
    normalize: bool = False,
    partial: bool = False,
    mass: float | None = None,
    maximize: bool = False,
    max_cost: float | None = None,
    min_score: float | None = None,
    groups: Groups | None = None,
    missing: Missing = "error",
    calipers: Calipers | None = None,
    covariance: Array | None = None,
    columns: Names | None = None,
    exclude: Names | None = None,
    categories: Names | None = None,
    standardize: bool = False,
    warm_start: Plan | None = None,
    seed: int | None = None,
    device: Device = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> Plan:
    """Move the mass ``a`` at the points ``x`` to the mass ``b`` at ``y`` at the least total cost.

    The answer is exact, has no cap on its steps, and needs memory linear in the two sides.

    Args:
        x, y: The two sets of points, as for ``match``.
        a, b: A weight for each point. By default they are equal, with a total of 1. The two totals
            must agree up to rounding, unless one of the next three options is given.
        metric: As for ``match``, and by default ``"sqeuclidean"``.
        cost: In the place of points, a dense or sparse matrix of costs, as for ``assign``.
        normalize: Scale each side's weights to a total of 1.
        partial: Move as much as possible: the smaller total, or less if pairs are forbidden.
        mass: Move exactly this much, from wherever to wherever is cheapest.
        max_cost: Forbid dearer pairs. Like ``min_score``, ``groups`` and ``calipers``, it does not
            imply ``partial``: mass that cannot move is an error unless that is given.

    The other arguments are those of ``match``.

    Raises:
        InfeasibleError: If the allowed pairs cannot carry the mass that must move.

    Example:
        >>> plan = transport([0, 10], [1, 9], a=[3, 1], b=[2, 2], metric="euclidean")
        >>> plan.to_sparse().toarray().tolist(), plan.total
        ([[2.0, 1.0], [0.0, 1.0]], 12.0)
    """
    options, device = Options.among(locals()), kernel_device(device, x, y, cost)
    if (x is None) != (y is None) or (x is None) == (cost is None):
        raise InputError("give either the two sides x and y, or a matrix as cost=.")
    with Run(threads, device, time_limit, progress, distributed, "Moving", seed) as run:
        problem = parse(cost if x is None else x, y, metric, options, run, divisible=True)
        return cast(Plan, solve(problem, warm_start, run))


def wasserstein_distance(
    x: Array,
    y: Array,
    a: Array | None = None,
    b: Array | None = None,
    p: float = 1,
    *,
    device: Device = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> float:
    """Return the exact ``p``-Wasserstein distance between two weighted sets of points.

    The ground distance is Euclidean, and each side's weights are scaled to a total of 1, as in
    SciPy's ``wasserstein_distance`` and ``wasserstein_distance_nd``.

    Args:
        x, y: Points ``(n, d)`` and ``(m, d)``, or one number for each.
        a, b: Their weights, by default equal.
        p: The power, at least 1. In several dimensions, 1 and 2 are far quicker than the others.

    Example:
        >>> wasserstein_distance([0, 1, 3], [5, 6, 8])
        5.0
    """
    p = real_number(p, "p", least=1)

    def power_of_distance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        from scipy.spatial.distance import cdist

        return cdist(left, right) ** p

    on_line = np.ndim(x) == 1 or np.shape(x)[1:] == (1,)
    # On a line every power has the same optimal plan, the sorted one.
    metric: Metric = (
        "sqeuclidean" if p == 2 or on_line else "euclidean" if p == 1 else power_of_distance
    )
    running: dict[str, Any] = {"device": device, "threads": threads, "progress": progress}
    plan = transport(x, y, a, b, metric, normalize=True, **running)
    costs = plan.costs ** (p / 2) if metric == "sqeuclidean" else plan.costs
    return float(np.average(costs, weights=plan.masses) ** (1 / p))
