import numpy as np
from scipy.spatial.distance import cdist

from matchless.shapes.clouds import (
    PLANE_NEIGHBOURS,
    dots,
    farthest_first,
    first_copies,
    search_tree,
    tangent_planes,
)

POINTS = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 0.2]


def test_planes_equal_those_of_a_singular_value_decomposition():
    planes = tangent_planes(search_tree(POINTS), POINTS)
    near = POINTS[cdist(POINTS, POINTS).argsort(1)[:, :PLANE_NEIGHBOURS]]
    _, spreads, axes = np.linalg.svd(near - near.mean(1, keepdims=True))
    np.testing.assert_allclose(abs(dots(planes.normals, axes[:, 2])), 1)
    np.testing.assert_allclose(planes.thickness, spreads[:, 2] / spreads[:, 1], atol=1e-3)


def test_points_on_a_line_are_thick_and_still_get_unit_normals():
    line = np.outer(np.arange(20.0), [1, 0, 0])
    planes = tangent_planes(search_tree(line), line)
    assert (planes.thickness > 0.9).all()
    np.testing.assert_allclose(np.linalg.norm(planes.normals, axis=1), 1)


def test_each_sample_is_the_farthest_from_those_before():
    chosen, gaps = farthest_first(POINTS, 30)
    for count in range(1, 30):
        distances = cdist(POINTS, POINTS[chosen[:count]]).min(1)
        assert chosen[count] == distances.argmax()
        np.testing.assert_allclose(gaps[count], distances.max())


def test_copies_name_the_first_equal_row():
    assert first_copies(np.array([[1, 0.0], [2, 2], [1, -0.0], [2, 2]])).tolist() == [0, 1, 0, 1]
