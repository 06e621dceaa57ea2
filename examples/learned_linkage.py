"""The whole chain: learn a similarity from some known pairs, then link the rest one-to-one.

Run ``python -m examples.learned_linkage`` on generated catalogues, or give it the folder of Abt-Buy
(Köpcke, Thor and Rahm 2010). Half of the true links are known. Of the other half, some records lose
their partner, so that links must also be rejected. F1 is over that half alone; each
similarity gets the threshold that serves it best on the known half.
"""

import argparse
import copy
import re
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import pad

import matchless
from examples.record_linkage import generate, read, trigram_vectors
from matchless.costs.retrieval import top_k
from matchless.files.tables import read_table
from matchless.similarity import TwoTower

BANDS = (4, 12, 50)
NEAR = 8
BIAS = -6.0  # The score of two records with nothing in common.


def read_descriptions(folder):
    tables = (read_table(folder / name) for name in ("abt.csv", "buy.csv"))
    return [text for table in tables for text in table.text("description", allow_empty=True)]


def describe(names, descriptions):
    """Return the trigrams of the name, of all the text and of its codes, and each one's kind.

    A code is a long word with a digit in it. A kind is one of those views, and a band of rarity.
    """
    texts = [f"{name} {more}" for name, more in zip(names, descriptions, strict=True)]
    codes = [" ".join(re.findall(r"(?=\S*\d)\S{5,}", text)) for text in texts]
    views = [trigram_vectors(each) for each in (names, texts, codes)]
    counts = [(view != 0).sum(axis=0) for view in views]
    kinds = np.concatenate([4 * v + np.searchsorted(BANDS, c) for v, c in enumerate(counts)])
    shared = np.concatenate(counts) > 1
    return sparse.hstack(views, format="csr")[:, shared], kinds[shared]


class Reweighted(torch.nn.Module):
    """A tower that weighs each kind of trigram, and folds them into ``dimension`` coordinates.

    Random signs make the folded vectors' inner product that of the whole ones, plus noise.
    """

    def __init__(self, kinds, dimension):
        super().__init__()
        self.log_weights = torch.nn.Parameter(torch.zeros(kinds.max() + 1))
        self.register_buffer("kinds", torch.tensor(kinds))
        self.register_buffer("signs", torch.randn(len(kinds)).sign())
        self.dimension, self.last = dimension, 1.0

    def weights(self):
        return 2.5 * self.log_weights.exp()[self.kinds]

    def forward(self, x):
        padded = pad(x * (self.weights() * self.signs), (0, -x.shape[1] % self.dimension))
        return pad(padded.unflatten(1, (-1, self.dimension)).sum(1), (0, 1), value=self.last)


def learn(x, y, kinds, dimension, steps):
    """Return the weight of each trigram, given that row i of ``x`` belongs with row i of ``y``."""
    # Each other pair is pulled weakly towards BIAS, but a near miss is marked as wrong outright.
    near, _ = top_k(*(side.toarray() for side in (x, y)), NEAR)
    labels = sparse.lil_array((len(near), len(near)))
    labels[np.arange(len(near))[:, None], near] = -1
    labels.setdiag(1)
    left = Reweighted(kinds, dimension)
    right = copy.copy(left)  # It shares the weights, and differs in its last coordinate.
    right.last = BIAS
    model = TwoTower(
        row_tower=left, col_tower=right, omega=0.001, regularization=0.3, max_steps=steps
    ).fit(labels, row_features=x, col_features=y, imputed=BIAS, validation=0)
    return model.modules[0].weights().detach().numpy()


def f1(x, y, links, least):
    """Link two overlapping parts of ``links``' records, rejecting scores below ``least``."""
    spare = len(links) // 6
    left, right = links[spare:, 0], links[: len(links) - spare, 1]
    result = matchless.match(x[left], y[right], metric="dot", unmatched_cost=-least)
    found = np.count_nonzero(result.rows + spare == result.cols)
    return 2 * found / (len(result.rows) + len(links) - 2 * spare)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--dimension", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    left, right, truth = read(options.folder) if options.folder else generate(300)
    links = np.random.default_rng(options.seed).permutation(sorted(truth))
    known, held_out = np.array_split(links, 2)
    names = left + right
    more = read_descriptions(options.folder) if options.folder else [""] * len(names)
    vectors, kinds = describe(names, more)
    x, y = vectors[: len(left)], vectors[len(left) :]

    torch.manual_seed(options.seed)
    weights = learn(x[known[:, 0]], y[known[:, 1]], kinds, options.dimension, options.steps)

    # Folding is only for training: the links are made from the whole sparse vectors.
    similarities = {
        "unlearned, names": trigram_vectors(names),
        "unlearned, three views": vectors,
        "learned": (vectors * weights).tocsr(),
    }
    scores = {}
    for name, both in similarities.items():
        sides = both[: len(left)], both[len(left) :]
        typical = (sides[0][known[:, 0]] * sides[1][known[:, 1]]).sum() / len(known)
        least = max(typical * np.arange(0.1, 0.8, 0.05), key=partial(f1, *sides, known))
        scores[name] = f1(*sides, held_out, least)
        print(f"{name:>22}: F1 {scores[name]:.3f} on {len(held_out):,} held-out links")
    return scores


if __name__ == "__main__":
    main()
