"""A quick test of a certificate, which passes nothing that ``certificate.Audit`` would refuse.

It has the same tolerances, with each median replaced by a lower bound that needs no sorting.
"""

import numpy as np

from matchless.runtime.kernel import bare_kernel, step
from matchless.runtime.rounding import (
    EXACT_INTEGERS,
    LARGEST_AMPLIFICATION,
    OPTIMAL,
    ROUNDOFF,
    TIER_GAP,
)

# Larger costs and duals are left to ``solve``: sums of floats might overflow, and sums of integers
# might be rounded.
FLOAT_LIMIT = 1e300
INTEGER_LIMIT = float(EXACT_INTEGERS)
_OWN_SHARE = 1 / 2  # The rest of each tolerance is left to the checker's rounding.


@step
def common_offset(lowest: float, highest: float) -> float:
    """Return what can be taken off all costs in this range without rounding, or zero."""
    narrow = 0 <= highest - lowest <= min(abs(lowest), abs(highest)) / 2
    return lowest if narrow else 0.0


@step
def _at_most_median(values: np.ndarray, least: float, most: float) -> float:
    """Return at least a quarter of the median of the values in a range, and at most all of it."""
    count, bound = 0, least
    for value in values:
        if least <= value <= most:
            count, bound = count + 1, max(bound, value)
    while bound > least:
        above, following = 0, least
        for value in values:
            above += (bound <= value) & (value <= most)
            following = max(following, value if value < bound else least)
        if 2 * above > count:
            return bound
        bound = min(bound / 4, following)
    return least


@step
def _finest_scale(costs: np.ndarray, floor: float) -> float:
    """Return at most the median of the smallest tier of ``costs``."""
    least, free = np.inf, False
    for cost in costs:
        least, free = min(least, cost if cost > 0 else np.inf), free | (cost == 0)
    top, reached = 0.0, least
    while top < reached:
        top = reached
        for cost in costs:
            reached = max(reached, cost if cost <= top * TIER_GAP else 0.0)
    scale = _at_most_median(costs, least, top)
    # Where some cost is negative, a pair that costs nothing could cost less.
    return min(scale, -floor) if free and floor < 0 else scale


@bare_kernel
def within_rounding(
    costs: np.ndarray, sizes: np.ndarray, errors: np.ndarray, floor: float, coarsest: float
) -> bool:
    """Return whether rounding explains the error of every pair in use.

    Args:
        costs: The size of each pair's cost, less the common offset.
        sizes: The largest of that, of the pair's two duals and of the price of a pair.
        errors: Each pair's reduced cost, under duals that no pair undercuts.
        floor: The least cost of all, less the common offset.
        coarsest: No cost is judged as larger than this. Zero allows no error at all.
    """
    widest = LARGEST_AMPLIFICATION * min(_finest_scale(costs, floor), coarsest)
    typical, noise = _at_most_median(sizes, 0.0, np.inf), ROUNDOFF if coarsest else 0.0
    for k in range(len(costs)):
        tolerance = _OWN_SHARE * OPTIMAL * min(sizes[k] + typical, widest)
        if not errors[k] + noise * sizes[k] <= tolerance:
            return False
    return True
