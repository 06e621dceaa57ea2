"""Shortest paths on a graph of the columns alone, after Tokuyama and Nakano (1995).

Every row starts at its best column, so some columns are overfull. An edge from one column to
another stands for the row of the first that would lose least by moving to the second, which is the
top of a heap for that pair. Dijkstra's search leads from an overfull column to one with room, and
one row moves along each edge. Its time depends on the number of columns, and hardly on the rows.

One further column takes whatever is left idle. Rows that may stay unmatched can choose it at their
penalty. A column's optional capacity is one further row, which either fills that capacity at the
column's penalty or is idle for nothing. Every column then has an exact demand.
"""

from typing import NamedTuple

import numpy as np

from matchless.assignment.network import UNLIMITED, Flow, Network
from matchless.assignment.solvers.pairing_heap import EMPTY, NODE_FIELDS, link, meld, pop
from matchless.assignment.solvers.shortlists import Arcs
from matchless.runtime.kernel import bare_kernel, signed, step
from matchless.runtime.rounding import EQUAL
from matchless.runtime.run import Run

_WORK_PER_CALL = 2**23  # Some tens of milliseconds.

# One column that a row might take, with the `amount` that it sends there and the `room` for more.
# The `slack` is how much worse it is, at the first prices, than the last one that the row needs.
# A row's choices stand together, from `first` on.
_CHOICE = np.dtype(
    {
        "names": ["row", "col", "first", "amount", "room", "slack", "cost"],
        "formats": ["i4", "i4", "i8", "i8", "i8", "f8", "f8"],
    }
)
# Moving a row from one choice to another, as a node of a heap whose key is the loss.
_MOVE = np.dtype([*NODE_FIELDS, ("source", "i8"), ("target", "i8")])
# What one search knows about a column: its distance, the column and the move that lead to it, and
# the number of the last search that reached it.
_LABEL = np.dtype([("distance", "f8"), ("parent", "i8"), ("move", "i8"), ("visit", "i8")])
_CHOICES, _MOVES, _VISIT, _SOURCE, _LONGEST, _HELD = range(6)


class _Graph(NamedTuple):
    """The rows' choices, the heaps of their moves, and the state of the search.

    Attributes:
        radius: How far a price may rise.
        excess: How much more each column holds than it should.
        rises: How far each column's price has risen.
        tops, losses: For each ordered pair of columns, the top of its heap and the loss of that.
        neighbours, degrees: For each column, those towards which it has ever had a heap.
        order: The columns that a search has reached, with the settled ones first.
        counters: The choices and moves in use, the number of the search, the column that is being
            relieved, the most choices of any row, and how much of the earlier flow has been read.
    """

    choices: np.ndarray
    moves: np.ndarray
    radius: float
    excess: np.ndarray
    rises: np.ndarray
    tops: np.ndarray
    losses: np.ndarray
    neighbours: np.ndarray
    degrees: np.ndarray
    labels: np.ndarray
    order: np.ndarray
    counters: np.ndarray


class _Rows(NamedTuple):
    """Rows to be added to the graph, numbered from ``first`` on.

    Attributes:
        spares, idle_cost: How much of each row's supply may stay idle, and at what cost.
        arc_room: The most that a row may send to one real column.
    """

    first: int
    lists: Arcs
    supplies: np.ndarray
    spares: np.ndarray
    idle_cost: float
    arc_room: int


class Balance(NamedTuple):
    """The outcome of ``balance``.

    Attributes:
        flow: Sorted by row. It includes the further rows and the further column.
        rises: How far each price has risen, with that of the further column last.
        excess: How much more each column holds than it should.
    """

    flow: Flow
    rises: np.ndarray
    excess: np.ndarray

    def real_flow(self, n: int) -> Flow:
        """Return the flow between the ``n`` real rows and the real columns."""
        flow = self.flow.select(np.s_[: np.searchsorted(self.flow.rows, n)])
        used = flow.cols < len(self.rises) - 1
        return flow if used.all() else flow.select(used)


def balance(
    network: Network, lists: Arcs, prices: np.ndarray, radius: float, earlier: Flow, run: Run
) -> Balance:
    """Meet the columns' limits on the listed arcs, as far as raising prices by ``radius`` can.

    The ``earlier`` flow, which is sorted by row, is kept wherever it ties with a row's best choice.
    """
    (n, m), rows, cols = network.shape, network.rows, network.cols
    size = lists.counts.sum(dtype=np.int64) + n + 2 * m + 2
    # A row has moves from each column that it holds: at most those of the earlier flow and one
    # more.
    held = lists.counts.take(earlier.rows, mode="clip").sum(dtype=np.int64) + 2 * m
    if network.unit_arcs:
        held = (lists.counts * rows.capacity).sum() + 2 * m
    graph = _Graph(
        np.empty(size, _CHOICE),
        np.empty(2 * size + held, _MOVE),
        radius,
        -np.r_[cols.capacity, rows.capacity.sum() - cols.minimum.sum()],
        np.zeros(m + 1),
        np.zeros((m + 1, m + 1), np.uint32),
        np.empty((m + 1, m + 1)),
        np.empty((m + 1, m + 1), np.uint32),
        np.zeros(m + 1, np.int64),
        np.zeros(m + 1, _LABEL),
        np.empty(m + 1, np.uint32),
        np.zeros(6, np.int64),
    )
    graph.moves["key"][EMPTY], graph.counters[_MOVES] = np.inf, EMPTY + 1
    prices, own = np.r_[prices, 0], np.arange(m, dtype=np.int32)
    fillers = Arcs(own.astype(np.int64), np.ones_like(own), own, np.full(m, float(cols.penalty)))
    spares, optional = (side.capacity - side.minimum for side in (rows, cols))
    arc_room = 1 if network.unit_arcs else UNLIMITED
    for added in (
        _Rows(0, lists, rows.capacity, spares, float(rows.penalty), arc_room),
        _Rows(n, fillers, optional, optional, 0.0, UNLIMITED),
    ):
        _add_rows(graph, added, prices, earlier)

    # A path has at most one edge for each column, and each adds moves to and from one choice.
    spare = 2 * (m + 1) * graph.counters[_LONGEST]
    while graph.counters[_SOURCE] <= m:
        run.check()
        if (used := graph.counters[_MOVES]) + spare >= len(graph.moves):
            moves = np.empty(2 * (used + spare), _MOVE)
            moves[:used].view(np.uint8)[:] = graph.moves[:used].view(np.uint8)
            graph = graph._replace(moves=moves)
        _relieve(graph, len(graph.moves) - spare)
    choices = graph.choices[: graph.counters[_CHOICES]]
    taken = np.flatnonzero(choices["amount"])
    ends = (choices[name][taken].astype(np.int64) for name in ("row", "col"))
    flow = Flow(next(ends), next(ends), choices["amount"][taken], choices["cost"][taken])
    return Balance(flow, graph.rises, graph.excess)


@step
def _offer(graph: _Graph, source: int, target: int) -> None:
    """Put the move between two choices of a row on its heap, if it is possible and within reach."""
    moves, left, taken = graph.moves, graph.choices[source], graph.choices[target]
    if source != target and left.amount and taken.room and taken.slack - left.slack <= graph.radius:
        a, b, node = left.col, taken.col, link(graph.counters[_MOVES])
        graph.counters[_MOVES] += 1
        move, top = moves[node], graph.tops[a, b]
        move.key, move.source, move.target, move.child = (
            taken.slack - left.slack,
            source,
            target,
            0,
        )
        if not top:
            graph.neighbours[a, graph.degrees[a]] = b
            graph.degrees[a] += 1
        top = meld(moves, top, node) if top > EMPTY else node
        graph.tops[a, b], graph.losses[a, b] = top, moves[top].key


@step
def _clear(graph: _Graph, a: int, b: int) -> None:
    """Take impossible moves off the top of a heap. Deeper ones go as they surface."""
    choices, moves, top = graph.choices, graph.moves, graph.tops[a, b]
    while top > EMPTY and not (
        choices[moves[top].source].amount and choices[moves[top].target].room
    ):
        top = pop(moves, top)
        graph.tops[a, b], graph.losses[a, b] = top, moves[top].key


@step
def _send(graph: _Graph, at: int, amount: int) -> None:
    choice = graph.choices[at]
    choice.amount, choice.room = choice.amount + amount, choice.room - amount
    graph.excess[choice.col] += amount


@step
def _listed(rows: _Rows, i: int, slot: int, idle: int) -> tuple[int, float, int]:
    """Return the column, cost and room of a row's choice. The one after its list is to be idle."""
    at = rows.lists.starts[i] + slot
    if slot < rows.lists.counts[i]:
        return signed(rows.lists.cols[at]), rows.lists.costs[at], rows.arc_room
    return idle, rows.idle_cost, rows.spares[i]


@step
def _last_needed(rows: _Rows, i: int, slots: int, prices: np.ndarray) -> tuple[float, float]:
    """Return the value and the cost of the worst choice that a row needs for its supply."""
    level, level_cost, left = -np.inf, 0.0, rows.supplies[i]
    while left > 0:
        best, places = np.inf, 0
        for slot in range(slots):
            col, cost, room = _listed(rows, i, slot, len(prices) - 1)
            value = cost + prices[col]
            if level < value < best:
                best, level_cost, places = value, cost, room
            elif value == best:
                places = min(places, left) + room
        if best == np.inf:
            break
        level, left = best, left - places
    return level, level_cost


@bare_kernel
def _add_rows(graph: _Graph, rows: _Rows, prices: np.ndarray, earlier: Flow) -> None:
    """Give each row the choices that are within reach, and send its supply to the best of them.

    Among choices that tie within rounding, the ``earlier`` flow is kept, and the rest of the supply
    goes to the emptiest columns.
    """
    choices, excess, counters = graph.choices, graph.excess, graph.counters
    end, held = counters[_CHOICES], counters[_HELD]
    for i in range(len(rows.supplies)):
        row, left, first = rows.first + i, rows.supplies[i], end
        slots = rows.lists.counts[i] + (rows.spares[i] > 0)
        level, level_cost = _last_needed(rows, i, slots, prices)
        tie = min(EQUAL * (abs(level) + abs(level_cost)), 0.5)  # Different integers never tie.
        for slot in range(slots):
            col, cost, room = _listed(rows, i, slot, len(prices) - 1)
            slack = cost + prices[col] - level
            if slack <= max(graph.radius, tie):
                choice = choices[end]
                choice.row, choice.col, choice.first, choice.cost = row, col, first, cost
                choice.amount, choice.room, choice.slack = 0, room, slack * (abs(slack) > tie)
                if choice.slack < 0:
                    _send(graph, end, room)
                    left -= room
                end += 1
        while held < len(earlier.rows) and earlier.rows[held] == row:
            for at in range(first, end):
                if choices[at].col == earlier.cols[held] and not choices[at].slack:
                    amount = min(earlier.amounts[held], left)
                    _send(graph, at, amount)
                    left -= amount
            held += 1
        while left:
            emptiest, least = -1, UNLIMITED
            for at in range(first, end):
                if choices[at].room and not choices[at].slack and excess[choices[at].col] < least:
                    emptiest, least = at, excess[choices[at].col]
            if emptiest < 0:  # The list is too short, and the row will be rescanned.
                break
            amount = min(choices[emptiest].room, left)
            _send(graph, emptiest, amount)
            left -= amount
        for source in range(first, end):
            for target in range(first, end if choices[source].amount else first):
                _offer(graph, source, target)
        counters[_LONGEST] = max(counters[_LONGEST], end - first)
    counters[_CHOICES], counters[_HELD], choices[end].first = end, held, -1


@bare_kernel
def _make_move(graph: _Graph, node: int, amount: int) -> None:
    """Move part of a row, and bring the heaps of its other moves up to date."""
    source, target = graph.moves[node].source, graph.moves[node].target
    left, taken = graph.choices[source], graph.choices[target]
    _send(graph, source, -amount)
    _send(graph, target, amount)
    other = left.first
    while graph.choices[other].first == left.first:
        if taken.amount == amount:
            _offer(graph, target, other)
        if left.room == amount:
            _offer(graph, other, source)
        if not left.amount:
            _clear(graph, left.col, graph.choices[other].col)
        if not taken.room:
            _clear(graph, graph.choices[other].col, taken.col)
        other += 1


@step
def _search(graph: _Graph, source: int) -> tuple[int, int]:
    """Raise prices until a path without loss leads from ``source`` to a column that can take more.

    That is one with room, or one whose price has risen by the whole radius.

    Returns:
        The end of the path, and the work done.
    """
    labels, order, rises, radius = graph.labels, graph.order, graph.rises, graph.radius
    graph.counters[_VISIT] += 1
    visit = graph.counters[_VISIT]
    labels[source].distance, labels[source].visit, order[0] = 0.0, visit, source
    settled, reached, work, end, length, full = 0, 1, 0, source, np.inf, True
    while settled < reached:
        nearest, distance = settled, np.inf
        for at in range(settled, reached):
            other = labels[order[at]].distance
            nearest, distance = (at, other) if other < distance else (nearest, distance)
        if distance >= length:
            break
        a = order[nearest]
        order[nearest], order[settled], settled = order[settled], a, settled + 1
        work += reached - settled + graph.degrees[a] + 1
        if distance + (radius - rises[a]) < length:
            end, length, full = signed(a), distance + (radius - rises[a]), True
        for slot in range(graph.degrees[a]):
            b = graph.neighbours[a, slot]
            label = labels[b]
            through = distance + max(graph.losses[a, b] + (rises[b] - rises[a]), 0.0)
            if through < length and (label.visit != visit or through < label.distance):
                if label.visit != visit:
                    order[reached], reached = b, reached + 1
                label.distance, label.parent, label.visit = through, a, visit
                if graph.excess[b] < 0:
                    end, length, full = signed(b), through, False
    for at in range(settled):
        rises[order[at]] += length - labels[order[at]].distance
    if full:
        rises[end] = radius
    return end, work


@bare_kernel
def _relieve(graph: _Graph, most_moves: int) -> None:
    """Move rows out of one overfull column after another, for a while."""
    choices, labels, excess, counters = graph.choices, graph.labels, graph.excess, graph.counters
    work = 0
    while counters[_SOURCE] < len(excess) and work < _WORK_PER_CALL:
        source = counters[_SOURCE]
        if excess[source] <= 0 or graph.rises[source] >= graph.radius:
            counters[_SOURCE] += 1
            continue
        if counters[_MOVES] >= most_moves:
            return
        end, searched = _search(graph, source)
        amount, b = min(excess[source], -excess[end]) if excess[end] < 0 else excess[source], end
        while b != source:
            labels[b].move = graph.tops[labels[b].parent, b]
            move, b = graph.moves[labels[b].move], labels[b].parent
            amount = min(amount, choices[move.source].amount, choices[move.target].room)
        b, work = end, work + searched
        while b != source:
            _make_move(graph, labels[b].move, amount)
            b = labels[b].parent
