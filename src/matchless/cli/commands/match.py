"""``matchless match``: the best pairs between the rows of two files."""

from pathlib import Path
from typing import Annotated

import typer

from matchless.cli.common_flags import MachineFlags
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.matching_flags import RuleFlags, SolveFlags, TableFlags, VectorFlags


def match(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="LEFT [RIGHT]", help="Tables or arrays; only one with --split."),
    ],
    table: TableFlags,
    vectors: VectorFlags,
    rules: RuleFlags,
    flags: SolveFlags,
    machine: MachineFlags,
) -> None:
    """Pair the rows of two files at the least total distance.

    Reads CSV, TSV, Excel, Parquet, .npy and .npz. Writes left,right,cost to standard output or -o,
    and a summary to standard error.
    """
    from matchless.cli.problems import input_files, vector_problem
    from matchless.cli.solving import check_files, solve_and_report

    check_files(flags, input_files(files, rules, vectors.covariance, flags.warm_start))
    solve_and_report(vector_problem(files, table, vectors, rules), machine, flags)


def register(app: typer.Typer) -> None:
    app.command("match")(with_flag_groups(match))
