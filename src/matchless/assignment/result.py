"""What the solver returns, and the error that it raises when nothing can be returned."""

from dataclasses import dataclass, field

import numpy as np

from matchless.frames import Frame, Names, Tabular
from matchless.frames.results import balance_frame, result_frame
from matchless.runtime.errors import InputError, Members, Option
from matchless.runtime.types import Sparse


def _no_members() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evidence:
    """What only some certificates need, beside their duals. docs/certificate.md explains each.

    Attributes:
        reason: Why the result is not optimal, as a sentence. It is empty if the result is optimal.
        row_levels: Under ``ratio``, the round in which each row runs short.
        col_levels: The same for the columns. Together they prove that no round can do better.
        dual_corrections: Where float64 cannot hold the duals finely enough, terms whose exact sum
            must be added to them: a row for each term, and a column for each row and then column.
        skipped_rows: The rows that ``missing="skip"`` left without a partner.
        skipped_cols: The columns that it left without one.
    """

    reason: str = ""
    row_levels: np.ndarray = field(default_factory=_no_members)
    col_levels: np.ndarray = field(default_factory=_no_members)
    dual_corrections: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    skipped_rows: np.ndarray = field(default_factory=_no_members)
    skipped_cols: np.ndarray = field(default_factory=_no_members)


@dataclass(frozen=True, eq=False, repr=False)
class Matching(Evidence):
    """Pairs, sorted by row, and the evidence that they are optimal.

    Attributes:
        rows: The row of each pair.
        cols: The column of each pair.
        costs: The cost of each pair, in the caller's sign. Integer costs stay integers.
        total: The sum of ``costs``.
        unmatched_rows: Rows with no partner at all.
        unmatched_cols: Columns with no partner at all.
        row_duals: One value for each row. In a plain problem ``row_duals[i] + col_duals[j] <=
            cost[i, j]``, with equality on the pairs made.
        col_duals: One value for each column.
        gap: The objective less a proved lower bound, or ``inf`` without one.
        optimal: Whether each pair is proved right, within the rounding of its own costs. If not,
            ``reason`` says why.
        pair_price: What each pair earns in the certificate: ``unmatched_cost`` where that was
            given, a price that the solver finds under ``partial``, and otherwise zero.
        cover_rows: Under ``partial``, the rows of a cut which proves that no matching is larger.
        cover_cols: The columns of that cut.
        reason: Why the result is not optimal, as a sentence. It is empty if the result is optimal.
        skipped_rows: The rows that ``missing="skip"`` left without a partner.
        skipped_cols: The columns that it left without one.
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
    cover_rows: np.ndarray = field(default_factory=_no_members)
    cover_cols: np.ndarray = field(default_factory=_no_members)

    def pair_values(self) -> dict[str, np.ndarray]:
        """Return what a table of the pairs holds beside their two ends."""
        return {"cost": self.costs}

    def to_frame(self, x: Tabular, y: Tabular | None = None) -> Frame:
        """Return the pairs with both sides' labels and columns, in a frame of ``x``'s kind.

        Args:
            x: The first side or, without ``y``, the matrix of costs.
            y: The second side.
        """
        shape = len(self.row_duals), len(self.col_duals)
        return result_frame(x, y, shape, self.rows, self.cols, self.pair_values())

    def balance(self, x: Tabular, y: Tabular, columns: Names | None = None) -> Frame:
        """Return the standardized mean difference of ``columns``, before and after matching.

        Args:
            x: The first side.
            y: The second side.
            columns: The columns to compare, by default all.
        """
        return balance_frame(
            x, y, columns, self.rows, self.cols, (self.skipped_rows, self.skipped_cols)
        )

    def __repr__(self) -> str:
        return (
            f"Matching(pairs={len(self.rows)}, total={self.total!r}, "
            f"unmatched_rows={len(self.unmatched_rows)}, "
            f"unmatched_cols={len(self.unmatched_cols)}, optimal={self.optimal})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Evidence):
    """A sparse transport plan, sorted by row, and the evidence that it is optimal.

    Attributes:
        rows: The row of each pair that carries mass.
        cols: The column of each such pair.
        masses: The mass on each pair.
        costs: What one unit of mass costs on each pair, in the caller's sign.
        total: The sum of ``masses * costs``.
        row_duals: Kantorovich's potentials of the rows. Where all mass moves, ``row_duals[i] +
            col_duals[j] <= cost[i, j]``, with equality on the pairs in use.
        col_duals: The potentials of the columns.
        gap: The objective less a proved lower bound, or ``inf`` without one.
        optimal: Whether each pair is proved right, within the rounding of its own costs.
        pair_price: Where only some mass moves, what each unit earns in the certificate.
        cover_rows: Under ``partial``, the rows of a cut which proves that no more can move.
        cover_cols: The columns of that cut.
        reason: Why the result is not optimal, as a sentence. It is empty if the result is optimal.
        skipped_rows: The rows that ``missing="skip"`` left without a partner.
        skipped_cols: The columns that it left without one.
    """

    rows: np.ndarray
    cols: np.ndarray
    masses: np.ndarray
    costs: np.ndarray
    total: float
    row_duals: np.ndarray
    col_duals: np.ndarray
    gap: float
    optimal: bool
    pair_price: float = 0
    cover_rows: np.ndarray = field(default_factory=_no_members)
    cover_cols: np.ndarray = field(default_factory=_no_members)

    def pair_values(self) -> dict[str, np.ndarray]:
        """Return what a table of the pairs holds beside their two ends."""
        return {"mass": self.masses, "cost": self.costs}

    def to_frame(self, x: Tabular, y: Tabular | None = None) -> Frame:
        """Return the pairs with both sides' labels and columns, in a frame of ``x``'s kind.

        Args:
            x: The first side or, without ``y``, the matrix of costs.
            y: The second side.
        """
        shape = len(self.row_duals), len(self.col_duals)
        return result_frame(x, y, shape, self.rows, self.cols, self.pair_values())

    def to_sparse(self) -> Sparse:
        """Return the plan as a SciPy CSR array of shape ``(n, m)``."""
        from scipy.sparse import csr_array

        shape = len(self.row_duals), len(self.col_duals)
        return csr_array((self.masses, (self.rows, self.cols)), shape)

    def __repr__(self) -> str:
        return (
            f"Plan(pairs={len(self.rows)}, mass={self.masses.sum():.12g}, total={self.total!r}, "
            f"optimal={self.optimal})"
        )


class InfeasibleError(InputError):
    """Some members need more than the partners that they are allowed can give.

    Attributes:
        rows: The rows of the conflict. One side's members need more partners than the other
            side's, which are all that they are allowed, can give.
        cols: The columns of the conflict.
        side: ``"rows"`` or ``"columns"``: the side that is in need.
        option: The keyword that asks for too much, or ``None`` if it is that a side must be filled.
    """

    def __init__(
        self, rows: np.ndarray, cols: np.ndarray, side: str = "rows", option: str | None = None
    ) -> None:
        needy, scarce = Members("row", rows), Members("column", cols)
        if side != "rows":
            needy, scarce = scarce, needy
        cause = "may pair only with {scarce}" if len(scarce.positions) else "may not pair at all"
        message = "cost matrix is infeasible: {needy} " + cause
        message += ". Use {partial} to match as much as possible."
        if option is not None:
            message = "{option} cannot be met: {needy} " + cause + ", which is not enough."
        partial = Option("partial", True)
        super().__init__(
            message, needy=needy, scarce=scarce, option=Option(option or ""), partial=partial
        )
        self.args = self.rows, self.cols, self.side, self.option = rows, cols, side, option
