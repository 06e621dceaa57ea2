"""The solver's control flow: coarse prices, an auction to improve them, and the exact finish.

It takes problems that are known to be feasible, with the side to be filled as rows.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from matchless.assignment.auction import Terms
from matchless.assignment.coarse import coarsen, finer_prices, is_roomy
from matchless.assignment.dense import ROUGH, SOLVED, is_small, solve_dense
from matchless.assignment.duplicates import Merger
from matchless.assignment.finish import finish, power_of_two
from matchless.assignment.line import sorted_start
from matchless.assignment.market import Market
from matchless.assignment.transport import Lots, Solution, Transport, overlaps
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
    try:
        # Equal members must have equal ceilings too.
        points = (
            problem.cost.points(run)
            if problem.even and (problem.cost.local or not problem.once)
            else None
        )
        merger = None if points is None else Merger(problem, points, run)
    except OutOfTime:
        return give_up(problem, run)
    if merger is None:
        return _solve_level(problem, False, 0, run)
    return merger.split(_solve_level(merger.merged, problem.cost.local, 0, run))


def solve_small(problem: Transport, run: Run, rough: bool = False) -> Solution | None:
    """Solve a small problem on its whole matrix, unless it is infeasible or badly scaled."""
    n, m = problem.cost.shape
    if not (is_small(n, m) and n <= m and problem.unit and problem.even) or run.late():
        return None
    matrix = problem.cost.block(np.s_[:], np.s_[:])
    held, u, v = np.empty(n, np.int64), np.empty(n), np.empty(m)
    status = solve_dense(matrix, 1.0, problem.row_ceilings[0], held, u, v)
    if status != SOLVED and not (status == ROUGH and (rough or problem.cost.whole)):
        return None
    rows = np.flatnonzero(held >= 0)
    return Solution(
        Lots(rows, held[rows], np.ones(len(rows), np.int64), matrix[rows, held[rows]]), u, v
    )


def _solve_level(problem: Transport, in_order: bool, depth: int, run: Run) -> Solution:
    """Solve exactly at depth zero, and only well enough to give prices below it."""
    if depth and (small := solve_small(problem, run, rough=True)):
        return small
    market: Market | GpuMarket | None = None
    try:
        start, roomy = sorted_start(problem), problem.guess is None and is_roomy(problem, run)
        prices = np.maximum(0.0, -problem.col_ceilings)
        if start:
            prices = -start.col_duals
        elif problem.guess is not None:
            prices = np.maximum(-problem.guess[1], -problem.col_ceilings)
        elif not roomy and (coarse := coarsen(problem, in_order, run)):
            rough = _solve_level(coarse.problem, True, depth + 1, run)
            prices = finer_prices(problem, coarse, rough, run)
        run.stage("Matching", 0.8 / 5**depth)
        market = _market(problem, prices, run)
        log(market, "coarse")
        market.open()
        spread = _spread(market)
        log(market, "spread", spread)
        slack: float | None = power_of_two(2 * spread)
        if not start and not roomy:
            slack = _auction(market, spread)
        if slack is None:
            market = None
            return _solve_level(replace(problem, guess=None), in_order, depth, run)
        market = market.on_host()
        log(market, "host")
        if start:
            market.lots = start.lots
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
    """Return a typical depth of a list: the scale of every step, which no huge cost can set."""
    best, second, worst = market.values(market.rows[:: max(len(market.rows) // 512, 1)])
    best, second, worst = (values[best < np.inf] for values in (best, second, worst))
    # Under heavy ties, or with lists of one, most rows say nothing.
    depths, leads = (middle((v - best)[v - best > 2.0**-40 * np.abs(best)]) for v in (worst, second))
    return min(depths, 1024 * (leads or depths)) or middle(np.abs(best[best != 0])) / 64 or 1.0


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
