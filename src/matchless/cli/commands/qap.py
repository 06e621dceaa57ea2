"""``matchless qap``: a layout for given flows and distances."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from matchless.cli.common_flags import Maximize, ReadingFlags, Seed, ShowProgress, Threads
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.outputs import check_outputs
from matchless.runtime.errors import InputError

if TYPE_CHECKING:
    from matchless.files.qaplib import Instance


def qap(
    flow: Annotated[Path, Argument(metavar="FLOW", help="A QAPLIB .dat file, or a flow matrix.")],
    reading: ReadingFlags,
    distance: Annotated[
        Path | None,
        Argument(metavar="[DISTANCE]", help="The distance matrix: a table, .npy or .npz."),
    ] = None,
    linear: Annotated[
        Path | None, Option(metavar="FILE", help="The cost of each item in each place.")
    ] = None,
    fix: Annotated[
        list[str] | None, Option(metavar="ITEM=PLACE", help="Keep a placement. Repeatable.")
    ] = None,
    maximize: Maximize = False,
    start: Annotated[Path | None, Option(metavar="FILE", help="A .sln file to improve on.")] = None,
    time_limit: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Default: grows with the size.")
    ] = None,
    max_steps: Annotated[
        int | None, Option(min=0, metavar="N", help="A repeatable budget of steps.")
    ] = None,
    target: Annotated[
        float | None, Option(metavar="TOTAL", help="Stop at a total this good.")
    ] = None,
    seed: Seed = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A .csv, .parquet or .sln file.")
    ] = None,
    threads: Threads = None,
    progress: ShowProgress = None,
) -> None:
    """Place items so that the sum of flow times distance is least.

    Writes item,place to standard output or -o, and a summary to standard error. Items and places
    without labels are counted from 0, but from 1 in a .sln file.
    """
    from matchless.files import qaplib
    from matchless.files.output import write_table
    from matchless.quadratic import quadratic_assignment

    check_outputs(table=output, inputs=[flow, distance, linear])  # --start may be replaced.
    dialect = reading.dialect()
    problem = (
        qaplib.read_tables(flow, distance, dialect) if distance else qaplib.read_instance(flow)
    )
    result = quadratic_assignment(
        problem.flow,
        problem.distance,
        linear=linear and qaplib.read_linear(linear, problem, dialect),
        fixed=[_placement(text, problem) for text in fix or ()],
        maximize=maximize,
        start=qaplib.read_solution(start, problem) if start else None,
        target=target,
        time_limit=time_limit,
        max_steps=max_steps,
        seed=seed,
        threads=threads,
        progress=progress,
    )
    if output is not None and output.suffix.lower() == ".sln":
        qaplib.write_solution(output, result.permutation, result.total)
    else:
        write_table({"item": problem.items, "place": problem.places[result.permutation]}, output)
    verdict = "optimal" if result.optimal else f"the best of {result.steps:,} steps, not proved"
    if result.cut_short:
        verdict = "cut short before the first descent ended, so a higher limit may do far better"
    print(f"Placed {len(problem.items):,} items. Total {result.total}: {verdict}.", file=sys.stderr)


def _placement(text: str, problem: "Instance") -> tuple[int, int]:
    item, _, place = (part.strip() for part in text.partition("="))
    items, places = list(map(str, problem.items)), list(map(str, problem.places))
    for noun, name, names in (("item", item, items), ("place", place, places)):
        if name not in names:
            raise InputError(
                f"--fix {text}: there is no {noun} {name!r}; they run from {names[0]!r} to "
                f"{names[-1]!r}. Write ITEM=PLACE."
            )
    return items.index(item), places.index(place)


def register(app: typer.Typer) -> None:
    app.command("qap")(with_flag_groups(qap))
