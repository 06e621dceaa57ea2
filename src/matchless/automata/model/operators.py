"""Transition operators kept as factors: A_σ = leftᵀ C_σ right, with each C_σ sparse.

Dense operators take symbols × states² numbers, and the factors only basis × states. An operator is
multiplied out once it has been used enough to repay that, while a fixed budget lasts.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from matchless.automata.memory import memory_limit

# The budget for operators that are multiplied out. It holds all of a text's at 2,000 states.
_DENSE_BYTES = 1.2e9
# Up to this size, all operators go into one array, along which a kernel can follow a sequence.
_TABLE_BYTES = 2e8
# What a sparse multiplication and a copied row cost, counted in dense multiplications.
_SPARSE_COST, _COPY_COST = 16, 32


class _Core(NamedTuple):
    """One C_σ without its empty rows and columns."""

    rows: np.ndarray
    cols: np.ndarray
    matrix: sparse.csr_array | np.ndarray
    cost: int


@dataclass(frozen=True, eq=False)
class Operators:
    """One operator for each code.

    Attributes:
        left, right: The dense factors, with a column for each state.
        cores: The nonempty rows of every C_σ, stacked in order of code.
        rows: The row of ``left`` that goes with each row of ``cores``.
        starts: Where each code's rows begin, and where the last one's end.
    """

    left: np.ndarray
    right: np.ndarray
    cores: sparse.csr_array
    rows: np.ndarray
    starts: np.ndarray
    _trimmed: dict[int, _Core] = field(default_factory=dict)
    _dense: dict[int, np.ndarray] = field(default_factory=dict)
    _spent: dict[int, int] = field(default_factory=dict)

    @classmethod
    def from_dense(cls, operators: np.ndarray) -> Self:
        """Wrap an array of shape (codes, states, states)."""
        n_codes, n = operators.shape[:2]
        cores = sparse.csr_array(operators.reshape(n_codes * n, n))
        identity = np.eye(n)
        return cls(
            identity, identity, cores, np.arange(n_codes * n) % n, np.arange(n_codes + 1) * n
        )

    @property
    def states(self) -> int:
        return self.left.shape[1]

    def leading(self, states: int) -> Self:
        """Return the leading blocks of the operators. They share memory with these."""
        dense = {code: matrix[:states, :states] for code, matrix in self._dense.items()}
        left, right = self.left[:, :states], self.right[:, :states]
        return replace(self, left=left, right=right, _dense=dense, _spent={})

    def damped(self, weights: np.ndarray) -> Self:
        """Return the operators with each row multiplied by its weight."""
        return replace(self, left=self.left * weights.astype(self.left.dtype), _dense={}, _spent={})

    def release(self) -> None:
        """Free the operators that were multiplied out."""
        self._dense.clear()
        self._spent.clear()

    def _core(self, code: int) -> _Core:
        if code not in self._trimmed:
            start, stop = self.starts[code : code + 2]
            indptr = self.cores.indptr[start : stop + 1]
            entries = slice(indptr[0], indptr[-1])
            cols, indices = np.unique(self.cores.indices[entries], return_inverse=True)
            data, shape = self.cores.data[entries], (stop - start, len(cols))
            matrix = sparse.csr_array((data, indices, indptr - indptr[0]), shape=shape)
            cost = _SPARSE_COST * len(data)
            if shape[0] * shape[1] <= cost // 2:
                matrix, cost = matrix.toarray(), int(shape[0] * shape[1])
            self._trimmed[code] = _Core(self.rows[start:stop], cols, matrix, cost)
        return self._trimmed[code]

    def dense(self, code: int) -> np.ndarray:
        """Return one operator, multiplied out."""
        if code in self._dense:
            return self._dense[code]
        rows, cols, matrix, _ = self._core(code)
        if len(rows) <= len(cols):
            return self.left[rows].T @ (matrix @ self.right[cols])
        return (matrix.T @ self.left[rows]).T @ self.right[cols]

    @cached_property
    def table(self) -> np.ndarray | None:
        """All operators in one array, if that is small."""
        n_codes = len(self.starts) - 1
        if 8 * n_codes * self.states**2 > _TABLE_BYTES:
            return None
        return np.stack([self.dense(code) for code in range(n_codes)])

    def _apply(self, vectors: np.ndarray, code: int) -> np.ndarray:
        if code not in self._dense:
            rows, cols, matrix, cost = self._core(code)
            n, outer = self.states, self.states * (len(rows) + len(cols))
            loss = len(vectors) * (outer + cost - n * n) + _COPY_COST * outer
            self._spent[code] = self._spent.get(code, 0) + loss
            repaid = self._spent[code] > n * (cost + n * min(len(rows), len(cols)))
            if not repaid or self.left.itemsize * n * n * (len(self._dense) + 1) > self._budget:
                return vectors @ self.left[rows].T @ matrix @ self.right[cols]
            self._dense[code] = self.dense(code)
        return vectors @ self._dense[code]

    @cached_property
    def _budget(self) -> float:
        return min(_DENSE_BYTES, memory_limit() / 8)

    def advance(self, vectors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return each row of ``vectors`` times the operator of its code."""
        vectors = vectors.astype(self.left.dtype, copy=False)
        result = np.empty_like(vectors)
        order = np.argsort(codes, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            if len(group):
                result[group] = self._apply(vectors[group], int(codes[group[0]]))
        return result

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Return A_σ ``vector`` for every code, as the rows of a matrix."""
        parts = (self.cores @ (self.right @ vector), self.rows, self.starts)
        return sparse.csr_array(parts, shape=(len(self.starts) - 1, len(self.left))) @ self.left

    def total(self) -> np.ndarray:
        """Return the sum of the operators."""
        n_rows = len(self.rows)
        parts = (np.ones(n_rows), self.rows, np.arange(n_rows + 1))
        gather = sparse.csc_array(parts, shape=(len(self.left), n_rows))
        return self.left.T @ (gather @ self.cores @ self.right)
