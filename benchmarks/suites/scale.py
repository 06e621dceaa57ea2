"""Problems whose float64 matrix would take 17 GB or more, beside POT's solver that needs none.

`--verify` checks each answer against every pair.
"""

import time
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.contest import OURS
from benchmarks.harness import measure
from benchmarks.race import Case, chosen, compare, parser

CASES = [
    Case("gaussian-64d", 100_000),
    Case("study", 50_000, "two_controls"),
    Case("differences", 46_341),
    Case("rooms", 112_624),
    Case("clusters-2d", 131_072),
    Case("uniform-3d", 100_000),
    Case("uniform-3d", 1_000_000),
]


def pot_lazy(problem, **options):
    if options:
        raise NotImplementedError
    return peers.pot_lazy(problem)


def multiply(x, y, height, width):
    """Make every float32 inner product once, a tile at a time on each core, and keep none."""
    from threadpoolctl import threadpool_limits

    from matchless.runtime.threads import Workers, spans

    def strip(rows):
        tile = np.empty((len(x[rows]), width), np.float32)
        for cols in spans(len(y), width):
            np.matmul(x[rows], y[cols].T, out=tile[:, : len(y[cols])])

    with threadpool_limits(1), Workers() as workers:
        workers.map(strip, spans(len(x), height))


def prepare_product(case):
    (x, y, _), _ = case.make(None)

    def trial(tile):
        start = time.perf_counter()
        multiply(x[:4096], y[:32768], *tile)
        return time.perf_counter() - start

    tiles = [(256, 512), (512, 512), (512, 2048), (1024, 1024), (2048, 2048)]
    return partial(multiply, x, y, *min(tiles, key=trial))


def main(arguments):
    settings = parser(__doc__, repeats=1).parse_args(arguments)
    results = compare(chosen(CASES, settings), {"POT lazy": pot_lazy}, settings, mean=False)
    seconds = {case: runs[OURS].seconds for case, runs in results.items()}
    for case, taken in seconds.items():
        if case.family == "gaussian-64d" and not settings.no_peers:
            product = measure(prepare_product, case, repeats=settings.repeats).seconds
            print(
                f"One blocked float32 product over all pairs of `{case.family}` takes "
                f"{product:.3g} s, and the solve {taken / product:.2g} times as long."
            )
    if set(CASES[-2:]) <= set(seconds):
        growth = seconds[CASES[-1]] / seconds[CASES[-2]]
        print(f"On `uniform-3d`, ten times the points take {growth:.0f} times as long.")
