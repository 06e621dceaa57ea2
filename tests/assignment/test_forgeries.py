"""Nothing that exact arithmetic can improve is called optimal, by the solver or by ``verify``."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from matchless import InfeasibleError, assign, transport, verify
from tests.assignment.exact import can_improve
from tests.assignment.seeds import seeds

ROUNDING = 2.0**-22  # A little more than the most that a certificate may leave open on a pair.
PLANS = ["balanced", "most", "mass"]
GOALS = ["plain", "partial", "price", "free", "capacities", "minimums", "ratio", "groups", *PLANS]


def draw_matrix(random, n, m):
    """Return costs below 10 with huge ones among them, and the size of the small ones."""
    integer = random.random() < 0.3
    matrix = random.integers(-3, 10, (n, m)) if integer else random.uniform(-3, 10, (n, m))
    if not integer and random.random() < 0.3:
        matrix = matrix.round().clip(0)
    codes = [10**9, 2**53, 2**57] if integer else [1e9, 1e13, 1e17, 1e30, 1e200]
    for _ in range(random.integers(4)):
        code = codes[random.integers(len(codes))] * random.choice([1, 1, -1])
        i, j = random.integers(n), random.integers(m)
        places = [np.s_[i], np.s_[:, j], (i, j), np.s_[i:, j:], random.random((n, m)) < 0.5]
        place = places[random.integers(len(places))]
        matrix[place] = code + matrix[place] * random.integers(2)
    if integer:
        return matrix, 0
    matrix[random.random((n, m)) < random.choice([0, 0.2, 0.5])] = np.inf
    size = random.choice([1, 1, 2.0**-300, 2.0**100])
    return matrix * size, size


def draw_options(random, goal, n, m, size):
    def counts(low, high):
        return random.integers(low, high, n), random.integers(low, high, m)

    if goal in PLANS:
        a, b = counts(1, 5)
        if goal == "balanced":
            (a if a.sum() < b.sum() else b)[0] += abs(a.sum() - b.sum())
        extra = {"most": {"partial": True}, "mass": {"mass": min(a.sum(), b.sum()) // 2}}
        return {"a": a, "b": b} | extra.get(goal, {})
    options = {"partial": True} if goal == "partial" else {}
    if goal in ("price", "free") or (goal in ("minimums", "groups") and random.random() < 0.4):
        price = 0 if goal == "free" else [2, 5, 2.5, 10**12][random.integers(4)]
        options["unmatched_cost"] = price * (size or 1)
    if goal in ("capacities", "minimums", "ratio") or random.random() < 0.25:
        rows, cols = counts(int(random.random() < 0.7), 4)
        options |= {"ratio" if goal == "ratio" else "row_capacity": rows, "col_capacity": cols}
        if goal == "minimums" or random.random() < 0.2:
            least = counts(-2, 2)
            options |= {
                "row_minimum": least[0].clip(0, rows),
                "col_minimum": least[1].clip(0, cols),
            }
    if goal == "groups":
        options["groups"] = counts(0, 2)
    return options


def draw(goal, seed):
    """Return a solver, a matrix, the options, and what the judge lets pass."""
    random = np.random.default_rng([seed, GOALS.index(goal)])
    n, m = random.integers(2, 8, 2)
    matrix, size = draw_matrix(random, n, m)
    options = draw_options(random, goal, n, m, size)
    price = options.get("unmatched_cost")
    # Integers are solved as floats where the price is a fraction, or is very far above the least.
    exact = not size and (price is None or (price % 1 == 0 and matrix.min() > -(2**50)))
    if random.random() < 0.3:
        matrix, options["maximize"] = -matrix, True
        if "unmatched_cost" in options:
            options["unmatched_cost"] *= -1
    solve = transport if goal in PLANS else assign
    return solve, matrix, options, (0, 0) if exact else (ROUNDING, 10 * (size or 1))


@pytest.mark.parametrize("goal", GOALS)
def test_the_solver_proves_the_exact_optimum(goal, engine):
    decided = []
    for seed in [*seeds(12), 269]:  # The last leaves a member without capacity beside a large dual.
        solve, matrix, options, leeway = draw(goal, seed)
        with suppress(InfeasibleError):
            result = solve(cost=matrix, **options)
            check = verify(result, matrix, **options)
            assert check.valid, seed
            if result.optimal:
                assert not can_improve(matrix, result, options, *leeway), seed
                assert check.optimal, seed
            else:
                assert "float64" in result.reason, seed
            decided.append(result.optimal)
    assert np.mean(decided) > 0.85


def rival(random, solve, matrix, options):
    """Return the answer to a problem whose small costs are others, or which forbids more."""
    small = np.abs(matrix) <= 1e3 * np.abs(matrix[matrix != 0]).min(initial=2**60)
    other = matrix.astype(float)
    if random.random() < 0.6:
        other[small] = random.permutation(other[small])
    else:
        hidden = small & (random.random(matrix.shape) < random.choice([0.3, 1]))
        other[hidden] = -np.inf if options.get("maximize") else np.inf
    return solve(cost=other, **options)


def forge(random, result):
    """Return ``result`` with some of its evidence changed."""
    n, m = len(result.row_duals), len(result.col_duals)
    duals, changes = np.r_[result.row_duals, result.col_duals].astype(float), {}
    huge = random.choice([1e9, 2.0**55, 1e20, 1e40, 1e250, 1.7e308]) * random.choice([1, -1])
    rows = np.arange(n + m) < n
    some = random.random(n + m) < random.choice([0.3, 1])
    shift = huge * [rows, ~rows, np.where(rows, 1, -1), rows & some, some][random.integers(5)]
    kind = random.integers(6)
    if kind < 2:
        with np.errstate(over="ignore"):
            duals = duals * kind + shift
    elif kind < 4:
        changes["dual_corrections"] = np.array([shift, -shift * (kind - 2) * some])
    if random.random() < 0.3:
        changes["pair_price"] = random.choice([0, huge])
    if random.random() < 0.3:
        changes["cover_rows"], changes["cover_cols"] = map(np.flatnonzero, (some[:n], ~some[n:]))
        levels = random.choice([1, 2, 3, 4, 2.5, np.nan][: random.choice([4, 6])], n + m)
        changes["row_levels"], changes["col_levels"] = levels[:n], levels[n:]
    return replace(result, row_duals=duals[:n], col_duals=duals[n:], **changes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("goal", GOALS)
def test_no_evidence_proves_a_worse_answer(goal):
    tried = 0
    for seed in seeds(14):
        random, (solve, matrix, options, leeway) = np.random.default_rng(seed), draw(goal, seed)
        with suppress(InfeasibleError):
            best, worse = solve(cost=matrix, **options), rival(random, solve, matrix, options)
            if can_improve(matrix, worse, options, *leeway):
                pairs = worse.rows, worse.cols, *([worse.masses] if goal in PLANS else [])
                forged = [forge(random, lender) for lender in (best, worse) * 4]
                for k, evidence in enumerate([best, worse, *forged]):
                    assert not verify(evidence, matrix, pairs=pairs, **options), (seed, k)
                tried += 1
    assert tried


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("height", [1e20, 1e300])
def test_huge_row_duals_swallow_no_error(dtype, height):
    cost = np.array([[1, 5], [5, 1]], dtype)
    forged = replace(assign(cost), row_duals=np.full(2, height), col_duals=np.zeros(2))
    check = verify(forged, cost, pairs=([0, 1], [1, 0]))
    assert not check
    assert check.gap >= 8
    assert not verify(forged, -cost, pairs=(), unmatched_cost=0)


@pytest.mark.parametrize("huge", [1e30, 2**57])
@pytest.mark.parametrize("price", [0, 0.5])
def test_one_huge_score_hides_no_pair_that_is_worth_making(price, huge):
    scores = np.array([[huge, -1, -1], [-1, 2, 7], [-1, 9, 3]])
    options = {"maximize": True, "unmatched_cost": price}
    result = assign(scores, **options)
    assert result.cols.tolist() == [0, 2, 1]
    assert verify(result, scores, **options)
    assert not verify(result, scores, pairs=([0], [0]), **options)


def test_levels_that_are_not_numbers_prove_no_count():
    cost = np.array([[0, 1], [5, np.inf], [np.inf, np.inf]])
    options = {"ratio": np.array([1, 1, 2])}
    forged = replace(
        assign(cost, **options),
        row_duals=np.zeros(3),
        col_duals=np.zeros(2),
        pair_price=0.0,
        row_levels=np.array([3.0, 1, 1]),
        col_levels=np.array([np.nan, 3]),
    )
    assert "the most" in verify(forged, cost, pairs=([0], [0]), **options).problems[0]
