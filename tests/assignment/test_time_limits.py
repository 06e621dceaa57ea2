"""Wherever time runs out, the answer is valid and no worse than a plain greedy one."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from matchless import match, transport, verify
from matchless.assignment import greedy
from matchless.runtime import run
from tests.assignment.reference import cost_matrix

N, M = 420, 500
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(N, 3)), RANDOM.normal(0.5, 1, (M, 3))
A, B = RANDOM.integers(1, 4, N), RANDOM.integers(1, 4, M)
OPTIONS = {
    "plain": {},
    "price": {"unmatched_cost": 0.5},
    "limit": {"max_cost": 0.4},
    "capacities": {"row_capacity": A, "col_capacity": B},
    "minimums": {"col_capacity": 3, "col_minimum": 1 * (B == 1)},
    "priced minimums": {"unmatched_cost": 0.3, "row_minimum": 1 * (A == 1)},
    "ratio": {"ratio": 3, "max_cost": 1},
    "groups": {"groups": (A, B)},
    "small groups": {"groups": (np.arange(N) % 50, np.arange(M) % 60)},
    "transport": {"a": A * B.sum(), "b": B * A.sum()},
    "most mass": {"a": A, "b": B, "partial": True, "max_cost": 0.4},
    "given mass": {"a": A, "b": B, "mass": 500},
}


@pytest.fixture
def stopped(monkeypatch):
    """Return a function that solves with ever later limits, on a clock that each look moves."""
    monkeypatch.setattr(greedy, "GRACE", 10**6)

    def results(solve, *sides, **options):
        for looks in [0, *(int(1.7**power) for power in range(1, 30))]:
            monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=itertools.count().__next__))
            yield (result := solve(*sides, time_limit=looks, threads=1, **options))
            if result.optimal:
                return
        pytest.fail("the search never ended")

    return results


def plain_greedy(matrix, options):
    """Return the amount and the total of taking the pairs that fit, from the cheapest up."""
    left = np.broadcast_to(options.get("a", options.get("row_capacity", 1)), N).tolist()
    room = np.broadcast_to(options.get("b", options.get("col_capacity", 1)), M).tolist()
    allowed = matrix < options.get("max_cost", options.get("unmatched_cost", np.inf))
    if "groups" in options:
        allowed &= options["groups"][0][:, None] == options["groups"][1]
    moved = total = 0
    for i, j in np.argwhere(allowed)[matrix[allowed].argsort()].tolist():
        if left[i] and room[j]:
            most = options.get("mass", np.inf) - moved if "a" in options else 1
            amount = min(left[i], room[j], most)
            left[i], room[j] = left[i] - amount, room[j] - amount
            moved, total = moved + amount, total + amount * matrix[i, j]
    return moved, total


@pytest.mark.parametrize("name", OPTIONS)
def test_every_stop_is_valid_honest_and_as_good_as_greedy(name, stopped):
    options = OPTIONS[name]
    solve, price = transport if "a" in options else match, options.get("unmatched_cost")

    def rank(moved, total):
        return (-round(moved, 6), total) if price is None else (0, total - price * moved)

    def rank_of(result):
        return rank(getattr(result, "masses", np.ones(len(result.rows))).sum(), result.total)

    moved, total = plain_greedy(cost_matrix(X, Y), options)
    results = list(stopped(solve, X, Y, **options))
    assert "time limit" in results[0].reason
    for result in results:
        check = verify(result, X, Y, **options)
        assert check.valid, check.problems
        assert check.optimal or not result.optimal
        assert not any("too " in problem for problem in check.problems)
        assert rank_of(result)[1] - rank_of(results[-1])[1] <= result.gap + 1e-6
        if "minimums" not in name:
            assert rank_of(result) <= rank(moved, total * (1 + 1e-12))


def test_within_a_caliper_every_stop_has_the_pairs_of_a_sorted_sweep(stopped):
    random = np.random.default_rng(0)
    x, y = (1 / (1 + np.exp(-random.normal(*law))) for law in ((0.5, 1, 700), (-1, 1, 2100)))
    controls, swept = sorted(y, reverse=True), 0
    for value in np.sort(x).repeat(2):
        while controls and value - controls[-1] > 0.05:
            controls.pop()
        if controls and controls[-1] - value <= 0.05:
            controls.pop()
            swept += 1
    options = {"calipers": {0: 0.05}, "row_capacity": 2}
    for result in stopped(match, x, y, "euclidean", **options):
        assert len(result.rows) == swept
        assert verify(result, x, y, "euclidean", **options).valid


def test_a_function_is_not_asked_for_every_pair_once_time_is_up(monkeypatch):
    monkeypatch.setattr(greedy, "GRACE", 0)
    x, asked = np.random.default_rng(0).normal(size=(3000, 2)), []

    def metric(a, b):
        asked.append(len(a) * len(b))
        return cost_matrix(a, b)

    assert len(match(x, x, metric, time_limit=0).rows) == len(x)
    assert sum(asked) < len(x) ** 2 / 4
