"""Batches of shapes, and the loop that trains either stage of the shape network."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run
from matchless.runtime.types import Array

_CHECKS = 20  # How often in a run the validation shapes are scored.
_GRADIENT_NORM = 1.0  # A nearly flat basis gives rare, huge gradients, which are clipped to this.


def in_unit_ball(points: np.ndarray) -> np.ndarray:
    """Centre each shape of ``(..., n, 3)``, and scale it to radius 1."""
    centred = points - points.mean(-2, keepdims=True)
    radius = np.linalg.norm(centred, axis=-1, keepdims=True).max(-2, keepdims=True)
    return (centred / np.where(radius > 0, radius, 1)).astype(np.float32)


def checked_shapes(shapes: Array, name: str) -> np.ndarray:
    """Return at least two shapes with corresponding vertices, each in the unit ball."""
    shapes = finite_array(shapes, name, 3)
    if min(shapes.shape[:2]) < 2 or shapes.shape[2] != 3:
        raise InputError(
            f"{name} must have shape (shapes, vertices, 3), with at least two shapes and two "
            f"vertices, but its shape is {shapes.shape}."
        )
    return in_unit_ball(shapes.astype(np.float64, copy=False))


@dataclass(frozen=True)
class Batches:
    """Draws ``size`` shapes, keeps the same ``points`` vertices of each, and varies each one."""

    size: int
    points: int
    max_angle: float
    bend: float
    device: torch.device

    def draw(self, shapes: np.ndarray, random: np.random.Generator) -> Tensor:
        count, n, _ = shapes.shape
        chosen = np.resize(random.choice(count, min(count, self.size), replace=False), self.size)
        batch = shapes[np.ix_(chosen, random.choice(n, min(n, self.points), replace=False))]
        # Turning each point by an angle that is linear in its position bends and twists the shape.
        twists = batch @ random.normal(0, self.bend, (self.size, 3, 3))
        bent = Rotation.from_rotvec(twists.reshape(-1, 3), degrees=True).apply(batch.reshape(-1, 3))
        angles = random.uniform(-self.max_angle, self.max_angle, (self.size, 3))
        turns = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        return torch.tensor(in_unit_ball(bent.reshape(batch.shape) @ turns), device=self.device)


def train(
    module: nn.Module,
    loss: Callable[[Tensor], Tensor],
    draw: Callable[[], Tensor],
    validate: Callable[[], float] | None,
    steps: int,
    learning_rate: float,
    seconds: float,
    run: Run,
) -> list[float]:
    """Minimise ``loss`` by Adam, at a rate that falls along a cosine. Return each step's loss.

    The rate reaches zero after ``steps`` steps or ``seconds``, whichever come first. With
    ``validate``, the module ends with the weights that scored lowest.
    """
    optimizer = torch.optim.Adam(module.parameters(), lr=learning_rate, fused=True)
    losses, best, kept = [], math.inf, None
    started, done, checks = time.monotonic(), 0.0, 0
    while steps and seconds > 0 and done < 1:
        optimizer.param_groups[0]["lr"] = learning_rate * (1 + math.cos(math.pi * done)) / 2
        module.train()
        optimizer.zero_grad()
        with torch.enable_grad():
            value = loss(draw())
            value.backward()
        losses.append(value.item())
        if not math.isfinite(losses[-1]):
            raise InputError(
                "training diverged at step {step}; lower the {option}.",
                step=len(losses),
                option=Option("learning_rate"),
            )
        nn.utils.clip_grad_norm_(module.parameters(), _GRADIENT_NORM)
        optimizer.step()
        module.eval()
        before, done = done, max(len(losses) / steps, (time.monotonic() - started) / seconds)
        if validate is not None and done >= (checks + 1) / _CHECKS:
            checks = int(done * _CHECKS)
            with torch.no_grad():
                if (score := validate()) < best:
                    best, kept = score, copy.deepcopy(module.state_dict())
        run.advance((done - before) / (1 - before))
    if kept is not None:
        module.load_state_dict(kept)
    return losses
