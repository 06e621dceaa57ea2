"""Meshes and point clouds: PLY, OBJ, OFF, XYZ and tables. Vertices keep their order and number."""

import io
import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from matchless.files.arrays import ArrayTable, read_array_or_bytes
from matchless.files.atomic import atomic_path
from matchless.files.ply import format_ply, parse_ply
from matchless.files.tables import parse_table
from matchless.files.text import decode, split_member
from matchless.runtime.checks import finite_array

_WRITABLE = (".ply", ".obj", ".off", ".xyz", ".npy")
_SCANS = {".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc"}  # Normals or colours may follow x, y and z.
_OFF = re.compile(r"(?:\s|#.*+)*+(?:ST)?C?N?OFF")
_OBJ = re.compile(r"^[ \t]*v[ \t]+[-+.\d]", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Mesh:
    """``vertices`` of shape ``(n, d)``, and triangles ``faces`` ``(f, 3)``: none for a cloud."""

    vertices: np.ndarray
    faces: np.ndarray


def read_mesh(path: str | PathLike[str]) -> Mesh:
    """Read a mesh or a cloud, whichever the file holds. Polygons are cut into triangles.

    A table or NumPy array has a point in each row. Its coordinates are the columns named x, y
    and z, the first three in an ``.xyz`` or ``.pts`` file, and otherwise all of them.
    """
    found = read_array_or_bytes(path)
    polygons: Any = []
    if not isinstance(found, bytes):
        source = ArrayTable(path, found)
        vertices = source.numbers(range(source.values.shape[1]))
    elif re.match(rb"(\xef\xbb\xbf)?\s*ply\s", found):
        vertices, polygons = parse_ply(found, path)
    elif found.startswith((b"PAR1", b"PK\x03\x04")):
        vertices = _parse_points(found, path)
    elif _OFF.match(text := decode(found, path)):
        vertices, polygons = _parse_off(text, path)
    elif _OBJ.search(text):
        vertices, polygons = _parse_obj(text, path)
    elif kinds := {".ply", ".obj", ".off"} & {
        suffix.lower() for suffix in Path(path).suffixes[-2:]
    }:
        raise ValueError(f"{path} is empty, or is not in {kinds.pop()[1:].upper()} format.")
    else:
        vertices = _parse_points(found, path)
    if len(vertices) == 0:
        raise ValueError(f"{path} has no vertices.")
    vertices = np.array(finite_array(vertices, f"{path}: vertex"), dtype=np.float64, order="C")
    return Mesh(vertices, _triangles(polygons, len(vertices), path))


def _parse_points(data: bytes, path: str | PathLike[str]) -> np.ndarray:
    table = parse_table(data, path, sheet=split_member(path)[1])
    if "x" in table and "y" in table:
        return table.numbers([axis for axis in "xyz" if axis in table])
    is_scan = _SCANS & {suffix.lower() for suffix in Path(path).suffixes}
    return table.numbers(range(len(table.names))[: 3 if is_scan else None])


def _lines(text: str) -> list[tuple[int, list[str]]]:
    """Return the number and the words of each line that has any, comments apart."""
    lines = enumerate((line.partition("#")[0].split() for line in text.split("\n")), 1)
    return [(number, words) for number, words in lines if words]


def _point(words: list[str]) -> tuple[float, ...]:
    x, y, z = map(float, words[:3])
    return x, y, z


def _unreadable(path: str | PathLike[str], number: int, words: list[str]) -> ValueError:
    return ValueError(f"{path}, line {number}: {' '.join(words)[:60]!r} is cut short or damaged.")


def _parse_obj(text: str, path: str | PathLike[str]) -> tuple[Any, Any]:
    vertices, polygons = [], []
    for number, words in _lines(text.replace("\\\n", " ")):
        try:
            if words[0] == "v":
                vertices.append(_point(words[1:]))
            elif words[0] == "f":
                corners = (int(word.partition("/")[0]) for word in words[1:])
                polygons.append([i + len(vertices) if i < 0 else i - 1 for i in corners])
        except ValueError:
            raise _unreadable(path, number, words) from None
    return vertices, polygons


def _parse_off(text: str, path: str | PathLike[str]) -> tuple[Any, Any]:
    # The counts may share the first line, even with no space before them.
    lines = _lines(re.sub(r"^[ \t]*\w*?OFF", "", text, count=1, flags=re.MULTILINE)) or [(1, [])]
    number, words = lines[0]
    vertices, polygons = [], []
    try:
        points, faces = map(int, words[:2])
        for index, (number, words) in enumerate(lines[1 : 1 + points + faces]):  # noqa: B007
            if index < points:
                vertices.append(_point(words))
            else:
                polygons.append([int(words[1 + corner]) for corner in range(int(words[0]))])
    except (ValueError, IndexError):
        raise _unreadable(path, number, words) from None
    if (len(vertices), len(polygons)) != (points, faces):
        raise ValueError(
            f"{path} is cut short: it promises {points:,} vertices and {faces:,} faces, "
            f"but has {len(vertices):,} and {len(polygons):,}."
        )
    return vertices, polygons


def _triangles(polygons: Any, count: int, path: str | PathLike[str]) -> np.ndarray:
    """Cut each polygon into a fan about its first corner."""
    is_table = isinstance(polygons, np.ndarray)
    if (is_table and polygons.ndim != 2) or min(map(len, polygons), default=3) < 3:
        raise ValueError(f"{path} is cut short or damaged: a face has fewer than three corners.")
    if not (is_table and polygons.shape[1] == 3):
        polygons = [(p[0], p[k], p[k + 1]) for p in polygons for k in range(1, len(p) - 1)]
    corners = np.array(polygons).reshape(-1, 3)
    if not ((corners >= 0) & (corners < count)).all() or (corners % 1).any():
        raise ValueError(f"{path}: a face names a vertex that is not among its {count:,}.")
    return corners.astype(np.int64)


def check_mesh_format(path: str | PathLike[str], dimensions: int) -> None:
    """Refuse a name that ``write_mesh`` cannot serve."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITABLE:
        raise ValueError(f"cannot write {path}: name it {', '.join(_WRITABLE[:-1])} or .npy.")
    if dimensions != 3 and suffix != ".npy":
        raise ValueError(f"cannot write {path}: points of {dimensions} coordinates need .npy.")


def write_mesh(path: str | PathLike[str], mesh: Mesh, colors: np.ndarray | None = None) -> None:
    """Write atomically, in the format that the suffix names.

    Only PLY holds ``colors``: red, green and blue from 0 to 1 for each vertex. XYZ and NumPy files
    hold no faces.
    """
    check_mesh_format(path, mesh.vertices.shape[1])
    suffix, content = Path(path).suffix.lower(), io.BytesIO()
    if colors is not None and suffix != ".ply":
        raise ValueError(f"cannot write {path}: only .ply holds colours.")
    if suffix == ".ply":
        content.write(format_ply(mesh.vertices, mesh.faces, colors))
    elif suffix == ".npy":
        np.save(content, mesh.vertices)
    elif suffix == ".obj":
        np.savetxt(content, mesh.vertices, "v %s %s %s")
        np.savetxt(content, mesh.faces + 1, "f %d %d %d")
    elif suffix == ".off":
        content.write(f"OFF\n{len(mesh.vertices)} {len(mesh.faces)} 0\n".encode())
        np.savetxt(content, mesh.vertices, "%s %s %s")
        np.savetxt(content, mesh.faces, "3 %d %d %d")
    else:
        np.savetxt(content, mesh.vertices, "%s %s %s")
    with atomic_path(path) as draft:
        draft.write_bytes(content.getvalue())
