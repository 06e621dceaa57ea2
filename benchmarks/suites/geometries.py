"""Awkward geometries at 5,000 a side: lines, rings, ties, outliers, and mass that travels far."""

from benchmarks import peers
from benchmarks.families import GEOMETRIES
from benchmarks.race import Case, chosen, compare, parser

ON_A_LINE = ["one-dimension", "one-line-euclidean", "crossing-lines"]


def main(arguments):
    settings = parser(__doc__, limit=20).parse_args(arguments)
    cases = chosen([Case(name, 5000) for name in GEOMETRIES], settings)
    compare([case for case in cases if case.family not in ON_A_LINE], peers.FROM_POINTS, settings)
    if lines := [case for case in cases if case.family in ON_A_LINE]:
        print("Where each side lies on a line, a sort solves the problem:")
        compare(lines, peers.ON_A_LINE, settings, mean=False)
