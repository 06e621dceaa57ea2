"""``align``: the rigid motion that lays one cloud on another, with no known pairs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from matchless.assignment.api import match
from matchless.assignment.result import Matching
from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas
from matchless.runtime.types import Array
from matchless.shapes.clouds import centre, cloud, first_copies, holes_in, radius
from matchless.shapes.rigid.motions import Pose
from matchless.shapes.rigid.search import find_pose


@dataclass(frozen=True, eq=False)
class Alignment:
    """A motion such that ``source @ rotation.T + translation`` lies on the target.

    Attributes:
        rotation: Shape ``(d, d)``.
        translation: Shape ``(d,)``.
        doubt: Why the pose cannot be trusted, or ``None`` if it can.
        max_distance: No pair of ``matching`` is farther apart than this.
    """

    rotation: np.ndarray
    translation: np.ndarray
    doubt: str | None
    max_distance: float
    _match: Callable[[], Matching] = field(repr=False)
    _smaller_size: int = field(repr=False)

    @property
    def reliable(self) -> bool:
        """Whether the clouds coincide at this pose, and at no other that was found."""
        return self.doubt is None

    @cached_property
    def matching(self) -> Matching:
        """The exact partial matching of the moved source (rows) with the target (columns).

        Its costs are squared distances. Holes and repeats of a point stay unmatched. It is
        computed on first use, since on large clouds it takes longer than finding the pose.
        """
        return self._match()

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
        """The share of the smaller cloud that found a partner, holes and repeats aside."""
        return len(self.matching.rows) / self._smaller_size

    def apply(self, points: Array) -> np.ndarray:
        """Return ``points``, moved as the source was.

        Args:
            points: Shape ``(k, d)``, in the source's coordinates.
        """
        return Pose(self.rotation, self.translation).apply(np.asarray(points))


def align(
    source: Array,
    target: Array,
    *,
    max_distance: float | None = None,
    reflection: bool = False,
    starts: int = 200,
    seed: int | None = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Alignment:
    """Find the rotation and translation that lay ``source`` on ``target``, from any pose.

    The clouds may differ in size, order and density, and overlap only in part. Holes, which a
    scanner writes as NaN, infinity or a repeated origin, are left out, and any other repeated
    point counts once. Check the result's ``reliable`` before you use its pose.

    Args:
        source: Points, shape ``(n, d)``, in any dimension.
        target: Points, shape ``(m, d)``, in the same units.
        max_distance: Points farther apart than this are never paired in the result. By default
            it is 3.5 times the median distance between neighbours where the clouds overlap.
        reflection: Allow the motion to mirror the source.
        starts: Random poses to try, where local descriptors do not apply or leave doubt.
        seed: Of the starts and the samples.
        threads: The most threads to use. The answer does not depend on it.
        time_limit: Seconds after which the search ends with the best pose so far.
        progress: Whether long work shows a bar. By default it does in a terminal.
    """
    source = cloud(source, "source", holes=True)
    target = cloud(target, "target", source.shape[1], holes=True)
    if max_distance is not None and real_number(max_distance, "max_distance") <= 0:
        raise InputError(
            "{option} must be positive, but is {value}.",
            option=Option("max_distance"),
            value=max_distance,
        )
    starts = whole_number(starts, "starts")
    with (
        Run(threads, "cpu", time_limit, progress, description="Aligning", seed=seed) as run,
        serial_blas(),
    ):
        rows, cols = _measured(source, "source"), _measured(target, "target")
        x, y = source.compress(rows, 0), target.compress(cols, 0)
        # The search sees centred clouds of radius about 1, whatever the units and the origin.
        unit = max(radius(x, "source"), radius(y, "target")) or 1.0
        here, there = centre(x), centre(y)
        given = Pose(np.eye(len(here)), (here - there) / unit)
        (pose, tolerance), doubt = find_pose(
            (x - here) / unit, (y - there) / unit, given, reflection, starts, run
        )
        pose = Pose(pose.rotation, there + unit * pose.translation - pose.rotation @ here)
        if doubt is None and run.late():
            doubt = "time ran out before other poses were ruled out"
    limit = float(unit * tolerance if max_distance is None else max_distance)
    pair_up = partial(_matching, pose.apply(x), y, rows, cols, limit, threads, progress)
    return Alignment(*pose, doubt, limit, pair_up, min(len(x), len(y)))


def _measured(points: np.ndarray, name: str) -> np.ndarray:
    """Return which points count: the first of each kind that is not a hole."""
    kept = ~holes_in(points)
    if not kept.any():
        raise InputError(f"{name} has only holes: each point is NaN, infinite or at the origin.")
    kept[kept] = first_copies(points.compress(kept, 0)) == np.arange(kept.sum())
    return kept


def _matching(
    source: np.ndarray,
    target: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    limit: float,
    threads: int | None,
    progress: bool | None,
) -> Matching:
    """Match the points that count, under the row numbers that the caller knows them by."""
    # The others stay in the problem, with no capacity, at the place of a point that counts.
    x, y = source[rows.cumsum() - 1], target[cols.cumsum() - 1]
    return match(
        x,
        y,
        unmatched_cost=limit**2,
        row_capacity=rows.astype(np.int64),
        col_capacity=cols.astype(np.int64),
        threads=threads,
        progress=progress,
    )
