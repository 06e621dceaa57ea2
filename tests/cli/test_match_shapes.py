import numpy as np
import pytest

from benchmarks.shapes.meshes import creature, error
from matchless.files.meshes import Mesh, write_mesh

pytest.importorskip("robust_laplacian")

SOURCE, TARGET = creature(0, 700), creature(1, 600)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_mesh("a.obj", Mesh(SOURCE.vertices, SOURCE.faces))
    np.save("b.npy", TARGET.vertices)


def test_a_mesh_is_matched_to_a_cloud(command, tmp_path):
    pytest.importorskip("matplotlib")
    outcome = command("match-shapes", "a.obj", "b.npy", "--plot", "a.png")
    header, *lines = outcome.out.splitlines()
    left, right = np.loadtxt(lines, int, delimiter=",").T
    assert (outcome.status, header, left.tolist()) == (0, "left,right", list(range(700)))
    assert error(SOURCE, TARGET, right) < 0.03
    assert outcome.err.startswith("Matched 700 points")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--bijective"], "with --bijective"), (["-o", "b.npy"], "also an input")],
)
def test_mistakes_get_one_line(command, flags, message):
    outcome = command("match-shapes", "a.obj", "b.npy", *flags)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err
