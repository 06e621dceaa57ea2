"""The auction and its shortlists on a GPU, for problems in which every capacity is one.

All waiting rows bid at once. One program makes their offers, by an atomic maximum for each column,
and a second gives each column to its highest bidder, so the result does not depend on timing.
"""

import math

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from matchless.assignment.network import Flow, Network
from matchless.assignment.solvers.auction import Progress
from matchless.assignment.solvers.bidding import Phase
from matchless.assignment.solvers.state import SearchState
from matchless.costs.scans.gpu import GpuScan, on_device, upload
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

# These were set on the `gpu` benchmark.
_LENGTH = 32  # A row holds its first list and its latest, side by side.
_HANDED_OVER, _ROOM = 16, 20  # The finish gets the best of each list, with room for more.
_ROUNDS = 32  # Between two looks at the queue.
_BIDDERS = 8  # In one program.
_ROUND_COST = 1000  # A round costs about as much as this many bids, however few rows take part.
_MORE_EFFORT = 16  # A GPU may bid this many times as long as the CPU would.
_TAIL = 1 / 2000
# While epsilon is above this part of a list's depth it moves whole clusters, and the tail is
# followed eight times as far, though not below a few rows.
_LONG_EPSILON, _SHORTEST_TAIL = 1 / 64, 32


def _queue_length(rows: int) -> int:
    """Round up to a power of four, since each length needs a CUDA graph of its own."""
    return max(4 ** math.ceil(math.log(rows, 4)), 256)


@triton.jit
def make_offers(
    queue: tensor,
    cols: tensor,
    costs: tensor,
    prices: tensor,
    limits: tensor,
    increments: tensor,
    owners: tensor,
    offers: tensor,
    choices: tensor,
    keys: tensor,
    raises: tensor,
    WIDTH: constexpr,
    BIDDERS: constexpr,
) -> None:
    """Let each row in ``queue`` offer for its best column. One at its limit leaves the queue."""
    slots = tl.program_id(0) * BIDDERS + tl.arange(0, BIDDERS)
    rows = tl.load(queue + slots)
    if tl.max(rows) >= 0:
        waiting, entries = rows >= 0, tl.arange(0, WIDTH)[None, :]
        starts = tl.maximum(rows, 0).to(tl.int64) * WIDTH
        arcs = starts[:, None] + entries
        values = tl.load(costs + arcs) + tl.load(prices + tl.load(cols + arcs))
        best, choice = tl.min(values, 1, return_indices=True)
        second = tl.min(tl.where(entries == choice[:, None], float("inf"), values), 1)
        limit = tl.load(limits + tl.maximum(rows, 0))
        bids = waiting & (best < limit)
        col, epsilon = tl.load(cols + starts + choice), tl.load(increments)
        margin = tl.minimum(tl.minimum(second, limit) - best, tl.load(increments + 1))
        rise = tl.where(tl.load(owners + col) < 0, 0.0, tl.maximum(margin / 2, epsilon))
        rank = (rise / epsilon + 1).to(tl.float32).to(tl.int32, bitcast=True)
        key = rank.to(tl.int64) << 32 | rows.to(tl.int64)
        tl.atomic_max(offers + col, key, mask=bids, sem="relaxed")
        tl.store(choices + slots, choice)
        tl.store(keys + slots, key)
        tl.store(raises + slots, rise)
        tl.debug_barrier()  # Every warp has read the queue before any changes it.
        tl.store(queue + slots, -1, mask=waiting & ~bids)


@triton.jit
def award_columns(
    queue: tensor,
    cols: tensor,
    costs: tensor,
    prices: tensor,
    owners: tensor,
    paid: tensor,
    offers: tensor,
    choices: tensor,
    keys: tensor,
    raises: tensor,
    WIDTH: constexpr,
    BIDDERS: constexpr,
) -> None:
    """Give each column to its highest bidder, whose slot in the queue the loser takes."""
    slots = tl.program_id(0) * BIDDERS + tl.arange(0, BIDDERS)
    rows = tl.load(queue + slots)
    waiting = rows >= 0
    arcs = rows.to(tl.int64) * WIDTH + tl.load(choices + slots)
    col = tl.load(cols + arcs, mask=waiting, other=0)
    won = waiting & (tl.load(offers + col) == tl.load(keys + slots))
    loser, price = tl.load(owners + col), tl.load(prices + col) + tl.load(raises + slots)
    tl.store(queue + slots, loser, mask=won)
    tl.store(owners + col, rows, mask=won)
    tl.store(prices + col, price, mask=won)
    tl.store(paid + col, tl.load(costs + arcs, mask=won), mask=won)
    tl.store(offers + col, 0, mask=won)


class GpuAuction:
    """An ``Auction`` on the device of ``scan``. It bids far faster than a finish can search."""

    last_epsilon = 1 / 4000

    def __init__(self, network: Network, prices: np.ndarray, scan: GpuScan, run: Run) -> None:
        (n, m), device = network.shape, run.device
        self.network, self.run, self.rows = network, run, np.arange(n)
        self._scan, self._device = scan, device
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        with on_device(device):

            def full(size: int | tuple[int, int], value: float, dtype: torch.dtype) -> Tensor:
                return torch.full(np.atleast_1d(size).tolist(), value, dtype=dtype, device=device)

            slots = _queue_length(n)
            self._prices = upload(prices, device)
            self._penalties = full(n, network.rows.dual_limit, torch.float64)
            self._cols = full((n, 2 * _LENGTH), 0, torch.int32)
            self._costs = full((n, 2 * _LENGTH), math.inf, torch.float64)
            self._bounds, self._limits = (full(n, -math.inf, torch.float64) for _ in range(2))
            self._owners, self._paid = full(m, -1, torch.int32), full(m, 0, torch.float64)
            self._earlier = self._owners.clone(), self._paid.clone()
            self._queue, self._increments = full(slots, -1, torch.int32), full(2, 0, torch.float64)
            offers, keys = full(m, 0, torch.int64), full(slots, 0, torch.int64)
            self._offers = offers, full(slots, 0, torch.int32), keys, full(slots, 0, torch.float64)
            self._blocks = max(scan.scratch // (_LENGTH * 128), 1)

    def scan_all(self) -> None:
        """Make every row's first list."""
        with on_device(self._device):
            self._rescan(torch.arange(len(self.rows), device=self._device), first=True)

    def _rescan(self, rows: Tensor, first: bool = False) -> None:
        half = np.s_[:_LENGTH] if first else np.s_[_LENGTH:]
        for span in spans(len(rows), self._blocks):
            block = rows[span]
            cols, costs, self._bounds[block] = self._scan.find(block, self._prices, _LENGTH)
            if not first:
                pinned = torch.where(
                    self._costs[block, :_LENGTH] < math.inf, self._cols[block, :_LENGTH], -1
                )
                costs.masked_fill_((cols[:, :, None] == pinned[:, None, :]).any(2), math.inf)
            self._cols[block, half], self._costs[block, half] = cols, costs
            self.run.advance(len(block) / len(self.rows) / 3)

    def _values(self, rows: Tensor | slice) -> Tensor:
        return self._costs[rows] + self._prices[self._cols[rows]]

    def _best(self) -> Tensor:
        return torch.cat([self._values(s).amin(1) for s in spans(len(self.rows), self._blocks)])

    def rescan_stale(self, excess: float) -> None:
        with on_device(self._device):
            best = torch.minimum(self._best(), self._penalties)
            self._rescan(torch.nonzero(best > self._bounds + excess)[:, 0])

    def values(self, rows: np.ndarray) -> np.ndarray:
        with on_device(self._device):
            values = self._values(upload(rows, self._device)).sort(1).values
            worst = values.nan_to_num(posinf=-math.inf).amax(1)
            return torch.stack([values[:, 0], values[:, 1], worst]).cpu().numpy()

    def tail(self, supply: int, epsilon: float) -> int:
        tail = int(supply * _TAIL)
        return max(min(tail, _SHORTEST_TAIL), tail // 8) if epsilon > _LONG_EPSILON else tail

    def restart(self) -> None:
        with on_device(self._device):
            self._earlier = self._owners.clone(), self._paid.clone()
            self._owners.fill_(-1)

    def _waiting(self) -> Tensor:
        free = torch.ones(len(self.rows) + 1, dtype=torch.bool, device=self._device)
        free[self._owners] = False  # An owner of -1 marks the spare entry.
        return torch.nonzero(free[:-1])[:, 0]

    def _rounds(self, slots: int, count: int) -> None:
        lists = (self._queue, self._cols, self._costs, self._prices)
        for _ in range(count):
            make_offers[(slots // _BIDDERS,)](
                *lists,
                self._limits,
                self._increments,
                self._owners,
                *self._offers,
                2 * _LENGTH,
                _BIDDERS,
            )
            award_columns[(slots // 128,)](
                *lists, self._owners, self._paid, *self._offers, 2 * _LENGTH, 128
            )

    def _replay(self, slots: int) -> None:
        """Run many rounds as one CUDA graph, since a launch takes longer than a late round."""
        if self._device == "cpu":
            self._rounds(slots, _ROUNDS)
            return
        if slots not in self._graphs:
            self._rounds(slots, 1)  # Compiling is not allowed during a capture.
            graph = self._graphs[slots] = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin(capture_error_mode="thread_local")
                self._rounds(slots, _ROUNDS)
                graph.capture_end()
        self._graphs[slots].replay()

    def bid(self, overshoot: float, phase: Phase) -> Progress:
        with on_device(self._device):
            torch.minimum(self._penalties, self._bounds + overshoot, out=self._limits)
            self._increments.copy_(
                torch.tensor([phase.epsilon, phase.largest_increment], dtype=torch.float64)
            )
            waiting, bids = self._waiting(), 0
            while len(waiting) > phase.tail and bids < _MORE_EFFORT * phase.effort * len(self.rows):
                self.run.check()
                slots = _queue_length(len(waiting))
                self._queue[:slots] = -1
                self._queue[: len(waiting)] = waiting
                self._replay(slots)
                bids += _ROUNDS * max(len(waiting) // 2, _ROUND_COST)
                waiting = self._queue[:slots][self._queue[:slots] >= 0]
            short = self._waiting()
            stuck = (self._bounds[short] + overshoot < self._penalties[short]).sum() - len(waiting)
            return Progress(len(waiting), max(int(stuck), 0))

    def bid_in_reverse(self, overshoot: float, phase: Phase) -> None:
        """Leave columns that are too expensive to the finish, which soon lowers them."""

    def search_state(self) -> SearchState:
        """Return the prices, the pairs and the best part of each list, for the exact finish."""
        with on_device(self._device):
            state = SearchState(self.network, self._prices.cpu().numpy(), self.run)
            states = (self._owners, self._paid), self._earlier
            late = self.run.late()
            owners, paid = (
                max(states, key=lambda owned: int((owned[0] >= 0).sum())) if late else states[0]
            )
            held = torch.nonzero(owners >= 0)[:, 0]
            rows, cols, costs = (
                part.cpu().numpy() for part in (owners[held].long(), held, paid[held])
            )
            state.flow = Flow.of_pairs(rows, cols, costs)
            parts = []
            for span in spans(len(self.rows), self._blocks):
                values, picks = self._values(span).topk(_ROOM, largest=False)
                counts = (values[:, :_HANDED_OVER] < math.inf).sum(1, dtype=torch.int32)
                bounds = torch.minimum(self._bounds[span], values[:, _HANDED_OVER])
                parts.append((counts, bounds, picks.to(torch.int8)))
            counts, bounds, picks = (torch.cat(arrays) for arrays in zip(*parts, strict=True))
            pool = state.lists.lay_out(counts.cpu().numpy(), bounds.cpu().numpy(), _ROOM)
            for target, source in zip(pool, (self._cols, self._costs), strict=True):
                torch.from_numpy(target).copy_(source.gather(1, picks.long()))
            return state
