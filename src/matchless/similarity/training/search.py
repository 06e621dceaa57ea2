"""Runs with early stopping, and the search over their settings."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from matchless.runtime.errors import InputError
from matchless.runtime.progress import Progress
from matchless.similarity.objective.all_pairs import Objective, Point
from matchless.similarity.optimizers.alternating import Alternating
from matchless.similarity.optimizers.descent import Iterate, Newton, Optimizer
from matchless.similarity.options import OPTIMIZERS
from matchless.similarity.placement import Placement
from matchless.similarity.training.checkpoints import Checkpoint
from matchless.similarity.training.history import Check, Run, Settings
from matchless.similarity.training.task import Problem
from matchless.similarity.training.validation import Validation

_CHECK_SPACING = 1.4
# A score counts as better from this ratio on, and an objective as settled below this change.
_GAIN = 1.002
_SETTLED = 1e-4
_MOST_TRIALS = 40
_STEPS_PER_FIRST_CHECK = 32
_SEARCH_SHARE_OF_TIME = 0.7


class Trainer:
    """Trains one problem: trials on the validation split, if any, and then the final run."""

    def __init__(
        self, problem: Problem, placement: Placement, checkpoint: Checkpoint, progress: Progress
    ) -> None:
        self._problem, self._options, self._placement = problem, problem.options, placement
        self._checkpoint, self._progress = checkpoint, progress
        self._started = time.monotonic()

    def fit(self, validation: Validation | None) -> Point:
        """Return the objective of all pairs at the final parameters."""
        problem, steps = self._problem, None
        settings = problem.first_guess()
        if validation is not None:
            best = search(settings, problem.knobs(), lambda tried: self._trial(tried, validation))
            if best is not None and best.score > 0:
                settings, steps = best.settings, best.best.step
        objective = problem.objective(problem.pairs, settings, self._placement)
        run = self._checkpoint.begin(settings, final=True)
        point = self._train(run, objective, None, steps)
        if run.status == "diverged":
            raise InputError(
                "training diverged: the objective is no longer finite. Lower the optimizer's rate, "
                "or scale down very large values, weights or features."
            )
        return point

    def _out_of_time(self, share: float) -> bool:
        limit = self._options.time_limit
        spent = time.monotonic() - self._started
        return limit is not None and self._placement.agree(spent) >= share * limit

    def _trial(self, settings: Settings, validation: Validation) -> Run | None:
        if done := self._checkpoint.finished(settings):
            return done
        if self._out_of_time(_SEARCH_SHARE_OF_TIME):
            return None
        objective = self._problem.objective(validation.train, settings, self._placement)
        run = self._checkpoint.begin(settings, final=False)
        self._train(run, objective, validation, None)
        return run

    def _optimizer(self, objective: Objective) -> Optimizer:
        chosen = self._options.optimizer
        if chosen is None:
            return Alternating() if Alternating.suits(objective) else Newton()
        return OPTIMIZERS[chosen] if isinstance(chosen, str) else chosen

    def _train(
        self, run: Run, objective: Objective, validation: Validation | None, best_step: int | None
    ) -> Point:
        """Take steps until ``run`` has a status, and return where they end."""
        options, optimizer = self._options, self._optimizer(objective)
        iterate = self._checkpoint.iterate or Iterate(objective.initial(options.seed))
        run.checks = [check for check in run.checks if check.step <= iterate.step]
        started = time.monotonic() - (run.checks[-1].seconds if run.checks else 0)

        def look(at: Iterate) -> Point:
            point = at.point or objective.at(at.theta)
            if not run.checks or run.checks[-1].step < at.step:
                finite = math.isfinite(point.value)
                score = validation.score(point) if validation and finite else None
                run.checks.append(Check(at.step, time.monotonic() - started, point.value, score))
            return point

        def reason_to_stop(step: int) -> str:
            if step >= (best_step or math.inf):
                return "stopped early"
            if step >= (options.max_steps or _STEPS_PER_FIRST_CHECK * optimizer.first_check):
                return "step limit"
            late = step and self._out_of_time(1 if run.final else _SEARCH_SHARE_OF_TIME)
            return "time limit" if late else ""

        name = "Training" if run.final else f"Trying settings ({len(self._checkpoint.runs)})"
        steps = optimizer.steps(objective, iterate, options.seed)
        while not (status := _verdict(run, optimizer) or reason_to_stop(iterate.step)):
            try:
                iterate = next(steps)
            except StopIteration:
                status = "no descent"
                break
            except torch.linalg.LinAlgError:  # A Gramian has overflowed.
                status = "diverged"
                break
            first = 1 if run.final else optimizer.first_check
            if iterate.step >= (run.checks[-1].step * _CHECK_SPACING if run.checks else first):
                look(iterate)
            self._checkpoint.note(iterate)
            self._progress.advance(description=f"{name}, step {iterate.step}")
        del steps
        point = look(iterate)
        run.status = status if math.isfinite(run.checks[-1].objective) else "diverged"
        return point


def _verdict(run: Run, optimizer: Optimizer) -> str:
    """Return why the checks so far end ``run``, if they do."""
    values, scores = [c.objective for c in run.checks], [c.score or 0.0 for c in run.checks]
    if values and not math.isfinite(values[-1]):
        return "diverged"
    earlier, recent = scores[: -optimizer.patience], scores[-optimizer.patience :]
    if not run.final and earlier and max(recent) <= _GAIN * max(earlier):
        return "stopped early"
    settled = len(values) > 1 and 0 <= values[-2] - values[-1] <= _SETTLED * values[-1]
    return "converged" if settled and run.checks[-1].step > optimizer.first_check else ""


def search(
    start: Settings, knobs: list[str], trial: Callable[[Settings], Run | None]
) -> Run | None:
    """Return the best run found by moving one setting at a time, for as long as that helps.

    ``trial`` returns ``None`` once there is no time for another.
    """
    tried = {_key(start)}

    def walk(best: Run, knob: str, move: float) -> Run:
        value = getattr(best.settings, knob)
        moved = value + move / 4 if knob == "popularity" else value * 2**move
        settings = replace(best.settings, **{knob: moved})
        if _key(settings) in tried or len(tried) >= _MOST_TRIALS:
            return best
        tried.add(_key(settings))
        run = trial(settings)
        return walk(run, knob, move) if run and run.score > _GAIN * best.score else best

    best, before = trial(start), None
    while best is not None and best is not before:
        before = best
        for knob in knobs:
            best = walk(walk(best, knob, 1), knob, -1)
    if best is not None and "regularization" in knobs:
        best = walk(walk(best, "regularization", 0.5), "regularization", -0.5)
    return best


def _key(settings: Settings) -> tuple[str, ...]:
    """Return the same key for settings that two ways of moving there rounded differently."""
    return tuple(f"{value:.6g}" for value in vars(settings).values())
