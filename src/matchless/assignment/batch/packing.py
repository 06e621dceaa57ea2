"""A batch of cost matrices in one flat array, and the rules to solve them by."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from matchless.assignment.constraints import Options, matching_constraints
from matchless.runtime.checks import real_array
from matchless.runtime.devices import is_tensor
from matchless.runtime.errors import InputError, InputTypeError
from matchless.runtime.rounding import EXACT_INTEGERS

# Larger costs and duals are left to ``assign``: sums of floats might overflow, and sums of integers
# might be rounded.
FLOAT_LIMIT = 1e300
INTEGER_LIMIT = float(EXACT_INTEGERS)
# A program holds a few numbers for each column in its registers.
LONGEST_GPU_SIDE = 4096


class Rules(NamedTuple):
    """The options as the kernels read them: times ``sign``, and infinite where not given."""

    sign: float
    partial: bool
    max_cost: float
    unmatched_cost: float

    @classmethod
    def of(cls, options: Options) -> "Rules":
        sign, limit = -1.0 if options.maximize else 1.0, options.limit
        asked = matching_constraints(options, (0, 0))
        price = sign * asked.price if asked.goal == "price" else np.inf
        return cls(sign, asked.goal == "most", np.inf if limit is None else sign * limit, price)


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


def matrices_of(costs: Any, device: str) -> Any:
    """Return a checked 3-D array or list of matrices: NumPy for the CPU, or else tensors."""
    if hasattr(costs, "shape") and getattr(costs, "dtype", None) != np.dtype(object):
        return _array(costs, "costs", 3, device)
    if not isinstance(costs, Iterable):
        raise InputTypeError(f"costs must be an array or a list of matrices, but is {costs!r}.")
    return [_array(cost, f"costs[{k}]", 2, device) for k, cost in enumerate(costs)]


def _array(value: Any, name: str, ndim: int, device: str) -> Any:
    if device == "cpu":
        plain = type(value) is np.ndarray and value.ndim == ndim and value.dtype.kind in "biuf"
        return value if plain else real_array(value, name, ndim)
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
        layout[:, 1:3] = np.reshape([matrix.shape for matrix in matrices], (-1, 2))
        layout[:, 5] = [_holds_integers(matrix) for matrix in matrices]
        height, width = layout[:, 1:3].max(0, initial=0).tolist()
        costs = _joined(matrices)
    else:
        layout[:, 1:3] = height, width = matrices.shape[1:]
        layout[:, 5] = _holds_integers(matrices)
        costs = _joined([matrices])
    sizes = layout[:, 1] * layout[:, 2]
    layout[:, 0], layout[:, 3] = np.cumsum(sizes) - sizes, layout[:, 2]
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
