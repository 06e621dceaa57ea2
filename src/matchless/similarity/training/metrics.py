"""How good a ranking is, by held-out pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Evaluation:
    """Means over the rows that have a held-out pair, of the first ``k`` recommendations.

    Attributes:
        map: Mean average precision. Each row's sum is divided by ``k`` or by its number of
            held-out pairs, whichever is less.
        recall: The share of a row's held-out pairs that were found.
        ndcg: Normalised discounted cumulative gain, with every pair worth one.
        k: The length of each list.
        rows: How many rows the means are over.
        unknown_rows: Rows left out because the model does not know them. An unknown column is not
            left out: it counts as a miss.
        seen_pairs: Pairs left out because they were trained on or excluded, and so cannot be
            recommended.
    """

    map: float
    recall: float
    ndcg: float
    k: int
    rows: int
    unknown_rows: int = 0
    seen_pairs: int = 0


def ranking_metrics(ranked: np.ndarray, relevant: Any, k: int) -> Evaluation:
    """Score lists of column positions (-1 for none) against a CSR matrix with no empty row.

    >>> from scipy.sparse import csr_array
    >>> scores = ranking_metrics(np.array([[2, 0]]), csr_array([[1, 1, 0]]), k=2)
    >>> scores.map, scores.recall, round(scores.ndcg, 3)
    (0.25, 0.5, 0.387)
    """
    count, width = relevant.shape
    wanted = np.diff(relevant.indptr)
    keys = np.repeat(np.arange(count) * width, wanted) + relevant.indices
    hits = np.isin(np.arange(count)[:, None] * width + ranked, keys) & (ranked >= 0)
    places, possible = np.arange(1, hits.shape[1] + 1), np.minimum(wanted, min(k, width))
    ideal = np.cumsum(1 / np.log2(np.arange(possible.max()) + 2))[possible - 1]
    return Evaluation(
        map=float(np.mean((hits * hits.cumsum(axis=1) / places).sum(axis=1) / possible)),
        recall=float(np.mean(hits.sum(axis=1) / wanted)),
        ndcg=float(np.mean((hits / np.log2(places + 1)).sum(axis=1) / ideal)),
        k=k,
        rows=count,
    )
