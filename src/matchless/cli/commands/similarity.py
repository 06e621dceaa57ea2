"""``matchless similarity``: learn from a table of pairs, recommend and evaluate."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from matchless.cli.common_flags import Device, ReadingFlags, Seed, ShowProgress, Threads
from matchless.cli.flag_groups import with_flag_groups
from matchless.cli.outputs import check_outputs

if TYPE_CHECKING:
    from matchless.similarity import TwoTower


class TowerKind(StrEnum):
    ids = "ids"
    linear = "linear"
    mlp = "mlp"


Model = Annotated[Path, Argument(metavar="MODEL", help="A file that fit wrote.")]
Columns = Annotated[
    str | None,
    Option(metavar="ROW,COL[,VALUE]", help="Default: a rating or value, and the first two others."),
]
Length = Annotated[int, Option("-k", min=1, metavar="N", help="The length of each list.")]
Allow = Annotated[
    Path | None, Option(metavar="FILE", help="Choose only among these column ids, one a line.")
]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="A .csv, .tsv or .parquet file.")
]


@dataclass(frozen=True)
class PlacementFlags:
    """Where to work."""

    threads: Threads = None
    device: Device = None


@dataclass(frozen=True)
class TrainingFlags:
    """Arguments of ``TwoTower``, under the same names."""

    dimension: Annotated[
        int | None, Option(min=1, metavar="N", help="Of the embeddings. Default: searched.")
    ] = None
    values: Annotated[
        str | None,
        Option(metavar="KIND", help="ratings, counts or signs. Default: as they suggest."),
    ] = None
    loss: Annotated[str | None, Option(metavar="squared|logistic", help="Default: by tower.")] = (
        None
    )
    graded: Annotated[bool, Option("--graded", help="Fit the values themselves.")] = False
    omega: Annotated[
        float | None, Option(metavar="X", help="Weight of an unobserved pair. Default: searched.")
    ] = None
    regularization: Annotated[float | None, Option(metavar="X", help="Default: searched.")] = None
    optimizer: Annotated[
        str | None, Option(metavar="NAME", help="newton, alternating, gd, sampling or sogram.")
    ] = None
    max_steps: Annotated[int | None, Option(min=1, metavar="N", help="Of any one run.")] = None
    time_limit: Annotated[float | None, Option(min=0, metavar="SECONDS", help="In all.")] = None
    seed: Seed = 0
    host_cache: Annotated[
        bool | None, Option(help="Keep the model off the GPU. Default: if it does not fit.")
    ] = None
    progress: ShowProgress = None


def fit(
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="A table of row ids and column ids.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    training: TrainingFlags,
    machine: PlacementFlags,
    reading: ReadingFlags,
    columns: Columns = None,
    row_features: Annotated[
        Path | None, Option(metavar="FILE", help="A table of row ids, numbers and words.")
    ] = None,
    col_features: Annotated[Path | None, Option(metavar="FILE", help="Likewise.")] = None,
    towers: Annotated[
        TowerKind, Option(help="Without features, linear is ids.")
    ] = TowerKind.linear,
    validation: Annotated[
        float, Option(metavar="SHARE", help="Of the pairs, held back to choose settings by.")
    ] = 0.2,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Save progress here, and resume from it.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the training history.")] = None,
) -> None:
    """Learn which rows and columns go together, from a table of pairs that do."""
    check_outputs(output, checkpoint, plot=plot, inputs=[pairs, row_features, col_features])
    from matchless.files.tables import open_table
    from matchless.similarity import MLP, IdTable, Linear, TwoTower
    from matchless.similarity.data.interactions import read_interactions

    tower = {"ids": IdTable, "linear": Linear, "mlp": MLP}[towers]()
    model = TwoTower(row_tower=tower, col_tower=tower, **asdict(training), **asdict(machine))
    dialect = reading.dialect()
    table = read_interactions(pairs, columns=_names(columns), dialect=dialect)
    row_table, col_table = (
        path and open_table(path, dialect=replace(dialect, header=None))
        for path in (row_features, col_features)
    )
    with _process_group(model) as rank:
        model.fit(
            table,
            row_features=row_table,
            col_features=col_table,
            validation=validation,
            checkpoint=checkpoint,
        )
        model.save(output)
    if rank == 0:
        print(_summary(model, table.values.nnz), file=sys.stderr)
        if plot is not None:
            from matchless.plots.saving import save_figure
            from matchless.plots.similarity import plot_history

            save_figure(plot_history(model.history), plot)


def recommend(
    model: Model,
    machine: PlacementFlags,
    rows: Annotated[
        list[str] | None, Argument(metavar="[ROW]...", help="Row ids. Default: every row.")
    ] = None,
    rows_from: Annotated[Path | None, Option(metavar="FILE", help="Row ids, one a line.")] = None,
    k: Length = 10,
    allow: Allow = None,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Do not leave out the pairs trained on.")
    ] = False,
    output: Output = None,
) -> None:
    """Write row,col,rank,score: the best columns for each row."""
    check_outputs(table=output, inputs=[model, rows_from, allow])
    import numpy as np

    from matchless.files.output import write_table

    loaded = _load(model, machine)
    rows = rows or None
    if rows_from is not None:
        rows = [*(rows or ()), *_id_list(rows_from, loaded)]
    allowed = _id_list(allow, loaded) if allow else None
    ids, scores = loaded.recommend(rows, k, allowed=allowed, exclude_seen=not include_seen)
    asked = np.array(rows).astype(loaded.row_ids.dtype) if rows else loaded.row_ids
    filled = np.nonzero(np.isfinite(scores))
    table = {"row": asked[filled[0]], "col": ids[filled], "rank": filled[1] + 1}
    write_table(table | {"score": scores[filled].astype(np.float64).round(6)}, output)


def evaluate(
    model: Model,
    test: Annotated[Path, Argument(metavar="TEST", help="A table of held-out pairs.")],
    machine: PlacementFlags,
    reading: ReadingFlags,
    k: Length = 10,
    columns: Columns = None,
    exclude: Annotated[
        Path | None, Option(metavar="FILE", help="More pairs to leave out of the lists.")
    ] = None,
    allow: Allow = None,
    output: Output = None,
) -> None:
    """Write MAP, recall and NDCG of the recommendations against held-out pairs."""
    check_outputs(table=output, inputs=[model, test, exclude, allow])
    from matchless.files.output import write_table
    from matchless.similarity.data.interactions import read_interactions

    loaded = _load(model, machine)
    allowed = _id_list(allow, loaded) if allow else None
    pairs = read_interactions(test, str(test), _names(columns), loaded.columns, reading.dialect())
    scores = loaded.evaluate(pairs, k, exclude=exclude, allowed=allowed)
    write_table({name: [round(value, 6)] for name, value in asdict(scores).items()}, output)


def _names(columns: str | None) -> list[str] | None:
    return None if columns is None else [name.strip() for name in columns.split(",")]


def _load(path: Path, machine: PlacementFlags) -> "TwoTower":
    from matchless.similarity import TwoTower

    return TwoTower.load(path, device=machine.device, threads=machine.threads)


def _id_list(path: Path, model: "TwoTower") -> list[str]:
    """Return the first column of a file, less a heading such as the one that was trained on."""
    from matchless.files.tables import read_table
    from matchless.frames.spellings import name_key

    ids = read_table(path, header=False).text(0)
    headings = map(name_key, ("id", "row", "col", *model.columns[:2]))
    return ids[1:] if name_key(ids[0]) in headings else ids


@contextmanager
def _process_group(model: "TwoTower") -> Iterator[int]:
    """Join the other processes that ``torchrun`` started, if it did, and yield this one's rank."""
    from torch import distributed

    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield 0
        return
    model.distributed = True
    if model.device == "cuda":
        model.device = f"cuda:{os.environ['LOCAL_RANK']}"
    distributed.init_process_group("nccl" if model.device not in (None, "cpu") else "gloo")
    try:
        yield distributed.get_rank()
    finally:
        distributed.destroy_process_group()


def _summary(model: "TwoTower", pairs: int) -> str:
    (*trials, final), names = model.history, model.columns
    values = ""
    if len(names) > 2 or model.feedback.kind != "signs":
        source = f"the values in {names[2]!r}" if len(names) > 2 else "repeated pairs"
        values = f"Read {source} as {'labels to fit' if model.graded else model.feedback}.\n"
    settings = ", ".join(f"{name} {value:.4g}" for name, value in asdict(final.settings).items())
    chosen = "Not validated"
    if scored := [run for run in trials if run.settings == final.settings]:
        chosen = f"Best of {len(trials)} trials, with validation NDCG@20 {scored[0].score:.4f}"
    return (
        f"Learned from {pairs:,} pairs of {len(model.row_ids):,} rows ({names[0]!r}) and "
        f"{len(model.col_ids):,} columns ({names[1]!r}).\n{values}"
        f"{chosen}: {settings}.\nFinal run: {final.checks[-1].step} steps, {final.status}."
    )


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    for command in (fit, recommend, evaluate):
        group.command(command.__name__)(with_flag_groups(command))
    app.add_typer(group, name="similarity", help="Learn a similarity from pairs, and rank by it.")
