"""Rigid alignment with no known pairs: exact partial matching and Procrustes, in turn.

Many starts race on small samples of the clouds, and the few best are refined against the whole
target. One-to-one matching pulls from much farther away than nearest neighbours do, because
points cannot pile up on the near edge of the target.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from matchless.assignment.api import assign, match
from matchless.assignment.batch import assign_batch
from matchless.assignment.result import Matching
from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.progress import Progress
from matchless.runtime.threads import spans, thread_count
from matchless.shapes.rigid import Pose, cloud, moment_poses, procrustes, random_poses
from matchless.shapes.sampling import EvenSamples, subset

# Each heat: the most points, each round's reach in spacings of the sample, and the poses kept.
# A longer reach would draw every start to the greatest overlap, right or not.
_HEATS = (
    (100, (3, 2, 1.5, 1.5, 1, 1, 1, 1, 0.8, 0.8, 0.8, 0.7, 0.7, 0.7), 60),
    (400, (1.5, 1.5, 1, 1, 1, 1, 0.8, 0.8, 0.7, 0.7, 0.7, 0.7), 12),
)
_MOMENTUM = 0.8
_POSES_AT_ONCE = 32
_TRIAL_POINTS, _TRIAL_ROUNDS = 500, 20
_FINAL_POINTS, _FINAL_ROUNDS = 4000, 100
_CANDIDATES = 8
_REACH_IN_MEDIANS = 3.5
_LEAST_REACH = 1e-6  # Of the clouds' radius: above the rounding of float32 coordinates.


@dataclass(frozen=True, eq=False)
class Alignment:
    """A motion such that ``source @ rotation.T + translation`` lies on the target.

    Attributes:
        rotation: Shape ``(d, d)``.
        translation: Shape ``(d,)``.
        matching: The exact partial matching of all moved source points (rows) with all target
            points (columns). Its costs are squared distances.
        max_distance: No pair is farther apart than this.
    """

    rotation: np.ndarray
    translation: np.ndarray
    matching: Matching
    max_distance: float

    @property
    def matrix(self) -> np.ndarray:
        """The motion as a homogeneous matrix, shape ``(d + 1, d + 1)``."""
        matrix = np.eye(len(self.rotation) + 1)
        matrix[:-1] = np.column_stack([self.rotation, self.translation])
        return matrix

    @property
    def rms(self) -> float:
        """The root mean square distance within the pairs, or NaN if there are none."""
        pairs = len(self.matching.rows)
        return (self.matching.total / pairs) ** 0.5 if pairs else np.nan

    @property
    def overlap(self) -> float:
        """The share of the smaller cloud that found a partner."""
        left = min(len(self.matching.unmatched_rows), len(self.matching.unmatched_cols))
        return 1 - left / (left + len(self.matching.rows))

    def apply(self, points: Any) -> np.ndarray:
        """Return ``points``, moved as the source was."""
        return Pose(self.rotation, self.translation).apply(np.asarray(points))


def align(
    source: Any,
    target: Any,
    *,
    max_distance: float | None = None,
    reflection: bool = False,
    starts: int = 200,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Alignment:
    """Find the rotation and translation that lay ``source`` on ``target``, from any pose.

    The clouds may differ in size, order and density, and overlap only in part. The search is a
    heuristic: judge the result by its ``overlap`` and ``rms``.

    Args:
        source: Points, shape ``(n, d)``, in any dimension.
        target: Points, shape ``(m, d)``, in the same units.
        max_distance: Points farther apart than this are never paired in the result. By default
            it is 3.5 times the median distance within pairs.
        reflection: Allow the motion to mirror the source.
        starts: Random poses to try, beside the given one and those of the principal axes.
        seed: Of the starts and the samples.
        threads: ``None`` uses every core.
        progress: ``None`` shows a bar only in a terminal.
    """
    source = cloud(source, "source")
    target = cloud(target, "target", source.shape[1])
    if max_distance is not None and real_number(max_distance, "max_distance") <= 0:
        raise InputError(
            "{option} must be positive, but is {value}.",
            option=Option("max_distance"),
            value=max_distance,
        )
    starts, threads = whole_number(starts, "starts"), thread_count(threads)
    random = np.random.default_rng(whole_number(seed, "seed"))

    # The search sees centred clouds of radius about 1, whatever the units and the origin.
    here, there = source.mean(0), target.mean(0)
    radii = [np.sqrt(points.var(0).sum()) for points in (source, target)]
    if not np.isfinite(unit := max(radii) or 1.0):
        raise InputError("the coordinates are too large to square; scale them down.")
    x, y = (source - here) / unit, (target - there) / unit
    guesses = [Pose(np.eye(x.shape[1]), (here - there) / unit), *moment_poses(x, y, reflection)]
    # Where one cloud is only a part of the other, their centres do not meet.
    slack = np.sqrt(1 - (min(radii) / unit) ** 2)
    poses = guesses + random_poses(starts, x.shape[1], slack, reflection, random)

    with Progress("Aligning", len(_HEATS) + 3, progress) as bar:
        samples = EvenSamples((x, y), _HEATS[-1][0], random)
        for count, reaches, kept in _HEATS:
            ours, theirs, spacing = samples.take(count)
            poses = _race(poses, ours, theirs, spacing, reaches, reflection, threads)[:kept]
            bar.advance()
        refiner = _Refiner(y, reflection, threads)
        # In many dimensions, small samples of two clouds have little in common and spoil a good
        # guess. So the best guess goes to the final as it was.
        trial = subset(x, _TRIAL_POINTS, random)
        poses.append(min(guesses, key=lambda pose: refiner.misfit(trial, pose, spacing)))
        finalists = [refiner.refine(trial, pose, spacing, _TRIAL_ROUNDS) for pose in poses]
        strictest = min(reach for _, reach in finalists)
        pose, reach = min(finalists, key=lambda pair: refiner.misfit(trial, pair[0], strictest))
        bar.advance()
        pose, reach = refiner.refine(subset(x, _FINAL_POINTS, random), pose, reach, _FINAL_ROUNDS)
        bar.advance()
        pose = Pose(pose.rotation, there + unit * pose.translation - pose.rotation @ here)
        limit = float(reach * unit if max_distance is None else max_distance)
        matching = match(
            pose.apply(source), target, unmatched_cost=limit**2, threads=threads, progress=False
        )
    return Alignment(*pose, matching, limit)


def _race(
    poses: list[Pose],
    source: np.ndarray,
    target: np.ndarray,
    spacing: float,
    reaches: tuple[float, ...],
    reflection: bool,
    threads: int,
) -> list[Pose]:
    """Improve each pose on two small clouds, and return the distinct results, best first."""
    poses, totals = list(poses), np.empty(len(poses))
    for reach in reaches:
        limit = (reach * spacing) ** 2
        for span in spans(len(poses), _POSES_AT_ONCE):
            # Capping the costs makes a full matching an exact partial one.
            costs = [cdist(pose.apply(source), target, "sqeuclidean") for pose in poses[span]]
            results = assign_batch(np.minimum(costs, limit), threads=threads)
            for index, result in enumerate(results, span.start):
                totals[index] = result.total
                if (near := result.costs < limit).any():
                    pairs = source[result.rows[near]], target[result.cols[near]]
                    poses[index] = procrustes(*pairs, reflection=reflection)
    moved = np.array([pose.apply(source[:20]).ravel() for pose in poses])
    kept: list[int] = []
    for index in np.argsort(totals, kind="stable"):
        if (np.square(moved[kept] - moved[index]).sum(1) >= 20 * spacing**2).all():
            kept.append(index)
    return [poses[index] for index in kept]


class _Refiner:
    """Fits samples of the source to the whole target, each point among its nearest few."""

    def __init__(self, target: np.ndarray, reflection: bool, threads: int) -> None:
        self.target, self.reflection, self.threads = target, reflection, threads
        self.tree = KDTree(target)

    def misfit(self, points: np.ndarray, pose: Pose, reach: float) -> float:
        """Return the mean squared distance to the target, capped at ``reach``."""
        distances = self.tree.query(pose.apply(points), 1, 0, 2, reach, self.threads)[0]
        return float(np.square(np.minimum(distances, reach)).mean())

    def refine(
        self, points: np.ndarray, pose: Pose, reach: float, rounds: int
    ) -> tuple[Pose, float]:
        """Return the pose at which pairs stop changing, and the reach that their distances ask."""
        reach, before = max(reach, _LEAST_REACH), pose
        for _ in range(rounds):
            # Smooth surfaces slide only slowly, so pairs are sought a little way ahead.
            ahead = (1 + _MOMENTUM) * pose.apply(points) - _MOMENTUM * before.apply(points)
            rows, cols = self._pair(ahead, reach)
            if len(rows) == 0:
                break
            ours, theirs = points[rows], self.target[cols]
            before, pose = pose, procrustes(ours, theirs, reflection=self.reflection)
            typical = np.median(np.linalg.norm(pose.apply(ours) - theirs, axis=1))
            wider, reach = reach, np.clip(_REACH_IN_MEDIANS * typical, _LEAST_REACH, reach)
            moved = np.abs(pose.apply(ours) - before.apply(ours)).max()
            if moved + wider - reach < 1e-3 * reach:
                break
        return pose, reach

    def _pair(self, points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        distances, cols = self.tree.query(points, _CANDIDATES, 0, 2, reach, self.threads)
        near = np.isfinite(distances)
        in_play, cols = np.unique(cols[near], return_inverse=True)
        starts, shape = np.append(0, near.sum(1).cumsum()), (len(points), len(in_play))
        costs = sparse.csr_array((distances[near] ** 2, cols, starts), shape)
        pairs = assign(costs, unmatched_cost=reach**2, threads=1, progress=False)
        return pairs.rows, in_play[pairs.cols]
