import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import structural_rank

from matchless.assignment.presolve import maximum_matching as cardinality
from matchless.assignment.presolve.maximum_matching import (
    maximum_matching,
    ordered_matching,
    vertex_cover,
)


def random_graphs(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        n, m = rng.integers(1, 60, 2)
        yield rng, sparse.csr_array(rng.random((n, m)) < rng.uniform(0.3, 4) / max(n, m))


def arrays(graph):
    return graph.indptr, graph.indices, graph.shape[1]


def assert_maximum(graph, matching):
    rows = np.flatnonzero(matching >= 0)
    assert graph.toarray()[rows, matching[rows]].all()
    assert len(set(matching[rows])) == len(rows) == structural_rank(graph)


def test_size_is_scipys_and_the_cover_proves_it():
    for _, graph in random_graphs(200):
        matching = maximum_matching(*arrays(graph))
        assert_maximum(graph, matching)
        rows, cols = vertex_cover(*arrays(graph), matching)
        assert rows.sum() + cols.sum() == (matching >= 0).sum()
        assert not graph.toarray()[~rows][:, ~cols].any()


def test_shortest_path_phases_alone_reach_the_maximum():
    for _, graph in random_graphs(200):
        state = cardinality._Graph(*arrays(graph))
        state.maximize(free_phases=0)
        assert_maximum(graph, state.col_of)


def test_ordered_matching_takes_each_row_that_can_still_be_added():
    for rng, graph in random_graphs(25):
        order, taken = rng.permutation(graph.shape[0]), []
        for row in order:
            if structural_rank(graph[[*taken, row]]) > len(taken):
                taken.append(row)
        matching = ordered_matching(*arrays(graph), order)
        assert_maximum(graph, matching)
        assert set(np.flatnonzero(matching >= 0)) == set(taken)


def test_hints_leave_the_matching_maximum():
    for rng, graph in random_graphs(100):
        hints = rng.integers(-1, np.arange(graph.nnz))
        assert_maximum(graph, ordered_matching(*arrays(graph), np.arange(graph.shape[0]), hints))


def test_one_path_through_every_row():
    n = 300_000
    indices = np.append(np.stack([np.arange(n - 1), np.arange(1, n)], axis=1), 0)
    indptr = np.append(np.arange(0, 2 * n, 2), 2 * n - 1)
    assert (maximum_matching(indptr, indices, n) == np.roll(np.arange(n), -1)).all()


@pytest.mark.parametrize(("n", "m"), [(0, 0), (0, 3), (3, 0), (2, 2)])
def test_no_edges(n, m):
    graph = (np.zeros(n + 1, int), np.zeros(0, int), m)
    matching = maximum_matching(*graph)
    assert matching.tolist() == [-1] * n
    assert not any(mask.any() for mask in vertex_cover(*graph, matching))


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="indices must lie"):
        maximum_matching([0, 1], [2], 2)
    with pytest.raises(ValueError, match="indptr must rise"):
        maximum_matching([0, 2], [0], 2)
    with pytest.raises(ValueError, match="not maximum"):
        vertex_cover([0, 1], [0], 1, [-1])
