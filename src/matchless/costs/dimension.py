"""The number of dimensions that a cloud of points really fills."""

import numpy as np

# The dimension of a cloud is estimated from so many of its points, and so many neighbours of each.
_CLOUD_SAMPLE, _NEIGHBOURS = 256, 6


def intrinsic_dimension(points: np.ndarray) -> float:
    """Estimate it from how the distances to neighbours grow (Levina and Bickel, 2004)."""
    sample = points[:: -(-len(points) // _CLOUD_SAMPLE)].astype(float)
    squares = sum(np.square(axis[:, None] - axis) for axis in sample.T)
    nearest = np.sort(np.where(squares > 0, squares, np.inf))[:, :_NEIGHBOURS]
    logarithms = np.log(nearest[nearest[:, -1] < np.inf]) / 2
    growth = logarithms[:, -1:] - logarithms[:, :-1]
    return float(growth.size / growth.sum()) if growth.any() else 0.0
