"""Permutations as two thin factors, after Dröge et al., "Kissing to Find a Match" (2023)."""

from matchless.runtime.extras import require

require("torch")

from matchless.permutation.low_rank import LowRankPermutation  # noqa: E402
from matchless.permutation.ranks import rank_for  # noqa: E402
from matchless.permutation.relaxed import (  # noqa: E402
    Relaxation,
    relaxed_assignment,
    relaxed_quadratic_assignment,
)
from matchless.permutation.sampled import SampledPermutation  # noqa: E402

__all__ = [
    "LowRankPermutation",
    "Relaxation",
    "SampledPermutation",
    "rank_for",
    "relaxed_assignment",
    "relaxed_quadratic_assignment",
]
