"""The scores of a linkage, to judge its threshold by."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from matchless.linkage import Links

_BINS = 60


def plot_scores(links: "Links") -> Figure:
    """Draw the scores of the links, and of the best pairs that were turned down.

    The dotted line is what the unlinked records would score by chance alone, judged by the
    look-alikes within one register. Those that stand above it may have a counterpart after all.
    A threshold in a valley between the humps is a safe one.

    Args:
        links: What ``link`` returned.
    """
    groups = {
        "links": links.scores,
        "unlinked records' best": links.rejected_scores[links.unmatched_rows],
        "linked records' second best": links.rejected_scores[links.rows],
    }
    groups = {name: scores[np.isfinite(scores)] for name, scores in groups.items()}
    threshold = [links.threshold] if np.isfinite(links.threshold) else []
    chance = links.chance_scores[np.isfinite(links.chance_scores)]
    edges = np.histogram_bin_edges(np.concatenate([*groups.values(), chance, threshold]), _BINS)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (name, scores), color in zip(groups.items(), ("C0", "C1", "0.5"), strict=True):
        counts = np.histogram(scores, edges)[0]
        label = f"{name} ({len(scores):,})"
        axes.stairs(counts, edges, fill=color != "0.5", alpha=0.7, color=color, label=label)
    scale = len(links.unmatched_rows) / max(len(links.chance_scores), 1)
    expected = scale * np.histogram(chance, edges)[0]
    axes.stairs(expected, edges, color="C3", linestyle=":", linewidth=1.5, label="by chance alone")
    for score in threshold:
        axes.axvline(score, color="black", linestyle="--", label=f"threshold, {score:.1f}")
    axes.set(xlabel="score (bits)", ylabel="left records")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
