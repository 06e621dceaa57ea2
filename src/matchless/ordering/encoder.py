"""A fixed-size representation of a set: order it, then read it."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from matchless.ordering.base import Ordering
from matchless.ordering.layer import PermutationOptimization
from matchless.runtime.checks import one_of, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.tensors.precision import without_autocast

# Sets up to this size are padded to one length, since a call costs more than their padding.
_SMALL_SET = 8


class SetEncoder(nn.Module):
    """Map each set to one vector that does not depend on the order of its elements.

    Call it on a padded batch, ``encoder(x, mask=mask)``, or as an aggregation of PyTorch
    Geometric, ``encoder(x, index)``. An empty set gives zeros.

    Args:
        features: The width of an element.
        out_features: The width of the result.
        reader: ``"lstm"`` gives its state after the last element. ``"cnn"`` gives the mean of two
            convolutions along the sequence, or over a lattice of up to three axes.
        ordering: The layer that orders; by default ``PermutationOptimization(features)``.

    Example:
        >>> encoder = SetEncoder(3, 8)
        >>> encoder(torch.rand(5, 3), torch.tensor([1, 0, 1, 1, 0])).shape
        torch.Size([2, 8])
    """

    def __init__(
        self,
        features: int,
        out_features: int,
        reader: Literal["lstm", "cnn"] = "lstm",
        ordering: Ordering | None = None,
    ) -> None:
        super().__init__()
        self.out_features = width = whole_number(out_features, "out_features", least=1)
        self.ordering = PermutationOptimization(features) if ordering is None else ordering
        if self.ordering.features != features:
            raise InputError(
                "{features} does not fit {ordering}, which takes {count}.",
                features=Option("features", features),
                ordering=Option("ordering"),
                count=self.ordering.features,
            )
        self.reader: nn.LSTM | nn.ModuleList
        one_of(reader, "reader", ("lstm", "cnn"))
        if reader == "lstm":
            self.reader = nn.LSTM(features, width, batch_first=True)
        else:
            if (axes := len(self.ordering.shape or [0])) > 3:
                raise InputError(
                    "{option} takes up to 3 axes, but the lattice has {axes}.",
                    option=Option("reader", "cnn"),
                    axes=axes,
                )
            convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1]
            self.reader = nn.ModuleList(
                convolution(inputs, width, 3, padding=1) for inputs in (features, width)
            )

    def reset_parameters(self) -> None:
        """Draw new weights, as PyTorch Geometric asks of an aggregation."""
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Return ``(sets, out_features)``.

        Args:
            x: ``(batch, n, features)``, or the elements of all sets as ``(total, features)``.
            index: The set of each of those elements, in any order.
            ptr: In place of ``index``, where each set begins, and then ``total``.
            dim_size: The number of sets, if the last may be empty.
            dim: The axis of the elements, which must be the first of two.
            mask: For a batch, ``(batch, n)``: True at real elements.
        """
        if x.ndim == 3 and index is None and ptr is None:
            return self._encode(x, mask)
        if x.ndim != 2 or dim not in (0, -2) or mask is not None:
            raise InputError(
                "give x as (batch, n, features) with mask=, or as (total, features) with index; "
                f"x has shape {tuple(x.shape)} and dim is {dim}."
            )
        if index is None:
            ptr = torch.tensor([0, len(x)], device=x.device) if ptr is None else ptr
            index = torch.repeat_interleave(ptr.diff())
        if dim_size is None and ptr is not None:
            dim_size = len(ptr) - 1
        if index.shape != x.shape[:1] or index.dtype not in (torch.int32, torch.int64):
            raise InputError(
                f"index must hold one integer for each of {len(x)} elements, "
                f"but is {index.dtype} of shape {tuple(index.shape)}."
            )
        if len(index) and not 0 <= index.min() <= index.max() < (dim_size or math.inf):
            raise InputError(
                f"index runs from {int(index.min())} to {int(index.max())}, "
                f"but must be at least 0 and below dim_size ({dim_size})."
            )
        return self._encode_groups(
            x[index.argsort(stable=True)], index.bincount(minlength=dim_size or 0)
        )

    def _encode_groups(self, x: Tensor, sizes: Tensor) -> Tensor:
        """Encode consecutive runs of ``x``. Like sizes go together, so that none is padded far."""
        starts = sizes.cumsum(0) - sizes
        encoded = x.new_zeros(len(sizes), self.out_features)
        classes = sizes.clamp(min=_SMALL_SET).float().log2().ceil() * (sizes > 0)
        for size_class in classes[sizes > 0].unique():
            (sets,) = torch.where(classes == size_class)
            n = max(int(sizes[sets].max()), math.prod(self.ordering.shape or ()))
            places = torch.arange(n, device=x.device)
            padded = x[(starts[sets, None] + places).clamp(max=len(x) - 1)]
            encoded[sets] = self._encode(padded, places < sizes[sets, None]).to(x.dtype)
        return encoded

    def _encode(self, x: Tensor, mask: Tensor | None) -> Tensor:
        ordered = self.ordering(x, mask)
        batch, n, _ = x.shape
        if not batch * n:
            return x.new_zeros(batch, self.out_features)
        sizes = torch.full((batch,), n, device=x.device) if mask is None else mask.sum(1)
        if isinstance(self.reader, nn.LSTM):
            # Under autocast, an LSTM fails on a processor that lacks the narrow type.
            with without_autocast(ordered):
                states, _ = self.reader(ordered.to(next(self.reader.parameters()).dtype))
            return states[torch.arange(batch, device=x.device), sizes - 1] * (sizes > 0)[:, None]
        shape = self.ordering.shape or (n,)
        real = (torch.arange(n, device=x.device) < sizes[:, None]).view(batch, 1, *shape)
        cells = ordered.mT.unflatten(2, shape)
        for convolution in self.reader:
            cells = convolution(cells).relu() * real
        return cells.flatten(2).sum(2) / sizes.clamp(min=1)[:, None]
