"""The one builder of results: from a flow and its duals to a ``Matching`` or a ``Plan``."""

from typing import Any, NamedTuple

import numpy as np

from matchless.assignment.certificate import Audit, Duals
from matchless.assignment.problem import Problem
from matchless.assignment.result import Matching, Plan
from matchless.assignment.scaling import callers_duals
from matchless.runtime.rounding import exact_total

STOPPED = "The time limit passed before the answer was proved optimal."
UNFILLED = "The time limit passed before every load that is required was met."
UNDECIDED = "The costs are too far apart in size for float64 to decide between some pairs."
# The solver keeps within this part of each tolerance, and leaves the rest to the checker's
# rounding.
_OWN_SHARE = 3 / 4


class Proof(NamedTuple):
    """What some duals prove about a flow.

    Attributes:
        duals: Those duals, if there are any.
        corrected: Whether float64 is too coarse to hold them.
        gap: The objective less their bound, in the solver's units.
        doubtful: The members of the pairs and conditions that they do not prove.
    """

    duals: Duals | None
    corrected: bool
    gap: float
    doubtful: np.ndarray


def prove(audit: Audit, duals: Duals | None, sizes: np.ndarray | None = None) -> Proof:
    """Judge a flow by duals that no unused pair undercuts.

    Args:
        sizes: How large the duals were when they were last computed, if smaller than they are now.
    """
    if duals is None:
        return Proof(None, False, np.inf, np.arange(len(audit.loads)))
    rounded = Duals(duals.terms.sum(0, keepdims=True), duals.price)
    public = np.abs(rounded.terms[0]) + np.repeat([abs(duals.price), 0], audit.constraints.shape)
    # Equal huge entries of a matrix cancel exactly, so its small ones must decide between them.
    tolerances = audit.tolerances(public, finest=audit.problem.cost.geometry is None)
    for exactly, candidate, own in ((False, rounded, public), (True, duals, sizes)):
        judgement = audit.judge(candidate, tolerances, exactly)
        doubtful = judgement.member_errors > _OWN_SHARE * tolerances.members
        pairs = audit.unresolved(public if own is None else own, tolerances)
        pairs |= judgement.pair_errors > _OWN_SHARE * tolerances.pairs
        doubtful[audit.flow.rows[pairs]] = True
        if not doubtful.any():
            break
    return Proof(duals, exactly, judgement.gap, np.flatnonzero(doubtful))


def report(
    problem: Problem,
    audit: Audit,
    proof: Proof,
    levels: tuple[np.ndarray, np.ndarray],
    finished: bool,
) -> Matching | Plan:
    """Return the result in the caller's units."""
    constraints, (n, m) = problem.constraints, problem.cost.shape
    counted = constraints.goal != "most" or audit.suits_levels(*levels)
    gap = proof.gap if audit.feasible and counted else np.inf
    optimal = gap < np.inf and not len(proof.doubtful)
    duals = proof.duals or Duals(np.zeros((1, n + m)), 0.0)
    integers = problem.exact and not (duals.terms % 1).any()
    values, corrections, price = callers_duals(
        problem, duals, integers, proof.corrected and finished
    )
    flow = audit.flow.summed(m)
    shared: dict[str, Any] = {
        "row_duals": values[:n],
        "col_duals": values[n:],
        "gap": gap * problem.unit / abs(problem.scaling.factor),
        "optimal": bool(optimal),
        "reason": ""
        if optimal
        else UNDECIDED
        if finished
        else STOPPED
        if audit.feasible
        else UNFILLED,
        "pair_price": price,
        "skipped_rows": problem.skipped[0],
        "skipped_cols": problem.skipped[1],
        "dual_corrections": corrections,
    }
    if constraints.goal == "most" and constraints.rounds > 1:
        shared |= {"row_levels": levels[0], "col_levels": levels[1]}
    elif constraints.goal == "most":
        shared["cover_rows"] = np.flatnonzero(levels[0] == 2)
        shared["cover_cols"] = np.flatnonzero(levels[1] == 1)
    if problem.weights is not None:
        masses = problem.weights.masses(flow, constraints, problem.unit)
        flow, masses = flow.select(masses > 0), masses[masses > 0]
        costs = problem.callers_costs(flow)
        return Plan(flow.rows, flow.cols, masses, costs, exact_total(masses * costs), **shared)
    costs, unmatched = problem.callers_costs(flow), audit.loads == 0
    alone = np.flatnonzero(unmatched[:n]), np.flatnonzero(unmatched[n:])
    return Matching(flow.rows, flow.cols, costs, exact_total(costs), *alone, **shared)
