"""The scan that any cost gets from its blocks, and the sharing of rows among threads."""

from collections.abc import Callable

import numpy as np

from matchless.costs.scans.selection import GOLDEN_PRIME, Selection
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas, spans

TILE_ENTRIES = 2**16  # Half a megabyte, which stays in a core's own cache.
# Rows are cut into at least this many blocks, to occupy several threads, unless that would leave a
# block too small to outweigh its hand-over. The cut never depends on the number of threads.
_FEWEST_BLOCKS, _SMALLEST_BLOCK = 8, 16
_GOLDEN_RATIO = 0.6180339887


def scan_blocks(
    scan: Callable[[np.ndarray], tuple[np.ndarray, ...]], rows: np.ndarray, size: int, run: Run
) -> tuple[np.ndarray, ...]:
    """Apply ``scan`` to blocks of at most ``size`` rows in parallel, and join its arrays."""
    size = min(size, max(_SMALLEST_BLOCK, -(-len(rows) // _FEWEST_BLOCKS)))
    parts = run.map_shared(scan, [rows[span] for span in spans(len(rows), size)])
    return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))


def scan_tiles(
    tile: Callable[[np.ndarray, slice], np.ndarray],
    rows: np.ndarray,
    prices: np.ndarray,
    k: int,
    run: Run,
    tie: float,
    shape: tuple[int, int],
) -> tuple[np.ndarray, ...]:
    """Select from ``tile(rows, columns)``, one tile of this ``shape`` at a time."""
    columns = spans(len(prices), shape[1])
    # Jumping about among the tiles meets cheap columns early, whatever their order.
    order = np.argsort(np.arange(len(columns)) * _GOLDEN_RATIO % 1)

    def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
        selection = Selection(block, k, tie, prices.dtype.type)
        turn = int(block[0]) * GOLDEN_PRIME >> 16
        for at in ((order + turn) % len(columns)).tolist():
            run.check()
            span = columns[at]
            if not selection.fold(tile(block, span), prices[span], span.start):
                break
        return selection.finish()

    with serial_blas():
        return scan_blocks(scan, rows, shape[0], run)
