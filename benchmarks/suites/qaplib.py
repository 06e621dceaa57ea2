"""Quadratic assignment beside SciPy's FAQ: on QAPLIB, or else on grids with planted flows.

Both get the same time and threads for each instance, and stop as soon as they reach its best known
total. SciPy spends its time on restarts.
"""

import argparse
import csv
import re
import time
from pathlib import Path

import numpy as np
from scipy.optimize import quadratic_assignment as scipy_faq
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from benchmarks.harness import print_row
from matchless.files.qaplib import read_instance
from matchless.quadratic import quadratic_assignment


def library(data):
    """Yield each QAPLIB instance whose best known total is not zero."""
    with (data / "qaplib/best_known.csv").open() as file:
        for row in csv.DictReader(file):
            if best := int(row["best_known"]):
                problem = read_instance(data / f"qaplib/{row['name']}.dat")
                yield row["name"], problem.flow, problem.distance, best


def planted():
    """Yield grids whose flows fall with distance, so that the unshuffled layout is optimal."""
    for side in (4, 6, 8, 10, 14):
        cells = np.indices((side, side + 1)).reshape(2, -1).T
        distance = cdist(cells, cells, "cityblock").astype(int)
        flow, order = np.maximum(4 - distance, 0), np.random.default_rng(0).permutation(len(cells))
        yield f"grid{len(cells)}", flow[np.ix_(order, order)], distance, (flow * distance).sum()


def ours(flow, distance, best, settings):
    limits = {"time_limit": settings.time_limit, "threads": settings.threads}
    return quadratic_assignment(flow, distance, target=best, seed=settings.seed, **limits).total


def restarted_faq(flow, distance, best, settings):
    """Begin at the barycentre, which is SciPy's default, and then at random. The last run ends."""
    deadline = time.perf_counter() + settings.time_limit
    matrices, options = (1.0 * flow, 1.0 * distance), {"rng": np.random.default_rng(settings.seed)}
    with threadpool_limits(settings.threads):
        least = scipy_faq(*matrices, options=options).fun
        while least > best and time.perf_counter() < deadline:
            least = min(least, scipy_faq(*matrices, options=options | {"P0": "randomized"}).fun)
    return least


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder with qaplib/ in it.")
    parser.add_argument("--only", default="", help="A pattern for the names.")
    parser.add_argument("--time-limit", type=float, default=1.0, help="Seconds for each instance.")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--alone", action="store_true", help="Leave SciPy out.")
    parser.add_argument("--each", action="store_true", help="Also print the gaps of each instance.")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args(arguments)

    solvers = {"Matchless": ours}
    if not settings.alone:
        solvers["SciPy's FAQ, restarted"] = restarted_faq
    for matrices in np.random.default_rng(0).random((2, 70, 70)), [np.eye(70, k=1)] * 2:
        quadratic_assignment(*matrices, max_steps=1)  # Compiles.
    gaps, seconds = [], np.zeros(len(solvers))
    if settings.each:
        print_row("Instance", *(f"{name}: gap" for name in solvers), header=True)
    for name, flow, distance, best in library(settings.data) if settings.data else planted():
        if re.search(settings.only, name):
            gaps.append([])
            for index, solve in enumerate(solvers.values()):
                start = time.perf_counter()
                gaps[-1].append((solve(flow, distance, best, settings) - best) / best)
                seconds[index] += time.perf_counter() - start
            if settings.each:
                print_row(name, *(f"{gap:.3%}" for gap in gaps[-1]))
    print()
    print_row("Solver", "Best known reached", "Mean gap", "Worst gap", "Time in all", header=True)
    for name, own, spent in zip(solvers, np.transpose(gaps), seconds, strict=True):
        reached = f"{(own <= 0).sum()} of {len(own)}"
        print_row(name, reached, f"{own.mean():.3%}", f"{own.max():.2%}", f"{spent:.0f} s")
