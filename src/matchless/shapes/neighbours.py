"""Nearest neighbours in three dimensions, and the planes that fit them.

ICP asks mostly about points that lie a little off a surface. This k-d tree keeps a tight box around
each node, which rules out much more of the surface for such points than splitting planes do.
"""

from typing import NamedTuple

import numpy as np

from matchless.runtime.kernel import kernel, step, unsigned
from matchless.runtime.threads import Workers, spans

# A point and about two rings around it: the fewest that give a steady plane on an irregular cloud.
PLANE_NEIGHBOURS = 12
_LEAF_POINTS = 16  # Measuring this many points takes about as long as descending a few nodes.
_QUERIES_IN_A_TASK = 1500  # Fewer take hardly longer than handing them to a thread.


class Planes(NamedTuple):
    """The planes that fit the neighbourhoods of some points.

    Attributes:
        normals: Unit vectors, each facing either way.
        thickness: The spread across each plane, as a share of the least spread within it.
        extent: The distance to the farthest neighbour.
    """

    normals: np.ndarray
    thickness: np.ndarray
    extent: np.ndarray


class _Nodes(NamedTuple):
    """A tree whose root is node 0.

    Attributes:
        points: In an order in which each node's are a range.
        rows: The caller's row of each point.
        boxes: Each node's least three coordinates, and then its greatest three.
        links: The start and the stop of each node's range, and its first child, or 0 for a leaf.
            The second child follows the first.
    """

    points: np.ndarray
    rows: np.ndarray
    boxes: np.ndarray
    links: np.ndarray


class BoxTree:
    """A k-d tree over ``points``, of shape ``(n, 3)``.

    Attributes:
        points: As given.
        order: The rows, in an order that keeps neighbours together.
        curve: Whether the points are a curve at z = 0. Its tangent planes stand upright.
    """

    def __init__(self, points: np.ndarray, curve: bool = False) -> None:
        self.points, n = np.ascontiguousarray(points), len(points)
        self.order, self.curve = np.arange(n), curve
        # There is room for a leaf for each point. Pages that stay unused are never touched.
        boxes, links = np.empty((2 * n, 6)), np.empty((2 * n, 3), np.int64)
        self._nodes = _Nodes(self.points.copy(), self.order, boxes, links)
        self._depth = _build(self._nodes)

    def nearest(
        self, points: np.ndarray, count: int, limit: float = np.inf, workers: Workers | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and rows of each point's ``count`` nearest, in rising order.

        Where fewer are closer than ``limit``, the remaining rows are -1.

        >>> BoxTree(np.eye(3)).nearest(np.array([[0.0, 0.9, 0.0]]), 2, limit=1)[1].tolist()
        [[1, -1]]
        """
        points = np.ascontiguousarray(points)
        squares = np.full((len(points), count), float(limit) ** 2)
        rows = np.full((len(points), count), -1)

        def search(span: slice) -> None:
            _search(self._nodes, self._depth, points[span], squares[span], rows[span])

        (workers or Workers(1)).map(search, spans(len(points), _QUERIES_IN_A_TASK))
        return np.sqrt(squares), rows

    def tangent_planes(self, points: np.ndarray, workers: Workers | None = None) -> Planes:
        """Fit a plane to the neighbours of each of the ``points``."""
        count = min(PLANE_NEIGHBOURS, len(self.points))
        distances, neighbours = self.nearest(points, count, workers=workers)
        planes = Planes(np.empty((len(points), 3)), np.empty(len(points)), distances[:, -1])
        _fit_planes(self.points, neighbours, self.curve, planes.normals, planes.thickness)
        return planes


@kernel
def _build(nodes: _Nodes) -> int:
    """Halve each box along its longest side, level by level. Return the number of levels."""
    points, rows, boxes, links = nodes
    links[0, 0], links[0, 1] = 0, len(points)
    node, count, depth, level_stop = 0, 1, 1, 1
    while node < count:
        if node == level_stop:
            depth, level_stop = depth + 1, count
        start, stop, box = links[node, 0], links[node, 1], boxes[node]
        _enclose(points, start, stop, box)
        axis, middle = 0, start
        for other in (1, 2):
            if box[3 + other] - box[other] > box[3 + axis] - box[axis]:
                axis = other
        if stop - start > _LEAF_POINTS:
            middle = _partition(points, rows, start, stop, axis, (box[axis] + box[3 + axis]) / 2)
        links[node, 2] = 0
        if start < middle < stop:  # Equal points cannot be split.
            links[node, 2] = count
            links[count, 0], links[count, 1] = start, middle
            links[count + 1, 0], links[count + 1, 1] = middle, stop
            count += 2
        node += 1
    return depth


@step
def _enclose(points: np.ndarray, start: int, stop: int, box: np.ndarray) -> None:
    """Make ``box`` the smallest one around a range of points."""
    x0 = y0 = z0 = np.inf
    x1 = y1 = z1 = -np.inf
    for i in range(unsigned(start), unsigned(stop)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        x0, y0, z0, x1, y1, z1 = (
            min(x0, x),
            min(y0, y),
            min(z0, z),
            max(x1, x),
            max(y1, y),
            max(z1, z),
        )
    box[0], box[1], box[2], box[3], box[4], box[5] = x0, y0, z0, x1, y1, z1


@step
def _partition(
    points: np.ndarray, rows: np.ndarray, start: int, stop: int, axis: int, cut: float
) -> int:
    """Move the points below ``cut`` to the front of their range, and return where they end.

    Every point is swapped, which is cheaper than a branch that cannot be predicted.
    """
    middle = start
    for i in range(unsigned(start), unsigned(stop)):
        below, j = points[i, axis] < cut, unsigned(middle)
        for a in range(3):
            points[i, a], points[j, a] = points[j, a], points[i, a]
        rows[i], rows[j] = rows[j], rows[i]
        middle += below
    return middle


@step
def _square_to_box(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> float:
    i = unsigned(node)
    x -= min(max(x, boxes[i, 0]), boxes[i, 3])
    y -= min(max(y, boxes[i, 1]), boxes[i, 4])
    z -= min(max(z, boxes[i, 2]), boxes[i, 5])
    return x * x + y * y + z * z


@kernel
def _search(
    nodes: _Nodes, depth: int, queries: np.ndarray, squares: np.ndarray, found: np.ndarray
) -> None:
    """Insert nearer points into each query's sorted row of ``squares``, and of ``found``."""
    points, rows, boxes, links = nodes
    waiting, gaps = np.empty(depth, np.int64), np.empty(depth)
    last = squares.shape[1] - 1
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        waiting[0], gaps[0], size, bound = 0, 0.0, 1, squares[query, last]
        while size > 0:
            size -= 1
            node = waiting[size]
            gap = gaps[size]
            # The nearer child is entered at once, and the other waits.
            while gap < bound and links[unsigned(node), 2] > 0:
                first = links[unsigned(node), 2]
                left = _square_to_box(boxes, first, x, y, z)
                right = _square_to_box(boxes, first + 1, x, y, z)
                node, other = (first, first + 1) if left <= right else (first + 1, first)
                gap, waiting[size], gaps[size] = min(left, right), other, max(left, right)
                size += gaps[size] < bound
            if gap >= bound:
                continue
            for i in range(unsigned(links[node, 0]), unsigned(links[node, 1])):
                square = (points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2 + (points[i, 2] - z) ** 2
                if square < bound:
                    place = last
                    while place > 0 and squares[query, unsigned(place - 1)] > square:
                        here, before = unsigned(place), unsigned(place - 1)
                        squares[query, here] = squares[query, before]
                        found[query, here] = found[query, before]
                        place -= 1
                    squares[query, place], found[query, place] = square, rows[i]
                    bound = squares[query, last]


@kernel
def _fit_planes(
    points: np.ndarray,
    neighbours: np.ndarray,
    curve: bool,
    normals: np.ndarray,
    thickness: np.ndarray,
) -> None:
    """Find each scatter matrix's least eigenvector. LAPACK takes ten times as long at 3 × 3."""
    mean, scatter = np.empty(3), np.empty((3, 3))
    for i in range(len(neighbours)):
        mean[:], scatter[:] = 0.0, 0.0
        for j in neighbours[i]:
            for a in range(3):
                mean[a] += points[j, a] / neighbours.shape[1]
        for j in neighbours[i]:
            for a in range(3):
                for b in range(3):
                    scatter[a, b] += (points[j, a] - mean[a]) * (points[j, b] - mean[b])
        if curve:  # As the direction of greatest spread, z lies in the plane.
            scatter[2, 2] = 2 * (scatter[0, 0] + scatter[1, 1])
        least, middle, greatest = _eigenvalues(scatter)
        # Neighbours along a line fit many planes. The small term makes them count as thick.
        floor = 1e-6 * greatest + 1e-300
        thickness[i] = np.sqrt((abs(least) + floor) / (abs(middle) + floor))
        # Without its least eigenvalue, the matrix has rows that lie in the plane. The longest
        # cross product of two of them is the steadiest normal.
        for a in range(3):
            scatter[a, a] -= least
        normals[i, 0], normals[i, 1], normals[i, 2], longest = 1.0, 0.0, 0.0, 0.0
        for a in range(3):
            b = (a + 1) % 3
            x = scatter[a, 1] * scatter[b, 2] - scatter[a, 2] * scatter[b, 1]
            y = scatter[a, 2] * scatter[b, 0] - scatter[a, 0] * scatter[b, 2]
            z = scatter[a, 0] * scatter[b, 1] - scatter[a, 1] * scatter[b, 0]
            length = np.sqrt(x * x + y * y + z * z)
            if length > longest:
                longest = length
                normals[i, 0], normals[i, 1], normals[i, 2] = x / length, y / length, z / length


@step
def _eigenvalues(matrix: np.ndarray) -> tuple[float, float, float]:
    """Return a symmetric 3 × 3 matrix's eigenvalues, least first, by the trigonometric formula."""
    mean = (matrix[0, 0] + matrix[1, 1] + matrix[2, 2]) / 3
    xx, yy, zz = matrix[0, 0] - mean, matrix[1, 1] - mean, matrix[2, 2] - mean
    xy, xz, yz = matrix[0, 1], matrix[0, 2], matrix[1, 2]
    spread = np.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = np.arccos(min(max(determinant / (2 * spread**3 + 1e-300), -1.0), 1.0)) / 3
    greatest = mean + 2 * spread * np.cos(angle)
    least = mean + 2 * spread * np.cos(angle + 2 * np.pi / 3)
    return least, 3 * mean - least - greatest, greatest
