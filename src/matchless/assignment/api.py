"""``match`` and ``assign``."""

from typing import cast

from matchless.assignment.constraints import Options
from matchless.assignment.problem import parse
from matchless.assignment.result import Matching
from matchless.assignment.small.matching import assign_small, match_small, rules_of
from matchless.assignment.solve import solve
from matchless.costs.metrics import Metric
from matchless.frames import Missing, Names, Tabular
from matchless.frames.options import Calipers, Groups, PerMember
from matchless.frames.sides import Sides
from matchless.runtime.devices import kernel_device
from matchless.runtime.errors import InputTypeError
from matchless.runtime.run import Run
from matchless.runtime.types import Array, Device, Matrix


def match(
    x: Matrix | Tabular,
    y: Matrix | Tabular,
    metric: Metric | None = None,
    *,
    maximize: bool = False,
    partial: bool = False,
    max_cost: float | None = None,
    min_score: float | None = None,
    unmatched_cost: float | None = None,
    row_capacity: PerMember | None = None,
    col_capacity: PerMember | None = None,
    row_minimum: PerMember | None = None,
    col_minimum: PerMember | None = None,
    ratio: PerMember | None = None,
    groups: Groups | None = None,
    missing: Missing = "error",
    calipers: Calipers | None = None,
    covariance: Array | None = None,
    columns: Names | None = None,
    exclude: Names | None = None,
    categories: Names | None = None,
    standardize: bool = False,
    warm_start: Matching | None = None,
    seed: int | None = None,
    device: Device = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> Matching:
    """Pair rows of ``x`` with rows of ``y`` at the least total cost, in memory linear in both.

    The result calls the rows of ``x`` *rows*, and those of ``y`` *columns*.

    Args:
        x: The first set, ``(n, d)``: a list, array, data frame, tensor or SciPy sparse matrix. The
            shape ``(n,)`` gives one number for each item.
        y: The second set, ``(m, d)``. The columns of two data frames, or of two mappings, are lined
            up by name. They may hold numbers, truth values, dates and categories.
        metric: ``"sqeuclidean"``, ``"euclidean"``, ``"cosine"`` (1 − cos), ``"dot"`` (−x·y),
            ``"cityblock"``, ``"mahalanobis"`` or ``"haversine"`` (kilometres between latitudes and
            longitudes in degrees); or a function that takes some rows of ``x`` and some of ``y``
            and returns their block of costs. It is called from several threads. The default is
            ``"sqeuclidean"``, or ``"haversine"`` for columns named latitude and longitude.
        maximize: Seek the greatest total instead of the least.
        partial: Make as many pairs as possible, and among those the cheapest. Otherwise the side
            with less capacity must be filled.
        max_cost: Forbid the pairs that cost more than this. It implies ``partial``, unless
            ``unmatched_cost`` is given.
        min_score: Under ``maximize``, forbid the pairs that score less than this. It implies
            ``partial`` in the same way.
        unmatched_cost: Make only the pairs that are worth this price: minimise the sum of ``cost -
            unmatched_cost`` over the pairs made, or under ``maximize`` maximise it.
        row_capacity: The most partners of each row, as one number or one for each. No pair is made
            twice.
        col_capacity: The most partners of each column.
        row_minimum: The fewest partners of each row, as one number or one for each.
        col_minimum: The fewest partners of each column.
        ratio: Up to this many partners for each row, in rounds: as many rows as possible get one,
            then as many as possible two, and so on. Among those matchings, the cheapest is chosen.
        groups: The names of columns, or a pair of the rows' labels and the columns' labels. Only
            equal labels may pair. It implies ``partial``, as ``max_cost`` does.
        missing: With ``"error"``, a missing value in a column that is used is an error. With
            ``"skip"``, its row stays unmatched.
        calipers: The largest difference allowed within a pair: ``{column: width}`` by position or
            name, or a list of ``(x values, y values, width)``. A width is a number, ``"0.2sd"``, or
            a range of y less x such as ``(0, 30)``. Dates differ in days. It implies ``partial``,
            as ``max_cost`` does.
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
        InfeasibleError: If the side that must be filled cannot be, or a minimum cannot be met.

    Example:
        >>> result = match([[0, 0], [5, 5]], [[5, 6], [9, 9], [1, 0]])
        >>> result.cols.tolist(), result.total, result.optimal
        ([2, 0], 2.0, True)
    """
    if (
        row_capacity is col_capacity is row_minimum is col_minimum is ratio is groups is None
        and calipers is covariance is columns is exclude is categories is None
        and warm_start is seed is time_limit is None
        and not standardize
        and runs_plainly(missing, device, threads, progress, distributed)
    ):
        rules = rules_of(maximize, partial, max_cost, min_score, unmatched_cost)
        if small := match_small(x, y, "sqeuclidean" if metric is None else metric, rules):
            return small
    options, device = Options.among(locals()), kernel_device(device, x, y)
    if y is None:
        raise InputTypeError("match needs two sides; for a matrix of costs, call assign.")
    with Run(threads, device, time_limit, progress, distributed, seed=seed) as run:
        return cast(Matching, solve(parse(x, y, metric, options, run), warm_start, run))


def assign(
    cost: Matrix | Sides,
    maximize: bool = False,
    *,
    partial: bool = False,
    max_cost: float | None = None,
    min_score: float | None = None,
    unmatched_cost: float | None = None,
    row_capacity: PerMember | None = None,
    col_capacity: PerMember | None = None,
    row_minimum: PerMember | None = None,
    col_minimum: PerMember | None = None,
    ratio: PerMember | None = None,
    groups: Groups | None = None,
    missing: Missing = "error",
    warm_start: Matching | None = None,
    seed: int | None = None,
    device: Device = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> Matching:
    """Pair the rows of a cost matrix with its columns at the least total cost.

    This is the linear assignment problem, which the Hungarian algorithm also solves. The matrix is
    read in place, so it may be a memory map. Integer costs are solved exactly.

    Args:
        cost: The costs, ``(n, m)``, dense or SciPy sparse. ``inf`` or an absent entry forbids a
            pair, and a stored zero is a cost.
        maximize: Seek the greatest total instead of the least. Then ``-inf`` forbids a pair.
        partial: Make as many pairs as possible, and among those the cheapest. Otherwise the side
            with less capacity must be filled.
        max_cost: Forbid the pairs that cost more than this. It implies ``partial``, unless
            ``unmatched_cost`` is given.
        min_score: Under ``maximize``, forbid the pairs that score less than this. It implies
            ``partial`` in the same way.
        unmatched_cost: Make only the pairs that are worth this price: minimise the sum of ``cost -
            unmatched_cost`` over the pairs made, or under ``maximize`` maximise it.
        row_capacity: The most partners of each row, as one number or one for each. No pair is made
            twice.
        col_capacity: The most partners of each column.
        row_minimum: The fewest partners of each row, as one number or one for each.
        col_minimum: The fewest partners of each column.
        ratio: Up to this many partners for each row, in rounds: as many rows as possible get one,
            then as many as possible two, and so on. Among those matchings, the cheapest is chosen.
        groups: A pair of the rows' labels and the columns' labels. Only equal labels may pair. It
            implies ``partial``, as ``max_cost`` does.
        missing: With ``"error"``, a missing cost is an error. With ``"skip"``, its row stays
            unmatched.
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
        InfeasibleError: If the side that must be filled cannot be, or a minimum cannot be met.

    Example:
        >>> assign([[5, 2, 4], [3, 1, 6], [4, 3, 3]]).total
        8
    """
    if (
        row_capacity is col_capacity is row_minimum is col_minimum is ratio is groups is None
        and warm_start is seed is time_limit is None
        and runs_plainly(missing, device, threads, progress, distributed)
    ):
        rules = rules_of(maximize, partial, max_cost, min_score, unmatched_cost)
        if small := assign_small(cost, rules):
            return small
    options, device = Options.among(locals()), kernel_device(device, cost)
    with Run(threads, device, time_limit, progress, distributed, seed=seed) as run:
        return cast(Matching, solve(parse(cost, None, None, options, run), warm_start, run))


def runs_plainly(
    missing: Missing, device: Device, threads: int | None, progress: bool | None, distributed: bool
) -> bool:
    """Return whether these options are valid, and ask nothing of a call that ends at once."""
    return (
        missing == "error"
        and device in (None, "cpu")
        and (threads is None or (type(threads) is int and threads > 0))
        and not (progress or distributed)
    )
