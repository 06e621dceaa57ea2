"""The paper's solvers for linear and quadratic assignment: gradient descent on the factors.

They show what the representation can do. ``matchless.assign`` and ``quadratic_assignment`` are
faster and give better answers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from matchless.assignment.api import assign, match
from matchless.permutation.low_rank import LowRankPermutation, sum_penalty
from matchless.runtime.checks import finite_array, real_number, whole_number
from matchless.runtime.devices import choose_device
from matchless.runtime.progress import Progress
from matchless.tensors.sparse import pair_products

_SCALE = 40.0


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A true permutation, rounded from a relaxed solution.

    Attributes:
        permutation: The column of each row.
        total: Its cost.
        optimum: The least possible cost, or ``None`` where that is unknown.
        conflicts: How many rows would have lost their column to another, had each row simply
            taken its largest entry, as in the paper.
    """

    permutation: np.ndarray
    total: float
    optimum: float | None
    conflicts: int

    @property
    def gap(self) -> float | None:
        """``(total - optimum) / |optimum|``, or ``None`` where the optimum is unknown."""
        if self.optimum is None:
            return None
        excess = max(self.total - self.optimum, 0)
        return excess / abs(self.optimum) if self.optimum else math.inf if excess else 0.0


def relaxed_assignment(
    cost: Any,
    *,
    absent: Literal["zero", "forbidden"] | None = None,
    rank: int | None = None,
    max_steps: int = 2000,
    learning_rate: float = 0.01,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> Relaxation:
    """Minimise ``⟨cost, P⟩`` plus the column penalty over low-rank ``P``, and round the result.

    Args:
        cost: A square matrix, dense or SciPy sparse. A sparse one takes memory that grows with
            its stored entries.
        absent: Required for a sparse matrix: whether the entries that it lacks cost
            ``"zero"``, as in the paper, or are ``"forbidden"``.
        rank: Of the factors: by default 30 for a dense matrix and 20 for a sparse one.
        max_steps: Of Adam. The paper takes 50,000 (dense) or 10,000 (sparse) at a rate of 0.001.
        learning_rate: Of Adam.
        seed: Of the factors and the samples.
        device: ``"cpu"`` or ``"cuda"``.
        progress: ``None`` shows a bar only in a terminal.
    """
    device = choose_device(device, cost)
    descent = _Descent(max_steps, learning_rate, seed, device, progress)
    if sparse.issparse(cost):
        if absent not in ("zero", "forbidden"):
            raise ValueError(
                "say what the entries absent from a sparse cost mean: "
                f"absent must be 'zero' or 'forbidden', but is {absent!r}."
            )
        return _sparse_assignment(cost, absent == "zero", 20 if rank is None else rank, descent)
    cost = _square(cost, "cost")
    p, scaled = descent.start(len(cost), 30 if rank is None else rank), _scaled(cost, device)

    def loss(_: float) -> Tensor:
        plan = p.to_dense()
        return (scaled * plan).sum() + 30 * sum_penalty(plan.sum(0))

    descent.run(p, loss)
    order = p.to_indices(progress=False).cpu().numpy()
    total = sum(cost[np.arange(len(cost)), order].tolist())
    return Relaxation(order, total, assign(cost, progress=False).total, _conflicts(p))


def relaxed_quadratic_assignment(
    flow: Any,
    distance: Any,
    *,
    optimum: float | None = None,
    rank: int | None = None,
    max_steps: int = 30_000,
    learning_rate: float = 0.001,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> Relaxation:
    """Minimise ``⟨flow, P distance Pᵀ⟩`` along a path from a convex to a concave relaxation.

    ``optimum`` is the best known total, to report the gap against. The default ``rank`` is
    ``n - 1``. The other arguments are those of ``relaxed_assignment``, with the paper's values.
    """
    device = choose_device(device, flow, distance)
    descent = _Descent(max_steps, learning_rate, seed, device, progress)
    flow, distance = _square(flow, "flow"), _square(distance, "distance")
    if flow.shape != distance.shape:
        raise ValueError(f"flow has shape {flow.shape}, but distance has shape {distance.shape}.")
    optimum = None if optimum is None else real_number(optimum, "optimum")
    p = descent.start(len(flow), max(len(flow) - 1, 2) if rank is None else rank)
    a, b = _scaled(flow, device), _scaled(distance, device)
    curvature = float(torch.linalg.matrix_norm(a, 2) * torch.linalg.matrix_norm(b, 2))

    def loss(share: float) -> Tensor:
        plan, concavity = p.to_dense(), curvature * (2 * share - 1)
        objective = ((a @ plan @ b.T - concavity * plan) * plan).sum()
        return objective + 50 * sum_penalty(plan.sum(0))

    descent.run(p, loss, memory=0.999)
    order = p.to_indices(progress=False).cpu().numpy()
    total = (flow.astype(object) * distance[np.ix_(order, order)].astype(object)).sum()
    return Relaxation(order, total, optimum, _conflicts(p))


class _Descent:
    """The settings that the three solvers share."""

    def __init__(self, steps: int, rate: float, seed: int, device: str, show: bool | None) -> None:
        self.steps = whole_number(steps, "max_steps")
        self.rate = real_number(rate, "learning_rate", least=0)
        self.random = np.random.default_rng(whole_number(seed, "seed"))
        self.device, self.show = device, show

    def start(self, n: int, rank: int) -> LowRankPermutation:
        """Return factors that are uniform on [0, 1), so that every row starts spread out."""
        factors = self.random.random((2, n, whole_number(rank, "rank", least=1)), dtype=np.float32)
        v, w = (nn.Parameter(torch.tensor(factor, device=self.device)) for factor in factors)
        return LowRankPermutation.from_factors(v, w, form="softmax", scale=_SCALE)

    def run(
        self, p: LowRankPermutation, loss: Callable[[float], Tensor], memory: float = 0.9
    ) -> None:
        """Minimise ``loss``, which is told what share of the steps is done.

        ``memory`` is Adam's second beta. At the paper's 0.999, the penalty's huge first gradients
        hold back thousands of steps.
        """
        optimizer = torch.optim.Adam(p.parameters(), self.rate, (0.9, memory), fused=True)
        with torch.enable_grad(), Progress("Relaxing", self.steps, self.show) as bar:
            for step in range(self.steps):
                optimizer.zero_grad()
                loss((step + 1) / self.steps).backward()
                optimizer.step()
                bar.advance()


def _sparse_assignment(cost: Any, absent_is_zero: bool, rank: int, descent: _Descent) -> Relaxation:
    """Take the softmax over the stored entries and, if allowed, as many fresh absent ones."""
    _check_square(cost.shape, "cost")
    cost = sparse.csr_array(cost, copy=True)
    cost.sum_duplicates()
    finite_array(cost.data, "cost.data")
    n, device = cost.shape[0], descent.device
    optimum = _optimum_with_zeros(cost) if absent_is_zero else assign(cost, progress=False).total
    p, scaled = descent.start(n, rank), _scaled(cost.data, device)
    pattern = np.repeat(np.arange(n) * n, np.diff(cost.indptr)) + cost.indices
    stored = torch.tensor(pattern, device=device)

    def loss(share: float) -> Tensor:
        cells = stored
        if absent_is_zero:
            cells = torch.cat([stored, _absent_cells(pattern, n, descent.random).to(device)])
        rows = cells // n
        cols = cells - rows * n
        # Logits lie within ±40, so their exponentials fit float32 without a shift.
        weights = (_SCALE * share * pair_products(*p.factors(), rows, cols)).exp()
        totals = weights.new_zeros(n).scatter_add(0, rows, weights)
        weights = weights / totals.gather(0, rows)
        penalty = sum_penalty(weights.new_zeros(n).scatter_add(0, cols, weights))
        return scaled @ weights[: len(stored)] + 20 * penalty

    descent.run(p, loss)
    if absent_is_zero:
        order, conflicts = p.to_indices(progress=False).cpu().numpy(), _conflicts(p)
    else:
        cosines = pair_products(*p.factors(), stored // n, stored % n).detach().cpu().numpy()
        scores = sparse.csr_array((2 + cosines, cost.indices, cost.indptr), cost.shape)
        order = assign(scores, maximize=True, progress=False).cols
        conflicts = n - len(np.unique(scores.argmax(1)))
    total = sum(cost[np.arange(n), order.copy()].tolist())  # SciPy wants an index that it owns.
    return Relaxation(order, total, optimum, conflicts)


def _absent_cells(stored: np.ndarray, n: int, random: np.random.Generator) -> Tensor:
    """Draw about as many distinct cells as are stored, in order, and drop those that are."""
    count = max(len(stored), n)
    gaps = (random.standard_exponential(count) * (n * n / count - 1) + 1.5).astype(np.int64)
    cells, ends = gaps.cumsum() - 1, np.append(stored, -1)
    return torch.from_numpy(
        cells[(cells < n * n) & (ends[np.searchsorted(stored, cells)] != cells)]
    )


def _optimum_with_zeros(cost: sparse.csr_array) -> float:
    if (cost.data <= 0).all():  # Rows left over can then pair up for nothing.
        return assign(cost, unmatched_cost=0, progress=False).total

    def block(rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return cost[rows[:, 0].astype(np.int64)][:, cols[:, 0].astype(np.int64)].toarray()

    numbers = np.arange(cost.shape[0], dtype=np.float64)[:, None]
    return match(numbers, numbers, metric=block, progress=False).total


def _conflicts(p: LowRankPermutation) -> int:
    return p.shape[0] - len(p.argmax().unique())


def _check_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(f"{name} must be square and not empty, but its shape is {shape}.")


def _square(value: Any, name: str) -> np.ndarray:
    matrix = finite_array(value, name, 2)
    _check_square(matrix.shape, name)
    return matrix


def _scaled(values: np.ndarray, device: str) -> Tensor:
    values = values.astype(np.float64)
    return torch.tensor(values / (np.abs(values).max(initial=0) or 1), device=device).float()
