"""The types of arguments that many public functions share. Nothing here imports torch or SciPy."""

from os import PathLike
from typing import TYPE_CHECKING, TypeAlias, Union

from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import torch
    from scipy.sparse import sparray, spmatrix

Array: TypeAlias = Union[ArrayLike, "torch.Tensor"]
"""A list, NumPy array, data frame or tensor of numbers."""

Sparse: TypeAlias = Union["sparray", "spmatrix"]
"""A SciPy sparse array or matrix."""

Matrix: TypeAlias = Array | Sparse
"""Numbers in rows and columns, dense or sparse."""

Device: TypeAlias = Union[str, "torch.device", None]
"""``"cpu"``, ``"cuda"`` or ``"cuda:N"``. ``None`` stands for where the inputs are."""

FilePath: TypeAlias = str | PathLike[str]
