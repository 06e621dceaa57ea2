"""Few columns, scores in a caliper, ties, small groups and scattered scales."""

from functools import partial

from benchmarks.cliffs import CLIFFS
from benchmarks.harness import Run, measure, print_row
from benchmarks.race import Case, chosen, parser

CASES = [
    *(Case(f"depots-{count}", 1_000_000) for count in (10, 100, 1000)),
    *(Case(name, 100_000) for name in CLIFFS if name.startswith("caliper")),
    *(Case(f"overlapping-{metric}", 20_000) for metric in ("cityblock", "euclidean")),
    Case("capacities-on-a-line", 20_000),
    Case("small-groups", 10_000),
    Case("places", 20_000),
    Case("places-by-chord", 20_000),
]
MATRICES = [
    Case(name, n) for name in ("skewed-scores", "many-decades", "scaled-rows") for n in (1000, 4000)
]


def ours(*problem, **options):
    import matchless

    solve = matchless.match if len(problem) > 1 else matchless.assign
    return solve(*problem, **options, progress=False).optimal


def scipy(matrix, **options):
    from scipy.optimize import linear_sum_assignment

    return bool(linear_sum_assignment(matrix, **options))


def prepare(solver, case):
    for size in (min(case.size // 5, 4000), case.size):
        problem, options = CLIFFS[case.family](size)
        job = partial(solver, *problem, **options)
        if size < case.size:
            job()
    return job


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    print_row("Case", "Matchless", "SciPy", header=True)
    for case in chosen(CASES + MATRICES, settings):
        solvers = [ours, scipy] if case in MATRICES and not settings.no_peers else [ours]
        runs = [measure(prepare, each, case, limit=settings.limit, repeats=2) for each in solvers]
        print_row(
            case, *(Run(failure="not optimal") if run.value is False else run for run in runs)
        )
