"""What the solver may ask of a cost, and the scan that any cost gets from its tiles."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matchless.costs.selection import Selection
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas, spans

Index = np.ndarray | slice


class Candidates(NamedTuple):
    """The cheapest columns of some rows, by cost plus price.

    Attributes:
        cols: Columns, ``(rows, k)``, int32, in no order.
        costs: Their exact costs, without prices. ``inf`` marks an empty place.
        bounds: For each row, a value that no unlisted column's cost plus price is below.
    """

    cols: np.ndarray
    costs: np.ndarray
    bounds: np.ndarray


class Cost(ABC):
    """The cost of every pair, to be minimised. ``inf`` forbids a pair.

    Attributes:
        shape: The numbers of rows and columns.
        forbids: Whether some pair may be forbidden.
        whole: Whether every cost is an integer.
        local: Whether near rows share their columns, so that sorting them in space pays.
    """

    shape: tuple[int, int]
    forbids = False
    whole = False
    local = False

    @abstractmethod
    def block(self, rows: Index, cols: Index) -> np.ndarray:
        """Return the costs of these rows against these columns, in new C-ordered float64."""

    @abstractmethod
    def take(self, rows: Index, cols: Index) -> "Cost":
        """Return the cost between these rows and columns."""

    @abstractmethod
    def transposed(self) -> "Cost":
        """Return the cost with its sides swapped."""

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the cost of each pair."""
        parts = [self.block(rows[s], cols[s]).diagonal() for s in spans(len(rows), 64)]
        return np.concatenate([np.empty(0), *parts])

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        blur: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        """Return up to ``k`` cheapest columns for each of ``rows``, at these ``prices``.

        Args:
            rows: At least one row, as int64.
            prices: What is added to each column's costs. ``inf`` hides a column.
            k: The number of places in each row's list.
            run: How to run. The answer does not depend on its threads or ranks.
            blur: Columns this near to a row's best count as ties, of which different rows list
                different ones. Bounds may be that much lower. ``inf`` asks for any allowed columns.
            precise: Whether to do without low precision, which leaves bounds a little low.
        """
        width = self._width(1024)
        shape = (max(2**16 // width, 1), width)
        return Candidates(*scan_tiles(self.block, rows, prices, k, run, blur, shape))

    def column_minima(self, duals: np.ndarray, run: Run) -> np.ndarray:
        """Return about the least of ``cost - duals[:, None]`` in each column."""
        n, m = self.shape

        def minima(cols: slice) -> np.ndarray:
            lows = np.full(cols.stop - cols.start, np.inf)
            for rows in spans(n, max(2**16 // len(lows), 1)):
                run.check()
                tile = self.block(rows, cols)
                tile -= duals[rows, None]
                np.minimum(lows, tile.min(0), out=lows)
            return lows

        with serial_blas():
            return np.concatenate(run.map_shared(minima, spans(m, self._width(max(m // 4, 512)))))

    def _width(self, usual: int) -> int:
        """Return how many columns a tile should have."""
        return min(usual, 4096)

    def floor(self, run: Run) -> float:
        """Return a value that no cost is below."""
        found = self.scan(np.arange(self.shape[0]), np.zeros(self.shape[1]), 1, run)
        return float(min(found.costs.min(), found.bounds.min()))

    def relaxed(self) -> "Cost | None":
        """Return this cost with nothing forbidden, if a sample of it can stand for the whole."""
        return None if self.forbids else self

    def points(self, run: Run) -> tuple[np.ndarray, np.ndarray] | None:
        """Return coordinates of both sides, equal only for members whose costs are all equal."""
        kinds = [np.unique(side, return_index=True, return_inverse=True) for side in self._prints()]
        if sum(len(firsts) for _, firsts, _ in kinds) > 0.75 * sum(self.shape):
            return None
        # A few costs suggest who is equal to whom. All of them must bear it out.
        rows, cols = (firsts[labels] for _, firsts, labels in kinds)

        def compare(span: slice) -> tuple[np.ndarray, np.ndarray]:
            run.check()
            block = self.block(span, np.s_[:])
            other_row = (block != self.block(rows[span], np.s_[:])).any(1)
            return other_row, np.flatnonzero((block != np.take(block, cols, axis=1)).any(0))

        parts, rows_apart, cols_apart = (
            spans(len(rows), max(2**16 // len(cols), 1)),
            [],
            np.zeros(len(cols), bool),
        )
        for batch in [slice(0, 2), *(slice(at, at + 64) for at in range(2, len(parts), 64))]:
            for other_row, other_cols in run.map_shared(compare, parts[batch]):
                rows_apart.append(other_row)
                cols_apart[other_cols] = True
            if cols_apart.mean() > 0.25 and np.concatenate(rows_apart).mean() > 0.25:
                return None
        rows = np.where(np.concatenate(rows_apart), np.arange(len(rows)), rows)
        return rows[:, None], np.where(cols_apart, np.arange(len(cols)), cols)[:, None]

    def _samples(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each member's costs against ``count`` members of the other side."""
        random = np.random.default_rng(0)
        rows, cols = (np.sort(random.choice(size, min(size, count), False)) for size in self.shape)
        return self.block(np.s_[:], cols), self.block(rows, np.s_[:]).T

    def _prints(self) -> list[np.ndarray]:
        """Return a number for each member, the same for those with the same sample of costs."""
        bits = [side.view(np.uint64) for side in self._samples(12)]
        weights = np.random.default_rng(0).integers(2**63, size=12, dtype=np.uint64) | 1
        return [((side ^ side >> 32) * weights[: side.shape[1]]).sum(1) for side in bits]

    def sketch(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a few coordinates for both sides, near for members with similar costs."""
        left, right = self._samples(9)
        # A constant added to one member's costs does not change what it prefers.
        return left - left.mean(1, keepdims=True), right - right.mean(1, keepdims=True)


def scan_blocks(
    scan: Callable[[np.ndarray], tuple[np.ndarray, ...]], rows: np.ndarray, size: int, run: Run
) -> tuple[np.ndarray, ...]:
    """Apply ``scan`` to blocks of at most ``size`` rows in parallel, and join its arrays."""
    size = min(size, max(16, -(-len(rows) // 8)))
    parts = run.map_shared(scan, [rows[span] for span in spans(len(rows), size)])
    return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))


def scan_tiles(
    tile: Callable[[np.ndarray, slice], np.ndarray],
    rows: np.ndarray,
    prices: np.ndarray,
    k: int,
    run: Run,
    blur: float,
    shape: tuple[int, int],
) -> tuple[np.ndarray, ...]:
    """Select from ``tile(rows, columns)``, in the precision of ``prices``, one tile at a time."""
    columns = spans(len(prices), shape[1])
    # Jumping about meets cheap columns early, whatever their order.
    order = np.argsort(np.arange(len(columns)) * 0.6180339887 % 1)

    def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
        selection = Selection(block, k, blur, prices.dtype.type)
        turn = int(block[0]) * 2654435761 >> 16
        for at in ((order + turn) % len(columns)).tolist():
            run.check()
            span = columns[at]
            if not selection.fold(tile(block, span), prices[span], span.start):
                break
        return selection.finish()

    with serial_blas():
        return scan_blocks(scan, rows, shape[0], run)


def positions(index: Index, size: int) -> np.ndarray:
    """Return ``index`` as an array of positions among ``size`` items."""
    return np.arange(*index.indices(size)) if isinstance(index, slice) else index
