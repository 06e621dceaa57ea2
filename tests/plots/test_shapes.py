import numpy as np
import pytest

import matchless

pytest.importorskip("matplotlib")

from matchless.plots.shapes import carried_colors, plot_correspondence

TARGET = np.random.default_rng(0).random((5, 3))


def test_a_point_takes_its_partners_colour_or_grey():
    source = np.vstack([TARGET[::-1], [9, 9, 9]])
    carried, colors = carried_colors(source, TARGET, matchless.match(source, TARGET))
    assert np.array_equal(carried[:5], colors[::-1])
    assert np.ptp(carried[5]) == 0
    assert len(np.unique(colors, axis=0)) == 5


def test_both_shapes_are_drawn():
    figure = plot_correspondence(TARGET[:2], TARGET, [4, 4])
    assert [len(axes.collections[0].get_offsets()) for axes in figure.axes] == [2, 5]
    with pytest.raises(ValueError, match="must pair the 2 source points"):
        plot_correspondence(TARGET[:2], TARGET, [4, 5])
