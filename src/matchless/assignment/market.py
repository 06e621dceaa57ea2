"""Prices, shortlists and bids, as the solver's phases see them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from matchless.assignment.auction import Sides, Terms, run_auction
from matchless.assignment.shortlists import Shortlists, list_values
from matchless.assignment.transport import Lots, Transport
from matchless.costs.base import Candidates, Cost
from matchless.costs.products import middle
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

BLUR = 2.0**-47  # Relative to the costs in play. A few of these must fit the tolerance.
_COLUMN_SCANS = 16  # At most one column in this many is scanned for its rows.


class Bidding(NamedTuple):
    """What one spell of bidding left undone.

    Attributes:
        pending: Places that rows were still bidding for.
        stuck: Places whose rows need a new list first.
    """

    pending: int
    stuck: int


class Market:
    """The state of one problem on the CPU.

    Attributes:
        prices: What each column charges; the negative of its dual.
        size: The typical size of a price at the start.
        lots, bids: The pairs made so far, and the bid on each.
    """

    def __init__(self, problem: Transport, prices: np.ndarray, run: Run) -> None:
        n, m = problem.cost.shape
        self.problem, self.prices, self.run = problem, prices, run
        self.lists = Shortlists(n, m)
        self.lots, self.bids, self._earlier = Lots.none(), np.empty(0), Lots.none()
        self.rows = np.arange(n)
        self.length = 16 if problem.cost.local or problem.guess else 24
        self.size = middle(np.abs(prices))

    def open(self) -> None:
        """Make every row's first list."""
        self.rescan(self.rows, blur=BLUR * self.size)

    def on_host(self) -> "Market":
        """Return the state for the exact finish."""
        return self

    def rescan(self, rows: np.ndarray, blur: float = 0.0, precise: bool = False) -> None:
        """Renew the lists of ``rows`` at the current prices."""
        problem, m = self.problem, len(self.prices)
        held = np.bincount(self.best_lots().rows, minlength=len(self.rows))[rows]
        due = problem.supply[rows] // (1 if problem.once else max(problem.capacity.sum() // m, 1))
        # A row that may stay unfilled gets room for more partners only as it finds them.
        partners = np.where(problem.row_ceilings[rows] < np.inf, held, np.maximum(due, held))
        grades = np.ceil(np.log2(1 + partners // (self.length // 2))).astype(int)
        # Among ties, a column with an empty place is the one worth listing.
        nudge = 0.25 if problem.cost.whole and blur else 1.5 * blur
        prices = self.prices + nudge * (self._needs()[1] == 0) if nudge else self.prices
        for grade in np.flatnonzero(np.bincount(grades)):
            k, alike = min(self.length << int(grade), m), rows[grades == grade]
            for span in spans(len(alike), max(2**20 // k, 1)):
                found = problem.cost.scan(alike[span], prices, k, self.run, blur, precise)
                found.bounds[:] -= nudge * bool(len(self.lots.rows))
                self.lists.add(alike[span], found, self.prices)
                self.run.advance(len(found.bounds) / len(self.rows) / 3)

    def rescan_stale(self, excess: float) -> None:
        """Renew the lists whose best value is more than ``excess`` above their bound."""
        best = np.minimum(self.values(self.rows)[0], self.problem.row_ceilings)
        self.rescan(np.flatnonzero(best > self.lists.bounds + excess))

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Return the least, second and greatest cost plus price that each of ``rows`` lists."""
        return list_values(self.lists.edges, rows, self.prices)

    def best_lots(self) -> Lots:
        """Return the pairs made so far, or those of the last phase if it had made more."""
        return max(self.lots, self._earlier, key=lambda lots: lots.amounts.sum())

    def restart(self) -> None:
        """Drop the pairs, and keep the prices."""
        self._earlier, self.lots, self.bids = self.lots, Lots.none(), np.empty(0)

    def _needs(self) -> tuple[np.ndarray, np.ndarray]:
        loads = self.lots.loads(*self.problem.cost.shape)
        return self.problem.supply - loads[0], self.problem.capacity - loads[1]

    def bid(self, slack: float, terms: Terms) -> Bidding:
        """Let rows bid until they are ``slack`` past their bounds."""
        problem, limits = self.problem, self.lists.bounds + slack
        sides = Sides(self.lists.edges, problem.supply, problem.capacity, problem.once)
        ceilings = np.minimum(problem.row_ceilings, limits)
        self.lots, self.bids, pending = run_auction(
            sides, ceilings, self.prices, self.lots, self.bids, terms, self.run
        )
        needs = self._needs()[0]
        short = np.flatnonzero(needs * (limits < problem.row_ceilings))
        if problem.once:  # The best listed column may be one that the row has already.
            return Bidding(pending, max(int(needs[short].sum()) - pending, 0))
        return Bidding(pending, int(needs[short[self.values(short)[0] >= limits[short]]].sum()))

    def bid_back(self, slack: float, terms: Terms) -> None:
        """Let columns with empty places lower their prices, by up to ``slack``, to attract rows."""
        problem, lots, before = self.problem, self.lots, self.prices.copy()
        needs, rooms = self._needs()
        ceilings = np.minimum(problem.col_ceilings, slack - self.prices)
        if rooms[ceilings + self.prices > terms.step].sum() <= terms.tail:
            return
        paid, levels, short = (
            lots.costs + self.bids,
            np.full(len(needs), -np.inf),
            np.flatnonzero(needs),
        )
        levels[short] = np.minimum(self.values(short)[0], problem.row_ceilings[short])
        np.maximum.at(levels, lots.rows, paid)
        edges, charges = self.lists.by_column(self.run), -levels
        sides = Sides(edges, problem.capacity, problem.supply, problem.once)
        lots, bids, _ = run_auction(
            sides, ceilings, charges, lots.transposed(), -paid, terms, self.run
        )
        self.lots, self.bids = lots.transposed(), -bids - lots.costs
        np.minimum.at(self.prices, self.lots.cols, self.bids)
        vacant = np.flatnonzero((self._needs()[1] > 0) & (ceilings + self.prices > 0))
        offers = -np.minimum(list_values(edges, vacant, charges)[0], ceilings[vacant])
        self.prices[vacant] = np.minimum(self.prices[vacant], offers)
        np.maximum(self.prices, -problem.col_ceilings, out=self.prices)
        self.lowered(before)

    def adopt(self, lots: Lots) -> None:
        """Start from ``lots``, whose columns the lists may have passed over among ties."""
        self.lots, firsts = lots, np.flatnonzero(np.diff(lots.rows, prepend=-1))
        own = lots.cols[firsts, None], lots.costs[firsts, None], np.empty(0)
        self.lists.extend(lots.rows[firsts], Candidates(*own), self.prices)

    def bridge(self, rows: np.ndarray, cols: np.ndarray) -> None:
        """List a few of ``cols``, drawn at random, for each of ``rows``.

        After prices have overshot, all rows that need a place may rank the same few columns first.
        """
        prices = np.full(len(self.prices), np.inf)
        prices[cols] = 0
        found = self.problem.cost.scan(rows, prices, min(16, len(prices)), self.run, blur=np.inf)
        self.lists.extend(rows, found, self.prices)

    def advertise(self, cols: np.ndarray, length: int) -> float:
        """Put each of ``cols`` on the lists of the rows whose bounds it comes nearest to.

        Returns:
            How far below their bounds these columns may still be for other rows.
        """
        bounds, prices = self.lists.bounds, self.prices[cols]
        if bounds.min() == np.inf:
            return 0.0
        if len(cols) * _COLUMN_SCANS > len(self.prices):
            return np.inf
        charges = np.where(bounds < np.inf, -bounds, np.inf)  # A complete list needs nothing.
        found = self._flipped.scan(cols, charges, min(length, len(bounds)), self.run)
        self.lists.offer(cols, found, self.prices)
        rounding = 0.0 if self.problem.cost.whole else 2.0**-50 * np.abs(prices)
        return max((rounding - found.bounds - prices).max(), 0.0)

    @cached_property
    def _flipped(self) -> Cost:
        return self.problem.cost.transposed()

    def lowered(self, before: np.ndarray) -> None:
        """Keep the bounds true, now that some prices are lower than ``before``."""
        drops = before - self.prices
        fallen, most = np.flatnonzero(drops > 0), len(drops) // _COLUMN_SCANS
        if not len(fallen):
            return
        # The columns that fell furthest are scanned. The rest lower every bound.
        fallen = fallen[np.argsort(-drops[fallen], kind="stable")]
        common = drops[fallen[most]] if len(fallen) > most else 0.0
        further = drops[fallen[0]] - common
        self.lists.bounds -= common
        try:
            if further > common:
                further = min(further, self.advertise(np.sort(fallen[:most]), 2 * self.length))
        finally:
            self.lists.bounds -= further
