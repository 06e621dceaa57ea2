"""Frank-Wolfe descent over doubly stochastic matrices: FAQ, by Vogelstein et al. (2015)."""

import numpy as np

from matchless.assignment.api import assign
from matchless.assignment.scipy_style import linear_sum_assignment
from matchless.quadratic.problem import Problem
from matchless.runtime.run import Run

# These two are SciPy's. The tolerance is on the root mean square move of a row.
_MAX_STEPS, _TOLERANCE = 30, 0.03
_LEAN = 0.2  # The weight of a given corner in the start: enough to lead to another minimum.
# Up to this size an assignment takes microseconds on one thread, and its proof would cost more.
SMALL = 64


def frank_wolfe(problem: Problem, corner: np.ndarray | None, run: Run, threads: int) -> np.ndarray:
    """Return the permutation nearest to a local minimum of the relaxed problem.

    The descent starts with every item spread evenly over the places, leaning a little towards
    the permutation ``corner`` if one is given. It ends early at the deadline of ``run``.
    """
    n, items = problem.size, np.arange(problem.size)
    plan = np.full((n, n), 1 / n)
    gradient = problem.linear + problem.flows.sum(2, float).T @ problem.distances.sum(2, float) / n

    def move(share: float, target: np.ndarray, target_gradient: np.ndarray) -> None:
        # The gradient is affine in the plan, so each step needs only the product at its target.
        gradient[:] += share * (target_gradient - gradient)
        plan[:] *= 1 - share
        plan[items, target] += share

    if corner is not None:
        move(_LEAN, corner, problem.gradient(corner))
    for step in range(_MAX_STEPS):
        target = _assign(problem, gradient, run, threads)
        if run.seconds_left() <= 0:
            # There is no time for another assignment, so each item takes its likeliest place.
            return target if step == 0 else complete(plan.argmax(1))
        target_gradient = problem.gradient(target)
        direction = -plan
        direction[items, target] += 1
        slope = np.vdot(gradient, direction)
        curvature = np.vdot(target_gradient, direction) - slope
        share = 1.0 if curvature <= -slope else max(0.0, -slope / curvature) if slope else 0.0
        move(share, target, target_gradient)
        if share * np.linalg.norm(direction) < _TOLERANCE * n**0.5:
            break
    return _assign(problem, -plan, run, threads)


def _assign(problem: Problem, costs: np.ndarray, run: Run, threads: int) -> np.ndarray:
    """Return the permutation of least ``costs``, in which the largest kind of item acts as one."""
    if problem.size <= SMALL:
        return linear_sum_assignment(costs)[1]
    items, wishes = np.arange(problem.size), np.full(problem.size, -1)
    if 0 < problem.movers < problem.size - 1:
        # The interchangeable items fill whatever places are left, so each of the other items pays
        # for a place what it costs them. That spares the solver all the ties among them.
        items, alike = np.split(problem.items_by_kind, [problem.movers])
        costs = costs[items] - costs[alike].mean(axis=0)
    best = assign(costs, threads=threads, time_limit=max(run.seconds_left(), 0), progress=False)
    wishes[items[best.rows]] = best.cols
    return complete(wishes)


def complete(wishes: np.ndarray) -> np.ndarray:
    """Return a permutation in which each place goes to the first item that wishes for it.

    >>> complete(np.array([2, -1, 2])).tolist()
    [2, 0, 1]
    """
    places, items = np.unique(wishes, return_index=True)
    permutation = np.full(len(wishes), -1)
    permutation[items] = places
    permutation[permutation < 0] = np.setdiff1d(np.arange(len(wishes)), places)
    return permutation
