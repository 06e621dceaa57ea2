"""A fit's data and towers, checked and lined up, from which each run's objective is made."""

import copy
import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from torch import nn

from matchless.runtime.checks import finite_array, real_number
from matchless.runtime.errors import InputError, Option
from matchless.similarity.data.features import Encoder, read_features
from matchless.similarity.data.ids import Ids, listed
from matchless.similarity.data.interactions import Interactions
from matchless.similarity.objective.all_pairs import Objective
from matchless.similarity.objective.losses import LOSSES
from matchless.similarity.objective.sides import Side
from matchless.similarity.options import Options, Tower
from matchless.similarity.placement import Placement
from matchless.similarity.towers.base import Network
from matchless.similarity.towers.layers import MLP, IdTable, Layers, Linear
from matchless.similarity.towers.modules import Module
from matchless.similarity.training.history import Settings


@dataclass(frozen=True)
class Entities:
    """The rows or the columns, with all that is given about them."""

    side: str
    ids: Ids
    tower: Tower
    features: Any = None
    encoder: Encoder | None = None
    weights: np.ndarray | None = None

    @property
    def learns_from_features(self) -> bool:
        """Whether the features enter the objective."""
        return self.features is not None and not isinstance(self.tower, IdTable)


def _entities(
    side: str, ids: Ids, id_column: str | None, tower: Tower | None, features: Any, weights: Any
) -> Entities:
    if tower is None:
        tower = IdTable() if features is None else Linear()
    encoder = None
    if features is not None:
        name = f"{side}_features"
        ids, features, present, encoder = read_features(features, name, ids, id_column)
        if not present.all() and (isinstance(tower, nn.Module) or not tower.ids):
            raise InputError(
                "{option} has no row for {ids}.",
                option=Option(name),
                ids=listed(ids.values[~present]),
            )
        if not isinstance(tower, nn.Module):
            encoder = encoder.normalizing(features if present.all() else features[present])
            features = encoder.normalize(features) * present[:, None]
            features = features.tocsr() if sparse.issparse(features) else features
    if weights is not None:
        weights = _weights(weights, f"{side}_weights", ids, id_column)
    return Entities(side, ids, tower, features, encoder, weights)


def _weights(weights: Any, name: str, ids: Ids, id_column: str | None) -> np.ndarray:
    if hasattr(weights, "keys"):
        named = dict(weights.items())
        values = np.ones(len(ids))
        values[ids.positions(list(named), name)] = finite_array(list(named.values()), name, 1)
    elif id_column is not None:
        raise InputError(f"the pairs have raw ids, so {name} must be a dictionary of id: weight.")
    else:
        values = finite_array(weights, name, ndim=1).astype(np.float64)
    if len(values) != len(ids):
        raise InputError(f"{name} must have {len(ids):,} values, but has {len(values):,}.")
    if values.min() < 0:
        raise InputError(f"{name} must not be negative, but one is {values.min()}.")
    return values


def _imputed(imputed: Any, shape: tuple[int, int]) -> list[np.ndarray]:
    """Return P̃ and Q̃ for one label, or check the pair that was given."""
    if not isinstance(imputed, tuple | list):
        label = real_number(imputed, "imputed")
        rank = int(label != 0)
        return [np.full((shape[0], rank), label), np.ones((shape[1], rank))]
    factors = [
        finite_array(factor, "imputed", ndim=2).astype(float, order="C") for factor in imputed
    ]
    shapes = [factor.shape for factor in factors]
    if len(factors) != 2 or shapes != [(count, shapes[0][1]) for count in shape]:
        raise InputError(
            "{imputed} must be a number, or arrays of shapes ({m}, r) and ({n}, r), but "
            "their shapes are {shapes}.",
            imputed=Option("imputed"),
            m=shape[0],
            n=shape[1],
            shapes=shapes,
        )
    return factors


class Problem:
    """Everything that stays the same from run to run.

    Attributes:
        rows: The rows, which include those that only the features name.
        cols: The columns, likewise.
        pairs: The labels of the observed pairs, as a CSR matrix.
        degrees: The number of pairs in each row, and in each column.
        loss: The name of the loss.
        imputed: P̃ and Q̃.
    """

    def __init__(
        self,
        options: Options,
        interactions: Interactions,
        features: tuple[Any, Any],
        weights: tuple[Any, Any],
        imputed: Any,
    ) -> None:
        if not (interactions.values.data > 0).any():
            raise InputError("interactions has no pair with a positive value to learn from.")
        self.options = options
        towers = copy.deepcopy((options.row_tower, options.col_tower))  # Sharing survives this.
        names = interactions.names or (None, None)
        self.rows = _entities(
            "row", interactions.rows, names[0], towers[0], features[0], weights[0]
        )
        self.cols = _entities(
            "col", interactions.cols, names[1], towers[1], features[1], weights[1]
        )
        values = interactions.values
        labels = values.data if options.graded else np.sign(values.data)
        self.pairs = sparse.csr_array((labels, values.indices, values.indptr), values.shape)
        self.pairs.resize((len(self.rows.ids), len(self.cols.ids)))
        self.degrees = _degrees(self.pairs)
        linear = all(isinstance(each.tower, IdTable | Linear) for each in (self.rows, self.cols))
        self.loss = options.loss or ("squared" if linear or options.graded else "logistic")
        label = LOSSES[self.loss].imputed if imputed is None else imputed
        self.imputed = _imputed(label, self.pairs.shape)

    def first_guess(self) -> Settings:
        """Return the settings that were given, and a rule of thumb for the others.

        λ shrinks the scores' singular values, so it starts at a share of the largest that chance
        alone would give to a matrix as full as this one.
        """
        options, pairs = self.options, self.pairs
        counts = [int(np.count_nonzero(degrees)) for degrees in self.degrees]
        label = float(np.abs(pairs.data).mean())
        guess = Settings(
            omega=0.4 * math.sqrt(pairs.nnz / math.prod(counts)),
            regularization=0.35 * label * sum(math.sqrt(pairs.nnz / count) for count in counts),
            popularity=0.0,
            feature_scale=1.0,
        )
        given = {name: getattr(options, name) for name in vars(guess)}
        return replace(guess, **{name: v for name, v in given.items() if v is not None})

    def knobs(self) -> list[str]:
        """Return the names of the settings to search for."""
        options = self.options
        if options.omega is not None and options.regularization is not None:
            return []
        scalable = any(
            each.learns_from_features and isinstance(each.tower, Linear | MLP)
            for each in (self.rows, self.cols)
        )
        wanted = {
            "popularity": self.cols.weights is None,
            "feature_scale": scalable,
            "regularization": True,
            "omega": True,
        }
        return [name for name, free in wanted.items() if free and getattr(options, name) is None]

    def networks(self, feature_scale: float, placement: Placement) -> list[Network]:
        """Return the two towers with their inputs."""
        sides, modules = (self.rows, self.cols), dict[str, Module]()
        for each in sides:
            if isinstance(each.tower, nn.Module):
                arguments = (each.side, each.tower, len(each.ids), each.features, placement)
                modules[each.side] = Module(*arguments, modules.get("row"))
        dimensions = {module.dimension for module in modules.values()}
        dimensions |= {self.options.dimension} if self.options.dimension else set()
        if len(dimensions) > 1:
            raise InputError(
                "the towers and {option} must agree, but give {found}.",
                option=Option("dimension"),
                found=sorted(dimensions),
            )
        dimension = dimensions.pop() if dimensions else 64

        def network(each: Entities) -> Network:
            if isinstance(each.tower, nn.Module):
                return modules[each.side]
            features = each.features * feature_scale if each.learns_from_features else None
            return Layers(each.side, each.tower, len(each.ids), features, dimension)

        return [network(each) for each in sides]

    def objective(self, pairs: Any, settings: Settings, placement: Placement) -> Objective:
        """Return the objective on ``pairs``, which may be only some of all the pairs."""
        sides = []
        for each, network, degrees, all_degrees, power, imputed in zip(
            (self.rows, self.cols),
            self.networks(settings.feature_scale, placement),
            _degrees(pairs),
            self.degrees,
            (0.0, settings.popularity),
            self.imputed,
            strict=True,
        ):
            weights = (1.0 + degrees) ** power
            weights /= weights.mean()
            if each.weights is not None:
                weights *= each.weights
            if each.learns_from_features:
                # An entity without a pair is new, not disliked by all, unless its weight says so.
                weights *= (degrees > 0) | ((all_degrees == 0) & (each.weights is not None))
            tensors = placement.tensor(weights), placement.tensor(imputed)
            sides.append(Side(network, *tensors, placement))
        loss = LOSSES[self.loss]
        return Objective(pairs, sides[0], sides[1], loss, settings.omega, settings.regularization)

    def fingerprint(self, *more: Any) -> str:
        """Return a digest of all that decides the course of a fit."""
        ignored = {"max_steps", "time_limit", "device", "host_cache", "chunk_size", "threads"}
        ignored |= {"progress", "row_tower", "col_tower"}
        names = [name for name in Options.__dataclass_fields__ if name not in ignored]
        parts = [[getattr(self.options, name) for name in names], self.pairs, *self.imputed, *more]
        for each in (self.rows, self.cols):
            parts += [each.features, each.weights, each.tower]
        digest = hashlib.sha256()
        for part in parts:
            for array in _arrays(part):
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()


def _arrays(value: Any) -> list[np.ndarray]:
    if sparse.issparse(value):
        return [np.array(value.shape), value.indptr, value.indices, value.data]
    if isinstance(value, np.ndarray):
        return [value]
    if isinstance(value, nn.Module):
        # Trained values are left out: a script that is run again draws new ones to start from.
        fixed = [t for t in (*value.parameters(), *value.buffers()) if not t.requires_grad]
        shapes = [(name, tuple(p.shape)) for name, p in value.named_parameters()]
        return [*_arrays(shapes), *(t.to_dense().cpu().double().numpy() for t in fixed)]
    return [np.frombuffer(repr(value).encode(), np.uint8)]


def _degrees(pairs: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.diff(pairs.indptr), np.bincount(pairs.indices, minlength=pairs.shape[1])
