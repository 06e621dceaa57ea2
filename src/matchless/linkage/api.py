"""``link``: read the registers, score their likely pairs, and choose the best links."""

import numpy as np
from scipy import sparse

from matchless.assignment.api import assign
from matchless.files.problems.vectors import is_id
from matchless.files.tables import open_table
from matchless.frames import Names, Note, Table, Tabular, column_pairs, group_codes
from matchless.frames.selection import Pair, positions_in_either
from matchless.frames.table import listed
from matchless.linkage.duplicates import Copies
from matchless.linkage.fields import read_field
from matchless.linkage.known import Known, read_known
from matchless.linkage.learned import FEWEST_LINKS
from matchless.linkage.pairs import Pairs
from matchless.linkage.result import Links
from matchless.linkage.scoring import score_pairs
from matchless.linkage.weights import chances_of_links
from matchless.runtime.checks import real_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.extras import require
from matchless.runtime.run import Run
from matchless.runtime.types import FilePath

# Each column adds 20 coefficients to the model. Vectors of more belong to `match`.
MAX_COLUMNS = 64


def link(
    left: Tabular | FilePath,
    right: Tabular | FilePath,
    columns: Names | None = None,
    known: Known | None = None,
    *,
    exclude: Names | None = None,
    groups: Names | None = None,
    threshold: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Links:
    """Find the records of two registers that describe the same thing, one-to-one.

    What agreement in each column is worth, and how much it takes to make a link, are both learned
    from the registers themselves. A record that has no counterpart stays unlinked.

    Args:
        left: A data frame, a mapping of columns or the path of a file.
        right: The other register.
        columns: The text, numbers and dates to compare. ``"name=title"`` pairs two names. By
            default, all columns that both have, except those named like an id.
        known: True links, which are kept and learned from: pairs of positions, ``(rows, cols)``, or
            a table with the columns ``left`` and ``right`` of ``Links.to_frame``. From 20 links
            on, this needs the extra ``torch``.
        exclude: Columns not to compare.
        groups: Blocking columns, in which linked records must be equal. A record that is empty
            in one stays unlinked.
        threshold: The price of a link, in the bits of ``Links.scores``. By default, the score at
            which a link is as likely as not, given how well records agree by chance.
        threads: The most threads to use.
        progress: Whether long work shows a bar. By default it does in a terminal.

    Example:
        >>> ours = {"name": ["Ada Lovelace", "Alan Turing", "Emmy Noether"]}
        >>> theirs = {"name": ["Noether, Emmy", "Kurt Gödel", "Ada Lovelase"]}
        >>> links = link(ours, theirs, columns=["name"])
        >>> links.rows.tolist(), links.cols.tolist()
        ([0, 2], [2, 0])
    """
    left, right = open_table(left, "left"), open_table(right, "right")
    threshold = None if threshold is None else real_number(threshold, "threshold")
    given, notes = read_known(known, left, right), [*left.notes, *right.notes]
    if len(given) >= FEWEST_LINKS:
        require("torch")
    blocking = column_pairs(left, right, groups)
    compared = _compared_columns(left, right, columns, exclude, blocking, notes)

    with Run(threads, progress=progress, description="Reading", seed=0) as run:
        fields = [read_field(left[i], right[j]) for i, j in compared]
        blocks = np.zeros(len(left) + len(right), np.int64)
        if blocking:
            blocks = np.concatenate(group_codes([(left[i], right[j]) for i, j in blocking]))
        if gaps := np.count_nonzero(blocks < 0):
            note = "Records that are empty in {groups} stay unlinked: {count:,}."
            notes.append(Note(note, groups=Option("groups"), count=gaps))
        mine, theirs = (
            Copies(
                [blocks[side], *(field.codes[side] for field in fields)], blocks[side] >= 0, ends
            )
            for side, ends in zip((np.s_[: len(left)], np.s_[len(left) :]), given.T, strict=True)
        )
        records = np.r_[mine.originals, len(left) + theirs.originals]
        pairs, is_known, scores, price = score_pairs(
            [field.take(records) for field in fields],
            blocks[records] if blocking else None,
            Pairs(
                mine.numbers[given[:, 0]],
                theirs.numbers[given[:, 1]],
                len(mine.originals),
                len(theirs.originals),
            ),
            run,
        )
        probabilities = chances_of_links(pairs, scores - price.threshold, is_known)
        if threshold is None:
            threshold = price.threshold
            notes += price.notes
        run.stage("Linking", 1)
        rows, cols, made = _choose(pairs, scores - threshold, is_known, mine, theirs, run)

    rejected, others = np.full(pairs.n + 1, -np.inf), np.ones(len(pairs.rows), bool)
    others[made] = False
    np.maximum.at(rejected, pairs.rows[others], scores[others])
    # Nothing tells which of several copies is the one.
    copies = np.maximum(mine.counts[pairs.rows[made]], theirs.counts[pairs.cols[made]])
    return Links(
        rows,
        cols,
        scores[made].astype(np.float64),
        probabilities[made] / copies,
        threshold,
        np.flatnonzero(np.bincount(rows, minlength=len(left)) == 0),
        np.flatnonzero(np.bincount(cols, minlength=len(right)) == 0),
        rejected[mine.numbers],
        price.chance_scores.astype(np.float64),
        [left.names[i] for i, _ in compared],
        notes,
        left,
        right,
    )


def _compared_columns(
    left: Table,
    right: Table,
    columns: Names | None,
    exclude: Names | None,
    blocking: list[Pair],
    notes: list[Note],
) -> list[Pair]:
    names = [name for name in left.names if name in right] if columns is None else columns
    mine, theirs = positions_in_either(left, right, exclude)
    found = [
        (i, j) for i, j in column_pairs(left, right, names) if i not in mine and j not in theirs
    ]
    if columns is None:
        if ids := [left.names[i] for i, _ in found if is_id(left, i)]:
            note = "Left out {ids}, since two registers rarely share their ids. See {columns}."
            notes.append(Note(note, ids=listed(ids), columns=Option("columns")))
        found = [pair for pair in found if not is_id(left, pair[0]) and pair not in blocking]
    if not 1 <= len(found) <= MAX_COLUMNS:
        raise InputError(
            "there are {count:,} columns to compare; list 1 to {most}, as in {columns}.",
            count=len(found),
            most=MAX_COLUMNS,
            columns=Option("columns", ["name", "town=city"]),
        )
    return found


def _choose(
    pairs: Pairs, gains: np.ndarray, is_known: np.ndarray, mine: Copies, theirs: Copies, run: Run
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows and columns of the links of greatest total gain, and their pairs.

    A chosen pair links as many copies as both of its records have. The copies that are left over
    then compete for the records that are still free.
    """
    found, chosen = [], np.flatnonzero(is_known)
    while True:
        rows, cols = pairs.rows[chosen], pairs.cols[chosen]
        counts = np.minimum(mine.left_over[rows], theirs.left_over[cols])
        found.append([mine.take(rows, counts), theirs.take(cols, counts), chosen.repeat(counts)])
        is_free = (mine.left_over[pairs.rows] > 0) & (theirs.left_over[pairs.cols] > 0)
        if not len(free := np.flatnonzero(is_free & (gains > 0))):
            break
        graph = sparse.csr_array((gains[free], (pairs.rows[free], pairs.cols[free])), pairs[2:])
        best = assign(graph, maximize=True, unmatched_cost=0, threads=run.count, progress=False)
        if not len(chosen := pairs.find(best.rows, best.cols)):
            break
    rows, cols, made = np.hstack(found)
    order = np.argsort(rows)
    return rows[order], cols[order], made[order]
