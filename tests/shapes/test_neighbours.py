import numpy as np
import pytest
from scipy.spatial.distance import cdist

from matchless.runtime.threads import Workers
from matchless.shapes.clouds import dots
from matchless.shapes.neighbours import PLANE_NEIGHBOURS, BoxTree

POINTS = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 0.2]


@pytest.mark.parametrize(
    "points",
    [POINTS, POINTS[:3], POINTS.round(), np.exp(10 * POINTS), POINTS * [1, 1, 0]],
    ids=["plain", "few", "repeated", "a deep tree", "flat"],
)
@pytest.mark.parametrize(("count", "limit"), [(1, np.inf), (1, 0.3), (7, np.inf), (7, 0.8)])
def test_neighbours_equal_those_of_the_whole_matrix(points, count, limit):
    queries = np.random.default_rng(1).normal(size=(1700, 3))
    with Workers(2) as workers:
        distances, rows = BoxTree(points).nearest(queries, count, limit, workers)
    # The row -1 names a last column, which stands for no neighbour.
    matrix = np.pad(cdist(queries, points), ((0, 0), (0, count)), constant_values=limit)
    np.testing.assert_allclose(distances, np.sort(matrix)[:, :count])
    np.testing.assert_allclose(np.take_along_axis(matrix, rows, 1), distances)


def test_planes_equal_those_of_a_singular_value_decomposition():
    planes = BoxTree(POINTS).tangent_planes(POINTS)
    near = POINTS[cdist(POINTS, POINTS).argsort(1)[:, :PLANE_NEIGHBOURS]]
    _, spreads, axes = np.linalg.svd(near - near.mean(1, keepdims=True))
    np.testing.assert_allclose(abs(dots(planes.normals, axes[:, 2])), 1)
    np.testing.assert_allclose(planes.thickness, spreads[:, 2] / spreads[:, 1], atol=1e-3)


def test_points_on_a_line_are_thick_and_still_get_unit_normals():
    line = np.outer(np.arange(20.0), [1, 0, 0])
    planes = BoxTree(line).tangent_planes(line)
    assert (planes.thickness > 0.9).all()
    np.testing.assert_allclose(np.linalg.norm(planes.normals, axis=1), 1)


def test_a_curve_has_normals_in_its_plane():
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    planes = BoxTree(circle, curve=True).tangent_planes(circle)
    assert abs(dots(planes.normals, circle)).min() > 0.999
    assert planes.thickness.max() < 0.1
