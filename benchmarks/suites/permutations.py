"""Low-rank permutations beside the dense matrix: time, and the memory that each job adds.

product  `p @ x`, forward and backward
network  one training step of the shape network, batch 8 (Figure 6 of the paper's supplement)
relaxed  the relaxed solver for sparse assignment
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import measure, peak_mb, print_row

NETWORK_FORMS = {
    "streamed": {"form": "streamed"},
    "k=1": {"form": "stochastic", "k": 1},
    "k=100": {"form": "stochastic", "k": 100},
    "full": {"form": "full"},
}


def product(n, variant, settings):
    import torch

    from matchless.permutation import LowRankPermutation

    form, _, dense = variant.partition("-")
    p = LowRankPermutation(n, form=form, device=settings.device)
    x = torch.randn(n, 3, device=settings.device, requires_grad=True)
    return lambda: ((p.to_dense() if dense else p) @ x).square().sum().backward()


def network(n, variant, settings):
    from matchless.shapes import ShapeNetwork

    shapes = np.random.default_rng(0).normal(size=(8, n, 3))
    fit = ShapeNetwork(device=settings.device).fit

    def step():
        fit(shapes, basis_steps=1, descriptor_steps=0, points=n, **NETWORK_FORMS[variant])

    return step


def relaxed(n, variant, settings):
    from scipy import sparse

    from matchless.permutation import relaxed_assignment

    half = sparse.triu(sparse.random_array((n, n), density=0.01, rng=0), 1)
    cost = -(half + half.T).tocsr()

    def solve():
        steps = settings.max_steps if n in settings.sizes else 2
        result = relaxed_assignment(cost, absent=variant, max_steps=steps, device=settings.device)
        assert np.array_equal(np.sort(result.permutation), np.arange(n))
        return f", gap {result.gap:.2%}, {result.conflicts} conflicts"

    return solve


# For each part: how to prepare a job, its variants, and its default sizes.
PARTS = {
    "product": (product, ["softmax", "softmax-dense", "relu", "relu-dense"], [20_000]),
    "network": (network, list(NETWORK_FORMS), [1000, 2000, 4000]),
    "relaxed": (relaxed, ["zero"], [1000]),
}


def prepare(n, variant, settings):
    """Warm up on a small problem. The job returns its time, and its peak above what it found."""
    import torch

    make, on_gpu = PARTS[settings.part][0], settings.device != "cpu"
    make(1200 if settings.part != "network" else 150, variant, settings)()
    job = make(n, variant, settings)

    def run():
        if on_gpu:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated() / 1e6
        else:
            Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
            before = peak_mb()
        start = time.perf_counter()
        note = job() or ""
        if on_gpu:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        peak = torch.cuda.max_memory_allocated() / 1e6 if on_gpu else peak_mb()
        return seconds, peak - before, note

    return run


def draw(path, sizes, variants, megabytes):
    from matplotlib.figure import Figure

    from matchless.plots.saving import save_figure

    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(sizes, np.array(megabytes) / 1000, "o-", label=variants)
    axes.set(xlabel="n", ylabel="memory added, GB", xlim=(0, None), ylim=(0, None))
    axes.legend(frameon=False)
    save_figure(figure, path)


def main(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--only", nargs="+", help="Variants, as in the table's header.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--max-steps", type=int, default=2000, help="For the relaxed solver.")
    parser.add_argument("--largest-full", type=int, default=6000, help="Skips full beyond this n.")
    parser.add_argument("--plot", help="Where to draw memory against n.")
    settings = parser.parse_args(arguments)
    variants = settings.only or PARTS[settings.part][1]
    settings.sizes = settings.sizes or PARTS[settings.part][2]

    # A GPU counts its own peak. On the CPU, only a fresh process has no freed memory to reuse.
    def run(n, variant):
        if variant == "full" and n > settings.largest_full:
            return np.nan, "not run"
        if settings.device != "cpu":
            value = prepare(n, variant, settings)()
        elif (result := measure(prepare, n, variant, settings, limit=3600)).failure:
            return np.nan, result.failure
        else:
            value = result.value
        return value[1], "{:.3g} s, {:,.0f} MB{}".format(*value)

    print_row("n", *variants, header=True)
    megabytes = []
    for n in settings.sizes:
        peaks, cells = zip(*map(partial(run, n), variants), strict=True)
        print_row(f"{n:,}", *cells)
        megabytes.append(peaks)
    if settings.plot:
        draw(settings.plot, settings.sizes, variants, megabytes)
