"""Inputs on which other libraries failed, from their issue trackers."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse

from matchless.similarity import TwoTower
from tests.similarity.reference import planted

TRAIN, TEST = planted()
FIXED = {"omega": 0.1, "regularization": 1.0}


@pytest.mark.parametrize("optimizer", [None, "newton"])
def test_more_factors_than_entities(device, optimizer):
    """implicit 377: NaN factors from a 10 × 10 identity."""
    model = TwoTower(15, optimizer=optimizer, device=device).fit(sparse.eye_array(10))
    ids, scores = model.recommend(k=1, exclude_seen=False)
    assert ids[:, 0].tolist() == list(range(10))
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("form", ["csc", "coo", "lil", "dok", "bsr", "transposed"])
def test_seen_pairs_are_left_out_in_any_format(form):
    """implicit 365."""
    matrix = sparse.csr_matrix(TRAIN.T).T if form == "transposed" else TRAIN.asformat(form)
    ids, _ = TwoTower(4, **FIXED).fit(matrix, validation=0).recommend(k=20)
    assert not np.take_along_axis(TRAIN.toarray(), ids, axis=1).any()


@pytest.mark.parametrize(("name", "blank"), [(int, -1), (str, None)])
def test_a_row_that_has_seen_nearly_all_and_k_above_the_catalogue(name, blank):
    """implicit 476 and 507."""
    pairs = [(0, name(col)) for col in range(4)] + [(1, name(4))]
    model = TwoTower(3).fit(pairs)
    ids, scores = model.recommend([0, 1], k=10**12)
    assert ids[0].tolist() == [name(4), *[blank] * 4]
    assert np.isfinite(scores).sum(axis=1).tolist() == [1, 4]
    assert sorted(model.recommend(1, 9, allowed=[0, 2])[0][0]) == [name(0), name(2)]


def test_over_a_thousand_factors(device):
    """implicit 719."""
    steps = 2 if device == "cpu" else 12  # A GPU takes Newton steps, of which the first are rough.
    model = TwoTower(1025, max_steps=steps, device=device, omega=0.2, regularization=3.0)
    assert model.fit(TRAIN, validation=0).evaluate(TEST, 5).ndcg > 0.8


def test_offsets_past_32_bits(tmp_path):
    """implicit 722. The table is a sparse file, of which only two rows are ever touched."""
    from matchless.similarity.placement import Placement

    placement, count = Placement(), 4_300_000
    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=(count, 1011))
    table[-1] = 2
    matrix = sparse.csr_array(([1.0], ([0], [count - 1])), (1, count))
    pattern, one = placement.pattern(matrix), placement.tensor(np.ones((1, 1011)))
    pattern.add_transposed(one[0, :1], one, placement.tensor(table))
    assert pattern.dots(one, placement.tensor(table)).tolist() == [3 * 1011]
    (tmp_path / "table").unlink()


def test_fold_in_after_moving_between_devices(device, tmp_path):
    """implicit 597."""
    model = TwoTower(4, device=device, **FIXED).fit(TRAIN, validation=0)
    model.save(tmp_path / "model")
    moved = TwoTower.load(tmp_path / "model", device=device)
    for other in (moved, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (other.recommend_new([[1, 5]])[0] == model.recommend_new([[1, 5]])[0]).all()


def test_useless_features_do_no_harm():
    """LightFM 551 and 525: worse accuracy, and the same list for everyone."""
    random = np.random.default_rng(0)
    features = {"row_features": random.normal(size=(120, 5)) * 1e3 + 2000}
    features["col_features"] = sparse.csr_array(random.random((60, 8)) < 0.5)
    plain, featured = (TwoTower(4).fit(TRAIN, **more) for more in ({}, features))
    assert featured.evaluate(TEST, 5).ndcg >= plain.evaluate(TEST, 5).ndcg - 0.02
    assert len(np.unique(featured.recommend(k=3)[0])) > 30


def test_skewed_popularity_needs_no_correction():
    """TensorFlow Recommenders 535: in-batch negatives push popular items down."""
    random = np.random.default_rng(0)
    chance = 0.9 / np.arange(1, 81) ** 0.8
    liked, held = random.random((300, 80)) < chance, random.random((300, 80)) < 0.25
    train, test = sparse.csr_array(liked & ~held), sparse.csr_array(liked & held)
    ranked = np.argsort(-np.where(train.toarray(), -1, chance), axis=1)[:, :5]
    wanted = np.diff(test.indptr)
    found = np.take_along_axis(test.toarray(), ranked, axis=1).sum(axis=1)
    ideal = np.mean(found[wanted > 0] / wanted[wanted > 0])
    assert TwoTower(8).fit(train).evaluate(test, 5).recall > 0.9 * ideal


def test_a_seed_repeats():
    """implicit 36."""
    a, b, c = (TwoTower(4, seed=s, **FIXED).fit(TRAIN).row_embeddings for s in (1, 1, 2))
    assert (a == b).all()
    assert (a != c).any()
