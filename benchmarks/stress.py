"""Random geometries, for the search for wrong answers and slow cases."""

import numpy as np


def _ring(random, n, d):
    points = random.normal(size=(n, d))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _clumps(random, n, d):
    centres, widths = random.normal(size=(8, d)), 10 ** random.uniform(-4, -0.5, (8, 1))
    which = random.choice(8, n, p=random.dirichlet(np.ones(8)))
    return centres[which] + widths[which] * random.normal(size=(n, d))


SHAPES = {
    "cube": lambda random, n, d: random.random((n, d)),
    "gaussian": lambda random, n, d: random.normal(size=(n, d)),
    "line": lambda random, n, d: random.random((n, 1)) * random.normal(size=d),
    "ring": _ring,
    "grid": lambda random, n, d: random.integers(k := int(n ** (1 / d)) + 1, size=(n, d)) / k,
    "binary": lambda random, n, d: 1.0 * (random.random((n, d)) < random.random(d)),
    "tails": lambda random, n, d: random.standard_cauchy((n, d)),
    "outliers": lambda random, n, d: random.random((n, d)) * 1e5 ** (random.random((n, 1)) < 0.004),
    "equal": lambda random, n, d: np.ones((n, d)),
    "clump": lambda random, n, d: 1e-4 * random.normal(size=(n, d)),
    "clumps": _clumps,
}


def draw_problem(seed, n, plain=False):
    """Return a name, two sides of about ``n`` points, and options for ``match``."""
    random = np.random.default_rng(seed)
    d, m = random.choice([1, 2, 2, 3, 3, 6]), int(n * random.choice([1, 1, 1, 1.05, 0.5, 0.05]))
    left, right = random.choice(list(SHAPES), 2)
    x, y = SHAPES[left](random, n, d), SHAPES[right](random, m, d)
    turn = np.linalg.qr(random.normal(size=(d, d)))[0]
    move = random.choice(["still", "shifted", "scaled", "turned"])
    y = {"still": y, "shifted": y + 2, "scaled": 10 * y, "turned": y @ turn}[move]
    options = {"metric": str(random.choice(["sqeuclidean", "sqeuclidean", "euclidean"]))}
    near = np.square(x[:20, None] - y).sum(2) ** (0.5 if options["metric"] == "euclidean" else 1)
    choices = [
        {},
        {"max_cost": float(np.quantile(near, 0.1))},
        {"unmatched_cost": float(np.quantile(near, 0.2))},
        {"col_capacity": 2},
        {"row_capacity": 2, "col_capacity": 2},
        {"calipers": {0: 0.5}},
    ]
    options |= {} if plain else choices[random.integers(len(choices))]
    terms = ", ".join([options["metric"], *list(options)[1:]])
    name = f"{left} and {move} {right}, {n} x {m}, {d}-D, {terms}"
    return name, x, y, options
