"""The two-tower model as users meet it."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from scipy import sparse
from torch import nn

from matchless.costs.retrieval import top_k
from matchless.runtime.checks import finite_array, whole_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.ranks import rank_and_size
from matchless.runtime.run import Run
from matchless.runtime.types import Array, Device, FilePath, Matrix, Sparse
from matchless.similarity.data.feedback import Feedback
from matchless.similarity.data.interactions import Interactions, read_interactions, with_entries
from matchless.similarity.fitted import Fitted, load_fitted, save_fitted
from matchless.similarity.options import Options
from matchless.similarity.training.fitting import fit
from matchless.similarity.training.history import LearningCurve, Settings
from matchless.similarity.training.metrics import Evaluation, ranking_metrics
from matchless.similarity.training.task import Task
from matchless.similarity.training.validation import given_split, random_split, unseen

Ranking: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Column ids and their scores, with a line for each query, best first."""

Id: TypeAlias = int | str
IdList: TypeAlias = Id | Iterable[Id] | Array
"""One id, or several."""


class DataFrame(Protocol):
    """A table of any data-frame library."""

    @property
    def columns(self) -> Iterable[object]: ...


Columns: TypeAlias = FilePath | DataFrame | Mapping[str, Iterable[object]]
"""A file, a data frame or a dictionary of columns."""

Pairs: TypeAlias = Sparse | Columns | Sequence[Iterable[object]] | Interactions
"""A sparse matrix, a table, a tuple of columns or a list of pairs."""

Features: TypeAlias = Columns | Matrix | tuple[IdList, Matrix]
Weights: TypeAlias = Array | Mapping[Id, float]
Histories: TypeAlias = Sparse | Sequence[Iterable[Id] | Mapping[Id, float]]


@dataclass(eq=False)
class TwoTower(Options):
    """A similarity between rows and columns, learned from observed pairs against all the others.

    A pair's score is the inner product of two embeddings. Training minimises the loss over all m ×
    n pairs exactly, in time and memory that grow with the observed pairs and with m + n. No
    argument is needed, since each ``None`` is chosen for you.

    Args:
        dimension: The length of an embedding. It is searched for with linear towers, and is
            otherwise 64 or the length that a module returns.
        row_tower: What embeds a row: ``IdTable()``, ``Linear()``, ``MLP()`` or a
            ``torch.nn.Module``, of which a copy is trained. The default is ``Linear()`` with
            features, and ``IdTable()`` without.
        col_tower: What embeds a column, from the same choices. To share weights, give both sides
            the same module.
        loss: ``"squared"``, which is the default for linear towers, or ``"logistic"``.
        values: What the values of the pairs are. Of ``"ratings"``, those above the middle of the
            scale are likes. ``"counts"`` are confidences. Of ``"signs"``, every positive value is
            an equal like. By default their heading decides, or else their distribution.
        graded: Whether to fit the values of the pairs themselves, under the squared loss.
        omega: The weight of an unobserved pair, where a plain like has weight one.
        regularization: λ in the penalty ½λ‖θ‖². The loss is a sum over pairs, not a mean. If this
            and ``omega`` are both given, nothing is searched for, and validation only decides when
            to stop.
        popularity: The unobserved pairs of a column with c observed ones weigh in proportion to (1
            + c) to this power.
        popularity_boost: After training, the vector of a column with c pairs is multiplied by (1 +
            c) to this power. Above 0 it favours popular columns, and below 0 rare ones.
        frequency_scaling: The id vector of a row or column with c pairs is penalised in proportion
            to (1 + c) to this power.
        feature_scale: What a built-in tower multiplies its features by. A higher value lets it rely
            more on them and less on ids.
        optimizer: ``"newton"``, ``"alternating"``, ``"gd"``, ``"sampling"``, ``"sogram"``, or an
            instance of their classes. The default is alternating least squares where that applies,
            and otherwise Newton's method.
        max_steps: The most steps of any one training run.
        time_limit: Seconds for the whole fit. It is checked between steps.
        seed: The seed of the starting point and of the validation split.
        device: ``"cpu"`` or ``"cuda"``.
        host_cache: On a GPU, whether to keep parameters, embeddings and pairs in host memory and
            run only the towers on the device. By default that happens only if they would not fit.
        chunk_size: How many rows or columns a tower takes at once. It changes the memory that is
            needed, and the rounding.
        dtype: ``"float32"`` or ``"float64"``.
        threads: The most threads to use. The default is all cores.
        distributed: Whether the ranks of ``torch.distributed`` share the fit. Each must then call
            ``fit`` with the same arguments.
        progress: Whether to show a progress bar. By default it appears only in a terminal.

    Example:
        >>> liked = [("ann", "tea"), ("ann", "jam"), ("bo", "tea"), ("cy", "oil")]
        >>> ids, scores = TwoTower().fit(liked).recommend(["bo"], k=1)
        >>> ids.tolist()
        [['jam']]
    """

    _state: Fitted | None = field(default=None, init=False, repr=False)

    def fit(
        self,
        interactions: Pairs,
        *,
        columns: Sequence[str] | None = None,
        row_features: Features | None = None,
        col_features: Features | None = None,
        row_weights: Weights | None = None,
        col_weights: Weights | None = None,
        imputed: float | tuple[Array, Array] | None = None,
        validation: float | Pairs | None = 0.2,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Choose the settings on a validation split, then train on all of ``interactions``.

        Args:
            interactions: A SciPy sparse matrix, or a table of raw ids: a file, a data frame, a
                dictionary or tuple of columns, or a list of pairs. The values may be ratings,
                counts or signs, and ``feedback`` says how they were read. Zero is no pair.
            columns: The table's columns of row ids, column ids and, if any, values. By default
                they are recognised by their headings, or else the first two are the ids.
            row_features: A table with a column of ids, or ``(ids, matrix)``, or with a sparse
                ``interactions`` just a matrix. Ids that have no pair become part of the model.
            col_features: The columns' features, in the same forms.
            row_weights: Each row's factor in the weight of its unobserved pairs: an array, or a
                dictionary by id whose default is one.
            col_weights: Each column's factor, in the same forms.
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
        task = Task(self, pairs, features, weights, imputed)
        if validation is None or isinstance(validation, numbers.Real):
            if not 0 <= (share := float(validation or 0)) < 1:
                raise InputError(
                    "{validation} must be at least 0 and below 1, but is {value}.",
                    validation=Option("validation"),
                    value=validation,
                )
            likes = task.feedback.likes(task.pairs.data)
            entire = task.rows.learns_from_features, task.cols.learns_from_features
            split = random_split(task.pairs, likes, share, self.seed, entire) if share else None
        else:
            held_out = read_interactions(validation, "validation", columns, pairs.names)
            aligned = held_out.on_scale_of(task.feedback).aligned(task.rows.ids, task.cols.ids)
            split = given_split(task.pairs, aligned > task.feedback.threshold, self.seed)
        self._state = fit(task, split, pairs.names, checkpoint)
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
    def feedback(self) -> Feedback:
        """How the values of the pairs were read. ``print`` it for a sentence."""
        return self._fitted.feedback

    @property
    def history(self) -> tuple[LearningCurve, ...]:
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
        self,
        rows: IdList | None = None,
        k: int = 10,
        *,
        allowed: IdList | None = None,
        exclude_seen: bool = True,
    ) -> Ranking:
        """Return the best columns for each of ``rows`` (by default all), and their scores.

        Both results have a line for each row, best first, and ``k`` places or as many as there are
        candidates. A place that a row cannot fill has the score -inf and the id -1, or ``None``
        among text ids. Scores are streamed: no rows × columns matrix is made.

        Args:
            rows: One row id or several. The default is every row.
            k: How many columns to return for each.
            allowed: The only column ids to choose from. The default is all.
            exclude_seen: Whether to leave out each row's training pairs.
        """
        fitted = self._fitted
        chosen = slice(None) if rows is None else fitted.rows.ids.positions(rows, "rows")
        seen = fitted.seen[chosen] if exclude_seen else None
        return self._named(*self._rank(fitted.rows.vectors[chosen], k, allowed, seen))

    def recommend_new(
        self,
        histories: Histories | None = None,
        k: int = 10,
        *,
        features: Features | None = None,
        allowed: IdList | None = None,
    ) -> Ranking:
        """Return the best columns and their scores for rows that training never saw.

        Give the rows' histories, their features or both. The result is laid out as that of
        ``recommend``, and leaves out the columns in a row's history.

        Args:
            histories: For each new row, a list of column ids or a dictionary of id: value. It may
                also be a sparse matrix with a column for each of ``col_ids``.
            k: How many columns to return for each.
            features: The new rows' features, if the model has row features.
            allowed: The only column ids to choose from. The default is all.
        """
        if histories is None:
            if features is None:
                raise InputError("give the new rows' histories, their features or both.")
            return self._named(*self._rank(self.embed_rows(features), k, allowed, None))
        pairs = self._histories(histories)
        return self._named(*self._rank(self._fold_in(pairs, features), k, allowed, pairs != 0))

    def similar(self, cols: IdList, k: int = 10, *, allowed: IdList | None = None) -> Ranking:
        """Return the other columns nearest to each of ``cols``, and their cosines.

        Args:
            cols: One column id or several.
            k: How many columns to return for each.
            allowed: The only column ids to choose from. The default is all.
        """
        side = self._fitted.cols
        chosen = side.ids.positions(cols, "cols")
        pattern = (np.ones(len(chosen), bool), chosen, np.arange(len(chosen) + 1))
        itself = sparse.csr_array(pattern, (len(chosen), len(side.ids)))
        queries = side.directions[chosen]
        return self._named(*self._rank(queries, k, allowed, itself, side.directions))

    def embed_rows(self, features: Features) -> np.ndarray:
        """Return the embeddings of new rows from their features alone.

        Args:
            features: A table or a matrix with the columns of the ``row_features`` trained on.
        """
        return self._fitted.rows.embed(features)

    def embed_cols(self, features: Features) -> np.ndarray:
        """Return the embeddings of new columns from their features alone.

        Args:
            features: A table or a matrix with the columns of the ``col_features`` trained on.
        """
        return self._fitted.cols.embed(features)

    def fold_in(self, histories: Histories, *, features: Features | None = None) -> np.ndarray:
        """Return the embeddings that minimise the objective for new rows, without retraining.

        Args:
            histories: For each new row, a list of column ids or a dictionary of id: value. Or a
                sparse matrix with a column for each of ``col_ids``.
            features: The new rows' features, if the model has row features.
        """
        return self._fold_in(self._histories(histories), features)

    def evaluate(
        self,
        test: Pairs,
        k: int = 10,
        *,
        columns: Sequence[str] | None = None,
        exclude: Pairs | None = None,
        allowed: IdList | None = None,
    ) -> Evaluation:
        """Return MAP, recall and NDCG of each row's first ``k`` recommendations.

        Args:
            test: Held-out pairs, in any form that ``fit`` takes. Only likes count.
            k: The length of each list.
            columns: The table's columns of row ids, column ids and, if any, values. The default is
                the columns that were trained on, if the table has them.
            exclude: More pairs to leave out of the lists, such as those of a validation set.
            allowed: The only column ids to rank. Test pairs outside them are ignored.
        """
        fitted, seen = self._fitted, self._fitted.seen
        rows, cols = fitted.rows.ids, fitted.cols.ids
        if exclude is not None:
            more = read_interactions(exclude, "exclude", columns, fitted.names)
            seen = seen + (more.aligned(rows, cols) != 0)
        pairs = read_interactions(test, "test", columns, fitted.names).on_scale_of(fitted.feedback)
        if not (liked := pairs.values > fitted.feedback.threshold).nnz:
            raise InputError(f"test has no like, where the values are {fitted.feedback}.")
        everything = cols.extended(pairs.cols)  # Unknown columns stay, as misses.
        wanted = pairs.aligned(rows, everything) > fitted.feedback.threshold
        if allowed is not None:
            inside = np.zeros(len(everything), bool)
            inside[cols.positions(allowed, "allowed")] = True
            wanted = wanted.multiply(inside).tocsr() > 0
        shape = wanted.shape
        new = unseen(wanted, sparse.csr_array((seen.data, seen.indices, seen.indptr), shape))
        if len(chosen := np.flatnonzero(np.diff(new.indptr))) == 0:
            cause = "were all trained on" if wanted.nnz else "have no row that the model knows"
            raise InputError(f"there is nothing to evaluate: the likes in test {cause}.")
        ranked, _ = self._rank(fitted.rows.vectors[chosen], k, allowed, seen[chosen])
        unknown = (rows.find(pairs.rows.values) < 0) & (np.diff(liked.indptr) > 0)
        scores = ranking_metrics(ranked, new[chosen], k)
        return replace(scores, unknown_rows=int(unknown.sum()), seen_pairs=wanted.nnz - new.nnz)

    def save(self, path: FilePath) -> None:
        """Write the model atomically. With ``distributed=True`` only rank 0 writes.

        Args:
            path: The file to write.
        """
        if not self.distributed or rank_and_size()[0] == 0:
            save_fitted(path, self._fitted, self)

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        row_tower: nn.Module | None = None,
        col_tower: nn.Module | None = None,
        device: Device = None,
        threads: int | None = None,
    ) -> Self:
        """Read a saved model.

        The file holds no code. If a tower was a module of your own, pass a new one of the same
        build to embed new rows or columns with it. Ranking known ones needs no module.

        Args:
            path: A file that ``save`` wrote.
            row_tower: A module to load the row tower's weights into. It is copied.
            col_tower: A module to load the column tower's weights into. It is copied.
            device: Where the model ranks, ``"cpu"`` or ``"cuda"``.
            threads: The most threads to use. The default is all cores.
        """
        fitted, options = load_fitted(path, {"row": row_tower, "col": col_tower})
        model = cls(**options, device=device, threads=threads)
        model._state = fitted
        return model

    def _rank(
        self,
        queries: np.ndarray,
        k: int,
        allowed: IdList | None,
        exclude: Any,
        items: np.ndarray | None = None,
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
        """Return the values of new rows as a CSR matrix."""
        cols, like = self._fitted.cols.ids, self.feedback.scale
        if not (is_matrix := sparse.issparse(histories)):
            if not np.iterable(histories) or any(
                isinstance(history, str) or not np.iterable(history) for history in histories
            ):
                raise InputError("histories must be a list with a list of ids for each new row.")
            rows = [h if isinstance(h, Mapping) else dict.fromkeys(h, like) for h in histories]
            places = cols.positions([col for row in rows for col in row], "histories")
            values = finite_array([v for row in rows for v in row.values()], "histories", ndim=1)
            starts = np.cumsum([0, *map(len, rows)])
            histories = sparse.csr_array((values, places, starts), (len(rows), len(cols)))
        if histories.shape[-1] != len(cols):
            raise InputError(f"histories must have {len(cols):,} columns: {histories.shape}.")
        pairs = read_interactions(histories, "histories")
        return (pairs.on_scale_of(self.feedback) if is_matrix else pairs).values

    def _fold_in(self, pairs: Any, features: Any) -> np.ndarray:
        fitted = self._fitted
        if features is None:
            result = np.zeros((pairs.shape[0], fitted.cols.vectors.shape[1]))
        elif len(result := self.embed_rows(features)) != pairs.shape[0]:
            raise InputError(f"there are {pairs.shape[0]} histories, but {len(result)} features.")
        labels = pairs.data if self.graded else fitted.feedback.labels(pairs.data)
        confidences = None if self.graded else fitted.feedback.confidences(pairs.data)
        if confidences is None:
            confidences = np.ones(pairs.nnz)
        degrees = np.diff(pairs.indptr)
        with Run(self.threads) as run, run.limit_libraries():
            penalties = fitted.row_penalties(degrees)
            result = fitted.fold_in(with_entries(pairs, labels), confidences, result, penalties)
        if features is None:
            result[degrees == 0] = fitted.typical_row
        return result.astype(fitted.cols.vectors.dtype)
