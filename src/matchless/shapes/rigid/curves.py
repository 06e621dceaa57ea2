"""Poses for curves in the plane, such as outlines or the walls that a laser sees around it.

A short piece of a curve says too little to serve as a descriptor. But one pair of points, with
their normals, fixes a motion of the plane, so there are few enough motions to try them all.

Curves are kept in three dimensions with z = 0, so that they share their ICP with surfaces.
"""

import numpy as np

from matchless.runtime.threads import Workers
from matchless.shapes.clouds import farthest_first
from matchless.shapes.neighbours import BoxTree
from matchless.shapes.rigid.motions import Pose, distinct

_ANCHORS = 20  # Source points to lay on every target point. A 40% overlap holds eight of them.
_PROBES = 60  # Source points by which a motion is scored.
_REACH = 1.5  # In voxels. A probe at this distance from the target scores nothing.
_BEST_OF_AN_ANCHOR = 10  # The right motion is among an anchor's first few, if it has one.
_POSES = 40


def lifted(points: np.ndarray) -> np.ndarray:
    """Return points of the plane as points of space."""
    return np.pad(points, ((0, 0), (0, 1)))


def tangent_poses(
    source: np.ndarray, target: np.ndarray, voxel: float, reflection: bool, workers: Workers
) -> list[Pose]:
    """Return the distinct poses, best first, at which two thinned curves touch and run together."""
    tree, probes = BoxTree(target, curve=True), source[farthest_first(source, _PROBES)[0]]
    # As complex numbers, points turn by multiplication and mirror by conjugation.
    plane = np.array([1, 1j, 0])
    x_normals = BoxTree(source, curve=True).tangent_planes(probes[:_ANCHORS]).normals @ plane
    x, y, y_normals = probes @ plane, target @ plane, tree.tangent_planes(target).normals @ plane
    y, y_normals = np.append(y, y), np.append(y_normals, -y_normals)  # Either side may be outside.

    def best_poses(choice: tuple[int, int]) -> list[tuple[float, Pose]]:
        anchor, side = choice
        ours, normals = (x, x_normals) if side == 1 else (x.conj(), x_normals.conj())
        turns = y_normals / normals[anchor]
        shifts = y - turns * ours[anchor]
        moved = lifted((turns[:, None] * ours + shifts[:, None]).view(float).reshape(-1, 2))
        misfits = np.square(tree.nearest(moved, 1, _REACH * voxel)[0]).reshape(len(y), -1).sum(1)
        best = np.argsort(misfits, kind="stable")[:_BEST_OF_AN_ANCHOR]
        return [(misfits[i], _as_pose(turns[i], shifts[i], side)) for i in best]

    sides = (1, -1) if reflection else (1,)
    choices = [(anchor, side) for anchor in range(len(x_normals)) for side in sides]
    scored = [pair for pairs in workers.map(best_poses, choices) for pair in pairs]
    poses = [pose for _, pose in sorted(scored, key=lambda pair: pair[0])]
    return [poses[index] for index in distinct(poses, source, 2 * voxel, _POSES)]


def _as_pose(turn: complex, shift: complex, side: int) -> Pose:
    rotation = [[turn.real, -side * turn.imag, 0], [turn.imag, side * turn.real, 0], [0, 0, 1]]
    return Pose(np.array(rotation), np.array([shift.real, shift.imag, 0]))
