"""Point clouds at 10,000 a side. The suite `scale` has the large ones."""

from benchmarks import peers
from benchmarks.race import Case, chosen, compare, parser

NAMES = ["uniform-2d", "uniform-3d", "clusters-2d", "disjoint-euclidean", "rooms"]


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    compare(chosen([Case(name, 10_000) for name in NAMES], settings), peers.FROM_POINTS, settings)
