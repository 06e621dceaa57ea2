"""``matchless study``: from one table to a matched cohort, its balance and an effect."""

import json
import math
import sys
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from matchless.cli.common_flags import MachineFlags, Missing, MissingRule, ReadingFlags, Seed
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.outputs import check_outputs
from matchless.runtime.extras import require

if TYPE_CHECKING:
    from matchless.study import Effect, Study


class Method(StrEnum):
    pairs = "pairs"
    full = "full"
    risk_set = "risk_set"


class Estimand(StrEnum):
    ATT = "ATT"
    ATC = "ATC"
    ATE = "ATE"


def _column(text: str) -> Any:
    return Option(metavar="COLUMN", help=text)


def _count(text: str) -> Any:
    return Option(min=1, metavar="N", help=text)


def _file(text: str, *names: str) -> Any:
    return Option(*names, metavar="FILE", help=text)


@dataclass(frozen=True)
class StudyFlags:
    """The arguments of ``match_study`` that are passed on as they are."""

    treatment: Annotated[str, _column("Who is treated: 0 and 1, no and yes, or as in arm=drug.")]
    covariates: Annotated[
        list[str], Option(metavar="A,B", help="The columns to balance. * stands for any letters.")
    ]
    categories: Annotated[
        list[str] | None, Option(metavar="A,B", help="Covariates whose numbers are only codes.")
    ] = None
    outcome: Annotated[str | None, _column("Estimate the effect on this.")] = None
    distance: Annotated[
        str, Option(metavar="NAME", help="propensity, mahalanobis or robust_mahalanobis.")
    ] = "propensity"
    score: Annotated[str | None, _column("A score of your own. Default: a fitted logit.")] = None
    ratio: Annotated[
        float, Option(min=1, metavar="K", help="Controls each; with --max-controls, their mean.")
    ] = 1
    min_controls: Annotated[int | None, _count("The fewest controls in a set.")] = None
    max_controls: Annotated[int | None, _count("The most controls in a set.")] = None
    max_treated: Annotated[int | None, _count("The most treated in a set of full matching.")] = None
    replace: Annotated[bool, Option("--replace", help="Let controls serve repeatedly.")] = False
    exact: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns on which partners must agree.")
    ] = None
    fine_balance: Annotated[str | None, _column("A category to get equal counts of.")] = None
    time: Annotated[str | None, _column("For risk sets: the case's date, or the last one.")] = None
    entry: Annotated[str | None, _column("For risk sets: when observation began.")] = None
    seed: Seed = 0
    time_limit: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Then keep the best so far.")
    ] = None


@dataclass(frozen=True)
class OutputFlags:
    """What is written beside the summary."""

    output: Annotated[
        Path | None, _file("The matched rows, with subclass and weight.", "--output", "-o")
    ] = None
    balance: Annotated[Path | None, _file("The whole balance table.")] = None
    plot: Annotated[Path | None, _file("The love and overlap plots: .png, .svg or .pdf.")] = None
    report: Annotated[Path | None, _file("One HTML page with everything.")] = None
    verify: Annotated[bool, Option("--verify", help="Check the proof of optimality.")] = False
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False


def study(
    file: Annotated[Path, Argument(metavar="FILE", help="A table with a row for each person.")],
    flags: StudyFlags,
    *,
    method: Annotated[Method, Option(help="The kind of matched sets.")] = Method.pairs,
    estimand: Annotated[
        Estimand, Option(case_sensitive=False, help="The effect on the treated, controls or all.")
    ] = Estimand.ATT,
    calipers: Annotated[
        list[str] | None,
        Option(
            "--caliper",
            metavar="[COLUMN=]WIDTH",
            help="Largest difference: 0.2 deviations of the score's logit, or age=2. Repeatable.",
        ),
    ] = None,
    missing: Missing = MissingRule.error,
    outputs: OutputFlags,
    reading: ReadingFlags,
    machine: MachineFlags,
) -> None:
    """Match treated people to controls, and report their balance and the effect.

    Reads CSV, TSV, Excel, Parquet, Stata, SPSS and SAS. Prints a summary, and writes the matched
    rows to -o.
    """
    from matchless.files.output import check_table_format
    from matchless.files.tables import open_table
    from matchless.study import match_study

    others = outputs.balance, outputs.report
    check_outputs(*others, table=outputs.output, plot=outputs.plot, inputs=[file])
    if outputs.balance is not None:
        check_table_format(outputs.balance)
    if outputs.report is not None:
        require("matplotlib")
    result = match_study(
        open_table(file, dialect=reading.dialect()),
        method=method.value,
        estimand=estimand.value,
        missing=missing.value,
        **_calipers(calipers or []),
        **asdict(flags),
        **asdict(machine),
    )
    effect = result.effect() if flags.outcome else None
    checked = result.verify(threads=machine.threads) if outputs.verify else None
    _write(result, outputs)
    if outputs.as_json:
        print(_as_json(result, effect, None if checked is None else checked.optimal))
    else:
        verdict = "The proof was checked against every pair." if checked else ""
        print(*filter(None, [f"{result}\n{verdict}".rstrip(), effect]), sep="\n\n")
    if checked is not None and not checked:
        print("matchless: the proof fails:", *checked.problems, file=sys.stderr)
        raise typer.Exit(1)


def _calipers(texts: list[str]) -> dict[str, Any]:
    """Return the caliper on the score and those on columns, as ``match_study`` takes them."""
    from matchless.runtime.errors import InputError

    parts = [text.rpartition("=") for text in texts]
    widths: dict[str, Any] = {name.strip(): width for name, _, width in parts}
    if len(widths) < len(parts):
        raise InputError("--caliper is given twice for one column, or for the score.")
    try:
        on_score = float(widths.pop("").lower().removesuffix("sd")) if "" in widths else None
    except ValueError:
        raise InputError("--caliper must be a number such as 0.2, or COLUMN=WIDTH.") from None
    return {"caliper": on_score, "calipers": widths}


def _write(result: "Study", outputs: OutputFlags) -> None:
    from matchless.files.output import write_table

    if outputs.output is not None:
        table, rows = result.cohort.table, result.members.rows
        own = {name: table[name].take(rows) for name in table.names}
        write_table(own | result.added_columns(), outputs.output)
    if outputs.balance is not None:
        write_table(result.balance_columns(), outputs.balance)
    if outputs.plot is not None:
        from matchless.plots.saving import save_figure

        save_figure(result.plot(), outputs.plot)
    if outputs.report is not None:
        result.report(outputs.report)


def _as_json(result: "Study", effect: "Effect | None", verified: bool | None) -> str:
    from matchless.study.summary import design_lines, headline

    def record(pairs: Any) -> dict[str, Any]:
        """Return names and values with ``null`` for NaN and infinity, which JSON lacks."""
        return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in pairs}

    def records(columns: dict[str, Any]) -> list[dict[str, Any]]:
        rows = zip(*columns.values(), strict=True)
        return [record(zip(columns, row, strict=True)) for row in rows]

    summary = {
        "verdict": headline(result),
        "balance": records(result.balance_columns()),
        "sizes": records(result.size_columns()),
        "notes": result.notes,
        "effect": effect and record(asdict(effect).items()),
        "design": dict(design_lines(result)),
        "total": result.total,
        "optimal": result.optimal,
        "verified": verified,
    }
    return json.dumps(summary, indent=2)


def register(app: typer.Typer) -> None:
    app.command("study")(with_flag_groups(study))
