"""From files and flags to a problem for the solver, and from its errors back to the files."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import matchless
from matchless.assignment.result import InfeasibleError, Matching
from matchless.cli.matching_flags import Metric, RuleFlags, TableFlags, VectorFlags
from matchless.files.arrays import read_source
from matchless.files.problems.matrices import read_costs
from matchless.files.problems.sides import Side, group_codes
from matchless.files.problems.vectors import Vectors, gather_vectors
from matchless.files.scales import column_shares, standardize
from matchless.files.tables.layout import UnclearHeaderError
from matchless.runtime.errors import InputError


@dataclass(frozen=True)
class Problem:
    """What the library is called with, and what the files call its rows and columns.

    Attributes:
        arrays: The two sets of vectors, or the costs.
        options: The keywords that define the problem, for the solver and the checker alike.
        vectors: The vectors in the files' own units, or ``None`` where costs were given.
    """

    arrays: tuple[Any, ...]
    options: dict[str, Any]
    left: Side
    right: Side
    notes: list[str]
    vectors: Vectors | None = None
    standardized: bool = False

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
        solver: Any = matchless.assign if self.vectors is None else matchless.match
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


@contextmanager
def _header_advice() -> Iterator[None]:
    try:
        yield
    except UnclearHeaderError as error:
        raise InputError(f"{error} Or say which, with --header or --no-header.") from None


def _side_files(rules: RuleFlags) -> list[str]:
    given = rules.row_capacity, rules.col_capacity, rules.row_groups, rules.col_groups
    return [name for name in given if name is not None]


def input_files(files: list[Path], rules: RuleFlags, *others: Path | None) -> list[Path]:
    """Return every path that a run may read."""
    return [Path(path) for path in (*files, *_side_files(rules), *others) if path is not None]


def _with_rules(problem: Problem, rules: RuleFlags) -> Problem:
    left, right = problem.left, problem.right
    options: dict[str, Any] = {
        **problem.options,
        "maximize": rules.maximize,
        "partial": rules.partial,
    }
    options |= {"max_cost": rules.max_cost, "unmatched_cost": rules.unmatched_cost}
    if rules.row_capacity is not None:
        options["row_capacity"] = left.capacities(rules.row_capacity)
    if rules.col_capacity is not None:
        options["col_capacity"] = right.capacities(rules.col_capacity)
    if rules.row_groups is not None or rules.col_groups is not None:
        if rules.row_groups is None or rules.col_groups is None or "groups" in options:
            raise InputError("give both --row-groups and --col-groups, or --groups alone.")
        labels = [left.values(rules.row_groups)], [right.values(rules.col_groups)]
        options["groups"] = group_codes(*labels)
    notes = list(problem.notes)
    if "groups" in options:
        mine, theirs = options["groups"]
        if len(alone := np.flatnonzero(~np.isin(mine, theirs))):
            notes.append(f"Nothing on the right is in the group of left {left.describe(alone)}.")
    return replace(problem, options=options, notes=notes)


def _caliper(given: str) -> tuple[str, float]:
    name, _, width = given.rpartition("=")
    try:
        if name and 0 <= float(width) < math.inf:
            return name.strip(), float(width)
    except ValueError:
        pass
    raise InputError(
        f"--caliper takes a column and a width of 0 or more, as in age=2, not {given}."
    )


def _refuse_zero_vectors(side: Side, vectors: Any) -> None:
    used = vectors.any(axis=1) if isinstance(vectors, np.ndarray) else vectors.count_nonzero(axis=1)
    if not used.all():
        raise InputError(
            f"{side.place(int(np.argmin(used)))}: every value is zero, so it has no cosine."
        )


def _scale_notes(vectors: Vectors, metric: Metric) -> list[str]:
    distances = Metric.sqeuclidean, Metric.euclidean, Metric.cityblock, Metric.cosine
    if vectors.names is None or metric not in distances:
        return []
    shares = column_shares(vectors.x, vectors.y, squared=metric != Metric.cityblock)
    order = np.argsort(-shares)
    for count, least in (1, 0.9), (2, 0.99):
        if len(shares) >= 2 * count and (share := shares[order[:count]].sum()) >= least:
            names = " and ".join(vectors.names[j] for j in order[:count])
            amount = "over 99%" if share > 0.99 else f"{share:.0%}"
            return [
                f"{names} make{'s' * (count == 1)} up {amount} of the distance; "
                "--standardize puts the columns on one scale."
            ]
    return []


def vector_problem(
    files: list[Path], table: TableFlags, flags: VectorFlags, rules: RuleFlags
) -> Problem:
    """Return the problem of matching the rows of two files, or of one that is split."""
    if len(files) != (2 if flags.split is None else 1):
        raise InputError("give two files to match, or one file and --split COLUMN.")
    with _header_advice():
        sources = [read_source(path, table.header) for path in files]
    vectors = gather_vectors(
        *sources,
        split=flags.split,
        columns=table.columns or (),
        id_column=table.id_column,
        calipers=[_caliper(given) for given in flags.caliper or ()],
        groups=flags.groups or (),
        reserved=_side_files(rules),
    )
    x, y, notes = vectors.x, vectors.y, list(vectors.notes)
    metric = flags.metric or Metric.sqeuclidean
    if not flags.standardize:
        notes += _scale_notes(vectors, metric)
    elif isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
        x, y = standardize(x, y)
    else:
        raise InputError("--standardize would make sparse vectors dense; scale them beforehand.")
    if metric == Metric.cosine:
        _refuse_zero_vectors(vectors.left, x)
        _refuse_zero_vectors(vectors.right, y)

    options: dict[str, Any] = {"metric": metric.value}
    if flags.covariance is not None:
        if flags.standardize:
            raise InputError("--covariance is in the files' units; leave out --standardize.")
        options["covariance"] = read_costs(flags.covariance).values
    if vectors.calipers:
        options["calipers"] = vectors.calipers
    if vectors.groups is not None:
        options["groups"] = vectors.groups
    sides = vectors.left, vectors.right
    return _with_rules(Problem((x, y), options, *sides, notes, vectors, flags.standardize), rules)


def cost_problem(file: Path, table: TableFlags, edges: bool, rules: RuleFlags) -> Problem:
    """Return the problem of assigning the rows of a file of costs to its columns."""
    with _header_advice():
        costs = read_costs(
            file,
            edges=edges,
            id_column=table.id_column,
            columns=table.columns or (),
            reserved=_side_files(rules),
            header=table.header,
            maximize=rules.maximize,
        )
    problem = Problem((costs.values,), {}, costs.left, costs.right, list(costs.notes))
    return _with_rules(problem, rules)
