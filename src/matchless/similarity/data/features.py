"""Features as users have them, turned into a matrix in the same way at training and afterwards."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from matchless.runtime.checks import finite_array
from matchless.runtime.errors import InputError
from matchless.similarity.data.frames import Frame, is_table
from matchless.similarity.data.ids import Ids, encode_ids, listed

_WORD = re.compile(r"[^\s|,;]+")


@dataclass(frozen=True)
class Encoder:
    """How one side's features become a tower's input.

    Attributes:
        width: The number of columns of a feature matrix.
        columns: For a table: each column's name, with its mean and spread or its words and their
            weights. Empty for a matrix.
        centre: What to subtract from each column of the matrix; ``None`` for a sparse one.
        scale: What to multiply each by then. ``None`` leaves the matrix as it is, for a module.
    """

    width: int
    columns: tuple[dict[str, Any], ...] = ()
    centre: np.ndarray | None = None
    scale: np.ndarray | None = None

    def normalizing(self, matrix: Any) -> "Encoder":
        """Return an encoder that gives rows of ``matrix`` a mean squared length of one.

        Dense columns are standardised first. Sparse ones keep their proportions.
        """
        if sparse.issparse(matrix):
            length = np.linalg.norm(matrix.data.astype(np.float64)) / np.sqrt(matrix.shape[0])
            return replace(self, scale=np.full(self.width, 1 / (length or 1)))
        varies = matrix.max(axis=0) > matrix.min(axis=0)
        spread = np.where(varies, matrix.std(axis=0, dtype=np.float64), np.inf)
        scale = 1 / (spread * np.sqrt(max(1, varies.sum())))
        return replace(self, centre=matrix.mean(axis=0, dtype=np.float64), scale=scale)

    def normalize(self, matrix: Any) -> Any:
        """Return ``matrix`` centred and scaled, with a last column of ones."""
        if self.scale is None:
            return matrix
        ones = np.ones((matrix.shape[0], 1))
        if self.centre is None:
            scaled = sparse.csr_array(matrix) * self.scale
            return sparse.hstack([scaled, ones], format="csr", dtype=np.float32)
        dense = matrix.toarray() if sparse.issparse(matrix) else matrix
        return np.hstack([(dense - self.centre) * self.scale, ones], dtype=np.float32)

    def __call__(self, features: Any, name: str) -> Any:
        """Return the tower's input for new entities."""
        if self.columns and not is_table(features):
            names = [column["name"] for column in self.columns]
            raise InputError(f"{name} must be a table with the columns {names}, as in training.")
        if self.columns:
            return self.normalize(_encode(Frame(features, name), self.columns))
        matrix = _matrix(features, name)
        if matrix.shape[1] != self.width:
            raise InputError(f"{name} must have {self.width} columns, but has {matrix.shape[1]}.")
        return self.normalize(matrix)


def read_features(
    features: Any, name: str, ids: Ids, id_column: str | None
) -> tuple[Ids, Any, np.ndarray, Encoder]:
    """Return all the side's ids, a row of features for each, which ones had any, and the encoder.

    Args:
        features: A table with a column of ids, ``(ids, matrix)``, or a matrix in the order of
            ``ids`` if those are positions.
        name: What to call it in a message.
        ids: The ids that have pairs. Others in ``features`` are added after them.
        id_column: The name of the ids in the table of pairs, or ``None`` if they are positions.
    """
    columns: tuple[dict[str, Any], ...] = ()
    if is_table(features):
        frame = Frame(features, name)
        key = frame.find(id_column) if id_column else None
        key = 0 if key is None else key
        described = (_describe(frame, p) for p in range(frame.first, len(frame.names)) if p != key)
        if not (columns := tuple(column for column in described if column.get("words", True))):
            raise InputError(
                f"{frame.label} has no usable features: beside the ids, it needs a column of "
                "numbers, or of words that occur more than once."
            )
        (given, codes), matrix, name = frame.ids(key), _encode(frame, columns), frame.label
    elif isinstance(features, tuple) and len(features) == 2:
        (given, codes), matrix = encode_ids(features[0], name), _matrix(features[1], name)
    elif id_column is None:
        given, codes, matrix = ids, np.arange(len(ids)), _matrix(features, name)
    else:
        raise InputError(f"the pairs have raw ids, so {name} must be a table or (ids, matrix).")
    if matrix.shape[0] != len(codes):
        raise InputError(f"{name} must have {len(codes):,} rows, but has {matrix.shape[0]:,}.")
    if len(given) < len(codes):
        repeated = given.values[np.bincount(codes) > 1]
        raise InputError(f"{name} has more than one row for {listed(repeated)}.")
    if (ids.find(given.values) < 0).all():
        raise InputError(
            f"{name} has none of the ids in the pairs: it has {listed(given.values, 3)}, and they "
            f"have {listed(ids.values, 3)}."
        )
    ids = ids.extended(given)
    sources = np.full(len(ids), -1)
    sources[ids.find(given.values)[codes]] = np.arange(len(codes))
    if (sources != np.arange(len(ids))).any():
        matrix = matrix[sources]
    return ids, matrix, sources >= 0, Encoder(matrix.shape[1], columns)


def _matrix(features: Any, name: str) -> Any:
    if sparse.issparse(features):
        matrix = sparse.csr_array(features).astype(np.float64)
        finite_array(matrix.data, f"{name}.data")
        matrix.sum_duplicates()
    else:
        matrix = finite_array(features, name, ndim=2)
        # Torch takes neither a read-only nor a reversed array, and no layer takes booleans.
        matrix = np.require(matrix, np.float32 if matrix.dtype == bool else None, ["C", "W"])
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"{name} must have rows and columns, but its shape is {matrix.shape}.")
    return matrix


def _words(frame: Frame, position: int) -> list[set[str]]:
    return [set(_WORD.findall(cell.casefold())) for cell in frame.text(position)]


def _describe(frame: Frame, position: int) -> dict[str, Any]:
    name = frame.names[position]
    if frame.count and frame.is_numeric(position):
        values = frame.numbers(position)
        spread = float(values.std()) if values.max() > values.min() else 1.0
        return {"name": name, "mean": float(values.mean()), "spread": spread}
    counts = Counter(word for words in _words(frame, position) for word in words)
    words = sorted(word for word, count in counts.items() if count > 1)
    weights = [float(np.log1p(frame.count / counts[word])) for word in words]
    return {"name": name, "words": words, "weights": weights}


def _encode(frame: Frame, columns: tuple[dict[str, Any], ...]) -> Any:
    """Standardise numbers, and turn text into words weighted by rarity, of length one a column."""
    blocks = []
    for column in columns:
        position = frame.position(column["name"])
        if "mean" in column:
            blocks.append((frame.numbers(position)[:, None] - column["mean"]) / column["spread"])
            continue
        places = {word: place for place, word in enumerate(column["words"])}
        rows = [
            sorted(places[w] for w in words if w in places) for words in _words(frame, position)
        ]
        found = np.array([place for row in rows for place in row], np.int64)
        owner = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        weights = np.array(column["weights"])[found]
        weights /= np.sqrt(np.bincount(owner, weights**2))[owner]
        blocks.append(sparse.csr_array((weights, (owner, found)), (len(rows), len(places))))
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.hstack(blocks)
    return sparse.hstack(blocks, format="csr")
