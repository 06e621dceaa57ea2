"""``matchless verify``: whether a file of pairs is allowed and optimal."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from matchless.cli.common_flags import MachineFlags
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.matching_flags import (
    CountFlags,
    EdgesFlag,
    LimitFlags,
    TableFlags,
    VectorFlags,
    WeightFlags,
)


def verify(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT... PAIRS", help="The problem's files, then the pairs or plan."
        ),
    ],
    table: TableFlags,
    vectors: VectorFlags,
    limits: LimitFlags,
    counts: CountFlags,
    weights: WeightFlags,
    machine: MachineFlags,
    edges: EdgesFlag = False,
    certificate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The saved proof. Default: solve again for one."),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Plays no part.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Give the verdict as JSON.")] = False,
) -> None:
    """Check that a file of pairs is allowed and optimal.

    Give the files and flags of the problem as for match, assign or transport. The pairs may come
    from any program; with a column named mass they are a plan. The status is 0 only if they are
    proved optimal.
    """
    from matchless.cli import summaries
    from matchless.cli.problems import Question
    from matchless.files.certificates import load_certificate, saved_options
    from matchless.files.problems.pairs import PairsFile
    from matchless.runtime.errors import InputError

    if len(files) < 2:
        raise InputError("give LEFT RIGHT PAIRS, or COSTS PAIRS, or FILE PAIRS with --split.")
    given = PairsFile(files[-1])
    if weights != WeightFlags() and not given.is_plan:
        raise InputError(f"{files[-1]} has no column named mass, which a transport plan needs.")
    question = Question(
        files[:-1], table, vectors, limits, counts, weights if given.is_plan else None, edges
    )
    problem = question.read()
    pairs = given.read(problem.left, problem.right)
    if certificate is None:
        proof, _ = problem.solve(**asdict(machine))
    else:
        proof = load_certificate(certificate, problem.shape, problem.divisible)
    verdict = problem.verify(proof, pairs=pairs, **asdict(machine))
    summary = summaries.summarise_verdict(problem, verdict, len(pairs[0]))
    if certificate is not None:
        summary["notes"] += summaries.other_options(saved_options(certificate), problem.settings)
    print(summaries.as_json(summary) if as_json else summaries.verdict_as_text(summary))
    if not verdict:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command("verify")(with_flag_groups(verify))
