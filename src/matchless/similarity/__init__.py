"""A similarity learned from some known pairs: two towers, trained exactly on all pairs.

After Yuan, Li, Quan and Lin, "Efficient Optimization Methods for Extreme Similarity Learning with
Nonlinear Embeddings", KDD 2021.
"""

from matchless.runtime.extras import require

require("torch")

from matchless.similarity.data.feedback import Feedback  # noqa: E402
from matchless.similarity.model import TwoTower  # noqa: E402
from matchless.similarity.optimizers.alternating import Alternating  # noqa: E402
from matchless.similarity.optimizers.descent import GradientDescent, Newton  # noqa: E402
from matchless.similarity.optimizers.stochastic import Sampling, SOGram  # noqa: E402
from matchless.similarity.towers.layers import MLP, IdTable, Linear  # noqa: E402
from matchless.similarity.training.history import Check, LearningCurve, Settings  # noqa: E402
from matchless.similarity.training.metrics import Evaluation  # noqa: E402

__all__ = [
    "MLP",
    "Alternating",
    "Check",
    "Evaluation",
    "Feedback",
    "GradientDescent",
    "IdTable",
    "LearningCurve",
    "Linear",
    "Newton",
    "SOGram",
    "Sampling",
    "Settings",
    "TwoTower",
]
