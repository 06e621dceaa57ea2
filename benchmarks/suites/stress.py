"""Search random geometries, metrics, weights and options for wrong answers and slow cases."""

import argparse
import statistics
import time

from benchmarks.harness import print_row
from benchmarks.stress import draw_case


def solve(seed, size, limit):
    """Return the case's name, its time, and whether it was wrong, cut short or verified."""
    import matchless

    name, x, y, options = draw_case(seed, size)
    method = matchless.transport if "a" in options else matchless.match
    start = time.perf_counter()
    result = method(x, y, time_limit=limit, progress=False, **options)
    seconds = time.perf_counter() - start
    if not result.optimal:
        return name, seconds, "cut short" if "time limit" in result.reason else "undecided"
    check = matchless.verify(result, x, y, progress=False, **options)
    return name, seconds, "verified" if check else "WRONG"


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 300), metavar=("FIRST", "END"))
    parser.add_argument("--size", type=int, default=20_000)
    parser.add_argument("--limit", type=float, default=10, help="seconds for one problem")
    settings = parser.parse_args(arguments)
    runs = []
    for seed in range(*settings.seeds):
        quarter = solve(seed, settings.size // 4, settings.limit)[1]
        name, seconds, outcome = solve(seed, settings.size, settings.limit)
        runs.append((outcome != "verified", seconds, seed, name, seconds / quarter, outcome))
    print_row("Seed", "Problem", "Time", "Over a quarter's", "Outcome", header=True)
    for _, seconds, seed, name, growth, outcome in sorted(runs, reverse=True)[:12]:
        print_row(seed, name, f"{seconds:.2f} s", f"{growth:.1f}×", outcome)
    print(
        f"\n{len(runs)} problems, {sum(run[0] for run in runs)} not verified, "
        f"median {statistics.median(run[1] for run in runs):.2f} s. "
        f"{sum(run[4] > 8 for run in runs)} took over 8 times as long as at a quarter of the size."
    )
