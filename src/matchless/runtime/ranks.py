"""This process's place among those of ``torch.distributed``. Nothing here imports torch."""

import sys


def has_group() -> bool:
    """Return whether this process belongs to a process group."""
    distributed = sys.modules.get("torch.distributed")
    return distributed is not None and distributed.is_available() and distributed.is_initialized()


def rank_and_size() -> tuple[int, int]:
    """Return this process's rank and the number of ranks: ``(0, 1)`` without a process group."""
    if not has_group():
        return 0, 1
    distributed = sys.modules["torch.distributed"]
    return distributed.get_rank(), distributed.get_world_size()


def share(count: int, rank: int, size: int) -> slice:
    """Return the part of ``range(count)`` that falls to ``rank``. Parts differ by at most one.

    >>> [share(5, rank, 2) for rank in range(2)]
    [slice(0, 2, None), slice(2, 5, None)]
    """
    return slice(count * rank // size, count * (rank + 1) // size)
