import numpy as np
import pytest

pytest.importorskip("matplotlib")

from matchless.plots import ordering


def test_comparisons_and_tiles_are_drawn_in_order_of_the_row_sums():
    places = np.array([2.0, 0, 1])
    comparisons = np.stack([places[:, None] - places] * 2)
    tiles = np.broadcast_to(places[:, None, None, None] / 2, (3, 1, 2, 2))
    matrix, *shown = ordering.plot_comparisons(comparisons, tiles).axes[1].images
    np.testing.assert_array_equal(matrix.get_array(), np.arange(3)[:, None] - np.arange(3))
    assert [image.get_array().mean() for image in shown] == [0, 0, 0.5, 0.5, 1, 1]
    with pytest.raises(ValueError, match="must have shape"):
        ordering.plot_comparisons(comparisons, tiles[:2])


def test_a_reconstruction_runs_from_the_shuffle_to_the_original():
    image = np.ones((1, 3, 2, 2))
    figure = ordering.plot_reconstruction(np.stack([image / 4, image / 2], 1), 0 * image, image)
    assert [panel.images[0].get_array().mean() for panel in figure.axes] == [0, 0.25, 0.5, 1]


def test_the_comparator_is_shown_with_its_antisymmetric_part():
    figure = ordering.plot_comparator([0, 1], [[1, 2], [5, 1]])
    np.testing.assert_array_equal(figure.axes[1].images[0].get_array(), [[0, -3], [3, 0]])
