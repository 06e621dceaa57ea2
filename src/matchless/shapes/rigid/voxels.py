"""Thinning clouds to one point for each cell of a grid, which also averages out noise."""

import numpy as np

from matchless.shapes.clouds import dots

# The samples on the smaller of two curves or surfaces, by their dimension. A 40% overlap of
# surfaces then still holds hundreds of descriptors.
_SAMPLES = {1: 250, 2: 1100}
_LARGER = 7  # The other cloud gets at most this many times as many, since matching takes n² time.
_POINTS_IN_A_VOXEL = 1.5  # At least, on average. Finer voxels would leave holes between points.
_STRAY_SHARE = 1 / 8  # A voxel with less than this share of the usual count holds only strays.
_SIZING_ROUNDS = 6
_CELLS = 2**20  # Along each half of an axis, so that three coordinates fit in one integer.


def thinned(points: np.ndarray, voxel: float) -> np.ndarray:
    """Return the mean of the points in each voxel, without voxels that hold only strays."""
    cells = np.clip(np.floor(points / voxel), -_CELLS, _CELLS - 1).astype(np.int64)
    keys = (cells[:, 0] * 2 * _CELLS + cells[:, 1]) * 2 * _CELLS + cells[:, 2]
    _, owners, counts = np.unique(keys, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(owners, column) / counts for column in points.T])
    return means[counts >= _STRAY_SHARE * np.median(counts[owners])]


def thinned_alike(clouds: list[np.ndarray], dimension: int) -> tuple[list[np.ndarray], float]:
    """Thin centred curves or surfaces with a voxel size that suits both. Return that size too."""
    least, most = _SAMPLES[dimension], _LARGER * _SAMPLES[dimension]
    wanted = np.array([min(least, len(points) / _POINTS_IN_A_VOXEL) for points in clouds])
    # The samples share a circle of length 2 pi r, or a sphere of area 4 pi r².
    voxel = min(np.median(dots(points, points)) ** 0.5 for points in clouds)
    voxel *= (2 * dimension * np.pi / wanted.min()) ** (1 / dimension)
    for attempt in range(1, _SIZING_ROUNDS + 1):
        samples = [thinned(points, voxel) for points in clouds]
        counts, sizes = (np.array([len(points) for points in both]) for both in (samples, clouds))
        excess = max(
            counts.min() / least,
            counts.max() / most,
            (_POINTS_IN_A_VOXEL * counts / sizes).max(),
        )
        if 0.8 < excess < 1.2 or attempt == _SIZING_ROUNDS:
            break
        voxel *= excess ** (1 / dimension)
    return [points[:: 1 + len(points) // (2 * most)] for points in samples], voxel
