"""The GPU's programs: interpreted and compiled without a GPU, and run where there is one."""

import numpy as np
import pytest

from matchless import match
from matchless.assignment.network import Network, Side
from matchless.assignment.solvers.bidding import Phase
from matchless.costs.distances import SQUARED, Formula
from matchless.costs.vectors import VectorCost
from matchless.runtime.run import Run
from tests.costs.twins import check_scan, draw_cost
from tests.triton_tools import SHARED_MEMORY, compile_for, run_kernels

pytest.importorskip("triton")


def scans_hold(device):
    from matchless.costs.scans.gpu import GpuScan

    size = (20, 700) if device == "cpu" else (400, 20_000)
    halves = 0
    for seed in range(15):
        cost, prices = draw_cost(seed, *size, widths=(1, 9, 64, 150))
        with Run(device=device) as run:
            scan = GpuScan(cost.geometry, run)
            halves += scan.half
            for tie in (0.0, np.inf) if cost.forbids else (0.0,):
                found = scan.scan(np.arange(cost.shape[0]), prices, min(8, len(prices)), run, tie)
                check_scan(cost, prices, found)
                allowed = (cost.block(np.s_[:], np.s_[:]) + prices < np.inf).any(1)
                assert (found[1] < np.inf).any(1)[allowed].mean() > 0.9 or not allowed.any()
    return halves


def test_scans_list_exact_costs_and_true_bounds(device):
    assert run_kernels(device, scans_hold) >= 8


def bid_and_finish(device):
    from matchless.assignment.solvers import gpu_auction
    from matchless.assignment.solvers.shortest_paths import shortest_paths
    from matchless.costs.scans.gpu import GpuScan

    gpu_auction._BIDDERS, gpu_auction._ROUNDS = (128, 4) if device == "cpu" else (8, 32)
    n = 40 if device == "cpu" else 5000
    x, y = np.random.default_rng(0).normal(size=(2, n, 16))
    cost, ones = VectorCost(x, y, Formula(SQUARED, 1.0)), np.ones(n, np.int64)
    problem = Network(cost, Side(ones, ones), Side(ones, ones))
    with Run(device=device) as run:
        scan = GpuScan(cost.geometry, run)
        auction = gpu_auction.GpuAuction(problem, np.zeros(n), scan, run)
        auction.scan_all()
        for _ in range(1000):
            pending, stuck = auction.bid(0.25, Phase(0.5, 4.0, 0, 10**4))
            if not pending + stuck:
                break
            auction.rescan_stale(0.0)
        host = auction.search_state()
        bids = host.flow
        values = cost.block(np.s_[:], np.s_[:]) + host.prices
        regret = values[bids.rows, bids.cols] - values.min(1)[bids.rows]
        total = shortest_paths(host, 8.0, 8.0, rough=False).flow.costs.sum()
    return (
        (pending + stuck) / n,
        len(set(bids.rows)) / n,
        regret.max(),
        total,
        match(x, y).total,
    )


def test_bidding_leaves_a_near_optimal_matching_that_the_finish_completes(device):
    left, share, regret, total, expected = run_kernels(device, bid_and_finish)
    assert (left, share) == (0, 1)
    assert regret <= 0.75  # A step, and the slack.
    assert total == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("card", SHARED_MEMORY)
@pytest.mark.parametrize("d", [128, 192])
def test_the_largest_tilings_fit_each_card(d, card):
    from matchless.costs.scans.gpu import Tiling
    from matchless.costs.scans.gpu_kernels import scan_lanes

    rows, cols, lanes, depth, warps, stages = Tiling.of(d, card // 10)
    types = ["*fp16"] * 2 + ["*fp32"] * 4 + ["*fp64"] * 3 + ["*fp32"] * 2 + ["i32"] * 4
    shape = {"WIDTH": d, "NEEDS_COSTS": True, "ROOT_SIGN": 1, "CALIPERS": 3, "ANY": True}
    shape |= {"ROWS": rows, "COLS": cols, "LANES": lanes, "DEPTH": depth}
    ptx = compile_for(card, scan_lanes, types, shape, num_warps=warps, num_stages=stages)["ptx"]
    # The margins count on sums in float32.
    assert {75: "fma.rn.f32", 86: "mma.sync", 90: "wgmma"}[card] in ptx


@pytest.mark.parametrize("card", SHARED_MEMORY)
def test_the_other_programs_compile(card):
    from matchless.assignment.solvers.gpu_auction import award_columns, make_offers
    from matchless.costs.scans.gpu_kernels import sum_pairs

    singles, doubles, ints, longs = "*fp32", "*fp64", "*i32", "*i64"
    pairs = [singles, singles, longs, longs, doubles, "i32", "i32"]
    constants = {"WIDTH": 67, "KIND": SQUARED, "PAIRS": 64}
    assert (
        "fma" not in compile_for(card, sum_pairs, pairs, constants, enable_fp_fusion=False)["ptx"]
    )
    offers, lists = [longs, ints, longs, doubles], [ints, ints, doubles, doubles]
    for program, own in ((make_offers, [doubles, doubles, ints]), (award_columns, [ints, doubles])):
        assert compile_for(card, program, lists + own + offers, {"WIDTH": 64, "BIDDERS": 8})[
            "cubin"
        ]
