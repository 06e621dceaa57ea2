"""Checking a matching against every pair, without the solver.

Any duals give a lower bound once each row's dual is lowered until no pair undercuts it. So the
checker trusts nothing in a result: it recomputes the costs, repairs the duals, and measures the gap
that is left.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from matchless.assignment.problem import Constraints, check_limit
from matchless.assignment.result import Matching
from matchless.assignment.transport import Lots
from matchless.assignment.units import Units, total
from matchless.costs.base import Cost
from matchless.costs.given import EXACT, GivenMatrix
from matchless.costs.metrics import Metric, metric_cost
from matchless.costs.products import middle
from matchless.costs.reading import WIDEST
from matchless.costs.tiled import FunctionCost
from matchless.runtime.checks import real_array
from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError, InputTypeError
from matchless.runtime.run import Run
from matchless.runtime.threads import spans


@dataclass(frozen=True)
class Verification:
    """What ``verify`` found. It is true when the matching is valid and optimal.

    Attributes:
        valid: Whether the pairs keep every constraint, and the result reports them rightly.
        optimal: Whether it is valid and ``gap`` is at most ``tolerance``.
        total: The recomputed sum of the pairs' costs.
        gap: The objective less a proved lower bound, or ``inf`` without one.
        tolerance: The gap that float64 rounding can explain; zero for integer costs.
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
    result: Matching,
    x: Any,
    y: Any = None,
    metric: Metric | None = None,
    *,
    pairs: tuple[Any, Any] | None = None,
    maximize: bool = False,
    partial: bool = False,
    max_cost: float | None = None,
    unmatched_cost: float | None = None,
    row_capacity: Any = None,
    col_capacity: Any = None,
    groups: Any = None,
    calipers: Any = None,
    covariance: Any = None,
    device: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Verification:
    """Check that ``result`` is an optimal matching, in one pass over all pairs and linear memory.

    Call it as ``verify(result, x, y, ...)`` after ``match``, or as ``verify(result, cost, ...)``
    after ``assign``, with the same options.

    Args:
        pairs: Rows and columns to check in the place of the result's own, such as another solver's
            answer. The result then only lends its duals.

    Example:
        >>> from matchless import assign
        >>> cost = [[5, 2, 4], [3, 1, 6], [4, 3, 3]]
        >>> bool(verify(assign(cost), cost))
        True
        >>> verify(assign(cost), cost, pairs=([0, 1, 2], [0, 1, 2])).gap
        1.0
    """
    if not isinstance(result, Matching):
        raise InputTypeError(f"result must be a Matching, but is a {type(result).__name__}.")
    if y is None and any(option is not None for option in (metric, calipers, covariance)):
        raise InputError("metric, calipers and covariance need both x and y, not a cost matrix.")
    limit = check_limit(max_cost)
    with Run(threads, choose_device(device, x, y), None, progress, description="Checking") as run:
        given = GivenMatrix(x, maximize, limit, run) if y is None else None
        cost = (
            given.cost()
            if given
            else metric_cost(x, y, metric or "sqeuclidean", maximize, limit, covariance, calipers)
        )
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
        factor, offset = given.reading[:2] if given else (-1.0 if maximize else 1.0, 0.0)
        units = Units(factor, offset, constraints)
        rows, cols = (
            real_array(ends, "pairs", ndim=1) for ends in (pairs or (result.rows, result.cols))
        )
        if problems := _malformed(result, rows, cols, cost.shape):
            return Verification(False, False, np.nan, np.inf, 0.0, tuple(problems))
        rows, cols = rows.astype(np.int64), cols.astype(np.int64)
        lots = Lots(rows, cols, np.ones(len(rows), np.int64), cost.pairs(rows, cols))
        if problems := _broken(lots, constraints):
            return Verification(False, False, np.nan, np.inf, 0.0, tuple(problems))
        costs = given.entries(rows, cols) if given else factor * lots.costs
        noise = _noise(cost, lots)
        if pairs is None and (problems := _misreported(result, costs, noise, cost.shape)):
            return Verification(False, False, total(costs), np.inf, 0.0, tuple(problems))

        problems = _too_few(result, cost, lots, constraints, run)
        gap, allowance = (np.inf, 0.0) if problems else _gap(result, cost, given, lots, units, run)
        allowance += 4 * noise * len(rows)
        if not problems and not gap <= allowance:
            problems = [
                f"the duals leave a gap of {gap:.6g}, above the tolerance of {allowance:.3g}."
            ]
        return Verification(True, not problems, total(costs), gap, allowance, tuple(problems))


def _malformed(
    result: Matching, rows: np.ndarray, cols: np.ndarray, shape: tuple[int, int]
) -> list[str]:
    if len(rows) != len(cols):
        return [f"there are {len(rows)} rows in the pairs, but {len(cols)} columns."]
    if (np.shape(result.row_duals), np.shape(result.col_duals)) != ((shape[0],), (shape[1],)):
        sizes = f"{np.size(result.row_duals)} x {np.size(result.col_duals)}"
        return [f"the result is for a problem of {sizes}, but this one is {shape[0]} x {shape[1]}."]
    members = (np.r_[rows, result.cover_rows], np.r_[cols, result.cover_cols])
    return [
        f"{ends[bad][0]} is not the number of any {noun}."
        for noun, ends, size in zip(("row", "column"), members, shape, strict=True)
        if (bad := (ends < 0) | (ends >= size) | (ends != np.floor(ends))).any()
    ]


def _broken(lots: Lots, constraints: Constraints) -> list[str]:
    """Return the first breach of each constraint."""
    rows, cols = lots.rows, lots.cols
    places = constraints.supply, constraints.capacity
    keys = rows * len(places[1]) + cols
    order, repeated = np.argsort(keys, kind="stable"), np.zeros(len(keys), bool)
    repeated[order[1:]] = np.diff(keys[order]) == 0
    breaches = {"are paired twice": repeated, "may not be paired": lots.costs == np.inf}
    if constraints.labels is not None:
        breaches["are in different groups"] = (
            constraints.labels[0][rows] != constraints.labels[1][cols]
        )
    problems = [
        f"row {rows[bad.argmax()]} and column {cols[bad.argmax()]} {breach}."
        for breach, bad in breaches.items()
        if bad.any()
    ]
    for noun, most, load in zip(
        ("row", "column"), places, lots.loads(*map(len, places)), strict=True
    ):
        if (over := load > most).any():
            at = over.argmax()
            problems.append(f"{noun} {at} has {load[at]} partners, but room for {most[at]}.")
    return problems


def _noise(cost: Cost, lots: Lots) -> float:
    """Return how far a user's function disagrees with itself between blocks of different shapes."""
    if not isinstance(cost, FunctionCost) or not len(lots.rows):
        return 0.0
    sample = lots.select(np.s_[:: max(len(lots.rows) // 32, 1)])
    block = cost.block(sample.rows, sample.cols)
    singly = np.hstack([cost.block(sample.rows, sample.cols[j : j + 1]) for j in range(len(block))])
    finite = np.isfinite(block) & np.isfinite(singly)
    return float(np.abs(block[finite] - singly[finite]).max(initial=0))


def _misreported(
    result: Matching, costs: np.ndarray, noise: float, shape: tuple[int, int]
) -> list[str]:
    if np.shape(result.costs) != costs.shape:
        return [f"the result has {np.size(result.costs)} costs for {len(costs)} pairs."]
    problems = []
    slack = 2.0**-44 * np.abs(costs) + 4 * noise if costs.dtype.kind == "f" else 0
    if (wrong := ~(np.abs(result.costs - costs) <= slack)).any():
        at = wrong.argmax()
        problems.append(
            f"row {result.rows[at]} and column {result.cols[at]} "
            f"cost {costs[at]}, not {result.costs[at]}."
        )
    elif result.total != total(costs) and not abs(result.total - total(costs)) <= np.sum(slack):
        problems.append(f"the total is {total(costs)}, not {result.total}.")
    sides = ((result.rows, result.unmatched_rows), (result.cols, result.unmatched_cols))
    for name, (ends, unmatched), size in zip(("rows", "cols"), sides, shape, strict=True):
        if not np.array_equal(unmatched, np.flatnonzero(np.bincount(ends, minlength=size) == 0)):
            problems.append(f"unmatched_{name} does not agree with the pairs.")
    return problems


def _too_few(
    result: Matching, cost: Cost, lots: Lots, constraints: Constraints, run: Run
) -> list[str]:
    """Say so if a side that must be filled is not, or if the cut allows more pairs."""
    places, (n, m) = (constraints.supply, constraints.capacity), cost.shape
    loads = lots.loads(n, m)
    if constraints.goal in ("rows", "columns"):
        side = constraints.goal == "columns"
        short = np.flatnonzero(loads[side] < places[side])
        return [f"{constraints.goal[:-1]} {at} has too few partners." for at in short[:1]]
    if constraints.goal == "price":
        return []
    rows, cols = np.zeros(n, bool), np.zeros(m, bool)
    rows[result.cover_rows], cols[result.cover_cols] = True, True
    # No matching has more pairs than the cover has places, plus the allowed pairs that it misses.
    most = (
        places[0][rows].sum() + places[1][cols].sum() + (~rows[lots.rows] & ~cols[lots.cols]).sum()
    )
    prices, levels = np.where(cols, np.inf, 0.0), np.where(rows, -np.inf, np.inf)
    repaired, _ = _repair(cost, lots, constraints, levels, prices, np.zeros(n), np.inf, run)
    if len(lots.rows) < most or (repaired < levels).any():
        return [f"nothing proves that {len(lots.rows)} pairs are the most that can be made."]
    return []


def _gap(
    result: Matching, cost: Cost, given: GivenMatrix | None, lots: Lots, units: Units, run: Run
) -> tuple[float, float]:
    """Return the gap and its tolerance, in the user's units."""
    constraints = units.constraints
    u, v, price = units.inward(result)
    if not (np.isfinite(u).all() and np.isfinite(v).all() and np.isfinite(price)):
        return np.inf, 0.0
    ceilings: Any = constraints.ceilings(0)
    u, v = (
        dual if top == np.inf else np.minimum(dual, 0)
        for dual, top in zip((u, v), ceilings, strict=True)
    )
    exact = cost.whole and price % 1 == 0 and not (u % 1).any() and not (v % 1).any()
    exact = (
        exact and max(np.abs(u).max(initial=0), np.abs(v).max(initial=0), abs(price)) <= 4 * EXACT
    )
    if (
        given
        and not exact
        and u.dtype.kind == v.dtype.kind == "i"
        and abs(price) <= EXACT
        and price % 1 == 0
    ):
        if lots.costs.max(initial=0) >= WIDEST:
            return np.inf, 0.0
        # Take the duals off in integers, which leaves small numbers wherever it matters.
        cost, exact = given.cost(shifts=(u + int(price), v)), True
        lots = lots._replace(costs=cost.pairs(lots.rows, lots.cols))
        ceilings, price = (ceilings[0] - u, ceilings[1] - v), 0
        u, v = np.zeros(len(u)), np.zeros(len(v))
    u, v = u.astype(float), v.astype(float)
    sizes = np.abs(u) + abs(price)
    sizes[lots.rows] = sizes[lots.rows] + np.abs(lots.costs)
    blur = 2.0**-47 * middle(sizes) * (not exact)
    slips = 2.0**-47 * sizes * (not exact) + 3 * blur
    run.stage("Checking", 1)
    levels, largest = _repair(cost, lots, constraints, u + price, -v, slips, blur, run)
    u = np.minimum(u, levels - price)
    gap = constraints.gap(lots._replace(costs=lots.costs - price), (u, v), ceilings)
    allowance = 0.0
    if not exact:
        # Honest duals are sums of costs along paths. Larger ones must not widen the tolerance.
        most = 64 * sum(cost.shape) * max(largest, np.abs(lots.costs).max(initial=0)) or 1
        allowance = constraints.tolerance(lots, (u, v), price, most)
        allowance += 2.0**-51 * abs(units.offset * units.factor) * len(lots.rows)
    return gap / abs(units.factor), allowance / abs(units.factor)


def _repair(
    cost: Cost,
    lots: Lots,
    constraints: Constraints,
    levels: np.ndarray,
    prices: np.ndarray,
    slips: np.ndarray,
    blur: float,
    run: Run,
) -> tuple[np.ndarray, float]:
    """Lower each row's level to the least cost plus price of the pairs that it could still make.

    A rough scan's bound will do where it is within ``slips`` of the level.

    Returns:
        The levels, and the size of the largest cost that was looked at.
    """
    n, m = cost.shape
    levels, largest = levels.copy(), 0.0
    # Where capacities alone keep a pair from being made twice, the pairs made count as well.
    made = np.r_[np.sort(lots.rows * m + lots.cols) if constraints.once else [], n * m].astype(
        np.int64
    )
    lengths = 2 << np.ceil(np.log2(1 + lots.loads(n, m)[0] * constraints.once)).astype(int)
    for rows, cols in constraints.parts():
        rows, cols = rows[levels[rows] > -np.inf], cols[prices[cols] < np.inf]
        if not len(rows) or not len(cols):
            continue
        part = cost if (len(rows), len(cols)) == (n, m) else cost.take(rows, cols)
        for length in np.unique(lengths[rows]).tolist():
            alike = np.flatnonzero(lengths[rows] == length)
            for span in spans(len(alike), max(2**18 // length, 1)):
                asked = alike[span]
                for k, precise in (
                    (max(length, 8), False),
                    (8 * length + 64, False),
                    (length, True),
                ):
                    rough = blur if blur == np.inf or not precise else 0.0
                    found = part.scan(asked, prices[cols], min(k, len(cols)), run, rough, precise)
                    i, j = rows[asked], cols[found.cols]
                    keys = i[:, None] * m + j
                    values = np.where(
                        made[np.searchsorted(made, keys)] == keys, np.inf, found.costs + prices[j]
                    )
                    largest = max(largest, np.abs(found.costs[found.costs < np.inf]).max(initial=0))
                    levels[i] = np.minimum(levels[i], values.min(1))
                    unsure = (found.bounds < levels[i] - slips[i]) & (not precise)
                    levels[i[~unsure]] = np.minimum(levels[i], found.bounds)[~unsure]
                    if not len(asked := asked[unsure]):
                        break
                run.advance((span.stop - span.start) / n)
    return levels, largest
