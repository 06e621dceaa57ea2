import pytest

from examples import households


def test_relatives_stay_unlinked(tmp_path):
    pytest.importorskip("matplotlib")
    true, false = households.main(["-o", str(tmp_path / "scores.png")])
    assert true >= 295
    assert false <= 5
    assert households.main(["--size", "400", "--shared", "0"]) == (0, 0)
