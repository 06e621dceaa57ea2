"""Weighted transport, beside POT's dense and lazy solvers with their caps lifted.

With `--rscript`, pictures are also raced against the shielding method of R's `transport` package.
`--large` runs the cases that no peer finishes.
"""

import math
import os
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Run, measure, print_row
from benchmarks.race import Case, chosen, parser
from benchmarks.weighted import WEIGHTED

CASES = [
    *(Case(name, 10_000) for name in ("square", "cube", "gaussian-30d", "mnist", "equal-weights")),
    Case("pictures", 64),
    Case("pictures", 128),
]
LARGE = [Case("pictures", 256), Case("pictures", 512), Case("gaussian-30d-wide", 100_000)]
_SHIELDING = """
suppressMessages(library(transport))
grids <- lapply(commandArgs(TRUE), function(file) pgrid(as.matrix(read.table(file))))
seconds <- system.time(plan <- transport(grids[[1]], grids[[2]], p = 2, method = "shielding"))[3]
side <- grids[[1]]$n[1]
cat("\n", seconds, (side * wasserstein(grids[[1]], grids[[2]], p = 2, tplan = plan))^2)
"""


def ours(problem):
    import matchless

    plan = matchless.transport(*problem[:4], progress=False)
    return plan.total if plan.optimal else math.nan


def _pot():
    os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"  # Or torch's memory is counted as POT's.
    import ot

    return ot


def pot_dense(problem):
    return _pot().emd2(problem.a, problem.b, _pot().dist(problem.x, problem.y), numItermax=2**62)


def pot_lazy(problem):
    total = _pot().lp.emd2_lazy(*problem[:4], numItermax=2**62, return_matrix=False, log=False)
    return float(total)


def shielding(problem, rscript, limit):
    """Return R's own time for the solve alone. Its memory is not measured."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in "ab"]
        for file, weights in zip(files, (problem.a, problem.b), strict=True):
            np.savetxt(file, weights.reshape(problem.grid, -1))
        try:
            command = [rscript, "-e", _SHIELDING, *files]
            done = subprocess.run(command, capture_output=True, check=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return Run(failure=f"> {limit:.3g} s")
    seconds, total = map(float, done.stdout.split()[-2:])
    return Run(seconds, value=total)


def prepare(solver, case, data):
    solver(WEIGHTED[case.family](min(case.size, 32 if case.family == "pictures" else 1500), data))
    return partial(solver, WEIGHTED[case.family](case.size, data))


def main(arguments):
    options = parser(__doc__)
    options.add_argument("--large", action="store_true")
    options.add_argument("--rscript", help="the path of Rscript")
    settings, ratios = options.parse_args(arguments), []
    peers = {} if settings.large or settings.no_peers else {"POT": pot_dense, "POT lazy": pot_lazy}
    print_row("Case", "Matchless", *peers, *(["R", "Speed-up"] if peers else []), header=True)
    for case in chosen(LARGE if settings.large else CASES, settings):
        if (problem := WEIGHTED[case.family](case.size, settings.data)) is None:
            print_row(case, "needs --data")
            continue
        own, limit = (
            measure(prepare, ours, case, settings.data, limit=settings.limit),
            settings.limit,
        )
        runs = []
        for peer in peers.values():
            runs.append(measure(prepare, peer, case, settings.data, limit=limit))
            limit = limit if settings.patient else min(limit, max(runs[-1].seconds, 1))
        if peers and problem.grid and settings.rscript:
            runs.append(shielding(problem, settings.rscript, limit))
        agree = all(math.isclose(run.value, own.value, rel_tol=1e-5) for run in runs if run.value)
        fastest = min([settings.limit, *(run.seconds for run in runs)])
        ratios.append(fastest / own.seconds)
        verdict = (
            f"{'> ' * (fastest == settings.limit)}{ratios[-1]:.3g}×" if agree else "totals differ"
        )
        print_row(case, own, *runs, *([*[""] * (3 - len(runs)), verdict] if peers else []))
    if peers:
        print(f"\n{statistics.geometric_mean(ratios):.3g}× in geometric mean.")
