"""The one way that Matchless compiles a function."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

# The quick compiler builds on Numba's private classes, so it serves only the versions that it has
# been tested with. The others give the same results, and take twice as long to compile.
if (0, 62) <= numba.version_info.short <= (0, 68):
    from matchless.runtime.compiler.dispatcher import QuickKernel as Kernel
else:
    from matchless.runtime.cache import CachedKernel as Kernel  # type: ignore[assignment]

Function = Callable[..., Any]
# Casts for use in kernels. An unsigned index spares the test for a negative one.
signed: Function = np.int64
unsigned: Function = np.uint64


def _compile(function: Function, **options: Any) -> Function:
    options.update(nopython=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    return Kernel(function, options)


def kernel(function: Function) -> Function:
    """Compile ``function`` on first use, without the GIL, cached where a cache can be written.

    A kernel does a bounded piece of work, fills its caller's arrays and returns at most a scalar,
    so that Ctrl-C lands between calls. It may call other kernels, but not itself.
    """
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """Like ``kernel``, but sums may be reordered and fused, so that they vectorise.

    Infinity and NaN keep their meaning.
    """
    return _compile(function, fastmath={"reassoc", "contract"})


def bare_kernel(function: Function) -> Function:
    """Like ``kernel``, for one that allocates nothing and so needs no reference counts.

    Passing it a named tuple of arrays is then free. Otherwise Numba would count a reference to
    each array, atomically, on every call.
    """
    return _compile(function, _nrt=False)


def step(function: Function) -> Function:
    """Like ``bare_kernel``, for a step of another kernel, into which it is inlined."""
    return _compile(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)
