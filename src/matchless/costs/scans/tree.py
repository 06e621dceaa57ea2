"""The scan of points in few dimensions, through a k-d tree over the columns.

Leaves hold 16 points and other nodes have 8 children, so that one vector operation serves them all.
Besides its box and least price, a node holds a quadratic lower bound on the prices inside it. That
is tight even where prices slope or curve, as they do wherever mass moves far.
"""

from functools import partial

import numpy as np

from matchless.costs.distances import ARC, CITYBLOCK, DOT, EUCLIDEAN, Geometry
from matchless.costs.scans.kd_order import kd_order, next_random
from matchless.costs.scans.selection import GOLDEN_PRIME
from matchless.costs.scans.tiles import scan_blocks
from matchless.costs.scans.tree_bounds import (
    AXES,
    BASE,
    FAN,
    HIGH,
    LEAF,
    LEAST,
    LOW,
    Tree,
    arc_length,
    child_bounds,
    fit_bounds,
    lower_bounds,
)
from matchless.runtime.kernel import kernel, step
from matchless.runtime.rounding import ROUNDOFF
from matchless.runtime.run import Run
from matchless.runtime.simd import (
    bits_below,
    load,
    lowest_bit,
    magnitude,
    square_root,
    store,
    where_below,
)
from matchless.runtime.threads import spans

# These were set on the `clouds` and `scale` benchmarks.
_FEWEST_VISITS = 16  # What a row is taken to cost before any has been scanned.
_FEW_FALLEN = 1 / 8  # Bounds are lowered under this part of the columns, and refitted for more.
_LEAVES_PER_FIT = 1024
_WORTH_A_THREAD = 4096  # Visits to nodes, or points to fit.
_BLOCK_ROWS = 4096
_WORK_PER_CALL = 2**21  # Some tens of milliseconds.
_HEIGHT_BITS = 5  # The stack holds a node's number above these bits, and its height in them.
# From this many dimensions on, exact costs are summed in another order than the tree's.
_REORDERED = 8


class TreeScan:
    """Candidate columns from a tree. Their costs are left to the caller.

    Attributes:
        visits: The nodes and leaves that the last scan opened for each row.
        is_exact: Whether its bounds are as tight as those of a direct scan, up to a tie.
    """

    def __init__(self, geometry: Geometry, run: Run) -> None:
        x, y, formula, calipers = geometry
        m, d = y.shape
        self.is_exact = d < _REORDERED and formula.limit == np.inf
        # A caliper prunes well only if the tree is split along it, at a scale like the others'.
        spread = np.ptp(y[:: max(m // 64, 1)], axis=0).max(initial=0)
        lengths = np.ptp(calipers.right, axis=1, keepdims=True)
        keys = calipers.right * (spread / np.where(lengths > 0, lengths, 1))
        self._order = kd_order(np.c_[y, keys.T], run, LEAF)
        self._x = np.array(x, np.float64, copy=None).view()
        self._x.flags.writeable = False
        self._calipers = calipers
        self._counts = [-(-m // LEAF)]  # The number of nodes on each level, from the leaves up.
        while self._counts[-1] > FAN:
            self._counts.append(-(-self._counts[-1] // FAN))
        cols = self._order[np.minimum(np.arange(self._counts[0] * LEAF), m - 1)].astype(np.int32)
        fields = np.c_[y, calipers.right.T, np.full(m, np.inf)][cols]
        leaves = fields.reshape(self._counts[0], LEAF, -1).transpose(0, 2, 1).copy()
        firsts = np.cumsum([0, *(-(-count // FAN) for count in self._counts)])
        families = np.zeros((firsts[-1], AXES + 3 * d + 2 * len(calipers.widths), FAN))
        families[:, LEAST] = families[:, BASE] = np.inf
        self._tree = Tree(leaves, families, firsts, cols, d, formula)
        self._fill_boxes()
        self._prices: np.ndarray | None = None
        self.visits = self._work = 0.0

    def _fill_boxes(self) -> None:
        leaves, families, firsts, _, d, _ = self._tree
        lows, highs = leaves[:, :-1].min(2), leaves[:, :-1].max(2)
        fields = np.r_[AXES + 3 * np.arange(d), AXES + 3 * d + 2 * np.arange(lows.shape[1] - d)]
        for level, count in enumerate(self._counts):
            padded = np.minimum(np.arange(-(-count // FAN) * FAN), count - 1).reshape(-1, FAN)
            own = families[firsts[level] : firsts[level + 1]]
            own[:, fields + LOW] = lows[padded].transpose(0, 2, 1)
            own[:, fields + HIGH] = highs[padded].transpose(0, 2, 1)
            lows, highs = lows[padded].min(1), highs[padded].max(1)

    def _reprice(self, prices: np.ndarray, rows: int, run: Run) -> None:
        """Store ``prices``. Old bounds hold where prices rose, so refit only when that pays."""
        m, tree = len(prices), self._tree
        earlier, self._prices = self._prices, np.full(len(tree.cols), np.inf)
        np.take(prices, self._order, out=self._prices[:m])
        tree.leaves[:, -1] = self._prices.reshape(-1, LEAF)
        self._work += rows * max(self.visits, _FEWEST_VISITS)
        if earlier is not None and self._work < m:
            fallen = np.flatnonzero(self._prices < earlier)
            if len(fallen) < m * _FEW_FALLEN:
                lower_bounds(tree, fallen)
                return
        self._work = 0
        tasks = [
            partial(fit_bounds, tree, level, span.start, span.stop)
            for level, count in enumerate(self._counts)
            for span in spans(count, max(_LEAVES_PER_FIT >> level, 1))
        ]
        run.map(lambda task: task(), tasks) if m > _WORTH_A_THREAD else [task() for task in tasks]

    def scan(
        self, rows: np.ndarray, prices: np.ndarray, k: int, run: Run, tie: float
    ) -> tuple[np.ndarray, ...]:
        """Return columns, rough values and bounds."""
        rows = np.ascontiguousarray(rows)  # A strided view would compile the search once more.
        self._reprice(prices, len(rows), run)
        queries = (self._tree, self._x, self._calipers.left, self._calipers.widths, float(tie))

        def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
            cols, values = np.zeros((len(block), k), np.int32), np.full((len(block), k), np.inf)
            found = (cols, values, np.empty(len(block)), np.empty(len(block), np.int64))
            done = 0
            while done < len(block):
                run.check()
                done = _search(*queries, block, done, found)
            return found

        if len(rows) * max(self.visits, _FEWEST_VISITS) < _WORTH_A_THREAD:
            *found, visits = scan(rows)
        else:
            *found, visits = scan_blocks(scan, rows, _BLOCK_ROWS, run)
        self.visits = float(visits.mean())
        return tuple(found)


@step
def _leaf_values(
    tree: Tree, leaf: int, x: np.ndarray, left: np.ndarray, widths: np.ndarray, i: int, limit: float
) -> object:
    """Return cost plus price of row ``i`` with each point of a leaf, or ``inf`` if forbidden."""
    leaves, kind, fields = tree.leaves, tree.formula.kind, tree.leaves.shape[1]
    start = leaf * fields * LEAF
    cost = load(leaves, start, LEAF) * 0.0
    for a in range(tree.d):
        y = load(leaves, start + a * LEAF, LEAF)
        if kind == DOT:
            cost = cost + y * x[i, a]
        elif kind == CITYBLOCK:
            cost = cost + magnitude(y - x[i, a])
        else:
            cost = cost + (y - x[i, a]) * (y - x[i, a])
    if kind == EUCLIDEAN:
        cost = square_root(cost)
    elif kind == ARC:
        cost = arc_length(square_root(cost))
    cost = cost * tree.formula.factor
    value = where_below(cost, limit, cost + load(leaves, start + (fields - 1) * LEAF, LEAF), np.inf)
    for c in range(len(widths)):
        apart = magnitude(load(leaves, start + (tree.d + c) * LEAF, LEAF) - left[c, i])
        value = where_below(apart * -1.0, -widths[c], np.inf, value)
    return value


@step
def _replace_dearest(heap: np.ndarray, listed: np.ndarray, value: float, point: int) -> None:
    """Put a point in the place of the top of a max-heap, below which stand sentinels of -inf."""
    at, one = np.uint64(0), np.uint64(1)
    while True:
        below = np.uint64(2) * at + one
        below += np.uint64(heap[below + one] > heap[below])
        if heap[below] <= value:
            break
        heap[at], listed[at], at = heap[below], listed[below], below
    heap[at], listed[at] = value, point


@step
def _push(stack: tuple, bottom: int, top: int, node: int, bound: float, rank: float) -> None:
    """Insert a node among its siblings from ``bottom`` on, so that the lowest rank is on top."""
    nodes, bounds, ranks = stack
    while top > bottom and ranks[top - 1] < rank:
        nodes[top], bounds[top], ranks[top] = nodes[top - 1], bounds[top - 1], ranks[top - 1]
        top -= 1
    nodes[top], bounds[top], ranks[top] = node, bound, rank


@kernel
def _search(
    tree: Tree,
    x: np.ndarray,
    left: np.ndarray,
    widths: np.ndarray,
    tie: float,
    rows: np.ndarray,
    done: int,
    found: tuple,
) -> int:
    """Fill the lists of ``rows`` from ``done`` on, depth first, and return how far it got."""
    cols, values, bounds, visits = found
    d, k, levels, work = tree.d, cols.shape[1], len(tree.firsts) - 1, 0
    # Sums here may differ in the last bits from the exact costs, which have the last word.
    limit = tree.formula.limit + abs(tree.formula.limit) * d * ROUNDOFF + 1e-300
    lanes, heap, listed = np.empty(LEAF), np.empty(2 * k + 2), np.empty(k, np.int32)
    nodes, node_bounds = np.empty(FAN * levels + 1, np.int64), np.empty(FAN * levels + 1)
    stack = (nodes, node_bounds, np.empty(FAN * levels + 1))
    for r in range(done, len(rows)):
        if work > _WORK_PER_CALL:
            return r
        i, cutoff, best, opened, top = rows[r], np.inf, np.inf, 0, 1
        random = i * GOLDEN_PRIME & 0x7FFFFFFF
        for slot in range(k):
            heap[slot], heap[k + slot], listed[slot] = np.inf, -np.inf, 0
        heap[2 * k], nodes[0], node_bounds[0] = -np.inf, levels, -np.inf
        while top:
            top -= 1
            if node_bounds[top] >= cutoff:
                continue
            node, height = nodes[top] >> _HEIGHT_BITS, nodes[top] & (1 << _HEIGHT_BITS) - 1
            opened += 1
            if height:
                family = tree.firsts[height - 1] + node
                children = child_bounds(tree, family, x, left, widths, i, limit)
                store(lanes, 0, children)
                hits, bottom = bits_below(children, cutoff), top
                while hits:
                    lane, random = lowest_bit(hits), next_random(random)
                    hits &= hits - 1
                    # Children that tie are opened in an order of this row's own.
                    rank = lanes[lane] + tie * 2.0**-31 * random if tie < np.inf else float(random)
                    child = (node * FAN + lane) << _HEIGHT_BITS | height - 1
                    _push(stack, bottom, top, child, lanes[lane], rank)
                    top += 1
                continue
            offers = _leaf_values(tree, node, x, left, widths, i, limit)
            store(lanes, 0, offers)
            hits = bits_below(offers, cutoff)
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                if lanes[lane] < cutoff:
                    _replace_dearest(heap, listed, lanes[lane], node * LEAF + lane)
                    best = min(best, lanes[lane])
                    if heap[0] < np.inf:
                        cutoff = min(cutoff, heap[0] - tie if heap[0] - best <= tie else heap[0])
        for slot in range(k):
            values[r, slot], cols[r, slot] = heap[slot], tree.cols[listed[slot]]
        rounded = d >= _REORDERED and cutoff < np.inf
        bounds[r], visits[r] = cutoff - abs(cutoff) * ROUNDOFF if rounded else cutoff, opened
        work += opened * (1 + d // 4) + k
    return len(rows)
