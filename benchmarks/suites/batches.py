"""`assign_batch` on the CPU. The size is the number of problems."""

import numpy as np

from benchmarks import peers
from benchmarks.race import Case, chosen, compare, parser

CASES = [
    Case("batch-100x100", 256),
    Case("batch-900x50", 64),
    Case("batch-clouds-100", 256),
    Case("batch-10x10", 10_000),
    Case("batch-ragged", 1000),
]


def together(costs):
    from matchless import assign_batch

    return assign_batch(costs).col_of_row


def pairs_of(col_of_row):
    return [(np.flatnonzero(cols >= 0), cols[cols >= 0]) for cols in col_of_row]


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    compare(
        chosen(CASES, settings),
        peers.BATCH,
        settings,
        show=lambda run, case: f"{1e3 * run.seconds:.3g} ms, {run.peak_mb:,.0f} MB",
        ours=together,
        pairs_of=pairs_of,
        repeats=10,
    )
