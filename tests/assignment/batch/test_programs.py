"""The Triton kernel: on a GPU where there is one, and otherwise interpreted."""

import numpy as np
import pytest

from matchless.assignment.batch import Matchings, assign_batch
from matchless.assignment.batch.packing import pack
from matchless.assignment.small.matching import rules_of
from tests.assignment.batch.cases import OPTIONS, check, random_batch
from tests.triton_tools import SHARED_MEMORY, compile_for, run_kernels

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

SMALL = np.array([[5, 2, 4], [3, 1, 6], [4, 3, 3]])


def launch(device, matrices, shapes=None, **options):
    """Return the kernel's own answer to each problem, or ``None`` where it gives the problem up."""
    from matchless.assignment.batch import gpu

    if isinstance(matrices, list):
        matrices = [torch.as_tensor(matrix).to(device) for matrix in matrices]
    packed = pack(matrices if isinstance(matrices, list) else matrices.to(device), shapes)
    rules = rules_of(**options)
    solutions = gpu.solve(packed, rules)
    results = Matchings(solutions, packed.layout, rules, home=None)
    return [result if ok else None for result, ok in zip(results, solutions.solved, strict=True)]


def check_options(device):
    count, longest = (7, 6) if device == "cpu" else (300, 70)
    for seed, options in enumerate(OPTIONS):
        batch = random_batch(seed, count, longest, options)
        twins = assign_batch(batch, **options)
        for cost, result, twin in zip(batch, launch(device, batch, **options), twins, strict=True):
            check(result, cost, **options)
            assert result.total == pytest.approx(twin.total) or "unmatched_cost" in options


def check_rough_passes(device):
    """In a rank-one matrix every search sees every taken column, so the first pass is given up."""
    for n in [42] if device == "cpu" else [42, 300, 700]:
        ramp = np.arange(1, n + 1)
        (result,) = launch(device, [np.outer(ramp, ramp)])
        assert result.cols.tolist() == list(reversed(range(n)))
        assert result.gap == 0
        assert (result.row_duals[:, None] + result.col_duals <= np.outer(ramp, ramp)).all()


def check_padding_and_half_precision(device):
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        padded = torch.rand((2, 5, 4), generator=torch.manual_seed(0)).to(dtype)
        padded[0, 2:], padded[1, :, 2:] = torch.nan, -torch.inf
        shapes = [(2, 4), (5, 2)]
        for cost, (n, m), result in zip(
            padded, shapes, launch(device, padded, shapes), strict=True
        ):
            check(result, cost[:n, :m].double().numpy())


def check_extremes(device):
    huge_row = np.r_[np.full((1, 3), 3.4e38), SMALL[:2]]
    *scaled, beside_huge = launch(device, [SMALL * 1e-60, SMALL * 1e60, SMALL + 2**49, huge_row])
    assert [result.cols.tolist() for result in scaled] == [[1, 0, 2]] * 3
    assert beside_huge.costs[1:].sum() == 5
    given_up = [
        np.where(SMALL == 6, np.nan, SMALL),
        np.where(SMALL == 6, -np.inf, SMALL),
        np.where([0, 1, 1], np.inf, SMALL),
        SMALL + 2**60,
        SMALL * 2e307,
        huge_row.T,
        np.ones((1, 5000)),
    ]
    assert launch(device, given_up) == [None] * len(given_up)


def check_all(device):
    check_options(device)
    check_rough_passes(device)
    check_padding_and_half_precision(device)
    check_extremes(device)
    return True


def test_the_kernel_agrees_with_scipy_and_the_cpu(device):
    assert run_kernels(device, check_all)


@pytest.mark.parametrize("card", SHARED_MEMORY)
def test_the_kernel_compiles(card):
    from matchless.assignment.batch.gpu import solve_problems, warps_for

    types = [
        "*bf16",
        "*i64",
        "*fp64",
        "*i64",
        "*fp64",
        "*fp64",
        "*i1",
        "*fp64",
        "*i1",
        "i32",
        "i32",
    ]
    forms = compile_for(card, solve_problems, types, {"LANES": 512}, num_warps=warps_for(512))
    assert forms["cubin"]
    # A change of layout would send a vector through shared memory at every step.
    assert "convert_layout" not in forms["ttgir"]
