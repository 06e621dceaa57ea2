"""The course of ``match``, ``assign`` and ``transport``: check, read, solve, write, report."""

import sys
from dataclasses import asdict
from pathlib import Path

from matchless.assignment.result import Matching, Plan
from matchless.cli import summaries
from matchless.cli.common_flags import MachineFlags
from matchless.cli.matching_flags import SolveFlags
from matchless.cli.outputs import check_outputs
from matchless.cli.problems import Problem, Question
from matchless.files.certificates import load_certificate, save_certificate
from matchless.files.problems.pairs import kept_columns, write_pairs


def _plot(problem: Problem, result: Matching | Plan, path: Path) -> None:
    from matchless.plots.matching import plot_sides
    from matchless.plots.saving import save_figure

    save_figure(plot_sides(result, problem.sides, summaries.units(problem)), path)


def answer(question: Question, machine: MachineFlags, flags: SolveFlags) -> None:
    """Solve the problem in ``question``, write what ``flags`` ask for, and print the summary."""
    inputs = [*question.inputs(), flags.warm_start]
    check_outputs(flags.certificate, table=flags.output, plot=flags.plot, inputs=inputs)
    problem = question.read()
    earlier = flags.warm_start and load_certificate(
        flags.warm_start, problem.shape, problem.divisible
    )
    kept = kept_columns(problem.left, problem.right, flags.keep or ())
    result, seconds = problem.solve(
        **asdict(machine), time_limit=flags.time_limit, warm_start=earlier, seed=flags.seed
    )
    summary = summaries.summarise(problem, result, seconds)
    if not result.optimal:
        summary["notes"].append(summaries.shortfall(result))

    write_pairs(
        result.rows,
        result.cols,
        result.pair_values(),
        problem.left,
        problem.right,
        flags.output,
        unmatched=flags.unmatched,
        kept=kept,
    )
    if flags.certificate is not None:
        save_certificate(result, flags.certificate, problem.settings)
    if not flags.as_json:
        print(summaries.as_text(summary), file=sys.stderr)
    elif flags.output is None:
        print(summaries.as_json(summary), file=sys.stderr)
    else:
        print(summaries.as_json(summary))
        if not result.optimal:
            print(summary["notes"][-1], file=sys.stderr)
    if flags.plot is not None:
        _plot(problem, result, flags.plot)
