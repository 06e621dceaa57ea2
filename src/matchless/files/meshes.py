"""Meshes and point clouds: PLY, OBJ, OFF, STL, XYZ and tables. Vertices keep their order."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from matchless.files.arrays import array_table, read_array_or_bytes
from matchless.files.atomic import atomic_path
from matchless.files.ply import format_ply, parse_ply
from matchless.files.tables import parse_table
from matchless.files.text import decoded, reading
from matchless.frames import Table
from matchless.runtime.errors import InputError
from matchless.runtime.threads import spans
from matchless.runtime.types import FilePath

_WRITABLE = (".ply", ".obj", ".off", ".xyz", ".npy")
_SCANS = {".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc"}  # Normals or colours may follow x, y and z.
_OFF = re.compile(r"(?:\s|#.*+)*+(?:ST)?C?N?OFF(?![^\W\d])")
_COUNTS = re.compile(r"(?:\s|#.*+)*+\d+ +\d+")  # An OFF file may start with these.
_OBJ = re.compile(r"^[ \t]*v[ \t]+[-+.\d]", re.MULTILINE)

_Polygons = tuple[Any, Any]  # All corners in a row, and how many belong to each polygon.


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh, or a cloud of points.

    Attributes:
        vertices: The points, ``(n, d)``.
        faces: The triangles, ``(f, 3)``, as rows of ``vertices``. A cloud has none.
    """

    vertices: np.ndarray
    faces: np.ndarray


def read_mesh(path: FilePath) -> Mesh:
    """Read a mesh or a cloud, whichever the file holds. Polygons are cut into triangles.

    A table or NumPy array has a point in each row. Its coordinates are the columns named x, y
    and z, the first three in an ``.xyz`` or ``.pts`` file, and otherwise all of them. A hole in a
    scan is a vertex of NaN. STL numbers no vertices, so its equal corners become one.

    Args:
        path: A PLY, OBJ, OFF, STL or XYZ file, a table or a NumPy array.
    """
    found = read_array_or_bytes(path)
    suffixes = {suffix.lower() for suffix in Path(path).suffixes[-2:]}
    polygons: _Polygons = [], []
    if not isinstance(found, bytes):
        vertices = _points(array_table(path, found), None)
    elif re.match(rb"(\xef\xbb\xbf)?\s*ply\s", found):
        vertices, faces = parse_ply(found, path)
        polygons = _flatten(faces)
    elif _is_stl(found):
        vertices, polygons = _parse_stl(found, path)
    elif found.startswith((b"PAR1", b"PK\x03\x04")):
        vertices = _parse_points(found, path)
    elif _OFF.match(text := decoded(found, path)[0]) or (
        ".off" in suffixes and _COUNTS.match(text)
    ):
        vertices, polygons = _parse_off(text, path)
    elif _OBJ.search(text):
        vertices, polygons = _parse_obj(text, path)
    elif kinds := {".ply", ".obj", ".off", ".stl"} & suffixes:
        raise InputError(f"{path} is empty, or is not in {kinds.pop()[1:].upper()} format.")
    else:
        vertices = _parse_points(found, path)
    if len(vertices) == 0:
        raise InputError(f"{path} has no vertices.")
    mesh = Mesh(
        np.array(vertices, np.float64, order="C"), _triangles(polygons, len(vertices), path)
    )
    if len(bad := mesh.faces[~np.isfinite(mesh.vertices).all(axis=1)[mesh.faces]]):
        raise InputError(f"{path}: vertex {bad[0]} is in a face, but is NaN or infinite.")
    return mesh


def _points(table: Table, count: int | None) -> np.ndarray:
    """Return the columns x, y and z, or else the first ``count``, with NaN for holes."""
    names: Sequence[str | int] = range(table.width)[:count]
    if "x" in table and "y" in table:
        names = [axis for axis in "xyz" if axis in table]
    points = np.stack([table[name].numbers(allow_infinite=True) for name in names], axis=1)
    for column in (table[name] for name in names if table[name].is_from_file):
        for row in np.flatnonzero(column.missing).tolist():
            if "nan" not in column.cell(row).lower():  # That is what scanners write for a hole.
                raise InputError(f"{column.gap(row)}.")
    return points


def _parse_points(data: bytes, path: FilePath) -> np.ndarray:
    # CloudCompare may put the number of points below its header.
    table = parse_table(re.sub(rb"\A(//.*\n)\d+\r?\n", rb"\1\n", data), path)
    is_scan = _SCANS & {suffix.lower() for suffix in Path(path).suffixes}
    return _points(table, 3 if is_scan else None)


def _is_stl(data: bytes) -> bool:
    is_binary = len(data) == 84 + 50 * int.from_bytes(data[80:84], "little")
    return is_binary or re.match(rb"(?i)\s*solid\b.*\s+facet\s", data) is not None


def _parse_stl(data: bytes, path: FilePath) -> tuple[Any, _Polygons]:
    from trimesh.exchange.stl import load_stl

    with reading(path, "an STL file"):
        loaded = load_stl(io.BytesIO(data))
        solids = loaded.get("geometry", {"": loaded}).values()
        corners = np.concatenate([solid["vertices"][solid["faces"].ravel()] for solid in solids])
    _, first, inverse = np.unique(corners, axis=0, return_index=True, return_inverse=True)
    kept = np.sort(first)
    return corners[kept], _flatten(np.searchsorted(kept, first[inverse]).reshape(-1, 3))


def _parse_off(text: str, path: FilePath) -> tuple[Any, _Polygons]:
    from trimesh.exchange.off import load_off

    body = re.sub(r"\A\s*[A-Z]*OFF", "", re.sub("#.*", "", text))
    with reading(path, "an OFF file"):
        loaded = load_off(io.StringIO(f"OFF\n{body}"))
        counts, *rows = body.strip().split("\n")
        points, faces = map(int, counts.split()[:2])
        last = rows[-1].split()
    # The library passes over faces that are missing or cut short.
    if sum(map(bool, map(str.strip, rows))) < points + faces or (
        faces and len(last) <= float(last[0])
    ):
        raise InputError(
            f"{path} is cut short: it promises {points:,} vertices and {faces:,} faces."
        )
    return loaded["vertices"], _flatten(np.reshape(loaded["faces"], (-1, 3)))


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the words of each line that has any, comments apart."""
    # Comments go first, since one that ends in a backslash does not go on in the next line.
    lines = re.sub(r"#.*|/[^\s\\]*", "", text).replace("\\\n", " ").split("\n")
    return filter(itemgetter(1), enumerate(map(str.split, lines), 1))


def _unreadable(path: FilePath, number: int, words: list[str]) -> InputError:
    return InputError(f"{path}, line {number}: {' '.join(words)[:60]!r} is cut short or damaged.")


# Flat lists are filled, since a list for each line would keep the garbage collector busy.
def _parse_obj(text: str, path: FilePath) -> tuple[Any, _Polygons]:
    coordinates: list[float] = []
    corners: list[int] = []
    sizes, known = [], []
    for number, words in _lines(text):
        try:
            if words[0] == "v":
                coordinates += float(words[1]), float(words[2]), float(words[3])
            elif words[0] == "f":
                corners += map(int, words[1:])
                sizes.append(len(words) - 1)
                known.append(len(coordinates))
        except (ValueError, IndexError):
            raise _unreadable(path, number, words) from None
    # Corners count from 1, or backwards from the latest vertex.
    given = np.array(corners)
    counted = np.where(given < 0, given + np.repeat(known, sizes) // 3, given - 1)
    return np.reshape(coordinates, (-1, 3)), (counted, sizes)


def _flatten(polygons: np.ndarray | list) -> _Polygons:
    if isinstance(polygons, np.ndarray):
        return polygons.ravel(), np.full(len(polygons), polygons[:1].size)
    return np.concatenate(polygons or [[]]), list(map(len, polygons))


def _triangles(polygons: _Polygons, count: int, path: FilePath) -> np.ndarray:
    """Cut each polygon into a fan about its first corner."""
    corners, sizes = np.asarray(polygons[0]), np.asarray(polygons[1], np.int64)
    if (sizes < 3).any():
        raise InputError(f"{path} is cut short or damaged: a face has fewer than three corners.")
    if not ((corners >= 0) & (corners < count)).all() or (corners % 1).any():
        raise InputError(f"{path}: a face names a vertex that is not among its {count:,}.")
    polygon = np.repeat(np.arange(len(sizes)), sizes - 2)
    first, second = (sizes.cumsum() - sizes)[polygon], np.arange(len(polygon)) + 2 * polygon + 1
    return np.column_stack([corners[first], corners[second], corners[second + 1]]).astype(np.int64)


def check_mesh_format(path: FilePath, dimensions: int) -> None:
    """Refuse a name that ``write_mesh`` cannot serve."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITABLE:
        raise InputError(f"cannot write {path}: name it {', '.join(_WRITABLE[:-1])} or .npy.")
    if dimensions != 3 and suffix != ".npy":
        raise InputError(f"cannot write {path}: points of {dimensions} coordinates need .npy.")


def _write_rows(file: io.BytesIO, rows: np.ndarray, form: str) -> None:
    for span in spans(len(rows), 1 << 14):
        block = rows[span]
        file.write((f"{form}\n" * len(block) % tuple(block.ravel().tolist())).encode())


def write_mesh(path: FilePath, mesh: Mesh, colors: np.ndarray | None = None) -> None:
    """Write a mesh or a cloud atomically, in the format that the suffix names.

    Args:
        path: The file to write. XYZ and NumPy files hold no faces.
        mesh: The vertices and the faces.
        colors: Red, green and blue from 0 to 1 for each vertex. Only PLY holds them.
    """
    check_mesh_format(path, mesh.vertices.shape[1])
    suffix, content = Path(path).suffix.lower(), io.BytesIO()
    if colors is not None and suffix != ".ply":
        raise InputError(f"cannot write {path}: only .ply holds colours.")
    if suffix == ".ply":
        content.write(format_ply(mesh.vertices, mesh.faces, colors))
    elif suffix == ".npy":
        np.save(content, mesh.vertices)
    elif suffix == ".obj":
        _write_rows(content, mesh.vertices, "v %s %s %s")
        _write_rows(content, mesh.faces + 1, "f %d %d %d")
    elif suffix == ".off":
        content.write(f"OFF\n{len(mesh.vertices)} {len(mesh.faces)} 0\n".encode())
        _write_rows(content, mesh.vertices, "%s %s %s")
        _write_rows(content, mesh.faces, "3 %d %d %d")
    else:
        _write_rows(content, mesh.vertices, "%s %s %s")
    with atomic_path(path) as draft:
        draft.write_bytes(content.getvalue())
