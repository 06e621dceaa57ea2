"""Seeded assignment problems.

``FAMILIES[name](n, data)`` returns ``Points``, a dense or sparse matrix, or a batch of matrices.
Families of real data return ``None`` where ``data``, their folder, is ``None``. Points are float32,
as embeddings and scans are, unless the name says otherwise; their costs are judged in float64.
"""

import io
import lzma
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.stress import draw_problem


class Points(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    metric: str = "sqeuclidean"


def _points(x, y, metric="sqeuclidean"):
    return Points(*(np.ascontiguousarray(side, np.float32) for side in (x, y)), metric)


def _random(seed=0):
    return np.random.default_rng(seed)


def _normal(random, *shape):
    return random.standard_normal(shape, np.float32)


# Vectors


def gaussian(n, data=None, *, d):
    return _points(*_normal(_random(), 2, n, d))


def uniform(n, data=None, *, d):
    return _points(*_random().random((2, n, d), np.float32))


def clusters(n, data=None, *, d, count=20):
    """Shared centres with unit noise, in shares that each side draws for itself."""
    random = _random()
    centres = 2 * _normal(random, count, d)
    shares = random.dirichlet(np.full(count, 5), size=2)
    return _points(*(centres[random.choice(count, n, p=p)] + _normal(random, n, d) for p in shares))


def hubs(n, data=None):
    x, y, _ = gaussian(n, d=128)
    return _points(x, y * _random(1).lognormal(0, 0.5, (n, 1)))


def noisy_copies(n, data=None):
    random = _random()
    x = _normal(random, n, 64)
    return _points(x, (x + 1.5 * _normal(random, n, 64))[random.permutation(n)])


def shifted(n, data=None):
    """``n / 2`` against ``5 n``, the smaller side moved by 0.5 in each of 16 coordinates."""
    random = _random()
    return _points(_normal(random, n // 2, 16) + 0.5, _normal(random, 5 * n, 16))


def text(n, data=None):
    """The first and last sentences of War and Peace, as TF-IDF reduced to 128 dimensions."""
    if data is None:
        return None
    cache = Path(tempfile.gettempdir()) / "matchless-sentence-vectors.npy"
    if not cache.exists():
        from sklearn.decomposition import TruncatedSVD
        from sklearn.feature_extraction.text import TfidfVectorizer

        book = lzma.decompress(
            (Path(data) / "sequences/war_and_peace/warpeace_input.txt.xz").read_bytes()
        )
        sentences = [s for s in re.split(r"[.!?]+", book.decode()) if len(s.split()) >= 5]
        weights = TfidfVectorizer(dtype=np.float32).fit_transform(sentences)
        vectors = TruncatedSVD(128, random_state=0).fit_transform(weights)
        with tempfile.NamedTemporaryFile(delete=False) as file:
            np.save(file, vectors)
        Path(file.name).replace(cache)
    vectors = np.load(cache)
    return _points(vectors[:n], vectors[-n:], "cosine")


def study(n, data=None):
    """``n`` cases against ``10 n`` controls: an age, four other measurements and three flags."""
    random = _random()

    def people(count, shift):
        measured = _normal(random, count, 5) + shift
        measured[:, 0] = np.round(12 * measured[:, 0]) / 12  # Whole years, 12 to a deviation.
        return np.c_[measured, random.random((count, 3)) < np.array([0.5, 0.2, 0.1]) + shift / 3]

    return _points(people(n, 0.3), people(10 * n, 0))


def _drawn_alike(draw, metric="sqeuclidean"):
    """Make a family from a function of a generator and the shape ``(2, n)`` of both sides."""
    return lambda n, data=None: _points(*draw(_random(), (2, n)), metric)


TAILS = {
    "student-3-100d": _drawn_alike(lambda r, both: r.standard_t(3, (*both, 100))),
    "student-2-20d": _drawn_alike(lambda r, both: r.standard_t(2, (*both, 20))),
    "lognormal-50d": _drawn_alike(lambda r, both: r.lognormal(0, 1, (*both, 50))),
    "cauchy-30d": _drawn_alike(lambda r, both: r.standard_cauchy((*both, 30))),
    "scales-50d": _drawn_alike(lambda r, both: _normal(r, *both, 50) * np.logspace(0, 3, 50)),
    "counts-20d": _drawn_alike(lambda r, both: r.poisson(1, (*both, 20))),
    "counts-cityblock": _drawn_alike(lambda r, both: r.poisson(2, (*both, 50)), "cityblock"),
    "binary-cityblock": _drawn_alike(
        lambda r, both: r.random((*both, 32)) < [[[0.35]], [[0.25]]], "cityblock"
    ),
}


def wide_gaussian(n, data=None, *, dtype):
    return Points(*_random().standard_normal((2, n, 3072), dtype))


def noise_and_pictures(n, data=None, *, dtype):
    """Gaussian noise against CIFAR-10's pictures in [-1, 1], as flow matching pairs them."""
    if data is None:
        return None
    from PIL import Image

    with np.load(Path(data) / "images/cifar10_jpeg.npz") as archive:
        files = np.split(archive["jpeg_train"], archive["offsets_train"][1 : n + 1])[:n]
    pixels = np.stack([np.ravel(Image.open(io.BytesIO(file)).convert("RGB")) for file in files])
    return Points(_random().standard_normal(pixels.shape, dtype), pixels / dtype(127.5) - 1)


# Clouds


def disjoint_squares(n, data=None, *, metric):
    x, y, _ = uniform(n, d=2)
    return _points(x, y + np.array([2, 0]), metric)


def duplicates(n, data=None):
    """Twenty distinct points a side."""
    random = _random()
    return _points(*(random.random((20, 2))[random.integers(20, size=n)] for _ in range(2)))


def rooms(n, data=None):
    """Two scans of a room, each sampled down to ``n`` points if it has more."""
    if data is None:
        return None
    random = _random()
    scans = (np.load(Path(data) / f"assignment/clouds/room_scan{k}.npy") for k in (1, 2))
    return _points(*(s if len(s) <= n else random.choice(s, n, replace=False) for s in scans))


def _geometry(sides, metric="sqeuclidean"):
    """Make a family from a function of a generator and ``n`` that returns both sides."""
    return lambda n, data=None: _points(*sides(_random(), n), metric)


def _ring(random, n):
    angles = random.uniform(0, 2 * np.pi, n)
    return np.c_[np.cos(angles), np.sin(angles)]


def _with_outliers(random, n):
    points = random.random((n, 3))
    points[: 1 + n // 500] *= 1e6
    return points


def _colours(random, n):
    palette = random.uniform(0, 255, (8, 3))
    return np.clip(np.round(random.choice(palette, n) + 6 * _normal(random, n, 3)), 0, 255)


def drawn(n, seed):
    _, x, y, options = draw_problem(seed, n, plain=True)
    return Points(x, y, options["metric"])


_TURN = np.array([[1, 1], [-1, 1]]) / np.sqrt(2)

GEOMETRIES = {
    "one-dimension": _geometry(lambda r, n: (r.random((n, 1)), _normal(r, n, 1))),
    "crossing-lines": _geometry(lambda r, n: _normal(r, 2, n, 1) * [[[1, 0]], [[0.6, 0.8]]]),
    "one-line-euclidean": _geometry(lambda r, n: r.random((2, n, 1)) * [3, 4], "euclidean"),
    "rings": _geometry(lambda r, n: (_ring(r, n), 2 * _ring(r, n))),
    "ring-and-centre": _geometry(lambda r, n: (_ring(r, n), 0.01 * _normal(r, n, 2))),
    "grids": _geometry(lambda r, n: r.integers(int(n**0.5), size=(2, n, 2))),
    "binary": _geometry(lambda r, n: r.random((2, n, 8)) < [[[0.3]], [[0.5]]]),
    "colours": _geometry(lambda r, n: (_colours(r, n), _colours(r, n))),
    "heavy-tails": _geometry(lambda r, n: r.standard_cauchy((2, n, 2))),
    "far-outliers": _geometry(lambda r, n: (_with_outliers(r, n), _with_outliers(r, n))),
    "all-equal": _geometry(lambda r, n: np.ones((2, n, 3))),
    "one-clump": _geometry(lambda r, n: (r.random((n, 3)), 1e-3 * _normal(r, n, 3))),
    "scaled": _geometry(lambda r, n: (_normal(r, n, 3), 5 * _normal(r, n, 3))),
    "rotated": _geometry(
        lambda r, n: (r.random((n, 2)) * [8, 1], r.random((n, 2)) * [8, 1] @ _TURN)
    ),
    "partly-overlapping": _geometry(
        lambda r, n: (r.random((n, 2)), r.random((n + n // 10, 2)) + 0.5)
    ),
    "very-unequal": _geometry(lambda r, n: (0.1 * r.random((n // 5, 2)), r.random((5 * n, 2)))),
    # The slowest that the stress search has found.
    "line-and-tails": lambda n, data=None: drawn(n, seed=52),
    "clump-and-line": lambda n, data=None: drawn(n, seed=44),
    "line-and-gaussian": lambda n, data=None: drawn(n, seed=86),
}


# Matrices


def uniform_matrix(n, data=None):
    return _random().random((n, n))


def rank_one(n, data=None):
    return np.outer(*_random().random((2, n)))


def machol_wien(n, data=None):
    return np.outer(np.arange(1.0, n + 1), np.arange(1.0, n + 1))


def skewed_scores(n, data=None):
    """Log-normal scores with an effect of each row and column, negated to make them costs."""
    random = _random()
    exponents = random.normal(size=(n, n)) + random.normal(size=n) + random.normal(size=(n, 1))
    return -np.exp(3 * exponents)


def many_decades(n, data=None):
    return 10 ** _random().uniform(-10, 10, (n, n))


def scaled_rows(n, data=None):
    random = _random()
    return random.random((n, n)) * 10 ** random.uniform(-6, 6, (n, 1))


def differences(n, data=None):
    """``abs(i - j)`` as a view of one short array, so that it can pass 2^31 entries."""
    line = np.abs(np.arange(1 - n, n, dtype=np.float32))
    return np.lib.stride_tricks.sliding_window_view(line, n)[::-1]


def _sparse(columns, costs):
    """Return the square matrix with these entries in each row; a repeated column counts once."""
    from scipy.sparse import csr_array

    n, width = columns.shape
    pairs, first = np.unique(np.arange(n)[:, None] * n + columns, return_index=True)
    rows, cols = (part.astype(np.int32) for part in np.divmod(pairs, n))
    return csr_array((costs.reshape(n * width)[first], (rows, cols)), shape=(n, n))


def sparse_random(n, data=None):
    """Twenty random edges a row, one from a permutation, so that all rows can be matched."""
    random = _random()
    columns = np.c_[random.permutation(n), random.integers(n, size=(n, 19))]
    return _sparse(columns, 1 - random.random((n, 20)))


def sparse_neighbours(n, data=None, *, edges):
    """Points of the square against jittered copies: each one's nearest, and its own copy."""
    from scipy.spatial import KDTree

    random = _random()
    x = random.random((n, 2))
    y = x + random.normal(0, 1.5 / np.sqrt(n), (n, 2))
    columns = np.c_[np.arange(n), KDTree(y).query(x, edges - 1)[1]]
    return _sparse(columns, n * np.square(x[:, None] - y[columns]).sum(2))


# Batches of ``n`` problems


def uniform_batch(n, data=None, *, shape):
    return _random().random((n, *shape))


def cloud_batch(n, data=None, *, points):
    """Squared distances between two samples of the unit cube."""
    from scipy.spatial.distance import cdist

    return np.stack([cdist(x, y, "sqeuclidean") for x, y in _random().random((n, 2, points, 3))])


def ragged_batch(n, data=None):
    random = _random()
    return [random.random(shape) for shape in random.integers(5, 60, (n, 2))]


FAMILIES = {
    "gaussian-64d": partial(gaussian, d=64),
    "gaussian-128d": partial(gaussian, d=128),
    "gaussian-768d": partial(gaussian, d=768),
    "clusters-32d": partial(clusters, d=32),
    "clusters-16d": partial(clusters, d=16, count=10),
    "clusters-2d": partial(clusters, d=2),
    "hubs-128d": hubs,
    "noisy-copies": noisy_copies,
    "shifted-16d": shifted,
    "text": text,
    "study": study,
    **TAILS,
    "gaussian-float32": partial(wide_gaussian, dtype=np.float32),
    "gaussian-float64": partial(wide_gaussian, dtype=np.float64),
    "pictures-float32": partial(noise_and_pictures, dtype=np.float32),
    "pictures-float64": partial(noise_and_pictures, dtype=np.float64),
    "uniform-2d": partial(uniform, d=2),
    "uniform-3d": partial(uniform, d=3),
    "disjoint-squares": partial(disjoint_squares, metric="sqeuclidean"),
    "disjoint-euclidean": partial(disjoint_squares, metric="euclidean"),
    "duplicates": duplicates,
    "rooms": rooms,
    **GEOMETRIES,
    "uniform-matrix": uniform_matrix,
    "rank-one": rank_one,
    "machol-wien": machol_wien,
    "skewed-scores": skewed_scores,
    "many-decades": many_decades,
    "scaled-rows": scaled_rows,
    "differences": differences,
    "sparse-random": sparse_random,
    "sparse-neighbours": partial(sparse_neighbours, edges=20),
    "sparse-neighbours-64": partial(sparse_neighbours, edges=64),
    **{
        f"batch-{n}x{m}": partial(uniform_batch, shape=(n, m))
        for n, m in [(10, 10), (30, 30), (100, 100), (300, 300), (1000, 1000), (900, 50)]
    },
    **{f"batch-clouds-{n}": partial(cloud_batch, points=n) for n in (100, 300, 1024)},
    "batch-ragged": ragged_batch,
}


def _near(points):
    """Return a cost within which about nine rows in ten have some column."""
    from scipy.spatial.distance import cdist

    return float(np.quantile(cdist(points.x[:100], points.y, points.metric).min(1), 0.9))


def _labels(points):
    random = _random(1)
    return random.integers(10, size=len(points.x)), random.integers(10, size=len(points.y))


# Each makes the keywords of ``match`` for some ``Points``.
OPTIONS = {
    "plain": lambda points: {},
    "partial": lambda points: {"partial": True},
    "max_cost": lambda points: {"max_cost": _near(points)},
    "unmatched_cost": lambda points: {"unmatched_cost": _near(points)},
    "row_capacity": lambda points: {"row_capacity": 2},
    "col_capacity": lambda points: {"col_capacity": 2},
    "both_capacities": lambda points: {"row_capacity": 2, "col_capacity": 2},
    "groups": lambda points: {"groups": _labels(points)},
    "calipers": lambda points: {"calipers": {0: 0.2}},
    "two_controls": lambda points: {"calipers": {0: 0.2}, "row_capacity": 2},
}
