import gzip
import struct
from contextlib import suppress

import numpy as np
import pytest

from matchless.files import text
from matchless.files.meshes import Mesh, read_mesh, write_mesh

# The last vertex is unused and repeats the first: neither may make it vanish.
VERTICES = [[0, 0, 0], [1, 0, 0], [1, 1.5, 0], [0, 1, -2], [0, 0, 0]]
FACES = [[0, 1, 2], [0, 2, 3], [3, 2, 1]]
ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in VERTICES)
PLY_HEADER = (
    "ply\nformat {} 1.0\ncomment made for a test\nelement vertex 5\nproperty uchar red\n"
    "property float x\nproperty float y\nproperty double z\nelement face 2\n"
    "property list uchar int vertex_indices\nproperty short flag\n"
    "element range_grid 1\nproperty list uchar int vertex_indices\nend_header\n"
)


def binary_ply(order, name):
    rows = b"".join(struct.pack(f"{order}Bffd", 9, *vertex) for vertex in VERTICES)
    faces = struct.pack(f"{order}B4ihB3ihB", 4, 0, 1, 2, 3, 7, 3, 3, 2, 1, 7, 0)
    return PLY_HEADER.format(name).encode() + rows + faces


def prefixed(prefix):
    return "".join(f"{prefix} {row}\n" for row in ROWS.splitlines())


FILES = {
    "text.ply": (PLY_HEADER.format("ascii") + prefixed(9) + "4 0 1 2 3 7\n3 3 2 1 7\n0\n").encode(),
    "little.ply": binary_ply("<", "binary_little_endian"),
    "big.ply": binary_ply(">", "binary_big_endian"),
    "a.obj": f"# é\n{prefixed('v')}vn 0 0 1\nf 1//1 2//1 3//1 \\\n4//1\nf -2 -3 -4\n".encode(),
    "a.off": f"# note\nOFF\n5 2 0\n\n{ROWS}4 0 1 2 3\n3 3 2 1 255 0 0\n".encode(),
    "joined.off": f"OFF5 2 0\n{ROWS}4 0 1 2 3\n3 3 2 1\n".encode(),
}
FILES["windows.ply"] = FILES["text.ply"].replace(b"\n", b"\r\n")
FILES["old_mac.ply"] = FILES["text.ply"].replace(b"\n", b"\r")
FILES["wide.ply"] = FILES["text.ply"].replace(b"uchar int", b"uint8 int64")
FILES["bare.off"] = FILES["joined.off"][3:]
FILES["folder.obj"] = b"# saved in C:\\scans\\\n" + FILES["a.obj"].partition(b"\n")[2]
FILES["really_obj.ply"] = FILES["a.obj"]
FILES["a.off.gz"] = gzip.compress(FILES["a.off"])


def triangles(faces):
    """Return the faces whatever their order, and whichever corner each starts at."""
    return sorted(min(face[k:] + face[:k] for k in range(3)) for face in faces)


def read(folder, name, content):
    (folder / name).write_bytes(content)
    return read_mesh(folder / name)


@pytest.mark.parametrize("name", FILES)
def test_every_format_keeps_the_vertex_order(tmp_path, name):
    mesh = read(tmp_path, name, FILES[name])
    assert mesh.vertices.tolist() == VERTICES
    assert triangles(mesh.faces.tolist()) == triangles(FACES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xyz", ROWS),
        ("normals.xyz", ROWS.replace("\n", " 0 0 1\n")),
        ("cloud.txt", "//X Y Z R G B\n5\n" + ROWS.replace("\n", " 9 9 9\n")),
        ("offset.csv", "OFFSET,x,y,z\n" + prefixed(1).replace(" ", ",")),
        ("counted.pts", f"5\n{ROWS}"),
        ("a.csv", "id;X;Y;Z\n" + prefixed("p").replace(" ", ";").replace(".", ",")),
    ],
)
def test_clouds(tmp_path, name, content):
    pytest.importorskip("polars")
    mesh = read(tmp_path, name, content.encode())
    assert mesh.vertices.tolist() == VERTICES
    assert mesh.faces.shape == (0, 3)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".off", ".xyz", ".npy"])
@pytest.mark.parametrize("faces", [FACES, []])
def test_writing_loses_no_digit(tmp_path, suffix, faces):
    if suffix == ".xyz":
        pytest.importorskip("polars")
    mesh = Mesh(np.random.default_rng(0).normal(size=(5, 3)), np.array(faces, int).reshape(-1, 3))
    write_mesh(tmp_path / f"a{suffix}", mesh, mesh.vertices if suffix == ".ply" else None)
    back = read_mesh(tmp_path / f"a{suffix}")
    assert np.array_equal(back.vertices, mesh.vertices)
    assert back.faces.tolist() == ([] if suffix in (".xyz", ".npy") else faces)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", b"", "empty"),
        ("a.obj", b"x,y\n1,2\n", "not in OBJ format"),
        ("a.ply", FILES["text.ply"][:60], "no end_header"),
        ("a.ply", FILES["little.ply"][:-8], "lacks some of its 2 'face' records"),
        ("a.ply", FILES["text.ply"].replace(b"vertex 5", b"vertex 5" + b"0" * 30), "cut short"),
        ("a.ply", FILES["big.ply"].replace(b"double", b"quad"), "line 8"),
        ("a.ply", FILES["text.ply"].replace(b"1.5", b"nan"), "vertex 2 is in a face, but is NaN"),
        ("a.off", FILES["joined.off"][:-8], "promises 5 vertices and 2 faces"),
        ("a.off", FILES["joined.off"][:-3], "cut short|damaged"),
        ("a.xyz", ROWS[:-3].encode(), "line 5, column 3: no value"),
        ("a.obj", b"v 0 0 0\nv 1 2", "line 2"),
        ("a.obj", FILES["a.obj"][:-4], "fewer than three corners"),
        ("a.obj", FILES["a.obj"] + b"f 1 2 6\n", "not among its 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, name, content)


def test_strips_holes_and_stl(tmp_path):
    header = PLY_HEADER.format("ascii").partition("element face")[0]
    strips = "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
    body = prefixed(9).replace("9 0 0 0", "9 nan nan nan", 1) + "8 1 2 3 4 -1 4 3 1\n"
    mesh = read(tmp_path, "a.ply", (header + strips + body).encode())
    assert mesh.faces.tolist() == [[1, 2, 3], [3, 2, 4], [4, 3, 1]]
    assert np.isnan(mesh.vertices[0]).all()

    corners = np.array(VERTICES)[FACES]
    binary = b"".join(struct.pack("<12fH", 0, 0, 1, *face.ravel(), 0) for face in corners)
    facet = "facet normal 0 0 1\nouter loop\n" + "vertex %s %s %s\n" * 3 + "endloop\nendfacet\n"
    text = "".join(facet % tuple(face.ravel()) for face in corners)
    for content in struct.pack("<80sI", b"solid", 3) + binary, f"solid\n{text}endsolid\n".encode():
        mesh = read(tmp_path, "a.stl", content)
        assert (mesh.vertices.tolist(), mesh.faces.tolist()) == (VERTICES[:4], FACES)
        with pytest.raises(ValueError, match=r"a\.stl"):
            read(tmp_path, "a.stl", content[:-40])


def test_an_oversized_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 20)
    with pytest.raises(ValueError, match="limit"):
        read(tmp_path, "a.off", FILES["a.off"])


@pytest.mark.parametrize("name", ["text.ply", "little.ply", "a.obj", "a.off"])
def test_damage_never_crashes(tmp_path, name):
    random, whole = np.random.default_rng(0), 0
    for trial in range(300):
        content = np.frombuffer(FILES[name], np.uint8).copy()
        content[random.integers(len(content), size=2)] = random.choice(list(b"0139-.e \n/x\xff"), 2)
        with suppress(ValueError):
            mesh = read(tmp_path, name, content.tobytes()[: None if trial % 3 else trial + 30])
            assert np.isfinite(mesh.vertices[mesh.faces]).all()
            whole += 1
    assert 0 < whole < 300
