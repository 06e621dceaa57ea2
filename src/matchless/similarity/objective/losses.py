"""The losses on observed pairs, with their first two derivatives in the score."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Elementwise = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Loss:
    """Three functions of ``(labels, scores)``, and the label that unobserved pairs get."""

    value: Elementwise
    slope: Elementwise
    curvature: Elementwise
    imputed: float


SQUARED = Loss(
    value=lambda y, score: (score - y).square_().mul_(0.5),
    slope=lambda y, score: score - y,
    curvature=lambda y, score: torch.ones_like(score),
    imputed=0.0,
)
LOGISTIC = Loss(
    value=lambda y, score: torch.nn.functional.logsigmoid(y * score).neg_(),
    slope=lambda y, score: (y * score).neg_().sigmoid_().mul_(y).neg_(),
    curvature=lambda y, score: score.sigmoid().mul_(score.neg().sigmoid_()),
    imputed=-1.0,
)
LOSSES = {"squared": SQUARED, "logistic": LOGISTIC}
