"""Everyday problems on which shortest paths alone turn quadratic.

``CLIFFS[name](n)`` returns the arguments and the keywords of ``match``.
"""

from functools import partial

import numpy as np


def _scores(random, count, shift):
    return 1 / (1 + np.exp(-random.normal(shift, 1, count)))


def depots(n, *, count):
    """Customers in towns of very different sizes, for depots that have no room to spare."""
    random = np.random.default_rng(0)
    towns = random.random((60, 2))[random.zipf(1.4, n) % 60]
    sides = towns + 0.03 * random.normal(size=(n, 2)), random.random((count, 2))
    return (*sides, "euclidean"), {"col_capacity": -(-n // count)}


def score_in_caliper(n, *, metric="euclidean", **options):
    random = np.random.default_rng(0)
    sides = _scores(random, n, 0.5), _scores(random, 3 * n, -1)
    return (*sides, metric), {"calipers": {0: 0.05}, **options}


def overlapping(n, *, metric):
    x, y = np.random.default_rng(0).normal(size=(2, n, 2))
    return (x + 0.5, y, metric), {}


def capacities_on_a_line(n):
    random = np.random.default_rng(0)
    sides = _scores(random, n, 0.5), _scores(random, n, -1)
    return (*sides, "euclidean"), {"row_capacity": 2, "col_capacity": 3}


def small_groups(n):
    random = np.random.default_rng(0)
    groups = random.integers(n, size=2 * n), random.integers(n, size=4 * n)
    sides = random.normal(size=(2 * n, 4)), random.normal(size=(4 * n, 4))
    return sides, {"groups": groups, "row_capacity": 2, "calipers": {0: 0.5}}


def places(n):
    """Places across a continent, on the sphere."""
    x, y = np.random.default_rng(0).uniform([35, -10], [60, 30], (2, n, 2))
    return (x, y, "haversine"), {}


def places_by_chord(n):
    """The same places as points in space, for the time that the sphere is compared with."""
    latitude, longitude = np.radians(places(n)[0][:2]).transpose(2, 0, 1)
    axes = np.cos(longitude), np.sin(longitude), np.tan(latitude)
    return (*(np.stack(axes, 2) * np.cos(latitude)[..., None]), "euclidean"), {}


CLIFFS = {
    **{f"depots-{count}": partial(depots, count=count) for count in (10, 100, 1000)},
    "caliper": score_in_caliper,
    "caliper-squared": partial(score_in_caliper, metric="sqeuclidean"),
    "caliper-ratio-2": partial(score_in_caliper, ratio=2),
    "caliper-capacity-2": partial(score_in_caliper, row_capacity=2),
    "overlapping-cityblock": partial(overlapping, metric="cityblock"),
    "overlapping-euclidean": partial(overlapping, metric="euclidean"),
    "capacities-on-a-line": capacities_on_a_line,
    "small-groups": small_groups,
    "places": places,
    "places-by-chord": places_by_chord,
}
