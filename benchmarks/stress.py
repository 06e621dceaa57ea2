"""Random geometries, for the search for wrong answers and slow cases."""

import numpy as np

METRICS = ["sqeuclidean", "euclidean", "cityblock", "cosine", "dot", "mahalanobis", "haversine"]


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


def _covariates(random, n, d):
    """Whole years, flags and counts, as a cohort has them."""
    kinds = [
        lambda: np.round(random.normal(size=n) * 12) / 12,
        lambda: 1.0 * (random.random(n) < random.random()),
        lambda: random.poisson(2, n) / 2,
    ]
    return np.stack([kinds[random.integers(3)]() for _ in range(d)], axis=1)


def _near(x, y, metric, share, random):
    """Return a cost below which about this ``share`` of the pairs lie."""
    import matchless

    ends = (side[random.integers(len(side), size=200)] for side in (x, y))
    pairs = np.arange(200)
    return float(np.quantile(matchless.match(*ends, metric, groups=(pairs, pairs)).costs, share))


def draw_case(seed, n):
    """Like ``draw_problem``, in up to four dimensions, with every metric and option, and weights.

    A seed draws the same kind of case at every size. With weights, the options are for
    ``transport``.
    """
    random, points = np.random.default_rng(seed), np.random.default_rng([seed, n])
    shapes = SHAPES | {"covariates": _covariates}
    d, m = random.choice([1, 2, 2, 3, 4]), int(n * random.choice([1, 1, 1.05, 0.5, 3, 0.05, 0.002]))
    metric = str(random.choice([*METRICS, "sqeuclidean", "euclidean"]))
    left, right = random.choice(list(shapes), 2)
    right = left if random.random() < 0.3 else right
    d, m = 2 if metric == "haversine" else d, max(m, 2)
    x, y = shapes[left](points, n, d), shapes[right](points, m, d)
    turn = np.linalg.qr(random.normal(size=(d, d)))[0]
    move = random.choice(["still", "still", "shifted", "scaled", "turned"])
    y = {"still": y, "shifted": y + 0.7, "scaled": 3 * y, "turned": y @ turn}[move]
    if metric == "haversine":
        x, y = (np.degrees(np.arctan(side / 3)) * [1, 2] for side in (x, y))
    elif metric == "cosine":
        x, y = x + 0.01, y + 0.01
    options = {
        "metric": metric,
        **({"covariance": np.eye(d) + 0.5} if metric == "mahalanobis" else {}),
    }
    measure = "euclidean" if metric == "mahalanobis" else metric
    a, b = (points.lognormal(size=size) for size in (n, m))
    weights, each = {"a": a / a.sum(), "b": b / b.sum()}, -(-n // m)
    groups = points.integers(5, size=n), points.integers(5, size=m)
    choices = [
        {},
        {},
        {"maximize": True},
        {"max_cost": _near(x, y, measure, 0.1, points)},
        {"unmatched_cost": _near(x, y, measure, 0.2, points)},
        {"col_capacity": 2 * each},
        {"col_capacity": each},
        {"row_capacity": 2, "col_capacity": 2},
        {"calipers": {0: 0.5}},
        {"calipers": {0: 0.2}, "ratio": 2, "seed": 0},
        {"ratio": 3},
        {"col_minimum": n // (2 * m), "col_capacity": 2 * each},
        {"groups": groups},
        weights,
        weights,
        weights | {"mass": 0.6},
        weights | {"partial": True, "max_cost": _near(x, y, measure, 0.3, points)},
    ]
    chosen = choices[random.integers(len(choices))]
    terms = ", ".join([metric, *chosen])
    return f"{left} and {move} {right}, {n} x {m}, {d}-D, {terms}", x, y, options | chosen
