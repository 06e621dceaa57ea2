"""The rules of a race between Matchless and its peers, and the table of its results.

An entrant is a function of the keywords ``limit`` and ``repeats`` that returns a ``Run``, such as
``measure`` with its first arguments given. Ours also takes ``cores``.
"""

import math
import statistics
import sys

from benchmarks.harness import print_row

OURS = "Matchless"
ONE_CORE = "Matchless, one core"
NOT_APPLICABLE = "cannot"
NO_PEER = "no result"
_OWN_LIMIT = 600  # Seconds. We run to the end, so that a case that we lose stays in the mean.
_LEAST_LIMIT = 0.5  # Seconds. Stopping a peer sooner saves nothing, and the clock is coarse.


def _peers_of(runs):
    return {name: run for name, run in runs.items() if name not in (OURS, ONE_CORE)}


def contest(ours, peers, settings, judged=lambda runs: runs):
    """Return the run of each entrant, by name. All get ``settings.repeats`` calls.

    ``judged`` takes the runs so far, and makes a failure of each whose answer is wrong. A peer gets
    ``settings.limit`` seconds, or as long as we took if that is more. Unless ``settings.patient``,
    it is also stopped once it has taken longer than a peer with a right answer.
    """
    runs = {
        OURS: ours(limit=_OWN_LIMIT, repeats=settings.repeats),
        ONE_CORE: ours(limit=_OWN_LIMIT, repeats=settings.repeats, cores=1),
    }
    limit = max([settings.limit, *(run.seconds for run in runs.values() if not run.failure)])
    for name, peer in peers.items():
        runs[name] = peer(limit=limit, repeats=settings.repeats)
        if not settings.patient:
            limit = min(limit, max(judged(runs)[name].seconds, _LEAST_LIMIT))
    return judged(runs)


def _fastest_peer(runs):
    """Return a name and a run: of the fastest peer, or else of the one stopped soonest, if any."""
    ran = [(name, run) for name, run in _peers_of(runs).items() if run.stopped or not run.failure]
    return min(ran, key=lambda each: (each[1].seconds, each[1].stopped), default=(None, None))


def _times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:#.{3 if ratio >= 1 else 2}g}×"


def _peer_cells(runs, show):
    """Return the cells that compare us with the peers, and the speed-ups if there are any."""
    name, peer = _fastest_peer(runs)
    if peer is None:
        return [NO_PEER, "", ""], None
    stopped = [name for name, run in _peers_of(runs).items() if run.stopped]
    if peer.stopped:
        cell = f"{'all' if len(stopped) > 1 else name} {peer}"
    else:
        cell = f"{name}: {show(peer)}"
    if runs[OURS].failure or runs[ONE_CORE].failure:
        return [cell, "", ""], None
    ratios = [(peer.stopped or peer.seconds) / runs[own].seconds for own in (OURS, ONE_CORE)]
    return [cell, *("> " * bool(peer.stopped) + _times(ratio) for ratio in ratios)], ratios


def print_races(races, with_peers=True, show=lambda run, case: run, mean=True):
    """Print a row for each ``(case, runs)`` as it comes, then the mean speed-up and any failures.

    ``runs`` is ``None`` for want of data. Every entrant's own time goes to standard error. Return
    the runs of each case.
    """
    columns = ["Fastest peer", "Speed-up", "One core's speed-up"] if with_peers else []
    print_row("Case", OURS, "On one core", *columns, header=True)
    results, speed_ups, failures, bounded = {}, [], [], False
    for case, runs in races:
        if runs is None:
            print_row(case, "needs --data")
            continue
        results[case] = runs
        cells = [runs[name].failure or show(runs[name], case) for name in (OURS, ONE_CORE)]
        if with_peers:
            more, ratios = _peer_cells(runs, lambda run, case=case: show(run, case))
            cells += more
            if ratios:
                speed_ups.append(ratios)
                bounded |= math.isinf(_fastest_peer(runs)[1].seconds)
            peers = _peers_of(runs).items()
            print(*(f"  {name}: {run}." for name, run in peers), file=sys.stderr)
            failures += [
                f"- {name}, on {case}: {run}"
                for name, run in peers
                if run.failure not in ("", NOT_APPLICABLE) and not run.stopped
            ]
        print_row(case, *cells)
    if mean and len(speed_ups) > 1:
        both, one = (_times(statistics.geometric_mean(r)) for r in zip(*speed_ups, strict=True))
        print(
            f"\nOver these {len(speed_ups)} races, the speed-up is {'more than ' * bounded}{both} "
            f"in geometric mean, and {'more than ' * bounded}{one} on one core."
        )
    if failures:
        print("\nThese runs of peers failed, and do not count:\n", *failures, sep="\n")
    print()
    return results
