"""A mesh or a cloud as a surface: its Laplacian eigenfunctions, and which side is outside."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, SuperLU, eigsh, splu

from matchless.runtime.errors import InputError
from matchless.shapes.clouds import (
    dots,
    farthest_first,
    first_copies,
    radius,
)
from matchless.shapes.neighbours import BoxTree

_LEAST_POINTS = 100
_EIGENFUNCTIONS = 60  # They need only bring the map close enough for the patches to finish it.
_POINTS_FOR_A_FUNCTION = 5  # A coarser surface does not resolve the function's waves.
_SAMPLES = 1000  # As many as the last heat of the search uses.
_OPEN = 0.3  # The mean normal is zero on a closed surface. Beyond this, a surface has no inside.
_MAIN_PIECE = 0.8  # A piece with this share of the area is the shape; the rest are eyes or dust.
_CLOUD_NEIGHBOURS = 16  # Fewer than the library's 30 keep limbs that nearly touch apart.
# An edge leaps between two parts if it rises this steeply out of the surface, and the normals at
# its ends differ by over 60°. It keeps a little of its weight, so that the cloud holds together.
_LEAP_SLOPE, _LEAP_COSINE, _CONTACT_WEIGHT = 0.3, 0.5, 0.003
_NORMAL_VOTE_RANGE = 1e-2  # The share of the area over which votes on a normal's side are pooled.


@dataclass(frozen=True, eq=False)
class Surface:
    """A connected surface of area 1, with ``n`` distinct points and ``k`` eigenfunctions.

    Attributes:
        rows: The caller's row of each point.
        nearest: For each of the caller's rows, the point that stands for it.
        points: Centred, and scaled to that area.
        normals: Of length 1, facing outwards.
        areas: Of each point.
        eigenvalues: Rising, without the zero of the constant function.
        basis: The eigenfunctions, ``(n, k)``, orthonormal under ``areas``.
        samples: Points in farthest-first order, so that any first few are evenly spread.
        gradients: Of the basis at the samples, ``(2, samples, k)``, along two tangents that are
            counterclockwise as seen from outside.
    """

    rows: np.ndarray
    nearest: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    areas: np.ndarray
    eigenvalues: np.ndarray
    basis: np.ndarray
    samples: np.ndarray
    gradients: np.ndarray


def as_surface(vertices: np.ndarray, faces: np.ndarray | None, name: str) -> Surface:
    """Return the surface of a mesh, or of a cloud where ``faces`` is ``None``."""
    vertices = (vertices - vertices.mean(0)) / (radius(vertices, name) or 1)
    rows, faces, stiffness, areas = _main_piece(vertices, faces, name)
    vertices = (vertices - np.average(vertices[rows], 0, areas)) / np.sqrt(areas.sum())
    points, areas = vertices[rows], areas / areas.sum()
    count = min(_EIGENFUNCTIONS, len(points) // _POINTS_FOR_A_FUNCTION)
    normals = _outward_normals(points, faces, stiffness, areas)
    if faces is None:
        stiffness, areas = _without_contacts(stiffness, areas, points, normals)
    eigenvalues, basis = _eigenfunctions(stiffness, areas, count)
    samples = farthest_first(points, _SAMPLES)[0]
    gradients = _gradients(basis, points, normals, stiffness, samples)
    nearest = BoxTree(points).nearest(vertices, 1)[1][:, 0]
    return Surface(rows, nearest, points, normals, areas, eigenvalues, basis, samples, gradients)


def _main_piece(
    vertices: np.ndarray, faces: np.ndarray | None, name: str
) -> tuple[np.ndarray, np.ndarray | None, sparse.csr_array, np.ndarray]:
    """Return the rows, faces, stiffness matrix and areas of the largest connected piece.

    Vertices at one place are joined first, as many files repeat them along seams.
    """
    import robust_laplacian

    copies = first_copies(vertices)
    if faces is not None:
        faces = copies[faces]
        faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    rows = np.unique(copies if faces is None else faces)
    if len(rows) < _LEAST_POINTS:
        raise InputError(
            f"{name} has {len(rows)} distinct points{'' if faces is None else ' in its faces'}, "
            f"but a surface needs at least {_LEAST_POINTS}."
        )
    if np.linalg.matrix_rank(vertices[rows] - vertices[rows[0]], rtol=1e-6) < 2:
        raise InputError(f"{name} is no surface: its points lie on a line.")
    if faces is None:
        matrices = robust_laplacian.point_cloud_laplacian(
            vertices[rows], n_neighbors=_CLOUD_NEIGHBOURS
        )
    else:
        faces = np.searchsorted(rows, faces)
        matrices = robust_laplacian.mesh_laplacian(vertices[rows], faces)
    stiffness, areas = sparse.csr_array(matrices[0]), matrices[1].diagonal()
    pieces = connected_components(stiffness, directed=False)[1]
    shares = np.bincount(pieces, areas) / areas.sum()
    if shares.max() < _MAIN_PIECE:
        if faces is not None:  # Parts of a model often overlap without sharing vertices.
            return _main_piece(vertices, None, name)
        raise InputError(
            f"{name} falls into {len(shares):,} pieces, of which the largest has "
            f"{shares.max():.0%} of the area; match one piece at a time."
        )
    kept = np.flatnonzero(pieces == shares.argmax())
    if faces is not None:
        faces = np.searchsorted(kept, faces[pieces[faces[:, 0]] == shares.argmax()])
    return rows[kept], faces, stiffness[kept][:, kept], areas[kept]


def _without_contacts(
    stiffness: sparse.csr_array, areas: np.ndarray, points: np.ndarray, normals: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Weaken a cloud's edges where one part touches another, as a hand does a hip.

    A single such shortcut changes all the low eigenfunctions. A point loses as much of its area as
    of its edges, since it would otherwise get an eigenfunction of its own.
    """
    edges = sparse.triu(stiffness, 1, "coo")
    row, col = edges.coords
    lines = points[col] - points[row]
    rise = np.maximum(dots(lines, normals[row]), -dots(lines, normals[col]))
    leaps = rise > _LEAP_SLOPE * np.linalg.norm(lines, axis=1)
    leaps &= dots(normals[row], normals[col]) < _LEAP_COSINE
    touching = np.isin(np.arange(len(points)), [row[leaps], col[leaps]])
    edges.data[touching[row] & touching[col]] *= _CONTACT_WEIGHT
    weakened = sparse.csr_array(edges + edges.T)
    degrees = -weakened.sum(1)
    areas = areas * degrees / stiffness.diagonal()
    return weakened + sparse.diags_array(degrees), areas / areas.sum()


def _factorised(matrix: sparse.sparray) -> SuperLU:
    """Factorise a positive definite matrix. Without pivoting, the factors are half as large."""
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})


def _eigenfunctions(
    stiffness: sparse.csr_array, areas: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest eigenpairs after the constant one, by Lanczos on the shifted inverse."""
    solve, root = _factorised(stiffness + sparse.diags_array(areas)).solve, np.sqrt(areas)
    inverse = LinearOperator(stiffness.shape, lambda x: root * solve(root * x), dtype=float)
    start = np.random.default_rng(0).normal(size=len(areas))
    values, vectors = eigsh(inverse, count + 1, v0=start, tol=1e-4)
    return 1 / values[-2::-1] - 1, (vectors[:, -2::-1] / root[:, None]).astype(
        np.float32, order="C"
    )


def _outward_normals(
    points: np.ndarray, faces: np.ndarray | None, stiffness: sparse.csr_array, areas: np.ndarray
) -> np.ndarray:
    """Return unit normals, from the faces if those are all wound the same way."""
    normals = BoxTree(points).tangent_planes(points).normals
    if faces is not None and _wound_alike(faces, len(points)):
        corners, sums = points[faces], np.zeros_like(points)
        crosses = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        np.add.at(sums, faces, crosses[:, None])
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        np.divide(sums, lengths, normals, where=lengths > 0)  # Faces may cancel at a vertex.
        if np.linalg.norm(areas @ normals) > _OPEN:
            return normals
    else:
        # Each point votes for the side that its neighbours curve away from. The votes diffuse
        # between neighbours, and change sign where two normals face opposite ways.
        votes = dots(stiffness @ points, normals)
        signed = stiffness.tocoo(copy=True)
        signed.data *= dots(normals[signed.row], normals[signed.col]) ** 3
        signed.setdiag(0)
        pooling = sparse.diags_array(abs(signed).sum(1) + areas / _NORMAL_VOTE_RANGE)
        normals *= np.where(_factorised(signed + pooling).solve(votes) < 0, -1, 1)[:, None]
    # By the divergence theorem, this sum is three times the volume if the normals face outwards.
    return normals if areas @ dots(points, normals) >= 0 else -normals


def _wound_alike(faces: np.ndarray, count: int) -> bool:
    """Return whether neighbouring faces run along their common edge in opposite directions."""
    edges = faces * count + np.roll(faces, 1, axis=1)
    return len(np.unique(edges)) >= 0.999 * edges.size


def _gradients(
    basis: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    stiffness: sparse.csr_array,
    samples: np.ndarray,
) -> np.ndarray:
    """Return the basis's differences across each sample's neighbours, along its two tangents.

    They are the gradients up to a linear map of positive determinant, which does not change the
    oriented plane that they span. Nothing else of them is used.
    """
    normals, edges = normals[samples], stiffness[samples].tocoo()
    first = np.cross(normals, np.eye(3)[abs(normals).argmin(1)])
    offsets = points[edges.col] - points[samples[edges.row]]
    gradients = []
    for tangents in (first, np.cross(normals, first)):
        weights = dots(offsets, tangents[edges.row])
        along = sparse.csr_array((weights, (edges.row, edges.col)), edges.shape)
        gradients.append(along @ basis - along.sum(1)[:, None] * basis[samples])
    return np.array(gradients, np.float32)
