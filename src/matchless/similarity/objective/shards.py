"""One side of the objective: a tower run chunk by chunk, and the Gramians of what it gives."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from matchless.similarity.placement import Placement, gramian
from matchless.similarity.towers.base import Blocks, Network, Pass, Selection, chunks_of


class Shard:
    """This rank's share of the rows, or of the columns.

    Args:
        network: The tower and its inputs.
        weights: Each entity's factor in the weight of an unobserved pair, shape ``(count,)``.
        imputed: Each entity's factor in the label of an unobserved pair, shape ``(count, rank)``.
        placement: Where to work.
        entities: Which of the network's entities these are, or ``None`` for all.
    """

    def __init__(
        self,
        network: Network,
        weights: Tensor,
        imputed: Tensor,
        placement: Placement,
        entities: np.ndarray | None = None,
    ) -> None:
        self.network, self.placement = network, placement
        self.weights, self.imputed = weights[:, None], imputed
        self.count = len(weights)
        self.own = placement.own(self.count)
        self.uniform = bool((weights == 1).all())
        self.chunks = chunks_of(self.own.stop - self.own.start, network, placement)
        self.inputs = []
        for rows in self.chunks:
            chosen: Selection = slice(self.own.start + rows.start, self.own.start + rows.stop)
            chosen = chosen if entities is None else entities[chosen]
            self.inputs.append(network.inputs(chosen, placement))
        self.imputed_gramian = gramian(imputed * self.weights, imputed).to(placement.device)

    def subset(self, entities: np.ndarray, scale: Tensor | None = None) -> "Shard":
        """Return a shard of just ``entities``, their weights times ``scale``."""
        index = torch.as_tensor(entities, device=self.placement.store)
        weights = self.weights[index, 0] if scale is None else self.weights[index, 0] * scale
        return Shard(self.network, weights, self.imputed[index], self.placement, entities)

    def weigh(self, vectors: Tensor, rows: slice) -> Tensor:
        """Return a chunk's ``vectors``, each times its entity's weight, on the device."""
        vectors = vectors.to(self.placement.device)
        if self.uniform:
            return vectors
        return vectors * self.weights[self.own][rows].to(vectors.device)

    def gramian(self, vectors: Tensor) -> Tensor:
        """Return VᵀAV over all ranks, given this rank's rows of V."""
        pieces = ((rows, vectors[rows].to(self.placement.device)) for rows in self.chunks)
        terms = (gramian(self.weigh(piece, rows), piece) for rows, piece in pieces)
        return self.placement.total(reduce(torch.add, terms))


class Embedding:
    """A shard's vectors at given parameters, and the tower's derivatives there.

    With a single chunk the activations are kept. With more, each sweep runs the tower again, so
    that the device holds one chunk at a time.

    Attributes:
        vectors: P for this rank's entities, in the store.
        gramian: PᵀAP over all ranks, in float64 on the device.
        cross: P̃ᵀAP, likewise.
    """

    def __init__(self, shard: Shard, weights: Blocks) -> None:
        self.shard, self.weights = shard, weights
        self._kept: Pass | None = None
        k, placement = shard.network.dimension, shard.placement
        self.vectors = self._room()
        sums = torch.zeros(k + shard.imputed.shape[1], k, dtype=torch.float64).to(placement.device)
        for rows, run in self.passes():
            weighted = shard.weigh(run.output, rows)
            imputed = shard.imputed[shard.own][rows].to(weighted.device)
            sums[:k] += gramian(weighted, run.output)
            sums[k:] += gramian(imputed, weighted)
            self.vectors = self._store(self.vectors, rows, run.output)
        self.gramian, self.cross = placement.total(sums).tensor_split([k])

    def passes(self) -> Iterator[tuple[slice, Pass]]:
        """Yield each chunk's place in ``vectors``, and the tower's run over it."""
        shard = self.shard
        for rows, inputs in zip(shard.chunks, shard.inputs, strict=True):
            run = self._kept or shard.network.run(self.weights, inputs, shard.placement)
            if len(shard.chunks) == 1:
                self._kept = run
            yield rows, run

    def _room(self) -> Tensor:
        """Return an array for every chunk's vectors, unless a lone chunk can be its own."""
        shard = self.shard
        count = 0 if len(shard.chunks) == 1 else shard.own.stop - shard.own.start
        return shard.placement.zeros(count, shard.network.dimension)

    def _store(self, room: Tensor, rows: slice, piece: Tensor) -> Tensor:
        if len(self.shard.chunks) == 1:
            return piece.to(room.device)
        room[rows].copy_(piece)
        return room

    def push(self, direction: Blocks) -> tuple[Tensor, Tensor]:
        """Return W = J · ``direction`` in the store, and WᵀAP."""
        changes, mixed = self._room(), torch.zeros_like(self.gramian)
        for rows, run in self.passes():
            change = run.push(direction)
            mixed += gramian(change, self.shard.weigh(run.output, rows))
            changes = self._store(changes, rows, change)
        return changes, self.shard.placement.total(mixed)

    def pull(
        self, observed: Tensor, own: Tensor, other: tuple[Tensor, Tensor], gradient: Blocks
    ) -> None:
        """Add Jᵀ[``observed`` + A(P · ``own`` + ``other[0]`` · ``other[1]``)] to ``gradient``.

        ``observed`` is overwritten.
        """
        shard, dtype = self.shard, self.vectors.dtype
        own, vectors, factor = own.to(dtype), other[0], other[1].to(dtype)
        for rows, run in self.passes():
            cotangent = observed[rows].to(own.device)
            cotangent.addmm_(shard.weigh(run.output, rows), own)
            cotangent.addmm_(shard.weigh(vectors[rows], rows), factor)
            run.pull(cotangent, gradient)
