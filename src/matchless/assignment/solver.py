"""The solver's control flow: coarse prices, an auction to improve them, and the exact finish.

It takes problems that are known to be feasible, with the side to be filled as rows.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from matchless.assignment.coarse import coarsen, finer_prices
from matchless.assignment.dense import ROUGH, SOLVED, is_small, solve_dense
from matchless.assignment.duplicates import Merger
from matchless.assignment.finish import finish, power_of_two
from matchless.assignment.line import sorted_start
from matchless.assignment.market import Market
from matchless.assignment.phases import improve_prices, list_spread
from matchless.assignment.probe import probe
from matchless.assignment.stopping import give_up
from matchless.assignment.transport import Lots, Solution, Transport
from matchless.costs.matrix import MatrixCost
from matchless.costs.products import middle
from matchless.costs.vectors import VectorCost
from matchless.runtime.run import OutOfTime, Run

if TYPE_CHECKING:
    from matchless.assignment.gpu_market import GpuMarket

_GPU_ROWS = 2048  # Fewer rows bid faster on the CPU.


def solve(problem: Transport, run: Run) -> Solution:
    """Return the optimum or, when time runs out, the best matching so far."""
    if small := solve_small(problem, run):
        return small
    cost = problem.cost
    try:
        # Equal members must have equal ceilings too.
        points = cost.points(run) if problem.even else None
        merger = None if points is None else Merger(problem, points, run)
        merged = merger.merged if merger else problem
        start = sorted_start(merged)
        sample = None if start or merged.guess else probe(merged, run)
        # No one step suits an irregular matrix, and plain searches often end at once on it.
        size, left = math.prod(cost.shape), math.prod(merged.cost.shape)
        if (
            isinstance(cost, MatrixCost)
            and size <= min(2**23, 8 * left)
            and sample
            and sample.irregular
        ):
            dense = _solve_dense(problem, min(2**27 / size, 128))
            if dense:
                return dense
    except OutOfTime:
        return give_up(problem, run)
    solution = _solve_level(merged, cost.local, 0, run, start, bool(sample and sample.peaceful))
    return merger.split(solution) if merger else solution


def solve_small(problem: Transport, run: Run) -> Solution | None:
    """Solve a small problem on its whole matrix, unless it is infeasible or badly scaled."""
    return (
        _solve_dense(problem, np.inf) if is_small(*problem.cost.shape) and not run.late() else None
    )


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


def _solve_level(
    problem: Transport,
    in_order: bool,
    depth: int,
    run: Run,
    start: Solution | None = None,
    peaceful: bool = False,
) -> Solution:
    """Solve exactly at depth zero, and only well enough to give prices below it.

    A ``start`` from sorting, or a ``peaceful`` problem, goes straight to the finish.
    """
    if depth and (small := solve_small(problem, run)):
        return small
    market: Market | GpuMarket | None = None
    try:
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
        market.open()
        spread = list_spread(market)
        slack: float | None = power_of_two(2 * spread)
        if not (start or peaceful):
            slack = improve_prices(market, spread)
        if slack is None:
            market = None
            return _solve_level(replace(problem, guess=None), in_order, depth, run)
        market = market.on_host()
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
    on_gpu = run.device != "cpu" and run.ranks == 1 and cost.shape[0] >= _GPU_ROWS
    if on_gpu and problem.unit and isinstance(cost, VectorCost) and not cost.local:
        from matchless.assignment.gpu_market import GpuMarket

        return GpuMarket(problem, prices, cost.scanner("gpu", run), run)
    return Market(problem, prices, run)
