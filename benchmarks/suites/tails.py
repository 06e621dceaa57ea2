"""Heavy tails, unequal scales, counts and binary data, at 10,000 a side."""

from benchmarks import peers
from benchmarks.families import TAILS
from benchmarks.race import Case, chosen, compare, parser


def main(arguments):
    options = parser(__doc__)
    options.add_argument("--peers", metavar="NAMES", help="functions of peers.py, with commas")
    settings = options.parse_args(arguments)
    rivals = {
        name: peer
        for name, peer in peers.DENSE.items()
        if not settings.peers or peer.__name__ in settings.peers.split(",")
    }
    compare(chosen([Case(name, 10_000) for name in TAILS], settings), rivals, settings)
