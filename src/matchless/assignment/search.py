"""The choice of methods for one feasible network. All are exact, so it affects only the time.

    dense, lazy, or:  merge duplicates → (sort | warm start | multiscale) → auction → exact finish

The finish is by shortest paths where members have few partners each, and by the simplex where they
have many, where there are minimum loads, and where the shortest paths stall. Many rows with few
columns have a finish of their own, which searches the columns alone.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from matchless.assignment.network import Flow, Network, Solution
from matchless.assignment.presolve.duplicates import Merger
from matchless.assignment.presolve.line import can_be_sorted, sorted_start
from matchless.assignment.presolve.multiscale import coarsen, finer_flow, finer_prices
from matchless.assignment.presolve.probe import Probe, has_dimension_below, probe, trusts_guess
from matchless.assignment.rehearsals import ahead_of
from matchless.assignment.solvers.auction import FIRST_OVERSHOOT, CpuAuction, scale_epsilon
from matchless.assignment.solvers.dense import SOLVED, UNRESOLVED, is_small, solve_dense
from matchless.assignment.solvers.few_columns import FewColumns, has_few_columns
from matchless.assignment.solvers.lazy import is_wide, solve_lazily
from matchless.assignment.solvers.shortest_paths import shortest_paths
from matchless.assignment.solvers.state import (
    FEW_COLUMNS,
    SearchState,
    contested_margin,
    depth_sample,
    list_depth,
)
from matchless.assignment.solvers.trust_region import TrustRegion
from matchless.costs.distances import CITYBLOCK
from matchless.costs.vectors import VectorCost
from matchless.runtime.rounding import power_of_two, sampled_median
from matchless.runtime.run import OutOfTime, Run

if TYPE_CHECKING:
    from matchless.assignment.solvers.gpu_auction import GpuAuction

# These were set on the `matrices`, `transport`, `cliffs` and `gpu` benchmarks.
_GPU_ROWS = 2048  # Fewer rows bid faster on the CPU.
# Each path moves one bottleneck. With more units than this for each member, the simplex is quicker.
_FEW_UNITS = 32
# Below so many intrinsic dimensions, merged neighbours give prices as good as an auction's, and
# cityblock distance ties too often for shortest paths.
_MERGED_DIMENSIONS, _TIED_DIMENSIONS = 4.2, 5.8
# The first radius of the simplex in depths of a list, after an auction and after multiscale prices.
_FINE_RADIUS, _COARSE_RADIUS = 1 / 100, 1 / 16
_WIDE_RADIUS = 2**10  # A whole flow to start from needs no help from artificial arcs.
# No one epsilon suits a matrix of ties or of scattered scales, and dense searches often end at once
# on it. They are tried on so many entries, unless duplicates shrink it this much, and may read each
# row so many times. Scattered scales are the worse for an auction.
_DENSE_ENTRIES, _DENSE_SHRINK = 2**24, 8
_TIED_READS, _TIED_PATIENCE, _SCATTERED_PATIENCE = 2**27, 128, 256
_WIDE_ENTRIES, _WIDE_PATIENCE = 2**19, 128  # Set on the `wide` benchmark.
# Just above the small sizes, dense searches mostly end before shortlists would be ready. They are
# tried up to so many entries and terms of their costs, and may read each row so many times.
_MIDDLING_ENTRIES, _MIDDLING_TERMS, _MIDDLING_PATIENCE = 2**19, 2**25, 48


def search_small(network: Network, run: Run) -> Solution | None:
    """Solve a small assignment on its whole matrix, unless it is infeasible."""
    small = is_small(*network.shape) and not (run.late() or is_wide(network, run))
    return _dense(network, np.inf) if small else None


def search(network: Network, run: Run) -> Solution:
    """Return the optimum or, when time runs out, the flow so far with what is proved."""
    n, m = network.shape
    if m >= FEW_COLUMNS * n and network.volume is None and not can_be_sorted(network):
        if _needs_simplex(network):
            return search(network.transposed(), run).transposed()
        if network.unit_arcs and has_few_columns(flipped := network.transposed()):
            return search(flipped, run).transposed()
    try:
        if small := search_small(network, run):
            return small
        if network.guess and has_few_columns(network) and not can_be_sorted(network):
            if trusts_guess(network, run):  # Then neither merging nor sorting would pay.
                return _search_level(network, run, 0)
            network = replace(network, guess=None)
        if is_wide(network, run) and (wide := solve_lazily(network, run, _search_matrix)):
            return wide
        if _is_middling(network) and (dense := _dense(network, _MIDDLING_PATIENCE)):
            return dense
        run.compile_ahead(ahead_of(network))
        merger = Merger(network, run)
        merged = merger.merged
        start = sorted_start(merged)
        if not (start or trusts_guess(merged, run)):
            merged = replace(merged, guess=None)
        sample = Probe() if start or merged.guess or _needs_simplex(merged) else probe(merged, run)
        patience = _dense_patience(network, merged, sample)
        if patience and (dense := _dense(network, patience)):
            return dense
    except OutOfTime:
        return _unsolved(network, run)
    return merger.split(_search_level(merged, run, 0, start, sample.low_contention))


def _is_middling(network: Network) -> bool:
    """Return whether dense searches are worth a try, because its matrix is quickly made."""
    cost, size = network.cost, math.prod(network.shape)
    if is_small(*network.shape) or size > _MIDDLING_ENTRIES:
        return False
    if cost.geometry is None:
        return cost.is_matrix
    return cost.geometry.x.shape[1] > 1 and size * cost.geometry.x.shape[1] <= _MIDDLING_TERMS


def _search_matrix(network: Network, run: Run) -> Solution:
    """Like ``search``, for the distances of long vectors, on which dense searches are short."""
    fits = math.prod(network.shape) <= _WIDE_ENTRIES and not run.late()
    return (_dense(network, _WIDE_PATIENCE) if fits else None) or search(network, run)


def _search_level(
    network: Network,
    run: Run,
    level: int,
    start: Solution | None = None,
    low_contention: bool = False,
) -> Solution:
    """Solve exactly at level zero, and at the coarser levels only well enough to give prices."""
    if level and (small := search_small(network, run)):
        return small
    auction: CpuAuction | GpuAuction | None = None
    (n, m), rough = network.shape, level > 0
    bids = not (start or low_contention) and _bidding_pays(network)
    try:
        first = start or _first_guess(network, run, level, low_contention)
        if network.volume is not None:
            network = replace(network, rows=network.rows._replace(penalty=first.volume_price))
        run.stage("Matching", 0.8 / 5**level)
        auction = _auction(network, -first.col_duals, run)
        price_size = sampled_median(np.abs(first.col_duals))
        values = auction.values(depth_sample(n))
        depth = list_depth(values, price_size)
        overshoot = scale_epsilon(auction, depth) if bids else power_of_two(FIRST_OVERSHOOT * depth)
        if overshoot is None:
            auction = None
            return _search_level(replace(network, guess=None), run, level)
        state = auction.search_state()
        auction = CpuAuction(state)
        if len(first.flow.rows):
            state.adopt(first.flow)
        run.stage("Matching" if rough else "Proving", 1 / 5**level)
        solved = start is not None and network.is_standard and not network.unit_arcs
        if has_few_columns(network) and not solved:
            return FewColumns(state).solve(depth, rough)
        if (solved or not _needs_simplex(network)) and (
            done := shortest_paths(state, depth, overshoot, rough)
        ):
            return done
        radius = _WIDE_RADIUS if len(first.flow.rows) else _FINE_RADIUS if bids else _COARSE_RADIUS
        if n >= FEW_COLUMNS * m:
            radius = min(_COARSE_RADIUS * math.sqrt(m / n), contested_margin(values, m / n) / depth)
        return TrustRegion(state).solve(radius * depth, rough)
    except OutOfTime:
        if rough:
            raise
        return (auction and auction.search_state().stopped()) or _unsolved(network, run)


def _needs_simplex(network: Network) -> bool:
    """Return whether shortest paths cannot solve ``network``, or would do so slowly."""
    (n, m), rows, cols = network.shape, network.rows, network.cols
    units = min(rows.capacity.sum(), cols.capacity.sum())
    many = units > _FEW_UNITS * min(n, m) and not network.unit_arcs
    return bool(many) or not network.is_standard or _most_pairs_tie(network)


def _most_pairs_tie(network: Network) -> bool:
    """Return whether the cost is cityblock distance in few dimensions, or distance on a line."""
    geometry = network.cost.geometry
    if geometry is None or not geometry.formula.is_distance:
        return False
    if geometry.formula.kind == CITYBLOCK:
        return has_dimension_below(network.cost, _TIED_DIMENSIONS)
    return geometry.x.shape[1] == 1


def _bidding_pays(network: Network) -> bool:
    """Return whether to hold an auction. Merged neighbours give the simplex as good prices."""
    if has_few_columns(network):
        return False
    if not _needs_simplex(network):
        return True
    if not network.is_standard or network.shape[0] >= FEW_COLUMNS * network.shape[1]:
        return False
    return not (has_dimension_below(network.cost, _MERGED_DIMENSIONS) or _most_pairs_tie(network))


def _first_guess(network: Network, run: Run, level: int, low_contention: bool) -> Solution:
    """Return the prices to start from, and a flow too where merged neighbours give one."""
    n, m = network.shape
    guess = Solution(Flow.none(), np.zeros(n), np.zeros(m), False, network.rows.penalty)
    if network.guess:
        highest = np.where(network.cols.minimum > 0, np.inf, network.cols.penalty)
        return guess._replace(col_duals=np.minimum(network.guess[1], highest))
    in_order = level > 0 or network.cost.low_dimensional
    coarse = None if low_contention else coarsen(network, not _bidding_pays(network), in_order, run)
    if coarse is None:
        return guess
    solution = _search_level(coarse.network, run, level + 1)
    if coarse.classes and network.cost.low_dimensional and n < FEW_COLUMNS * m:
        guess = guess._replace(flow=finer_flow(network, coarse.classes, solution.flow))
    prices = finer_prices(network, coarse, solution, run)
    return guess._replace(col_duals=-prices, volume_price=solution.volume_price)


def _auction(network: Network, prices: np.ndarray, run: Run) -> "CpuAuction | GpuAuction":
    """Return an auction with every row's first list. Without one, a GPU serves the scans alone."""
    cost = network.cost
    on_gpu = run.device != "cpu" and run.ranks == 1 and cost.shape[0] >= _GPU_ROWS
    if (
        on_gpu
        and isinstance(cost, VectorCost)
        and not cost.low_dimensional
        and network.is_assignment
        and network.is_standard
    ):
        scan = cost.scanner("gpu", run)
        from matchless.assignment.solvers.gpu_auction import GpuAuction

        auction = GpuAuction(network, prices, scan, run)
        auction.scan_all()
        return auction
    state = SearchState(network, prices, run)
    state.scan_all()
    return CpuAuction(state)


def _dense_patience(network: Network, merged: Network, sample: Probe) -> float:
    """Return how often dense searches may read each row of a large matrix, or zero."""
    size = math.prod(network.shape)
    if not network.cost.is_matrix or size > min(
        _DENSE_ENTRIES, _DENSE_SHRINK * math.prod(merged.shape)
    ):
        return 0
    if sample.scattered and not sample.tied and merged.shape == network.shape:
        return _SCATTERED_PATIENCE
    return min(_TIED_READS / size, _TIED_PATIENCE) if sample.tied or sample.scattered else 0


def _dense(network: Network, patience: float) -> Solution | None:
    n, m = network.shape
    if n > m or (n < m and network.balanced) or not (network.is_assignment and network.is_standard):
        return None
    matrix = network.cost.block(np.s_[:], np.s_[:])
    partners, row_duals, col_duals = np.empty(n, np.int64), np.empty(n), np.empty(m)
    limit = float(network.rows.dual_limit)
    status = solve_dense(matrix, 1.0, limit, partners, row_duals, col_duals, float(patience))
    if status not in (SOLVED, UNRESOLVED):
        return None
    rows = np.flatnonzero(partners >= 0)
    flow = Flow.of_pairs(rows, partners[rows], matrix[rows, partners[rows]])
    # Large rows leave their rounding in the prices, so small ones must not take them on trust.
    matrix -= col_duals
    return Solution(flow, np.minimum(row_duals, matrix.min(1)), col_duals)


def _unsolved(network: Network, run: Run) -> Solution:
    """Return no flow, with the duals that hold whatever the costs are, if those are at hand."""
    try:
        floor = network.cost.floor(run)
    except OutOfTime:
        floor = -np.inf
    if not network.rows.is_filled:
        floor = min(floor, network.rows.penalty)
    duals = np.full(network.shape[0], floor), np.zeros(network.shape[1])
    return Solution(Flow.none(), *duals, False, network.rows.penalty)
