"""Meshes and point clouds: PLY, OBJ, OFF, XYZ and tables. Vertices keep their order and number."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from matchless.files.arrays import array_table, read_array_or_bytes
from matchless.files.atomic import atomic_path
from matchless.files.ply import format_ply, parse_ply
from matchless.files.tables import parse_table
from matchless.files.text import decoded
from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError
from matchless.runtime.threads import spans
from matchless.runtime.types import FilePath

_WRITABLE = (".ply", ".obj", ".off", ".xyz", ".npy")
_SCANS = {".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc"}  # Normals or colours may follow x, y and z.
_OFF = re.compile(r"(?:\s|#.*+)*+(?:ST)?C?N?OFF")
_OBJ = re.compile(r"^[ \t]*v[ \t]+[-+.\d]", re.MULTILINE)

_Polygons = tuple[Any, Any]  # All corners in a row, and how many belong to each polygon.


@dataclass(frozen=True, eq=False)
class Mesh:
    """``vertices`` of shape ``(n, d)``, and triangles ``faces`` ``(f, 3)``: none for a cloud."""

    vertices: np.ndarray
    faces: np.ndarray


def read_mesh(path: FilePath) -> Mesh:
    """Read a mesh or a cloud, whichever the file holds. Polygons are cut into triangles.

    A table or NumPy array has a point in each row. Its coordinates are the columns named x, y
    and z, the first three in an ``.xyz`` or ``.pts`` file, and otherwise all of them.
    """
    found = read_array_or_bytes(path)
    polygons: _Polygons = [], []
    if not isinstance(found, bytes):
        source = array_table(path, found)
        vertices = source.numbers(range(source.values.shape[1]))
    elif re.match(rb"(\xef\xbb\xbf)?\s*ply\s", found):
        vertices, faces = parse_ply(found, path)
        polygons = _flatten(faces)
    elif found.startswith((b"PAR1", b"PK\x03\x04")):
        vertices = _parse_points(found, path)
    elif _OFF.match(text := decoded(found, path)[0]):
        vertices, polygons = _parse_off(text, path)
    elif _OBJ.search(text):
        vertices, polygons = _parse_obj(text, path)
    elif kinds := {".ply", ".obj", ".off"} & {
        suffix.lower() for suffix in Path(path).suffixes[-2:]
    }:
        raise InputError(f"{path} is empty, or is not in {kinds.pop()[1:].upper()} format.")
    else:
        vertices = _parse_points(found, path)
    if len(vertices) == 0:
        raise InputError(f"{path} has no vertices.")
    vertices = np.array(finite_array(vertices, f"{path}: vertex"), dtype=np.float64, order="C")
    return Mesh(vertices, _triangles(polygons, len(vertices), path))


def _parse_points(data: bytes, path: FilePath) -> np.ndarray:
    table = parse_table(data, path)
    if "x" in table and "y" in table:
        return table.numbers([axis for axis in "xyz" if axis in table])
    is_scan = _SCANS & {suffix.lower() for suffix in Path(path).suffixes}
    return table.numbers(range(len(table.names))[: 3 if is_scan else None])


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the words of each line that has any, comments apart."""
    lines = re.sub("#.*", "", text).split("\n")
    return filter(itemgetter(1), enumerate(map(str.split, lines), 1))


def _unreadable(path: FilePath, number: int, words: list[str]) -> InputError:
    return InputError(f"{path}, line {number}: {' '.join(words)[:60]!r} is cut short or damaged.")


# The parsers fill flat lists: a list for each line would keep the garbage collector busy.
def _parse_obj(text: str, path: FilePath) -> tuple[Any, _Polygons]:
    coordinates: list[float] = []
    corners: list[int] = []
    sizes, known = [], []
    for number, words in _lines(re.sub(r"/\S*", "", text.replace("\\\n", " "))):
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


def _parse_off(text: str, path: FilePath) -> tuple[Any, _Polygons]:
    # The counts may share the first line, even with no space before them.
    lines = _lines(re.sub(r"^[ \t]*\w*?OFF", "", text, count=1, flags=re.MULTILINE))
    number, words = next(lines, (1, []))
    coordinates: list[float] = []
    corners: list[int] = []
    sizes = []
    try:
        points, faces = map(int, words[:2])
        for number, words in islice(lines, points):  # noqa: B007
            coordinates += float(words[0]), float(words[1]), float(words[2])
        for number, words in islice(lines, faces):  # noqa: B007
            if not 0 <= (size := int(words[0])) < len(words):
                raise IndexError
            corners += map(int, words[1 : 1 + size])
            sizes.append(size)
    except (ValueError, IndexError):
        raise _unreadable(path, number, words) from None
    if (len(coordinates) // 3, len(sizes)) != (points, faces):
        raise InputError(
            f"{path} is cut short: it promises {points:,} vertices and {faces:,} faces, "
            f"but has {len(coordinates) // 3:,} and {len(sizes):,}."
        )
    return np.reshape(coordinates, (-1, 3)), (corners, sizes)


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
    """Write atomically, in the format that the suffix names.

    Only PLY holds ``colors``: red, green and blue from 0 to 1 for each vertex. XYZ and NumPy files
    hold no faces.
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
