"""What every scan must satisfy, checked against the whole matrix."""

import numpy as np

from matchless.costs.distances import Calipers, Formula
from matchless.costs.vectors import VectorCost


def draw_cost(seed, rows=60, cols=3000, widths=(1, 2, 3, 9, 20, 70)):
    """Return a vector cost and prices, with ties, offsets, limits and hidden columns among them."""
    random = np.random.default_rng(seed)
    n, m, d = random.integers(1, rows), random.integers(1, cols), random.choice(widths)
    x, y = random.normal(size=(n, d)), random.normal(random.choice([0, 3, 1000]), 1, (m, d))
    if seed % 5 == 0:
        x, y = x.round(), y.round()
    scale = 10.0 ** random.integers(-50, 50)
    x, y = (x * scale, y * scale) if seed % 2 else (x.astype(np.float32), y.astype(np.float32))
    formula = Formula(int(random.integers(4)), float(random.choice([1, 1, -1])))
    matrix = VectorCost(x, y, formula).block(np.s_[:], np.s_[:])
    prices = random.random(m) * matrix.std() * random.choice([0, 0.01, 1])
    prices -= matrix.mean(0) * random.choice([0, 1])
    if seed % 11 == 0:
        prices[random.random(m) < 0.5] = np.inf
    if seed % 3 == 0:
        formula = formula._replace(limit=float(np.quantile(matrix, 0.1, method="lower")))
    calipers = Calipers(random.random((1, n)), random.random((1, m)), np.array([0.2]))
    return VectorCost(x, y, formula, calipers if seed % 7 == 0 else None), prices


def check_scan(cost, prices, found, sharp=False):
    """Listed costs are exact, and bounds hold. If ``sharp``, each row's best column is proved."""
    matrix = cost.block(np.s_[:], np.s_[:])
    for row, cols, costs, bound in zip(matrix, *found, strict=True):
        listed, values = cols[costs < np.inf], row + prices
        assert len(set(listed)) == len(listed)
        assert (row[listed] == costs[costs < np.inf]).all()
        assert np.delete(values, listed).min(initial=np.inf) >= bound
        if sharp and values.min() < np.inf:
            assert values[listed].min() == values.min()
            assert bound >= values.min() - 2.0**-45 * np.abs(row[listed]).max()
