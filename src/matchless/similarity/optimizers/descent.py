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
        first_check: How many steps it takes before the model is worth looking at.
        patience: How many looks without a better score end a run.
    """

    first_check: ClassVar[int]
    patience: ClassVar[int]

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        """Yield each iterate after ``start``. It ends only if no step lowers the objective."""


@dataclass(frozen=True)
class Newton:
    """Gauss-Newton steps, found by conjugate gradients and shortened by a line search.

    Attributes:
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
        point, step = objective.at(start.theta), start.step
        del start
        while found := self._step(point, step):
            point, step = found[0], step + 1
            yield Iterate(point.theta, step, point=point)

    def _step(self, point: Point, step: int) -> tuple[Point, float] | None:
        # Curvature at a random start says little about where the step will land. So the first
        # steps are rough, and hardly trust the factors' small eigenvalues.
        usual = (1 if step < 3 else 3) if self.precondition else 30
        inner = point.objective.placement.inner
        gradient = point.gradient()
        direction = conjugate_gradients(
            point.gauss_newton,
            gradient,
            Kronecker(point, floor=0.15**step) if self.precondition else torch.clone,
            inner,
            self.cg_steps or usual,
            self.cg_tolerance,
            point.curvature,
        )
        return line_search(point, direction, inner(gradient, direction), 1.0)


@dataclass(frozen=True)
class GradientDescent:
    """Steps along the gradient, with a line search.

    Attributes:
        scaled: Divide each coordinate by the root of its summed squared gradients (AdaGrad).
    """

    scaled: bool = True
    first_check: ClassVar[int] = 64
    patience: ClassVar[int] = 2

    def steps(self, objective: Objective, start: Iterate, seed: int) -> Iterator[Iterate]:
        point, step, memory = objective.at(start.theta), start.step, start.memory
        while True:
            gradient = direction = point.gradient()
            if self.scaled:
                direction, memory = scale_diagonally(gradient, memory)
            length = float(memory.get("length", 1.0)) * (2 if step % 5 == 4 else 1)
            slope = objective.placement.inner(gradient, direction)
            if not (found := line_search(point, direction, slope, length)):
                return
            point, step = found[0], step + 1
            memory = memory | {"length": torch.tensor(found[1])}
            yield Iterate(point.theta, step, memory, point)


def scale_diagonally(gradient: Tensor, memory: Blocks) -> tuple[Tensor, Blocks]:
    """Return AdaGrad's direction, and ``memory`` with the gradient's squares added."""
    squares = memory["squares"].addcmul(gradient, gradient) if "squares" in memory else gradient**2
    return (squares + 1e-8).rsqrt_().mul_(gradient), memory | {"squares": squares}


def line_search(
    point: Point, direction: Tensor, slope: float, length: float
) -> tuple[Point, float] | None:
    """Halve ``length`` until a step against ``direction`` lowers the objective enough (Armijo)."""
    # Past this, a decrease cannot be told from the rounding of the objective.
    unseen = torch.finfo(direction.dtype).eps * abs(point.value)
    while math.isfinite(slope) and length * slope > unseen:
        trial = point.objective.at(torch.add(point.theta, direction, alpha=-length))
        if trial.value <= point.value - 1e-4 * length * slope:
            return trial, length
        length /= 2
    return None
