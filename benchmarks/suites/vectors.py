"""Vectors in, pairs out, at 10,000 a side. A peer's time includes making its matrix."""

from benchmarks import peers
from benchmarks.race import Case, chosen, compare, parser

NAMES = ["gaussian-64d", "clusters-32d", "hubs-128d", "noisy-copies", "text", "shifted-16d"]


def main(arguments):
    settings = parser(__doc__).parse_args(arguments)
    compare(chosen([Case(name, 10_000) for name in NAMES], settings), peers.FROM_POINTS, settings)
