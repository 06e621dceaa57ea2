"""Runs with early stopping: the trials of a search, and then the final one."""

import math
import time

import torch

from matchless.runtime.errors import InputError
from matchless.runtime.run import Run
from matchless.similarity.objective.all_pairs import Objective, Point
from matchless.similarity.optimizers.alternating import BLOCK_WIDTH, Alternating
from matchless.similarity.optimizers.descent import Iterate, Newton, Optimizer
from matchless.similarity.options import OPTIMIZERS
from matchless.similarity.placement import Placement
from matchless.similarity.training.checkpoints import Checkpoint
from matchless.similarity.training.history import Check, LearningCurve, Settings
from matchless.similarity.training.search import search
from matchless.similarity.training.task import Task
from matchless.similarity.training.validation import Validation

# A check costs about as much as a step, so each comes after this many times the steps of the last.
_CHECK_SPACING = 1.4
# A run goes on while its score rises by this ratio, and its objective falls by this share.
_GAIN = 1.002
_SETTLED = 1e-4
# A trial ends once its score is below this share of what the best trial had by the same step.
_HOPELESS = 0.99
# Without ``max_steps``, a run ends after this many times the steps before its first check.
_STEPS_PER_FIRST_CHECK = 32
# The search leaves this share of a time limit to the final run.
_FINAL_SHARE_OF_TIME = 0.3
# The search fills this share of the progress bar, and each step this share of what is left.
_SEARCH_SHARE_OF_BAR, _TRIAL_STEP_SHARE, _FINAL_STEP_SHARE = 0.85, 0.015, 0.2


class Trainer:
    """Trains one task, and keeps the record of each run in the checkpoint."""

    def __init__(self, task: Task, run: Run, placement: Placement, checkpoint: Checkpoint) -> None:
        self._task, self._options, self._run = task, task.options, run
        self._placement, self._checkpoint = placement, checkpoint
        self._best: LearningCurve | None = None

    def choose(self, start: Settings, most_dimensions: int, validation: Validation) -> Settings:
        """Return the settings that do best on ``validation``, searching from ``start``."""
        checkpoint = self._checkpoint
        if checkpoint.searched and checkpoint.runs[-1].final:
            return checkpoint.runs[-1].settings
        free = self._task.free_settings()
        best = search(start, free, most_dimensions, lambda tried: self._trial(tried, validation))
        checkpoint.searched = not self._out_of_time(final=False)
        return best.settings if best is not None and best.score > 0 else start

    def finish(self, settings: Settings) -> Point:
        """Train on all pairs, for as many steps as did best in the trial of ``settings``."""
        trials = (c for c in reversed(self._checkpoint.runs) if c.settings == settings)
        steps = next((curve.best.step for curve in trials if curve.score > 0), None)
        objective = self._task.objective(self._task.pairs, settings, self._placement)
        curve = self._checkpoint.begin(settings, final=True)
        self._run.stage("Training", 1)
        point = self._train(curve, objective, None, steps)
        if curve.status == "diverged":
            raise InputError(
                "training diverged: the objective is no longer finite. Lower the optimizer's rate, "
                "or scale down very large values, weights or features."
            )
        return point

    def _out_of_time(self, final: bool) -> bool:
        limit = self._options.time_limit
        if limit is None or limit == math.inf:
            return False
        kept = 0 if final else _FINAL_SHARE_OF_TIME * limit
        return self._placement.agree(self._run.seconds_left()) <= kept

    def _trial(self, settings: Settings, validation: Validation) -> LearningCurve | None:
        if (curve := self._checkpoint.finished(settings)) is None:
            if self._out_of_time(final=False):
                return None
            objective = self._task.objective(validation.train, settings, self._placement)
            curve = self._checkpoint.begin(settings, final=False)
            if self._best is None:
                self._run.stage("Trying settings", _SEARCH_SHARE_OF_BAR)
            self._train(curve, objective, validation, None)
        if self._best is None or curve.score > self._best.score:
            self._best = curve
        return curve

    def _optimizer(self, objective: Objective) -> Optimizer:
        chosen = self._options.optimizer
        if chosen is None:
            return Alternating() if Alternating.suits(objective) else Newton()
        return OPTIMIZERS[chosen] if isinstance(chosen, str) else chosen

    def _train(
        self,
        curve: LearningCurve,
        objective: Objective,
        validation: Validation | None,
        best_step: int | None,
    ) -> Point:
        """Take steps until ``curve`` has a status, and return where they end."""
        options, optimizer = self._options, self._optimizer(objective)
        iterate = self._checkpoint.iterate or Iterate(objective.initial(options.seed))
        curve.checks = [check for check in curve.checks if check.step <= iterate.step]
        started = time.monotonic() - (curve.checks[-1].seconds if curve.checks else 0)
        first_check = optimizer.first_check
        if isinstance(optimizer, Alternating) and curve.settings.dimension > BLOCK_WIDTH:
            first_check -= (
                1  # A sweep over several blocks gets further than one over a single block.
            )

        def check(at: Iterate) -> Point:
            point = at.point or objective.at(at.theta)
            if not curve.checks or curve.checks[-1].step < at.step:
                finite = math.isfinite(point.value)
                score = validation.score(point, curve.settings) if validation and finite else None
                curve.checks.append(Check(at.step, time.monotonic() - started, point.value, score))
            return point

        def reason_to_stop(step: int) -> str:
            if step >= (best_step or math.inf) or self._is_hopeless(curve):
                return "stopped early"
            if step >= (options.max_steps or _STEPS_PER_FIRST_CHECK * optimizer.first_check):
                return "step limit"
            return "time limit" if step and self._out_of_time(curve.final) else ""

        steps = optimizer.steps(objective, iterate, options.seed)
        while not (status := _verdict(curve, optimizer) or reason_to_stop(iterate.step)):
            try:
                iterate = next(steps)
            except StopIteration:
                status = "no descent"
                break
            except torch.linalg.LinAlgError:  # A Gramian has overflowed.
                status = "diverged"
                break
            first = 1 if curve.final else first_check
            if iterate.step >= (curve.checks[-1].step * _CHECK_SPACING if curve.checks else first):
                check(iterate)
            self._checkpoint.note(iterate)
            self._run.advance(_FINAL_STEP_SHARE if curve.final else _TRIAL_STEP_SHARE)
        del steps
        point = check(iterate)
        curve.status = status if math.isfinite(curve.checks[-1].objective) else "diverged"
        return point

    def _is_hopeless(self, curve: LearningCurve) -> bool:
        """Return whether a trial lags so far behind the best one that it will not catch up."""
        if curve.final or not curve.checks or self._best is None:
            return False
        by_then = [c.score or 0.0 for c in self._best.checks if c.step <= curve.checks[-1].step]
        return curve.score < _HOPELESS * max(by_then, default=0.0)


def _verdict(curve: LearningCurve, optimizer: Optimizer) -> str:
    """Return why the checks so far end the run, if they do."""
    values, scores = [c.objective for c in curve.checks], [c.score or 0.0 for c in curve.checks]
    if values and not math.isfinite(values[-1]):
        return "diverged"
    earlier, recent = scores[: -optimizer.patience], scores[-optimizer.patience :]
    if not curve.final and earlier and max(recent) <= _GAIN * max(earlier):
        return "stopped early"
    settled = len(values) > 1 and 0 <= values[-2] - values[-1] <= _SETTLED * values[-1]
    return "converged" if settled and curve.checks[-1].step > optimizer.first_check else ""
