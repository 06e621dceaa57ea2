"""From files and flags to a problem for the solver, and from its errors back to the files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import matchless
from matchless.assignment.result import Matching, Plan
from matchless.cli import advice
from matchless.cli.matching_flags import (
    CountFlags,
    LimitFlags,
    TableFlags,
    VectorFlags,
    WeightFlags,
)
from matchless.files.arrays import read_source
from matchless.files.problems.matrices import read_costs
from matchless.files.problems.sides import Side
from matchless.files.problems.vectors import gather_vectors
from matchless.frames import Note, Table, column_pairs
from matchless.frames.selection import refuse_unclaimed_weights
from matchless.frames.sides import Sides, cost_sides, vector_sides
from matchless.runtime.compiling import clock
from matchless.runtime.errors import InputError, Members


@dataclass(frozen=True)
class Problem:
    """What the library is called with, and what the files call its rows and columns.

    Attributes:
        sides: The data as plain arrays.
        rules: The other keywords that define the problem, for the solver and the checker alike.
        divisible: Whether it is a problem of transport.
        sideless: How many rows of a split file are on neither side, for lack of a value.
    """

    sides: Sides
    rules: dict[str, Any]
    left: Side
    right: Side
    notes: list[Note]
    divisible: bool
    standardized: bool = False
    sideless: int = 0

    @property
    def has_vectors(self) -> bool:
        return len(self.sides.arrays) == 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def settings(self) -> dict[str, Any]:
        """The options that are single values, which a certificate records."""
        options = {"metric": self.sides.metric, "standardize": self.standardized}
        options |= {**self.rules, **self.sides.amounts}
        return {
            k: v for k, v in options.items() if isinstance(v, str | int | float) and v is not False
        }

    def _named(self, noun: str, members: Any) -> str:
        name, side = ("left", self.left) if noun.lower() == "row" else ("right", self.right)
        return f"{name} {side.describe(members)}"

    def in_own_terms(self, sentence: str) -> str:
        """Return a sentence of the checker with ``row 3`` and ``column 5`` called by their ids."""
        return re.sub(
            r"\b(row|column) (\d+)\b",
            lambda found: self._named(found[1], [int(found[2])]),
            sentence,
        )

    @contextmanager
    def _members_by_id(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            for name, value in error.fields.items():
                if isinstance(value, Members):
                    error.fields[name] = self._named(*value)
            raise

    def verify(self, proof: Matching | Plan, **how: Any) -> "matchless.Verification":
        """Check ``proof``, or the ``pairs`` in ``how`` against its duals."""
        with self._members_by_id():
            return matchless.verify(proof, cost=self.sides, **self.rules, **how)

    def solve(self, **how: Any) -> tuple[Matching | Plan, float]:
        """Return the optimum and its seconds, or say in the files' terms why there is none."""
        solver: Any = matchless.transport if self.divisible else matchless.assign
        started = clock()  # The solver has now been imported, which is no part of solving.
        with self._members_by_id():
            return solver(cost=self.sides, **self.rules, **how), clock() - started


@dataclass(frozen=True)
class Question:
    """The files and flags that define a problem.

    Attributes:
        weights: ``None`` for a matching, whose pairs are whole.
        costs_allowed: Whether one file, with no flag for vectors, holds costs.
    """

    files: list[Path]
    table: TableFlags
    vectors: VectorFlags
    limits: LimitFlags
    counts: CountFlags = field(default_factory=CountFlags)
    weights: WeightFlags | None = None
    edges: bool = False
    costs_allowed: bool = True

    def _per_member(self) -> dict[str, str]:
        """Return the flags that may name a column or a file, under the library's keywords."""
        counts, weights = self.counts, self.weights or WeightFlags()
        mine, equals, theirs = (weights.weights or "").partition("=")
        given = {
            "row_capacity": counts.row_capacity,
            "col_capacity": counts.col_capacity,
            "row_minimum": counts.row_minimum,
            "col_minimum": counts.col_minimum,
            "ratio": counts.ratio,
            "a": weights.a or mine,
            "b": weights.b or (theirs if equals else mine),
            "row_groups": self.limits.row_groups,
            "col_groups": self.limits.col_groups,
        }
        return {name: value for name, value in given.items() if value}

    def inputs(self) -> list[Path | None]:
        """Return every path that may be read."""
        return [*self.files, *map(Path, self._per_member().values()), self.vectors.covariance]

    def _rules(self) -> dict[str, Any]:
        rules = {k: v for k, v in asdict(self.limits).items() if not k.endswith("_groups")}
        if self.counts.unmatched_cost is not None:
            rules["unmatched_cost"] = self.counts.unmatched_cost
        if self.weights is not None:
            rules |= {"normalize": self.weights.normalize, "mass": self.weights.mass}
        return rules

    def _member_options(self, left: Side, right: Side) -> dict[str, Any]:
        """Return the groups and amounts as ``matchless.frames`` takes them."""
        given, dialect = self._per_member(), self.table.dialect()
        values: dict[str, Any] = {}
        for name, source in given.items():
            side = right if name == "b" or name.startswith("col_") else left
            is_count = name not in ("a", "b", "row_groups", "col_groups")
            values[name] = (
                side.counts(source, name, dialect) if is_count else side.values(source, dialect)
            )
        groups: Any = self.vectors.groups or None
        if labels := [values.pop(name) for name in ("row_groups", "col_groups") if name in values]:
            if len(labels) != 2 or groups:
                raise InputError("give both --row-groups and --col-groups, or --groups alone.")
            groups = tuple(labels)
        # The left side of a split file is cases, and each is served once before any is twice.
        is_cases = self.vectors.split is not None and self.counts.unmatched_cost is None
        if is_cases and "ratio" not in values and values.get("row_capacity", 1) not in (0, 1):
            values["ratio"] = values.pop("row_capacity")
        return {"groups": groups, "amounts": values, "missing": self.table.missing.value}

    def _calipers(self, left: Table, right: Table) -> list[Any]:
        calipers = []
        for text in self.vectors.calipers or ():
            name, _, width = (part.strip() for part in text.rpartition("="))
            if not name:
                raise InputError(f"--caliper takes a column and a width, as in age=2, not {text}.")
            calipers += [(left[i], right[j], width) for i, j in column_pairs(left, right, name)]
        return calipers

    def _vector_problem(self) -> Problem:
        table, flags = self.table, self.vectors
        vectors = gather_vectors(
            *(read_source(path, table.dialect()) for path in self.files),
            split=flags.split,
            columns=table.columns or (),
            exclude=table.exclude or (),
            id_column=table.id_column,
            groups=flags.groups or (),
            categories=flags.categories or (),
            reserved=list(self._per_member().values()),
            missing=table.missing.value,
        )
        left, right = vectors.left, vectors.right
        assert left.table is not None
        assert right.table is not None
        sides = vector_sides(
            left.table,
            right.table,
            flags.metric and flags.metric.value,
            columns=vectors.columns,
            categories=flags.categories,
            calipers=self._calipers(left.table, right.table),
            covariance=flags.covariance and read_costs(flags.covariance).labelled(),
            standardize=flags.standardize,
            **self._member_options(left, right),
        )
        if self.weights is not None and sides.coordinates and not (table.columns or sides.amounts):
            refuse_unclaimed_weights(sides.coordinates.names)
        for side, array in zip((left, right), sides.arrays, strict=True):
            advice.refuse_unusable_rows(side, array, sides.metric)
        notes = [*vectors.notes, *([] if flags.standardize else advice.on_scales(sides))]
        notes += advice.on_groups(sides, left)
        divisible = self.weights is not None
        return Problem(
            sides, self._rules(), left, right, notes, divisible, flags.standardize, vectors.sideless
        )

    def _cost_problem(self) -> Problem:
        table = self.table
        costs = read_costs(
            self.files[0],
            table.dialect(),
            edges=self.edges,
            id_column=table.id_column,
            columns=table.columns or (),
            exclude=table.exclude or (),
            reserved=list(self._per_member().values()),
            maximize=self.limits.maximize,
            missing=table.missing.value,
        )
        sides = cost_sides(costs.values, **self._member_options(costs.left, costs.right))
        notes = [*costs.notes, *advice.on_groups(sides, costs.left)]
        divisible = self.weights is not None
        return Problem(sides, self._rules(), costs.left, costs.right, notes, divisible)

    def read(self) -> Problem:
        """Return the problem in two files of vectors, in one that is split, or in one of costs."""
        if self.costs_allowed and len(self.files) == 1 and self.vectors == VectorFlags():
            return self._cost_problem()
        if self.edges or len(self.files) != (2 if self.vectors.split is None else 1):
            costs = ", or one file of costs and no flag for vectors" * self.costs_allowed
            raise InputError(f"give two files to match, or one file and --split COLUMN{costs}.")
        return self._vector_problem()
