"""The auction's schedule, which is the same on the CPU and on a GPU."""

from typing import TYPE_CHECKING

import numpy as np

from matchless.assignment.auction import Terms
from matchless.assignment.finish import power_of_two
from matchless.assignment.market import Market
from matchless.costs.products import middle

if TYPE_CHECKING:
    from matchless.assignment.gpu_market import GpuMarket


def list_spread(market: "Market | GpuMarket") -> float:
    """Return a typical depth of a list, which scales every step."""
    best, second, worst = market.values(market.rows[:: max(len(market.rows) // 512, 1)])
    best, second, worst = (values[best < np.inf] for values in (best, second, worst))
    noise = 2.0**-40 * (np.abs(best) + market.size)
    # Lists that tie, or that hold one column, say nothing. A huge cost must not set the scale.
    depth, lead = (middle((v - best)[v - best > noise]) for v in (worst, second))
    return min(depth, 1024 * (lead or depth)) or market.size / 64 or 1.0


def improve_prices(market: "Market | GpuMarket", spread: float) -> float | None:
    """Improve the prices in phases of shrinking steps.

    Returns:
        How far past their bounds rows had to go, or ``None`` if a guess proved too poor to use.
    """
    problem = market.problem
    places = int(min(problem.supply.sum(), problem.capacity.sum()))
    on_cpu = isinstance(market, Market)
    crowd = places // 100 + 1
    step, slack = power_of_two(spread / 8), power_of_two(2 * spread)
    last, first = spread / (200 if on_cpu else 4000), True
    spells = 2 if problem.cost.relaxed() else 12  # Without coarse prices, the way may be long.
    while step > last:
        market.restart()
        # The last few rows would fight for long, and are left to the finish. A GPU follows them
        # further, and furthest while its steps are long enough to move whole clusters.
        tail = places // (200 if on_cpu else 2000)
        if not on_cpu and step > spread / 64:
            tail = max(min(tail, 32), tail // 8)
        for _ in range(spells if first else 2):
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
        # Where scans are dear, one rescan before the last phase serves the finish too.
        if not problem.cost.local and step > last >= step / 4:
            market.rescan_stale(0.0)
    return slack
