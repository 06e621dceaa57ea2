"""The route from a checked problem to a proved result.

    simplify → split into groups and feasible blocks → search each block → refine → report

``solve`` is the whole route. ``search`` chooses the methods for one block.
"""

import numpy as np

from matchless.assignment.answer import Answer, SolvedBlock, price_absent_members
from matchless.assignment.certificate import Audit
from matchless.assignment.greedy import Fallback
from matchless.assignment.network import Flow
from matchless.assignment.presolve.feasibility import Decomposition
from matchless.assignment.presolve.groups import split_groups
from matchless.assignment.presolve.locality import in_local_order
from matchless.assignment.problem import Problem
from matchless.assignment.refinement import MOST_ROUNDS, refine
from matchless.assignment.report import Proof, prove, report
from matchless.assignment.result import Matching, Plan
from matchless.assignment.scaling import Simplification, simplifications, starting_duals
from matchless.assignment.search import search, search_small
from matchless.runtime.errors import InputError
from matchless.runtime.run import OutOfTime, Run


def solve(problem: Problem, warm_start: Matching | Plan | None, run: Run) -> Matching | Plan:
    """Return the optimum with its certificate or, when time runs out, the best flow so far."""
    problem.constraints.require_counterparts()
    guess = starting_duals(problem, warm_start)
    fallback = Fallback(problem, run)
    with run.overtime(-fallback.reserve):
        for simpler in simplifications(problem, run):
            answer = _solve_blocks(problem, simpler, guess, run)
            if not answer.finished or _also_solves(problem, simpler, answer, run):
                break
        audit, proof = _prove_by_refining(answer, run)
    if not answer.finished:
        prices = np.nan_to_num(-answer.local_duals()[0].sum(0)[problem.cost.shape[0] :], posinf=0)
        largest = Flow.join(answer.decomposition.largest)
        flow = fallback.best(_true_costs(problem, answer.flow()), prices, largest)
        audit = Audit(problem, problem.constraints, flow, run)
        proof = prove(audit, proof.duals)
    if proof.duals is not None:
        price_absent_members(problem, proof.duals, run)
    return report(problem, audit, proof, answer.decomposition.levels, answer.finished)


def _solve_blocks(
    problem: Problem,
    simpler: Simplification,
    guess: tuple[np.ndarray, np.ndarray] | None,
    run: Run,
) -> Answer:
    decomposition = Decomposition(simpler.constraints, problem.price, run)
    answer, n, done = Answer(problem, simpler.cost, decomposition), simpler.cost.shape[0], 0
    try:
        for group in split_groups(simpler.cost, simpler.constraints, guess, run):
            if done:
                run.check()
            run.part(done / n, (done := done + len(group.rows)) / n)
            # A small group that can be filled needs no count of its pairs.
            whole = decomposition.uncut(group := in_local_order(group))
            if solution := search_small(whole.part.network, run):
                answer.blocks.append(SolvedBlock.of(whole, solution))
                continue
            for block in decomposition.split(group):
                answer.blocks.append(SolvedBlock.of(block, search(block.part.network, run)))
    except OutOfTime:
        answer.stopped = True
    return answer


def _also_solves(problem: Problem, simpler: Simplification, answer: Answer, run: Run) -> bool:
    """Return whether the optimum of a simplification is that of the problem itself."""
    if simpler.cap < np.inf and answer.flow().costs.max(initial=-np.inf) >= simpler.cap:
        return False
    if simpler.constraints.goal == problem.constraints.goal:
        return True
    return answer.least_price(answer.local_duals()[0].sum(0), run) <= problem.price


def _true_costs(problem: Problem, flow: Flow) -> Flow:
    return flow._replace(costs=problem.cost.pairs(flow.rows, flow.cols))


def _prove_by_refining(answer: Answer, run: Run) -> tuple[Audit, Proof]:
    """Judge the answer, and refine the blocks that its duals do not prove, until they all are."""
    problem, n = answer.problem, answer.cost.shape[0]
    for rounds_left in range(MOST_ROUNDS, -1, -1):
        audit = Audit(problem, problem.constraints, answer.flow(), run)
        if problem.exact and audit.flow.costs.max(initial=0) >= problem.widest:
            raise InputError(
                "these integer costs lie too far apart to be solved exactly: those in the answer "
                "may differ by up to 2**60. Forbid pairs with inf in a float matrix, or convert "
                "the costs with .astype(float) to accept rounding."
            )
        proof = prove(audit, *(answer.duals(run) or (None, None)))
        if not (answer.finished and len(proof.doubtful) and rounds_left):
            break
        doubtful = np.zeros(len(audit.loads), bool)
        doubtful[proof.doubtful] = True
        try:
            for solved in answer.blocks:
                if doubtful[solved.members(n)].any():
                    refine(problem, solved, run)
        except OutOfTime:
            solved.finished = False
    return audit, proof
