"""Pictures of a learned order. Images are ``(channels, height, width)`` with values in [0, 1]."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError
from matchless.runtime.types import Array

_Extent = tuple[float, float, float, float]
_AXES = ("above / below", "left / right")


def plot_reconstruction(steps: Array, shuffled: Array, original: Array) -> Figure:
    """Draw one row for each picture: its shuffled tiles, every step's mosaic, and the original.

    Args:
        steps: ``(pictures, steps + 1, channels, height, width)``, as from
            ``MosaicSolver.reconstructions``.
        shuffled: ``(pictures, channels, height, width)``.
        original: The same shape.
    """
    steps = finite_array(steps, "steps", 5)
    first, last = finite_array(shuffled, "shuffled", 4), finite_array(original, "original", 4)
    images = np.concatenate([first[:, None], steps, last[:, None]], axis=1)
    figure, panels = _panels(len(images), images.shape[1], inches=1.0)
    for row, pictures in zip(panels, images, strict=True):
        for panel, picture in zip(row, pictures, strict=True):
            _show(panel, picture)
    titles = ["shuffled", "start", *(f"step {t}" for t in range(1, steps.shape[1])), "original"]
    for panel, title in zip(panels[0], titles, strict=True):
        panel.set_title(title, fontsize=9)
    return figure


def plot_comparisons(comparisons: Array, tiles: Array) -> Figure:
    """Draw one picture's comparisons on both axes, with its tiles in order of their row sums.

    Blue puts the row's tile before the column's, and red after it.

    Args:
        comparisons: ``(2, n, n)``, as from ``MosaicSolver.comparisons``.
        tiles: ``(n, channels, height, width)``.
    """
    comparisons, tiles = (
        finite_array(comparisons, "comparisons", 3),
        finite_array(tiles, "tiles", 4),
    )
    if comparisons.shape != (2, n := len(tiles), n):
        raise InputError(f"comparisons must have shape {(2, n, n)}, but have {comparisons.shape}.")
    figure, panels = _panels(1, 2, inches=3.8)
    for panel, matrix, title in zip(panels[0], comparisons, _AXES, strict=True):
        order = matrix.sum(axis=1).argsort(kind="stable")
        _diverge(panel, matrix[np.ix_(order, order)], (0, n, n, 0))
        for place, tile in enumerate(tiles[order]):
            _show(panel, tile, (place + 0.05, place + 0.95, -0.15, -1.05))
            _show(panel, tile, (-1.05, -0.15, place + 0.95, place + 0.05))
        panel.set(xlim=(-1.1, n), ylim=(n, -1.1), title=title)
    return figure


def plot_sensitivity(sensitivity: Array) -> Figure:
    """Draw ``MosaicSolver.pixel_sensitivity``: where in a tile each axis's comparisons look.

    Args:
        sensitivity: What that method returned.
    """
    figure, panels = _panels(1, 2, inches=2.6)
    maps = finite_array(sensitivity, "sensitivity", 3)
    for panel, values, title in zip(panels[0], maps, _AXES, strict=True):
        panel.imshow(values, cmap="magma")
        panel.set_title(title)
    return figure


def plot_pair_sensitivity(gradients: Array, pair: Array) -> Figure:
    """Draw two tiles and, for each axis, ``MosaicSolver.pair_sensitivity`` summed over channels.

    Args:
        gradients: What that method returned for the pair.
        pair: The two tiles, ``(2, channels, height, width)``.
    """
    gradients, pair = finite_array(gradients, "gradients", 5), finite_array(pair, "pair", 4)
    figure, panels = _panels(2, 3, inches=1.6)
    for row, tile, of_tile in zip(panels, pair, gradients.swapaxes(0, 1), strict=True):
        _show(row[0], tile)
        for panel, values in zip(row[1:], of_tile, strict=True):
            _diverge(panel, values.sum(axis=0))
    for panel, title in zip(panels[0], ("tiles", *_AXES), strict=True):
        panel.set_title(title, fontsize=9)
    return figure


def plot_comparator(numbers: Array, scores: Array) -> Figure:
    """Draw a comparator of numbers: f(a, b), and F(a, b) = f(a, b) − f(b, a).

    Args:
        numbers: ``(n,)``, evenly spaced and ascending.
        scores: ``(n, n)``: f on every pair of them.
    """
    low, high = finite_array(numbers, "numbers", 1)[[0, -1]]
    scores = finite_array(scores, "scores", 2)
    figure, panels = _panels(1, 2, inches=3.4)
    for panel, values, name in zip(panels[0], (scores, scores - scores.T), "fF", strict=True):
        figure.colorbar(_diverge(panel, values, (low, high, high, low)), shrink=0.7)
        panel.set_axis_on()
        panel.set(title=f"{name}(a, b)", xlabel="b", ylabel="a")
    return figure


def _panels(rows: int, columns: int, inches: float) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(columns * inches, rows * inches + 0.3), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False)
    for panel in panels.flat:
        panel.set_axis_off()
    return figure, panels


def _show(panel: Axes, image: np.ndarray, extent: _Extent | None = None) -> None:
    pixels = np.broadcast_to(image, (3, *image.shape[1:])).transpose(1, 2, 0)
    panel.imshow(pixels.clip(0, 1), extent=extent, interpolation="nearest")


def _diverge(panel: Axes, values: np.ndarray, extent: _Extent | None = None) -> AxesImage:
    limit = np.abs(values).max() or 1
    return panel.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, extent=extent)
