"""Train the shape network on some poses of an animal, and match poses that it has not seen.

With several forms, this is Figure 7 of the supplement to "Kissing to Find a Match": time and
accuracy against the number of sampled entries.
"""

import argparse
import itertools
import time
from functools import partial

import numpy as np
from scipy.spatial import KDTree

import matchless
from matchless.shapes import ShapeNetwork, geodesic_error

HELD_OUT = 3
CLOUD_POINTS = 1000
COLUMNS = "nearest", "refined", "bijection", "true map"


def worms(count=30, rings=60, around=10):
    """Return the vertices of a tapering tube, bent in ``count`` ways, and its faces."""
    along = np.linspace(0, 1, rings)
    bends = np.random.default_rng(0).normal(size=(count, 3))
    heading = bends @ np.cos(np.pi * np.outer([1, 2, 3], along)) / 2
    spine = np.cumsum(np.exp(1j * heading), axis=1) / rings
    section = np.outer(0.12 - 0.1 * along, np.exp(2j * np.pi * np.arange(around) / around))
    flat = spine[..., None] + 1j * np.exp(1j * heading)[..., None] * section.real
    vertices = np.stack([flat.real, flat.imag, np.broadcast_to(section.imag, flat.shape)], -1)
    grid = np.arange(rings * around).reshape(rings, around)
    a, b, c, d = grid[:-1], np.roll(grid, 1, 1)[:-1], grid[1:], np.roll(grid, 1, 1)[1:]
    return vertices.reshape(count, -1, 3), np.stack([a, b, c, b, d, c], -1).reshape(-1, 3)


def guesses(network, source, target, truth):
    """Return the target point of each source point, in each of the ways that ``COLUMNS`` names."""
    options = {"refine": 0}, {}, {"matches": truth}
    plain, refined, ideal = (network.embed(source, target, **option) for option in options)
    nearest = [KDTree(theirs).query(ours)[1] for ours, theirs in (plain, refined, ideal)]
    return [*nearest[:2], matchless.match(*refined).cols, nearest[2]]


def raw_guesses(source, target):
    """Return the same from the centred coordinates alone."""
    source, target = source - source.mean(0), target - target.mean(0)
    return [KDTree(target).query(source)[1], matchless.match(source, target).cols]


def score(networks, poses, faces):
    """Return the mean error of every guess, over all ordered pairs of poses.

    Both clouds of a pair are the same random vertices, in different orders.
    """
    random, errors = np.random.default_rng(0), []
    for source, target in itertools.permutations(poses, 2):
        kept = random.permutation(len(source))[:CLOUD_POINTS]
        truth = random.permutation(len(kept))
        clouds = source[kept[truth]], target[kept]
        found = raw_guesses(*clouds)
        for network in networks:
            found += guesses(network, *clouds, truth)
        errors.append(geodesic_error(target, faces, kept[np.array(found)], kept[truth]))
    errors = np.mean(errors, axis=(0, 2))
    return errors[:2], errors[2:].reshape(-1, len(COLUMNS))


def plot_samples(forms, times, errors, raw):
    """Draw time and error against k, with the exact forms as level lines."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    sampled = [index for index, form in enumerate(forms) if form.isdigit()]
    panels = {"ms a step of the basis": np.array(times), "mean geodesic error": errors[:, 1]}
    for axes, (label, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.semilogx([int(forms[i]) for i in sampled], values[sampled], "o-", label="stochastic")
        for index in sorted(set(range(len(forms))) - set(sampled)):
            axes.axhline(values[index], ls="--", color=f"C{1 + index}", label=forms[index])
        axes.set(xlabel="k", ylabel=label)
    axes.axhline(raw, ls=":", color="grey", label="raw coordinates")
    axes.legend(frameon=False)
    for axes in figure.axes:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--poses", help="A .npz of vertices (poses, n, 3) and faces.")
    parser.add_argument(
        "--forms", nargs="+", default=["streamed"], help="full, streamed, or k for stochastic."
    )
    parser.add_argument("--width", type=int, default=12, help="The paper's is 64.")
    parser.add_argument("--points", type=int, default=120)
    parser.add_argument(
        "--steps", type=int, default=400, help="For the basis; descriptors take 3 times as many."
    )
    parser.add_argument("--device")
    parser.add_argument("--picture", help="Where to draw the last network's colours.")
    parser.add_argument("--chart", help="Where to draw time and error against k.")
    settings = parser.parse_args(arguments)

    poses, faces = worms()
    if settings.poses:
        with np.load(settings.poses) as file:
            poses, faces = file["vertices"], file["faces"]
    networks, times = [], []
    for form in settings.forms:
        network = ShapeNetwork(width=settings.width, device=settings.device)
        fit = partial(
            network.fit, poses[:-HELD_OUT], points=settings.points, batch=16, max_angle=60
        )
        options = {"form": "stochastic", "k": int(form)} if form.isdigit() else {"form": form}
        fit(basis_steps=1, descriptor_steps=0, **options)  # Torch's imports stay off the clock.
        start = time.perf_counter()
        fit(basis_steps=settings.steps, descriptor_steps=0, **options)
        times.append(1000 * (time.perf_counter() - start) / settings.steps)
        networks.append(fit(basis_steps=0, descriptor_steps=3 * settings.steps))

    raw, errors = score(networks, poses[-HELD_OUT:], faces)
    print(f"{'geodesic error':<20}", *(f"{name:>10}" for name in (*COLUMNS, "ms a step")))
    print(f"{'raw coordinates':<20} {raw[0]:>10.3f} {'':>10} {raw[1]:>10.3f}")
    for form, row, spent in zip(settings.forms, errors, times, strict=True):
        name = f"stochastic, k = {form}" if form.isdigit() else form
        print(f"{name:<20}", *(f"{error:>10.3f}" for error in row), f"{spent:>10.1f}")

    if settings.picture or settings.chart:
        from matchless.plots.saving import save_figure
        from matchless.plots.shapes import plot_correspondence
    if settings.picture:
        pair = poses[-1], poses[0]
        save_figure(plot_correspondence(*pair, networks[-1].match(*pair)), settings.picture)
    if settings.chart:
        save_figure(plot_samples(settings.forms, times, errors, raw[0]), settings.chart)
    return raw, errors


if __name__ == "__main__":
    main()
