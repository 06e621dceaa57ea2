"""The sparse work: three products over a fixed pattern of pairs, on the host or on a GPU."""

import warnings
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from matchless.runtime.kernel import summing_kernel
from matchless.runtime.threads import spans
from matchless.similarity.placement import Placement
from matchless.similarity.prefetch import prefetch, upcoming

# Below this many pairs a task costs more to hand to a thread than it saves.
_PAIRS_PER_THREAD = 100_000
_PAIRS_PER_CALL = 1 << 24


class Pattern(Protocol):
    """The positions of an m × n sparse matrix. ``values`` hold one number each, in CSR order."""

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        """Return ``left[i] · right[j]`` at each position."""

    def times(self, values: Tensor, right: Tensor) -> Tensor:
        """Return the matrix times ``right``, shape ``(m, k)``."""

    def add_transposed(self, values: Tensor, left: Tensor, out: Tensor) -> Tensor:
        """Add the transposed matrix times ``left`` to ``out``, shape ``(n, k)``, and return it."""


def pattern_of(matrix: Any, placement: Placement) -> Pattern:
    """Return the pattern of a SciPy CSR matrix, in the store."""
    on_host = placement.store.type == "cpu"
    return HostPattern(matrix, placement) if on_host else DevicePattern(matrix, placement)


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

    def __init__(self, matrix: Any, placement: Placement) -> None:
        self.shape = matrix.shape
        # Unsigned indices spare the kernels a test for negative ones.
        self.starts = matrix.indptr.astype(np.uint64)
        self.cols = np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32)
        self._placement = placement
        self._threads = max(1, min(placement.workers.count, matrix.nnz // _PAIRS_PER_THREAD))
        rounds = 1 + matrix.nnz // (_PAIRS_PER_CALL * self._threads)
        self.row_parts = _even_parts(matrix.indptr, self._threads * rounds)

    @cached_property
    def _col_parts(self) -> list[slice]:
        if self._threads == 1:
            return [slice(0, self.shape[1])]
        counts = np.bincount(self.cols, minlength=self.shape[1])
        return _even_parts(np.concatenate([[0], counts.cumsum()]), self._threads)

    def reading(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of ``matrix`` that each pair reads, and the one that it prefetches."""
        return self.cols, upcoming(self.cols, matrix)

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        out = self._placement.zeros(len(self.cols))
        x, y, z = left.contiguous().numpy(), right.contiguous().numpy(), out.numpy()
        self._placement.workers.map(
            lambda rows: _dots(self.starts[rows.start :], *self.reading(y), x[rows], y, z),
            self.row_parts,
        )
        return out

    def times(self, values: Tensor, right: Tensor) -> Tensor:
        out = self._placement.zeros(self.shape[0], right.shape[1])
        v, y, z = values.numpy(), right.contiguous().numpy(), out.numpy()
        self._placement.workers.map(
            lambda rows: _gather(self.starts[rows.start :], *self.reading(y), v, y, z[rows]),
            self.row_parts,
        )
        return out

    def add_transposed(self, values: Tensor, left: Tensor, out: Tensor) -> Tensor:
        # Each thread reads every pair and writes only its own columns: no locks, no second copy.
        v, x, z = values.numpy(), left.contiguous().numpy(), out.numpy()
        self._placement.workers.map(
            lambda cols: _scatter(self.starts, *self.reading(z), v, x, z, cols.start, cols.stop),
            self._col_parts,
        )
        return out


class DevicePattern:
    """A pattern in torch's own sparse format, for a GPU."""

    def __init__(self, matrix: Any, placement: Placement) -> None:
        self.shape = matrix.shape
        self._starts = torch.tensor(matrix.indptr, device=placement.store).long()
        self._cols = torch.tensor(matrix.indices, device=placement.store).long()
        self._rows = torch.repeat_interleave(self._starts.diff())

    @cached_property
    def _transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        cols, order = torch.sort(self._cols, stable=True)
        starts = torch.searchsorted(cols, torch.arange(self.shape[1] + 1, device=cols.device))
        return starts, self._rows[order], order

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        out = left.new_empty(len(self._cols))
        for pairs in spans(len(out), max(1, (1 << 26) // max(1, left.shape[1]))):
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
