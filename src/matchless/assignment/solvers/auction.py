"""The auction with epsilon scaling, which moves the prices near to their optimum.

Nothing that is proved rests on it. The schedule of phases is the same on the CPU and on a GPU.
"""

from typing import NamedTuple, Protocol

import numpy as np

from matchless.assignment.network import Flow, Network
from matchless.assignment.solvers.bidding import Bidders, Phase, run_bidding
from matchless.assignment.solvers.shortlists import list_values
from matchless.assignment.solvers.state import SearchState
from matchless.runtime.rounding import power_of_two

# These were set on the `vectors`, `clouds`, `sparse` and `warm` benchmarks. Lengths are in units of
# the typical depth of a shortlist.
_FIRST_EPSILON = 1 / 8  # About the error of multiscale prices.
_SHRINK = 4  # Epsilon is divided by this from phase to phase.
FIRST_OVERSHOOT = 2  # How far a row may go past its bound before it must be rescanned.
_EFFORT = 30  # A spell of bidding ends after this many passes over the lists.
# The first phase has this many spells to find its epsilon: few after multiscale prices, and many
# without them, when the way may be long.
_FEW_SPELLS, _MANY_SPELLS = 2, 12
_CROWD = 1 / 100  # If this part of the supply still bids after a spell, the prices are far out.
_POOR_GUESS = 1 / 20  # If this part does after the first, a warm start is dropped.


class Progress(NamedTuple):
    """What one spell of bidding left undone.

    Attributes:
        pending: The supply that rows were still bidding with.
        stuck: The supply whose rows need a new list first.
    """

    pending: int
    stuck: int


class Auction(Protocol):
    """What the schedule asks of an auction.

    Attributes:
        last_epsilon: The phases end once epsilon is down to this part of a list's depth.
    """

    network: Network
    last_epsilon: float

    def values(self, rows: np.ndarray) -> np.ndarray:
        """As ``SearchState.values``."""

    def tail(self, supply: int, epsilon: float) -> int:
        """Return how much of ``supply`` a phase leaves unplaced, since it would bid for long."""

    def restart(self) -> None:
        """Drop the flow, and keep the prices."""

    def bid(self, overshoot: float, phase: Phase) -> Progress:
        """Let rows bid until they are ``overshoot`` past their bounds."""

    def bid_in_reverse(self, overshoot: float, phase: Phase) -> None:
        """Let columns with room lower their prices, by up to ``overshoot``, to attract rows."""

    def rescan_stale(self, excess: float) -> None:
        """Renew the lists whose best value is more than ``excess`` above their bound."""

    def search_state(self) -> SearchState:
        """Return the state for an exact finish."""


def scale_epsilon(auction: Auction, depth: float) -> float | None:
    """Improve the prices in phases of shrinking epsilon.

    Returns:
        How far past their bounds rows had to go, or ``None`` if a warm start proved too poor.
    """
    network = auction.network
    supply = int(min(network.rows.capacity.sum(), network.cols.capacity.sum()))
    crowd = int(supply * _CROWD) + 1
    epsilon, overshoot = power_of_two(depth * _FIRST_EPSILON), power_of_two(depth * FIRST_OVERSHOOT)
    last, first = depth * auction.last_epsilon, True
    spells = _FEW_SPELLS if network.cost.relaxed() else _MANY_SPELLS
    while epsilon > last:
        auction.restart()
        tail = auction.tail(supply, epsilon / depth)
        for _ in range(spells if first else _FEW_SPELLS):
            phase = Phase(epsilon, max(power_of_two(depth), _SHRINK * epsilon), tail, _EFFORT)
            pending, stuck = auction.bid(overshoot, phase)
            if first and network.guess and pending + stuck > crowd * _POOR_GUESS / _CROWD:
                return None
            if stuck > tail:
                auction.rescan_stale(overshoot / 2)
                overshoot *= 2
            if pending > crowd and first:
                epsilon *= _SHRINK
                overshoot = max(overshoot, epsilon)
            elif pending > tail or stuck <= tail:
                break
        if not network.balanced:
            auction.bid_in_reverse(max(overshoot, _SHRINK * epsilon), phase)
        epsilon, first = epsilon / _SHRINK, False
        # Where scans are expensive, one rescan before the last phase serves the finish too.
        if not network.cost.low_dimensional and epsilon > last >= epsilon / _SHRINK:
            auction.rescan_stale(0.0)
    return overshoot


class CpuAuction:
    """An ``Auction`` in which rows bid one at a time."""

    last_epsilon = 1 / 200
    _TAIL = 1 / 200

    def __init__(self, state: SearchState) -> None:
        self.network, self._state, self.values = state.network, state, state.values
        self._bids = np.empty(0)
        self._row_limit, self._col_limit = (
            self.network.rows.dual_limit,
            self.network.cols.dual_limit,
        )

    def search_state(self) -> SearchState:
        return self._state

    def tail(self, supply: int, epsilon: float) -> int:
        return int(supply * self._TAIL)

    def restart(self) -> None:
        state = self._state
        state.earlier_flow, state.flow, self._bids = state.flow, Flow.none(), np.empty(0)

    def rescan_stale(self, excess: float) -> None:
        state = self._state
        best = np.minimum(state.values(state.rows)[0], self._row_limit)
        state.rescan(np.flatnonzero(best > state.lists.bounds + excess))

    def bid(self, overshoot: float, phase: Phase) -> Progress:
        state, network = self._state, self.network
        limits = np.minimum(state.lists.bounds + overshoot, self._row_limit)
        supply, capacity = network.rows.capacity, network.cols.capacity
        bidders = Bidders(state.lists.arcs, supply, limits, capacity, network.unit_arcs)
        state.flow, self._bids, pending = run_bidding(
            bidders, state.prices, state.flow, self._bids, phase, state.run
        )
        unplaced = state.rooms()[0]
        short = np.flatnonzero((unplaced > 0) & (limits < self._row_limit))
        if network.unit_arcs:  # The best listed column may be one that the row has already.
            return Progress(pending, max(int(unplaced[short].sum()) - pending, 0))
        stuck = short[state.values(short)[0] >= limits[short]]
        return Progress(pending, int(unplaced[stuck].sum()))

    def bid_in_reverse(self, overshoot: float, phase: Phase) -> None:
        state, network = self._state, self.network
        flow, prices, (unplaced, rooms) = state.flow, state.prices.copy(), state.rooms()
        limits = np.minimum(self._col_limit, overshoot - prices)
        if rooms[limits + prices > phase.epsilon].sum() <= phase.tail:
            return
        # To the columns, a row's price is the negative of what it pays at present.
        paid, short = flow.costs + self._bids, np.flatnonzero(unplaced)
        row_duals = np.full(len(unplaced), -np.inf)
        row_duals[short] = np.minimum(state.values(short)[0], self._row_limit)
        np.maximum.at(row_duals, flow.rows, paid)
        lists, row_prices = state.lists.by_column(state.run), -row_duals
        supply, capacity = network.cols.capacity, network.rows.capacity
        bidders = Bidders(lists, supply, limits, capacity, network.unit_arcs)
        flow, bids, _ = run_bidding(bidders, row_prices, flow.transposed(), -paid, phase, state.run)
        state.flow, self._bids = flow.transposed(), -bids - flow.costs
        np.minimum.at(prices, state.flow.cols, self._bids)
        vacant = np.flatnonzero((state.rooms()[1] > 0) & (limits + prices > 0))
        offers = -np.minimum(list_values(lists, vacant, row_prices)[0], limits[vacant])
        prices[vacant] = np.minimum(prices[vacant], offers)
        state.set_prices(np.maximum(prices, -self._col_limit))
