"""Solving a problem of transport on its whole matrix, by column generation.

The network simplex works on a pool of a few arcs for each member, and keeps its tree throughout.
Whenever the pool is optimal, the whole matrix is priced, and the pairs that gain take the place of
idle arcs. The simplex sees rounded costs, so the duals are then computed from the true ones.
"""

import math
from typing import NamedTuple

import numpy as np

from matchless.assignment.small.crash import fill_forest, likely_pairs
from matchless.assignment.solvers.dense import LANES, least_value
from matchless.assignment.solvers.simplex import (
    UNLIMITED,
    Basis,
    Graph,
    first_basis,
    improve,
    store_flows,
)
from matchless.runtime.kernel import bare_kernel, kernel, signed, step
from matchless.runtime.rounding import TIE
from matchless.runtime.simd import (
    bits_below,
    bits_up_to,
    least,
    load,
    lowest_bit,
    store,
    where_below,
)

COST_BITS = 61  # The cost of the longest path is an integer of this many bits.
_POOL = 7  # Arcs for each member, set on the `emd` benchmark. Two of them start as artificial.
_MOST_ROUNDS = 200  # The worst case of that benchmark takes a few dozen.


class Work(NamedTuple):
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
def minimise(
    work: Work, lowest: float, ordinary: float, largest: float
) -> tuple[Graph, np.ndarray, bool]:
    """Move the ``units`` at the least cost, and fill the ``duals``.

    Args:
        lowest, ordinary, largest: The least cost, the size of all but stand-ins, and that of all.

    Returns:
        The pool with its flows, each node's arc in the tree, and whether the search ended.
    """
    nodes = len(work.units)
    arcs = _POOL * nodes
    graph = Graph(
        *(np.empty(arcs, np.uint32), np.empty(arcs, np.uint32)),
        *(np.empty(arcs, np.int64), np.empty(arcs, np.int64), np.empty(arcs, np.int64)),
    )
    # A path has at most one arc for each node, and two artificial ones of twice the cost.
    scale = math.ldexp(1.0, COST_BITS - math.frexp(largest * (nodes + 4))[1])
    # The first flow needs two artificial arcs for each node, and at most one more.
    tails, heads = graph.tails[: arcs - 3 * nodes], graph.heads[: arcs - 3 * nodes]
    used = likely_pairs(work.cost, lowest, ordinary, work.weights, tails, heads)
    _empty_pool(work, graph, used, scale, signed(2 * largest * scale))
    fill_forest(tails[:used], heads[:used], work.units, graph.flows)
    _complete_flow(work, graph, used, scale)
    basis = first_basis(graph, nodes + 1)
    ended = _generate_columns(work, graph, basis, scale, signed(TIE * largest * scale) + 1)
    _tree_duals(work, basis)
    return graph, basis.parent_arcs, ended


@step
def _best_in_lanes(work: Work, i: int) -> tuple:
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
def _empty_pool(work: Work, graph: Graph, used: int, scale: float, penalty: int) -> None:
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
def _complete_flow(work: Work, graph: Graph, used: int, scale: float) -> None:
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
def _generate_columns(work: Work, graph: Graph, basis: Basis, scale: float, tolerance: int) -> bool:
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
def _tree_duals(work: Work, basis: Basis) -> None:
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
