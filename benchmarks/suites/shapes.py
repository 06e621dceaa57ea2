"""`match_shapes` beside pyFM with ZoomOut: geodesic error, and CPU time on one thread."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import print_row
from benchmarks.shapes import contest
from benchmarks.shapes.meshes import REMESHED, pairs
from benchmarks.shapes.rivals import pyfm_matches

TUNED_PAIRS = 14  # The method's constants were set on this many pairs of each collection.


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    collections = ["generated", "lion", *REMESHED]
    parser.add_argument("--only", nargs="+", choices=collections, default=["generated"])
    parser.add_argument("--data", type=Path, help="For the lion: a folder with meshes/ in it.")
    parser.add_argument(
        "--remeshed", type=Path, help="For the others: Ren et al.'s Dataset folder."
    )
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1, help="Pairs to match at once.")
    settings = parser.parse_args(arguments)

    methods = {"Matchless": contest.on_meshes, "Matchless, without faces": contest.on_clouds}
    if find_spec("pyFM"):
        methods["pyFM"] = pyfm_matches
    print_row("Collection", "Method", *contest.COLUMNS, header=True)
    for collection in settings.only:
        chosen = slice(TUNED_PAIRS, TUNED_PAIRS + settings.pairs)
        cases = list(pairs(collection, chosen, settings.data, settings.remeshed))
        for name, method in methods.items():
            results = contest.scores(method, cases, settings.jobs)
            print_row(collection, name, *contest.cells(results))
