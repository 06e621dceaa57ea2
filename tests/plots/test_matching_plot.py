import io

import numpy as np
import pytest
from scipy import sparse

import matchless

pytest.importorskip("matplotlib")

from matchless.plots.matching import plot_matching


def drawn(*arguments, **options):
    figure = plot_matching(*arguments, **options)
    figure.savefig(io.BytesIO(), format="svg")
    return figure.axes


@pytest.mark.parametrize("width", [1, 2, 30])
def test_each_pair_is_a_line_and_names_stay_text(width):
    x, y = np.split(np.random.default_rng(0).normal(size=(25, width)), [10])
    names = [rf"$\nonsense{j}$" for j in range(width)]
    pairs, costs, balance = drawn(matchless.match(x, y), x, y, names, units=r"$\nonsense$")
    assert len(pairs.collections[-1].get_segments()) == 10
    assert costs.patches[0].get_data().values.sum() == 10
    assert {label.get_text() for label in balance.get_yticklabels()} <= set(names)


def test_wide_sparse_rows_are_projected():
    x = sparse.random_array((5, 1000), density=0.1, rng=0, format="csr")
    assert drawn(matchless.match(x, x), x, x)[0].get_title() == "5 pairs"


def test_no_pairs_and_equal_costs_can_be_drawn():
    x = np.ones((2, 3))
    nothing = matchless.match(x, x + 1, max_cost=1)
    assert drawn(nothing, x, x + 1, "abc")[0].get_title() == "0 pairs"
    assert drawn(matchless.assign(np.full((2, 2), 1e30)))[0].get_title() == "2 pairs"
