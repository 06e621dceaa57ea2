"""A two-tower similarity, learned from known links.

It finds words that mean the same in the two registers however they are spelled, such as "Bob" and
"Robert", or "VLDB" and "Very Large Data Bases".
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from matchless.costs.retrieval import top_k
from matchless.linkage.candidates import SHORTLIST
from matchless.linkage.pairs import Pairs
from matchless.linkage.tokens import TokenSets
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

# With fewer known links, too few words recur to learn from.
FEWEST_LINKS = 20
_MOST_LINKS = 20_000  # For one fit. By then the common words have been seen often.
_DIMENSION = 64
# All of a record's wrong pairs together weigh this much, where its link weighs one.
_OTHER_PAIRS_WEIGHT = 16
_REGULARIZATION = 0.3
_STEPS = 8
_PAIRS_A_TASK = 1 << 14
# A search by the towers reads every pair. Past this many it would take most of the time, so the
# towers then only judge the pairs that share some spelling.
_MOST_PAIRS_SEARCHED = 10**9


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20)


def _embed(
    sides: Sequence[sparse.csr_array], links: Sequence[np.ndarray], run: Run
) -> list[np.ndarray] | None:
    """Return unit vectors for both registers, or ``None`` if no word recurs among ``links``."""
    from matchless.similarity import TwoTower

    # A word of one known record would only serve to recognise that record.
    sides = [x[:, (x[ends] > 0).sum(axis=0) > 1] for x, ends in zip(sides, links, strict=True)]
    if not all(x.shape[1] for x in sides):
        return None
    count = len(links[0])
    model = TwoTower(
        _DIMENSION,
        omega=_OTHER_PAIRS_WEIGHT / count,
        regularization=_REGULARIZATION,
        feature_scale=1,
        max_steps=_STEPS,
        threads=run.count,
        progress=False,
    ).fit(
        sparse.eye_array(count, format="csr"),
        row_features=sides[0][links[0]],
        col_features=sides[1][links[1]],
        validation=0,
    )
    return [_unit_rows(model.embed_rows(sides[0])), _unit_rows(model.embed_cols(sides[1]))]


class Towers:
    """Vectors for both registers, whose inner products are a learned similarity.

    A model flatters the links that it was trained on. So each half of the known links trains a
    model, and a left record is judged only by the models that have not seen it.

    Args:
        fields: For each field, the words of each record.
        known: The links to learn from.
    """

    def __init__(self, fields: Sequence[sparse.csr_array], known: Pairs, run: Run) -> None:
        vectors = TokenSets(sparse.hstack(fields, format="csr")).vectors()
        sides = vectors[: known.n], vectors[known.n :]
        both = np.zeros((known.n + known.m, 2, _DIMENSION), np.float32)
        left, right = both[: known.n], both[known.n :]
        for model, half in enumerate(np.array_split(run.random().permutation(len(known.rows)), 2)):
            rows, cols, *_ = known.take(half[:_MOST_LINKS])
            if embedded := _embed(sides, (rows, cols), run):
                left[:, model], right[:, model] = embedded
                left[rows, model] = 0
        self._is_judged, self._n = np.asarray(both.any(axis=2)), known.n
        self._vectors = both.reshape(len(both), -1)

    def candidates(self, run: Run) -> np.ndarray:
        """Return ``row * m + col`` for the most similar records of each left one."""
        left, right = self._vectors[: self._n], self._vectors[self._n :]
        if len(left) * len(right) > _MOST_PAIRS_SEARCHED:
            return np.empty(0, np.int64)
        cols, scores = top_k(left, right, SHORTLIST, threads=run.count)
        return np.nonzero(scores > 0)[0] * len(right) + cols[scores > 0]

    def similarities(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the mean cosine of each pair of records, under the models that may judge both."""
        parts = spans(len(first), _PAIRS_A_TASK)
        sums = [np.vecdot(self._vectors[first[p]], self._vectors[second[p]]) for p in parts]
        models = (self._is_judged[first] & self._is_judged[second]).sum(axis=1, dtype=np.float32)
        return np.concatenate(sums) / models.clip(1)
