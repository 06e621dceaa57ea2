"""Coarse networks, whose duals give the first prices of a finer one."""

from typing import NamedTuple

import numpy as np

from matchless.assignment.network import Flow, Network, Side, Solution
from matchless.assignment.presolve.duplicates import Classes, share_out
from matchless.assignment.presolve.probe import cost_samples
from matchless.costs.base import Cost
from matchless.costs.scans.kd_order import kd_order
from matchless.costs.scans.tiles import TILE_ENTRIES
from matchless.costs.vectors import VectorCost
from matchless.runtime.rounding import sampled_median
from matchless.runtime.run import Run
from matchless.runtime.threads import serial_blas, spans

# These were set on the `vectors`, `clouds` and `transport` benchmarks.
_SHRINK = 4
_WIDE_SHRINK = 16  # In many dimensions a finer sample tells little more, and costs a scan.
_SMALLEST, _SHORTEST_SIDE = 256, 16  # Smaller networks are solved from zero prices.
_LEAST_GAIN = 0.8  # A sample must have at most this part of the members.
_AVERAGED = 4  # In many dimensions a minimum over a sample is mostly noise, and a mean is steadier.
_SKETCH_DIMENSIONS, _SKETCH_SAMPLE, _POWER_STEPS = 8, 512, 3


class Coarse(NamedTuple):
    """A smaller network like a fine one, in which an arc may carry any amount.

    Attributes:
        network: That network, with its members in spatial order.
        bridge: The cost of its rows against all the fine columns, unless those are its own.
        weight: How many fine units one of its units stands for.
        classes: Where neighbours were merged, which rows and which columns.
    """

    network: Network
    bridge: Cost | None
    weight: int
    classes: list[Classes] | None = None


def coarsen(fine: Network, merge: bool, in_order: bool, run: Run) -> Coarse | None:
    """Thin each side out evenly along a k-d order, so that every region keeps its share.

    Args:
        fine: The network, whose members may be ``in_order`` already.
        merge: Whether to merge neighbours with all their capacity. Otherwise units are sampled,
            which keeps an assignment an assignment.
    """
    n, m = fine.shape
    if max(n, m) < _SMALLEST or (min(n, m) < _SHORTEST_SIDE and not merge):
        return None
    if (cost := fine.cost.relaxed()) is None:
        return None
    orders = [np.arange(n), np.arange(m)]
    if not in_order:
        orders = [kd_order(side, run) for side in _sketch(cost)]
    wide = cost.geometry is not None and not cost.low_dimensional
    shrink = _WIDE_SHRINK if wide and min(n, m) * _WIDE_SHRINK > max(n, m) else _SHRINK
    return (_merged if merge else _sampled)(fine, cost, orders, shrink)


def _sampled(fine: Network, cost: Cost, orders: list[np.ndarray], shrink: int) -> Coarse | None:
    (n, m), supply, capacity = fine.shape, fine.rows.capacity, fine.cols.capacity
    weight = shrink * int(max(min(supply.sum() // n, capacity.sum() // m), 1))
    random, members, sides = np.random.default_rng(n), [], []
    for order, side in zip(orders, (fine.rows, fine.cols), strict=True):
        ends = np.cumsum(side.capacity[order])
        count = max(round(ends[-1] / weight), 1)
        marks = np.arange(count) * weight + random.integers(weight, size=count)
        drawn = order[np.searchsorted(ends, np.minimum(marks, ends[-1] - 1), side="right")]
        firsts = np.flatnonzero(np.diff(drawn, prepend=-1))
        sampled = Side.optional(np.diff(firsts, append=count), side.penalty)
        members.append(drawn[firsts])
        sides.append(sampled.filled() if side.is_filled else sampled)
    if sum(map(len, members)) > _LEAST_GAIN * (n + m):
        return None
    network = Network(cost.take(*members), sides[0], sides[1])
    return Coarse(network, cost.take(members[0], np.s_[:]), weight)


def _merged(fine: Network, cost: Cost, orders: list[np.ndarray], shrink: int) -> Coarse:
    """Merge runs of each side, as long as it takes to leave both no larger than the longer one."""
    target, random = max(fine.shape) / shrink, np.random.default_rng(fine.shape[0])
    members, sides, centroids, classes = [], [], [], []
    for at, (order, side) in enumerate(zip(orders, (fine.rows, fine.cols), strict=True)):
        length = 1 << max(int(np.log2(len(order) / target) + 0.5), 0)
        order = order if length > 1 else np.arange(len(order))
        firsts, own = np.arange(0, len(order), length), side.take(order)
        sides.append(own.merge(np.arange(len(order)) // length, len(firsts)))
        classes.append(Classes(order[firsts], np.argsort(order) // length))
        ends, sums = np.cumsum(own.capacity), sides[-1].capacity
        marks = np.cumsum(sums) - 1 - random.integers(sums)
        members.append(order[np.searchsorted(ends, marks, side="right")])
        if cost.geometry is not None and cost.low_dimensional:
            points = cost.geometry[:2][at]
            moments = np.add.reduceat(points[order] * own.capacity[:, None].astype(float), firsts)
            centroids.append((moments / sums[:, None]).astype(points.dtype))
    coarse, bridge = cost.take(*members), cost.take(members[0], np.s_[:])
    if cost.geometry is not None and centroids:
        coarse = VectorCost(centroids[0], centroids[1], cost.geometry.formula)
        bridge = VectorCost(centroids[0], cost.geometry.y, cost.geometry.formula)
    network = Network(coarse, sides[0], sides[1], volume=fine.volume)
    return Coarse(network, bridge if len(members[1]) < fine.shape[1] else None, 1, classes)


def finer_prices(fine: Network, coarse: Coarse, solution: Solution, run: Run) -> np.ndarray:
    """Price each column so that no coarse row would gain by moving to it: the c-transform."""
    if coarse.bridge is None:
        return -solution.col_duals
    prices = -_column_minima(coarse.bridge, solution.row_duals, run)
    if fine.balanced:
        return prices - sampled_median(prices)
    if fine.cols.minimum.any():
        return np.where(fine.cols.minimum > 0, prices, np.maximum(prices, -fine.cols.penalty))
    # Coarse rows pay more than fine ones, so lower the prices until as much capacity is free.
    premiums = prices + fine.cols.penalty
    order = np.argsort(-premiums, kind="stable")
    filled = solution.flow.amounts.sum() * coarse.weight
    last = np.searchsorted(np.cumsum(fine.cols.capacity[order]), filled, side="right")
    cut = max(premiums[order[min(last, len(order) - 1)]], 0)
    return np.maximum(prices - cut, -fine.cols.penalty)


def finer_flow(fine: Network, classes: list[Classes], flow: Flow) -> Flow:
    """Share a flow between merged members out among them."""
    flow = share_out(flow, classes[0], fine.rows).transposed()
    flow = share_out(flow, classes[1], fine.cols).transposed()
    flow = flow._replace(costs=fine.cost.pairs(flow.rows, flow.cols))
    return flow.select(flow.costs < np.inf)


def _column_minima(cost: Cost, duals: np.ndarray, run: Run) -> np.ndarray:
    """Return about the least of ``cost - duals[:, None]`` in each column."""
    n, m = cost.shape
    if cost.geometry is not None:
        k = 1 if cost.low_dimensional else min(_AVERAGED, n)
        found = cost.transposed().scan(np.arange(m), -duals, k, run)
        return (found.costs - duals[found.cols]).mean(1)

    def minima(cols: slice) -> np.ndarray:
        lows = np.full(cols.stop - cols.start, np.inf)
        for rows in spans(n, max(TILE_ENTRIES // len(lows), 1)):
            run.check()
            tile = cost.block(rows, cols)
            tile -= duals[rows, None]
            np.minimum(lows, tile.min(0), out=lows)
        return lows

    width = min(cost.tile_width, max(m // 4, 512))  # Four stripes keep a few threads busy.
    with serial_blas():
        return np.concatenate(run.map_shared(minima, spans(m, width)))


def _sketch(cost: Cost) -> list[np.ndarray]:
    """Return a few coordinates for both sides, near for members with similar costs."""
    if cost.geometry is None:
        # A constant added to one member's costs does not change what it prefers.
        samples = cost_samples(cost, _SKETCH_DIMENSIONS + 1)
        return [sample - sample.mean(1, keepdims=True) for sample in samples]
    with serial_blas():
        return [side if cost.low_dimensional else _main_axes(side) for side in cost.geometry[:2]]


def _main_axes(points: np.ndarray) -> np.ndarray:
    """Project ``points`` on about their principal axes, found by power iteration on a sample."""
    sample = points[:: max(len(points) // _SKETCH_SAMPLE, 1)].astype(float)
    sample -= sample.mean(0)
    sample /= np.abs(sample).max() or 1
    axes = np.random.default_rng(0).standard_normal((points.shape[1], _SKETCH_DIMENSIONS))
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return points @ (axes / points.shape[1]).astype(points.dtype)
