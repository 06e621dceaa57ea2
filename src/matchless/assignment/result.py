"""What the solver returns, and the error that it raises when nothing can be returned."""

from dataclasses import dataclass, field

import numpy as np

from matchless.runtime.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Matching:
    """Pairs, sorted by row, and the evidence that they are optimal.

    Attributes:
        rows: The row of each pair.
        cols: The column of each pair.
        costs: The cost of each pair, in the caller's sign. Integer costs stay integers.
        total: The sum of ``costs``.
        unmatched_rows: Rows with no partner at all.
        unmatched_cols: Columns with no partner at all.
        row_duals: One value for each row. In a plain problem
            ``row_duals[i] + col_duals[j] <= cost[i, j]``, with equality on the pairs made.
        col_duals: One value for each column.
        gap: The objective less a proved lower bound, or ``inf`` without one.
        optimal: Whether ``gap`` is within float64 rounding of the costs in play.
        pair_price: What each pair earns in the certificate: ``unmatched_cost`` where that was
            given, a price that the solver finds under ``partial``, and otherwise zero.
        cover_rows: Under ``partial``, the rows of a cut which proves that no matching is larger.
        cover_cols: The columns of that cut.
    """

    rows: np.ndarray
    cols: np.ndarray
    costs: np.ndarray
    total: float
    unmatched_rows: np.ndarray
    unmatched_cols: np.ndarray
    row_duals: np.ndarray
    col_duals: np.ndarray
    gap: float
    optimal: bool
    pair_price: float = 0
    cover_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    cover_cols: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def __repr__(self) -> str:
        return (
            f"Matching(pairs={len(self.rows)}, total={self.total!r}, "
            f"unmatched_rows={len(self.unmatched_rows)}, "
            f"unmatched_cols={len(self.unmatched_cols)}, optimal={self.optimal})"
        )


class InfeasibleError(InputError):
    """The side that must be filled cannot be.

    Attributes:
        side: ``"rows"`` or ``"columns"``: the side that must be filled.
        rows: With ``cols``, a set on that side which needs more partners than it is allowed, and
            the partners that it competes for.
        cols: See ``rows``.
    """

    def __init__(self, rows: np.ndarray, cols: np.ndarray, side: str = "rows") -> None:
        super().__init__("")
        self.args = (rows, cols, side)
        self.rows, self.cols, self.side = rows, cols, side

    def __str__(self) -> str:
        needy, scarce = _name("row", self.rows), _name("column", self.cols)
        if self.side != "rows":
            needy, scarce = scarce, needy
        cause = f"{needy} may pair only with {scarce}" if scarce else f"{needy} may not pair at all"
        return (
            f"cost matrix is infeasible: {cause}. "
            "Use partial=True to make as many pairs as possible."
        )


def _name(noun: str, indices: np.ndarray, shown: int = 10) -> str:
    if len(indices) == 0:
        return ""
    listed = ", ".join(str(index) for index in indices[:shown])
    rest = f" and {len(indices) - shown:,} more" if len(indices) > shown else ""
    return f"{noun}{'s' if len(indices) > 1 else ''} {listed}{rest}"
