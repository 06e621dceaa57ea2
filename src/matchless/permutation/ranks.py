"""How many dimensions ``n`` unit vectors need if no two may have a cosine above a threshold."""

import bisect
import itertools
import math

from scipy.special import betainc

from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError, Option

# For ranks 1 to 24, the paper's lower bounds on the kissing number: the threshold is 1/2.
KISSING_NUMBERS = (
    *(2, 6, 12, 24, 40, 72, 126, 240, 306, 500, 582, 840, 1154, 1606, 2564, 4320),
    *(5346, 7398, 10668, 17400, 27720, 49896, 93150, 196560),
)
REED_MULLER_RANK, REED_MULLER_SIZE = 64, 2**22
ROUNDING = 1e-15  # Of a cosine in float64.


def checked_threshold(threshold: float) -> float:
    """Return ``threshold`` as a float, if some cosine can lie above it."""
    threshold = real_number(threshold, "threshold", least=-1)
    if threshold >= 1:
        raise InputError(
            "{option} is a cosine and must be below 1, but is {value}.",
            option=Option("threshold"),
            value=threshold,
        )
    return threshold


def rank_for(n: int, threshold: float = 0.5) -> int:
    """Return the least rank known to hold every permutation of ``n`` things at a threshold.

    Args:
        n: The number of rows.
        threshold: The cosine below which the ReLU form is zero. A higher one needs less rank.

    Example:
        >>> [rank_for(n) for n in (10, 100, 1_000, 10_000)]
        [3, 7, 13, 19]
        >>> rank_for(100, threshold=0.999)
        2
    """
    n, threshold = whole_number(n, "n", least=1), checked_threshold(threshold)
    if n <= 2:
        return 1
    if threshold < -1 / (n - 1):
        raise InputError(
            "no rank holds {n:,} rows at {option}; it must be at least {least:.3g}. "
            "To pass through lower ones in training, use anneal().",
            n=n,
            option=Option("threshold", threshold),
            least=-1 / (n - 1),
        )
    if threshold + ROUNDING >= math.cos(2 * math.pi / n):
        return 2
    if threshold < 0:
        return n - 1  # A simplex.
    known = math.ceil(n / 2)  # The axes, both ways.
    if threshold >= 0.5 and n <= KISSING_NUMBERS[-1]:
        known = bisect.bisect_left(KISSING_NUMBERS, n) + 1
    elif threshold >= 0.5 and n <= REED_MULLER_SIZE:
        known = REED_MULLER_RANK
    # While the caps around the vectors placed so far leave a gap, one more fits.
    return next(
        rank
        for rank in itertools.count(2)
        if rank >= known or (n - 1) * _cap(rank, math.acos(threshold)) < 1
    )


def check_rank(n: int, rank: int, threshold: float) -> None:
    """Refuse a rank in which ``n`` rows cannot keep below the threshold.

    Up to a threshold of 1/2 the kissing table decides; elsewhere, only a proof does.
    """
    if rank >= (enough := rank_for(n, threshold)):
        return
    crowded = rank == 1 or n * _cap(rank, math.acos(threshold) / 2) > 1
    tabled = threshold <= 0.5 and rank <= len(KISSING_NUMBERS) and n > KISSING_NUMBERS[rank - 1]
    if crowded or tabled or threshold <= 0:
        raise InputError(
            "{option} {rank} is too small for {n:,} rows at {threshold}: "
            "use {option} {enough}, or a higher threshold.",
            option=Option("rank"),
            rank=rank,
            n=n,
            threshold=Option("threshold", threshold),
            enough=enough,
        )


def _cap(rank: int, angle: float) -> float:
    """Return the share of the unit sphere that lies within an acute ``angle`` of one point."""
    return betainc((rank - 1) / 2, 0.5, math.sin(angle) ** 2) / 2
