"""``match`` and ``assign``."""

from typing import Any

from matchless.assignment.magnitudes import solve_given
from matchless.assignment.plan import solve_constrained
from matchless.assignment.problem import Constraints, check_limit, check_size
from matchless.assignment.report import report
from matchless.assignment.result import Matching
from matchless.assignment.units import Units
from matchless.costs.given import GivenFunction, GivenMatrix
from matchless.costs.metrics import Metric, metric_cost
from matchless.costs.tiled import FunctionCost
from matchless.runtime.devices import choose_device
from matchless.runtime.run import Run


def match(
    x: Any,
    y: Any,
    metric: Metric = "sqeuclidean",
    *,
    maximize: bool = False,
    partial: bool = False,
    max_cost: float | None = None,
    unmatched_cost: float | None = None,
    row_capacity: Any = None,
    col_capacity: Any = None,
    groups: Any = None,
    calipers: Any = None,
    covariance: Any = None,
    warm_start: Matching | None = None,
    device: Any = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> Matching:
    """Pair rows of ``x`` with rows of ``y`` at the least total cost, in memory linear in both.

    The result calls the rows of ``x`` *rows*, and those of ``y`` *columns*.

    Args:
        x: ``(n, d)``: a list, array, data frame, tensor or SciPy sparse matrix. ``(n,)`` is one
            number for each item.
        y: ``(m, d)``. Two data frames with the same column names are aligned by name.
        metric: ``"sqeuclidean"``, ``"euclidean"``, ``"cosine"`` (1 − cos), ``"dot"`` (−x·y),
            ``"cityblock"`` or ``"mahalanobis"``; or a function that takes some rows of ``x`` and
            some of ``y`` and returns their block of costs. It is called from several threads.
        maximize: Seek the greatest total.
        partial: Make as many pairs as possible, and among those the cheapest. Otherwise the side
            with less capacity must be filled.
        max_cost: Forbid dearer pairs. Like ``groups`` and ``calipers``, it implies ``partial``
            unless ``unmatched_cost`` is given.
        unmatched_cost: Minimise the sum of ``cost - unmatched_cost`` over the pairs made.
        row_capacity: The most partners of each row, as one number or ``n``. A pair is made once.
        col_capacity: The same for columns.
        groups: Labels of the rows and of the columns. Only equal labels may pair.
        calipers: The largest difference allowed: ``{column: width}`` by position or name, or a
            list of ``(x values, y values, width)``.
        covariance: For ``"mahalanobis"``. By default it is pooled within the two sides.
        warm_start: An earlier result of the same shape, for data that moved a little.
        device: ``"cpu"`` or ``"cuda"``. By default, where the inputs are.
        threads: The most threads to use. The answer does not depend on it.
        time_limit: Seconds after which the best matching so far is returned, with its ``gap``.
        progress: Whether long work shows a bar. By default it does in a terminal.
        distributed: Share the scans between the ranks of ``torch.distributed``, which must all
            make the same call.

    Raises:
        InfeasibleError: If the side that must be filled cannot be.

    Example:
        >>> result = match([[0, 0], [5, 5]], [[5, 6], [9, 9], [1, 0]])
        >>> result.cols.tolist(), result.total, result.optimal
        ([2, 0], 2.0, True)
    """
    with Run(threads, choose_device(device, x, y), time_limit, progress, distributed) as run:
        cost = metric_cost(x, y, metric, maximize, check_limit(max_cost), covariance, calipers)
        constraints = Constraints.check(
            cost.shape,
            maximize,
            partial,
            max_cost,
            unmatched_cost,
            row_capacity,
            col_capacity,
            groups,
            calipers,
        )
        units = Units(-1.0 if maximize else 1.0, 0.0, constraints)
        guess = units.guess(warm_start)
        if isinstance(cost, FunctionCost):
            answer, cost = solve_given(GivenFunction(cost), units, guess, run)
        else:
            answer = solve_constrained(cost, constraints, units.price, guess, run)
        return report(answer, cost, units, 0.0 + units.factor * answer.solution.lots.costs, run)


def assign(
    cost: Any,
    maximize: bool = False,
    *,
    partial: bool = False,
    max_cost: float | None = None,
    unmatched_cost: float | None = None,
    row_capacity: Any = None,
    col_capacity: Any = None,
    groups: Any = None,
    warm_start: Matching | None = None,
    device: Any = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> Matching:
    """Pair the rows of a cost matrix with its columns at the least total cost.

    The matrix is read in place, so it may be a memory map. Integer costs are solved exactly.

    Args:
        cost: ``(n, m)``, dense or SciPy sparse. ``inf`` or an absent entry forbids a pair, and a
            stored zero is a cost.
        maximize: Seek the greatest total. Then ``-inf`` forbids.

    The other arguments are those of ``match``.

    Raises:
        InfeasibleError: If the side that must be filled cannot be.

    Example:
        >>> assign([[5, 2, 4], [3, 1, 6], [4, 3, 3]]).total
        8
    """
    with Run(threads, choose_device(device, cost), time_limit, progress, distributed) as run:
        check_size(getattr(cost, "shape", ()))
        given = GivenMatrix(cost, maximize, check_limit(max_cost), run)
        constraints = Constraints.check(
            given.shape,
            maximize,
            partial,
            max_cost,
            unmatched_cost,
            row_capacity,
            col_capacity,
            groups,
        )
        units = Units(*given.reading[:2], constraints)
        answer, costs = solve_given(given, units, units.guess(warm_start), run)
        return report(answer, costs, units, given.entries(*answer.solution.lots[:2]), run)
