"""The paper's alignment experiment: learning a linear map from known matches."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from matchless.permutation import LowRankPermutation
from matchless.permutation.tensors import as_permutation
from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run
from matchless.runtime.types import Array, Device
from matchless.shapes.clouds import cloud

_FINAL_SCALE = 1000.0  # The paper's.


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A map under which ``target @ matrix`` points the way of its matches in the source.

    Attributes:
        matrix: Shape ``(d, d)``. Its overall size is arbitrary.
        error: The paper's measure: the Frobenius distance between matched unit rows, over ``n``.
        recovered: The share of source points whose nearest mapped point is their match.
    """

    matrix: np.ndarray
    error: float
    recovered: float


def learn_linear_map(
    source: Array,
    target: Array,
    matches: Array,
    *,
    form: Literal["relu", "softmax", "stochastic"] = "relu",
    k: int = 1,
    max_steps: int = 20_000,
    learning_rate: float = 0.01,
    seed: int = 0,
    device: Device = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> LinearMap:
    """Train a matrix so that the factors ``source`` and ``target @ matrix`` give ``matches``.

    Adam maximises the likelihood of the matches. Meanwhile the ReLU's threshold rises from -0.5 to
    0.5, or the softmax's scale from 0 to 1,000. For a rigid motion, ``procrustes`` is exact.

    Args:
        source: Points about the origin, shape ``(n, d)``. Only their directions count.
        target: Likewise.
        matches: The row of ``target`` for each row of ``source``.
        form: Of the permutation. A step of the softmax takes O(n²) time, and of the others O(n).
        k: How many wrong columns each row sees in the stochastic form.
        max_steps: Of Adam.
        learning_rate: Of Adam.
        seed: Of the first matrix and the samples.
        device: ``"cpu"`` or ``"cuda"``.
        threads: The most threads to use.
        progress: Whether long work shows a bar. By default it does in a terminal.
    """
    if form not in ("relu", "softmax", "stochastic"):
        raise InputError(
            "{option} must be 'relu', 'softmax' or 'stochastic', but is {form!r}.",
            option=Option("form"),
            form=form,
        )
    device = choose_device(device, source, target)
    x, y = (
        torch.tensor(cloud(points, name), dtype=torch.float32, device=device)
        for name, points in (("source", source), ("target", target))
    )
    matches = as_permutation(matches, "matches", device)
    if x.shape != y.shape or matches.shape != x.shape[:1]:
        shapes = ", ".join(str(tuple(part.shape)) for part in (x, y, matches))
        raise InputError(f"source, target and matches must agree, but their shapes are {shapes}.")
    n, d = x.shape
    first = np.random.default_rng(whole_number(seed, "seed")).uniform(-1, 1, (d, d)) / d**0.5
    matrix = torch.tensor(first, dtype=torch.float32, device=device, requires_grad=True)
    rate = real_number(learning_rate, "learning_rate", least=0)
    optimizer = torch.optim.Adam([matrix], lr=rate, fused=True)

    p = LowRankPermutation.from_factors(
        x, y, form="relu" if form == "relu" else "softmax", seed=seed
    )
    start, stop = (-0.5, 0.5) if form == "relu" else (0.0, _FINAL_SCALE)
    with Run(threads, device, progress=progress) as run, run.limit_libraries(), torch.enable_grad():
        run.stage("Learning the map", 1)
        for step in p.anneal(start, stop, whole_number(max_steps, "max_steps")):
            p.w = y @ matrix
            if form == "stochastic":
                likelihood = p.sample(matches, k).log_likelihood()
            else:
                likelihood = p.log_likelihood(matches)
            optimizer.zero_grad()
            (-likelihood.mean()).backward()
            optimizer.step()
            run.advance(1 / (max_steps - step))
    p.w = y @ matrix.detach()
    v, w = p.factors()
    recovered = float((p.argmax() == matches).double().mean())
    return LinearMap(matrix.detach().cpu().numpy(), float((v - w[matches]).norm()) / n, recovered)
