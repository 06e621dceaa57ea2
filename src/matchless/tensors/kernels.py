"""Running Numba kernels on batches of tensors, with the sets along the first axis."""

from collections.abc import Callable

import torch
from torch import Tensor

from matchless.runtime.threads import Workers, spans

# With fewer entries than this for each, starting threads costs more than they save.
_ENTRIES_PER_THREAD = 1 << 20


def serves(tensor: Tensor) -> bool:
    """Return whether the kernels can read ``tensor``."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def run(function: Callable[..., None], entries: int, *tensors: Tensor) -> None:
    """Call a kernel on contiguous tensors, sharing the sets among torch's number of threads."""
    arrays = [tensor.detach().numpy() for tensor in tensors]
    sets = len(arrays[0])
    threads = min(torch.get_num_threads(), sets, entries // _ENTRIES_PER_THREAD)
    if threads <= 1:
        function(*arrays)
        return
    with Workers(threads) as workers:
        parts = spans(sets, -(-sets // threads))
        workers.map(lambda part: function(*(array[part] for array in arrays)), parts)
