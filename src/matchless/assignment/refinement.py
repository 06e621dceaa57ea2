"""Iterative refinement, for answers that float64 duals are too coarse to prove.

A huge cost makes huge duals, which swallow the small costs beside it. Taking the duals off the
costs exactly leaves small numbers wherever a pair could matter, and the simplex solves for
corrections to the duals on those. Each round gains about as many bits as float64 has. The method is
that of Gleixner, Steffy and Wolter (2016), and it also solves integers that float64 cannot hold.
"""

from dataclasses import replace

import numpy as np

from matchless.assignment.answer import SolvedBlock
from matchless.assignment.problem import Problem
from matchless.assignment.solvers.state import SearchState
from matchless.assignment.solvers.trust_region import TrustRegion
from matchless.costs.derived import ReducedCost
from matchless.runtime.rounding import ROUNDOFF, TIE, distil, sampled_median
from matchless.runtime.run import Run

MOST_ROUNDS = 48  # Float64 spans about 2,100 bits.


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
    terms = np.floor(solved.terms) if problem.exact else solved.terms
    reduced = ReducedCost(network.cost, terms[:, :n], terms[:, n:], remainder or None)
    reduced.integral = problem.exact
    price = network.rows.penalty if network.volume is None else solved.volume_price
    penalties = distil(np.r_[-terms, [np.repeat([price, network.cols.penalty], network.shape)]])[0]

    rows_side = network.rows._replace(penalty=0.0)
    state = _ReducedState(
        replace(network, cost=reduced, rows=rows_side, guess=None), np.zeros(len(cols)), run
    )
    state.flow = solved.flow._replace(costs=reduced.pairs(solved.flow.rows, solved.flow.cols))
    state.scan_all()
    # The error of the earlier duals shows in the pairs in use and in those that undercut them.
    errors = np.r_[np.abs(state.flow.costs), -state.values(state.rows)[0]]
    noise = ROUNDOFF * solved.sizes.max()
    # A dual that does not suit its member's load must be free to move all the way.
    loads = np.concatenate(solved.flow.loads(*network.shape))
    room = loads < np.r_[network.rows.capacity, network.cols.capacity]
    spare = loads > np.r_[network.rows.minimum, network.cols.minimum]
    unsuited = np.r_[penalties[room], -penalties[spare]].max(initial=0)
    state.radius = max(min(errors.max(), 2**6 * noise), unsuited) or noise
    solution = TrustRegion(state, penalties).solve(state.radius)
    flow, corrections = solution.flow, np.concatenate([solution.row_duals, solution.col_duals])
    solved.flow = flow._replace(costs=network.cost.pairs(flow.rows, flow.cols))
    solved.terms, solved.sizes = distil(np.r_[terms, [corrections]]), np.abs(corrections)
    solved.volume_price += solution.volume_price
