import pickle

import numpy as np
import pytest

import matchless
from matchless import assign_batch
from tests.assignment.batch.cases import OPTIONS, check, random_batch

SMALL = np.array([[5, 2, 4], [3, 1, 6], [4, 3, 3]])


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_unequal_problems_are_solved_and_proved(options, device):
    batch = random_batch(0, 120, 20, options)
    results = assign_batch(batch, device=device, **options)
    for cost, result in zip(batch, results, strict=True):
        check(result, cost, **options)
    assert all(matchless.verify(results[k], batch[k], **options) for k in range(30))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_padding_is_ignored(options, device):
    batch = random_batch(1, 30, 9, options)
    padded = np.full((30, 9, 10), np.nan)
    for place, cost in zip(padded, batch, strict=True):
        place[: cost.shape[0], : cost.shape[1]] = cost
    before = padded.copy()
    results = assign_batch(padded, shapes=[c.shape for c in batch], device=device, **options)
    for cost, result in zip(batch, results, strict=True):
        check(result, cost, **options)
    assert np.array_equal(padded, before, equal_nan=True)


def test_the_arrays_agree_with_the_matchings_for_any_thread_count():
    costs = np.random.default_rng(0).integers(9, size=(300, 40, 30))
    results = assign_batch(costs, threads=3)
    problems, rows, cols = results.indices()
    assert np.array_equal(results.col_of_row, assign_batch(costs, threads=1).col_of_row)
    assert np.array_equal(cols, np.concatenate([result.cols for result in results]))
    assert np.array_equal(np.bincount(problems, costs[problems, rows, cols]), results.totals)
    assert [result.total for result in results[-2:]] == results.totals[-2:].tolist()


def test_writing_to_the_arrays_changes_no_matching():
    results = assign_batch([SMALL])
    results.col_of_row[:] = 0
    assert results[0].cols.tolist() == results.indices()[2].tolist() == [1, 0, 2]


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", ">f8"])
def test_any_type_and_stride(dtype, device):
    costs = np.random.default_rng(0).integers(5, size=(8, 6, 4)).astype(dtype).T[::2]
    costs.flags.writeable = False
    for cost, result in zip(costs, assign_batch(costs, device=device), strict=True):
        check(result, cost)
        assert result.costs.dtype.kind == ("f" if "f" in dtype else "i")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32"])
def test_tensors_in_give_tensors_out(dtype, device):
    torch = pytest.importorskip("torch")
    costs = (100 * torch.rand((3, 7, 5), generator=torch.manual_seed(0))).to(getattr(torch, dtype))
    costs = costs.to(device).requires_grad_(costs.is_floating_point())
    for batch in (costs, list(costs), costs.mT):
        results = assign_batch(batch)
        assert results.col_of_row.device == results.totals.device == costs.device
        assert all(index.device == costs.device for index in results.indices())
        for cost, result in zip(batch, results, strict=True):
            check(result, cost.detach().double().cpu().numpy())


def test_empty_batches_and_problems(device):
    assert list(assign_batch([], device=device)) == []
    assert assign_batch(np.empty((0, 3, 4)), device=device).col_of_row.shape == (0, 3)
    results = assign_batch(np.empty((2, 3, 0)), device=device)
    assert results.totals.tolist() == [0, 0]
    assert results[1].unmatched_rows.tolist() == [0, 1, 2]


def test_extreme_and_large_problems_sit_beside_small_ones(device):
    long = np.random.default_rng(0).random((3, 200_000))
    huge_column = np.c_[np.full(3, 1e30), SMALL[:, :2]]
    batch = [SMALL * 1e-60, SMALL + 2**60, long, SMALL * 1e60, huge_column]
    results = assign_batch(batch, device=device)
    assert results.col_of_row[[0, 1, 3]].tolist() == [[1, 0, 2]] * 3
    assert results[1].total == 3 * 2**60 + 8
    assert results.col_of_row[2].tolist() == long.argmin(1).tolist()
    assert sorted(results[4].costs)[:2] == [2, 3] or sorted(results[4].costs)[:2] == [1, 4]
    assert results.totals[2] == pytest.approx(long.min(1).sum())


@pytest.mark.parametrize("maximize", [False, True])
def test_a_common_offset_does_not_blur_a_partial_matching(maximize, device):
    options = {"partial": True, "maximize": maximize}
    batch = [cost + 1e9 for cost in random_batch(13, 25, 14, options)]
    for cost, result in zip(batch, assign_batch(batch, device=device, **options), strict=True):
        assert matchless.verify(result, cost, **options)


def test_a_huge_cost_out_of_play_does_not_blur_a_partial_matching(device):
    cost = np.r_[SMALL, [[np.inf, 1e40, np.inf]]]
    cost = np.c_[cost, np.full(4, np.inf)]
    check(assign_batch([cost], partial=True, device=device)[0], cost, partial=True)


@pytest.mark.parametrize(("value", "maximize"), [(np.nan, False), (-np.inf, False), (np.inf, True)])
def test_a_bad_entry_is_named_with_its_problem(value, maximize, device):
    costs = np.ones((4, 5, 3))
    costs[2, 4, 1] = costs[3, 0, 0] = value
    with pytest.raises(ValueError, match=r"costs\[2\].*4, 1"):
        assign_batch(costs, maximize, device=device)


def test_an_infeasible_problem_is_named_with_its_rows(device):
    crowded = np.where([[0, 1, 1], [0, 1, 1], [0, 0, 0]], np.inf, SMALL)
    with pytest.raises(matchless.InfeasibleError, match=r"costs\[1\].*rows 0, 1") as caught:
        assign_batch([SMALL, crowded], device=device)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.problem, error.rows.tolist()) == (1, [0, 1])


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        (SMALL, {}, "3 dimensions"),
        (5, {}, "list of matrices"),
        ([SMALL, [1, 2]], {}, r"costs\[1\] must have 2 dimensions"),
        ([SMALL, [["a"]]], {}, r"costs\[1\] must hold real numbers"),
        ([SMALL], {"shapes": [(4, 1)]}, r"shapes\[0\] is \(4, 1\)"),
        ([SMALL], {"shapes": [(-1, 1)]}, r"shapes\[0\]"),
        ([SMALL], {"shapes": [3]}, "rows and columns"),
        ([SMALL], {"max_cost": np.nan}, "max_cost"),
        ([SMALL], {"maximize": True, "max_cost": 1}, "maximize"),
        ([SMALL], {"partial": True, "unmatched_cost": 1}, "partial"),
        ([SMALL], {"threads": 0}, "threads"),
    ],
)
def test_bad_arguments_are_named(costs, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        assign_batch(costs, **options)
