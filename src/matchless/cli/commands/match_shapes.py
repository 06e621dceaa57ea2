"""``matchless match-shapes``: which point of one shape is which point of another."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from matchless.cli.common_flags import Seed, ShowProgress, Threads
from matchless.cli.outputs import check_outputs


def match_shapes(
    source: Annotated[Path, Argument(metavar="SOURCE", help="A mesh, or a cloud on a surface.")],
    target: Annotated[Path, Argument(metavar="TARGET", help="Another of the same kind.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The pairs. Default: standard output."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="A picture of colours carried over the pairs.")
    ] = None,
    bijective: Annotated[
        bool, Option("--bijective", help="Give no two source points the same partner.")
    ] = False,
    seed: Seed = 0,
    threads: Threads = None,
    progress: ShowProgress = None,
) -> None:
    """Match the points of two shapes that bend, such as two people or two poses of an animal.

    Writes the columns left and right: each source vertex and its target vertex, counted from 0.
    """
    import numpy as np

    from matchless import shapes
    from matchless.files.meshes import read_mesh
    from matchless.files.output import write_table

    check_outputs(table=output, plot=plot, inputs=[source, target])
    ours, theirs = read_mesh(source), read_mesh(target)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        matches = shapes.match_shapes(
            ours.vertices,
            theirs.vertices,
            ours.faces,
            theirs.faces,
            bijective=bijective,
            seed=seed,
            threads=threads,
            progress=progress,
        )
    write_table({"left": np.arange(len(matches)), "right": matches}, output)
    if plot is not None:
        from matchless.plots.saving import save_figure
        from matchless.plots.shapes import plot_correspondence

        save_figure(plot_correspondence(ours.vertices, theirs.vertices, matches), plot)
    print(
        f"Matched {len(matches):,} points to {len(np.unique(matches)):,} of the target's "
        f"{len(theirs.vertices):,}.",
        file=sys.stderr,
    )
    for doubt in doubts:
        print(f"matchless: {doubt.message}", file=sys.stderr)


def register(app: typer.Typer) -> None:
    app.command("match-shapes")(match_shapes)
