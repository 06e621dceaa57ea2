"""``matchless match``: the best pairs between the rows of two files."""

from pathlib import Path
from typing import Annotated

import typer

from matchless.cli.common_flags import MachineFlags
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.matching_flags import CountFlags, LimitFlags, SolveFlags, TableFlags, VectorFlags


def match(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="LEFT [RIGHT]", help="Tables or arrays; only one with --split."),
    ],
    table: TableFlags,
    vectors: VectorFlags,
    limits: LimitFlags,
    counts: CountFlags,
    flags: SolveFlags,
    machine: MachineFlags,
) -> None:
    """Pair the rows of two files at the least total distance.

    Reads CSV, TSV, Excel, Parquet, Stata, SPSS, SAS, .npy and .npz. Writes left,right,cost to
    standard output or -o, and a summary to standard error.
    """
    from matchless.cli.problems import Question
    from matchless.cli.solving import answer

    answer(Question(files, table, vectors, limits, counts, costs_allowed=False), machine, flags)


def register(app: typer.Typer) -> None:
    app.command("match")(with_flag_groups(match))
