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
from matchless.similarity.data.feedback import Feedback
from matchless.similarity.data.ids import Ids, listed
from matchless.similarity.data.interactions import Interactions, with_entries
from matchless.similarity.objective.all_pairs import Objective
from matchless.similarity.objective.losses import LOSSES
from matchless.similarity.objective.shards import Shard
from matchless.similarity.options import Options, Tower
from matchless.similarity.placement import Placement
from matchless.similarity.towers.base import Network
from matchless.similarity.towers.layers import MLP, USUAL_DIMENSION, IdTable, Layers, Linear
from matchless.similarity.towers.modules import Module
from matchless.similarity.training.history import Settings

# The first guess at ω is this times the root of the share of pairs observed, and that at λ is this
# share of the noise level. Both were near the best on MovieLens, citeulike-a and generated pairs.
_OMEGA_FACTOR, _NOISE_SHARE = 0.4, 0.35
# The search starts with a penalty that grows with the root of an entity's pairs, which won on
# MovieLens, Last.fm and citeulike-a. It goes with twice the ω.
_FIRST_FREQUENCY_SCALING, _ITS_OMEGA_FACTOR = 0.5, 2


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
    def has_ids(self) -> bool:
        """Whether the tower is a built-in one with a free vector for each entity."""
        return not isinstance(self.tower, nn.Module) and self.tower.ids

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


class Task:
    """Everything that stays the same from run to run.

    Attributes:
        rows: The rows, which include those that only the features name.
        cols: The columns, likewise.
        pairs: The values of the observed pairs.
        feedback: What those values mean.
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
        interactions, self.feedback = interactions.for_training(options.values)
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
        signs = self.feedback.kind == "signs" and not options.graded
        self.pairs = with_entries(values, np.sign(values.data) if signs else values.data)
        self.pairs.resize((len(self.rows.ids), len(self.cols.ids)))
        self.degrees = _degrees(self.pairs)
        self._linear = all(
            isinstance(each.tower, IdTable | Linear) for each in (self.rows, self.cols)
        )
        self.loss = options.loss or ("squared" if self._linear or options.graded else "logistic")
        label = LOSSES[self.loss].imputed if imputed is None else imputed
        self.imputed = _imputed(label, self.pairs.shape)

    def first_guess(self, placement: Placement, searching: bool = False) -> Settings:
        """Return the settings that were given, and a rule of thumb for the others.

        λ shrinks the scores' singular values, so it starts at a share of the largest that chance
        alone would give to a matrix as full as this one.
        """
        options, pairs = self.options, self.pairs
        if self.feedback.kind == "ratings" and not options.graded:
            pairs = pairs > self.feedback.threshold  # The other ratings weigh little.
        counts = [int(np.count_nonzero(degrees)) for degrees in _degrees(pairs)]
        label = float(np.abs(pairs.data).mean()) if options.graded else 1.0
        scaled = searching and "frequency_scaling" in self.free_settings()
        guess = Settings(
            omega=_OMEGA_FACTOR
            * math.sqrt(pairs.nnz / math.prod(counts))
            * (_ITS_OMEGA_FACTOR if scaled else 1),
            regularization=_NOISE_SHARE
            * label
            * sum(math.sqrt(pairs.nnz / count) for count in counts),
            popularity=0.0,
            feature_scale=1.0,
            frequency_scaling=_FIRST_FREQUENCY_SCALING if scaled else 0.0,
            dimension=self._dimension(placement),
        )
        given = {name: getattr(options, name) for name in vars(guess)}
        return replace(guess, **{name: v for name, v in given.items() if v is not None})

    def free_settings(self) -> list[str]:
        """Return the names of the settings to search for."""
        options = self.options
        if options.omega is not None and options.regularization is not None:
            return []
        sides = (self.rows, self.cols)
        scalable = any(
            each.learns_from_features and isinstance(each.tower, Linear | MLP) for each in sides
        )
        # A boost suits scores that start from zero, and columns that have had a chance to be liked.
        ranks_from_zero = self.loss == "squared" and not (options.graded or self.imputed[0].size)
        wanted = {
            "regularization": True,
            "popularity_boost": ranks_from_zero and self.cols.features is None,
            "frequency_scaling": self._linear and any(each.has_ids for each in sides),
            "popularity": self.cols.weights is None,
            "feature_scale": scalable,
            "omega": True,
            "dimension": self._linear,
        }
        return [name for name, free in wanted.items() if free and getattr(options, name) is None]

    def _modules(self, placement: Placement) -> dict[str, Module]:
        sides, modules = (self.rows, self.cols), dict[str, Module]()
        for each in sides:
            if isinstance(each.tower, nn.Module):
                arguments = (each.side, each.tower, len(each.ids), each.features, placement)
                modules[each.side] = Module(*arguments, modules.get("row"))
        return modules

    def _dimension(self, placement: Placement) -> int:
        """Return the dimension that the options or the modules fix, or else the usual one."""
        dimensions = {module.dimension for module in self._modules(placement).values()}
        dimensions |= {self.options.dimension} if self.options.dimension else set()
        if len(dimensions) > 1:
            raise InputError(
                "the towers and {option} must agree, but give {found}.",
                option=Option("dimension"),
                found=sorted(dimensions),
            )
        return dimensions.pop() if dimensions else USUAL_DIMENSION

    def networks(
        self, pairs: sparse.csr_array, settings: Settings, placement: Placement
    ) -> list[Network]:
        """Return the two towers with their inputs, for training on ``pairs``."""
        modules = self._modules(placement)

        def network(each: Entities, degrees: np.ndarray) -> Network:
            if isinstance(each.tower, nn.Module):
                return modules[each.side]
            features = each.features * settings.feature_scale if each.learns_from_features else None
            scales = None
            if settings.frequency_scaling and each.has_ids:
                scales = by_frequency(degrees, settings.frequency_scaling) ** -0.5
            return Layers(
                each.side, each.tower, len(each.ids), features, settings.dimension, scales
            )

        return list(map(network, (self.rows, self.cols), _degrees(pairs)))

    def objective(
        self, pairs: sparse.csr_array, settings: Settings, placement: Placement
    ) -> Objective:
        """Return the objective on ``pairs``, which may be only some of all the pairs."""
        sides = []
        for each, network, degrees, all_degrees, power, imputed in zip(
            (self.rows, self.cols),
            self.networks(pairs, settings, placement),
            _degrees(pairs),
            self.degrees,
            (0.0, settings.popularity),
            self.imputed,
            strict=True,
        ):
            weights = by_frequency(degrees, power)
            if each.weights is not None:
                weights *= each.weights
            if each.learns_from_features:
                # An entity without a pair is new, not disliked by all, unless its weight says so.
                weights *= (degrees > 0) | ((all_degrees == 0) & (each.weights is not None))
            tensors = placement.tensor(weights), placement.tensor(imputed)
            sides.append(Shard(network, *tensors, placement))
        labels, confidences = pairs, None
        if (
            not self.options.graded
            and (weighed := self.feedback.confidences(pairs.data)) is not None
        ):
            labels = with_entries(pairs, self.feedback.labels(pairs.data))
            confidences = with_entries(pairs, weighed)
        # The noise that λ is to suppress grows with the root of the number of pairs. With λ scaled
        # likewise, the settings that do best on some of the pairs carry over to all of them.
        penalty = settings.regularization * math.sqrt(pairs.nnz / self.pairs.nnz)
        (left, right), loss = sides, LOSSES[self.loss]
        return Objective(labels, left, right, loss, settings.omega, penalty, confidences)

    def fingerprint(self, *more: Any) -> str:
        """Return a digest of all that decides the course of a fit."""
        ignored = {"max_steps", "time_limit", "device", "host_cache", "chunk_size", "threads"}
        ignored |= {"progress", "distributed", "row_tower", "col_tower"}
        # These count below, where they have an effect.
        ignored |= {"values", "frequency_scaling", "popularity_boost"}
        names = [name for name in Options.__dataclass_fields__ if name not in ignored]
        parts = [[getattr(self.options, name) for name in names], self.pairs, *self.imputed, *more]
        for each in (self.rows, self.cols):
            parts += [each.features, each.weights, each.tower]
        if self.feedback != Feedback() or self.options.frequency_scaling:
            parts += [self.feedback, self.options.frequency_scaling]
        if self.options.popularity_boost is not None:
            parts += [self.options.popularity_boost]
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


def by_frequency(degrees: np.ndarray, power: float) -> np.ndarray:
    """Return a weight for each entity, in proportion to (1 + its pairs) ** power, of mean one."""
    weights = (1.0 + degrees) ** power
    return weights / weights.mean()


def _degrees(pairs: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    return np.diff(pairs.indptr), np.bincount(pairs.indices, minlength=pairs.shape[1])
