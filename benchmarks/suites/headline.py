"""The headline table. It measures nothing, and copies its rows from the tables of the manual."""

import argparse

from benchmarks.contest import NO_PEER, OURS
from benchmarks.harness import print_row
from benchmarks.pages import blocks

# Each row has its title, and the suite and the case that it comes from.
ROWS = [
    ("10,000 a side, Gaussian, 64-D", "vectors", "gaussian-64d, 10,000"),
    ("10,000 a side, uniform, 3-D", "clouds", "uniform-3d, 10,000"),
    ("A given 10,000 × 10,000 uniform matrix", "matrices", "uniform-matrix, 10,000"),
    ("A sparse matrix of 200,000 rows", "sparse", "sparse-random, 200,000"),
    ("Weighted transport, 10,000 a side, 30-D", "transport", "gaussian-30d, 10,000"),
    ("Transport between two 512 × 512 pictures", "transport", "pictures, 512"),
    ("1,000,000 customers to 100 full depots", "cliffs", "depots-100, 1,000,000"),
    ("100,000 a side, Gaussian, 64-D", "scale", "gaussian-64d, 100,000"),
    ("1,000,000 a side, uniform, 3-D", "scale", "uniform-3d, 1,000,000"),
]


def _cells(line):
    return [cell.strip() for cell in line.strip("|").split("|")]


def main(arguments):
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    measured = {
        (command.split()[0], case): cells
        for _, command, text in blocks()
        if f"| Case | {OURS} | On one core |" in text
        for case, *cells in map(_cells, text.splitlines())
    }
    if missing := [f"{suite} ({case})" for _, suite, case in ROWS if (suite, case) not in measured]:
        raise SystemExit(f"First run these with --write: {', '.join(missing)}.")
    print_row("Problem", OURS, "On one core", "Fastest peer", header=True)
    for title, suite, case in ROWS:
        own, one_core, peer = [*measured[suite, case], NO_PEER][:3]
        print_row(title, own, one_core, "not run" if peer == NO_PEER else peer)
