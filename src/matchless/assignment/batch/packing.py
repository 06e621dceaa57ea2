"""A batch of cost matrices in one flat array, and the arrays for its answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from matchless.runtime.checks import real_array
from matchless.runtime.devices import is_tensor
from matchless.runtime.errors import InputError, InputTypeError

# A program holds a few numbers for each column in its registers.
LONGEST_GPU_SIDE = 4096


class Solutions(NamedTuple):
    """What the kernels fill, a row for each problem, as arrays or as tensors on a GPU.

    Attributes:
        col_of_row: Each row's column, or -1.
        pair_costs: The cost of each row's pair, or zero.
        duals: The rows' duals, padded, and then the columns'.
        cover: Laid out like ``duals``: under ``partial``, the members of the cut.
        pair_prices: Each problem's ``Matching.pair_price``.
        solved: False where a problem is left to ``assign``, to be solved or refused.
    """

    col_of_row: Any
    pair_costs: Any
    duals: Any
    cover: Any
    pair_prices: Any
    solved: Any


@dataclass(frozen=True)
class Packed:
    """Problems as the kernels read them.

    Attributes:
        costs: Every cost: a flat NumPy array, or a flat tensor on a GPU.
        layout: A row for each problem: its start in ``costs``, its rows, its columns, the step from
            row to row, the step from column to column, and 1 if it holds integers.
        height: The number of rows that results are padded to.
        width: The same for columns.
    """

    costs: Any
    layout: np.ndarray
    height: int
    width: int


def listed(costs: Any) -> tuple[Any, list[Any]]:
    """Return the costs, as a list unless they are one array, and the tensors among them."""
    if hasattr(costs, "shape") or not np.iterable(costs):
        return costs, [costs] if is_tensor(costs) else []
    costs = list(costs)
    return costs, [cost for cost in costs if type(cost) is not np.ndarray and is_tensor(cost)]


def matrices_of(costs: Any, device: str) -> Any:
    """Return a checked 3-D array or list of matrices: NumPy for the CPU, or else tensors."""
    if hasattr(costs, "shape") and getattr(costs, "dtype", None) != np.dtype(object):
        return _array(costs, "costs", 3, device)
    if not isinstance(costs, Iterable):
        raise InputTypeError(f"costs must be an array or a list of matrices, but is {costs!r}.")
    return [
        cost
        if device == "cpu"
        and type(cost) is np.ndarray
        and cost.ndim == 2
        and cost.dtype.kind == "f"
        else _array(cost, f"costs[{k}]", 2, device)
        for k, cost in enumerate(costs)
    ]


def _array(value: Any, name: str, ndim: int, device: str) -> Any:
    if device == "cpu":
        return real_array(value, name, ndim)
    import torch

    if not is_tensor(value):
        value = real_array(value, name, ndim)
        value = torch.from_numpy(np.array(value, value.dtype.newbyteorder("=")))
    elif value.ndim != ndim or value.is_complex():
        real_array(value, name, ndim)  # Raises.
    return value.detach().to(device)


def pack(matrices: Any, shapes: Any) -> Packed:
    """Lay out the result of ``matrices_of``. A contiguous batch of floats is not copied."""
    layout = np.ones((len(matrices), 6), np.int64)
    if isinstance(matrices, list):
        heights, widths = ([matrix.shape[axis] for matrix in matrices] for axis in (0, 1))
        layout[:, 1], layout[:, 2] = heights, widths
        layout[:, 5] = [_holds_integers(matrix) for matrix in matrices]
        height, width = max(heights, default=0), max(widths, default=0)
        costs = _joined(matrices)
    else:
        layout[:, 1:3] = height, width = matrices.shape[1:]
        layout[:, 5] = _holds_integers(matrices)
        costs = _joined([matrices])
    sizes = layout[:, 1] * layout[:, 2]
    layout[:, 0], layout[:, 3] = sizes.cumsum() - sizes, layout[:, 2]
    if shapes is not None:
        layout[:, 1:3] = _checked_shapes(shapes, layout[:, 1:3])
    return Packed(costs, layout, height, width)


def _holds_integers(array: Any) -> bool:
    return (
        array.dtype.kind != "f" if isinstance(array, np.ndarray) else not array.is_floating_point()
    )


def _joined(arrays: Sequence[Any]) -> Any:
    """Return the arrays end to end; tensors, in a float type that the kernel reads."""
    if not arrays or isinstance(arrays[0], np.ndarray):
        return arrays[0].ravel() if len(arrays) == 1 else np.concatenate([[], *arrays], axis=None)
    import torch

    types = {array.dtype for array in arrays}
    if types not in ({torch.float16}, {torch.bfloat16}, {torch.float32}):
        arrays = [array.double() for array in arrays]
    flat = [array.flatten() for array in arrays]
    return flat[0].contiguous() if len(flat) == 1 else torch.cat(flat)


def _checked_shapes(shapes: Any, largest: np.ndarray) -> np.ndarray:
    shapes = real_array(shapes, "shapes")
    if shapes.size == 0 == len(largest):
        return largest
    if shapes.shape != largest.shape or shapes.dtype.kind not in "iu":
        raise InputError(
            f"shapes must give whole numbers of rows and columns for {len(largest)} problems, "
            f"but holds {shapes.dtype} in the shape {shapes.shape}."
        )
    for k in np.flatnonzero(((shapes < 0) | (shapes > largest)).any(1))[:1]:
        raise InputError(
            f"shapes[{k}] is {tuple(shapes[k].tolist())}, "
            f"which does not fit in its matrix of {tuple(largest[k].tolist())}."
        )
    return shapes
