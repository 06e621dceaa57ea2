"""`align` from random poses: on the bunny scans, or else on two views of a generated lump."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.harness import print_row
from matchless.shapes import align


def bunny(data, names):
    """Yield each scan, moved to its reference pose, and bun000."""
    with np.load(data / "meshes/bunny_scans.npz") as scans:
        for name in names:
            pose = scans[f"{name}_pose"]
            yield name, scans[name] @ pose[:3, :3].T + pose[:3, 3], scans["bun000"]


def lump():
    """Yield two noisy views, 45° apart, of a shape 0.15 across."""
    random, views = np.random.default_rng(0), []
    waves = random.normal(size=(3, 12)) * 2
    for view in ([0, 0, 1], [1, 0, 1]):
        rays = Rotation.random(60_000, rng=random).apply([1, 0, 0])
        rays = rays[rays @ view > 0]
        radius = 0.07 + 0.004 * np.sin(rays @ waves + np.arange(12)).sum(1, keepdims=True)
        views.append(radius * rays + random.normal(size=rays.shape) * 1e-4)
    yield "lump", *views


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder with meshes/ in it.")
    parser.add_argument("--scans", nargs="+", default=["bun045", "bun315", "bun090"])
    parser.add_argument("--poses", type=int, default=3)
    settings = parser.parse_args(arguments)

    random = np.random.default_rng(1)
    align(*random.random((2, 5000, 3)), starts=1)  # Compiles.
    print_row("Scan", "Rotation error", "Largest displacement", "Overlap", "Time", header=True)
    for name, posed, target in bunny(settings.data, settings.scans) if settings.data else lump():
        for seed in range(settings.poses):
            turn = Rotation.random(rng=random)
            source = turn.apply(posed) + random.normal(size=3)
            start = time.perf_counter()
            result = align(source, target, seed=seed)
            seconds = time.perf_counter() - start
            angle = np.degrees((Rotation.from_matrix(result.rotation) * turn).magnitude())
            off = 1000 * np.linalg.norm(result.apply(source) - posed, axis=1).max()
            cells = f"{angle:.2f}°", f"{off:.2f} mm", f"{result.overlap:.0%}", f"{seconds:.1f} s"
            print_row(name, *cells)
