"""A first basis for the simplex, read off a rough entropic plan. It bears on the time alone.

A step of Sinkhorn's iteration on a small matrix takes less time than one pivot. Some dozens of them
show most of the optimal tree, so that few pivots are left.
"""

from typing import NamedTuple

import numpy as np

from matchless.runtime.kernel import bare_kernel, kernel, signed, step
from matchless.runtime.simd import (
    bits_below,
    lane_sum,
    lesser,
    load,
    lowest_bit,
    multiply_add,
    store,
    where_below,
)

SINGLES = 16  # The rows of the costs are padded to whole vectors of this many float32.

# These were set on the `emd` benchmark. Each stage halves the temperature, after a few steps at it.
_STEPS, _LAST_STEPS = 4, 8
# The plan is sharp enough once the squares of a row's shares add up to this, on average. Ties keep
# it from that, so the stages are limited too: one for each doubling of the size, and so many more.
_SHARP, _EXTRA_STAGES = 0.3, 8
_LIKELY = 0.01  # A likely pair carries this part of its lighter member's weight.
_BUCKETS = 64  # Sorting the pairs more finely finds no better tree.
# These keep float32 in its range: the least weight as a part of the mean, the least entry that is
# still squared, and what stands in for a sum of zero.
_LIGHTEST, _NEGLIGIBLE, _TINY = 1e-4, 1e-9, np.float32(1e-20)


class _Plan(NamedTuple):
    """The masses ``x[i] * gibbs[i, j] * y[j]``, whose sums should be ``a`` and ``b``."""

    gibbs: np.ndarray
    a: np.ndarray
    b: np.ndarray
    x: np.ndarray
    y: np.ndarray
    col_sums: np.ndarray


@kernel
def likely_pairs(
    cost: np.ndarray,
    lowest: float,
    highest: float,
    weights: np.ndarray,
    tails: np.ndarray,
    heads: np.ndarray,
) -> int:
    """List pairs that the optimum may well use, the heaviest first, and return their number.

    Args:
        lowest, highest: Bounds on the costs. Those far above count as forbidden.
        weights: Those of the rows and then the columns, which are numbered so in the arcs too.
    """
    (n, width), nodes, total = cost.shape, len(weights), 0.0
    gibbs, vectors = np.empty((n, width), np.float32), np.empty((3, n + width), np.float32)
    for i in range(n):
        total += weights[i]
    for node in range(n + width):
        vectors[0, node] = max(weights[node] / total, _LIGHTEST / nodes) if node < nodes else 0.0
    plan = _Plan(
        gibbs, vectors[0, :n], vectors[0, n:], vectors[1, :n], vectors[1, n:], vectors[2, n:]
    )
    _exponentiate(cost.reshape(-1), lowest, highest - lowest or 1.0, gibbs.reshape(-1))
    for _ in range(int(np.log2(nodes)) + _EXTRA_STAGES):
        _sinkhorn(plan, _STEPS)
        if _sharpen(plan) > _SHARP:
            break
    _sinkhorn(plan, _LAST_STEPS)
    links = np.empty((len(tails) + _BUCKETS + 1, 3), np.int64)
    return _list_by_mass(plan, tails, heads, links)


@step
def _exponentiate(cost: np.ndarray, lowest: float, spread: float, gibbs: np.ndarray) -> None:
    """Compute exp(-16 (cost - lowest) / spread) as a short series to the power 128.

    Unlike a call of ``exp``, that vectorises.
    """
    factor = 16 / 128 / spread
    for at in range(len(cost)):
        t = (cost[at] - lowest) * factor
        value = 1 - t * (1 - t * (1 / 2 - t * (1 / 6 - t * (1 / 24))))
        for _ in range(7):
            value *= value
        gibbs[at] = value if t < 1 else 0.0


@bare_kernel
def _sinkhorn(plan: _Plan, steps: int) -> None:
    """Scale the rows and the columns in turn, with one pass over the matrix for both."""
    (gibbs, a, b, x, y, sums), (n, width) = plan, plan.gibbs.shape
    for j in range(0, width, SINGLES):
        store(y, j, load(b, j, SINGLES))
    for _ in range(steps):
        for j in range(0, width, SINGLES):
            store(sums, j, load(b, j, SINGLES) * 0.0 + _TINY)
        for i in range(n):
            lanes = load(gibbs, i * width, SINGLES) * load(y, 0, SINGLES)
            for j in range(SINGLES, width, SINGLES):
                row = load(gibbs, i * width + j, SINGLES)
                lanes = multiply_add(row, load(y, j, SINGLES), lanes)
            factor = a[i] / (lane_sum(lanes) + _TINY)
            x[i] = factor
            for j in range(0, width, SINGLES):
                row = load(gibbs, i * width + j, SINGLES)
                store(sums, j, multiply_add(row, factor, load(sums, j, SINGLES)))
        for j in range(0, width, SINGLES):
            store(y, j, load(b, j, SINGLES) / load(sums, j, SINGLES))


@step
def _sharpen(plan: _Plan) -> float:
    """Halve the temperature, by squaring each mass over its two weights. Return the sharpness."""
    (gibbs, a, b, x, y, _), (n, width) = plan, plan.gibbs.shape
    lanes = load(b, 0, SINGLES) * 0.0
    for j in range(0, width, SINGLES):
        store(y, j, load(y, j, SINGLES) / (load(b, j, SINGLES) + _TINY))
    for i in range(n):
        factor = x[i] / a[i]
        for j in range(0, width, SINGLES):
            ratios = load(gibbs, i * width + j, SINGLES) * load(y, j, SINGLES) * factor
            ratios = where_below(ratios, _NEGLIGIBLE, 0.0, ratios)
            store(gibbs, i * width + j, ratios * ratios)
            shares = ratios * load(b, j, SINGLES)
            lanes = multiply_add(shares * a[i], shares, lanes)
    return lane_sum(lanes)


@step
def _list_by_mass(plan: _Plan, tails: np.ndarray, heads: np.ndarray, links: np.ndarray) -> int:
    """List the likely pairs by a bucket sort.

    The first ``links`` lead to each bucket's last pair. The others hold the pair before, the row
    and the column.
    """
    (gibbs, a, b, x, y, _), (n, width), count = plan, plan.gibbs.shape, _BUCKETS + 1
    for bucket in range(count):
        links[bucket, 0] = -1
    for i in range(n):
        for first in range(0, width, SINGLES):
            masses = load(gibbs, i * width + first, SINGLES) * load(y, first, SINGLES) * x[i]
            found = bits_below(lesser(load(b, first, SINGLES), a[i]) * _LIKELY, masses)
            while found and count < len(links):
                j = first + lowest_bit(found)
                found &= found - 1
                share = gibbs[i, j] * y[j] * x[i] * (n / 2)  # Of twice the mean weight of a row.
                bucket = signed(_BUCKETS * np.sqrt(share if share < 1 else 1.0))
                links[count, 0], links[count, 1], links[count, 2] = links[bucket, 0], i, j
                links[bucket, 0], count = count, count + 1
    count = 0
    for bucket in range(_BUCKETS, -1, -1):
        at = links[bucket, 0]
        while at >= 0:
            tails[count], heads[count] = links[at, 1], n + links[at, 2]
            at, count = links[at, 0], count + 1
    return count


@kernel
def fill_forest(tails: np.ndarray, heads: np.ndarray, left: np.ndarray, flows: np.ndarray) -> None:
    """Choose a forest among the arcs, the first ones first, and fill it from the leaves inward.

    ``left`` holds what each node has to give or take, and keeps what the forest cannot carry.
    """
    nodes = len(left)
    room = np.empty((3, nodes), np.int64)
    leaders, degrees, arcs = room[0], room[1], room[2]
    for node in range(nodes):
        leaders[node], degrees[node], arcs[node] = node, 0, 0
    for arc in range(len(tails)):
        tail, head = _leader(leaders, signed(tails[arc])), _leader(leaders, signed(heads[arc]))
        if tail != head:
            leaders[tail] = head
            for node in (tails[arc], heads[arc]):
                # Once a node has one arc left, the sum of its arcs' numbers names that arc.
                degrees[node], arcs[node] = degrees[node] + 1, arcs[node] + arc
    for node in range(nodes):
        while degrees[node] == 1:
            arc = arcs[node]
            other = signed(tails[arc]) + signed(heads[arc]) - node
            flows[arc] = min(left[node], left[other])
            for end in (node, other):
                left[end], degrees[end] = left[end] - flows[arc], degrees[end] - 1
            arcs[other], node = arcs[other] - arc, other


@step
def _leader(leaders: np.ndarray, node: int) -> int:
    while leaders[node] != node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node
