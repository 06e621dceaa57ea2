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

from matchless.assignment.network import Flow, Side
from matchless.assignment.solvers.shortlists import Arcs, arcs_of
from matchless.runtime.kernel import bare_kernel, signed, step
from matchless.runtime.rounding import EQUAL
from matchless.runtime.run import Run

_WORK_PER_CALL = 2**23  # Some tens of milliseconds.

# One column that a row might take. Its `slack` is how much worse than the row's best it was at the
# first prices. A row's choices stand together, from `first` on.
_CHOICE = np.dtype(
    [
        ("row", "i4"),
        ("col", "i4"),
        ("first", "i8"),
        ("amount", "i8"),
        ("slack", "f8"),
        ("cost", "f8"),
    ]
)
# A node of a pairing heap: moving a row from one choice to another loses this much. Node 0 is none.
_MOVE = np.dtype(
    [("loss", "f8"), ("source", "i8"), ("target", "i8"), ("child", "u4"), ("sibling", "u4")]
)
# What one search knows about a column. `visit` is the number of the last search that reached it.
_LABEL = np.dtype([("distance", "f8"), ("parent", "i8"), ("visit", "i8")])
_CHOICES, _MOVES, _VISIT, _SOURCE, _LONGEST, _HELD = range(6)
_EMPTY = 1  # The top of a heap that has run empty. It loses infinitely much.


class _Graph(NamedTuple):
    """The rows' choices, the heaps of their moves, and the state of the search.

    Attributes:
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
    excess: np.ndarray
    rises: np.ndarray
    tops: np.ndarray
    losses: np.ndarray
    neighbours: np.ndarray
    degrees: np.ndarray
    labels: np.ndarray
    order: np.ndarray
    counters: np.ndarray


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
    lists: Arcs, rows: Side, cols: Side, prices: np.ndarray, radius: float, earlier: Flow, run: Run
) -> Balance:
    """Meet the columns' limits on the listed arcs, as far as raising prices by ``radius`` can.

    Args:
        rows: A side whose members must all be filled, or may all stay empty.
        earlier: A flow sorted by row, which is kept wherever it ties with a row's best choice.
    """
    n, m = len(rows.capacity), len(cols.capacity)
    size = lists.counts.sum(dtype=np.int64) + n + 2 * m + 2
    # Each arc of the earlier flow that is kept adds the moves of its row once more.
    kept = lists.counts.take(earlier.rows, mode="clip").sum(dtype=np.int64) + 2 * m
    graph = _Graph(
        np.empty(size, _CHOICE),
        np.empty(size + kept, _MOVE),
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
    graph.moves["loss"][_EMPTY], graph.counters[_MOVES] = np.inf, _EMPTY + 1
    prices, own = np.r_[prices, 0], np.arange(m, dtype=np.int32)
    fillers = Arcs(own.astype(np.int64), np.ones_like(own), own, np.full(m, float(cols.penalty)))
    _add_rows(graph, lists, rows.capacity, 0, float(rows.dual_limit), prices, radius, earlier)
    _add_rows(graph, fillers, cols.capacity - cols.minimum, n, 0.0, prices, radius, earlier)

    # A path has at most one edge for each column, and each edge adds the moves of one row.
    spare = (m + 1) * graph.counters[_LONGEST]
    while graph.counters[_SOURCE] <= m:
        run.check()
        if (used := graph.counters[_MOVES]) + spare >= len(graph.moves):
            moves = np.empty(2 * (used + spare), _MOVE)
            moves[:used].view(np.uint8)[:] = graph.moves[:used].view(np.uint8)
            graph = graph._replace(moves=moves)
        _relieve(graph, radius, len(graph.moves) - spare)
    choices = graph.choices[: graph.counters[_CHOICES]]
    taken = np.flatnonzero(choices["amount"])
    ends = (choices[name][taken].astype(np.int64) for name in ("row", "col"))
    flow = Flow(next(ends), next(ends), choices["amount"][taken], choices["cost"][taken])
    return Balance(flow, graph.rises, graph.excess)


@step
def _meld(moves: np.ndarray, a: int, b: int) -> int:
    """Join two heaps, and return the top."""
    top, other = (a, b) if moves[a].loss <= moves[b].loss else (b, a)
    moves[other].sibling, moves[top].child = moves[top].child, other
    return top


@step
def _pop(moves: np.ndarray, top: int) -> int:
    """Return the top of a heap after its present one is removed, by the two passes of pairing."""
    child, pairs = moves[top].child, np.uint32(0)
    while child:
        joined, second = child, moves[child].sibling
        child = moves[second].sibling if second else second
        if second:
            joined = _meld(moves, joined, second)
        moves[joined].sibling, pairs = pairs, joined
    if not pairs:
        return np.uint32(_EMPTY)
    top, pairs = pairs, moves[pairs].sibling
    while pairs:
        joined, pairs = pairs, moves[pairs].sibling
        top = _meld(moves, top, joined)
    return top


@step
def _send(graph: _Graph, source: int, amount: int) -> None:
    """Add to a choice's amount. If it had none, the row's moves away from it go on their heaps."""
    choices, moves, own = graph.choices, graph.moves, graph.choices[source]
    own.amount, target = own.amount + amount, own.first
    while own.amount == amount and choices[target].first == own.first:
        if target != source:
            a, b, node = own.col, choices[target].col, np.uint32(graph.counters[_MOVES])
            graph.counters[_MOVES] += 1
            move, top = moves[node], graph.tops[a, b]
            move.loss, move.child = choices[target].slack - own.slack, 0
            move.source, move.target = source, target
            if not top:
                graph.neighbours[a, graph.degrees[a]] = b
                graph.degrees[a] += 1
            top = _meld(moves, top, node) if top > _EMPTY else node
            graph.tops[a, b], graph.losses[a, b] = top, moves[top].loss
        target += 1


@step
def _drop_moves(graph: _Graph, source: int) -> None:
    """Clear the tops of the heaps of a choice that is given up. Deeper moves go as they surface."""
    choices, moves, own = graph.choices, graph.moves, graph.choices[source]
    target = own.first
    while choices[target].first == own.first:
        if target != source:
            a, b = own.col, choices[target].col
            top = graph.tops[a, b]
            while top != _EMPTY and not choices[moves[top].source].amount:
                top = _pop(moves, top)
            graph.tops[a, b], graph.losses[a, b] = top, moves[top].loss
        target += 1


@bare_kernel
def _add_rows(
    graph: _Graph,
    lists: Arcs,
    supplies: np.ndarray,
    first_row: int,
    idle_cost: float,
    prices: np.ndarray,
    radius: float,
    earlier: Flow,
) -> None:
    """Give each row its choices within ``radius`` of the best, and send its supply to the best.

    The last column is a choice of every row, at ``idle_cost``. Among choices that tie within
    rounding, the ``earlier`` flow is kept, and the rest goes to the emptiest.
    """
    choices, excess, counters, idle = graph.choices, graph.excess, graph.counters, len(prices) - 1
    count, held = counters[_CHOICES], counters[_HELD]
    for i in range(len(supplies)):
        best, size, row, left = idle_cost, 0.0, first_row + i, supplies[i]
        for arc in arcs_of(lists, i):
            value = lists.costs[arc] + prices[np.uint32(lists.cols[arc])]
            best, size = (value, abs(lists.costs[arc])) if value < best else (best, size)
        # Integer costs that differ at all do not tie.
        first, emptiest, tie = count, -1, min(EQUAL * (size + abs(best)), 0.5)
        for slot in range(lists.counts[i] + 1 if left and best < np.inf else 0):
            at, listed = lists.starts[i] + slot, slot < lists.counts[i]
            col, cost = (signed(lists.cols[at]), lists.costs[at]) if listed else (idle, idle_cost)
            slack = cost + prices[col] - best
            if slack <= max(radius, tie):
                choice = choices[count]
                choice.row, choice.col, choice.first, choice.amount = row, col, first, 0
                choice.slack, choice.cost = slack if slack > tie else 0.0, cost
                if slack <= tie and (emptiest < 0 or excess[col] < excess[choices[emptiest].col]):
                    emptiest = count
                count += 1
        choices[count].first = -1
        counters[_LONGEST] = max(counters[_LONGEST], count - first)
        while held < len(earlier.rows) and earlier.rows[held] == row:
            for kept in range(first, count):
                if choices[kept].col == earlier.cols[held] and not choices[kept].slack:
                    _send(graph, kept, earlier.amounts[held])
                    excess[choices[kept].col] += earlier.amounts[held]
                    left -= earlier.amounts[held]
            held += 1
        if left and emptiest >= 0:
            _send(graph, emptiest, left)
            excess[choices[emptiest].col] += left
    counters[_CHOICES], counters[_HELD] = count, held


@step
def _search(graph: _Graph, source: int, radius: float) -> tuple[int, int]:
    """Raise prices until a path without loss leads from ``source`` to a column that can take more.

    That is one with room, or one whose price has risen by the whole ``radius``.

    Returns:
        The end of the path, and the work done.
    """
    labels, order, rises = graph.labels, graph.order, graph.rises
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
def _relieve(graph: _Graph, radius: float, most_moves: int) -> None:
    """Move rows out of one overfull column after another, for a while."""
    choices, moves, excess, counters = graph.choices, graph.moves, graph.excess, graph.counters
    work = 0
    while counters[_SOURCE] < len(excess) and work < _WORK_PER_CALL:
        source = counters[_SOURCE]
        if excess[source] <= 0 or graph.rises[source] >= radius:
            counters[_SOURCE] += 1
            continue
        if counters[_MOVES] >= most_moves:
            return
        end, searched = _search(graph, source, radius)
        amount, b = min(excess[source], -excess[end]) if excess[end] < 0 else excess[source], end
        while b != source:
            a = graph.labels[b].parent
            amount, b = min(amount, choices[moves[graph.tops[a, b]].source].amount), a
        excess[source] -= amount
        excess[end] += amount
        b, work = end, work + searched
        while b != source:
            a = graph.labels[b].parent
            left, taken = moves[graph.tops[a, b]].source, moves[graph.tops[a, b]].target
            choices[left].amount -= amount
            _send(graph, taken, amount)
            if not choices[left].amount:
                _drop_moves(graph, left)
            b = a
