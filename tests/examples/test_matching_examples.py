import pytest

from examples import case_control, tracking


def test_matching_removes_most_of_the_bias():
    effects = case_control.main([])
    assert abs(effects["matched"] - effects["truth"]) < abs(effects["naive"] - effects["truth"]) / 4


def test_tracks_follow_the_walkers():
    assert min(tracking.main([]).values()) > 0.9


def test_pixels_move_closer_to_the_target(tmp_path):
    pytest.importorskip("matplotlib")
    from examples import pixels

    first, second = tmp_path / "first.png", tmp_path / "second.png"
    errors = pixels.main(["--size", "32", "-o", str(first)])
    assert errors["after"] < errors["before"]
    assert pixels.main([str(first), str(first), "--size", "32", "-o", str(second)])["after"] == 0


def test_the_examples_on_real_data(data):
    pytest.importorskip("polars")
    effects = case_control.main([str(data / "assignment" / "tables")])
    assert abs(effects["matched"] - effects["truth"]) < abs(effects["naive"] - effects["truth"]) / 4
    assert sum(map(len, tracking.read(data / "assignment/tracking/ETH-Bahnhof_det.txt"))) == 6209


def test_mass_is_moved_and_verified(capsys):
    from examples import moving_mass

    moving_mass.main(["--side", "20", "--sites", "30"])
    assert capsys.readouterr().out.count("verified: True") == 2
