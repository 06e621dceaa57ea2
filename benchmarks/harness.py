"""Timing one contestant in a process of its own, and printing tables."""

import math
import multiprocessing
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Run:
    """What one contestant did. ``seconds`` is infinite where ``failure`` gives a reason."""

    seconds: float = math.inf
    peak_mb: float = math.nan
    value: Any = None
    failure: str = ""

    def __str__(self):
        memory = "" if math.isnan(self.peak_mb) else f", {self.peak_mb:,.0f} MB"
        return self.failure or f"{self.seconds:.3g} s{memory}"


def peak_mb():
    """Return the peak resident memory of this process (Linux)."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def _child(pipe, prepare, arguments, repeats, limit):
    try:
        job = prepare(*arguments)
        pipe.send(None)
        times = []
        # Only short jobs are repeated: noise hardly touches the long ones.
        while len(times) < repeats and sum(times) < min(2, limit / 2):
            start = time.perf_counter()
            value = job()
            times.append(time.perf_counter() - start)
        pipe.send(Run(min(times), peak_mb(), value))
    except Exception as error:
        pipe.send(Run(failure=f"{type(error).__name__}: {error}"[:60]))


def measure(prepare, *arguments, limit=60.0, repeats=1, setup=600.0):
    """Time ``prepare(*arguments)()`` in a fresh process, as the best of up to ``repeats`` calls.

    ``prepare`` is a module-level function that makes the input, imports and warms up, and returns
    the job. Only the job is timed. It is stopped after ``limit`` seconds, and ``prepare`` after
    ``setup``. Peak memory is the whole process's.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(theirs, prepare, arguments, repeats, limit))
    process.start()
    theirs.close()
    try:
        if not ours.poll(setup):
            return Run(failure="stalled")
        if failed := ours.recv():
            return failed
        return ours.recv() if ours.poll(limit) else Run(failure=f"> {limit:.3g} s")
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
