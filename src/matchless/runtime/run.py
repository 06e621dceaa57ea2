"""How one job runs: its threads, device, ranks, deadline, seed and progress bar."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np

from matchless.runtime import compiling
from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.progress import Progress
from matchless.runtime.ranks import has_group, rank_and_size, share
from matchless.runtime.rehearsal import rehearsed_on_a_miss
from matchless.runtime.threads import Item, Result, Workers, limit_blas


class OutOfTime(Exception):
    """The time limit has passed."""


class Run(Workers):
    """The running options of one job, as a context manager. They mean the same in every method.

    Args:
        threads: The most threads to use, or ``None`` for all cores.
        device: A name from ``choose_device`` or ``kernel_device``.
        time_limit: Seconds from now after which ``check`` raises ``OutOfTime``. ``None`` and
            ``inf`` set no limit. Compiling does not count.
        progress: Whether to show a bar, or ``None`` to show it in a terminal. With ``True``, a
            long compilation says so too.
        distributed: Whether the ranks of ``torch.distributed`` share the job. A process
            group must then exist. Without this, a group that does exist is left alone.
        description: What the bar says at first.
        seed: What ``random`` starts from.
    """

    def __init__(
        self,
        threads: int | None = None,
        device: str = "cpu",
        time_limit: float | None = None,
        progress: bool | None = False,
        distributed: bool = False,
        description: str = "Matching",
        seed: int | None = None,
    ) -> None:
        super().__init__(threads)
        if distributed and not has_group():
            raise InputError(
                "{option} needs a process group; call torch.distributed.init_process_group first.",
                option=Option("distributed", True),
            )
        self.device = device
        self.seed = None if seed is None else whole_number(seed, "seed")
        self.rank, self.ranks = rank_and_size() if distributed else (0, 1)
        self.bar = Progress(description, total=1, show=progress if self.rank == 0 else False)
        self.deadline = math.inf
        if time_limit is not None and time_limit != math.inf:
            self.deadline = time.monotonic() + real_number(time_limit, "time_limit", least=0)
        self.uploads: dict[Any, Any] = {}  # Arrays that are on the device already.
        self._closed = False
        self._done = self._goal = 0.0
        self._part = (0.0, 1.0)
        self._announces = bool(progress) and self.rank == 0
        self._entered, self._held = False, ExitStack()
        self._rehearsals: set[Callable[[], None]] = set()

    @property
    def deadline(self) -> float:
        """The ``time.monotonic`` at which time is up, but for compiling since this was set."""
        return self._deadline

    @deadline.setter
    def deadline(self, moment: float) -> None:
        self._deadline, self._compiled = moment, compiling.seconds()

    def random(self) -> np.random.Generator:
        """Return a new generator that starts from the seed, or from fresh entropy without one."""
        return np.random.default_rng(self.seed)

    @contextmanager
    def limit_libraries(self) -> Iterator[None]:
        """Hold BLAS and torch, as far as they are imported by now, to this job's threads."""
        torch = sys.modules.get("torch")
        before = torch.get_num_threads() if torch else 0
        with limit_blas(self.count):
            if torch is None or before <= self.count:
                yield
                return
            torch.set_num_threads(self.count)
            try:
                yield
            finally:
                torch.set_num_threads(before)

    def seconds_left(self) -> float:
        """Return the time until the deadline, which is infinite without a limit."""
        return self._deadline + (compiling.seconds() - self._compiled) - time.monotonic()

    @contextmanager
    def overtime(self, seconds: float) -> Iterator[None]:
        """Move the deadline by ``seconds``, which may be negative, inside a ``with`` block."""
        deadline, self._deadline = self._deadline, self._deadline + seconds
        try:
            yield
        finally:
            self._deadline = deadline

    def late(self) -> bool:
        """Return whether time is up. Ranks learn that together, in ``map_shared``."""
        return self.ranks == 1 and self.seconds_left() < 0

    def check(self) -> None:
        """Stop the caller if time is up, or if the job has ended."""
        if self._closed or self.late():
            raise OutOfTime

    def part(self, start: float, end: float) -> None:
        """Confine the stages that follow to this part of the bar."""
        self._part, self._goal = (start, end), start

    def stage(self, description: str, goal: float) -> None:
        """Finish the current stage, and begin one that takes the bar to ``goal`` of its part."""
        start, end = self._part
        self._done, self._goal = self._goal, max(self._goal, start + goal * (end - start))
        self.bar.update(self._done, description)

    def advance(self, part: float) -> None:
        """Move the bar by ``part`` of what is left of the stage, whose length is not known."""
        self._done += (self._goal - self._done) * min(part, 1)
        self.bar.update(self._done)

    def map_shared(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Like ``map``, with each rank computing a share of the items for all."""
        if self.ranks == 1:
            return self.map(function, items)
        from torch import distributed

        own = self.map(function, items[share(len(items), self.rank, self.ranks)])
        parts: list[Any] = [None] * self.ranks
        distributed.all_gather_object(parts, (own, self.seconds_left() < 0))
        if any(late for _, late in parts):
            raise OutOfTime
        return [result for results, _ in parts for result in results]

    def compile_ahead(self, rehearsal: Callable[[], None]) -> None:
        """Should this job have to compile, let another core compile what ``rehearsal`` calls.

        That holds until the end of the ``with`` block, and outside one nothing happens.
        """
        if self._entered and self.count > 1 and rehearsal not in self._rehearsals:
            self._rehearsals.add(rehearsal)
            self._held.enter_context(rehearsed_on_a_miss(rehearsal))

    def __enter__(self) -> Self:
        self._entered = True
        if self._announces:
            self._held.enter_context(compiling.announced())
        return self

    def __exit__(self, *error: object) -> None:
        self._closed = True  # Tasks in flight stop at their next check.
        super().__exit__(*error)
        self.bar.__exit__(*error)
        self.uploads.clear()
        self._entered = False
        self._held.close()
