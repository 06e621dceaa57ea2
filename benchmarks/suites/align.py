"""`align` beside Open3D, from random poses, and how often its verdict is right."""

import argparse
import itertools
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.stats import special_ortho_group

from benchmarks.harness import print_row
from benchmarks.shapes import scans
from benchmarks.shapes.rivals import open3d_pose
from matchless.shapes import align

RIGHT_DEGREES = 2
LEAST_OVERLAP = 0.4
PLANAR = ["plans", "outlines"]  # Open3D's descriptors need three dimensions.
GENERATED, REAL = ["lumps", "boxes", "rooms", *PLANAR], ["bunny", "figures"]


def our_pose(source, target, seed):
    result = align(source, target, seed=seed)
    return result.matrix, result.reliable


def their_pose(source, target, seed):
    return open3d_pose(source, target, seed), True


def trial(method, source, target, seed):
    """Return the error in degrees from a random pose, whether it was trusted, and the seconds."""
    random = np.random.default_rng(seed)
    d = source.shape[1]
    turn = special_ortho_group.rvs(d, random_state=random)
    source = source @ turn.T + random.normal(size=d)
    start = time.perf_counter()
    matrix, trusted = method(source, target, seed)
    seconds = time.perf_counter() - start
    angle = np.arccos(np.clip((np.trace(matrix[:d, :d] @ turn) - d + 2) / 2, -1, 1))
    return np.degrees(angle), trusted, seconds


def race(name, cases, methods):
    results = np.array(
        [
            [trial(method, *case, seed) for method in methods.values()]
            for seed, case in enumerate(cases)
        ]
    )
    all_right = (results[..., 0] < RIGHT_DEGREES).all(1)
    for method, (angles, trusted, seconds) in zip(methods, results.transpose(1, 2, 0), strict=True):
        right, trusted = angles < RIGHT_DEGREES, trusted.astype(bool)
        counts = (
            f"{right.sum()} of {len(right)}",
            (right & ~trusted).sum(),
            (~right & trusted).sum(),
        )
        times = f"{np.median(seconds):.3f} s", f"{seconds.mean():.3f} s"
        print_row(name, method, *counts, f"{angles[all_right].mean():.3f}°", *times)


def unrelated(cases):
    """Yield sources with the targets of other cases, at the same size."""
    for (source, _), (_, target) in zip(cases, cases[1:] + cases[:1], strict=True):
        yield source * np.sqrt(target.var(0).sum() / source.var(0).sum()), target


def family(name, settings):
    """Return the pairs of scans of one kind. They do not depend on which other kinds are run."""
    makers = {
        "bunny": partial(scans.bunny, settings.data),
        "lumps": partial(scans.views, scans.lump),
        "boxes": partial(scans.views, scans.blocks),
        "figures": partial(scans.views, partial(scans.figure, settings.remeshed)),
        "rooms": partial(scans.rooms, 3),
        "plans": partial(scans.rooms, 2),
        "outlines": scans.outlines,
    }
    return makers[name](np.random.default_rng(1))


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*GENERATED, *REAL], default=GENERATED)
    parser.add_argument("--data", type=Path, help="For the bunny: a folder with meshes/ in it.")
    parser.add_argument("--remeshed", type=Path, help="For figures: Ren et al.'s Dataset folder.")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--unrelated", action="store_true", help="Pair scans of different things.")
    settings = parser.parse_args(arguments)

    if settings.unrelated:
        print_row("Scans", "Trusted", header=True)
        for name in settings.only:
            cases = unrelated(list(itertools.islice(family(name, settings), settings.pairs)))
            trusted = sum(align(*case).reliable for case in cases)
            print_row(name.capitalize(), f"{trusted} of {settings.pairs}")
        return
    ours = {"Matchless": our_pose}
    methods = ours | ({"Open3D": their_pose} if find_spec("open3d") else {})
    random = np.random.default_rng(0)
    warm_up = next(scans.views(scans.blocks, random))
    for method in methods.values():
        method(*warm_up, 0)  # Loads and compiles.
    align(*random.random((2, 50, 3)), starts=1)  # So does the search from random starts.
    columns = "Right", "Right but doubted", "Wrong but trusted", "Error where all are right"
    print_row("Scans", "Method", *columns, "Median time", "Mean time", header=True)
    for name in settings.only:
        cases = (case for case in family(name, settings) if scans.overlap(*case) >= LEAST_OVERLAP)
        cases = itertools.islice(cases, settings.pairs)
        race(name.capitalize(), cases, ours if name in PLANAR else methods)
