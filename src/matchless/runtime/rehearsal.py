"""Compiling on several cores.

Numba compiles one kernel at a time in a process. So another process runs a *rehearsal*, which is a
function that solves a tiny problem, and leaves the kernels that this needed in the cache. It is a
new interpreter that never imports the caller's ``__main__``, and it ends with its parent.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from matchless.runtime import compiling
from matchless.runtime.progress import Progress

# The pipe from the parent ends when the parent does, however that comes about. It is moved off
# standard input, where on Windows a read that waits would block the loading of libraries.
_PROGRAM = """
import sys
module, name, *sys.path = sys.argv[1:]
import importlib, os, threading
pipe = os.dup(0)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
threading.Thread(target=lambda: (os.read(pipe, 1), os._exit(1)), daemon=True).start()
getattr(importlib.import_module(module), name)()
os._exit(0)
"""
_POLL_SECONDS = 0.05
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


@contextmanager
def rehearsing(
    rehearsal: Callable[[], None], errors: IO[bytes] | int
) -> Iterator[subprocess.Popen[bytes]]:
    """Run ``rehearsal`` in a new process, which is stopped at the end of the block.

    Args:
        errors: Where its standard error goes.
    """
    from numba.core import config

    chosen = {"NUMBA_CACHE_DIR": getattr(config, "CACHE_DIR", "")}
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            _PROGRAM,
            rehearsal.__module__,
            rehearsal.__name__,
            *map(str, sys.path),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=errors,
        env=os.environ | _ONE_THREAD | chosen,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def rehearsed_on_a_miss(rehearsal: Callable[[], None]) -> Iterator[None]:
    """Start ``rehearsal`` when a kernel first has to be compiled inside the block, if ever.

    Of several processes that share a cache, only one does so. A failure costs only time.
    """
    tried = False

    def start() -> None:
        nonlocal tried
        if tried or not _is_plain_python():
            return
        from matchless.runtime.cache import claim

        tried = True
        if held.enter_context(claim(rehearsal.__name__, patience=0)):
            with suppress(OSError):
                held.enter_context(rehearsing(rehearsal, subprocess.DEVNULL))

    with ExitStack() as held, compiling.watched(start):
        yield


def rehearse_all(rehearsals: Sequence[Callable[[], None]], cores: int, bar: Progress) -> None:
    """Run each rehearsal in a process of its own, ``cores`` at a time.

    Raises:
        OSError: If one could not store its kernels, as on a full disk.
        RuntimeError: If one fails, with what it wrote to standard error.
    """
    waiting = list(rehearsals)
    running: dict[subprocess.Popen[bytes], IO[bytes]] = {}
    with ExitStack() as held:
        while waiting or running:
            while waiting and len(running) < cores:
                errors: IO[bytes] = held.enter_context(tempfile.TemporaryFile())
                running[held.enter_context(rehearsing(waiting.pop(0), errors))] = errors
            time.sleep(_POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                (errors := running.pop(process)).seek(0)
                said = errors.read().decode(errors="replace")
                if compiling.UNCACHED in said:
                    raise OSError(said.strip())
                if process.returncode:
                    raise RuntimeError(f"compiling ended with status {process.returncode}.\n{said}")
            bar.update(1 - (len(waiting) + len(running)) / len(rehearsals))


def _is_plain_python() -> bool:
    """Return false in a frozen or embedding program, where ``sys.executable`` starts that anew."""
    name = Path(sys.executable or "").name.lower()
    return name.startswith("python") and not getattr(sys, "frozen", False)
