"""How the cosines between two factors become the entries of the permutation matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from matchless.tensors import attention
from matchless.tensors.blocks import batch_shape, over_rows, row_blocks, take_rows

FormName = Literal["relu", "softmax"]
Nonlinearity = Callable[[Tensor], Tensor]

_FLOOR = 1e-5  # The paper's: it keeps the logarithm finite below the threshold.


@dataclass(frozen=True)
class Form:
    """A snapshot of the settings, so that a backward pass sees those of its forward pass.

    The methods take factors ``v`` and ``w`` with unit rows, and call the whole matrix ``P``.

    Attributes:
        softmax: Whether entries are ``softmax(scale * g(cosine))`` along rows, or
            ``g(cosine - threshold) / g(1 - threshold)``.
        nonlinearity: ``g``. It defaults to the identity under the softmax, and otherwise to ReLU.
    """

    softmax: bool
    threshold: float
    scale: float | Tensor
    nonlinearity: Nonlinearity | None

    def scores(self, cosines: Tensor) -> Tensor:
        """Return the logits of the softmax form, or else the entries. Works entry by entry."""
        if self.softmax:
            return self.scale * (self.nonlinearity(cosines) if self.nonlinearity else cosines)
        if self.nonlinearity is None:
            return (cosines - self.threshold).relu_() / (1 - self.threshold)
        peak = self.nonlinearity(cosines.new_ones(1) - self.threshold)
        return self.nonlinearity(cosines - self.threshold) / peak

    def weights(self, scores: Tensor) -> Tensor:
        """Return the entries of whole rows."""
        return scores.softmax(-1) if self.softmax else scores

    def log_weights(self, scores: Tensor) -> Tensor:
        """Return the logarithms of the entries of whole rows."""
        return scores.log_softmax(-1) if self.softmax else (scores + _FLOOR).log()

    def dense(self, v: Tensor, w: Tensor) -> Tensor:
        """Return ``P``, or those of its rows that ``v`` holds."""
        return self.weights(self._row_scores(v, w))

    def times(self, v: Tensor, w: Tensor, x: Tensor) -> Tensor:
        """Return ``P @ x``."""
        width = _row_entries(v, w, x)
        if self._streams_attention(v, width):
            return attention.attend(*self._as_attention(v, w), x, self.softmax)
        return over_rows(lambda v, w, x: self.dense(v, w) @ x, width, [v], [w, x])

    def transposed_times(self, v: Tensor, w: Tensor, x: Tensor) -> Tensor:
        """Return ``P.mT @ x``."""
        width = _row_entries(v, w, x)
        if self._streams_attention(v, width):
            return attention.spread(*self._as_attention(v, w), x, self.softmax)
        return over_rows(lambda v, x, w: x.mT @ self.dense(v, w), width, [v, x], [w], add=True).mT

    def log_normalizers(self, v: Tensor, w: Tensor) -> Tensor:
        """Return the logarithm of the softmax's denominator in each row, shape ``(..., n)``."""

        def of_rows(v: Tensor, w: Tensor) -> Tensor:
            # This is logsumexp, which torch takes several times as long over on underflow.
            logits = self._row_scores(v, w)
            return logits[..., :1] - logits.log_softmax(-1)[..., :1]

        return over_rows(of_rows, _row_entries(v, w), [v], [w])[..., 0]

    def log_entries(self, v: Tensor, w: Tensor, columns: Tensor) -> Tensor:
        """Return ``log P[i, columns[i]]`` for each row, shape ``(..., n)``."""
        if not self.softmax:
            return self.log_weights(self.scores((v * take_rows(w, columns)).sum(-1)))

        def of_rows(v: Tensor, columns: Tensor, w: Tensor) -> Tensor:
            return self.log_weights(self._row_scores(v, w)).gather(-1, columns)

        batch = batch_shape(v, w, columns[..., None])
        parts = [v.expand(*batch, -1, -1), columns.expand(*batch, -1)[..., None]]
        return over_rows(of_rows, _row_entries(parts[0], w), parts, [w])[..., 0]

    def _row_scores(self, v: Tensor, w: Tensor) -> Tensor:
        if self.nonlinearity is not None:
            return self.scores(v @ w.mT)
        queries, keys = self._as_attention(v, w)
        return queries @ keys.mT if self.softmax else (queries @ keys.mT).relu_()

    def _streams_attention(self, v: Tensor, width: int) -> bool:
        """Return whether ``P`` is plain attention, and too large to make in one block."""
        return self.nonlinearity is None and len(row_blocks(v, width)) > 1

    def _as_attention(self, v: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        """Return queries and keys whose products have the scale or the threshold worked in."""
        if self.softmax:
            return self.scale * v, w
        queries = torch.cat([v, torch.zeros_like(v[..., :1]) - self.threshold], -1)
        return queries / (1 - self.threshold), torch.cat([w, torch.ones_like(w[..., :1])], -1)


def _row_entries(v: Tensor, w: Tensor, *others: Tensor) -> int:
    """Return the number of entries in one row of ``P``, over the whole batch."""
    return batch_shape(v, w, *others).numel() * w.shape[-2]
