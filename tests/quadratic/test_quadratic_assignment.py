import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from matchless.files.qaplib import read_instance
from matchless.quadratic import layout_total, quadratic_assignment
from matchless.runtime.errors import InputError
from matchless.runtime.threads import Workers


def objective(flow, distance, linear, order):
    order = np.asarray(order)
    moved = distance[order[..., :, None], order[..., None, :]]
    return (flow * moved).sum((-1, -2)) + linear[np.arange(len(flow)), order].sum(-1)


def random_problem(n, m, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(-9, 20, shape) for shape in ((n, n), (m, m), (n, m))]


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize(
    ("n", "m", "fixed"),
    [(1, 1, {}), (2, 2, {}), (6, 6, {}), (7, 7, {0: 3, 4: 1}), (4, 11, {}), (5, 11, {2: 10})],
)
def test_finds_the_optimum_of_all_layouts(n, m, fixed, maximize):
    flow, distance, linear = random_problem(n, m)
    orders = np.array(list(itertools.permutations(range(m), n)))
    orders = orders[(orders[:, list(fixed)] == list(fixed.values())).all(1)]
    totals = objective(flow, distance, linear, orders)
    result = quadratic_assignment(
        flow, distance, linear=linear, fixed=fixed, maximize=maximize, max_steps=5000
    )
    assert result.total == (totals.max() if maximize else totals.min())
    assert result.total == objective(flow, distance, linear, result.permutation)
    assert (orders == result.permutation).all(1).any()
    assert result.optimal == (m <= 8)


def test_empty_and_wholly_fixed_problems():
    assert quadratic_assignment(np.empty((0, 0)), np.empty((0, 0))).total == 0
    flow, distance, _ = random_problem(3, 12)
    result = quadratic_assignment(flow, distance, fixed=[(0, 5), (1, 0), (2, 11)])
    assert result.permutation.tolist() == [5, 0, 11]
    assert result.optimal


def test_a_step_budget_repeats_on_any_number_of_threads():
    flow, distance, _ = random_problem(40, 40)
    one, three = (quadratic_assignment(flow, distance, max_steps=20_001, threads=t) for t in (1, 3))
    assert one.steps == three.steps == 20_001
    assert np.array_equal(one.permutation, three.permutation)


def test_no_time_still_gives_a_layout():
    flow, distance, _ = random_problem(30, 30)
    result = quadratic_assignment(flow, distance, time_limit=0)
    assert sorted(result.permutation) == list(range(30))
    assert result.total == layout_total(flow, distance, result.permutation)
    assert result.cut_short
    assert not quadratic_assignment(flow, distance, max_steps=1000, time_limit=np.inf).cut_short


def test_the_search_stops_at_a_target():
    flow, distance, linear = random_problem(20, 22)
    options = {"linear": linear, "fixed": {1: 2}, "maximize": True}
    best = quadratic_assignment(flow, distance, max_steps=20_000, **options)
    again = quadratic_assignment(flow, distance, max_steps=10**7, target=best.total, **options)
    assert again.total >= best.total
    assert again.steps < 30_000
    assert not again.optimal


def test_integers_that_float64_cannot_tell_apart_prove_nothing():
    flow, distance, linear = random_problem(5, 5)
    linear[0] += 2**60
    assert not quadratic_assignment(flow, distance, linear=linear).optimal


def test_one_thread_means_one_in_every_assignment(monkeypatch):
    counts, start = [], Workers.__init__

    def counted(self, threads=None):
        start(self, threads)
        counts.append(self.count)

    monkeypatch.setattr(Workers, "__init__", counted)
    flow, distance, _ = random_problem(70, 70)
    quadratic_assignment(flow, distance, max_steps=10, threads=1)
    quadratic_assignment(flow > 18, distance > 18, maximize=True, max_steps=10, threads=1)
    assert set(counts) == {1}


def test_ranks_search_apart_and_agree_on_the_best(monkeypatch):
    distributed = pytest.importorskip("torch.distributed")
    flow, distance, _ = random_problem(40, 40)
    alone = quadratic_assignment(flow, distance, max_steps=3000)
    gathered = []

    def gather(results, own):
        results[:] = gathered[:] = alone, own

    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "get_rank", lambda: 1)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(distributed, "all_gather_object", gather)
    result = quadratic_assignment(flow, distance, max_steps=3000, distributed=True)
    assert gathered[1].total != alone.total
    assert (result.total, result.steps) == (min(each.total for each in gathered), 6000)


def test_a_start_is_kept_or_improved():
    flow, distance, _ = random_problem(20, 23)
    start = np.random.default_rng(0).permutation(23)[:20]
    options = {"start": start, "fixed": {3: start[3]}}
    kept = quadratic_assignment(flow, distance, max_steps=0, **options)
    assert np.array_equal(kept.permutation, start)
    assert quadratic_assignment(flow, distance, max_steps=5, **options).total < kept.total


def test_totals_are_exact_beyond_64_bits():
    flow, distance, linear = (matrix * 10**14 + 1 for matrix in random_problem(12, 12))
    result = quadratic_assignment(flow, distance, linear=linear, max_steps=500)
    exact = objective(*(m.astype(object) for m in (flow, distance, linear)), [result.permutation])
    assert type(result.total) is int
    assert result.total == exact[0]


def test_narrow_types_do_not_wrap():
    flow, distance = np.random.default_rng(0).integers(200, 256, (2, 10, 10))
    wide = quadratic_assignment(flow, distance, max_steps=500)
    narrow = quadratic_assignment(flow.astype("u1"), distance.astype("u1"), max_steps=500)
    assert narrow.total == wide.total


def test_an_isomorphism_is_found_and_proved():
    random = np.random.default_rng(0)
    graph, order = random.random((60, 60)) < 0.2, random.permutation(60)
    shuffled = sparse.csr_array(graph[np.ix_(order, order)])
    result = quadratic_assignment(shuffled, graph, maximize=True, max_steps=10**6)
    assert np.array_equal(result.permutation, order)
    assert result.optimal
    assert result.steps < 10**5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flow": np.ones((3, 4))}, "flow must be square"),
        ({"flow": np.ones((4, 4))}, "only 3 places"),
        ({"distance": np.diag([1, np.nan, 1])}, r"distance\[1, 1\] is NaN"),
        ({"distance": np.eye(3) * 1e200}, "scale it down"),
        ({"distance": sparse.eye_array(10**6)}, "limit is 100,000"),
        ({"distance": sparse.eye_array(10**5)}, "limit is 10,000"),
        ({"linear": np.ones((3, 2))}, "linear must have shape"),
        ({"fixed": {0: 1, 2: 1}}, "place 1 more than once"),
        ({"fixed": {3: 0}}, "item 3, outside"),
        ({"fixed": [(0, 0.5)]}, "whole numbers"),
        ({"start": [0, 0, 1]}, "place 0 more than once"),
        ({"start": [0, 1, 2], "fixed": {0: 1}}, "moves item 0"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        quadratic_assignment(**{"flow": np.eye(3), "distance": np.eye(3), **options})


@pytest.mark.parametrize(
    ("name", "best"),
    [("chr25a", 3796), ("bur26a", 5426670), ("tai20b", 122455319), ("esc32a", 130)],
)
def test_reaches_proved_optima_of_qaplib(data, name, best):
    problem = read_instance(data / f"qaplib/{name}.dat")
    # The steps needed depend on the seed and on how ties are broken, so the budget is ample.
    result = quadratic_assignment(problem.flow, problem.distance, max_steps=2_000_000, target=best)
    assert result.total == best


def test_neither_this_nor_align_imports_torch():
    code = "import sys, matchless.quadratic, matchless.shapes; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
