"""The stochastic form: each row sees its known match and ``k`` other columns."""

import torch
from torch import Tensor

from matchless.permutation.forms import Form
from matchless.permutation.tensors import Operator, multiply
from matchless.runtime.types import Array
from matchless.tensors.blocks import over_rows, take_rows


class SampledPermutation(Operator):
    """One draw of ``k + 1`` entries a row, in O(n k) memory. ``p.sample`` makes it.

    The rows are put on a ring in random order, and each takes the matches of the rows at ``k``
    random distances from it. So every column, like every row, is drawn exactly ``k + 1`` times.
    """

    def __init__(
        self,
        form: Form,
        v: Tensor,
        w: Tensor,
        matches: Tensor,
        k: int,
        generator: torch.Generator | None,
    ) -> None:
        n = v.shape[-2]
        # The draws are made on the CPU, so that a seed means the same on every device.
        ring = torch.randperm(n, generator=generator, device="cpu").to(v.device)
        shifts = torch.nn.functional.pad(_distinct(k, n - 1, generator) + 1, (1, 0)).to(v.device)
        seats = torch.empty_like(ring).scatter_(0, ring, torch.arange(n, device=v.device))
        self._form, self._matches, self._length = form, matches, w.shape[-2]
        self._others = ring.repeat(2)[seats[:, None] + shifts]
        matched = take_rows(w, matches)

        def cosines(v: Tensor, others: Tensor, matched: Tensor) -> Tensor:
            return (_neighbours(matched, others) * v[..., None, :]).sum(-1)

        drawn = over_rows(cosines, self._width(matched), [v, self._others], [matched])
        self._scores = form.scores(drawn)

    @property
    def columns(self) -> Tensor:
        """The columns drawn, shape ``(..., n, k + 1)``. The first is the match."""
        return self._matches[..., self._others]

    @property
    def weights(self) -> Tensor:
        """The entries in ``columns``. Under the softmax, each row of them sums to 1."""
        return self._form.weights(self._scores)

    def log_likelihood(self) -> Tensor:
        """Return the logarithm of each row's entry at its match, shape ``(..., n)``."""
        return self._form.log_weights(self._scores)[..., 0]

    def __matmul__(self, x: Array) -> Tensor:
        def product(x: Tensor) -> Tensor:
            matched = take_rows(x, self._matches)

            def mix(weights: Tensor, others: Tensor, matched: Tensor) -> Tensor:
                return (_neighbours(matched, others) * weights[..., None]).sum(-2)

            return over_rows(mix, self._width(matched), [self.weights, self._others], [matched])

        return multiply(product, x, self._length, self._scores.device, self._scores.dtype)

    def _width(self, matched: Tensor) -> int:
        return matched[..., 0, :].numel() * self._others.shape[1]


def _neighbours(matched: Tensor, others: Tensor) -> Tensor:
    return matched.index_select(-2, others.flatten()).unflatten(-2, others.shape)


def _distinct(k: int, count: int, generator: torch.Generator | None) -> Tensor:
    if k == 1:  # The usual case needs no shuffle.
        return torch.randint(count, (1,), generator=generator, device="cpu")
    return torch.randperm(count, generator=generator, device="cpu")[:k]
