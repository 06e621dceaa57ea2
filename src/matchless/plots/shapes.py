"""A correspondence between two shapes, as colours carried from one to the other."""

import numpy as np
from matplotlib.figure import Figure

from matchless.assignment.result import Matching
from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError
from matchless.runtime.types import Array
from matchless.shapes.clouds import cloud

_UNMATCHED = (0.8, 0.8, 0.8)
_MOST_POINTS = 100_000  # More would only hide each other.


def carried_colors(
    source: Array, target: Array, matches: Matching | Array
) -> tuple[np.ndarray, np.ndarray]:
    """Return red, green and blue for each point of ``source`` and of ``target``.

    The target is coloured by position, and each source point takes its partner's colour, or grey.
    ``matches`` is a ``Matching``, or the row of ``target`` for each row of ``source``.
    """
    source, target = _solid(source, "source"), _solid(target, "target")
    if isinstance(matches, Matching):
        rows, cols = matches.rows, matches.cols
    else:
        rows, cols = np.arange(len(source)), finite_array(matches, "matches", 1).astype(np.int64)
    in_range = (rows < len(source)).all() and ((cols >= 0) & (cols < len(target))).all()
    if len(rows) != len(cols) or not in_range:
        raise InputError(
            f"matches must pair the {len(source):,} source points with the {len(target):,} "
            "target points."
        )
    spread = _spread(target)
    colors = 0.05 + 0.9 * (target - np.nanmin(target, axis=0)) / np.where(spread > 0, spread, 1)
    colors[np.isnan(colors[:, 0])] = _UNMATCHED
    carried = np.full((len(source), 3), _UNMATCHED)
    carried[rows] = colors[cols]
    return carried, colors


def plot_correspondence(source: Array, target: Array, matches: Matching | Array) -> Figure:
    """Draw two shapes, with each source point in the colour of its partner, or else in grey.

    The view is along the target's thinnest coordinate. Beyond three dimensions, the first three are
    drawn.

    Args:
        source: The points that are matched, ``(n, d)``.
        target: The points that they are matched to, ``(m, d)``.
        matches: A ``Matching``, or the row of ``target`` for each row of ``source``.
    """
    clouds = _solid(source, "source"), _solid(target, "target")
    depth = int(_spread(clouds[1]).argmin())
    across, up = ((2, 1), (0, 2), (0, 1))[depth]
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    titles = "Source, in its partners' colours", "Target"
    for axes, points, colors, title in zip(
        figure.subplots(1, 2), clouds, carried_colors(*clouds, matches), titles, strict=True
    ):
        shown = np.argsort(points[:, depth])[:: 1 + len(points) // _MOST_POINTS]
        size = min(30, 40_000 / len(shown))
        axes.scatter(points[shown, across], points[shown, up], size, colors[shown], linewidths=0)
        axes.set(title=title, aspect="equal")
        axes.set_axis_off()
    return figure


def _solid(points: Array, name: str) -> np.ndarray:
    """Return three coordinates for each point. A hole has NaN in all, and is not drawn."""
    points = cloud(points, name, holes=True)[:, :3]
    points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    return np.where(np.isfinite(points).all(1, keepdims=True), points, np.nan)


def _spread(points: np.ndarray) -> np.ndarray:
    return np.nanmax(points, axis=0) - np.nanmin(points, axis=0)
