import numpy as np
from scipy.spatial.distance import cdist

from matchless.shapes.clouds import farthest_first, first_copies

POINTS = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 0.2]


def test_each_sample_is_the_farthest_from_those_before():
    chosen, gaps = farthest_first(POINTS, 30)
    for count in range(1, 30):
        distances = cdist(POINTS, POINTS[chosen[:count]]).min(1)
        assert chosen[count] == distances.argmax()
        np.testing.assert_allclose(gaps[count], distances.max())


def test_copies_name_the_first_equal_row():
    assert first_copies(np.array([[1, 0.0], [2, 2], [1, -0.0], [2, 2]])).tolist() == [0, 1, 0, 1]
