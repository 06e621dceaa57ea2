"""What the solver may ask of a cost."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matchless.costs.distances import Geometry
from matchless.costs.scans.tiles import TILE_ENTRIES, scan_tiles
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

Index = np.ndarray | slice
_BATCH_ENTRIES = 2**20  # The shortlists of one batch of rows then take 12 MB.
_DIAGONAL = 64  # Pairs are read off the diagonals of blocks of this side, unless a cost knows more.


class Candidates(NamedTuple):
    """The cheapest columns of some rows, by cost plus price.

    Attributes:
        cols: Columns, ``(rows, k)``, int32, in no order.
        costs: Their exact costs, without prices. ``inf`` marks an empty slot.
        bounds: For each row, a value that no unlisted column's cost plus price is below.
    """

    cols: np.ndarray
    costs: np.ndarray
    bounds: np.ndarray

    def overwrite(self, rows: np.ndarray, better: "Candidates") -> None:
        """Replace the answers for ``rows`` by those of a better scan."""
        for array, values in zip(self, better, strict=True):
            array[rows] = values


class Cost(ABC):
    """The cost of every pair, to be minimised. ``inf`` forbids a pair.

    A new kind of cost needs ``shape``, ``block``, ``take`` and ``transposed``. The other methods
    follow from those, and are overridden for speed.

    Attributes:
        shape: The numbers of rows and columns.
        forbids: Whether some pair may be forbidden.
        integral: Whether every cost is an integer that float64 holds exactly.
        is_matrix: Whether the costs are read from a dense matrix.
        is_sparse: Whether few pairs can matter, so that reading them all would be a waste.
        geometry: The points and the formula behind the costs, if they come from dense vectors.
        low_dimensional: Whether near rows share their columns, so that sorting in space pays.
        tile_width: The number of columns that ``block`` serves best at a time.
    """

    shape: tuple[int, int]
    forbids = False
    integral = False
    is_matrix = False
    is_sparse = False
    geometry: Geometry | None = None
    low_dimensional = False
    tile_width = 1024

    @abstractmethod
    def block(self, rows: Index, cols: Index) -> np.ndarray:
        """Return the costs of these rows against these columns, in new C-ordered float64."""

    @abstractmethod
    def take(self, rows: Index, cols: Index) -> "Cost":
        """Return the cost between these rows and columns."""

    @abstractmethod
    def transposed(self) -> "Cost":
        """Return the cost with its sides swapped."""

    def pairs(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the cost of each pair."""
        parts = [self.block(rows[s], cols[s]).diagonal() for s in spans(len(rows), _DIAGONAL)]
        return np.concatenate([np.empty(0), *parts])

    def scan(
        self,
        rows: np.ndarray,
        prices: np.ndarray,
        k: int,
        run: Run,
        tie: float = 0.0,
        precise: bool = False,
    ) -> Candidates:
        """Return up to ``k`` cheapest columns for each of ``rows``, at these ``prices``.

        Args:
            rows: At least one row, as int64.
            prices: What is added to each column's costs. ``inf`` hides a column.
            k: The length of each row's shortlist.
            run: How to run. The answer does not depend on its threads or ranks.
            tie: Columns this near to a row's best count as ties, of which different rows list
                different ones. Bounds may be that much lower. ``inf`` asks for any allowed columns.
            precise: Whether to do without low precision, which leaves bounds a little low.
        """
        shape = (max(TILE_ENTRIES // self.tile_width, 1), self.tile_width)
        return Candidates(*scan_tiles(self.block, rows, prices, k, run, tie, shape))

    def floor(self, run: Run) -> float:
        """Return a value that no cost is below."""
        found = self.scan(np.arange(self.shape[0]), np.zeros(self.shape[1]), 1, run)
        return float(min(found.costs.min(), found.bounds.min()))

    def relaxed(self) -> "Cost | None":
        """Return this cost with nothing forbidden, if a sample of it can stand for the whole."""
        return None if self.forbids else self


def batches(rows: np.ndarray, lengths: np.ndarray, m: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yield batches of ``rows`` that share a length of shortlist, with that length.

    A scan gives all its rows lists of one length, so ``lengths`` should take few distinct values,
    as those of ``doubled_to`` do. No list is longer than the ``m`` columns.
    """
    lengths = np.minimum(lengths, m)
    distinct = lengths[:1] if len(rows) and not np.ptp(lengths) else np.unique(lengths)
    for length in distinct.tolist():
        alike = rows if len(distinct) == 1 else rows[lengths == length]
        for span in spans(len(alike), max(_BATCH_ENTRIES // length, 1)):
            yield alike[span], length


def doubled_to(needed: np.ndarray, shortest: int) -> np.ndarray:
    """Return ``shortest``, doubled as often as it takes to reach each of ``needed``.

    >>> doubled_to(np.array([0, 6, 7, 25]), 6).tolist()
    [6, 6, 12, 48]
    """
    doublings = np.frexp(np.maximum(needed - 1, 0) // shortest)[1]
    return shortest << doublings.astype(np.int64)


def positions(index: Index, size: int) -> np.ndarray:
    """Return ``index`` as an array of positions among ``size`` items."""
    return np.arange(*index.indices(size)) if isinstance(index, slice) else index
