"""The solver's control flow: coarse prices, an auction to improve them, and the exact finish.

It takes problems that are known to be feasible, with the side to be filled as rows.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from matchless.assignment.auction import Terms
from matchless.assignment.coarse import coarsen, finer_prices
from matchless.assignment.dense import ROUGH, SOLVED, is_small, solve_dense
from matchless.assignment.duplicates import Merger
from matchless.assignment.finish import finish, power_of_two
from matchless.assignment.line import sorted_start
from matchless.assignment.market import Market
from matchless.assignment.probe import probe
from matchless.assignment.transport import Lots, Solution, Transport, overlaps
from matchless.costs.matrix import MatrixCost
from matchless.costs.products import middle
from matchless.costs.vectors import VectorCost
from matchless.runtime.run import OutOfTime, Run

import time, os
T0 = [0]
V = int(os.environ.get("V", 0))
def log(m, *a):
    if V and len(m.rows) >= V: print(f"{(time.perf_counter() - T0[0]) * 1e3:7.1f} n={len(m.rows)} sc={m.scanned / len(m.rows):.2f}", *[f"{x:.3g}" if isinstance(x,float) else x for x in a],flush=True)

if TYPE_CHECKING:
    from matchless.assignment.gpu_market import GpuMarket

_GPU_ROWS = 2048  # Fewer rows bid faster on the CPU.


def solve(problem: Transport, run: Run) -> Solution:
    """Return the optimum or, when time runs out, the best matching so far."""
    if small := solve_small(problem, run):
        return small
    cost = problem.cost
    try:
        # One step cannot suit all rows of an irregular matrix, and plain searches often end at once.
        affordable = isinstance(cost, MatrixCost) and cost.shape[0] * cost.shape[1] <= 2**23
        if affordable and probe(problem, run).irregular and (dense := _solve_dense(problem, 64)):
            return dense
        # Equal members must have equal ceilings too.
        points = cost.points(run) if problem.even and (cost.local or not problem.once) else None
        merger = None if points is None else Merger(problem, points, run)
    except OutOfTime:
        return give_up(problem, run)
    if merger is None:
        return _solve_level(problem, False, 0, run)
    return merger.split(_solve_level(merger.merged, cost.local, 0, run))


def solve_small(problem: Transport, run: Run) -> Solution | None:
    """Solve a small problem on its whole matrix, unless it is infeasible or badly scaled."""
    return _solve_dense(problem, np.inf) if is_small(*problem.cost.shape) and not run.late() else None


def _solve_dense(problem: Transport, patience: float) -> Solution | None:
    n, m = problem.cost.shape
    if not (n <= m and problem.unit and problem.even):
        return None
    matrix = problem.cost.block(np.s_[:], np.s_[:])
    held, u, v = np.empty(n, np.int64), np.empty(n), np.empty(m)
    status = solve_dense(matrix, 1.0, problem.row_ceilings[0], held, u, v, float(patience))
    # A matrix has had its huge entries cut down already. Far outliers among points have not.
    if status != SOLVED and not (status == ROUGH and isinstance(problem.cost, MatrixCost)):
        return None
    rows = np.flatnonzero(held >= 0)
    lots = Lots(rows, held[rows], np.ones(len(rows), np.int64), matrix[rows, held[rows]])
    return Solution(lots, u, v)


def _solve_level(problem: Transport, in_order: bool, depth: int, run: Run) -> Solution:
    """Solve exactly at depth zero, and only well enough to give prices below it."""
    if depth and (small := solve_small(problem, run)):
        return small
    market: Market | GpuMarket | None = None
    try:
        start = sorted_start(problem)
        peaceful = not (start or depth or problem.guess) and probe(problem, run).peaceful
        prices = np.maximum(0.0, -problem.col_ceilings)
        if start:
            prices = -start.col_duals
        elif problem.guess is not None:
            prices = np.maximum(-problem.guess[1], -problem.col_ceilings)
        elif not peaceful and (coarse := coarsen(problem, in_order, run)):
            rough = _solve_level(coarse.problem, True, depth + 1, run)
            prices = finer_prices(problem, coarse, rough, run)
        run.stage("Matching", 0.8 / 5**depth)
        market = _market(problem, prices, run)
        market.size += middle(np.abs(start.lots.costs)) if start else 0.0
        log(market, "coarse")
        market.open()
        spread = _spread(market)
        log(market, "spread", spread)
        slack: float | None = power_of_two(2 * spread)
        if not (start or peaceful):
            slack = _auction(market, spread)
        if slack is None:
            market = None
            return _solve_level(replace(problem, guess=None), in_order, depth, run)
        market = market.on_host()
        log(market, "host")
        if start:
            market.adopt(start.lots)
        run.stage("Matching" if depth else "Proving", 1 / 5**depth)
        return finish(market, spread, slack, rough=depth > 0)
    except OutOfTime:
        if depth:
            raise
        return give_up(problem, run, market.on_host() if market else None)


def _market(problem: Transport, prices: np.ndarray, run: Run) -> "Market | GpuMarket":
    """Return a market on the GPU where it can bid. Elsewhere the GPU serves the scans alone."""
    cost = problem.cost
    if run.device != "cpu" and run.ranks == 1 and problem.unit and cost.shape[0] >= _GPU_ROWS:
        if isinstance(cost, VectorCost) and not cost.local:
            from matchless.assignment.gpu_market import GpuMarket

            return GpuMarket(problem, prices, cost.scanner("gpu", run), run)
    return Market(problem, prices, run)


def _spread(market: "Market | GpuMarket") -> float:
    """Return a typical depth of a list, which scales every step."""
    best, second, worst = market.values(market.rows[:: max(len(market.rows) // 512, 1)])
    best, second, worst = (values[best < np.inf] for values in (best, second, worst))
    noise = 2.0**-40 * (np.abs(best) + market.size)
    # Lists that tie, or that hold one column, say nothing. A huge cost must not set the scale.
    depth, lead = (middle((v - best)[v - best > noise]) for v in (worst, second))
    return min(depth, 1024 * (lead or depth)) or market.size / 64 or 1.0


def _auction(market: "Market | GpuMarket", spread: float) -> float | None:
    """Improve the prices in phases of shrinking steps.

    Returns:
        How far past their bounds rows had to go, or ``None`` if a guess proved too poor to use.
    """
    problem = market.problem
    places = int(min(problem.supply.sum(), problem.capacity.sum()))
    on_cpu = isinstance(market, Market)
    # The last few rows would fight for long, and are left to the finish.
    tail, crowd = places // (200 if on_cpu else 2000), places // 100 + 1
    step, slack = power_of_two(spread / 8), power_of_two(2 * spread)
    last, first = spread / (200 if on_cpu else 4000), True
    while step > last:
        market.restart()
        for spell in range(12 if first and problem.cost.relaxed() is None else 2):
            terms = Terms(step, max(power_of_two(spread), 4 * step), tail, effort=30)
            pending, stuck = market.bid(slack, terms)
            if first and problem.guess is not None and pending + stuck > 5 * crowd:
                return None
            if stuck > tail:
                market.rescan_stale(slack / 2)
                slack *= 2
            if pending > crowd and first:  # The prices are far out, and need longer strides.
                step, slack = 4 * step, max(slack, 4 * step)
            elif pending > tail or stuck <= tail:
                break
        if not problem.closed:
            market.bid_back(max(slack, 4 * step), terms)
        step, first = step / 4, False
        if not problem.cost.local and step > last >= step / 4:
            market.rescan_stale(0.0)
        log(market, "phase", step*4 / spread, "slack", slack / spread, "spells", spell + 1, "left", pending, stuck)
    return slack


def give_up(
    problem: Transport, run: Run, market: Market | None = None, proved: bool = True
) -> Solution:
    """Return the pairs made so far, topped up in order, with the best duals that are proved."""
    cost, (n, m) = problem.cost, problem.cost.shape
    lots = market.best_lots() if market else Lots.none()
    loads = lots.loads(n, m)
    most = 1 if problem.once else None
    rows, cols, amounts = overlaps(
        (problem.supply - loads[0]).clip(max=most), (problem.capacity - loads[1]).clip(max=most)
    )
    extra = Lots(rows, cols, amounts, cost.pairs(rows, cols))
    useful = extra.costs < problem.row_ceilings[rows] + problem.col_ceilings[cols]
    lots = Lots.join(
        [
            lots,
            extra.select(
                useful
                & ~np.isin(rows * m + cols, lots.rows * m + lots.cols if problem.once else [])
            ),
        ]
    )
    try:
        floor = cost.floor(run) if proved else -np.inf
    except OutOfTime:
        floor = -np.inf
    v = np.minimum(0.0, problem.col_ceilings)
    u = np.minimum(floor, problem.row_ceilings)
    if market and (market.lists.bounds > -np.inf).all():
        v, best = -market.prices, market.values(market.rows)[0]
        u = np.minimum(np.minimum(best, market.lists.bounds), problem.row_ceilings)
    return Solution(lots, u, v, finished=False)
