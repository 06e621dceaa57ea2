"""Full matching: sets of one treated person with controls, or of one control with treated people.

Such sets are the stars of an edge cover, so the best full matching is the cheapest edge cover
(Rosenbaum 1991). Let p and q be each person's distance to the nearest on the other side. Taking
everyone's nearest is a cover, and a pair that replaces two of those edges saves p + q less its own
distance. So one matching on these savings finds the best cover, several times faster than the flow
with minimum loads does, which is kept for limits on a set's size.
"""

from contextlib import suppress

import numpy as np

from matchless.assignment.result import InfeasibleError, Matching
from matchless.runtime.rounding import exact_total
from matchless.runtime.run import Run
from matchless.study.costs import OffsetCost
from matchless.study.design import Design
from matchless.study.distances import Pools
from matchless.study.pairing import (
    Pairing,
    Solved,
    deal,
    in_rounds,
    nearest,
    prepare,
    settle,
    state,
)


def full_matching(pools: Pools, design: Design, run: Run) -> Pairing:
    """Put everyone who has an allowed partner into a set, as far as the limits on sets let them."""
    n, m = pools.shape
    most = design.max_controls or m, 1 if design.fewest > 1 else design.max_treated or n
    cover = _cheapest_cover(pools, run)
    loads = np.bincount(cover.rows, minlength=n), np.bincount(cover.cols, minlength=m)
    if design.fewest == 1 and loads[0].max() <= most[0] and loads[1].max() <= most[1]:
        return cover

    def within_limits(rows: np.ndarray, cols: np.ndarray, *premises: Solved) -> Pairing:
        limits = {"row_capacity": most[0], "col_capacity": most[1], "unmatched_cost": 0}
        solved = settle(state(pools, row_minimum=rows, col_minimum=cols, **limits), run)
        return Pairing(*_stars(solved.result.rows, solved.result.cols), solved, premises)

    with suppress(InfeasibleError):
        return within_limits(design.fewest * (loads[0] > 0), 1 * (loads[1] > 0), *cover.premises)
    # Some must be left out. The most treated that fit, and the most controls, fit together, by the
    # theorem of Mendelsohn and Dulmage.
    if design.fewest > 1:
        problem = in_rounds(pools, design.fewest)
    else:
        problem = state(pools, col_capacity=most[1], partial=True)
    treated = prepare(problem, run)
    rows = np.bincount(treated.result.rows, minlength=n)
    minimum = rows * (design.fewest > 1)
    controls = prepare(state(pools, row_minimum=minimum, row_capacity=most[0], partial=True), run)
    return within_limits(rows, np.bincount(controls.result.cols, minlength=m), treated, controls)


def _cheapest_cover(pools: Pools, run: Run) -> Pairing:
    """Return the best full matching without limits, with duals for it as a flow."""
    sides = pools, pools.transposed()
    premises = tuple(prepare(nearest(side), run) for side in sides)
    closest, duals = [premise.result for premise in premises], list(map(np.zeros, pools.shape))
    for own, found in zip(duals, closest, strict=True):
        own[found.rows] = found.costs

    # No pair saves anything for a person whose nearest is at distance zero.
    rows, cols = map(np.flatnonzero, duals)
    part = pools.take(rows, cols)
    savings = OffsetCost(part.cost(), duals[0][rows], duals[1][cols])
    best = settle(state(part, savings, unmatched_cost=0), run).result
    duals[0][rows] += best.row_duals
    duals[1][cols] += best.col_duals

    paired, attached = (rows[best.rows], cols[best.cols]), []
    for side, found, done in zip(sides, closest, paired, strict=True):
        left = np.flatnonzero(~np.isin(found.rows, done, kind="table"))
        # Equal people of the two groups then choose each other, and share out the rest evenly.
        left = left[np.argsort(found.costs[left] > 0, kind="stable")]
        attached.append((found.rows[left], deal(found.cols[left], side.column_classes())))
    rows, cols = _stars(
        np.concatenate([paired[0], attached[0][0], attached[1][1]]),
        np.concatenate([paired[1], attached[0][1], attached[1][0]]),
    )

    n, m = pools.shape
    minimums = [np.bincount(found.rows, minlength=len(found.row_duals)) for found in closest]
    limits = {"row_minimum": minimums[0], "row_capacity": m + 1, "unmatched_cost": 0}
    problem = state(pools, col_minimum=minimums[1], col_capacity=n + 1, **limits)
    costs, alone = problem.cost.pairs(rows, cols), [found.unmatched_rows for found in closest]
    result = Matching(
        *(rows, cols, costs, exact_total(costs), alone[0], alone[1], duals[0], duals[1]),
        gap=best.gap,
        optimal=best.optimal,
        reason=best.reason,
    )
    return Pairing.of(Solved(problem, result), *premises)


def _stars(rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs, less each whose two ends both have another.

    In a cheapest cover those are at distance zero, and they would chain its sets together.

    >>> [ends.tolist() for ends in _stars(np.array([0, 1, 1, 0]), np.array([0, 0, 1, 0]))]
    [[0, 1], [0, 1]]
    """
    width = cols.max(initial=0) + 1
    keys = np.sort(rows * width + cols)
    rows, cols = np.divmod(keys[np.diff(keys, prepend=-1) > 0], width)
    row_loads, col_loads, kept = np.bincount(rows), np.bincount(cols), np.ones(len(rows), bool)
    for pair in np.flatnonzero((row_loads[rows] > 1) & (col_loads[cols] > 1)).tolist():
        if row_loads[rows[pair]] > 1 and col_loads[cols[pair]] > 1:
            row_loads[rows[pair]] -= 1
            col_loads[cols[pair]] -= 1
            kept[pair] = False
    return rows[kept], cols[kept]
