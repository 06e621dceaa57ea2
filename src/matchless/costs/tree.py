"""The scan of points in few dimensions, through a tree over the columns.

Leaves hold 16 points and other nodes have 8 children, so that one vector operation serves them all.
Besides its box and least price, a node holds a bowl that stays under the prices inside it. That
bounds it tightly even where prices slope or curve, as they do wherever mass moves far.
"""

from functools import partial

import numpy as np

from matchless.costs.base import scan_blocks
from matchless.costs.distances import CITY, DOT, ROOT, SQUARE, Calipers, Rule
from matchless.costs.spatial import kd_order
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run
from matchless.runtime.simd import (
    bits_below,
    greater,
    lane_sum,
    least,
    lesser,
    load,
    lowest_bit,
    magnitude,
    square_root,
    store,
    where_below,
)
from matchless.runtime.threads import spans

_LEAF, _FAN, _SAMPLE = 16, 8, 32
# Eight siblings store these fields, then three for each axis, then two for each caliper.
_LEAST, _BASE, _BEND, _VERTEX, _AXES = range(5)
_LOW, _HIGH, _SLOPE = range(3)
_ROUNDING = 2.0**-50


class TreeScan:
    """Candidate columns from a tree. Their costs are left to the caller.

    Attributes:
        visits: The nodes and leaves that the last scan opened for each row.
    """

    def __init__(
        self, x: np.ndarray, y: np.ndarray, rule: Rule, calipers: Calipers, run: Run
    ) -> None:
        m, d = y.shape
        # A caliper prunes well only if the tree is split along it, at a scale like the others'.
        spread = np.ptp(y[:: max(m // 64, 1)], axis=0).max(initial=0)
        lengths = np.ptp(calipers.right, axis=1, keepdims=True)
        keys = calipers.right * (spread / np.where(lengths > 0, lengths, 1))
        self.order = kd_order(np.c_[y, keys.T], run, _LEAF)
        self.x, self.rule, self.calipers = np.asarray(x, np.float64), rule, calipers
        leaves = -(-m // _LEAF)
        self.slots = self.order[np.minimum(np.arange(leaves * _LEAF), m - 1)].astype(np.int32)
        fields = np.c_[y, calipers.right.T, np.full(m, np.inf)][self.slots]
        self.leaves = fields.reshape(leaves, _LEAF, -1).transpose(0, 2, 1).copy()
        self.counts = [leaves]  # The number of nodes on each level, from the leaves up.
        while self.counts[-1] > _FAN:
            self.counts.append(-(-self.counts[-1] // _FAN))
        self.firsts = np.cumsum([0, *(-(-count // _FAN) for count in self.counts)])
        self.groups = np.zeros((self.firsts[-1], _AXES + 3 * d + 2 * len(calipers.widths), _FAN))
        self.groups[:, _LEAST] = self.groups[:, _BASE] = np.inf
        self._fill_boxes(d)
        self.prices: np.ndarray | None = None
        self.visits = self._work = 0.0

    def _fill_boxes(self, d: int) -> None:
        lows, highs = self.leaves[:, :-1].min(2), self.leaves[:, :-1].max(2)
        places = np.r_[_AXES + 3 * np.arange(d), _AXES + 3 * d + 2 * np.arange(lows.shape[1] - d)]
        for level, count in enumerate(self.counts):
            padded = np.minimum(np.arange(-(-count // _FAN) * _FAN), count - 1).reshape(-1, _FAN)
            groups = self.groups[self.firsts[level] : self.firsts[level + 1]]
            groups[:, places + _LOW] = lows[padded].transpose(0, 2, 1)
            groups[:, places + _HIGH] = highs[padded].transpose(0, 2, 1)
            lows, highs = lows[padded].min(1), highs[padded].max(1)

    def _reprice(self, prices: np.ndarray, rows: int, run: Run) -> None:
        """Store ``prices``. Old bowls hold where prices rose, so refit only when that pays."""
        m, d = len(prices), self.x.shape[1]
        earlier, self.prices = self.prices, np.full(len(self.slots), np.inf)
        np.take(prices, self.order, out=self.prices[:m])
        self.leaves[:, -1] = self.prices.reshape(-1, _LEAF)
        tree = (self.leaves, self.groups, self.firsts, d, self.rule.kind, self.rule.factor)
        self._work += rows * max(self.visits, 16)
        if earlier is not None and self._work < m:
            fallen = np.flatnonzero(self.prices < earlier)
            if len(fallen) < m // 8:
                _lower(*tree, fallen)
                return
        self._work = 0
        tasks = [
            partial(_fit, *tree, level, span.start, span.stop)
            for level, count in enumerate(self.counts)
            for span in spans(count, max(1024 >> level, 1))
        ]
        run.map(lambda task: task(), tasks) if m > 4096 else [task() for task in tasks]

    def scan(
        self, rows: np.ndarray, prices: np.ndarray, k: int, run: Run, blur: float
    ) -> tuple[np.ndarray, ...]:
        """Return columns, rough values and bounds."""
        self._reprice(prices, len(rows), run)
        left, _, widths = self.calipers
        tree = (self.leaves, self.groups, self.firsts, self.slots, self.x, left, widths, *self.rule)

        def scan(block: np.ndarray) -> tuple[np.ndarray, ...]:
            cols, values = np.zeros((len(block), k), np.int32), np.full((len(block), k), np.inf)
            bounds, visits = np.empty(len(block)), np.empty(len(block), np.int64)
            done = 0
            while done < len(block):
                run.check()
                done = _query(*tree, block, done, float(blur), cols, values, bounds, visits)
            return cols, values, bounds, visits

        if len(rows) * max(self.visits, 16) < 4096:  # Too little to be worth a thread.
            *found, visits = scan(rows)
        else:
            *found, visits = scan_blocks(scan, rows, 4096, run)
        self.visits = float(visits.mean())
        return tuple(found)


@kernel
def _excess(
    leaves: np.ndarray, groups: np.ndarray, group: int, child: int, leaf: int, d: int, bend: float
) -> object:
    """Return how far each price of a leaf lies above a node's bowl at base zero, rounded down."""
    width = leaves.shape[1] * _LEAF
    excess = load(leaves, leaf * width + width - _LEAF, _LEAF)
    size = where_below(excess, np.inf, magnitude(excess), 0.0)
    curve = bend - groups[group, _BEND, child]
    for a in range(d):
        at = _AXES + 3 * a
        centre = (groups[group, at + _LOW, child] + groups[group, at + _HIGH, child]) * 0.5
        offset = load(leaves, leaf * width + a * _LEAF, _LEAF) - centre
        sloped, square = offset * groups[group, at + _SLOPE, child], offset * offset
        excess = excess + (square * curve - sloped)
        size = size + square * (abs(bend) + abs(curve)) + magnitude(sloped)
    return excess - size * _ROUNDING


@kernel
def _press(
    leaves: np.ndarray, groups: np.ndarray, group: int, child: int, leaf: int, d: int, bend: float
) -> None:
    """Lower a node's bowl and least price until they are under all points of a leaf."""
    width = leaves.shape[1] * _LEAF
    prices = load(leaves, leaf * width + width - _LEAF, _LEAF)
    excess = least(_excess(leaves, groups, group, child, leaf, d, bend))
    groups[group, _BASE, child] = min(groups[group, _BASE, child], excess)
    groups[group, _LEAST, child] = min(groups[group, _LEAST, child], least(prices))


@kernel
def _lower(
    leaves: np.ndarray,
    groups: np.ndarray,
    firsts: np.ndarray,
    d: int,
    kind: int,
    factor: float,
    fallen: np.ndarray,
) -> None:
    bend = factor if kind == SQUARE else 0.0
    for slot in fallen:
        node = leaf = slot // _LEAF
        for level in range(len(firsts) - 1):
            _press(leaves, groups, firsts[level] + node // _FAN, node % _FAN, leaf, d, bend)
            node //= _FAN


@kernel
def _fit(
    leaves: np.ndarray,
    groups: np.ndarray,
    firsts: np.ndarray,
    d: int,
    kind: int,
    factor: float,
    level: int,
    first: int,
    end: int,
) -> None:
    """Fit bowls to a sample of each node's prices by least squares, then lower them under all.

    With ``z`` the offset from the node's centre, a bowl is ``base + slope·z + bend |z|²``. Under
    squared distance it stays below price plus ``factor |z|²``, so the rest is linear in ``z``.
    """
    bend = factor if kind == SQUARE else 0.0
    terms = d + 2 if kind in (SQUARE, DOT) else d + 1
    basis, upper = np.empty((d + 3, _SAMPLE)), np.empty((d + 2, d + 3))
    weights, sizes = np.empty(d + 2), np.empty(d + 2)
    for node in range(first, end):
        group, child = firsts[level] + node // _FAN, node % _FAN
        start, stop = node << 3 * level, min((node + 1) << 3 * level, len(leaves))
        points, origin = (stop - start) * _LEAF, np.inf
        for s in range(_SAMPLE):
            slot = s if points <= _SAMPLE else s * points // _SAMPLE
            leaf, lane = start + slot // _LEAF, slot % _LEAF
            used = slot < points and leaves[leaf, -1, lane] < np.inf
            square = 0.0
            for a in range(d):
                at = _AXES + 3 * a
                centre = (groups[group, at + _LOW, child] + groups[group, at + _HIGH, child]) * 0.5
                basis[1 + a, s] = leaves[leaf, a, lane] - centre if used else 0.0
                square += basis[1 + a, s] ** 2
            if used and origin == np.inf:
                origin = leaves[leaf, -1, lane]
            basis[0, s], basis[d + 1, s] = used, square
            basis[d + 2, s] = leaves[leaf, -1, lane] - origin + bend * square if used else 0.0
        for t in range(terms):
            column = load(basis, t * _SAMPLE, _SAMPLE)
            sizes[t] = lane_sum(column * column)
        for t in range(terms):  # Gram-Schmidt, passing over terms that add no direction.
            column = load(basis, t * _SAMPLE, _SAMPLE)
            size = lane_sum(column * column)
            inverse = 1 / size if size > 1e-6 * sizes[t] + 1e-290 else 0.0
            for later in range(t + 1, d + 3):
                other = load(basis, later * _SAMPLE, _SAMPLE)
                upper[t, later] = lane_sum(column * other) * inverse
                store(basis, later * _SAMPLE, other - column * upper[t, later])
        weights[d + 1] = 0.0
        for t in range(terms - 1, 0, -1):
            weight = upper[t, d + 2]
            for later in range(t + 1, terms):
                weight -= upper[t, later] * weights[later]
            weights[t] = weight if abs(weight) < 1e250 and (t <= d or weight > 0) else 0.0
        for a in range(d):
            groups[group, _AXES + 3 * a + _SLOPE, child] = weights[1 + a]
        groups[group, _BEND, child] = weights[d + 1]
        groups[group, _VERTEX, child] = max(-0.5 / weights[d + 1], -1e300)
        groups[group, _BASE, child] = groups[group, _LEAST, child] = np.inf
        for leaf in range(start, stop):
            _press(leaves, groups, group, child, leaf, d, bend)


@kernel
def _child_bounds(
    groups: np.ndarray, group: int, x: np.ndarray, i: int, kind: int, factor: float, limit: float
) -> object:
    """Return, for eight sibling nodes, a value that no cost plus price inside them is below."""
    start, d = group * groups.shape[1] * _FAN, x.shape[1]
    base, bend = load(groups, start + _BASE * _FAN, _FAN), load(groups, start + _BEND * _FAN, _FAN)
    nearest = bowl = size = length = bend * 0.0
    if kind == ROOT:
        for a in range(d):
            at = start + (_AXES + 3 * a) * _FAN
            away = (load(groups, at, _FAN) + load(groups, at + _FAN, _FAN)) * 0.5 - x[i, a]
            length = length + away * away
        bowl = size = length = square_root(length)
    for a in range(d):
        at, own = start + (_AXES + 3 * a) * _FAN, x[i, a]
        low, high = load(groups, at, _FAN), load(groups, at + _HIGH * _FAN, _FAN)
        slope = load(groups, at + _SLOPE * _FAN, _FAN)
        centre, gap = (low + high) * 0.5, lesser(greater(low, own), high) - own
        away, down, up = centre - own, low - centre, high - centre
        if kind == CITY:
            nearest = nearest + magnitude(gap)
            ends = lesser(magnitude(down + away) + down * slope, magnitude(up + away) + up * slope)
            bowl = bowl + lesser(ends, magnitude(gap) + (gap - away) * slope)
            size = size + magnitude(away) + (magnitude(slope) + 1.0) * (up - down)
            continue
        if kind == ROOT:  # A distance is at least its projection on the line to the centre.
            nearest = nearest + gap * gap
            pull = away / greater(length, 1e-300)
        elif kind == DOT:
            nearest = nearest + lesser(low * own * factor, high * own * factor)
            pull, fixed = bend * 0.0 + own * factor, centre * (own * factor)
            bowl, size = bowl + fixed, size + magnitude(fixed)
        else:
            far = greater(magnitude(low - own), magnitude(high - own))
            nearest = nearest + (gap * gap if factor > 0 else far * far)
            pull, fixed = away * (2 * factor), away * away * factor
            bowl, size = bowl + fixed, size + magnitude(fixed)
        tilt = pull + slope
        z = lesser(greater(tilt * load(groups, start + _VERTEX * _FAN, _FAN), down), up)
        bowl = bowl + z * (tilt + z * bend)
        size = size + (magnitude(pull) + magnitude(slope) + (up - down) * bend) * (up - down)
    if kind != DOT:
        nearest = (square_root(nearest) if kind == ROOT else nearest) * factor
    size = size + where_below(base, np.inf, magnitude(base), 0.0)
    bound = greater(bowl + base - size * _ROUNDING, nearest + load(groups, start, _FAN))
    return where_below(nearest, limit, bound, np.inf)


@kernel
def _query(
    leaves: np.ndarray,
    groups: np.ndarray,
    firsts: np.ndarray,
    slots: np.ndarray,
    x: np.ndarray,
    left: np.ndarray,
    widths: np.ndarray,
    kind: int,
    factor: float,
    limit: float,
    rows: np.ndarray,
    done: int,
    blur: float,
    cols: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    visits: np.ndarray,
) -> int:
    """Fill the lists of ``rows`` from ``done`` on, and return how far it got."""
    d, k, levels = x.shape[1], cols.shape[1], len(firsts) - 1
    width = leaves.shape[1] * _LEAF
    # Sums here may differ in the last bits from the exact costs, which have the last word.
    limit = limit + abs(limit) * d * _ROUNDING + 1e-300
    lanes, heap, listed = np.empty(_LEAF), np.empty(2 * k + 2), np.empty(k, np.int32)
    stack, reach = np.empty(_FAN * levels + 1, np.int64), np.empty(_FAN * levels + 1)
    ranks = np.empty(_FAN * levels + 1)
    work = 0
    for r in range(done, len(rows)):
        if work > 1 << 21:
            return r
        i, cut, best, opened, top = rows[r], np.inf, np.inf, 0, 1
        state = i * 2654435761 & 0x7FFFFFFF
        for place in range(k):
            heap[place], heap[k + place], listed[place] = np.inf, -np.inf, 0
        heap[2 * k] = -np.inf
        stack[0], reach[0] = levels, -np.inf  # A node's number, times 32, plus its height.
        while top:
            top -= 1
            if reach[top] >= cut:
                continue
            node, height = stack[top] >> 5, stack[top] & 31
            opened += 1
            if height:
                group = firsts[height - 1] + node
                bound = _child_bounds(groups, group, x, i, kind, factor, limit)
                for c in range(len(widths)):
                    at = (group * groups.shape[1] + _AXES + 3 * d + 2 * c) * _FAN
                    near = lesser(
                        greater(load(groups, at, _FAN), left[c, i]), load(groups, at + _FAN, _FAN)
                    )
                    bound = where_below(
                        magnitude(near - left[c, i]) * -1.0, -widths[c], np.inf, bound
                    )
                store(lanes, 0, bound)
                hits, bottom = bits_below(bound, cut), top
                while hits:
                    child = lowest_bit(hits)
                    hits &= hits - 1
                    state = (state * 1103515245 + 12345) & 0x7FFFFFFF
                    rank = lanes[child] + blur * 2.0**-31 * state if blur < np.inf else float(state)
                    at = top
                    while at > bottom and ranks[at - 1] < rank:
                        stack[at], reach[at], ranks[at] = (
                            stack[at - 1],
                            reach[at - 1],
                            ranks[at - 1],
                        )
                        at -= 1
                    stack[at] = (node * _FAN + child) << 5 | height - 1
                    reach[at], ranks[at] = lanes[child], rank
                    top += 1
                continue
            prices = load(leaves, node * width + width - _LEAF, _LEAF)
            cost = load(leaves, node * width, _LEAF) * 0.0
            for a in range(d):
                y = load(leaves, node * width + a * _LEAF, _LEAF)
                if kind == DOT:
                    cost = cost + y * x[i, a]
                elif kind == CITY:
                    cost = cost + magnitude(y - x[i, a])
                else:
                    cost = cost + (y - x[i, a]) * (y - x[i, a])
            cost = (square_root(cost) if kind == ROOT else cost) * factor
            value = where_below(cost, limit, cost + prices, np.inf)
            for c in range(len(widths)):
                apart = magnitude(load(leaves, node * width + (d + c) * _LEAF, _LEAF) - left[c, i])
                value = where_below(apart * -1.0, -widths[c], np.inf, value)
            store(lanes, 0, value)
            hits = bits_below(value, cut)
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                new = lanes[lane]
                if new >= cut:
                    continue
                at = np.uint64(0)  # The dearest of the list is on top of the heap, and gives way.
                while True:
                    below = np.uint64(2) * at + np.uint64(1)
                    below += np.uint64(heap[below + np.uint64(1)] > heap[below])
                    if heap[below] <= new:
                        break
                    heap[at], listed[at], at = heap[below], listed[below], below
                heap[at], listed[at], best = new, node * _LEAF + lane, min(best, new)
                if heap[0] < np.inf:
                    cut = min(cut, heap[0] - blur if heap[0] - best <= blur else heap[0])
        for place in range(k):
            values[r, place], cols[r, place] = heap[place], slots[listed[place]]
        bounds[r] = cut - abs(cut) * _ROUNDING if d >= 8 and cut < np.inf else cut
        visits[r] = opened
        work += opened * (1 + d // 4) + k
    return len(rows)
