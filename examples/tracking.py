"""Tracking: link each frame's boxes to the next frame's, and let boxes appear and vanish.

Run it on generated walkers, or give it detections in the MOTChallenge format, such as
ETH-Bahnhof's det.txt. Detections carry no identities, so the score is consistency: how often two
links in a row lead to the box that a direct link across both steps finds.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np

import matchless
from matchless.files.tables import read_table

LEAST_OVERLAP = 0.3


def generate(frames=100, walkers=30):
    """Return each frame's boxes (left, top, width, height), and which walker each box shows."""
    rng = np.random.default_rng(0)
    starts = rng.uniform([0, 100, 30, 80], [640, 250, 60, 160], (walkers, 4))
    steps = rng.normal(0, [3, 0.5, 0, 0], (walkers, 4))
    seen = [rng.permutation(np.flatnonzero(rng.random(walkers) > 0.05)) for _ in range(frames)]
    boxes = [
        (starts + t * steps + rng.normal(0, 2, starts.shape))[who] for t, who in enumerate(seen)
    ]
    return boxes, seen


def read(path):
    """Return each frame's boxes."""
    values = read_table(path).numbers(range(6))
    frames = values[:, 0].astype(int)
    return [values[frames == t, 2:] for t in range(frames.min(), frames.max() + 1)]


def overlap_cost(a, b):
    """Return 1 - intersection over union, for every box of ``a`` against every box of ``b``."""
    a, b = a[:, None], b[None]
    far = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    shared = np.clip(far - np.maximum(a[..., :2], b[..., :2]), 0, None).prod(axis=-1)
    return 1 - shared / (a[..., 2:].prod(axis=-1) + b[..., 2:].prod(axis=-1) - shared)


def link(before, after):
    """Return the later box of each earlier box that has one."""
    # The limit is part of the optimisation. Filtering afterwards would lose good links.
    result = matchless.match(before, after, metric=overlap_cost, unmatched_cost=1 - LEAST_OVERLAP)
    return dict(zip(result.rows.tolist(), result.cols.tolist(), strict=True))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detections", nargs="?", type=Path)
    path = parser.parse_args(arguments).detections
    frames, identities = (read(path), None) if path else generate()

    steps = [link(before, after) for before, after in pairwise(frames)]

    boxes, links = sum(map(len, frames)), sum(map(len, steps))
    print(f"{boxes:,} boxes in {len(frames):,} frames: {links:,} links, {boxes - links:,} tracks")
    scores = {}
    if identities:
        same = [
            identities[t][i] == identities[t + 1][j]
            for t, step in enumerate(steps)
            for i, j in step.items()
        ]
        scores["right"] = np.mean(same)
        print(f"Links that join the same walker: {scores['right']:.1%}")
    agree = []
    for t, (first, second) in enumerate(pairwise(steps)):
        direct = link(frames[t], frames[t + 2])
        agree += [direct.get(i) == second[j] for i, j in first.items() if j in second]
    scores["consistent"] = np.mean(agree)
    print(f"Two links in a row that agree with the direct link: {scores['consistent']:.1%}")
    return scores


if __name__ == "__main__":
    main()
