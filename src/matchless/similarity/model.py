"""The two-tower model as users meet it."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
from scipy import sparse
from torch import nn

from matchless.costs.retrieval import top_k
from matchless.runtime.checks import finite_array, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.ranks import rank_and_size
from matchless.similarity.data.interactions import read_interactions
from matchless.similarity.fitted import Fitted, load_fitted, save_fitted
from matchless.similarity.options import Options
from matchless.similarity.training.fitting import fit
from matchless.similarity.training.history import Run, Settings
from matchless.similarity.training.metrics import Evaluation, ranking_metrics
from matchless.similarity.training.task import Problem
from matchless.similarity.training.validation import given_split, random_split, unseen

Ranking = tuple[np.ndarray, np.ndarray]


class TwoTower(Options):
    """A similarity between rows and columns, learned from observed pairs against all the others.

    A pair's score is the inner product of two embeddings. Training minimises the loss over all
    m × n pairs exactly, in time and memory that grow with the observed pairs and with m + n. The
    arguments are described under ``Options``, and none is needed.

    Example:
        >>> liked = [("ann", "tea"), ("ann", "jam"), ("bo", "tea"), ("cy", "oil")]
        >>> ids, scores = TwoTower().fit(liked).recommend(["bo"], k=1)
        >>> ids.tolist()
        [['jam']]
    """

    _state: Fitted | None = None

    def fit(
        self,
        interactions: Any,
        *,
        columns: Sequence[str] | None = None,
        row_features: Any = None,
        col_features: Any = None,
        row_weights: Any = None,
        col_weights: Any = None,
        imputed: Any = None,
        validation: Any = 0.2,
        checkpoint: str | PathLike[str] | None = None,
    ) -> Self:
        """Choose the settings on a validation split, then train on all of ``interactions``.

        Under ``torch.distributed``, call it on every rank with the same arguments.

        Args:
            interactions: A SciPy sparse matrix, or a table of raw ids: a file, a data frame, a
                dictionary or tuple of columns, or a list of pairs. A positive value is a like, a
                negative one a dislike, and zero no pair. A repeated pair counts once.
            columns: The table's columns of row ids, column ids and, if any, values. By default the
                first two, and one called value, label, rating or the like.
            row_features: A table with a column of ids, or ``(ids, matrix)``, or with a sparse
                ``interactions`` just a matrix. Ids that have no pair become part of the model.
            col_features: Likewise.
            row_weights: Each row's factor in the weight of its unobserved pairs: an array, or a
                dictionary by id whose default is one.
            col_weights: Likewise.
            imputed: The label of unobserved pairs: a number, or two arrays of shapes ``(m, r)`` and
                ``(n, r)`` whose product gives them. By default 0, or -1 under the logistic loss.
            validation: The share of pairs to hold back while choosing, or other pairs to choose by.
                With 0, or too few pairs, settings follow a rule of thumb and training runs on to
                convergence.
            checkpoint: A file to save the fit's state in, and to resume from if it exists.
        """
        self.__post_init__()
        pairs = read_interactions(interactions, columns=columns)
        features, weights = (row_features, col_features), (row_weights, col_weights)
        problem = Problem(self, pairs, features, weights, imputed)
        if validation is None or isinstance(validation, numbers.Real):
            if not 0 <= (share := float(validation or 0)) < 1:
                raise InputError(
                    "{validation} must be at least 0 and below 1, but is {value}.",
                    validation=Option("validation"),
                    value=validation,
                )
            whole = problem.rows.learns_from_features, problem.cols.learns_from_features
            split = random_split(problem.pairs, share, self.seed, whole) if share else None
        else:
            held_out = read_interactions(validation, "validation", columns)
            aligned = held_out.aligned(problem.rows.ids, problem.cols.ids)
            split = given_split(problem.pairs, aligned, self.seed)
        self._state = fit(problem, split, pairs.names, checkpoint)
        return self

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise InputError("this TwoTower has not been trained; call fit first.")
        return self._state

    @property
    def row_ids(self) -> np.ndarray:
        """The id of each row of ``row_embeddings``."""
        return self._fitted.rows.ids.values

    @property
    def col_ids(self) -> np.ndarray:
        """The id of each row of ``col_embeddings``."""
        return self._fitted.cols.ids.values

    @property
    def row_embeddings(self) -> np.ndarray:
        """P, shape ``(m, dimension)``. ``match(P, Q, metric="dot")`` pairs by the learned score."""
        return self._fitted.rows.vectors

    @property
    def col_embeddings(self) -> np.ndarray:
        """Q, shape ``(n, dimension)``."""
        return self._fitted.cols.vectors

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that the pairs were read from. Empty for a matrix."""
        return self._fitted.names

    @property
    def history(self) -> tuple[Run, ...]:
        """Every run of the fit. The last made the model, and its ``status`` says why it ended."""
        return self._fitted.history

    @property
    def settings(self) -> Settings:
        """The settings of the final run, whether given or chosen."""
        return self.history[-1].settings

    @property
    def modules(self) -> tuple[nn.Module | None, ...]:
        """The trained copies of the row and the column tower, where those are torch modules."""
        towers = (side.embedder.tower for side in (self._fitted.rows, self._fitted.cols))
        return tuple(tower if isinstance(tower, nn.Module) else None for tower in towers)

    def recommend(
        self, rows: Any = None, k: int = 10, *, allowed: Any = None, exclude_seen: bool = True
    ) -> Ranking:
        """Return the best columns for each of ``rows`` (by default all), and their scores.

        Both results have a line for each row, best first, and ``k`` places or as many as there are
        candidates. A place that a row cannot fill has the score -inf and the id -1, or ``None``
        among text ids. Scores are streamed: no rows × columns matrix is made.

        Args:
            rows: Row ids.
            k: How many columns.
            allowed: The only column ids to choose from.
            exclude_seen: Leave out each row's training pairs.
        """
        fitted = self._fitted
        chosen = slice(None) if rows is None else fitted.rows.ids.positions(rows, "rows")
        seen = fitted.seen[chosen] if exclude_seen else None
        return self._named(*self._rank(fitted.rows.vectors[chosen], k, allowed, seen))

    def recommend_new(
        self, histories: Any = None, k: int = 10, *, features: Any = None, allowed: Any = None
    ) -> Ranking:
        """Like ``recommend``, for rows that training never saw. See ``fold_in`` for the inputs."""
        if histories is None:
            if features is None:
                raise InputError("give the new rows' histories, their features or both.")
            return self._named(*self._rank(self.embed_rows(features), k, allowed, None))
        pairs = self._histories(histories)
        return self._named(*self._rank(self._fold_in(pairs, features), k, allowed, pairs != 0))

    def similar(self, cols: Any, k: int = 10, *, allowed: Any = None) -> Ranking:
        """Return the other columns nearest to each of ``cols``, and their cosines."""
        side = self._fitted.cols
        chosen = side.ids.positions(cols, "cols")
        pattern = (np.ones(len(chosen), bool), chosen, np.arange(len(chosen) + 1))
        itself = sparse.csr_array(pattern, (len(chosen), len(side.ids)))
        queries = side.directions[chosen]
        return self._named(*self._rank(queries, k, allowed, itself, side.directions))

    def embed_rows(self, features: Any) -> np.ndarray:
        """Return embeddings of new rows from features alone: a table or a matrix, as in ``fit``."""
        return self._fitted.rows.embed(features)

    def embed_cols(self, features: Any) -> np.ndarray:
        """Return embeddings of new columns from features alone."""
        return self._fitted.cols.embed(features)

    def fold_in(self, histories: Any, *, features: Any = None) -> np.ndarray:
        """Return the embeddings that minimise the objective for new rows, without retraining.

        Args:
            histories: For each new row, a list of column ids or a dictionary of id: value. Or a
                sparse matrix with a column for each of ``col_ids``.
            features: The new rows' features, if the model has row features.
        """
        return self._fold_in(self._histories(histories), features)

    def evaluate(
        self,
        test: Any,
        k: int = 10,
        *,
        columns: Sequence[str] | None = None,
        exclude: Any = None,
        allowed: Any = None,
    ) -> Evaluation:
        """Return MAP, recall and NDCG of each row's first ``k`` recommendations.

        Args:
            test: Held-out pairs, in any form that ``fit`` takes. Only positive ones count.
            k: The length of each list.
            columns: As in ``fit``. By default the columns trained on, if the table has them.
            exclude: More pairs to leave out of the lists, such as those of a validation set.
            allowed: The only column ids to rank. Test pairs outside them are ignored.
        """
        fitted, seen = self._fitted, self._fitted.seen
        rows, cols = fitted.rows.ids, fitted.cols.ids
        if exclude is not None:
            more = read_interactions(exclude, "exclude", columns, fitted.names)
            seen = seen + (more.aligned(rows, cols) != 0)
        pairs = read_interactions(test, "test", columns, fitted.names)
        everything = cols.extended(pairs.cols)  # Unknown columns stay, as misses.
        wanted = pairs.aligned(rows, everything) > 0
        if allowed is not None:
            inside = np.zeros(len(everything), bool)
            inside[cols.positions(allowed, "allowed")] = True
            wanted = wanted.multiply(inside).tocsr() > 0
        shape = wanted.shape
        new = unseen(wanted, sparse.csr_array((seen.data, seen.indices, seen.indptr), shape))
        if len(chosen := np.flatnonzero(np.diff(new.indptr))) == 0:
            cause = "were all trained on" if wanted.nnz else "have no row that the model knows"
            raise InputError(f"there is nothing to evaluate: the positive pairs of test {cause}.")
        ranked, _ = self._rank(fitted.rows.vectors[chosen], k, allowed, seen[chosen])
        unknown = (rows.find(pairs.rows.values) < 0) & (np.diff((pairs.values > 0).indptr) > 0)
        scores = ranking_metrics(ranked, new[chosen], k)
        return replace(scores, unknown_rows=int(unknown.sum()), seen_pairs=wanted.nnz - new.nnz)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model atomically. Under ``torch.distributed`` only rank 0 writes."""
        if rank_and_size()[0] == 0:
            save_fitted(path, self._fitted, self)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        row_tower: nn.Module | None = None,
        col_tower: nn.Module | None = None,
    ) -> Self:
        """Read a saved model. No code is saved: to embed with a module again, pass a new one."""
        fitted, options = load_fitted(path, {"row": row_tower, "col": col_tower})
        model = cls(**options)
        model._state = fitted
        return model

    def _rank(
        self, queries: np.ndarray, k: int, allowed: Any, exclude: Any, items: Any = None
    ) -> Ranking:
        """Return positions and scores."""
        cols, k = self._fitted.cols, whole_number(k, "k", least=1)
        items = cols.vectors if items is None else items
        candidates = np.arange(len(items))
        if allowed is not None:
            candidates = np.unique(cols.ids.positions(allowed, "allowed"))
            items, exclude = items[candidates], None if exclude is None else exclude[:, candidates]
        if 0 in (shape := (len(queries), min(k, len(items)))):
            return np.zeros(shape, np.int64), np.zeros(shape, items.dtype)
        found, scores = top_k(
            queries, items, shape[1], exclude=exclude, device=self.device, threads=self.threads
        )
        return np.where(found < 0, -1, candidates[found]), scores

    def _named(self, positions: np.ndarray, scores: np.ndarray) -> Ranking:
        return self._fitted.cols.ids.at(positions), scores

    def _histories(self, histories: Any) -> Any:
        """Return the labels of new rows as a CSR matrix."""
        cols = self._fitted.cols.ids
        if not sparse.issparse(histories):
            if not np.iterable(histories) or any(
                isinstance(history, str) or not np.iterable(history) for history in histories
            ):
                raise InputError("histories must be a list with a list of ids for each new row.")
            rows = [h if isinstance(h, Mapping) else dict.fromkeys(h, 1.0) for h in histories]
            places = cols.positions([col for row in rows for col in row], "histories")
            values = finite_array([v for row in rows for v in row.values()], "histories", ndim=1)
            starts = np.cumsum([0, *map(len, rows)])
            histories = sparse.csr_array((values, places, starts), (len(rows), len(cols)))
        if histories.shape[-1] != len(cols):
            raise InputError(f"histories must have {len(cols):,} columns: {histories.shape}.")
        values = read_interactions(histories, "histories").values
        return values if self.graded else values.sign()

    def _fold_in(self, pairs: Any, features: Any) -> np.ndarray:
        fitted = self._fitted
        if features is None:
            result = np.zeros((pairs.shape[0], fitted.cols.vectors.shape[1]))
        elif len(result := self.embed_rows(features)) != pairs.shape[0]:
            raise InputError(f"there are {pairs.shape[0]} histories, but {len(result)} features.")
        for row in range(len(result)):
            own = slice(pairs.indptr[row], pairs.indptr[row + 1])
            if own.stop > own.start:
                result[row] = fitted.fold_in(pairs.indices[own], pairs.data[own], result[row])
            elif features is None:
                result[row] = fitted.typical_row
        return result.astype(fitted.cols.vectors.dtype)
