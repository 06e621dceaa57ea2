"""When a search ends, and what it hands back."""

import math
import time
from typing import NamedTuple

import numpy as np

from matchless.runtime.run import Run


class Layout(NamedTuple):
    """A place for each item, and its cost."""

    permutation: np.ndarray
    cost: float


class Budget:
    """The time and the steps of one search, over all its threads and stages.

    Attributes:
        steps: How many steps have been taken.
        default: Whether the caller set no limit, so that the search chooses its own length.
        cut_short: Whether a limit ended the search before it had reached its first local optimum.
        enough: A cost at which the search may end.
    """

    def __init__(self, run: Run, max_steps: int | None, timed: bool) -> None:
        self.run, self.steps, self.cut_short, self.enough = run, 0, False, -math.inf
        self.max_steps = math.inf if max_steps is None else max_steps
        self.default = max_steps is None and not timed
        self._seconds = run.seconds_left()

    def allow(self, seconds: float) -> None:
        """End the search this long from now."""
        self.run.deadline, self._seconds = time.monotonic() + seconds, seconds

    def late(self) -> bool:
        """Return whether time is up."""
        return self.run.seconds_left() <= 0

    def spent(self, best: Layout) -> bool:
        """Return whether the search should end, and otherwise move the progress bar."""
        if best.cost <= self.enough or self.steps >= self.max_steps or self.late():
            return True
        used = 1 - self.run.seconds_left() / self._seconds if self._seconds < math.inf else 0
        self.run.bar.update(max(used, self.steps / self.max_steps))
        return False
