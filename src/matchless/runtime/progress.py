"""The one progress display."""

import sys
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

_QUIET_SECONDS = 0.5


class Progress:
    """A bar on standard error that appears once the work has taken half a second.

    Args:
        description: What is being done. It is shown as plain text.
        total: The amount of work, or ``None`` where that is unknown.
        show: ``None`` shows the bar only in a terminal.
    """

    def __init__(self, description: str, total: float | None = None, show: bool | None = None):
        self._description = description
        self._total = total
        self._done = 0.0
        self._show = (sys.stderr is not None and sys.stderr.isatty()) if show is None else show
        self._started = time.monotonic()
        self._bar: rich.progress.Progress | None = None

    def advance(self, amount: float = 1, description: str | None = None) -> None:
        """Record ``amount`` more work."""
        self.update(self._done + amount, description)

    def update(self, done: float, description: str | None = None) -> None:
        """Record that ``done`` of the total is finished."""
        self._done = done
        self._description = description or self._description
        if not self._show or time.monotonic() - self._started < _QUIET_SECONDS:
            return
        if self._bar is None:
            self._bar = self._open()
        self._bar.update(self._bar.task_ids[0], completed=done, description=self._description)

    def _open(self) -> "rich.progress.Progress":
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=sys.stderr.isatty(),
            redirect_stdout=False,
        )
        bar.add_task(self._description, total=self._total)
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
