"""``match_shapes``: which point of one shape is which point of another, without training."""

import warnings

import numpy as np

from matchless.assignment.api import match
from matchless.runtime.errors import InputError, Option
from matchless.runtime.extras import require
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas
from matchless.runtime.types import Array
from matchless.shapes.clouds import check_room, cloud, search_tree, vertex_indices
from matchless.shapes.spectral.patches import overlaid
from matchless.shapes.spectral.surface import Surface, as_surface
from matchless.shapes.spectral.zoomout import Pairs, best_pairs

# To have a partner of its own, a point goes at most this many times as far as the median point is
# from its nearest. Without a limit, the denser parts of one mesh would push its points far away.
_LONGEST_DETOUR = 3.0
_POOR_FIT = 0.5  # Right maps between poses cost 0.15 to 0.4, and those between species over 0.5.


def match_shapes(
    source: Array,
    target: Array,
    source_faces: Array | None = None,
    target_faces: Array | None = None,
    *,
    initial: Array | None = None,
    bijective: bool = False,
    seed: int | None = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """Return the row of ``target`` that is the same place as each row of ``source``.

    The two are whole surfaces of one kind of thing, such as two people or two poses of an animal.
    They may differ in pose, orientation, size and meshing. Memory grows with the number of points.

    Args:
        source: Points, shape ``(n, 3)``.
        target: Points, shape ``(m, 3)``.
        source_faces: Triangles, shape ``(f, 3)``. Without them, the points are a bare cloud.
        target_faces: Likewise.
        initial: A rough answer to refine, such as ``ShapeNetwork.match`` gives. It takes the place
            of the random starts.
        bijective: Give no two source points the same partner. That suits meshes whose vertices
            correspond one to one. By default, points share one where the source is denser.
        seed: Of the random starts.
        threads: The most threads to use. The answer does not depend on it.
        progress: Whether long work shows a bar. By default it does in a terminal.

    Warns:
        UserWarning: If even the best map distorts the shape badly.
    """
    require("robust_laplacian")
    source, target = cloud(source, "source", 3), cloud(target, "target", 3)
    shapes = [
        (source, _triangles(source_faces, "source_faces", len(source)), "source"),
        (target, _triangles(target_faces, "target_faces", len(target)), "target"),
    ]
    if bijective:
        check_room(len(source), len(target))
    if initial is not None:
        initial = vertex_indices(initial, "initial", len(target))
        if initial.shape != (len(source),):
            raise InputError(
                "{option} must name one target row for each of the {count:,} source points, but "
                "its shape is {shape}.",
                option=Option("initial"),
                count=len(source),
                shape=initial.shape,
            )

    with Run(threads, progress=progress, seed=seed) as run, serial_blas():
        run.stage("Computing eigenfunctions", 0.5)
        x, y = run.map(lambda shape: as_surface(*shape), shapes)
        return match_surfaces(x, y, initial, bijective, run)


def match_surfaces(
    x: Surface, y: Surface, initial: np.ndarray | None, bijective: bool, run: Run
) -> np.ndarray:
    """Return what ``match_shapes`` does, for a source and a target whose bases are computed."""
    run.stage("Searching for a map", 0.7)
    start = None
    if initial is not None:
        start = Pairs(x.samples, y.nearest[initial[x.rows[x.samples]]], 0.0)
    pairs = best_pairs(x, y, start, run)
    if pairs.cost > _POOR_FIT:
        warnings.warn(
            "no map fits these shapes well, so parts may be mismatched. Are both whole, of one "
            "kind, and free of parts that have grown together?",
            stacklevel=3,
        )
    run.stage("Fitting patches", 0.9)
    ours, theirs = overlaid(x, y, pairs, run)
    run.stage("Matching", 1)
    if bijective:
        return match(ours[x.nearest], theirs[y.nearest], threads=run.count, progress=False).cols
    distances, cols = search_tree(theirs).query(ours, workers=run.count)
    limit = (_LONGEST_DETOUR * np.median(distances)) ** 2
    exact = match(ours, theirs, unmatched_cost=limit, threads=run.count, progress=False)
    cols[exact.rows] = exact.cols
    return y.rows[cols[x.nearest]]


def _triangles(faces: Array | None, name: str, vertices: int) -> np.ndarray | None:
    if faces is None or not (indices := vertex_indices(faces, name, vertices)).size:
        return None
    if indices.ndim != 2 or indices.shape[1] != 3:
        raise InputError(f"{name} must be triangles, of shape (f, 3), but is {indices.shape}.")
    return indices
