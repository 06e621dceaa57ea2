"""Rehearsals of the jobs that build on the solver, and of the papers' methods."""

from importlib.util import find_spec
from itertools import product

import numpy as np

import matchless


def studies() -> None:
    random = np.random.default_rng(0)
    age, income = random.normal(size=(2, 3000))
    people = {"age": age, "income": income, "sex": random.choice(["f", "m"], 3000)}
    people["treat"] = random.random(3000) < 1 / (1 + np.exp(1 - age))
    designs: list[dict] = [{}, {"caliper": 0.2, "ratio": 2}, {"method": "full"}, {"replace": True}]
    designs += [{"exact": ["sex"]}, {"fine_balance": "sex"}]
    for distance, design in product(["propensity", "mahalanobis"], designs):
        matchless.match_study(
            people, "treat", ["age", "income"], distance=distance, **design
        ).verify()


def clustering() -> None:
    from matchless.clustering import BalancedKMeans

    for width, dtype in product([2, 40], [np.float32, np.float64]):
        points = np.random.default_rng(0).random((3000, width)).astype(dtype)
        BalancedKMeans(8, max_iter=3).fit(points).predict(points)


def linkage() -> None:
    random = np.random.default_rng(0)
    names = ["".join(letters) for letters in random.choice(list("abcdefghij"), (1000, 12))]
    left = {"name": names, "size": random.random(1000)}
    matchless.link(left, {"name": [name[1:] for name in names], "size": left["size"]})


def quadratic() -> None:
    from scipy import sparse

    random = np.random.default_rng(0)
    for largest, symmetric, whole in product([10, 10**6], [True, False], [True, False]):
        matrices = random.integers(largest, size=(2, 12, 12)) + (0 if whole else 0.1)
        flow, distance = matrices + symmetric * matrices.transpose(0, 2, 1)
        matchless.quadratic_assignment(flow, distance, max_steps=1000)
    edges = [sparse.csr_array(each, dtype=float) for each in random.random((2, 400, 400)) < 0.01]
    first, second = (each + each.T for each in edges)
    matchless.quadratic_assignment(first, second, maximize=True, max_steps=1)


def shapes() -> None:
    from scipy.spatial import ConvexHull

    from matchless.shapes import match_shapes

    ball = np.random.default_rng(0).normal(size=(1000, 3))
    ball /= np.linalg.norm(ball, axis=1, keepdims=True)
    faces, points = ConvexHull(ball).simplices, ball * [1, 2, 3] + ball[:, ::-1] ** 2 / 4
    for cloud in points, points[:, :2], points[:50]:
        matchless.align(cloud, cloud + 1)
    if find_spec("robust_laplacian"):
        match_shapes(points, points + 1, source_faces=faces, target_faces=faces)


def automata() -> None:
    from matchless.automata import learn

    random = np.random.default_rng(0)
    for symbols in 3, 300:
        sequences = list(random.zipf(1.5, (1000, 8)) % symbols)
        model = learn(sequences, max_states=10)
        model.log_probability(sequences[:2])
        model.predict(sequences[:2])
        model.sample(2)


def similarity() -> None:
    from matchless.similarity import TwoTower

    pairs = dict(zip("ab", np.random.default_rng(0).integers(100, size=(2, 2000)), strict=True))
    for dtype, optimizer in product(["float32", "float64"], [None, "newton"]):
        model = TwoTower(8, optimizer=optimizer, max_steps=2, dtype=dtype).fit(pairs)
        model.recommend([0, 1], k=3)


def layers() -> None:
    import torch

    from matchless.ordering import PermutationOptimization

    for dtype in torch.float32, torch.float64:
        layer = PermutationOptimization(features=1).to(dtype)
        layer(torch.rand(8, 64, 1, dtype=dtype)).square().sum().backward()
