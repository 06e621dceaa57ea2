"""How alike two groups are in each coordinate, by the conventions of R's MatchIt."""

from functools import cached_property
from typing import Literal

import numpy as np

from matchless.runtime.errors import InputError, Option


def pair_weights(
    rows: np.ndarray, cols: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of each left and right member, for an effect on the left (the ATT).

    A matched left member has weight 1, and shares it among its partners. The right weights are
    then scaled so that those of the matched members average 1.

    >>> [w.tolist() for w in pair_weights(np.array([0, 0, 1]), np.array([0, 1, 3]), (3, 4))]
    [[1.0, 1.0, 0.0], [0.75, 0.75, 0.0, 1.5]]
    """
    partners = np.bincount(rows, minlength=shape[0])
    right = np.bincount(cols, 1 / partners[rows], shape[1]).astype(np.float64)
    return 1.0 * (partners > 0), right * np.count_nonzero(right) / (right.sum() or 1)


class Balance:
    """The differences between a left and a right group, as arrays with a value for each column.

    Without weights this is the balance before matching. Each measure is computed on first use, and
    is NaN where a group has no weight.

    Args:
        x: The left (treated) group, ``(n, d)``, without gaps. Unmatched members are included.
        y: The right (control) group, ``(m, d)``.
        weights: A weight for each left and each right member, which is 0 for the unmatched.
        scale: Whose deviation before matching is the unit of ``difference``: ``"left"`` for the
            ATT, ``"right"`` for the ATC, or ``"pooled"``, the root of their mean variance.

    >>> Balance(np.array([[0.0], [2], [4]]), np.array([[1.0], [1]]), scale="left").difference
    array([0.5])
    """

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: tuple[np.ndarray, np.ndarray] | None = None,
        scale: Literal["left", "right", "pooled"] = "pooled",
    ) -> None:
        if scale not in ("left", "right", "pooled"):
            raise InputError(
                "{option} must be 'left', 'right' or 'pooled'.", option=Option("scale")
            )
        self._sides, self._scale = [np.asarray(side, np.float64) for side in (x, y)], scale
        self._weights = (np.ones(len(x)), np.ones(len(y))) if weights is None else weights

    @cached_property
    def is_indicator(self) -> np.ndarray:
        """Whether a column holds only 0 and 1. Its variance is then p(1 − p)."""
        x, y = (((side == 0) | (side == 1)).all(axis=0) for side in self._sides)
        return x & y

    @cached_property
    @np.errstate(all="ignore")
    def means(self) -> np.ndarray:
        """The weighted means of the left and of the right group, ``(2, d)``."""
        pairs = zip(self._sides, self._weights, strict=True)
        return np.array([weights @ side / weights.sum() for side, weights in pairs])

    @np.errstate(all="ignore")
    def _variance(self, side: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shares = weights / weights.sum()
        origin = side[shares.argmax()] if len(side) else 0  # A constant then has no variance.
        spread = side - origin
        spread -= shares @ spread
        plain = shares @ np.square(spread, out=spread)
        return np.where(self.is_indicator | (plain == 0), plain, plain / (1 - shares @ shares))

    @cached_property
    def deviation(self) -> np.ndarray:
        """The unit of ``difference``. It is pooled where the chosen group does not vary."""
        left, right = (self._variance(side, np.ones(len(side))) for side in self._sides)
        pooled = (left + right) / 2
        chosen = {"left": left, "right": right, "pooled": pooled}[self._scale]
        return np.sqrt(np.where(chosen > 0, chosen, pooled))

    @cached_property
    def difference(self) -> np.ndarray:
        """The standardized mean difference, left less right. It is raw if neither group varies."""
        return (self.means[0] - self.means[1]) / np.where(self.deviation > 0, self.deviation, 1)

    @cached_property
    @np.errstate(all="ignore")
    def variance_ratio(self) -> np.ndarray:
        """The weighted variance on the left over that on the right; NaN for an indicator."""
        left, right = map(self._variance, self._sides, self._weights)
        return np.where(self.is_indicator, np.nan, left / right)

    @cached_property
    @np.errstate(all="ignore")
    def largest_gap(self) -> np.ndarray:
        """The largest gap between the two weighted distribution functions."""
        used = [weights > 0 for weights in self._weights]
        left, right = (w[some] / w.sum() for w, some in zip(self._weights, used, strict=True))
        steps, gaps = np.concatenate([left, -right]), np.abs(self.means[0] - self.means[1])
        for j in np.flatnonzero(~self.is_indicator & ~np.isnan(gaps)):
            values = np.concatenate([self._sides[0][used[0], j], self._sides[1][used[1], j]])
            order = np.argsort(values)
            last_of_ties = np.diff(values[order], append=np.inf) > 0
            gaps[j] = np.abs(np.cumsum(steps[order])[last_of_ties]).max()
        return gaps

    @cached_property
    def effective_sizes(self) -> tuple[float, float]:
        """For each group, (Σw)² / Σw²."""
        left, right = (float(w.sum() ** 2 / (w @ w or 1)) for w in self._weights)
        return left, right
