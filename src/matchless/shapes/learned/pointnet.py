"""The PointNet that gives each point of a cloud a vector (Qi et al., 2017)."""

import itertools

import torch
from torch import Tensor, nn


def _layers(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        # Batch normalisation would cancel a bias.
        layers += [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(True)]
    return nn.Sequential(*layers)


class PointNet(nn.Module):
    """Maps ``(batch, n, 3)`` to ``(batch, n, outputs)``, from each point and the whole cloud.

    Args:
        outputs: The length of each vector.
        width: The first layer's. All others are multiples of it; the paper's is 64.
        depth: The number of layers of ``4 * width`` in the head.
    """

    trained_points: Tensor

    def __init__(self, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.register_buffer("trained_points", torch.tensor(0))
        self.local = _layers(3, *[width] * 3, *[2 * width] * 3, 16 * width)
        self.summary = _layers(16 * width, 4 * width, 4 * width)
        # One layer on the joined features, in two parts: the summary is not copied to each point.
        self.from_local = nn.Linear(16 * width, 8 * width, bias=False)
        self.from_summary = nn.Linear(4 * width, 8 * width, bias=False)
        self.head = nn.Sequential(
            nn.BatchNorm1d(8 * width),
            nn.ReLU(True),
            *_layers(8 * width, *[4 * width] * depth),
            nn.Dropout(0.3 * min(width / 64, 1) ** 2),  # A narrow network has no units to spare.
            nn.Linear(4 * width, outputs),
        )

    def forward(self, points: Tensor, bfloat16: bool = False) -> Tensor:
        """Return each point's vector. With ``bfloat16``, the hidden layers compute in that type."""
        batch, n, _ = points.shape
        with torch.autocast(points.device.type, torch.bfloat16, enabled=bfloat16):
            local = self.local(points.flatten(0, 1)).view(batch, n, -1)
            summary = self.summary(self._pool(local))
            joined = self.from_local(local) + self.from_summary(summary)[:, None]
            hidden = self.head[:-1](joined.flatten(0, 1))
        # Eight bits would not tell neighbouring points apart, so the last layer keeps them all.
        return self.head[-1](hidden.to(points.dtype)).view(batch, n, -1)

    def _pool(self, features: Tensor) -> Tensor:
        """Return each feature's maximum over as many points as a training cloud had.

        A maximum grows with the number of points, which would mislead the layers after it. So a
        larger cloud gives the expected maximum of a random subset.
        """
        n = features.shape[1]
        if self.training:
            self.trained_points.fill_(n)
        if self.training or not 0 < (k := int(self.trained_points)) < n:
            return features.max(1).values
        # The chance that a subset misses all of the 1, 2, ... greatest values. It soon vanishes.
        ranks = torch.arange(min(n - k + 1, 20 * n // k), device=features.device)
        missed = (1 - k / (n - ranks).double()).cumprod(0)
        chances = -missed.diff(prepend=missed.new_ones(1))
        return chances.to(features.dtype) @ features.topk(len(ranks), 1).values
