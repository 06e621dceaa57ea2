"""Running and compiling Triton kernels where there is no GPU."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import pytest

# The bytes of shared memory for one program on a T4, an RTX 3090 and an H100, by capability.
SHARED_MEMORY = {75: 64 * 1024, 86: 99 * 1024, 90: 227 * 1024}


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


def compile_for(capability, kernel, types, constants, **options):
    """Compile ``kernel`` for a card, check that it fits, and return its forms, such as ``"ptx"``.

    ``types`` has one Triton type, such as ``"*fp32"`` or ``"i32"``, for each argument that is not
    among ``constants``, in order. ``options`` are those of a launch, such as ``num_warps``.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    variables = [name for name in kernel.arg_names if name not in constants]
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    signature.update(zip(variables, types, strict=True))
    # A launch tells the compiler that tensors are aligned, which lets it buffer more loads.
    pointers = [at for at, kind in enumerate(signature.values()) if kind.startswith("*")]
    aligned = {(at,): [["tt.divisibility", 16]] for at in pointers}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    assert compiled.metadata.shared <= SHARED_MEMORY[capability]
    return compiled.asm
