"""Pictures of Hankel matchings."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure


def plot_matching_times(
    counts: Sequence[int], panels: Mapping[tuple[int, int], np.ndarray]
) -> Figure:
    """Plot the mean and deviation of matching times against the number of sequences.

    Args:
        counts: The numbers of sequences.
        panels: For each alphabet size and mean length, seconds of shape (counts, runs, 2):
            without and with shifted pairs.
    """
    sizes, lengths = (sorted(set(axis)) for axis in zip(*panels, strict=True))
    figure = Figure(figsize=(2.8 * len(lengths) + 0.4, 2 * len(sizes) + 0.6), layout="constrained")
    grid = figure.subplots(len(sizes), len(lengths), sharex=True, squeeze=False)
    for (size, length), seconds in panels.items():
        axes = grid[sizes.index(size), lengths.index(length)]
        means, deviations = 1000 * seconds.mean(axis=1), 1000 * seconds.std(axis=1)
        for k, label in enumerate(("augmenting paths", "with shifted pairs")):
            axes.errorbar(counts, means[:, k], deviations[:, k], marker="os"[k], ms=3, label=label)
        axes.set_title(f"{size} symbols, mean length {length}", fontsize="medium")
        axes.set_ylim(bottom=0)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("random sequences", fontsize="medium")
    figure.supylabel("matching time (ms)", fontsize="medium")
    return figure
