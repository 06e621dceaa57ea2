"""Robust tabu search (Taillard, 1991), in O(n²) a step.

The change in cost of every swap is kept up to date. Swaps are stored by the gap between their
items: cell ``[gap - 1, i]`` is the swap of ``i`` with ``(i + gap) % n``. That makes ``n // 2``
rows of equal length, which vectorise better than the rows of a triangle.
"""

from collections.abc import Callable

import numpy as np

from matchless.quadratic.problem import Problem
from matchless.runtime.kernel import kernel, summing_kernel
from matchless.runtime.threads import spans

_NEVER = 2**31 - 1
_CELLS_PER_CALL = 10_000_000  # A few milliseconds, after which the clock and Ctrl-C get a look.


@kernel
def _price_swaps(
    item: int,
    flow: np.ndarray,
    distance: np.ndarray,
    gradient: np.ndarray,
    place_of: np.ndarray,
    item_kinds: np.ndarray,
    place_kinds: np.ndarray,
    barred_until: np.ndarray,
    changes: np.ndarray,
    tabu_until: np.ndarray,
) -> None:
    """Work out afresh what each swap of ``item`` would change, and until when it is tabu."""
    # Unsigned indices spare a test for a negative one at every look-up.
    n, i = np.uint64(len(place_of)), np.uint64(item)
    here, gaps, one = np.uint64(place_of[i]), np.uint64(len(changes)), np.uint64(1)
    staying = gradient[i, here]
    kind, here_kind = np.uint64(item_kinds[i]), np.uint64(place_kinds[here])
    for gap in range(one, n):
        j = i + gap if i + gap < n else i + gap - n
        there = np.uint64(place_of[j])
        change = gradient[i, there] + gradient[j, here] - staying - gradient[j, there]
        change += 2 * flow[i, j] * distance[here, there]
        other_kind, there_kind = np.uint64(item_kinds[j]), np.uint64(place_kinds[there])
        until = min(barred_until[kind, there_kind], barred_until[other_kind, here_kind])
        if kind == other_kind or here_kind == there_kind:
            change, until = np.inf, _NEVER  # Such a swap would only waste a step.
        if gap <= gaps:
            changes[gap - one, i], tabu_until[gap - one, i] = change, until
        if n - gap <= gaps:
            changes[n - gap - one, j], tabu_until[n - gap - one, j] = change, until


@kernel
def _best_swap(changes: np.ndarray, tabu_until: np.ndarray, step: int, record: float) -> int:
    """Return the cell of the best swap that is not tabu or changes less than ``record``, or -1."""
    least, cell, n, now = np.inf, -1, changes.shape[1], np.int32(step)
    for row in range(len(changes)):
        found = 0  # Counting vectorises, and few rows hold anything better.
        for i in range(n):
            change = changes[row, i]
            found += (change < least) & ((tabu_until[row, i] <= now) | (change < record))
        if found:
            for i in range(n):
                change = changes[row, i]
                if change < least and (tabu_until[row, i] <= now or change < record):
                    least, cell = change, row * n + i
    return cell


@summing_kernel
def _shift(
    flows: np.ndarray,
    distances: np.ndarray,
    first: int,
    second: int,
    place_of: np.ndarray,
    gradient: np.ndarray,
    changes: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Apply the rank-one updates that the coming swap of two items makes."""
    n, leaving, entering = len(place_of), place_of[first], place_of[second]
    # The first two hold their values twice over, so that no index has to wrap round.
    flow, distance, by_place = scratch[0], scratch[1], scratch[2]
    for term in range(len(flows)):
        for i in range(n):
            by_place[i] = distances[term, entering, i] - distances[term, leaving, i]
        for i in range(n):
            flow[i] = flows[term, first, i] - flows[term, second, i]
        for i in range(n):
            distance[i] = by_place[np.uint64(place_of[i])]
        for i in range(n // 2):
            flow[n + i], distance[n + i] = flow[i], distance[i]
        for i in range(n):
            weight = flow[i]
            if weight != 0:
                for place in range(n):
                    gradient[i, place] += weight * by_place[place]
        for row in range(len(changes)):
            for i in range(n):
                j = np.uint64(i + row + 1)
                changes[row, i] -= (flow[i] - flow[j]) * (distance[i] - distance[j])


@kernel
def _walk(
    flows: np.ndarray,
    distances: np.ndarray,
    item_kinds: np.ndarray,
    place_kinds: np.ndarray,
    gradient: np.ndarray,
    place_of: np.ndarray,
    best: np.ndarray,
    barred_until: np.ndarray,
    changes: np.ndarray,
    tabu_until: np.ndarray,
    scratch: np.ndarray,
    tenures: np.ndarray,
    first_step: int,
    excess: float,
) -> float:
    """Take one step for each row of ``tenures``. Return the new excess of the cost over best's."""
    n, flow, distance = len(place_of), flows[0], distances[0]
    tables = (item_kinds, place_kinds, barred_until, changes, tabu_until)
    if first_step == 0:
        for item in range(n):
            _price_swaps(item, flow, distance, gradient, place_of, *tables)
    for offset in range(len(tenures)):
        step = first_step + offset
        cell = _best_swap(changes, tabu_until, step, -excess)
        if cell < 0:
            continue
        row, first = divmod(cell, n)
        second = (first + row + 1) % n
        excess += changes[row, first]
        _shift(flows, distances, first, second, place_of, gradient, changes, scratch)
        barred_until[item_kinds[first], place_kinds[place_of[first]]] = step + tenures[offset, 0]
        barred_until[item_kinds[second], place_kinds[place_of[second]]] = step + tenures[offset, 1]
        place_of[first], place_of[second] = place_of[second], place_of[first]
        for item in (first, second):
            _price_swaps(item, flow, distance, gradient, place_of, *tables)
        if excess < 0:
            excess = 0.0
            for item in range(n):
                best[item] = place_of[item]
    return excess


def tabu_search(
    problem: Problem, start: np.ndarray, tenures: np.ndarray, stopped: Callable[[], bool]
) -> tuple[np.ndarray, int]:
    """Return the best permutation on a walk from ``start``, and the number of steps taken.

    Args:
        problem: What to minimise.
        start: A permutation, as int64.
        tenures: Shape ``(steps, 2)``, int32: for how long each step bars its two items from the
            places that they leave. A swap is tabu while both of its placements are barred.
        stopped: Asked every few milliseconds whether to end early.
    """
    n = problem.size
    place_of, best = start.copy(), start.copy()
    if stopped():
        return best, 0
    arrays = (
        *(problem.flows, problem.distances, problem.item_kinds, problem.place_kinds),
        *(problem.gradient(start), place_of, best, np.zeros((n, n), np.int32)),
        *(np.empty((n // 2, n)), np.empty((n // 2, n), np.int32), np.empty((3, 2 * n))),
    )
    excess, steps = 0.0, 0
    for span in spans(len(tenures), max(1, _CELLS_PER_CALL // n**2)):
        excess = _walk(*arrays, tenures[span], span.start, excess)
        steps = span.stop
        if stopped():
            break
    return best, steps
