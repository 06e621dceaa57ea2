"""Running a function over a few rows at a time, in the backward pass too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from matchless.runtime.threads import spans
from matchless.tensors.precision import without_autocast

# Entries in a block. On a CPU it should stay in the cache; a GPU needs enough to keep it busy.
CPU_BLOCK_ENTRIES, GPU_BLOCK_ENTRIES = 2**19, 2**25
# Each block reads a shared factor that is as wide as its own rows. To repay that, it has at least
# as many rows as that width, within these bounds.
_LEAST_ROWS = (4, 16)


def batch_shape(*tensors: Tensor) -> torch.Size:
    """Return the dimensions before the last two, broadcast over all ``tensors``."""
    # This gives what torch.broadcast_shapes does, without its slow import of SymPy.
    return torch.broadcast_tensors(*(t.detach()[..., :0, :0] for t in tensors))[0].shape[:-2]


def row_blocks(tensor: Tensor, width: int) -> list[slice]:
    """Cut the rows of ``tensor``, shape ``(..., n, d)``, for work of ``width`` entries a row."""
    entries = CPU_BLOCK_ENTRIES if tensor.is_cpu else GPU_BLOCK_ENTRIES
    least = min(max(tensor.shape[-1], _LEAST_ROWS[0]), _LEAST_ROWS[1])
    return spans(tensor.shape[-2], max(least, entries // max(width, 1)))


def over_rows(
    function: Callable[..., Tensor],
    width: int,
    parts: Sequence[Tensor],
    shared: Sequence[Tensor],
    *,
    add: bool = False,
) -> Tensor:
    """Return ``function(*parts, *shared)``, worked out for one block of rows at a time.

    Whatever ``function`` makes on the way is dropped, and made again for the backward pass.
    Autocast is off in both passes.

    Args:
        function: Returns one row for each row of its block, unless ``add`` is set.
        width: How many entries it makes on the way for each row, over the whole batch.
        parts: Tensors of shape ``(..., n, d)``, to be cut into blocks.
        shared: Tensors that each block needs whole.
        add: Sum the results of the blocks.
    """
    blocks = row_blocks(parts[0], width)
    with without_autocast(parts[0]):
        if len(blocks) <= 1:
            return function(*parts, *shared)
        job = _Job(function, blocks, len(parts), len(parts) + len(shared), add)
        tensors = [*parts, *shared]
        if torch.compiler.is_compiling():  # The compiler cannot trace a nested backward pass.
            pieces = [
                checkpoint(function, *job.cut(tensors, block), use_reentrant=False)
                for block in blocks
            ]
            return sum(pieces[1:], pieces[0]) if add else torch.cat(pieces, -2)
        probe = function(*job.cut([tensor.detach() for tensor in tensors], slice(1)))
        return _Streamed.apply(job, *tensors, *_parameters(probe))


@dataclass(frozen=True)
class _Job:
    """A function of ``arguments`` tensors, of which the first ``parts`` are cut into blocks."""

    function: Callable[..., Tensor]
    blocks: list[slice]
    parts: int
    arguments: int
    add: bool

    def cut(self, tensors: Sequence[Any], block: slice) -> list[Any]:
        return [
            tensor[..., block, :] if index < self.parts and tensor is not None else tensor
            for index, tensor in enumerate(tensors)
        ]


class _Streamed(torch.autograd.Function):
    """Both passes write into tensors that are made once.

    ``torch.utils.checkpoint`` keeps a few small objects for each block. They split the holes that
    the blocks leave in the heap, and memory creeps towards the size of the whole matrix.
    """

    @staticmethod
    def forward(context: Any, job: _Job, *tensors: Tensor) -> Tensor:
        context.job = job
        context.save_for_backward(*tensors)
        for block in job.blocks:
            piece = job.function(*job.cut(tensors[: job.arguments], block))
            if block.start == 0:
                rows = piece.shape[-2] if job.add else job.blocks[-1].stop
                result = piece.new_zeros(*piece.shape[:-2], rows, piece.shape[-1])
            (result if job.add else result[..., block, :]).add_(piece)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        job, tensors = context.job, context.saved_tensors
        wanted = [index for index, needed in enumerate(context.needs_input_grad[1:]) if needed]
        totals = [torch.zeros_like(t) if i in wanted else None for i, t in enumerate(tensors)]
        for block in job.blocks:
            inputs = job.cut(tensors, block)
            for index in range(job.arguments):
                inputs[index] = inputs[index].detach().requires_grad_(index in wanted)
            with torch.enable_grad(), without_autocast(gradient):
                piece = job.function(*inputs[: job.arguments])
            shares = torch.autograd.grad(
                piece,
                [inputs[index] for index in wanted],
                gradient if job.add else gradient[..., block, :],
                retain_graph=len(tensors) > job.arguments,
            )
            for index, share in zip(wanted, shares, strict=True):
                job.cut(totals, block)[index].add_(share)
        return None, *totals


def _parameters(result: Tensor) -> list[Tensor]:
    """Return the trainable tensors behind ``result``, such as those of a learned nonlinearity."""
    nodes: list[Any] = [result.grad_fn] if result.grad_fn else []
    for node in nodes:
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in nodes:
                nodes.append(earlier)
    return [node.variable for node in nodes if hasattr(node, "variable")]


def take_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Return ``rows[..., indices, :]``, where ``indices`` may have batch dimensions too."""
    if indices.ndim == 1:
        return rows.index_select(-2, indices)
    batch = batch_shape(rows, indices[..., None])
    spread = indices[..., None].expand(*batch, -1, rows.shape[-1])
    return rows.expand(*batch, -1, -1).gather(-2, spread)
