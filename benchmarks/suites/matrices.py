"""A float64 matrix that is already made, at 2,000 and 10,000 a side."""

from benchmarks import peers
from benchmarks.race import Case, chosen, compare, parser

NAMES = [
    "uniform-matrix",
    "uniform-2d",
    "gaussian-128d",
    "disjoint-squares",
    "disjoint-euclidean",
    "hubs-128d",
    "clusters-16d",
    "duplicates",
    "rank-one",
    "machol-wien",
    "rooms",
]


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    for size in [settings.size] if settings.size else [2000, 10_000]:
        cases = chosen([Case(name, size, given=True) for name in NAMES], settings)
        compare(cases, peers.DENSE, settings)
