"""A permutation matrix that is stored as two thin factors and never built."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from matchless.permutation.codes import spherical_code
from matchless.permutation.forms import Form
from matchless.permutation.ranks import check_rank, checked_threshold, rank_for
from matchless.permutation.rounding import round_factors
from matchless.permutation.sampled import SampledPermutation
from matchless.permutation.tensors import as_indices, as_permutation, as_tensor, multiply
from matchless.runtime.checks import finite_array, real_number, whole_number
from matchless.runtime.devices import choose_device
from matchless.tensors.attention import attend
from matchless.tensors.blocks import over_rows, take_rows
from matchless.tensors.sparse import pair_products


class LowRankPermutation(nn.Module):
    """A soft permutation ``P``, a function of the cosines ``S`` between rows of ``v`` and ``w``.

    Row ``i`` of ``P`` points at the column that it takes, so ``p @ x`` is ``x[indices]``. Every
    operation is exact, differentiable and batched, and takes memory that grows with ``n``, in
    the backward pass too. Products take O(n²) time.

    Args:
        n: The number of rows. The factors start as Gaussian random directions.
        rank: Their width. The default is ``rank_for(n, threshold)``.
        form: ``"relu"`` is ``relu(S - threshold) / (1 - threshold)``, and ``"softmax"`` is
            ``softmax(scale * S)`` along each row.
        threshold: Of the ReLU form. It can be set again later.
        scale: The inverse temperature of the softmax form; likewise. It may be a parameter.
        nonlinearity: An increasing function of each entry. It replaces the ReLU, scaled so that a
            cosine of 1 gives 1; or under the softmax it is applied to ``S``.
        frozen: ``"v"`` or ``"w"`` keeps that factor out of training.
        batch: Leading dimensions, for several permutations at once.
        seed: Of the factors, and of the draws of ``sample``.
        device: ``"cpu"`` or ``"cuda"``.
        dtype: Of the factors.

    Example:
        >>> p = LowRankPermutation.from_indices([2, 0, 1])
        >>> (p @ torch.tensor([10.0, 20.0, 30.0])).tolist(), p.rank, p.to_indices().tolist()
        ([30.0, 10.0, 20.0], 8, [2, 0, 1])
    """

    v: Tensor
    w: Tensor

    def __init__(
        self,
        n: int,
        rank: int | None = None,
        *,
        form: Literal["relu", "softmax"] = "relu",
        threshold: float = 0.5,
        scale: float | Tensor = 40.0,
        nonlinearity: Callable[[Tensor], Tensor] | None = None,
        frozen: Literal["v", "w"] | None = None,
        batch: int | Sequence[int] = (),
        seed: int = 0,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self._configure(form, threshold, scale, nonlinearity, seed)
        n = whole_number(n, "n", least=1)
        rank = rank_for(n, threshold) if rank is None else whole_number(rank, "rank", least=1)
        if form == "relu":
            check_rank(n, rank, threshold)
        if frozen not in (None, "v", "w"):
            raise ValueError(f"frozen must be 'v', 'w' or None, but is {frozen!r}.")
        sizes = [whole_number(size, "batch", least=1) for size in np.atleast_1d(batch)]
        for name in ("v", "w"):
            rows = _unit(torch.randn(*sizes, n, rank, generator=self._generator, dtype=dtype))
            setattr(self, name, nn.Parameter(rows.to(choose_device(device)), name != frozen))

    @classmethod
    def from_factors(
        cls,
        v: Any,
        w: Any,
        *,
        form: Literal["relu", "softmax"] = "relu",
        threshold: float = 0.5,
        scale: float | Tensor = 40.0,
        nonlinearity: Callable[[Tensor], Tensor] | None = None,
        seed: int = 0,
    ) -> Self:
        """Wrap factors of shapes ``(..., n, rank)`` and ``(..., m, rank)`` without copying them.

        An ``nn.Parameter`` is trained, a plain tensor is frozen, and a network's output passes
        its gradient on. Rows are normalised at each use. The rank is taken as it is.
        """
        self = cls.__new__(cls)
        self._configure(form, threshold, scale, nonlinearity, seed)
        device = choose_device(None, v, w)
        for name, value in (("v", v), ("w", w)):
            factor = as_tensor(value, device)
            if factor.ndim < 2 or factor.numel() == 0:
                raise ValueError(f"{name} must have shape (..., n, rank), not {(*factor.shape,)}.")
            if factor.is_complex() or not factor.detach().sum().isfinite():
                finite_array(factor, name)
            if isinstance(factor, nn.Parameter):
                self.register_parameter(name, factor)
            else:
                self.register_buffer(name, factor if factor.is_floating_point() else factor.float())
        batches = zip(self.v.shape[-3::-1], self.w.shape[-3::-1], strict=False)
        if self.v.shape[-1] != self.w.shape[-1] or any(1 != a != b != 1 for a, b in batches):
            raise ValueError(
                "v and w must share their rank and batch dimensions, but have shapes "
                f"{tuple(self.v.shape)} and {tuple(self.w.shape)}."
            )
        return self

    @classmethod
    def from_indices(
        cls,
        indices: Any,
        rank: int | None = None,
        *,
        threshold: float = 0.5,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """Encode a permutation, or a batch of them, in the ReLU form.

        By default the factors are a kissing code, and every entry is exactly 0 or 1: rank 8 holds
        240 rows, rank 24 holds 196,560, and rank 64 holds 4,194,304. Other ranks, down to 2, need
        a higher threshold. They are exact up to rounding, and float64 by default.
        """
        indices = as_permutation(indices, "indices", choose_device(device, indices))
        rank = None if rank is None else whole_number(rank, "rank", least=1)
        code = spherical_code(indices.shape[-1], checked_threshold(threshold), rank)
        w = torch.from_numpy(code).to(indices.device, dtype)
        return cls.from_factors(nn.Parameter(w[indices]), nn.Parameter(w), threshold=threshold)

    def _configure(
        self,
        form: str,
        threshold: float,
        scale: float | Tensor,
        nonlinearity: Callable[[Tensor], Tensor] | None,
        seed: int,
    ) -> None:
        super().__init__()
        self.form, self.threshold, self.scale = form, threshold, scale
        self.nonlinearity = nonlinearity
        self._generator = torch.Generator().manual_seed(whole_number(seed, "seed"))
        self._form()

    def _form(self) -> Form:
        if self.form not in ("relu", "softmax"):
            raise ValueError(f"form must be 'relu' or 'softmax', but is {self.form!r}.")
        scale = (
            self.scale if isinstance(self.scale, Tensor) else real_number(self.scale, "scale", 0)
        )
        threshold = checked_threshold(self.threshold)
        return Form(self.form == "softmax", threshold, scale, self.nonlinearity)

    @property
    def rank(self) -> int:
        """The width of the factors."""
        return self.v.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``P``: the batch dimensions, the rows and the columns."""
        batch = np.broadcast_shapes(self.v.shape[:-2], self.w.shape[:-2])
        return (*batch, self.v.shape[-2], self.w.shape[-2])

    @property
    def T(self) -> "Transpose":
        """The transpose: ``p.T @ x`` undoes ``p @ x``."""
        return Transpose(self)

    def extra_repr(self) -> str:
        return f"shape={self.shape}, rank={self.rank}, form={self.form!r}"

    def factors(self, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        """Return ``v`` and ``w`` with unit rows."""
        dtype = dtype or torch.promote_types(self.v.dtype, self.w.dtype)
        return _unit(self.v.to(dtype)), _unit(self.w.to(dtype))

    def anneal(
        self, start: float, stop: float, steps: int, *, geometric: bool = False
    ) -> Iterator[int]:
        """Count ``steps`` steps, while the scale (or the ReLU's threshold) moves to ``stop``."""
        ends = real_number(start, "start"), real_number(stop, "stop")
        if geometric and min(ends) <= 0:
            raise ValueError(f"a geometric schedule needs positive ends, but has {ends}.")
        space = np.geomspace if geometric else np.linspace
        for step, value in enumerate(space(*ends, whole_number(steps, "steps")).tolist()):
            setattr(self, "scale" if self.form == "softmax" else "threshold", value)
            yield step

    def forward(self, x: Any) -> Tensor:
        """Return ``P @ x``, for ``x`` of shape ``(n,)`` or ``(..., n, d)``."""

        def product(x: Tensor) -> Tensor:
            form = self._form()
            v, w = form.folded(*self.factors(x.dtype))
            if form.softmax and form.nonlinearity is None:
                return attend(v, w, x)

            def mix(v: Tensor, w: Tensor, x: Tensor) -> Tensor:
                return form.weights(form.row_scores(v, w)) @ x

            return over_rows(mix, self._width(x), [v], [w, x])

        return multiply(product, x, self.shape[-1], self._like())

    def __matmul__(self, x: Any) -> Tensor:
        return self(x)

    def _transposed(self, x: Tensor) -> Tensor:
        form = self._form()
        v, w = form.folded(*self.factors(x.dtype))

        def share(v: Tensor, x: Tensor, w: Tensor) -> Tensor:
            return x.mT @ form.weights(form.row_scores(v, w))

        return over_rows(share, self._width(x), [v, x], [w], add=True).mT

    def _like(self) -> Tensor:
        return self.v if self.v.element_size() >= self.w.element_size() else self.w

    def _width(self, x: Tensor) -> int:
        """Return the number of entries in one row of ``P``, over the batch that ``x`` makes."""
        return int(np.prod(np.broadcast_shapes(self.shape[:-2], x.shape[:-2]))) * self.shape[-1]

    def entries(self, rows: Any, cols: Any) -> Tensor:
        """Return ``P[..., rows, cols]``, for index arrays that broadcast together.

        Under the softmax, each distinct row takes O(n) time.
        """
        form, (v, w) = self._form(), self.factors()
        rows, cols = torch.broadcast_tensors(
            as_indices(rows, "rows", v.shape[-2], v.device),
            as_indices(cols, "cols", w.shape[-2], v.device),
        )
        scores = form.scores(pair_products(v, w, rows.flatten(), cols.flatten()))
        if form.softmax:
            distinct, inverse = rows.flatten().unique(return_inverse=True)

            def total(v: Tensor, w: Tensor) -> Tensor:
                # This is logsumexp, which torch takes several times as long over on underflow.
                scores = form.row_scores(v, w)
                return scores[..., :1] - scores.log_softmax(-1)[..., :1]

            v, w = form.folded(take_rows(v, distinct), w)
            totals = over_rows(total, self._width(v), [v], [w])
            scores = (scores - totals[..., inverse, 0]).exp()
        return scores.reshape((*self.shape[:-2], *rows.shape))

    def row_sums(self) -> Tensor:
        """Return the sum of each row, shape ``(..., n)``."""
        if self.form == "softmax":
            return self._like().new_ones(self.shape[:-1])
        return self @ self._like().new_ones(self.shape[-1])

    def column_sums(self) -> Tensor:
        """Return the sum of each column, shape ``(..., n)``."""
        return self.T @ self._like().new_ones(self.shape[-2])

    def column_penalty(self) -> Tensor:
        """Return the sum of ``(s - 1)²`` over all row and column sums ``s``, shape ``(...)``."""
        return sum_penalty(self.row_sums()) + sum_penalty(self.column_sums())

    def log_likelihood(self, matches: Any) -> Tensor:
        """Return ``log P[i, matches[i]]`` for each row, shape ``(..., n)``.

        The ReLU form adds 1e-5 inside the logarithm, and takes only O(n) time.
        """
        form, (v, w), matches = self._form(), self.factors(), self._matches(matches)
        if not form.softmax:
            return form.log_weights(form.scores((v * take_rows(w, matches)).sum(-1)))
        batch = np.broadcast_shapes(self.shape[:-2], matches.shape[:-1])

        def chosen(v: Tensor, matches: Tensor, w: Tensor) -> Tensor:
            return form.log_weights(form.row_scores(v, w)).gather(-1, matches)

        v, w = form.folded(v, w)
        v, matches = v.expand(*batch, -1, -1), matches.expand(*batch, -1)
        return over_rows(chosen, self._width(v), [v, matches[..., None]], [w])[..., 0]

    def sample(self, matches: Any, k: int = 1) -> SampledPermutation:
        """Draw the stochastic form: in each row, the known match and ``k`` other columns.

        It offers ``@`` and ``log_likelihood()`` in O(n k) time. Each call draws afresh.
        """
        n = self.shape[-2]
        if whole_number(k, "k", least=1) >= n:
            raise ValueError(f"k must be below the number of rows, {n}, but is {k}.")
        v, w = self.factors()
        return SampledPermutation(self._form(), v, w, self._matches(matches), k, self._generator)

    def _matches(self, matches: Any) -> Tensor:
        *_, n, m = self.shape
        matches = as_indices(matches, "matches", m, self.v.device)
        if matches.shape[-1:] != (n,):
            raise ValueError(f"matches must have shape (..., {n}), not {tuple(matches.shape)}.")
        return matches

    def to_dense(self) -> Tensor:
        """Return the whole matrix. This alone takes n² memory."""
        form = self._form()
        return form.weights(form.row_scores(*form.folded(*self.factors())))

    @torch.no_grad()
    def argmax(self) -> Tensor:
        """Return the column of each row's greatest cosine. Two rows may share one."""
        v, w = self.factors()
        best = over_rows(lambda v, w: (v @ w.mT).argmax(-1, True), self._width(v), [v], [w])
        return best[..., 0]

    def to_indices(self, *, threads: int | None = None, progress: bool | None = None) -> Tensor:
        """Round to the true permutation with the greatest sum of cosines, shape ``(..., n)``.

        Under the softmax that is the most likely one. The exact solver finds it.
        """
        *batch, n, m = self.shape
        if n > m:
            raise ValueError(f"{n:,} rows cannot each take a different one of {m:,} columns.")
        with torch.no_grad():
            v, w = self.factors()
        vs = np.broadcast_to(finite_array(v, "v"), (*batch, n, self.rank))
        ws = np.broadcast_to(finite_array(w, "w"), (*batch, m, self.rank))
        device = choose_device(None, v)
        found = [round_factors(vs[i], ws[i], device, threads, progress) for i in np.ndindex(*batch)]
        return torch.tensor(np.array(found), dtype=torch.int64, device=v.device).view(*batch, n)


class Transpose:
    """The transpose of a ``LowRankPermutation``, which multiplies with ``@``."""

    def __init__(self, original: LowRankPermutation) -> None:
        self.T = original

    def __matmul__(self, x: Any) -> Tensor:
        return multiply(self.T._transposed, x, self.T.shape[-2], self.T._like())

    def to_dense(self) -> Tensor:
        """Return the whole matrix."""
        return self.T.to_dense().mT


def sum_penalty(sums: Tensor) -> Tensor:
    """Return how far row or column sums are from a permutation's."""
    return (sums - 1).square().sum(-1)


def _unit(rows: Tensor) -> Tensor:
    return nn.functional.normalize(rows, dim=-1, eps=torch.finfo(rows.dtype).tiny ** 0.5)
