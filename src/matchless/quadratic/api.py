"""The public solver, and the one place that chooses how a problem is searched."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from matchless.quadratic.budget import Budget
from matchless.quadratic.frank_wolfe import complete
from matchless.quadratic.graphs import Graphs, GraphSearch
from matchless.quadratic.inputs import (
    MAX_DENSE_SIZE,
    Matrices,
    Placements,
    dense,
    placements,
    values,
    whole_layout,
)
from matchless.quadratic.memetic import MemeticSearch
from matchless.quadratic.problem import Problem
from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas
from matchless.runtime.types import Array, Matrix

_EXHAUSTIVE_SIZE = 8  # Trying all 40,320 layouts of this many places takes a few milliseconds.
# Graphs are matched as sparse ones up to this share of all edges, and up to this mean degree.
# Beyond those, a step on dense matrices is faster.
_SPARSE_DENSITY, _SPARSE_DEGREE = 0.25, 200
_TABU_NODES = 300  # On graphs up to this size, tabu search finds more than annealing in a second.
_EXACT_INTEGERS = 2.0**51  # Below this, float64 holds a sum and its quarters exactly.
_ROUNDING = 1e-14  # This share of a float64 sum may be rounding.


@dataclass(frozen=True, eq=False)
class QuadraticAssignment:
    """The best layout found.

    Attributes:
        permutation: The place of each item.
        total: Its objective: an exact ``int`` if every input holds integers.
        steps: The steps taken, over all threads: swaps of the tabu search, and on graphs sweeps of
            the annealing.
        optimal: Whether the total is proved best, for floats up to rounding. That needs at most
            eight free places, or a layout that meets a simple bound, as a graph isomorphism does.
        cut_short: Whether a limit ended the search before its first descent was over. The layout
            may then be far worse than the one that a longer search gives.
    """

    permutation: np.ndarray
    total: float
    steps: int
    optimal: bool
    cut_short: bool = False


def quadratic_assignment(
    flow: Matrix,
    distance: Matrix,
    *,
    linear: Matrix | None = None,
    fixed: Placements | None = None,
    maximize: bool = False,
    start: Array | None = None,
    target: float | None = None,
    time_limit: float | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> QuadraticAssignment:
    """Place items so that ``Σ flow[i, j] * distance[p[i], p[j]] + Σ linear[i, p[i]]`` is least.

    The problem is NP-hard and this is a heuristic. Without a limit, it searches for a time that
    grows with the problem. Matching two sparse graphs takes memory that grows with their edges.
    Any other problem takes O(m²) for each thread.

    Args:
        flow: The flow between ``n`` items, shape ``(n, n)``, dense or SciPy sparse. It may be
            asymmetric and have a diagonal.
        distance: The distance between ``m >= n`` places, shape ``(m, m)``, in the same forms.
        linear: A further cost for each item in each place, shape ``(n, m)``.
        fixed: Placements to keep, as ``{item: place}`` or as a sequence of such pairs.
        maximize: Whether to seek the greatest total. With two adjacency matrices, this matches
            graphs.
        start: A place for each item, to improve on. The result is never worse.
        target: A total that is good enough to stop at.
        time_limit: How many seconds to search for, not counting compilation. ``inf`` means no
            limit.
        max_steps: How many steps to take. Without a time limit, the result then depends on the
            seed, but not on the threads or the speed of the machine.
        seed: The seed of the random choices.
        threads: The most threads to use. The default is all cores.
        progress: Whether to show a progress bar. By default it appears only in a terminal.
        distributed: Whether each rank of ``torch.distributed`` searches with seeds of its own. All
            must make the same call, and all get the best layout.

    Example:
        >>> flow = [[0, 9, 0], [9, 0, 1], [0, 1, 0]]
        >>> distance = [[0, 5, 2], [5, 0, 1], [2, 1, 0]]
        >>> result = quadratic_assignment(flow, distance)
        >>> result.permutation.tolist(), result.total
        ([1, 2, 0], 22)
    """
    run = Run(threads, "cpu", time_limit, progress, distributed, "Searching", seed)
    matrices, sign = Matrices.check(flow, distance, linear), -1 if maximize else 1
    held = placements(fixed, "fixed", *matrices.shape)
    first = None if start is None else whole_layout(start, "start", held, matrices.shape[1])
    goal = -np.inf if target is None else sign * real_number(target, "target")
    steps = None if max_steps is None else whole_number(max_steps, "max_steps")
    budget = Budget(run, steps, timed=run.seconds_left() < np.inf)
    with run, serial_blas():
        try:
            order, proved = _search(matrices, sign, held, first, goal, budget)
        finally:
            budget.allow(0)  # After Ctrl-C, the other threads stop at once.
    # The search works in float64, which proves nothing of integers that it cannot tell apart.
    proved &= (
        not matrices.integers
        or matrices.magnitude() < _EXACT_INTEGERS
        or bool(held.min(initial=0) >= 0)
    )
    total = matrices.total(order)
    if first is not None and sign * (before := matrices.total(first)) < sign * total:
        order, total = first, before
    result = QuadraticAssignment(
        order, total, budget.steps, proved, budget.cut_short and not proved
    )
    return _best_of_ranks(result, sign, run.ranks)


def layout_total(
    flow: Matrix, distance: Matrix, permutation: Array, linear: Matrix | None = None
) -> float:
    """Return the objective of a layout, as an exact ``int`` if every input holds integers.

    Args:
        flow: The flow between ``n`` items, shape ``(n, n)``, dense or SciPy sparse. It may be
            asymmetric and have a diagonal.
        distance: The distance between ``m >= n`` places, shape ``(m, m)``, in the same forms.
        permutation: The place of each item. No two items may share one.
        linear: A further cost for each item in each place, shape ``(n, m)``.

    Example:
        >>> layout_total([[0, 2**40], [0, 0]], [[0, 1], [2**40, 0]], [1, 0]) == 2**80
        True
    """
    matrices = Matrices.check(flow, distance, linear)
    n, m = matrices.shape
    return matrices.total(whole_layout(permutation, "permutation", np.full(n, -1), m))


def _search(
    matrices: Matrices,
    sign: int,
    fixed: np.ndarray,
    start: np.ndarray | None,
    goal: float,
    budget: Budget,
) -> tuple[np.ndarray, bool]:
    """Return a layout with a low ``sign * total``, and whether it is proved to have the least."""
    n, m = matrices.shape
    items, places = np.flatnonzero(fixed < 0), np.setdiff1d(np.arange(m), fixed)
    order, seeds = fixed.copy(), np.random.SeedSequence([budget.run.rank, budget.run.seed or 0])
    if not len(items):
        return order, True
    if len(places) <= _EXHAUSTIVE_SIZE:
        order[items] = places[_best_of_all(*_free_part(matrices, sign, fixed))[: len(items)]]
        return order, True

    hint = None
    if _are_sparse_graphs(matrices, sign):
        first, second = (sparse.csr_array(each).astype(float) for each in matrices[:2])
        graphs = Graphs(-sign * first, second, fixed)
        search, bound = GraphSearch(graphs, budget, seeds), _rounded_up(graphs.lower_bound())
        alone = matrices.linear is None  # The graphs' cost is then the whole cost.
        budget.enough = max(bound, goal) if alone else bound
        best = search.first_layout(None if start is None else _with_idle_items(start, m))
        if alone and (m > _TABU_NODES or best.cost <= budget.enough):
            best = search.improve(best)
            return best.permutation[:n], bool(best.cost <= bound)
        # A dense search follows. Linear costs may overrule this layout, and make it a mere hint.
        start, hint = (best.permutation[:n], None) if alone else (start, best.permutation[:n])

    problem = Problem(*_free_part(matrices, sign, fixed))
    bound = budget.enough = _rounded_up(problem.lower_bound())
    if goal > -np.inf:  # The free part's cost lacks a constant, which any layout shows.
        order[items] = places[: len(items)]
        constant = sign * matrices.total(order) - problem.cost(np.arange(problem.size))
        budget.enough = max(bound, goal - constant)
    start, hint = (
        None if each is None else _with_idle_items(places.searchsorted(each[items]), len(places))
        for each in (start, hint)
    )
    best = MemeticSearch(problem, budget, seeds).run(start, hint)
    order[items] = places[best.permutation[: len(items)]]
    return order, best.cost <= bound


def _are_sparse_graphs(matrices: Matrices, sign: int) -> bool:
    """Return whether the problem asks for the most overlap between two sparse sets of weights."""
    m = matrices.shape[1]
    flows, distances = values(matrices.flow), values(matrices.distance)
    most = m * min(_SPARSE_DENSITY * m, _SPARSE_DEGREE if m <= MAX_DENSE_SIZE else m)
    if max(np.count_nonzero(flows), np.count_nonzero(distances)) > most:
        return False
    return not (flows < 0 if sign < 0 else flows > 0).any() and not (distances < 0).any()


def _rounded_up(bound: float) -> float:
    """Return the highest cost that meets ``bound``, given rounding. It is less than 1 higher."""
    return bound + min(_ROUNDING * abs(bound), 0.1)


def _with_idle_items(order: np.ndarray, places: int) -> np.ndarray:
    """Return a permutation of the places, in which idle items take those that ``order`` leaves."""
    return complete(np.pad(order, (0, places - len(order)), constant_values=-1))


def _free_part(
    matrices: Matrices, sign: int, fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the square float64 problem of the free items. Idle items fill the spare places."""
    flow, distance = dense(matrices.flow, "flow"), dense(matrices.distance, "distance")
    linear = np.broadcast_to(0, matrices.shape) if matrices.linear is None else matrices.linear
    items, held = np.flatnonzero(fixed < 0), np.flatnonzero(fixed >= 0)
    places = np.setdiff1d(np.arange(len(distance)), fixed)

    def part(matrix: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return matrix[np.ix_(rows, cols)].astype(np.float64, copy=False)

    # Flow to or from a fixed item depends on one free placement only.
    costs = part(linear, items, places)
    for a, b in ((flow, distance), (flow.T, distance.T)):
        costs += part(a, items, held) @ part(b, places, fixed[held]).T
    idle = (0, len(places) - len(items))
    flows = np.pad(sign * part(flow, items, items), idle)
    return flows, part(distance, places, places), np.pad(sign * costs, (idle, (0, 0)))


def _best_of_all(flow: np.ndarray, distance: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Return the optimum of a tiny problem, by trying every permutation."""
    orders = np.array(list(itertools.permutations(range(len(flow)))), dtype=np.int64)
    costs = linear[np.arange(len(flow)), orders].sum(1)
    for i, j in zip(*flow.nonzero(), strict=True):
        costs += flow[i, j] * distance[orders[:, i], orders[:, j]]
    return orders[costs.argmin()]


def _best_of_ranks(result: QuadraticAssignment, sign: int, ranks: int) -> QuadraticAssignment:
    if ranks == 1:
        return result
    from torch import distributed

    results = [result] * ranks
    distributed.all_gather_object(results, result)
    best = min(results, key=lambda each: sign * each.total)
    return replace(best, steps=sum(each.steps for each in results))
