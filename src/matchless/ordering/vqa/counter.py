"""Counting attended objects despite overlapping boxes (Zhang, Hare and Prügel-Bennett 2018)."""

import torch
from torch import Tensor, nn

from matchless.tensors.precision import widen, without_autocast

_PIECES = 16  # Of each piecewise-linear map, as published.


class Counter(nn.Module):
    """Turn boxes and attention logits into a soft one-hot count from 0 to ``objects``.

    Args:
        objects: The highest count. Only this many of the most attended boxes are looked at.

    Example:
        >>> boxes = torch.tensor([[[0.0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]]])  # one is a copy
        >>> Counter()(boxes, torch.full((1, 3), 20.0)).argmax()
        tensor(2)
    """

    def __init__(self, objects: int = 10) -> None:
        super().__init__()
        self.objects = objects
        # Eight monotone piecewise-linear maps of [0, 1], each starting as the identity.
        self.increments = nn.Parameter(torch.ones(8, _PIECES))

    def forward(self, boxes: Tensor, logits: Tensor) -> Tensor:
        """Return the soft count, shape ``(batch, objects + 1)``.

        Args:
            boxes: The corners of the boxes, shape ``(batch, n, 4)``.
            logits: The attention on each box, shape ``(batch, n)``, with ``-inf`` at padding.
        """
        lacking = max(0, self.objects - logits.shape[1])
        logits = nn.functional.pad(widen(logits), (0, lacking), value=-torch.inf)
        boxes = nn.functional.pad(boxes.to(logits.dtype), (0, 0, 0, lacking))
        logits, kept = logits.topk(self.objects)
        boxes = boxes.take_along_dim(kept[..., None], 1).masked_fill(
            logits.isneginf()[..., None], 0
        )
        with without_autocast(logits):
            return self._count(logits.sigmoid(), 1 - _overlaps(boxes))

    def _count(self, attention: Tensor, distance: Tensor) -> Tensor:
        increments = self.increments.to(attention.dtype).abs()
        increments = increments / increments.sum(1, keepdim=True)
        levels = increments.cumsum(1) - increments

        def f(which: int, x: Tensor) -> Tensor:
            place = x.flatten() * _PIECES
            piece = place.detach().long().clamp(0, _PIECES - 1)
            level, slope = levels[which].gather(0, piece), increments[which].gather(0, piece)
            return (level + (place - piece) * slope).view(x.shape)

        def alike(x: Tensor) -> Tensor:
            return f(2, 1 - (x[..., :, None] - x[..., None, :]).abs())

        relevance = attention[:, :, None] * attention[:, None]
        # Boxes with the same attention and the same edges to all others are copies of one object.
        edges = f(3, relevance) * f(4, distance)
        copies = (alike(attention) * alike(edges).prod(1)).sum(2)
        between = f(0, relevance) * f(1, distance) / (copies[:, :, None] * copies[:, None])
        loops = f(0, attention.square()) / copies
        count = (between.sum((1, 2)) + loops.sum(1) + 1e-20).sqrt().clamp(max=self.objects)

        counts = torch.arange(self.objects + 1, device=count.device)
        one_hot = (1 - (count[:, None] - counts).abs()).relu()
        sureness = (f(5, attention) - 0.5).abs().mean(1) + (f(6, distance) - 0.5).abs().mean((1, 2))
        return one_hot * f(7, sureness)[:, None]


def _overlaps(boxes: Tensor) -> Tensor:
    """Return the intersection over union of every two boxes."""
    low, high = boxes[..., :2], boxes[..., 2:]
    shared = high[:, :, None].minimum(high[:, None]) - low[:, :, None].maximum(low[:, None])
    inside, areas = shared.relu().prod(3), (high - low).relu().prod(2)
    return inside / (areas[:, :, None] + areas[:, None] - inside + 1e-12)
