"""Costs between two sets of dense vectors, and the choice of a scan for them."""

from typing import Any

import numpy as np

from matchless.costs.base import Candidates, Cost, Index, positions, scan_tiles
from matchless.costs.distances import CITY, DOT, ROOT, SQUARE, Calipers, Rule, list_costs
from matchless.costs.products import ProductScan
from matchless.costs.tree import TreeScan
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas, spans

_TREE_DIMENSIONS = 12
_SKETCH_DIMENSIONS = 8


class VectorCost(Cost):
    """The cost between rows of ``x`` and of ``y``, which are both float32 or both float64."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, rule: Rule, calipers: Calipers | None = None
    ) -> None:
        self.x, self.y = (np.ascontiguousarray(points).view() for points in (x, y))
        self.x.flags.writeable = self.y.flags.writeable = False
        self.rule, self.shape = rule, (len(x), len(y))
        self.calipers = Calipers.none(*self.shape) if calipers is None else calipers
        self.forbids = rule.limit < np.inf or len(self.calipers.widths) > 0
        self.local = x.shape[1] <= _TREE_DIMENSIONS
        self._scans: dict[str, Any] = {}
        self._skipped = 0  # How many scans, from the roughest, have proved too rough.
        self._tree_pays = True

    def _fill(self, rows: np.ndarray, cols: np.ndarray, costs: np.ndarray) -> np.ndarray:
        list_costs(self.x, self.y, *self.rule, *self.calipers, rows, cols, costs)
        return costs

    def block(self, rows: Index, cols: Index) -> np.ndarray:
        rows, cols = positions(rows, len(self.x)), positions(cols, len(self.y))
        return self._fill(rows, cols.astype(np.int32)[None], np.zeros((len(rows), len(cols))))

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        rows = np.array(rows, np.int64)
        return self._fill(rows, cols.astype(np.int32)[:, None], np.zeros((len(rows), 1)))[:, 0]

    def take(self, rows: Index, cols: Index) -> "VectorCost":
        return VectorCost(self.x[rows], self.y[cols], self.rule, self.calipers.take(rows, cols))

    def transposed(self) -> "VectorCost":
        return VectorCost(self.y, self.x, self.rule, self.calipers.transposed())

    def column_minima(self, duals: np.ndarray, run: Run) -> np.ndarray:
        # In many dimensions a minimum over a sample is mostly noise; a mean of a few is steadier.

        k = 1 if self.local else min(4, len(self.x))
        found = self.transposed().scan(np.arange(len(self.y)), -duals, k, run)
        return (found.costs - duals[found.cols]).mean(1)

    def floor(self, run: Run) -> float:
        kind, factor, _ = self.rule
        if kind != DOT and factor > 0:
            return 0.0
        a, b = (np.maximum(p.max(0), -p.min(0)).astype(float) for p in (self.x, self.y))
        reach = a @ b if kind == DOT else (a + b).sum() ** (2 if kind == SQUARE else 1)
        return -2 * abs(factor) * float(reach)

    def relaxed(self) -> "VectorCost":
        return (
            VectorCost(self.x, self.y, self.rule._replace(limit=np.inf)) if self.forbids else self
        )

    def points(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        if not len(self.calipers.widths):
            return self.x, self.y
        return np.c_[self.x, self.calipers.left.T], np.c_[self.y, self.calipers.right.T]

    def sketch(self) -> tuple[np.ndarray, np.ndarray]:
        if self.local:
            return self.x, self.y
        with serial_blas():
            return _main_directions(self.x), _main_directions(self.y)

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        blur: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        if not precise:
            names = self._choose(rows, prices, k, run, blur)
        else:  # In so few dimensions the tree's sums are the exact costs, to the bit.
            exact_tree = "tree" in self._scans and self.x.shape[1] < 8 and self.rule.limit == np.inf
            names = ["tree" if exact_tree else "direct"]
        return self._escalate(names, rows, prices, k, run, blur)

    def _choose(
        self, rows: np.ndarray, prices: np.ndarray, k: int, run: Run, blur: float
    ) -> list[str]:
        """Return the scans to try, from the quickest to one that is exact."""
        (m, d), rule = self.y.shape, self.rule
        if len(rows) * m * (d + 4) < 2**16:
            return ["direct"]
        rough = [] if rule.kind == CITY else ["float32", "float64"]
        if run.device != "cpu":
            rough = ["gpu"]
        if not (self.local and d and (rule.factor > 0 or rule.kind not in (ROOT, CITY))):
            return [*rough, "direct"][min(self._skipped, len(rough)) :]
        if len(rows) >= 512:
            tree = self.scanner("tree", run)
            tree.scan(rows[:: len(rows) // 32], prices, k, run, blur)
            # Rough nanoseconds for one row.
            per_pair = (0.1 + 0.01 * d) * (3 if self.forbids or rule.kind == ROOT else 1)
            per_pair = per_pair if run.device == "cpu" else per_pair / 30
            self._tree_pays = tree.visits * (20 + 5 * d) < 2000 + m * per_pair
        return ["tree"] if self._tree_pays or self._skipped else [*rough[:1], "tree"]

    def scanner(self, name: str, run: Run) -> Any:
        """Return the scan of that name, which is built on first use."""
        if name not in self._scans:
            problem = (self.x, self.y, self.rule, self.calipers)
            if name == "tree":
                self._scans[name] = TreeScan(*problem, run)
            elif name == "gpu":
                from matchless.costs.gpu.scan import GpuScan

                self._scans[name] = GpuScan(*problem, run)
            else:
                self._scans[name] = ProductScan(*problem, np.dtype(name).type, run)
        return self._scans[name]

    def _escalate(
        self, names: list[str], rows: np.ndarray, prices: np.ndarray, k: int, run: Run, blur: float
    ) -> Candidates:
        """Scan by the first of ``names``, and pass on the rows that its margin leaves undecided."""
        name, *finer = names
        if name == "direct":
            return Candidates(*scan_tiles(self.block, rows, prices, k, run, blur, (16, 1024)))
        answer = self.scanner(name, run).scan(rows, prices, k, run, blur)
        if answer is None:
            return self._escalate(finer, rows, prices, k, run, blur)
        found = Candidates(*answer)
        undecided = np.zeros(len(rows), bool)

        def complete(span: slice) -> None:
            cols, costs, bounds = (array[span] for array in found)
            if name != "gpu":
                self._fill(rows[span], cols, costs)
            if finer and blur < np.inf:
                _flag_shallow(cols, costs, bounds, prices, blur, undecided[span])

        run.map(complete, spans(len(rows), max(2**15 // k // (1 + self.x.shape[1] // 16), 1)))
        if undecided.any():
            self._skipped += len(rows) >= 256 and undecided.mean() > 0.5
            better = self._escalate(finer, rows[undecided], prices, k, run, blur)
            for array, values in zip(found, better, strict=True):
                array[undecided] = values
        return found


@kernel
def _flag_shallow(
    cols: np.ndarray,
    costs: np.ndarray,
    bounds: np.ndarray,
    prices: np.ndarray,
    blur: float,
    flags: np.ndarray,
) -> None:
    """Flag the rows whose bound does not clear the first eighth of their list's depth."""
    for r in range(len(bounds)):
        best, worst, size = np.inf, -np.inf, 0.0
        for place in range(cols.shape[1]):
            if costs[r, place] < np.inf:
                value = costs[r, place] + prices[cols[r, place]]
                best, worst, size = min(best, value), max(worst, value), abs(costs[r, place])
        depth = (worst - best) / 8 if best < np.inf else 0.0
        flags[r] = bounds[r] + 2 * blur + 2.0**-47 * size < best + depth


def _main_directions(points: np.ndarray) -> np.ndarray:
    """Project ``points`` on about their principal axes, found from a sample."""
    sample = points[:: max(len(points) // 512, 1)].astype(float)
    sample -= sample.mean(0)
    sample /= np.abs(sample).max() or 1
    axes = np.random.default_rng(0).standard_normal((points.shape[1], _SKETCH_DIMENSIONS))
    for _ in range(3):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return points @ (axes / points.shape[1]).astype(points.dtype)
