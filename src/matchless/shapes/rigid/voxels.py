"""Thinning clouds to one point for each cell of a grid, which also averages out noise."""

import numpy as np

from matchless.shapes.clouds import dots

_SAMPLES = 1100  # On the smaller cloud. A 40% overlap then still holds hundreds of descriptors.
_MOST_SAMPLES = 8000  # On the larger cloud, where it is far larger. Descriptors take n² time.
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


def thinned_alike(clouds: list[np.ndarray]) -> tuple[list[np.ndarray], float]:
    """Thin centred 3D clouds with one voxel size that suits both, and return that size too."""
    wanted = np.array([min(_SAMPLES, len(points) / _POINTS_IN_A_VOXEL) for points in clouds])
    # A sphere of the typical radius has an area of 4 pi r², to be shared among the samples.
    voxel = min(np.median(dots(points, points)) ** 0.5 for points in clouds)
    voxel *= np.sqrt(4 * np.pi / wanted.min())
    for attempt in range(1, _SIZING_ROUNDS + 1):
        samples = [thinned(points, voxel) for points in clouds]
        counts, sizes = (np.array([len(points) for points in both]) for both in (samples, clouds))
        excess = max(
            counts.min() / _SAMPLES,
            counts.max() / _MOST_SAMPLES,
            (_POINTS_IN_A_VOXEL * counts / sizes).max(),
        )
        if 0.8 < excess < 1.2 or attempt == _SIZING_ROUNDS:
            break
        voxel *= np.sqrt(excess)  # On a surface the count falls with the square of the size.
    return [points[:: 1 + len(points) // (2 * _MOST_SAMPLES)] for points in samples], voxel
