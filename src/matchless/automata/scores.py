"""The scores of the PAutomaC and SPiCe competitions."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from matchless.automata.counts.alphabet import Marker, Symbol
from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError

_PLACES = 5  # SPiCe scores the first five symbols of a ranking.


def pautomac_perplexity(log_probabilities: ArrayLike, truth: ArrayLike) -> float:
    """Return 2 to the cross-entropy from ``truth``, with both normalised over the test strings.

    Args:
        log_probabilities: The model's natural logarithm of each test string's probability.
        truth: The true probability of each test string.

    Example:
        >>> round(pautomac_perplexity(np.log([0.01, 0.01]), [0.5, 0.5]), 9)
        2.0
    """
    logs = finite_array(log_probabilities, "log_probabilities", ndim=1)
    truth = finite_array(truth, "truth", ndim=1)
    if len(logs) != len(truth):
        raise InputError(f"there are {len(logs)} sequences but {len(truth)} true probabilities.")
    if (truth < 0).any() or not truth.any():
        raise InputError("the true probabilities must be at least 0, and not all 0.")
    return float(np.exp(special.logsumexp(logs) - truth @ logs / truth.sum()))


def spice_ndcg(
    rankings: Sequence[Sequence[Symbol | Marker]],
    targets: Sequence[tuple[float, Mapping[int, float]]],
) -> float:
    """Return the mean NDCG@5 of ``rankings``. A symbol earns nothing the second time.

    Args:
        rankings: The symbols proposed after each prefix, best first.
        targets: For each prefix, the best possible gain and each next symbol's probability.
            The end is −1.

    Example:
        >>> spice_ndcg([[4, 7, Marker.END]], [(1.0, {-1: 1.0})])
        0.5
    """
    if len(rankings) != len(targets) or not len(targets):
        raise InputError(f"there are {len(rankings)} prefixes but {len(targets)} targets.")
    total = 0.0
    for ranking, (best, shares) in zip(rankings, targets, strict=True):
        left: dict[Symbol | Marker, float] = dict(shares.items())
        for place, symbol in enumerate(ranking[:_PLACES]):
            total += (
                left.pop(-1 if symbol is Marker.END else symbol, 0) / math.log2(place + 2) / best
            )
    return total / len(targets)
