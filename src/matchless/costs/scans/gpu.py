"""Shortlists from tensor cores, with the margins of ``products``.

Products in float16 propose groups of columns, whose costs are then computed exactly. Rows that the
margin leaves undecided are scanned again in float64.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchless.costs.distances import CITYBLOCK, EUCLIDEAN, Geometry
from matchless.costs.scans import gpu_kernels
from matchless.costs.scans.expansion import Centring, Expansion
from matchless.costs.vectors import ENOUGH_TO_JUDGE, SHALLOW
from matchless.runtime.rounding import ROUNDOFF
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

_FAR, _TILES = gpu_kernels.FAR.value, gpu_kernels.TILES.value
_LONGEST = 256  # Longer lists come from the float64 scan.
_AMPERE = 8  # The first compute capability whose tensor cores Triton uses.
_PROGRAMS = 264  # Two for each of an H100's multiprocessors.
_MOST_SEGMENTS = 64  # More would leave the final selection with more work than the scan.
# A launch takes some tens of milliseconds, so that Ctrl-C lands, but has rows to fill the GPU.
_TERMS_PER_LAUNCH, _FEWEST_ROWS = 2**43, 2**14


class Tiling(NamedTuple):
    """The shape of one program's work."""

    rows: int
    cols: int
    lanes: int
    depth: int
    warps: int
    stages: int

    @classmethod
    def of(cls, d: int, capability: int) -> "Tiling":
        """Return the tiling for ``d`` dimensions on a card of this major compute capability."""
        depth = max(1 << (d - 1).bit_length(), 16)
        if capability < _AMPERE:
            # A T4 has 64 kB of shared memory, and Triton multiplies on it in ordinary registers.
            return cls(64, 64, 16, min(depth, 32), 4, 2)
        # The quickest of those tried on an H100. Both fit the 99 kB of a consumer card.
        return cls(128, 128, 32, 64, 8, 3) if d > 128 else cls(128, 64, 16, depth, 4, 4)


class Found(NamedTuple):
    """``Candidates`` on the device."""

    cols: Tensor
    costs: Tensor
    bounds: Tensor


@contextmanager
def on_device(device: str) -> Iterator[None]:
    """Launch on ``device``, and say what to do if its memory runs out."""
    try:
        with nullcontext() if device == "cpu" else torch.cuda.device(device), torch.no_grad():
            yield
    except torch.OutOfMemoryError:
        free = torch.cuda.mem_get_info(device)[0] / 1e9
        raise MemoryError(
            f"{device} has too little memory left for this problem ({free:.1f} GB free). It needs "
            "about 7 bytes for each coordinate and 1.5 kB for each row: "
            "free some, or use device='cpu'."
        ) from None


def upload(array: np.ndarray, device: str) -> Tensor:
    """Copy ``array``, which may be read-only, to ``device``."""
    return torch.tensor(array, device=device)


def _shared(array: np.ndarray, run: Run, device: str) -> Tensor:
    """Upload a side once, however many costs of this run use it."""
    key = (array.ctypes.data, array.shape)
    if key not in run.uploads:
        run.uploads[key] = (array, upload(array, device))
    return run.uploads[key][1]


class GpuScan:
    """Both sides of a vector cost on a device."""

    def __init__(self, geometry: Geometry, run: Run) -> None:
        x, y, formula, calipers = geometry
        self.formula, self.run, self.device = formula, run, run.device
        self.centring = Centring.of(x, y)
        self.unit, self.root = (
            self.centring.unit(formula),
            int(formula.factor) if formula.kind == EUCLIDEAN else 0,
        )
        self.needs_costs = bool(self.root) or formula.limit < np.inf
        with on_device(self.device):
            self.sides = [_shared(side, run, self.device) for side in (x, y)]
            self.calipers = [upload(part, self.device) for part in calipers]
            self.centres = [upload(centre, self.device) for centre in self.centring.centres]
            free = 2**30
            if self.device != "cpu":
                cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
                free = torch.cuda.mem_get_info()[0] + cached
            self.scratch = min(free // 8, 2**30)  # Bytes for the temporaries of one step.
            self.half = formula.kind != CITYBLOCK
            if self.half:
                self._prepare_half()

    def _expand(self, side: int, members: Tensor) -> Expansion:
        return self.centring.expand(
            self.sides[side][members], side, self.formula, self.centres, torch.einsum
        )

    def _prepare_half(self) -> None:
        (m, d), device = self.sides[1].shape, self.device
        capability = _AMPERE if device == "cpu" else torch.cuda.get_device_capability(device)[0]
        self.tiling = Tiling.of(d, capability)
        width = -(-d // self.tiling.depth) * self.tiling.depth
        # Shuffled columns spread any structure evenly over the lanes.
        shuffler = torch.Generator(device).manual_seed(0)
        self.order = torch.randperm(m, generator=shuffler, device=device)
        self.order = self.order[
            torch.arange(-(-m // self.tiling.cols) * self.tiling.cols, device=device) % m
        ]
        self.vectors, self.terms = [], []
        # Float16 rounds each factor by 2**-11, or by 2**-25 near zero. Tensor cores add in float32
        # and may truncate, so a sum is given twice the usual allowance.
        self.eps, tiny = (d + 16) * 2.0**-23, math.sqrt(d) * 2.0**-25
        for side, members in enumerate(
            (torch.arange(len(self.sides[0]), device=device), self.order)
        ):
            vectors = torch.zeros((len(members), width), dtype=torch.float16, device=device)
            terms = torch.empty(len(members), dtype=torch.float64, device=device)
            for span in spans(len(members), max(self.scratch // (40 * d), 1)):
                part = self._expand(side, members[span])
                vectors[span, :d] = part.vectors
                terms[span] = part.terms - (2.0**-11 * 1.01 + self.eps + tiny) * part.sizes - tiny
                self.half &= bool(part.sizes.max() < 2.0**30) and bool(
                    part.terms.abs().max() < 1e25
                )
            self.vectors.append(vectors)
            self.terms.append(terms)

    def _lowered(self, values: Tensor) -> Tensor:
        values = torch.where(values < math.inf, values.clamp(max=_FAR / 16), 2 * _FAR)
        return (values - 2 * self.eps * values.abs()).float()

    def scan(
        self, rows: np.ndarray, prices: np.ndarray, k: int, run: Run, tie: float
    ) -> tuple[np.ndarray, ...]:
        """Return columns, exact costs and bounds on the host. Ranks share the rows."""

        def scan(part: np.ndarray) -> list[np.ndarray]:
            with on_device(self.device):
                found = self.find(upload(part, self.device), upload(prices, self.device), k, tie)
                return [array.cpu().numpy() for array in found]

        parts = run.map_shared(scan, np.array_split(rows, min(run.ranks, len(rows))))
        return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    def find(self, rows: Tensor, prices: Tensor, k: int, tie: float = 0.0) -> Found:
        """Like ``Cost.scan``, on the device. Only an infinite ``tie`` has an effect."""
        anything = tie == math.inf
        found = self._find_half(rows, prices, k, anything) if self.half and k <= _LONGEST else None
        if found is None:
            return self._find_double(rows, prices, k, anything)
        if not anything:
            values = found.costs + prices[found.cols]
            best, worst = values.amin(1), values.nan_to_num(posinf=-math.inf).amax(1)
            shallow = torch.nonzero(
                found.bounds < best + (worst - best).nan_to_num(0, 0, 0) * SHALLOW
            )[:, 0]
            if len(shallow):
                self.half = len(rows) < ENOUGH_TO_JUDGE or 2 * len(shallow) < len(rows)
                better = self._find_double(rows[shallow], prices, k, anything)
                for array, values in zip(found, better, strict=True):
                    array[shallow] = values
        return found

    def _find_half(self, rows: Tensor, prices: Tensor, k: int, anything: bool) -> Found | None:
        m, tiling, device = len(prices), self.tiling, self.device
        unit = math.sqrt(self.unit) if self.root else self.unit
        scaled = torch.where(prices < math.inf, (prices / unit).clamp(max=1e300), math.inf)[
            self.order
        ]
        if not self.needs_costs:
            scaled += self.terms[1] - ROUNDOFF / 2 * scaled.abs().clamp(max=1e300)
        scaled[m:] = math.inf
        centre = scaled[:: max(m // 1024, 1)].nan_to_num(posinf=math.nan).nanmedian().nan_to_num()
        scaled -= centre
        if scaled.min() < -_FAR / 16:
            return None
        scaled, col_terms = self._lowered(scaled), self._lowered(self.terms[1])
        limit = (
            self.formula.limit * abs(self.formula.limit) if self.root else self.formula.limit
        ) / self.unit
        limit = min(max(limit, -_FAR / 16), _FAR / 16)
        numbers = [limit + abs(limit) * 2.0**-20, self.root * (1 - self.root * 2.0**-20)]
        shape = torch.tensor(numbers, dtype=torch.float32, device=device)
        left, right, widths = self.calipers
        right = right[:, self.order].contiguous()

        tiles, group = len(self.order) // tiling.cols, tiling.cols // tiling.lanes
        # Enough lanes that a row's best groups seldom share one, and enough programs for the GPU.
        wanted = max(
            -(-4 * k // tiling.lanes), -(-tiles // _TILES), _PROGRAMS * tiling.rows // len(rows)
        )
        segment_tiles = min(-(-tiles // min(wanted, _MOST_SEGMENTS)), _TILES)
        segments = -(-tiles // segment_tiles)
        slots, parts = 2 * tiling.lanes * segments, []
        height = max(self.scratch // (8 * slots + 64 * k * group + 2 * self.vectors[0].shape[1]), 1)
        for span in spans(
            len(rows), min(height, max(_TERMS_PER_LAUNCH // self.vectors[1].numel(), _FEWEST_ROWS))
        ):
            self.run.check()
            block = rows[span]
            n = -(-len(block) // tiling.rows) * tiling.rows
            padded = block[torch.arange(n, device=device).clamp(max=len(block) - 1)]
            lanes = torch.empty((n, slots), dtype=torch.float32, device=device)
            thirds = torch.empty((n, segments), dtype=torch.float32, device=device)
            gpu_kernels.scan_lanes[n // tiling.rows, segments](
                *(self.vectors[0][padded], self.vectors[1], scaled),
                *(self._lowered(self.terms[0][padded]), col_terms, shape),
                *(left[:, padded].contiguous(), right, widths, lanes, thirds),
                *(n, len(self.order), tiles, segment_tiles),
                *(self.vectors[0].shape[1], self.needs_costs, self.root, len(widths), anything),
                *(tiling.rows, tiling.cols, tiling.lanes, tiling.depth),
                num_warps=tiling.warps,
                num_stages=tiling.stages,
            )
            values, picks = lanes[: len(block)].topk(min(k + 1, slots), largest=False)
            limits = thirds[: len(block)].amin(1)
            if slots > k:
                limits, values, picks = (
                    torch.minimum(limits, values[:, k]),
                    values[:, :k],
                    picks[:, :k],
                )
            tile = picks // (2 * tiling.lanes) * segment_tiles + (
                values.view(torch.int32) & _TILES - 1
            )
            positions = (tile * tiling.cols + picks % tiling.lanes)[:, :, None]
            positions = positions + tiling.lanes * torch.arange(group, device=device)
            real = ((positions < m) & (values < _FAR / 2)[:, :, None]).flatten(1)
            # The tile's number displaced the low bits of each value.
            limits = torch.where(
                limits < _FAR / 2, limits - limits.abs() * (_TILES * 2.0**-22), math.inf
            )
            offsets = centre + (0 if self.needs_costs else self.terms[0][block])
            bounds = (
                limits.double() + offsets - ROUNDOFF * (offsets.abs() + centre.abs()) - 2.0**-100
            )
            cols = self.order[positions.flatten(1).clamp(max=m - 1)]
            parts.append(self._keep(block, cols, real, bounds * unit, prices, k, anything))
        return Found(*(torch.cat(arrays) for arrays in zip(*parts, strict=True)))

    def _find_double(self, rows: Tensor, prices: Tensor, k: int, anything: bool) -> Found:
        (m, d), formula, parts = self.sides[1].shape, self.formula, []
        eps, (left, right, widths) = (d + 16) * 2.0**-52, self.calipers
        width = min(m, max(self.scratch // (64 * d), k + 1))
        shuffler = torch.Generator(self.device).manual_seed(0)
        for span in spans(len(rows), max(self.scratch // (32 * width + 64 * d + 128 * k), 1)):
            block = rows[span]
            own = self._expand(0, block)
            values, cols = prices.new_empty((len(block), 0)), rows.new_empty((len(block), 0))
            for stretch in spans(m, width):
                self.run.check()
                members = torch.arange(stretch.start, stretch.stop, device=self.device)
                if formula.kind == CITYBLOCK:
                    tile = formula.factor * torch.cdist(
                        self.sides[0][block].double(), self.sides[1][stretch].double(), p=1
                    )
                else:
                    other = self._expand(1, members)
                    tile = torch.addmm(
                        other.terms - eps * other.sizes, own.vectors, other.vectors.T
                    )
                    tile.add_((own.terms - eps * own.sizes)[:, None]).mul_(self.unit)
                    if self.root:
                        tile.mul_(self.root).clamp_(min=0).sqrt_().mul_(self.root)
                tile.sub_(tile.abs(), alpha=eps if formula.kind == CITYBLOCK else ROUNDOFF)
                tile.nan_to_num_(
                    nan=-1e300, posinf=-1e300, neginf=-1e300
                )  # Overflow proves nothing.
                if formula.limit < np.inf:
                    tile.masked_fill_(tile > formula.limit, math.inf)
                for c in range(len(widths)):
                    tile.masked_fill_(
                        (left[c, block, None] - right[c, stretch]).abs() > widths[c], math.inf
                    )
                tile += prices[stretch]
                if anything:
                    ranks = torch.rand(tile.shape, generator=shuffler, device=self.device)
                    tile = torch.where(tile < math.inf, ranks, tile)
                best, picks = tile.topk(min(k + 1, tile.shape[1]), largest=False, sorted=False)
                values, cols = torch.cat([values, best], 1), torch.cat([cols, members[picks]], 1)
                values, picks = values.topk(min(k + 1, values.shape[1]), largest=False)
                cols = cols.gather(1, picks)
            bounds = values[:, k] if m > k else torch.full_like(values[:, 0], math.inf)
            parts.append(
                self._keep(
                    block, cols[:, :k], values[:, :k] < math.inf, bounds, prices, k, anything
                )
            )
        return Found(*(torch.cat(arrays) for arrays in zip(*parts, strict=True)))

    def _keep(
        self,
        rows: Tensor,
        cols: Tensor,
        real: Tensor,
        bounds: Tensor,
        prices: Tensor,
        k: int,
        anything: bool,
    ) -> Found:
        """Cost the ``real`` ones among ``cols`` exactly, and keep ``k`` of them for each row."""
        formula, (left, right, widths), cols = self.formula, self.calipers, cols.contiguous()
        costs = torch.empty(cols.shape, dtype=torch.float64, device=self.device)
        gpu_kernels.sum_pairs[(-(-cols.numel() // 64),)](
            *(*self.sides, rows.contiguous(), cols, costs, cols.numel(), cols.shape[1]),
            *(self.sides[0].shape[1], formula.kind, 64),
            enable_fp_fusion=False,
        )
        costs = (costs.sqrt_() if self.root else costs).mul_(formula.factor)
        values = costs + prices[cols]
        real = real & (costs <= formula.limit) & (values < math.inf)
        for c in range(len(widths)):
            real &= (left[c, rows, None] - right[c, cols]).abs() <= widths[c]
        if anything:  # The columns arrive in a random order: keep the first.
            values = torch.arange(cols.shape[1], device=self.device).double().expand_as(values)
        pad = (0, max(k + 1 - cols.shape[1], 0))
        values = torch.nn.functional.pad(torch.where(real, values, math.inf), pad, value=math.inf)
        values, picks = values.topk(k + 1, largest=False)
        picks = picks[:, :k].clamp(max=cols.shape[1] - 1)
        bounds = torch.minimum(bounds, values[:, k])
        costs = torch.where(values[:, :k] < math.inf, costs.gather(1, picks), math.inf)
        bounds = torch.where(bounds < math.inf, -math.inf, bounds) if anything else bounds
        return Found(cols.gather(1, picks).int(), costs, bounds)
