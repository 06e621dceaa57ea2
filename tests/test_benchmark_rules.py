"""A race treats Matchless and its peers alike, and its table claims no more than was measured."""

from argparse import Namespace

import numpy as np
import pytest

from benchmarks import peers
from benchmarks.contest import ONE_CORE, OURS, contest, print_races
from benchmarks.families import FAMILIES
from benchmarks.harness import Run
from benchmarks.race import score


def race(seconds, limit=10, patient=False, **how):
    """Race entrants that take these times. Return the runs, and what each entrant was given."""
    given = {}

    def entrant(name):
        def run(limit, repeats, cores=None):
            own = ONE_CORE if cores == 1 else name
            given[own] = limit, repeats
            return Run(seconds[own]) if seconds[own] <= limit else Run.past(limit)

        return run

    others = {name: entrant(name) for name in seconds if name not in (OURS, ONE_CORE)}
    settings = Namespace(limit=limit, repeats=4, patient=patient)
    return contest(entrant(OURS), others, settings, **how), given


def test_all_get_the_same_calls_and_a_peer_stops_only_once_it_has_lost():
    seconds = {OURS: 1, ONE_CORE: 2, "a": 6, "b": 8, "c": 3, "d": 4}
    runs, given = race(seconds)
    assert {repeats for _, repeats in given.values()} == {4}
    assert [runs[name].stopped for name in "abcd"] == [0, 6, 0, 3]
    assert not any(run.failure for run in race(seconds, patient=True)[0].values())


def test_a_wrong_answer_stops_no_other_peer(capsys):
    def judged(runs):
        return {**runs, "a": Run(failure="invalid")}

    runs, _ = race({OURS: 1, ONE_CORE: 2, "a": 1, "b": 8}, judged=judged)
    print_races([("x", runs)])
    printed = capsys.readouterr().out
    assert "| x | 1 s | 2 s | b: 8 s | 8.00× | 4.00× |" in printed
    assert "- a, on x: invalid" in printed


def test_a_lost_race_stays_in_the_mean_and_a_bound_is_marked(capsys):
    lost, _ = race({OURS: 40, ONE_CORE: 80, "a": 20})
    bounded, _ = race({OURS: 1.25, ONE_CORE: 2.5, "a": 99, "b": 99})
    print_races([("lost", lost), ("bounded", bounded)])
    printed = capsys.readouterr().out
    assert "| a: 20 s | 0.50× | 0.25× |" in printed
    assert "| all > 10 s | > 8.00× | > 4.00× |" in printed
    assert "more than 2.00× in geometric mean, and more than 1.00× on one core" in printed


@pytest.mark.parametrize(
    ("peer", "family"),
    [
        (peers.pot_lazy, "disjoint-euclidean"),
        (peers.pot_lazy, "clusters-32d"),
        (peers.pot_sort, "one-dimension"),
        (peers.pot_sort, "crossing-lines"),
    ],
)
def test_the_peers_without_a_matrix_solve_the_same_problem(peer, family):
    try:
        peers.import_pot()
    except ImportError:
        pytest.skip("POT is installed only for the benchmarks")
    points = FAMILIES[family](40)
    best = score(points, {}, peers.scipy_dense(points))
    np.testing.assert_allclose(score(points, {}, peer(points)), best)
