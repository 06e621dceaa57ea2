"""``matchless assign``: the best pairs for given costs."""

from pathlib import Path
from typing import Annotated

import typer

from matchless.cli.common_flags import MachineFlags
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.matching_flags import EdgesFlag, RuleFlags, SolveFlags, TableFlags


def assign(
    file: Annotated[
        Path, typer.Argument(metavar="COSTS", help="A table, .npy, .npz or OR-Library file.")
    ],
    table: TableFlags,
    rules: RuleFlags,
    flags: SolveFlags,
    machine: MachineFlags,
    edges: EdgesFlag = False,
) -> None:
    """Pair the rows and columns of a cost matrix at the least total.

    A cost of inf, or an entry absent from a sparse matrix, forbids a pair. Writes left,right,cost
    to standard output or -o, and a summary to standard error.
    """
    from matchless.cli.problems import cost_problem, input_files
    from matchless.cli.solving import check_files, solve_and_report

    check_files(flags, input_files([file], rules, flags.warm_start))
    solve_and_report(cost_problem(file, table, edges, rules), machine, flags)


def register(app: typer.Typer) -> None:
    app.command("assign")(with_flag_groups(assign))
