"""Solving a batch on a GPU, in one launch."""

from contextlib import nullcontext

import numpy as np
import torch

from matchless.assignment.batch.gpu_kernels import solve_problems
from matchless.assignment.batch.packing import LONGEST_GPU_SIDE, Packed, Solutions
from matchless.assignment.small.matching_kernels import Rules
from matchless.assignment.small.proof import FLOAT_LIMIT, INTEGER_LIMIT


def warps_for(lanes: int) -> int:
    """Return the warps of a program. Four lanes a thread measured best from 128 to 4,096 lanes."""
    return max(1, lanes // 128)


def solve(packed: Packed, rules: Rules) -> Solutions:
    """Solve the problems that fit in one program."""
    count, height, width = len(packed.layout), packed.height, packed.width
    device = packed.costs.device
    solutions = Solutions(
        col_of_row=torch.full((count, height), -1, device=device),
        pair_costs=torch.zeros((count, height), dtype=torch.float64, device=device),
        duals=torch.zeros((count, height + width), dtype=torch.float64, device=device),
        cover=torch.zeros((count, height + width), dtype=torch.bool, device=device),
        pair_prices=torch.empty(count, dtype=torch.float64, device=device),
        solved=torch.empty(count, dtype=torch.bool, device=device),
    )
    sides = packed.layout[:, 1:3].max(1)
    longest = int(np.max(sides, where=sides <= LONGEST_GPU_SIDE, initial=32))
    lanes = 1 << (longest - 1).bit_length()
    # Triton would round a Python float to float32.
    settings = [rules.sign, rules.max_cost, rules.unmatched_cost, rules.partial]
    with torch.cuda.device(device) if packed.costs.is_cuda else nullcontext():
        solve_problems[(count,)](
            packed.costs,
            torch.from_numpy(packed.layout).to(device),
            torch.tensor([*settings, FLOAT_LIMIT, INTEGER_LIMIT], dtype=torch.float64).to(device),
            *solutions,
            height,
            width,
            LANES=lanes,
            num_warps=warps_for(lanes),
        )
    return solutions
