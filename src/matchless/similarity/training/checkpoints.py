"""The state of a fit under way, kept in a file so that an interrupted one can go on."""

import time
from dataclasses import asdict
from pathlib import Path

import torch

from matchless.files.atomic import check_output
from matchless.files.models import load_model, save_model
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath
from matchless.similarity.optimizers.descent import Iterate
from matchless.similarity.placement import Placement
from matchless.similarity.training.history import LearningCurve, Settings

_KIND = "two-tower checkpoint"
# Little work is lost at this interval. It grows where saving would take a twentieth of the time.
_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE = 30.0, 20


class Checkpoint:
    """The runs so far, and the newest iterate of the last one.

    Args:
        path: The file, which is read if it exists. With ``None``, nothing is kept on disk.
        fingerprint: Stands for the data and the options; a file with another is refused.
        placement: Where iterates belong. Every rank reads the file, and rank 0 writes it.
        dimension: That of the saved runs which name none.

    Attributes:
        searched: Whether the search for settings has come to its end.
    """

    def __init__(
        self, path: FilePath | None, fingerprint: str, placement: Placement, dimension: int
    ) -> None:
        self._path, self._fingerprint, self._placement = path, fingerprint, placement
        self._due = time.monotonic() + _SECONDS_BETWEEN_SAVES
        self.runs: list[LearningCurve] = []
        self.iterate: Iterate | None = None
        self.searched = False
        if path is not None:
            check_output(path)
            if Path(path).exists():
                self._load(path, dimension)

    def _load(self, path: FilePath, dimension: int) -> None:
        arrays, saved = load_model(path, _KIND)
        if saved["fingerprint"] != self._fingerprint:
            raise InputError(
                f"{path} is the checkpoint of a fit with other data or options; "
                "delete it, or name another file."
            )
        self.runs = [LearningCurve.from_json(run, dimension) for run in saved["runs"]]
        self.searched = saved.get("searched", self.runs[-1].final)
        if arrays:
            memory = {name: torch.tensor(a).to(self._placement.store) for name, a in arrays.items()}
            self.iterate = Iterate(memory.pop("theta"), saved["step"], memory)

    def finished(self, settings: Settings) -> LearningCurve | None:
        """Return the trial of ``settings``, if it has been run to its end."""
        trials = (run for run in self.runs if run.settings == settings and not run.final)
        return next((run for run in trials if run.status not in ("", "time limit")), None)

    def begin(self, settings: Settings, final: bool) -> LearningCurve:
        """Return the run to work on. If it is taken up again, ``iterate`` is where it stood."""
        last = self.runs[-1] if self.runs and self.iterate else None
        if last is None or (last.settings, last.final) != (settings, final):
            self.iterate = None
            kept = [run for run in self.runs if run.status and not run.final]
            self.runs = [*kept, LearningCurve(settings, final)]
        self.runs[-1].status = ""
        return self.runs[-1]

    def note(self, iterate: Iterate) -> None:
        """Take ``iterate`` as the newest, and save if it is time to."""
        self.iterate = Iterate(iterate.theta, iterate.step, iterate.memory)
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        """Write the file, unless there is no work to keep."""
        worked = self.iterate is not None or len(self.runs) > 1
        if self._path is None or self._placement.rank != 0 or not worked:
            return
        started, last = time.monotonic(), self.iterate
        tensors = {"theta": last.theta, **last.memory} if last else {}
        saved = {
            "fingerprint": self._fingerprint,
            "runs": [asdict(run) for run in self.runs],
            "searched": self.searched,
            "step": last.step if last else 0,
        }
        save_model(self._path, _KIND, {n: t.cpu().numpy() for n, t in tensors.items()}, saved)
        now = time.monotonic()
        self._due = now + max(_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (now - started))
