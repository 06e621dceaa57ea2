"""Optimisers on the exact objective: Gauss-Newton, and gradient descent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from matchless.runtime.checks import real_number, whole_number
from matchless.similarity.linear_systems import conjugate_gradients
from matchless.similarity.objective.all_pairs import Objective, Point
from matchless.similarity.optimizers.preconditioner import Kronecker
from matchless.similarity.towers.base import Blocks

# Curvature at a random start says little about where a step will land. So the first Newton steps
# take one step of conjugate gradients, and raise the preconditioner's small eigenvalues by a share
# of its largest, which shrinks by this factor with each step.
_ROUGH_STEPS, _FLOOR_DECAY = 3, 0.15
# More preconditioned steps than this bought no speed in the ``mlp`` benchmark.
_PRECONDITIONED_CG_STEPS, _PLAIN_CG_STEPS = 3, 30
# Gradient descent tries twice its last step length this often, so that the length can recover.
_STEPS_PER_DOUBLING = 5
_ADAGRAD_EPSILON = 1e-8  # It keeps a coordinate with no gradient from dividing by zero.
_ARMIJO_SHARE = 1e-4  # The textbook share of the predicted decrease that a step must achieve.


@dataclass(frozen=True)
class Iterate:
    """All that an optimiser needs to go on. Its tensors are never changed.

    Attributes:
        theta: The parameters.
        step: How many steps led here.
        memory: Whatever else the optimiser carries from step to step.
        point: The objective at ``theta``, where the optimiser has it anyway.
    """

    theta: Tensor
    step: int = 0
    memory: Blocks = field(default_factory=dict)
    point: Point | None = None


class Optimizer(Protocol):
    """A way to lower the objective.

    Attributes:
        first_check: How many steps it takes before the model is worth validating.
        patience: How many checks without a better score end a run.
    """

    first_check: ClassVar[int]
    patience: ClassVar[int]

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        """Yield each iterate after ``start``. It ends only if no step lowers the objective."""


@dataclass(frozen=True)
class Newton:
    """Gauss-Newton steps, found by conjugate gradients and shortened by a line search.

    Args:
        precondition: Use the Kronecker preconditioner. Without it, this is the paper's method.
        cg_steps: The most conjugate gradient steps: by default up to 3 with it, and 30 without.
        cg_tolerance: Stop them once the residual has shrunk by this factor.
    """

    precondition: bool = True
    cg_steps: int | None = None
    cg_tolerance: float = 0.1
    first_check: ClassVar[int] = 6
    patience: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.cg_steps is not None:
            whole_number(self.cg_steps, "cg_steps", least=1)
        real_number(self.cg_tolerance, "cg_tolerance", least=0)

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        """Yield each iterate after ``start``. ``TwoTower.fit`` calls this.

        Args:
            objective: What to lower.
            start: The iterate to go on from.
            seed: The seed of the random choices, if the method makes any.
        """
        point, step = objective.at(start.theta), start.step
        del start
        while found := self._step(point, step):
            point, step = found[0], step + 1
            yield Iterate(point.theta, step, point=point)

    def _step(self, point: Point, step: int) -> tuple[Point, float] | None:
        usual = _PLAIN_CG_STEPS
        if self.precondition:
            usual = 1 if step < _ROUGH_STEPS else _PRECONDITIONED_CG_STEPS
        inner = point.objective.placement.inner
        gradient = point.gradient()
        direction = conjugate_gradients(
            point.gauss_newton,
            gradient,
            Kronecker(point, floor=_FLOOR_DECAY**step) if self.precondition else torch.clone,
            inner,
            self.cg_steps or usual,
            self.cg_tolerance,
            point.curvature,
        )
        return line_search(point, direction, inner(gradient, direction), 1.0)


@dataclass(frozen=True)
class GradientDescent:
    """Steps along the gradient, with a line search.

    Args:
        scaled: Divide each coordinate by the root of its summed squared gradients (AdaGrad).
    """

    scaled: bool = True
    first_check: ClassVar[int] = 64
    patience: ClassVar[int] = 2

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        """Yield each iterate after ``start``. ``TwoTower.fit`` calls this.

        Args:
            objective: What to lower.
            start: The iterate to go on from.
            seed: The seed of the random choices, if the method makes any.
        """
        point, step, memory = objective.at(start.theta), start.step, start.memory
        while True:
            gradient = direction = point.gradient()
            if self.scaled:
                direction, memory = scale_diagonally(gradient, memory)
            length = float(memory.get("length", 1.0)) * (
                1 if (step + 1) % _STEPS_PER_DOUBLING else 2
            )
            slope = objective.placement.inner(gradient, direction)
            if not (found := line_search(point, direction, slope, length)):
                return
            point, step = found[0], step + 1
            memory = memory | {"length": torch.tensor(found[1])}
            yield Iterate(point.theta, step, memory, point)


def scale_diagonally(gradient: Tensor, memory: Blocks) -> tuple[Tensor, Blocks]:
    """Return AdaGrad's direction, and ``memory`` with the gradient's squares added."""
    squares = memory["squares"].addcmul(gradient, gradient) if "squares" in memory else gradient**2
    return (squares + _ADAGRAD_EPSILON).rsqrt_().mul_(gradient), memory | {"squares": squares}


def line_search(
    point: Point, direction: Tensor, slope: float, length: float
) -> tuple[Point, float] | None:
    """Halve ``length`` until a step against ``direction`` lowers the objective enough (Armijo)."""
    # Past this, a decrease cannot be told from the rounding of the objective.
    rounding = torch.finfo(direction.dtype).eps * abs(point.value)
    while math.isfinite(slope) and length * slope > rounding:
        trial = point.objective.at(torch.add(point.theta, direction, alpha=-length))
        if trial.value <= point.value - _ARMIJO_SHARE * length * slope:
            return trial, length
        length /= 2
    return None
