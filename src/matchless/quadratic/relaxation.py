"""Frank-Wolfe descent over doubly stochastic matrices: FAQ, by Vogelstein et al. (2015)."""

from collections.abc import Callable

import numpy as np

from matchless.assignment.scipy_style import linear_sum_assignment
from matchless.quadratic.problem import Problem

_MAX_STEPS = 30
_TOLERANCE = 0.03  # Of the root mean square move of a row.


def frank_wolfe(
    problem: Problem, corner: np.ndarray | None, stopped: Callable[[], bool]
) -> np.ndarray:
    """Return the permutation nearest to a local minimum of the relaxed problem.

    The descent starts with every item spread evenly over the places, leaning a little towards
    the permutation ``corner`` if one is given. It takes at least one step.
    """
    n, items = problem.size, np.arange(problem.size)
    plan = np.full((n, n), 1 / n)
    gradient = problem.linear + problem.flows.sum(2).T @ problem.distances.sum(2) / n

    def move(share: float, target: np.ndarray, target_gradient: np.ndarray) -> None:
        # The gradient is affine in the plan, so each step needs only the product at its target.
        gradient[:] += share * (target_gradient - gradient)
        plan[:] *= 1 - share
        plan[items, target] += share

    if corner is not None:
        move(0.2, corner, problem.gradient(corner))
    for step in range(_MAX_STEPS):
        target = linear_sum_assignment(gradient)[1]
        if step == 0 and stopped():
            return target
        target_gradient = problem.gradient(target)
        direction = -plan
        direction[items, target] += 1
        slope = np.vdot(gradient, direction)
        curvature = np.vdot(target_gradient, direction) - slope
        share = 1.0 if curvature <= -slope else max(0.0, -slope / curvature) if slope else 0.0
        move(share, target, target_gradient)
        if share * np.linalg.norm(direction) < _TOLERANCE * n**0.5 or stopped():
            break
    return linear_sum_assignment(plan, maximize=True)[1]
