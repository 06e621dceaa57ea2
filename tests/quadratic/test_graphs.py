import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

from benchmarks.suites.graphs import adjacency, noisy_copy, preferential_edges
from matchless.quadratic import layout_total, quadratic_assignment, sparse_sinkhorn
from matchless.quadratic.annealing import sweep
from matchless.quadratic.budget import Budget
from matchless.quadratic.graphs import Graphs, GraphSearch
from matchless.runtime.run import Run


def noisy_pair(n, noise=0.1):
    """Return a power-law graph, a shuffled noisy copy, and where each node went."""
    random = np.random.default_rng(0)
    edges, order = preferential_edges(n, 3, random), random.permutation(n)
    return adjacency(edges, n), adjacency(order[noisy_copy(edges, n, noise, random)], n), order


def random_weights(n, density, random):
    return sparse.csr_array(random.integers(1, 9, (n, n)) * (random.random((n, n)) < density))


def test_a_noisy_copy_is_matched_by_default_and_alike_on_any_threads():
    first, second, order = noisy_pair(600)
    result = quadratic_assignment(first, second, maximize=True, threads=3)
    assert (result.permutation == order).mean() > 0.98
    assert result.total == layout_total(first.toarray(), second.toarray(), result.permutation)
    assert not result.cut_short
    again = quadratic_assignment(first.toarray(), second.toarray(), maximize=True, threads=1)
    assert np.array_equal(again.permutation, result.permutation)


def test_no_square_matrix_is_made():
    quadratic_assignment(*noisy_pair(400)[:2], maximize=True)  # Compiling takes memory too.
    n = 4000
    first, second, order = noisy_pair(n, 0.02)
    tracemalloc.start()
    result = quadratic_assignment(first, second, maximize=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.permutation == order).mean() > 0.98
    assert peak < 4 * n * n * 0.75


def test_a_directed_weighted_part_is_found_in_the_whole():
    random = np.random.default_rng(0)
    whole, order = random_weights(350, 0.02, random), random.permutation(350)[:280]
    result = quadratic_assignment(whole[order][:, order], whole, maximize=True)
    assert (result.permutation == order).mean() > 0.98


@pytest.mark.parametrize("decisive", [False, True])
def test_linear_scores_and_the_graphs_both_count_from_the_start(decisive):
    first, second, order = noisy_pair(150)
    scores = 1000 * np.eye(150) if decisive else np.random.default_rng(0).random((150, 150)) / 100
    result = quadratic_assignment(first, second, linear=scores, maximize=True, max_steps=0)
    assert (result.permutation == (np.arange(150) if decisive else order)).mean() > 0.95


def test_fixed_pairs_break_the_symmetry_of_a_ring():
    nodes, order = np.arange(320), np.random.default_rng(0).permutation(320)
    edges = np.concatenate([np.column_stack([nodes, np.roll(nodes, k)]) for k in (1, 7, 50)])
    fixed = {node: order[node] for node in range(0, 320, 9)}
    graphs = adjacency(edges, 320), adjacency(order[edges], 320)
    result = quadratic_assignment(*graphs, maximize=True, fixed=fixed)
    assert np.array_equal(result.permutation, order)
    assert result.optimal


@pytest.mark.parametrize("seed", range(12))
def test_any_small_problem_keeps_its_promises(seed):
    random = np.random.default_rng(seed)
    m = random.choice([15, 40, 310])
    n = random.integers(3, m + 1)
    flow, distance = (random_weights(k, random.choice([0, 1, 3]) / m, random) for k in (n, m))
    start, linear = random.permutation(m)[:n], random.random((n, m)) if seed % 4 == 0 else None
    options = {"fixed": {0: start[0], 2: start[2]}, "start": start, "linear": linear}
    result = quadratic_assignment(flow, distance, maximize=True, max_steps=50, **options)
    order = result.permutation
    assert len(set(order)) == n
    assert (order[[0, 2]] == start[[0, 2]]).all()
    total = layout_total(flow.toarray(), distance.toarray(), order, linear)
    assert result.total == pytest.approx(total)
    assert total >= layout_total(flow, distance, start, linear)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_sweep_reports_the_change_in_the_dense_objective(symmetric):
    random = np.random.default_rng(0)
    first, second = (1.0 * random_weights(30, 0.2, random) for _ in range(2))
    second = second + second.T if symmetric else second
    graphs, order = Graphs(first, second, np.full(30, -1)), random.permutation(30)
    node_at = order.argsort()
    for temperature in (5.0, 20.0, 0.0):
        before = layout_total(first.toarray(), second.toarray(), order)
        draws = random.random((30, 3))
        gained = sweep(graphs.edges, order, node_at, np.arange(30), draws, temperature)
        after = layout_total(first.toarray(), second.toarray(), order)
        assert after - before == gained != 0
        assert graphs.lower_bound() <= graphs.layout(order).cost == -after


def test_the_sparse_scaling_is_near_the_dense_one(monkeypatch):
    monkeypatch.setattr(sparse_sinkhorn, "_ROWS_PER_TASK", 7)
    random, n = np.random.default_rng(0), 100
    links, messages = (random_weights(n, 0.1, random).astype(np.float32) / 5 for _ in range(2))
    traits, prices, free = random.random((2, n), np.float32), np.zeros(n), np.ones(n, bool)
    for _ in range(6):
        plan = sparse_sinkhorn.sinkhorn(links, messages, traits, prices, free, Run(1))
    logits = (links @ messages).toarray() - (traits[0, :, None] - traits[1]) ** 2
    weights = np.exp(np.maximum(logits, 0))
    u = np.ones(n)
    for _ in range(500):
        v = 1 / (u @ weights)
        u = 1 / (weights @ v)
    beyond_base = u[:, None] * (weights - 1) * v
    assert np.abs(plan.toarray() - beyond_base).max() < 0.005 < beyond_base.max() / 20


def test_a_search_without_time_says_that_it_was_cut_short():
    first, second, _ = noisy_pair(400)
    result = quadratic_assignment(first, second, maximize=True, time_limit=0)
    assert result.cut_short
    assert sorted(result.permutation) == list(range(400))


def test_the_yeast_networks(data):
    edges = [np.loadtxt(data / f"graphs/yeast{noise}_Y2H1.txt", int) for noise in (0, 25)]
    order = np.random.default_rng(0).permutation(1004)
    graphs = adjacency(edges[0], 1004), adjacency(order[edges[1]], 1004)
    assert (quadratic_assignment(*graphs, maximize=True).permutation == order).mean() > 0.6


def test_a_leaf_finds_its_place_among_the_many_neighbours_of_a_hub():
    spokes, rim = [(0, node) for node in range(1, 31)], [*pairwise([*range(1, 30), 1])]
    graph = adjacency(np.array(spokes + rim), 33)  # Node 30 is the leaf, and two are isolated.
    graphs, misplaced = Graphs(graph, graph, np.full(33, -1)), np.arange(33)
    misplaced[[30, 32]] = 32, 30
    search = GraphSearch(graphs, Budget(Run(1), None, False), np.random.SeedSequence(0))
    before = graphs.layout(misplaced)
    assert search._place_loose_nodes(before).cost == graphs.lower_bound() < before.cost
