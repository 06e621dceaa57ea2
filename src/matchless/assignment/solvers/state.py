"""What the auction and the exact finishes share: prices, shortlists and a flow."""

from functools import cached_property

import numpy as np

from matchless.assignment.network import Flow, Network, Solution
from matchless.assignment.solvers.shortlists import Shortlists, list_values
from matchless.costs.base import Cost, batches, doubled_to
from matchless.runtime.rounding import ROUNDOFF, TIE, sampled_median
from matchless.runtime.run import Run

# These were set on the `vectors`, `clouds` and `transport` benchmarks.
_LONG_LIST = 24  # Where a scan reads every pair, a longer list spares rescans.
_SHORT_LIST = 16  # A tree's work grows with the list, and a warm start moves prices little.
_FEW_COLUMNS_LIST = 4  # Where each column takes many rows, prices move by far less than its depth.
FEW_COLUMNS = 16  # The rows for each column from which that holds.
_BRIDGE = 16
# Scanning a column costs as much as scanning a row, so it pays for at most this part of them.
_COLUMN_SCANS = 1 / 16
_INTEGER_TIE = 1 / 8  # Bounds on integer costs may be this low, since they are rounded up.
_NOISE = 2.0**-40  # A list whose values differ by less than this part of their size is all ties.
_DEPTH_SAMPLE = 512
_DEEPEST = 1024  # In gaps between best and second best, so that no huge cost sets the scale.


class SearchState:
    """The state of the search on one network, on the CPU.

    Attributes:
        prices: What each column charges, which is the negative of its dual.
        price_size: The typical size of a price at the start.
        flow: The flow so far.
        earlier_flow: That of the auction's last phase, in case time runs out.
        length: The length of the shortlist of a row with few partners.
    """

    def __init__(self, network: Network, prices: np.ndarray, run: Run) -> None:
        n, m = network.shape
        self.network, self.prices, self.run = network, prices, run
        self.rows, self.lists = np.arange(n), Shortlists(n, m)
        self.flow = self.earlier_flow = Flow.none()
        self.price_size = sampled_median(np.abs(prices))
        self.length = _SHORT_LIST if network.cost.low_dimensional or network.guess else _LONG_LIST
        if n >= FEW_COLUMNS * m:
            self.length = _FEW_COLUMNS_LIST

    def scan_all(self) -> None:
        """Make every row's first list."""
        self.rescan(self.rows, tie=TIE * self.price_size)

    def adopt(self, flow: Flow) -> None:
        """Start from ``flow``, whose columns the lists may have passed over among ties."""
        self.flow = flow = _without_repeats(flow, self.network) if self.network.unit_arcs else flow
        self.lists.include(flow.rows, flow.cols, flow.costs, self.prices)

    def best_flow(self) -> Flow:
        """Return the flow so far, or that of the last phase if it had sent more."""
        return max(self.flow, self.earlier_flow, key=lambda flow: flow.amounts.sum())

    def rooms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the capacity that each row and each column has left."""
        sent, received = self.flow.loads(*self.network.shape)
        return self.network.rows.capacity - sent, self.network.cols.capacity - received

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Return the least, second and greatest cost plus price that each of ``rows`` lists."""
        return list_values(self.lists.arcs, rows, self.prices)

    def rescan(self, rows: np.ndarray, tie: float = 0.0, precise: bool = False) -> None:
        """Renew the lists of ``rows`` at the current prices."""
        network, m = self.network, len(self.prices)
        partners = np.bincount(self.best_flow().rows, minlength=len(self.rows))[rows]
        # A row that may stay unfilled gets room for more partners only as it finds them.
        typical = 1 if network.unit_arcs else max(network.cols.capacity.sum() // m, 1)
        partners = np.maximum(partners, np.minimum(network.rows.minimum[rows] // typical, m))
        lengths = doubled_to(2 * partners + 1, self.length)
        # Among ties, a column with room is the one worth listing, so full ones seem a little
        # dearer.
        nudge = 2 * _INTEGER_TIE if network.cost.integral and tie else 1.5 * tie
        nudge *= len(self.flow.rows) > 0
        prices = self.prices + nudge * (self.rooms()[1] <= 0) if nudge else self.prices
        for batch, length in batches(rows, lengths, m):
            found = network.cost.scan(batch, prices, length, self.run, tie, precise)
            found.bounds[:] -= nudge
            self.lists.add(batch, found, self.prices)
            self.run.advance(len(batch) / len(self.rows) / 3)

    def tie(self, row_duals: np.ndarray) -> float:
        """Return the difference below which values count as ties, for a row of typical size."""
        if self.network.cost.integral:
            return _INTEGER_TIE
        return TIE * (sampled_median(np.abs(row_duals)) + sampled_median(np.abs(self.flow.costs)))

    def tolerances(self, row_duals: np.ndarray) -> np.ndarray:
        """Return how far rounding and ties may leave each row's dual from where it should be."""
        if self.network.cost.integral:
            return np.zeros(len(row_duals))
        sizes = np.zeros(len(row_duals))
        sizes[self.flow.rows] = np.abs(self.flow.costs)
        sizes += np.abs(np.nan_to_num(row_duals, posinf=0))
        return TIE * sizes + 3 * self.tie(row_duals)

    def stale_rows(self, row_duals: np.ndarray) -> np.ndarray:
        """Return the rows whose bounds do not prove their duals."""
        bounds = self.lists.bounds
        if self.network.cost.integral:
            np.ceil(bounds, out=bounds)
        return np.flatnonzero(row_duals > bounds + self.tolerances(row_duals))

    def bridge(self, rows: np.ndarray, cols: np.ndarray) -> None:
        """List a few of ``cols``, drawn at random, for each of ``rows``.

        After prices have overshot, all rows that are short may rank the same few columns first.
        """
        prices = np.full(len(self.prices), np.inf)
        prices[cols] = 0
        found = self.network.cost.scan(rows, prices, min(_BRIDGE, len(prices)), self.run, np.inf)
        self.lists.include(rows.repeat(found.cols.shape[1]), found.cols, found.costs, self.prices)

    def scan_columns(self, cols: np.ndarray, length: int) -> float:
        """Put each of ``cols`` on the lists of the rows whose bounds it comes nearest to.

        Returns:
            How far below their bounds these columns may still be for other rows.
        """
        bounds, prices = self.lists.bounds, self.prices[cols]
        if bounds.min() == np.inf:
            return 0.0
        if len(cols) > len(self.prices) * _COLUMN_SCANS:
            return np.inf
        row_prices = np.where(bounds < np.inf, -bounds, np.inf)  # A complete list needs nothing.
        found = self._transposed_cost.scan(cols, row_prices, min(length, len(bounds)), self.run)
        self.lists.offer(found.cols, cols.repeat(found.cols.shape[1]), found.costs, self.prices)
        rounding = 0.0 if self.network.cost.integral else ROUNDOFF * np.abs(prices)
        return max((rounding - found.bounds - prices).max(), 0.0)

    @cached_property
    def _transposed_cost(self) -> Cost:
        return self.network.cost.transposed()

    def set_prices(self, prices: np.ndarray, scan_columns: bool = True) -> None:
        """Change the prices, and keep the bounds true where some of them fall.

        The columns that fell furthest may be scanned for their rows. The rest lower every bound.
        """
        drops, self.prices = self.prices - prices, prices
        fallen, most = np.flatnonzero(drops > 0), int(len(drops) * _COLUMN_SCANS * scan_columns)
        if not len(fallen):
            return
        fallen = fallen[np.argsort(-drops[fallen], kind="stable")] if most else fallen
        common = drops[fallen[most:]].max(initial=0)
        further = drops.max() - common
        self.lists.bounds -= common
        try:
            if further > common:
                further = min(further, self.scan_columns(np.sort(fallen[:most]), 2 * self.length))
        finally:
            self.lists.bounds -= further

    def stopped(self) -> Solution | None:
        """Return the flow so far with the duals that the lists prove, if every row has a list."""
        if not (self.lists.bounds > -np.inf).all():
            return None
        proved = np.minimum(self.values(self.rows)[0], self.lists.bounds)
        if not self.network.rows.minimum.any():
            proved = np.minimum(proved, self.network.rows.penalty)
        return Solution(self.best_flow(), proved, -self.prices, False, self.network.rows.penalty)


def _without_repeats(flow: Flow, network: Network) -> Flow:
    """Return a flow of unit arcs with nearly the same loads, by trading rows between neighbours.

    The units stand in the order of their columns. Each further unit of a row is put back by the
    greatest load of a column, so that it meets another column.
    """
    (_, m), order = network.shape, np.argsort(flow.cols, kind="stable")
    rows, cols = (ends[order].repeat(flow.amounts[order]) for ends in flow[:2])
    by_row, ranks = np.argsort(rows, kind="stable"), np.empty(len(rows), np.int64)
    ranks[by_row] = np.arange(len(rows)) - np.searchsorted(rows[by_row], rows[by_row])
    delayed = np.arange(len(rows)) + ranks * np.bincount(cols).max()
    rows, cols = np.divmod(np.unique(rows[np.argsort(delayed, kind="stable")] * m + cols), m)
    flow = Flow.of_pairs(rows, cols, network.cost.pairs(rows, cols))
    return flow.select(flow.costs < np.inf)


def depth_sample(n: int) -> np.ndarray:
    """Return the rows on which ``list_depth`` is measured."""
    return np.arange(0, n, max(n // _DEPTH_SAMPLE, 1))


def list_depth(values: np.ndarray, price_size: float) -> float:
    """Return the typical distance from a list's best value to its worst, which scales each step."""
    best, second, worst = values[:, values[0] < np.inf]
    noise = _NOISE * (np.abs(best) + price_size)
    # Lists that tie, or that hold one column, say nothing.
    depth, lead = (sampled_median((v - best)[v - best > noise]) for v in (worst, second))
    return min(depth, _DEEPEST * (lead or depth)) or price_size / 64 or 1.0


def contested_margin(values: np.ndarray, columns_per_row: float) -> float:
    """Return about how far prices from a coarser sample are out, where the columns are few.

    Sampling misjudges a column's load by about its root, so that many rows change their column.
    They are the ones whose best value leads the second by least.
    """
    best, second, _ = values[:, values[0] < np.inf]
    leads = np.sort((second - best)[second > best])
    return float(leads[int(len(leads) * columns_per_row**0.5 / 2)]) if len(leads) else np.inf
