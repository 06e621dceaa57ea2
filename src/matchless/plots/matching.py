"""A picture of a matching: its pairs, their costs, and the balance of each column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from matchless.assignment.result import Matching, Plan
from matchless.frames import Names
from matchless.frames.sides import Sides, vector_sides

_LEFT, _RIGHT, _IDLE, _LINE = "#d1495b", "#00798c", "#c8ccd0", "#555555"
_MOST_POINTS = 2000
_MOST_COLUMNS = 25
_SKETCH_WIDTH = 256
_HUB_PARTNERS = (
    20  # Members with this many partners each are drawn large, or their lines hide them.
)
_MOST_LATITUDE = 80  # Nearer a pole, true proportions would leave no width to draw in.


def _some(members: np.ndarray) -> np.ndarray:
    if len(members) <= _MOST_POINTS:
        return members
    return np.random.default_rng(0).choice(members, _MOST_POINTS, replace=False)


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def _narrow(rows: Any) -> np.ndarray:
    """Return dense ``rows`` of bounded width, by adding up columns with random signs."""
    from scipy import sparse

    if (width := rows.shape[1]) > _SKETCH_WIDTH:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], width)
        columns = np.arange(width)
        rows = rows @ sparse.csr_array((signs, (columns, columns % _SKETCH_WIDTH)))
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)


def _project(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Return the left, right, left, right ``parts`` in a plane."""
    width = parts[0].shape[1]
    if width == 1:
        return [np.column_stack([part, np.full(len(part), k % 2)]) for k, part in enumerate(parts)]
    if width == 2:
        return parts
    together = np.concatenate(parts)
    centre = together.mean(axis=0) if len(together) else np.zeros(width)
    scaled = (together - centre) / (np.abs(together - centre).max(initial=0) or 1)
    directions = np.linalg.eigh(scaled.T @ scaled)[1][:, :-3:-1]
    return [(part - centre) @ directions for part in parts]


def _draw_pairs(
    axes: Axes, result: Matching | Plan, x: Any, y: Any, names: Sequence[str] | None, is_map: bool
) -> None:
    shown = _some(np.arange(len(result.rows)))
    parts = [x[result.rows[shown]], y[result.cols[shown]]]
    for side, used in (x, result.rows), (y, result.cols):
        parts.append(side[_some(np.flatnonzero(np.bincount(used, minlength=side.shape[0]) == 0))])
    left, right, *idle = (_on_map if is_map else _project)([_narrow(part) for part in parts])
    size = float(np.clip(4000 / (len(shown) + 1), 3, 30))
    kinds = (
        ("unmatched", np.concatenate(idle), _IDLE),
        ("right", right, _RIGHT),
        ("left", left, _LEFT),
    )
    for label, points, colour in kinds:
        if len(points):
            axes.scatter(points[:, 0], points[:, 1], s=size, c=colour, linewidths=0, label=label)
    for points, members, colour in (left, result.rows, _LEFT), (right, result.cols, _RIGHT):
        _, first = np.unique(members[shown], return_index=True)
        if 0 < len(first) * _HUB_PARTNERS <= len(shown):
            hubs = points[first]
            axes.scatter(hubs[:, 0], hubs[:, 1], s=70, c=colour, edgecolors="white", zorder=3)
    lines = np.stack([left, right], axis=1)
    if is_map:  # A pair across the cut is joined the short way, out of the side of the map.
        lines[:, 1, 0] -= 360 * np.round((lines[:, 1, 0] - lines[:, 0, 0]) / 360)
    widths: Any = 0.4 + size / 30
    if isinstance(result, Plan) and len(shown):  # The more mass a pair carries, the wider its line.
        widths = 0.3 + size / 10 * result.masses[shown] / result.masses[shown].max()
    axes.add_collection(
        LineCollection(list(lines), colors=_LINE, linewidths=widths, alpha=0.5, zorder=0.9),
        autolim=False,
    )
    axes.legend(loc="best", markerscale=(30 / size) ** 0.5)

    width = x.shape[1]
    if width > 2:
        labels = ["first principal direction", "second principal direction"]
    else:
        labels = [*map(_short, names or ["first coordinate", "second coordinate"][:width]), ""]
    axes.set_xlabel(labels[0], parse_math=False)
    axes.set_ylabel(labels[1], parse_math=False)
    if width == 1:
        axes.set_yticks([0, 1], ["left", "right"])
    if is_map:
        _label_map(axes)
    part = f"{len(shown):,} of " if len(shown) < len(result.rows) else ""
    axes.set_title(f"{part}{len(result.rows):,} pairs")


def _on_map(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Return places as longitude and latitude, cut open where no place is near."""
    longitudes = np.sort(np.concatenate(parts)[:, 1] % 360)
    if not len(longitudes):
        return parts
    widest = np.diff(longitudes, append=longitudes[0] + 360).argmax()
    west = (longitudes[(widest + 1) % len(longitudes)] + 180) % 360 - 180 - 1e-9
    return [np.column_stack([west + (part[:, 1] - west) % 360, part[:, 0]]) for part in parts]


def _degrees(value: float, hemispheres: str) -> str:
    value = round((value + 180) % 360 - 180, 9)
    return f"{abs(value):g}°{'' if value in (0, -180) else hemispheres[int(value < 0)]}"


def _label_map(axes: Axes) -> None:
    """Give the axes degrees, and the proportions of the ground at the middle latitude."""
    middle = np.clip(np.mean(axes.get_ylim()), -_MOST_LATITUDE, _MOST_LATITUDE)
    axes.set_aspect(1 / np.cos(np.radians(middle)), adjustable="datalim")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(lambda value, _: _degrees(value, "EW"))
    axes.yaxis.set_major_formatter(lambda value, _: _degrees(value, "NS") * int(abs(value) <= 90))
    axes.set(xlabel="longitude", ylabel="latitude")
    axes.grid(color=_IDLE, linewidth=0.4)
    axes.set_axisbelow(True)


def _draw_positions(axes: Axes, result: Matching | Plan) -> None:
    shown = _some(np.arange(len(result.rows)))
    size: Any = float(np.clip(4000 / (len(shown) + 1), 3, 60))
    if isinstance(result, Plan) and len(shown):
        size = 3 + 3 * size * result.masses[shown] / result.masses[shown].max()
    dots = axes.scatter(result.cols[shown], result.rows[shown], s=size, c=result.costs[shown])
    axes.figure.colorbar(dots, ax=axes, label="cost")
    part = f"{len(shown):,} of " if len(shown) < len(result.rows) else ""
    axes.set(title=f"{part}{len(result.rows):,} pairs", xlabel="column", ylabel="row")
    axes.set_xlim(-0.5, max(len(result.col_duals), 1) - 0.5)
    axes.set_ylim(max(len(result.row_duals), 1) - 0.5, -0.5)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator("auto", integer=True))


def _draw_costs(axes: Axes, result: Matching | Plan, units: str) -> None:
    costs = result.costs.astype(np.float64)
    low, high = (costs.min(), costs.max()) if len(costs) else (0, 1)
    if high - low <= 1e-9 * abs(high):  # Too close together to cut into bins.
        low, high = low - (abs(low) / 2 or 1), high + (abs(high) / 2 or 1)
    masses = result.masses if isinstance(result, Plan) else None
    counts, edges = np.histogram(costs, 40, (low, high), weights=masses)
    axes.stairs(counts, edges, fill=True, color=_RIGHT)
    if len(costs) > 60 and counts.max() > counts.sum() / 2:
        axes.set_yscale("log")  # Or the few dear pairs, which matter most, would not show.
    verdict = "proved optimal" if result.optimal else "NOT proved optimal"
    axes.set(
        title=f"Total {result.total:,.7g}, {verdict}", ylabel="pairs" if masses is None else "mass"
    )
    axes.set_xlabel(units, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _draw_balance(axes: Axes, result: Matching | Plan, sides: Sides, names: Sequence[str]) -> None:
    before, after = (np.abs(b.difference) for b in sides.balance(result.rows, result.cols))
    order = np.argsort(before)[-_MOST_COLUMNS:]
    heights = np.arange(len(order))
    axes.hlines(heights, before[order], after[order], color=_IDLE, zorder=0)
    axes.scatter(before[order], heights, facecolors="white", edgecolors=_LINE, label="before")
    axes.scatter(after[order], heights, color=_LEFT, label="after")
    axes.axvline(0.1, color=_LINE, linestyle=":", linewidth=1)
    axes.set_yticks(heights, [_short(names[j]) for j in order], parse_math=False)
    part = f", worst {len(order)} of {len(names):,} columns" if len(order) < len(names) else ""
    axes.set(title=f"Balance{part}", xlabel="absolute standardized mean difference")
    axes.set_ylim(-0.7, len(order) - 0.3)
    axes.legend(loc="best")


def plot_matching(
    result: Matching | Plan,
    x: Any = None,
    y: Any = None,
    names: Sequence[str] | None = None,
    *,
    units: str = "cost",
    metric: str | None = None,
    columns: Names | None = None,
) -> Figure:
    """Draw a sample of the pairs, the distribution of costs, and the columns' balance.

    Args:
        result: A matching, or a transport plan, whose lines are as wide as their masses.
        x: The left side: an array, SciPy sparse rows or a data frame. More than two dimensions
            are projected. Without vectors, the pairs are drawn as positions in the matrix.
        y: The right vectors.
        names: A name for each column of dense vectors, which adds the panel of balance. A frame
            has its own.
        units: What a cost means.
        metric: ``"haversine"`` draws a map, as columns named latitude and longitude do.
        columns: The columns of two frames to draw. By default, all.
    """
    if x is None:
        return plot_sides(result, None, units)
    sides = vector_sides(x, y, metric, columns=columns, missing="skip")
    return plot_sides(result, sides, units, names)


def plot_sides(
    result: Matching | Plan, sides: Sides | None, units: str, names: Sequence[str] | None = None
) -> Figure:
    """Like ``plot_matching``, for data that ``matchless.frames`` has prepared already."""
    sides = sides if sides is not None and len(sides.arrays) == 2 else None
    if sides is not None and sides.coordinates is not None:
        names = names or sides.coordinates.names
    is_map = sides is not None and sides.metric == "haversine"
    has_balance = (
        sides is not None and names is not None and not is_map and isinstance(result, Matching)
    )
    figure = Figure(figsize=(4.6 * (2 + has_balance + is_map / 2), 4.4), layout="constrained")
    panels = figure.subplots(1, 2 + has_balance, width_ratios=[1.5, 1] if is_map else None)
    if sides is None:
        _draw_positions(panels[0], result)
    else:
        # A plane is drawn in the columns' own units, and a projection in those of the distance.
        is_plane = sides.coordinates is not None and sides.arrays[0].shape[1] <= 2
        x, y = sides.coordinates.values if sides.coordinates and is_plane else sides.arrays
        _draw_pairs(panels[0], result, x, y, names, is_map)
        if names is not None and has_balance:
            _draw_balance(panels[2], result, sides, names)
    _draw_costs(panels[1], result, units)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure
