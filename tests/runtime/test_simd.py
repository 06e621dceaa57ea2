"""The vector intrinsics against NumPy, on this processor and compiled for lesser ones."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core import codegen

from matchless.runtime import simd

WIDTH = 16
AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"


@numba.njit(error_model="numpy")
def every_operation(values, lanes, wide, panel):
    """Apply each intrinsic to the two vectors that start at the odd positions 1 and 17."""
    simd.prefetch(values, 0, len(values))
    a, b = simd.load(values, 1, WIDTH), simd.load(values, 1 + WIDTH, WIDTH)
    results = (
        a + b,
        a - 3,
        a * b,
        a / b,
        simd.lesser(a, b),
        simd.greater(a, b),
        simd.lesser(a, 0.5),
        simd.where_below(a, b, 7, a),
        simd.magnitude(a),
        simd.square_root(a),
        simd.multiply_add(a, 2, b),
    )
    for row, result in enumerate(results):
        simd.store(lanes, row * WIDTH, result)
    simd.store(wide, 0, simd.widen(a))
    simd.store(wide, WIDTH, simd.widen_like(b, wide))
    simd.store(panel, 1, simd.load_panel(values, 1))
    below, up_to = simd.bits_below(a, b), simd.bits_up_to(a, b)
    bits = below, up_to, simd.lowest_bit(below | 1 << 40), simd.bit_count(up_to)
    every_lane = simd.bits_up_to(simd.load_panel(values, 1), np.inf)
    return bits, every_lane, simd.least(a), simd.lane_sum(b)


@numba.njit
def paired_operations(pairs, words, floats):
    """Apply the intrinsics that read each int32 as two int16."""
    a, size = simd.load_panel(pairs, 1), len(floats)
    simd.store(words, 0, simd.lesser(a, pairs[0]))
    sums = simd.multiply_add(a, pairs[0], simd.full_panel(pairs, -7))
    simd.store(words, size, sums)
    simd.store(floats, 0, simd.widen_like(sums, floats))


def check_pairs():
    size = simd.PANEL_BYTES // 4
    halves = np.random.default_rng(0).integers(-32767, 32767, (size + 1, 2), np.int16)
    words, floats = np.empty((2, size), np.int32), np.empty(size, np.float32)
    paired_operations(halves.view(np.int32).ravel(), words, floats)
    np.testing.assert_array_equal(words[0].view(np.int16), np.minimum(halves[1:], halves[0]).flat)
    np.testing.assert_array_equal(words[1], halves[1:].astype(int) @ halves[0] - 7)
    np.testing.assert_array_equal(floats, words[1].astype(np.float32))


def as_bits(flags):
    return sum(1 << lane for lane in np.flatnonzero(flags).tolist())


@np.errstate(all="ignore")
def check(dtype):
    random, size = np.random.default_rng(0), simd.PANEL_BYTES // np.dtype(dtype).itemsize
    for trial in range(60):
        special = [[], [np.inf, -np.inf, 0], [np.inf, np.nan, -0.0]][trial % 3]
        values = random.choice([*random.integers(-99, 99, 9) / 8, *special], 70).astype(dtype)
        a, b = values[1 : 1 + WIDTH], values[1 + WIDTH : 1 + 2 * WIDTH]
        lanes, wide, panel = np.empty((11, WIDTH), dtype), np.empty((2, WIDTH)), values.copy()
        panel[:] = -100
        bits, every_lane, least, total = every_operation(values, lanes, wide, panel)
        chosen = [np.where(a < b, a, b), np.where(a > b, a, b), np.where(a < 0.5, a, 0.5)]
        rest = [np.where(a < b, 7, a), np.abs(a), np.sqrt(a), 2 * a + b]
        np.testing.assert_array_equal(lanes, [a + b, a - 3, a * b, a / b, *chosen, *rest])
        np.testing.assert_array_equal(wide, [a, b])
        np.testing.assert_array_equal(
            panel, np.r_[-100, values[1 : 1 + size], [-100] * (69 - size)]
        )
        first = np.argmax(a < b) if (a < b).any() else 40
        assert bits == (as_bits(a < b), as_bits(a <= b), first, (a <= b).sum())
        assert every_lane % 2**64 == as_bits(values[1 : 1 + size] <= np.inf)
        np.testing.assert_equal(total, b.sum())
        assert least == a.min() or np.isnan(a).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_on_this_processor(dtype):
    check(dtype)


def test_pairs_on_this_processor():
    check_pairs()


@pytest.mark.parametrize(("name", "features"), [("haswell", AVX2), ("generic", "")])
def test_compiled_for_another_target(name, features):
    if features and "+avx2" not in codegen.get_host_cpu_features():
        pytest.skip("this processor cannot run AVX2")
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, __file__], env=environment, check=True, timeout=200)


if __name__ == "__main__":
    assert simd.PANEL_BYTES == 64
    check(np.float32)
    check(np.float64)
    check_pairs()
    code = "".join(every_operation.inspect_asm().values())
    assert "zmm" not in code
    assert ("ymm" in code) == bool(os.environ["NUMBA_CPU_FEATURES"])
