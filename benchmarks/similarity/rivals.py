"""Other ways to train. The neural ones run on our own towers, so only the method differs."""

import time
from contextlib import contextmanager

import numpy as np
import torch
from scipy import sparse
from threadpoolctl import threadpool_limits

from matchless.similarity import TwoTower
from matchless.similarity.data.interactions import read_interactions
from matchless.similarity.optimizers.descent import Iterate
from matchless.similarity.training.fitting import running
from matchless.similarity.training.task import Task


@contextmanager
def objective_of(pairs, dimension, **options):
    """Yield the objective that ``TwoTower(dimension, **options)`` would minimise."""
    task = Task(
        TwoTower(dimension, values="signs", **options),
        read_interactions(pairs),
        (None, None),
        (None, None),
        None,
    )
    with running(task) as (_, placement):
        yield task.objective(task.pairs, task.first_guess(placement), placement)


def timed(steps):
    """Yield each iterate with the seconds spent on steps so far, not counting the caller's."""
    seconds = 0.0
    while True:
        start = time.perf_counter()
        if (iterate := next(steps, None)) is None:
            return
        seconds += time.perf_counter() - start
        yield iterate, seconds


class Adam:
    """Full-batch Adam on the exact gradient."""

    def __init__(self, rate, decay=0.0):
        self.rate, self.decay = rate, decay

    def gradients(self, objective, theta, seed):
        while True:
            yield objective.at(theta).gradient()

    def steps(self, objective, start, seed):
        theta = start.theta.clone()
        adam = torch.optim.Adam([theta], self.rate, weight_decay=self.decay, fused=True)
        for step, gradient in enumerate(self.gradients(objective, theta, seed), 1):
            theta.grad = gradient
            adam.step()
            yield Iterate(theta, step)


class InBatchSoftmax(Adam):
    """Adam on a softmax over the batch's columns, corrected by their log frequencies."""

    def __init__(self, rate, decay, batch):
        super().__init__(rate, decay)
        self.batch = batch

    def gradients(self, objective, theta, seed):
        rows, cols = objective.pairs.tocoo().coords
        offsets = torch.tensor(np.log(np.bincount(cols)[cols]), dtype=torch.float32)
        weights, placement = objective.layout.split(theta), objective.placement
        random, towers = np.random.default_rng(seed), (objective.left, objective.right)
        while True:
            for batch in np.array_split(random.permutation(len(rows)), len(rows) // self.batch):
                p, q = (
                    side.network.run(
                        weights, side.network.inputs(ends[batch], placement), placement
                    )
                    for side, ends in zip(towers, (rows, cols), strict=True)
                )
                slopes = torch.addmm(-offsets[batch], p.output, q.output.T).softmax(dim=1)
                slopes.diagonal().sub_(1)
                gradient = torch.zeros_like(theta)
                p.pull(slopes @ q.output / len(batch), objective.layout.split(gradient))
                q.pull(slopes.T @ p.output / len(batch), objective.layout.split(gradient))
                yield gradient


def implicit_als(pairs, dimension, alpha, regularization, iterations=15):
    """Return ``implicit``'s two sets of factors, and its seconds, with BLAS limited as it asks."""
    from implicit.als import AlternatingLeastSquares

    pairs = sparse.csr_matrix(pairs, dtype=np.float32)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            dimension, regularization, alpha, iterations=iterations, use_gpu=False, random_state=0
        )
        start = time.perf_counter()
        model.fit(pairs, show_progress=False)
        return model.user_factors, model.item_factors, time.perf_counter() - start


def ease(pairs, regularization):
    """Return the scores of EASE (Steck, 2019), inverting on whichever side is shorter."""
    x = sparse.csr_array(pairs > 0, dtype=np.float32)
    wide = x.shape[0] < x.shape[1]
    gram = (x @ x.T if wide else x.T @ x).toarray()
    gram[np.diag_indices(len(gram))] += regularization
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(torch.from_numpy(gram))).numpy().T
    if not wide:
        return -(x @ inverse) / inverse.diagonal()
    solved = x.T @ inverse  # By Woodbury's identity, this is (XᵀX + λI)⁻¹ Xᵀ.
    diagonal = (1 - x.T.multiply(solved).sum(axis=1)) / regularization
    return (solved / -diagonal[:, None]).T


def rp3beta(pairs, alpha, beta, neighbours):
    """Return the scores of RP3beta (Paudel et al., 2017): a three-step walk, less popularity."""
    x = sparse.csr_array(pairs > 0, dtype=np.float32)
    by_row, by_col = (np.maximum(x.sum(axis=axis), 1) for axis in (1, 0))
    to_cols = sparse.diags_array(by_row**-alpha) @ x
    to_rows = sparse.diags_array(by_col**-alpha) @ x.T.tocsr()
    walk = to_rows @ (to_cols @ sparse.diags_array(by_col**-beta))
    for row in np.flatnonzero(np.diff(walk.indptr) > neighbours):
        weights = walk.data[walk.indptr[row] : walk.indptr[row + 1]]
        weights[np.argpartition(-weights, int(neighbours))[int(neighbours) :]] = 0
    walk.eliminate_zeros()
    return (x @ walk).toarray()


def tune(score, start, moves):
    """Return the settings that none of the ``moves``, each a factor for every setting, improves."""
    scores = {start: score(*start)}
    while True:
        for move in moves:
            near = tuple(float(f"{a * b:.4g}") for a, b in zip(start, move, strict=True))
            if near not in scores:
                scores[near] = score(*near)
            if scores[near] > 1.001 * scores[start]:
                start = near
                break
        else:
            return start


def each_way(*factors):
    """Return the moves that multiply or divide one setting by its factor."""
    return [
        tuple(factor**sign if i == j else 1 for j in range(len(factors)))
        for i, factor in enumerate(factors)
        for sign in (1, -1)
    ]
