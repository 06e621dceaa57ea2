"""What float64 can and cannot tell apart: every tolerance of the solver, and exact sums.

Each relative tolerance is a few times the one before it, because it must absorb a few of them:

- ``ROUNDOFF`` covers the arithmetic of one reduced cost. One operation is wrong by at most 2⁻⁵³ of
  its result, and cost less two duals takes fewer than eight, the duals' own updates included.
- ``EQUAL`` is the difference of two such values.
- ``TIE`` is how far a scan's bound may lie below a dual that it is meant to prove. It allows for
  two comparisons, one when the row is scanned and one when its dual is set.
- ``OPTIMAL`` is what a certificate may leave open on one pair. The search spends up to four ties
  of it, and the checker two more.
"""

import math
from typing import Any

import numpy as np

ROUNDOFF = 2.0**-50
EQUAL = 2.0**-49
TIE = 2.0**-47
OPTIMAL = 2.0**-44

# Duals are sums of costs along paths, so they may be far larger than the cost of the pair that
# they judge. They widen its tolerance by at most this factor, which leaves it below 2⁻²⁴ of the
# cost: the precision of float32, in which most data arrives.
LARGEST_AMPLIFICATION = 2.0**20
# A float64 dual of at most this many times a cost is rounded by half of that tolerance.
RESOLVED_RATIO = LARGEST_AMPLIFICATION * OPTIMAL / ROUNDOFF / 2
# Costs this many times apart, with none between them, are of different kinds: a stand-in beside a
# measurement. Among costs of one kind, such a gap opens once in thousands of problems.
TIER_GAP = 2.0**12

# Integers up to this size can be added eight at a time in float64 without rounding.
EXACT_INTEGERS = 2**50
# Integer costs are paid up to this distance from the least, so that duals still fit in int64.
WIDEST_INTEGERS = 2**61

_SHORT_SUM = 2048  # Up to this many values, `math.fsum` alone is the quickest.
_SUM_PASSES = 3  # Each takes 30 bits or more, so three leave little of costs of one kind.
_MEDIAN_SAMPLE = 256  # A median only sets a scale, for which a few per cent are near enough.


def sampled_median(values: np.ndarray) -> float:
    """Return about the median of the finite ``values``, or zero if there are none."""
    sample = values[:: max(len(values) // _MEDIAN_SAMPLE, 1)]
    sample = np.sort(sample[np.isfinite(sample)])
    return float(sample[len(sample) // 2]) if len(sample) else 0.0


def power_of_two(value: float) -> float:
    """Return the power of two nearest to ``value``. Adding it to integers rounds nothing.

    >>> power_of_two(5), power_of_two(7)
    (4.0, 8.0)
    """
    return 2.0 ** max(math.frexp(value * 0.7)[1], -1000)


def exact_total(values: np.ndarray) -> float:
    """Return the sum of ``values``: exact for integers, and rounded once for floats."""
    if values.dtype.kind != "f":
        return sum(values.tolist())
    try:
        return math.fsum(_exact_parts(values) if len(values) > _SHORT_SUM else values.tolist())
    except OverflowError:
        return math.fsum((values / 2.0**64).tolist()) * 2.0**64


def _exact_parts(values: np.ndarray) -> list[float]:
    """Return a few floats with exactly the sum of many (Rump, Ogita and Oishi, 2008).

    Adding and subtracting a large power of two leaves a value's leading bits, which are so few that
    they add up without rounding. The remainders are treated likewise.
    """
    parts, rest = [], values.astype(float)
    for _ in range(_SUM_PASSES):
        if not 0 < (size := max(rest.max(), -rest.min())) < 2.0**900:
            break
        large = math.ldexp(4, math.frexp(size)[1] + len(rest).bit_length())
        leading = rest + large
        leading -= large
        parts.append(float(leading.sum()))
        rest -= leading
    return parts + rest[rest != 0].tolist()


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded sum of two floats or arrays, and its exact error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def distil(terms: np.ndarray) -> np.ndarray:
    """Return terms with the same exact sum in each column, of which the first is that sum rounded.

    Sweeping ``two_sum`` over the finite ``terms`` until nothing changes is Priest's distillation.
    Rows of zeros are dropped.

    >>> distil(np.array([[1e30], [1.0], [-1e30]])).tolist()
    [[1.0]]
    """
    terms = np.array(terms, np.float64)
    for _ in range(2 * len(terms)):
        before = terms.copy()
        for row in range(len(terms) - 1, 0, -1):
            terms[row - 1], terms[row] = two_sum(terms[row - 1], terms[row])
        if np.array_equal(before, terms):
            break
    return terms[np.r_[True, terms[1:].any(1)]]


def weighted_sum(values: np.ndarray, weights: np.ndarray) -> float:
    """Return a dot product without BLAS, whose threads would spin afterwards and slow the scans."""
    return float(np.einsum("i,i", values, weights))
