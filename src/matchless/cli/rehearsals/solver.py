"""Rehearsals of matching and transport."""

from itertools import product

import numpy as np

import matchless

_SIZE = 1000  # Just too large for the dense method.


def _points(width: int, dtype: type = np.float64, size: int = _SIZE) -> np.ndarray:
    return (10 * np.random.default_rng(0).normal(size=(2, size, width))).astype(dtype)


def _weights(size: int) -> np.ndarray:
    return np.random.default_rng(0).dirichlet(np.ones(size), 2)


def _distances() -> np.ndarray:
    x, y = _points(2)
    return np.square(x[:, None] - y).sum(2)


def small() -> None:
    """The short ways for small problems, alone and in batches."""
    x, y = _points(2, size=5)
    matchless.match(x, y)
    for dtype in np.float32, np.float64, np.int64:
        costs = _points(5, dtype, 5)
        matchless.linear_sum_assignment(costs[0])
        matchless.assign_batch(costs)[0]
        matchless.assign_batch([costs[0], costs[1, :3]])
    for metric in "cosine", "haversine":
        matchless.match(x, y, metric=metric)
    matchless.verify(matchless.match(x, y, groups=([0, 0, 1, 1, 1],) * 2), x, y)


def small_transport() -> None:
    """The same for transport."""
    costs, (a, b) = _points(5, size=5), _weights(5)
    matchless.emd(a, b, costs[0])
    matchless.transport_batch(costs)


def vectors() -> None:
    """The scans of each metric, in few dimensions and in many."""
    metrics = "sqeuclidean", "euclidean", "cosine", "dot", "cityblock"
    for width, dtype in product([1, 3, 40], [np.float64, np.float32]):
        x, y = _points(width, dtype)
        for metric in metrics:
            matchless.verify(matchless.match(x, y, metric=metric), x, y, metric=metric)
        matchless.match(x, y[:700], max_cost=100 * width)
        matchless.match(x, y[:700], calipers={0: 5}, partial=True)
    x, y = _points(2)
    matchless.match(x, y, metric="haversine")
    matchless.match(x, y, metric=lambda p, q: p @ q.T, calipers={0: 5}, partial=True)
    matchless.match(*_points(3, size=5 * _SIZE))


def precisions() -> None:
    """The scans of short and long vectors, and the finer ones that far clumps call for."""
    for width, dtype in product([2, 8, 16, 1000], [np.float64, np.float32]):
        points = _points(width, dtype, 800)
        clumps = points + 1e5 * np.random.default_rng(0).integers(2, size=(2, 800, 1))
        for x, y in points, clumps.astype(dtype):
            matchless.match(x, y)
        x, y = points
        matchless.match(x, y, metric="cityblock")


def matrices() -> None:
    """The scans of dense and sparse matrices of each type, and of sparse vectors."""
    from scipy import sparse

    for dtype in np.float64, np.float32, np.int64, np.int32, np.int16, np.uint8:
        dense = np.minimum(_distances(), 250).astype(dtype)
        near = sparse.csr_array(np.where(dense < 30, dense + 1, 0))
        for cost in dense, dense.T, dense[:, :700], near:
            matchless.verify(matchless.assign(cost, partial=True), cost=cost, partial=True)
    x, y = (sparse.csr_array(np.maximum(side, 10) - 10) for side in _points(200))
    matchless.match(x, y, metric="cosine")
    size = 200 * _SIZE
    band = sparse.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=(size, size)).tocsr()
    matchless.assign(band[np.random.default_rng(0).permutation(size)])


def loads() -> None:
    """Weights, capacities and minimums, and the greedy answer to a time limit."""
    (x, y), (a, b) = _points(2, size=3 * _SIZE), _weights(3 * _SIZE)
    for width in 1, 2:
        p, q = x[:, :width], y[:, :width]
        matchless.verify(matchless.transport(p, q, a, b), p, q, a=a, b=b)
        matchless.match(p, q[:10], col_capacity=400)
        matchless.match(p, q[:500], col_capacity=10, col_minimum=2)
        matchless.match(p, q[:1000], ratio=2, max_cost=4)
    matchless.transport(x, y, a, b, mass=0.5)
    matchless.match(x, y, groups=(np.arange(len(x)) % 2,) * 2, time_limit=0)
