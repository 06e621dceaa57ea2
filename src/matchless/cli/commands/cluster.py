"""``matchless cluster``: the rows of a file in clusters of bounded size."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from matchless.cli.common_flags import MachineFlags, Missing, MissingRule, ReadingFlags, Seed
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.outputs import check_outputs

if TYPE_CHECKING:
    import numpy as np

    from matchless.frames import Note, Table

_DOMINANT = 0.9  # A column with this share of the variance decides the clusters nearly alone.


@dataclass(frozen=True)
class ModelFlags:
    """The arguments of ``BalancedKMeans``."""

    n_clusters: Annotated[int, Option("--clusters", "-k", min=1, metavar="K", help="How many.")]
    size_min: Annotated[
        int | None, Option(min=0, metavar="N", help="Fewest rows each. Default: equal sizes.")
    ] = None
    size_max: Annotated[int | None, Option(min=1, metavar="N", help="Most rows each.")] = None
    n_init: Annotated[int, Option("--starts", min=1, metavar="N", help="Starts to try.")] = 1
    max_iter: Annotated[
        int, Option("--max-steps", min=1, metavar="N", help="Most steps of one start.")
    ] = 300


@dataclass(frozen=True)
class ColumnFlags:
    """Which columns are the coordinates, and how they are measured."""

    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Columns to use; * is a wildcard. Default: all with numbers."),
    ] = None
    exclude: Annotated[
        list[str] | None, Option(metavar="A,B", help="Use all columns but these, and ids.")
    ] = None
    standardize: Annotated[
        bool, Option("--standardize", help="Give each column mean 0 and deviation 1 first.")
    ] = False
    missing: Missing = MissingRule.error


def cluster(
    file: Annotated[Path, Argument(metavar="FILE", help="A table or array, a point in each row.")],
    model: ModelFlags,
    coordinates: ColumnFlags,
    reading: ReadingFlags,
    machine: MachineFlags,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The rows as .csv, .tsv or .parquet."),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Split the rows of a file into compact clusters of equal or bounded size.

    Writes the file's columns and a column cluster, from 0, to standard output or -o, and a summary
    to standard error.
    """
    import numpy as np

    from matchless.cli.wording import FlagWording
    from matchless.clustering import BalancedKMeans
    from matchless.files.arrays import read_source
    from matchless.files.output import write_table
    from matchless.frames.columns import with_gaps
    from matchless.frames.table import ArrayTable
    from matchless.runtime.errors import InputError

    check_outputs(table=output, inputs=[file])
    table = read_source(file, reading.dialect())
    if "cluster" in table:
        raise InputError(f"{file} has a column 'cluster' already; rename it.")
    points, is_used, notes = _points(table, coordinates)
    random = np.random.RandomState(np.random.PCG64(seed))
    fitted = BalancedKMeans(**asdict(model), **asdict(machine), random_state=random).fit(points)

    labels = np.zeros(len(table), np.int64)
    labels[is_used] = fitted.labels_
    own = {} if isinstance(table, ArrayTable) else {name: table[name] for name in table.names}
    write_table(own | {"cluster": with_gaps(labels, ~is_used)}, output)
    sizes = np.bincount(fitted.labels_, minlength=model.n_clusters)
    print(
        f"Put {len(points):,} of {len(table):,} rows in {len(sizes):,} clusters of "
        f"{sizes.min():,} to {sizes.max():,}. Inertia {fitted.inertia_:.6g} after "
        f"{fitted.n_iter_} of at most {model.max_iter} steps.",
        *(note.worded(FlagWording()) for note in notes),
        sep="\n",
        file=sys.stderr,
    )


def _points(table: "Table", flags: ColumnFlags) -> tuple["np.ndarray", "np.ndarray", list["Note"]]:
    """Return the coordinates of the complete rows, which rows those are, and notes for the user."""
    from matchless import frames
    from matchless.costs.metrics import EARTH_RADIUS, on_sphere
    from matchless.files.problems.vectors import gather_vectors
    from matchless.frames.coordinates import column_shares
    from matchless.frames.selection import latitude_longitude
    from matchless.runtime import errors

    chosen = gather_vectors(table, table, columns=flags.columns or (), exclude=flags.exclude or ())
    positions = range(table.width) if chosen.columns is None else [i for i, _ in chosen.columns]
    if not (columns := [table[position] for position in positions]):
        raise errors.InputError("there is no column to cluster by; list some with --columns.")
    table.refuse_totals(positions)
    is_used = frames.complete_rows(columns, len(table), flags.missing.value)
    found = frames.encode([[column] for column in columns], compact=True)
    found, notes = found if is_used.all() else found.take(is_used), chosen.notes
    if flags.standardize:
        return frames.standardize(*found.values, variables=found.variables)[0], is_used, notes
    (points,) = found.for_distance()
    if len(found.names) == 2 and (places := latitude_longitude(found.names)):
        notes.append(frames.Note("Latitude and longitude were measured on the globe, in km."))
        return on_sphere(points[:, places], table.label) * EARTH_RADIUS, is_used, notes
    shares = column_shares(points, points) if len(points) else points
    if shares.size > 1 and shares.max() > _DOMINANT:
        note = "{name!r} makes up {share:.0%} of the distance; see {option}."
        name, option = found.names[shares.argmax()], errors.Option("standardize")
        notes.append(frames.Note(note, name=name, share=shares.max(), option=option))
    return points, is_used, notes


def register(app: typer.Typer) -> None:
    app.command("cluster")(with_flag_groups(cluster))
