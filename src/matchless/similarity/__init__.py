"""A similarity learned from some known pairs: two towers, trained exactly on all pairs.

After Yuan, Li, Quan and Lin, "Efficient Optimization Methods for Extreme Similarity Learning with
Nonlinear Embeddings", KDD 2021.
"""

from matchless.runtime.extras import require

require("torch")

from matchless.similarity.alternating import Alternating  # noqa: E402
from matchless.similarity.descent import GradientDescent, Newton  # noqa: E402
from matchless.similarity.metrics import Evaluation  # noqa: E402
from matchless.similarity.model import TwoTower  # noqa: E402
from matchless.similarity.stochastic import Sampling, SOGram  # noqa: E402
from matchless.similarity.towers import MLP, IdTable, Linear  # noqa: E402

__all__ = [
    "MLP",
    "Alternating",
    "Evaluation",
    "GradientDescent",
    "IdTable",
    "Linear",
    "Newton",
    "SOGram",
    "Sampling",
    "TwoTower",
]
