"""Ranking quality with nothing tuned by hand, beside rivals tuned on the validation pairs."""

import time
from functools import cache, partial

import numpy as np

from benchmarks.harness import print_row
from benchmarks.similarity.data import ndcg
from benchmarks.similarity.rivals import each_way, ease, implicit_als, rp3beta, tune
from benchmarks.similarity.speed import SETTINGS
from matchless.similarity import Linear, TwoTower

# Alpha and the regularisation also move together, since only their ratio sets the shrinkage.
ALS_MOVES = [*each_way(2, 2), (2, 2), (0.5, 0.5)]


def _tune_als(score, start, most_dimensions):
    """Tune at 64 dimensions, and then double those while it helps."""
    settings, dimension = tune(partial(score, 64), start, ALS_MOVES), 64
    while dimension < most_dimensions and score(2 * dimension, *settings) > score(
        dimension, *settings
    ):
        dimension *= 2
    return dimension, *settings


def _named(names, values):
    return ", ".join(f"{name} {value:g}" for name, value in zip(names, values, strict=True))


def _als(data, most_dimensions):
    @cache
    def scores(*settings):
        factors = implicit_als(data.train > 0, *settings)[:2]
        return data.ndcg(*factors, "validation"), data.ndcg(*factors)

    chosen = _tune_als(lambda *tried: scores(*tried)[0], SETTINGS[data.name][2:], most_dimensions)
    return _named(("dimension", "alpha", "λ"), chosen), scores(*chosen)[1]


def _item_model(model, names, start, moves, data):
    chosen = tune(lambda *s: data.ndcg_of_scores(model(data.train, *s), "validation"), start, moves)
    return _named(names, chosen), data.ndcg_of_scores(model(data.train, *chosen))


def _ours(data, features=None):
    model = TwoTower().fit(data.train, col_features=features)
    chosen = model.settings.dimension, model.settings.popularity_boost
    return _named(("dimension", "boost"), chosen), model.evaluate(
        data.test, exclude=data.validation
    ).ndcg


def warm(data, most_dimensions, features):
    contestants = {
        "implicit's ALS": partial(_als, most_dimensions=most_dimensions),
        "EASE": partial(_item_model, ease, ("λ",), (100,), each_way(2)),
        "RP3beta": partial(
            _item_model,
            rp3beta,
            ("alpha", "beta", "neighbours"),
            (0.7, 0.3, 200),
            each_way(1.4, 1.4, 2),
        ),
        "`TwoTower()`": _ours,
    }
    if features and data.features is not None:
        contestants["`TwoTower()`, with features"] = partial(_ours, features=data.features)
    TwoTower(64, max_steps=2).fit(data.train)  # To compile.
    for name, contestant in contestants.items():
        start = time.process_time()
        chosen, score = contestant(data)
        print_row(data.name, name, f"{score:.3f}", f"{time.process_time() - start:.1f}", chosen)


def cold(data, seeds, most_dimensions):
    """A fifth of the columns are taken out, and then ranked among themselves by their features."""
    if data.features is None:
        return
    scores = np.mean([_cold_scores(data, seed, most_dimensions) for seed in range(seeds)], axis=0)
    print_row(data.name, *(f"{score:.3f}" for score in scores))


def _cold_scores(data, seed, most_dimensions):
    from sklearn.linear_model import Ridge

    pairs, features = (data.train + data.validation + data.test).tocsc(), data.features
    order = np.random.default_rng(seed).permutation(pairs.shape[1])
    new, tuning, old = np.split(order, [len(order) // 5, len(order) * 3 // 10])
    known = np.sort(np.concatenate([old, tuning]))

    def score(left, right, cols):
        return ndcg(left, right.astype(np.float32), None, pairs[:, cols].tocsr())

    def baseline(trained, ranked, settings, penalties):
        left, right, _ = implicit_als(pairs[:, trained], *settings)
        fits = (Ridge(p, tol=1e-3).fit(features[trained], right) for p in penalties)
        return [score(left, fit.predict(features[ranked]), ranked) for fit in fits]

    # The baseline is tuned for this very task, on other new columns.
    settings, penalties = SETTINGS[data.name][2:], 4.0 ** np.arange(-1, 4)
    penalty = [penalties[np.argmax(baseline(old, tuning, (64, *settings), penalties))]]
    tuning_score = cache(lambda *tried: baseline(old, tuning, tried, penalty)[0])
    settings = _tune_als(tuning_score, settings, most_dimensions)
    scores = baseline(known, new, settings, penalty)
    for tower in (None, Linear(ids=False)):
        model = TwoTower(col_tower=tower).fit(pairs[:, known], col_features=features[known])
        scores.append(score(model.row_embeddings, model.embed_cols(features[new]), new))
    return scores
