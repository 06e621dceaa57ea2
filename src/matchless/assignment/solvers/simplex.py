"""The primal network simplex, on any graph with integer costs and capacities.

The basis is a strongly feasible spanning tree (Cunningham, 1976), which rules out cycling. The
textbook updates the potentials of a whole subtree at every pivot, and on large graphs that is
nearly all its time. Here a pivot only rewires the tree. Potentials are recomputed on demand and may
be out of date, so they only propose an arc. Walking its cycle, which a pivot must do anyway,
decides.
"""

from typing import NamedTuple

import numpy as np

from matchless.assignment.network import UNLIMITED
from matchless.runtime.kernel import bare_kernel, kernel, signed, step, unsigned
from matchless.runtime.run import Run

# These were set on the weighted clouds and pictures of the `transport` benchmark.
_BLOCK = 16  # The entering arc is the best of this many candidates.
# Potentials are renewed once cycles that were walked in vain have cost this part of a renewal.
_WASTE = 0.1
# The candidates are chosen afresh after this many times the work of pricing all arcs.
_CANDIDATE_LIFE = 3
_WORK_PER_CALL = 2**23  # Some tens of milliseconds.

# What a node holds about the arc to its parent: the cost of a unit sent up it, and the room for
# more flow up and down. `size` counts its subtree.
_NODE = np.dtype([("parent", "u4"), ("size", "i4"), ("cost", "i8"), ("up", "i8"), ("down", "i8")])
# An arc of the residual graph. `arc` is twice its number, plus one if it runs forward.
_CANDIDATE = np.dtype([("tail", "u4"), ("head", "u4"), ("cost", "i8"), ("arc", "i8")])
# The ways in which the flow of an arc outside the tree can change.
_IN_TREE, _CAN_RISE, _CAN_FALL, _INTERIOR = range(4)
_EPOCH, _CLIMBED, _WORK, _MARGIN = range(4)
_ALWAYS_FRESH = 2**62


class Graph(NamedTuple):
    """Arcs with a feasible flow, among nodes of which the last is the root.

    The last arcs are *artificial*: one from the root to each other node in turn, and then one from
    each to the root. They make a first tree possible whatever the flow is.
    """

    tails: np.ndarray
    heads: np.ndarray
    costs: np.ndarray
    capacities: np.ndarray
    flows: np.ndarray


class Basis(NamedTuple):
    """A spanning tree and what is known about it.

    Attributes:
        nodes, parent_arcs: Each node's link to its parent, and that arc's number.
        states: For each arc, the ways in which its flow can change.
        potentials, epochs: The cost of each node's path to the root, and when it was computed.
        candidates: The arcs of the residual graph that are worth pricing at present.
        blocks, stack: Room for the blocks of candidates that are still useful, and for a path.
        counters: The current epoch, the work done, and the margin for choosing candidates.
    """

    nodes: np.ndarray
    parent_arcs: np.ndarray
    states: np.ndarray
    potentials: np.ndarray
    epochs: np.ndarray
    candidates: np.ndarray
    blocks: np.ndarray
    stack: np.ndarray
    counters: np.ndarray


def with_artificial_arcs(real: Graph, excess: np.ndarray, costs: np.ndarray) -> Graph:
    """Add the arcs by which the root evens out each node's ``excess``, at that node's cost."""
    nodes, root = np.arange(len(excess)), np.full(len(excess), len(excess))
    return Graph(
        np.concatenate([real.tails, root, nodes], dtype=np.uint32, casting="unsafe"),
        np.concatenate([real.heads, nodes, root], dtype=np.uint32, casting="unsafe"),
        np.concatenate([real.costs, costs, costs]),
        np.concatenate([real.capacities, np.full(2 * len(excess), UNLIMITED)]),
        np.concatenate([real.flows, np.maximum(-excess, 0), np.maximum(excess, 0)]),
    )


def minimise(graph: Graph, nodes: int, tolerance: int, run: Run) -> np.ndarray:
    """Change ``graph.flows`` until no cycle gains more than ``tolerance``.

    Returns:
        Potentials for the ``nodes``, the root among them, under which an arc's reduced cost is
        ``cost - potentials[tail] + potentials[head]``.
    """
    basis = first_basis(graph, nodes)
    try:
        while not improve(graph, basis, tolerance):
            run.check()
    finally:
        store_flows(graph, basis)
    return basis.potentials


@kernel
def first_basis(graph: Graph, nodes: int) -> Basis:
    """Return a strongly feasible tree that holds the arcs in use wherever it can."""
    arcs = len(graph.tails)
    basis = Basis(
        np.empty(nodes, _NODE),
        np.empty(nodes, np.int64),
        np.empty(arcs, np.int8),
        np.zeros(nodes, np.int64),
        np.zeros(nodes, np.int64),
        np.empty(arcs, _CANDIDATE),
        np.empty(arcs // _BLOCK + 1, np.int32),
        np.empty(nodes, np.uint32),
        np.zeros(4, np.int64),
    )
    starts = np.zeros(nodes + 2, np.int64)
    _list_tree_arcs(graph, basis, starts, np.empty(0, np.int32))
    incident = np.empty(starts[-1], np.int32)
    _list_tree_arcs(graph, basis, starts, incident)
    _grow_tree(graph, basis, starts, incident)
    basis.epochs[-1] = _ALWAYS_FRESH
    return basis


@step
def _state(graph: Graph, arc: int) -> int:
    flow = graph.flows[arc]
    return _CAN_RISE * (flow < graph.capacities[arc]) + _CAN_FALL * (flow > 0)


@step
def _hang(graph: Graph, basis: Basis, child: int, arc: int) -> None:
    """Make ``arc`` the link from ``child`` to its parent."""
    node, cost, flow = basis.nodes[child], graph.costs[arc], graph.flows[arc]
    room = graph.capacities[arc] - flow
    if graph.tails[arc] == child:
        node.parent, node.cost, node.up, node.down = graph.heads[arc], cost, room, flow
    else:
        node.parent, node.cost, node.up, node.down = graph.tails[arc], -cost, flow, room
    basis.parent_arcs[child], basis.states[arc] = arc, _IN_TREE


@step
def _store_flow(graph: Graph, basis: Basis, child: int) -> int:
    """Write the flow of a node's link back to its arc, and return that arc."""
    arc, node = basis.parent_arcs[child], basis.nodes[child]
    graph.flows[arc] = node.down if graph.tails[arc] == child else node.up
    return arc


@bare_kernel
def store_flows(graph: Graph, basis: Basis) -> None:
    """Bring ``graph.flows`` up to date. While an arc is in the tree, its node holds its flow."""
    for child in range(len(basis.nodes) - 1):
        _store_flow(graph, basis, child)


@bare_kernel
def _list_tree_arcs(graph: Graph, basis: Basis, starts: np.ndarray, incident: np.ndarray) -> None:
    """Count each node's real arcs that are interior or cost nothing, or list them once counted."""
    real = len(graph.tails) - 2 * (len(basis.nodes) - 1)
    for arc in range(len(graph.tails)):
        basis.states[arc] = _state(graph, arc)
        if arc < real and (basis.states[arc] == _INTERIOR or graph.costs[arc] == 0):
            for node in (signed(graph.tails[arc]), signed(graph.heads[arc])):
                if len(incident):
                    incident[starts[node + 1]] = arc
                starts[node + (1 if len(incident) else 2)] += 1
    for node in range(0 if len(incident) else len(basis.nodes)):
        starts[node + 2] += starts[node + 1]


@bare_kernel
def _grow_tree(graph: Graph, basis: Basis, starts: np.ndarray, incident: np.ndarray) -> None:
    """Search breadth first from the root, by links that leave room for flow toward it.

    Interior arcs come first, then arcs at a bound that cost nothing, then artificial arcs that
    carry flow, and last the empty artificial arcs to the root.
    """
    nodes, order, root = basis.nodes, basis.stack, len(basis.nodes) - 1
    for node in range(root):
        nodes[node].size = 0
    nodes[root].size, order[0], count = 1, root, 1
    by_interior = by_any = 0
    artificial, take_empty = len(graph.tails) - 2 * root, False
    while count <= root:
        if by_any < count:
            only_interior = by_interior < count
            node = signed(order[by_interior if only_interior else by_any])
            by_interior, by_any = by_interior + only_interior, by_any + (not only_interior)
            for at in range(starts[node], starts[node + 1]):
                arc = signed(incident[at])
                child = signed(graph.tails[arc]) + signed(graph.heads[arc]) - node
                toward = _CAN_RISE if graph.tails[arc] == child else _CAN_FALL
                needed = _INTERIOR if only_interior else toward
                if basis.states[arc] & needed == needed and nodes[child].size == 0:
                    _hang(graph, basis, child, arc)
                    nodes[child].size, order[count], count = 1, child, count + 1
            continue
        if artificial == len(graph.tails):
            artificial, take_empty = artificial - root, True
        child = signed(graph.tails[artificial]) + signed(graph.heads[artificial]) - root
        if nodes[child].size == 0 and (take_empty or graph.flows[artificial] > 0):
            _hang(graph, basis, child, artificial)
            nodes[child].size, order[count], count = 1, child, count + 1
        artificial += 1
    for at in range(root, 0, -1):
        nodes[nodes[order[at]].parent].size += nodes[order[at]].size


@step
def _potential(basis: Basis, node: int, epoch: int) -> int:
    """Return a node's potential, first computing those on its path that date from before."""
    nodes, potentials, epochs, path = basis.nodes, basis.potentials, basis.epochs, basis.stack
    if epochs[node] >= epoch:
        return potentials[node]
    depth = 0
    while epochs[node] < epoch:
        path[unsigned(depth)], depth, node = node, depth + 1, nodes[node].parent
    basis.counters[_CLIMBED] += depth
    potential = potentials[node]
    while depth:
        depth -= 1
        node = path[unsigned(depth)]
        potential += nodes[node].cost
        potentials[node], epochs[node] = potential, epoch
    return potential


@step
def _propose(graph: Graph, basis: Basis, slot: int, arc: int, forward: bool) -> None:
    candidate, tail, head = basis.candidates[slot], graph.tails[arc], graph.heads[arc]
    candidate.tail, candidate.head = (tail, head) if forward else (head, tail)
    candidate.cost = graph.costs[arc] if forward else -graph.costs[arc]
    candidate.arc = 2 * arc + forward


@bare_kernel
def _choose_candidates(graph: Graph, basis: Basis, tolerance: int) -> int:
    """Price all arcs exactly, and return how many candidates there are: none at the optimum.

    Arcs that gain are candidates. So are those that lose less than the last ones gained on
    average, since a few pivots may well turn them.
    """
    counters, potentials = basis.counters, basis.potentials
    counters[_EPOCH] += 1
    for node in range(len(potentials)):
        _potential(basis, np.uint32(node), counters[_EPOCH])
    count, gaining, gain, margin = 0, 0, 0.0, counters[_MARGIN]
    for arc in range(len(graph.tails)):
        reduced = graph.costs[arc] - potentials[graph.tails[arc]] + potentials[graph.heads[arc]]
        state = basis.states[arc]
        forward = state == _CAN_RISE or (state == _INTERIOR and reduced < 0)
        reduced = reduced if forward else -reduced
        if reduced <= margin and state != _IN_TREE:
            _propose(graph, basis, count, arc, forward)
            count += 1
            if reduced < -tolerance:
                gaining, gain = gaining + 1, gain - reduced
    counters[_WORK] += len(graph.tails)
    counters[_MARGIN] = int(gain / max(gaining, 1))
    return count if gaining else 0


@step
def _best_candidate(basis: Basis, first: int, end: int, tolerance: int) -> int:
    """Return the candidate of a block that seems to gain most, or -1."""
    best, choice, epoch = -tolerance, -1, basis.counters[_EPOCH]
    for slot in range(unsigned(first), unsigned(end)):
        candidate = basis.candidates[slot]
        reduced = candidate.cost - _potential(basis, candidate.tail, epoch)
        reduced += _potential(basis, candidate.head, epoch)
        if reduced < best:
            best, choice = reduced, signed(slot)
    return choice


@step
def _push(nodes: np.ndarray, tail: int, head: int, apex: int, amount: int) -> None:
    """Send ``amount`` from ``head`` up to the apex, and from there down to ``tail``."""
    while tail != apex:
        node = nodes[tail]
        node.down, node.up, tail = node.down - amount, node.up + amount, node.parent
    while head != apex:
        node = nodes[head]
        node.down, node.up, head = node.down + amount, node.up - amount, node.parent


@step
def _resize(nodes: np.ndarray, node: int, apex: int, change: int) -> None:
    while node != apex:
        nodes[node].size += change
        node = nodes[node].parent


@step
def _rehang(graph: Graph, basis: Basis, arc: int, inner: int, top: int) -> None:
    """Hang the subtree of ``top`` from ``arc``, reversing the path from its ``inner`` end."""
    nodes, moved, node = basis.nodes, basis.nodes[top].size, basis.nodes[inner]
    parent, size, cost, up, down = node.parent, node.size, node.cost, node.up, node.down
    link = basis.parent_arcs[inner]
    _hang(graph, basis, signed(inner), arc)
    node.size = moved
    while inner != top:
        at, node = parent, nodes[parent]
        parent, node.parent = node.parent, inner
        size, node.size = node.size, moved - size
        cost, node.cost = node.cost, -cost
        up, down, node.up, node.down = node.up, node.down, down, up
        link, basis.parent_arcs[at] = basis.parent_arcs[at], link
        inner = at


@step
def _pivot(graph: Graph, basis: Basis, slot: int, tolerance: int) -> int:
    """Bring a candidate in if its cycle gains, and put the arc that leaves in its slot.

    Returns:
        The length of the cycle if it was walked in vain, and otherwise zero.
    """
    nodes, candidate = basis.nodes, basis.candidates[slot]
    tail, head, cost = candidate.tail, candidate.head, candidate.cost
    arc, forward = candidate.arc >> 1, candidate.arc & 1 == 1
    # The smaller subtree cannot hold the other end, so its top moves up until the two meet. Of
    # equal bottlenecks the last from the apex on is taken, which keeps the tree strongly feasible.
    a, b, length = tail, head, 1
    down, up, tail_side, head_side = UNLIMITED + 1, UNLIMITED + 1, tail, head
    while a != b:
        length += 1
        if nodes[a].size < nodes[b].size:
            node = nodes[a]
            tail_side = a if node.down < down else tail_side
            down, cost, a = min(down, node.down), cost - node.cost, node.parent
        else:
            node = nodes[b]
            head_side = b if node.up <= up else head_side
            up, cost, b = min(up, node.up), cost + node.cost, node.parent
    basis.counters[_WORK] += length
    if cost >= -tolerance:
        return length

    room = graph.capacities[arc] - graph.flows[arc] if forward else graph.flows[arc]
    apex, amount, leaving = a, min(down, up, room), arc
    if amount:
        graph.flows[arc] += amount if forward else -amount
        _push(nodes, tail, head, apex, amount)
    if up == amount or room > amount:
        top, inner, outer = (head_side, head, tail) if up == amount else (tail_side, tail, head)
        leaving = _store_flow(graph, basis, signed(top))
        _resize(nodes, nodes[top].parent, apex, -nodes[top].size)
        _resize(nodes, outer, apex, nodes[top].size)
        _rehang(graph, basis, arc, inner, top)
    basis.states[leaving] = _state(graph, leaving)
    _propose(graph, basis, slot, leaving, basis.states[leaving] == _CAN_RISE)
    return 0


@bare_kernel
def _sweep(graph: Graph, basis: Basis, candidates: int, blocks: int, tolerance: int) -> int:
    """Try one pivot from each of the first ``blocks``, and keep those that had one to try."""
    counters, kept, wasted = basis.counters, 0, 0
    climbed = counters[_CLIMBED]
    for at in range(blocks):
        first = signed(basis.blocks[at]) * _BLOCK
        slot = _best_candidate(basis, first, min(first + _BLOCK, candidates), tolerance)
        if slot < 0:
            continue
        basis.blocks[kept], kept = basis.blocks[at], kept + 1
        wasted += _pivot(graph, basis, slot, tolerance)
        if wasted > _WASTE * (counters[_CLIMBED] - climbed):
            counters[_EPOCH] += 1
            wasted, climbed = 0, counters[_CLIMBED]
    counters[_EPOCH] += 1
    counters[_WORK] += blocks * _BLOCK
    return kept


@step
def _work(basis: Basis) -> int:
    return basis.counters[_WORK] + basis.counters[_CLIMBED]


@bare_kernel
def improve(graph: Graph, basis: Basis, tolerance: int) -> bool:
    """Pivot for a while, and return whether the flow is optimal."""
    pause = _work(basis) + _WORK_PER_CALL
    while _work(basis) < pause:
        candidates = _choose_candidates(graph, basis, tolerance)
        if not candidates:
            return True
        expiry, useful = _work(basis) + _CANDIDATE_LIFE * len(graph.tails), 0
        while _work(basis) < expiry:
            blocks = useful or (candidates + _BLOCK - 1) // _BLOCK
            for at in range(0 if useful else blocks):
                basis.blocks[at] = at
            swept_all, useful = not useful, _sweep(graph, basis, candidates, blocks, tolerance)
            if swept_all and not useful:
                break
    return False
