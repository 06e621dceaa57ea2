"""Search random geometries and options for wrong answers and slow cases. Even seeds are plain."""

import argparse
import time

from benchmarks.harness import print_row
from benchmarks.stress import draw_problem


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 200), metavar=("FIRST", "END"))
    parser.add_argument("--size", type=int, default=5000)
    parser.add_argument("--limit", type=float, default=20, help="seconds for one problem")
    settings = parser.parse_args(arguments)
    import matchless

    runs = []
    for seed in range(*settings.seeds):
        name, x, y, options = draw_problem(seed, settings.size, plain=seed % 2 == 0)
        start = time.perf_counter()
        result = matchless.match(x, y, time_limit=settings.limit, progress=False, **options)
        seconds = time.perf_counter() - start
        check = matchless.verify(result, x, y, progress=False, **options)
        runs.append((not (check and result.optimal), seconds, seed, name))
    print_row("Seed", "Problem", "Time", "Verified", header=True)
    for failed, seconds, seed, name in sorted(runs, reverse=True)[:8]:
        print_row(seed, name, f"{seconds:.2f} s", "NO" if failed else "yes")
    times = sorted(seconds for _, seconds, _, _ in runs)
    failures = sum(failed for failed, *_ in runs)
    print(
        f"\n{len(runs)} problems, {failures} not verified, median {times[len(times) // 2]:.2f} s."
    )
