"""Racing assignment solvers on the families, and judging their answers."""

import argparse
import math
import os
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks.contest import NOT_APPLICABLE, contest, print_races
from benchmarks.families import FAMILIES, OPTIONS, Points
from benchmarks.harness import Run, measure
from benchmarks.peers import LIKELY_FASTEST, allowed, lapjv, matrix_of

_PEER_SETUP = 15  # Seconds. Some peers never end on some small problems.
_TOLERANCE = 1e-9  # Of the total.


def parser(description, limit=60.0, repeats=3):
    """Return a parser of the options that all assignment suites share."""
    options = argparse.ArgumentParser(description=description)
    add = options.add_argument
    add("--only", type=lambda names: names.split(","), metavar="NAMES", help="cases, with commas")
    add("--size", type=int, help="another size for every case")
    add("--limit", type=float, default=limit, help="seconds for a peer (default: %(default)s)")
    add("--repeats", type=int, default=repeats, help="calls of each solver (default: %(default)s)")
    add("--no-peers", action="store_true", help="run Matchless alone")
    add("--patient", action="store_true", help="let a peer go on after it has lost to another")
    add("--verify", action="store_true", help="check each certificate against every pair")
    add("--data", default=os.environ.get("MATCHLESS_DATA"), help="the folder of real data")
    return options


@dataclass(frozen=True)
class Case:
    """A family at a size, with an entry of ``OPTIONS``. A ``given`` matrix is made beforehand."""

    family: str
    size: int
    option: str | None = None
    given: bool = False

    def __str__(self):
        return f"{self.family}, {self.size:,}" + (f", {self.option}" if self.option else "")

    def make(self, data):
        """Return the problem, or ``None`` for want of data, and the keywords to solve it with."""
        problem = FAMILIES[self.family](self.size, data)
        options = OPTIONS[self.option](problem) if self.option and problem else {}
        return matrix_of(problem) if self.given else problem, options


def chosen(cases, settings):
    """Return the cases that ``--only`` names, at ``--size``."""
    names = {name for case in cases for name in (case.family, case.option) if name}
    if unknown := set(settings.only or ()) - names:
        raise SystemExit(f"no case is named {min(unknown)}; there are {', '.join(sorted(names))}")
    cases = [c for c in cases if not settings.only or {c.family, c.option} & set(settings.only)]
    return list(dict.fromkeys(replace(c, size=settings.size or c.size) for c in cases))


def solve(problem, **options):
    """Solve one problem with Matchless."""
    import matchless

    if isinstance(problem, Points):
        return matchless.match(*problem, progress=False, **options)
    return matchless.assign(problem, progress=False, **options)


def prepare(solver, case, data, warm_up):
    """Return the job for ``measure``, after a run at size ``warm_up`` has loaded the solver."""
    problem, options = replace(case, size=min(case.size, warm_up)).make(data)
    solver(problem, **options)
    problem, options = case.make(data)
    return partial(solver, problem, **options)


def pair_costs(problem, rows, cols):
    """Return the float64 cost of each pair; one that a sparse matrix lacks costs infinity."""
    if isinstance(problem, np.ndarray):
        return problem[rows, cols]
    if not isinstance(problem, Points):
        costs = problem[np.array(rows), np.array(cols)]  # SciPy needs indices that it may write.
        return np.where(costs == 0, np.inf, costs)
    x, y = problem.x[rows].astype(np.float64), problem.y[cols].astype(np.float64)
    if problem.metric == "cosine":
        return 1 - (x * y).sum(1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)
    if problem.metric == "cityblock":
        return np.abs(x - y).sum(1)
    squares = np.square(x - y).sum(1)
    return np.sqrt(squares) if problem.metric == "euclidean" else squares


def score(problem, options, answer):
    """Return what an answer minimises, as (minus the pairs, total), or ``None`` if invalid."""
    if isinstance(answer, list):
        scores = [score(cost, options, pairs) for cost, pairs in zip(problem, answer, strict=True)]
        return None if None in scores else tuple(np.sum(scores, axis=0))
    rows, cols = (answer.rows, answer.cols) if hasattr(answer, "rows") else answer
    shape = (len(problem.x), len(problem.y)) if isinstance(problem, Points) else problem.shape
    for side, size, name in zip((rows, cols), shape, ("row_capacity", "col_capacity"), strict=True):
        if np.any((side < 0) | (side >= size)) or np.any(np.bincount(side) > options.get(name, 1)):
            return None
    costs = pair_costs(problem, rows, cols)
    repeated = len(np.unique(rows.astype(np.int64) * shape[1] + cols)) < len(rows)
    if repeated or not allowed(problem, rows, cols, costs * (1 - _TOLERANCE), options).all():
        return None
    if "unmatched_cost" in options:
        return 0, math.fsum(costs - options["unmatched_cost"])
    return -len(rows), math.fsum(costs)


def _fault(own, best):
    if own is None:
        return "invalid"
    if own[0] > best[0]:
        return f"{own[0] - best[0]:.0f} pairs short"
    excess = (own[1] - best[1]) / (abs(best[1]) or 1)
    return "" if excess <= _TOLERANCE else f"{excess:.0e} too high"


def _judged(runs, scores):
    """Return the runs, with each answer that is not the best one made a failure."""
    best = min((own for own in scores.values() if own), default=None)
    faults = {name: _fault(own, best) for name, own in scores.items()}
    return {
        name: Run(failure=f"{faults[name]} ({run.seconds:.3g} s)") if faults.get(name) else run
        for name, run in runs.items()
    }


def _certified(run, problem, options, verify):
    """Return our run, or a failure where it proves nothing."""
    import matchless

    if not getattr(run.value, "optimal", True):
        return Run(failure=f"gap {run.value.gap:.1e} ({run.seconds:.3g} s)")
    if verify and hasattr(run.value, "optimal"):
        if isinstance(problem, Points):
            check = matchless.verify(run.value, *problem[:2], metric=problem.metric, **options)
        else:
            check = matchless.verify(run.value, problem, **options)
        if not check:
            return Run(failure=f"not verified: {' '.join(check.problems)}")
    return run


def _peer_run(solver, case, data, **limits):
    # lapjv needs only to be loaded, and does not end on some of the families at 200 a side.
    warm_up = 5 if solver is lapjv else 200
    run = measure(prepare, solver, case, data, warm_up, setup=_PEER_SETUP, **limits)
    return Run(failure=NOT_APPLICABLE) if run.failure.startswith("NotImplemented") else run


def race(case, peers, settings, ours=solve, pairs_of=lambda answer: answer):
    """Return the runs of Matchless and of each peer, or ``None`` for want of data."""
    problem, options = replace(case, given=False).make(settings.data)
    if problem is None:
        return None
    scores = {}

    def own_run(**limits):
        run = measure(prepare, ours, case, settings.data, 2500, **limits)
        run = _certified(run, problem, options, settings.verify)
        return run if run.failure else replace(run, value=pairs_of(run.value))

    def judged(runs):
        for name, run in runs.items():
            if name not in scores and not run.failure:
                scores[name] = score(problem, options, run.value)
        return _judged(runs, scores)

    first = LIKELY_FASTEST.get(case.option or case.family)
    entrants = {
        name: partial(_peer_run, peers[name], case, settings.data)
        for name in sorted(peers, key=lambda name: name != first)
    }
    return contest(own_run, entrants, settings, judged)


def compare(cases, peers, settings, show=lambda run, case: run, mean=True, **how):
    """Print a table of races and the geometric mean of the speed-ups. Return each case's runs."""
    peers = {} if settings.no_peers else peers
    races = ((case, race(case, peers, settings, **how)) for case in cases)
    return print_races(races, bool(peers), show, mean) if cases else {}
