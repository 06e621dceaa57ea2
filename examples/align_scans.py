"""Lay one noisy piece of an outline on another, and draw them before and after."""

import argparse

import numpy as np

import matchless


def scan(start, stop, random):
    """Return noisy points on the part of a wavy outline between two angles."""
    angles = random.uniform(start, stop, 500)
    radii = 1 + 0.25 * np.sin(2 * angles) + 0.15 * np.cos(5 * angles) + 0.1 * np.sin(7 * angles + 1)
    points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return points + random.normal(0, 0.005, points.shape)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", help="Where to draw the scans.")
    settings = parser.parse_args(arguments)

    random = np.random.default_rng(0)
    source = scan(0, 4.3, random) @ [[-0.6, 0.8], [-0.8, -0.6]] + [0.5, 0.2]
    target = scan(1.9, 6.1, random)
    result = matchless.align(source, target)
    print(f"Reliable: {result.reliable}. {result.overlap:.0%} of the points have a partner.")

    if settings.picture:
        from matplotlib.figure import Figure

        from matchless.plots.saving import save_figure

        figure = Figure(figsize=(5.5, 2.6), layout="constrained")
        panels = {"As scanned": source, "Aligned": result.apply(source)}
        for axes, (title, points) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            axes.scatter(*target.T, s=12, color="#00798c")
            axes.scatter(*points.T, s=2, color="#d1495b")
            axes.set(title=title, aspect="equal")
            axes.axis("off")
        save_figure(figure, settings.picture)
    return result


if __name__ == "__main__":
    main()
