"""From constraints to problems that the solver can take: groups, orientation and the cut."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchless.assignment.cut import find_cut, listed_in_full
from matchless.assignment.problem import Constraints
from matchless.assignment.result import InfeasibleError
from matchless.assignment.solver import solve, solve_small
from matchless.assignment.stopping import give_up
from matchless.assignment.transport import Lots, Solution, Transport
from matchless.costs.base import Cost
from matchless.costs.products import middle
from matchless.runtime.run import OutOfTime, Run


class Answer(NamedTuple):
    """A solution whose duals still include the price of a pair on the members of a cover.

    Attributes:
        solution: The pairs and duals.
        cover_rows, cover_cols: Masks of the members whose duals include that price.
        price: The least price that makes these duals a certificate.
    """

    solution: Solution
    cover_rows: np.ndarray
    cover_cols: np.ndarray
    price: float = 0.0

    def transposed(self) -> "Answer":
        return Answer(self.solution.transposed(), self.cover_cols, self.cover_rows, self.price)


def solve_constrained(
    cost: Cost,
    constraints: Constraints,
    price: float,
    guess: tuple[np.ndarray, np.ndarray] | None,
    run: Run,
) -> Answer:
    """Solve each group. ``price`` is ``unmatched_cost``, in the units of ``cost``."""
    n, m = cost.shape
    goal, supply, capacity = constraints.goal, constraints.supply, constraints.capacity
    whole = Transport(cost, supply, capacity, np.zeros(n), np.zeros(m), False, guess)
    duals, covers = (np.zeros(n), np.zeros(m)), (np.zeros(n, bool), np.zeros(m, bool))
    lots, prices, finished, solved = [], [], True, 0
    for rows, cols in constraints.parts():
        part = whole if (len(rows), len(cols)) == (n, m) else whole.take(rows, cols)
        part = replace(part, once=bool(min(part.supply.max(), part.capacity.max()) > 1))
        flip = goal == "columns" or (goal != "rows" and part.supply.sum() > part.capacity.sum())
        run.part(solved / n, (solved := solved + len(rows)) / n)
        try:
            answer = _solve_part(part.transposed() if flip else part, goal, price, run)
        except InfeasibleError as error:
            needy, scarce = (error.cols, error.rows) if flip else (error.rows, error.cols)
            raise InfeasibleError(rows[needy], cols[scarce], goal) from None
        solution, covers[0][rows], covers[1][cols], least = answer.transposed() if flip else answer
        duals[0][rows], duals[1][cols] = solution.row_duals, solution.col_duals
        lots.append(solution.lots.within(rows, cols))
        prices.append(least)
        finished &= solution.finished
    if not lots and goal in ("rows", "columns") and min(supply.sum(), capacity.sum()):
        raise InfeasibleError(np.flatnonzero(supply), np.flatnonzero(capacity), goal)
    return Answer(Solution(Lots.join(lots), *duals, finished), *covers, max(prices, default=price))


def _filling_rows(problem: Transport, price: float = np.inf) -> Transport:
    """Return ``problem`` with ceilings that have its rows filled, or left empty at ``price``."""
    n, m = problem.cost.shape
    closed = price == np.inf and problem.supply.sum() == problem.capacity.sum()
    ceilings = np.full(n, float(price)), np.full(m, np.inf if closed else 0.0)
    return replace(problem, row_ceilings=ceilings[0], col_ceilings=ceilings[1])


def _solve_part(problem: Transport, goal: str, price: float, run: Run) -> Answer:
    n, m = problem.cost.shape
    if goal == "price":
        # A price that dwarfs the costs asks for the most pairs, and would drown them in the duals.
        if (problem.cost.forbids or problem.once) and price > 2**20 * _cost_size(problem, run):
            most = _solve_part(problem, "most", 0.0, run)
            if most.solution.finished and most.price <= price:
                return most._replace(price=price)
        solution = solve(_filling_rows(problem, price), run)
        return Answer(solution, np.ones(n, bool), np.zeros(m, bool), price)
    problem = _filling_rows(problem)
    alike = not np.ptp(problem.supply) and not np.ptp(problem.capacity) and problem.supply[0] <= m
    fits = problem.supply.sum() <= problem.capacity.sum() and (alike or not problem.once)
    small = None
    # A small problem that can be solved at once needs no count of its pairs.
    if (problem.cost.forbids or not fits) and not (small := solve_small(problem, run)):
        try:
            run.stage("Counting pairs", 0.05)
            problem = listed_in_full(problem, run)
            rows, cols, forced = find_cut(problem, run)
            if rows.any() and goal != "most":
                scarce = np.union1d(np.flatnonzero(cols), forced[1])
                raise InfeasibleError(np.flatnonzero(rows), scarce)
            if rows.any():
                return _solve_across(problem, rows, cols, forced, run)
        except OutOfTime:
            return Answer(give_up(problem, run, proved=False), np.zeros(n, bool), np.zeros(m, bool))
    solution = small or solve(problem, run)
    if goal != "most":
        return Answer(solution, np.zeros(n, bool), np.zeros(m, bool))
    solution = _spare_at_zero(solution)
    return Answer(solution, np.ones(n, bool), np.zeros(m, bool), solution.row_duals.max())


def _cost_size(problem: Transport, run: Run) -> float:
    """Return the typical size of the cheapest costs of a few rows, or ``inf`` if none is seen."""
    n, m = problem.cost.shape
    try:
        costs = problem.cost.scan(
            np.arange(0, n, max(n // 32, 1)), np.zeros(m), min(4, m), run
        ).costs
    except OutOfTime:
        return np.inf
    return middle(np.abs(costs[costs != 0])) or np.inf


def _spare_at_zero(solution: Solution) -> Solution:
    """Shift the duals so that no column's is positive, as it may be where all are filled."""
    shift = max(solution.col_duals.max(initial=0), 0)
    return solution._replace(
        row_duals=solution.row_duals + shift, col_duals=solution.col_duals - shift
    )


def _solve_across(
    problem: Transport,
    needy: np.ndarray,
    scarce: np.ndarray,
    forced: tuple[np.ndarray, np.ndarray],
    run: Run,
) -> Answer:
    """Make the most pairs at least cost, as two problems that each fill one side of the cut."""
    cost, (n, m) = problem.cost, problem.cost.shape
    floor = cost.floor(run)
    made = Lots(*forced, np.ones(len(forced[0]), np.int64), cost.pairs(*forced))
    loads = made.loads(n, m)
    problem = replace(
        problem, supply=problem.supply - loads[0], capacity=problem.capacity - loads[1]
    )
    u, v, lots, finished = np.zeros(n), np.zeros(m), [made], True
    used_up = problem.capacity == 0
    for flip in (True, False):
        rows = np.flatnonzero(needy == flip)
        cols = np.flatnonzero(scarce if flip else ~scarce & ~used_up)
        if len(rows) and len(cols):
            part = problem.take(rows, cols)
            solution = _spare_at_zero(
                solve(_filling_rows(part.transposed() if flip else part), run)
            )
            pairs, u[rows], v[cols], done = solution.transposed() if flip else solution
            lots.append(pairs.within(rows, cols))
            finished &= done
    top_row, top_col = u[~needy].max(initial=-np.inf), v[scarce].max(initial=-np.inf)
    v[used_up] = min(0, floor - top_row)
    # The price must outweigh each dual, keep pairs within the cover out, and keep forced pairs in.
    gains = made.costs - u[made.rows] - v[made.cols]
    price = max(top_row, top_col, top_row + top_col - floor, gains.max(initial=0))
    return Answer(Solution(Lots.join(lots), u, v, finished), ~needy, scarce, price)
