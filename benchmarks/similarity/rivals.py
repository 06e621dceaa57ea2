"""Other ways to train. The neural ones run on our own towers, so only the method differs."""

import time
from contextlib import contextmanager
from itertools import product

import numpy as np
import torch
from scipy import sparse
from threadpoolctl import threadpool_limits

from matchless.similarity import TwoTower
from matchless.similarity.data.interactions import read_interactions
from matchless.similarity.optimizers.descent import Iterate
from matchless.similarity.training.fitting import placed
from matchless.similarity.training.task import Problem


@contextmanager
def objective_of(pairs, dimension, **options):
    """Yield the objective that ``TwoTower(dimension, **options)`` would minimise."""
    problem = Problem(
        TwoTower(dimension, **options), read_interactions(pairs), (None, None), (None, None), None
    )
    with placed(problem) as placement, torch.no_grad():
        yield problem.objective(problem.pairs, problem.first_guess(), placement)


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

    pairs = sparse.csr_matrix(pairs)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            dimension, regularization, alpha, iterations=iterations, use_gpu=False, random_state=0
        )
        start = time.perf_counter()
        model.fit(pairs, show_progress=False)
        return model.user_factors, model.item_factors, time.perf_counter() - start


def tune_als(score, start):
    """Return the (alpha, regularization) that no neighbour, diagonals too, beats on ``score``."""
    scores = {}
    while True:
        for a, r in product((0.5, 1, 2), (0.5, 1, 2)):
            if (near := (start[0] * a, start[1] * r)) not in scores:
                scores[near] = score(*near)
        if (best := max(scores, key=scores.get)) == start:
            return best
        start = best
