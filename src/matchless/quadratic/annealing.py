"""Simulated annealing of a matching between two sparse graphs.

A move takes a node to a neighbour of the place of one of its neighbours, so that it gains at least
one edge, and sends the node that stood there the other way. It costs time for their edges only.
"""

from typing import NamedTuple

import numpy as np

from matchless.quadratic.sparse_sinkhorn import Rows
from matchless.runtime.kernel import bare_kernel, step

# A node displaces none with more than this many times its edges, and a few more. That is costly to
# judge, and the other node can propose the same swap.
_DEGREE_RATIO, _DEGREE_MARGIN = 4, 8


class Edges(NamedTuple):
    """Two graphs as ``Graphs`` holds them, for the kernel."""

    links: Rows
    partner_links: Rows
    loops: np.ndarray
    partner_loops: np.ndarray
    movable: np.ndarray


@bare_kernel
def sweep(
    edges: Edges,
    place_of: np.ndarray,
    node_at: np.ndarray,
    nodes: np.ndarray,
    draws: np.ndarray,
    temperature: float,
) -> float:
    """Try one move for each of ``nodes``, from three uniform ``draws`` each. Return the gain."""
    links, partner_links, n, gained = edges.links, edges.partner_links, len(place_of), 0.0
    for turn, node in enumerate(nodes):
        there = int(draws[turn, 1] * n)  # A node without neighbours may go anywhere.
        degree = _degree(links, node)
        if degree:
            neighbour = links.cols[links.starts[node] + int(draws[turn, 0] * degree)] % n
            near = place_of[neighbour]
            choices = _degree(partner_links, near)
            if choices:
                link = partner_links.starts[near] + int(draws[turn, 1] * choices)
                there = partner_links.cols[link] % n
        here, other = place_of[node], node_at[there]
        too_large = _degree(links, other) > _DEGREE_RATIO * degree + _DEGREE_MARGIN
        if other == node or too_large or not edges.movable[other]:
            continue
        before = _overlap(edges, place_of, node, -1) + _overlap(edges, place_of, other, node)
        place_of[node], place_of[other] = there, here
        after = _overlap(edges, place_of, node, -1) + _overlap(edges, place_of, other, node)
        if after - before >= temperature * np.log1p(-draws[turn, 2]):
            node_at[there], node_at[here] = node, other
            gained += after - before
        else:
            place_of[node], place_of[other] = here, there
    return gained


@step
def _degree(links: Rows, node: int) -> int:
    return links.starts[node + 1] - links.starts[node]


@step
def _overlap(edges: Edges, place_of: np.ndarray, node: int, skipped: int) -> float:
    """Return what the edges of ``node`` add to the overlap, except those to ``skipped``."""
    links, partner_links, n, place = edges.links, edges.partner_links, len(place_of), place_of[node]
    total = edges.loops[node] * edges.partner_loops[place]
    for link in range(links.starts[node], links.starts[node + 1]):
        incoming = n if links.cols[link] >= n else 0
        neighbour = links.cols[link] - incoming
        if neighbour != skipped:
            total += links.values[link] * _entry(
                partner_links, place, incoming + place_of[neighbour]
            )
    return total


@step
def _entry(matrix: Rows, row: int, col: int) -> float:
    """Return one entry of a matrix whose rows are sorted, by bisection."""
    low, count = matrix.starts[row], _degree(matrix, row)
    while count > 1:
        half = count // 2
        low += half if matrix.cols[low + half] <= col else 0
        count -= half
    return matrix.values[low] if count and matrix.cols[low] == col else 0.0
