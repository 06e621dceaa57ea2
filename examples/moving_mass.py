"""Two jobs of optimal transport, each verified against every pair.

    python examples/moving_mass.py --photos A.png B.png --places cities.csv

The first is the distance between two grey pictures. The second moves the populations of places to
sites that each take an equal share. Without files, both run on generated data.
"""

import argparse
import time

import numpy as np

import matchless


def grey_levels(path, side, random):
    if path is None:
        waves = np.indices((side, side)).T @ random.normal(size=(2, 20)) * 8 / side
        return np.exp(np.cos(waves + 7 * random.random(20)).sum(2) / 4).ravel()
    from PIL import Image

    return np.asarray(Image.open(path).convert("L").resize((side, side)), float).ravel()


def populated_places(path, count, random):
    """Return latitudes and longitudes, and populations."""
    if path is None:
        return random.uniform([35, -10], [60, 30], (count, 2)), random.lognormal(7, 1.5, count)
    from matchless.files.tables import read_table

    table = read_table(path)
    columns = [table[name].numbers() for name in ("latitude", "longitude", "population")]
    return np.c_[columns[0], columns[1]], columns[2]


def solve(x, y, **options):
    start = time.perf_counter()
    plan = matchless.transport(x, y, normalize=True, **options)
    seconds = time.perf_counter() - start
    proved = bool(matchless.verify(plan, x, y, normalize=True, **options))
    print(f"  {len(plan.rows):,} pairs carry mass; solved in {seconds:.1f} s; verified: {proved}")
    return plan


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", nargs=2, default=[None, None], help="two pictures")
    parser.add_argument("--side", type=int, default=128, help="the pictures' side in pixels")
    parser.add_argument("--places", help="a table of latitude, longitude and population")
    parser.add_argument("--sites", type=int, default=2000)
    settings, random = parser.parse_args(arguments), np.random.default_rng(0)

    print(f"Two pictures of {settings.side} × {settings.side} pixels")
    pixels = np.indices((settings.side, settings.side)).reshape(2, -1).T
    a, b = (grey_levels(path, settings.side, random) for path in settings.photos)
    print(
        f"  the 2-Wasserstein distance is {solve(pixels, pixels, a=a, b=b).total ** 0.5:.4f} pixels"
    )

    places, people = populated_places(settings.places, 20 * settings.sites, random)
    sites = places[random.choice(len(places), settings.sites, False, people / people.sum())]
    print(f"{people.sum():,.0f} people in {len(places):,} places, to {len(sites):,} equal sites")
    print(f"  the mean trip is {solve(places, sites, a=people, metric='haversine').total:.1f} km")


if __name__ == "__main__":
    main()
