import itertools

import numpy as np
import pytest

from matchless.quadratic import tabu
from matchless.quadratic.frank_wolfe import frank_wolfe
from matchless.quadratic.memetic import cross
from matchless.quadratic.problem import Problem
from matchless.runtime.run import Run


def plain_tabu_search(cost, start, tenures):
    """Score every swap from scratch at every step."""
    current, best, barred = start.copy(), start.copy(), np.zeros((len(start),) * 2)
    for step, tenure in enumerate(tenures):
        moves = []
        for i, j in itertools.combinations(range(len(start)), 2):
            moved = current.copy()
            moved[[i, j]] = moved[[j, i]]
            if min(barred[i, moved[i]], barred[j, moved[j]]) <= step or cost(moved) < cost(best):
                moves.append((cost(moved), i, j, moved))
        _, i, j, moved = min(moves)
        barred[[i, j], current[[i, j]]] = step + tenure[0]
        current = moved
        best = min(best, current, key=cost)
    return best


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("n", [9, 18])
@pytest.mark.parametrize("largest", [100, 10**6], ids=["float32", "float64"])
def test_walks_as_the_plain_search_does(largest, n, symmetric, monkeypatch):
    monkeypatch.setattr(tabu, "_CELLS_PER_CALL", 7 * n * n)
    random = np.random.default_rng(n)
    flow, distance, linear = random.integers(-largest, largest, (3, n, n)).astype(float)
    distance = distance + distance.T if symmetric else distance
    problem, start = Problem(flow, distance, linear), random.permutation(n)

    assert problem.flows.dtype == (np.float32 if largest == 100 else np.float64)

    def cost(order):
        return (flow * distance[order][:, order]).sum() + linear[np.arange(n), order].sum()

    for steps in (1, 5, 40):
        tenures = np.full((steps, 2), 6, np.int32)
        best, taken, _ = tabu.tabu_search(problem, start, tenures, lambda: False)
        assert taken == steps
        assert np.array_equal(best, plain_tabu_search(cost, start, tenures))
        assert problem.cost(best) == cost(best) >= problem.lower_bound()


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("sizes", [(20, 17), (1, 30, 2, 1, 3), (9,)], ids=str)
def test_interchangeable_items_share_their_work_and_still_take_the_best_swap(sizes, symmetric):
    random = np.random.default_rng(0)
    kinds = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    n, between = len(kinds), random.normal(size=(len(sizes),) * 2)
    flow = (between + between.T if symmetric else between)[np.ix_(kinds, kinds)]
    distance, linear = random.normal(size=(n, n)), random.normal(size=(len(sizes), n))[kinds]
    problem, start = Problem(flow, distance, linear), random.permutation(n)
    assert problem.movers == n - max(sizes)

    def cost(order):
        return (flow * distance[order][:, order]).sum() + linear[np.arange(n), order].sum()

    for steps in (1, 4):
        tenures = np.zeros((steps, 2), np.int32)
        best = tabu.tabu_search(problem, start, tenures, lambda: False).permutation
        assert problem.cost(best) == pytest.approx(cost(best))
        assert cost(best) == pytest.approx(cost(plain_tabu_search(cost, start, tenures)))


def test_the_relaxation_alone_matches_a_noisy_copy():
    random = np.random.default_rng(0)
    graph, order = random.random((40, 40)), random.permutation(40)
    copy = graph[np.ix_(order, order)] + 0.02 * random.normal(size=(40, 40))
    problem = Problem(-copy, graph, np.zeros((40, 40)))
    assert np.array_equal(frank_wolfe(problem, None, Run(), 1), order)


def test_the_relaxation_finds_a_small_graph_among_many_places():
    random = np.random.default_rng(0)
    graph, order = random.random((80, 80)), random.permutation(80)[:20]
    flow = np.pad(-graph[np.ix_(order, order)], (0, 60))
    linear = np.zeros((80, 80))
    linear[np.arange(20), order] = -20  # This settles the optimum, whatever the flows prefer.
    found = frank_wolfe(Problem(flow, graph, linear), None, Run(), 1)
    assert sorted(found) == list(range(80))
    assert np.array_equal(found[:20], order)


def test_a_child_is_a_permutation_that_keeps_what_its_parents_share():
    random = np.random.default_rng(0)
    for _ in range(50):
        mother, father = random.permutation(8), random.permutation(8)
        child = cross(mother, father, random.random(8) < 0.5, random)
        assert sorted(child) == list(range(8))
        assert (child == mother)[mother == father].all()


def test_aligning_exchanges_only_interchangeable_items_and_agrees_wherever_it_can():
    random = np.random.default_rng(0)
    kinds = random.integers(3, size=20)
    flow, distance = random.random((3, 3))[np.ix_(kinds, kinds)], random.random((20, 20))
    problem = Problem(flow, distance, np.zeros((20, 20)))
    mother, father = random.permutation(20), random.permutation(20)
    aligned = problem.aligned(father, mother)
    assert sorted(aligned) == list(range(20))
    assert problem.cost(aligned) == pytest.approx(problem.cost(father))
    assert (aligned == mother).sum() == (kinds[father.argsort()] == kinds[mother.argsort()]).sum()
