"""The flags of ``match``, ``assign``, ``transport`` and ``verify``."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from matchless.cli.common_flags import Maximize, Missing, MissingRule, ReadingFlags


class Metric(StrEnum):
    sqeuclidean = "sqeuclidean"
    euclidean = "euclidean"
    cityblock = "cityblock"
    cosine = "cosine"
    dot = "dot"
    mahalanobis = "mahalanobis"
    haversine = "haversine"


def cost(text: str) -> float:
    """Return a whole number as an int, which keeps its digits past 2^53."""
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


@dataclass(frozen=True)
class TableFlags(ReadingFlags):
    """Which columns of the input to use, and for what."""

    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Columns to use; * is a wildcard. Default: all with numbers."),
    ] = None
    id_column: Annotated[
        str | None,
        Option("--id", metavar="COLUMN", help="Column that names the rows. Default: 0, 1, ..."),
    ] = None
    exclude: Annotated[
        list[str] | None, Option(metavar="A,B", help="Use all columns but these, and ids.")
    ] = None
    missing: Missing = MissingRule.error


@dataclass(frozen=True)
class VectorFlags:
    """What a pair of rows costs."""

    split: Annotated[
        str | None,
        Option(
            metavar="COLUMN[=VALUE]", help="Match one file's rows with 1 (or VALUE) to the rest."
        ),
    ] = None
    metric: Annotated[
        Metric | None, Option(help="A pair's cost. Default: sqeuclidean, or haversine for places.")
    ] = None
    categories: Annotated[
        list[str] | None, Option(metavar="A,B", help="Coordinates whose numbers are only codes.")
    ] = None
    standardize: Annotated[
        bool, Option("--standardize", help="Give each column mean 0 and deviation 1 first.")
    ] = False
    covariance: Annotated[
        Path | None,
        Option(metavar="FILE", help="The matrix for mahalanobis. Default: pooled within sides."),
    ] = None
    calipers: Annotated[
        list[str] | None,
        Option(
            "--caliper",
            metavar="COLUMN=WIDTH",
            help="Largest difference: 2, 0.2sd, or right less left as 0..30. Repeatable.",
        ),
    ] = None
    groups: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns in which a pair must be equal.")
    ] = None


@dataclass(frozen=True)
class LimitFlags:
    """Which pairs are allowed, and which total is best."""

    maximize: Maximize = False
    partial: Annotated[
        bool, Option("--partial", help="Match as much as possible, then at the least cost.")
    ] = False
    max_cost: Annotated[
        float | None, Option(parser=cost, metavar="COST", help="Forbid pairs that cost more.")
    ] = None
    min_score: Annotated[
        float | None,
        Option(parser=cost, metavar="SCORE", help="With --maximize, forbid pairs that score less."),
    ] = None
    row_groups: Annotated[
        str | None, Option(metavar="COLUMN|FILE", help="Left labels; only equal labels may pair.")
    ] = None
    col_groups: Annotated[
        str | None, Option(metavar="COLUMN|FILE", help="Right labels, to go with --row-groups.")
    ] = None


@dataclass(frozen=True)
class CountFlags:
    """How many partners each member of a matching has."""

    unmatched_cost: Annotated[
        float | None,
        Option(parser=cost, metavar="COST", help="Optimise the sum of (cost - COST) over pairs."),
    ] = None
    ratio: Annotated[
        str | None,
        Option(metavar="N|COLUMN|FILE", help="Partners for each left row, everyone's first first."),
    ] = None
    row_capacity: Annotated[
        str | None, Option(metavar="N|COLUMN|FILE", help="Most partners for each left row.")
    ] = None
    col_capacity: Annotated[
        str | None, Option(metavar="N|COLUMN|FILE", help="Most partners for each on the right.")
    ] = None
    row_minimum: Annotated[
        str | None, Option(metavar="N|COLUMN|FILE", help="Fewest partners for each left row.")
    ] = None
    col_minimum: Annotated[
        str | None, Option(metavar="N|COLUMN|FILE", help="Fewest partners for each on the right.")
    ] = None


@dataclass(frozen=True)
class WeightFlags:
    """How much mass each member of a transport problem has, and how much of it moves."""

    weights: Annotated[
        str | None,
        Option(metavar="COLUMN[=COLUMN]", help="Both sides' weights. Default: equal, 1 in all."),
    ] = None
    a: Annotated[
        str | None, Option("--row-weights", metavar="COLUMN|FILE", help="The left weights.")
    ] = None
    b: Annotated[
        str | None, Option("--col-weights", metavar="COLUMN|FILE", help="The right weights.")
    ] = None
    normalize: Annotated[
        bool, Option("--normalize", help="Scale each side's weights to a total of 1.")
    ] = False
    mass: Annotated[float | None, Option(min=0, metavar="AMOUNT", help="Move only this much.")] = (
        None
    )


@dataclass(frozen=True)
class SolveFlags:
    """How long to search, from where, and what to write."""

    time_limit: Annotated[
        float | None,
        Option(min=0, metavar="SECONDS", help="Stop with the best pairs so far, and their gap."),
    ] = None
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Break ties at random. Default: by file order.")
    ] = None
    warm_start: Annotated[
        Path | None, Option(metavar="FILE", help="Start from a similar problem's certificate.")
    ] = None
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Pairs as .csv, .tsv or .parquet."),
    ] = None
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Write these columns of both sides too.")
    ] = None
    unmatched: Annotated[
        bool, Option("--unmatched", help="List the rows without a partner too.")
    ] = False
    certificate: Annotated[
        Path | None, Option(metavar="FILE", help="Save the proof, for verify or --warm-start.")
    ] = None
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the result as .png, .svg or .pdf.")
    ] = None
    as_json: Annotated[
        bool, Option("--json", help="Give the summary as JSON; with -o, on standard output.")
    ] = False


EdgesFlag = Annotated[
    bool, Option("--edges", help="The table lists the allowed pairs as left, right, cost.")
]
