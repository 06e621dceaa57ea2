"""The answers of a batch: arrays for all of its problems, and each ``Matching`` on demand."""

import math
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np

from matchless.assignment.result import InfeasibleError, Matching
from matchless.runtime.devices import is_tensor


class Solutions(NamedTuple):
    """What the kernels fill, a row for each problem, as arrays or as tensors on a GPU.

    Attributes:
        col_of_row: Each row's column, or -1.
        pair_costs: The cost of each row's pair, or zero.
        duals: The rows' duals, padded, and then the columns'.
        cover: Laid out like ``duals``: under ``partial``, the members of the cut.
        pair_prices: Each problem's ``Matching.pair_price``.
        solved: False where a problem is left to ``assign``, to be solved or refused.
    """

    col_of_row: Any
    pair_costs: Any
    duals: Any
    cover: Any
    pair_prices: Any
    solved: Any


class InfeasibleProblemError(InfeasibleError):
    """One problem of a batch is infeasible. ``problem`` is its index."""

    problem: int

    def __str__(self) -> str:
        return f"costs[{self.problem}]: {super().__str__()}"


class Matchings(Sequence[Matching]):
    """One ``Matching`` for each problem, made when it is asked for.

    ``col_of_row``, ``totals`` and ``indices()`` answer for the whole batch with no work in Python
    for each problem. They are tensors on the device of the costs if those were tensors, and
    otherwise NumPy arrays.
    """

    def __init__(self, solutions: Solutions, layout: np.ndarray, home: Any) -> None:
        self._solutions = solutions
        self._layout = layout
        self._home = home
        self._adopted: dict[int, Matching] = {}

    def _adopt(self, problem: int, result: Matching) -> None:
        """Take the answer to a problem that the kernels left."""
        self._adopted[problem] = result
        for array, empty, values in (
            (self._solutions.col_of_row, -1, result.cols),
            (self._solutions.pair_costs, 0.0, result.costs),
        ):
            row = np.full(array.shape[1], empty)
            row[result.rows] = values
            array[problem] = array.new_tensor(row) if is_tensor(array) else row

    def _copy_home(self, array: Any) -> Any:
        if self._home is None:
            return array.cpu().numpy() if is_tensor(array) else array.copy()
        import torch

        return torch.as_tensor(array).to(self._home, copy=True)

    @cached_property
    def col_of_row(self) -> Any:
        """The column of each row, ``(b, n)``. Unmatched rows and padding hold -1."""
        return self._copy_home(self._solutions.col_of_row)

    @cached_property
    def totals(self) -> Any:
        """The total cost of each problem's pairs, ``(b,)``, in float64 and without a gradient."""
        return self._copy_home(self._solutions.pair_costs.sum(1))

    def indices(self) -> tuple[Any, Any, Any]:
        """Return the problem, the row and the column of every pair, to index a batch with."""
        cols = self._copy_home(self._solutions.col_of_row)
        made = cols >= 0
        problems, rows = made.nonzero(as_tuple=True) if is_tensor(made) else made.nonzero()
        return problems, rows, cols[problems, rows]

    @cached_property
    def _on_host(self) -> Solutions:
        return Solutions(*(a.cpu().numpy() if is_tensor(a) else a for a in self._solutions))

    def __len__(self) -> int:
        return len(self._layout)

    @overload
    def __getitem__(self, index: int) -> Matching: ...
    @overload
    def __getitem__(self, index: slice) -> list[Matching]: ...
    def __getitem__(self, index: int | slice) -> Matching | list[Matching]:
        if isinstance(index, slice):
            return [self[k] for k in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"the batch has {len(self)} problems, so none is number {index}.")
        k = operator.index(index) % len(self)
        return self._adopted[k] if k in self._adopted else self._matching(k)

    def _matching(self, k: int) -> Matching:
        _, n, m, _, _, whole = self._layout[k].tolist()
        col_of_row, pair_costs, duals, cover, price, _ = (a[k] for a in self._on_host)
        of_cols = slice(len(col_of_row), len(col_of_row) + m)
        (rows,) = (col_of_row >= 0).nonzero()
        cols, costs = col_of_row[rows], pair_costs[rows].astype(np.int64 if whole else np.float64)
        spare = np.ones(m, bool)
        spare[cols] = False
        total = sum(costs.tolist()) if whole else math.fsum(costs.tolist())
        return Matching(
            rows=rows,
            cols=cols,
            costs=costs,
            total=total,
            unmatched_rows=(col_of_row[:n] < 0).nonzero()[0],
            unmatched_cols=spare.nonzero()[0],
            row_duals=duals[:n].copy(),
            col_duals=duals[of_cols].copy(),
            gap=abs(math.fsum([-total, len(rows) * price, *duals.tolist()])),
            optimal=True,
            pair_price=float(price),
            cover_rows=cover[:n].nonzero()[0],
            cover_cols=cover[of_cols].nonzero()[0],
        )

    def __repr__(self) -> str:
        return f"Matchings(problems={len(self)})"
