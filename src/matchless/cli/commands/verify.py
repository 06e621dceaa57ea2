"""``matchless verify``: whether a file of pairs is allowed and optimal."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from matchless.cli.common_flags import MachineFlags
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.matching_flags import EdgesFlag, RuleFlags, TableFlags, VectorFlags


def verify(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT... PAIRS", help="What match or assign was given, then the pairs."
        ),
    ],
    table: TableFlags,
    vectors: VectorFlags,
    rules: RuleFlags,
    machine: MachineFlags,
    edges: EdgesFlag = False,
    certificate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The saved proof. Default: solve again for one."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Give the verdict as JSON.")] = False,
) -> None:
    """Check that a file of pairs is allowed and optimal.

    Give the files and flags of the problem as for match or assign. The pairs may come from any
    program. The status is 0 only if they are proved optimal.
    """
    from matchless.cli import problems, summaries
    from matchless.files.certificates import load_certificate
    from matchless.files.problems.pairs import read_pairs
    from matchless.runtime.errors import InputError

    inputs = files[:-1]
    if len(inputs) == 1 and vectors == VectorFlags():
        problem = problems.cost_problem(inputs[0], table, edges, rules)
    elif inputs and not edges:
        problem = problems.vector_problem(inputs, table, vectors, rules)
    else:
        raise InputError("give LEFT RIGHT PAIRS, or COSTS PAIRS, or FILE PAIRS with --split.")
    pairs = read_pairs(files[-1], problem.left, problem.right)[:2]
    if certificate is None:
        proof = problem.solve(**asdict(machine))
    else:
        proof = load_certificate(certificate, problem.shape)
    verdict = problem.verify(proof, pairs=pairs, **asdict(machine))
    summary = summaries.summarise_verdict(problem, verdict, len(pairs[0]))
    print(summaries.as_json(summary) if as_json else summaries.verdict_as_text(summary))
    if not verdict:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command("verify")(with_flag_groups(verify))
