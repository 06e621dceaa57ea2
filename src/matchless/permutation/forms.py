"""How a block of cosines becomes whole rows of the permutation matrix."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import pad

_FLOOR = 1e-5  # The paper's: it keeps the logarithm finite below the threshold.


@dataclass(frozen=True)
class Form:
    """A snapshot of the settings, so that a backward pass sees those of its forward pass.

    Attributes:
        softmax: Whether entries are ``softmax(scale * g(cosine))`` along rows, or
            ``g(cosine - threshold) / g(1 - threshold)``.
        nonlinearity: ``g``. It defaults to the identity under the softmax, and otherwise to ReLU.
    """

    softmax: bool
    threshold: float
    scale: float | Tensor
    nonlinearity: Callable[[Tensor], Tensor] | None

    def scores(self, cosines: Tensor) -> Tensor:
        """Return the logits of the softmax form, or else the entries. Works entry by entry."""
        if self.softmax:
            return self.scale * (self.nonlinearity(cosines) if self.nonlinearity else cosines)
        if self.nonlinearity is None:
            return (cosines - self.threshold).relu_() / (1 - self.threshold)
        peak = self.nonlinearity(cosines.new_full((1,), 1 - self.threshold))
        return self.nonlinearity(cosines - self.threshold) / peak

    def folded(self, v: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        """Return the factors with the scale or threshold worked in, where the form allows."""
        if self.nonlinearity is not None:
            return v, w
        if self.softmax:
            return self.scale * v, w
        return pad(v, (0, 1), value=-self.threshold) / (1 - self.threshold), pad(w, (0, 1), value=1)

    def row_scores(self, v: Tensor, w: Tensor) -> Tensor:
        """Return the ``scores`` of whole rows, from ``folded`` factors."""
        if self.nonlinearity is not None:
            return self.scores(v @ w.mT)
        return v @ w.mT if self.softmax else (v @ w.mT).relu_()

    def weights(self, scores: Tensor) -> Tensor:
        """Return the entries of whole rows."""
        return scores.softmax(-1) if self.softmax else scores

    def log_weights(self, scores: Tensor) -> Tensor:
        """Return the logarithms of the entries of whole rows."""
        return scores.log_softmax(-1) if self.softmax else (scores + _FLOOR).log()
