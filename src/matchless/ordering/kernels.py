"""The CPU versions of the two hot loops: comparing all pairs, and Sinkhorn's rounds.

Every array has the sets along its first axis. The formulas stand beside the torch versions, in
``comparator.py`` and ``sinkhorn_knopp.py``, which serve every other device.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from matchless.runtime.kernel import summing_kernel
from matchless.runtime.threads import Workers, spans

# With fewer entries than this for each, starting threads costs more than they save.
_ENTRIES_PER_THREAD = 1 << 20


def serves(tensor: Tensor) -> bool:
    """Return whether the kernels can read ``tensor``."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def run(function: Callable[..., None], entries: int, *tensors: Tensor) -> None:
    """Call a kernel on contiguous tensors, sharing the sets among torch's number of threads."""
    arrays = [tensor.detach().numpy() for tensor in tensors]
    sets = len(arrays[0])
    threads = min(torch.get_num_threads(), sets, entries // _ENTRIES_PER_THREAD)
    if threads <= 1:
        function(*arrays)
        return
    with Workers(threads) as workers:
        parts = spans(sets, -(-sets // threads))
        workers.map(lambda part: function(*(array[part] for array in arrays)), parts)


@summing_kernel
def score_pairs(
    first: np.ndarray, second: np.ndarray, weight: np.ndarray, scores: np.ndarray
) -> None:
    """Set ``scores[s, a, i, j]`` to ``weight[s, a] @ relu(first[s, i] + second[s, j])``."""
    sets, axes, n, m = scores.shape
    zero = scores.dtype.type(0)
    for s in range(sets):
        for a in range(axes):
            for i in range(n):
                for j in range(m):
                    total = zero
                    for h in range(first.shape[2]):
                        unit = first[s, i, h] + second[s, j, h]
                        total += weight[s, a, h] * (zero if unit < zero else unit)
                    scores[s, a, i, j] = total


@summing_kernel
def sum_active_pairs(
    first: np.ndarray, second: np.ndarray, grad: np.ndarray, by_i: np.ndarray, by_j: np.ndarray
) -> None:
    """Add ``grad[s, a, i, j]`` to ``by_i[s, a, i, h]`` and ``by_j[s, a, j, h]`` where h is on."""
    sets, axes, n, m = grad.shape
    zero = grad.dtype.type(0)
    for s in range(sets):
        for a in range(axes):
            for i in range(n):
                for j in range(m):
                    value = grad[s, a, i, j]
                    for h in range(first.shape[2]):
                        passed = value if first[s, i, h] + second[s, j, h] > zero else zero
                        by_i[s, a, i, h] += passed
                        by_j[s, a, j, h] += passed


@summing_kernel
def shift_logits(logits: np.ndarray, shifted: np.ndarray, peaks: np.ndarray) -> None:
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
def balance(weights: np.ndarray, u: np.ndarray, v: np.ndarray) -> None:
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
def balance_backward(
    weights: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    grad: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill ``result`` with the gradient of the logits. ``alpha`` and ``beta`` start as zeros."""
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
