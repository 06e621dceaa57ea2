"""``matchless align``: the rigid motion that lays one cloud on another."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from matchless.cli.common_flags import Seed, ShowProgress, Threads
from matchless.cli.outputs import check_outputs

_FORMATS = "PLY, OBJ, OFF, XYZ, a table or .npy."


def align(
    source: Annotated[Path, Argument(metavar="SOURCE", help=f"The cloud to move: {_FORMATS}")],
    target: Annotated[Path, Argument(metavar="TARGET", help="The cloud that stays.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The moved source: points and faces only."),
    ] = None,
    pairs: Annotated[
        Path | None, Option(metavar="FILE", help="left,right,cost: indices, squared distance.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="A picture of colours carried over the pairs.")
    ] = None,
    max_distance: Annotated[
        float | None, Option(metavar="D", help="Farthest pair. Default: 3.5 times the median.")
    ] = None,
    reflection: Annotated[bool, Option("--reflection", help="Allow a mirror image.")] = False,
    starts: Annotated[
        int, Option(min=0, metavar="N", help="Random poses to try, where needed.")
    ] = 200,
    time_limit: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Stop with the best pose so far.")
    ] = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: ShowProgress = None,
) -> None:
    """Lay one cloud of points on another, from any pose and with no known pairs.

    Writes the motion to standard output as a homogeneous matrix (4 x 4 in three dimensions), and a
    summary to standard error. The status is 1 if the pose cannot be trusted.
    """
    import numpy as np

    from matchless import shapes
    from matchless.files import meshes
    from matchless.files.output import write_table
    from matchless.shapes.clouds import holes_in

    check_outputs(output, table=pairs, plot=plot, inputs=[source, target])
    moving, still = meshes.read_mesh(source), meshes.read_mesh(target)
    if output is not None:
        meshes.check_mesh_format(output, moving.vertices.shape[1])

    result = shapes.align(
        moving.vertices,
        still.vertices,
        max_distance=max_distance,
        reflection=reflection,
        starts=starts,
        seed=seed,
        threads=threads,
        time_limit=time_limit,
        progress=progress,
    )
    np.savetxt(sys.stdout, result.matrix, "%s")
    found, holes = result.matching, holes_in(moving.vertices)
    moved = moving.vertices.copy()  # Holes stay as the scanner wrote them.
    moved[~holes] = result.apply(moved[~holes])
    target_holes = holes_in(still.vertices)
    if output is not None:
        meshes.write_mesh(output, meshes.Mesh(moved, moving.faces))
    if pairs is not None:
        write_table({"left": found.rows, "right": found.cols, "cost": found.costs}, pairs)
    if plot is not None:
        from matchless.plots.saving import save_figure
        from matchless.plots.shapes import plot_correspondence

        shown = np.where(holes[:, None], np.nan, moved)
        shown_target = np.where(target_holes[:, None], np.nan, still.vertices)
        save_figure(plot_correspondence(shown, shown_target, found), plot)
    if holes.any() or target_holes.any():
        print(
            f"Left out holes: {holes.sum():,} in {source} and {target_holes.sum():,} in {target}.",
            file=sys.stderr,
        )
    print(
        f"Paired {len(found.rows):,} points, {result.overlap:.0%} of the smaller cloud, within "
        f"{result.max_distance:.3g}. Root mean square distance {result.rms:.3g}.",
        file=sys.stderr,
    )
    if not result.reliable:
        print(f"matchless: this pose cannot be trusted: {result.doubt}.", file=sys.stderr)
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command("align")(align)
