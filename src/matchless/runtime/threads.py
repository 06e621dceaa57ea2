"""Spreading kernels over threads.

Kernels are serial and release the GIL. A short-lived pool drives them, which is safe after a fork
and from several threads at once, as Numba's own threading layers are not.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from matchless.runtime.checks import whole_number

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """Return ``threads``, or for ``None`` the number of cores that this process may use."""
    if threads is not None:
        return whole_number(threads, "threads", least=1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spans(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into slices of ``size``, the last one shorter.

    >>> spans(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


class Workers:
    """A pool of threads for one job, as a context manager. Threads start on first need."""

    def __init__(self, threads: int | None = None) -> None:
        self.count = thread_count(threads)
        self._pool: ThreadPoolExecutor | None = None

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Return ``function`` of each item, in order. An error or Ctrl-C drops what is left."""
        items = list(items)
        if self.count == 1 or len(items) <= 1:
            return [function(item) for item in items]
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.count)
        return list(self._pool.map(function, items))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
