"""`emd` on given matrices, and `transport_batch`, beside POT with its cap lifted."""

import argparse
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.harness import print_row
from benchmarks.suites.small import seconds_each


def _clouds(random, n, m, d=2):
    return cdist(random.random((n, d)), random.random((m, d)), "sqeuclidean")


def _weighted(random, cost):
    return *(random.random(size) + 0.01 for size in cost.shape), cost


def _apart(random, n):
    x, y = random.normal(size=(2, n, 2))
    return _weighted(random, cdist(x, y * [2, 0.5] + 4))


def _bells(random, n):
    bins, centres = np.linspace(0, 1, n), random.uniform(0.2, 0.8, 2)
    a, b = (np.exp(-(((bins - centre) / 0.08) ** 2)) for centre in centres)
    return a, b, (bins[:, None] - bins) ** 2


def _pictures(random, n):
    pixels = np.indices((round(n**0.5),) * 2).reshape(2, -1).T
    return _weighted(random, cdist(pixels, pixels, "cityblock"))


KINDS = {
    "uniform": lambda random, n: _weighted(random, random.random((n, n))),
    "2-D": lambda random, n: _weighted(random, _clouds(random, n, n)),
    "30-D": lambda random, n: _weighted(random, _clouds(random, n, n, 30)),
    "equal": lambda random, n: (np.ones(n), np.ones(n), _clouds(random, n, n)),
    "wide": lambda random, n: _weighted(random, _clouds(random, n // 4, 2 * n)),
    "apart": _apart,
    "bells": _bells,
    "pictures": _pictures,
}


def draw(kind, n, count):
    """Return ``count`` problems as ``(a, b, cost)``."""
    random = np.random.default_rng(n)
    problems = (KINDS[kind](random, n) for _ in range(count))
    return [(a / a.sum(), b / b.sum(), cost) for a, b, cost in problems]


def main(arguments):
    import ot

    from matchless import emd, transport_batch

    options = argparse.ArgumentParser(description=__doc__)
    add = options.add_argument
    add("--only", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND")
    add("--sizes", nargs="*", type=int, default=[20, 100, 500, 2000], help="for emd")
    add("--batch", type=int, default=10_000, help="problems of 30 × 30 (default: %(default)s)")
    settings = options.parse_args(arguments)
    peer = partial(ot.emd, numItermax=10**9)

    def pot_loop(costs, a, b):
        return [peer(*problem) for problem in zip(a, b, costs, strict=True)]

    def cell(own, other):
        return f"{1e3 * own:.3g} ms, {other / own:.1f}×"

    batches = ["Batch", "Batch on one thread"] if settings.batch else []
    print_row("Kind", *(f"{n:,} a side" for n in settings.sizes), *batches, header=True)
    for kind in settings.only:
        cells = []
        for a, b, cost in draw(kind, 60, 3):
            assert np.isclose(np.vdot(emd(a, b, cost), cost), np.vdot(peer(a, b, cost), cost))
        for n in settings.sizes:
            problems = draw(kind, n, max(2000 // n, 1))
            cells.append(cell(*seconds_each([emd, peer], problems, 5 if n <= 100 else 2)))
        if settings.batch:
            a, b, costs = map(np.array, zip(*draw(kind, 30, settings.batch), strict=True))
            transport_batch(costs[:1], a[:1], b[:1])
            solvers = [transport_batch, partial(transport_batch, threads=1), pot_loop]
            *own, other = seconds_each(solvers, [(costs, a, b)], 2)
            cells += [cell(seconds, other) for seconds in own]
        print_row(kind, *cells)
