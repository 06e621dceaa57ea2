"""Shortest augmenting paths on shortlists: the exact part of the solver.

Rows are the nodes ``0 … n - 1`` and columns the nodes from ``n`` on. A search starts at a node with
an empty place and raises its dual. It ends at an empty place on the other side, or when some node
on its own side reaches its ceiling, and then that node takes the empty place over. Nothing in this
tells rows from columns, so the same search lowers the price of a column that nobody wants.
"""

import numpy as np

from matchless.assignment.shortlists import Edges
from matchless.assignment.transport import Lots
from matchless.runtime.kernel import kernel, signed, unsigned
from matchless.runtime.run import Run
from matchless.runtime.simd import prefetch
from matchless.runtime.threads import spans

_WORK_PER_CALL = 2**23
# Lot k has the halves 2k and 2k + 1, one in the chain of each of its ends.
_NODE, _NEXT, _PREVIOUS = range(3)
_FREE, _USED, _WORK = range(3)
_UNSEEN = -1


class Flow:
    """The pairs made so far, and duals under which each of them is a best choice.

    Attributes:
        duals: One for each node.
        needs: The empty places of each node.
        rounding: The relative error up to which two values count as equal.
    """

    def __init__(
        self, supply: np.ndarray, capacity: np.ndarray, once: bool, rounding: float, lots: Lots
    ) -> None:
        self.n, self.once, self.rounding = len(supply), once, rounding
        self.places = np.concatenate([supply, capacity])
        nodes = len(self.places)
        self.duals = np.zeros(nodes)
        self._longest = min(len(supply), len(capacity)) + 1
        self._counters = np.zeros(3, np.int64)
        self._marks = np.zeros(nodes, bool)
        self._search = (
            np.full(nodes, np.inf),
            np.full(nodes, _UNSEEN, np.int32),
            np.empty(nodes, np.int64),
            np.empty(nodes, np.int32),
            np.empty(nodes, np.int32),
            np.empty(nodes, np.int32),
            np.empty(nodes + 4),
            np.empty(nodes + 4, np.int32),
        )
        self._hold(lots)

    def _hold(self, lots: Lots) -> None:
        size = 2 * len(lots.rows) + self.n + 2 * self._longest
        self.needs, heads = self.places.copy(), np.full(len(self.places), -1, np.int32)
        pool = np.empty((2 * size, 3), np.int32), np.empty(size, np.int64), np.empty(size)
        self._chains = (heads, *pool, self.needs, self._counters)
        self._counters[[_FREE, _USED]] = -1, 0
        _link_all(*self._chains, lots.rows, lots.cols + self.n, lots.amounts, lots.costs)

    def lots(self) -> Lots:
        _, halves, amounts, costs, _, _ = self._chains
        live = np.flatnonzero(amounts[: self._counters[_USED]])
        a, b = (halves[2 * live + side, _NODE].astype(np.int64) for side in (0, 1))
        return Lots(np.minimum(a, b), np.maximum(a, b) - self.n, amounts[live], costs[live])

    def settle(self, edges: Edges, rows: np.ndarray, ceilings: np.ndarray, run: Run) -> None:
        """Set the duals of ``rows`` from their lists, and undo their pairs that are not best."""
        sizes, state = np.empty(len(rows)), (*self._chains[:2], self.duals, self._marks, self.once)
        parts = spans(len(rows), max(len(rows), 1) if self.once else 2**14)  # Marks are shared.
        run.map(lambda part: _level(*edges, *state, rows[part], ceilings, sizes[part]), parts)
        _release(*self._chains, self.duals, self.once, self.rounding, rows, ceilings, sizes)

    def augment(
        self,
        edges: Edges,
        roots: np.ndarray,
        ceilings: np.ndarray,
        radius: float,
        most: int,
        run: Run,
    ) -> None:
        """Search from each of ``roots`` until it is full or at its ceiling.

        Args:
            edges: The lists of the side that ``roots`` are on.
            roots: Nodes, all rows or all columns.
            ceilings: One for each member of that side.
            radius: How far a search looks before it looks further: a power of two.
            most: The nodes after which a search is dropped. Its change to the duals stays.
            run: How to run.
        """
        sides = (0, self.n) if roots[0] < self.n else (self.n, 0)
        state = (self.duals, self._marks, self.once, self.rounding)
        radii, done = np.array([radius, radius]), 0
        while done < len(roots):
            run.check()
            if self._counters[_USED] + self._longest > len(self._chains[2]):
                self._hold(self.lots())
            plan = (*sides, ceilings, roots, done, radii, most, self._longest)
            done = _augment(*edges, *self._chains, *state, *self._search, *plan)


@kernel
def _link(
    heads: np.ndarray,
    halves: np.ndarray,
    amounts: np.ndarray,
    costs: np.ndarray,
    counters: np.ndarray,
    a: int,
    b: int,
    amount: int,
    cost: float,
) -> None:
    lot = counters[_FREE]
    if lot >= 0:
        counters[_FREE] = halves[2 * lot, _NEXT]
    else:
        lot = counters[_USED]
        counters[_USED] += 1
    amounts[lot], costs[lot] = amount, cost
    for half, node in ((2 * lot, a), (2 * lot + 1, b)):
        halves[half, _NODE], halves[half, _NEXT], halves[half, _PREVIOUS] = node, heads[node], -1
        if heads[node] >= 0:
            halves[heads[node], _PREVIOUS] = half
        heads[node] = half


@kernel
def _unlink(
    heads: np.ndarray, halves: np.ndarray, amounts: np.ndarray, counters: np.ndarray, lot: int
) -> None:
    for half in (2 * lot, 2 * lot + 1):
        after, before = halves[half, _NEXT], halves[half, _PREVIOUS]
        if after >= 0:
            halves[after, _PREVIOUS] = before
        if before >= 0:
            halves[before, _NEXT] = after
        else:
            heads[halves[half, _NODE]] = after
    amounts[lot], halves[2 * lot, _NEXT], counters[_FREE] = 0, counters[_FREE], lot


@kernel
def _link_all(
    heads: np.ndarray,
    halves: np.ndarray,
    amounts: np.ndarray,
    costs: np.ndarray,
    needs: np.ndarray,
    counters: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    lot_amounts: np.ndarray,
    lot_costs: np.ndarray,
) -> None:
    for k in range(len(a)):
        _link(heads, halves, amounts, costs, counters, a[k], b[k], lot_amounts[k], lot_costs[k])
        needs[a[k]] -= lot_amounts[k]
        needs[b[k]] -= lot_amounts[k]


@kernel
def _mark(heads: np.ndarray, halves: np.ndarray, marks: np.ndarray, node: int, on: bool) -> None:
    """Set or clear the marks of a node's partners."""
    half = heads[node]
    while half >= 0:
        marks[halves[half ^ 1, _NODE]] = on
        half = halves[half, _NEXT]


@kernel
def _level(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    edge_costs: np.ndarray,
    heads: np.ndarray,
    halves: np.ndarray,
    duals: np.ndarray,
    marks: np.ndarray,
    once: bool,
    rows: np.ndarray,
    ceilings: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Set each row's dual to its best offer, and note the size of the price in that."""
    n = len(starts)
    for r, i in enumerate(rows):
        level, size = ceilings[i], 0.0
        if once:
            _mark(heads, halves, marks, i, once)
        for edge in range(unsigned(starts[i]), unsigned(starts[i] + counts[i])):
            j = unsigned(n + cols[edge])
            value = edge_costs[edge] - duals[j]
            better = (value < level) & (not (once and marks[j]))
            level, size = value if better else level, duals[j] if better else size
        if once:
            _mark(heads, halves, marks, i, not once)
        duals[i], sizes[r] = level, abs(size)


@kernel
def _release(
    heads: np.ndarray,
    halves: np.ndarray,
    amounts: np.ndarray,
    costs: np.ndarray,
    needs: np.ndarray,
    counters: np.ndarray,
    duals: np.ndarray,
    once: bool,
    rounding: float,
    rows: np.ndarray,
    ceilings: np.ndarray,
    sizes: np.ndarray,
) -> None:
    for r, i in enumerate(rows):
        level, size = duals[i], sizes[r]
        half, lowest, highest = heads[i], np.inf, -np.inf
        while half >= 0:
            lot, j = signed(half >> 1), halves[half ^ 1, _NODE]
            half = halves[half, _NEXT]
            value = costs[lot] - duals[j]
            if value - level > rounding * (abs(value) + abs(duals[j]) + size):
                needs[i] += amounts[lot]
                needs[j] += amounts[lot]
                _unlink(heads, halves, amounts, counters, lot)
            else:
                lowest, highest = min(lowest, value), max(highest, value)
        # A pair that cannot be used again may be cheaper than its row's dual.
        duals[i] = min(level, (np.inf if needs[i] else highest) if once else lowest)
        if needs[i] and ceilings[i] - duals[i] <= rounding * (abs(level) + size):
            duals[i] = ceilings[i]  # A search could not move prices by so little.


@kernel
def _augment(
    starts: np.ndarray,
    counts: np.ndarray,
    cols: np.ndarray,
    edge_costs: np.ndarray,
    heads: np.ndarray,
    halves: np.ndarray,
    amounts: np.ndarray,
    costs: np.ndarray,
    needs: np.ndarray,
    counters: np.ndarray,
    duals: np.ndarray,
    marks: np.ndarray,
    once: bool,
    rounding: float,
    distance: np.ndarray,
    spot: np.ndarray,
    via: np.ndarray,
    parent: np.ndarray,
    seen: np.ndarray,
    ready: np.ndarray,
    keys: np.ndarray,
    heap: np.ndarray,
    own: int,
    other: int,
    ceilings: np.ndarray,
    roots: np.ndarray,
    done: int,
    radii: np.ndarray,
    most: int,
    longest: int,
) -> int:
    """Run Dijkstra's search from ``roots[done:]`` for a while, and return how many are done."""
    stop = counters[_WORK] + _WORK_PER_CALL
    while done < len(roots) and counters[_WORK] < stop and counters[_USED] + longest <= len(costs):
        root = roots[done]
        if needs[root] == 0 or duals[root] >= ceilings[root - own]:
            done += 1
            continue
        reach, end = radii[0], -1
        distance[root], seen[0], ready[0] = 0.0, root, root
        n_seen, n_ready, taken, size, here, work = 1, 1, 0, 0, 0.0, 0
        left = most
        while here < reach:
            left -= 1
            if left < 0:
                reach, end = here, -1
                break
            if taken < n_ready:  # Nodes at the current distance skip the heap.
                node = signed(ready[taken])
                taken += 1
            elif size and keys[0] < reach:
                node, here = signed(heap[0]), keys[0]
                size -= 1
                _sink(keys, heap, spot, size)
                if distance[node] < here:  # It was reached again without the heap.
                    continue
            else:
                break
            outward = own <= node < own + len(starts)
            if outward:
                if here + max(ceilings[node - own] - duals[node], 0.0) < reach:
                    reach, end = here + max(ceilings[node - own] - duals[node], 0.0), node
                if once:
                    _mark(heads, halves, marks, node, once)
                edge = starts[node - own]
                last = edge + counts[node - own]
                work += last - edge
            else:
                edge, last = signed(heads[node]), signed(-1)
            level = duals[node]
            while edge != last:
                step = edge
                if outward:
                    target = unsigned(other + cols[unsigned(edge)])
                    length = edge_costs[unsigned(edge)] - duals[target] - level
                    edge += 1
                    if here + length >= reach or (once and marks[target]):
                        continue
                else:
                    target = unsigned(halves[edge ^ 1, _NODE])
                    length = level + duals[target] - costs[edge >> 1] if once else 0.0
                    edge, work = signed(halves[edge, _NEXT]), work + 4
                noise = rounding / 4 * (abs(level) + abs(duals[target]))
                there = here + length if length > noise else here
                if there >= min(distance[target], reach):
                    continue
                if distance[target] == np.inf:
                    seen[n_seen] = target
                    n_seen += 1
                distance[target], via[target], parent[target] = there, step, node
                if outward and needs[target]:
                    reach, end = there, signed(target)
                elif there == here:
                    ready[n_ready] = target
                    n_ready += 1
                else:
                    if spot[target] < 0:
                        if outward and heads[target] >= 0:  # Its holder's list may be read soon.
                            holder = halves[heads[target] ^ 1, _NODE] - own
                            prefetch(edge_costs, starts[holder], 24)
                            prefetch(cols, starts[holder], 24)
                        spot[target] = size
                        size += 1
                    _lift(keys, heap, spot, signed(spot[target]), there, signed(target))
            if outward and once:
                _mark(heads, halves, marks, node, not once)

        for at in range(n_seen):
            node = signed(seen[at])
            if distance[node] < reach:
                if own <= node < own + len(starts):
                    duals[node] = min(duals[node] + (reach - distance[node]), ceilings[node - own])
                else:
                    duals[node] -= reach - distance[node]
            distance[node], spot[node] = np.inf, _UNSEEN
        counters[_WORK] += work + 4 * n_seen
        if end < 0:
            radii[0] *= 1 if left < 0 else 4
            done += left < 0
            continue
        if 4 * reach < radii[0]:
            radii[0] = max(radii[0] / 2, radii[1])

        leaves = own <= end < own + len(starts)
        if leaves:
            duals[end] = ceilings[end - own]
        amount = min(needs[root], 1 if once else needs[root] if leaves else needs[end])
        node = end
        while node != root:
            if own <= node < own + len(starts):
                amount = min(amount, amounts[via[node] >> 1])
            node = signed(parent[node])
        needs[root] -= amount
        needs[end] += amount if leaves else -amount
        node = end
        while node != root:
            before = signed(parent[node])
            if own <= node < own + len(starts):
                lot = via[node] >> 1
                amounts[lot] -= amount
                if amounts[lot] == 0:
                    _unlink(heads, halves, amounts, counters, lot)
            else:
                # The pair has a lot already if it shows in the shorter of the two chains.
                a, b = heads[before], heads[node]
                while (
                    a >= 0
                    and b >= 0
                    and halves[a ^ 1, _NODE] != node
                    and halves[b ^ 1, _NODE] != before
                ):
                    a, b = halves[a, _NEXT], halves[b, _NEXT]
                if a >= 0 and b >= 0:
                    amounts[(a if halves[a ^ 1, _NODE] == node else b) >> 1] += amount
                else:
                    cost = edge_costs[via[node]]
                    _link(heads, halves, amounts, costs, counters, before, node, amount, cost)
            node = before
    return done


@kernel
def _lift(
    keys: np.ndarray, heap: np.ndarray, spot: np.ndarray, at: int, key: float, node: int
) -> None:
    """Put ``node`` at position ``at`` of a four-way heap, or above it."""
    while at and keys[(at - 1) >> 2] > key:
        above = (at - 1) >> 2
        keys[at], heap[at], spot[heap[above]] = keys[above], heap[above], at
        at = above
    keys[at], heap[at], spot[node] = key, node, at


@kernel
def _sink(keys: np.ndarray, heap: np.ndarray, spot: np.ndarray, size: int) -> None:
    """Fill the top of a four-way heap with the entry just past its end."""
    key, node, at = keys[size], heap[size], 0
    keys[size] = keys[size + 1] = keys[size + 2] = np.inf
    while 4 * at + 1 < size:
        a, b = 4 * at + 1, 4 * at + 3
        a, b = a + (keys[a + 1] < keys[a]), b + (keys[b + 1] < keys[b])
        child = b if keys[b] < keys[a] else a
        if keys[child] >= key:
            break
        keys[at], heap[at], spot[heap[child]] = keys[child], heap[child], at
        at = child
    keys[at], heap[at], spot[node] = key, node, at
