"""The solver's control flow: coarse prices, an auction to improve them, and the exact finish.

It takes problems that are known to be feasible, with the side to be filled as rows.
"""

import numpy as np

from matchless.assignment.auction import Terms
from matchless.assignment.coarse import coarsen, finer_prices
from matchless.assignment.dense import ROUGH, SOLVED, is_small, solve_dense
from matchless.assignment.duplicates import Merger
from matchless.assignment.finish import finish, power_of_two
from matchless.assignment.line import sorted_start
from matchless.assignment.market import Market, E
from matchless.assignment.transport import Lots, Solution, Transport, overlaps
from matchless.costs.products import middle
from matchless.runtime.run import OutOfTime, Run

import time

T0 = [0]
V = int(E("V", 0))


def log(m, *a):
    if V and len(m.rows) >= V:
        print(
            f"{(time.perf_counter() - T0[0]) * 1e3:7.1f} n={len(m.rows)} sc={m.scanned / len(m.rows):.2f}",
            *[f"{x:.3g}" if isinstance(x, float) else x for x in a],
            flush=True,
        )


def solve(problem: Transport, run: Run) -> Solution:
    """Return the optimum or, when time runs out, the best matching so far."""
    if small := solve_small(problem, run):
        return small
    try:
        # Equal members must have equal ceilings too.
        points = problem.cost.points(run) if problem.even and (problem.cost.local or not problem.once) else None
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
    market = None
    try:
        start = sorted_start(problem)
        prices = -start.col_duals if start else _first_prices(problem, in_order, depth, run)
        market = Market(problem, prices, run)
        log(market, "coarse")
        run.stage("Matching", 0.8 / 5**depth)
        market.rescan(market.rows, 0.0)
        spread, gap = _scales(market)
        log(market, "spread", spread, "gap", gap)
        slack = power_of_two(spread * E("SL", 2))
        if start:
            market.lots = start.lots
        else:
            slack = _auction(market, spread, slack)
        run.stage("Proving" if depth == 0 else "Matching", 1 / 5**depth)
        return finish(market, spread, slack, rough=depth > 0)
    except OutOfTime:
        if depth:
            raise
        return give_up(problem, run, market)


def _first_prices(problem: Transport, in_order: bool, depth: int, run: Run) -> np.ndarray:
    if problem.guess is not None:
        return np.maximum(-problem.guess[1], -problem.col_ceilings)
    if (coarse := coarsen(problem, in_order, run)) is None:
        return np.maximum(0.0, -problem.col_ceilings)
    return finer_prices(problem, coarse, _solve_level(coarse.problem, True, depth + 1, run), run)


def _scales(market: Market) -> tuple[float, float]:
    """Return a typical depth of a list, and a typical lead of its best column."""
    best, second, worst = market.values(market.rows[:: max(len(market.rows) // 512, 1)])
    listed = best < np.inf
    sizes = np.abs(best[listed])
    scales = []
    for values in (worst, second):
        # Under heavy ties, or with lists of one, most rows say nothing.
        rises = values[listed] - best[listed]
        scales.append(middle(rises[rises > 2.0**-40 * sizes]))
    spread = (
        scales[0]
        or middle(np.abs(market.prices - middle(market.prices))) / 64
        or middle(sizes[sizes > 0]) / 64
        or 1.0
    )
    return spread, scales[1] or spread


def _auction(market: Market, spread: float, slack: float) -> float:
    """Improve the prices in phases of shrinking steps, and return the slack that they took."""
    problem, n = market.problem, len(market.rows)
    places = int(min(problem.supply.sum(), problem.capacity.sum()))
    tail, crowd = places // int(E("TAIL", 300)), max(int(places * E("PEND", 0.01)), 1)
    budget = int(E("BUD", 30)) * int((market.lists.edges.counts + 8) @ np.minimum(problem.supply, market.lists.edges.counts) ** 0.5)
    step, first = power_of_two(spread / E("S0", 4)), True
    while step > spread / E("FIN", 500):
        market.restart()
        w = market.work
        for rounds in range(int(E("RM",2))):
            terms = Terms(step, max(power_of_two(spread), 4 * step), tail, budget)
            pending, stuck = market.bid(slack, terms)
            if V and E("VV", 0):
                log(market, "   ", step / spread, slack / spread, pending, stuck)
            if stuck > tail:
                market.rescan_stale(slack * E("ST", 0.5), step * E("BL", 0))
                slack = min(slack * E("SG", 2), E("SM", 1e9) * max(spread, step))
            if pending > crowd and first and E("ESC",1):
                step, slack = 4 * step, max(slack, 4 * step)
            elif pending > crowd or stuck <= tail or (pending > tail and stuck <= crowd):
                break
        if not problem.closed and E("BB",1):
            market.bid_back(max(slack, 4 * step), terms)
        log(
            market,
            "phase",
            step / spread,
            "slack",
            slack / spread,
            "rounds",
            rounds + 1,
            "bids",
            (market.work - w) / budget * E("BUD", 30),
            "left",
            pending,
            stuck,
        )
        market.rescan_stale(step * E("PS", 1e9), step / E("DIV", 4) * E("BL", 0))
        step, first = step / E("DIV", 4), False
    return power_of_two(slack)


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
