"""Pairs of meshes with known maps between them."""

import itertools
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.transform import Rotation

from matchless.files.meshes import read_mesh
from matchless.shapes import geodesic_error

REMESHED = {"faust": "FAUST", "tosca": "TOSCA_Isometric", "tosca-mixed": "TOSCA_nonIsometric"}
SCORED_POINTS = 300


class Shape(NamedTuple):
    """A mesh. ``marks[i]`` is its vertex at place ``i``, which all shapes of its kind share."""

    name: str
    vertices: np.ndarray
    faces: np.ndarray
    marks: np.ndarray


def remeshed(folder: Path, collection: str, name: str) -> Shape:
    """Read a shape of Ren et al. (2018) from their ``Dataset`` folder."""
    folder = folder / REMESHED[collection] / "vtx_5k"
    mesh = read_mesh(folder / f"{name}.off")
    marks = np.loadtxt(folder / f"corres/{name}.vts", dtype=int) - 1
    return Shape(name, mesh.vertices, mesh.faces, marks)


def lion(data: Path, pose: int) -> Shape:
    """Read one of the ten poses of Sumner and Popović's lion."""
    with np.load(data / "meshes/lion_poses.npz") as file:
        vertices = file["vertices"][pose].astype(float)
        return Shape(str(pose), vertices, file["faces"], np.arange(len(vertices)))


def disguised(shape: Shape, random: np.random.Generator) -> Shape:
    """Return the shape turned at random, with its vertices in another order."""
    order = random.permutation(len(shape.vertices))
    new_row = np.argsort(order)
    vertices = Rotation.random(rng=random).apply(shape.vertices[order])
    return Shape(shape.name, vertices, new_row[shape.faces], new_row[shape.marks])


def _on_sphere(count: int) -> np.ndarray:
    heights, angles = np.linspace(-1, 1, count + 2)[1:-1], np.pi * (3 - 5**0.5) * np.arange(count)
    rings = np.sqrt(1 - heights**2)
    return np.column_stack([rings * np.cos(angles), rings * np.sin(angles), heights])


def creature(pose: int, points: int = 4000) -> Shape:
    """Return a body with a head and four stumps, whose left mirrors its right.

    Each pose has a bend and a mesh of its own.
    """
    random = np.random.default_rng(pose)
    rays = Rotation.random(rng=random).apply(_on_sphere(points))
    limbs = np.array([[0, 0.6, 0.8], [0.7, -0.5, 0.5], [0.6, -0.5, -0.62]])
    nearness = np.column_stack([abs(rays[:, 0]), rays[:, 1:]]) @ limbs.T
    body = rays * (1 + np.exp(14 * (nearness - 1)) @ [0.7, 0.9, 1.3])[:, None] * [0.6, 0.5, 1]
    bend = Rotation.from_rotvec(np.outer(body[:, 2], random.normal(0, 0.2, 3)))
    faces = ConvexHull(rays).simplices
    inward = np.linalg.det(rays[faces]) < 0
    faces[inward] = faces[inward, ::-1]
    return Shape(str(pose), bend.apply(body), faces, KDTree(rays).query(_on_sphere(1000))[1])


def pairs(collection: str, chosen: slice, data: Path | None, folder: Path | None):
    """Yield the ``chosen`` pairs of a collection, whose pairs are in a fixed random order."""
    names, load = list(itertools.combinations(range(10), 2)), creature
    if collection in REMESHED:
        listed = (folder / REMESHED[collection] / "test_pairs.txt").read_text().split()
        names, load = np.reshape(listed, (-1, 2)), partial(remeshed, folder, collection)
    elif collection == "lion":
        load = partial(lion, data)
    for index in np.random.default_rng(0).permutation(len(names))[chosen]:
        source, target = map(load, names[index])
        yield disguised(source, np.random.default_rng(index)), target


def scored_marks(shape: Shape) -> np.ndarray:
    """Return the shape's vertices at the places on which maps are scored."""
    return shape.marks[np.random.default_rng(0).permutation(len(shape.marks))[:SCORED_POINTS]]


def error(source: Shape, target: Shape, matches: np.ndarray) -> np.ndarray:
    """Return the mean geodesic error of each map in ``matches``, as a share of the diameter."""
    predicted = np.asarray(matches)[..., scored_marks(source)]
    return geodesic_error(target.vertices, target.faces, predicted, scored_marks(target)).mean(-1)
