"""Triton kernels: the fused half-precision scan, and exact costs of listed pairs."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from matchless.costs import distances

FAR = constexpr(1e30)  # Stands for infinity, whose low bits cannot carry a tile's number.
TILES = constexpr(1024)  # The most tiles in a segment.
_DOT, _CITYBLOCK = constexpr(distances.DOT), constexpr(distances.CITYBLOCK)


@triton.jit(do_not_specialize=["n", "m", "tiles", "segment_tiles"])
def scan_lanes(
    x: tensor,
    y: tensor,
    prices: tensor,
    row_terms: tensor,
    col_terms: tensor,
    limit_and_root: tensor,
    left: tensor,
    right: tensor,
    widths: tensor,
    found: tensor,
    thirds: tensor,
    n: tensor,
    m: tensor,
    tiles: tensor,
    segment_tiles: tensor,
    WIDTH: constexpr,
    NEEDS_COSTS: constexpr,
    ROOT_SIGN: constexpr,
    CALIPERS: constexpr,
    ANY: constexpr,
    ROWS: constexpr,
    COLS: constexpr,
    LANES: constexpr,
    DEPTH: constexpr,
) -> None:
    """Scan a block of rows against a segment of the columns, without storing any product.

    The columns of a tile that are ``LANES`` apart form a *group*, whose value is their least. Each
    lane keeps its two best groups, with the tile's number in the low bits of the value, and the
    third best value, which bounds the rest of the lane. Both sides are padded to whole tiles.
    """
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    segment, depth, across = tl.program_id(1), tl.arange(0, DEPTH), tl.arange(0, COLS)
    first = segment * segment_tiles
    x_pointers = x + rows[:, None] * WIDTH + depth[None, :]
    if WIDTH == DEPTH:
        own = tl.load(x_pointers)
    best = tl.full((ROWS, LANES), FAR, tl.float32)
    second, third = best, best
    for tile in range(tl.minimum(segment_tiles, tiles - first)):
        cols = (first + tile).to(tl.int64) * COLS + across
        y_pointers = y + cols[None, :] * WIDTH + depth[:, None]
        if WIDTH == DEPTH:
            values = tl.dot(own, tl.load(y_pointers))
        else:
            values = tl.zeros((ROWS, COLS), tl.float32)
            for at in range(0, WIDTH, DEPTH):
                values = tl.dot(tl.load(x_pointers + at), tl.load(y_pointers + at), values)
        if NEEDS_COSTS:
            values += tl.load(row_terms + rows)[:, None] + tl.load(col_terms + cols)[None, :]
            allowed = values <= tl.load(limit_and_root)
            if ROOT_SIGN != 0:
                values = tl.load(limit_and_root + 1) * tl.sqrt(tl.maximum(ROOT_SIGN * values, 0.0))
            values = tl.where(allowed, values, 2 * FAR)
        for c in tl.static_range(CALIPERS):
            ours = tl.load(left + c * n.to(tl.int64) + rows)
            theirs = tl.load(right + c * m.to(tl.int64) + cols)
            apart = tl.abs(ours[:, None] - theirs[None, :]) > tl.load(widths + c)
            values = tl.where(apart, 2 * FAR, values)
        values += tl.load(prices + cols)[None, :]
        values = tl.min(tl.reshape(values, (ROWS, COLS // LANES, LANES)), 1)
        if ANY:  # Each row ranks the groups in a random order of its own.
            lanes = ((first + tile) * LANES + tl.arange(0, LANES)).to(tl.uint32)
            mixed = (rows.to(tl.uint32)[:, None] * 0x2545F491 + lanes[None, :]) * 0x61C88647
            mixed = (mixed ^ (mixed >> 15)) * 0x2C1B3C6D
            values = tl.where(values < FAR / 2, mixed.to(tl.float32), 2 * FAR)
        bits = values.to(tl.int32, bitcast=True) & -TILES | tile
        values = bits.to(tl.float32, bitcast=True)
        third = tl.minimum(third, tl.maximum(second, values))
        second = tl.minimum(second, tl.maximum(best, values))
        best = tl.minimum(best, values)
    slots = rows * tl.num_programs(1) + segment
    pointers = found + slots[:, None] * (2 * LANES) + tl.arange(0, LANES)[None, :]
    tl.store(pointers, best)
    tl.store(pointers + LANES, second)
    tl.store(thirds + slots, tl.min(third, 1))


@triton.jit
def _term(a: tensor, b: tensor, KIND: constexpr) -> tensor:
    a, b = a.to(tl.float64), b.to(tl.float64)
    if KIND == _DOT:
        term = a * b
    elif KIND == _CITYBLOCK:
        term = tl.abs(a - b)
    else:
        term = (a - b) * (a - b)
    return term


@triton.jit(do_not_specialize=["count", "k"])
def sum_pairs(
    x: tensor,
    y: tensor,
    rows: tensor,
    cols: tensor,
    sums: tensor,
    count: tensor,
    k: tensor,
    WIDTH: constexpr,
    KIND: constexpr,
    PAIRS: constexpr,
) -> None:
    """Sum over the coordinates of each listed pair, in the order that the CPU does, to the bit."""
    pairs = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    safe = tl.minimum(pairs, count - 1)
    a, b = x + tl.load(rows + safe // k) * WIDTH, y + tl.load(cols + safe) * WIDTH
    lanes, eight = tl.zeros((PAIRS, 8), tl.float64), tl.arange(0, 8)[None, :]
    for at in tl.range(0, WIDTH // 8 * 8, 8, loop_unroll_factor=4):
        lanes += _term(tl.load(a[:, None] + at + eight), tl.load(b[:, None] + at + eight), KIND)
    total = tl.sum(tl.sum(tl.sum(tl.reshape(lanes, (PAIRS, 2, 2, 2)), 1), 1), 1)
    for at in tl.static_range(WIDTH // 8 * 8, WIDTH):
        total += _term(tl.load(a + at), tl.load(b + at), KIND)
    tl.store(sums + pairs, total, mask=pairs < count)
