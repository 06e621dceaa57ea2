"""The operations on a matrix that is stored as two thin factors and never built."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from matchless.assignment.api import match
from matchless.costs.duplicates import first_equal_rows
from matchless.permutation.forms import Form, FormName, Nonlinearity
from matchless.permutation.sampled import SampledPermutation
from matchless.permutation.tensors import (
    Operator,
    as_indices,
    multiply,
)
from matchless.runtime.checks import finite_array, whole_number
from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import Array
from matchless.tensors.blocks import batch_shape, over_rows, take_rows
from matchless.tensors.precision import without_autocast
from matchless.tensors.sparse import pair_products


class FactoredMatrix(nn.Module, Operator):
    """A matrix ``P`` whose entries follow from the cosines between the rows of two factors.

    ``LowRankPermutation`` supplies the factors and the settings of the form.
    """

    v: Tensor
    w: Tensor
    form: FormName
    threshold: float
    scale: float | Tensor
    nonlinearity: Nonlinearity | None
    _generator: torch.Generator | None

    def _form(self) -> Form:
        return Form(self.form == "softmax", self.threshold, self.scale, self.nonlinearity)

    @property
    def _dtype(self) -> torch.dtype:
        return torch.promote_types(self.v.dtype, self.w.dtype)

    @property
    def rank(self) -> int:
        """The width of the factors."""
        return self.v.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``P``: the batch dimensions, the rows and the columns."""
        return (*batch_shape(self.v, self.w), self.v.shape[-2], self.w.shape[-2])

    @property
    def T(self) -> "Transpose":
        """The transpose: ``p.T @ x`` undoes ``p @ x``."""
        return Transpose(self)

    def factors(self, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        """Return ``v`` and ``w`` with rows of length one.

        Args:
            dtype: The type to return. The default is the factors' own, but at least float32.
        """
        dtype = dtype or torch.promote_types(self._dtype, torch.float32)
        return unit_rows(self.v.to(dtype)), unit_rows(self.w.to(dtype))

    def forward(self, x: Array) -> Tensor:
        """Return ``P @ x``, which may also be written ``p @ x``.

        Args:
            x: A value for each column of ``P``, shape ``(n,)`` or ``(..., n, d)``.
        """
        return self._multiply(self._form().times, x, self.w.shape[-2])

    def __matmul__(self, x: Array) -> Tensor:
        return self(x)

    def _multiply(
        self, product: Callable[[Tensor, Tensor, Tensor], Tensor], x: Array, length: int
    ) -> Tensor:
        return multiply(
            lambda x: product(*self.factors(x.dtype), x), x, length, self.v.device, self._dtype
        )

    def entries(self, rows: Array, cols: Array) -> Tensor:
        """Return ``P[..., rows, cols]``. Under the softmax, each distinct row takes O(n) time.

        Args:
            rows: The row of each entry.
            cols: The column of each entry. It is broadcast against ``rows``.
        """
        form, (v, w) = self._form(), self.factors()
        i, j = torch.broadcast_tensors(
            as_indices(rows, "rows", v.shape[-2], v.device),
            as_indices(cols, "cols", w.shape[-2], v.device),
        )
        scores = form.scores(pair_products(v, w, i.flatten(), j.flatten()))
        if form.softmax:
            distinct, inverse = i.flatten().unique(return_inverse=True)
            normalizers = form.log_normalizers(take_rows(v, distinct), w)
            scores = (scores - normalizers[..., inverse]).exp()
        return scores.reshape((*self.shape[:-2], *i.shape))

    def _ones(self, shape: int | tuple[int, ...]) -> Tensor:
        return self.v.new_ones(shape, dtype=self._dtype)

    def row_sums(self) -> Tensor:
        """Return the sum of each row, shape ``(..., n)``."""
        if self.form == "softmax":
            return self._ones(self.shape[:-1])
        return self @ self._ones(self.shape[-1])

    def column_sums(self) -> Tensor:
        """Return the sum of each column, shape ``(..., n)``."""
        return self.T @ self._ones(self.shape[-2])

    def column_penalty(self) -> Tensor:
        """Return the sum of ``(s - 1)²`` over all row and column sums ``s``, shape ``(...)``."""
        return sum_penalty(self.row_sums()) + sum_penalty(self.column_sums())

    def log_likelihood(self, matches: Array) -> Tensor:
        """Return ``log P[i, matches[i]]`` for each row, shape ``(..., n)``.

        The ReLU form adds 1e-5 inside the logarithm, and takes only O(n) time.

        Args:
            matches: The known column of each row, shape ``(..., n)``.
        """
        return self._form().log_entries(*self.factors(), self._matches(matches))

    def sample(self, matches: Array, k: int = 1) -> SampledPermutation:
        """Draw the stochastic form: in each row, the known match and ``k`` other columns.

        It offers ``@`` and ``log_likelihood()`` in O(n k) time. Each call draws afresh.

        Args:
            matches: The known column of each row, shape ``(..., n)``.
            k: How many other columns each row is compared with. It must be less than ``n``.
        """
        n = self.shape[-2]
        if whole_number(k, "k", least=1) >= n:
            raise InputError(
                "{option} must be below the number of rows, {n}, but is {k}.",
                option=Option("k"),
                n=n,
                k=k,
            )
        v, w = self.factors()
        return SampledPermutation(self._form(), v, w, self._matches(matches), k, self._generator)

    def _matches(self, matches: Array) -> Tensor:
        *_, n, m = self.shape
        matches = as_indices(matches, "matches", m, self.v.device)
        if matches.shape[-1:] != (n,):
            raise InputError(f"matches must have shape (..., {n}), not {tuple(matches.shape)}.")
        return matches

    def to_dense(self) -> Tensor:
        """Return the whole matrix. This alone takes n² memory."""
        with without_autocast(self.v):
            return self._form().dense(*self.factors())

    def _directions(self) -> tuple[Tensor, Tensor]:
        """Return unit factors whose products rise with the entries of ``P``."""
        v, w = (factor.detach() for factor in self.factors())
        # A learned scale may have passed through zero, and then prefers the lowest cosines.
        flipped = self.form == "softmax" and bool(torch.as_tensor(self.scale).lt(0).all())
        return -v if flipped else v, w

    def argmax(self) -> Tensor:
        """Return the column of each row's greatest cosine. Two rows may share one."""
        v, w = self._directions()
        width = batch_shape(v, w).numel() * w.shape[-2]
        return over_rows(lambda v, w: (v @ w.mT).argmax(-1, True), width, [v], [w])[..., 0]

    def to_indices(self, *, threads: int | None = None, progress: bool | None = None) -> Tensor:
        """Round to the true permutation with the greatest sum of cosines, shape ``(..., n)``.

        Under the softmax that is the most likely one. The exact solver finds it.

        Args:
            threads: The most threads to use. The default is all cores.
            progress: Whether to show a progress bar. By default it appears only in a terminal.
        """
        *batch, n, m = self.shape
        if n > m:
            raise InputError(f"{n:,} rows cannot each take a different one of {m:,} columns.")
        v, w = self._directions()
        vs = np.broadcast_to(finite_array(v, "v"), (*batch, n, self.rank))
        ws = np.broadcast_to(finite_array(w, "w"), (*batch, m, self.rank))
        device = choose_device(None, v)
        found = [_round(vs[i], ws[i], device, threads, progress) for i in np.ndindex(*batch)]
        return torch.from_numpy(np.array(found, np.int64)).view(*batch, n).to(v.device)


class Transpose(Operator):
    """The transpose of a ``LowRankPermutation``, which multiplies with ``@``."""

    def __init__(self, original: FactoredMatrix) -> None:
        self.T = original

    def __matmul__(self, x: Array) -> Tensor:
        return self.T._multiply(self.T._form().transposed_times, x, self.T.v.shape[-2])

    def to_dense(self) -> Tensor:
        """Return the whole matrix."""
        return self.T.to_dense().mT


def sum_penalty(sums: Tensor) -> Tensor:
    """Return how far row or column sums are from a permutation's."""
    return (sums - 1).square().sum(-1)


def _round(
    v: np.ndarray, w: np.ndarray, device: str, threads: int | None, progress: bool | None
) -> np.ndarray:
    """Return a column of its own for each unit row of ``v``, with the greatest sum of cosines."""
    # Equal rows have cosine 1, which nothing beats, so an exact code is decoded by looking them up.
    columns = first_equal_rows(np.concatenate([w, v]))[len(w) :]
    if columns.max() < len(w) and np.bincount(columns).max() == 1:
        return columns
    return match(v, w, metric="dot", device=device, threads=threads, progress=progress).cols


def unit_rows(rows: Tensor) -> Tensor:
    """Return ``rows`` at length one. A row of zeros stays as it is."""
    return nn.functional.normalize(rows, dim=-1, eps=torch.finfo(rows.dtype).tiny ** 0.5)
