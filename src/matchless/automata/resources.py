"""Keeping a fit within the machine's memory and the caller's threads."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from threadpoolctl import threadpool_limits

from matchless.runtime.threads import thread_count

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class TooLargeError(ValueError):
    """A step needs more memory than the machine has."""


def memory_limit() -> float:
    """Return the bytes that one step may use: 80% of the machine's memory, or the container's."""
    if not hasattr(os, "sysconf"):
        return 16e9
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(text))
    return 0.8 * total


def reserve(size: float, task: str, remedy: str) -> None:
    """Raise unless ``size`` bytes fit in memory."""
    if size > (limit := memory_limit()):
        raise TooLargeError(
            f"{task} needs about {size / 1e9:,.1f} GB of memory, and {limit / 1e9:,.1f} GB "
            f"can be used here; {remedy}."
        )


def limit_blas(threads: int | None) -> AbstractContextManager[object]:
    """Hold linear algebra to ``threads`` inside a ``with`` block; ``None`` changes nothing."""
    return nullcontext() if threads is None else threadpool_limits(thread_count(threads))
