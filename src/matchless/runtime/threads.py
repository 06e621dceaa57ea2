"""Spreading kernels over threads, and limiting the threads of BLAS.

Kernels are serial and release the GIL. A short-lived pool drives them, which is safe after a fork
and from several threads at once, as Numba's own threading layers are not.
"""

import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any, Self, TypeVar

from matchless.runtime.checks import whole_number
from matchless.runtime.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """Return ``threads``, or for ``None`` the number of cores that this process may use."""
    if threads is not None:
        return whole_number(threads, "threads", least=1)
    return usable_cores()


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
            self._pool = ThreadPoolExecutor(self.count - 1)
        turns, results, errors = itertools.count(), dict[int, Result](), dict[int, BaseException]()

        def work() -> None:
            while not errors and (at := next(turns)) < len(items):
                try:
                    results[at] = function(items[at])
                except BaseException as error:
                    errors[at] = error
                    if not isinstance(error, Exception):  # Ctrl-C waits for nothing.
                        raise

        # The caller works too, so a short job does not wait for other threads to wake.
        others = [self._pool.submit(work) for _ in range(min(self.count, len(items)) - 1)]
        work()
        for other in others:
            if not other.cancel():
                other.result()
        if errors:
            raise errors[min(errors)]
        return [results[at] for at in range(len(items))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


_blas_lock = threading.Lock()
_blas_limits: list[int] = []  # One for each block that is running, in any thread.
_blas_originals: dict[str, tuple[Any, int]] = {}


@lru_cache(maxsize=1)
def _blas_libraries(modules_loaded: int) -> list[Any]:
    """Return the loaded BLAS libraries. An import may bring another, so it renews the search."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _apply_blas_limits() -> None:
    for library in _blas_libraries(len(sys.modules)):
        _blas_originals.setdefault(library.filepath, (library, library.num_threads))
    for library, original in _blas_originals.values():
        library.set_num_threads(min([original, *_blas_limits]))
    if not _blas_limits:
        _blas_originals.clear()


@contextmanager
def limit_blas(threads: int) -> Iterator[None]:
    """Hold every BLAS that is loaded by now to at most ``threads``.

    The setting belongs to the process, so the lowest limit of all running jobs holds, and the last
    job to leave restores the original.
    """
    with _blas_lock:
        _blas_limits.append(threads)
        _apply_blas_limits()
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.remove(threads)
            _apply_blas_limits()


def serial_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread, so that workers can each call it, and results do not vary."""
    return limit_blas(1)
