"""Pairs held back from training, and the score of a model on them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from matchless.costs.retrieval import top_k
from matchless.runtime.errors import InputError, Option
from matchless.similarity.objective.all_pairs import Point
from matchless.similarity.training.metrics import ranking_metrics

_LIST_LENGTH = 20
# More rows than this cost time and hardly change the choice; fewer pairs choose by chance.
_MOST_ROWS = 4096
_FEWEST_PAIRS = 100
# Known entities come first: giving features must not cost them much for the sake of new ones.
_FIRST_TASK_VOTES = 4


@dataclass(frozen=True)
class Task:
    """Some rows, each of which is to find its held-out pairs among some columns.

    Attributes:
        rows: The rows.
        cols: The columns to rank.
        wanted: The held-out pairs of these rows and columns.
        seen: Their training pairs, which are not ranked.
    """

    rows: np.ndarray
    cols: np.ndarray | slice
    wanted: Any
    seen: Any


@dataclass(frozen=True)
class Validation:
    """The pairs to train on, and the tasks that the others make up."""

    train: Any
    tasks: list[Task]

    def score(self, point: Point) -> float:
        """Return the NDCG of the towers at ``point``, as a geometric mean over the tasks."""
        objective, placement = point.objective, point.objective.placement
        left = placement.assemble(point.left.vectors, objective.left.count)
        scores = []
        for task in self.tasks:
            ranked, _ = top_k(
                left[task.rows].cpu().numpy(),
                point.all_right[task.cols].cpu().numpy(),
                min(_LIST_LENGTH, task.wanted.shape[1]),
                exclude=task.seen,
                device=str(placement.store),
                threads=placement.workers.count,
            )
            scores.append(ranking_metrics(ranked, task.wanted, _LIST_LENGTH).ndcg)
        votes = [_FIRST_TASK_VOTES, *[1] * (len(scores) - 1)]
        terms = (score ** (vote / sum(votes)) for score, vote in zip(scores, votes, strict=True))
        return placement.agree(math.prod(terms))


def unseen(held_out: Any, seen: Any) -> Any:
    """Return the pattern of the positive pairs in ``held_out`` that are not in ``seen``."""
    return (held_out > 0) > (seen != 0)


def given_split(pairs: Any, held_out: Any, seed: int) -> Validation:
    """Validate on the user's own pairs. If all are in new columns, only those are ranked."""
    wanted = unseen(held_out, pairs)
    if wanted.nnz == 0:
        raise InputError(
            "{validation} has no positive pair that is new and has known ids.",
            validation=Option("validation"),
        )
    cols = np.unique(wanted.indices)
    ranked = slice(None) if np.isin(cols, pairs.indices).any() else cols
    return Validation(pairs, [_task(wanted, pairs, ranked, np.random.default_rng(seed))])


def random_split(
    pairs: Any, share: float, seed: int, whole: tuple[bool, bool]
) -> Validation | None:
    """Hold back ``share`` of some rows' positive pairs, unless that is too few to judge by.

    ``whole`` says whether to hold back whole rows, and whole columns, as well. Those show how
    well a tower does from features alone.
    """
    random, (i, j) = np.random.default_rng(seed), pairs.tocoo(copy=False).coords
    new_rows, new_cols = (
        random.random(count) < share / 2 * wanted
        for count, wanted in zip(pairs.shape, whole, strict=True)
    )
    chosen = np.zeros(pairs.shape[0], bool)
    chosen[_some_rows(pairs, random)] = True
    positive, in_new_row, in_new_col = pairs.data > 0, new_rows[i], new_cols[j]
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
    tasks = [_task(_only(pairs, marks & positive), train, cols, random) for marks, cols in parts]
    return Validation(train, tasks) if train.nnz else None


def _some_rows(pairs: Any, random: np.random.Generator) -> np.ndarray:
    return np.sort(random.permutation(np.flatnonzero(np.diff(pairs.indptr)))[:_MOST_ROWS])


def _task(wanted: Any, train: Any, cols: np.ndarray | slice, random: np.random.Generator) -> Task:
    rows = _some_rows(wanted, random)
    return Task(rows, cols, wanted[rows][:, cols], train[rows][:, cols])


def _only(pairs: Any, keep: np.ndarray) -> Any:
    """Return the entries of a CSR matrix that ``keep`` marks."""
    kept = sparse.csr_array(
        (pairs.data * keep, pairs.indices, pairs.indptr), pairs.shape, copy=True
    )
    kept.eliminate_zeros()
    return kept
