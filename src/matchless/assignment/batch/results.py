"""The answers of a batch: arrays for all of its problems, and each ``Matching`` on demand."""

import operator
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar, overload

import numpy as np

from matchless.assignment.batch.packing import Solutions
from matchless.assignment.result import InfeasibleError, Matching
from matchless.assignment.small.matching import matching_in
from matchless.assignment.small.matching_kernels import Rules, Slots
from matchless.runtime.devices import is_tensor, to_device
from matchless.runtime.errors import InputError

Result = TypeVar("Result")


class InfeasibleProblemError(InfeasibleError):
    """One problem of a batch is infeasible. ``problem`` is its index."""

    def __init__(self, rows: np.ndarray, cols: np.ndarray, side: str, problem: int) -> None:
        super().__init__(rows, cols, side)
        self.message, self.problem = f"costs[{problem}]: {self.message}", problem
        self.args = (rows, cols, side, problem)


@contextmanager
def naming_problem(k: int, name: str = "costs[{}]") -> Iterator[None]:
    """Put the index of a problem in front of its error."""
    try:
        yield
    except InfeasibleError as error:
        raise InfeasibleProblemError(error.rows, error.cols, error.side, k) from None
    except InputError as error:
        raise InputError(f"{name.format(k)}: {error}") from None


class Results(Sequence[Result]):
    """The results of a batch, each made when it is asked for.

    Args:
        layout: That of the ``Packed`` costs.
        home: The device of the costs, if they were tensors.
    """

    def __init__(self, layout: np.ndarray, home: Any) -> None:
        self._layout, self._home = layout, home
        self._adopted: dict[int, Result] = {}  # The answers to problems that the kernels left.

    @abstractmethod
    def _make(self, k: int) -> Result:
        """Return the kernel's answer to problem ``k``."""

    def _copy_home(self, array: Any) -> Any:
        if self._home is None:
            return array.cpu().numpy() if is_tensor(array) else array.copy()
        return to_device(array, self._home)

    def __len__(self) -> int:
        return len(self._layout)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        if isinstance(index, slice):
            return [self[k] for k in range(len(self))[index]]
        count = len(self._layout)
        if not -count <= operator.index(index) < count:
            raise IndexError(f"the batch has {count} problems, so none is number {index}.")
        k = operator.index(index) % count
        return self._adopted[k] if k in self._adopted else self._make(k)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(problems={len(self)})"


class Matchings(Results[Matching]):
    """One ``Matching`` for each problem, made when it is asked for.

    ``col_of_row``, ``totals`` and ``indices()`` answer for the whole batch with no work in Python
    for each problem. They are tensors on the device of the costs if those were tensors, and
    otherwise NumPy arrays.
    """

    def __init__(self, solutions: Solutions, layout: np.ndarray, rules: Rules, home: Any) -> None:
        super().__init__(layout, home)
        self._solutions, self._rules = solutions, rules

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

    @cached_property
    def col_of_row(self) -> Any:
        """The column of each row, ``(b, n)``. Unmatched rows and padding hold -1."""
        return self._copy_home(self._solutions.col_of_row)

    @cached_property
    def totals(self) -> Any:
        """The total cost of each problem's pairs, ``(b,)``, without a gradient.

        It is float64 on every device that has that type.
        """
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

    def _make(self, k: int) -> Matching:
        _, n, m, _, _, integer = self._layout[k].tolist()
        cols, paid, duals, cover, prices, _ = self._on_host
        own, other = np.s_[k, :n], np.s_[k, cols.shape[1] : cols.shape[1] + m]
        slots = Slots(cols[own], paid[own], duals[own], duals[other], cover[own], cover[other])
        return matching_in(slots, float(prices[k]), self._rules, bool(integer))
