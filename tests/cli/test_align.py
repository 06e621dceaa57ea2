import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from matchless.files.meshes import Mesh, read_mesh, write_mesh

POINTS = np.random.default_rng(0).exponential(size=(40, 3))
TURN = Rotation.random(rng=0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_mesh("a.obj", Mesh(POINTS, np.array([[0, 1, 2]])))
    np.save("b.npy", TURN.apply(POINTS[::-1]) + 5)
    np.save("flat.npy", POINTS[:, :2])


def test_prints_the_motion_and_writes_the_outputs(command, tmp_path):
    outcome = command("align", "a.obj", "b.npy", "--starts", 2, "-o", "c.ply", "--pairs", "p.csv")
    matrix = np.loadtxt(outcome.out.splitlines())
    np.testing.assert_allclose(matrix[:3], np.column_stack([TURN.as_matrix(), [5] * 3]), atol=1e-9)
    assert matrix[3].tolist() == [0, 0, 0, 1]
    assert "Paired 40 points, 100%" in outcome.err
    np.testing.assert_allclose(read_mesh("c.ply").vertices, TURN.apply(POINTS) + 5)
    assert read_mesh("c.ply").faces.tolist() == [[0, 1, 2]]
    assert (tmp_path / "p.csv").read_text().startswith("left,right,cost\n0,39,")


def test_an_untrusted_pose_ends_with_status_1(command):
    np.save("other.npy", np.random.default_rng(1).exponential(size=(40, 3)))
    outcome = command("align", "a.obj", "other.npy", "--starts", 2)
    assert (outcome.status, len(outcome.out.splitlines())) == (1, 4)
    assert "this pose cannot be trusted" in outcome.err


@pytest.mark.parametrize("hole", [0, np.nan])
def test_holes_are_counted_and_stay_holes(command, hole):
    holes = np.full((3, 3), hole)
    np.save("holes.npy", np.vstack([holes, POINTS]))
    outcome = command("align", "holes.npy", "b.npy", "--starts", 2, "-o", "c.npy")
    assert outcome.status == 0
    assert "Left out holes: 3 in holes.npy and 0 in b.npy" in outcome.err
    np.testing.assert_allclose(np.load("c.npy"), np.vstack([holes, TURN.apply(POINTS) + 5]))


def test_draws_a_picture(command, tmp_path):
    pytest.importorskip("matplotlib")
    assert command("align", "flat.npy", "flat.npy", "--starts", 0, "--plot", "a.png").status == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.obj", "flat.npy"], "target must have 3 coordinates"),
        (["a.obj", "b.npy", "-o", "a.obj"], "also an input"),
        (["a.obj", "b.npy", "-o", "c.stl"], "name it .ply"),
        (["a.obj", "b.npy", "-o", "c.xyz", "--pairs", "c.xyz"], "named twice"),
        (["flat.npy", "flat.npy", "-o", "c.ply"], "need .npy"),
    ],
)
def test_mistakes_get_one_line(command, arguments, message):
    outcome = command("align", *arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err
