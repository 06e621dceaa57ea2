"""Reading a large CSV file into numbers and ids, and writing pairs as CSV and as Parquet."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import print_row
from matchless.files.output import write_table
from matchless.files.tables import read_table

NUMBERS = ["age", "score", "bmi"]


def ours(path):
    table = read_table(path)
    return table.numbers(NUMBERS), table["id"].text()


def with_pandas(path):
    frame = pd.read_csv(path)
    return frame[NUMBERS].to_numpy(), frame["id"].to_numpy()


def with_polars(path):
    frame = pl.read_csv(path)
    return frame[NUMBERS].to_numpy(), frame["id"].to_numpy()


def report(name, job, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        job(*arguments)
        times.append(time.perf_counter() - start)
    print_row(name, f"{min(times):.2f} s")


def main(arguments):
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rows", type=int, default=2_000_000)
    rows = options.parse_args(arguments).rows
    random = np.random.default_rng(0)
    ids = np.array([f"p{row}" for row in range(rows)], object)
    people = {
        "id": ids,
        "age": random.integers(18, 90, rows),
        "score": random.normal(size=rows),
        "bmi": random.normal(27, 4, rows).round(1),
        "sex": random.choice(["f", "m"], rows),
    }
    print_row("Job", "Time", header=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "people.csv"
        write_table(people, path)
        for name, reader in ("Matchless", ours), ("pandas", with_pandas), ("Polars", with_polars):
            report(f"Read, {name}", reader, path)
        for kind, names in ("row numbers", np.arange(rows)), ("ids", ids):
            pairs = {"left": names, "right": random.permutation(names), "cost": random.random(rows)}
            for suffix in "csv", "parquet":
                report(f"Write {kind} as .{suffix}", write_table, pairs, f"{folder}/pairs.{suffix}")
