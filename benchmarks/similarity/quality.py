"""Ranking quality with nothing tuned by hand, beside ``implicit`` tuned on the validation pairs."""

import time

import numpy as np

from benchmarks.harness import print_row
from benchmarks.similarity.data import ndcg
from benchmarks.similarity.rivals import implicit_als, tune_als
from benchmarks.similarity.speed import SETTINGS
from matchless.similarity import Linear, TwoTower


def warm(data):
    def factors(*settings):
        return implicit_als(data.train, 64, *settings)[:2]

    tuned = tune_als(lambda *s: data.ndcg(*factors(*s), "validation"), SETTINGS[data.name][2:])
    name = "implicit, alpha {:g}, regularization {:g}".format(*tuned)
    print_row(data.name, name, f"{data.ndcg(*factors(*tuned)):.3f}", "")
    for name, features in ("TwoTower()", None), ("TwoTower(), with features", data.features):
        start = time.perf_counter()
        model = TwoTower().fit(data.train, col_features=features)
        seconds = time.perf_counter() - start
        score = model.evaluate(data.test, exclude=data.validation).ndcg
        print_row(data.name, name, f"{score:.3f}", f"{seconds:.2g}")


def cold(data, seeds):
    """A fifth of the columns are taken out, and then ranked among themselves by their features."""
    scores = np.mean([_cold_scores(data, seed) for seed in range(seeds)], axis=0)
    print_row(data.name, *(f"{score:.3f}" for score in scores))


def _cold_scores(data, seed):
    from sklearn.linear_model import Ridge

    pairs, features = (data.train + data.validation + data.test).tocsc(), data.features
    order = np.random.default_rng(seed).permutation(pairs.shape[1])
    new, tuning, old = np.split(order, [len(order) // 5, len(order) * 3 // 10])
    known = np.sort(np.concatenate([old, tuning]))

    def score(left, right, cols):
        return ndcg(left, right.astype(np.float32), None, pairs[:, cols].tocsr())

    def baseline(trained, ranked, settings, penalties):
        left, right, _ = implicit_als(pairs[:, trained], 64, *settings)
        fits = (Ridge(p, tol=1e-3).fit(features[trained], right) for p in penalties)
        return [score(left, fit.predict(features[ranked]), ranked) for fit in fits]

    # The baseline is tuned for this very task, on other new columns.
    settings, penalties = SETTINGS[data.name][2:], 4.0 ** np.arange(-1, 4)
    penalty = [penalties[np.argmax(baseline(old, tuning, settings, penalties))]]
    settings = tune_als(lambda *tried: baseline(old, tuning, tried, penalty)[0], settings)
    scores = baseline(known, new, settings, penalty)
    for tower in (None, Linear(ids=False)):
        model = TwoTower(col_tower=tower).fit(pairs[:, known], col_features=features[known])
        scores.append(score(model.row_embeddings, model.embed_cols(features[new]), new))
    return scores
