"""The network simplex, the cuts and the solver for one dimension, each against a slow twin."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import maximum_flow

from matchless.assignment.constraints import Options
from matchless.assignment.network import UNLIMITED, Network, Side
from matchless.assignment.presolve.cut import find_cut, listed_in_full
from matchless.assignment.presolve.line import allowed_ranges, sorted_start
from matchless.assignment.problem import parse
from matchless.assignment.solvers.simplex import Graph, minimise, with_artificial_arcs
from matchless.costs.dimension import intrinsic_dimension
from matchless.runtime.run import Run
from tests.assignment.reference import loads_program
from tests.assignment.seeds import seeds

ALL = np.s_[:]


@pytest.mark.parametrize("seed", seeds(40))
def test_the_simplex_from_any_flow_on_any_graph(seed):
    random = np.random.default_rng(seed)
    nodes, spread = random.integers(2, 60), random.choice([2, 10, 10**6])
    tails = random.integers(nodes, size=random.integers(1, 8 * nodes))
    heads = (tails + random.integers(1, nodes, len(tails))) % nodes
    costs, capacities = (
        random.integers(-spread, spread, len(tails)),
        random.integers(1, 4, len(tails)),
    )
    flows = random.integers(capacities + 1) * (seed % 2)
    capacities[(costs >= spread / 2) & (seed % 3 == 0) & (tails < heads)] = UNLIMITED
    real = Graph(tails, heads, costs, capacities, flows)
    penalties = random.integers(spread * nodes, 2 * spread * nodes, nodes) // (
        nodes if seed % 3 else 1
    )
    graph = with_artificial_arcs(real, random.integers(-3, 4, nodes), penalties)
    ends = np.eye(nodes + 1)[:, graph.tails] - np.eye(nodes + 1)[:, graph.heads]
    balance, limits = ends @ graph.flows, np.where(graph.capacities < 4, graph.capacities, np.inf)

    potentials = minimise(graph, nodes + 1, 0, Run(1))
    assert np.array_equal(ends @ graph.flows, balance)
    assert ((graph.flows >= 0) & (graph.flows <= graph.capacities)).all()
    twin = linprog(graph.costs, A_eq=ends, b_eq=balance, bounds=np.c_[0 * graph.costs, limits])
    assert graph.costs @ graph.flows == round(twin.fun)
    reduced = graph.costs - potentials[graph.tails] + potentials[graph.heads]
    assert (reduced[graph.flows < graph.capacities] >= 0).all()
    assert (reduced[graph.flows > 0] <= 0).all()


def cost_of(x, y=None, metric=None, **options):
    return parse(x, y, metric, Options(**options), Run(1)).cost


def points_on_a_line(random, n, m):
    x, y = random.normal(random.random(), 1, n), random.normal(size=m)
    return (x, y) if random.random() < 0.5 else ((4 * x).round() / 4, (4 * y).round() / 4)


def residual_cut(allowed, supply, capacity, per_pair):
    """Return the most flow, and the rows and columns that SciPy's residual graph reaches."""
    n, source = len(allowed), sum(allowed.shape)
    room = np.zeros((source + 2, source + 2), np.int32)
    room[:n, n:source], room[source, :n], room[n:source, -1] = allowed * per_pair, supply, capacity
    found = maximum_flow(sparse.csr_array(room), source, source + 1)
    left = sparse.csr_array(room > found.flow.toarray())
    reached = np.isin(np.arange(source), sparse.csgraph.breadth_first_order(left, source)[0])
    return found.flow_value, reached[:n], reached[n:]


@pytest.mark.parametrize("seed", seeds(60))
def test_a_cut_is_that_of_a_maximum_flow(seed):
    random = np.random.default_rng(seed)
    (n, m), width = random.integers(1, 150, 2), random.choice([0.02, 0.25, 2])
    x, y = random.normal(size=(n, 3)), random.normal(size=(m, 3))
    cost = [
        lambda: cost_of(*points_on_a_line(random, n, m), "euclidean", max_cost=width),
        lambda: cost_of(x, y, calipers={1: width}),
        lambda: cost_of(x, y, max_cost=3 * width),
        lambda: cost_of(np.where(random.random((n, m)) < width * x[:, :1] ** 2, 1, np.inf)),
        lambda: cost_of(x, y),
    ][seed % 5]()
    supply, capacity = (random.integers(*[(1, 2), (0, 4), (0, 40)][seed % 3], k) for k in (n, m))
    unit_arcs, allowed = bool(seed % 2 and seed % 3), cost.block(ALL, ALL) < np.inf
    network = Network(cost, Side.optional(supply), Side.optional(capacity), unit_arcs)
    network = listed_in_full(network, Run(1))
    assert np.array_equal(network.cost.block(ALL, ALL), cost.block(ALL, ALL))

    cut = find_cut(network, Run(1))
    volume, rows, cols = residual_cut(allowed, supply, capacity, 1 if unit_arcs else 10**6)
    assert np.array_equal(cut.rows & (supply > 0), rows)
    assert np.array_equal(cut.cols[capacity > 0], cols[capacity > 0])
    sent, received = cut.flow.loads(n, m)
    assert sent.sum() == volume
    assert (sent <= supply).all()
    assert (received <= capacity).all()
    assert allowed[cut.flow.rows, cut.flow.cols].all()
    if unit_arcs:
        assert (cut.flow.summed(m).amounts == 1).all()
        assert len(cut.forced().rows) == allowed[np.ix_(cut.rows, ~cut.cols)].sum()


@pytest.mark.parametrize("seed", seeds(10))
def test_the_ranges_on_a_line_hold_just_the_allowed_pairs(seed):
    x, y = points_on_a_line(np.random.default_rng(seed), 40, 50)
    cost = cost_of(x, y, **[{"max_cost": 0.25}, {"calipers": {0: 0.5}}][seed % 2])
    rows, cols, first, end = allowed_ranges(cost)
    inside = (first[:, None] <= np.arange(50)) & (np.arange(50) < end[:, None])
    assert np.array_equal(inside, np.abs(x[rows, None] - y[cols]) <= 0.5)


@pytest.mark.parametrize("seed", seeds(60))
def test_sorting_finds_the_optimum_on_a_line_with_its_prices(seed):
    random = np.random.default_rng(seed)
    n, m = random.integers(1, 40), random.integers(1, 70)
    metric = ["sqeuclidean", "euclidean", "dot"][seed % 3]
    options = [{}, {"calipers": {0: 1.5}}, {"maximize": True}][
        seed // 3 % (1 if seed % 3 == 2 else 3)
    ]
    cost = cost_of(*points_on_a_line(random, n, m), metric, **options)
    matrix, supply = cost.block(ALL, ALL), random.integers(1, 4, n)
    # The limits lie around the loads of some flow, so that there is one.
    kept = np.flatnonzero(np.isfinite(matrix).any(1))
    chosen = np.where(matrix < np.inf, random.random((n, m)), -1).argmax(1)
    loads = np.bincount(chosen[kept], supply[kept], m).astype(np.int64)
    cols = Side(loads + random.integers(loads == 0, 3), random.integers(loads + 1) * (seed % 2))
    network = Network(cost, Side(supply, supply), cols).take(kept, np.arange(m))
    if seed % 5 == 0:
        network = replace(network, cols=Side(loads, loads)).take(ALL, np.flatnonzero(loads))

    flow, _, col_duals, *_ = sorted_start(network)
    matrix, rows, cols = network.cost.block(ALL, ALL), network.rows, network.cols
    least, most = np.r_[rows.minimum, cols.minimum], np.r_[rows.capacity, cols.capacity]
    loads = np.concatenate(flow.loads(*network.shape))
    assert ((least <= loads) & (loads <= most)).all()
    _, optimum = loads_program(matrix, least, most, "rows", per_pair=None)
    assert flow.costs @ flow.amounts == pytest.approx(optimum, abs=1e-6)
    bound = (matrix - col_duals).min(1) @ rows.capacity
    bound += col_duals @ np.where(col_duals > 0, cols.minimum, cols.capacity)
    assert bound == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_the_intrinsic_dimension_is_that_of_the_surface_and_not_of_its_space(dimension):
    random = np.random.default_rng(dimension)
    points = np.sin(random.random((3000, dimension)) @ random.normal(size=(dimension, 12)) / 2)
    assert intrinsic_dimension(points) == pytest.approx(dimension, rel=0.25)
    assert intrinsic_dimension(points[:1].repeat(9, 0)) == 0
