"""Matching shapes: rigid alignment of clouds, and a network for shapes that bend.

The names that need PyTorch are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from matchless.runtime.extras import require
from matchless.shapes.alignment import Alignment, align
from matchless.shapes.geodesics import geodesic_error
from matchless.shapes.rigid import procrustes

if TYPE_CHECKING:
    from matchless.shapes.network import ShapeNetwork as ShapeNetwork
    from matchless.shapes.supervised import learn_linear_map as learn_linear_map

__all__ = ["Alignment", "align", "geodesic_error", "procrustes"]

_NEED_TORCH = {"ShapeNetwork": "network", "learn_linear_map": "supervised"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("torch")
    return getattr(import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
