"""Solving a batch across threads, with no Python between one problem and the next."""

import numpy as np

from matchless.assignment.batch.packing import FLOAT_LIMIT, INTEGER_LIMIT, Packed, Rules
from matchless.assignment.batch.results import Solutions
from matchless.assignment.solvers.dense import SOLVED, UNRESOLVED, is_small, solve_dense
from matchless.runtime.kernel import kernel
from matchless.runtime.threads import Workers

# A thread takes this many costs at a time: enough to outweigh the hand-over, and few enough to
# share the work evenly and let Ctrl-C land.
_LEAST_SHARE, _MOST_SHARE = 2**16, 2**19
_EXCESSIVE = 2**10  # A price this many times higher than needed costs too many bits of the duals.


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

    def solve_share(problems: np.ndarray) -> None:
        last_start, n, _, row_step = packed.layout[problems[-1], :4]
        start, stop = packed.layout[problems[0], 0], last_start + n * row_step
        costs = np.require(packed.costs[start:stop], np.float64, ["A", "W"])
        _solve_each(costs, start, packed.layout, problems, rules, solutions)

    if len(small):
        with Workers(threads) as workers:
            share = min(
                max(len(packed.costs) // (4 * workers.count) + 1, _LEAST_SHARE), _MOST_SHARE
            )
            cuts = np.flatnonzero(np.diff(packed.layout[small, 0] // share)) + 1
            workers.map(solve_share, np.split(small, cuts))
    return solutions


@kernel
def _solve_each(
    costs: np.ndarray,
    offset: int,
    layout: np.ndarray,
    problems: np.ndarray,
    rules: Rules,
    solutions: Solutions,
) -> None:
    """Solve ``problems``, whose costs start at ``offset`` less than their layout says."""
    sign, height = rules.sign, solutions.col_of_row.shape[1]
    for k in problems:
        start, n, m, row_step = layout[k, 0] - offset, layout[k, 1], layout[k, 2], layout[k, 3]
        matrix = costs[start : start + n * row_step].reshape((n, row_step))
        if m < row_step or rules.max_cost < np.inf:
            matrix = _allowed(matrix, m, sign, rules.max_cost)
        cols, paid = solutions.col_of_row[k, :n], solutions.pair_costs[k, :n]
        u, v = solutions.duals[k, :n], solutions.duals[k, height : height + m]
        status, price = _solve_one(matrix, rules, cols, paid, u, v)
        largest = abs(price)
        for side, less in ((u, price if n <= m else 0.0), (v, 0.0 if n <= m else price)):
            for i in range(len(side) if n * m else 0):
                largest += abs(side[i])
                side[i] = sign * (side[i] - less)
        solutions.pair_prices[k] = sign * price
        limit = INTEGER_LIMIT if layout[k, 5] else FLOAT_LIMIT
        solutions.solved[k] = status == SOLVED and largest <= limit
        if rules.partial and solutions.solved[k]:
            cover = solutions.cover[k]
            _cut(matrix, sign, cols, cover[:n], cover[height : height + m])


@kernel
def _solve_one(
    matrix: np.ndarray,
    rules: Rules,
    cols: np.ndarray,
    paid: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
) -> tuple[int, float]:
    """Fill the last four arrays, and return the status and the price of a pair.

    The most pairs are found at a price that makes every pair worth it. In a small matrix that takes
    a fraction of the time of a cut.
    """
    sign, price, lowest = rules.sign, rules.unmatched_cost, 0.0
    if rules.partial:
        lowest, highest = _range(matrix, sign)
        price = _worth_of_a_pair(min(matrix.shape) * (highest - lowest), lowest)
    while True:
        status = solve_dense(matrix, sign, price, cols, u, v, np.inf) if matrix.size else SOLVED
        excess = 0.0
        for i in range(len(cols) if status in (SOLVED, UNRESOLVED) else 0):
            paid[i] = matrix[i, cols[i]] if cols[i] >= 0 else 0.0
            excess += sign * paid[i] - lowest if cols[i] >= 0 else 0.0
        enough = _worth_of_a_pair(excess, lowest)
        if not (rules.partial and _EXCESSIVE * (enough - lowest) < price - lowest):
            return status, price if price < np.inf else 0.0
        price = enough


@kernel
def _allowed(padded: np.ndarray, m: int, sign: float, max_cost: float) -> np.ndarray:
    """Return a copy of the first ``m`` columns, with signed costs above ``max_cost`` forbidden."""
    matrix = np.empty((len(padded), m))
    for i in range(len(padded)):
        for j in range(m):
            matrix[i, j] = sign * np.inf if sign * padded[i, j] > max_cost else padded[i, j]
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
