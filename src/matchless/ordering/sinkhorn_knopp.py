"""Turning logits into soft permutations: a fixed number of rounds, or to convergence."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from matchless.ordering import kernels
from matchless.runtime.checks import real_number, whole_number
from matchless.tensors.precision import widen, without_autocast

LEAST_TOLERANCE = 1e-12
_MAX_NEWTON_STEPS = 1000


def sinkhorn(logits: Tensor, rounds: int = 4, tolerance: float | None = None) -> Tensor:
    """Scale the rows and columns of ``exp(logits)`` towards sums of 1.

    Logits of any range are safe, and ``-inf`` forbids an entry.

    Args:
        logits: Shape ``(..., n, n)``.
        rounds: How often to divide by the row sums and then by the column sums. Columns end at
            exactly 1, rows only roughly. The gradient is that of these rounds.
        tolerance: In place of ``rounds``, go on until each row sum is this close to 1. The
            gradient is then that of the limit.

    Example:
        >>> logits = torch.tensor([[9.0, 0.0], [9.0, 1.0]])
        >>> sinkhorn(logits, rounds=1).sum(-1)
        tensor([0.7690, 1.2310])
        >>> sinkhorn(logits, tolerance=1e-6)
        tensor([[0.6225, 0.3775],
                [0.3775, 0.6225]])
    """
    rounds = whole_number(rounds, "rounds", least=1)
    if logits.ndim < 2 or logits.shape[-1] != logits.shape[-2]:
        raise ValueError(f"logits must have shape (..., n, n), but have {tuple(logits.shape)}.")
    logits = widen(logits)
    if logits.numel() == 0:
        return logits
    n = logits.shape[-1]
    flat = logits.reshape(-1, n, n)
    with without_autocast(flat):
        if tolerance is not None:
            tolerance = real_number(tolerance, "tolerance", least=LEAST_TOLERANCE)
            return _converge(flat.double(), tolerance).to(logits.dtype).reshape(logits.shape)
        # A round moves each scale by a factor of n at most. Those that might take a product of
        # scales out of range are done on the logarithms.
        safe = max(1, int(0.4 * math.log(torch.finfo(flat.dtype).max) / math.log(n + 1)))
        for _ in range(rounds - safe):
            flat = flat.log_softmax(2).log_softmax(1)
        return _Rounds.apply(flat.contiguous(), min(rounds, safe)).reshape(logits.shape)


class _Rounds(torch.autograd.Function):
    """Rounds on vectors: u[r] = 1 / (K v[r]), v[r + 1] = 1 / (Kᵀ u[r]) and P = u[-1] K v[-1].

    K is exp(logits), scaled so that each row and each column peaks at 1, and v[0] undoes the
    scaling of the columns. No sum can then vanish, so the paper's floor under them is not needed.
    The backward pass takes P itself for K, with scales relative to the last, and so keeps no matrix
    but the one that the next step keeps anyway.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rounds: int) -> Tensor:
        batch, n, _ = logits.shape
        u, v = logits.new_empty(batch, rounds, n), logits.new_zeros(batch, rounds + 1, n)
        if kernels.serves(logits):
            weights, peaks = torch.empty_like(logits), logits.new_empty(batch, n)
            kernels.run(kernels.shift_logits, logits.numel(), logits, weights, peaks)
            v[:, 0] = peaks.exp_()
            kernels.run(kernels.balance, logits.numel(), weights.exp_(), u, v)
        else:
            weights = logits - logits.amax(2, keepdim=True)
            peaks = weights.amax(1, keepdim=True)
            weights.sub_(peaks).exp_()
            v[:, :1] = peaks.exp()
            for r in range(rounds):
                u[:, r] = _times(weights, v[:, r]).reciprocal()
                v[:, r + 1] = _times(weights.mT, u[:, r]).reciprocal()
            weights.mul_(u[:, -1, :, None]).mul_(v[:, -1, None])
        ctx.save_for_backward(weights, u / u[:, -1:], v / v[:, -1:])
        return weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        weights, u, v = ctx.saved_tensors
        # Each scale times the gradient of its logarithm.
        alpha, beta = torch.zeros_like(u), torch.zeros_like(v)
        if kernels.serves(weights):
            result = torch.empty_like(weights)
            tensors = weights, u, v, grad.contiguous(), alpha, beta, result
            kernels.run(kernels.balance_backward, weights.numel(), *tensors)
            return result, None
        with without_autocast(grad):
            of_logs = grad * weights
            alpha[:, -1], of_log_v = of_logs.sum(2), of_logs.sum(1)
            for r in reversed(range(u.shape[1])):
                beta[:, r + 1] = v[:, r + 1] * of_log_v
                alpha[:, r] = u[:, r] * (alpha[:, r] - u[:, r] * _times(weights, beta[:, r + 1]))
                of_log_v = -v[:, r] * _times(weights.mT, alpha[:, r])
            by_row, by_column = torch.cat([u, alpha], 1), torch.cat([beta[:, 1:], v[:, :-1]], 1)
            return of_logs.addcmul_(weights, by_row.mT @ by_column, value=-1), None


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


def _converge(logits: Tensor, tolerance: float) -> Tensor:
    """Return the doubly stochastic limit, with the gradient of the implicit function."""
    shifts = _row_shifts(logits.detach(), tolerance)
    balanced = (logits + shifts).softmax(1)
    if not balanced.requires_grad:
        return balanced
    # A Newton step of length zero, whose derivative is that of the solution.
    sums = balanced.sum(2, keepdim=True)
    shifts = shifts + _newton_step(balanced.detach(), sums.detach() - sums, 1e-10)
    return (logits + shifts).softmax(1)


def _newton_step(balanced: Tensor, wanted: Tensor, damping: Tensor | float) -> Tensor:
    """Return the shifts of the rows' logits that change the row sums by ``wanted``."""
    jacobian = torch.diag_embed(balanced.sum(2) + damping) - balanced @ balanced.mT
    return torch.cholesky_solve(wanted, torch.linalg.cholesky_ex(jacobian).L)


def _row_shifts(logits: Tensor, tolerance: float) -> Tensor:
    """Find what to add to each row, so that a softmax down the columns leaves row sums of 1.

    Plain rounds need thousands of passes once the logits are sharp. This takes damped Newton
    steps instead, starting on flattened logits and sharpening them whenever it is nearly there.
    """
    finite = logits.nan_to_num(0, 0, 0)
    spread = finite.amax((1, 2), keepdim=True) - finite.amin((1, 2), keepdim=True)
    sharpness = (16 / spread).clamp(max=1)
    shifts = torch.zeros_like(logits[:, :, :1])
    for _ in range(_MAX_NEWTON_STEPS):
        scaled = sharpness * logits
        shifts = shifts - (scaled + shifts).log_softmax(1).logsumexp(2, keepdim=True)
        balanced = (scaled + shifts).softmax(1)
        lacking = 1 - balanced.sum(2, keepdim=True)
        error = lacking.abs().amax(1, keepdim=True)
        if not ((error > tolerance) | (sharpness < 1) & error.isfinite()).any():
            return shifts
        # Damping by the error keeps every shift under 1, within which the model holds.
        shifts = shifts + _newton_step(balanced, lacking, error[:, 0].clamp(min=1e-12))
        sharper = torch.where(error < 0.01, 2 * sharpness, sharpness).clamp(max=1)
        shifts, sharpness = shifts * (sharper / sharpness), sharper
    raise ValueError(
        f"Sinkhorn left a row sum {float(error.max()):.1e} from 1, above the tolerance of "
        f"{tolerance:g}; raise the tolerance, or check that -inf leaves a permutation possible."
    )
