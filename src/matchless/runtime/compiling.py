"""The time that this process spends on compiling kernels, and what it says about that."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

# A program that has not set up logging shows warnings, and only those, on standard error.
LOG = logging.getLogger("matchless")
UNCACHED = "Matchless cannot keep its compiled code"
_QUIET_SECONDS = 1.0
_NOTICE = "Compiling for this processor. That takes some seconds, and later runs skip it."

_spent: tuple[float, float | None] = 0.0, None  # The seconds so far, and the start of any more.
_said: set[str] = set()
# What is called whenever a kernel is not in the cache. It returns what to call once it is compiled.
_watchers: list[Callable[[], Callable[[], None] | None]] = []


def seconds() -> float:
    """Return how long this process has been compiling kernels, or loading them."""
    total, since = _spent
    return total if since is None else total + time.monotonic() - since


def clock() -> float:
    """Return the time on a clock that stands still while kernels are compiled or loaded."""
    return time.monotonic() - seconds()


@contextmanager
def off_the_clock() -> Iterator[None]:
    """Count the block towards ``seconds``. The caller holds Numba's lock."""
    global _spent
    outermost, _spent = _spent[1] is None, (seconds(), time.monotonic())
    try:
        yield
    finally:
        if outermost:
            _spent = seconds(), None


@contextmanager
def in_progress() -> Iterator[None]:
    """Mark the compilation of one kernel, and put off the collection of garbage until its end.

    Python would search the compiler's many small objects again and again, for a tenth of the time.
    """
    endings, collecting = [watcher() for watcher in _watchers.copy()], gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        for ending in filter(None, endings):
            ending()
        if collecting:
            gc.collect(0)
            gc.enable()


@contextmanager
def watched(watcher: Callable[[], Callable[[], None] | None]) -> Iterator[None]:
    """Call ``watcher`` before each compilation inside the block, and what it returns after it."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def announced() -> AbstractContextManager[None]:
    """Inside this block, say once that kernels are being compiled, when that has taken a second."""

    def start_timer() -> Callable[[], None]:
        timer = threading.Timer(_QUIET_SECONDS - seconds(), _say_once, ["compiling", _NOTICE])
        timer.start()
        return timer.cancel

    return watched(start_timer)


def say_uncached(reason: str) -> None:
    """Say, once in this process, that compiled code cannot be kept."""
    _say_once(
        "uncached",
        f"{UNCACHED} ({reason}), so each run compiles anew. Set "
        "NUMBA_CACHE_DIR to a folder that can hold it, or run `matchless compile` when installing.",
    )


def _say_once(topic: str, message: str) -> None:
    if topic not in _said:
        _said.add(topic)
        LOG.warning(message)
