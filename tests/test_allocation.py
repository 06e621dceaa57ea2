"""Allocation by place: ``haversine`` through ``match``, ``transport`` and ``verify``."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment, linprog

from matchless import InfeasibleError, match, transport, verify
from matchless.runtime.errors import InputError

MEAN_RADIUS = 6371.0088
REGIONS = {
    "world": ([-90, -180], [90, 180]),
    "north pole": ([89.9, -180], [90, 180]),
    "south pole": ([-90, -180], [-89, 180]),
    "date line": ([-1, 179], [1, 181]),
    "one street": ([52.52, 13.4], [52.5201, 13.4001]),
}


def textbook(x, y):
    (lat1, lon1), (lat2, lon2) = np.radians(x).T[:, :, None], np.radians(y).T[:, None]
    across = np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * MEAN_RADIUS * np.arcsin(np.sqrt(np.sin((lat2 - lat1) / 2) ** 2 + across))


def places(region, *counts):
    points = np.random.default_rng(0).uniform(*REGIONS[region], (sum(counts), 2))
    points[:, 1] = (points[:, 1] + 180) % 360 - 180
    return np.split(points, counts[:1])


@pytest.mark.parametrize("region", REGIONS)
def test_pairs(region):
    x, y = places(region, 300, 340)
    result, costs = match(x, y, "haversine"), textbook(x, y)
    np.testing.assert_allclose(result.costs, costs[result.rows, result.cols], rtol=1e-7, atol=1e-9)
    assert result.total == pytest.approx(costs[linear_sum_assignment(costs)].sum(), rel=1e-7)
    assert result.optimal
    assert verify(result, x, y, "haversine")
    assert not verify(result, x, y, "haversine", pairs=(result.rows, np.roll(result.cols, 1)))


@pytest.mark.parametrize("region", REGIONS)
def test_depots_with_loads_and_divisible_demand(region):
    x, y = places(region, 120, 5)
    costs, loads, rows = textbook(x, y).ravel(), np.tile(np.eye(5), 120), np.eye(120).repeat(5, 1)
    scale, options = costs.max(), {"col_minimum": 20, "col_capacity": 27}
    result = match(x, y, "haversine", **options)
    best = linprog(costs / scale, np.r_[loads, -loads], [27] * 5 + [-20] * 5, rows, np.ones(120))
    assert result.total == pytest.approx(best.fun * scale, rel=1e-6)
    assert verify(result, x, y, "haversine", **options)

    demand = np.random.default_rng(1).lognormal(size=120)
    supply = np.full(5, demand.sum() / 5)
    plan = transport(x, y, demand, supply, "haversine")
    best = linprog(costs / scale, A_eq=np.r_[rows, loads], b_eq=np.r_[demand, supply])
    assert plan.total == pytest.approx(best.fun * scale, rel=1e-6)
    assert verify(plan, x, y, "haversine", a=demand, b=supply)


@pytest.mark.parametrize(
    ("here", "there", "degrees"),
    [
        ((90, 10), (90, -120), 0),
        ((5, 180), (5, -180), 0),
        ((5, 350), (5, -10), 0),
        ((0, 179.5), (0, -179.5), 1),
        ((89, 0), (89, 180), 2),
        ((90, 0), (-90, 0), 180),
        ((30, 40), (-30, -140), 180),
    ],
)
def test_known_distances(here, there, degrees):
    total = match([here], [there], "haversine").total
    assert total == pytest.approx(np.radians(degrees) * MEAN_RADIUS, rel=1e-7, abs=0)


def test_the_limit_is_in_kilometres():
    x, y = places("date line", 50, 50)
    result = match(x, y, "haversine", max_cost=15)
    too_far = textbook(x, y) > 15
    assert len(result.rows) == 50 - too_far[linear_sum_assignment(too_far)].sum() > 0


def test_swapped_columns():
    right, swapped = [[35.7, 139.7]], [[139.7, 35.7]]
    result = match(right, right, "haversine")
    for call in (match, transport, lambda *sides, metric: verify(result, *sides, metric)):
        with pytest.raises(InputError, match="swapped"):
            call(right, swapped, metric="haversine")
    named = pd.DataFrame(swapped, columns=["lon", "lat"])
    assert match(named, pd.DataFrame(right, columns=["lat", "lon"])).total == 0


@pytest.mark.parametrize(("customers", "room"), [(3, 1), (30, 10), (3000, 1000)])
def test_too_little_room_for_customers_who_must_all_be_served(customers, room):
    random = np.random.default_rng(0)
    x, y = random.random((customers, 2)), random.random((2, 2))
    with pytest.raises(InfeasibleError, match="row_minimum"):
        match(x, y, col_capacity=room, row_minimum=1)
    with pytest.raises(InfeasibleError, match="col_minimum"):
        match(y, x, row_capacity=room, col_minimum=1)
