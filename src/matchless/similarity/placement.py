"""Where the work runs and where its results are kept: devices, threads and ranks."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from matchless.runtime.ranks import share
from matchless.runtime.threads import Workers, spans
from matchless.tensors.sparse import Pattern, Positions, host_zeros, pattern_of

CPU = torch.device("cpu")
CACHED_ROWS = 1 << 12
"""This many embeddings stay in the cache, and a float32 sum over them keeps its digits."""
# A GPU needs longer pieces to be kept busy, and sums them in float64.
_GPU_ROWS = 1 << 17
# Likewise for the terms of an inner product. A GPU adds them up in a tree, which loses little.
_CPU_TERMS, _GPU_TERMS = 1 << 16, 1 << 28


@dataclass(frozen=True)
class Placement:
    """The division of labour for one fit.

    Attributes:
        device: Where the towers and the Gramians are computed.
        store: Where parameters, embeddings and pairs are kept, and the sparse work is done. It is
            either ``device`` or, in the scheme for large data, the host.
        dtype: The type of parameters and embeddings. Gramians and sums are always float64.
        chunk_size: How many entities a tower takes at once, or ``None`` to go by its width.
        workers: Threads for the sparse work on the host.
        rank: This process's place among those that share the fit.
        ranks: How many share it.
    """

    device: torch.device = CPU
    store: torch.device = CPU
    dtype: torch.dtype = torch.float32
    chunk_size: int | None = None
    workers: Workers = field(default_factory=lambda: Workers(1))
    rank: int = 0
    ranks: int = 1

    def tensor(self, values: Any) -> Tensor:
        """Return numbers as a tensor in the store."""
        return torch.as_tensor(values).to(self.store, self.dtype)

    def zeros(self, *shape: int) -> Tensor:
        """Return zeros in the store."""
        if self.store.type == "cpu":
            return host_zeros(shape, self.dtype)
        return torch.zeros(shape, dtype=self.dtype, device=self.store)

    def pattern(self, matrix: Positions) -> Pattern:
        """Return the positions of a CSR matrix, for sparse products in the store."""
        return pattern_of(matrix, self.store, self.workers)

    def own(self, count: int) -> slice:
        """Return this rank's share of ``count`` entities."""
        return share(count, self.rank, self.ranks)

    def total(self, part: Tensor) -> Tensor:
        """Return the sum of ``part`` over all ranks. ``part`` itself may be overwritten."""
        if self.ranks == 1:
            return part
        # NCCL carries only GPU tensors, and gloo carries any through the host.
        carrier = self.device if "nccl" in torch.distributed.get_backend() else CPU
        carried = part.to(carrier).contiguous()
        torch.distributed.all_reduce(carried)
        return carried.to(part.device)

    def agree(self, number: float) -> float:
        """Return rank 0's ``number``, so that every rank takes the same branch on it."""
        if self.ranks == 1:
            return number
        mine = number if self.rank == 0 else 0.0
        return float(self.total(torch.tensor(mine, dtype=torch.float64)))

    def assemble(self, part: Tensor, count: int) -> Tensor:
        """Return all ``count`` rows, of which each rank holds its own share."""
        if self.ranks == 1:
            return part
        whole = part.new_zeros(count, *part.shape[1:])
        whole[self.own(count)] = part
        return self.total(whole)

    def inner(self, x: Tensor, y: Tensor) -> float:
        """Return the inner product of two vectors that every rank holds."""
        step = _CPU_TERMS if x.is_cpu else _GPU_TERMS
        return self.agree(math.fsum(float(x[s] @ y[s]) for s in spans(len(x), step)))


def gramian(x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return ``xᵀy`` in float64, with each row's term times its entry in the column ``weights``.

    The objective is a difference of such terms, so no long sum is left to float32 or to TF32.
    """
    result = torch.zeros(x.shape[1], y.shape[1], dtype=torch.float64, device=x.device)
    for rows in spans(len(x), CACHED_ROWS if x.is_cpu else _GPU_ROWS):
        piece = y[rows] if weights is None else y[rows] * weights[rows]
        result += x[rows].T @ piece if x.is_cpu else x[rows].double().T @ piece.double()
    return result
