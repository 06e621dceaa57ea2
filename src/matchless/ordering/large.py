"""Two forms of the layer for sets too large for an n × n matrix. They are not in the paper.

With comparisons C = UVᵀ − VUᵀ and a uniform start, every step leaves the logits in the span of
[U V], so only their coefficients at each position are kept. Sinkhorn then needs one operation,
``spread``, which streams the rows of the soft permutation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from matchless.ordering.base import Ordering, WideLinear, as_rows, check_finite
from matchless.ordering.cost import inverse_norm, lead
from matchless.ordering.interpolation import gather_at_nodes
from matchless.runtime.checks import whole_number
from matchless.runtime.errors import InputError
from matchless.tensors.attention import spread
from matchless.tensors.precision import in_float64, like, undo_autocast, widen, without_autocast

# A column's sum is kept above this, so that its square in the gradient still fits float32.
_LEAST_SUM = 1e-18


class _FactoredOrdering(Ordering, ABC):
    """The steps on factored comparisons, one set at a time. The last column of V is all ones."""

    def __init__(
        self,
        features: int,
        hidden: int,
        steps: int,
        network: Callable[[Tensor], Tensor] | None,
        outputs: int,
        step_size: float,
        rounds: int,
    ) -> None:
        super().__init__(features, whole_number(steps, "steps", least=1), step_size, rounds)
        self._outputs, self._own_network = outputs, network is None
        if network is None:
            hidden = whole_number(hidden, "hidden", least=1)
            network = nn.Sequential(
                WideLinear(features, hidden), nn.ReLU(), WideLinear(hidden, outputs)
            )
        self.network = network

    def forward(
        self, x: Tensor, mask: Tensor | None = None, values: Tensor | None = None
    ) -> Tensor:
        """Return each set softly ordered.

        Args:
            x: The sets, shape ``(batch, n, features)``.
            mask: Shape ``(batch, n)``, True at real elements, wherever they stand. They fill the
                first positions, and the rest of the output is zero.
            values: What to move in place of ``x``, which then only decides the order. Its shape is
                ``(batch, n, ...)``.
        """
        self._check(x, mask, values)
        values = x if values is None else values
        if not values.numel():
            return values.clone()
        ordered = []
        for index, (elements, rows) in enumerate(zip(x, as_rows(values), strict=True)):
            if mask is not None:
                elements, rows = elements[mask[index]], rows[mask[index]]
            if len(elements):
                outputs = self._embed(elements)
                with without_autocast(x):
                    factors, coefficients = self._optimize(outputs)
                    rows = self._permute(factors, coefficients, rows.to(factors.dtype)).T
            ordered.append(nn.functional.pad(rows, (0, 0, 0, x.shape[1] - len(rows))))
        return torch.stack(ordered).to(values.dtype).reshape(values.shape)

    @torch.no_grad()
    def order(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the element at each position, ``(batch, n)``, with masked elements last.

        Args:
            x: The sets, shape ``(batch, n, features)``.
            mask: Shape ``(batch, n)``, True at real elements, wherever they stand.
        """
        self._check(x, mask)
        if mask is None:
            mask = x.new_ones(x.shape[:2], dtype=torch.bool)
        orders = (~mask).byte().argsort(dim=1, stable=True)
        for elements, order, size in zip(x, orders, mask.sum(1).tolist(), strict=True):
            if size > 1:
                real = undo_autocast(elements[order[:size]])
                with without_autocast(real):
                    outputs = self._embed(in_float64(real) if self._own_network else real)
                check_finite(outputs)
                order[:size] = order[self._round(in_float64(outputs)).to(x.device)]
        return orders

    def _embed(self, elements: Tensor) -> Tensor:
        outputs = self.network(elements)
        if self._outputs == 1 and outputs.ndim == 1:
            outputs = outputs[:, None]
        if outputs.shape != (len(elements), self._outputs):
            raise InputError(
                f"the network must return shape {(len(elements), self._outputs)}, "
                f"but returned {tuple(outputs.shape)}."
            )
        return outputs.to(widen(elements[:0]).dtype)

    def _optimize(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``(n, q)`` factors and ``(q, n)`` coefficients whose product is the logits."""
        u, v = self._factor(outputs)
        factors, partners = torch.cat([u, v], 1), torch.cat([v, -u], 1)  # C = factors @ partnersᵀ
        # The terms of C's squared norm nearly cancel, so they are summed in float64.
        grams = [matrix.T @ matrix for matrix in map(in_float64, (factors, partners))]
        rate = (
            2 * like(self.step_size, u).abs() * like(inverse_norm((grams[0] * grams[1]).sum()), u)
        )
        coefficients = -rate * partners.mean(0)[:, None] * lead(torch.ones_like(u[:, 0]))
        for _ in range(self.steps - 1):
            moved = self._permute(factors, coefficients, partners)
            coefficients = coefficients - rate * lead(moved)
        return factors, coefficients

    def _permute(self, factors: Tensor, coefficients: Tensor, values: Tensor) -> Tensor:
        """Return ``valuesᵀ @ sinkhorn(factors @ coefficients)``."""
        loads = torch.cat([torch.ones_like(factors[:, :1]), values], 1)
        factors, loads = self._compress(factors, coefficients, loads)
        for remaining in reversed(range(self.rounds)):
            moved = spread(factors, coefficients.T, loads[:, :1] if remaining else loads).T
            sums = moved[:1].clamp(min=_LEAST_SUM)
            # The last factor is 1, so this divides the columns by their sums.
            coefficients = torch.cat([coefficients[:-1], coefficients[-1:] - sums.log()])
        return moved[1:] / sums

    def _compress(
        self, factors: Tensor, coefficients: Tensor, loads: Tensor
    ) -> tuple[Tensor, Tensor]:
        return factors, loads

    @abstractmethod
    def _factor(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``u`` and ``v`` whose comparisons are ``u @ v.T - v @ u.T``."""

    @abstractmethod
    def _round(self, outputs: Tensor) -> Tensor:
        """Return the element at each position of the hard order."""


class LowRankOrdering(_FactoredOrdering):
    """The layer with comparisons ``u(a)·v(b) − v(a)·u(b)``, in O(n · rank) memory.

    It equals ``PermutationOptimization`` with that comparator. Time is O(steps · n² · rank).

    Args:
        features: The width of an element.
        hidden: The width of the built-in network.
        steps: How many steps of descent.
        rank: The width of u and of v.
        network: Your own map from ``(n, features)`` to ``(n, 2 * rank)``: u, then v.
        step_size: The first value of the learned step size.
        rounds: Sinkhorn's rounds at each step.
    """

    def __init__(
        self,
        features: int,
        hidden: int = 16,
        steps: int = 6,
        *,
        rank: int = 2,
        network: Callable[[Tensor], Tensor] | None = None,
        step_size: float = 1.0,
        rounds: int = 4,
    ) -> None:
        outputs = 2 * whole_number(rank, "rank", least=1)
        super().__init__(features, hidden, steps, network, outputs, step_size, rounds)

    def _factor(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        # The means' products with each other cancel in C. Taking them out by hand keeps C
        # accurate far from the origin, and exactly zero on equal elements.
        u, v = _center(outputs).chunk(2, 1)
        mean_u, mean_v = outputs.mean(0)[:, None].chunk(2)
        scores = u @ mean_v - v @ mean_u
        return torch.cat([u, scores], 1), torch.cat([v, torch.ones_like(scores)], 1)

    def _round(self, outputs: Tensor) -> Tensor:
        factors, coefficients = self._optimize(outputs)
        # The last factor adds a constant to each position, which no assignment can change.
        positions, elements = coefficients[:-1].T.contiguous(), factors[:, :-1].contiguous()
        from matchless.assignment.api import match  # Training alone needs no Numba.

        best = match(
            positions, elements, metric="dot", threads=torch.get_num_threads(), progress=False
        )
        return torch.tensor(best.cols, device=outputs.device).long()


class ScoreOrdering(_FactoredOrdering):
    """The layer with comparisons ``s(a) − s(b)``, in O(n) memory and time.

    A row of the soft permutation is smooth in its element's score, so rows are computed at a few
    scores and interpolated. Their number grows with the step size, which keeps the error level.
    The hard order is the scores' ascending order.

    Args:
        features: The width of an element.
        hidden: The width of the built-in network.
        steps: How many steps of descent.
        network: Your own map from ``(n, features)`` to ``(n,)`` scores.
        step_size: The first value of the learned step size.
        rounds: Sinkhorn's rounds at each step.

    Example:
        >>> layer = ScoreOrdering(1, network=lambda x: x)
        >>> layer.order(torch.tensor([[[0.9], [0.1], [0.5]]]))
        tensor([[1, 2, 0]])
    """

    def __init__(
        self,
        features: int,
        hidden: int = 16,
        steps: int = 6,
        *,
        network: Callable[[Tensor], Tensor] | None = None,
        step_size: float = 1.0,
        rounds: int = 4,
    ) -> None:
        super().__init__(features, hidden, steps, network, 1, step_size, rounds)

    def _factor(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return _center(outputs), torch.ones_like(outputs)

    def _compress(
        self, factors: Tensor, coefficients: Tensor, loads: Tensor
    ) -> tuple[Tensor, Tensor]:
        slopes = coefficients[0].detach()
        nodes, loads = gather_at_nodes(factors[:, 0], loads, float(slopes.max() - slopes.min()))
        return torch.stack([nodes, torch.ones_like(nodes)], 1), loads

    def _round(self, outputs: Tensor) -> Tensor:
        return outputs[:, 0].argsort(stable=True)


def _center(outputs: Tensor) -> Tensor:
    """Subtract the mean, leaving exact zeros where all rows are equal."""
    offsets = outputs - outputs[:1]
    return offsets - offsets.mean(0)
