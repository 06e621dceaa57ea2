"""What the command notices about a problem before it is solved."""

from typing import Any

import numpy as np

from matchless.files.problems.sides import Side
from matchless.frames import Note
from matchless.frames.coordinates import column_shares
from matchless.frames.sides import Sides
from matchless.runtime.errors import InputError, Option


def refuse_unusable_rows(side: Side, vectors: Any, metric: str) -> None:
    """Name the file and the row where the solver would know only x or y."""
    is_dense = isinstance(vectors, np.ndarray)
    values = vectors if is_dense else vectors.data
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        sums = np.asarray((0 * vectors).sum(axis=1)).ravel()
        raise InputError(
            "{place} holds NaN or infinity. To leave rows with NaN unmatched, use {skip}.",
            place=side.place(int(np.isnan(sums).argmax())),
            skip=Option("missing", "skip"),
        )
    if metric == "haversine" and is_dense and (far := np.abs(vectors[:, 0]) > 90).any():
        raise InputError(
            f"{side.place(int(far.argmax()))}: {vectors[far.argmax(), 0]:g} is no latitude. "
            "Latitude comes first: are the two columns swapped?"
        )
    if metric == "cosine":
        used = vectors.any(axis=1) if is_dense else vectors.count_nonzero(axis=1)
        if not used.all():
            raise InputError(
                "{place}: every value is zero, so it has no cosine. To leave such rows unmatched, "
                "use {skip}.",
                place=side.place(int(np.argmin(used))),
                skip=Option("missing", "skip"),
            )


def on_scales(sides: Sides) -> list[Note]:
    """Return a warning if one or two columns make up nearly all of the distance."""
    distances = "sqeuclidean", "euclidean", "cityblock", "cosine"
    if sides.coordinates is None or sides.metric not in distances:
        return []
    shares = column_shares(sides.arrays[0], sides.arrays[1], sides.metric != "cityblock")
    order = np.argsort(-shares)
    for count, least in (1, 0.9), (2, 0.99):
        if len(shares) >= 2 * count and (share := shares[order[:count]].sum()) >= least:
            names = " and ".join(sides.coordinates.names[j] for j in order[:count])
            amount = "over 99%" if share > 0.99 else f"{share:.0%}"
            return [
                Note(
                    f"{names} make{'s' * (count == 1)} up {amount} of the distance; "
                    "--standardize puts the columns on one scale."
                )
            ]
    return []


def on_groups(sides: Sides, left: Side) -> list[Note]:
    """Return a warning if some left members' group is empty on the right."""
    if sides.groups is None:
        return []
    mine, theirs = sides.groups
    alone = ~np.isin(mine, np.delete(theirs, sides.skipped[1]))
    alone[sides.skipped[0]] = False
    members = left.describe(np.flatnonzero(alone))
    return [Note(f"Nothing on the right is in the group of left {members}.")] * bool(members)
