"""Asking the processor early for a row that a kernel is about to read."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import for_range_slice, get_or_insert_function

from matchless.runtime.simd import intrinsic

_PAIRS_AHEAD = 32
_CACHED_BYTES = 1 << 22
_LINE_BYTES = 64
_MOST_BYTES = 1024  # Along a longer row, the processor sees the pattern by itself.


def upcoming(cols: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the row of ``matrix`` to ask for at each pair: none, if it stays in the cache."""
    return cols[_PAIRS_AHEAD:] if matrix.nbytes > _CACHED_BYTES else cols[:0]


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any) -> Any:
    """In a kernel, start loading ``matrix[row]`` into the cache. It changes no result.

    Once the embeddings outgrow the cache, waiting for them is most of the sparse work.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        index = context.cast(builder, arguments[1], row, types.intp)
        stride, address, flag = (
            builder.extract_value(array.strides, 0),
            ir.IntType(8),
            ir.IntType(32),
        )
        kind = ir.FunctionType(ir.VoidType(), [address.as_pointer(), flag, flag, flag])
        function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = builder.add(builder.ptrtoint(array.data, index.type), builder.mul(index, stride))
        most = index.type(_MOST_BYTES)
        stop = builder.add(
            start, builder.select(builder.icmp_signed("<", stride, most), stride, most)
        )
        with for_range_slice(builder, start, stop, index.type(_LINE_BYTES)) as (line, _):
            pointer = builder.inttoptr(line, address.as_pointer())
            builder.call(function, [pointer, flag(0), flag(3), flag(1)])  # Read, keep, data.
        return context.get_dummy_value()

    return types.none(matrix, row), build
