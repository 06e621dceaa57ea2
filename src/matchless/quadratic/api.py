"""The public solver: checks its input, takes out fixed pairs, and scores the answer exactly."""

import functools
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from matchless.frames.members import labelled_matrix
from matchless.quadratic.population import MEMBERS, Search
from matchless.quadratic.problem import Problem
from matchless.runtime.checks import finite_array, real_number, whole_number
from matchless.runtime.errors import InputError
from matchless.runtime.progress import Progress
from matchless.runtime.threads import Workers, serial_blas

MAX_SIZE = 10_000
_LARGEST_VALUE = 1e140  # A sum of products of two such values is still finite.
_EXHAUSTIVE_SIZE = 8


@dataclass(frozen=True, eq=False)
class QuadraticAssignment:
    """The best layout found.

    Attributes:
        permutation: The place of each item.
        total: Its objective: an exact ``int`` if every input holds integers.
        steps: The tabu steps taken, over all threads.
        optimal: Whether the total is proved best, up to float64 rounding. That needs at most eight
            free places, or a layout that meets a simple bound, as a graph isomorphism does.
    """

    permutation: np.ndarray
    total: float
    steps: int
    optimal: bool


def quadratic_assignment(
    flow: Any,
    distance: Any,
    *,
    linear: Any = None,
    fixed: Any = None,
    maximize: bool = False,
    start: Any = None,
    time_limit: float | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> QuadraticAssignment:
    """Place items so that ``Σ flow[i, j] * distance[p[i], p[j]] + Σ linear[i, p[i]]`` is least.

    The problem is NP-hard and this is a heuristic. Memory is O(m²) for each thread.

    Args:
        flow: Between ``n`` items, shape ``(n, n)``, dense or SciPy sparse. It may be asymmetric
            and have a diagonal.
        distance: Between ``m >= n`` places, shape ``(m, m)``, likewise.
        linear: The cost of each item in each place, shape ``(n, m)``.
        fixed: Placements to keep: ``{item: place}``, or a sequence of such pairs.
        maximize: Seek the greatest total. With two adjacency matrices, this matches graphs.
        start: A place for each item, to improve on. The result is never worse.
        time_limit: In seconds, compiling apart. It is 1 unless ``max_steps`` is given.
        max_steps: A budget of tabu steps. With no time limit, the result depends on the seed
            but not on the threads or the speed of the machine.
        seed: Of the random choices.
        threads: ``None`` uses every core.
        progress: ``None`` shows a bar only in a terminal.

    Example:
        >>> flow = [[0, 9, 0], [9, 0, 1], [0, 1, 0]]
        >>> distance = [[0, 5, 2], [5, 0, 1], [2, 1, 0]]
        >>> result = quadratic_assignment(flow, distance)
        >>> result.permutation.tolist(), result.total
        ([1, 2, 0], 22)
    """
    flow, distance, linear = _matrices(flow, distance, linear)
    n, m = linear.shape
    seed = whole_number(seed, "seed")
    budget = math.inf if max_steps is None else whole_number(max_steps, "max_steps")
    seconds = 1.0 if max_steps is None else math.inf
    if time_limit is not None:
        seconds = real_number(time_limit, "time_limit", least=0)
    workers = Workers(threads)

    place_of = _placements(fixed, "fixed", n, m)
    items = np.flatnonzero(place_of < 0)
    places = np.setdiff1d(np.arange(m), place_of)
    if start is not None:
        start = _free_start(start, place_of, places, m)
    if searched := len(places) > _EXHAUSTIVE_SIZE and len(items) > 0:
        _warm_up()
    deadline = time.monotonic() + seconds
    problem = _free_problem(flow, distance, linear, place_of, places, -1.0 if maximize else 1.0)

    if not searched:
        order, steps, optimal = problem.best_of_all() if len(items) else items, 0, True
    else:
        search = Search(problem, seed, deadline, budget)
        members = max(MEMBERS, workers.count) if max_steps is None else MEMBERS
        with workers, Progress("Searching", 1, progress) as bar, serial_blas():
            search.run(start, members, workers, bar)
        order, steps, optimal = search.best.permutation, search.steps, search.optimal
    place_of[items] = places[order[: len(items)]]
    return QuadraticAssignment(place_of, _total(flow, distance, linear, place_of), steps, optimal)


def layout_total(flow: Any, distance: Any, permutation: Any, linear: Any = None) -> float:
    """Return the objective of a layout, as an exact ``int`` if every input holds integers.

    >>> layout_total([[0, 2**40], [0, 0]], [[0, 1], [2**40, 0]], [1, 0]) == 2**80
    True
    """
    flow, distance, linear = _matrices(flow, distance, linear)
    return _total(flow, distance, linear, _layout(permutation, "permutation", *linear.shape))


def _total(flow: np.ndarray, distance: np.ndarray, linear: np.ndarray, order: np.ndarray) -> float:
    moved, placed = distance[np.ix_(order, order)], linear[np.arange(len(order)), order]
    if any(array.dtype.kind == "f" for array in (flow, distance, linear)):
        return float(np.multiply(flow, moved, dtype=float).sum() + placed.sum(dtype=float))
    fits = _largest(flow) * _largest(moved) * len(order) < 2**62
    kind = np.int64 if fits else object
    rows = (int(a.astype(kind) @ b.astype(kind)) for a, b in zip(flow, moved, strict=True))
    return sum(rows) + sum(placed.tolist())


def _largest(array: np.ndarray) -> float:
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def _matrix(value: Any, name: str) -> np.ndarray:
    if max(getattr(value, "shape", ()), default=0) > MAX_SIZE:
        raise InputError(f"{name} has shape {value.shape}, but the limit is {MAX_SIZE:,} a side.")
    matrix = finite_array(value.toarray() if sparse.issparse(value) else value, name, 2)
    if _largest(matrix) > _LARGEST_VALUE:
        raise InputError(f"{name} holds values beyond {_LARGEST_VALUE:g}; scale it down.")
    return matrix


def _matrices(flow: Any, distance: Any, linear: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    flows = labelled_matrix(flow, "flow").square("flow")
    distances = labelled_matrix(distance, "distance").square("distance")
    labelled = labelled_matrix(linear, "linear")
    linear = labelled.in_order(flows.rows, distances.rows, "linear", "flow and distance")
    flow, distance = _matrix(flows.values, "flow"), _matrix(distances.values, "distance")
    for name, matrix in (("flow", flow), ("distance", distance)):
        if matrix.shape[0] != matrix.shape[1]:
            raise InputError(f"{name} must be square, but its shape is {matrix.shape}.")
    n, m = len(flow), len(distance)
    if n > m:
        raise InputError(f"flow has {n} items, but distance has only {m} places for them.")
    linear = np.broadcast_to(0, (n, m)) if linear is None else _matrix(linear, "linear")
    if linear.shape != (n, m):
        raise InputError(f"linear must have shape {(n, m)}, but its shape is {linear.shape}.")
    return flow, distance, linear


def _placements(pairs: Any, name: str, n: int, m: int) -> np.ndarray:
    """Return the place of each item that ``pairs`` names, and -1 for the others."""
    place_of = np.full(n, -1, dtype=np.int64)
    if pairs is None or len(pairs) == 0:
        return place_of
    pairs = finite_array(list(pairs.items()) if isinstance(pairs, Mapping) else pairs, name, 2)
    if pairs.shape[1] != 2 or (pairs != pairs.astype(np.int64)).any():
        raise InputError(f"{name} must give items and places as pairs of whole numbers.")
    items, places = pairs.astype(np.int64).T
    for noun, values, count in (("item", items, n), ("place", places, m)):
        if len(outside := values[(values < 0) | (values >= count)]):
            raise InputError(f"{name} names {noun} {outside[0]}, outside 0 to {count - 1}.")
        if (uses := np.bincount(values)).max() > 1:
            raise InputError(f"{name} names {noun} {uses.argmax()} more than once.")
    place_of[items] = places
    return place_of


def _layout(value: Any, name: str, n: int, m: int) -> np.ndarray:
    order = finite_array(value, name, 1)
    if len(order) != n:
        raise InputError(f"{name} must give a place to each of {n} items, but has {len(order)}.")
    return _placements(np.column_stack([np.arange(n), order]), name, n, m)


def _free_start(start: Any, place_of: np.ndarray, places: np.ndarray, m: int) -> np.ndarray:
    """Return ``start`` as a permutation of the free places."""
    start = _layout(start, "start", len(place_of), m)
    if len(moved := np.flatnonzero((place_of >= 0) & (start != place_of))):
        raise InputError(f"start moves item {moved[0]}, which is fixed.")
    return np.searchsorted(places, [*start[place_of < 0], *np.setdiff1d(places, start)])


def _free_problem(
    flow: np.ndarray,
    distance: np.ndarray,
    linear: np.ndarray,
    place_of: np.ndarray,
    places: np.ndarray,
    sign: float,
) -> Problem:
    """Return the problem of the free items. Idle items fill the spare places."""
    items, held = np.flatnonzero(place_of < 0), np.flatnonzero(place_of >= 0)

    def part(matrix: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return matrix[np.ix_(rows, cols)].astype(np.float64, copy=False)

    # Flow to or from a fixed item depends on one free placement only.
    costs = part(linear, items, places)
    for a, b in ((flow, distance), (flow.T, distance.T)):
        costs += part(a, items, held) @ part(b, places, place_of[held]).T
    idle = (0, len(places) - len(items))
    flows = np.pad(sign * part(flow, items, items), idle)
    costs = np.pad(sign * costs, (idle, (0, 0)))
    return Problem.from_matrices(flows, part(distance, places, places), costs)


@functools.cache
def _warm_up() -> None:
    """Compile or load the kernels before any clock starts."""
    matrices = np.random.default_rng(0).random((3, 12, 12))
    search = Search(Problem.from_matrices(*matrices), 0, math.inf, 1)
    search.run(None, MEMBERS, Workers(1), Progress("", show=False))
