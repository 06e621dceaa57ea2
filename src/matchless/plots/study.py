"""Pictures of a study: a love plot of its balance, and the overlap of its scores."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from matchless.runtime.errors import InputError, Option
from matchless.study.summary import BALANCED

if TYPE_CHECKING:
    from matchless.study import Study

_TREATED, _CONTROLS, _BEFORE, _AFTER = "#d1495b", "#00798c", "#8a9096", "#1d2733"
_MOST_COVARIATES, _LONGEST_NAME = 60, 36  # More would not fit on a page.
_BINS = 40


def _plain(name: str) -> str:
    """Return a user's text, shortened, in a form that matplotlib will not read as a formula."""
    name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
    return " ".join(name.split()).replace("$", r"\$")


def _draw_love(axes: Axes, study: "Study") -> None:
    names, *stages = study.comparison
    before, after = (np.abs(stage.difference) for stage in stages)
    shown = np.argsort(np.maximum(before, after), kind="stable")[-_MOST_COVARIATES:]
    shown = shown[np.argsort(before[shown], kind="stable")]
    before, after, places = before[shown], after[shown], np.arange(len(shown))
    axes.hlines(places, before, after, "#d5d8dc", linewidth=1, zorder=1)
    axes.axvline(BALANCED, color=_BEFORE, linestyle="--", linewidth=1, zorder=1)
    axes.scatter(before, places, 34, "white", edgecolors=_BEFORE, label="Before", clip_on=False)
    axes.scatter(after, places, 30, _AFTER, label="After", clip_on=False, zorder=3)
    axes.set_yticks(places, [_plain(names[j]) for j in shown])
    axes.set(xlim=(0, None), ylim=(-0.7, len(shown) - 0.3))
    axes.set_xlabel("Absolute standardized mean difference")
    some = f": the worst {len(shown)} of {len(names):,}" if len(shown) < len(names) else ""
    axes.set_title(f"Covariate balance{some}", loc="left")
    axes.legend(loc="lower right", frameon=False)


def _draw_overlap(axes: Axes, study: "Study") -> None:
    """Draw each group's share in each bin: the treated upwards, and the controls downwards."""
    cohort, own = study.cohort, study.cohort.columns.get("score")
    scores = study.score[cohort.rows]
    edges = np.histogram_bin_edges(scores, _BINS)
    weights = study.members.summed_weights(len(cohort.table))
    for name, sign, colour, before, after in (
        ("Treated", 1, _TREATED, 1.0 * cohort.treated, weights[0][cohort.rows]),
        ("Controls", -1, _CONTROLS, 1.0 * ~cohort.treated, weights[1][cohort.rows]),
    ):
        shares = [
            sign * np.histogram(scores, edges, weights=w / w.sum())[0] for w in (before, after)
        ]
        axes.stairs(shares[1], edges, fill=True, color=colour, alpha=0.45, label=f"{name}, after")
        axes.stairs(shares[0], edges, color=colour, linewidth=1.2, label=f"{name}, before")
    axes.axhline(0, color=_AFTER, linewidth=0.8)
    axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * abs(share):.3g}%"))
    axes.set_xlabel("Propensity score" if own is None else _plain(own.name))
    axes.set_ylabel("Share of the group")
    axes.set_title("Overlap", loc="left")
    axes.legend(loc="best", frameon=False)


def plot_study(study: "Study", kind: str = "both") -> Figure:
    """Return the ``"love"`` plot, the ``"overlap"`` plot, or ``"both"`` side by side."""
    panels = {"love": [_draw_love], "overlap": [_draw_overlap], "both": [_draw_love, _draw_overlap]}
    if kind not in panels:
        raise InputError(
            "{option} must be 'both', 'love' or 'overlap', but is {kind!r}.",
            option=Option("kind"),
            kind=kind,
        )
    lines = 0 if kind == "overlap" else min(len(study.comparison.names), _MOST_COVARIATES)
    size = 5.6 * len(panels[kind]), max(4, 1.2 + 0.2 * lines)
    figure = Figure(figsize=size, layout="constrained")
    for place, draw in enumerate(panels[kind], 1):
        axes = figure.add_subplot(1, len(panels[kind]), place)
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes, study)
    return figure
