"""A kernel means what it means to plain Numba, whatever shortcuts its compilation takes."""

import gc
import tracemalloc
from typing import NamedTuple

import numba
import numpy as np
import pytest

from matchless.runtime.kernel import bare_kernel, kernel, step
from matchless.runtime.simd import lane_sum, load


class Pair(NamedTuple):
    values: np.ndarray
    flags: np.ndarray


def indexing(pair, strided, out):
    values, flags = pair
    last = np.uint32(len(values) - 1)
    out[0] = values[-1, np.int8(-2)] + values[last, 0] + strided[1] + values[1][2]
    for i in range(-3, 3):
        flags[i] = values[i, i]
        if flags[i]:
            seen = i  # Assigned in one place, which not every path passes.
        if i > -3:
            out[i] += seen
    values[0, 0] = 2.75
    out[3:5] = values[0, 0] ** 2


def extremes(a, b, k, out):
    out[0], out[1], out[2] = min(a, b), max(a, b), max(a, b, k)
    out[3], out[4], out[5] = min(k, 2), max(np.uint64(3), k), min((a, b))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_indexing(dtype):
    def outcome(compiled):
        values = np.random.default_rng(0).integers(-2, 2, (4, 5)).astype(dtype)
        values[-3, -3] = 1
        pair, out = Pair(values, np.zeros(6, bool)), np.zeros(8)
        compiled(pair, np.arange(9.0)[::3], out)
        return *pair, out

    np.testing.assert_equal(outcome(kernel(indexing)), outcome(indexing))


def test_least_and_greatest():
    ours, theirs, found = bare_kernel(extremes), numba.njit(extremes), np.empty((2, 6))
    for a in 1.5, np.nan, -0.0, -np.inf:
        for b in 2.5, np.nan, 0.0:
            for k in np.int32(-1), np.int32(7):
                ours(a, b, k, found[0])
                theirs(a, b, k, found[1])
                assert found[0].tobytes() == found[1].tobytes()


@step
def summed(values, width):
    return lane_sum(load(values, 0, width))


@kernel
def ones(count):
    room = np.empty((2, count))
    for i in range(count):
        room[0, i] = 1
    return room[0]


@kernel
def sums(count):
    total = 0.0
    for _ in range(100):
        values = ones(count)
        total += summed(values, 4) + summed(values, 8) + len(ones(8))
    return total


def test_parts_take_constants_and_free_their_arrays():
    assert (sums(8), ones(3).tolist(), gc.isenabled()) == (2000, [1, 1, 1], True)
    tracemalloc.start()
    sums(10_000)
    left, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert left < 160_000 <= peak < 400_000
