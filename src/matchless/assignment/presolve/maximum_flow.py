"""The maximum flow of a bipartite graph with capacities, by pushing and relabelling.

This is Goldberg and Tarjan's method (1988), with a queue of active members and global relabelling.
Each member's label estimates its distance from a column with room, and excess runs downhill.
"""

from typing import NamedTuple

import numpy as np

from matchless.assignment.network import UNLIMITED, Flow, Network, fill_in_order
from matchless.runtime.kernel import bare_kernel, step
from matchless.runtime.run import Run


class _Residual(NamedTuple):
    """Both directions of every arc, among the rows and then the columns.

    Attributes:
        starts, heads: Member ``v`` has the edges ``starts[v]:starts[v + 1]``, which lead to these.
        twins, rooms: Each edge's reverse, and how much more it can carry.
        excess: What a row has yet to send, or a column holds beyond its capacity.
        labels, cursors, queue: Room for each member's label, next edge, and place in a queue.
    """

    starts: np.ndarray
    heads: np.ndarray
    twins: np.ndarray
    rooms: np.ndarray
    excess: np.ndarray
    labels: np.ndarray
    cursors: np.ndarray
    queue: np.ndarray


def maximum_flow(
    network: Network, rows: np.ndarray, cols: np.ndarray, amounts: np.ndarray, run: Run
) -> tuple[np.ndarray, np.ndarray]:
    """Increase the ``amounts`` on the arcs from the sorted ``rows`` to ``cols`` to a maximum flow.

    Returns:
        The new amounts, and a mask of the rows and then the columns that a short row can reach.
    """
    (n, m), arcs = network.shape, len(rows)
    supply, capacity = network.rows.capacity, network.cols.capacity
    # A stable sort of 16-bit numbers is a radix sort.
    by_column = np.argsort(cols.astype(np.min_scalar_type(m)), kind="stable")
    twins = np.r_[by_column, by_column]
    twins[by_column] = np.arange(arcs, 2 * arcs)
    counts = np.r_[0, np.bincount(rows, minlength=n), np.bincount(cols, minlength=m)]
    heads = np.concatenate([cols + n, rows[by_column]], dtype=np.int32, casting="unsafe")

    def residual(amounts: np.ndarray) -> _Residual:
        sent, received = Flow(rows, cols, amounts, amounts).loads(n, m)
        rooms = np.r_[(1 if network.unit_arcs else UNLIMITED) - amounts, amounts[by_column]]
        excess = np.r_[supply - sent, received - capacity]
        return _Residual(np.cumsum(counts), heads, twins, rooms, excess, *np.empty((3, n + m), int))

    graph = residual(amounts)
    _distances(graph, -1)
    while _discharge(graph):
        run.check()
        _distances(graph, -1)
    # What a column holds in excess can reach no room, and goes back to the rows.
    amounts = graph.rooms[twins[:arcs]]
    used = np.flatnonzero(amounts)
    amounts[used] = fill_in_order(cols[used], amounts[used], capacity)
    graph = residual(amounts)
    _distances(graph, 1)
    return amounts, graph.labels < n + m


@bare_kernel
def _distances(graph: _Residual, sign: int) -> None:
    """Label the members by their distance from any excess or, if ``sign`` is -1, to any room."""
    labels, queue, count, done = graph.labels, graph.queue, 0, 0
    unreached = len(labels)
    for v in range(unreached):
        labels[v], graph.cursors[v] = unreached, graph.starts[v]
        if sign * graph.excess[v] > 0:
            labels[v], queue[count], count = 0, v, count + 1
    while done < count:
        v, done = queue[done], done + 1
        for edge in range(graph.starts[v], graph.starts[v + 1]):
            w = graph.heads[edge]
            if labels[w] == unreached and graph.rooms[edge if sign > 0 else graph.twins[edge]]:
                labels[w], queue[count], count = labels[v] + 1, w, count + 1


@step
def _relabel(graph: _Residual, v: int) -> None:
    lowest = len(graph.labels) - 1
    for edge in range(graph.starts[v], graph.starts[v + 1]):
        if graph.rooms[edge]:
            lowest = min(lowest, graph.labels[graph.heads[edge]])
    graph.labels[v], graph.cursors[v] = lowest + 1, graph.starts[v]


@bare_kernel
def _discharge(graph: _Residual) -> bool:
    """Push excess until the labels are due for renewal, and return whether any can still move."""
    starts, heads, twins, rooms, excess, labels, cursors, queue = graph
    size, first, count, work = len(labels), 0, 0, 0
    for v in range(size):
        if excess[v] > 0 and labels[v] < size:
            queue[count], count = v, count + 1
    # A renewal reads every edge once, so the relabelling between two may do as much.
    while count and work <= len(heads):
        v, first, count = queue[first], (first + 1) % size, count - 1
        while excess[v] > 0 and labels[v] < size:
            edge = cursors[v]
            if edge == starts[v + 1]:
                _relabel(graph, v)
                work += starts[v + 1] - starts[v] + 1
            elif rooms[edge] and labels[heads[edge]] < labels[v]:
                w, amount = heads[edge], min(excess[v], rooms[edge])
                rooms[edge] -= amount
                rooms[twins[edge]] += amount
                excess[v] -= amount
                excess[w] += amount
                if 0 < excess[w] <= amount:
                    queue[(first + count) % size], count = w, count + 1
                work += 1
            else:
                cursors[v] += 1
    return count > 0
