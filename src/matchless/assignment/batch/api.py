"""The public call for a batch."""

from collections.abc import Iterable
from typing import cast

from matchless.assignment.batch import cpu
from matchless.assignment.batch.packing import LONGEST_GPU_SIDE, listed, matrices_of, pack
from matchless.assignment.batch.results import Matchings, naming_problem
from matchless.assignment.constraints import Options
from matchless.assignment.problem import parse
from matchless.assignment.result import Matching
from matchless.assignment.small.matching import rules_of
from matchless.assignment.solve import solve
from matchless.assignment.solvers.dense import is_small
from matchless.runtime.checks import real_array
from matchless.runtime.devices import kernel_device
from matchless.runtime.extras import require
from matchless.runtime.run import Run
from matchless.runtime.threads import thread_count
from matchless.runtime.types import Array, Device


def assign_batch(
    costs: Array | Iterable[Array],
    maximize: bool = False,
    *,
    partial: bool = False,
    max_cost: float | None = None,
    min_score: float | None = None,
    unmatched_cost: float | None = None,
    shapes: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> Matchings:
    """Solve many assignment problems, each as ``assign`` would.

    Small problems are spread over CPU threads, or solved in one launch on a GPU. Larger ones go to
    ``assign``. An error names the first problem that has one.

    Args:
        costs: An array or tensor ``(b, n, m)``, or a list of matrices of any shapes.
        maximize: Find the largest totals.
        partial: Make as many pairs as possible, and among those the cheapest.
        max_cost: Forbid dearer pairs. It implies ``partial``, unless ``unmatched_cost`` is given.
        min_score: The same under ``maximize``: forbid pairs with a lower score.
        unmatched_cost: Minimise the sum of ``cost - unmatched_cost`` over the pairs made.
        shapes: For padded input, the real rows and columns of each problem, ``(b, 2)``. What lies
            beyond them is ignored.
        device: Where to solve; by default, where the costs are.
        threads: The most CPU threads to use.

    Returns:
        A sequence of ``Matching``, which also has the pairs of the whole batch as arrays.

    Example:
        >>> results = assign_batch([[[4, 1], [2, 3]], [[7], [5], [6]]])
        >>> results[0].total
        3
        >>> results.col_of_row.tolist()
        [[1, 0, -1], [-1, 0, -1]]
    """
    options = maximize, partial, max_cost, min_score, unmatched_cost
    rules, threads = rules_of(*options), threads if threads is None else thread_count(threads)
    costs, tensors = listed(costs)
    device = kernel_device(device, *tensors)
    matrices = matrices_of(costs, device)
    packed = pack(matrices, shapes)
    if device == "cpu" or len(matrices) == 0:
        solutions = cpu.solve(packed, rules, threads)
    else:
        require("triton")
        from matchless.assignment.batch import gpu

        solutions = gpu.solve(packed, rules)
    results = Matchings(
        solutions, packed.layout, rules, home=tensors[0].device if tensors else None
    )
    # This is the one wait for a GPU, and one flag a problem is all that comes back.
    for k in (~real_array(solutions.solved, "solved")).nonzero()[0].tolist():
        n, m = packed.layout[k, 1:3].tolist()
        with naming_problem(k), Run(threads) as run:
            problem = parse(matrices[k][:n, :m], None, None, Options(*options), run)
            results._adopt(k, cast(Matching, solve(problem, None, run)))
    return results


def fits(n: int, m: int, on_gpu: bool) -> bool:
    """Return whether a batch solves an ``n`` × ``m`` problem together with the others."""
    return max(n, m) <= LONGEST_GPU_SIDE if on_gpu else is_small(n, m)
