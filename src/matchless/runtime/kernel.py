"""The one way that Matchless compiles a function."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

Function = Callable[..., Any]
# Casts for use in kernels. An unsigned index spares the test for a negative one.
signed: Function = np.int64
unsigned: Function = np.uint64


def _compile(function: Function, **options: Any) -> Function:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder can be written.
        return numba.njit(**options)(function)


def kernel(function: Function) -> Function:
    """Compile ``function`` on first use, without the GIL, cached where a cache can be written.

    A kernel does a bounded piece of work, fills its caller's arrays and returns at most a scalar,
    so that Ctrl-C lands between calls. The cache watches one file only: keep kernels that call
    each other together, or delete ``__pycache__`` after editing one that is called from elsewhere.
    """
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """Like ``kernel``, but sums may be reordered and fused, so that they vectorise.

    Infinity and NaN keep their meaning.
    """
    return _compile(function, fastmath={"reassoc", "contract"})
