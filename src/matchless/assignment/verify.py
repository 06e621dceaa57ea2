"""Checking a matching or a transport plan against every pair, without the solver.

Any duals give a lower bound once each row's dual is lowered until no pair undercuts it. So the
checker trusts nothing in a result: it recomputes the costs, lowers the duals, and then holds each
pair in use to the rounding of its own costs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from matchless.assignment.certificate import Audit, Duals, Tolerances
from matchless.assignment.constraints import Constraints, Options
from matchless.assignment.network import Flow, Side
from matchless.assignment.problem import Problem, parse
from matchless.assignment.result import Matching, Plan
from matchless.assignment.scaling import levels_of, solvers_duals
from matchless.costs.function import FunctionCost
from matchless.costs.metrics import Metric
from matchless.frames import Missing, Names, Tabular
from matchless.frames.options import Calipers, Groups, PerMember
from matchless.frames.sides import Sides
from matchless.runtime.checks import real_array
from matchless.runtime.devices import kernel_device
from matchless.runtime.errors import InputError, InputTypeError, Option
from matchless.runtime.rounding import (
    EQUAL,
    OPTIMAL,
    ROUNDOFF,
    exact_total,
    sampled_median,
    weighted_sum,
)
from matchless.runtime.run import Run
from matchless.runtime.types import Array, Device, Matrix

_ONLY_MATCHINGS = "unmatched_cost row_capacity col_capacity row_minimum col_minimum ratio"
_ONLY_PLANS = "a b mass normalize"
_CHECKERS_SHARE = 1 / 4  # Of a pair's tolerance: how far below a dual a scan's bound may lie.
_NOISE_MARGIN = 4  # A function's sampled disagreement with itself is allowed this many times.


@dataclass(frozen=True)
class Verification:
    """What ``verify`` found. It is true when the answer is valid and optimal.

    Attributes:
        valid: Whether the pairs keep every constraint, and the result reports them rightly.
        optimal: Whether it is valid, and each pair is proved right within its own tolerance.
        total: The recomputed total cost.
        gap: The objective less a proved lower bound, or ``inf`` without one.
        tolerance: The sum of the pairs' tolerances; zero for integer costs.
        problems: What is wrong, in sentences.
    """

    valid: bool
    optimal: bool
    total: float
    gap: float
    tolerance: float
    problems: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.optimal


def verify(
    result: Matching | Plan,
    x: Matrix | Tabular | None = None,
    y: Matrix | Tabular | None = None,
    metric: Metric | None = None,
    *,
    cost: Matrix | Sides | None = None,
    pairs: Sequence[Array] | np.ndarray | None = None,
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
    a: PerMember | None = None,
    b: PerMember | None = None,
    mass: float | None = None,
    normalize: bool = False,
    seed: int | None = None,
    device: Device = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Verification:
    """Check that ``result`` is optimal, in one pass over all pairs and in linear memory.

    Call it as ``verify(result, x, y, ...)`` for vectors, or as ``verify(result, cost, ...)`` for
    given costs, with the options of the call that made the result.

    Args:
        result: The matching or transport plan to check.
        x: The first set of points or, without ``y``, the matrix of costs.
        y: The second set of points.
        metric: ``"sqeuclidean"``, ``"euclidean"``, ``"cosine"``, ``"dot"``, ``"cityblock"``,
            ``"mahalanobis"`` or ``"haversine"``, or a function of two blocks of points.
        cost: The matrix of costs, in the place of ``x`` and ``y``.
        pairs: The rows and the columns to check in the place of the result's own, such as another
            solver's answer. The result then only lends its duals. For a plan, the masses come
            third.
        maximize: Whether the greatest total was sought.
        partial: Whether as many pairs, or as much mass, as possible was sought.
        max_cost: The cost above which a pair is forbidden.
        min_score: The score below which a pair is forbidden, under ``maximize``.
        unmatched_cost: The price that a pair must be worth.
        row_capacity: The most partners of each row.
        col_capacity: The most partners of each column.
        row_minimum: The fewest partners of each row.
        col_minimum: The fewest partners of each column.
        ratio: The most partners of each row, given in rounds.
        groups: The names of columns, or both sides' labels, on which partners must agree.
        missing: ``"error"``, or ``"skip"`` if rows that lack a value were left out.
        calipers: The largest differences allowed within a pair.
        covariance: The covariance matrix for ``"mahalanobis"``.
        columns: The columns that are coordinates.
        exclude: Columns to leave out of the coordinates.
        categories: Coordinates whose numbers are only codes of categories.
        standardize: Whether the coordinates were standardized.
        a: For a plan, the weights of the rows.
        b: For a plan, the weights of the columns.
        mass: For a plan, the mass that had to move.
        normalize: For a plan, whether each side's weights were scaled to a total of 1.
        seed: Accepted so that one set of options serves both calls. It plays no part.
        device: ``"cpu"`` or ``"cuda"``. The default is where the inputs are.
        threads: The most threads to use, by default all cores. The answer does not depend on it.
        progress: Whether long work shows a progress bar. By default it does in a terminal.

    Example:
        >>> from matchless import assign
        >>> cost = [[5, 2, 4], [3, 1, 6], [4, 3, 3]]
        >>> bool(verify(assign(cost), cost))
        True
        >>> verify(assign(cost), cost, pairs=([0, 1, 2], [0, 1, 2])).gap
        1.0
    """
    options = Options.among(locals())
    if not isinstance(result, Matching | Plan):
        raise InputTypeError(
            f"result must be a Matching or a Plan, but is a {type(result).__name__}."
        )
    divisible = isinstance(result, Plan)
    for name in (_ONLY_MATCHINGS if divisible else _ONLY_PLANS).split():
        if options.has(name):
            kind = type(result).__name__
            raise InputError(
                "{option} has no meaning for a {kind}.", option=Option(name), kind=kind
            )
    if (x is None) == (cost is None) or (x is None and y is not None):
        raise InputError("give either the two sides x and y, or one matrix of costs.")
    x = cost if x is None else x
    with Run(threads, kernel_device(device, x, y), None, progress, description="Checking") as run:
        return check_answer(parse(x, y, metric, options, run, divisible), result, pairs, run)


def check_answer(
    problem: Problem, result: Matching | Plan, pairs: Sequence[Array] | np.ndarray | None, run: Run
) -> Verification:
    """Do the work of ``verify`` on a problem that is already parsed."""
    if isinstance(result, Plan) and pairs is not None:
        if len(pairs) != 3:
            raise InputError("the pairs of a plan are three sequences: rows, columns and masses.")
        result, pairs = replace(result, masses=real_array(pairs[2], "masses")), pairs[:2]
    rows, cols = _ends((result.rows, result.cols) if pairs is None else pairs)
    if problems := _malformed(result, rows, cols, problem.cost.shape):
        return Verification(False, False, np.nan, np.inf, 0.0, tuple(problems))
    rows, cols = rows.astype(np.int64), cols.astype(np.int64)
    flow = Flow.of_pairs(rows, cols, problem.cost.pairs(rows, cols))
    if isinstance(result, Plan):
        flow = flow._replace(amounts=np.asarray(result.masses, np.float64))
    constraints = _in_masses(problem)
    if problems := _breaches(flow, constraints):
        return Verification(False, False, np.nan, np.inf, 0.0, tuple(problems))
    costs = problem.callers_costs(flow)
    total = exact_total(costs * flow.amounts if isinstance(result, Plan) else costs)
    noise = problem.cost.noise(rows, cols) if isinstance(problem.cost, FunctionCost) else 0.0
    noise *= _NOISE_MARGIN
    if pairs is None and (problems := _misreported(result, flow, costs, total, noise)):
        return Verification(False, False, total, np.inf, 0.0, tuple(problems))

    audit = Audit(problem, constraints, flow, run)
    if problems := _too_little(audit, result, run):
        return Verification(True, False, total, np.inf, 0.0, tuple(problems))
    gap, tolerance, problems = _judge(audit, solvers_duals(problem, result), noise, run)
    return Verification(True, not problems, total, gap, tolerance, tuple(problems))


def _ends(pairs: Sequence[Array] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not hasattr(pairs, "__len__") or len(pairs) not in (0, 2):
        raise InputError(
            "pairs must be two sequences, the rows and the columns. Transpose a list of pairs."
        )
    rows, cols = pairs if len(pairs) else np.empty((2, 0), np.int64)
    return real_array(rows, "pairs", ndim=1), real_array(cols, "pairs", ndim=1)


def _in_masses(problem: Problem) -> Constraints:
    """Return the constraints with the weights as given, in the place of the solver's integers."""
    constraints, weights = problem.constraints, problem.weights
    if weights is None:
        return constraints
    rows, cols = (Side(own, own * weights.balanced) for own in (weights.a, weights.b))
    leeway = 2 * constraints.leeway * problem.unit
    return replace(constraints, rows=rows, cols=cols, volume=weights.mass, leeway=leeway)


def _malformed(
    result: Matching | Plan, rows: np.ndarray, cols: np.ndarray, shape: tuple[int, int]
) -> list[str]:
    if len(rows) != len(cols):
        return [f"there are {len(rows)} rows in the pairs, but {len(cols)} columns."]
    if isinstance(result, Plan) and np.shape(result.masses) != rows.shape:
        return [f"the plan has {np.size(result.masses)} masses for {len(rows)} pairs."]
    corrections = np.shape(result.dual_corrections)
    if (np.shape(result.row_duals), np.shape(result.col_duals)) != ((shape[0],), (shape[1],)) or (
        all(corrections) and corrections[1:] != (sum(shape),)
    ):
        sizes = f"{np.size(result.row_duals)} x {np.size(result.col_duals)}"
        return [f"the result is for a problem of {sizes}, but this one is {shape[0]} x {shape[1]}."]
    members = (np.r_[rows, result.cover_rows], np.r_[cols, result.cover_cols])
    return [
        f"{ends[bad][0]} is not the number of any {noun}."
        for noun, ends, size in zip(("row", "column"), members, shape, strict=True)
        if (bad := (ends < 0) | (ends >= size) | (ends != np.floor(ends))).any()
    ]


def _breaches(flow: Flow, constraints: Constraints) -> list[str]:
    """Return the first breach of each constraint, other than the minimums."""
    rows, cols, labels = flow.rows, flow.cols, constraints.labels
    keys = rows * constraints.shape[1] + cols
    order, repeated = np.argsort(keys, kind="stable"), np.zeros(len(keys), bool)
    repeated[order[1:]] = np.diff(keys[order]) == 0
    breaches = {
        "are paired twice": repeated,
        "may not be paired": flow.costs == np.inf,
        "have a mass that is not a positive number": ~(
            (flow.amounts > 0) & (flow.amounts < np.inf)
        ),
    }
    if labels is not None:
        breaches["are in different groups"] = labels[0][rows] != labels[1][cols]
    problems = [
        f"row {rows[bad.argmax()]} and column {cols[bad.argmax()]} {breach}."
        for breach, bad in breaches.items()
        if bad.any()
    ]
    sides = (constraints.rows, constraints.cols), flow.loads(*constraints.shape)
    for noun, side, load in zip(("row", "column"), *sides, strict=True):
        if (over := load > side.capacity + constraints.leeway).any():
            at, unit = over.argmax(), "of mass" if constraints.divisible else "partners"
            problems.append(f"{noun} {at} has {load[at]} {unit}, but room for {side.capacity[at]}.")
    return problems


def _misreported(
    result: Matching | Plan, flow: Flow, costs: np.ndarray, total: float, noise: float
) -> list[str]:
    if np.shape(result.costs) != costs.shape:
        return [f"the result has {np.size(result.costs)} costs for {len(costs)} pairs."]
    problems = []
    slack = OPTIMAL * np.abs(costs.astype(float)) + noise
    if (wrong := ~(np.abs(result.costs - costs) <= slack * (costs.dtype.kind == "f"))).any():
        at = wrong.argmax()
        problems.append(
            f"row {flow.rows[at]} and column {flow.cols[at]} "
            f"cost {costs[at]}, not {result.costs[at]}."
        )
    elif result.total != total and not abs(result.total - total) <= weighted_sum(
        slack, flow.amounts
    ) * isinstance(total, float):
        problems.append(f"the total is {total}, not {result.total}.")
    if isinstance(result, Matching):
        loads = flow.loads(len(result.row_duals), len(result.col_duals))
        for name, load in zip(("unmatched_rows", "unmatched_cols"), loads, strict=True):
            if not np.array_equal(getattr(result, name), np.flatnonzero(load == 0)):
                problems.append(f"{name} does not agree with the pairs.")
    return problems


def _member(audit: Audit, position: int) -> str:
    return f"row {position}" if position < audit.n else f"column {position - audit.n}"


def _too_little(audit: Audit, result: Matching | Plan, run: Run) -> list[str]:
    """Say so if a load is below its minimum, or if the cuts allow more pairs."""
    constraints, flow = audit.constraints, audit.flow
    if len(short := np.flatnonzero(audit.loads < audit.minimum - constraints.leeway)):
        lack = "little mass" if constraints.divisible else "few partners"
        return [f"{_member(audit, short[0])} has too {lack}."]
    if not audit.feasible:
        return [f"the plan moves a mass of {flow.amounts.sum()}, not {constraints.volume}."]
    if constraints.goal != "most":
        return []
    row_levels, col_levels = levels_of(audit.problem, result)
    proved = audit.suits_levels(row_levels, col_levels)
    for level in np.unique(row_levels[row_levels <= constraints.rounds]):
        ceilings = np.where(row_levels == level, np.inf, -np.inf)
        prices, slips = np.where(col_levels > level, 0.0, np.inf), np.zeros(audit.n)
        found = audit.least_values(audit.problem.cost, ceilings, prices, slips, np.inf, run)
        proved = proved and np.array_equal(found, ceilings)
    if proved:
        return []
    if constraints.divisible:
        return [f"nothing proves that {flow.amounts.sum()} is the most mass that can move."]
    fairly = ", round by round" if constraints.rounds > 1 else ""
    return [f"nothing proves that {len(flow.rows)} pairs are the most that can be made{fairly}."]


def _judge(
    audit: Audit, duals: Duals | None, noise: float, run: Run
) -> tuple[float, float, list[str]]:
    """Return the gap and the tolerance in the caller's units, and the worst error beyond it."""
    problem, flow, n = audit.problem, audit.flow, audit.n
    if duals is None or (audit.constraints.rounds > 1 and duals.price < 0):
        return np.inf, 0.0, ["the duals leave a gap of inf."]
    leading = duals.terms[0]
    sizes = np.abs(leading) + np.repeat([abs(duals.price), 0], problem.cost.shape)
    # Duals are rounded when a matrix's common offset is put back on them.
    noise += 0 if problem.exact else ROUNDOFF * abs(problem.scaling.offset * problem.scaling.factor)
    tolerances = Tolerances(*(own + noise for own in audit.tolerances(sizes)))
    exactly = bool(audit.unresolved(sizes, tolerances).any())
    exactly |= problem.exact and bool((duals.terms % 1).any() or len(duals.terms) > 1)
    slips = np.where(audit.can_add[:n] > 0, tolerances.members[:n], np.inf)
    np.minimum.at(slips, flow.rows, tolerances.pairs)
    slips = _CHECKERS_SHARE * np.where(slips < np.inf, slips, tolerances.members[:n])
    # A huge cost that is not in use may undercut a dual by its own rounding.
    allowance = 0.0 if problem.exact else EQUAL
    cost, ceilings = problem.cost, leading[:n]
    prices = allowance * np.abs(leading[n:]) - leading[n:]
    if exactly:
        cost, ceilings, prices = duals.reduced_cost(problem, allowance), np.zeros(n), 0 * prices
    run.stage("Checking", 1)
    tie = sampled_median(slips) / 4
    falls = ceilings - audit.least_values(cost, ceilings, prices, slips, tie, run)
    judgement = audit.judge(duals, tolerances, exactly, falls)
    scale = abs(problem.scaling.factor)
    gap, tolerance = judgement.gap / scale, judgement.tolerance / scale
    errors = np.r_[judgement.pair_errors, judgement.member_errors]
    allowed = np.concatenate(tolerances)
    if not len(wrong := np.flatnonzero(~(errors <= allowed))):
        return gap, tolerance, []
    at = wrong[errors[wrong].argmax()]
    pair = at < len(flow.rows)
    where = (
        f"row {flow.rows[at]} and column {flow.cols[at]}"
        if pair
        else _member(audit, at - len(flow.rows))
    )
    return (
        gap,
        tolerance,
        [
            f"the duals leave a gap of {gap:.6g}. Of that, {errors[at] / scale:.3g} "
            f"falls on {where}, where rounding explains {allowed[at] / scale:.3g}."
        ],
    )
