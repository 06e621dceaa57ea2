"""Robust tabu search (Taillard, 1991), in at most O(n²) a step.

The change in cost of every swap is kept up to date. Items of one kind are interchangeable, so they
share one row of the gradient, and swaps between them are left out. A step is therefore far cheaper
where many items are alike, or where many places stay empty.

The items are numbered kind by kind, with the largest kind last. The swap of items ``i < j`` is
stored in ``changes[j // LANES, i, j % LANES]``, so that the swaps of a *panel* of ``LANES``
neighbouring items lie in one run of memory.
"""

import math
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
    gradient: np.ndarray  # What one more item of each kind would cost in each place.
    changes: np.ndarray  # What each swap would add to the cost.
    barred_until: np.ndarray  # The step at which each kind of item may return to a kind of place.
    scratch: np.ndarray
    affected: np.ndarray  # Room for the kinds whose gradient a swap changes.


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
    n, tables, place_of = problem.size, problem.tables, start[problem.items_by_kind]
    (kinds, width), dtype = tables.linear.shape, tables.linear.dtype
    gradient = _aligned(tables.linear, (kinds, width), dtype)
    for term, sign in enumerate((np.add, np.subtract)[: len(tables.flows)]):
        sign(gradient, tables.flows[term, :, :n] @ tables.distances[term, place_of], out=gradient)
    state = _State(
        place_of,
        place_of.copy(),
        gradient,
        _aligned(np.inf, (len(tables.panel_heights), problem.movers, LANES), dtype),
        np.zeros((kinds, n), np.int32),
        _aligned(0, (3, width), dtype),
        np.zeros(kinds, np.int64),
    )
    excess = 0.0
    for span in spans(len(tenures), max(1, _CELLS_PER_CALL // n**2)):
        excess = _walk(tables, state, tenures[span], span.start, excess)
        if stopped():
            break
    best = np.empty_like(start)
    best[problem.items_by_kind] = state.best
    return Walk(best, span.stop, excess == 0)


def _aligned(values: np.ndarray | float, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return ``values`` in an array that starts on a cache line, so no vector straddles two."""
    size = math.prod(shape)
    room = np.empty(size + LANES, dtype)
    start = -(room.ctypes.data // dtype.itemsize) % LANES
    array = room[start : start + size].reshape(shape)
    array[:] = values
    return array


@bare_kernel
def _walk(tables: Tables, state: _State, tenures: np.ndarray, now: int, excess: float) -> float:
    """Take one step for each row of ``tenures``. Return how far the cost is above the best's."""
    place_of, n = state.place_of, len(state.place_of)
    if now == 0:
        for item in range(state.changes.shape[1]):
            _price_swaps(tables, state, item)
    for offset in range(len(tenures)):
        first, second = _best_swap(tables, state, now + offset, -excess)
        if first < 0:
            continue
        excess += state.changes[second // LANES, first, second % LANES]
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
    """Work out afresh what each swap of ``item`` with an item of another kind would change."""
    i, kind, lanes = unsigned(item), tables.item_kinds[item], unsigned(LANES)
    for j in range(unsigned(tables.kind_starts[kind])):
        state.changes[i // lanes, j, i % lanes] = _change(tables, state, i, j)
    for j in range(unsigned(tables.kind_starts[kind + 1]), unsigned(len(state.place_of))):
        state.changes[j // lanes, i, j % lanes] = _change(tables, state, i, j)


@step
def _change(tables: Tables, state: _State, i: int, j: int) -> float:
    """Return what the swap of two items would add to the cost."""
    gradient = state.gradient
    mine, theirs = unsigned(tables.item_kinds[i]), unsigned(tables.item_kinds[j])
    here, there = unsigned(state.place_of[i]), unsigned(state.place_of[j])
    change = gradient[mine, there] - gradient[mine, here]
    change += gradient[theirs, here] - gradient[theirs, there]
    change += tables.couplings[mine, j] * tables.distances[0, here, there]
    # A swap between two interchangeable places would only waste a step.
    idle = tables.place_kinds[here] == tables.place_kinds[there]
    return gradient.dtype.type(np.inf) if idle else change


@step
def _best_swap(tables: Tables, state: _State, now: int, record: float) -> tuple[int, int]:
    """Return the best swap that is not tabu or changes less than ``record``, or ``(-1, -1)``."""
    changes = state.changes
    least, first, second = changes.dtype.type(np.inf), -1, -1
    for panel in range(len(changes)):
        for i in range(tables.panel_heights[panel]):
            # Few swaps beat the best so far, so only those are looked up among the bars.
            at = (panel * changes.shape[1] + i) * LANES
            better = simd.bits_below(simd.load(changes, at, LANES), least)
            while better:
                lane = simd.lowest_bit(better)
                better &= better - 1
                change, j = changes[panel, i, unsigned(lane)], panel * LANES + lane
                if change < least and (change < record or _allowed(tables, state, i, j, now)):
                    least, first, second = change, i, j
    return first, second


@step
def _allowed(tables: Tables, state: _State, i: int, j: int, now: int) -> bool:
    items, places, place_of = tables.item_kinds, tables.place_kinds, state.place_of
    here, there = unsigned(place_of[unsigned(i)]), unsigned(place_of[unsigned(j)])
    forth = state.barred_until[unsigned(items[unsigned(i)]), unsigned(places[there])]
    back = state.barred_until[unsigned(items[unsigned(j)]), unsigned(places[here])]
    return bool(min(forth, back) <= now)


@step
def _update_other_swaps(tables: Tables, state: _State, first: int, second: int) -> None:
    """Apply the rank-one updates that the coming swap of two items makes."""
    flows, distances, place_of = tables.flows, tables.distances, state.place_of
    gradient, changes, affected = state.gradient, state.changes, state.affected
    width, leaving, entering = gradient.shape[1], place_of[first], place_of[second]
    mine, theirs = tables.item_kinds[first], tables.item_kinds[second]
    flow, distance, by_place = state.scratch[0], state.scratch[1], state.scratch[2]
    for term in range(len(flows)):
        for i in range(width):
            by_place[i] = distances[term, entering, i] - distances[term, leaving, i]
            flow[i] = flows[term, mine, i] - flows[term, theirs, i]
        for i in range(len(place_of)):
            distance[i] = by_place[unsigned(place_of[i])]
        count = 0
        for kind in range(
            len(gradient)
        ):  # Listing them first spares a branch that is hard to guess.
            affected[unsigned(count)] = kind
            count += flow[unsigned(tables.kind_starts[kind])] != 0
        for kind in affected[:count]:
            weight = flow[unsigned(tables.kind_starts[unsigned(kind)])]
            for at in range(0, width, LANES):
                old = simd.load(gradient, kind * width + at, LANES)
                new = simd.multiply_add(simd.load(by_place, at, LANES), weight, old)
                simd.store(gradient, kind * width + at, new)
        for panel in range(len(changes)):
            their_flows = simd.load(flow, panel * LANES, LANES)
            their_distances = simd.load(distance, panel * LANES, LANES)
            for i in range(tables.panel_heights[panel]):
                at = (panel * changes.shape[1] + i) * LANES
                gaps = their_flows - flow[i], their_distances - distance[i]
                simd.store(changes, at, simd.load(changes, at, LANES) - gaps[0] * gaps[1])
