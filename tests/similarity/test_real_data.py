from benchmarks.similarity.data import citeulike
from matchless.similarity import TwoTower


def test_popularity_weights_beat_plain_als_on_citeulike(data):
    parts = citeulike(data / "interactions" / "citeulike-a")

    def score(popularity):
        model = TwoTower(omega=1 / 64, regularization=0.5, popularity=popularity, max_steps=5)
        return model.fit(parts.train, validation=0).evaluate(parts.test, exclude=parts.validation)

    assert score(0.75).ndcg > max(0.15, score(0).ndcg + 0.01)
