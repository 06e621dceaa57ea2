"""The earth mover's distance between two sets, as a loss for torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from matchless.assignment.api import match
from matchless.assignment.batch import assign_batch, fits
from matchless.runtime.checks import finite_array
from matchless.runtime.devices import is_tensor
from matchless.runtime.errors import InputError, InputTypeError
from matchless.runtime.threads import spans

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
    losses = (totals / made.sum(1).clamp(min=1)).reshape(x.shape[:-2])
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
        lengths = points.norm(dim=-1, keepdim=True, dtype=torch.float64)
        if not lengths.all():
            place = ", ".join(str(index) for index in (lengths == 0).nonzero()[0, :-1].tolist())
            raise InputError(f"{name}[{place}] is all zeros, so it has no cosine distance.")
        points = (points / lengths).to(points.dtype)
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
    if fits(n, m, x.is_cuda):
        for part in spans(len(x), max(1, _ENTRIES["cuda" if x.is_cuda else "cpu"] // (n * m))):
            costs = _all_costs(x[part, :n].double(), y[part, :m].double(), metric)
            col_of_row[part, :n] = assign_batch(
                costs, shapes=shapes[part], threads=threads
            ).col_of_row
        return col_of_row
    for k, (n, m) in enumerate(shapes):
        result = match(x[k, :n], y[k, :m], metric, threads=threads, progress=False)
        rows, cols = (torch.tensor(side, device=x.device) for side in (result.rows, result.cols))
        col_of_row[k, rows] = cols
    return col_of_row


def _all_costs(x: "Tensor", y: "Tensor", metric: str) -> "Tensor":
    """Return the cost of every pair, up to a constant."""
    import torch

    if metric in ("cosine", "dot"):
        return -x @ y.mT
    # Distances come from a product, in which a large common offset would drown them.
    origin = x[:, :1]
    distances = torch.cdist(x - origin, y - origin, p=1 if metric == "cityblock" else 2)
    costs = distances.square_() if metric == "sqeuclidean" else distances
    # The noise that stands for a distance of zero must not pass for a tiny cost that matters.
    return costs.add_(costs[:, :1, :1].clone())
