"""What is returned when time runs out."""

import numpy as np

from matchless.assignment.market import Market
from matchless.assignment.transport import Lots, Solution, Transport, overlaps
from matchless.runtime.run import OutOfTime, Run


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
    if problem.once:
        useful &= ~np.isin(rows * m + cols, lots.rows * m + lots.cols)
    lots = Lots.join([lots, extra.select(useful)])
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
