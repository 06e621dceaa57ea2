"""Ratings, counts and signs mean what users take them to mean."""

import numpy as np
import pytest
from scipy import sparse

from matchless.runtime.errors import InputError
from matchless.similarity import TwoTower
from matchless.similarity.data.interactions import read_interactions
from tests.similarity.reference import planted

TRAIN, TEST = planted()
# Each row also meets the next group's columns, and more often than its own.
OTHERS = sparse.csr_array(np.roll((TRAIN + planted(seed=1)[0]).toarray(), 1, axis=1))
FIXED = {"omega": 0.1, "regularization": 1.0}


def table(heading, values):
    return {"user": range(len(values)), "item": [7] * len(values), heading: values}


@pytest.mark.parametrize(
    ("heading", "values", "kind", "likes"),
    [
        ("rating", [1, 2, 3, 4, 5], "ratings", [4, 5]),
        ("Stars", [1, 1, 1, 1, 5], "ratings", [5]),
        ("rating", [4, 5], "ratings", [4, 5]),
        ("rating", [0.5, 3, 3.5, 5], "ratings", [3.5, 5]),
        ("rating", [-1, 1, 5, 6, 10], "ratings", [6, 10]),
        ("rating", [-10, -2, 1, 9], "signs", [1, 9]),
        ("rating", [1, 1], "signs", [1, 1]),
        ("value", [1, 3, 4, 5], "ratings", [4, 5]),
        ("value", [1, 1, 1, 1, 2, 5], "counts", [1, 1, 1, 1, 2, 5]),
        ("value", [1, 2, 2], "counts", [1, 2, 2]),
        ("value", [1, 400, 500], "counts", [1, 400, 500]),
        ("Play Count", [1, 4, 5], "counts", [1, 4, 5]),
        ("label", [1, -1], "signs", [1]),
    ],
)
def test_the_kind_of_values_follows_their_heading_or_their_spread(heading, values, kind, likes):
    feedback = read_interactions(table(heading, values)).for_training(None)[1]
    values = np.array(values)
    assert (feedback.kind, values[feedback.likes(values)].tolist()) == (kind, likes)


@pytest.mark.parametrize(("liked", "kind"), [(5, "ratings"), (300, "counts")])
def test_one_star_or_one_play_does_not_outvote_what_is_liked(liked, kind):
    values = liked * TRAIN + OTHERS
    model = TwoTower(8, **FIXED).fit(values)
    assert model.feedback.kind == kind
    blind = TwoTower(8, values="signs", **FIXED).fit(values)
    assert model.evaluate(TEST, 3).ndcg > blind.evaluate(TEST, 3).ndcg + 0.05
    assert not OTHERS.toarray()[np.c_[:120], model.recommend(k=5)[0]].any()  # They were seen.


def test_later_pairs_are_read_on_the_scale_of_training(tmp_path):
    values = 5 * TRAIN + OTHERS
    TwoTower(8, **FIXED).fit(values, validation=0).save(tmp_path / "model")
    model = TwoTower.load(tmp_path / "model")
    assert model.evaluate(TEST) == model.evaluate(5 * TEST + 2 * OTHERS)
    with pytest.raises(InputError, match="no like, where the values are ratings out of 5"):
        model.evaluate(table("rating", [1, 1]))
    assert model.fold_in(values[:5]) == pytest.approx(model.row_embeddings[:5], abs=0.02)
    plain, top, mixed = model.recommend_new([[1, 5], {1: 5, 5: 5}, {1: 1, 5: 1, 2: 4}], 3)[0]
    assert plain.tolist() == top.tolist()
    assert (plain % 4 == 1).all()
    assert (mixed % 4 == 2).all()


def test_a_stray_code_does_not_become_the_top_of_the_scale():
    with pytest.raises(InputError, match="go up to 99"):
        TwoTower().fit(table("rating", [1, 3, 4, 5, 5] * 4 + [99]))


def test_repeated_lines_add_up_only_as_counts():
    log = [("ann", "tea")] * 3 + [("ann", "jam"), ("bo", "tea")]
    for source, kind, expected in [
        (log, None, [1, 1, 1]),
        (log, "counts", [1, 3, 1]),
        ({"user": ["a", "a", "b"], "item": [7, 7, 7], "plays": [2, 5, 1]}, None, [7, 1]),
    ]:
        assert read_interactions(source).for_training(kind)[0].values.data.tolist() == expected
