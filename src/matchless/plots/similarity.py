"""The course of a two-tower fit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from matchless.runtime.errors import InputError

if TYPE_CHECKING:
    from matchless.similarity.training.history import LearningCurve


def plot_history(history: Sequence["LearningCurve"]) -> Figure:
    """Draw ``TwoTower.history``: each trial's validation score, and the final run's objective.

    Args:
        history: The ``history`` of a fitted model.
    """
    if not history:
        raise InputError("history has no runs.")
    final, trials = history[-1], [run for run in history if not run.final]
    figure = Figure(figsize=(8 if trials else 4.5, 3.4), layout="constrained")
    panels = figure.subplots(1, 1 + bool(trials), squeeze=False)[0]
    for run in trials:
        chosen = run.settings == final.settings
        scored = [check for check in run.checks if check.score is not None]
        panels[0].plot(
            [check.step for check in scored],
            [check.score for check in scored],
            marker=".",
            color="C0" if chosen else "0.75",
            zorder=2 + chosen,
        )
        panels[0].set(title=f"{len(trials)} trials, the chosen one in blue")
        panels[0].set(ylabel="validation NDCG@20")
    steps, values = zip(*((check.step, check.objective) for check in final.checks), strict=True)
    panels[-1].plot(steps, values, marker=".")
    panels[-1].set(title=f"Final run: {final.status}", ylabel="objective")
    for panel in panels:
        panel.set(xlabel="step")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
