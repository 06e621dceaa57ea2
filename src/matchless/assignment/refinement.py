"""Iterative refinement, for answers that float64 duals are too coarse to prove.

A huge cost makes huge duals, which swallow the small costs beside it. Taking the duals off the
costs exactly leaves small numbers wherever a pair could matter, and the simplex solves for
corrections to the duals on those. Each round gains about as many bits as float64 has. The method is
that of Gleixner, Steffy and Wolter (2016), and it also solves integers that float64 cannot hold.
"""

from dataclasses import replace

import numpy as np

from matchless.assignment.answer import SolvedBlock
from matchless.assignment.presolve.duplicates import Merger
from matchless.assignment.problem import Problem
from matchless.assignment.solvers.state import SearchState
from matchless.assignment.solvers.trust_region import TrustRegion
from matchless.costs.derived import ReducedCost
from matchless.runtime.rounding import ROUNDOFF, TIE, distil, sampled_median
from matchless.runtime.run import Run

MOST_ROUNDS = 48  # Float64 spans about 2,100 bits.
_LIKELY_ERROR = 64  # The first radius in roundings of the duals, which add up along paths.


class _ReducedState(SearchState):
    """A search that takes its rounding from the ``radius`` of the corrections.

    A pair that is made once may stay in use at a huge negative reduced cost, which rounds nothing.
    """

    radius = 0.0

    def tie(self, row_duals: np.ndarray) -> float:
        usual = super().tie(row_duals)
        if self.network.cost.integral or not self.network.unit_arcs:
            return usual
        return min(usual, TIE * (sampled_median(np.abs(row_duals)) + self.radius))

    def tolerances(self, row_duals: np.ndarray) -> np.ndarray:
        sizes = np.abs(np.nan_to_num(row_duals, posinf=0)) + self.radius
        return np.minimum(super().tolerances(row_duals), TIE * sizes + 3 * self.tie(row_duals))


def refine(problem: Problem, solved: SolvedBlock, run: Run) -> None:
    """Add one more term to the duals of a block, and change its flow where that finds a better."""
    (network, rows, cols), flipped = solved.block
    n, remainder = len(rows), problem.matrix and problem.matrix.remainder()
    if remainder:
        remainder = (remainder.transposed() if flipped else remainder).take(rows, cols)
    # Copies tie exactly, and only exact sums can show that, so they are merged where that is safe.
    merger = None if remainder else Merger(network, run)
    leaders = merger.leaders() if merger else (np.arange(n), np.arange(len(cols)))
    merged, flow = (merger.merged, merger.merge(solved.flow)) if merger else (network, solved.flow)
    terms = solved.terms[:, np.r_[leaders[0], n + leaders[1]]]
    terms, n = np.floor(terms) if problem.exact else terms, merged.shape[0]
    reduced = ReducedCost(merged.cost, terms[:, :n], terms[:, n:], remainder or None)
    reduced.integral = problem.exact
    price = network.rows.penalty if network.volume is None else solved.volume_price
    penalties = distil(np.r_[-terms, [np.repeat([price, network.cols.penalty], merged.shape)]])[0]

    merged = replace(merged, cost=reduced, rows=merged.rows._replace(penalty=0.0), guess=None)
    state = _ReducedState(merged, np.zeros(merged.shape[1]), run)
    state.flow = flow._replace(costs=reduced.pairs(flow.rows, flow.cols))
    state.scan_all()
    # The error of the earlier duals shows in the pairs in use and in those that undercut them.
    error = max(np.abs(state.flow.costs).max(initial=0), -state.values(state.rows)[0].min())
    noise = ROUNDOFF * solved.sizes.max()
    # A dual that does not suit its member's load must be free to move all the way.
    loads = np.concatenate(flow.loads(*merged.shape))
    room = loads < np.r_[merged.rows.capacity, merged.cols.capacity]
    spare = loads > np.r_[merged.rows.minimum, merged.cols.minimum]
    unsuited = np.r_[penalties[room], -penalties[spare]].max(initial=0)
    state.radius = max(min(error, _LIKELY_ERROR * noise), unsuited) or noise
    solution = TrustRegion(state, penalties).solve(state.radius)
    terms = np.r_[terms, [np.concatenate([solution.row_duals, solution.col_duals])]]
    terms = terms[:, merger.labels()] if merger else terms
    flow = (merger.split(solution) if merger else solution).flow
    solved.flow = flow._replace(costs=network.cost.pairs(flow.rows, flow.cols))
    solved.terms, solved.sizes = distil(terms), np.abs(terms[-1])
    solved.volume_price += solution.volume_price
