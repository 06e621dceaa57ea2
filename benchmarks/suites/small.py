"""The time of one call of `linear_sum_assignment`. The size is the number of matrices."""

from benchmarks import peers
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


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    compare(
        chosen(CASES, settings),
        {"SciPy": peers.scipy_loop},
        settings,
        show=lambda run, case: f"{1e6 * run.seconds / case.size:,.1f} µs",
        ours=one_by_one,
    )
