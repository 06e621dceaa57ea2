"""The short way from a small matrix, or two small sets of vectors, to a proved ``Matching``."""

from functools import lru_cache
from typing import Any

import numpy as np

from matchless.assignment.constraints import Options, matching_constraints
from matchless.assignment.result import Matching
from matchless.assignment.small.matching_kernels import Rules, Slots, list_members, solve_and_list
from matchless.assignment.solvers.dense import is_small
from matchless.costs.distances import Calipers, Formula, Geometry, list_costs
from matchless.costs.metrics import METRICS, metric_cost
from matchless.runtime.checks import real_array
from matchless.runtime.devices import is_tensor
from matchless.runtime.errors import InputError
from matchless.runtime.kernel import kernel
from matchless.runtime.rounding import exact_total

# Past this many terms in all pairs' costs, the time around the search no longer counts.
_MOST_TERMS = 2**22
_LONGEST_LIST = 1000  # A longer list is not converted only to find that it is too large.
_ORDINARY = 1e100  # Larger coordinates are left to ``solve``, which knows what it can square.
_UNPREPARED = "sqeuclidean", "euclidean", "cityblock", "dot"  # These take floats as they are.
_FLOAT, _INDEX = np.dtype(np.float64), np.dtype(np.int64)


def rules_of(
    maximize: bool = False,
    partial: bool = False,
    max_cost: float | None = None,
    min_score: float | None = None,
    unmatched_cost: float | None = None,
) -> Rules:
    """Check the options. Callers in a loop repeat theirs, so the last few are remembered."""
    try:
        return _rules(maximize, partial, max_cost, min_score, unmatched_cost)
    except TypeError:  # What cannot be hashed gets the parser's own error.
        return _rules.__wrapped__(maximize, partial, max_cost, min_score, unmatched_cost)


@lru_cache(typed=True)
def _rules(*given: Any) -> Rules:
    options = Options(*given)
    sign, limit = -1.0 if options.maximize else 1.0, options.limit
    asked = matching_constraints(options, (0, 0))
    price = sign * asked.price if asked.goal == "price" else np.inf
    return Rules(sign, asked.goal == "most", np.inf if limit is None else sign * limit, price)


def assign_small(cost: Any, rules: Rules) -> Matching | None:
    """Return the optimum, if ``cost`` is a small matrix of plain numbers and it can be proved."""
    matrix = cost if type(cost) is np.ndarray else _plain(cost)
    if matrix is None or matrix.ndim != 2 or not is_small(*matrix.shape):
        return None
    if (kind := matrix.dtype.kind) not in "biuf":
        return None
    return _solve(_floats(matrix), rules, kind != "f")


def match_small(x: Any, y: Any, metric: Any, rules: Rules) -> Matching | None:
    """Like ``assign_small``, for two sets of vectors under a named metric."""
    x = x if type(x) is np.ndarray else _plain(x)
    y = y if type(y) is np.ndarray else _plain(y)
    if x is None or y is None or type(metric) is not str or not 0 < x.ndim == y.ndim <= 2:
        return None
    n, m, kinds = len(x), len(y), x.dtype.kind + y.dtype.kind
    if not is_small(n, m) or x.size * m > _MOST_TERMS or kinds.strip("biuf"):
        return None
    if kinds == "ff" and metric in _UNPREPARED and x.ndim == 2 and x.shape[1] == y.shape[1] > 0:
        matrix, (kind, factor, _) = np.empty((n, m)), METRICS[metric]
        if not _fill_costs(_floats(x), _floats(y), kind, factor, matrix):
            return None
    else:
        try:
            matrix = metric_cost(x, y, metric).block(np.s_[:], np.s_[:])
        except InputError:
            return None
    return _solve(matrix, rules, False)


def matching_in(slots: Slots, price: float, rules: Rules, integer: bool) -> Matching:
    """Return the proved answer that a batch has left in ``slots``."""
    n, m = len(slots.row_duals), len(slots.col_duals)
    members, values = np.empty(2 * (n + m), _INDEX), np.empty(2 * n + m)
    pairs, cover_rows, gap = list_members(slots, rules.sign, price, members, values)
    return _build(n, m, members, values, (pairs, cover_rows, gap, price), rules, integer)


def _plain(value: Any) -> np.ndarray | None:
    """Return a short list or a small tensor as an array. All else may have names or structure."""
    listed = type(value) is list and len(value) <= _LONGEST_LIST
    if listed or (is_tensor(value) and not value.is_sparse and value.numel() <= _MOST_TERMS):
        try:
            return np.asarray(value) if listed else real_array(value, "cost")
        except (ValueError, TypeError, RuntimeError):
            pass
    return None


def _floats(array: np.ndarray) -> np.ndarray:
    """Return the one kind of array that the kernels are compiled for."""
    return array if array.dtype is _FLOAT and array.flags.carray else array.astype(_FLOAT, "C")


def _solve(matrix: np.ndarray, rules: Rules, integer: bool) -> Matching | None:
    (n, m), (sign, partial, max_cost, price) = matrix.shape, rules
    members, values = np.empty(2 * (n + m), _INDEX), np.empty(2 * n + m)
    found = solve_and_list(matrix, sign, partial, max_cost, price, integer, members, values)
    return _build(n, m, members, values, found, rules, integer) if found[2] < np.inf else None


def _build(
    n: int,
    m: int,
    members: np.ndarray,
    values: np.ndarray,
    found: tuple[int, int, float, float],
    rules: Rules,
    integer: bool,
) -> Matching:
    """Cut what ``list_members`` has laid out into a ``Matching``."""
    (pairs, cover_rows, gap, price), both = found, n + m
    costs = values[both : both + pairs]
    if integer:
        costs = costs.astype(_INDEX)
        if price.is_integer():
            values, price = values[:both].astype(_INDEX), int(price)
    none = members[:0]
    return Matching(
        members[:pairs],
        members[n : n + pairs],
        costs,
        exact_total(costs),
        members[pairs:n],
        members[n + pairs : both],
        values[:n],
        values[n:both],
        gap,
        True,
        price,
        members[both : both + cover_rows] if rules.partial else none,
        members[both + cover_rows : both + pairs] if rules.partial else none,
        row_levels=none,
        col_levels=none,
        skipped_rows=none,
        skipped_cols=none,
    )


@kernel
def _fill_costs(x: np.ndarray, y: np.ndarray, kind: int, factor: float, costs: np.ndarray) -> bool:
    """Compute every pair's cost, and return whether the coordinates are ordinary numbers."""
    ordinary, (n, m) = True, costs.shape
    for side in (x, y):
        for value in side.flat:
            ordinary &= abs(value) <= _ORDINARY
    rows, cols = np.empty(n, np.int64), np.empty((1, m), np.int32)
    for i in range(n):
        rows[i] = i
        for j in range(m):
            costs[i, j], cols[0, j] = 0.0, j
    unlimited = Calipers(costs[:0], costs[:0], np.empty(0))
    list_costs(Geometry(x, y, Formula(kind, factor, np.inf), unlimited), rows, cols, costs)
    return ordinary
