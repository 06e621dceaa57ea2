"""The scales of the columns that two sides are compared on, and their balance."""

import numpy as np

_SAMPLE_VALUES = 2_000_000


def standardize(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return copies in which each column has mean 0 and deviation 1 over both sides together.

    A constant column becomes 0.
    """
    both = np.concatenate([x, y], dtype=np.float64)
    if len(both):
        constant = both.min(axis=0) == both.max(axis=0)
        both -= np.where(constant, both[0], both.mean(axis=0))
        both /= np.where(constant, 1, np.abs(both).max(axis=0))  # So that no square overflows.
        both /= np.where(constant, 1, both.std(axis=0))
    return both[: len(x)], both[len(x) :]


def column_shares(x: np.ndarray, y: np.ndarray, squared: bool = True) -> np.ndarray:
    """Estimate each column's share of the distance between a random left and right row.

    >>> column_shares(np.array([[0, 0]]), np.array([[1, 3]]))
    array([0.1, 0.9])
    """
    x, y = (side[:: side.size // _SAMPLE_VALUES + 1].astype(np.float64) for side in (x, y))
    with np.errstate(all="ignore"):
        spread = x.var(axis=0) + y.var(axis=0) + (x.mean(axis=0) - y.mean(axis=0)) ** 2
        spread = spread if squared else np.sqrt(spread)
        return np.nan_to_num(spread / spread.sum())


def balance(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, cols: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's standardized mean difference, left less right, before and after.

    Both are in units of the deviation before matching, ``sqrt((var(x) + var(y)) / 2)``. After
    matching, every matched left row counts once, and its partners share its weight.
    """
    variances = [side.var(axis=0, dtype=np.float64, ddof=int(len(side) > 1)) for side in (x, y)]
    deviation = np.sqrt(sum(variances) / 2)
    deviation[deviation == 0] = 1
    before = x.mean(axis=0, dtype=np.float64) - y.mean(axis=0, dtype=np.float64)
    after = np.full(x.shape[1], np.nan)
    if len(rows):
        weights = 1 / np.bincount(rows)[rows]
        after = np.average(x[rows].astype(np.float64) - y[cols], axis=0, weights=weights)
    return before / deviation, after / deviation
