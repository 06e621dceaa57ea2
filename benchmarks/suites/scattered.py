"""Given matrices whose costs are scattered over many orders of magnitude, at 4,000 a side."""

from benchmarks import peers
from benchmarks.race import Case, chosen, compare, parser

NAMES = ["skewed-scores", "many-decades", "scaled-rows"]


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    compare(chosen([Case(name, 4000) for name in NAMES], settings), peers.DENSE, settings)
