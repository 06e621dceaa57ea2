"""``transport`` and ``wasserstein_distance``."""

from typing import Any, cast

import numpy as np

from matchless.assignment.api import runs_plainly
from matchless.assignment.constraints import Options
from matchless.assignment.problem import parse
from matchless.assignment.result import Plan
from matchless.assignment.small.transport import transport_small
from matchless.assignment.solve import solve
from matchless.assignment.weights import Weights
from matchless.costs.metrics import Metric
from matchless.frames import Missing, Names, Tabular
from matchless.frames.options import Calipers, Groups, PerMember, has_names
from matchless.frames.sides import Sides
from matchless.runtime.checks import real_number
from matchless.runtime.devices import kernel_device
from matchless.runtime.errors import InputError
from matchless.runtime.run import Run
from matchless.runtime.types import Array, Device, Matrix

# Up to about this many entries, the kernel for small matrices is quicker than the general route.
_SMALL_ENTRIES = 2**19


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
        x: The points that the mass leaves, ``(n, d)``: a list, array, data frame, tensor or SciPy
            sparse matrix.
        y: The points at which it arrives, ``(m, d)``.
        a: A weight for each point of ``x``, or the name of a column. By default the weights are
            equal, with a total of 1.
        b: The weights of ``y``. The two totals must agree up to rounding, unless ``normalize``,
            ``partial`` or ``mass`` is given.
        metric: What a unit of mass costs to move: ``"sqeuclidean"``, ``"euclidean"``, ``"cosine"``,
            ``"dot"``, ``"cityblock"``, ``"mahalanobis"`` or ``"haversine"``, or a function of two
            blocks of points. The default is ``"sqeuclidean"``, or ``"haversine"`` for columns named
            latitude and longitude.
        cost: A dense or sparse matrix of costs, in the place of ``x`` and ``y``. ``inf`` or an
            absent entry forbids a pair.
        normalize: Scale each side's weights to a total of 1.
        partial: Move as much as possible: the smaller total, or less if pairs are forbidden.
        mass: Move exactly this much, from wherever to wherever is cheapest.
        maximize: Seek the greatest total instead of the least.
        max_cost: Forbid the pairs that cost more than this. Forbidding pairs never implies
            ``partial`` here, so mass that cannot move is an error unless that is given.
        min_score: Under ``maximize``, forbid the pairs that score less than this.
        groups: The names of columns, or a pair of both sides' labels. Mass moves only between equal
            labels.
        missing: With ``"error"``, a missing value in a column that is used is an error. With
            ``"skip"``, its row is left out.
        calipers: The largest difference allowed within a pair: ``{column: width}``, or a list of
            ``(x values, y values, width)``.
        covariance: The covariance matrix for ``"mahalanobis"``. By default it is pooled within the
            two sides.
        columns: The columns that are coordinates, by name or position. The default is all but those
            that hold groups, capacities, minimums or weights.
        exclude: Columns to leave out of the coordinates.
        categories: Coordinates whose numbers are only codes of categories.
        standardize: Give each coordinate a mean of 0 and a standard deviation of 1 over both sides
            together.
        warm_start: An earlier result of the same shape. It saves time if the data has moved only a
            little.
        seed: Break ties between equally good answers at random. Without it they are broken in a
            fixed way, which follows the order of the input.
        device: ``"cpu"`` or ``"cuda"``. The default is where the inputs are.
        threads: The most threads to use, by default all cores. The answer does not depend on it.
        time_limit: The seconds after which the best answer so far is returned, with its ``gap``.
        progress: Whether long work shows a progress bar. By default it does in a terminal.
        distributed: Share the work between the ranks of ``torch.distributed``, which must all make
            the same call.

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
    if b is None and isinstance(a, np.ndarray) and a.ndim == 2 and a.shape[1] > 1:
        raise InputError(
            "a must hold one weight for each point, but is a matrix. If it holds costs, as the "
            "third argument of POT's emd does, call transport(cost=M, a=a, b=b)."
        )
    if (
        metric is mass is max_cost is min_score is groups is calipers is covariance is None
        and columns is exclude is categories is warm_start is seed is time_limit is None
        and not (partial or maximize or standardize)
        and runs_plainly(missing, device, threads, progress, distributed)
        and (small := _small_plan(cost, options))
    ):
        return small
    with Run(threads, device, time_limit, progress, distributed, "Moving", seed) as run:
        problem = parse(cost if x is None else x, y, metric, options, run, divisible=True)
        return cast(Plan, solve(problem, warm_start, run))


def _small_plan(cost: Matrix | Sides | None, options: Options) -> Plan | None:
    """Return the optimum, if ``cost`` is a small plain array and the kernel can prove it."""
    if type(cost) is not np.ndarray or cost.ndim != 2 or cost.dtype.kind not in "iuf":
        return None
    if not 0 < cost.size <= _SMALL_ENTRIES or has_names(options.a) or has_names(options.b):
        return None
    weights = Weights.check(options, (len(cost), cost.shape[1]))
    return transport_small(cost, weights.a, weights.b)


def wasserstein_distance(
    x: Array,
    y: Array,
    a: Array | None = None,
    b: Array | None = None,
    p: float = 1,
    *,
    missing: Missing = "error",
    device: Device = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> float:
    """Return the exact ``p``-Wasserstein distance between two weighted sets of points.

    The ground distance is Euclidean, and each side's weights are scaled to a total of 1, as in
    SciPy's ``wasserstein_distance`` and ``wasserstein_distance_nd``.

    Args:
        x: The first set of points, ``(n, d)``, or one number for each.
        y: The second set, ``(m, d)``.
        a: The weights of ``x``, by default equal.
        b: The weights of ``y``, by default equal.
        p: The power, at least 1. With 1 this is the earth mover's distance. In several dimensions,
            1 and 2 are far quicker than the others.
        missing: With ``"error"``, a point that lacks a value is an error. With ``"skip"``, it is
            left out.
        device: ``"cpu"`` or ``"cuda"``. The default is where the inputs are.
        threads: The most threads to use, by default all cores. The answer does not depend on it.
        progress: Whether long work shows a progress bar. By default it does in a terminal.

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
    plan = transport(x, y, a, b, metric, normalize=True, missing=missing, **running)
    costs = plan.costs ** (p / 2) if metric == "sqeuclidean" else plan.costs
    return float(np.average(costs, weights=plan.masses) ** (1 / p))
