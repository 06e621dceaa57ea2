"""Rigid motions: the best one for known pairs, and guesses where no pairs are known."""

import itertools
from typing import NamedTuple

import numpy as np

from matchless.runtime.errors import InputError
from matchless.runtime.types import Array
from matchless.shapes.clouds import cloud, distinct_rows

_PROBES = 20  # This many points show how far apart two poses are.
_DOUBTFUL_AXES = 4  # Each doubles the number of guesses. In three dimensions all axes are tried.


class Pose(NamedTuple):
    """The motion ``points @ rotation.T + translation``."""

    rotation: np.ndarray
    translation: np.ndarray

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Return the moved points."""
        return points @ self.rotation.T + self.translation

    def inverse(self) -> "Pose":
        """Return the motion that undoes this one."""
        return Pose(self.rotation.T, -self.translation @ self.rotation)


def procrustes(source: Array, target: Array, *, reflection: bool = False) -> Pose:
    """Return the rotation and translation that bring each row of ``source`` nearest its partner.

    Args:
        source: Points, shape ``(n, d)``.
        target: Their partners, row for row.
        reflection: Allow the motion to mirror the source.

    >>> rotation, translation = procrustes([[0, 0], [1, 0]], [[5, 5], [5, 6]])
    >>> rotation.round().astype(int).tolist(), translation.round().tolist()
    ([[0, -1], [1, 0]], [5.0, 5.0])
    """
    source, target = cloud(source, "source"), cloud(target, "target")
    if source.shape != target.shape:
        raise InputError(f"source has shape {source.shape}, but target has shape {target.shape}.")
    here, there = source.mean(0), target.mean(0)
    rotation = nearest_rotations((target - there).T @ (source - here), reflection)
    return Pose(rotation, there - rotation @ here)


def nearest_rotations(matrices: np.ndarray, reflection: bool) -> np.ndarray:
    """Return the rotation nearest each of the ``(..., d, d)`` matrices."""
    left, _, right = np.linalg.svd(matrices)
    if not reflection:
        left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def distinct(poses: list[Pose], points: np.ndarray, distance: float, most: int) -> list[int]:
    """Return up to ``most`` poses, by index, each at least ``distance`` from the earlier ones.

    The distance between two poses is the root mean square over a few of the ``points``.
    """
    points = points[:: 1 + len(points) // _PROBES]
    moved = np.array([pose.apply(points).ravel() for pose in poses])
    return distinct_rows(moved, distance**2 / points.shape[1], most)


def moment_poses(source: np.ndarray, target: np.ndarray, reflection: bool) -> list[Pose]:
    """Return motions that line up the principal axes of two centred clouds, likeliest first.

    Each axis is pointed the way that its cloud is skewed. The least skewed are tried both ways.
    """
    axes = [np.linalg.eigh(points.T @ points)[1] for points in (source, target)]
    agreement = np.ones(source.shape[1])
    for points, basis in zip((source, target), axes, strict=True):
        along = points @ basis
        agreement *= (along * along * along).mean(0) / (along.var(0) ** 1.5 + 1e-12)
    doubtful = np.argsort(np.abs(agreement))[:_DOUBTFUL_AXES][::-1]
    poses = []
    for flips in itertools.product((1, -1), repeat=len(doubtful)):
        signs = np.where(agreement < 0, -1, 1)
        signs[doubtful] *= flips
        rotation = axes[1] * signs @ axes[0].T
        if reflection or np.linalg.det(rotation) > 0:
            poses.append(Pose(rotation, np.zeros(len(rotation))))
    return poses


def random_poses(
    count: int, dimensions: int, slack: float, reflection: bool, random: np.random.Generator
) -> list[Pose]:
    """Return uniformly random rotations, with translations of length about ``slack``."""
    rotations, triangles = np.linalg.qr(random.standard_normal((count, dimensions, dimensions)))
    rotations *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
    if not reflection:
        rotations[:, 0] *= np.sign(np.linalg.det(rotations))[:, None]
    shifts = random.standard_normal((count, dimensions)) * slack / dimensions**0.5
    return list(map(Pose, rotations, shifts))
