import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from matchless.runtime.run import Run
from matchless.similarity import MLP, SOGram, TwoTower
from tests.similarity.reference import planted

TRAIN = planted()[0]
PAIRS = [("ann", "tea"), ("ann", "jam"), ("bo", "tea"), ("cy", "oil"), ("cy", "ré")]
SHELF = {"item": ["tea", "jam", "oil", "ré", "new"], "aisle": list("aabba"), "price": range(5)}


def answers(model):
    ids, scores = model.recommend(["bo"], 2)
    fresh = model.embed_cols({"aisle": ["b"], "price": [1]}), model.fold_in([["oil"]])
    return ids.tolist(), np.concatenate([scores[0], fresh[0][0], fresh[1][0]])


def tiny_model():
    return TwoTower(2, col_tower=MLP((3,)), regularization=0.1).fit(PAIRS, col_features=SHELF)


def test_a_loaded_model_gives_the_same_answers(tmp_path):
    model = tiny_model()
    model.save(tmp_path / "model")
    loaded = TwoTower.load(tmp_path / "model")
    assert answers(loaded)[0] == answers(model)[0]
    assert (answers(loaded)[1] == answers(model)[1]).all()
    assert (loaded.history, loaded.col_tower) == (model.history, MLP((3,)))


def test_a_model_of_format_version_1_still_gives_its_answers():
    ids, numbers = answers(TwoTower.load(Path(__file__).parent / "version1.safetensors"))
    assert ids == [["jam", "new"]]
    assert numbers == pytest.approx(
        [0.60186, -0.49027, -1.09229, -1.22307, -0.19984, 0.26485], abs=1e-4
    )


def test_damage_is_detected(tmp_path):
    path = tmp_path / "model"
    TwoTower(2).fit(PAIRS).save(path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-5], whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            TwoTower.load(path)


def untimed(history):
    return [(r.settings, r.status, [replace(c, seconds=0) for c in r.checks]) for r in history]


@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer": "newton", "omega": 0.1, "regularization": 1}, {"optimizer": SOGram(32)}],
)
def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch, options):
    steps, stops = [], set()

    def advance(*_, **__):
        steps.append(1)
        if len(steps) in stops:
            raise KeyboardInterrupt

    def fit(**more):
        return TwoTower(4, max_steps=7, **options).fit(TRAIN, **more)

    monkeypatch.setattr(Run, "advance", advance)
    expected, count = fit(), len(steps)
    stops |= {count + 4, count + count // 2, 2 * count - 1}
    for _ in stops:
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoint=tmp_path / "state")
    for _ in range(2):
        resumed = fit(checkpoint=tmp_path / "state")
        assert len(steps) == 2 * count  # No step was taken twice.
        assert (resumed.row_embeddings == expected.row_embeddings).all()
        assert untimed(resumed.history) == untimed(expected.history)


def test_a_checkpoint_of_something_else_is_refused_and_kept(tmp_path):
    TwoTower(2).fit(PAIRS, checkpoint=tmp_path / "state").save(tmp_path / "model")
    for name, pairs, message in [
        ("state", PAIRS[1:], "other data"),
        ("model", PAIRS, "not a saved"),
    ]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(ValueError, match=message):
            TwoTower(2).fit(pairs, checkpoint=tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_a_checkpoint_of_format_version_1_is_still_resumed(tmp_path, monkeypatch):
    state = shutil.copy(Path(__file__).parent / "checkpoint1.safetensors", tmp_path)
    expected = TwoTower(2, max_steps=3).fit(PAIRS).row_embeddings
    monkeypatch.setattr(Run, "advance", None)  # No step is left to take.
    resumed = TwoTower(2, max_steps=3).fit(PAIRS, checkpoint=state)
    np.testing.assert_allclose(resumed.row_embeddings, expected, atol=1e-4)
