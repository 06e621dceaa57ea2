"""The other solvers, each called in its fastest exact way.

Each takes a problem from ``families`` and the keywords of ``match``, and returns rows and columns.
Making its matrix or its edges is part of a peer's work. Peers are imported only when called.
"""

import os
import sys

import numpy as np

from benchmarks.families import Points


def matrix_of(problem):
    """Return the float64 costs of ``Points`` by one product, finished in place."""
    if not isinstance(problem, Points):
        return problem
    x, y = problem.x.astype(np.float64), problem.y.astype(np.float64)
    if problem.metric == "cosine":
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        y /= np.linalg.norm(y, axis=1, keepdims=True)
        return np.c_[-x, np.ones(len(x))] @ np.c_[y, np.ones(len(y))].T
    if problem.metric == "cityblock" and not all(np.isin(side, (0, 1)).all() for side in (x, y)):
        from scipy.spatial.distance import cdist

        return cdist(x, y, "cityblock")  # On 0 and 1, it equals the squared distance below.
    left = np.c_[-2 * x, np.square(x).sum(1), np.ones(len(x))]
    cost = left @ np.c_[y, np.ones(len(y)), np.square(y).sum(1)].T
    if problem.metric == "euclidean":
        np.sqrt(np.maximum(cost, 0, out=cost), out=cost)
    return cost


def allowed(points, rows, cols, costs, options):
    """Return which of the pairs, given by arrays that broadcast, the options allow."""
    mask = costs <= options.get("max_cost", np.inf)
    for column, width in options.get("calipers", {}).items():
        mask &= np.abs(points.x[rows, column] - points.y[cols, column]) <= width
    if "groups" in options:
        mask &= options["groups"][0][rows] == options["groups"][1][cols]
    return mask


def _by_row(col_of_row):
    return np.arange(len(col_of_row)), col_of_row


# Dense


def scipy_dense(problem):
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(matrix_of(problem))


def lapjv(problem):
    import lapjv

    cost = matrix_of(problem)
    if cost.shape[0] != cost.shape[1]:
        raise NotImplementedError
    return _by_row(lapjv.lapjv(cost, force_doubles=True)[0])


def algorithm_1015(problem):
    from py_lap_solver.solvers import Lap1015Solver

    # The wrapper's own registry turns its OpenMP path off: it is slower, and fails on one thread.
    return _by_row(
        Lap1015Solver(use_openmp=False, use_lambda=True).solve_single(matrix_of(problem))
    )


def import_pot():
    """Return POT without the optional libraries that it would load, whose memory is not its own."""
    os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"
    hidden = {"sklearn", "networkx"} - set(sys.modules)
    sys.modules.update(dict.fromkeys(hidden))
    try:
        import ot
    finally:
        for name in hidden:
            del sys.modules[name]
    return ot


def pot(problem):
    ot = import_pot()
    cost = matrix_of(problem)
    n, m = cost.shape
    supply = np.ones(n)
    if n < m:  # One more row takes the spare columns.
        cost, supply = np.r_[cost, np.zeros((1, m))], np.r_[supply, m - n]
    return _by_row(ot.emd(supply, np.ones(m), cost, numItermax=2**62)[:n].argmax(1))


def pot_lazy(points):
    """POT's simplex without a matrix. It cannot leave columns spare at no cost."""
    if not isinstance(points, Points) or len(points.x) != len(points.y):
        raise NotImplementedError
    x, y, metric = points.x.astype(np.float64), points.y.astype(np.float64), points.metric
    if metric == "cosine":  # On the unit sphere, the squared distance is twice the cosine distance.
        x, y = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (x, y))
        metric = "sqeuclidean"
    ones = np.ones(len(x))
    return _pairs_of_plan(lazy_simplex(x, y, ones, ones, metric)["G"])


def lazy_simplex(x, y, a, b, metric="sqeuclidean"):
    """Return the log of POT's lazy solver, which holds no costs, but two bits for each pair."""
    needed = len(x) * len(y) / 4
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise MemoryError(f"it would take about {needed / 1e9:,.0f} GB")
    return import_pot().lp.emd2_lazy(x, y, a, b, metric, numItermax=2**62, log=True)[1]


def _pairs_of_plan(plan):
    used = plan.data > 0.5
    return plan.row[used], plan.col[used]


def pot_sort(points):
    """POT's `emd_1d`, for sides that each lie on a line, on the positions along those lines."""
    x, y = points.x.astype(np.float64), points.y.astype(np.float64)
    along_x, along_y = x[1] - x[0], y[1] - y[0]
    along_y *= np.sign(along_x @ along_y)  # Only the order along each line matters.
    ones = np.ones(len(x))
    return _pairs_of_plan(import_pot().emd_1d(x @ along_x, y @ along_y, ones, ones, dense=False))


def lapcpp(problem, **options):
    """Groups are solved one by one, and a capacity on one side is that side repeated."""
    import lapcpp as library

    if "groups" in options:
        left, right = options.pop("groups")
        parts = [(np.flatnonzero(left == g), np.flatnonzero(right == g)) for g in np.unique(left)]
        return np.hstack([_lapcpp_part(problem, *part, options) for part in parts])
    copies = options.pop("row_capacity", 1), options.pop("col_capacity", 1)
    if min(copies) > 1:
        raise NotImplementedError
    if max(copies) > 1:
        sides = (np.repeat(np.arange(len(problem[k])), copies[k]) for k in (0, 1))
        return _lapcpp_part(problem, *sides, options)
    cost = matrix_of(problem)
    limit = options.get("unmatched_cost", np.inf)
    if "max_cost" in options or "calipers" in options:
        # A pair that is worth more than all costs together makes the count come first.
        limit = min(limit, options.get("max_cost", cost.max()) * min(cost.shape))
        for row, costs in enumerate(cost):
            costs[~allowed(problem, row, slice(None), costs, options)] = np.inf
    return library.lapjv(cost, extend_cost=True, cost_limit=limit, return_cost=False)


def _lapcpp_part(points, rows, cols, options):
    i, j = lapcpp(Points(points.x[rows], points.y[cols], points.metric), **options)
    return rows[i], cols[j]


def ortools(points, **options):
    """Min-cost flow over the pairs that can be of use, with costs rounded to integers."""
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    n, m = len(points.x), len(points.y)
    price = options.get("unmatched_cost", np.inf)
    edges = []
    for start in range(0, n, 512):
        cost = matrix_of(points._replace(x=points.x[start : start + 512]))
        rows = np.arange(start, start + len(cost))[:, None]
        i, j = np.nonzero(allowed(points, rows, slice(None), cost, options) & (cost < price))
        edges.append(((i + start).astype(np.int32), j.astype(np.int32), cost[i, j]))
        if sum(len(edge[0]) for edge in edges) > 30_000_000:
            raise MemoryError("over 30 million edges")
    rows, cols, costs = (np.concatenate(part) for part in zip(*edges, strict=True))
    scale = 2.0**36 / costs.max()
    flow = SimpleMinCostFlow()
    add = flow.add_arcs_with_capacity_and_unit_cost
    arcs = add(rows, n + cols, np.ones(len(rows), np.int64), np.rint(costs * scale).astype(int))
    supply = np.full(n, options.get("row_capacity", 1))
    demand = np.full(m, options.get("col_capacity", 1))
    supplies = np.r_[supply, -demand]
    if price < np.inf:  # One more column, at that price, takes any row.
        add(np.arange(n), np.full(n, n + m), supply, np.full(n, round(price * scale)))
        supplies = np.r_[supplies, -supply.sum()]
    flow.set_nodes_supplies(np.arange(len(supplies)), supplies)
    if (status := flow.solve_max_flow_with_min_cost()) != flow.OPTIMAL:
        raise RuntimeError(status.name)
    used = flow.flows(arcs) > 0
    return rows[used], cols[used]


# Sparse


def scipy_sparse(cost):
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    return min_weight_full_bipartite_matching(cost)


def lapmod(cost):
    import lap

    return _by_row(lap.lapmod(cost.shape[0], cost.data, cost.indptr, cost.indices)[1])


def ortools_assignment(cost):
    """Cost scaling, on costs rounded to as many bits as its 64-bit prices leave room for."""
    from ortools.graph.python.linear_sum_assignment import SimpleLinearSumAssignment

    pairs, solver = cost.tocoo(), SimpleLinearSumAssignment()
    scale = 2.0**58 / cost.shape[0] ** 2 / pairs.data.max()
    solver.add_arcs_with_cost(pairs.row, pairs.col, np.rint(pairs.data * scale).astype(np.int64))
    if (status := solver.solve()) != solver.OPTIMAL:
        raise RuntimeError(status.name)
    return _by_row(np.array([solver.right_mate(row) for row in range(cost.shape[0])]))


# Batches, which return a list of rows and columns


def scipy_loop(costs):
    from scipy.optimize import linear_sum_assignment

    return [linear_sum_assignment(cost) for cost in costs]


def lapcpp_batch(costs):
    import lapcpp

    if isinstance(costs, list):  # Its batch takes one shape only.
        return [lapcpp.lapjv(cost, extend_cost=True, return_cost=False) for cost in costs]
    return list(zip(*lapcpp.lapjv_batch(costs, extend_cost=True, return_cost=False), strict=True))


DENSE = {
    "Alg. 1015": algorithm_1015,
    "lapjv": lapjv,
    "lapcpp": lapcpp,
    "POT": pot,
    "SciPy": scipy_dense,
}
FROM_POINTS = {**DENSE, "POT lazy": pot_lazy}
ON_A_LINE = {"POT's sort": pot_sort}
WITH_OPTIONS = {"lapcpp": lapcpp, "OR-Tools": ortools}
SPARSE = {"OR-Tools": ortools_assignment, "lapmod": lapmod, "SciPy": scipy_sparse}
BATCH = {"lapcpp": lapcpp_batch, "SciPy": scipy_loop}

# The peer to run first, where that is not the first of its table. This saves time, and changes no
# result.
LIKELY_FASTEST = {
    **dict.fromkeys(["noisy-copies", "shifted-16d", "uniform-matrix", "duplicates"], "lapcpp"),
    **dict.fromkeys(["binary", "all-equal", "very-unequal"], "lapcpp"),
    **dict.fromkeys(["ring-and-centre", "far-outliers", "disjoint-euclidean", "rooms"], "POT"),
    **dict.fromkeys(["max_cost", "calipers"], "OR-Tools"),
}
