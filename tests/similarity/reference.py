"""Small problems, and the objective written out over the whole m × n matrix in float64."""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import elu, softplus

from matchless.similarity.objective.all_pairs import Objective
from matchless.similarity.objective.losses import LOSSES
from matchless.similarity.objective.shards import Shard
from matchless.similarity.placement import Placement
from matchless.similarity.towers.layers import MLP, Layers

ROWS, COLS, OMEGA, LAMBDA = 7, 9, 0.7, 0.3


def placement_on(device, **changes):
    device = torch.device(device)
    return replace(Placement(device, device, torch.float64), **changes)


def small_features(kind):
    random = np.random.default_rng(1)
    dense = [random.normal(size=(n, 6)) * (random.random((n, 6)) < 0.7) for n in (ROWS, COLS)]
    return {"dense": dense, "sparse": map(sparse.csr_array, dense), "none": [None, None]}[kind]


def small_objective(placement, loss="logistic", tower=None, features="dense", networks=None):
    """Random weights, confidences, id scales and imputed labels, with an empty row and column."""
    random = np.random.default_rng(0)
    labels = (random.random((ROWS, COLS)) < 0.4) * random.choice([1.0, 1.0, -1.0], (ROWS, COLS))
    labels[2], labels[:, 4] = 0, 0
    networks = networks or [
        Layers(side, tower or MLP((5,), ids=False), count, matrix, 3, np.linspace(0.5, 1.5, count))
        for side, count, matrix in zip(
            ("row", "col"), (ROWS, COLS), small_features(features), strict=True
        )
    ]
    tensor = placement.tensor
    left, right = (
        Shard(
            n,
            tensor(2 * random.random(n.count)),
            tensor(random.normal(size=(n.count, 2))),
            placement,
        )
        for n in networks
    )
    pairs, confidences = map(
        sparse.csr_array, (labels, (labels != 0) * random.uniform(0.1, 3, labels.shape))
    )
    return Objective(pairs, left, right, LOSSES[loss], OMEGA, LAMBDA, confidences)


def random_vector(objective, seed):
    return objective.placement.tensor(
        np.random.default_rng(seed).normal(size=objective.layout.size) / 2
    )


def _embed(network, blocks):
    features = network.features
    if features is not None:
        features = torch.tensor(features.toarray() if sparse.issparse(features) else features)
    if not isinstance(network, Layers):
        weights = {name: blocks[block] for name, block in network.blocks.items()}
        x = torch.arange(network.count) if features is None else features
        device = next(network.module.parameters()).device
        weights = {name: value.to(device) for name, value in weights.items()}
        return torch.func.functional_call(network.module, weights, x.to(device)).cpu()
    x = blocks[network.table] * torch.tensor(network.id_scales)[:, None] if network.table else 0
    x = x + features @ blocks[network.projection] if network.projection else x
    for name in network.layers:
        x = elu(x) @ blocks[name][:-1] + blocks[name][-1]
    return x


def dense_twin(objective, theta):
    """Return the value, the gradient and the explicit Gauss-Newton matrix, on the host."""
    left, right, theta = objective.left, objective.right, theta.cpu()
    labels = torch.tensor(objective.pairs.toarray())
    weights = objective.omega * (left.weights @ right.weights.T).cpu()
    confidences = torch.tensor(objective.confidences.toarray())
    imputed = (left.imputed @ right.imputed.T).cpu()

    def scores(theta):
        blocks = objective.layout.split(theta)
        return _embed(left.network, blocks) @ _embed(right.network, blocks).T

    def data(s):
        logistic = objective.loss is LOSSES["logistic"]
        observed = softplus(-labels * s, threshold=700) if logistic else (labels - s) ** 2 / 2
        return torch.where(
            labels != 0, confidences * observed, weights * (imputed - s) ** 2 / 2
        ).sum()

    def value(theta):
        return data(scores(theta)) + objective.regularization / 2 * theta @ theta

    derivative = torch.autograd.functional.jacobian
    jacobian = derivative(lambda theta: scores(theta).flatten(), theta)
    slopes = lambda s: derivative(data, s, create_graph=True).sum()  # noqa: E731
    curvature = derivative(slopes, scores(theta)).flatten()
    matrix = (jacobian.T * curvature) @ jacobian + objective.regularization * torch.eye(
        len(theta), dtype=torch.float64
    )
    return float(value(theta)), derivative(value, theta), matrix


def assert_close(found, expected, tolerance=1e-10):
    found, expected = torch.as_tensor(found).cpu(), torch.as_tensor(expected).cpu()
    assert (found - expected).norm() <= tolerance * expected.norm()


def assert_matches_dense(objective):
    theta, direction = random_vector(objective, 1), random_vector(objective, 2)
    value, gradient, matrix = dense_twin(objective, theta)
    point, product = objective.at(theta), matrix @ direction.cpu()
    assert abs(point.value - value) <= 1e-10 * value
    assert_close(point.gradient(), gradient)
    assert_close(point.gauss_newton(direction), product)
    assert abs(point.curvature(direction) / float(direction.cpu() @ product) - 1) <= 1e-10


def planted(rows=120, cols=60, groups=4, seed=0):
    """Return training and test pairs in which row i likes the columns j with j ≡ i mod groups."""
    random = np.random.default_rng(seed)
    inside = np.arange(rows)[:, None] % groups == np.arange(cols) % groups
    draw = random.random((rows, cols))
    return sparse.csr_array(inside & (draw < 0.55)), sparse.csr_array(inside & (draw >= 0.55))
