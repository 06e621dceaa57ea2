"""Sets of observed pairs, each split 70/10/20 at random."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from matchless.costs.retrieval import top_k
from matchless.similarity.training.metrics import ranking_metrics

TOPICS = 20


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Any
    validation: Any
    test: Any
    features: Any

    def held_out(self, part):
        """Return the pairs not to rank, and those to find. The test skips validation pairs."""
        if part == "test":
            return self.train + self.validation, self.test
        return self.train, self.validation

    def ndcg(self, left, right, part="test"):
        """Return NDCG@10 of two sets of embeddings."""
        return ndcg(left, right, *self.held_out(part))

    def ndcg_of_scores(self, scores, part="test"):
        """Return NDCG@10 of a dense matrix of scores, which is overwritten."""
        seen, wanted = self.held_out(part)
        scores[seen.tocoo().coords] = -np.inf
        rows = np.flatnonzero(np.diff(wanted.indptr))
        ranked = torch.from_numpy(scores).topk(10).indices.numpy()
        return ranking_metrics(ranked[rows], wanted[rows], 10).ndcg


def ndcg(left, right, seen, wanted):
    rows = np.flatnonzero(np.diff(wanted.indptr))
    exclude = None if seen is None else seen[rows]
    ranked, _ = top_k(np.asarray(left)[rows], np.asarray(right), 10, exclude=exclude)
    return ranking_metrics(ranked, wanted[rows], 10).ndcg


def _ones(rows, cols, shape):
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, cols)), shape)
    matrix.data[:] = 1
    return matrix


def _split(name, pairs, features):
    rows, cols = pairs.tocoo().coords
    order = np.random.default_rng(0).permutation(len(rows))
    parts = np.split(order, [len(rows) * 7 // 10, len(rows) * 8 // 10])
    return Dataset(name, *(_ones(rows[p], cols[p], pairs.shape) for p in parts), features)


def generate(rows, cols, count):
    """Return up to ``count`` pairs, and the columns' topics. Each row likes three topics."""
    random = np.random.default_rng(0)
    activity = random.lognormal(0, 0.8, rows)
    degrees = random.poisson(activity * (1.15 * count / activity.sum()))
    i = np.repeat(np.arange(rows, dtype=np.int32), degrees)
    favourites = random.integers(TOPICS, size=(rows, 3), dtype=np.int32)
    topic = favourites[i, random.integers(3, size=len(i), dtype=np.int8)]
    place = (random.random(len(i), np.float32) ** 2 * (cols // TOPICS)).astype(np.int32)
    scattered = random.permutation(cols).astype(np.int32)
    pairs = _ones(i, scattered[np.minimum(place * TOPICS + topic, cols - 1)], (rows, cols))
    surplus = max(0, pairs.nnz - count)
    pairs.data[random.choice(pairs.nnz, surplus, replace=False, shuffle=False)] = 0
    pairs.eliminate_zeros()
    return pairs, np.argsort(scattered) % TOPICS


def generated():
    """Each column has five tags, each of which tells its topic with probability 0.4."""
    pairs, topics = generate(3000, 2000, 80_000)
    random = np.random.default_rng(1)
    owner = np.repeat(np.arange(len(topics)), 5)
    tags = topics[owner] * 4 + random.integers(4, size=len(owner))
    tags = np.where(random.random(len(tags)) < 0.4, tags, random.permutation(tags))
    return _split("generated", pairs, _ones(owner, tags, (len(topics), 4 * TOPICS)))


def movielens(folder: Path):
    """Ratings of 4 and 5 in RecBole's copy of MovieLens-100K. Features: genres and era."""
    table = np.loadtxt(folder / "ml-100k.inter", skiprows=1, dtype=int)
    users, films = (table[table[:, 2] >= 4, :2] - 1).T
    words, owners, found = {}, [], []
    for line in (folder / "ml-100k.item").read_text(errors="replace").splitlines()[1:]:
        film, _, year, genres = line.split("\t")
        for word in (*genres.split(), int(year) // 5 if year.isdigit() else "no year"):
            owners.append(int(film) - 1)
            found.append(words.setdefault(word, len(words)))
    features = _ones(owners, found, (1682, len(words)))
    return _split("MovieLens-100K", _ones(users, films, (943, 1682)), features)


def lastfm(folder: Path):
    """HetRec 2011's Last.fm listeners and artists. Training sees the play counts."""
    users, artists, plays = np.loadtxt(folder / "user_artists.dat", skiprows=1, dtype=int).T
    ends = [np.unique(ids, return_inverse=True)[1] for ids in (users, artists)]
    counts = sparse.csr_array((plays.astype(np.float32), ends))
    parts = _split("Last.fm", counts, None)
    return replace(parts, train=parts.train.multiply(counts).tocsr())


def citeulike(folder: Path):
    """Features: the tags on five articles or more, weighted by rarity, at length one."""

    def read(name, width):
        lists = [line.split()[1:] for line in (folder / name).read_text().splitlines()]
        rows = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
        return _ones(rows, [int(x) for each in lists for x in each], (len(lists), width))

    tags = read("item-tag.dat", 46391)
    tags = tags[:, tags.sum(axis=0) >= 5]
    tags = tags * np.log(tags.shape[0] / tags.sum(axis=0))
    tags = tags / np.maximum(np.sqrt((tags**2).sum(axis=1)), 1e-9)[:, None]
    return _split("citeulike-a", read("users.dat", 16980), tags.tocsr())
