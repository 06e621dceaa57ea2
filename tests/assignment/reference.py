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
