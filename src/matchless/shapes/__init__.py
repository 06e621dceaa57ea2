"""Matching shapes: rigid alignment of clouds, and correspondence between shapes that bend.

The names that need PyTorch are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from matchless.runtime.extras import require
from matchless.shapes.geodesics import geodesic_error
from matchless.shapes.rigid.alignment import Alignment, align
from matchless.shapes.rigid.motions import procrustes
from matchless.shapes.spectral.matching import match_shapes

if TYPE_CHECKING:
    from matchless.shapes.learned.network import ShapeNetwork as ShapeNetwork
    from matchless.shapes.learned.supervised import learn_linear_map as learn_linear_map

__all__ = ["Alignment", "align", "geodesic_error", "match_shapes", "procrustes"]

_NEED_TORCH = {"ShapeNetwork": "network", "learn_linear_map": "supervised"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("torch")
    return getattr(import_module(f"{__name__}.learned.{_NEED_TORCH[name]}"), name)
