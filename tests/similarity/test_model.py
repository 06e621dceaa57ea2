import numpy as np
import pytest
from scipy import sparse

import matchless
from benchmarks.similarity.data import generate
from matchless.runtime.errors import InputError
from matchless.similarity import MLP, IdTable, Linear, Sampling, TwoTower
from matchless.similarity.training.history import Check, LearningCurve, Settings
from matchless.similarity.training.search import search
from tests.similarity.reference import planted

TRAIN, TEST = planted()
FIXED = {"omega": 0.1, "regularization": 1.0}


@pytest.fixture(scope="module")
def model():
    return TwoTower(8).fit(TRAIN)


def test_untuned_fit_finds_the_planted_groups(model):
    *trials, final = model.history
    assert model.evaluate(TEST, 5).ndcg > 0.97
    assert len(trials) > 4
    chosen = next(run for run in trials if run.settings == model.settings)
    assert chosen.score >= max(run.score for run in trials) / 1.01
    assert (final.status, final.checks[-1].step) == ("stopped early", chosen.best.step)


@pytest.mark.parametrize("host_cache", [False, True])
@pytest.mark.parametrize("tower", [None, MLP((16,))])
def test_both_schemes_learn(device, host_cache, tower):
    options = {"host_cache": host_cache, "chunk_size": 50 if host_cache else None, **FIXED}
    model = TwoTower(8, row_tower=tower, col_tower=tower, device=device, **options).fit(TRAIN)
    assert model.evaluate(TEST, 5).ndcg > 0.9


def test_the_search_walks_to_the_peak_and_tries_nothing_twice():
    tried = []

    def trial(settings):
        tried.append(settings)
        away = np.log2([settings.omega / 8, settings.regularization * 4 * 2**0.5])
        return LearningCurve(settings, False, [Check(1, 0, 0, 1 / (1 + away @ away))])

    best = search(Settings(1, 1, 0, 1, 0, 64), ["omega", "regularization"], 64, trial).settings
    assert (best.omega, best.regularization) == pytest.approx((8, 2**-2.5))
    assert len(set(tried)) == len(tried)


@pytest.mark.parametrize(
    ("peak", "most", "chosen"), [(512, 1024, 512), (512, 200, 128), (4, 64, 16)]
)
def test_the_search_moves_the_dimension_within_its_bounds(peak, most, chosen):
    def trial(settings):
        away = abs(np.log2(settings.dimension / peak))
        return LearningCurve(settings, False, [Check(1, 0, 0, 1 / (1 + away))])

    assert (
        search(Settings(1, 1, 0, 1, 0, 64), ["dimension"], most, trial).settings.dimension == chosen
    )


def test_the_default_finds_more_tastes_than_64_dimensions_hold():
    # Each row has four of 150 tastes, and likes the six columns of each.
    random = np.random.default_rng(0)
    tastes = random.random((1000, 150)).argsort(axis=1) < 4
    inside, draw = np.repeat(tastes, 6, axis=1), random.random((1000, 900))
    train, test = sparse.csr_array(inside & (draw < 0.7)), sparse.csr_array(inside & (draw >= 0.7))
    model = TwoTower(popularity=0, omega=0.1).fit(train)
    assert model.row_embeddings.shape[1] == model.settings.dimension > 64
    assert model.evaluate(test, 3).ndcg > 0.97


def test_recommend_is_the_dense_ranking_without_seen_pairs(model):
    dense = model.row_embeddings @ model.col_embeddings.T
    allowed = np.arange(5, 40)
    ids, scores = model.recommend([3, 0, 3], 4, allowed=allowed[::-1])
    masked = np.where(TRAIN.toarray(), -np.inf, dense)[[3, 0, 3]][:, allowed]
    assert scores == pytest.approx(-np.sort(-masked)[:, :4], abs=1e-5)
    assert np.take_along_axis(masked, ids - 5, 1) == pytest.approx(scores, abs=1e-5)
    assert model.recommend(k=1, exclude_seen=False)[1][:, 0] == pytest.approx(
        dense.max(1), abs=1e-5
    )
    assert model.recommend([], 3)[0].shape == (0, 3)
    assert model.recommend(7, 3, allowed=[])[0].shape == (1, 0)


def test_similar_columns_share_a_group(model):
    ids, cosines = model.similar([0, 1], 5)
    assert (ids % 4 == [[0], [1]]).all()
    assert (ids != [[0], [1]]).all()
    assert ((cosines > 0.5) & (cosines <= 1 + 1e-6)).all()


def test_evaluation_equals_the_definitions():
    noise = sparse.random_array(TRAIN.shape, density=0.1, rng=0, format="csr")
    model, k = TwoTower(2, **FIXED).fit(TRAIN, validation=0), 7
    terms = []
    for row, ranked in enumerate(model.recommend(k=k)[0]):
        if wanted := set(noise[[row]].indices) - set(TRAIN[[row]].indices):
            places = [place for place, col in enumerate(ranked, 1) if col in wanted]
            best = min(k, len(wanted))
            ideal = sum(1 / np.log2(place + 1) for place in range(1, best + 1))
            precision = sum(hits / place for hits, place in enumerate(places, 1)) / best
            gain = sum(1 / np.log2(place + 1) for place in places)
            terms.append((precision, len(places) / len(wanted), gain / ideal))
    found = model.evaluate(noise, k)
    assert (found.map, found.recall, found.ndcg) == pytest.approx(np.mean(terms, axis=0))
    assert (found.rows, found.seen_pairs) == (len(terms), noise.multiply(TRAIN).nnz)


def test_evaluation_counts_what_it_cannot_score(model):
    best, second = model.recommend(0, 2)[0][0].tolist()
    found = model.evaluate([(0, best), (0, 999), (500, 1)], 1)
    assert (found.recall, found.rows, found.unknown_rows) == (0.5, 1, 1)
    assert model.evaluate([(0, second)], 1, exclude=[(0, best)]).ndcg == 1
    assert model.evaluate([(0, second), (0, best)], 1, allowed={second, 1}).recall == 1
    with pytest.raises(ValueError, match="all trained on"):
        model.evaluate(TRAIN)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("dimension", [4, 16])  # Fewer than a row has pairs, and more.
def test_folding_in_a_known_row_gives_back_its_embedding(device, loss, dimension):
    options = {"loss": loss, "popularity": 0.5, "frequency_scaling": 1, "device": device, **FIXED}
    model = TwoTower(dimension, **options).fit(TRAIN, validation=0)
    histories = [TRAIN[[row]].indices for row in range(5)]
    assert model.fold_in(histories) == pytest.approx(model.row_embeddings[:5], abs=0.02)
    assert model.fold_in(TRAIN[:5]) == pytest.approx(model.fold_in(histories))
    mixed = [[1, 5], [], [2, 3], histories[0], [7]]
    alone = np.vstack([model.fold_in([history]) for history in mixed])
    assert model.fold_in(mixed) == pytest.approx(alone, abs=1e-5)
    ids, _ = model.recommend_new([[1, 5, 9]], 5)
    assert (ids % 4 == 1).all()
    assert not {1, 5, 9} & set(ids[0])


def test_a_boost_scales_the_columns_after_training_and_survives_saving(tmp_path):
    plain, boosted = (
        TwoTower(4, popularity_boost=power, **FIXED).fit(TRAIN, validation=0) for power in (0, 0.5)
    )
    factors = np.sqrt(1 + (TRAIN != 0).sum(axis=0))[:, None]
    assert boosted.col_embeddings == pytest.approx(plain.col_embeddings * factors, rel=1e-5)
    assert np.array_equal(boosted.row_embeddings, plain.row_embeddings)
    boosted.save(tmp_path / "model")
    for model in (boosted, TwoTower.load(tmp_path / "model")):
        assert model.settings.popularity_boost == 0.5
        assert model.fold_in(TRAIN[:5]) == pytest.approx(plain.fold_in(TRAIN[:5]), abs=1e-4)


def test_the_search_boosts_popular_columns_where_that_ranks_better():
    pairs, _ = generate(600, 400, 12_000)
    train, test = pairs.copy(), pairs.copy()
    held = np.random.default_rng(0).random(pairs.nnz) < 0.2
    train.data[held], test.data[~held] = 0, 0
    searched, plain = (TwoTower(32, popularity_boost=power).fit(train) for power in (None, 0))
    assert searched.settings.popularity_boost > 0
    assert min(run.settings.popularity_boost for run in searched.history) == 0
    assert searched.evaluate(test).ndcg > plain.evaluate(test).ndcg
    graded = TwoTower(32, graded=True, max_steps=4).fit(train)
    assert {run.settings.popularity_boost for run in graded.history} == {0}


def test_a_row_with_nothing_known_gets_what_is_popular():
    pairs = sparse.csr_array([[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 0]])
    model = TwoTower().fit(pairs)
    assert model.recommend(3, 1)[0].tolist() == model.recommend_new([[]], 1)[0].tolist() == [[1]]


@pytest.mark.parametrize("tower", [None, IdTable(), Linear(ids=False), MLP((8,), ids=False)])
def test_new_columns_are_placed_by_their_features(device, tower):
    table = {
        "id": range(60),
        "kind": [f"all|K{j % 4}" for j in range(60)],
        "size": np.arange(60) % 7,
    }
    model = TwoTower(4, col_tower=tower, device=device, **FIXED)
    model.fit(TRAIN[:, :48], col_features=table)
    assert model.evaluate(TRAIN + TEST, 3, allowed=range(48, 60)).ndcg > 0.95
    new = model.embed_cols({"size": [3, 3], "KIND": ["k2 all never-seen", "all;k1"]})
    assert (model.row_embeddings[:4] @ new.T).argmax(axis=0).tolist() == [2, 1]
    assert model.embed_cols(table)[48:] == pytest.approx(model.col_embeddings[48:], abs=0.05)


def test_new_rows_are_placed_by_their_features():
    features = np.eye(4)[np.arange(120) % 4] * [1, 10, 100, 1000] + 1990
    model = TwoTower(4, **FIXED).fit(TRAIN, row_features=features)
    assert (model.recommend_new(features=features[:4], k=5)[0] % 4 == np.c_[:4]).all()
    folded = model.fold_in(TRAIN[:4], features=features[:4])
    assert folded == pytest.approx(model.row_embeddings[:4], abs=0.1)


def test_embeddings_feed_match_under_limited_stock(model):
    result = matchless.match(
        model.row_embeddings, model.col_embeddings, metric="dot", col_capacity=2
    )
    assert (np.bincount(result.cols) == 2).all()
    assert (result.rows % 4 == result.cols % 4).all()


def test_weights_and_imputed_labels_reach_the_objective():
    random = np.random.default_rng(0)
    a, b, imputed = (
        random.random(120),
        random.random(60),
        [random.random((n, 2)) for n in (120, 60)],
    )
    values = TRAIN * random.integers(1, 6, TRAIN.shape)
    model = TwoTower(3, graded=True, max_steps=3, dtype="float64", **FIXED)
    model.fit(values, row_weights=a, col_weights=dict(enumerate(b)), imputed=imputed, validation=0)
    p, q = model.row_embeddings, model.col_embeddings
    unobserved = 0.1 * np.outer(a, b) * (imputed[0] @ imputed[1].T - p @ q.T) ** 2
    terms = np.where(TRAIN.toarray(), (values.toarray() - p @ q.T) ** 2, unobserved)
    expected = (terms.sum() + (p**2).sum() + (q**2).sum()) / 2
    assert model.history[-1].checks[-1].objective == pytest.approx(expected, rel=1e-10)


def test_given_validation_pairs_are_not_trained_on():
    model = TwoTower(4).fit(TRAIN, validation=TEST)
    assert model.evaluate(TEST).seen_pairs == 0
    assert max(run.score for run in model.history) > 0.95


def test_limits_end_a_run_and_say_so():
    assert TwoTower(4, max_steps=2).fit(TRAIN, validation=0).history[-1].status == "step limit"
    assert TwoTower(4, time_limit=np.inf, **FIXED).fit(TRAIN).history[-1].status != "time limit"
    (run,) = TwoTower(4, time_limit=0).fit(TRAIN).history
    assert (run.status, run.checks[-1].step) == ("time limit", 1)


def test_divergence_is_an_error():
    with pytest.raises(ValueError, match="diverged"):
        TwoTower(4, optimizer=Sampling(rate=100, scaled=False)).fit(TRAIN, validation=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimension": 0}, "dimension must be at least 1"),
        ({"dimension": 10**6}, "dimension may be"),
        ({"omega": float("nan")}, "omega must be finite"),
        ({"regularization": 0}, "regularization must be above 0"),
        ({"loss": "hinge"}, "squared, logistic"),
        ({"optimizer": "adam"}, "optimizer must be one of"),
        ({"optimizer": "alternating", "loss": "logistic"}, "needs IdTable or Linear"),
        ({"row_tower": "mlp"}, "row_tower must be"),
        ({"col_tower": Linear(ids=False)}, "needs col_features"),
        ({"graded": True, "loss": "logistic"}, "need the squared loss"),
        ({"values": "stars"}, "values must be one of"),
        ({"distributed": True}, "needs a process group"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        TwoTower(**options).fit(TRAIN)


def test_bad_queries(model):
    for query, message in [
        (lambda: TwoTower().recommend([0]), "call fit first"),
        (lambda: model.recommend([0, 120, -1]), "does not know: -1, 120"),
        (lambda: model.recommend([0], 0), "k must be at least 1"),
        (lambda: model.recommend([0], allowed=["x"]), "allowed holds ids"),
        (lambda: model.fold_in([1, 2]), "a list of ids for each"),
        (lambda: model.fold_in([{1: np.nan}]), "NaN"),
        (lambda: model.embed_rows(np.ones((1, 3))), "without row_features"),
    ]:
        with pytest.raises(ValueError, match=message):
            query()
