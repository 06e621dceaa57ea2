"""The Permutation-Optimisation layer of Zhang, Hare and Prügel-Bennett (ICLR 2019)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from matchless.ordering.base import Ordering, WideLinear, as_rows, check_finite
from matchless.ordering.comparator import Comparator
from matchless.ordering.cost import Lattice, inverse_norm
from matchless.ordering.sinkhorn_knopp import LEAST_TOLERANCE, sinkhorn
from matchless.runtime.checks import one_of, real_number, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.tensors.precision import in_float64, like, undo_autocast, widen, without_autocast

# One float32 matrix of this side takes 1 GiB, and training keeps several for each step.
MAX_ELEMENTS = 16_384
_LEAST_TEMPERATURE = 1e-12  # Dividing by less could overflow float32.
_LEAST_WAIT = 1e-20  # An exponential draw of exactly 0 would give infinite Gumbel noise.


@dataclass(frozen=True)
class Trace:
    """The layer's workings on one batch. Gradients flow through all of them.

    Attributes:
        comparisons: ``(batch, axes, n, n)``, antisymmetric and not yet normalised. A negative
            entry asks for i before j along that axis. All zero in a layer without steps.
        permutations: ``(batch, steps + 1, n, n)``: the weight of element i at position k, at the
            start and after each step.
        logits: ``(batch, n, n)``, from which the last permutation came.
    """

    comparisons: Tensor
    permutations: Tensor
    logits: Tensor


class PermutationOptimization(Ordering):
    """Order each set by a few steps of descent on a learned cost of which element precedes which.

    The output does not depend on the order of the input. Time is O(steps · n³) and memory
    O(steps · n²) for each set.

    Args:
        features: The width of an element.
        hidden: The width of the built-in comparator.
        steps: How many steps of descent.
        shape: The length of the sequence, or the sides of a lattice whose cells are the positions
            in row-major order. ``None`` is a sequence of any length.
        start: ``"uniform"`` is the paper's PO-U. ``"linear"`` is PO-LA, which starts from a
            learned score for each element at each position and needs ``shape``.
        comparator: Your own f. It maps two batches of sets, ``(batch, n, features)`` each, to
            ``(batch, n, n)``, or ``(batch, axes, n, n)`` on a lattice. The layer uses f − fᵀ.
        step_size: The first value of the learned step size.
        temperature: What the logits are divided by.
        rounds: Sinkhorn's rounds at each step.
        tolerance: In place of ``rounds``, run Sinkhorn until every row sum is this close to 1.
        neighbors: Let only adjacent positions count in the cost.
        noise: The scale of Gumbel noise added to the starting logits in training mode.
        clamp: The largest magnitude allowed to a logit of the linear start.

    Example:
        >>> layer = PermutationOptimization(1, steps=2, comparator=lambda a, b: a - b.mT)
        >>> x = torch.tensor([[[0.9], [0.1], [0.5]]])
        >>> layer(x).detach().flatten()
        tensor([0.1908, 0.5000, 0.8092])
    """

    def __init__(
        self,
        features: int,
        hidden: int = 16,
        steps: int = 6,
        *,
        shape: int | Sequence[int] | None = None,
        start: Literal["uniform", "linear"] = "uniform",
        comparator: Callable[[Tensor, Tensor], Tensor] | None = None,
        step_size: float = 1.0,
        temperature: float = 1.0,
        rounds: int = 4,
        tolerance: float | None = None,
        neighbors: bool = False,
        noise: float = 0.0,
        clamp: float | None = None,
    ) -> None:
        super().__init__(features, steps, step_size, rounds)
        if shape is not None:
            sides = shape if isinstance(shape, Sequence) and shape else [shape]
            self.shape = tuple(whole_number(side, "a side of shape", least=1) for side in sides)
        self.axes = len(self.shape) if self.shape else 1
        one_of(start, "start", ("uniform", "linear"))
        self.start = None
        if start == "linear":
            if self.shape is None:
                raise InputError(
                    "{start} learns a score for each position; give {shape}.",
                    start=Option("start", "linear"),
                    shape=Option("shape"),
                )
            self.start = WideLinear(features, math.prod(self.shape), bias=False)
        if comparator is None and steps:
            comparator = Comparator(features, hidden, self.axes)
        self.comparator = comparator
        self.temperature = real_number(temperature, "temperature", least=_LEAST_TEMPERATURE)
        if tolerance is not None:
            tolerance = real_number(tolerance, "tolerance", least=LEAST_TOLERANCE)
        self.tolerance = tolerance
        self.neighbors = neighbors
        self.noise = real_number(noise, "noise", least=0)
        self.clamp = None if clamp is None else real_number(clamp, "clamp", least=0)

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
        permutation = self._normalize(self._optimize(x, mask))
        with without_autocast(x):
            rows = widen(_blank(as_rows(values), mask))
            return (permutation.mT.to(rows.dtype) @ rows).to(values.dtype).reshape(values.shape)

    def permutation(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the weight of each element at each position, ``(batch, n, n)``.

        Args:
            x: The sets, shape ``(batch, n, features)``.
            mask: Shape ``(batch, n)``, True at real elements, wherever they stand.
        """
        self._check(x, mask)
        return _blank(self._normalize(self._optimize(x, mask)), mask)

    def comparisons(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return f − fᵀ, ``(batch, axes, n, n)``: negative where i belongs before j.

        Args:
            x: The sets, shape ``(batch, n, features)``.
            mask: Shape ``(batch, n)``, True at real elements, wherever they stand.
        """
        self._check(x, mask)
        return self._compare(_blank(x, mask), mask)

    def trace(self, x: Tensor, mask: Tensor | None = None) -> Trace:
        """Return the comparisons, each step's permutation and the final logits.

        Args:
            x: The sets, shape ``(batch, n, features)``.
            mask: Shape ``(batch, n)``, True at real elements, wherever they stand.
        """
        self._check(x, mask)
        comparisons = self._compare(_blank(x, mask), mask)
        history: list[Tensor] = []
        logits = self._optimize(x, mask, comparisons, history)
        history.append(self._normalize(logits))
        return Trace(comparisons, torch.stack([_blank(p, mask) for p in history], 1), logits)

    @torch.no_grad()
    def order(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        source: Literal["logits", "permutation"] = "logits",
    ) -> Tensor:
        """Return the element at each position, ``(batch, n)``, with masked elements last.

        It is the exact best assignment on the logits, computed in float64 and without noise.

        Args:
            x: The sets, shape ``(batch, n, features)``.
            mask: Shape ``(batch, n)``, True at real elements, wherever they stand.
            source: ``"permutation"`` rounds the soft permutation instead of the logits, as the
                paper does. Sinkhorn's unfinished rounds spoil that on long sequences.
        """
        self._check(x, mask)
        one_of(source, "source", ("logits", "permutation"))
        check_finite(x := _blank(x, mask))
        precise = in_float64(x)
        precise_mask = None if mask is None else mask.to(precise.device)
        if self.comparator is None or isinstance(self.comparator, Comparator):
            comparisons = self._compare(precise, precise_mask)
        else:  # The caller's own comparator may work in one type only.
            x = undo_autocast(x)
            with without_autocast(x):
                comparisons = in_float64(self._compare(x, mask))
        logits = self._optimize(precise, precise_mask, comparisons, noisy=False)
        check_finite(permutation := self._normalize(logits))
        if source == "permutation":
            logits = permutation.masked_fill(logits.isneginf(), -math.inf)
        if not logits.numel():
            return x.new_zeros(x.shape[:2], dtype=torch.long)
        from matchless.assignment.batch import assign_batch  # Training alone needs no Numba.

        best = assign_batch(logits.mT.contiguous(), maximize=True, threads=torch.get_num_threads())
        return best.col_of_row.long().to(x.device)

    def _check(self, x: Tensor, mask: Tensor | None, values: Tensor | None = None) -> None:
        super()._check(x, mask, values)
        n = x.shape[1]
        if self.shape and n != math.prod(self.shape):
            raise InputError(
                "{shape} has {positions} positions, but x has {n} elements a set; "
                "pad smaller sets and give a {mask}.",
                shape=Option("shape", self.shape),
                positions=math.prod(self.shape),
                n=n,
                mask=Option("mask"),
            )
        if n > MAX_ELEMENTS:
            raise InputError(
                f"x has {n:,} elements a set, and this layer's n × n matrices stop at "
                f"{MAX_ELEMENTS:,}; use ScoreOrdering or LowRankOrdering."
            )

    def _normalize(self, logits: Tensor) -> Tensor:
        return sinkhorn(logits, self.rounds, self.tolerance)

    def _compare(self, x: Tensor, mask: Tensor | None) -> Tensor:
        batch, n, _ = x.shape
        wanted = (batch, self.axes, n, n)
        if self.comparator is None:
            return widen(x.new_zeros(())).expand(wanted)
        scores = self.comparator(x, x)
        if self.axes == 1 and scores.shape == (batch, n, n):
            scores = scores[:, None]
        if scores.shape != wanted:
            raise InputError(
                f"the comparator must return shape {wanted}, but returned {tuple(scores.shape)}."
            )
        scores = scores.to(torch.promote_types(x.dtype, torch.float32))
        if mask is not None:
            scores = torch.where(mask[:, None, :, None] & mask[:, None, None, :], scores, 0)
        return scores - scores.mT

    def _optimize(
        self,
        x: Tensor,
        mask: Tensor | None,
        comparisons: Tensor | None = None,
        history: list[Tensor] | None = None,
        noisy: bool = True,
    ) -> Tensor:
        """Return the final logits, and add the permutation before each step to ``history``."""
        x = _blank(x, mask)
        noisy = noisy and self.training and self.noise > 0
        logits = self._first_logits(widen(x), mask, noisy)
        if not self.steps or not x.shape[1]:
            return logits
        if comparisons is None:
            comparisons = self._compare(x, mask)
        with without_autocast(x):
            rate = 2 * like(self.step_size, logits).abs() / self.temperature
            scale = -rate * inverse_norm(comparisons.square().sum((2, 3), keepdim=True))
            pulls = (comparisons * scale).unbind(1)
            lattice = Lattice(self.shape or x.shape[1:2], logits, self.neighbors)
            for step in range(self.steps):
                if step == 0 and self.start is None and not noisy and history is None:
                    # Every real row of the uniform start is the same, so one stands for all.
                    row = _uniform_row(logits, mask)
                    for axis, pull in enumerate(pulls):
                        logits = logits + pull.sum(2, keepdim=True) * lattice.lead(row, axis)
                    continue
                # The gradient is taken at the permutation but applied to its logits, as published.
                permutation = self._normalize(logits)
                logits = lattice.add_gradient(logits, pulls, permutation)
                if history is not None:
                    history.append(permutation)
        return logits

    def _first_logits(self, x: Tensor, mask: Tensor | None, noisy: bool) -> Tensor:
        batch, n, _ = x.shape
        logits = x.new_zeros(()).expand(batch, n, n)
        if self.start is not None:
            logits = self.start(x)
            if self.clamp is not None:
                logits = logits.clamp(-self.clamp, self.clamp)
            logits = logits / self.temperature
        if noisy:
            waits = x.new_empty(batch, n, n).exponential_().clamp(min=_LEAST_WAIT)
            logits = logits - self.noise / self.temperature * waits.log()
        if mask is None:
            return logits
        # Each masked element is pinned to a position of its own, after those of the real ones.
        positions, sizes = torch.arange(n, device=x.device), mask.sum(1, keepdim=True)
        pinned = (sizes + (~mask).cumsum(1) - 1)[:, :, None] == positions
        allowed = torch.where(mask[:, :, None], (positions < sizes)[:, None], pinned)
        return logits.masked_fill(~allowed, -math.inf)


class LinearAssignment(PermutationOptimization):
    """The paper's LinAssign baseline: Sinkhorn on a learned score for each element and position.

    With ``noise=1, rounds=20`` it is the Gumbel-Sinkhorn of Mena et al. (2018). It has the methods
    of ``PermutationOptimization``.

    Args:
        features: The width of an element.
        shape: The length of the sequence, or the sides of a lattice.
        temperature: What the logits are divided by.
        rounds: The number of Sinkhorn's rounds.
        tolerance: In place of ``rounds``, run Sinkhorn until every row sum is this close to 1.
        noise: The scale of Gumbel noise added to the logits in training mode.
        clamp: The largest magnitude allowed to a logit.
    """

    def __init__(
        self,
        features: int,
        shape: int | Sequence[int],
        *,
        temperature: float = 1.0,
        rounds: int = 4,
        tolerance: float | None = None,
        noise: float = 0.0,
        clamp: float | None = None,
    ) -> None:
        super().__init__(
            features,
            steps=0,
            shape=shape,
            start="linear",
            temperature=temperature,
            rounds=rounds,
            tolerance=tolerance,
            noise=noise,
            clamp=clamp,
        )


def _blank(rows: Tensor, mask: Tensor | None) -> Tensor:
    """Zero the rows of masked elements, whatever they held."""
    return rows if mask is None else torch.where(mask[:, :, None], rows, 0)


def _uniform_row(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Return equal weights on each set's real positions, ``(batch, 1, n)``."""
    batch, n, _ = logits.shape
    sizes = logits.new_full((batch, 1), n) if mask is None else mask.sum(1, keepdim=True)
    real = torch.arange(n, device=logits.device) < sizes
    return (real.to(logits.dtype) / sizes.clamp(min=1))[:, None]
