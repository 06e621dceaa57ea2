"""Start-up of the command: its help, and a small job before and after its kernels are compiled."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.families import uniform
from benchmarks.harness import print_row


def main(arguments):
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--size", type=int, default=200, help="points a side (default: 200)")
    size = options.parse_args(arguments).size
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "NUMBA_CACHE_DIR": folder}

        def seconds(*words):
            start = time.perf_counter()
            command = [sys.executable, "-m", "matchless", *words]
            subprocess.run(command, env=environment, check=True, capture_output=True)
            return time.perf_counter() - start

        files = [Path(folder) / "x.npy", Path(folder) / "y.npy"]
        for file, side in zip(files, uniform(size, d=8)[:2], strict=True):
            np.save(file, side)
        print_row("Command", "Time", header=True)
        print_row("`--help`", f"{min(seconds('--help') for _ in range(3)):.2f} s")
        job = f"`match`, {size:,} a side"
        print_row(f"{job}, the first time", f"{seconds('match', *files):.2f} s")
        print_row(job, f"{min(seconds('match', *files) for _ in range(3)):.2f} s")
