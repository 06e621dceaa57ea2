"""Costs between two sets of dense vectors, and the choice of a scan for them."""

from functools import cached_property
from typing import Any

import numpy as np

from matchless.costs.base import Candidates, Cost, Index, positions
from matchless.costs.dimension import intrinsic_dimension
from matchless.costs.distances import (
    ARC,
    DOT,
    EUCLIDEAN,
    SQUARED,
    Calipers,
    Formula,
    Geometry,
    list_costs,
)
from matchless.costs.scans.products import ProductScan
from matchless.costs.scans.tiles import scan_tiles
from matchless.costs.scans.tree import TreeScan
from matchless.runtime.extras import require
from matchless.runtime.kernel import kernel
from matchless.runtime.rounding import TIE
from matchless.runtime.run import Run
from matchless.runtime.simd import HAS_PAIRED_PRODUCTS
from matchless.runtime.threads import spans

# These were set on the `vectors`, `clouds` and `geometries` benchmarks.
_TREE_DIMENSIONS = 12  # Above this a tree opens most of its leaves, unless a caliper prunes it.
_DIRECT_WORK = 2**16  # Up to this many terms, plain sums are done before a quicker scan is ready.
# With this many columns, other scans will need the tree too, and plain sums need not be compiled.
_WORTH_A_TREE = 512
_DIRECT_TILE = (16, 2048)
_TRIAL_ROWS, _WORTH_A_TRIAL = 32, 512  # A trial of the tree is a small part of such a scan.
_TERMS_PER_TASK = 2**17  # Exact costs go to the threads in about a third of a millisecond each.
# A rough scan leaves a row undecided if its bound does not clear this part of its list's depth.
SHALLOW = 1 / 8
# A scan that leaves most of at least this many rows undecided is not tried again.
ENOUGH_TO_JUDGE = 256
_WORTH_A_SCAN = 64  # Plain sums for this many rows take as long as building a finer scan.
_DECIDED, _TOO_ROUGH, _TIED = range(3)


class VectorCost(Cost):
    """The cost between rows of ``x`` and of ``y``, which are both float32 or both float64."""

    geometry: Geometry

    def __init__(
        self, x: np.ndarray, y: np.ndarray, formula: Formula, calipers: Calipers | None = None
    ) -> None:
        x, y = (np.ascontiguousarray(points).view() for points in (x, y))
        x.flags.writeable = y.flags.writeable = False
        self.shape = (len(x), len(y))
        calipers = Calipers.none(*self.shape) if calipers is None else calipers
        formula = Formula(int(formula.kind), float(formula.factor), float(formula.limit))
        self.geometry = Geometry(x, y, formula, calipers)
        self.forbids = formula.limit < np.inf or len(calipers.widths) > 0
        self.low_dimensional = x.shape[1] <= _TREE_DIMENSIONS
        self._scans: dict[str, Any] = {}
        self._skipped = 0  # How many scans, from the roughest, have proved too rough.
        self._passed_on = 0  # How many rows they have left undecided.
        self._tree_pays = True

    @cached_property
    def least_dimension(self) -> float:
        """The intrinsic dimension of the side that has the lower one."""
        return min(intrinsic_dimension(side) for side in self.geometry[:2])

    def _fill(self, rows: np.ndarray, cols: np.ndarray, costs: np.ndarray) -> np.ndarray:
        list_costs(self.geometry, rows, cols, costs)
        return costs

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        rows, cols = positions(rows, self.shape[0]), positions(cols, self.shape[1])
        return self._fill(rows, cols.astype(np.int32)[None], np.zeros((len(rows), len(cols))))

    def pairs(self, rows: np.ndarray, cols: np.ndarray, run: Run | None = None) -> np.ndarray:
        """Return the cost of each pair, on the threads of ``run`` if there is one."""
        rows, cols = np.array(rows, np.int64), cols.astype(np.int32)[:, None]
        costs = np.zeros((len(rows), 1))
        if run is None:
            return self._fill(rows, cols, costs)[:, 0]
        run.map(lambda s: self._fill(rows[s], cols[s], costs[s]), self._tasks(len(rows), 1))
        return costs[:, 0]

    def _tasks(self, rows: int, k: int) -> list[slice]:
        """Cut rows that need ``k`` exact costs each into tasks for the threads."""
        terms = k * (1 + self.geometry.x.shape[1] // 16)
        return spans(rows, max(_TERMS_PER_TASK // terms, 1))

    def lower_bounds(self, precision: str, run: Run) -> np.ndarray | None:
        """Return a matrix a little below the costs, or ``None`` if their sizes do not allow it."""
        return ProductScan(self.geometry, np.dtype(precision).type, run).lower_bounds(run)

    def take(self, rows: Index, cols: Index) -> "VectorCost":
        x, y, formula, calipers = self.geometry
        return VectorCost(x[rows], y[cols], formula, calipers.take(rows, cols))

    def transposed(self) -> "VectorCost":
        x, y, formula, calipers = self.geometry
        return VectorCost(y, x, formula, calipers.transposed())

    def floor(self, run: Run) -> float:
        x, y, (kind, factor, _), _ = self.geometry
        if kind != DOT and factor > 0:
            return 0.0
        a, b = (np.maximum(p.max(0), -p.min(0)).astype(float) for p in (x, y))
        reach = a @ b if kind == DOT else (a + b).sum() ** (2 if kind == SQUARED else 1)
        return -2 * abs(factor) * float(reach)

    def relaxed(self) -> "VectorCost":
        x, y, formula, _ = self.geometry
        return VectorCost(x, y, formula._replace(limit=np.inf)) if self.forbids else self

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        tie: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        if precise:
            tree = self._scans.get("tree")
            names = ["tree" if tree and tree.is_exact else "direct"]
        else:
            names = self._choose(rows, prices, k, run, tie)
        return self._escalate(names, rows, prices, k, run, tie)

    def _choose(
        self, rows: np.ndarray, prices: np.ndarray, k: int, run: Run, tie: float
    ) -> list[str]:
        """Return the scans to try, from the quickest to one that is exact."""
        (m, d), formula = self.geometry.y.shape, self.geometry.formula
        has_tree = formula.kind in (SQUARED, DOT) or formula.is_distance
        has_tree = has_tree and self.low_dimensional and d > 0
        if len(rows) * m * (d + 4) < _DIRECT_WORK:
            return ["tree" if has_tree and m >= _WORTH_A_TREE else "direct"]
        rough = [] if formula.kind == ARC else self.precisions()
        if run.device != "cpu" and formula.kind != ARC:
            rough = ["gpu"]
        if not has_tree:
            return [*rough, "direct"][min(self._skipped, len(rough)) :]
        if rough and len(rows) >= _WORTH_A_TRIAL:
            tree = self.scanner("tree", run)
            tree.scan(rows[:: len(rows) // _TRIAL_ROWS].copy(), prices, k, run, tie)
            self._tree_pays = tree.visits * (20 + 5 * d) < self._product_nanoseconds(run)
        return ["tree"] if self._tree_pays or self._skipped else [*rough[:1], "tree"]

    def precisions(self) -> list[str]:
        """Return the types in which products may be taken, from the quickest to the finest."""
        # In few dimensions, neighbours are often too near for int16 to rank them.
        integers = HAS_PAIRED_PRODUCTS and not self.low_dimensional
        return ["int16"] * integers + ["float32", "float64"]

    def _product_nanoseconds(self, run: Run) -> float:
        """Return about how long products take for one row. A tree's node takes 20 + 5 d."""
        m, d = self.geometry.y.shape
        needs_second_pass = self.forbids or self.geometry.formula.kind == EUCLIDEAN
        per_pair = (0.1 + 0.01 * d) * (3 if needs_second_pass else 1)
        return 2000 + m * (per_pair if run.device == "cpu" else per_pair / 30)

    def scanner(self, name: str, run: Run) -> Any:
        """Return the scan of that name, which is built on first use."""
        if name not in self._scans:
            if name == "tree":
                self._scans[name] = TreeScan(self.geometry, run)
            elif name == "gpu":
                require("triton")
                from matchless.costs.scans.gpu import GpuScan

                self._scans[name] = GpuScan(self.geometry, run)
            else:
                self._scans[name] = ProductScan(self.geometry, np.dtype(name).type, run)
        return self._scans[name]

    def _escalate(
        self, names: list[str], rows: np.ndarray, prices: np.ndarray, k: int, run: Run, tie: float
    ) -> Candidates:
        """Scan by the first of ``names``, and pass on the rows that its margin leaves undecided."""
        name, *finer = names
        if name == "direct":
            return Candidates(*scan_tiles(self.block, rows, prices, k, run, tie, _DIRECT_TILE))
        answer = self.scanner(name, run).scan(rows, prices, k, run, tie)
        if answer is None:
            return self._escalate(finer, rows, prices, k, run, tie)
        found = Candidates(*answer)
        verdicts = np.zeros(len(rows), np.int8)

        def complete(span: slice) -> None:
            cols, costs, bounds = (array[span] for array in found)
            if name != "gpu":
                self._fill(rows[span], cols, costs)
            if finer and tie < np.inf:
                _judge_bounds(cols, costs, bounds, prices, tie, verdicts[span])

        run.map(complete, self._tasks(len(rows), k))
        if count := int(np.count_nonzero(undecided := verdicts != _DECIDED)):
            self._skipped += len(rows) >= ENOUGH_TO_JUDGE and 2 * count > len(rows)
            # No margin is small enough for ties, and a few rows do not repay building a scan.
            self._passed_on += count
            if 2 * np.count_nonzero(verdicts == _TIED) > count or self._passed_on < _WORTH_A_SCAN:
                finer = finer[-1:]
            found.overwrite(undecided, self._escalate(finer, rows[undecided], prices, k, run, tie))
        return found


@kernel
def _judge_bounds(
    cols: np.ndarray,
    costs: np.ndarray,
    bounds: np.ndarray,
    prices: np.ndarray,
    tie: float,
    verdicts: np.ndarray,
) -> None:
    """Mark the rows whose bound lies too near to their best value to be of use."""
    for r in range(len(bounds)):
        best, worst, size = np.inf, -np.inf, 0.0
        for slot in range(cols.shape[1]):
            if costs[r, slot] < np.inf:
                value = costs[r, slot] + prices[cols[r, slot]]
                best, worst, size = min(best, value), max(worst, value), abs(costs[r, slot])
        depth = (worst - best) * SHALLOW if best < np.inf else 0.0
        if bounds[r] + 2 * tie + TIE * size < best + depth:
            tied = best < np.inf and depth <= tie and cols.shape[1] > 1
            verdicts[r] = _TIED if tied else _TOO_ROUGH
