"""Any ``torch.nn.Module`` as a tower."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from matchless.runtime.errors import InputError, Option
from matchless.similarity.placement import Placement
from matchless.similarity.towers.base import Blocks, Factors, Selection, accumulate
from matchless.similarity.towers.layers import second_moment

_RANDOM_LAYERS = (nn.modules.dropout._DropoutNd, nn.RReLU)
# The probes repeat after this many entities. A prime avoids falling in step with their order.
_NOISE_ROWS = 4099


@dataclass(frozen=True)
class _Inputs:
    entities: np.ndarray
    features: Any


class Module:
    """A module and its inputs: rows of ``features`` or, without any, the entities' positions.

    Args:
        side: ``"row"`` or ``"col"``.
        module: It is moved to the device, and its parameters are where training starts.
        count: The number of entities.
        features: A dense or sparse matrix, or ``None``. The module always gets dense rows.
        placement: Where to work.
        other: The other side's module, if parameters may be shared with it.
    """

    def __init__(
        self,
        side: str,
        module: nn.Module,
        count: int,
        features: Any,
        placement: Placement,
        other: "Module | None" = None,
    ) -> None:
        self.module = module.to(placement.device, placement.dtype)
        self.label, self.count, self.features = f"{side}_tower", count, features
        taken = {id(value): block for block, value in other.start.items()} if other else {}
        trained = {name: value for name, value in module.named_parameters() if value.requires_grad}
        self.blocks = {name: taken.get(id(trained[name]), f"{side}.{name}") for name in trained}
        self.start: Blocks = {self.blocks[name]: value for name, value in trained.items()}
        self.shapes = {block: tuple(value.shape) for block, value in self.start.items()}
        self._refuse_random_layers()
        self._placement = placement
        self._probe = self.inputs(np.linspace(0, count - 1, 8).astype(np.int64), placement)
        self.dimension = self._check_outputs()
        layers = sum(getattr(layer, "out_features", 0) for layer in module.modules())
        self.width = 8 * (self.dimension + layers) + (0 if features is None else features.shape[1])

    def _refuse_random_layers(self) -> None:
        for name, layer in self.module.named_modules():
            place = f"{self.label}'s layer {name!r} ({type(layer).__name__})"
            if layer.training and isinstance(layer, _RANDOM_LAYERS) and getattr(layer, "p", 1):
                raise InputError(
                    f"{place} is random, and the line search needs the same objective each time. "
                    "Remove the dropout, or call .eval() on the tower."
                )
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and (
                layer.training or layer.running_mean is None
            ):
                raise InputError(
                    f"{place} uses batch statistics, so an embedding would depend on its chunk. "
                    "Use LayerNorm, or call .eval() on the tower to fix the statistics."
                )

    def _check_outputs(self) -> int:
        """Return the output's width, having seen that each row's output is its own."""
        x = self.tensor(self._probe, self._placement)
        with torch.no_grad():
            try:
                first, again, part = self.module(x), self.module(x), self.module(x[-3:])
            except (RuntimeError, IndexError) as error:
                given = "positions, as there are no features" if self.features is None else "rows"
                raise InputError(
                    f"{self.label} failed on its input ({given}: {x.dtype}, shape "
                    f"{tuple(x.shape)}): {error}"
                ) from error
        if not isinstance(first, Tensor) or first.ndim != 2 or len(first) != len(x):
            found = tuple(first.shape) if isinstance(first, Tensor) else type(first).__name__
            raise InputError(f"{self.label} must return shape ({len(x)}, k), but gave {found}.")
        if not first.isfinite().all():
            raise InputError(f"{self.label} returns NaN or infinity before any training.")
        slack = 1e-2 * float(first.abs().max())  # Generous, for matrix products in TF32.
        if not torch.allclose(first, again, atol=slack * 1e-3):
            raise InputError(f"{self.label} is random, as with dropout: two runs gave two answers.")
        if not torch.allclose(first[-3:], part, atol=slack):
            raise InputError(
                f"{self.label} uses batch statistics: a row's output depends on the other rows."
            )
        return first.shape[1]

    @cached_property
    def jacobian_product(self) -> Callable[["_Pass", Blocks], Tensor]:
        """Forward mode if every layer has it, and otherwise the double-backward trick."""
        weights = {block: value.detach() for block, value in self.start.items()}
        for method in (_Pass.forward_mode, _Pass.double_backward):
            try:
                method(self.run(weights, self._probe, self._placement), weights)
            except RuntimeError as error:
                cause = error
            else:
                return method
        raise InputError(
            "{label} has a layer with neither forward-mode nor second derivatives, which Newton's "
            "method needs; use {optimizer}. Torch says: {cause}",
            label=self.label,
            optimizer=Option("optimizer", "gd"),
            cause=cause,
        )

    def initialize(self, weights: Blocks, generator: torch.Generator) -> None:
        for block, value in self.start.items():
            weights[block].copy_(value.detach())

    def inputs(self, entities: Selection, placement: Placement) -> _Inputs:
        if isinstance(entities, slice):
            positions = np.arange(entities.start, entities.stop)
        else:
            positions = entities.astype(np.int64)
        rows = positions if self.features is None else self.features[entities]
        if not sparse.issparse(rows):
            rows = torch.as_tensor(rows).to(placement.store)
        return _Inputs(positions, rows)

    def tensor(self, inputs: _Inputs, placement: Placement) -> Tensor:
        """Return the module's argument. Integers, such as token ids, stay integers."""
        rows = inputs.features
        rows = torch.as_tensor(rows.toarray()) if sparse.issparse(rows) else rows
        return rows.to(placement.device, placement.dtype if rows.is_floating_point() else None)

    def run(self, weights: Blocks, inputs: _Inputs, placement: Placement) -> "_Pass":
        return _Pass(self, weights, inputs, placement)

    def factors(self, weights: Blocks, sums: Blocks, output_factor: Tensor) -> Factors:
        one = output_factor.new_ones(1)
        for block in self.shapes:
            if f"{block} first" not in sums:
                # For any other parameter: the mean of its diagonal, from the random probe.
                yield block, sums[block].square().mean()[None], one
                continue
            first, second = sums[f"{block} first"], sums[f"{block} second"]
            first = first / sums["mass"].to(first).clamp(min=1e-30)
            yield block, first, second


@cache
def _noise(dimension: int) -> Tensor:
    """Random signs, read by an entity's position so that chunks and ranks make no difference."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(2, (_NOISE_ROWS, dimension), generator=generator) * 2.0 - 1


class _Pass:
    def __init__(self, tower: Module, weights: Blocks, inputs: _Inputs, placement: Placement):
        self._tower, self._entities, self._placement = tower, inputs.entities, placement
        self._x = tower.tensor(inputs, placement)
        self._leaves = {n: v.detach().requires_grad_() for n, v in self._local(weights).items()}
        with torch.enable_grad():
            self._graph = self._call(self._leaves)
        self.output = self._graph.detach()

    def _local(self, blocks: Blocks) -> dict[str, Tensor]:
        device = self._placement.device
        return {name: blocks[block].to(device) for name, block in self._tower.blocks.items()}

    def _call(self, parameters: Mapping[str, Tensor]) -> Tensor:
        return torch.func.functional_call(self._tower.module, dict(parameters), (self._x,))

    def _backward(self, cotangent: Tensor, create_graph: bool = False) -> tuple[Tensor, ...]:
        return _gradients(self._graph, list(self._leaves.values()), cotangent, create_graph)

    def forward_mode(self, direction: Blocks) -> Tensor:
        primals = {name: leaf.detach() for name, leaf in self._leaves.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # From torch's own use of jit.
            return torch.func.jvp(self._call, (primals,), (self._local(direction),))[1].detach()

    def double_backward(self, direction: Blocks) -> Tensor:
        """Differentiate the linear map v ↦ Jᵀv, whose own transpose is J."""
        with torch.enable_grad():
            v = torch.zeros_like(self.output, requires_grad=True)
            pulled, moves = self._backward(v, create_graph=True), self._local(direction).values()
            used = [(p, move) for p, move in zip(pulled, moves, strict=True) if p.requires_grad]
            return torch.autograd.grad([p for p, _ in used], v, [move for _, move in used])[0]

    def push(self, direction: Blocks) -> Tensor:
        if not self._graph.requires_grad:
            return torch.zeros_like(self.output)
        return self._tower.jacobian_product(self, direction)

    def pull(self, cotangent: Tensor, gradient: Blocks) -> None:
        for block, part in zip(self._tower.blocks.values(), self._backward(cotangent), strict=True):
            gradient[block].add_(part.to(self._placement.store))

    def measure(self, importance: Tensor, output_factor: Tensor, sums: Blocks) -> None:
        """Send back one random cotangent per row, with that row's curvature as its covariance.

        Its second moments at a ``Linear`` or an ``Embedding`` layer are that layer's output factor.
        """
        tower, root = self._tower, importance.sqrt()[:, None]
        values, basis = torch.linalg.eigh(output_factor.to("cpu", torch.float64))
        half = ((basis * values.clamp(min=0).sqrt()) @ basis.T).to(root)
        probe = (_noise(len(half))[self._entities % _NOISE_ROWS].to(root) * root) @ half
        with _calls(tower.module) as calls, torch.enable_grad():
            output = self._call(self._leaves)
        calls = [
            (name, x, y)
            for name, x, y in calls
            if f"{name}weight" in tower.blocks and y.shape[:-1] == (len(root),)
        ]
        sources = [*self._leaves.values(), *(y for _, _, y in calls)]
        parts = _gradients(output, sources, probe)
        accumulate(sums, "mass", importance.sum())
        for (name, x, _), back in zip(calls, parts[len(self._leaves) :], strict=True):
            block, outer = tower.blocks[f"{name}weight"], second_moment(back)
            if x.is_floating_point():
                factors = {block: (outer, second_moment(x * root))}
                if bias := tower.blocks.get(f"{name}bias"):
                    factors[bias] = (outer, importance.sum()[None])
            else:
                rows = importance.new_zeros(tower.shapes[block][0]).index_add_(0, x, importance)
                factors = {block: (rows, outer)}
            for key, (first, second) in factors.items():
                accumulate(sums, f"{key} first", first)
                accumulate(sums, f"{key} second", second)
        for block, part in zip(tower.blocks.values(), parts, strict=False):
            if f"{block} first" not in sums:
                accumulate(sums, block, part)


def _gradients(
    output: Tensor, sources: list[Tensor], cotangent: Tensor, graph: bool = False
) -> tuple[Tensor, ...]:
    """Return dense gradients, zero for a source that is not used, and keep the graph."""
    if not (sources and output.requires_grad):
        return tuple(torch.zeros_like(source) for source in sources)
    parts = torch.autograd.grad(
        output, sources, cotangent, retain_graph=True, create_graph=graph, materialize_grads=True
    )
    return tuple(part.to_dense() for part in parts)


@contextmanager
def _calls(module: nn.Module) -> Iterator[list[tuple[str, Tensor, Tensor]]]:
    """Record the name, input and output of each call to a ``Linear`` or an ``Embedding``."""
    calls: list[tuple[str, Tensor, Tensor]] = []

    def record(name: str, layer: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> Tensor:
        if arguments and output.requires_grad:
            calls.append((f"{name}." if name else "", arguments[0].detach(), output))
        return output.clone()  # The next layer may work in place.

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        yield calls
