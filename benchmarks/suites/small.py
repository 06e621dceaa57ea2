"""The time of one call of `linear_sum_assignment`, or with --calls of `assign` and `match`.

The size is the number of matrices.
"""

import math
import time
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.harness import print_row
from benchmarks.race import Case, chosen, compare, parser

CASES = [
    Case("batch-10x10", 1000),
    Case("batch-30x30", 300),
    Case("batch-100x100", 100),
    Case("batch-clouds-100", 100),
    Case("batch-900x50", 50),
    Case("batch-300x300", 20),
    Case("batch-clouds-300", 10),
    Case("batch-1000x1000", 3),
    Case("batch-clouds-1024", 2),
]


def one_by_one(costs):
    from matchless import linear_sum_assignment

    return [linear_sum_assignment(cost) for cost in costs]


def seconds_each(solvers, problems, repeats=7):
    """Return each solver's time for one problem, as the best of some passes that take turns.

    The problems differ, so that the processor cannot learn one search by heart.
    """
    best = [math.inf] * len(solvers)
    for _ in range(repeats):
        for at, solver in enumerate(solvers):
            start = time.perf_counter()
            for problem in problems:
                solver(*problem)
            best[at] = min(best[at], (time.perf_counter() - start) / len(problems))
    return best


def full_calls(limit=0.15):
    """Time calls that return a proved `Matching`. The limits apply to distances in a square."""
    from lap import lapjv
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    from matchless import assign, match

    def by_matrix(x, y):
        return linear_sum_assignment(cdist(x, y, "sqeuclidean"))

    limited = partial(lapjv, extend_cost=True, cost_limit=limit)
    random = np.random.default_rng(0)
    print_row("Call", "Size", "Matchless", "Peer", "Speed-up", header=True)
    for n in (10, 30, 100, 300):
        count = max(200_000 // n**2, 10)
        uniform, points = random.random((count, 1, n, n)), random.random((count, 2, n, 2))
        uniform, points = ([tuple(problem) for problem in drawn] for drawn in (uniform, points))
        distances = [(cdist(x, y),) for x, y in points]
        for problem, (cost,) in zip(points[:5], distances, strict=False):
            assert np.array_equal(match(*problem).cols, by_matrix(*problem)[1])
            assert math.isclose(assign(cost, unmatched_cost=limit).total, limited(cost)[0])
        for call, ours, name, peer, problems in (
            ("assign", assign, "SciPy", linear_sum_assignment, uniform),
            ("match", match, "cdist and SciPy", by_matrix, points),
            ("unmatched_cost", partial(assign, unmatched_cost=limit), "lap", limited, distances),
            ("max_cost", partial(assign, max_cost=limit), "lap", limited, distances),
        ):
            own, other = seconds_each([ours, peer], problems)
            times = f"{1e6 * own:,.1f} µs", f"{name}: {1e6 * other:,.1f} µs"
            print_row(call, f"{n} × {n}", *times, f"{other / own:.2g}×")


def main(arguments):
    options = parser(__doc__, repeats=5)
    options.add_argument("--calls", action="store_true", help="time assign and match")
    settings = options.parse_args(arguments)
    if settings.calls:
        full_calls()
        return
    compare(
        chosen(CASES, settings),
        {"SciPy": peers.scipy_loop},
        settings,
        show=lambda run, case: f"{1e6 * run.seconds / case.size:,.1f} µs",
        ours=one_by_one,
    )
