"""Seeded transport problems. ``WEIGHTED[name](n, data)`` returns one, or ``None`` without data."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Masses(NamedTuple):
    """Points with weights that add up to 1. Pictures also give the side of their ``grid``."""

    x: np.ndarray
    y: np.ndarray
    a: np.ndarray
    b: np.ndarray
    grid: int | None = None


def _weighted(x, y, random):
    a, b = (random.lognormal(size=len(side)) for side in (x, y))
    return Masses(x, y, a / a.sum(), b / b.sum())


def cube(n, data=None, *, d):
    random = np.random.default_rng(0)
    return _weighted(*random.random((2, n, d)), random)


def gaussian(n, data=None, *, d, more=1.0):
    random = np.random.default_rng(0)
    x, y = (random.standard_normal((size, d)) for size in (n, int(more * n)))
    return _weighted(x, y, random)


def equal_weights(n, data=None):
    """Sides whose sizes share no factor, so that nearly every point is split."""
    x, y = gaussian(n, d=30)[:2]
    y = y[: n * 7 // 10 + 1]
    return Masses(x, y, np.full(len(x), 1 / len(x)), np.full(len(y), 1 / len(y)))


def digits(n, data=None):
    """Two samples of MNIST in its 50 main components. Each image is drawn with a little noise."""
    if data is None:
        return None
    with np.load(Path(data) / "images/mnist.npz") as arrays:
        images = np.concatenate([arrays[name] for name in arrays if arrays[name].ndim > 1])
    pixels, random = images.reshape(len(images), -1) / 255, np.random.default_rng(0)
    pixels -= pixels.mean(0)
    points = pixels @ np.linalg.eigh(pixels.T @ pixels)[1][:, -50:]
    halves = np.array_split(random.permutation(points), 2)
    x, y = (np.resize(half, (n, 50)) + random.normal(0, 0.1, (n, 50)) for half in halves)
    return _weighted(x, y, random)


def pictures(side, data=None):
    """The grey levels of two photographs or, without them, of two smooth random fields."""
    random, points = np.random.default_rng(0), np.indices((side, side)).reshape(2, -1).T * 1.0
    if data is None:
        waves = random.normal(size=(2, 2, 30)) * 12 / side
        levels = np.exp(np.cos(points @ waves + 7 * random.random((2, 1, 30))).sum(2) / 5)
    else:
        from PIL import Image

        files = (Path(data) / "images/photos" / name for name in ("astronaut.png", "chelsea.png"))
        greys = [Image.open(file).convert("L").resize((side, side)) for file in files]
        levels = np.array(greys, float).reshape(2, -1)
    return Masses(points, points, *(level / level.sum() for level in levels), grid=side)


WEIGHTED = {
    "line": partial(gaussian, d=1),
    "square": partial(cube, d=2),
    "cube": partial(cube, d=3),
    "gaussian-2d": partial(gaussian, d=2),
    "gaussian-30d": partial(gaussian, d=30),
    "gaussian-30d-wide": partial(gaussian, d=30, more=1.5),
    "mnist": digits,
    "equal-weights": equal_weights,
    "pictures": pictures,
}
