"""The answers of a batch: arrays for all of its problems, and each ``Matching`` on demand."""

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast, overload

import numpy as np

from matchless.assignment.certificate import Audit, Duals
from matchless.assignment.constraints import Options, matching_constraints
from matchless.assignment.network import Flow
from matchless.assignment.problem import Problem
from matchless.assignment.report import prove, report
from matchless.assignment.result import InfeasibleError, Matching
from matchless.costs.scaling import Scaling
from matchless.costs.sparse import SparseCost
from matchless.runtime.devices import is_tensor
from matchless.runtime.run import Run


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

    def __init__(self, rows: np.ndarray, cols: np.ndarray, side: str, problem: int) -> None:
        super().__init__(rows, cols, side)
        self.message, self.problem = f"costs[{problem}]: {self.message}", problem
        self.args = (rows, cols, side, problem)


class Matchings(Sequence[Matching]):
    """One ``Matching`` for each problem, made when it is asked for.

    ``col_of_row``, ``totals`` and ``indices()`` answer for the whole batch with no work in Python
    for each problem. They are tensors on the device of the costs if those were tensors, and
    otherwise NumPy arrays.
    """

    def __init__(
        self, solutions: Solutions, layout: np.ndarray, options: Options, home: Any
    ) -> None:
        self._options = options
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
        """Judge the kernel's pairs by its duals, as ``assign`` would."""
        _, n, m, _, _, integer = self._layout[k].tolist()
        col_of_row, pair_costs, duals, cover, price, _ = (array[k] for array in self._on_host)
        sign, members = (
            -1.0 if self._options.maximize else 1.0,
            np.r_[:n, len(col_of_row) : len(col_of_row) + m],
        )
        rows = np.flatnonzero(col_of_row >= 0)
        flow = Flow.of_pairs(rows, col_of_row[rows], sign * pair_costs[rows])
        cost = SparseCost.of_pairs(flow.rows, flow.cols, flow.costs, (n, m), bool(integer))
        constraints = matching_constraints(self._options, (n, m))
        problem = Problem(cost, constraints, Scaling(sign), bool(integer))
        terms = sign * np.array([duals[members], np.repeat([price, 0.0], [n, m])])
        audit, covered = Audit(problem, constraints, flow, Run(1)), cover[members]
        proof = prove(audit, Duals(terms, float(sign * price)))
        return cast(
            Matching, report(problem, audit, proof, (1 + covered[:n], 2 - covered[n:]), True)
        )

    def __repr__(self) -> str:
        return f"Matchings(problems={len(self)})"
