"""Layers that learn in which order to read a set.

The method is from Zhang, Hare and Prügel-Bennett, "Learning Representations of Sets through
Optimized Permutations" (ICLR 2019).
"""

from matchless.runtime.extras import require

require("torch")

from matchless.ordering.comparator import Comparator  # noqa: E402
from matchless.ordering.cost import cost_gradient, ordering_cost  # noqa: E402
from matchless.ordering.encoder import SetEncoder  # noqa: E402
from matchless.ordering.large import LowRankOrdering, ScoreOrdering  # noqa: E402
from matchless.ordering.layer import LinearAssignment, PermutationOptimization, Trace  # noqa: E402
from matchless.ordering.sinkhorn_knopp import sinkhorn  # noqa: E402

__all__ = [
    "Comparator",
    "LinearAssignment",
    "LowRankOrdering",
    "PermutationOptimization",
    "ScoreOrdering",
    "SetEncoder",
    "Trace",
    "cost_gradient",
    "ordering_cost",
    "sinkhorn",
]
