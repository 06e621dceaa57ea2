"""``matchless link``: the records of two files that describe the same thing."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from matchless.cli.common_flags import ReadingFlags, ShowProgress, Threads
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.outputs import check_outputs

_DOUBTFUL = 0.9  # The summary counts the links that are less probable than this.


def link(
    left: Annotated[Path, Argument(metavar="LEFT", help="A table with a record in each row.")],
    right: Annotated[Path, Argument(metavar="RIGHT", help="The other register.")],
    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B=C", help="Text, numbers and dates to compare. Default: all shared."),
    ] = None,
    groups: Annotated[
        list[str] | None, Option(metavar="A,B", help="Blocking columns, in which links are equal.")
    ] = None,
    id_column: Annotated[
        str | None,
        Option("--id", metavar="COLUMN", help="Column that names the rows. Default: 0, 1, ..."),
    ] = None,
    known: Annotated[
        Path | None, Option(metavar="FILE", help="True links to learn from: left id, right id.")
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="BITS", help="A link's least score. Default: from the data.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Links as .csv, .tsv or .parquet."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Write only these columns. Default: all.")
    ] = None,
    unmatched: Annotated[
        bool, Option("--unmatched", help="List the records without a link too.")
    ] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the scores as .png, .svg or .pdf.")
    ] = None,
    *,
    reading: ReadingFlags,
    threads: Threads = None,
    progress: ShowProgress = None,
) -> None:
    """Link the records of two registers one-to-one, despite typing errors and gaps.

    Writes left,right,score,probability and both files' columns to standard output or -o, and a
    summary to standard error. Records that have no counterpart stay unlinked.
    """
    import numpy as np

    from matchless import linkage
    from matchless.cli.wording import FlagWording
    from matchless.files.problems.pairs import PairsFile, kept_columns, write_pairs
    from matchless.files.problems.sides import Side
    from matchless.files.tables import open_table
    from matchless.frames.selection import column_pair

    check_outputs(table=output, plot=plot, inputs=[left, right, known])
    ours, theirs = (open_table(path, dialect=reading.dialect()) for path in (left, right))
    ids = (None, None) if id_column is None else column_pair(ours, theirs, id_column)
    sides = Side.of_rows(ours, ids[0]), Side.of_rows(theirs, ids[1])
    kept = kept_columns(*sides, keep or ["*"])
    links = linkage.link(
        ours,
        theirs,
        columns or None,
        None if known is None else np.column_stack(PairsFile(known).read(*sides)[:2]),
        exclude=None if columns or ids[0] is None else [ours.names[ids[0]]],
        groups=groups,
        threshold=threshold,
        threads=threads,
        progress=progress,
    )
    values = {"score": links.scores.round(3), "probability": links.probabilities.round(4)}
    write_pairs(links.rows, links.cols, values, *sides, output, unmatched=unmatched, kept=kept)
    print(
        f"Linked {len(links):,} of {len(ours):,} and {len(theirs):,} records "
        f"by {', '.join(links.columns)}.",
        f"The threshold is {links.threshold:.2f} bits. Links with a probability under {_DOUBTFUL}: "
        f"{np.count_nonzero(links.probabilities < _DOUBTFUL):,}.",
        *(note.worded(FlagWording()) for note in links.notes),
        sep="\n",
        file=sys.stderr,
    )
    if plot is not None:
        from matchless.plots.linkage import plot_scores
        from matchless.plots.saving import save_figure

        save_figure(plot_scores(links), plot)


def register(app: typer.Typer) -> None:
    app.command("link")(with_flag_groups(link))
