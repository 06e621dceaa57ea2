"""The ordering layer's forward and backward pass, beside the paper's formulas under autograd."""

import argparse
import statistics
import timeit
from itertools import accumulate

import torch

from benchmarks.harness import measure, print_row
from matchless.ordering import LowRankOrdering, PermutationOptimization, ScoreOrdering
from tests.ordering.reference import direct_layer

# Batch, elements, features, hidden units and steps: sorting, then mosaics, then questions.
SHAPES = [
    (512, 5, 1, 16, 6),
    (512, 10, 1, 16, 6),
    (512, 16, 1, 16, 6),
    (32, 100, 1, 16, 6),
    (1, 1024, 1, 16, 6),
    (32, 9, 1600, 64, 4),
    (32, 25, 576, 64, 4),
    (32, 100, 13, 128, 3),
]
LARGE = [(ScoreOrdering, 100_000, 1), (ScoreOrdering, 100_000, 3), (LowRankOrdering, 4000, 1)]


def training_step(layer, function, x, device):
    layer.to(device)
    x = x.to(device).requires_grad_()

    def step():
        # Reading a number back waits for a GPU to finish.
        return torch.autograd.grad(function(x).square().sum(), [*layer.parameters(), x])[0].item()

    return step


def dense_step(shape, direct, device):
    batch, n, features, hidden, steps = shape
    torch.manual_seed(0)
    layer = PermutationOptimization(features, hidden, steps)
    function = (lambda x: direct_layer(layer, x)) if direct else layer
    return training_step(layer, function, torch.randn(batch, n, features), device)


def large_step(form, n, step_size, device):
    torch.manual_seed(0)
    layer = form(8, step_size=step_size)
    training_step(layer, layer, torch.randn(1, 500, 8), device)()
    return training_step(layer, layer, torch.randn(1, n, 8), device)


def tensor_peak_mb(step, device):
    """Return the most memory that the tensors made during ``step`` hold at once."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 1e6


def compare(shape, device):
    """Return the best seconds and the peak memory of ours, and of the direct version."""
    steps = [dense_step(shape, direct, device) for direct in (False, True)]
    for step in steps:
        step()
    # The two take turns, so that a slow spell of the machine hits both.
    times = []
    while len(times) < 3 or sum(map(sum, times)) < 1:
        times.append([min(timeit.repeat(step, number=1, repeat=2)) for step in steps])
    return [*map(min, zip(*times, strict=True)), *(tensor_peak_mb(s, device) for s in steps)]


def main(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks ordering", description=__doc__)
    parser.add_argument("--only", choices=["dense", "large"])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    if options.only != "large":
        names = "Ours, ms", "Direct, ms", "Speed-up", "Ours, MB", "Direct, MB", "Saving"
        print_row("Batch, n, features, hidden, steps", *names, header=True)
        ratios = []
        for shape in SHAPES:
            ours, direct, our_mb, direct_mb = compare(shape, options.device)
            ratios.append(direct / ours)
            times = f"{1000 * ours:.1f}", f"{1000 * direct:.1f}", f"{ratios[-1]:.1f}×"
            sizes = f"{our_mb:.1f}", f"{direct_mb:.0f}", f"{direct_mb / our_mb:.1f}×"
            print_row(", ".join(map(str, shape)), *times, *sizes)
        print(f"\nThe geometric mean speed-up is {statistics.geometric_mean(ratios):.1f}×.\n")
    if options.only != "dense":
        print_row("form", "n", "step size", "time, and the whole process's peak", header=True)
        for form, n, step_size in LARGE:
            run = measure(large_step, form, n, step_size, options.device, repeats=2)
            print_row(form.__name__, f"{n:,}", step_size, run)
