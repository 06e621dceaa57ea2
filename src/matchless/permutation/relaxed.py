"""The paper's solvers for linear and quadratic assignment: gradient descent on the factors.

They show what the representation can do. ``matchless.assign`` and ``quadratic_assignment`` are
faster and give better answers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from matchless.assignment.api import assign, match
from matchless.permutation.factored import sum_penalty
from matchless.permutation.low_rank import LowRankPermutation
from matchless.runtime.checks import finite_array, real_number, whole_number
from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run
from matchless.runtime.types import Array, Device, Matrix, Sparse
from matchless.tensors.sparse import pair_products

# These are the paper's values: the softmax's scale, the ranks, and the column penalty's weights.
_SCALE = 40.0
_DENSE_RANK, _SPARSE_RANK = 30, 20
_DENSE_PENALTY, _SPARSE_PENALTY, _QUADRATIC_PENALTY = 30, 20, 50
# This is Adam's second beta. At the paper's value, the penalty's huge first gradients hold back
# thousands of steps of the linear solvers.
_SHORT_MEMORY, _PAPER_MEMORY = 0.9, 0.999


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
    cost: Matrix,
    *,
    absent: Literal["zero", "forbidden"] | None = None,
    rank: int | None = None,
    max_steps: int = 2000,
    learning_rate: float = 0.01,
    seed: int = 0,
    device: Device = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Relaxation:
    """Minimise ``⟨cost, P⟩`` plus the column penalty over low-rank ``P``, and round the result.

    Args:
        cost: A square matrix, dense or SciPy sparse. A sparse one takes memory that grows with its
            stored entries.
        absent: What the entries that a sparse matrix lacks mean. They cost ``"zero"``, as in the
            paper, or are ``"forbidden"``. It is required for a sparse matrix.
        rank: The width of the factors. The default is 30 for a dense matrix and 20 for a sparse
            one.
        max_steps: The number of Adam's steps. The paper takes 50,000 (dense) or 10,000 (sparse) at
            a learning rate of 0.001.
        learning_rate: Adam's learning rate.
        seed: The seed of the factors and of the sampled entries.
        device: ``"cpu"`` or ``"cuda"``. The default is the device of the input.
        threads: The most threads to use. The default is all cores.
        time_limit: Seconds for the descent, whose schedules speed up to end in time. The rounding
            and the exact optimum take extra time.
        progress: Whether to show a progress bar. By default it appears only in a terminal.
    """
    with (
        Run(threads, choose_device(device, cost), time_limit, progress, seed=seed) as run,
        run.limit_libraries(),
    ):
        descent = _Descent(max_steps, learning_rate, run)
        if not sparse.issparse(cost):
            return _dense_assignment(
                _square(cost, "cost"), _DENSE_RANK if rank is None else rank, descent
            )
        if absent not in ("zero", "forbidden"):
            raise InputError(
                "say what the entries absent from a sparse cost mean: "
                "{option} must be 'zero' or 'forbidden', but is {absent!r}.",
                option=Option("absent"),
                absent=absent,
            )
        return _sparse_assignment(
            cost, absent == "zero", _SPARSE_RANK if rank is None else rank, descent
        )


def relaxed_quadratic_assignment(
    flow: Array,
    distance: Array,
    *,
    optimum: float | None = None,
    rank: int | None = None,
    max_steps: int = 30_000,
    learning_rate: float = 0.001,
    seed: int = 0,
    device: Device = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Relaxation:
    """Minimise ``⟨flow, P distance Pᵀ⟩`` along a path from a convex to a concave relaxation.

    The defaults are the paper's values.

    Args:
        flow: The flow between ``n`` items, a dense matrix of shape ``(n, n)``.
        distance: The distance between ``n`` places, of the same shape.
        optimum: The best known total, which the result's ``gap`` is measured against.
        rank: The width of the factors. The default is ``n - 1``.
        max_steps: The number of Adam's steps.
        learning_rate: Adam's learning rate.
        seed: The seed of the factors.
        device: ``"cpu"`` or ``"cuda"``. The default is the device of the input.
        threads: The most threads to use. The default is all cores.
        time_limit: Seconds for the descent, whose schedule speeds up to end in time.
        progress: Whether to show a progress bar. By default it appears only in a terminal.
    """
    device = choose_device(device, flow, distance)
    flow, distance = _square(flow, "flow"), _square(distance, "distance")
    if flow.shape != distance.shape:
        raise InputError(f"flow has shape {flow.shape}, but distance has shape {distance.shape}.")
    optimum = None if optimum is None else real_number(optimum, "optimum")
    rank = max(len(flow) - 1, 2) if rank is None else rank
    with Run(threads, device, time_limit, progress, seed=seed) as run, run.limit_libraries():
        return _quadratic_assignment(
            flow, distance, optimum, rank, _Descent(max_steps, learning_rate, run)
        )


class _Descent:
    """Adam on the factors, as the three solvers run it."""

    def __init__(self, steps: int, rate: float, run: Run) -> None:
        self.steps = whole_number(steps, "max_steps")
        self.rate = real_number(rate, "learning_rate", least=0)
        self.run, self.random = run, run.random()

    def start(self, n: int, rank: int) -> LowRankPermutation:
        """Return factors that are uniform on [0, 1), so that every row starts spread out."""
        factors = self.random.random((2, n, whole_number(rank, "rank", least=1)), dtype=np.float32)
        v, w = (nn.Parameter(torch.tensor(factor, device=self.run.device)) for factor in factors)
        return LowRankPermutation.from_factors(v, w, form="softmax", scale=_SCALE)

    def minimize(
        self, p: LowRankPermutation, loss: Callable[[float], Tensor], memory: float = _SHORT_MEMORY
    ) -> None:
        """Minimise ``loss``, which is told what share of the steps or of the time is used up."""
        optimizer = torch.optim.Adam(p.parameters(), self.rate, (0.9, memory), fused=True)
        seconds = self.run.seconds_left()
        with torch.enable_grad():
            for step in range(self.steps):
                if (left := self.run.seconds_left()) <= 0:
                    break
                share = max((step + 1) / self.steps, 1 - left / seconds if left < math.inf else 0)
                optimizer.zero_grad()
                loss(share).backward()
                optimizer.step()
                self.run.bar.update(share, "Relaxing")

    def round(self, p: LowRankPermutation) -> np.ndarray:
        """Return the permutation nearest to ``p``."""
        return p.to_indices(threads=self.run.count, progress=False).cpu().numpy()


def _dense_assignment(cost: np.ndarray, rank: int, descent: _Descent) -> Relaxation:
    device = descent.run.device
    p, scaled = descent.start(len(cost), rank), _scaled(cost, device)

    def loss(_: float) -> Tensor:
        plan = p.to_dense()
        return (scaled * plan).sum() + _DENSE_PENALTY * sum_penalty(plan.sum(0))

    descent.minimize(p, loss)
    order = descent.round(p)
    total = sum(cost[np.arange(len(cost)), order].tolist())
    return Relaxation(
        order, total, assign(cost, threads=descent.run.count, progress=False).total, _conflicts(p)
    )


def _quadratic_assignment(
    flow: np.ndarray, distance: np.ndarray, optimum: float | None, rank: int, descent: _Descent
) -> Relaxation:
    p, device = descent.start(len(flow), rank), descent.run.device
    a, b = _scaled(flow, device), _scaled(distance, device)
    curvature = float(torch.linalg.matrix_norm(a, 2) * torch.linalg.matrix_norm(b, 2))

    def loss(share: float) -> Tensor:
        plan, concavity = p.to_dense(), curvature * (2 * share - 1)
        objective = ((a @ plan @ b.T - concavity * plan) * plan).sum()
        return objective + _QUADRATIC_PENALTY * sum_penalty(plan.sum(0))

    descent.minimize(p, loss, _PAPER_MEMORY)
    order = descent.round(p)
    total = (flow.astype(object) * distance[np.ix_(order, order)].astype(object)).sum()
    return Relaxation(order, total, optimum, _conflicts(p))


def _sparse_assignment(
    cost: Sparse, absent_is_zero: bool, rank: int, descent: _Descent
) -> Relaxation:
    """Take the softmax over the stored entries and, if allowed, as many fresh absent ones."""
    _check_square(cost.shape, "cost")
    cost = sparse.csr_array(cost, copy=True)
    cost.sum_duplicates()
    finite_array(cost.data, "cost.data")
    n, device = cost.shape[0], descent.run.device
    optimum = (
        _optimum_with_zeros(cost, descent)
        if absent_is_zero
        else assign(cost, threads=descent.run.count, progress=False).total
    )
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
        return scaled @ weights[: len(stored)] + _SPARSE_PENALTY * penalty

    descent.minimize(p, loss)
    if absent_is_zero:
        order, conflicts = descent.round(p), _conflicts(p)
    else:
        cosines = pair_products(*p.factors(), stored // n, stored % n).detach().cpu().numpy()
        scores = sparse.csr_array((2 + cosines, cost.indices, cost.indptr), cost.shape)
        order = assign(scores, maximize=True, threads=descent.run.count, progress=False).cols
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


def _optimum_with_zeros(cost: sparse.csr_array, descent: _Descent) -> float:
    if (cost.data <= 0).all():  # Rows left over can then pair up for nothing.
        return assign(cost, unmatched_cost=0, threads=descent.run.count, progress=False).total

    def block(rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return cost[rows[:, 0].astype(np.int64)][:, cols[:, 0].astype(np.int64)].toarray()

    numbers = np.arange(cost.shape[0], dtype=np.float64)[:, None]
    return match(numbers, numbers, metric=block, threads=descent.run.count, progress=False).total


def _conflicts(p: LowRankPermutation) -> int:
    return p.shape[0] - len(p.argmax().unique())


def _check_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise InputError(f"{name} must be square and not empty, but its shape is {shape}.")


def _square(value: Array, name: str) -> np.ndarray:
    matrix = finite_array(value, name, 2)
    _check_square(matrix.shape, name)
    return matrix


def _scaled(values: np.ndarray, device: str) -> Tensor:
    values = values.astype(np.float64)
    return torch.tensor(values / (np.abs(values).max(initial=0) or 1), device=device).float()
