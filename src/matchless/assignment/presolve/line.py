"""One dimension, where an optimal flow never crosses itself.

Every named metric has Monge's property on a line, also within a caliper on the same values. So rows
and columns are paired in sorted order, and only the columns' loads are unknown. Call the supply
that goes to the first j columns their *boundary*. The total cost is a sum of convex functions of
the boundaries, and neighbouring boundaries differ by a load within its limits. A dynamic programme
minimises that in a band around the solution for half as many boundaries.
"""

from typing import NamedTuple

import numpy as np

from matchless.assignment.network import Flow, Network, Solution, north_west
from matchless.costs.base import Cost
from matchless.costs.distances import DOT, SQUARED, Formula
from matchless.runtime.kernel import kernel, step
from matchless.runtime.rounding import EQUAL

_MOST_UNITS = 2**25  # The programme holds one coordinate for each unit of supply.
_MOST_WIDENINGS = 12  # Of a band. The finish mends whatever is left, so this only bounds the time.


class Ranges(NamedTuple):
    """In these sorted orders, row ``i`` may pair with the columns ``first[i]:end[i]``."""

    rows: np.ndarray
    cols: np.ndarray
    first: np.ndarray
    end: np.ndarray


class _Chain(NamedTuple):
    """Some of the boundaries, with limits on each and on the load between it and the one before.

    Attributes:
        units: The coordinate of each unit of supply, in order.
        centres: A coordinate for the columns before each boundary.
    """

    units: np.ndarray
    centres: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    least_load: np.ndarray
    most_load: np.ndarray
    formula: Formula


def _restricted_values(cost: Cost) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the one value of each member whose differences decide which pairs are allowed."""
    if cost.geometry is None or not cost.forbids:
        return None
    x, y, formula, (left, right, _) = cost.geometry
    if formula.limit < np.inf:
        if x.shape[1] != 1 or formula.kind == DOT or formula.factor < 0:
            return None
        left, right = np.r_[x.T, left], np.r_[y.T, right]
    return (left[0], right[0]) if (left == left[0]).all() and (right == right[0]).all() else None


def allowed_ranges(cost: Cost) -> Ranges | None:
    """Return each row's range of columns, if pairs are forbidden by differences in one value."""
    if cost.geometry is None or (values := _restricted_values(cost)) is None:
        return None
    x, y = cost.geometry[:2]
    rows, cols = np.lexsort((x[:, 0], values[0])), np.lexsort((y[:, 0], values[1]))
    nearest = np.searchsorted(values[1][cols], values[0][rows])

    def first_where(allowed: bool, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Bisect by the cost itself, so that a pair on the edge counts as it does everywhere."""
        while (unknown := low < high).any():
            probe = np.minimum((low + high) // 2, len(cols) - 1)
            found = (cost.pairs(rows, cols[probe]) < np.inf) == allowed
            low, high = np.where(unknown & ~found, probe + 1, low), np.where(found, probe, high)
        return low

    first = first_where(True, np.zeros_like(nearest), nearest)
    return Ranges(rows, cols, first, first_where(False, nearest, np.full(len(rows), len(cols))))


def sweep(
    ranges: Ranges, supply: np.ndarray, capacity: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Flow]:
    """Return the masks of a minimum cut and a maximum flow, by Glover's rule for convex graphs."""
    rows, cols, first, end = ranges
    edges = np.r_[0, np.cumsum(capacity[cols])]
    starts, sent, marked = np.empty_like(first), supply[rows], np.zeros(len(rows), bool)
    _sweep(edges[first], edges[end], starts, sent, marked)
    # A row takes a stretch of the columns' capacity. The gaps between those are filled by no row.
    gaps = starts - np.r_[0, (starts + sent)[:-1]]
    stretch, col, amounts = north_west(np.c_[gaps, sent].ravel(), capacity[cols])
    flow = Flow(rows[stretch // 2], cols[col], amounts, np.zeros(len(col))).select(stretch % 2 == 1)
    bins = len(cols) + 1
    covered = np.bincount(first[marked], minlength=bins) - np.bincount(end[marked], minlength=bins)
    cut_rows, cut_cols = np.empty(len(rows), bool), np.empty(len(cols), bool)
    cut_rows[rows], cut_cols[cols] = marked, np.cumsum(covered)[:-1] > 0
    return cut_rows, cut_cols, flow


@kernel
def _sweep(
    first: np.ndarray, end: np.ndarray, starts: np.ndarray, sent: np.ndarray, marked: np.ndarray
) -> None:
    """Give each row the first free capacity in its range, and mark what the short rows reach."""
    free = 0
    for i in range(len(sent)):
        starts[i] = max(free, first[i])
        marked[i] = sent[i] > end[i] - starts[i]
        sent[i] = min(sent[i], end[i] - starts[i])
        free = starts[i] + sent[i]
    reach = free
    for i in range(len(sent) - 1, -1, -1):
        marked[i] |= sent[i] > 0 and starts[i] + sent[i] > reach
        reach = min(reach, first[i]) if marked[i] else reach


def can_be_sorted(network: Network) -> bool:
    """Return whether ``network`` lies on a line, and has limits that ``sorted_start`` can meet."""
    geometry, rows = network.cost.geometry, network.rows
    if geometry is None or geometry.x.shape[1] != 1 or not rows.is_filled:
        return False
    return network.volume is None and (network.balanced or rows.capacity.sum() <= _MOST_UNITS)


def sorted_start(network: Network) -> Solution | None:
    """Return the optimal flow and column duals for the finish to prove, if sorting finds them.

    With unit arcs, they are those of the problem in which a pair may be made many times.
    """
    cost, geometry, supply = network.cost, network.cost.geometry, network.rows.capacity
    if geometry is None or not can_be_sorted(network):
        return None
    x, y, formula = *(side[:, 0].astype(np.float64) for side in geometry[:2]), geometry.formula
    if cost.forbids:
        ranges = allowed_ranges(cost)
    else:
        everything = np.zeros(len(x), np.int64), np.full(len(x), len(y))
        ranges = Ranges(np.argsort(x, kind="stable"), np.argsort(y, kind="stable"), *everything)
    if ranges is None or (np.diff(x[ranges.rows]) < 0).any() or (np.diff(y[ranges.cols]) < 0).any():
        return None
    if (formula.factor > 0) == (formula.kind == DOT):  # The far end is the best partner.
        if cost.forbids:
            return None
        ranges = ranges._replace(cols=ranges.cols[::-1])
    line = _Line(network, ranges, x[ranges.rows], y[ranges.cols], formula)
    boundaries = line.boundaries()
    rows, cols, amounts = north_west(supply[ranges.rows], np.diff(boundaries))
    rows, cols = ranges.rows[rows], ranges.cols[cols]
    flow, col_duals = Flow(rows, cols, amounts, cost.pairs(rows, cols)), np.empty(len(y))
    col_duals[ranges.cols] = 0.0 - line.prices(boundaries)
    return Solution(flow, np.zeros(len(x)), col_duals, finished=False)


class _Line:
    """A network with its members sorted."""

    def __init__(
        self, network: Network, ranges: Ranges, x: np.ndarray, y: np.ndarray, formula: Formula
    ) -> None:
        self.x, self.y, self.formula, self.ranges = x, y, formula, ranges
        self.balanced, self.supply = network.balanced, network.rows.capacity[ranges.rows]
        self.capacity, self.minimum, _ = network.cols.take(ranges.cols)
        self.row_edges = np.r_[0, np.cumsum(self.supply)]

    def boundaries(self) -> np.ndarray:
        """Return the optimal boundaries, from 0 before the first column to the whole supply."""
        m, total = len(self.y), self.row_edges[-1]
        least = np.r_[0, np.cumsum(self.minimum)]
        if self.balanced:
            return least
        most = np.r_[0, np.cumsum(np.minimum(self.capacity, total))]
        lowest, highest = self._limits(least, most)
        units, boundaries = np.repeat(self.x, self.supply), np.zeros(m + 1, np.int64)
        boundaries[m], stride = total, 1 << (m - 1).bit_length()
        while stride > 1:
            stride //= 2
            kept = np.r_[np.arange(0, m, stride), m]
            before, new, after = kept[:-2:2], kept[1:-1:2], kept[2::2]
            low, high = boundaries[before], boundaries[after]
            floors = lowest[new], low + least[new] - least[before], high - most[after] + most[new]
            tops = highest[new], low + most[new] - most[before], high - least[after] + least[new]
            boundaries[new] = ((low + high) // 2).clip(np.max(floors, 0), np.min(tops, 0))
            centres = self.y[(np.r_[0, kept[:-1]] + kept) // 2]
            loads = (np.diff(sums[kept], prepend=0) for sums in (least, most))
            chain = _Chain(units, centres, lowest[kept], highest[kept], *loads, self.formula)  # type: ignore[call-arg]
            current = boundaries[kept]
            band = np.r_[0, current[2:] - current[:-2], 0] + 2
            for _ in range(_MOST_WIDENINGS):
                if not _improve_in_band(chain, current, band):
                    break
                band *= 2
            boundaries[kept] = current
        return boundaries

    def _limits(self, least: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the range of each boundary that the calipers and the others' ranges leave."""
        columns, (_, _, first, end) = np.arange(len(least)), self.ranges
        lowest = self.row_edges[np.searchsorted(end, columns, side="right")]
        highest = self.row_edges[np.searchsorted(first, columns)]
        lowest = np.maximum.accumulate(lowest - least) + least
        lowest = np.maximum.accumulate((lowest - most)[::-1])[::-1] + most
        highest = np.minimum.accumulate(highest - most) + most
        return lowest, np.minimum.accumulate((highest - least)[::-1])[::-1] + least

    def prices(self, boundaries: np.ndarray) -> np.ndarray:
        """Return prices under which no unit beside a boundary would gain by crossing it."""
        inner, n, loads = boundaries[1:-1], len(self.x), np.diff(boundaries)
        columns, (_, _, first, end) = np.arange(len(inner)), self.ranges
        behind = np.searchsorted(self.row_edges, inner - 1, side="right").clip(1, n) - 1
        ahead = np.searchsorted(self.row_edges, inner, side="right").clip(1, n) - 1
        # From one column to the next, the price must rise by `least` and may rise by `most`.
        least, most = (_differences(self.formula, self.x[rows], self.y) for rows in (behind, ahead))
        least[(inner == 0) | (end[behind] <= columns + 1)] = -np.inf
        most[(inner == boundaries[-1]) | (first[ahead] > columns)] = np.inf
        at_most_zero = loads < self.capacity
        at_most_zero[len(loads) // 2] |= self.balanced
        greatest = -_least_solution(np.where(at_most_zero, 0.0, -np.inf), -most, least)
        floors = np.where(loads > self.minimum, 0.0, np.minimum(greatest, 0.0))
        prices = _least_solution(floors, least, -most)
        return np.where((loads == 0) | (at_most_zero & (loads > self.minimum)), 0.0, prices)


def _least_solution(floors: np.ndarray, forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """Return the least values above ``floors`` that rise by at least these steps, each way."""
    values = floors.copy(), floors[::-1].copy()
    _raise_along(values[0], forward)
    _raise_along(values[1], backward[::-1].copy())
    return np.maximum(values[0], values[1][::-1])


@kernel
def _raise_along(values: np.ndarray, steps: np.ndarray) -> None:
    """Raise each value to the one before plus its step. Kahan's sum keeps long chains exact."""
    lost = 0.0
    for j in range(len(steps)):
        rise = steps[j] + lost
        reached = values[j] + rise
        lost = rise - (reached - values[j]) if reached > values[j + 1] else 0.0
        values[j + 1] = max(values[j + 1], reached)


@step
def _difference(formula: Formula, x: float, a: float, b: float) -> float:
    """Return the cost from ``x`` to ``a`` less that to ``b``, without cancellation."""
    if formula.kind == SQUARED:
        return formula.factor * (b - a) * ((x - a) + (x - b))
    if formula.kind == DOT:
        return formula.factor * x * (a - b)
    x = min(max(x, min(a, b)), max(a, b))
    return formula.factor * (abs(x - a) - abs(x - b))


@kernel
def _differences(formula: Formula, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    differences = np.empty(len(x))
    for j in range(len(x)):
        differences[j] = _difference(formula, x[j], y[j], y[j + 1])
    return differences


@kernel
def _improve_in_band(chain: _Chain, boundaries: np.ndarray, band: np.ndarray) -> bool:
    """Move each boundary by at most its band to the least total. Return whether one went that far.

    The least cost of the columns so far is a convex function of the last boundary, and is kept as
    its slopes. One more column shifts its falling part by the least load, and its rising part by
    the most.
    """
    count, widest = len(boundaries), 0
    for t in range(count):
        widest = max(widest, min(2 * band[t], chain.highest[t] - chain.lowest[t]))
    old, new, best = np.empty(widest + 1), np.empty(widest + 1), np.zeros(count, np.int64)
    low = high = 0
    for t in range(1, count - 1):
        least, most, start = chain.least_load[t], chain.most_load[t], low
        low = max(low + least, boundaries[t] - band[t], chain.lowest[t])
        high = min(high + most, boundaries[t] + band[t], chain.highest[t])
        falling = level = low
        for unit in range(low, high):
            slope = 0.0
            if unit - least < best[t - 1]:
                slope = old[unit - least - start]
            elif unit - most >= best[t - 1]:
                slope = old[unit - most - start]
            own = _difference(
                chain.formula, chain.units[unit], chain.centres[t], chain.centres[t + 1]
            )
            new[unit - low], noise = slope + own, EQUAL * abs(own)
            falling, level = falling + (slope + own < -noise), level + (slope + own <= noise)
        best[t], old, new = min(max(boundaries[t], falling), level), new, old
    at_edge = False
    for t in range(count - 2, 0, -1):
        after = boundaries[t + 1]
        moved = min(max(best[t], after - chain.most_load[t + 1]), after - chain.least_load[t + 1])
        at_edge |= abs(moved - boundaries[t]) >= band[t]
        boundaries[t] = moved
    return at_edge
