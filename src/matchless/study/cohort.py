"""From a table to the people who take part: their treatment, covariates and other columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from matchless import frames
from matchless.frames import Column, Coordinates, Missing, Names, Table, Width
from matchless.frames.members import member_column
from matchless.frames.options import PerMember
from matchless.frames.table import listed
from matchless.runtime.errors import InputError, InputTypeError, Option
from matchless.study.design import Design


@dataclass
class Cohort:
    """The people with a value in every column that the design reads.

    Attributes:
        table: The whole table.
        rows: Where these people are in it. All the arrays below follow this order.
        treated: Whether each is treated.
        labels: For each row of the whole table, 1 if treated, 0 if a control, and else −1.
        treatment: The name of the treatment's column, and the value that marks the treated.
        covariates: As numbers and indicators.
        matched_on: The positions in the table of the columns that decide who is matched.
        exact: The columns on which partners must agree.
        calipers: The columns on which they must be near, with the widths.
        columns: The ``score``, ``fine_balance``, ``time`` and ``entry``, as far as they are given.
        notes: What the user should know about how all this was read.
    """

    table: Table
    rows: np.ndarray
    treated: np.ndarray
    labels: np.ndarray
    treatment: tuple[str, str]
    covariates: Coordinates
    matched_on: set[int]
    exact: list[Column]
    calipers: list[tuple[Column, Width]]
    columns: dict[str, Column]
    notes: list[str] = field(default_factory=list)

    def outcome(self, outcome: PerMember) -> Column:
        """Return an outcome for each row of the table, unless it had a say in the matching."""
        if isinstance(outcome, str):
            _refuse_as_outcome(self.table, outcome, self.matched_on)
        return _whole_column(outcome, self.table, "outcome")


def _refuse_as_outcome(table: Table, outcome: str, matched_on: set[int]) -> None:
    if table.position(outcome) in matched_on:
        raise InputError(
            "{name!r} is the outcome, but is also matched on, which would hide the effect. Take it "
            "out of {covariates} and the other options.",
            name=outcome,
            covariates=Option("covariates"),
        )


def _whole_column(values: PerMember, table: Table, name: str) -> Column:
    column = member_column(values, table, name)
    if len(column) != len(table):
        raise InputError(
            "{option} must have {rows:,} values, one for each row, but has {count:,}.",
            option=Option(name),
            rows=len(table),
            count=len(column),
        )
    return column


def _positions(table: Table, names: Names | None) -> list[int]:
    names = names if names is None or isinstance(names, str | int) else list(names)
    return [position for position, _ in frames.column_pairs(table, table, names)]


def _treatment(table: Table, treatment: str) -> tuple[int, np.ndarray, list[str]]:
    """Return the position of the treatment's column, who is treated, and any note on that."""
    if not isinstance(treatment, str):
        raise InputTypeError("{option} must be the name of a column.", option=Option("treatment"))
    name, _, label = (treatment, "", "") if treatment in table else treatment.partition("=")
    column = table[name.strip()]
    values = frames.encode_labels(column).names
    try:
        treated = frames.split_rows(column, label.strip() or None, "treatment")
    except InputError:
        if len(values) < 2:
            raise
        advice = "Keep two of them, or set one against all the others"
        raise InputError(
            "the treatment {name!r} has {count:,} values: {values}. {advice}, as in {option}.",
            name=column.name,
            count=len(values),
            values=listed(values, 8),
            advice=advice if len(values) > 2 and not label else "Say which marks the treated",
            option=Option("treatment", f"{column.name}={values[-1]}"),
        ) from None
    notes = [f"All {len(values) - 1:,} other values of {column.name!r} count as controls."]
    return table.position(name.strip()), treated, notes if len(values) > 2 else []


def _encode(people: Table, positions: list[int], categories: list[int]) -> Coordinates:
    coded = [k for k, position in enumerate(positions) if position in categories]
    try:
        return frames.encode([[people[position]] for position in positions], coded)
    except InputError as error:  # What `match` calls groups, a study calls exact.
        if isinstance(option := error.fields.get("option"), Option) and option.name == "groups":
            error.fields["option"] = option._replace(name="exact")
        raise


def read_cohort(
    table: Table,
    design: Design,
    *,
    treatment: str,
    covariates: Names,
    categories: Names | None,
    score: PerMember | None,
    exact: Names | None,
    calipers: Mapping[str, Width] | None,
    outcome: str | None,
    missing: Missing,
) -> Cohort:
    """Look up the columns that the arguments of ``match_study`` name."""
    assigned, treated, notes = _treatment(table, treatment)
    if not (positions := _positions(table, covariates)):
        raise InputError("{option} must name at least one column.", option=Option("covariates"))
    if not isinstance(calipers or {}, Mapping):
        raise InputTypeError("{option} must map columns to widths.", option=Option("calipers"))
    strata = _positions(table, exact)
    widths = {table.position(name): width for name, width in (calipers or {}).items()}
    single = {name: getattr(design, name) for name in ("fine_balance", "time", "entry")}
    single = {
        name: given for name, given in (single | {"score": score}).items() if given is not None
    }
    columns = {name: _whole_column(given, table, name) for name, given in single.items()}

    matched_on = {*positions, *strata, *widths}
    named = single.get("score"), design.fine_balance
    matched_on |= {table.position(name) for name in named if isinstance(name, str)}
    if assigned in matched_on:
        raise InputError(
            "{name!r} is the treatment, so it cannot also be matched on. Take it out of "
            "{covariates} and the other options.",
            name=table.names[assigned],
            covariates=Option("covariates"),
        )
    if outcome is not None:
        _refuse_as_outcome(table, outcome, matched_on)

    needed = [table[position] for position in (assigned, *positions, *strata, *widths)]
    table.refuse_totals(positions)
    rows = np.flatnonzero(frames.complete_rows([*needed, *columns.values()], len(table), missing))
    for group, members in (("treated person", treated[rows]), ("control", ~treated[rows])):
        if not members.any():
            raise InputError(f"no {group} has a value in every column that is matched on.")
    people = table if len(rows) == len(table) else table.take(rows)
    return Cohort(
        table,
        rows,
        treated[rows],
        np.where(table[assigned].missing, -1, treated),
        (table.names[assigned], table[assigned].cell(int(treated.argmax()))),
        _encode(people, positions, _positions(table, categories)),
        matched_on,
        [people[position] for position in strata],
        [(people[position], width) for position, width in widths.items()],
        {name: column.take(rows) for name, column in columns.items()},
        [*table.notes, *notes],
    )
