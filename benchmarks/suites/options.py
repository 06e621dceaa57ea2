"""Each option of `match` at 10,000 a side, beside the plain solve and the peers that have it."""

from benchmarks import peers
from benchmarks.families import OPTIONS
from benchmarks.race import Case, chosen, compare, parser


def main(arguments):
    options = parser(__doc__)
    options.add_argument("--family", default="gaussian-64d", help="default: %(default)s")
    settings = options.parse_args(arguments)
    names = [name for name in OPTIONS if name != "two_controls"]
    cases = chosen([Case(settings.family, 10_000, name) for name in names], settings)
    compare(cases, peers.WITH_OPTIONS, settings)
