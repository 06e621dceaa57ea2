"""Pairs of a left and a right record, and how they compete for those records."""

from typing import NamedTuple

import numpy as np

from matchless.runtime.kernel import kernel


class Pairs(NamedTuple):
    """Candidate pairs, sorted by row and then column, in registers of ``n`` and ``m`` records."""

    rows: np.ndarray
    cols: np.ndarray
    n: int
    m: int

    def take(self, some: np.ndarray | slice) -> "Pairs":
        """Return some of the pairs."""
        return Pairs(self.rows[some], self.cols[some], self.n, self.m)

    def find(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the positions of pairs that are among these."""
        return np.searchsorted(self.rows * self.m + self.cols, rows * self.m + cols)

    def sides(self) -> tuple[tuple[np.ndarray, int], ...]:
        """Return, for each register, every pair's record and the number of records."""
        return (self.rows, self.n), (self.cols, self.m)

    def best_rivals(self, scores: np.ndarray) -> np.ndarray:
        """Return the best score among the other pairs of each pair's two records, or −inf."""
        rivals = []
        for records, count in self.sides():
            first, second = (top[records] for top in leading_scores(records, count, scores, 2))
            rivals.append(np.where(scores == first, second, first))
        return np.maximum(*rivals)


def leading_scores(records: np.ndarray, count: int, scores: np.ndarray, k: int) -> np.ndarray:
    """Return the ``k`` best ``scores`` of each of ``count`` records, as ``(k, count)``."""
    leading = np.full((count, k), -np.inf, np.float32)
    _keep_leading(records.astype(np.int64, copy=False), scores, leading)
    return leading.T


def sorted_union(*keys: np.ndarray) -> np.ndarray:
    """Like ``np.union1d``, whose hashing is many times slower on millions of keys."""
    ordered = np.sort(np.concatenate(keys))
    return ordered[np.diff(ordered, prepend=-1) > 0]


@kernel
def _keep_leading(records: np.ndarray, scores: np.ndarray, leading: np.ndarray) -> None:
    for pair, record in enumerate(records):
        score = scores[pair]
        for place in range(leading.shape[1]):
            held = leading[record, place]
            leading[record, place], score = max(held, score), min(held, score)
