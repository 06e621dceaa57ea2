"""Sparse products over a fixed pattern of pairs, on the host or on a GPU.

``dots`` is the sampled dense-dense product (SDDMM). ``times`` and ``add_transposed`` are the
sparse-dense products (SpMM), which are also its gradients.
"""

import math
import warnings
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from matchless.runtime import simd
from matchless.runtime.kernel import kernel, summing_kernel
from matchless.runtime.threads import Workers, spans
from matchless.tensors.blocks import over_rows, take_rows

# Below this many pairs a task costs more to hand to a thread than it saves.
_PAIRS_PER_THREAD = 100_000
# A kernel returns after about this many pairs, so that Ctrl-C is heard.
_PAIRS_PER_CALL = 1 << 24
# Below this many pairs, torch's own gather is done before a kernel has been loaded.
_PAIRS_FOR_KERNELS = 10_000
# A GPU gathers this many entries at once, which is 256 MB in float32.
_GATHERED_ENTRIES = 1 << 26
# From this many entries, a fresh array is worth having on huge pages.
_HUGE_PAGE_ENTRIES = 1 << 20
_CACHE_LINE_BYTES = 64
# A row is prefetched this many pairs before it is read, which covers the latency of memory.
_PAIRS_AHEAD = 32
_CACHED_BYTES = 1 << 22  # A smaller matrix stays in the cache and needs no prefetching.
_PREFETCHED_BYTES = 1024  # Along a longer row, the processor sees the pattern by itself.


class Positions(NamedTuple):
    """Where the entries of a matrix stand, in CSR order. A SciPy CSR matrix serves as one."""

    indptr: np.ndarray
    indices: np.ndarray
    shape: tuple[int, int]


class Pattern(Protocol):
    """The positions of an m × n sparse matrix. ``values`` hold one number each, in CSR order."""

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        """Return ``left[i] · right[j]`` at each position."""

    def times(self, values: Tensor, right: Tensor) -> Tensor:
        """Return the matrix times ``right``, shape ``(m, k)``."""

    def add_transposed(self, values: Tensor, left: Tensor, out: Tensor) -> Tensor:
        """Add the transposed matrix times ``left`` to ``out``, shape ``(n, k)``, and return it."""


def pattern_of(matrix: Positions, device: torch.device, workers: Workers) -> Pattern:
    """Return the pattern of a CSR matrix, for tensors on ``device``."""
    return HostPattern(matrix, workers) if device.type == "cpu" else DevicePattern(matrix, device)


def pair_products(v: Tensor, w: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    """Return ``(v @ w.mT)[..., rows, cols]`` with its gradient, for indices that are in range.

    Memory grows with the number of pairs, but not with that number times the width.

    >>> pair_products(torch.eye(2), torch.eye(2), torch.tensor([1, 0]), torch.tensor([1, 1]))
    tensor([1., 0.])
    """
    plain = v.is_cpu and v.ndim == w.ndim == 2 and v.dtype in (torch.float32, torch.float64)
    if plain and len(rows) >= _PAIRS_FOR_KERNELS and not torch.compiler.is_compiling():
        by_row = torch.from_numpy(np.argsort(rows.numpy(), kind="stable"))
        starts = np.append(0, np.bincount(rows.numpy(), minlength=len(v)).cumsum())
        positions = Positions(starts, cols[by_row].numpy(), (len(v), len(w)))
        dots = _Dots.apply(v, w, HostPattern(positions, Workers(1)))
        return torch.empty_like(dots).scatter(0, by_row, dots)

    def products(rows: Tensor, cols: Tensor, v: Tensor, w: Tensor) -> Tensor:
        return (take_rows(v, rows[:, 0]) * take_rows(w, cols[:, 0])).sum(-1, keepdim=True)

    width = max(v[..., 0, :].numel(), w[..., 0, :].numel())
    return over_rows(products, width, [rows[:, None], cols[:, None]], [v, w])[..., 0]


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, pattern: Pattern) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.pattern = pattern
        return pattern.dots(left.detach(), right.detach())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        left, right = (tensor.detach() for tensor in ctx.saved_tensors)
        grad = grad.detach().contiguous()
        of_right = ctx.pattern.add_transposed(grad, left, right.new_zeros(right.shape))
        return ctx.pattern.times(grad, right), of_right, None


def host_zeros(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Return zeros on the host, laid out for the kernels."""
    if math.prod(shape) <= _HUGE_PAGE_ENTRIES:
        return torch.zeros(shape, dtype=dtype, device="cpu")
    # NumPy asks for huge pages, which make a fresh array several times cheaper to fill.
    size = math.prod(shape) * dtype.itemsize
    room = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE_BYTES  # A row then spans as few cache lines as it can.
    return torch.from_numpy(room[start : start + size]).view(dtype).view(shape)


@kernel
def prefetch(matrix: np.ndarray, row: int) -> None:
    """Start loading ``matrix[row]`` into the cache. It changes no result.

    Once a matrix outgrows the cache, waiting for its rows is most of the sparse work.
    """
    width = matrix.shape[1]
    simd.prefetch(matrix, row * width, min(width, _PREFETCHED_BYTES // matrix.itemsize))


@summing_kernel
def _dots(starts: Any, cols: Any, soon: Any, left: Any, right: Any, out: Any) -> None:
    for i in range(len(left)):
        for pair in range(starts[i], starts[i + 1]):
            if pair < len(soon):
                prefetch(right, soon[pair])
            j = cols[pair]
            total = out.dtype.type(0)
            for c in range(left.shape[1]):
                total += left[i, c] * right[j, c]
            out[pair] = total


@summing_kernel
def _gather(starts: Any, cols: Any, soon: Any, values: Any, right: Any, out: Any) -> None:
    for i in range(len(out)):
        for pair in range(starts[i], starts[i + 1]):
            if pair < len(soon):
                prefetch(right, soon[pair])
            j, value = cols[pair], values[pair]
            for c in range(out.shape[1]):
                out[i, c] += value * right[j, c]


@summing_kernel
def _scatter(
    starts: Any, cols: Any, soon: Any, values: Any, left: Any, out: Any, low: int, high: int
) -> None:
    for i in range(len(left)):
        for pair in range(starts[i], starts[i + 1]):
            if pair < len(soon) and low <= soon[pair] < high:
                prefetch(out, soon[pair])
            j, value = cols[pair], values[pair]
            if low <= j < high:
                for c in range(out.shape[1]):
                    out[j, c] += value * left[i, c]


def _even_parts(starts: np.ndarray, parts: int) -> list[slice]:
    """Cut the rows into at most ``parts`` runs with about equally many pairs."""
    cuts = np.searchsorted(starts, np.arange(1, parts) * (int(starts[-1]) // parts)).tolist()
    return [slice(a, b) for a, b in pairwise([0, *cuts, len(starts) - 1]) if a < b]


class HostPattern:
    """A pattern on the host. Its results do not depend on the number of threads."""

    def __init__(self, matrix: Positions, workers: Workers) -> None:
        self.shape = matrix.shape
        # Unsigned indices spare the kernels a test for negative ones.
        self.starts = matrix.indptr.astype(np.uint64)
        self.cols = np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32)
        self._workers = workers
        self._threads = max(1, min(workers.count, len(self.cols) // _PAIRS_PER_THREAD))
        rounds = 1 + len(self.cols) // (_PAIRS_PER_CALL * self._threads)
        self.row_parts = _even_parts(matrix.indptr, self._threads * rounds)

    @cached_property
    def _col_parts(self) -> list[slice]:
        if self._threads == 1:
            return [slice(0, self.shape[1])]
        counts = np.bincount(self.cols, minlength=self.shape[1])
        return _even_parts(np.concatenate([[0], counts.cumsum()]), self._threads)

    def reading(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of ``matrix`` that each pair reads, and the one that it prefetches."""
        soon = self.cols[_PAIRS_AHEAD:] if matrix.nbytes > _CACHED_BYTES else self.cols[:0]
        return self.cols, soon

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        out = host_zeros(self.cols.shape, left.dtype)
        x, y, z = left.contiguous().numpy(), right.contiguous().numpy(), out.numpy()
        self._workers.map(
            lambda rows: _dots(self.starts[rows.start :], *self.reading(y), x[rows], y, z),
            self.row_parts,
        )
        return out

    def times(self, values: Tensor, right: Tensor) -> Tensor:
        out = host_zeros((self.shape[0], right.shape[1]), right.dtype)
        v, y, z = values.numpy(), right.contiguous().numpy(), out.numpy()
        self._workers.map(
            lambda rows: _gather(self.starts[rows.start :], *self.reading(y), v, y, z[rows]),
            self.row_parts,
        )
        return out

    def add_transposed(self, values: Tensor, left: Tensor, out: Tensor) -> Tensor:
        # Each thread reads every pair and writes only its own columns: no locks, no second copy.
        v, x, z = values.numpy(), left.contiguous().numpy(), out.numpy()
        self._workers.map(
            lambda cols: _scatter(self.starts, *self.reading(z), v, x, z, cols.start, cols.stop),
            self._col_parts,
        )
        return out


class DevicePattern:
    """A pattern in torch's own sparse format, for a GPU."""

    def __init__(self, matrix: Positions, device: torch.device) -> None:
        self.shape = matrix.shape
        self._starts = torch.tensor(matrix.indptr, device=device).long()
        self._cols = torch.tensor(matrix.indices, device=device).long()
        self._rows = torch.repeat_interleave(self._starts.diff())

    @cached_property
    def _transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        cols, order = torch.sort(self._cols, stable=True)
        starts = torch.searchsorted(cols, torch.arange(self.shape[1] + 1, device=cols.device))
        return starts, self._rows[order], order

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(self._cols))
        for pairs in spans(len(out), max(1, _GATHERED_ENTRIES // max(1, left.shape[1]))):
            products = left.index_select(0, self._rows[pairs])
            out[pairs] = products.mul_(right.index_select(0, self._cols[pairs])).sum(1)
        return out

    def times(self, values: Tensor, right: Tensor) -> Tensor:
        return _product(self._starts, self._cols, values, right)

    def add_transposed(self, values: Tensor, left: Tensor, out: Tensor) -> Tensor:
        starts, rows, order = self._transposed
        return out.add_(_product(starts, rows, values[order], left))


def _product(starts: Tensor, cols: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    shape = (len(starts) - 1, len(dense))
    if len(cols) == 0:
        return dense.new_zeros(shape[0], dense.shape[1])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse", UserWarning)  # CSR calls itself a beta.
        matrix = torch.sparse_csr_tensor(starts, cols, values, shape, check_invariants=False)
    return (matrix @ dense.contiguous()).contiguous()
