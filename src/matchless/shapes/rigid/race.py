"""A search for clouds without descriptors: many starts race on small samples.

Each start is improved by exact partial matching and Procrustes in turn. One-to-one matching pulls
from much farther away than nearest neighbours do, because points cannot pile up on the near edge
of the target.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from matchless.assignment.batch import assign_batch
from matchless.runtime.run import Run
from matchless.runtime.threads import spans
from matchless.shapes.clouds import farthest_first, search_tree, subset
from matchless.shapes.rigid.motions import Pose, distinct, procrustes


class _Heat(NamedTuple):
    """The size of the samples, each round's longest pair in their spacings, and the poses kept."""

    points: int
    limits: tuple[float, ...]
    kept: int


# Longer pairs than these would draw every start to the greatest overlap, right or not.
_HEATS = (
    _Heat(100, (3, 2, 1.5, 1.5, 1, 1, 1, 1, 0.8, 0.8, 0.8, 0.7, 0.7, 0.7), 60),
    _Heat(400, (1.5, 1.5, 1, 1, 1, 1, 0.8, 0.8, 0.7, 0.7, 0.7, 0.7), 12),
)
_POSES_AT_ONCE = 32  # Their cost matrices take 41 MB in the last heat.
_POOL = 4000  # Samples are chosen among this many points: ten for each in the last heat.
# A point is a stray if its fifth neighbour is 2.5 times as far away as is usual.
_STRAY_NEIGHBOUR, _STRAY_DISTANCE = 5, 2.5


def raced_poses(
    poses: list[Pose],
    source: np.ndarray,
    target: np.ndarray,
    reflection: bool,
    random: np.random.Generator,
    run: Run,
) -> tuple[list[Pose], float]:
    """Return the best distinct poses that ``poses`` lead to, and how far off they may still be."""
    orders = [_even_order(subset(points, _POOL, random)) for points in (source, target)]
    for heat in _HEATS:
        # Both samples have one spacing, so that a surface that they share is equally dense in
        # both. One-to-one matching needs that, and a scanner's own density changes with the view.
        spacing = max(gaps[: heat.points][-1] for _, gaps in orders)
        ours, theirs = (
            points[: np.clip((gaps >= spacing).sum(), heat.points // 3, heat.points)]
            for points, gaps in orders
        )
        totals = np.zeros(len(poses))
        for limit in heat.limits:
            if run.late():
                break
            poses, totals = _improved(poses, ours, theirs, limit * spacing, reflection, run)
            run.advance(1 / len(heat.limits))
        poses = [poses[index] for index in np.argsort(totals, kind="stable")]
        poses = [poses[index] for index in distinct(poses, ours, spacing, heat.kept)]
    return poses, spacing


def _even_order(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spread points, and the spacing of those up to each."""
    if len(points) > 10 * _STRAY_NEIGHBOUR:  # Strays would otherwise be chosen first.
        distances = search_tree(points).query(points, [_STRAY_NEIGHBOUR + 1])[0][:, 0]
        points = points[distances <= _STRAY_DISTANCE * np.median(distances)]
    chosen, gaps = farthest_first(points, _HEATS[-1].points)
    return points[chosen], gaps


def _improved(
    poses: list[Pose],
    source: np.ndarray,
    target: np.ndarray,
    limit: float,
    reflection: bool,
    run: Run,
) -> tuple[list[Pose], np.ndarray]:
    """Return each pose fitted to its matching, and the costs of those matchings."""
    poses, totals = list(poses), np.empty(len(poses))
    for span in spans(len(poses), _POSES_AT_ONCE):
        # Capping the costs makes a full matching an exact partial one.
        costs = [cdist(pose.apply(source), target, "sqeuclidean") for pose in poses[span]]
        results = assign_batch(np.minimum(costs, limit**2), threads=run.count)
        for index, result in enumerate(results, span.start):
            totals[index] = result.total
            if (near := result.costs < limit**2).any():
                pairs = source[result.rows[near]], target[result.cols[near]]
                poses[index] = procrustes(*pairs, reflection=reflection)
    return poses, totals
