"""Slow, obvious twins of the solver."""

import itertools
from fractions import Fraction

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist


def cost_matrix(x, y, metric="sqeuclidean"):
    x, y = np.asarray(x, float), np.asarray(y, float)
    if metric == "dot":
        return -x @ y.T
    if metric == "mahalanobis":
        scatter = sum(np.atleast_2d(np.cov(side.T, bias=True)) * len(side) for side in (x, y))
        return cdist(x, y, metric, VI=np.linalg.inv(scatter / (len(x) + len(y) - 2)))
    return cdist(x, y, metric)


def exact_total(matrix, rows, cols):
    return sum(Fraction(matrix[i, j].item()) for i, j in zip(rows, cols, strict=True))


def brute_force(matrix):
    """The least exact total over all ways to match the shorter side, or None."""
    matrix = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
    rows = range(len(matrix))
    choices = itertools.permutations(range(matrix.shape[1]), len(matrix))
    allowed = (cols for cols in choices if all(matrix[i, j] < np.inf for i, j in enumerate(cols)))
    return min((exact_total(matrix, rows, cols) for cols in allowed), default=None)


def linear_program(
    matrix,
    partial=False,
    max_cost=None,
    unmatched_cost=None,
    row_capacity=1,
    col_capacity=1,
    groups=None,
):
    """Return the best number of pairs and objective, or None if the problem is infeasible."""
    n, m = matrix.shape
    allowed = matrix <= (1e300 if max_cost is None else max_cost)
    if groups is not None:
        allowed &= np.asarray(groups[0])[:, None] == np.asarray(groups[1])
    rows, cols = np.nonzero(allowed)
    places = np.r_[np.broadcast_to(row_capacity, n), np.broadcast_to(col_capacity, m)]
    required = min(places[:n].sum(), places[n:].sum())
    if partial or unmatched_cost is not None or max_cost is not None or groups is not None:
        required = 0
    if not len(rows):
        return None if required else (0, 0.0)
    edges = np.arange(len(rows))
    ends = sparse.coo_array(
        (np.ones(2 * len(rows)), (np.r_[rows, n + cols], np.r_[edges, edges])), (n + m, len(rows))
    )
    problem = {"A_ub": ends, "b_ub": places, "bounds": (0, 1)}
    if unmatched_cost is not None:
        return None, linprog(matrix[rows, cols] - unmatched_cost, **problem).fun
    most = round(-linprog(-np.ones(len(rows)), **problem).fun)
    if most < required:
        return None
    return most, linprog(
        matrix[rows, cols], A_eq=np.ones((1, len(rows))), b_eq=[most], **problem
    ).fun


def _incidence(allowed):
    rows, cols = np.nonzero(allowed)
    arcs, (n, m) = np.arange(len(rows)), allowed.shape
    ends = np.r_[rows, n + cols], np.r_[arcs, arcs]
    return sparse.csr_array((np.ones(2 * len(rows)), ends), (n + m, len(rows)))


def loads_program(matrix, least, most, goal, ratio=None, price=0, per_pair=1, volume=None):
    """Return the counts by round and the least objective within these loads, or None.

    ``least`` and ``most`` bound the load of each row and then each column. Under the goal "most",
    one programme after another fixes how many rows have at least 1, 2, … partners.
    """
    allowed, n = matrix < np.inf, len(matrix)
    ends, costs, rounds = _incidence(allowed), matrix[allowed] - price, ratio or 1
    # Each row has one more variable for each round, and these add up to its load.
    shares = sparse.hstack([-ends[:n], *[sparse.eye_array(n)] * rounds])
    ends = sparse.hstack([ends, sparse.csr_array((ends.shape[0], n * rounds))])
    limits = [(0, per_pair)] * len(costs) + [(0, 1 if ratio else None)] * (n * rounds)
    equal, values, counts = [shares], [np.zeros(n)], []

    def solve(objective):
        return linprog(
            objective,
            sparse.vstack([ends, -ends]),
            np.r_[most, -least],
            sparse.vstack(equal),
            np.concatenate(values),
            limits,
        )

    for r in range(rounds if goal == "most" or volume is not None else 0):
        in_round = np.r_[np.zeros(len(costs)), np.arange(n * rounds) // n == r]
        if (answer := solve(-in_round)).status:
            return None
        counts.append(-answer.fun if volume is None else volume)
        equal.append(sparse.csr_array(in_round[None]))
        values.append(counts[-1:])
    answer = solve(np.r_[costs, np.zeros(n * rounds)])
    return None if answer.status else (counts, answer.fun)
