"""Sharpening a map in space: the source is laid on the target in small rigid patches.

Eigenfunctions hardly change around a limb, or over a short distance. Positions and normals do, and
a shape that bends is still nearly rigid in each small part. This is non-rigid ICP, with the lowest
eigenfunctions as further coordinates, so that a hand never snaps to the hip that it rests on.
"""

import numpy as np
from scipy import sparse

from matchless.runtime.run import Run
from matchless.shapes.clouds import dots, search_tree
from matchless.shapes.rigid.motions import nearest_rotations
from matchless.shapes.spectral.surface import Surface
from matchless.shapes.spectral.zoomout import Pairs, weighted

# The first 14 pairs of each collection of `python -m benchmarks shapes` set these numbers.
_PATCHES, _POINTS_FOR_A_PATCH = 500, 8
_BLENDED = 6  # Each point moves with this many patches.
_ROUNDS = 6
_FUNCTIONS = 12
# Beside positions on a surface of area 1: the weight of normals and of eigenfunctions in a match,
# and of eigenfunctions in deciding which patches a point belongs to.
_NORMAL_WEIGHT, _SPECTRAL_WEIGHT, _PATCH_SPECTRAL_WEIGHT = 0.03, 0.03, 0.08
_TURN_BY_NORMALS = 0.5  # How much normals count in a patch's rotation, where positions count 1.


def overlaid(
    source: Surface, target: Surface, pairs: Pairs, run: Run
) -> tuple[np.ndarray, np.ndarray]:
    """Return a vector for each point of both surfaces, such that partners lie close together."""
    ours, theirs = (surface.basis[:, :_FUNCTIONS] for surface in (source, target))
    functional_map = ours[pairs.rows].T @ theirs[pairs.cols] / len(pairs.rows)
    blend = _blend(source, weighted(ours))
    ours, theirs = (_SPECTRAL_WEIGHT * weighted(basis) for basis in (ours @ functional_map, theirs))
    theirs = np.hstack([target.points, _NORMAL_WEIGHT * target.normals, theirs])
    tree, n, m = search_tree(theirs), len(ours), len(theirs)

    def moved(rows: np.ndarray, cols: np.ndarray, weights: np.ndarray) -> np.ndarray:
        partners = sparse.csr_array((weights, (rows, cols)), (n, m))
        points, normals = _fitted(source, target, partners, blend)
        return np.hstack([points, _NORMAL_WEIGHT * normals, ours])

    vectors = moved(pairs.rows, pairs.cols, np.ones(len(pairs.rows)))
    for _ in range(_ROUNDS):
        # Pairs in both directions keep the source from shrinking onto a part of the target.
        cols = tree.query(vectors, workers=run.count)[1]
        rows = search_tree(vectors).query(theirs, workers=run.count)[1]
        rows, cols = np.append(np.arange(n), rows), np.append(cols, np.arange(m))
        vectors = moved(rows, cols, np.append(source.areas, target.areas))
        run.advance(0.3)
    return vectors, theirs


def _blend(surface: Surface, functions: np.ndarray) -> sparse.csr_array:
    """Return each point's share in each patch. A row sums to 1."""
    n = len(surface.points)
    places = np.hstack([surface.points, _PATCH_SPECTRAL_WEIGHT * functions])
    centres = surface.samples[: min(_PATCHES, n // _POINTS_FOR_A_PATCH)]
    distances, patches = search_tree(places[centres]).query(places, _BLENDED + 1)
    shares = (1 - distances[:, :-1] / distances[:, -1:]) ** 2 + 1e-6
    shares /= shares.sum(1, keepdims=True)
    starts = _BLENDED * np.arange(n + 1)
    return sparse.csr_array((shares.ravel(), patches[:, :-1].ravel(), starts), (n, len(centres)))


def _fitted(
    source: Surface, target: Surface, partners: sparse.csr_array, blend: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source's points and normals, with each patch fitted to its weighted partners."""
    x, weights, y = source.points, partners.sum(1), partners @ target.points
    totals = blend.T @ weights

    def mean(sums: np.ndarray) -> np.ndarray:
        """Return each patch's mean, from each point's weighted sum over its partners."""
        return blend.T @ sums.reshape(len(x), -1) / totals[:, None]

    def mean_outer(theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
        return mean(theirs[:, :, None] * ours[:, None]).reshape(-1, 3, 3)

    here, there = mean(weights[:, None] * x), mean(y)
    variances = mean(weights * dots(x, x))[:, 0] - dots(here, here)
    covariances = mean_outer(y, x) - there[:, :, None] * here[:, None]
    turns = mean_outer(partners @ target.normals, source.normals) * variances[:, None, None]
    rotations = nearest_rotations(covariances + _TURN_BY_NORMALS * turns, reflection=False)
    scale = np.vdot(rotations, covariances) / variances.sum()  # Noise inflates a cloud's area.
    shifts = there - scale * dots(rotations, here[:, None])
    blended = (blend @ rotations.reshape(-1, 9)).reshape(-1, 3, 3)
    points = scale * dots(blended, x[:, None]) + blend @ shifts
    return points, dots(blended, source.normals[:, None])
