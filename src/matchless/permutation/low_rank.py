"""A permutation matrix that is stored as two thin factors and never built."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from matchless.assignment.api import match
from matchless.costs.duplicates import first_equal_rows
from matchless.permutation.codes import spherical_code
from matchless.permutation.forms import Form
from matchless.permutation.ranks import check_rank, checked_threshold, rank_for
from matchless.permutation.sampled import SampledPermutation
from matchless.permutation.tensors import (
    Operator,
    as_indices,
    as_permutation,
    as_tensor,
    multiply,
    torch_device,
)
from matchless.runtime.checks import finite_array, one_of, real_number, whole_number
from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import Array, Device
from matchless.tensors.blocks import batch_shape, over_rows, take_rows
from matchless.tensors.precision import without_autocast
from matchless.tensors.sparse import pair_products

FormName = Literal["relu", "softmax"]
Nonlinearity = Callable[[Tensor], Tensor]

_PAPER_THRESHOLD, _PAPER_SCALE = 0.5, 40.0
# A learned scale starts so low that every row feels every column. On shuffled rows, a start of 1
# recovers them all, a start of 4 about three quarters, and the paper's fixed scale a tenth.
_FIRST_LEARNED_SCALE = 1.0


class LowRankPermutation(nn.Module, Operator):
    """A soft permutation ``P``, a function of the cosines ``S`` between rows of ``v`` and ``w``.

    Row ``i`` of ``P`` points at the column that it takes, so ``p @ x`` is ``x[indices]``. Every
    operation is exact, differentiable and batched, and takes memory that grows with ``n``, in
    the backward pass too. Products take O(n²) time.

    By default ``P`` is a softmax whose scale is learned. It starts soft and sharpens as it trains.

    Args:
        n: The number of rows. The factors start as Gaussian random directions.
        rank: Their width. The default is ``rank_for(n, threshold)``.
        form: One of the paper's forms. ``"relu"`` is ``relu(S - threshold) / (1 - threshold)``,
            and ``"softmax"`` is ``softmax(scale * S)`` along each row. Giving a ``threshold`` or
            a ``nonlinearity`` implies ``"relu"``, and giving a ``scale`` implies ``"softmax"``.
        threshold: Of the ReLU form, by default 0.5. It can be set again later.
        scale: The inverse temperature of the softmax form, by default 40; likewise. It may be a
            parameter.
        nonlinearity: An increasing function of each entry. It replaces the ReLU, scaled so that a
            cosine of 1 gives 1; or under the softmax it is applied to ``S``.
        frozen: ``"v"`` or ``"w"`` keeps that factor out of training.
        batch: Leading dimensions, for several permutations at once.
        seed: Of the factors, and of the draws of ``sample``. Without one, they come from torch's
            generator, which ``torch.manual_seed`` sets.
        device: Where the factors live.
        dtype: Of the factors.

    Example:
        >>> p = LowRankPermutation.from_indices([2, 0, 1])
        >>> (p @ torch.tensor([10.0, 20.0, 30.0])).tolist(), p.rank, p.to_indices().tolist()
        ([30.0, 10.0, 20.0], 8, [2, 0, 1])
    """

    v: Tensor
    w: Tensor
    form: FormName
    threshold: float
    scale: float | Tensor
    _learns_scale = False

    def __init__(
        self,
        n: int,
        rank: int | None = None,
        *,
        form: FormName | None = None,
        threshold: float | None = None,
        scale: float | Tensor | None = None,
        nonlinearity: Nonlinearity | None = None,
        frozen: Literal["v", "w"] | None = None,
        batch: int | Sequence[int] = (),
        seed: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        n, device = whole_number(n, "n", least=1), torch_device(device)
        learns_scale = form is None and threshold is None and scale is None and nonlinearity is None
        if form is None:
            form = "softmax" if learns_scale or scale is not None else "relu"
        threshold = _PAPER_THRESHOLD if threshold is None else threshold
        self._configure(form, threshold, scale, nonlinearity, seed)
        rank = rank_for(n, threshold) if rank is None else whole_number(rank, "rank", least=1)
        if form == "relu":
            check_rank(n, rank, threshold)
        one_of(frozen, "frozen", ("v", "w", None))
        sizes = [whole_number(size, "batch", least=1) for size in np.atleast_1d(batch)]
        for name in ("v", "w"):
            rows = torch.empty(*sizes, n, rank, device=device, dtype=dtype)
            setattr(self, name, nn.Parameter(rows, requires_grad=name != frozen))
        self._learns_scale = learns_scale
        if learns_scale:
            self.scale = nn.Parameter(self.v.new_empty(()))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw new factors, and return the default form's scale to its first value."""
        for factor in (self.v, self.w):
            if isinstance(factor, nn.Parameter):
                # The draws are made on the CPU, so that a seed means the same on every device.
                rows = torch.empty(factor.shape, dtype=factor.dtype, device="cpu")
                factor.copy_(_unit(rows.normal_(generator=self._generator)))
        if self._learns_scale:
            self.scale = _FIRST_LEARNED_SCALE

    @classmethod
    def from_factors(
        cls,
        v: Array,
        w: Array,
        *,
        form: FormName | None = None,
        threshold: float = _PAPER_THRESHOLD,
        scale: float | Tensor | None = None,
        nonlinearity: Nonlinearity | None = None,
        seed: int | None = None,
    ) -> Self:
        """Wrap factors of shapes ``(..., n, rank)`` and ``(..., m, rank)`` without copying them.

        An ``nn.Parameter`` is trained, a plain tensor is frozen, and a network's output passes
        its gradient on. Rows are normalised at each use. The rank is taken as it is. The
        form is ``"relu"`` unless a ``scale`` is given.
        """
        self = cls.__new__(cls)
        form = form or ("relu" if scale is None else "softmax")
        self._configure(form, threshold, scale, nonlinearity, seed)
        device = torch_device(None, v, w)
        for name, value in (("v", v), ("w", w)):
            factor = as_tensor(value, name, device)
            if factor.ndim < 2 or factor.numel() == 0:
                raise InputError(f"{name} must have shape (..., n, rank), not {(*factor.shape,)}.")
            if not factor.detach().sum().isfinite():
                finite_array(factor, name)
            if isinstance(factor, nn.Parameter):
                self.register_parameter(name, factor)
            else:
                self.register_buffer(name, factor if factor.is_floating_point() else factor.float())
        batches = zip(self.v.shape[-3::-1], self.w.shape[-3::-1], strict=False)
        if self.v.shape[-1] != self.w.shape[-1] or any(1 != a != b != 1 for a, b in batches):
            raise InputError(
                "v and w must share their rank and batch dimensions, but have shapes "
                f"{tuple(self.v.shape)} and {tuple(self.w.shape)}."
            )
        return self

    @classmethod
    def from_indices(
        cls,
        indices: Array,
        rank: int | None = None,
        *,
        threshold: float = _PAPER_THRESHOLD,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """Encode a permutation, or a batch of them, in the ReLU form.

        By default the factors are a kissing code, and every entry is exactly 0 or 1: rank 8 holds
        240 rows, rank 24 holds 196,560, and rank 64 holds 4,194,304. Other ranks, down to 2, need
        a higher threshold. They are exact up to rounding, and float64 by default.
        """
        indices = as_permutation(indices, "indices", torch_device(device, indices))
        rank = None if rank is None else whole_number(rank, "rank", least=1)
        code = spherical_code(indices.shape[-1], checked_threshold(threshold), rank)
        w = as_tensor(torch.from_numpy(code).to(dtype), "code", indices.device)
        return cls.from_factors(nn.Parameter(w[indices]), nn.Parameter(w), threshold=threshold)

    def _configure(
        self,
        form: FormName,
        threshold: float,
        scale: float | Tensor | None,
        nonlinearity: Nonlinearity | None,
        seed: int | None,
    ) -> None:
        super().__init__()
        self.form, self.threshold = form, threshold
        self.scale = _PAPER_SCALE if scale is None else scale
        self.nonlinearity = nonlinearity
        self._generator = None
        if seed is not None:
            self._generator = torch.Generator().manual_seed(whole_number(seed, "seed"))

    def __setattr__(self, name: str, value: Any) -> None:
        # The settings are checked as they are set, so that the forward pass only computes.
        if name == "form":
            one_of(value, "form", ("relu", "softmax"))
        elif name == "threshold":
            value = checked_threshold(value)
            if self._learns_scale and value != self.threshold:
                raise _no_threshold()
        elif name == "scale" and not isinstance(value, Tensor):
            value = real_number(value, "scale", least=0)
            if (learned := self._parameters.get("scale")) is not None:
                learned.detach().fill_(value)  # An optimizer may hold this very parameter.
                return
        super().__setattr__(name, value)

    def get_extra_state(self) -> Tensor:
        """Return the form, threshold and scale for ``state_dict``, which may hold only tensors."""
        scale = self.scale.detach().mean() if isinstance(self.scale, Tensor) else self.scale
        settings = [float(self.form == "softmax"), self.threshold, float(scale)]
        return torch.tensor(settings, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Restore what ``get_extra_state`` returned."""
        softmax, self.threshold, scale = state.tolist()
        self.form = "softmax" if softmax else "relu"
        if not isinstance(self.scale, Tensor):
            self.scale = scale

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if prefix + "v" in state and prefix + "w" in state:
            # Format 1 stored no settings. They are those of the call that made this module, which
            # meant the ReLU form if it named none. That form has no scale to learn.
            if self._learns_scale and prefix + "scale" not in state:
                del self.scale
                self.form, self.scale, self._learns_scale = "relu", _PAPER_SCALE, False
            state.setdefault(prefix + "_extra_state", self.get_extra_state())
        super()._load_from_state_dict(state, prefix, *rest)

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

    def extra_repr(self) -> str:
        return f"shape={self.shape}, rank={self.rank}, form={self.form!r}"

    def factors(self, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        """Return ``v`` and ``w`` with unit rows, by default in float32 or better."""
        dtype = dtype or torch.promote_types(self._dtype, torch.float32)
        return _unit(self.v.to(dtype)), _unit(self.w.to(dtype))

    def anneal(
        self, start: float, stop: float, steps: int, *, geometric: bool = False
    ) -> Iterator[int]:
        """Count ``steps`` steps, while the scale (or the ReLU's threshold) moves to ``stop``."""
        ends = real_number(start, "start"), real_number(stop, "stop")
        if geometric and min(ends) <= 0:
            raise InputError(
                "{option} needs positive ends, but they are {ends}.",
                option=Option("geometric", True),
                ends=ends,
            )
        if self._learns_scale and max(ends) < _FIRST_LEARNED_SCALE:
            raise _no_threshold()  # Such a schedule can only be meant for one.
        space = np.geomspace if geometric else np.linspace
        for step, value in enumerate(space(*ends, whole_number(steps, "steps")).tolist()):
            setattr(self, "scale" if self.form == "softmax" else "threshold", value)
            yield step

    def forward(self, x: Array) -> Tensor:
        """Return ``P @ x``, for ``x`` of shape ``(n,)`` or ``(..., n, d)``."""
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
        """Return ``P[..., rows, cols]``, for index arrays that broadcast together.

        Under the softmax, each distinct row takes O(n) time.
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
        """
        return self._form().log_entries(*self.factors(), self._matches(matches))

    def sample(self, matches: Array, k: int = 1) -> SampledPermutation:
        """Draw the stochastic form: in each row, the known match and ``k`` other columns.

        It offers ``@`` and ``log_likelihood()`` in O(n k) time. Each call draws afresh.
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

    def __init__(self, original: LowRankPermutation) -> None:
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


def _no_threshold() -> InputError:
    return InputError(
        "the default form is a softmax, which has no threshold to move; give {option}.",
        option=Option("form", "relu"),
    )


def _unit(rows: Tensor) -> Tensor:
    return nn.functional.normalize(rows, dim=-1, eps=torch.finfo(rows.dtype).tiny ** 0.5)
