"""Sparse matrices: 200,000 rows of 20 edges, and 2,000 rows of 64."""

from benchmarks import peers
from benchmarks.race import Case, chosen, compare, parser

CASES = [
    Case("sparse-random", 200_000),
    Case("sparse-neighbours", 200_000),
    Case("sparse-neighbours-64", 2000),
]


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    compare(chosen(CASES, settings), peers.SPARSE, settings)
