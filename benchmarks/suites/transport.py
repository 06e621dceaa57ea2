"""Weighted transport, beside POT's dense and lazy solvers with their caps lifted.

With `--rscript`, pictures are also raced against the shielding method of R's `transport` package.
Points on a line are raced against POT's sort. `--large` runs larger cases without peers.
"""

import math
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contest import contest, print_races
from benchmarks.harness import Run, measure
from benchmarks.peers import import_pot, lazy_simplex
from benchmarks.race import Case, chosen, parser
from benchmarks.weighted import WEIGHTED

CASES = [
    *(Case(name, 10_000) for name in ("square", "cube", "gaussian-30d", "mnist", "equal-weights")),
    Case("pictures", 64),
    Case("pictures", 128),
]
LINE = Case("line", 100_000)
LARGE = [Case("pictures", 256), Case("pictures", 512), Case("gaussian-30d-wide", 100_000)]
_R_START = 3  # Seconds that R gets beyond the limit, to start and to read the pictures.
_TOLERANCE = 1e-5  # Of the total. R prints seven digits of a total that it has rescaled.
_SHIELDING = """
suppressMessages(library(transport))
options("transport-CPLEX_no_warn" = TRUE, warn = -1)
grids <- lapply(commandArgs(TRUE), function(file) pgrid(as.matrix(read.table(file))))
seconds <- system.time(plan <- transport(grids[[1]], grids[[2]], p = 2, method = "shielding"))[3]
side <- grids[[1]]$n[1]
cat("\n", seconds, (side * wasserstein(grids[[1]], grids[[2]], p = 2, tplan = plan))^2)
"""


def ours(problem):
    import matchless

    plan = matchless.transport(*problem[:4], progress=False)
    if not plan.optimal:
        raise RuntimeError("not proved optimal")
    return plan.total


def pot_dense(problem):
    ot = import_pot()
    return ot.emd2(problem.a, problem.b, ot.dist(problem.x, problem.y), numItermax=2**62)


def pot_lazy(problem):
    return float(lazy_simplex(*problem[:4])["cost"])


def pot_sort(problem):
    return float(import_pot().emd_1d(*problem[:4], dense=False, log=True)[1]["cost"])


def shielding(problem, rscript, limit, repeats):
    """Return R's own time for the solve alone. Its memory is not measured."""
    runs = []
    with tempfile.TemporaryDirectory() as folder, suppress(subprocess.TimeoutExpired):
        files = [Path(folder, name) for name in "ab"]
        for file, weights in zip(files, (problem.a, problem.b), strict=True):
            np.savetxt(file, weights.reshape(problem.grid, -1))
        command = [rscript, "-e", _SHIELDING, *files]
        for _ in range(repeats):
            printed = subprocess.check_output(command, timeout=limit + _R_START)
            seconds, total = map(float, printed.split()[-2:])
            runs.append(Run(seconds, value=total))
    return min(runs, key=lambda run: run.seconds, default=Run.past(limit))


def prepare(solver, case, data, warm_up):
    size = math.isqrt(warm_up) if case.family == "pictures" else warm_up
    solver(WEIGHTED[case.family](min(case.size, size), data))
    return partial(solver, WEIGHTED[case.family](case.size, data))


def _judged(runs):
    """Return the runs, with each whose total is above the least one made a failure."""
    least = min((run.value for run in runs.values() if not run.failure), default=0)
    return {
        name: run
        if run.failure or math.isclose(run.value, least, rel_tol=_TOLERANCE)
        else Run(failure=f"{run.value / least - 1:.0e} too high ({run.seconds:.3g} s)")
        for name, run in runs.items()
    }


def race(case, peers, settings):
    if (problem := WEIGHTED[case.family](case.size, settings.data)) is None:
        return None
    entrants = {}
    if peers and problem.grid and settings.rscript:
        entrants["R's shielding"] = partial(shielding, problem, settings.rscript)
    for name, peer in peers.items():
        entrants[name] = partial(measure, prepare, peer, case, settings.data, 200)
    own = partial(measure, prepare, ours, case, settings.data, 1500)
    return contest(own, entrants, settings, _judged)


def main(arguments):
    options = parser(__doc__)
    options.add_argument("--large", action="store_true")
    options.add_argument("--rscript", help="the path of Rscript")
    settings = options.parse_args(arguments)

    def compare(cases, peers):
        peers = {} if settings.large or settings.no_peers else peers
        print_races(((case, race(case, peers, settings)) for case in cases), bool(peers))

    cases = chosen(LARGE if settings.large else [*CASES, LINE], settings)
    if spread := [case for case in cases if case.family != LINE.family]:
        compare(spread, {"POT": pot_dense, "POT lazy": pot_lazy})
    if lines := [case for case in cases if case.family == LINE.family]:
        print("On a line, a sort solves the problem:")
        compare(lines, {"POT's sort": pot_sort})
