"""Where the work runs and where its results are kept: devices, threads and ranks."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from matchless.runtime.ranks import rank_and_size, share
from matchless.runtime.threads import Workers, spans

CPU = torch.device("cpu")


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
        ranks: This process's rank, and the number of ranks.
    """

    device: torch.device = CPU
    store: torch.device = CPU
    dtype: torch.dtype = torch.float32
    chunk_size: int | None = None
    workers: Workers = field(default_factory=lambda: Workers(1))
    ranks: tuple[int, int] = field(default_factory=rank_and_size)

    def tensor(self, values: Any) -> Tensor:
        """Return numbers as a tensor in the store."""
        return torch.as_tensor(values).to(self.store, self.dtype)

    def zeros(self, *shape: int) -> Tensor:
        """Return zeros in the store."""
        if self.store.type == "cpu" and math.prod(shape) > 1 << 20:
            # NumPy asks for huge pages, which make a fresh array several times cheaper to fill.
            size = math.prod(shape) * self.dtype.itemsize
            room = np.zeros(size + 64, np.uint8)
            start = -room.ctypes.data % 64  # A row then spans as few cache lines as it can.
            return torch.from_numpy(room[start : start + size]).view(self.dtype).view(shape)
        return torch.zeros(shape, dtype=self.dtype, device=self.store)

    def own(self, count: int) -> slice:
        """Return this rank's share of ``count`` entities."""
        return share(count, *self.ranks)

    def total(self, part: Tensor) -> Tensor:
        """Return the sum of ``part`` over all ranks. ``part`` itself may be overwritten."""
        if self.ranks[1] == 1:
            return part
        # NCCL carries only GPU tensors, and gloo carries any through the host.
        carrier = self.device if "nccl" in torch.distributed.get_backend() else CPU
        carried = part.to(carrier).contiguous()
        torch.distributed.all_reduce(carried)
        return carried.to(part.device)

    def agree(self, number: float) -> float:
        """Return rank 0's ``number``, so that every rank takes the same branch on it."""
        if self.ranks[1] == 1:
            return number
        mine = number if self.ranks[0] == 0 else 0.0
        return float(self.total(torch.tensor(mine, dtype=torch.float64)))

    def assemble(self, part: Tensor, count: int) -> Tensor:
        """Return all ``count`` rows, of which each rank holds its own share."""
        if self.ranks[1] == 1:
            return part
        whole = part.new_zeros(count, *part.shape[1:])
        whole[self.own(count)] = part
        return self.total(whole)

    def inner(self, x: Tensor, y: Tensor) -> float:
        """Return the inner product of two vectors that every rank holds."""
        step = 1 << 16 if x.is_cpu else 1 << 28  # A long float32 sum loses its small terms.
        return self.agree(math.fsum(float(x[s] @ y[s]) for s in spans(len(x), step)))


def gramian(x: Tensor, y: Tensor) -> Tensor:
    """Return ``xᵀy`` in float64.

    The objective is a difference of such terms, so no long sum is left to float32 or to TF32.
    """
    result = torch.zeros(x.shape[1], y.shape[1], dtype=torch.float64, device=x.device)
    for rows in spans(len(x), 1 << 12 if x.is_cpu else 1 << 17):
        result += x[rows].T @ y[rows] if x.is_cpu else x[rows].double().T @ y[rows].double()
    return result
