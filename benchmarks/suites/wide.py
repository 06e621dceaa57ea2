"""A few thousand vectors of 3,072 dimensions, where making the matrix is most of the work."""

import tracemalloc
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.race import Case, chosen, compare, parser, solve

SIZES = {
    "pictures-float32": [256, 1024, 4096],
    "pictures-float64": [512],
    "gaussian-float32": [256, 512, 2048],
    "gaussian-float64": [256, 1024],
}


def after_product(solver, points):
    """Make the matrix by one product in the precision of the input, with no copy of the input."""
    x, y, _ = points
    cost = x @ y.T
    cost *= -2
    cost += np.einsum("ij,ij->i", x, x)[:, None]
    cost += np.einsum("ij,ij->i", y, y)
    return solver(cost.astype(np.float64, copy=False))


def memory_ratio(case, data):
    """Return the input and the peak of all arrays in one solve, in sizes of the input."""
    points, _ = case.make(data)
    solve(points)
    tracemalloc.start()
    solve(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak / (points.x.nbytes + points.y.nbytes)


def main(arguments):
    settings = parser(__doc__, repeats=5).parse_args(arguments)
    cases = chosen([Case(name, n) for name, sizes in SIZES.items() for n in sizes], settings)
    rivals = {name: partial(after_product, peers.DENSE[name]) for name in ("SciPy", "POT")}
    ratios = {case: memory_ratio(case, settings.data) for case in compare(cases, rivals, settings)}
    if ratios:
        worst = max(ratios, key=ratios.get)
        print(
            f"With the input, our arrays take at most {ratios[worst]:.2f} times its size ({worst})."
        )
