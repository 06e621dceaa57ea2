"""First calls on an empty cache, and small commands on a full one. Each has a new process."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import matchless
from benchmarks.harness import print_row

_BEFORE = "import numpy as np, matchless; random = np.random.default_rng(1)\n"
_CALLS = {
    "`assign`, 10 × 10": "matchless.assign(random.random((10, 10)))",
    "`match`, 10,000 a side, 3-D": "matchless.match(*random.normal(size=(2, 10_000, 3)))",
    "`match`, 10,000 a side, 64-D": "matchless.match(*random.normal(size=(2, 10_000, 64)))",
    "`assign`, sparse, 100,000 a side": """
from scipy import sparse
edges = sparse.random_array((100_000, 100_000), density=1e-4, rng=random)
matchless.assign(edges + sparse.eye_array(100_000))
""",
    "`emd`, 30 × 30": "matchless.emd([], [], random.random((30, 30)))",
    "`transport`, 5,000 a side, 2-D": """
matchless.transport(*random.normal(size=(2, 5000, 2)), *random.dirichlet(np.ones(5000), 2))
""",
}
_KINDS = """
for width in 3, 64:
    for dtype in np.float32, np.int64, np.float64:
        x, y = (1000 * random.normal(size=(2, 1000, width))).astype(dtype)
        for metric in "sqeuclidean", "euclidean", "cosine", "dot", "cityblock", "mahalanobis":
            matchless.match(x, y, metric=metric)
    for options in (
        {"max_cost": 2e6 * width}, {"unmatched_cost": 2e6 * width}, {"maximize": True},
        {"col_capacity": 2}, {"ratio": 2}, {"row_capacity": 2, "col_capacity": 2},
        {"groups": (np.arange(1000) % 2,) * 2}, {"calipers": {0: 500}, "partial": True},
    ):
        matchless.match(x, y, **options)
for dtype in np.float32, np.float64, np.int32, np.int64:
    for size in 10, 1000:
        matchless.assign((1e6 * random.random((size, size))).astype(dtype))
"""


def _commands(folder):
    random, jobs = np.random.default_rng(1), {"`matchless --help`": ["--help"]}
    for size in 200, 10_000:
        files = [str(folder / f"{side}{size}.csv") for side in "ab"]
        for file in files:
            points = random.normal(size=(size, 3))
            np.savetxt(file, points, "%.6f", ",", header="x,y,z", comments="")
        jobs[f"`matchless match`, CSV, {size:,} a side, 3-D"] = ["match", *files]
    return jobs | {"`matchless demo`": ["demo"]}


def _jobs(part, folder):
    """Return the arguments of Python for each job."""
    if part == "calls":
        return {name: ["-c", _BEFORE + code] for name, code in _CALLS.items()}
    if part == "kinds":
        return {"60 kinds of `match` and `assign`": ["-c", _BEFORE + _KINDS]}
    jobs = {"`matchless compile`": ["compile"]} if part == "compile" else _commands(folder)
    return {name: ["-m", "matchless", *words] for name, words in jobs.items()}


def _seconds(words, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["calls", "kinds", "commands", "compile"])
    part = parser.parse_args(arguments).part
    compileall.compile_dir(Path(matchless.__file__).parent, quiet=1)  # As pip does at an install.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print_row("Job", "First run", "Second run", header=True)
        for number, (name, words) in enumerate(_jobs(part, folder).items()):
            times = [_seconds(words, folder / str(number)) for _ in range(2)]
            print_row(name, *(f"{seconds:.2f} s" for seconds in times))
