"""The learnable permutation: how it is made, annealed, saved and loaded."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from matchless.permutation.codes import spherical_code
from matchless.permutation.factored import FactoredMatrix, unit_rows
from matchless.permutation.forms import FormName, Nonlinearity
from matchless.permutation.ranks import check_rank, checked_threshold, rank_for
from matchless.permutation.tensors import (
    as_permutation,
    as_tensor,
    torch_device,
)
from matchless.runtime.checks import finite_array, one_of, real_number, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.types import Array, Device

_PAPER_THRESHOLD, _PAPER_SCALE = 0.5, 40.0
# A learned scale starts so low that every row feels every column. On shuffled rows, a start of 1
# recovers them all, a start of 4 about three quarters, and the paper's fixed scale a tenth.
_FIRST_LEARNED_SCALE = 1.0


class LowRankPermutation(FactoredMatrix):
    """A soft permutation ``P``, a function of the cosines ``S`` between rows of ``v`` and ``w``.

    Row ``i`` of ``P`` points at the column that it takes, so ``p @ x`` is ``x[indices]``. Every
    operation is exact, differentiable and batched, and takes memory that grows with ``n``, in
    the backward pass too. Products take O(n²) time.

    By default ``P`` is a softmax whose scale is learned. It starts soft and sharpens as it trains.

    Args:
        n: The number of rows. The factors start as Gaussian random directions.
        rank: The width of the factors. The default is ``rank_for(n, threshold)``.
        form: One of the paper's forms. ``"relu"`` is ``relu(S - threshold) / (1 - threshold)``, and
            ``"softmax"`` is ``softmax(scale * S)`` along each row. Giving a ``threshold`` or a
            ``nonlinearity`` implies ``"relu"``, and giving a ``scale`` implies ``"softmax"``.
        threshold: The cosine below which the ReLU form is zero, by default 0.5. It can be set again
            later.
        scale: The inverse temperature of the softmax form, by default 40. It can be set again
            later, and it may be a parameter.
        nonlinearity: An increasing function of each entry. It replaces the ReLU, and is scaled so
            that a cosine of 1 gives 1. Under the softmax it is applied to the cosines.
        frozen: ``"v"`` or ``"w"`` keeps that factor out of training.
        batch: The leading dimensions, for several permutations at once.
        seed: The seed of the factors and of the draws of ``sample``. Without one, they come from
            torch's generator, which ``torch.manual_seed`` sets.
        device: Where the factors live.
        dtype: The floating-point type of the factors.

    Example:
        >>> p = LowRankPermutation.from_indices([2, 0, 1])
        >>> (p @ torch.tensor([10.0, 20.0, 30.0])).tolist(), p.rank, p.to_indices().tolist()
        ([30.0, 10.0, 20.0], 8, [2, 0, 1])
    """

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
                factor.copy_(unit_rows(rows.normal_(generator=self._generator)))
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
        """Wrap two factors of your own, without copying them.

        An ``nn.Parameter`` is trained, a plain tensor is frozen, and a network's output passes its
        gradient on. The rows are normalised at each use. The rank is not checked.

        Args:
            v: The factor of the rows, shape ``(..., n, rank)``.
            w: The factor of the columns, shape ``(..., m, rank)``.
            form: ``"relu"`` or ``"softmax"``. The default is ``"relu"``, unless a ``scale`` is
                given.
            threshold: The cosine below which the ReLU form is zero.
            scale: The inverse temperature of the softmax form, by default 40.
            nonlinearity: An increasing function of each entry. It replaces the ReLU, and is scaled
                so that a cosine of 1 gives 1. Under the softmax it is applied to the cosines.
            seed: The seed of the draws of ``sample``. Without one, they come from torch's
                generator.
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

        Args:
            indices: The column of each row, shape ``(..., n)``.
            rank: The width of the factors. The default is the least of 8, 24 and 64 that holds
                ``n`` rows.
            threshold: The cosine below which an entry is zero.
            device: Where the factors live. The default is the device of ``indices``.
            dtype: The floating-point type of the factors.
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
        """Restore the form, threshold and scale, as ``load_state_dict`` asks.

        Args:
            state: What ``get_extra_state`` returned.
        """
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

    def extra_repr(self) -> str:
        """Return the settings that ``print`` shows."""
        return f"shape={self.shape}, rank={self.rank}, form={self.form!r}"

    def anneal(
        self, start: float, stop: float, steps: int, *, geometric: bool = False
    ) -> Iterator[int]:
        """Yield the numbers of the training steps, and sharpen ``P`` a little before each.

        The schedule moves the scale of the softmax form, or the threshold of the ReLU form.

        Args:
            start: The value at the first step.
            stop: The value at the last step.
            steps: The number of steps.
            geometric: Whether to move by equal ratios instead of equal differences.
        """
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


def _no_threshold() -> InputError:
    return InputError(
        "the default form is a softmax, which has no threshold to move; give {option}.",
        option=Option("form", "relu"),
    )
