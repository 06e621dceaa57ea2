"""Small, evenly spaced stand-ins for large clouds."""

import numpy as np
from scipy.spatial import KDTree

_POOL = 4000
_NEIGHBOURS = 5
_LONELY = 2.5  # A point whose neighbours are this many times the usual distance away is a stray.


def subset(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Return up to ``count`` of the points, at random."""
    if len(points) <= count:
        return points
    return points[random.choice(len(points), count, replace=False)]


class EvenSamples:
    """Samples of two clouds at one spacing, so that a surface they share is equally dense in both.

    One-to-one matching needs that: a scanner's own density changes with the angle of view.
    """

    def __init__(self, clouds: tuple[np.ndarray, ...], most: int, random: np.random.Generator):
        self._orders = [_farthest_first(subset(points, _POOL, random), most) for points in clouds]

    def take(self, count: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Return up to ``count`` points of each cloud, and their spacing."""
        spacing = max(gaps[:count][-1] for _, gaps in self._orders)
        source, target = (
            points[: min(count, max(count // 3, int((gaps >= spacing).sum())))]
            for points, gaps in self._orders
        )
        return source, target, spacing


def _farthest_first(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return points that each lie farthest from all before them, and those distances."""
    points = np.unique(points, axis=0)
    if len(points) > 10 * _NEIGHBOURS:  # Strays would otherwise be chosen first.
        reach = KDTree(points).query(points, [_NEIGHBOURS + 1])[0][:, 0]
        points = points[reach <= _LONELY * np.median(reach)]
    columns = np.ascontiguousarray(points.T)
    nearest = np.square(columns - columns.mean(1, keepdims=True)).sum(0)
    chosen, gaps = [], []
    for _ in range(min(count, len(points))):
        chosen.append(index := nearest.argmax())
        gaps.append(nearest[index])
        distances = np.square(columns - columns[:, [index]]).sum(0)
        nearest = np.minimum(nearest, distances) if len(chosen) > 1 else distances
    return points[chosen], np.sqrt(gaps)
