"""Running a function over a few rows at a time, in the backward pass too."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

# Entries in a block. On a CPU it should stay in the cache; a GPU needs enough to keep it busy.
BLOCK_ENTRIES = {"cpu": 2**20, "cuda": 2**25}
_LEAST_ROWS = 16
_WIDEST_ATTENTION = 128


def over_rows(function: Callable[..., Tensor], width: int, *parts: Tensor) -> Iterator[Tensor]:
    """Yield ``function`` of each block of rows of ``parts``, which have shape ``(..., n, d)``.

    Whatever ``function`` makes on the way is dropped, and made again for the backward pass.
    ``width`` is the number of entries that it makes for a row, over the whole batch.
    """
    budget = BLOCK_ENTRIES["cuda" if parts[0].is_cuda else "cpu"]
    rows = max(_LEAST_ROWS, budget // max(width, 1))
    if rows >= parts[0].shape[-2]:
        yield function(*parts)
        return
    for block in zip(*(part.split(rows, -2) for part in parts), strict=True):
        if torch.is_grad_enabled():
            yield checkpoint(function, *block, use_reentrant=False, preserve_rng_state=False)
        else:
            yield function(*block)


def map_rows(function: Callable[..., Tensor], width: int, *parts: Tensor) -> Tensor:
    """Return the results of ``over_rows``, one below the other."""
    return torch.cat(list(over_rows(function, width, *parts)), -2)


def can_attend(keys: Tensor, values: Tensor) -> bool:
    """Return whether a fused kernel serves. Without one, torch would build the whole matrix."""
    narrow = max(keys.shape[-1], values.shape[-1]) <= _WIDEST_ATTENTION
    return narrow and not (keys.is_cuda and keys.dtype == torch.float64)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return ``softmax(queries @ keys.T) @ values`` by fused attention."""
    batch = torch.broadcast_shapes(queries.shape[:-2], keys.shape[:-2], values.shape[:-2])
    # The fused kernels want four dimensions and one width, a multiple of eight.
    width = 8 * math.ceil(max(keys.shape[-1], values.shape[-1]) / 8)

    def fitted(part: Tensor) -> Tensor:
        padded = functional.pad(part, (0, width - part.shape[-1])).expand(*batch, -1, -1)
        return padded.reshape(batch.numel(), 1, part.shape[-2], width).contiguous()

    mixed = functional.scaled_dot_product_attention(
        fitted(queries), fitted(keys), fitted(values), scale=1.0
    )
    return mixed.reshape(*batch, queries.shape[-2], width)[..., : values.shape[-1]]
