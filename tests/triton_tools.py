"""Running and compiling Triton kernels where there is no GPU."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import pytest


def run_kernels(device, function, *arguments):
    """Return ``function(device, *arguments)``, which launches kernels on tensors on ``device``.

    On the CPU they are interpreted. Triton reads that switch at import, so the call runs in a new
    process: ``function`` is at module level, and what it takes, returns or raises is pickled. The
    process takes seconds to start, so give it many cases at once.
    """
    pytest.importorskip("triton")
    if device != "cpu":
        return function(device, *arguments)
    with (
        patch.dict(os.environ, TRITON_INTERPRET="1"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(function, device, *arguments).result()


def compile_for_hopper(kernel, types, constants, **options):
    """Compile ``kernel`` for sm_90, and return its forms by name, such as ``"cubin"``.

    ``types`` has one Triton type, such as ``"*fp32"`` or ``"i32"``, for each argument that is not
    among ``constants``, in order. ``options`` are those of a launch, such as ``num_warps``.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    variables = [name for name in kernel.arg_names if name not in constants]
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    signature.update(zip(variables, types, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options).asm
