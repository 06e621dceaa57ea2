"""The earth mover's distance between two sets, with or without weights, as a loss for torch."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from matchless.assignment.api import match
from matchless.assignment.batch import assign_batch, fits, transport_batch
from matchless.assignment.batch.results import naming_problem
from matchless.assignment.batch.transport import entries_of, weights_of
from matchless.assignment.small.transport import is_small_plan
from matchless.assignment.transport import transport
from matchless.runtime.checks import finite_array
from matchless.runtime.devices import is_tensor, kernel_device, to_device
from matchless.runtime.errors import InputError, InputTypeError
from matchless.runtime.threads import spans
from matchless.runtime.types import Array

if TYPE_CHECKING:
    from torch import Tensor

# The cost of each row of one side to the same row of the other. Under cosine, rows have length 1.
_PAIR_COSTS: dict[str, Callable[["Tensor", "Tensor"], "Tensor"]] = {
    "sqeuclidean": lambda x, y: (x - y).square().sum(-1),
    "euclidean": lambda x, y: (x - y).norm(dim=-1),  # Its gradient at zero is zero, unlike sqrt's.
    "cityblock": lambda x, y: (x - y).abs().sum(-1),
    "cosine": lambda x, y: 1 - (x * y).sum(-1),
    "dot": lambda x, y: -(x * y).sum(-1),
}
# The most float64 costs that are held at a time.
_ENTRIES = {"cpu": 2**23, "cuda": 2**27}
_PLAN_ENTRIES = 2**20  # Past this, a plan between points is found sooner without their matrix.


def matching_loss(
    x: "Tensor",
    y: "Tensor",
    metric: str = "sqeuclidean",
    *,
    x_mask: "Tensor | None" = None,
    y_mask: "Tensor | None" = None,
    reduction: str = "mean",
    threads: int | None = None,
) -> "Tensor":
    """Return the mean cost of a pair in the best one-to-one matching of each two sets.

    For sets of one size that is their earth mover's distance. Otherwise all of the smaller set is
    matched, and an empty set costs zero. The gradient is exact wherever the best matching is
    unique. Large sets are matched without their matrix, so memory grows with ``n + m``.

    Args:
        x: A batch of sets, ``(b, n, d)``, or one set, ``(n, d)``.
        y: ``(b, m, d)`` or ``(m, d)``, on the same device.
        metric: ``"sqeuclidean"``, ``"euclidean"``, ``"cityblock"``, ``"cosine"`` or ``"dot"``.
        x_mask: True for the real points of ``x``, ``(b, n)`` or ``(n,)``. The rest are ignored.
        y_mask: The same for ``y``.
        reduction: ``"mean"`` or ``"sum"`` over the batch, or ``"none"`` for one loss each.
        threads: The most CPU threads for the matching.

    Example:
        >>> import torch
        >>> matching_loss(torch.tensor([[0.0], [5.0]]), torch.tensor([[6.0], [3.0]]), "euclidean")
        tensor(2.)
    """
    _check(x, y, metric, reduction)
    import torch

    dtype = torch.promote_types(torch.promote_types(x.dtype, y.dtype), torch.float32)
    left, n = _real_points(x.to(dtype), x_mask, "x", unit=metric == "cosine")
    right, m = _real_points(y.to(dtype), y_mask, "y", unit=metric == "cosine")
    col_of_row = _partners(
        left.detach(), right.detach(), list(zip(n, m, strict=True)), metric, threads
    )
    made = col_of_row >= 0
    sets, rows = made.nonzero(as_tuple=True)
    costs = _PAIR_COSTS[metric](left[sets, rows], right[sets, col_of_row[sets, rows]])
    totals = costs.new_zeros(made.shape).index_put((sets, rows), costs).sum(1)
    return _reduced((totals / made.sum(1).clamp(min=1)).reshape(x.shape[:-2]), reduction)


def transport_loss(
    x: "Tensor",
    y: "Tensor",
    a: Array | None = None,
    b: Array | None = None,
    metric: str = "sqeuclidean",
    *,
    normalize: bool = False,
    reduction: str = "mean",
    threads: int | None = None,
) -> "Tensor":
    """Return the least cost of moving the mass ``a`` at ``x`` to the mass ``b`` at ``y``.

    It is differentiable in the points and in the weights, and the gradient is exact wherever the
    best plan and its duals are unique. Large sets are solved without their matrix.

    Args:
        x: A batch of sets, ``(k, n, d)``, or one set, ``(n, d)``.
        y: ``(k, m, d)`` or ``(m, d)``, on the same device.
        a: A weight for each point of ``x``: ``(k, n)``, or ``(n,)`` for every set. By default they
            are equal, with a total of 1. A weight of zero leaves a point out.
        b: The same for ``y``. The totals must agree up to rounding. Since neither can change alone,
            the gradient of each side's weights is given a mean of zero.
        metric: ``"sqeuclidean"``, ``"euclidean"``, ``"cityblock"``, ``"cosine"`` or ``"dot"``.
        normalize: First scale each side's weights to a total of 1, as a part of the graph.
        reduction: ``"mean"`` or ``"sum"`` over the batch, or ``"none"`` for one loss each.
        threads: The most CPU threads for the transport.

    Example:
        >>> import torch
        >>> x, y = torch.tensor([[0.0], [10.0]]), torch.tensor([[1.0], [9.0]])
        >>> transport_loss(x, y, [3, 1], [2, 2], "euclidean")
        tensor(12.)
    """
    _check(x, y, metric, reduction)
    import torch

    dtype = torch.promote_types(torch.promote_types(x.dtype, y.dtype), torch.float32)
    left, _ = _real_points(x.to(dtype), None, "x", unit=metric == "cosine")
    right, _ = _real_points(y.to(dtype), None, "y", unit=metric == "cosine")
    found = _plans(left.detach(), right.detach(), a, b, metric, normalize, threads)
    sets, rows, cols, masses = (to_device(array, x.device) for array in found[:4])
    costs = masses.to(dtype) * _PAIR_COSTS[metric](left[sets, rows], right[sets, cols])
    losses = costs.new_zeros(len(left)).index_add(0, sets, costs)
    for weights, duals in ((a, found[4]), (b, found[5])):
        if isinstance(weights, torch.Tensor) and weights.requires_grad:
            scaled = weights / weights.sum(-1, keepdim=True) if normalize else weights
            losses = losses + through_weights(scaled, duals).to(losses)
    return _reduced(losses.reshape(x.shape[:-2]), reduction)


def through_weights(weights: "Tensor", duals: np.ndarray) -> "Tensor":
    """Return zero, with the duals less their mean as its gradient in the weights."""
    slopes = to_device(duals - duals.mean(-1, keepdims=True), weights.device)
    return ((weights - weights.detach()) * slopes).sum(-1)


def _reduced(losses: "Tensor", reduction: str) -> "Tensor":
    if reduction == "none":
        return losses
    return losses.sum() / (max(losses.numel(), 1) if reduction == "mean" else 1)


def _check(x: "Tensor", y: "Tensor", metric: str, reduction: str) -> None:
    for name, side in (("x", x), ("y", y)):
        if not is_tensor(side) or side.is_complex():
            found = side.dtype if is_tensor(side) else type(side).__name__
            raise InputTypeError(f"{name} must be a torch tensor of real numbers, but is {found}.")
    if x.ndim not in (2, 3) or (x.ndim, x.shape[:-2], x.shape[-1:]) != (
        y.ndim,
        y.shape[:-2],
        y.shape[-1:],
    ):
        raise InputError(
            "x and y must have the shapes (b, n, d) and (b, m, d), or (n, d) and (m, d), "
            f"but have {tuple(x.shape)} and {tuple(y.shape)}."
        )
    if x.device != y.device:
        raise InputError(f"x and y must be on one device, but are on {x.device} and {y.device}.")
    if metric not in _PAIR_COSTS:
        raise InputError(f"metric must be one of {', '.join(_PAIR_COSTS)}, but is {metric!r}.")
    if reduction not in ("mean", "sum", "none"):
        raise InputError(f"reduction must be 'mean', 'sum' or 'none', but is {reduction!r}.")


def _real_points(
    points: "Tensor", mask: "Tensor | None", name: str, unit: bool
) -> tuple["Tensor", list[int]]:
    """Return a checked batch with the real points of each set first, and how many they are."""
    import torch

    if mask is not None:
        mask = torch.as_tensor(mask, device=points.device)
        if mask.dtype != torch.bool or mask.shape != points.shape[:-1]:
            raise InputError(
                f"{name}_mask must hold booleans in the shape {tuple(points.shape[:-1])}, "
                f"but holds {mask.dtype} in the shape {tuple(mask.shape)}."
            )
        points = points.where(mask[..., None], 1)
    if not points.isfinite().all():
        finite_array(points, name)  # Raises, with the position.
    if unit:
        tops = points.detach().norm(float("inf"), dim=-1, keepdim=True)
        if not tops.all():
            place = ", ".join(str(index) for index in (tops == 0).nonzero()[0, :-1].tolist())
            raise InputError(f"{name}[{place}] is all zeros, so it has no cosine distance.")
        points = points / tops  # So that their squares neither overflow nor vanish.
        points = points / points.norm(dim=-1, keepdim=True)
    batch = points if points.ndim == 3 else points[None]
    if mask is None:
        return batch, [batch.shape[1]] * len(batch)
    mask = mask.reshape(batch.shape[:2])
    order = mask.argsort(dim=1, descending=True, stable=True)
    return batch.take_along_dim(order[..., None], 1), mask.sum(1).tolist()


def _partners(
    x: "Tensor", y: "Tensor", shapes: list[tuple[int, int]], metric: str, threads: int | None
) -> "Tensor":
    """Return the point of ``y`` that each point of ``x`` is matched with, or -1."""
    import torch

    col_of_row = torch.full(x.shape[:2], -1, device=x.device)
    n, m = (max((shape[side] for shape in shapes), default=0) for side in (0, 1))
    if n * m == 0:
        return col_of_row
    device = kernel_device(None, x)
    if fits(n, m, device != "cpu"):
        x, y = (x.cpu(), y.cpu()) if device == "cpu" else (x, y)
        for part in spans(len(x), max(1, _ENTRIES["cuda" if x.is_cuda else "cpu"] // (n * m))):
            costs = _all_costs(x[part, :n], y[part, :m], metric)
            col_of_row[part, :n] = assign_batch(
                costs, shapes=shapes[part], threads=threads
            ).col_of_row
        return col_of_row
    for k, (n, m) in enumerate(shapes):
        result = match(x[k, :n], y[k, :m], metric, threads=threads, progress=False)
        rows, cols = (torch.tensor(side, device=x.device) for side in (result.rows, result.cols))
        col_of_row[k, rows] = cols
    return col_of_row


def _plans(
    x: "Tensor",
    y: "Tensor",
    a: Array | None,
    b: Array | None,
    metric: str,
    normalize: bool,
    threads: int | None,
) -> list[np.ndarray]:
    """Return the set, row, column and mass of every pair, and the duals of both sides."""
    count, n, m = len(x), x.shape[1], y.shape[1]
    sent, taken = weights_of(a, np.full(count, n), "a"), weights_of(b, np.full(count, m), "b")
    u, v, entries = np.empty((count, n)), np.empty((count, m)), [entries_of(0, None)]
    for part in spans(count, max(1, _ENTRIES["cpu"] // max(n * m, 1))):
        if 0 < n * m <= _PLAN_ENTRIES and is_small_plan(n, m):
            costs = _all_costs(x[part].cpu(), y[part].cpu(), metric).numpy()
            with suppress(InputError):  # The loop below raises it, and names the set.
                plans = transport_batch(
                    costs, sent[part], taken[part], normalize=normalize, threads=threads
                )
                sets, *pairs = plans.entries()
                entries.append((sets + part.start, *pairs))
                u[part], v[part] = plans.row_duals, plans.col_duals
                continue
        for k in range(part.start, part.stop):
            with naming_problem(k, "set {}"):
                plan = transport(
                    x[k],
                    y[k],
                    sent[k],
                    taken[k],
                    metric,
                    normalize=normalize,
                    device=kernel_device(None, x),
                    threads=threads,
                    progress=False,
                )
            entries.append(entries_of(k, plan))
            u[k], v[k] = plan.row_duals, plan.col_duals
    return [*map(np.concatenate, zip(*entries, strict=True)), u, v]


def _all_costs(x: "Tensor", y: "Tensor", metric: str) -> "Tensor":
    """Return the cost of every pair in float64, up to a constant."""
    import torch

    x, y = x.double(), y.double()
    if metric in ("cosine", "dot"):
        return -x @ y.mT
    # Distances come from a product, in which a large common offset would drown them.
    origin = x[:, :1]
    distances = torch.cdist(x - origin, y - origin, p=1 if metric == "cityblock" else 2)
    costs = distances.square_() if metric == "sqeuclidean" else distances
    # The noise that stands for a distance of zero must not pass for a tiny cost that matters.
    return costs.add_(costs[:, :1, :1].clone())
