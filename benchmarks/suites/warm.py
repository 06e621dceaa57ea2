"""A warm start beside a cold one, after both sides moved by a part of their deviation."""

import itertools
import math
from functools import partial

import numpy as np

from benchmarks.harness import measure, print_row
from benchmarks.race import Case, chosen, parser, solve

CASES = [Case(name, 10_000) for name in ("gaussian-64d", "clusters-32d", "uniform-3d")]
MOVES = [0.01, 0.1, 1.0]


def prepare(case, move, warm):
    points, _ = case.make(None)
    earlier = solve(points)
    random = np.random.default_rng(1)
    x, y = (s + move * s.std(0) * random.standard_normal(s.shape, np.float32) for s in points[:2])
    return partial(solve, points._replace(x=x, y=y), warm_start=earlier if warm else None)


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    print_row("Case", "Move", "Warm", "Cold", "Speed-up", header=True)
    for case, move in itertools.product(chosen(CASES, settings), MOVES):
        warm, cold = (
            measure(prepare, case, move, start, limit=settings.limit, repeats=settings.repeats)
            for start in (True, False)
        )
        if warm.failure or cold.failure:
            verdict = "none"
        elif warm.value.optimal and math.isclose(warm.value.total, cold.value.total):
            verdict = f"{cold.seconds / warm.seconds:.3g}×"
        else:
            verdict = "the totals differ"
        print_row(case, f"{move:.0%}", warm, cold, verdict)
