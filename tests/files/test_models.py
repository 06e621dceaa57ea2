import numpy as np
import pytest

from matchless.files.atomic import atomic_path, check_output
from matchless.files.models import load_model, save_model


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.safetensors"
    arrays = {"a": np.arange(6.0).reshape(2, 3).T, "none": np.empty((0, 2)), "one": np.array(3)}
    save_model(path, "toy", arrays, {"name": "é"})
    return path


def test_round_trip_keeps_a_transposed_array(saved):
    arrays, settings = load_model(saved, "toy")
    np.testing.assert_array_equal(arrays["a"], np.arange(6.0).reshape(2, 3).T)
    assert (arrays["none"].shape, arrays["one"].shape, settings) == ((0, 2), (), {"name": "é"})


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b[:-1] + b"\x01", lambda b: b""])
def test_damage_is_detected(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        load_model(saved, "toy")


def test_another_kind_is_refused(saved):
    with pytest.raises(ValueError, match="holds a saved 'toy'"):
        load_model(saved, "automaton")


def test_a_failed_write_leaves_the_earlier_file(saved):
    def fail():
        with atomic_path(saved) as draft:
            draft.write_text("half")
            raise OSError("disk full")

    before = saved.read_bytes()
    with pytest.raises(OSError, match="disk full"):
        fail()
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_an_input_is_never_the_output(saved):
    link = saved.with_name("link")
    link.symlink_to(saved)
    with pytest.raises(ValueError, match="also an input"):
        check_output(link, [saved])
