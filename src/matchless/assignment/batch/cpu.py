"""Solving a batch across threads, with no Python between one problem and the next."""

from collections.abc import Callable
from typing import Any

import numpy as np

from matchless.assignment.batch.packing import Packed, Solutions
from matchless.assignment.small.matching_kernels import Rules, Slots, solve_one
from matchless.assignment.solvers.dense import is_small
from matchless.runtime.kernel import kernel
from matchless.runtime.threads import Workers

# A thread takes this many nanoseconds of work at a time: enough to outweigh the hand-over, and few
# enough to share the work evenly and let Ctrl-C land. Below the last, starting threads costs more
# than they save. These were set on the `batches` benchmark.
_LEAST_SHARE, _MOST_SHARE, _WORTH_THREADS = 2**18, 2**22, 2**20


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

    def solve_share(costs: np.ndarray, offset: int, problems: np.ndarray) -> None:
        _solve_each(costs, offset, packed.layout, problems, rules, solutions)

    in_shares(solve_share, packed, is_small, threads)
    return solutions


def in_shares(
    solve_share: Callable[[np.ndarray, int, np.ndarray], None],
    packed: Packed,
    suits: Callable[[int, int], bool],
    threads: int | None,
    effort: int = 1,
) -> None:
    """Spread the problems whose shape ``suits`` over threads.

    Args:
        solve_share: Takes a stretch of the costs in float64, its start, and the problems in it.
        effort: How many times longer a problem takes than an assignment of its shape.
    """
    layout, chosen = packed.layout, np.arange(len(packed.layout))
    if not suits(packed.height, packed.width):
        chosen = np.flatnonzero([suits(n, m) for n, m in layout[:, 1:3].tolist()])

    def convert_and_solve(problems: np.ndarray) -> None:
        last, n, _, row_step, _, _ = layout[problems[-1]].tolist()
        start = int(layout[problems[0], 0])
        costs = packed.costs[start : last + n * row_step]
        solve_share(costs.astype(np.float64, copy=not costs.flags.carray), start, problems)

    if not len(chosen):
        return
    work = effort * _nanoseconds(layout[:, 1], layout[:, 3])
    ends = work.cumsum()
    if ends[-1] <= _WORTH_THREADS:
        convert_and_solve(chosen)
        return
    with Workers(threads) as workers:
        share = min(max(ends[-1] // (4 * workers.count) + 1, _LEAST_SHARE), _MOST_SHARE)
        cuts = np.flatnonzero(np.diff((ends - work)[chosen] // share)) + 1
        workers.map(convert_and_solve, np.split(chosen, cuts))


def _nanoseconds(n: Any, m: Any) -> Any:
    """Return about how long an assignment takes: one reading, and searches on its shorter side."""
    return n * m + 2 * np.minimum(n, m) ** 2 + 600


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
    cols, paid, duals, cover, prices, solved = solutions
    height = cols.shape[1]
    for k in problems:
        start, n, m, row_step = layout[k, 0] - offset, layout[k, 1], layout[k, 2], layout[k, 3]
        matrix = costs[start : start + n * row_step].reshape((n, row_step))
        slots = Slots(
            *(cols[k, :n], paid[k, :n], duals[k, :n], duals[k, height : height + m]),
            *(cover[k, :n], cover[k, height : height + m]),
        )
        prices[k] = solve_one(matrix, rules, layout[k, 5] > 0, slots)
        solved[k] = not np.isnan(prices[k])
