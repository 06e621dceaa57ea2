"""One dimension, where sorting is exact."""

import numpy as np

from matchless.assignment.transport import Lots, Solution, Transport, overlaps
from matchless.costs.distances import DOT
from matchless.costs.vectors import VectorCost


def sorted_start(problem: Transport) -> Solution | None:
    """Pair both sides in sorted order, if that is optimal: all places filled, and none forbidden.

    Every named metric then has Monge's property, and duals follow by walking along the pairs. Their
    rounding adds up along the way, so the solver's finish still has the last word.
    """
    cost = problem.cost
    if not isinstance(cost, VectorCost) or cost.x.shape[1] != 1:
        return None
    if not problem.closed or problem.once or cost.forbids:
        return None
    left, right = (np.argsort(side[:, 0], kind="stable") for side in (cost.x, cost.y))
    if (cost.rule.factor > 0) == (cost.rule.kind == DOT):
        right = right[::-1]
    rows, cols, amounts = overlaps(problem.supply[left], problem.capacity[right])
    rows, cols = left[rows], right[cols]
    costs = cost.pairs(rows, cols)
    # Both rows beside a step must be content with it: take the middle of what they allow.
    ahead = cost.pairs(rows[:-1], cols[1:]) - costs[:-1]
    behind = costs[1:] - cost.pairs(rows[1:], cols[:-1])
    walk = np.r_[0, np.cumsum((ahead + behind) / 2)]
    u, v = np.empty(len(left)), np.empty(len(right))
    v[cols] = walk - walk[len(walk) // 2]
    u[rows] = costs - v[cols]
    return Solution(Lots(rows, cols, amounts, costs), u, v, finished=False)
