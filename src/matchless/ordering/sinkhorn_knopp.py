"""Sinkhorn-Knopp scaling of logits to soft permutations: for a few rounds, or to convergence."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from matchless.runtime.checks import real_number, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.kernel import summing_kernel
from matchless.tensors import kernels
from matchless.tensors.precision import in_float64, like, widen, without_autocast

LEAST_TOLERANCE = 1e-12  # Sums in float64 come no closer to 1.
# The scales of the rows and of the columns may each take this share of the type's exponents, which
# leaves room for their products.
_EXPONENT_SHARE = 0.4
# Newton's method starts on logits that are flattened to this range, where it converges from any
# start. It doubles them whenever every row sum is this close to 1.
_FIRST_RANGE, _SHARPEN_WITHIN = 16, 0.01
_MAX_NEWTON_STEPS = 1000  # Only a matrix that cannot be balanced takes this many.
# Adding one constant to all rows changes nothing, so the Jacobian is singular without damping.
_GRADIENT_DAMPING = 1e-10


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
        raise InputError(f"logits must have shape (..., n, n), but have {tuple(logits.shape)}.")
    logits = widen(logits)
    if logits.numel() == 0:
        return logits
    n = logits.shape[-1]
    flat = logits.reshape(-1, n, n)
    with without_autocast(flat):
        if tolerance is not None:
            tolerance = real_number(tolerance, "tolerance", least=LEAST_TOLERANCE)
            return like(_converge(in_float64(flat), tolerance), logits).reshape(logits.shape)
        return _rounds(flat, rounds).reshape(logits.shape)


def _rounds(logits: Tensor, rounds: int) -> Tensor:
    """Normalise the rows and then the columns, ``rounds`` times."""
    # A round moves each scale by a factor of n at most. Those that might take a product of scales
    # out of range are done on the logarithms.
    exponents = _EXPONENT_SHARE * math.log(torch.finfo(logits.dtype).max)
    safe = min(rounds, max(1, int(exponents / math.log(logits.shape[1] + 1))))
    for _ in range(rounds - safe):
        logits = logits.log_softmax(2).log_softmax(1)
    if kernels.serves(logits):
        return _CompiledRounds.apply(logits.contiguous(), safe)
    return checkpoint(_vector_rounds, logits, safe, use_reentrant=False, preserve_rng_state=False)


def _vector_rounds(logits: Tensor, rounds: int) -> Tensor:
    """Take the rounds on two vectors of scales: u = 1 / (K v), then v = 1 / (Kᵀ u).

    K is exp(logits), scaled so that each row and each column peaks at 1, and the first v undoes the
    scaling of the columns. No sum can then vanish, so the paper's floor under them is not needed.
    """
    shifted = logits - logits.detach().amax(2, keepdim=True)
    peaks = shifted.detach().amax(1, keepdim=True)
    weights, v = (shifted - peaks).exp(), peaks.mT.exp()
    for _ in range(rounds):
        u = (weights @ v).reciprocal()
        v = (u.mT @ weights).mT.reciprocal()
    return weights * (u * v.mT)


class _CompiledRounds(torch.autograd.Function):
    """``_vector_rounds`` on a CPU, where the overhead of its many small operations would dominate.

    The backward pass takes the result itself for K, with scales relative to the last, and so keeps
    no matrix but the one that the next step keeps anyway.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rounds: int) -> Tensor:
        batch, n, _ = logits.shape
        u, v = logits.new_empty(batch, rounds, n), logits.new_zeros(batch, rounds + 1, n)
        weights, peaks = torch.empty_like(logits), logits.new_empty(batch, n)
        kernels.run(_shift_logits, logits.numel(), logits, weights, peaks)
        v[:, 0] = peaks.exp_()
        kernels.run(_scale, logits.numel(), weights.exp_(), u, v)
        ctx.save_for_backward(weights, u / u[:, -1:], v / v[:, -1:])
        return weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        weights, u, v = ctx.saved_tensors
        alpha, beta, result = torch.zeros_like(u), torch.zeros_like(v), torch.empty_like(weights)
        tensors = weights, u, v, grad.contiguous(), alpha, beta, result
        kernels.run(_scale_backward, weights.numel(), *tensors)
        return result, None


@summing_kernel
def _shift_logits(logits: np.ndarray, shifted: np.ndarray, peaks: np.ndarray) -> None:
    """Subtract each row's maximum, and then each column's, which goes into ``peaks``."""
    sets, n, _ = logits.shape
    for s in range(sets):
        for k in range(n):
            peaks[s, k] = -np.inf
        for i in range(n):
            top = logits[s, i, 0]
            for k in range(n):
                top = max(top, logits[s, i, k])
            for k in range(n):
                shifted[s, i, k] = logits[s, i, k] - top
                peaks[s, k] = max(peaks[s, k], shifted[s, i, k])
        for i in range(n):
            for k in range(n):
                shifted[s, i, k] -= peaks[s, k]


@summing_kernel
def _scale(weights: np.ndarray, u: np.ndarray, v: np.ndarray) -> None:
    """Fill in each round's scales, from ``v[:, 0]`` and zeros after it, and apply the last."""
    sets, rounds, n = u.shape
    zero, one = u.dtype.type(0), u.dtype.type(1)
    for s in range(sets):
        for r in range(rounds):
            for i in range(n):  # One reading of a row serves both halves of the round.
                total = zero
                for k in range(n):
                    total += weights[s, i, k] * v[s, r, k]
                u[s, r, i] = scale = one / total
                for k in range(n):
                    v[s, r + 1, k] += scale * weights[s, i, k]
            for k in range(n):
                v[s, r + 1, k] = one / v[s, r + 1, k]
        for i in range(n):
            scale = u[s, rounds - 1, i]
            for k in range(n):
                weights[s, i, k] = scale * weights[s, i, k] * v[s, rounds, k]


@summing_kernel
def _scale_backward(
    weights: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    grad: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill ``result`` with the gradient of the logits, going back through the rounds.

    ``alpha`` and ``beta`` start as zeros. They come to hold each of the scales ``u`` and ``v``
    times the gradient of its logarithm.
    """
    sets, rounds, n = u.shape
    zero = u.dtype.type(0)
    for s in range(sets):
        for i in range(n):
            total = zero
            for k in range(n):
                result[s, i, k] = grad[s, i, k]
                of_log = grad[s, i, k] * weights[s, i, k]
                total += of_log
                beta[s, rounds, k] += of_log
            alpha[s, rounds - 1, i] = total
        for back in range(rounds):
            r = rounds - 1 - back
            for k in range(n):
                beta[s, r + 1, k] *= v[s, r + 1, k]
            for i in range(n):
                total = zero
                for k in range(n):
                    total += weights[s, i, k] * beta[s, r + 1, k]
                alpha[s, r, i] = scale = u[s, r, i] * (alpha[s, r, i] - u[s, r, i] * total)
                for k in range(n):
                    beta[s, r, k] -= scale * weights[s, i, k]
            for k in range(n):
                beta[s, r, k] *= v[s, r, k]
        for i in range(n):
            for r in range(rounds):
                scale, other = u[s, r, i], alpha[s, r, i]
                for k in range(n):
                    result[s, i, k] -= scale * beta[s, r + 1, k] + other * v[s, r, k]
            for k in range(n):
                result[s, i, k] *= weights[s, i, k]


def _converge(logits: Tensor, tolerance: float) -> Tensor:
    """Return the doubly stochastic limit, with the gradient of the implicit function."""
    shifts = _row_shifts(logits.detach(), tolerance)
    balanced = (logits + shifts).softmax(1)
    if not balanced.requires_grad:
        return balanced
    # A Newton step of length zero, whose derivative is that of the solution.
    sums = balanced.sum(2, keepdim=True)
    shifts = shifts + _newton_step(balanced.detach(), sums.detach() - sums, _GRADIENT_DAMPING)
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
    sharpness = (_FIRST_RANGE / spread).clamp(max=1)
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
        shifts = shifts + _newton_step(balanced, lacking, error[:, 0].clamp(min=LEAST_TOLERANCE))
        sharper = torch.where(error < _SHARPEN_WITHIN, 2 * sharpness, sharpness).clamp(max=1)
        shifts, sharpness = shifts * (sharper / sharpness), sharper
    raise InputError(
        "Sinkhorn left a row sum {error:.1e} from 1, above {option}; raise that, "
        "or check that -inf leaves a permutation possible.",
        error=float(error.max()),
        option=Option("tolerance", tolerance),
    )
