"""Solving a batch across threads, with no Python between one problem and the next."""

import inspect
import zlib
from collections.abc import Callable

import numpy as np

from matchless.assignment import dense
from matchless.assignment.batch.problems import FLOAT_LIMIT, INTEGER_LIMIT, Packed, Rules
from matchless.assignment.batch.results import Solutions
from matchless.assignment.dense import ROUGH, SOLVED, is_small, solve_dense
from matchless.runtime.kernel import kernel
from matchless.runtime.threads import Workers

# A thread takes this many costs at a time: enough to outweigh the hand-over, and few enough to
# share the work evenly and let Ctrl-C land.
_LEAST_SHARE, _MOST_SHARE = 2**16, 2**19


def solve(packed: Packed, rules: Rules, threads: int | None) -> Solutions:
    """Solve the problems that suit the dense solver."""
    count, height, width = len(packed.layout), packed.height, packed.width
    solutions = Solutions(
        col_of_row=np.full((count, height), -1),
        pair_costs=np.zeros((count, height)),
        duals=np.zeros((count, height + width)),
        cover=np.zeros((count, height + width), bool),
        pair_prices=np.zeros(count),
        solved=np.zeros(count, bool),
    )
    small = np.arange(count)
    if not is_small(height, width):
        small = np.flatnonzero([is_small(n, m) for n, m in packed.layout[:, 1:3].tolist()])
    numbers = rules.sign, rules.partial, rules.max_cost, rules.unmatched_cost

    def solve_share(problems: np.ndarray) -> None:
        last_start, n, _, row_step = packed.layout[problems[-1], :4]
        start, stop = packed.layout[problems[0], 0], last_start + n * row_step
        costs = np.require(packed.costs[start:stop], np.float64, ["A", "W"])
        _solve_each(costs, start, packed.layout, problems, *numbers, *solutions)

    if len(small):
        with Workers(threads) as workers:
            share = min(
                max(len(packed.costs) // (4 * workers.count) + 1, _LEAST_SHARE), _MOST_SHARE
            )
            cuts = np.flatnonzero(np.diff(packed.layout[small, 0] // share)) + 1
            workers.map(solve_share, np.split(small, cuts))
    return solutions


def _loop_over_problems(solver_version: int) -> Callable[..., int]:
    """Make the kernel. Its cache watches this file and its closure, but not the solver's file."""

    @kernel
    def solve_each(
        costs: np.ndarray,
        offset: int,
        layout: np.ndarray,
        problems: np.ndarray,
        sign: float,
        partial: bool,
        max_cost: float,
        unmatched_cost: float,
        col_of_row: np.ndarray,
        pair_costs: np.ndarray,
        duals: np.ndarray,
        cover: np.ndarray,
        pair_prices: np.ndarray,
        solved: np.ndarray,
    ) -> int:
        height = col_of_row.shape[1]
        for k in problems:
            start, n, m, row_step = layout[k, 0] - offset, layout[k, 1], layout[k, 2], layout[k, 3]
            matrix = costs[start : start + n * row_step].reshape((n, row_step))
            if m < row_step or max_cost < np.inf:
                matrix = _allowed(matrix, m, max_cost)
            cols, u, v = col_of_row[k, :n], duals[k, :n], duals[k, height : height + m]
            price, lowest = unmatched_cost, 0.0
            if partial:
                lowest, highest = _range(matrix, sign)
                price = _worth_of_a_pair(min(n, m) * (highest - lowest), lowest)
            while True:
                status = solve_dense(matrix, sign, price, cols, u, v, np.inf) if n * m else SOLVED
                excess = 0.0
                for i in range(n if status in (SOLVED, ROUGH) else 0):
                    pair_costs[k, i] = matrix[i, cols[i]] if cols[i] >= 0 else 0.0
                    excess += sign * pair_costs[k, i] - lowest if cols[i] >= 0 else 0.0
                # A price far above the costs in play has blurred them.
                enough = _worth_of_a_pair(excess, lowest)
                if not (partial and 2**10 * (enough - lowest) < price - lowest):
                    break
                price = enough
            price = price if partial or price < np.inf else 0.0
            largest = abs(price)
            for side, less in ((u, price if n <= m else 0.0), (v, 0.0 if n <= m else price)):
                for i in range(len(side) if n * m else 0):
                    largest += abs(side[i])
                    side[i] = sign * (side[i] - less)
            pair_prices[k] = sign * price
            limit = INTEGER_LIMIT if layout[k, 5] else FLOAT_LIMIT
            solved[k] = status == SOLVED and largest <= limit
            if partial and solved[k]:
                _cut(matrix, sign, cols, cover[k, :n], cover[k, height : height + m])
        return solver_version

    return solve_each


_solve_each = _loop_over_problems(zlib.crc32(inspect.getsource(dense).encode()))


@kernel
def _allowed(padded: np.ndarray, m: int, max_cost: float) -> np.ndarray:
    """Return a copy of the first ``m`` columns, infinite above ``max_cost``."""
    matrix = np.empty((len(padded), m))
    for i in range(len(padded)):
        for j in range(m):
            matrix[i, j] = np.inf if padded[i, j] > max_cost else padded[i, j]
    return matrix


@kernel
def _range(matrix: np.ndarray, sign: float) -> tuple[float, float]:
    """Return the least and the greatest finite cost, or zeros."""
    lowest, highest = np.inf, -np.inf
    for entry in matrix.flat:
        if abs(entry) < np.inf:
            lowest, highest = min(lowest, sign * entry), max(highest, sign * entry)
    return (lowest, highest) if lowest < np.inf else (0.0, 0.0)


@kernel
def _worth_of_a_pair(excess: float, lowest: float) -> float:
    """Return a price at which the largest matchings are the best.

    Some largest matching must cost at most ``excess`` more than as many pairs at ``lowest``. Its
    last pair then adds at most ``excess + lowest`` to the best total of one pair fewer.
    """
    return lowest + (2 * excess or abs(lowest) or 1.0)


@kernel
def _cut(
    matrix: np.ndarray, sign: float, cols: np.ndarray, by_row: np.ndarray, by_col: np.ndarray
) -> None:
    """Mark the columns that unmatched rows can reach, and the matched rows that they cannot."""
    n, m = matrix.shape
    owner, queue, count = np.zeros(m, np.int64), np.empty(n + m, np.int64), 0
    for i in range(n):
        if cols[i] >= 0:
            owner[cols[i]], by_row[i] = i, True
        else:
            queue[count] = i
            count += 1
    while count:
        count -= 1
        i = queue[count]
        for j in range(m):
            if sign * matrix[i, j] < np.inf and not by_col[j]:
                by_col[j], by_row[owner[j]], queue[count] = True, False, owner[j]
                count += 1
