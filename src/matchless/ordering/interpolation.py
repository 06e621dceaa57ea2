"""Chebyshev interpolation of the rows of a soft permutation, as functions of their scores."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from matchless.tensors.precision import like

# The scores are cut into panels, across which the differences within a row of logits change by at
# most _PANEL_TILT. With _PANEL_NODES nodes in each, the layer's output is then right to 1e-4.
_PANEL_NODES, _PANEL_TILT = 16, 20.0


def gather_at_nodes(scores: Tensor, loads: Tensor, slope_range: float) -> tuple[Tensor, Tensor]:
    """Replace ``scores`` and their ``loads`` by fewer, which ``spread`` cannot tell from them.

    A row is softmax(score · slopes + offsets). Whatever the offsets, it is analytic in the score
    within π / ``slope_range`` of the real line, so Chebyshev interpolation on panels of a width
    proportional to that has an error that does not depend on the slopes. Each load is shared among
    its panel's nodes by the interpolation weights. Panels without a score get no nodes.
    """
    if not 0 < slope_range < math.inf:  # Every row is the same, if only in being NaN.
        return scores[:1], loads.sum(0, keepdim=True)
    lowest, scale = scores.detach().min(), slope_range / _PANEL_TILT
    places = (scores - lowest) * scale
    panels, panel_of = places.detach().floor().unique(return_inverse=True)
    if len(panels) * _PANEL_NODES >= len(scores):
        return scores, loads

    degrees = torch.arange(_PANEL_NODES, dtype=torch.float64, device="cpu")
    angles = (degrees + 0.5) * (math.pi / _PANEL_NODES)
    to_nodes = (degrees[:, None] * angles).cos() * (2 / _PANEL_NODES)
    to_nodes[0] /= 2
    nodes = lowest + (panels[:, None] + (1 + like(angles.cos(), scores)) / 2) / scale

    by_panel, sizes = panel_of.argsort(), panel_of.bincount().tolist()
    basis = _Chebyshev.apply(2 * (places - panels[panel_of])[by_panel] - 1)
    parts = zip(basis.split(sizes, 1), loads[by_panel].split(sizes), strict=True)
    moments = torch.stack([polynomials @ part for polynomials, part in parts])
    return nodes.flatten(), (like(to_nodes, scores).T @ moments).flatten(0, 1)


def _recur(t: Tensor, second: Tensor, count: int) -> Tensor:
    """Run Chebyshev's recurrence at ``t``, from the terms 1 and ``second``."""
    terms = t.new_ones(count, len(t))
    terms[1] = second
    for degree in range(2, count):
        torch.addcmul(-terms[degree - 2], t, terms[degree - 1], value=2, out=terms[degree])
    return terms


class _Chebyshev(torch.autograd.Function):
    """The polynomials T[k] at each point, whose derivatives are k · U[k − 1]."""

    @staticmethod
    def forward(ctx: Any, t: Tensor) -> Tensor:
        ctx.save_for_backward(t)
        return _recur(t, t, _PANEL_NODES)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (t,) = ctx.saved_tensors
        degrees = torch.arange(1, _PANEL_NODES, device=t.device)[:, None]
        return _recur(t, 2 * t, _PANEL_NODES - 1).mul_(degrees).mul_(grad[1:]).sum(0)
