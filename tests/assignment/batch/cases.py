"""Seeded batches, and a slow, obvious check of an answer and its certificate."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

OPTIONS = [
    {},
    {"maximize": True},
    {"partial": True},
    {"partial": True, "maximize": True},
    {"max_cost": 0.3},
    {"unmatched_cost": 0.4},
    {"unmatched_cost": 2.0, "max_cost": 0.7},
]


def random_batch(seed, count, longest, options):
    """Return matrices of all shapes, with ties and forbidden pairs, feasible under the options."""
    random = np.random.default_rng(seed)
    batch = []
    for k in range(count):
        n, m = random.integers(0 if k % 7 == 6 else 2, longest + 1, 2)
        shape = (n, n if k % 3 == 0 else m)
        cost = random.random(shape) if k % 2 else random.integers(-2, 5, shape) / 4
        forbidden = random.random(shape) < random.choice([0, 0.4, 0.8])
        if set(options) <= {"maximize"}:
            np.fill_diagonal(forbidden, False)
        batch.append(np.where(forbidden, -np.inf if options.get("maximize") else np.inf, cost))
    return batch


def check(result, cost, maximize=False, partial=False, max_cost=None, unmatched_cost=None):
    """Assert that a ``Matching`` is the best for costs of about unit size, and proves it."""
    n, m = cost.shape
    rows, cols = result.rows, result.cols
    assert sorted([*rows, *result.unmatched_rows]) == list(range(n))
    assert sorted([*cols, *result.unmatched_cols]) == list(range(m))
    assert rows.tolist() == sorted(rows)
    assert result.costs.tolist() == cost[rows, cols].tolist()

    sign = -1 if maximize else 1
    cost = sign * cost.astype(float)
    cost[cost > (np.inf if max_cost is None else max_cost)] = np.inf
    partial = partial or (max_cost is not None and unmatched_cost is None)
    price = 1e4 if partial else unmatched_cost
    gains = cost if price is None else np.minimum(cost - price, 0)
    best = gains[linear_sum_assignment(gains)].sum()
    assert sign * result.total - len(rows) * (price or 0) == pytest.approx(
        best, abs=1e-9, rel=1e-14
    )

    u, v, price = sign * result.row_duals, sign * result.col_duals, sign * result.pair_price
    assert (u[:, None] + v + price <= cost + 1e-9).all()
    assert u.sum() + v.sum() + len(rows) * price == pytest.approx(sign * result.total, abs=1e-9)
    optional = partial or unmatched_cost is not None
    assert (u <= 1e-9).all() or not (optional or n > m)
    assert (v <= 1e-9).all() or not (optional or m > n)
    assert result.optimal
    assert result.gap < 1e-9
    if partial:
        assert len(result.cover_rows) + len(result.cover_cols) == len(rows)
        assert np.isinf(
            np.delete(np.delete(cost, result.cover_rows, 0), result.cover_cols, 1)
        ).all()
    else:
        assert price == (unmatched_cost or 0)
