"""Shortlists and bidding on a GPU, for problems in which every member has one place.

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

from matchless.assignment.auction import Terms
from matchless.assignment.market import Bidding, Market
from matchless.assignment.transport import Lots, Transport
from matchless.costs.gpu.scan import GpuScan, on_device, upload
from matchless.costs.products import middle
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

_LENGTH = 32  # A row holds its first list and its latest, side by side.
_HANDED_OVER, _ROOM = 16, 20  # The finish gets the best of each list, with room for more.
_ROUNDS = 32  # Between two looks at the queue.
_BIDDERS = 8  # In one program.


@triton.jit
def make_offers(
    queue: tensor,
    cols: tensor,
    costs: tensor,
    prices: tensor,
    ceilings: tensor,
    terms: tensor,
    owners: tensor,
    offers: tensor,
    choices: tensor,
    keys: tensor,
    raises: tensor,
    WIDTH: constexpr,
    BIDDERS: constexpr,
) -> None:
    """Let each row in ``queue`` offer for its best column. One at its ceiling leaves the queue."""
    slots = tl.program_id(0) * BIDDERS + tl.arange(0, BIDDERS)
    rows = tl.load(queue + slots)
    if tl.max(rows) >= 0:
        waiting, places = rows >= 0, tl.arange(0, WIDTH)[None, :]
        starts = tl.maximum(rows, 0).to(tl.int64) * WIDTH
        edges = starts[:, None] + places
        values = tl.load(costs + edges) + tl.load(prices + tl.load(cols + edges))
        best, choice = tl.min(values, 1, return_indices=True)
        second = tl.min(tl.where(places == choice[:, None], float("inf"), values), 1)
        ceiling = tl.load(ceilings + tl.maximum(rows, 0))
        bids = waiting & (best < ceiling)
        col, step = tl.load(cols + starts + choice), tl.load(terms)
        margin = tl.minimum(tl.minimum(second, ceiling) - best, tl.load(terms + 1))
        rise = tl.where(tl.load(owners + col) < 0, 0.0, tl.maximum(margin / 2, step))
        rank = (rise / step + 1).to(tl.float32).to(tl.int32, bitcast=True)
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
    """Give each column to its highest bidder, whose place in the queue the loser takes."""
    slots = tl.program_id(0) * BIDDERS + tl.arange(0, BIDDERS)
    rows = tl.load(queue + slots)
    waiting = rows >= 0
    edges = rows.to(tl.int64) * WIDTH + tl.load(choices + slots)
    col = tl.load(cols + edges, mask=waiting, other=0)
    won = waiting & (tl.load(offers + col) == tl.load(keys + slots))
    loser, price = tl.load(owners + col), tl.load(prices + col) + tl.load(raises + slots)
    tl.store(queue + slots, loser, mask=won)
    tl.store(owners + col, rows, mask=won)
    tl.store(prices + col, price, mask=won)
    tl.store(paid + col, tl.load(costs + edges, mask=won), mask=won)
    tl.store(offers + col, 0, mask=won)


class GpuMarket:
    """What the solver's phases ask of a ``Market``, on the device of ``scan``."""

    def __init__(self, problem: Transport, prices: np.ndarray, scan: GpuScan, run: Run) -> None:
        (n, m), device = problem.cost.shape, run.device
        self.problem, self.run, self.rows = problem, run, np.arange(n)
        self.size = middle(np.abs(prices))
        self._scan, self._device = scan, device
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        with on_device(device):

            def full(size: int | tuple[int, int], value: float, dtype: torch.dtype) -> Tensor:
                return torch.full(np.atleast_1d(size).tolist(), value, dtype=dtype, device=device)

            slots = max(4 ** math.ceil(math.log(n, 4)), 256)
            self._prices, self._limits = (
                upload(prices, device),
                upload(problem.row_ceilings, device),
            )
            self._cols = full((n, 2 * _LENGTH), 0, torch.int32)
            self._costs = full((n, 2 * _LENGTH), math.inf, torch.float64)
            self._bounds, self._ceilings = (full(n, -math.inf, torch.float64) for _ in range(2))
            self._owners, self._paid = full(m, -1, torch.int32), full(m, 0, torch.float64)
            self._earlier = self._owners.clone(), self._paid.clone()
            self._queue, self._terms = full(slots, -1, torch.int32), full(2, 0, torch.float64)
            offers, keys = full(m, 0, torch.int64), full(slots, 0, torch.int64)
            self._offers = offers, full(slots, 0, torch.int32), keys, full(slots, 0, torch.float64)
            self._blocks = max(scan.scratch // (_LENGTH * 128), 1)

    def open(self) -> None:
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
            best = torch.minimum(self._best(), self._limits)
            self._rescan(torch.nonzero(best > self._bounds + excess)[:, 0])

    def values(self, rows: np.ndarray) -> np.ndarray:
        with on_device(self._device):
            values = self._values(upload(rows, self._device)).sort(1).values
            worst = values.nan_to_num(posinf=-math.inf).amax(1)
            return torch.stack([values[:, 0], values[:, 1], worst]).cpu().numpy()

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
                self._ceilings,
                self._terms,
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

    def bid(self, slack: float, terms: Terms) -> Bidding:
        with on_device(self._device):
            torch.minimum(self._limits, self._bounds + slack, out=self._ceilings)
            self._terms.copy_(torch.tensor([terms.step, terms.leap], dtype=torch.float64))
            waiting, bids = self._waiting(), 0
            # A round costs about as much as a thousand bids, however few rows take part.
            while len(waiting) > terms.tail and bids < 16 * terms.effort * len(self.rows):
                self.run.check()
                slots = max(4 ** math.ceil(math.log(len(waiting), 4)), 256)
                self._queue[:slots] = -1
                self._queue[: len(waiting)] = waiting
                self._replay(slots)
                bids += _ROUNDS * max(len(waiting) // 2, 1000)
                waiting = self._queue[:slots][self._queue[:slots] >= 0]
            short = self._waiting()
            stuck = (self._bounds[short] + slack < self._limits[short]).sum() - len(waiting)
            return Bidding(len(waiting), max(int(stuck), 0))

    def bid_back(self, slack: float, terms: Terms) -> None:
        """Leave columns that are too dear to the finish, whose searches from them are short."""

    def on_host(self) -> Market:
        """Return the prices, the pairs and the best part of each list, for the exact finish."""
        with on_device(self._device):
            market = Market(self.problem, self._prices.cpu().numpy(), self.run)
            states = (self._owners, self._paid), self._earlier
            late = self.run.late()
            owners, paid = (
                max(states, key=lambda state: int((state[0] >= 0).sum())) if late else states[0]
            )
            held = torch.nonzero(owners >= 0)[:, 0]
            rows, cols, costs = (
                part.cpu().numpy() for part in (owners[held].long(), held, paid[held])
            )
            market.lots = Lots(rows, cols, np.ones(len(rows), np.int64), costs)
            parts = []
            for span in spans(len(self.rows), self._blocks):
                values, picks = self._values(span).topk(_ROOM, largest=False)
                counts = (values[:, :_HANDED_OVER] < math.inf).sum(1, dtype=torch.int32)
                bounds = torch.minimum(self._bounds[span], values[:, _HANDED_OVER])
                parts.append((counts, bounds, picks.to(torch.int8)))
            counts, bounds, picks = (torch.cat(arrays) for arrays in zip(*parts, strict=True))
            pool = market.lists.lay_out(counts.cpu().numpy(), bounds.cpu().numpy(), _ROOM)
            for target, source in zip(pool, (self._cols, self._costs), strict=True):
                torch.from_numpy(target).copy_(source.gather(1, picks.long()))
            return market
