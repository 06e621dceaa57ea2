"""``matchless assign``: the best pairs for given costs."""

from pathlib import Path
from typing import Annotated

import typer

from matchless.cli.common_flags import MachineFlags
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.matching_flags import (
    CountFlags,
    EdgesFlag,
    LimitFlags,
    SolveFlags,
    TableFlags,
    VectorFlags,
)


def assign(
    file: Annotated[
        Path, typer.Argument(metavar="COSTS", help="A table, .npy, .npz or OR-Library file.")
    ],
    table: TableFlags,
    limits: LimitFlags,
    counts: CountFlags,
    flags: SolveFlags,
    machine: MachineFlags,
    edges: EdgesFlag = False,
) -> None:
    """Pair the rows and columns of a cost matrix at the least total.

    A cost of inf, or an entry absent from a sparse matrix, forbids a pair. Writes left,right,cost
    to standard output or -o, and a summary to standard error.
    """
    from matchless.cli.problems import Question
    from matchless.cli.solving import answer

    answer(Question([file], table, VectorFlags(), limits, counts, edges=edges), machine, flags)


def register(app: typer.Typer) -> None:
    app.command("assign")(with_flag_groups(assign))
