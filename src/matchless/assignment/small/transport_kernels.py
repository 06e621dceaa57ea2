"""Solving and proving a transport problem on its whole matrix, by column generation.

The network simplex works on a pool of a few arcs for each member, and keeps its tree throughout.
Whenever the pool is optimal, the whole matrix is priced, and the pairs that gain take the place of
idle arcs. The simplex sees rounded costs, so the duals are then computed from the true ones.
"""

import math
from typing import NamedTuple

import numpy as np

from matchless.assignment.small.crash import SINGLES, fill_forest, likely_pairs
from matchless.assignment.small.proof import (
    FLOAT_LIMIT,
    INTEGER_LIMIT,
    common_offset,
    within_rounding,
)
from matchless.assignment.solvers.dense import LANES, least_value, survey_row
from matchless.assignment.solvers.simplex import (
    UNLIMITED,
    Basis,
    Graph,
    first_basis,
    improve,
    store_flows,
)
from matchless.runtime.kernel import bare_kernel, kernel, signed, step
from matchless.runtime.rounding import OPTIMAL, TIE, TIER_GAP
from matchless.runtime.simd import (
    bits_below,
    bits_up_to,
    greater,
    least,
    load,
    lowest_bit,
    magnitude,
    store,
    where_below,
)

# The total mass, and the cost of the longest path, are integers of this many bits.
_MASS_BITS, _COST_BITS = 60, 61
_POOL = 7  # Arcs for each member, set on the `emd` benchmark. Two of them start as artificial.
_HEADROOM = 4  # A cap is this many times what the ordinary costs on a path can add up to.
_MOST_ROUNDS = 200  # The worst case of that benchmark takes a few dozen.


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


class _Work(NamedTuple):
    """The members that have weight, as nodes: the longer side, which is called rows, comes first.

    Attributes:
        cost: Their costs, padded to whole vectors.
        members, weights: Each node's position on its side, and its weight.
        units: That weight as an integer.
        duals: Each node's dual.
        prices: For each column and for the padding, minus its dual.
        picks: Room for a column for each lane.
    """

    cost: np.ndarray
    members: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    duals: np.ndarray
    prices: np.ndarray
    picks: np.ndarray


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
        work = _Work(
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
        if not (largest > 2.0**_COST_BITS / FLOAT_LIMIT and (largest + abs(shift)) * nodes < limit):
            continue

        arcs = _POOL * nodes
        graph = Graph(
            *(np.empty(arcs, np.uint32), np.empty(arcs, np.uint32)),
            *(np.empty(arcs, np.int64), np.empty(arcs, np.int64), np.empty(arcs, np.int64)),
        )
        # A path has at most one arc for each node, and two artificial ones of twice the cost.
        scale = math.ldexp(1.0, _COST_BITS - math.frexp(largest * (nodes + 4))[1])
        # The first flow needs two artificial arcs for each node, and at most one more.
        tails, heads = graph.tails[: arcs - 3 * nodes], graph.heads[: arcs - 3 * nodes]
        used = likely_pairs(work.cost, lowest, ordinary, work.weights, tails, heads)
        _empty_pool(work, graph, used, scale, signed(2 * largest * scale))
        fill_forest(tails[:used], heads[:used], work.units, graph.flows)
        _complete_flow(work, graph, used, scale)
        basis = first_basis(graph, nodes + 1)
        if not _generate_columns(work, graph, basis, scale, signed(TIE * largest * scale) + 1):
            continue

        _tree_duals(work, basis)
        u, v, checks = plans.row_duals[k, :n], plans.col_duals[k, :m], np.empty((4, nodes))
        count = _read_plan(matrix, work, graph, basis, flipped, unit, shift, plans, k, checks)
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
def _list_members(weights: np.ndarray, factor: float, node: int, work: _Work) -> None:
    for member in range(len(weights)):
        if weights[member] > 0:
            work.members[node], work.weights[node] = member, factor * weights[member]
            node += 1


@step
def _in_units(work: _Work, total: float) -> float:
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
def _copy_costs(matrix: np.ndarray, flipped: bool, work: _Work) -> tuple[float, float, float]:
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
def _cap_stand_ins(work: _Work, largest: float) -> tuple[float, float]:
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
def _best_in_lanes(work: _Work, i: int) -> tuple:
    """Return a row's least cost plus price in each lane, and note in ``picks`` where it starts."""
    width = work.cost.shape[1]
    lows = load(work.cost, i * width, LANES) + load(work.prices, 0, LANES)
    picks = where_below(lows, lows, 0.0, 0.0)
    for j in range(LANES, width, LANES):
        values = load(work.cost, i * width + j, LANES) + load(work.prices, j, LANES)
        picks = where_below(values, lows, float(j), picks)
        lows = where_below(values, lows, values, lows)
    store(work.picks, 0, picks)
    return lows


@step
def _set_arc(graph: Graph, arc: int, tail: int, head: int, cost: int, flow: int) -> None:
    graph.tails[arc], graph.heads[arc], graph.costs[arc], graph.flows[arc] = tail, head, cost, flow


@step
def _empty_pool(work: _Work, graph: Graph, used: int, scale: float, penalty: int) -> None:
    """Give the first arcs their costs, and the last ones, which are artificial, the ``penalty``.

    Those in between are loops, which never gain, until a pair takes their place.
    """
    n, nodes, arcs = len(work.cost), len(work.units), len(graph.tails)
    for arc in range(arcs):
        graph.capacities[arc], graph.flows[arc], graph.costs[arc] = UNLIMITED, 0, penalty
    for arc in range(used):
        graph.costs[arc] = signed(work.cost[graph.tails[arc], graph.heads[arc] - n] * scale)
    for arc in range(used, arcs - 2 * nodes):
        graph.tails[arc], graph.heads[arc] = 0, 0
    for node in range(nodes):
        graph.tails[arcs - 2 * nodes + node], graph.heads[arcs - 2 * nodes + node] = nodes, node
        graph.tails[arcs - nodes + node], graph.heads[arcs - nodes + node] = node, nodes


@step
def _complete_flow(work: _Work, graph: Graph, used: int, scale: float) -> None:
    """Send what is left of each row to its cheapest columns with room, or else to the root."""
    cost, prices, left = work.cost, work.prices, work.units
    n, nodes, arcs = len(cost), len(left), len(graph.tails)
    for j in range(len(prices)):
        prices[j] = 0.0 if n + j < nodes and left[n + j] else np.inf
    for i in range(n):
        while left[i]:
            lows = _best_in_lanes(work, i)
            best = least(lows)
            if best == np.inf:
                break
            lane = lowest_bit(bits_up_to(lows, best))
            j = signed(work.picks[lane]) + lane
            amount = min(left[i], left[n + j])
            _set_arc(graph, used, i, n + j, signed(cost[i, j] * scale), amount)
            left[i], left[n + j], used = left[i] - amount, left[n + j] - amount, used + 1
            prices[j] = prices[j] if left[n + j] else np.inf
    for node in range(nodes):
        graph.flows[arcs - (1 if node < n else 2) * nodes + node] = left[node]


@bare_kernel
def _generate_columns(
    work: _Work, graph: Graph, basis: Basis, scale: float, tolerance: int
) -> bool:
    """Pivot and refill the pool in turns, and return whether no pair is left that gains."""
    n, nodes, arcs = len(work.cost), len(work.units), len(graph.tails)
    potentials, links = basis.potentials, basis.parent_arcs
    # The oldest arcs go first. The likely pairs count as young, and the artificial arcs as old.
    links[nodes], arc, i = -1, arcs, 0
    for _ in range(_MOST_ROUNDS):
        while not improve(graph, basis, tolerance):
            pass
        for j in range(nodes - n):
            work.prices[j] = potentials[n + j] / scale
        unvisited = arcs
        for _ in range(n):
            if not unvisited:
                break
            i = i + 1 if i + 1 < n else 0
            gaining = bits_below(_best_in_lanes(work, i), (potentials[i] - tolerance // 2) / scale)
            while gaining:
                lane = lowest_bit(gaining)
                gaining &= gaining - 1
                j = signed(work.picks[lane]) + lane
                cost = signed(work.cost[i, j] * scale)
                while unvisited and cost - potentials[i] + potentials[n + j] < -tolerance:
                    arc, unvisited = (arc or arcs) - 1, unvisited - 1
                    in_tree = links[graph.tails[arc]] == arc or links[graph.heads[arc]] == arc
                    if not (in_tree or graph.flows[arc]):
                        _set_arc(graph, arc, i, n + j, cost, 0)
                        break
        if unvisited == arcs:
            store_flows(graph, basis)
            return True
    return False


@step
def _tree_duals(work: _Work, basis: Basis) -> None:
    """Make every real arc of the tree tight under the true costs, from the root down.

    Each row's dual is then set so that no pair undercuts it, whatever the rounding was.
    """
    n, root, duals, path = len(work.cost), len(work.duals), work.duals, work.units
    for node in range(root):
        duals[node] = 0.0 if basis.nodes[node].parent == root else np.nan
    for node in range(root):
        depth = 0
        while np.isnan(duals[node]):
            path[depth], depth, node = node, depth + 1, signed(basis.nodes[node].parent)
        for at in range(depth - 1, -1, -1):
            child = path[at]
            duals[child] = work.cost[min(node, child), max(node, child) - n] - duals[node]
            node = child
    for j in range(root - n):
        work.prices[j] = -duals[n + j]
    for i in range(n):
        duals[i] = least_value(work.cost, i, work.prices)


@step
def _read_plan(
    matrix: np.ndarray,
    work: _Work,
    graph: Graph,
    basis: Basis,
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
        arc = basis.parent_arcs[node]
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
def _read_duals(work: _Work, flipped: bool, shift: float, u: np.ndarray, v: np.ndarray) -> None:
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
