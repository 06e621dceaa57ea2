"""`assign_batch` on the CPU. The size is the number of problems."""

from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.harness import print_row
from benchmarks.race import Case, chosen, compare, parser
from benchmarks.suites.small import seconds_each

CASES = [
    Case("batch-100x100", 256),
    Case("batch-900x50", 64),
    Case("batch-clouds-100", 256),
    Case("batch-10x10", 10_000),
    Case("batch-ragged", 1000),
]


def together(costs, threads=None):
    from matchless import assign_batch

    return assign_batch(costs, threads=threads).col_of_row


def pairs_of(col_of_row):
    return [(np.flatnonzero(cols >= 0), cols[cols >= 0]) for cols in col_of_row]


def detr_steps(pictures=16, most_targets=48, steps=20):
    """Time the matching of one training step: float32 costs of queries to each picture's boxes."""
    from scipy.spatial.distance import cdist

    random = np.random.default_rng(0)

    def costs(queries):
        boxes = random.random((random.integers(most_targets + 1), 4))
        return cdist(random.random((queries, 4)), boxes, "cityblock").astype(np.float32)

    print_row("Queries", "Matchless", "On one thread", "SciPy", "Speed-up", header=True)
    for queries in (100, 300, 900):
        batches = [([costs(queries) for _ in range(pictures)],) for _ in range(steps)]
        times = seconds_each([together, partial(together, threads=1), peers.scipy_loop], batches)
        cells = (f"{1e6 * seconds:,.0f} µs" for seconds in times)
        print_row(queries, *cells, f"{times[-1] / times[0]:.2g}×")


def main(arguments):
    options = parser(__doc__, repeats=10)
    options.add_argument("--detr", action="store_true", help="time small ragged batches")
    settings = options.parse_args(arguments)
    if settings.detr:
        detr_steps()
        return
    compare(
        chosen(CASES, settings),
        peers.BATCH,
        settings,
        show=lambda run, case: f"{1e3 * run.seconds:.3g} ms, {run.peak_mb:,.0f} MB",
        ours=together,
        pairs_of=pairs_of,
    )
