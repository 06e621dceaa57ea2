"""Options that say how to run, and never which problem is solved."""

import itertools
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from matchless import assign, match, verify
from matchless.runtime import progress, run
from tests.assignment.reference import cost_matrix


def sides(d, n=900, m=1000):
    """Points with many ties, so that any difference between two runs shows."""
    random = np.random.default_rng(d)
    return [random.integers(30 if d < 4 else 2, size=(size, d)).astype(float) for size in (n, m)]


def pairs(d, **options):
    result = match(*sides(d), **options)
    return result.rows.tolist(), result.cols.tolist(), result.col_duals.tolist()


@pytest.mark.parametrize("d", [2, 40])
def test_the_answer_does_not_depend_on_threads(d):
    assert pairs(d, threads=1) == pairs(d, threads=2) == pairs(d, threads=5)


def test_two_callers_at_once_leave_blas_as_it_was():
    expected, before = pairs(40), threadpool_info()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(pairs, [40] * 4)) == [expected] * 4
    assert threadpool_info() == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_a_worker_process(method):
    expected = pairs(2)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(pairs, 2).result(timeout=200) == expected


def as_rank(rank, store):
    from torch import distributed

    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    answers = [pairs(d, distributed=True, threads=1) for d in (2, 40)]
    stopped = match(*sides(40), distributed=True, time_limit=None if rank else 0)
    distributed.destroy_process_group()
    return answers, stopped.optimal


def test_two_ranks_equal_one_process(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    expected = [pairs(d) for d in (2, 40)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        ranks = [pool.submit(as_rank, rank, tmp_path / "store") for rank in range(2)]
        assert [rank.result(timeout=200) for rank in ranks] == [(expected, False)] * 2


@pytest.mark.parametrize(
    "options", [{}, {"unmatched_cost": 6}, {"max_cost": 5}, {"row_capacity": 2, "col_capacity": 2}]
)
@pytest.mark.parametrize("given", [False, True])
def test_stopping_anywhere_gives_a_valid_matching_and_a_true_gap(options, given, monkeypatch):
    random = np.random.default_rng(0)
    problem = [random.normal(size=(450, 5)), random.normal(0.5, 1, (500, 5))]
    solve, problem = (assign, [cost_matrix(*problem)]) if given else (match, problem)
    best, price, gaps = solve(*problem, **options), options.get("unmatched_cost", 0), []
    for looks in [0, *(int(1.5**power) for power in range(1, 14)), 10**6]:
        clock = itertools.count()  # One second passes at each look.
        monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=clock.__next__))
        result = solve(*problem, time_limit=looks, threads=1, **options)
        excess = result.total - best.total - price * (len(result.rows) - len(best.rows))
        assert excess <= result.gap + 1e-9
        check = verify(result, *problem, **options)
        assert check.valid
        assert check.optimal or not result.optimal
        gaps.append(result.gap)
    assert gaps[0] > 1
    assert gaps[0] < np.inf or "max_cost" in options or "row_capacity" in options
    assert result.optimal


@pytest.mark.parametrize(
    "options", [{}, {"max_cost": 9}, {"unmatched_cost": 9}, {"maximize": True}]
)
@pytest.mark.parametrize("move", [0.01, 3])
def test_a_warm_start_finds_the_same_optimum(move, options):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(900, 8)), random.normal(size=(800, 8))
    earlier, x = match(x, y, **options), x + move * random.normal(size=x.shape)
    warm = match(x, y, warm_start=earlier, **options)
    assert warm.total == pytest.approx(match(x, y, **options).total, rel=1e-13)
    assert verify(warm, x, y, **options)
    with pytest.raises(ValueError, match="900 x 800, but this one is 800 x 900"):
        match(y, x, warm_start=earlier)


@pytest.mark.parametrize("d", [2, 24])
def test_memory_stays_far_below_the_matrix(d):
    x, y = np.random.default_rng(0).normal(size=(2, 12_000, d))
    match(x[:600], y[:600])
    tracemalloc.start()
    result = match(x, y, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.optimal
    assert peak < len(x) * len(y)  # One byte for each pair.


def test_an_interrupt_reaches_the_caller():
    calls = itertools.count()

    def metric(a, b):
        if next(calls) == 20:
            raise KeyboardInterrupt
        return cost_matrix(a, b)

    with pytest.raises(KeyboardInterrupt):
        match(*sides(40, 3000, 3000), metric)
    assert next(calls) < 100


@pytest.mark.parametrize("show", [None, True])
def test_progress_shows_only_in_a_terminal_or_on_request(show, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    match(*sides(40), progress=show)
    out, err = capsys.readouterr()
    assert (out, "Proving" in err) == ("", bool(show))
