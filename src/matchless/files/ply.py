"""The Stanford polygon format, as text or in either byte order.

trimesh cannot read a binary file whose lists differ in length, such as Blender's mix of triangles
and quadrilaterals or a range scan's grid, so this format has a reader of its own.
"""

import re

import numpy as np

from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath

_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
    **{
        f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}"
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}

# A property's name, its type, and for a list the type of its length.
_Property = tuple[str, np.dtype, np.dtype | None]
_Element = tuple[str, int, list[_Property]]


def parse_ply(data: bytes, path: FilePath) -> tuple[np.ndarray, np.ndarray | list]:
    """Return the vertices, and the corners of each face."""
    end = re.search(rb"([\r\n])[ \t]*end_header[ \t]*(?:\1|\r\n)", data)
    if end is None:
        raise InputError(f"{path} is cut short: its PLY header has no end_header line.")
    is_text, elements = _header(data[: end.start()].decode("latin-1"), path)
    body = data[end.end() :]
    if is_text:  # Once its numbers are doubles, text reads like any other layout.
        try:
            body = np.array(body.split(), np.float64).tobytes()
        except ValueError as error:
            raise InputError(f"{path} is damaged: {str(error)[:80]}") from None
    found, offset = {}, 0
    for name, count, properties in elements:
        try:
            found[name], offset = _rows(body, offset, count, properties)
        except (ValueError, OverflowError):
            raise InputError(
                f"{path} is cut short or damaged: it lacks some of its {count:,} {name!r} records."
            ) from None
    axes = [found.get("vertex", {}).get(axis) for axis in "xyz"]
    if not all(isinstance(axis, np.ndarray) and axis.ndim == 1 for axis in axes):
        raise InputError(f"{path} has no vertices with x, y and z.")
    faces = found.get("face") or found.get("tristrips", {})
    corners = faces.get("vertex_indices", faces.get("vertex_index", []))
    return np.array(axes).T, _unstripped(corners) if faces and not found.get("face") else corners


def _unstripped(strips: np.ndarray | list) -> np.ndarray:
    """Return the triangles of strips, in which −1 starts anew and every other one is turned."""
    corners = np.concatenate([[-1, -1, -1], *(np.append(strip, -1) for strip in strips)])
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3).copy()
    places = np.arange(len(triangles))
    turned = (places - np.maximum.accumulate(np.where(corners[:-2] < 0, places, 0))) % 2 == 0
    triangles[turned] = triangles[turned][:, [1, 0, 2]]
    has_area = (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
    return triangles[(triangles >= 0).all(axis=1) & has_area]


def _header(text: str, path: FilePath) -> tuple[bool, list[_Element]]:
    elements: list[_Element] = []
    layout = ""

    def kind(name: str) -> np.dtype:
        return np.dtype(_BYTE_ORDERS[layout] + ("f8" if layout == "ascii" else _TYPES[name]))

    for number, line in enumerate(re.split("\r\n?|\n", text)[1:], 2):
        try:
            match line.split():
                case ["format", layout, _]:
                    kind("float")
                case ["element", name, count] if count.isdecimal():
                    elements.append((name, int(count), []))
                case ["property", "list", length, value, name]:
                    elements[-1][2].append((name, kind(value), kind(length)))
                case ["property", value, name]:
                    elements[-1][2].append((name, kind(value), None))
                case ["format" | "element" | "property", *_]:
                    raise LookupError
        except LookupError:
            raise InputError(f"{path}, line {number}: cannot read {line[:60]!r}.") from None
    # What follows the vertices and faces, such as a scanner's grid, need not be read.
    while elements and elements[-1][0] not in ("vertex", "face", "tristrips"):
        elements.pop()
    return layout == "ascii", elements


def _row(body: bytes, offset: int, properties: list[_Property]) -> tuple[list[np.ndarray], int]:
    values = []
    for _, kind, length_kind in properties:
        length = 1
        if length_kind is not None:
            length = int(np.frombuffer(body, length_kind, 1, offset)[0])
            offset += length_kind.itemsize
        if length < 0:
            raise ValueError
        values.append(np.frombuffer(body, kind, length, offset))
        offset += length * kind.itemsize
    return values, offset


def _rows(body: bytes, offset: int, count: int, properties: list[_Property]) -> tuple[dict, int]:
    """Return the values of each property, and where the next element starts."""
    if count == 0 or not properties:
        return {}, offset
    # Lists nearly always have the lengths of the first row's, and then one call reads them all.
    fields, lengths = [], {}
    for (name, kind, length_kind), first in zip(
        properties, _row(body, offset, properties)[0], strict=True
    ):
        if length_kind is not None:
            fields.append((f"{name} length", length_kind, ()))
            lengths[f"{name} length"] = len(first)
        fields.append((name, kind, () if length_kind is None else first.shape))
    record = np.dtype(fields)
    if not lengths or offset + count * record.itemsize <= len(body):
        table = np.frombuffer(body, record, count, offset)
        if all((table[field] == length).all() for field, length in lengths.items()):
            return {name: table[name] for name, _, _ in properties}, offset + table.nbytes
    rows = []
    for _ in range(count):
        values, offset = _row(body, offset, properties)
        rows.append(values)
    return {
        name: np.concatenate(column) if length_kind is None else list(column)
        for (name, _, length_kind), column in zip(properties, zip(*rows, strict=True), strict=True)
    }, offset


def format_ply(vertices: np.ndarray, faces: np.ndarray, colors: np.ndarray | None) -> bytes:
    """Return a binary file of double coordinates, triangles and colours from 0 to 1."""
    columns = [("double", axis, values) for axis, values in zip("xyz", vertices.T, strict=True)]
    if colors is not None:
        channels = zip(("red", "green", "blue"), np.rint(255 * colors.clip(0, 1)).T, strict=True)
        columns += [("uchar", name, values) for name, values in channels]
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"),
        *(f"property {kind} {name}" for kind, name, _ in columns),
        *(f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header\n"),
    ]
    points = np.rec.fromarrays([values.astype(f"<{_TYPES[kind]}") for kind, _, values in columns])
    corners = np.rec.fromarrays([np.full(len(faces), 3, "u1"), *faces.T.astype("<i4")])
    return "\n".join(header).encode() + points.tobytes() + corners.tobytes()
