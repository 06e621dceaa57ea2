"""Robust tabu search (Taillard, 1991), in O(n²) a step.

The change in cost of every swap is kept up to date. Swaps are stored by the gap between their
items: cell ``[gap - 1, i]`` is the swap of ``i`` with ``(i + gap) % n``. That makes ``n // 2``
rows of equal length, which vectorise better than the rows of a triangle.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matchless.quadratic.problem import LANES, Problem, Tables
from matchless.runtime import simd
from matchless.runtime.kernel import bare_kernel, step, unsigned
from matchless.runtime.threads import spans

_CELLS_PER_CALL = 40_000_000  # A few milliseconds, after which the clock and Ctrl-C get a look.


class _State(NamedTuple):
    """What a walk changes. Rows of floats are padded to whole vectors."""

    place_of: np.ndarray
    best: np.ndarray  # The best permutation so far.
    gradient: np.ndarray  # What each item would cost in each place, were all others to stay.
    changes: np.ndarray  # What each swap would add to the cost.
    barred_until: np.ndarray  # The step at which each kind of item may return to a kind of place.
    scratch: np.ndarray


class Walk(NamedTuple):
    """The best permutation on a walk, the steps taken, and whether the last step still gained."""

    permutation: np.ndarray
    steps: int
    descending: bool


def tabu_search(
    problem: Problem, start: np.ndarray, tenures: np.ndarray, stopped: Callable[[], bool]
) -> Walk:
    """Walk from ``start``, always by the best swap that is not tabu.

    Args:
        problem: What to minimise.
        start: A permutation, as int64.
        tenures: Shape ``(steps, 2)``, int32: for how long each step bars its two items from the
            places that they leave. A swap is tabu while both of its placements are barred.
        stopped: Asked every few milliseconds whether to end early.
    """
    if stopped() or not len(tenures):
        return Walk(start, 0, True)
    n, tables = problem.size, problem.tables
    gradient = problem.gradient(start, padded=True)
    width, dtype = gradient.shape[1], gradient.dtype
    changes, scratch = _aligned((n // 2, width), dtype), _aligned((3, 2 * width), dtype)
    changes[:], scratch[:] = np.inf, 0
    moving = _aligned(gradient.shape, dtype)
    moving[:] = gradient
    state = _State(start.copy(), start.copy(), moving, changes, np.zeros((n, n), np.int32), scratch)
    excess = 0.0
    for span in spans(len(tenures), max(1, _CELLS_PER_CALL // n**2)):
        excess = _walk(tables, state, tenures[span], span.start, excess)
        if stopped():
            break
    return Walk(state.best, span.stop, excess == 0)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an empty array that starts on a cache line, so that no vector straddles two."""
    size = shape[0] * shape[1]
    room = np.empty(size + LANES, dtype)
    start = -(room.ctypes.data // dtype.itemsize) % LANES
    return room[start : start + size].reshape(shape)


@bare_kernel
def _walk(tables: Tables, state: _State, tenures: np.ndarray, now: int, excess: float) -> float:
    """Take one step for each row of ``tenures``. Return how far the cost is above the best's."""
    place_of, n, width = state.place_of, len(state.place_of), state.changes.shape[1]
    if now == 0:
        for item in range(n):
            _price_swaps(tables, state, item)
    for offset in range(len(tenures)):
        cell = _best_swap(tables, state, now + offset, -excess)
        if cell < 0:
            continue
        row, first = divmod(cell, width)
        second = (first + row + 1) % n
        excess += state.changes[row, first]
        _update_other_swaps(tables, state, first, second)
        for side, item in enumerate((first, second)):
            kinds = tables.item_kinds[item], tables.place_kinds[place_of[item]]
            state.barred_until[kinds] = now + offset + tenures[offset, side]
        place_of[first], place_of[second] = place_of[second], place_of[first]
        for item in (first, second):
            _price_swaps(tables, state, item)
        if excess < 0:
            excess = 0.0
            for item in range(n):
                state.best[item] = place_of[item]
    return excess


@step
def _price_swaps(tables: Tables, state: _State, item: int) -> None:
    """Work out afresh what each swap of ``item`` would change."""
    gradient, place_of, changes, row = state.gradient, state.place_of, state.changes, state.scratch
    n, i, one = unsigned(len(place_of)), unsigned(item), unsigned(1)
    here, gaps = unsigned(place_of[i]), unsigned(len(changes))
    staying, kind, here_kind = gradient[i, here], tables.item_kinds[i], tables.place_kinds[here]
    for j in range(n):
        there = unsigned(place_of[j])
        between = tables.flows[0, i, j] * tables.distances[0, here, there]
        change = gradient[i, there] + gradient[j, here] - staying - gradient[j, there]
        # A swap of two interchangeable items or places would only waste a step.
        idle = (kind == tables.item_kinds[j]) | (here_kind == tables.place_kinds[there])
        row[0, j] = row[0, n + j] = np.inf if idle else change + between + between
    for gap in range(one, gaps + one):
        behind = i - gap if i >= gap else i + n - gap
        changes[gap - one, i], changes[gap - one, behind] = row[0, i + gap], row[0, behind]


@step
def _best_swap(tables: Tables, state: _State, now: int, record: float) -> int:
    """Return the cell of the best swap that is not tabu or changes less than ``record``, or -1."""
    changes, n, width = state.changes, len(state.place_of), state.changes.shape[1]
    least, cell = changes.dtype.type(np.inf), -1
    for row in range(len(changes)):
        # Few swaps beat the best so far, so only those are looked up among the bars.
        for start in range(0, width, LANES):
            better = simd.bits_below(simd.load(changes, row * width + start, LANES), least)
            while better:
                i = start + simd.lowest_bit(better)
                better &= better - 1
                change, j = changes[row, i], i + row + 1
                j = j - n if j >= n else j
                if change < least and (change < record or _allowed(tables, state, i, j, now)):
                    least, cell = change, row * width + i
    return cell


@step
def _allowed(tables: Tables, state: _State, i: int, j: int, now: int) -> bool:
    items, places, place_of = tables.item_kinds, tables.place_kinds, state.place_of
    forth = state.barred_until[items[i], places[place_of[j]]]
    return forth <= now or state.barred_until[items[j], places[place_of[i]]] <= now


@step
def _update_other_swaps(tables: Tables, state: _State, first: int, second: int) -> None:
    """Apply the rank-one updates that the coming swap of two items makes."""
    flows, distances, place_of = tables.flows, tables.distances, state.place_of
    gradient, changes, scratch = state.gradient, state.changes, state.scratch
    n, width, leaving, entering = len(place_of), changes.shape[1], place_of[first], place_of[second]
    # The first two hold their values twice over, so that no index has to wrap round.
    flow, distance, by_place = scratch[0], scratch[1], scratch[2]
    for term in range(len(flows)):
        for i in range(n):
            by_place[i] = distances[term, entering, i] - distances[term, leaving, i]
        for i in range(unsigned(n)):
            flow[i] = flow[unsigned(n) + i] = flows[term, first, i] - flows[term, second, i]
            distance[i] = distance[unsigned(n) + i] = by_place[unsigned(place_of[i])]
        for i in range(n):
            weight = flow[i]
            for at in range(0, width if weight != 0 else 0, LANES):
                old = simd.load(gradient, i * width + at, LANES)
                new = simd.multiply_add(simd.load(by_place, at, LANES), weight, old)
                simd.store(gradient, i * width + at, new)
        for row in range(len(changes)):
            for at in range(0, width, LANES):
                other = at + row + 1
                flow_gap = simd.load(flow, other, LANES) - simd.load(flow, at, LANES)
                distance_gap = simd.load(distance, at, LANES) - simd.load(distance, other, LANES)
                old = simd.load(changes, row * width + at, LANES)
                simd.store(
                    changes, row * width + at, simd.multiply_add(flow_gap, distance_gap, old)
                )
