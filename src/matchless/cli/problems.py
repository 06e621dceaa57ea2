"""From files and flags to a problem for the solver, and from its errors back to the files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import matchless
from matchless.assignment.result import InfeasibleError, Matching
from matchless.cli.matching_flags import RuleFlags, TableFlags, VectorFlags
from matchless.files.arrays import read_source
from matchless.files.problems.matrices import read_costs
from matchless.files.problems.sides import Side
from matchless.files.problems.vectors import gather_vectors
from matchless.frames import Note, column_pairs
from matchless.frames.coordinates import column_shares
from matchless.frames.sides import Sides, cost_sides, vector_sides
from matchless.runtime.errors import InputError, Option


@dataclass(frozen=True)
class Problem:
    """What the library is called with, and what the files call its rows and columns.

    Attributes:
        sides: The data as plain arrays.
        rules: The other keywords that define the problem, for the solver and the checker alike.
        sideless: How many rows of a split file are on neither side, for lack of a value.
    """

    sides: Sides
    rules: dict[str, Any]
    left: Side
    right: Side
    notes: list[Note]
    standardized: bool = False
    sideless: int = 0

    @property
    def has_vectors(self) -> bool:
        return len(self.sides.arrays) == 2

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.sides.arrays

    @property
    def options(self) -> dict[str, Any]:
        sides = self.sides
        options = {**self.rules, **sides.amounts, "groups": sides.groups}
        if self.has_vectors:
            options |= {"metric": sides.metric, "covariance": sides.covariance}
            options["calipers"] = sides.calipers or None
        for name, size, gaps in zip(("row", "col"), self.shape, sides.skipped, strict=True):
            if len(gaps):
                options[f"{name}_capacity"] = np.full(size, options.get(f"{name}_capacity", 1))
                options[f"{name}_capacity"][gaps] = 0
        return options

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    def in_own_terms(self, sentence: str) -> str:
        """Return the library's sentence with ``row 3`` and ``column 5`` called by their ids."""

        def rename(found: re.Match[str]) -> str:
            name, side = ("left", self.left) if found[1].lower() == "row" else ("right", self.right)
            member = int(found[2])
            return f"{name} {side.describe([member])}" if member < len(side) else found[0]

        return re.sub(r"\b(row|column) (\d+)\b", rename, sentence, flags=re.IGNORECASE)

    def verify(self, proof: Matching, **how: Any) -> "matchless.Verification":
        """Check ``proof``, or the ``pairs`` in ``how`` against its duals."""
        checker: Any = matchless.verify
        return checker(proof, *self.arrays, **self.options, **how)

    def solve(self, **how: Any) -> Matching:
        """Return the best matching, or say in the files' terms why there is none."""
        solver: Any = matchless.assign if not self.has_vectors else matchless.match
        try:
            return solver(*self.arrays, **self.options, **how)
        except InfeasibleError as error:
            sides = [("left", self.left, error.rows), ("right", self.right, error.cols)]
            needy, scarce = (
                f"{name} {side.describe(members)}" if len(members) else ""
                for name, side, members in (sides if error.side == "rows" else sides[::-1])
            )
            cause = f"may pair only with {scarce}" if scarce else "may not pair at all"
            if scarce and {"row_capacity", "col_capacity"} & self.options.keys():
                cause += ", which cannot fill every place"
            raise InputError(
                f"the problem is infeasible: {needy} {cause}. "
                "Use --partial to make as many pairs as possible."
            ) from None


def _side_files(rules: RuleFlags) -> list[str]:
    given = rules.row_capacity, rules.col_capacity, rules.row_groups, rules.col_groups
    return [name for name in given if name is not None]


def input_files(files: list[Path], rules: RuleFlags, *others: Path | None) -> list[Path]:
    """Return every path that a run may read."""
    return [Path(path) for path in (*files, *_side_files(rules), *others) if path is not None]


def _rules(flags: RuleFlags) -> dict[str, Any]:
    names = "maximize", "partial", "max_cost", "unmatched_cost"
    return {name: getattr(flags, name) for name in names}


def _amounts(flags: RuleFlags, left: Side, right: Side, table: TableFlags) -> dict[str, Any]:
    sides = {"row_capacity": left, "col_capacity": right}
    return {
        name: side.counts(given, name, table.dialect())
        for name, side in sides.items()
        if (given := getattr(flags, name)) is not None
    }


def _groups(
    flags: RuleFlags, left: Side, right: Side, table: TableFlags, names: list[str] | None = None
) -> Any:
    if flags.row_groups is None and flags.col_groups is None:
        return names or None
    if flags.row_groups is None or flags.col_groups is None or names:
        raise InputError("give both --row-groups and --col-groups, or --groups alone.")
    dialect = table.dialect()
    return left.values(flags.row_groups, dialect), right.values(flags.col_groups, dialect)


def _group_notes(sides: Sides, left: Side) -> list[Note]:
    if sides.groups is None:
        return []
    mine, theirs = sides.groups
    alone = ~np.isin(mine, np.delete(theirs, sides.skipped[1]))
    alone[sides.skipped[0]] = False
    members = left.describe(np.flatnonzero(alone))
    return [Note(f"Nothing on the right is in the group of left {members}.")] * bool(members)


def _calipers(given: list[str], left: Any, right: Any) -> list[tuple[Any, Any, str]]:
    calipers = []
    for text in given:
        name, _, width = text.rpartition("=")
        if not name.strip():
            raise InputError(f"--caliper takes a column and a width, as in age=2, not {text}.")
        calipers += [(left[i], right[j], width) for i, j in column_pairs(left, right, name.strip())]
    return calipers


def _refuse_unusable_rows(side: Side, vectors: Any, metric: str) -> None:
    """Name the file and the row where the solver would know only x or y."""
    is_dense = isinstance(vectors, np.ndarray)
    values = vectors if is_dense else vectors.data
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        sums = np.asarray((0 * vectors).sum(axis=1)).ravel()
        raise InputError(
            "{place} holds NaN or infinity. To leave rows with NaN unmatched, use {skip}.",
            place=side.place(int(np.isnan(sums).argmax())),
            skip=Option("missing", "skip"),
        )
    if metric == "cosine":
        used = vectors.any(axis=1) if is_dense else vectors.count_nonzero(axis=1)
        if not used.all():
            raise InputError(
                "{place}: every value is zero, so it has no cosine. To leave such rows unmatched, "
                "use {skip}.",
                place=side.place(int(np.argmin(used))),
                skip=Option("missing", "skip"),
            )


def _scale_notes(sides: Sides) -> list[Note]:
    """Return a warning if one or two columns make up nearly all of the distance."""
    distances = "sqeuclidean", "euclidean", "cityblock", "cosine"
    if sides.coordinates is None or sides.metric not in distances:
        return []
    shares = column_shares(sides.arrays[0], sides.arrays[1], sides.metric != "cityblock")
    order = np.argsort(-shares)
    for count, least in (1, 0.9), (2, 0.99):
        if len(shares) >= 2 * count and (share := shares[order[:count]].sum()) >= least:
            names = " and ".join(sides.coordinates.names[j] for j in order[:count])
            amount = "over 99%" if share > 0.99 else f"{share:.0%}"
            return [
                Note(
                    f"{names} make{'s' * (count == 1)} up {amount} of the distance; "
                    "--standardize puts the columns on one scale."
                )
            ]
    return []


def vector_problem(
    files: list[Path], table: TableFlags, flags: VectorFlags, rules: RuleFlags
) -> Problem:
    """Return the problem of matching the rows of two files, or of one that is split."""
    if len(files) != (2 if flags.split is None else 1):
        raise InputError("give two files to match, or one file and --split COLUMN.")
    dialect = table.dialect()
    vectors = gather_vectors(
        *(read_source(path, dialect) for path in files),
        split=flags.split,
        columns=table.columns or (),
        exclude=table.exclude or (),
        id_column=table.id_column,
        groups=flags.groups or (),
        categories=flags.categories or (),
        reserved=_side_files(rules),
        missing=table.missing.value,
    )
    left, right = vectors.left, vectors.right
    sides = vector_sides(
        left.table,
        right.table,
        flags.metric and flags.metric.value,
        columns=vectors.columns,
        categories=flags.categories,
        groups=_groups(rules, left, right, table, flags.groups),
        calipers=_calipers(flags.calipers or [], left.table, right.table),
        covariance=flags.covariance and read_costs(flags.covariance).labelled(),
        amounts=_amounts(rules, left, right, table),
        missing=table.missing.value,
        standardize=flags.standardize,
    )
    for side, array in zip((left, right), sides.arrays, strict=True):
        _refuse_unusable_rows(side, array, sides.metric)
    notes = [*vectors.notes, *([] if flags.standardize else _scale_notes(sides))]
    notes += _group_notes(sides, left)
    return Problem(sides, _rules(rules), left, right, notes, flags.standardize, vectors.sideless)


def cost_problem(file: Path, table: TableFlags, edges: bool, rules: RuleFlags) -> Problem:
    """Return the problem of assigning the rows of a file of costs to its columns."""
    costs = read_costs(
        file,
        table.dialect(),
        edges=edges,
        id_column=table.id_column,
        columns=table.columns or (),
        exclude=table.exclude or (),
        reserved=_side_files(rules),
        maximize=rules.maximize,
        missing=table.missing.value,
    )
    left, right = costs.left, costs.right
    sides = cost_sides(
        costs.values,
        groups=_groups(rules, left, right, table),
        amounts=_amounts(rules, left, right, table),
        missing=table.missing.value,
    )
    return Problem(sides, _rules(rules), left, right, [*costs.notes, *_group_notes(sides, left)])
