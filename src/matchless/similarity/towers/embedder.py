"""A trained tower on its own, for entities that training never saw."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from matchless.runtime.errors import InputError
from matchless.similarity.data.features import Encoder
from matchless.similarity.linear_systems import Ridge
from matchless.similarity.placement import Placement
from matchless.similarity.towers.base import Blocks, Network, chunks_of
from matchless.similarity.towers.layers import MLP, IdTable, Layers, Linear
from matchless.similarity.towers.modules import Module
from matchless.similarity.training.task import Entities

_RIDGE_STEPS = 50  # Conjugate gradients meet their tolerance well before this.
# These are tried in order, until the error rises. The features have a mean squared length of one.
_RIDGE_PENALTIES = (64.0, 16.0, 4.0, 1.0, 0.25, 1 / 16, 1 / 64)


@dataclass(frozen=True)
class Embedder:
    """One side's tower, less its id table, on the host.

    Attributes:
        side: ``"row"`` or ``"col"``.
        tower: ``None`` for a module that was saved, and not handed to ``load``.
        weights: A built-in tower's blocks, or a module's ``state_dict``.
        encoder: ``None`` if the side has no features.
    """

    side: str
    tower: Linear | MLP | nn.Module | None
    weights: dict[str, np.ndarray]
    encoder: Encoder | None

    def __call__(self, features: Any, like: np.ndarray) -> np.ndarray:
        """Return embeddings of the type and length of those in ``like``."""
        if self.encoder is None:
            raise InputError(f"the model was trained without {self.side}_features.")
        if self.tower is None:
            raise InputError(
                f"{self.side}_tower is a torch module, whose code is not saved; "
                f"pass a new one: TwoTower.load(path, {self.side}_tower=module)."
            )
        matrix = self.encoder(features, "features")
        count, placement = matrix.shape[0], _on_host(like)
        if isinstance(self.tower, nn.Module):
            module = Module(self.side, self.tower, count, matrix, placement)
            return _embed(module, module.start, placement)
        weights = {name: placement.tensor(value) for name, value in self.weights.items()}
        layers = Layers(self.side, self.tower, count, matrix, like.shape[1])
        return _embed(layers, weights, placement)


def _embed(network: Network, weights: Blocks, placement: Placement) -> np.ndarray:
    result = placement.zeros(network.count, network.dimension)
    for rows in chunks_of(network.count, network, placement):
        result[rows] = network.run(weights, network.inputs(rows, placement), placement).output
    return result.numpy()


def _on_host(like: np.ndarray) -> Placement:
    return Placement(dtype=getattr(torch, like.dtype.name))


def detach_tower(
    entities: Entities, network: Network, blocks: Blocks, feature_scale: float
) -> Embedder:
    """Return the trained ``network`` as an embedder."""
    tower, side = entities.tower, entities.side
    if isinstance(network, Module):
        with torch.no_grad():
            for block, parameter in network.start.items():
                parameter.copy_(blocks[block])
        state = {name: value.numpy() for name, value in network.module.cpu().state_dict().items()}
        return Embedder(side, network.module, state, entities.encoder)
    assert isinstance(network, Layers)
    if not isinstance(tower, Linear | MLP) or entities.features is None:
        return Embedder(side, Linear(ids=False), {}, None)
    weights = {name: blocks[name].cpu().numpy().copy() for name in network.layers}
    weights[network.projection] = blocks[network.projection].cpu().numpy() * feature_scale
    return Embedder(side, replace(tower, ids=False), weights, entities.encoder)


def regress_tower(entities: Entities, vectors: np.ndarray, active: np.ndarray) -> Embedder:
    """Give an id table an embedder by ridge regression, and embed those not ``active`` with it.

    The penalty is the one that best predicts every fifth vector from the others.
    """
    assert isinstance(entities.tower, IdTable)
    placement = _on_host(vectors)

    def fit(chosen: np.ndarray, penalty: float) -> np.ndarray:
        start = placement.zeros(entities.features.shape[1], vectors.shape[1])
        ridge = Ridge(entities.features[chosen], placement, penalty)
        return ridge.correction(start, placement.tensor(vectors[chosen]), _RIDGE_STEPS).numpy()

    known = np.flatnonzero(active)
    held, rest = known[4::5], np.delete(known, slice(4, None, 5))
    best, least = _RIDGE_PENALTIES[0], np.inf
    for penalty in _RIDGE_PENALTIES:
        error = np.square(entities.features[held] @ fit(rest, penalty) - vectors[held]).sum()
        if error > least:
            break
        best, least = penalty, error
    weights = fit(known, best)
    vectors[~active] = entities.features[np.flatnonzero(~active)] @ weights
    blocks = {f"{entities.side}.features": weights}
    return Embedder(entities.side, Linear(ids=False), blocks, entities.encoder)
