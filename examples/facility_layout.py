"""Give the departments of a hospital their rooms, so that people walk as little as possible."""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from matchless.quadratic import layout_total, quadratic_assignment


def draw(path, trips, rooms, clinic, layouts):
    """Draw each layout's departments in their clinic's colour, with the busiest routes."""
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 2.9), layout="constrained")
    busiest = np.argwhere(trips + trips.T >= np.quantile(trips + trips.T, 0.8))
    for axes, (title, layout) in zip(figure.subplots(1, 2), layouts.items(), strict=True):
        spots = rooms[layout, ::-1]
        axes.scatter(*rooms[:, ::-1].T, s=900, marker="s", color="#eceef0")
        axes.add_collection(LineCollection(spots[busiest], color="#8a9096", linewidth=0.7))
        axes.scatter(*spots.T, s=220, color=[f"C{each}" for each in clinic], zorder=3)
        axes.set(title=title, aspect=1, xlim=(-0.5, 5.5), ylim=(3.5, -0.5))
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-steps", type=int, default=200_000)
    parser.add_argument("--plot", type=Path, help="where to draw the floor before and after")
    settings = parser.parse_args(arguments)

    # Twenty departments in four clinics, and a floor of 4 × 6 rooms.
    random = np.random.default_rng(0)
    clinic = random.permutation(20) % 4
    trips = random.poisson(np.where(clinic[:, None] == clinic, 12, 1))
    rooms = np.indices((4, 6)).reshape(2, -1).T
    metres = 10 * cdist(rooms, rooms, "cityblock").astype(int)

    # Reception, department 0, must stay by the door, room 0.
    result = quadratic_assignment(trips, metres, fixed={0: 0}, max_steps=settings.max_steps)
    floor = np.full(len(rooms), ".")
    floor[result.permutation] = np.array(list("ABCD"))[clinic]
    print("\n".join(" ".join(row) for row in floor.reshape(4, 6)))
    before = layout_total(trips, metres, np.arange(20))
    print(f"Metres walked a day: {before:,} before, {result.total:,} after.")
    if settings.plot:
        layouts = {
            f"Before: {before:,} m a day": np.arange(20),
            f"After: {result.total:,} m a day": result.permutation,
        }
        draw(settings.plot, trips, rooms, clinic, layouts)
    return before, result.total


if __name__ == "__main__":
    main()
