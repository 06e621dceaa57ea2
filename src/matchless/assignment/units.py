"""Between the user's costs and duals and those that the solver minimises."""

import math
from typing import Any, NamedTuple

import numpy as np

from matchless.assignment.problem import Constraints
from matchless.assignment.result import Matching
from matchless.runtime.errors import InputError, InputTypeError


def total(costs: np.ndarray) -> float:
    """Return the sum of ``costs``: exact for integers, and rounded once for floats."""
    if costs.dtype.kind != "f":
        return sum(costs.tolist())
    try:
        return math.fsum(costs.tolist())
    except OverflowError:
        return math.fsum((costs / 2.0**64).tolist()) * 2.0**64


class Units(NamedTuple):
    """The solver's cost is ``factor * (cost - offset)``.

    The offset goes to the duals of the side that is filled, or else to the price of a pair.
    """

    factor: float
    offset: float
    constraints: Constraints

    @property
    def price(self) -> float:
        """``unmatched_cost`` in the solver's units, or zero."""
        if self.constraints.goal != "price":
            return 0.0
        return (self.constraints.price - self.offset) * self.factor

    def _offsets(self) -> list[float]:
        goal = self.constraints.goal
        return [
            self.offset if goal in goals else 0
            for goals in (["rows"], ["columns"], ["most", "price"])
        ]

    def outward(self, u: np.ndarray, v: np.ndarray, price: float, integer: bool) -> tuple[Any, ...]:
        """Return the duals and the price of a pair in the user's units."""
        values = []
        for value, offset in zip((u, v, np.array(price)), self._offsets(), strict=True):
            if not integer:
                with np.errstate(over="ignore"):
                    values.append(value / self.factor + offset)
                continue
            value = value.astype(np.int64) * int(self.factor)
            fits = abs(int(offset)) + int(np.abs(value).max(initial=0)) < 2**63
            values.append(np.asarray(value if fits else np.asarray(value, object)) + int(offset))
        priced = self.constraints.goal == "price"
        return (
            values[0],
            values[1],
            self.constraints.price if priced else np.asarray(values[2]).item(),
        )

    def inward(self, result: Matching) -> tuple[Any, ...]:
        """Return the duals and the price of a pair in the solver's units. Integers stay exact."""
        values = []
        given = (result.row_duals, result.col_duals, [result.pair_price])
        for value, offset in zip(map(np.asarray, given), self._offsets(), strict=True):
            if value.dtype.kind != "f" and isinstance(self.offset, int):
                moved = (value.astype(object) - offset) * int(self.factor)
                fits = np.abs(moved).max(initial=0) < 2**61 + 2**60
                values.append(moved.astype(np.int64 if fits else float))
            else:
                values.append((value.astype(float) - offset) * self.factor)
        return values[0], values[1], values[2][0] if self.constraints.goal == "most" else self.price

    def guess(self, earlier: Matching | None) -> tuple[np.ndarray, np.ndarray] | None:
        """Return duals for the solver to start from."""
        if earlier is None:
            return None
        if not isinstance(earlier, Matching):
            raise InputTypeError(
                f"warm_start must be an earlier Matching, but is a {type(earlier).__name__}."
            )
        shape = len(self.constraints.supply), len(self.constraints.capacity)
        if (len(earlier.row_duals), len(earlier.col_duals)) != shape:
            raise InputError(
                f"warm_start is from a problem of {len(earlier.row_duals)} x "
                f"{len(earlier.col_duals)}, but this one is {shape[0]} x {shape[1]}."
            )
        u, v, price = (np.array(value, float) for value in self.inward(earlier))
        u[earlier.cover_rows] += price
        v[earlier.cover_cols] += price
        return (u, v) if np.isfinite(u).all() and np.isfinite(v).all() else None
