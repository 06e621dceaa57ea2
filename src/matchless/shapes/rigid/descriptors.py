"""Local descriptors, which stay the same when a cloud is moved or mirrored."""

import numpy as np
from scipy.spatial import KDTree

from matchless.costs.retrieval import top_k
from matchless.runtime.kernel import kernel
from matchless.shapes.clouds import dots, matched_candidates, search_tree
from matchless.shapes.neighbours import BoxTree

_RADIUS = 6.0  # In voxels. A wider descriptor is more telling, but more often cut by an edge.
_SHELLS, _BINS = 3, 6
_GENTLE_SLOPE = 0.3  # Half of the bins go to sines below this, where smooth surfaces differ.
_NEIGHBOURS = 6  # With more, it is seldom that all of a point's are in both clouds.
_CANDIDATES = 8  # A right partner is seldom farther down a descriptor's list of nearest ones.
# A pair may cost this many times the median cost of a nearest one. That keeps the right pairs, and
# spares the solver the long search for partners that do not exist.
_COSTLIEST_PAIR = 2.0
_PLANE_WITNESSES = 200  # This many points show what share of a cloud lies on a plane.
_PARALLEL_COSINE = 0.95  # Normals on one plane agree within 18°, even on a noisy scan.
_SMALL_PLANE = 0.01  # Planes with less than this share of a cloud count by their size.


def matched_descriptors(
    ours: np.ndarray, theirs: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Match descriptors one to one, each among its nearest few. There is at least one pair."""
    # The nearest y to x has the greatest x·y − y·y / 2.
    queries = np.column_stack([ours, np.ones_like(ours[:, 0])])
    items = np.column_stack([theirs, dots(theirs, theirs) / -2])
    cols, scores = top_k(queries, items, _CANDIDATES, device="cpu", threads=threads)
    costs = np.maximum(dots(ours, ours)[:, None] - 2 * scores, 0)
    limit = _COSTLIEST_PAIR * np.median(costs[:, 0]) + 1e-3  # A copy's descriptors cost nothing.
    return matched_candidates(costs, cols, limit)


def rarities(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return how much each point says about a pose, for a cloud that is measured in voxels.

    Any wall fits any other, however large they are. So the points of one plane share one weight.
    """
    step = 1 + len(points) // _PLANE_WITNESSES
    heights = normals @ points[::step].T - dots(normals, points)[:, None]
    parallel = abs(normals @ normals[::step].T) > _PARALLEL_COSINE
    return 1 / (((abs(heights) < 1) & parallel).mean(1) + _SMALL_PLANE)


def neighbour_distances(tree: KDTree, points: np.ndarray) -> np.ndarray:
    """Describe ``points`` of ``tree`` by the logarithms of the distances to their neighbours.

    That finds the same points in two copies of a cloud, in any dimension.
    """
    return np.log(tree.query(points, _NEIGHBOURS + 1)[0][:, 1:].clip(1e-12, 1e12))


def surface_histograms(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a normal and a descriptor for each point of a cloud that is measured in voxels.

    It is a histogram of point pair features, in the manner of FPFH (Rusu et al., 2009).
    """
    normals = BoxTree(points).tangent_planes(points).normals
    pairs = search_tree(points).query_pairs(_RADIUS, output_type="ndarray")
    counts, heights = np.zeros((len(points), 3, _SHELLS, _BINS)), np.zeros(len(points))
    _count_pair_features(points, normals, pairs, counts, heights)
    # A normal may face either way, which reverses the two signed histograms. The side on which
    # the neighbours lie decides, as it is the same in both clouds.
    counts[heights > 0, :2] = counts[heights > 0, :2, :, ::-1]
    shares = counts / np.maximum(counts.sum(-1, keepdims=True), 1)
    # Square roots turn the Euclidean distance into Hellinger's, which suits histograms.
    return normals, np.sqrt(shares.reshape(len(points), -1), dtype=np.float32)


@kernel
def _count_pair_features(
    points: np.ndarray,
    normals: np.ndarray,
    pairs: np.ndarray,
    counts: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Count, by distance, the slopes of each pair's line at both ends and its normals' twist."""
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        length = slope_i = slope_j = cosine = twist = 0.0
        for a in range(3):
            b, c = (a + 1) % 3, (a + 2) % 3
            offset = points[j, a] - points[i, a]
            length += offset * offset
            slope_i += offset * normals[i, a]
            slope_j += offset * normals[j, a]
            cosine += normals[i, a] * normals[j, a]
            twist += offset * (normals[i, b] * normals[j, c] - normals[i, c] * normals[j, b])
        heights[i] += slope_i
        heights[j] -= slope_j
        length = np.sqrt(length) + 1e-12
        shell = min(int(_SHELLS * length / _RADIUS), _SHELLS - 1)
        side = 1.0 if cosine >= 0 else -1.0  # The far normal is turned to agree with the near one.
        for point, near, far in ((i, slope_i, side * slope_j), (j, -slope_j, -side * slope_i)):
            for feature, sine in enumerate((near / length, far / length, abs(twist) / length)):
                level = (1 + _GENTLE_SLOPE) * sine / (abs(sine) + _GENTLE_SLOPE)
                place = (_BINS - 1) * (level if feature == 2 else (level + 1) / 2)
                below = min(int(place), _BINS - 2)
                above_share = min(max(place - below, 0.0), 1.0)
                counts[point, feature, shell, below] += 1 - above_share
                counts[point, feature, shell, below + 1] += above_share
