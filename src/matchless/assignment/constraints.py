"""Which matchings are allowed and which is best: the options that say so, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from matchless.assignment.network import Side
from matchless.assignment.result import InfeasibleError
from matchless.frames import Missing, Names
from matchless.frames.options import Calipers, Groups, PerMember
from matchless.runtime.checks import finite_array, real_number, whole_number
from matchless.runtime.errors import InputError, Members, Option
from matchless.runtime.types import Array

MOST_MEMBERS = 2**29  # On one side, so that rows, columns and pairs together fit 32-bit links.
Goal = Literal["rows", "columns", "most", "price", "volume"]

_CONFLICTS = [
    ("maximize", "max_cost", "{a} cannot be combined with {b}; use {c} to forbid low scores."),
    (
        "partial",
        "unmatched_cost",
        "{a} asks for as many pairs as possible, and {b} only for those worth their cost; "
        "choose one.",
    ),
    (
        "ratio",
        "unmatched_cost",
        "{a} asks for as many partners as possible, round by round, and {b} only for those worth "
        "their cost; choose one.",
    ),
    ("ratio", "row_capacity", "{a} and {b} both give the most partners of a row; choose one."),
]


@dataclass(frozen=True, eq=False)
class Options:
    """The keywords that define a problem, as the caller gave them. ``match`` explains each."""

    maximize: bool = False
    partial: bool = False
    max_cost: float | None = None
    min_score: float | None = None
    unmatched_cost: float | None = None
    row_capacity: PerMember | None = None
    col_capacity: PerMember | None = None
    row_minimum: PerMember | None = None
    col_minimum: PerMember | None = None
    ratio: PerMember | None = None
    groups: Groups | None = None
    calipers: Calipers | None = None
    covariance: Array | None = None
    a: PerMember | None = None
    b: PerMember | None = None
    mass: float | None = None
    normalize: bool = False
    columns: Names | None = None
    exclude: Names | None = None
    categories: Names | None = None
    standardize: bool = False
    missing: Missing = "error"

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """Return the options among the arguments of a public function."""
        return cls(**{name: arguments[name] for name in _NAMES if name in arguments})

    def __post_init__(self) -> None:
        for a, b, message in _CONFLICTS:
            if self.has(a) and self.has(b):
                raise InputError(message, a=Option(a), b=Option(b), c=Option("min_score"))
        if self.has("min_score") and not self.maximize:
            raise InputError(
                "{a} has a meaning only with {b}; use {c} to forbid dear pairs.",
                a=Option("min_score"),
                b=Option("maximize"),
                c=Option("max_cost"),
            )

    def has(self, name: str) -> bool:
        """Return whether an option is set."""
        value = getattr(self, name)
        return (
            bool(value)
            if name in ("maximize", "partial", "normalize", "standardize")
            else value is not None
        )

    @property
    def labels(self) -> Any:
        """The group numbers of the rows and of the columns, once ``parse`` has made them."""
        return self.groups

    @property
    def limit(self) -> float | None:
        """The worst entry that is allowed, if any."""
        name, sign = ("min_score", -1) if self.maximize else ("max_cost", 1)
        value = getattr(self, name)
        if value is None or (isinstance(value, float | np.floating) and value == sign * np.inf):
            return None
        return _number(value, name)


_NAMES = [field.name for field in fields(Options)]


@dataclass(frozen=True, eq=False)
class Constraints:
    """The loads that a flow may have, and what it is judged by before its cost.

    Attributes:
        goal: Fill all ``"rows"`` or all ``"columns"``; make the ``"most"`` pairs; make the pairs
            that are worth a ``"price"``; or move a given ``"volume"``.
        rows, cols: The limits on each member's load. A capacity may be zero.
        labels: Group numbers of rows and of columns, if there are groups.
        price: The ``unmatched_cost``, in the caller's units.
        rounds: The ``ratio``, or 1.
        divisible: Whether a pair may carry any amount, as in transport.
        volume: The total to move, under that goal.
        leeway: How much of a filled side's total may stay unmoved, as rounding of the weights.
    """

    goal: Goal
    rows: Side
    cols: Side
    labels: tuple[np.ndarray, np.ndarray] | None = None
    price: float = 0
    rounds: int = 1
    divisible: bool = False
    volume: float | None = None
    leeway: float = 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.capacity), len(self.cols.capacity)

    @property
    def unit_arcs(self) -> bool:
        """Whether the rule that a pair is made once says more than the capacities do."""
        several = min(self.rows.capacity.max(initial=0), self.cols.capacity.max(initial=0)) > 1
        return bool(several) and not self.divisible

    def require_counterparts(self) -> None:
        """Refuse a member that must have a load, but whose group has no one on the other side."""
        labels = self.labels or tuple(np.zeros(size, np.int64) for size in self.shape)
        for at, (own, other) in enumerate(((self.rows, self.cols), (self.cols, self.rows))):
            if own.minimum.any() and (self.labels or not other.capacity.any()):
                alone = ~np.isin(labels[at], labels[1 - at][other.capacity > 0])
                if own.minimum[alone].sum() > self.leeway:
                    side, option = [("rows", "row_minimum"), ("columns", "col_minimum")][at]
                    needy, none = np.flatnonzero(alone & (own.minimum > 0)), np.empty(0, np.int64)
                    rows, cols = (none, needy) if at else (needy, none)
                    filled = self.goal in ("rows", "columns")
                    raise InfeasibleError(rows, cols, side, None if filled else option)


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a problem past the stated limit."""
    if max(shape, default=0) > MOST_MEMBERS:
        raise InputError(
            f"a side may have at most {MOST_MEMBERS:,} members, but the shape is {shape}."
        )


def matching_constraints(options: Options, shape: tuple[int, int]) -> Constraints:
    """Check the options of a matching, in which pairs are whole."""
    n, m = shape
    ratio: Any = options.ratio
    if ratio is not None and not np.ndim(ratio):
        whole_number(ratio, "ratio", least=1)
    most = ("row_capacity", options.row_capacity) if ratio is None else ("ratio", ratio)
    rows = _side("row", n, most, options.row_minimum)
    cols = _side("column", m, ("col_capacity", options.col_capacity), options.col_minimum)
    excess = rows.capacity.sum(dtype=float) - cols.capacity.sum(dtype=float)
    # One more than there are partners stands for any larger number, and keeps the sums small.
    rows, cols = (
        Side(np.minimum(side.capacity, partners + 1), np.minimum(side.minimum, partners + 1))
        for side, partners in ((rows, m), (cols, n))
    )
    labels = options.labels
    if options.unmatched_cost is not None:
        price = _number(options.unmatched_cost, "unmatched_cost")
        return Constraints("price", rows, cols, labels, price)
    if any(map(options.has, ("partial", "max_cost", "min_score", "groups", "calipers", "ratio"))):
        rounds = 1 if ratio is None else int(rows.capacity.max(initial=1))
        return Constraints("most", rows, cols, labels, rounds=rounds)
    if excess > 0:
        return Constraints("columns", rows, cols.filled())
    return Constraints("rows", rows.filled(), cols if excess else cols.filled())


def _number(value: Any, name: str) -> float:
    """Return a finite number, and an integer as an integer, since costs may be exact past 2⁵³."""
    number = real_number(value, name)
    return int(value) if isinstance(value, int | np.integer) else number


def _side(noun: Literal["row", "column"], size: int, most: tuple[str, Any], minimum: Any) -> Side:
    least = f"{noun[:3]}_minimum"
    side = Side(_counts(most[1], most[0], size, 1), _counts(minimum, least, size, 0))
    if minimum is not None and len(over := np.flatnonzero(side.minimum > side.capacity)):
        raise InputError(
            "{member} has a {least} of {minimum}, above its {most} of {capacity}.",
            member=Members(noun, over[:1]),
            least=Option(least),
            minimum=side.minimum[over[0]],
            most=Option(most[0]),
            capacity=side.capacity[over[0]],
        )
    return side


def _counts(value: Any, name: str, size: int, default: int) -> np.ndarray:
    if value is None:
        return np.full(size, default)
    counts = finite_array(value, name)
    if counts.shape not in ((), (size,)):
        raise InputError(
            "{option} must be one number or {size} numbers, but its shape is {shape}.",
            option=Option(name),
            size=size,
            shape=counts.shape,
        )
    if len(bad := np.flatnonzero((counts < 0) | (counts != np.floor(counts)))):
        raise InputError(
            "{option}{at} is {value}; a number of partners is a whole number from 0 up.",
            option=Option(name),
            at=f"[{bad[0]}]" if counts.ndim else "",
            value=counts.flat[bad[0]],
        )
    return np.broadcast_to(np.minimum(counts, 2.0**53, dtype=float).astype(np.int64), size).copy()
