"""What the dense layer and its forms for large sets share."""

import torch
from torch import Tensor, nn

from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError, InputTypeError
from matchless.tensors.precision import like, widen, without_autocast


class WideLinear(nn.Linear):
    """A Xavier-initialised linear layer that computes where its input is, in float32 or better."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = widen(x)
        bias = None if self.bias is None else like(self.bias, x)
        with without_autocast(x):
            return nn.functional.linear(x, like(self.weight, x), bias)


class Ordering(nn.Module):
    """A layer that puts sets in order, with ``forward(x, mask, values)`` and ``order(x, mask)``.

    Attributes:
        step_size: The paper's η, learned; its absolute value is used. Leave it out of weight decay.
        shape: The lattice of positions, or ``None`` for a sequence of any length.
    """

    shape: tuple[int, ...] | None = None

    def __init__(self, features: int, steps: int, step_size: float, rounds: int) -> None:
        super().__init__()
        self.features = whole_number(features, "features", least=1)
        self.steps = whole_number(steps, "steps")
        self.rounds = whole_number(rounds, "rounds", least=1)
        self._first_step_size = real_number(step_size, "step_size", least=0)
        if steps:  # An unused parameter would stall DistributedDataParallel.
            self.step_size = nn.Parameter(torch.tensor(self._first_step_size))

    def reset_parameters(self) -> None:
        """Return the step size to its first value. Submodules reset their own weights."""
        if self.steps:
            nn.init.constant_(self.step_size, self._first_step_size)

    def extra_repr(self) -> str:
        """Return the settings that ``print`` shows."""
        return f"features={self.features}, steps={self.steps}, shape={self.shape}"

    def _check(self, x: Tensor, mask: Tensor | None, values: Tensor | None = None) -> None:
        if not isinstance(x, Tensor) or not x.is_floating_point():
            found = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise InputTypeError(f"x must be a floating-point tensor, but is {found}.")
        if x.ndim != 3 or x.shape[2] != self.features:
            raise InputError(
                f"x must have shape (batch, n, {self.features}), but has {tuple(x.shape)}."
            )
        sets = tuple(x.shape[:2])
        if mask is not None and mask.dtype != torch.bool:
            raise InputTypeError(
                f"mask must be boolean, True at real elements, but is {mask.dtype}."
            )
        if mask is not None and mask.shape != sets:
            raise InputError(f"mask must have shape {sets}, but has {tuple(mask.shape)}.")
        if values is not None and not values.is_floating_point():
            raise InputTypeError(f"values must be floating-point, but are {values.dtype}.")
        if values is not None and values.shape[:2] != sets:
            raise InputError(f"values' shape must begin {sets}, but is {tuple(values.shape)}.")


def check_finite(scores: Tensor) -> None:
    """Refuse to give a hard order from ``scores`` that hold NaN or infinity."""
    if not scores.isfinite().all():
        raise InputError("cannot order these sets: x or the layer's weights hold NaN or infinity.")


def as_rows(values: Tensor) -> Tensor:
    """View ``(batch, n, ...)`` as ``(batch, n, width)``."""
    return values[..., None].flatten(2)
