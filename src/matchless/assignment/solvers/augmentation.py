"""Dijkstra's search for one augmenting path on the shortlists, and the flow that it changes.

Rows are the nodes ``0 … n - 1`` and columns the nodes from ``n`` on. A search starts at a node with
room and raises its dual. It ends at room on the other side, or when some node on its own side
reaches its dual limit, and then that node is left with the room. Nothing in this tells rows from
columns, so the same search lowers the price of a column that nobody wants.
"""

from typing import NamedTuple

import numpy as np

from matchless.assignment.network import Flow, Network
from matchless.assignment.solvers.shortlists import Arcs, arcs_of
from matchless.runtime.kernel import bare_kernel, signed, step, unsigned
from matchless.runtime.run import Run
from matchless.runtime.simd import prefetch
from matchless.runtime.threads import spans

_WORK_PER_CALL = 2**23  # Some tens of milliseconds.
_NODE_WORK = 4  # What a node or an arc in use costs, in entries of a list.
_ROWS_PER_THREAD = 2**14
_FETCHED = 24  # The entries of a list that are fetched when its row comes into view.
_FURTHER = 4  # A search that finds nothing within its radius looks this many times as far.
# Arc k of the flow has the halves 2k and 2k + 1, one in the linked list of each of its ends.
_NODE, _NEXT, _PREVIOUS = range(3)
_FREE, _USED, _WORK = range(3)
_UNSEEN = -1


class _Links(NamedTuple):
    """The flow as doubly linked lists, with each node's first half, room and dual."""

    heads: np.ndarray
    halves: np.ndarray
    amounts: np.ndarray
    costs: np.ndarray
    rooms: np.ndarray
    duals: np.ndarray
    marks: np.ndarray
    counters: np.ndarray
    unit_arcs: bool


class _Labels(NamedTuple):
    """What a search knows of each node, and its queues.

    Attributes:
        distances, via, parents: The shortest path found to each node, by its last arc.
        seen: The nodes that have a distance.
        ready: Those at the current distance, which skip the heap.
        keys, heap, positions: A four-way heap of the others, and each node's position in it.
    """

    distances: np.ndarray
    via: np.ndarray
    parents: np.ndarray
    seen: np.ndarray
    ready: np.ndarray
    keys: np.ndarray
    heap: np.ndarray
    positions: np.ndarray


class _Search(NamedTuple):
    """The side that searches start from.

    Attributes:
        lists, limits: Its members' shortlists and dual limits.
        own, other: The first node of this side, and of the other.
        most_nodes: A search is dropped after this many nodes. Its change to the duals stays.
        rounding: The relative error up to which two values count as equal.
    """

    lists: Arcs
    limits: np.ndarray
    own: int
    other: int
    most_nodes: int
    rounding: float


class Augmenter:
    """A flow, and duals under which each of its arcs is a best choice.

    Attributes:
        duals, rooms: One for each node.
        rounding: The relative error up to which two values count as equal.
    """

    def __init__(self, network: Network, flow: Flow, rounding: float) -> None:
        self.n, self.rounding, self._unit_arcs = network.shape[0], rounding, network.unit_arcs
        self._capacity = np.concatenate([network.rows.capacity, network.cols.capacity])
        nodes = len(self._capacity)
        self.duals, self._counters = np.zeros(nodes), np.zeros(3, np.int64)
        self._longest_path = min(network.shape) + 1
        self._labels = _Labels(
            distances=np.full(nodes, np.inf),
            via=np.empty(nodes, np.int64),
            parents=np.empty(nodes, np.int32),
            seen=np.empty(nodes, np.int32),
            ready=np.empty(nodes, np.int32),
            keys=np.empty(nodes + 4),
            heap=np.empty(nodes + 4, np.int32),
            positions=np.full(nodes, _UNSEEN, np.int32),
        )
        self._link(flow)

    def _link(self, flow: Flow) -> None:
        nodes, size = len(self.duals), 2 * len(flow.rows) + self.n + 2 * self._longest_path
        self.rooms = self._capacity.copy()
        self._counters[[_FREE, _USED]] = -1, 0
        self._links = _Links(
            heads=np.full(nodes, -1, np.int32),
            halves=np.empty((2 * size, 3), np.int32),
            amounts=np.empty(size, np.int64),
            costs=np.empty(size),
            rooms=self.rooms,
            duals=self.duals,
            marks=np.zeros(nodes, bool),
            counters=self._counters,
            unit_arcs=self._unit_arcs,
        )
        _link_all(self._links, flow, self.n)

    @property
    def work(self) -> int:
        """The entries of lists that the searches have read."""
        return int(self._counters[_WORK])

    def flow(self) -> Flow:
        links = self._links
        live = np.flatnonzero(links.amounts[: self._counters[_USED]])
        a, b = (links.halves[2 * live + side, _NODE].astype(np.int64) for side in (0, 1))
        ends = np.minimum(a, b), np.maximum(a, b) - self.n
        return Flow(*ends, links.amounts[live], links.costs[live])

    def settle(self, lists: Arcs, rows: np.ndarray, limit: float, run: Run) -> None:
        """Set the duals of ``rows`` from their lists, and release their arcs that are not best."""
        sizes = np.empty(len(rows))
        # With unit arcs the rows share one set of marks, so one thread takes them all.
        parts = spans(len(rows), max(len(rows), 1) if self._unit_arcs else _ROWS_PER_THREAD)
        run.map(
            lambda part: _best_offers(
                lists, self._links, rows[part], limit, sizes[part], self.rounding / 2
            ),
            parts,
        )
        _release(self._links, rows, limit, sizes, self.rounding)

    def augment(
        self,
        lists: Arcs,
        roots: np.ndarray,
        limits: np.ndarray,
        radius: float,
        most_nodes: int,
        most_work: float,
        run: Run,
    ) -> None:
        """Search from each of ``roots`` until it is full or at its limit.

        Args:
            lists, limits: Those of the side that ``roots`` are on.
            roots: Nodes, all rows or all columns.
            radius: How far a search looks before it looks further: a power of two.
            most_nodes: The nodes after which one search is dropped.
            most_work: The total ``work`` after which all are.
            run: How to run.
        """
        sides = (0, self.n) if roots[0] < self.n else (self.n, 0)
        search = _Search(lists, limits, *sides, most_nodes, self.rounding)
        radii, done = np.array([radius, radius]), 0
        while done < len(roots) and self.work < most_work:
            run.check()
            if self._counters[_USED] + self._longest_path > len(self._links.costs):
                self._link(self.flow())
            stop = int(min(self.work + _WORK_PER_CALL, most_work))
            state = (search, self._links, self._labels, radii)
            done += _augment(*state, roots[done:], stop, self._longest_path)


@step
def _add_arc(links: _Links, a: int, b: int, amount: int, cost: float) -> None:
    heads, halves, counters = links.heads, links.halves, links.counters
    arc = counters[_FREE]
    if arc >= 0:
        counters[_FREE] = halves[2 * arc, _NEXT]
    else:
        arc = counters[_USED]
        counters[_USED] += 1
    links.amounts[arc], links.costs[arc] = amount, cost
    for half, node in ((2 * arc, a), (2 * arc + 1, b)):
        halves[half, _NODE], halves[half, _NEXT], halves[half, _PREVIOUS] = node, heads[node], -1
        if heads[node] >= 0:
            halves[heads[node], _PREVIOUS] = half
        heads[node] = half


@step
def _remove_arc(links: _Links, arc: int) -> None:
    halves, counters = links.halves, links.counters
    for half in (2 * arc, 2 * arc + 1):
        after, before = halves[half, _NEXT], halves[half, _PREVIOUS]
        if after >= 0:
            halves[after, _PREVIOUS] = before
        if before >= 0:
            halves[before, _NEXT] = after
        else:
            links.heads[halves[half, _NODE]] = after
    links.amounts[arc], halves[2 * arc, _NEXT], counters[_FREE] = 0, counters[_FREE], arc


@bare_kernel
def _link_all(links: _Links, flow: Flow, n: int) -> None:
    for k in range(len(flow.rows)):
        _add_arc(links, flow.rows[k], n + flow.cols[k], flow.amounts[k], flow.costs[k])
        links.rooms[flow.rows[k]] -= flow.amounts[k]
        links.rooms[n + flow.cols[k]] -= flow.amounts[k]


@step
def _mark_partners(links: _Links, node: int, on: bool) -> None:
    """With unit arcs, set or clear the marks of the partners that a node cannot take again."""
    half = links.heads[node] if links.unit_arcs else -1
    while half >= 0:
        links.marks[links.halves[half ^ 1, _NODE]] = on
        half = links.halves[half, _NEXT]


@bare_kernel
def _best_offers(
    lists: Arcs, links: _Links, rows: np.ndarray, limit: float, sizes: np.ndarray, rounding: float
) -> None:
    """Set each row's dual to its best offer, and note the size of the price in that.

    An offer is rounded up, so that the noise in a huge price makes no small pair look poor.
    """
    n, duals = len(lists.starts), links.duals
    for r, i in enumerate(rows):
        best, size = limit, 0.0
        _mark_partners(links, i, True)
        for arc in arcs_of(lists, i):
            j = unsigned(n + lists.cols[arc])
            value = lists.costs[arc] - duals[j] + rounding * abs(duals[j])
            better = (value < best) & (not (links.unit_arcs and links.marks[j]))
            best, size = value if better else best, duals[j] if better else size
        _mark_partners(links, i, False)
        duals[i], sizes[r] = best, abs(size)


@bare_kernel
def _release(
    links: _Links, rows: np.ndarray, limit: float, sizes: np.ndarray, rounding: float
) -> None:
    """Remove each row's arcs that are dearer than its best offer, and fit its dual to the rest."""
    halves, duals, rooms = links.halves, links.duals, links.rooms
    for r, i in enumerate(rows):
        best, half, lowest, highest = duals[i], links.heads[i], np.inf, -np.inf
        while half >= 0:
            arc, j, half = signed(half >> 1), halves[half ^ 1, _NODE], halves[half, _NEXT]
            value = links.costs[arc] - duals[j]
            if value - best > rounding * (abs(value) + abs(duals[j]) + sizes[r]):
                rooms[i] += links.amounts[arc]
                rooms[j] += links.amounts[arc]
                _remove_arc(links, arc)
            else:
                lowest, highest = min(lowest, value), max(highest, value)
        # An arc that cannot be used again may be cheaper than its row's dual.
        duals[i] = min(best, (np.inf if rooms[i] else highest) if links.unit_arcs else lowest)
        if rooms[i] and limit - duals[i] <= rounding * (abs(best) + sizes[r]):
            duals[i] = limit  # A search could not move prices by so little.


@step
def _lift(labels: _Labels, at: int, key: float, node: int) -> None:
    """Put ``node`` at position ``at`` of the heap, or above it."""
    keys, heap, positions = labels.keys, labels.heap, labels.positions
    while at and keys[(at - 1) >> 2] > key:
        above = (at - 1) >> 2
        keys[at], heap[at], positions[heap[above]] = keys[above], heap[above], at
        at = above
    keys[at], heap[at], positions[node] = key, node, at


@step
def _pop(labels: _Labels, size: int) -> None:
    """Fill the top of the heap with the entry just past its end."""
    keys, heap, positions = labels.keys, labels.heap, labels.positions
    key, node, at = keys[size], heap[size], 0
    keys[size] = keys[size + 1] = keys[size + 2] = np.inf
    while 4 * at + 1 < size:
        a, b = 4 * at + 1, 4 * at + 3
        a, b = a + (keys[a + 1] < keys[a]), b + (keys[b + 1] < keys[b])
        child = b if keys[b] < keys[a] else a
        if keys[child] >= key:
            break
        keys[at], heap[at], positions[heap[child]] = keys[child], heap[child], at
        at = child
    keys[at], heap[at], positions[node] = key, node, at


@step
def _on_own_side(search: _Search, node: int) -> bool:
    return search.own <= node < search.own + len(search.limits)


@step
def _dijkstra(
    search: _Search, links: _Links, labels: _Labels, root: int, reach: float
) -> tuple[int, float, int, bool]:
    """Search from ``root`` no further than ``reach``.

    Returns:
        The end of a shortest path or -1, the distance up to which all nodes are labelled, the
        number of nodes seen, and whether the search was dropped for its length.
    """
    lists, halves, duals, distances = search.lists, links.halves, links.duals, labels.distances
    distances[root], labels.seen[0], labels.ready[0] = 0.0, root, root
    seen, ready, taken, queued, here, end, left = 1, 1, 0, 0, 0.0, -1, search.most_nodes
    while here < reach:
        left -= 1
        if left < 0:
            return -1, here, seen, True
        if taken < ready:
            node, taken = signed(labels.ready[taken]), taken + 1
        elif queued and labels.keys[0] < reach:
            node, here, queued = signed(labels.heap[0]), labels.keys[0], queued - 1
            _pop(labels, queued)
            if distances[node] < here:  # It was reached again without the heap.
                continue
        else:
            break
        # From the root's side the search follows the shortlists, and from the other side the flow.
        outward, dual = _on_own_side(search, node), duals[node]
        if outward:
            giving_up = here + max(search.limits[node - search.own] - dual, 0.0)
            if giving_up < reach:
                reach, end = giving_up, node
            _mark_partners(links, node, True)
            arc = lists.starts[node - search.own]
            last = arc + lists.counts[node - search.own]
            links.counters[_WORK] += last - arc
        else:
            arc, last = signed(links.heads[node]), signed(-1)
        while arc != last:
            via = arc
            if outward:
                target = unsigned(search.other + lists.cols[unsigned(arc)])
                length, arc = lists.costs[unsigned(arc)] - duals[target] - dual, arc + 1
                if here + length >= reach or (links.unit_arcs and links.marks[target]):
                    continue
            else:
                target = unsigned(halves[arc ^ 1, _NODE])
                length = dual + duals[target] - links.costs[arc >> 1] if links.unit_arcs else 0.0
                arc = signed(halves[arc, _NEXT])
                links.counters[_WORK] += _NODE_WORK
            noise = search.rounding / 4 * (abs(dual) + abs(duals[target]))
            there = here + length if length > noise else here
            if there >= min(distances[target], reach):
                continue
            if distances[target] == np.inf:
                labels.seen[seen], seen = target, seen + 1
            distances[target], labels.via[target], labels.parents[target] = there, via, node
            if outward and links.rooms[target]:
                reach, end = there, signed(target)
            elif there == here:
                labels.ready[ready], ready = target, ready + 1
            else:
                if labels.positions[target] < 0:
                    if outward and links.heads[target] >= 0:
                        holder = halves[links.heads[target] ^ 1, _NODE] - search.own
                        prefetch(lists.costs, lists.starts[holder], _FETCHED)
                        prefetch(lists.cols, lists.starts[holder], _FETCHED)
                    labels.positions[target], queued = queued, queued + 1
                _lift(labels, signed(labels.positions[target]), there, signed(target))
        if outward:
            _mark_partners(links, node, False)
    return end, reach, seen, False


@step
def _update_duals(search: _Search, links: _Links, labels: _Labels, reach: float, seen: int) -> None:
    """Make every shortest path up to ``reach`` tight, and clear the labels."""
    for at in range(seen):
        node = signed(labels.seen[at])
        gain = reach - labels.distances[node]
        if gain > 0 and _on_own_side(search, node):
            links.duals[node] = min(links.duals[node] + gain, search.limits[node - search.own])
        elif gain > 0:
            links.duals[node] -= gain
        labels.distances[node], labels.positions[node] = np.inf, _UNSEEN
    links.counters[_WORK] += _NODE_WORK * seen


@step
def _send_forward(links: _Links, a: int, b: int, amount: int, cost: float) -> None:
    """Add flow from ``a`` to ``b``. If they have an arc, the shorter of their lists shows it."""
    halves, ours, theirs = links.halves, links.heads[a], links.heads[b]
    while ours >= 0 and theirs >= 0:
        if halves[ours ^ 1, _NODE] == b or halves[theirs ^ 1, _NODE] == a:
            links.amounts[(ours if halves[ours ^ 1, _NODE] == b else theirs) >> 1] += amount
            return
        ours, theirs = halves[ours, _NEXT], halves[theirs, _NEXT]
    _add_arc(links, a, b, amount, cost)


@step
def _send_along_path(search: _Search, links: _Links, labels: _Labels, root: int, end: int) -> None:
    """Send as much as fits along the path from ``root`` to ``end``."""
    rooms, gives_up = links.rooms, _on_own_side(search, end)
    if gives_up:
        links.duals[end] = search.limits[end - search.own]
    amount = min(rooms[root], 1 if links.unit_arcs else rooms[root] if gives_up else rooms[end])
    node = end
    while node != root:
        if _on_own_side(search, node):
            amount = min(amount, links.amounts[labels.via[node] >> 1])
        node = signed(labels.parents[node])
    rooms[root] -= amount
    rooms[end] += amount if gives_up else -amount
    node = end
    while node != root:
        via, parent = labels.via[node], signed(labels.parents[node])
        if _on_own_side(search, node):
            links.amounts[via >> 1] -= amount
            if links.amounts[via >> 1] == 0:
                _remove_arc(links, via >> 1)
        else:
            _send_forward(links, parent, node, amount, search.lists.costs[via])
        node = parent


@bare_kernel
def _augment(
    search: _Search,
    links: _Links,
    labels: _Labels,
    radii: np.ndarray,
    roots: np.ndarray,
    stop: int,
    longest_path: int,
) -> int:
    """Search from ``roots`` in turn until the work reaches ``stop``, and return how many are done.

    ``radii`` holds the radius of the next search, which follows the lengths of the recent paths,
    and the least that it may become.
    """
    counters, done, last_free = links.counters, 0, len(links.costs) - longest_path
    while done < len(roots) and counters[_WORK] < stop and counters[_USED] <= last_free:
        root = roots[done]
        if links.rooms[root] == 0 or links.duals[root] >= search.limits[root - search.own]:
            done += 1
            continue
        end, reach, seen, dropped = _dijkstra(search, links, labels, root, radii[0])
        _update_duals(search, links, labels, reach, seen)
        if end >= 0:
            _send_along_path(search, links, labels, root, end)
            if _FURTHER * reach < radii[0]:
                radii[0] = max(radii[0] / 2, radii[1])
        elif dropped:
            done += 1
        else:
            radii[0] *= _FURTHER
    return done
