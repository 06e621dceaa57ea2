"""Pairs held back from training, and the score of a model on them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from matchless.costs.retrieval import top_k
from matchless.runtime.errors import InputError, Option
from matchless.similarity.objective.all_pairs import Point
from matchless.similarity.training.history import Settings
from matchless.similarity.training.metrics import ranking_metrics

# Lists twice as long as the usual ten give a steadier score.
_LIST_LENGTH = 20
# More rows than this cost time and hardly change the choice; fewer pairs choose by chance.
_MOST_ROWS = 4096
_FEWEST_PAIRS = 100
# Known entities come first: giving features must not cost them much for the sake of new ones.
_FIRST_TEST_VOTES = 4


@dataclass(frozen=True)
class RankingTest:
    """Some rows, each of which is to find its held-out pairs among some columns.

    Attributes:
        rows: The rows.
        cols: The columns to rank.
        wanted: The held-out pairs of these rows and columns.
        seen: Their training pairs, which are not ranked.
    """

    rows: np.ndarray
    cols: np.ndarray | slice
    wanted: sparse.csr_array
    seen: sparse.csr_array


@dataclass(frozen=True)
class Validation:
    """The pairs to train on, and the tests that the others make up."""

    train: sparse.csr_array
    tests: list[RankingTest]

    def score(self, point: Point, settings: Settings) -> float:
        """Return the NDCG of the towers at ``point``, as a geometric mean over the tests."""
        objective, placement = point.objective, point.objective.placement
        left = placement.assemble(point.left.vectors, objective.left.count)
        right = point.all_right.cpu().numpy()
        if settings.popularity_boost:
            right = right * settings.boosts(self.train).astype(right.dtype)
        scores = []
        for test in self.tests:
            ranked, _ = top_k(
                left[test.rows].cpu().numpy(),
                right[test.cols],
                min(_LIST_LENGTH, test.wanted.shape[1]),
                exclude=test.seen,
                device=str(placement.store),
                threads=placement.workers.count,
            )
            scores.append(ranking_metrics(ranked, test.wanted, _LIST_LENGTH).ndcg)
        votes = [_FIRST_TEST_VOTES, *[1] * (len(scores) - 1)]
        terms = (score ** (vote / sum(votes)) for score, vote in zip(scores, votes, strict=True))
        return placement.agree(math.prod(terms))


def unseen(liked: sparse.csr_array, seen: sparse.csr_array) -> sparse.csr_array:
    """Return the pairs of the boolean matrix ``liked`` that are not in ``seen``."""
    return liked > (seen != 0)


def given_split(pairs: sparse.csr_array, liked: sparse.csr_array, seed: int) -> Validation:
    """Validate on the user's own pairs. If all are in new columns, only those are ranked."""
    wanted = unseen(liked, pairs)
    if wanted.nnz == 0:
        raise InputError(
            "{validation} has no like that is new and has known ids.",
            validation=Option("validation"),
        )
    cols = np.unique(wanted.indices)
    ranked = slice(None) if np.isin(cols, pairs.indices).any() else cols
    return Validation(pairs, [_test(wanted, pairs, ranked, np.random.default_rng(seed))])


def random_split(
    pairs: sparse.csr_array,
    positive: np.ndarray,
    share: float,
    seed: int,
    entire: tuple[bool, bool],
) -> Validation | None:
    """Hold back ``share`` of some rows' likes, unless that is too few to judge by.

    ``positive`` marks the likes among the entries of ``pairs``.
    ``entire`` says whether to hold back whole rows, and whole columns, as well. Those show how
    well a tower does from features alone.
    """
    random, (i, j) = np.random.default_rng(seed), pairs.tocoo(copy=False).coords
    new_rows, new_cols = (
        random.random(count) < share / 2 * wanted
        for count, wanted in zip(pairs.shape, entire, strict=True)
    )
    chosen = np.zeros(pairs.shape[0], bool)
    chosen[_some_rows(pairs, random)] = True
    in_new_row, in_new_col = new_rows[i], new_cols[j]
    held = chosen[i] & positive & ~in_new_row & ~in_new_col
    held[held] = random.random(np.count_nonzero(held)) < share
    parts: list[tuple[np.ndarray, np.ndarray | slice]] = [
        (held, slice(None)),
        (in_new_row, slice(None)),
        (in_new_col, np.flatnonzero(new_cols)),
    ]
    parts = [part for part in parts if np.count_nonzero(part[0] & positive) >= _FEWEST_PAIRS]
    if not parts:
        return None
    train = _only(pairs, ~np.logical_or.reduce([marks for marks, _ in parts]))
    tests = [_test(_only(pairs, marks & positive), train, cols, random) for marks, cols in parts]
    return Validation(train, tests) if train.nnz else None


def _some_rows(pairs: sparse.csr_array, random: np.random.Generator) -> np.ndarray:
    return np.sort(random.permutation(np.flatnonzero(np.diff(pairs.indptr)))[:_MOST_ROWS])


def _test(
    wanted: sparse.csr_array,
    train: sparse.csr_array,
    cols: np.ndarray | slice,
    random: np.random.Generator,
) -> RankingTest:
    rows = _some_rows(wanted, random)
    return RankingTest(rows, cols, wanted[rows][:, cols], train[rows][:, cols])


def _only(pairs: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    """Return the entries of a CSR matrix that ``keep`` marks."""
    kept = sparse.csr_array(
        (pairs.data * keep, pairs.indices, pairs.indptr), pairs.shape, copy=True
    )
    kept.eliminate_zeros()
    return kept
