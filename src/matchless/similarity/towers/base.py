"""What the objective asks of a tower, and how two towers' parameters lie in one vector."""

import math
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from matchless.runtime.threads import spans
from matchless.similarity.placement import Placement

Blocks = dict[str, Tensor]
"""Named pieces of a parameter vector, each a view in its own shape."""

Selection = slice | np.ndarray
"""Some of a side's entities: a range of them, or their indices."""

Factors = Iterable[tuple[str, Tensor, Tensor]]
"""For each named block, two matrices whose Kronecker product is near its Gauss-Newton matrix.

The first acts on the block's rows and the second on its columns. A vector stands for a diagonal.
"""

# A chunk holds about this many numbers: 64 MB of float32 on the host, and 1 GB on a GPU.
_HOST_NUMBERS, GPU_NUMBERS = 1 << 24, 1 << 28


class Pass(Protocol):
    """A tower's run over one chunk. Blocks live in the store, all else on the device."""

    output: Tensor

    def push(self, direction: Blocks) -> Tensor:
        """Return ``J · direction``: how the output moves with the parameters."""

    def pull(self, cotangent: Tensor, gradient: Blocks) -> None:
        """Add ``Jᵀ · cotangent`` to ``gradient``."""

    def measure(self, importance: Tensor, output_factor: Tensor, sums: Blocks) -> None:
        """Add this chunk's share of what ``Network.factors`` needs to ``sums``."""


class Network(Protocol):
    """A tower together with the inputs of its ``count`` entities.

    Attributes:
        shapes: The shape of each block of parameters. Towers share a block by giving it one name.
        width: About how many numbers a pass keeps for each entity.
    """

    count: int
    dimension: int
    shapes: dict[str, tuple[int, ...]]
    width: int

    def initialize(self, weights: Blocks, generator: torch.Generator) -> None:
        """Fill this tower's blocks with starting values."""

    def inputs(self, entities: Selection, placement: Placement) -> Any:
        """Return what ``run`` needs for these entities."""

    def run(self, weights: Blocks, inputs: Any, placement: Placement) -> Pass:
        """Embed the entities that ``inputs`` stands for."""

    def factors(self, weights: Blocks, sums: Blocks, output_factor: Tensor) -> Factors:
        """Return the Kronecker factors, given the sums over all entities."""


class Layout:
    """The place of every block in the one vector that the optimisers see."""

    def __init__(self, *networks: Network) -> None:
        self.shapes = {name: shape for each in networks for name, shape in each.shapes.items()}
        self._sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(self._sizes)

    def split(self, vector: Tensor) -> Blocks:
        """Return views of ``vector``."""
        pieces = zip(self.shapes.items(), vector.split(self._sizes), strict=True)
        return {name: piece.view(shape) for (name, shape), piece in pieces}


def chunks_of(count: int, network: Network, placement: Placement) -> list[slice]:
    """Cut ``count`` entities into the chunks that ``network`` takes at once."""
    numbers = GPU_NUMBERS if placement.store.type == "cuda" else _HOST_NUMBERS
    return spans(count, placement.chunk_size or max(1, numbers // network.width))


def accumulate(sums: Blocks, name: str, term: Tensor) -> None:
    """Add ``term`` to ``sums[name]``, which may not exist yet."""
    sums[name] = term + sums.get(name, 0)  # Always a new tensor: ranks add these up in place.
