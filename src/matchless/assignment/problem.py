"""A user's constraints, checked once for both the solver and the checker."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from matchless.assignment.transport import Lots
from matchless.runtime.checks import finite_array, real_number
from matchless.runtime.errors import InputError, InputTypeError

MOST_MEMBERS = 2**29  # On one side, so that rows, columns and pairs together fit 32-bit links.


def check_limit(max_cost: Any) -> float:
    """Return ``max_cost`` as a number that is infinite where there is no limit."""
    if max_cost is None or (isinstance(max_cost, float) and max_cost == np.inf):
        return np.inf
    limit = real_number(max_cost, "max_cost")
    return int(max_cost) if isinstance(max_cost, int | np.integer) else limit


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a problem past the stated limit."""
    if max(shape, default=0) > MOST_MEMBERS:
        raise InputError(
            f"a side may have at most {MOST_MEMBERS:,} members, but the shape is {shape}."
        )


@dataclass(frozen=True, eq=False)
class Constraints:
    """Which matchings are allowed, and which is best.

    Attributes:
        goal: Fill all ``"rows"`` or all ``"columns"``; make the ``"most"`` pairs; or make the pairs
            that are worth a ``"price"``.
        price: That price.
        supply, capacity: The most partners of each row and column, cut to one more than there are.
        balanced: Whether filling one side fills the other.
        labels: Group numbers of rows and of columns, if there are groups.
    """

    goal: Literal["rows", "columns", "most", "price"]
    price: float
    supply: np.ndarray
    capacity: np.ndarray
    balanced: bool
    labels: tuple[np.ndarray, np.ndarray] | None

    @classmethod
    def check(
        cls,
        shape: tuple[int, int],
        maximize: bool,
        partial: bool,
        max_cost: Any,
        unmatched_cost: Any,
        row_capacity: Any,
        col_capacity: Any,
        groups: Any,
        calipers: Any = None,
    ) -> "Constraints":
        """Check the options of ``match`` or ``assign`` for a problem of this ``shape``."""
        check_size(shape)
        if maximize and (max_cost is not None or unmatched_cost is not None):
            raise InputError(
                "maximize cannot be combined with max_cost or unmatched_cost; "
                "negate the scores and minimise."
            )
        if partial and unmatched_cost is not None:
            raise InputError(
                "partial asks for as many pairs as possible, and unmatched_cost only for those "
                "worth their cost; choose one."
            )
        n, m = shape
        supply, capacity = (
            _places(row_capacity, "row_capacity", n),
            _places(col_capacity, "col_capacity", m),
        )
        excess = supply.sum(dtype=float) - capacity.sum(dtype=float)
        supply, capacity = np.minimum(supply, m + 1), np.minimum(capacity, n + 1)
        goal: Literal["rows", "columns", "most", "price"] = "columns" if excess > 0 else "rows"
        price: float = 0
        if unmatched_cost is not None:
            goal, price = "price", real_number(unmatched_cost, "unmatched_cost")
            price = int(unmatched_cost) if isinstance(unmatched_cost, int | np.integer) else price
        elif partial or any(option is not None for option in (max_cost, groups, calipers)):
            goal = "most"
        labels = None if groups is None else _labels(groups, shape)
        return cls(goal, price, supply, capacity, goal == "rows" and not excess, labels)

    @property
    def once(self) -> bool:
        """Whether the rule that a pair is used once says more than the capacities do."""
        return bool(min(self.supply.max(initial=0), self.capacity.max(initial=0)) > 1)

    def parts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows and columns of each group in which a pair can be made."""
        rows, cols = np.flatnonzero(self.supply), np.flatnonzero(self.capacity)
        if self.labels is None:
            if len(rows) and len(cols):
                yield rows, cols
            return
        count = max(labels.max(initial=0) for labels in self.labels) + 1
        (rows, row_ends), (cols, col_ends) = (
            (
                members[np.argsort(labels[members], kind="stable")],
                np.r_[0, np.cumsum(np.bincount(labels[members], minlength=count))],
            )
            for members, labels in zip((rows, cols), self.labels, strict=True)
        )
        for group in np.flatnonzero(np.diff(row_ends) * np.diff(col_ends)):
            yield (
                rows[row_ends[group] : row_ends[group + 1]],
                cols[col_ends[group] : col_ends[group + 1]],
            )

    def ceilings(self, price: float) -> tuple[float, float]:
        """Return what an empty place costs on each side, with a pair's ``price`` on the rows."""
        if self.goal == "rows":
            return np.inf, np.inf if self.balanced else 0
        return (0, np.inf) if self.goal == "columns" else (price, 0)

    def gap(
        self, lots: Lots, duals: tuple[np.ndarray, np.ndarray], ceilings: tuple[Any, Any]
    ) -> float:
        """Return the objective of ``lots`` less the bound of ``duals``, which must be feasible.

        Every term is non-negative, so nothing cancels, however large the totals are.
        """
        gap = np.maximum(lots.costs - duals[0][lots.rows] - duals[1][lots.cols], 0).sum()
        loads = lots.loads(len(self.supply), len(self.capacity))
        for places, load, dual, ceiling in zip(
            (self.supply, self.capacity), loads, duals, ceilings, strict=True
        ):
            short = np.flatnonzero(places > load)
            gap += ((places - load)[short] * np.maximum((ceiling - dual)[short], 0)).sum()
        return float(gap)

    def tolerance(
        self, lots: Lots, duals: tuple[np.ndarray, np.ndarray], price: float, most: float = np.inf
    ) -> float:
        """Return the gap that rounding can explain. A dual counts for at most ``most``."""
        sizes = np.abs(lots.costs)
        for dual, ends in zip(duals, lots[:2], strict=True):
            sizes = sizes + np.minimum(np.abs(dual[ends]), most)
        priced = len(lots.rows) + len(self.supply) + len(self.capacity)
        price = abs(price) if self.goal == "price" else min(abs(price), most)
        return float((2.0**-44 * sizes).sum() + 2.0**-44 * price * priced)


def _places(capacity: Any, name: str, size: int) -> np.ndarray:
    if capacity is None:
        return np.ones(size, np.int64)
    places = finite_array(capacity, name)
    if places.shape not in ((), (size,)):
        raise InputError(
            f"{name} must be one number or {size} numbers, but its shape is {places.shape}."
        )
    if len(bad := np.flatnonzero((places < 0) | (places != np.floor(places)))):
        place = f"{name}[{bad[0]}]" if places.ndim else name
        raise InputError(
            f"{place} is {places.flat[bad[0]]}; a capacity is a whole number from 0 up."
        )
    return np.broadcast_to(np.minimum(places, 2.0**53, dtype=float).astype(np.int64), size).copy()


def _missing(label: Any) -> bool:
    """Return whether ``label`` is ``None``, or does not equal itself, like NaN and pandas's NA."""
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _labels(groups: Any, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(groups, tuple | list | np.ndarray) or len(groups) != 2:
        raise InputTypeError(
            "groups must be two sequences: a label for each row, and for each column."
        )
    numbers: dict[Any, int] = {}
    sides = []
    for side, (labels, size) in enumerate(zip(groups, shape, strict=True)):
        labels = np.asarray(labels.tolist() if hasattr(labels, "cpu") else labels, dtype=object)
        if labels.ndim not in (1, 2) or len(labels) != size:
            raise InputError(
                f"groups[{side}] must have {size} labels, but its shape is {labels.shape}."
            )
        keys = labels.tolist() if labels.ndim == 1 else list(map(tuple, labels.tolist()))
        known = len(numbers)
        sides.append(np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64))
        for key, number in list(numbers.items())[known:]:
            if any(map(_missing, key if isinstance(key, tuple) else (key,))):
                at = np.argmax(sides[side] == number)
                raise InputError(f"groups[{side}][{at}] is missing; give it a label.")
    return sides[0], sides[1]
