"""Does the shifted-pair step speed up the matching? (Quattoni, Carreras and Gallé, 2017)

Random strings, with Gaussian lengths of variance 0.5, make the support of a Hankel matrix. Only the
matching is timed, from the longest prefix down, with and without the step.
"""

import argparse
import time
from itertools import product

import numpy as np

from matchless.assignment.presolve.maximum_matching import ordered_matching
from matchless.automata import Hankel
from matchless.plots.automata import plot_matching_times
from matchless.plots.saving import save_figure


def matching_seconds(rng, count, symbols, mean_length):
    """Return the time of the plain and of the shifted matching, on one random sample."""
    lengths = np.maximum(np.rint(rng.normal(mean_length, 0.5**0.5, count)), 0).astype(int)
    letters = rng.integers(97, 97 + symbols, lengths.sum(), np.uint8).tobytes().decode()
    ends = np.cumsum(lengths)
    hankel = Hankel.from_table(
        {letters[end - n : end]: 1 for end, n in zip(ends, lengths, strict=True)}
    )
    cuts = hankel.cuts(hankel.prefixes, hankel.suffixes, chained=True)
    order, seconds, sizes = np.arange(hankel.shape[0])[::-1], [], set()
    for hints in (None, cuts.earlier):
        start = time.perf_counter()
        matching = ordered_matching(*cuts.graph, order, hints)
        seconds.append(time.perf_counter() - start)
        sizes.add((matching >= 0).sum())
    assert len(sizes) == 1
    return seconds


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1000, 2500, 5000, 7500, 10_000])
    parser.add_argument("--symbols", type=int, nargs="+", default=[2, 5, 20], choices=range(1, 27))
    parser.add_argument("--lengths", type=int, nargs="+", default=[5, 10, 15])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("-o", "--output", default="shifted-pairs.png")
    options = parser.parse_args(arguments)
    rng = np.random.default_rng(0)
    matching_seconds(rng, 10, 2, 3)  # Compiles.
    panels = {}
    for symbols, length in product(options.symbols, options.lengths):
        runs = [
            [matching_seconds(rng, count, symbols, length) for _ in range(options.runs)]
            for count in options.counts
        ]
        panels[symbols, length] = seconds = np.array(runs)
        plain, shifted = 1000 * seconds[-1].mean(axis=0)
        print(f"{symbols} symbols, length {length}: plain {plain:.2f} ms, shifted {shifted:.2f} ms")
    save_figure(plot_matching_times(options.counts, panels), options.output)
    return panels


if __name__ == "__main__":
    main()
