"""The built-in towers: an id table, a linear map and an MLP, with their derivatives by hand."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from matchless.runtime.checks import whole_number
from matchless.runtime.errors import InputError, Option
from matchless.similarity.placement import Placement
from matchless.similarity.towers.base import Blocks, Factors, Selection, accumulate
from matchless.tensors.sparse import Pattern

# Of 0.01, 0.1 and 1, this standard deviation of the first layer ranked best on MovieLens. A linear
# tower with more dimensions than the usual starts smaller, so that its first scores are no larger.
_INITIAL_SPREAD = 0.1
USUAL_DIMENSION = 64
# With more dense features than this, the preconditioner keeps only their diagonal.
_MOST_DENSE_FACTOR = 1024


@dataclass(frozen=True)
class IdTable:
    """One free vector for each entity: matrix factorisation.

    Features do not shape the vectors. If there are any, a ridge regression from them to the
    vectors embeds the entities that have no observed pair.
    """

    ids: ClassVar[bool] = True
    hidden: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class Linear:
    """A tower that is a linear map of the features.

    Args:
        ids: Whether each row or column also has a free vector of its own.
    """

    ids: bool = True
    hidden: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class MLP:
    """A tower that is a ``Linear`` one, followed by fully connected layers with ELU.

    Args:
        hidden: The width of each hidden layer.
        ids: Whether each row or column also has a free vector of its own.
    """

    hidden: tuple[int, ...] = (64, 64)
    ids: bool = True

    def __post_init__(self) -> None:
        widths = tuple(whole_number(width, "each of hidden", least=1) for width in self.hidden)
        object.__setattr__(self, "hidden", widths)


@dataclass(frozen=True)
class _Inputs:
    entities: slice | Tensor
    id_scales: Tensor | None
    features: Tensor | None = None  # The dense rows, or else the values that go with the pattern.
    pattern: Pattern | None = None


class Layers:
    """A built-in tower and its inputs.

    The first layer has no bias, and a block each for ids and features. Every later block holds its
    bias as its last row. Ids and sparse features are worked on in the store, so their weights,
    which can be most of the model, never have to fit on the device.

    An entity's row of the id table is multiplied by its entry in ``id_scales``, if there are any.
    Under a penalty on the table, a smaller scale is the same as a greater penalty on its vector.
    """

    def __init__(
        self,
        side: str,
        tower: IdTable | Linear | MLP,
        count: int,
        features: Any,
        dimension: int,
        id_scales: np.ndarray | None = None,
    ) -> None:
        if features is None and not tower.ids:
            raise InputError(
                "{tower} has ids=False, so it needs {features}.",
                tower=Option(f"{side}_tower"),
                features=Option(f"{side}_features"),
            )
        widths = [*tower.hidden, dimension]
        self.count, self.features, self.dimension = count, features, dimension
        self.id_scales = id_scales
        self.table = f"{side}.ids" if tower.ids else ""
        self.projection = f"{side}.features" if features is not None else ""
        self.layers = [f"{side}.layer{depth + 1}" for depth in range(len(tower.hidden))]
        self.shapes: dict[str, tuple[int, ...]] = {}
        if self.table:
            self.shapes[self.table] = (count, widths[0])
        if self.projection:
            self.shapes[self.projection] = (features.shape[1], widths[0])
        for name, (fan_in, fan_out) in zip(self.layers, pairwise(widths), strict=True):
            self.shapes[name] = (fan_in + 1, fan_out)
        dense = features.shape[1] if isinstance(features, np.ndarray) else 0
        self.width = 3 * sum(widths) + dense

    def initialize(self, weights: Blocks, generator: torch.Generator) -> None:
        shrink = 1 if self.layers else min(1, USUAL_DIMENSION / self.dimension) ** 0.5
        for name, shape in self.shapes.items():
            spread = (shape[0] - 1) ** -0.5 if name in self.layers else _INITIAL_SPREAD * shrink
            # Drawn on the host, so that a seed means the same on every device.
            weights[name].copy_(torch.randn(shape, generator=generator).mul_(spread))
            if name in self.layers:
                weights[name][-1] = 0

    def inputs(self, entities: Selection, placement: Placement) -> _Inputs:
        index: Any = entities
        if not isinstance(entities, slice):
            index = torch.as_tensor(entities, device=placement.store)
        scales = (
            None if self.id_scales is None else placement.tensor(self.id_scales[entities, None])
        )
        if self.features is None:
            return _Inputs(index, scales)
        rows = self.features[entities]
        if sparse.issparse(rows):
            return _Inputs(index, scales, placement.tensor(rows.data), placement.pattern(rows))
        return _Inputs(index, scales, placement.tensor(rows))

    def run(self, weights: Blocks, inputs: _Inputs, placement: Placement) -> "_Pass":
        return _Pass(self, weights, inputs, placement)

    def factors(self, weights: Blocks, sums: Blocks, output_factor: Tensor) -> Factors:
        factor = output_factor
        for name in reversed(self.layers):
            yield name, sums[name], factor
            matrix = weights[name][:-1].to(factor)
            mass = sums[name][-1, -1].clamp(min=1e-30)
            factor = (matrix @ factor @ matrix.T) * (sums[f"{name} slopes"].to(factor) / mass)
        yield from ((name, sums[name], factor) for name in (self.table, self.projection) if name)


class _Pass:
    def __init__(self, tower: Layers, weights: Blocks, inputs: _Inputs, placement: Placement):
        self._tower, self._inputs, self._placement = tower, inputs, placement
        self._layers = [weights[name].to(placement.device) for name in tower.layers]
        self._activations = []
        signal = self._first_layer(weights)
        for layer in self._layers:
            self._activations.append(torch.nn.functional.elu(signal))
            signal = torch.addmm(layer[-1], self._activations[-1], layer[:-1])
        self.output = signal

    @cached_property
    def _slopes(self) -> list[Tensor]:
        return [activation.clamp(max=0).add_(1) for activation in self._activations]

    @cached_property
    def _dense(self) -> Tensor:
        assert self._inputs.features is not None
        return self._inputs.features.to(self._placement.device)

    def _first_layer(self, weights: Blocks) -> Tensor:
        """The result may be a view of ``weights``, so it must not be written to."""
        tower, inputs, device = self._tower, self._inputs, self._placement.device
        if inputs.features is None:
            return self._id_vectors(weights).to(device)
        if inputs.pattern is None:
            signal = self._dense @ weights[tower.projection].to(device)
        else:
            signal = inputs.pattern.times(inputs.features, weights[tower.projection])
        if tower.table:
            signal += self._id_vectors(weights).to(signal.device)
        return signal.to(device)

    def _id_vectors(self, weights: Blocks) -> Tensor:
        rows, scales = weights[self._tower.table][self._inputs.entities], self._inputs.id_scales
        return rows if scales is None else rows * scales

    def _add_rows(self, table: Tensor, rows: Tensor, power: int) -> None:
        """Add ``rows`` to this chunk's entities, each times that ``power`` of its id scale."""
        rows = rows.to(table.device)
        if self._inputs.id_scales is not None:
            rows = rows * self._inputs.id_scales**power
        if isinstance(self._inputs.entities, slice):
            table[self._inputs.entities].add_(rows)
        else:
            table.index_add_(0, self._inputs.entities, rows)

    def push(self, direction: Blocks) -> Tensor:
        change = self._first_layer(direction)
        for depth, name in enumerate(self._tower.layers):
            moved = direction[name].to(change.device)
            direct = torch.addmm(moved[-1], self._activations[depth], moved[:-1])
            change = direct.addmm_(change * self._slopes[depth], self._layers[depth][:-1])
        return change

    def pull(self, cotangent: Tensor, gradient: Blocks) -> None:
        tower, inputs, store = self._tower, self._inputs, self._placement.store
        for depth, name in reversed(list(enumerate(tower.layers))):
            gradient[name][:-1].add_((self._activations[depth].T @ cotangent).to(store))
            gradient[name][-1].add_(cotangent.sum(0).to(store))
            cotangent = (cotangent @ self._layers[depth][:-1].T).mul_(self._slopes[depth])
        if tower.table:
            self._add_rows(gradient[tower.table], cotangent, 1)
        if inputs.pattern is not None and inputs.features is not None:
            out = gradient[tower.projection]
            inputs.pattern.add_transposed(inputs.features, cotangent.to(store), out)
        elif tower.projection:
            gradient[tower.projection].add_((self._dense.T @ cotangent).to(store))

    def measure(self, importance: Tensor, output_factor: Tensor, sums: Blocks) -> None:
        tower, inputs, placement = self._tower, self._inputs, self._placement
        root = importance.sqrt()[:, None]
        for name, activation, slope in zip(
            tower.layers, self._activations, self._slopes, strict=True
        ):
            accumulate(sums, name, _square(torch.cat([activation * root, root], dim=1)))
            accumulate(sums, f"{name} slopes", _square(slope * root))
        if tower.table:
            if tower.table not in sums:
                sums[tower.table] = placement.zeros(tower.count)
            self._add_rows(sums[tower.table][:, None], importance[:, None], 2)
        if inputs.pattern is not None and inputs.features is not None:
            if tower.projection not in sums:
                sums[tower.projection] = placement.zeros(tower.features.shape[1])
            column, out = importance.to(placement.store)[:, None], sums[tower.projection][:, None]
            inputs.pattern.add_transposed(inputs.features.square(), column, out)
        elif tower.projection:
            accumulate(sums, tower.projection, second_moment(self._dense * root))


def _square(x: Tensor) -> Tensor:
    return x.T @ x


def second_moment(x: Tensor) -> Tensor:
    """Return ``xᵀx``, or only its diagonal where the whole would be too slow to decompose."""
    return _square(x) if x.shape[1] <= _MOST_DENSE_FACTOR else x.square().sum(0)
