"""ResNet-18 (He et al. 2016): the classifier through which a mosaic solver can be trained."""

from torch import Tensor, nn


def resnet18(channels: int, classes: int, width: int = 64, small: bool = True) -> nn.Sequential:
    """Return the network. With ``small``, its stem is one 3 × 3 convolution of stride 1."""
    stem = _convolve(channels, width, 3, 1) if small else _convolve(channels, width, 7, 2)
    layers: list[nn.Module] = [stem, nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)]
    for stage in range(4):
        wider = width * 2 if stage else width
        layers += [_Block(width, wider), _Block(wider, wider)]
        width = wider
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def _convolve(inputs: int, outputs: int, size: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    """Two convolutions and a shortcut. A block that widens also halves the picture."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        same = inputs == outputs
        self.first = _convolve(inputs, outputs, 3, 1 if same else 2)
        self.second = _convolve(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if same else _convolve(inputs, outputs, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()
