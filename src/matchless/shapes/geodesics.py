"""How far along the surface a match lands from where it should."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from matchless.runtime.errors import InputError
from matchless.runtime.threads import spans
from matchless.runtime.types import Array
from matchless.shapes.clouds import cloud, vertex_indices

_NEIGHBOURS = 8  # About as many as a vertex of a mesh has, and enough to keep a cloud in one piece.
_BLOCK_ENTRIES = 2**21  # The distances held at once: 16 MB.
_DIAMETER_SEARCHES = 64  # Only on a nearly round shape do the bounds take longer to meet.
_MOST_SEARCHES = 128  # All searches of a block go as far as its longest, so blocks are kept small.
_DETOURS = (2, 8, None)  # How far a search goes, in straight distances, each time that it is tried.


def geodesic_error(
    vertices: Array, faces: Array | None, predicted: Array, truth: Array
) -> np.ndarray:
    """Return each prediction's distance from the truth, as a share of the shape's diameter.

    Distances are shortest paths along edges. Each wrong match costs a search of the mesh around
    it. The diameter is the longest path that up to 64 more searches find.

    Args:
        vertices: The shape matched to, ``(n, d)``.
        faces: Its triangles, ``(f, 3)``. With ``None``, each point is joined to its nearest eight.
        predicted: Vertex indices, shape ``(..., k)``. Several predictions share their searches.
        truth: The right vertices, shape ``(k,)``.

    Example:
        >>> square = [[0, 0], [3, 0], [3, 4], [0, 4]]
        >>> geodesic_error(square, [[0, 1, 2], [0, 2, 3]], [0, 3], truth=[0, 1]).tolist()
        [0.0, 1.0]
    """
    vertices = cloud(vertices, "vertices")
    n = len(vertices)
    predicted, truth = vertex_indices(predicted, "predicted", n), vertex_indices(truth, "truth", n)
    if truth.ndim != 1 or predicted.shape[-1:] != truth.shape:
        raise InputError(f"predicted has shape {predicted.shape}, but truth has {truth.shape}.")
    graph = _edges(vertices, faces)
    pieces = connected_components(graph, directed=False)[1]
    if (pieces[predicted] != pieces[truth]).any():
        raise InputError("the shape is in several pieces, and no path joins some of the matches.")
    guesses = predicted.reshape(-1, len(truth)) if len(truth) else predicted.reshape(1, 0)
    errors = np.where(guesses == truth, 0, np.inf)
    straight = np.linalg.norm(vertices[guesses] - vertices[truth], axis=-1).max(0, initial=0)
    for detour in _DETOURS:
        pending = np.flatnonzero(np.isinf(errors).any(0))
        pending = pending[np.argsort(straight[pending])]
        for span in spans(len(pending), max(1, min(_MOST_SEARCHES, _BLOCK_ENTRIES // n))):
            block = pending[span]
            limit = np.inf if detour is None else detour * straight[block[-1]]
            distances = dijkstra(graph, indices=truth[block], limit=limit)
            errors[:, block] = distances[np.arange(len(block)), guesses[:, block]]
    return errors.reshape(predicted.shape) / (_diameter(graph) or 1)


def _diameter(graph: sparse.csr_array) -> float:
    """Search from whichever vertex could still be the end of a longer path than any so far."""
    longest, bounds = 0.0, np.full(graph.shape[0], np.inf)
    for _ in range(_DIAMETER_SEARCHES):
        distances = dijkstra(graph, indices=bounds.argmax())
        reach = distances[np.isfinite(distances)].max()
        longest, bounds = max(longest, reach), np.minimum(bounds, distances + reach)
        if bounds.max() <= longest:
            break
    return longest


def _edges(vertices: np.ndarray, faces: Array | None) -> sparse.csr_array:
    """Return the length of each edge, both ways."""
    n = len(vertices)
    if faces is None or (starts := vertex_indices(faces, "faces", n)).size == 0:
        ends = KDTree(vertices).query(vertices, range(1, min(_NEIGHBOURS + 1, n) + 1))[1]
        starts = np.indices(ends.shape)[0]
    else:
        ends = np.roll(starts, 1, axis=-1)
    starts, ends = np.divmod(np.unique([starts * n + ends, ends * n + starts]), n)
    lengths = np.linalg.norm(vertices[starts] - vertices[ends], axis=1)
    return sparse.csr_array((lengths, (starts, ends)), (n, n))
