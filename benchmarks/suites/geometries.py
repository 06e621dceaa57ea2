"""Awkward geometries at 5,000 a side: lines, rings, ties, outliers, and mass that travels far."""

from benchmarks import peers
from benchmarks.families import GEOMETRIES
from benchmarks.race import Case, chosen, compare, parser


def main(arguments):
    settings = parser(__doc__, limit=20).parse_args(arguments)
    compare(chosen([Case(name, 5000) for name in GEOMETRIES], settings), peers.DENSE, settings)
