"""Rigid motions: the best one for known pairs, and guesses where no pairs are known."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError

_DOUBTFUL_AXES = 4


class Pose(NamedTuple):
    """The motion ``points @ rotation.T + translation``."""

    rotation: np.ndarray
    translation: np.ndarray

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Return the moved points."""
        return points @ self.rotation.T + self.translation


def cloud(points: Any, name: str, dimensions: int | None = None) -> np.ndarray:
    """Return ``points`` as finite float64 rows."""
    points = finite_array(points, name, 2).astype(np.float64, copy=False)
    if points.size == 0:
        raise InputError(f"{name} has no points: its shape is {points.shape}.")
    if dimensions not in (None, points.shape[1]):
        raise InputError(f"{name} must have {dimensions} coordinates, but has {points.shape[1]}.")
    return points


def procrustes(source: Any, target: Any, *, reflection: bool = False) -> Pose:
    """Return the rotation and translation that bring each row of ``source`` nearest its partner.

    >>> rotation, translation = procrustes([[0, 0], [1, 0]], [[5, 5], [5, 6]])
    >>> rotation.round().astype(int).tolist(), translation.round().tolist()
    ([[0, -1], [1, 0]], [5.0, 5.0])
    """
    source, target = cloud(source, "source"), cloud(target, "target")
    if source.shape != target.shape:
        raise InputError(f"source has shape {source.shape}, but target has shape {target.shape}.")
    here, there = source.mean(0), target.mean(0)
    left, _, right = np.linalg.svd((target - there).T @ (source - here))
    if not reflection and np.linalg.det(left @ right) < 0:
        left[:, -1] *= -1
    rotation = left @ right
    return Pose(rotation, there - rotation @ here)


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
