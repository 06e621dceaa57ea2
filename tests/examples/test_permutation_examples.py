import numpy as np

from examples import facility_layout, kissing_alignment, learned_permutation, shape_network


def test_facility_layout(capsys, tmp_path):
    before, after = facility_layout.main(["--max-steps", "2000", "--plot", f"{tmp_path}/a.png"])
    assert (tmp_path / "a.png").exists()
    assert after < 0.8 * before
    assert capsys.readouterr().out.count(".") == 5  # Four spare rooms, and a full stop.


def test_learned_permutation(tmp_path):
    assert learned_permutation.main(["--plot", f"{tmp_path}/a.png"]) == 30
    assert (tmp_path / "a.png").exists()


def test_kissing_alignment():
    np.testing.assert_allclose(np.linalg.norm(kissing_alignment.spiral(100, 7), axis=1), 1)
    (result,) = kissing_alignment.main(["--sizes", "100", "--forms", "relu", "--max-steps", "600"])
    assert result.recovered == 1
    assert result.error < 5e-4


def test_shape_network(monkeypatch):
    monkeypatch.setattr(shape_network, "CLOUD_POINTS", 60)
    raw, errors = shape_network.main(["--steps", "25", "--width", "8", "--points", "60"])
    assert errors.shape == (1, 4)
    assert 0 < raw[0] < 1
    assert 0 < errors[0, 3] < errors[0, 0] < 1  # The true map beats a barely trained estimate.
