import numpy as np
import pytest
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial import Delaunay

from matchless.shapes import geodesic_error, geodesics


def test_equals_all_pairs_shortest_paths(monkeypatch):
    monkeypatch.setattr(geodesics, "_BLOCK_ENTRIES", 7 * 40)
    random = np.random.default_rng(0)
    points = random.random((40, 2)) * [5, 1]
    faces, lengths = Delaunay(points).simplices, np.zeros((40, 40))
    for face in faces:
        lengths[np.ix_(face, face)] = np.linalg.norm(points[face, None] - points[face], axis=-1)
    paths = floyd_warshall(lengths)
    predicted, truth = random.integers(40, size=(2, 30)), random.integers(40, size=30)
    errors = geodesic_error(points, faces, predicted, truth)
    np.testing.assert_allclose(errors, paths[predicted, truth] / paths.max())


def test_a_cloud_is_measured_along_itself():
    angles = np.linspace(0, 1.8 * np.pi, 200)
    arc = np.column_stack([np.cos(angles), np.sin(angles)])
    assert geodesic_error(arc, None, [199, 100], [0, 0]) == pytest.approx([1, 0.5], abs=0.01)


def test_bad_input_is_named():
    points, faces = np.random.default_rng(0).random((6, 3)), [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="several pieces"):
        geodesic_error(points, faces, [0], [3])
    with pytest.raises(ValueError, match="predicted must hold whole vertex indices from 0 to 5"):
        geodesic_error(points, faces, [-1], [3])


def test_a_long_way_round_is_still_found():
    angles = np.linspace(0, 6.2, 400)  # A ring with a gap.
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    strip = [[i, i + 1, i + 1] for i in range(399)]
    predicted = np.random.default_rng(0).integers(400, size=(2, 400))
    predicted[0, 0] = 399
    errors = geodesic_error(ring, strip, predicted, np.arange(400))
    np.testing.assert_allclose(errors, abs(predicted - np.arange(400)) / 399)
