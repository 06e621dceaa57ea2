"""Solving and proving problems of transport on their whole matrices, one after another."""

import math
from typing import NamedTuple

import numpy as np

from matchless.assignment.small.column_generation import COST_BITS, Work, minimise
from matchless.assignment.small.crash import SINGLES
from matchless.assignment.small.proof import (
    FLOAT_LIMIT,
    INTEGER_LIMIT,
    common_offset,
    within_rounding,
)
from matchless.assignment.solvers.dense import LANES, survey_row
from matchless.assignment.solvers.simplex import (
    Graph,
)
from matchless.runtime.kernel import kernel, signed, step
from matchless.runtime.rounding import OPTIMAL, TIER_GAP
from matchless.runtime.simd import (
    greater,
    least,
    load,
    magnitude,
    where_below,
)

_MASS_BITS = 60  # The total mass is an integer of this many bits.
_HEADROOM = 4  # A cap is this many times what the ordinary costs on a path can add up to.


class PlanArrays(NamedTuple):
    """What the kernel fills, a row for each problem.

    Attributes:
        rows, cols, masses, costs: The pairs that carry mass, in no order, and then zeros.
        counts: How many they are, or -1 where a problem is left to ``transport``.
        row_duals, col_duals, gaps: As on a ``Plan``.
    """

    rows: np.ndarray
    cols: np.ndarray
    masses: np.ndarray
    costs: np.ndarray
    counts: np.ndarray
    row_duals: np.ndarray
    col_duals: np.ndarray
    gaps: np.ndarray


@kernel
def solve_each(
    costs: np.ndarray,
    offset: int,
    layout: np.ndarray,
    problems: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    leeway: float,
    plans: PlanArrays,
) -> None:
    """Solve ``problems``, whose costs start at ``offset`` less than their layout says.

    Args:
        a, b: A row of weights for each problem. ``b`` is scaled to the total of ``a``.
        leeway: By which part of the larger the two totals may differ.
    """
    for k in problems:
        start, n, m, integer = layout[k, 0] - offset, layout[k, 1], layout[k, 2], layout[k, 5] > 0
        matrix = costs[start : start + n * m].reshape((n, m))
        (rows, total), (cols, other) = _weighed(a[k, :n]), _weighed(b[k, :m])
        plans.counts[k] = -1
        if not (rows and cols and abs(total - other) <= leeway * max(total, other)):
            continue
        flipped, nodes, width = rows < cols, rows + cols, -(-min(rows, cols) // SINGLES) * SINGLES
        work = Work(
            np.empty((max(rows, cols), width)),
            *(np.empty(nodes, np.int64), np.empty(nodes), np.empty(nodes, np.int64)),
            *(np.empty(nodes), np.empty(width), np.empty(LANES)),
        )
        _list_members(a[k, :n], 1.0, cols if flipped else 0, work)
        _list_members(b[k, :m], total / other, 0 if flipped else rows, work)
        unit = _in_units(work, total)
        lowest, largest, shift = _copy_costs(matrix, flipped, work)
        ordinary, largest = _cap_stand_ins(work, largest)
        limit = INTEGER_LIMIT if integer else FLOAT_LIMIT / max(total, 1.0)
        if not (largest > 2.0**COST_BITS / FLOAT_LIMIT and (largest + abs(shift)) * nodes < limit):
            continue

        graph, links, ended = minimise(work, lowest, ordinary, largest)
        if not ended:
            continue
        u, v, checks = plans.row_duals[k, :n], plans.col_duals[k, :m], np.empty((4, nodes))
        count = _read_plan(matrix, work, graph, links, flipped, unit, shift, plans, k, checks)
        sizes, errors, coarsest = checks[1, :count], checks[2, :count], 0.0 if integer else np.inf
        if count and within_rounding(checks[0, :count], sizes, errors, lowest, coarsest):
            _read_duals(work, flipped, shift, u, v)
            if nodes == n + m or _price_absent(matrix, a[k, :n], b[k, :m], u, v, limit):
                plans.counts[k] = count


@step
def _weighed(weights: np.ndarray) -> tuple[int, float]:
    """Return how many weights are positive, or zero if they are not valid, and their total."""
    count, total = 0, 0.0
    for weight in weights:
        count, total = count + (weight > 0), total + (weight if weight >= 0 else np.nan)
    return count if 2.0**_MASS_BITS / FLOAT_LIMIT < total < FLOAT_LIMIT else 0, total


@step
def _list_members(weights: np.ndarray, factor: float, node: int, work: Work) -> None:
    for member in range(len(weights)):
        if weights[member] > 0:
            work.members[node], work.weights[node] = member, factor * weights[member]
            node += 1


@step
def _in_units(work: Work, total: float) -> float:
    """Turn the weights into integers with equal totals, and return the mass of one unit."""
    n, weights, units = len(work.cost), work.weights, work.units
    m, uniform = len(units) - n, True
    for node in range(n + m):
        uniform &= weights[node] == weights[0 if node < n else n]
    unit = weights[0] / m if uniform else math.ldexp(1.0, math.frexp(total)[1] - _MASS_BITS)
    excess, heaviest = 0, 0
    for node in range(n + m):
        units[node] = (m if node < n else n) if uniform else signed(np.ceil(weights[node] / unit))
        excess += units[node] if node < n else -units[node]
        heaviest = node if units[node] > units[heaviest] else heaviest
    units[heaviest] -= excess if heaviest < n else -excess
    return unit


@step
def _copy_costs(matrix: np.ndarray, flipped: bool, work: Work) -> tuple[float, float, float]:
    """Copy the costs less their common offset.

    Returns:
        The least of them, the largest size of one (NaN if any is invalid), and that offset.
    """
    cost, members, (n, width) = work.cost, work.members, work.cost.shape
    m, lowest, highest = len(members) - n, np.inf, -np.inf
    for i in range(n):
        if flipped:
            for j in range(m):
                cost[i, j] = matrix[members[n + j], members[i]]
        elif m == matrix.shape[1]:
            row = matrix[members[i]]
            for j in range(m):
                cost[i, j] = row[j]
        else:
            for j in range(m):
                cost[i, j] = matrix[members[i], members[n + j]]
        for j in range(m, width):
            cost[i, j] = np.inf
    for i in range(n):
        low, high = survey_row(cost, i, np.inf)
        lowest, highest = min(lowest, low), max(highest, high)
    if abs(lowest) == np.inf:
        return lowest, np.nan, 0.0
    shift = common_offset(lowest, highest)
    for i in range(n if shift else 0):
        for j in range(m):
            cost[i, j] -= shift
    return lowest - shift, max(highest - shift, shift - lowest) or 1.0, shift


@step
def _cap_stand_ins(work: Work, largest: float) -> tuple[float, float]:
    """Lower costs that stand for "never", which would leave the rest too few bits as integers.

    Duals that hold for the lower costs hold for the true ones. Only a plan that pays one is lost.

    Returns:
        The largest size of an ordinary cost, and of any cost.
    """
    cost = work.cost.reshape(-1)
    sizes = where_below(load(cost, 0, LANES), 0.0, 0.0, 0.0)
    for at in range(0, len(cost), LANES):
        values = load(cost, at, LANES)
        sizes = greater(where_below(values, largest / 2, magnitude(values), 0.0), sizes)
    ordinary = -least(sizes * -1.0)
    cap = _HEADROOM * len(work.units) * ordinary
    if not 0 < cap < largest / 2:
        return largest, largest
    if largest < cap * TIER_GAP:
        return ordinary, largest
    for at in range(len(cost)):
        cost[at] = min(cost[at], cap) if cost[at] < np.inf else np.inf
    return ordinary, cap


@step
def _read_plan(
    matrix: np.ndarray,
    work: Work,
    graph: Graph,
    links: np.ndarray,
    flipped: bool,
    unit: float,
    shift: float,
    plans: PlanArrays,
    k: int,
    checks: np.ndarray,
) -> int:
    """List the pairs and what ``within_rounding`` asks about them.

    Returns:
        Their number, or zero if they do not move every member's weight.
    """
    root, duals, count, gap = len(work.duals), work.duals, 0, 0.0
    unmoved, total = checks[3], 0.0
    for node in range(root):
        unmoved[node], total = work.weights[node], total + work.weights[node]
    for node in range(root):
        arc = links[node]
        i, j = signed(graph.tails[arc]), signed(graph.heads[arc])
        if not graph.flows[arc] or max(i, j) == root:
            continue
        # A weight below one unit was rounded up.
        mass = min(graph.flows[arc] * unit, work.weights[i], work.weights[j])
        unmoved[i], unmoved[j] = unmoved[i] - mass, unmoved[j] - mass
        row, col = work.members[j if flipped else i], work.members[i if flipped else j]
        plans.rows[k, count], plans.cols[k, count] = row, col
        plans.masses[k, count], plans.costs[k, count] = mass, matrix[row, col]
        cost = matrix[row, col] - shift
        checks[0, count], checks[1, count] = abs(cost), max(abs(cost), abs(duals[i]), abs(duals[j]))
        checks[2, count] = cost - duals[j] - duals[i]
        count, gap = count + 1, gap + mass * checks[2, count]
    plans.gaps[k] = gap
    for node in range(root):
        # The leeway of a plan is OPTIMAL of one side's total. Half of it is left to the checker.
        if not (abs(unmoved[node]) <= OPTIMAL * total / 4 and duals[node] < np.inf):
            return 0
    return count


@step
def _read_duals(work: Work, flipped: bool, shift: float, u: np.ndarray, v: np.ndarray) -> None:
    for node in range(len(work.duals)):
        if (node < len(work.cost)) != flipped:
            u[work.members[node]] = work.duals[node] + shift
        else:
            v[work.members[node]] = work.duals[node]


@step
def _price_absent(
    matrix: np.ndarray, a: np.ndarray, b: np.ndarray, u: np.ndarray, v: np.ndarray, limit: float
) -> bool:
    """Give the members without weight the largest duals that hold, if their costs are valid."""
    valid = True
    for j in range(len(b)):
        v[j] = v[j] if b[j] else np.inf
    for i in range(len(a)):
        if not a[i]:
            best = np.inf
            for j in range(len(b)):
                best = min(best, matrix[i, j] - v[j] if b[j] else np.inf)
            u[i] = best if best < np.inf else 0.0
        for j in range(len(b)):
            valid &= (abs(matrix[i, j]) <= limit) | (matrix[i, j] == np.inf)
            v[j] = v[j] if b[j] else min(v[j], matrix[i, j] - u[i])
    for j in range(len(b)):
        v[j] = v[j] if v[j] < np.inf else 0.0
    return valid
