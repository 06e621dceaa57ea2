"""Assignment on a GPU, in one process, from tensors that are already there.

A time is the best of the runs after the first, which compiles. Every answer is checked: one problem
by `verify`, a batch against SciPy. torch-linear-assignment runs beside the batches where it is
installed, and beside the one large matrix, where it takes many seconds, under `--patient`.
"""

import math
import time
from functools import partial
from importlib.util import find_spec

from benchmarks.families import Points
from benchmarks.harness import print_row
from benchmarks.peers import scipy_loop
from benchmarks.race import Case, chosen, parser, score, solve
from benchmarks.suites.batches import pairs_of

VECTORS = ["gaussian-64d", "clusters-32d", "noisy-copies"]
CASES = [
    Case("batch-300x300", 208),
    Case("batch-900x50", 64),
    Case("batch-clouds-1024", 16),
    Case("uniform-matrix", 4096),
    *(Case(name, 131_072) for name in [*VECTORS, "gaussian-768d"]),
    *(Case(name, 1_048_576) for name in VECTORS),
]


def timed(job, device):
    """Return a job's answer, its first time, its best later time and its peak GPU memory in GB."""
    import torch

    on_gpu = device != "cpu"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
    times = []
    while len(times) < 2 or (len(times) < 20 and sum(times[1:]) < 0.3):
        start = time.perf_counter()
        answer = job()
        if on_gpu:
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated(device) / 1e9 if on_gpu else math.nan
    return answer, times[0], min(times[1:]), peak


def agrees(costs, col_of_row, best):
    own = score(costs, {}, pairs_of(col_of_row.cpu().numpy()))
    return own is not None and own[0] == best[0] and math.isclose(own[1], best[1])


def run(case, settings):
    """Return the cells of one row of the table."""
    import torch

    import matchless

    device = settings.device
    problem, _ = case.make(None)
    if isinstance(problem, Points):
        x, y = (torch.from_numpy(side).to(device) for side in problem[:2])
        result, first, seconds, peak = timed(partial(solve, problem._replace(x=x, y=y)), device)
        right, with_peer = bool(matchless.verify(result, x, y, metric=problem.metric)), False
    else:
        tensor = torch.from_numpy(problem).to(device, torch.float32)
        costs = tensor.cpu().double().numpy()
        if tensor.ndim == 3:
            result, first, seconds, peak = timed(partial(matchless.assign_batch, tensor), device)
            best = score(costs, {}, scipy_loop(costs))
            right, with_peer = agrees(costs, result.col_of_row, best), True
        else:
            result, first, seconds, peak = timed(partial(solve, tensor), device)
            right, with_peer = bool(matchless.verify(result, tensor)), settings.patient
            tensor, costs, best = tensor[None], costs[None], score(costs, {}, result)
    cells = [f"{seconds:.3g} s, {peak:.2g} GB", f"{first:.3g} s", "yes" if right else "NO"]
    if settings.no_peers or not with_peer or not find_spec("torch_linear_assignment"):
        return [*cells, "not run", "none"]
    from torch_linear_assignment import batch_linear_assignment

    answer, _, theirs, _ = timed(partial(batch_linear_assignment, tensor), device)
    remark = "" if agrees(costs, answer, best) else ", not optimal"
    return [*cells, f"{theirs:.3g} s{remark}", f"{theirs / seconds:.3g}×"]


def main(arguments):
    options = parser(__doc__, limit=math.inf)
    options.add_argument("--device", default="cuda")
    settings = options.parse_args(arguments)
    columns = ["Matchless", "First call", "Verified", "torch-linear-assignment", "Speed-up"]
    print_row("Case", *columns, header=True)
    start = time.perf_counter()
    for case in chosen(CASES, settings):
        # A run cannot be stopped inside this process, so the limit is on the whole suite.
        late = time.perf_counter() - start > settings.limit
        print_row(case, *(["out of time"] if late else run(case, settings)))
