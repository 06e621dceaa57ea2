"""Timing one contestant in a process of its own, and printing tables."""

import math
import multiprocessing
import os
import re
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

# A virtual machine can take seconds for each gigabyte that a process touches first. A call that is
# past its limit only because of such waits may go on for this many seconds more.
_GRACE = 20
_POLL = 0.05  # Seconds between looks at a call that is past its limit.


@dataclass(frozen=True)
class Run:
    """What one contestant did. ``seconds`` is infinite where ``failure`` gives a reason.

    ``stopped`` is the limit that ended the run, if one did.
    """

    seconds: float = math.inf
    peak_mb: float = math.nan
    value: Any = None
    failure: str = ""
    stopped: float = 0.0

    @classmethod
    def past(cls, limit):
        return cls(failure=f"> {limit:.3g} s", stopped=limit)

    def __str__(self):
        memory = "" if math.isnan(self.peak_mb) else f", {self.peak_mb:,.0f} MB"
        return self.failure or f"{self.seconds:.3g} s{memory}"


def peak_mb():
    """Return the peak resident memory of this process (Linux)."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def _user_seconds(process):
    """Return the processor time that a process has spent outside the system's kernel (Linux)."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) / os.sysconf("SC_CLK_TCK")


@contextmanager
def _on_cores(count):
    """Hold the processes that start in this block to ``count`` cores, or leave them all."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _child(pipe, prepare, arguments, repeats):
    try:
        job = prepare(*arguments)
        pipe.send(None)
        for call in range(repeats):
            start = time.perf_counter()
            value = job()
            seconds = time.perf_counter() - start
            pipe.send(Run(seconds) if call else Run(seconds, peak_mb(), value))
            del value
    except Exception as error:
        pipe.send(Run(failure=f"{type(error).__name__}: {error}"[:60]))


def _next_call(pipe, process, limit):
    """Return the run of the call that has just begun, or stop waiting once it is past ``limit``."""
    used, deadline = _user_seconds(process), time.monotonic() + limit + _GRACE
    wait = limit
    while not pipe.poll(wait):
        if _user_seconds(process) - used >= limit or time.monotonic() > deadline:
            return Run.past(limit)
        wait = _POLL
    return pipe.recv()


def measure(prepare, *arguments, limit=60.0, repeats=1, setup=600.0, cores=None):
    """Time ``prepare(*arguments)()`` in a fresh process, as the best of ``repeats`` calls.

    ``prepare`` is a module-level function that makes the input, imports and warms up, and returns
    the job. Only the job is timed. A call is stopped once it has computed for ``limit`` seconds,
    and ``prepare`` after ``setup``. The value and the peak memory, which is the whole process's,
    are those of the first call. With ``cores``, the process may use only that many.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(theirs, prepare, arguments, repeats))
    with _on_cores(cores):
        process.start()
    theirs.close()
    try:
        if not ours.poll(setup):
            return Run(failure="stalled")
        best = ours.recv() or _next_call(ours, process, limit)
        for _ in range(0 if best.failure else repeats - 1):
            run = _next_call(ours, process, limit)
            if run.failure:
                return best if run.stopped else run
            best = replace(best, seconds=min(best.seconds, run.seconds))
        return best
    except EOFError:
        return Run(failure="crashed")
    finally:
        process.kill()
        process.join()


def print_row(*cells, header=False):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
    if header:
        print("|" + "---|" * len(cells), flush=True)
