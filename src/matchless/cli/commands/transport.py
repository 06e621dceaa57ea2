"""``matchless transport``: the cheapest way to move mass from one side to the other."""

from pathlib import Path
from typing import Annotated

import typer

from matchless.cli.common_flags import MachineFlags
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.matching_flags import (
    EdgesFlag,
    LimitFlags,
    SolveFlags,
    TableFlags,
    VectorFlags,
    WeightFlags,
)


def transport(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="LEFT RIGHT | COSTS", help="Two tables or arrays, or given costs."),
    ],
    weights: WeightFlags,
    table: TableFlags,
    vectors: VectorFlags,
    limits: LimitFlags,
    flags: SolveFlags,
    machine: MachineFlags,
    edges: EdgesFlag = False,
) -> None:
    """Move the left rows' weights to the right rows at the least total cost.

    A row's weight may be divided among several partners. Writes left,right,mass,cost to standard
    output or -o, and a summary to standard error. The cost is that of one unit of mass.
    """
    from matchless.cli.problems import Question
    from matchless.cli.solving import answer

    answer(Question(files, table, vectors, limits, weights=weights, edges=edges), machine, flags)


def register(app: typer.Typer) -> None:
    app.command("transport")(with_flag_groups(transport))
