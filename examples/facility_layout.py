"""Give the departments of a hospital their rooms, so that people walk as little as possible."""

import argparse

import numpy as np
from scipy.spatial.distance import cdist

from matchless.quadratic import layout_total, quadratic_assignment


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-steps", type=int, default=200_000)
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
    return before, result.total


if __name__ == "__main__":
    main()
