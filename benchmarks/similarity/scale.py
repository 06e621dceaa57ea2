"""A million rows, 200,000 columns, 20 million pairs and 64 dimensions."""

import torch

from benchmarks.harness import measure, print_row
from benchmarks.similarity.data import generate
from benchmarks.similarity.rivals import objective_of, timed
from matchless.similarity import MLP, IdTable, Newton, TwoTower
from matchless.similarity.optimizers.descent import Iterate

SETTINGS = {"omega": 0.004, "regularization": 3.0}
# The dearest step that the default takes: all three conjugate gradient steps.
FULL_NEWTON = Newton(cg_steps=3, cg_tolerance=0)


def _pairs(share):
    return generate(int(1_000_000 * share), int(200_000 * share), int(20_000_000 * share))[0]


def _prepare(share, optimizer):
    TwoTower(optimizer=optimizer, max_steps=2).fit(_pairs(0.001), validation=0)  # To compile.
    pairs = _pairs(share)

    def job():
        # The sweeps are quick enough to be validated first, so that this counts in the memory.
        method, steps, validation = (FULL_NEWTON, 3, 0) if optimizer == "newton" else (None, 5, 0.2)
        model = TwoTower(optimizer=method, max_steps=steps, **SETTINGS)
        first, *_, last = model.fit(pairs, validation=validation).history[-1].checks
        steps = sum(run.checks[-1].step for run in model.history)
        return (last.seconds - first.seconds) / (last.step - first.step), steps

    return job


def on_cpu(share):
    print_row("optimizer", "pairs", "a step (s)", "steps", "the whole fit", header=True)
    for optimizer in ("alternating", "newton"):
        for part in (share / 10, share):
            run = measure(_prepare, part, optimizer, limit=300)
            seconds, steps = run.value or (float("nan"), "")
            print_row(optimizer, f"{20e6 * part:,.0f}", f"{seconds:.3g}", steps, run)


def on_gpu(share):
    pairs = _pairs(share)
    print(f"{torch.cuda.get_device_name()}: {pairs.shape}, {pairs.nnz:,} pairs\n")
    print_row("towers", "scheme", "a Newton step (s)", "GPU peak (MB)", "objective", header=True)
    for host_cache in (False, True):
        for tower in (IdTable(), MLP()):
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            options = {"row_tower": tower, "col_tower": tower, "host_cache": host_cache}
            seconds, value = _second_newton_step(pairs, device="cuda", **options)
            scheme = "host caching" if host_cache else "on the device"
            peak = f"{torch.cuda.max_memory_reserved() / 1e6:,.0f}"
            print_row(type(tower).__name__, scheme, f"{seconds:.3g}", peak, f"{value:.6g}")


def _second_newton_step(pairs, **options):
    """The first step warms up. Each ends by reading the objective, so it waits for the device."""
    with objective_of(pairs, 64, **SETTINGS, **options) as objective:
        steps = timed(FULL_NEWTON.steps(objective, Iterate(objective.initial(0)), 0))
        before = next(steps)[1]
        iterate, after = next(steps)
        return after - before, iterate.point.value
