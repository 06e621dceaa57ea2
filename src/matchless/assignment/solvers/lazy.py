"""Assignment between long vectors, with exact costs only for the pairs that may be in the answer.

Here the matrix of costs is about as small as the vectors themselves, and nearly all the time goes
into computing it. So it is filled once, with lower bounds from a product in low precision. That
problem is solved, the entries that are nearly tight get their exact costs, and it is solved again.
An optimum that uses only exact entries is the true optimum, and its duals prove it, since no true
cost is below its entry.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from matchless.assignment.network import Network, Solution
from matchless.costs.duplicates import first_equal_rows
from matchless.costs.matrix import MatrixCost
from matchless.costs.scaling import Scaling
from matchless.costs.scans.tiles import TILE_ENTRIES
from matchless.costs.vectors import VectorCost
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

Search = Callable[[Network, Run], Solution]

# These were set on the `wide` benchmark.
_FEWEST_DIMENSIONS = 256  # Shorter vectors are scanned about as quickly as a matrix is read.
_FEWEST_TERMS = 2**24  # Fewer are summed exactly in the time of a second solve.
_LARGEST_MATRIX = 1.5  # In sizes of the input, so that all memory stays under three times that.
_MOST_ROUNDS = 4  # Two are the rule.
# A row and its column share the rise of their pair. Each is allowed somewhat more than half of it.
_SHARE = 3 / 4
# If more entries than this are nearly tight for each member, the bounds are too rough to be of use.
_MOST_EXACT = 16
# Copies are all tight together. A sample of so many times √n shows whether points have this many.
_SAMPLE, _MANY_COPIES = 2, 6


def is_wide(network: Network, run: Run) -> bool:
    """Return whether this is a plain assignment whose vectors outweigh its matrix."""
    cost, (n, m) = network.cost, network.shape
    if not isinstance(cost, VectorCost) or cost.forbids or run.device != "cpu" or run.ranks > 1:
        return False
    x, y = cost.geometry[:2]
    long = x.shape[1] >= _FEWEST_DIMENSIONS and x.size * m >= _FEWEST_TERMS
    fits = 8 * n * m <= _LARGEST_MATRIX * (x.nbytes + y.nbytes)
    return long and fits and network.is_assignment and network.is_standard


def solve_lazily(network: Network, run: Run, search: Search) -> Solution | None:
    """Solve a wide network by calling ``search`` on matrices, unless too many pairs tie."""
    cost = network.cost
    assert isinstance(cost, VectorCost)
    if any(map(_has_many_copies, cost.geometry[:2])):
        return None
    attempts = (_solve_from_bounds(network, cost, each, run, search) for each in cost.precisions())
    return next(filter(None, attempts), None)


def _has_many_copies(points: np.ndarray) -> bool:
    """Return whether a sample shows so many equal points that merging them is the better way."""
    n = len(points)
    count = min(_SAMPLE * math.isqrt(n), n)
    sample = points[np.random.default_rng(0).choice(n, count, replace=False)]
    sizes = np.bincount(first_equal_rows(sample))
    return bool((sizes * (sizes - 1)).sum() * n > _MANY_COPIES * count**2)


def _solve_from_bounds(
    network: Network, cost: VectorCost, precision: str, run: Run, search: Search
) -> Solution | None:
    if (matrix := cost.lower_bounds(precision, run)) is None:
        return None
    taken_off, latest = np.zeros(network.shape[1]), None
    for _ in range(_MOST_ROUNDS):
        bounded = MatrixCost(matrix, Scaling(), (matrix.min(), np.inf))
        solution = search(replace(network, cost=bounded), run)
        if latest and not solution.finished:
            return latest._replace(finished=False)
        flow, col_duals = solution.flow, solution.col_duals
        exact = cost.pairs(flow.rows, flow.cols, run)
        shortfalls = exact - taken_off[flow.cols] - flow.costs
        latest = solution._replace(flow=flow._replace(costs=exact), col_duals=col_duals + taken_off)
        if not (solution.finished and shortfalls.any()):
            return latest
        if (near := _nearly_tight(matrix, solution, shortfalls)) is None:
            return None
        # Where every column is used, taking its dual off its costs starts any method warm.
        if network.balanced and not taken_off.any():
            matrix -= col_duals
            taken_off, col_duals = col_duals, taken_off
        matrix[flow.rows, flow.cols] = exact - taken_off[flow.cols]
        matrix[near] = cost.pairs(*near, run) - taken_off[near[1]]
        network = replace(network, guess=(solution.row_duals, col_duals))
    return None


def _nearly_tight(
    matrix: np.ndarray, solution: Solution, shortfalls: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the unused pairs that could enter once the used ones rise by their ``shortfalls``."""
    (n, m), flow = matrix.shape, solution.flow
    row_rises, col_rises = np.full(n, shortfalls.mean()), np.full(m, shortfalls.mean())
    row_rises[flow.rows] = col_rises[flow.cols] = shortfalls
    row_limits = solution.row_duals + _SHARE * row_rises
    col_limits = solution.col_duals + _SHARE * col_rises
    found, room = [], _MOST_EXACT * (n + m)
    for rows in spans(n, max(TILE_ENTRIES // m, 1)):
        near = np.flatnonzero(matrix[rows] - col_limits <= row_limits[rows, None])
        found.append(near + rows.start * m)
        if (room := room - len(near)) < 0:
            return None
    return np.divmod(np.setdiff1d(np.concatenate(found), flow.rows * m + flow.cols, True), m)
