"""Few columns, scores in a caliper, ties and small groups, without peers."""

from functools import partial

from benchmarks.cliffs import CLIFFS
from benchmarks.contest import contest, print_races
from benchmarks.harness import measure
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


def ours(*problem, **options):
    import matchless

    if not matchless.match(*problem, **options, progress=False).optimal:
        raise RuntimeError("not proved optimal")


def prepare(case):
    problem, options = CLIFFS[case.family](min(case.size // 5, 4000))
    ours(*problem, **options)
    problem, options = CLIFFS[case.family](case.size)
    return partial(ours, *problem, **options)


def main(arguments):
    settings = parser(__doc__, repeats=1).parse_args(arguments)
    cases = chosen(CASES, settings)
    races = ((case, contest(partial(measure, prepare, case), {}, settings)) for case in cases)
    print_races(races, with_peers=False)
