"""Sorting points so that neighbours in space are neighbours in memory."""

from functools import partial

import numpy as np

from matchless.runtime.kernel import kernel, step
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

_CACHED_POINTS = 2**13  # A cell of this many points fits in a core's own cache.
_AXIS_SAMPLE = 32  # This many points of a cell show which axis is its widest.


@step
def next_random(state: int) -> int:
    """Return the next of 2³¹ states of a linear congruential generator, which is enough here."""
    return (state * 1103515245 + 12345) & 0x7FFFFFFF


def kd_order(points: np.ndarray, run: Run, leaf: int = 4) -> np.ndarray:
    """Return an order in which each aligned run of 2**k ≥ ``leaf`` points is a k-d cell."""
    points = np.ascontiguousarray(points, np.float64)
    order, keys = np.arange(len(points)), np.empty(len(points))
    size = 1 << max(len(points) - 1, 1).bit_length()
    while size > leaf:
        run.check()
        # Large cells are split a level at a time; a small one is finished while it is in cache.
        smallest = size // 2 if size > _CACHED_POINTS else leaf
        split = partial(_split_span, points, order, keys, size, smallest)
        run.map(split, spans(len(points), size))
        size = smallest
    return order


def _split_span(
    points: np.ndarray, order: np.ndarray, keys: np.ndarray, size: int, leaf: int, span: slice
) -> None:
    _split(points, order[span], keys[span], size, leaf)


@kernel
def _split(points: np.ndarray, order: np.ndarray, keys: np.ndarray, size: int, leaf: int) -> None:
    """Halve cells of ``size`` along their widest axis, down to ``leaf``."""
    while size > leaf:
        for first in range(0, len(order) - size // 2, size):
            end = min(first + size, len(order))
            stride = max((end - first) // _AXIS_SAMPLE, 1)
            axis, widest = 0, -1.0
            for a in range(points.shape[1]):
                origin, mean, square, count = points[order[first], a], 0.0, 0.0, 0
                for at in range(first, end, stride):
                    offset = points[order[at], a] - origin
                    mean, square, count = mean + offset, square + offset * offset, count + 1
                if square - mean * mean / count > widest:
                    axis, widest = a, square - mean * mean / count
            for at in range(first, end):
                keys[at] = points[order[at], axis]
            select_smallest(keys, order, first, end, first + size // 2)
        size //= 2


@kernel
def select_smallest(keys: np.ndarray, order: np.ndarray, first: int, end: int, middle: int) -> None:
    """Reorder a range so that no key before ``middle`` exceeds one after it."""
    state = first + end
    while first < middle < end:
        state = next_random(state)
        pivot = keys[first + (state * (end - first) >> 31)]
        cut = first
        for with_ties in range(2):
            for at in range(cut, end):
                key, item, to = keys[at], order[at], np.uint64(cut)
                keys[at], order[at] = keys[to], order[to]
                keys[to], order[to] = key, item
                cut += (key < pivot) | (with_ties & (key == pivot))
            if cut > first:
                break
        if cut <= middle:
            first = cut
        elif with_ties:
            return
        else:
            end = cut
