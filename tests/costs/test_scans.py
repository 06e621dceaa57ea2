"""Every scan against the whole matrix."""

import numpy as np
import pytest
from scipy import sparse

from matchless.costs.distances import CITYBLOCK, EUCLIDEAN, SQUARED, Formula
from matchless.costs.given import GivenMatrix
from matchless.costs.metrics import metric_cost
from matchless.costs.retrieval import top_k
from matchless.costs.scans.kd_order import kd_order
from matchless.costs.scans.products import ProductScan
from matchless.costs.vectors import VectorCost
from matchless.runtime.run import Run
from tests.assignment.reference import cost_matrix
from tests.costs.twins import check_scan, draw_cost


@pytest.fixture
def run():
    with Run() as run:
        yield run


@pytest.mark.parametrize("seed", range(60))
def test_each_scan_of_vectors_keeps_its_bounds(seed, run):
    cost, prices = draw_cost(seed, rows=20)
    rows, (kind, factor, _) = np.arange(cost.shape[0]), cost.geometry.formula
    names = ["direct", "int16", "float32", "float64"]
    names += (
        ["tree"]
        if cost.low_dimensional and (factor > 0 or kind not in (EUCLIDEAN, CITYBLOCK))
        else []
    )
    k = [1, 5, 24, 70][seed % 4]
    for name in names:
        for tie in (0.0, float(np.abs(prices[prices < np.inf]).max(initial=0)) / 100, np.inf):
            check_scan(cost, prices, cost._escalate([name], rows, prices, k, run, tie))
    check_scan(cost, prices, cost.scan(rows, prices, k, run, precise=True), sharp=True)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
@pytest.mark.parametrize("seed", range(24))
def test_products_are_below_every_cost_and_near_it(seed, dtype, run):
    x, y, formula, _ = draw_cost(seed, cols=300, widths=(1, 7, 64, 301))[0].geometry
    if seed % 4 == 1:  # Equal coordinates all round the same way, which is the worst case.
        x, y = (np.repeat(side[:, :1], x.shape[1], axis=1) for side in (x, y))
    cost = VectorCost(x, y, formula._replace(limit=np.inf))
    matrix, bounds = (
        cost.block(np.s_[:], np.s_[:]),
        ProductScan(cost.geometry, dtype, run).lower_bounds(run),
    )
    assert (bounds <= matrix).all()
    assert np.median(matrix - bounds) < 0.01 * np.abs(matrix).max()


@pytest.mark.parametrize("order", ["random", "rising", "falling", "ties"])
@pytest.mark.parametrize(("m", "k"), [(63, 5), (130, 48), (4097, 1), (9000, 24), (9000, 700)])
def test_selection_equals_a_sort(m, k, order, run):
    values = np.random.default_rng(m).random((9, m))
    ordered = {"rising": np.sort(values), "falling": -np.sort(values), "ties": values.round(2)}
    cost = GivenMatrix(ordered.get(order, values), False, None, run).capped()
    found = cost.scan(np.arange(9), np.zeros(m), k, run)
    check_scan(cost, np.zeros(m), found, sharp=True)
    assert (np.sort(found.costs) == np.sort(cost.block(np.s_[:], np.s_[:]))[:, :k]).all()


@pytest.mark.parametrize("spread", [0.01, 3, 90])
def test_the_tree_keeps_its_bounds_on_the_sphere(spread, run):
    random = np.random.default_rng(0)
    x, y = (random.uniform(-1, 1, (n, 2)) * [spread, 2 * spread] for n in (40, 3000))
    cost = metric_cost(x, np.r_[y, [[-x[0, 0], x[0, 1] + 180]]], "haversine")
    matrix = cost.block(np.s_[:], np.s_[:])
    for prices in (np.zeros(3001), -matrix[0], random.random(3001) - matrix.mean(0)):
        check_scan(cost, prices, cost._escalate(["tree"], np.arange(40), prices, 8, run, 0.0))


def test_the_tree_stays_true_as_prices_rise_and_fall(run):
    random = np.random.default_rng(0)
    cost = VectorCost(random.random((5, 3)), random.random((4000, 3)), Formula(SQUARED, 1.0))
    prices = np.zeros(4000)
    for _ in range(8):
        found = cost._escalate(["tree"], np.arange(5), prices, 4, run, 0.0)
        check_scan(cost, prices, found, sharp=True)
        prices = prices + random.random(4000) / 100 - (random.random(4000) < 0.01) / 10


def test_tight_clusters_far_apart_fall_back_to_finer_scans(run):
    random = np.random.default_rng(0)
    x, y = (1e7 * random.integers(2, size=(n, 1)) + random.random((n, 20)) for n in (40, 900))
    cost, prices = VectorCost(x, y, Formula(SQUARED, 1.0)), np.zeros(900)
    check_scan(cost, prices, cost.scan(np.arange(40), prices, 8, run), sharp=True)


@pytest.mark.parametrize("layout", ["C", "F", "strided", "sparse", "taken"])
@pytest.mark.parametrize("dtype", ["f8", "f2", ">f4", "i1", "u8", "?", "g"])
def test_scans_of_a_matrix(layout, dtype, run):
    random = np.random.default_rng(0)
    matrix = (100 * random.random((30, 5000)) - 20 * (dtype == "?")).clip(0).astype(dtype)
    given = {"F": np.asfortranarray(matrix), "strided": matrix.repeat(2, 1)[:, ::2]}.get(
        layout, matrix
    )
    expected, prices = matrix.astype(float), random.random(5000)
    if layout == "sparse":
        given, expected = sparse.csr_array(expected), np.where(matrix, expected, np.inf)
    checked = GivenMatrix(given, False, None, run)
    cost, expected = checked.capped(), expected - checked.scaling.offset
    if layout == "taken":
        cols = random.permutation(5000)
        cost, expected = cost.transposed().take(cols, np.s_[:]).transposed(), expected[:, cols]
    np.testing.assert_array_equal(cost.block(np.s_[:], np.s_[:]), expected)
    check_scan(cost, prices, cost.scan(np.arange(30), prices, 7, run), sharp=True)


def test_equal_rows_list_different_ties(run):
    cost = GivenMatrix(np.ones((200, 3000)), False, None, run).capped()
    assert len(np.unique(cost.scan(np.arange(200), np.zeros(3000), 8, run).cols)) > 1000


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine", "dot", "cityblock"])
def test_sparse_rows_cost_what_dense_ones_do(metric):
    random = np.random.default_rng(0)
    x, y = (random.normal(size=(n, 30)) * (random.random((n, 30)) < 0.3) for n in (20, 300))
    x[:, 0] = y[:, 0] = 1e6 if metric != "cosine" else 1
    cost = metric_cost(sparse.csr_array(x), sparse.coo_matrix(y), metric)
    block = cost.block(np.s_[:], np.s_[:])
    np.testing.assert_allclose(block, cost_matrix(x, y, metric), rtol=1e-12)
    np.testing.assert_array_equal(cost.pairs(np.arange(20), np.arange(20)), block.diagonal())


def test_kd_order_splits_at_medians(run):
    points = np.random.default_rng(0).integers(9, size=(1000, 1)).astype(float)
    order = kd_order(points, run, leaf=1)
    assert sorted(order) == list(range(1000))
    assert (np.diff(points[order, 0]) >= 0).all()


@pytest.mark.parametrize(("d", "k"), [(2, 5), (40, 10), (40, 1200)])
def test_top_k_equals_a_full_sort(d, k, device):
    random = np.random.default_rng(d)
    queries, items = random.normal(size=(50, d)), random.normal(size=(1000, d))
    seen = random.random((50, 1000)) < random.random((50, 1)) ** 4
    ids, scores = top_k(queries, items, k, exclude=sparse.csr_array(seen), device=device)
    table = np.pad(
        np.where(seen, -np.inf, queries @ items.T), ((0, 0), (0, 200)), constant_values=-np.inf
    )
    order = np.argsort(-table, axis=1)[:, :k]
    best = np.take_along_axis(table, order, 1)
    np.testing.assert_allclose(scores, best, atol=1e-12)
    np.testing.assert_array_equal(ids, np.where(best > -np.inf, order, -1))
