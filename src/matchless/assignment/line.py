"""One dimension, where sorting is exact.

Every named metric has Monge's property on a line, so whoever is matched is matched in sorted order.
Under plain distance nearly all matchings tie, which is the general solver's worst case, and the
columns to leave out can be found directly too.
"""

import heapq

import numpy as np

from matchless.assignment.transport import Lots, Solution, Transport, overlaps
from matchless.costs.distances import CITY, DOT, ROOT, SQUARE
from matchless.costs.vectors import VectorCost
from matchless.runtime.kernel import kernel


def sorted_start(problem: Transport) -> Solution | None:
    """Return pairs and column duals where sorting finds the optimum, for the finish to prove."""
    cost = problem.cost
    if not isinstance(cost, VectorCost) or cost.x.shape[1] != 1 or cost.forbids or problem.once:
        return None
    (kind, factor, _), x, y = cost.rule, cost.x[:, 0], cost.y[:, 0]
    distance = kind in (ROOT, CITY) and factor > 0 and problem.row_ceilings[0] == np.inf
    if not (problem.closed or distance):
        return None
    left, right = np.argsort(x, kind="stable"), np.argsort(y, kind="stable")
    right = right[::-1] if (factor > 0) == (kind == DOT) else right
    used = problem.capacity if problem.closed else _places_used(x, y, problem)
    rows, cols, amounts = overlaps(problem.supply[left], used[right])
    rows, cols = left[rows], right[cols]

    def exact(i: np.ndarray, j: np.ndarray) -> np.ndarray:
        # Prices are sums along all the pairs, so they need more bits than the costs.
        a, b = x[i].astype(np.longdouble), y[j].astype(np.longdouble)
        return factor * (a * b if kind == DOT else np.abs(a - b) ** (2 if kind == SQUARE else 1))

    # The price may fall from one pair to the next by `ahead` at most, and must by `behind`.
    own = exact(rows, cols)
    ahead = np.r_[0, np.cumsum(exact(rows[:-1], cols[1:]) - own[:-1])]
    behind = np.r_[0, np.cumsum(own[1:] - exact(rows[1:], cols[:-1]))]
    if problem.closed:
        prices = -(ahead + behind) / 2
        prices -= prices[len(prices) // 2]
    else:  # The least prices, which leave every column with room at zero.
        prices = np.maximum.accumulate(ahead) - ahead
        prices = np.maximum(prices, np.maximum.accumulate(behind[::-1])[::-1] - behind)
    v = np.zeros(len(y))
    v[cols] = -prices
    return Solution(Lots(rows, cols, amounts, cost.pairs(rows, cols)), np.zeros(len(x)), v, False)


def _places_used(x: np.ndarray, y: np.ndarray, problem: Transport) -> np.ndarray:
    """Return how many places of each column the optimum under plain distance fills.

    The traffic across a gap is the surplus of places to its left, less those left empty there. So
    the count of empty places is the rising sequence nearest to that surplus: an isotonic fit.
    """
    spots, where = np.unique(np.r_[x, y].astype(np.float64), return_inverse=True)
    surplus = np.cumsum(np.bincount(where, np.r_[-problem.supply, problem.capacity]))
    fit = np.empty(len(spots) - 1)
    _running_medians(surplus, np.diff(spots), fit)
    fit = np.minimum.accumulate(fit[::-1])[::-1].clip(0, surplus[-1])
    empty = np.diff(np.r_[0, fit, surplus[-1]]).astype(np.int64)
    # Columns on one spot share its empty places.
    spot = where[len(x) :]
    order = np.argsort(spot, kind="stable")
    places, spot = problem.capacity[order], spot[order]
    before = np.cumsum(places) - places
    before -= before[np.searchsorted(spot, spot)]
    used = np.empty_like(places)
    used[order] = places - (empty[spot] - before).clip(0, places)
    return used


@kernel
def _running_medians(values: np.ndarray, weights: np.ndarray, fit: np.ndarray) -> None:
    """Find the best last value of a rising fit, in absolute error, to each prefix of ``values``."""
    heap = [(np.inf, np.inf)]
    for at in range(len(fit)):
        heapq.heappush(heap, (-values[at], 2 * weights[at]))
        excess = weights[at]
        while heap[0][1] <= excess:
            excess -= heapq.heappop(heap)[1]
        heap[0] = (heap[0][0], heap[0][1] - excess)
        fit[at] = -heap[0][0]
