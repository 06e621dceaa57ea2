"""Quadratic assignment beside SciPy's FAQ: on QAPLIB, or else on grids with planted flows.

Our search stops as soon as it reaches the best known total.
"""

import argparse
import csv
import re
import time
from pathlib import Path

import numpy as np
from scipy.optimize import quadratic_assignment as scipy_faq
from scipy.spatial.distance import cdist

from benchmarks.harness import print_row
from matchless.files.qaplib import read_instance
from matchless.quadratic import layout_total, quadratic_assignment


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


def faq_of_ten(flow, distance, _, seed):
    options = {"P0": "randomized", "rng": np.random.default_rng(seed)}
    orders = (scipy_faq(1.0 * flow, 1.0 * distance, options=options).col_ind for _ in range(10))
    return min(layout_total(flow, distance, order) for order in orders)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder with qaplib/ in it.")
    parser.add_argument("--only", default="", help="A pattern for the names.")
    parser.add_argument("--time-limit", type=float, default=1.0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--alone", action="store_true", help="Leave SciPy out.")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args(arguments)

    def ours(flow, distance, best, seed):
        limits = {"time_limit": settings.time_limit, "threads": settings.threads}
        return quadratic_assignment(flow, distance, target=best, seed=seed, **limits).total

    solvers = {"Matchless": ours} | ({} if settings.alone else {"SciPy FAQ, 10 starts": faq_of_ten})
    for matrices in np.random.default_rng(0).random((2, 70, 70)), [np.eye(70, k=1)] * 2:
        quadratic_assignment(*matrices, max_steps=1)  # Compiles.
    gaps, seconds = [], np.zeros(len(solvers))
    print_row("Instance", *(f"{name}: gap" for name in solvers), header=True)
    for name, flow, distance, best in library(settings.data) if settings.data else planted():
        if re.search(settings.only, name):
            gaps.append([])
            for index, solve in enumerate(solvers.values()):
                start = time.perf_counter()
                gaps[-1].append((solve(flow, distance, best, settings.seed) - best) / best)
                seconds[index] += time.perf_counter() - start
            print_row(name, *(f"{gap:.3%}" for gap in gaps[-1]))
    print()
    print_row("Solver", "Mean gap", "Worst gap", "Best known reached", "Time", header=True)
    for name, own, spent in zip(solvers, np.transpose(gaps), seconds, strict=True):
        reached = f"{(own <= 0).sum()} of {len(own)}"
        print_row(name, f"{own.mean():.3%}", f"{own.max():.2%}", reached, f"{spent:.0f} s")
