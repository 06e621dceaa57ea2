"""``matchless demo``: a large generated problem, solved and checked."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from matchless.cli.common_flags import MachineFlags, Seed
from matchless.cli.flag_groups import with_flag_groups
from matchless.runtime.compiling import clock


def _bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _peak_memory() -> str:
    if sys.platform == "win32":
        return "an unknown amount"
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return _bytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)


def demo(
    machine: MachineFlags,
    size: Annotated[int, typer.Option(min=1, max=10_000_000, help="Points a side.")] = 30_000,
    dimensions: Annotated[int, typer.Option(min=1, max=4096, help="Coordinates a point.")] = 32,
    seed: Seed = 0,
) -> None:
    """Match two large random clouds, and check the result against every pair."""
    import numpy as np

    from matchless import match, verify

    how = asdict(machine)
    x, y = np.random.default_rng(seed).standard_normal((2, size, dimensions), np.float32)
    print(f"Matching {size:,} random points to {size:,} others, in {dimensions} dimensions.")
    sys.stdout.flush()

    started = clock()
    result = match(x, y, **how)
    solved = clock()
    print(f"Solved     in {solved - started:.2f} s; total squared distance {result.total:,.3f}")
    sys.stdout.flush()
    verdict = verify(result, x, y, **how)
    outcome = "valid and optimal" if verdict else " ".join(["FAILED.", *verdict.problems])
    seconds = clock() - solved
    print(f"Verified   in {seconds:.2f} s, against all {size * size:,} pairs: {outcome}")
    print(f"Memory     {_peak_memory()} at the peak, Python and its libraries included")
    print(f"Matrix     {_bytes(8 * size * size)} in float64, which was never built")
    if not verdict:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command("demo")(with_flag_groups(demo))
