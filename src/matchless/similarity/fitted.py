"""What a fit leaves behind, and its saved form."""

import copy
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import nn

from matchless.files.models import load_model, save_model
from matchless.runtime.errors import InputError
from matchless.runtime.types import FilePath
from matchless.similarity.data.features import Encoder
from matchless.similarity.data.feedback import Feedback
from matchless.similarity.data.ids import Ids
from matchless.similarity.fold_in import FoldIn
from matchless.similarity.options import Options
from matchless.similarity.towers.embedder import Embedder
from matchless.similarity.towers.layers import MLP, IdTable, Linear
from matchless.similarity.training.history import LearningCurve

_KIND = "two-tower model"
_TOWERS = {tower.__name__: tower for tower in (IdTable, Linear, MLP)}
_SAVED_OPTIONS = (
    *("dimension", "loss", "graded", "omega", "regularization", "popularity", "feature_scale"),
    *("popularity_boost", "frequency_scaling", "values", "max_steps", "seed", "dtype"),
)


@dataclass(frozen=True)
class Embedded:
    """The rows or the columns: their ids, their embeddings and the tower that made those."""

    ids: Ids
    vectors: np.ndarray
    embedder: Embedder

    @cached_property
    def directions(self) -> np.ndarray:
        """The embeddings at length one, or zero."""
        lengths = np.linalg.norm(self.vectors, axis=1, keepdims=True)
        return self.vectors / np.where(lengths > 0, lengths, 1)

    def embed(self, features: Any) -> np.ndarray:
        """Return the embeddings of new entities."""
        return self.embedder(features, self.vectors)


@dataclass(frozen=True)
class Fitted:
    """A trained model.

    Attributes:
        rows: The rows.
        cols: The columns.
        seen: The pairs that it was trained on, as a boolean CSR matrix.
        fold_in: Embeds a new row from its pairs.
        history: Every run; the last made the model.
        names: The table's columns that the pairs came from, if they did.
        feedback: How the pairs' values were read.
    """

    rows: Embedded
    cols: Embedded
    seen: sparse.csr_array
    fold_in: FoldIn
    history: tuple[LearningCurve, ...]
    names: tuple[str, ...]
    feedback: Feedback

    def row_penalties(self, degrees: np.ndarray) -> np.ndarray:
        """Return the λ that training would have given to rows with so many pairs."""
        settings = self.history[-1].settings
        power = settings.frequency_scaling
        return settings.regularization * (1.0 + degrees) ** power / self._mean_frequency_weight

    @cached_property
    def _mean_frequency_weight(self) -> float:
        power = self.history[-1].settings.frequency_scaling
        return float(np.mean((1.0 + np.diff(self.seen.indptr)) ** power))

    @cached_property
    def typical_row(self) -> np.ndarray:
        """The mean embedding of the rows with pairs. It ranks the columns by general appeal."""
        return typical(self.rows.vectors, np.diff(self.seen.indptr) > 0)


def typical(vectors: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Return the mean of the ``active`` vectors."""
    return vectors.mean(axis=0, dtype=np.float64, where=active[:, None])


def _tower_to_json(tower: Any) -> dict[str, Any] | None:
    built_in = isinstance(tower, IdTable | Linear | MLP)
    return {"kind": type(tower).__name__, "fields": asdict(tower)} if built_in else None


def _tower_from_json(saved: dict[str, Any] | None) -> Any:
    return saved and _TOWERS[saved["kind"]](**saved["fields"])


def save_fitted(path: FilePath, fitted: Fitted, options: Options) -> None:
    """Write ``fitted``, and the options that say what kind of model it is."""
    fold_in = fitted.fold_in
    arrays = {"seen.starts": fitted.seen.indptr, "seen.cols": fitted.seen.indices}
    arrays |= {"unobserved.weights": fold_in.weights, "unobserved.labels": fold_in.imputed}
    saved: dict[str, Any] = {
        "options": {name: getattr(options, name) for name in _SAVED_OPTIONS},
        "loss": fold_in.loss,
        "history": [asdict(run) for run in fitted.history],
        "names": fitted.names,
        "feedback": asdict(fitted.feedback),
    }
    for side, each in (("row", fitted.rows), ("col", fitted.cols)):
        ids, embedder, encoder = each.ids.values, each.embedder, each.embedder.encoder
        if ids.dtype == object:
            ids = np.frombuffer(json.dumps(ids.tolist()).encode(), np.uint8)
        own = {"ids": ids, "embeddings": each.vectors}
        own |= {f"weights.{name}": value for name, value in embedder.weights.items()}
        if encoder is not None:
            own |= {n: v for n in ("centre", "scale") if (v := getattr(encoder, n)) is not None}
        arrays |= {f"{side}.{name}": value for name, value in own.items()}
        saved[side] = {
            "tower": _tower_to_json(getattr(options, f"{side}_tower")),
            "embedder": _tower_to_json(embedder.tower),
            "encoder": encoder and {"width": encoder.width, "columns": encoder.columns},
        }
    save_model(path, _KIND, arrays, saved)


def load_fitted(
    path: FilePath, modules: dict[str, nn.Module | None]
) -> tuple[Fitted, dict[str, Any]]:
    """Return the model and its options. ``modules`` are fresh copies of any that it was made of."""
    arrays, saved = load_model(path, _KIND)
    sides, options = [], dict(saved["options"])
    for side in ("row", "col"):
        own, about = _under(arrays, f"{side}."), saved[side]
        weights, tower = _under(own, "weights."), _tower_from_json(about["embedder"])
        if (module := modules[side]) is not None:
            if tower is not None:
                raise InputError(f"{path} has a built-in {side}_tower, so it takes no module.")
            tower = _restored(module, weights, own["embeddings"], f"{side}_tower")
        options[f"{side}_tower"] = module or _tower_from_json(about["tower"])
        encoder = about["encoder"] and Encoder(
            about["encoder"]["width"],
            tuple(about["encoder"]["columns"]),
            own.get("centre"),
            own.get("scale"),
        )
        ids = own["ids"]
        ids = np.array(json.loads(ids.tobytes()), object) if ids.dtype == np.uint8 else ids
        sides.append(Embedded(Ids(ids), own["embeddings"], Embedder(side, tower, weights, encoder)))
    rows, cols = sides
    pattern = (np.ones(len(arrays["seen.cols"]), bool), arrays["seen.cols"], arrays["seen.starts"])
    seen = sparse.csr_array(pattern, (len(rows.ids), len(cols.ids)))
    history = tuple(LearningCurve.from_json(run, cols.vectors.shape[1]) for run in saved["history"])
    unobserved = arrays["unobserved.weights"], arrays["unobserved.labels"]
    trained, settings = cols.vectors, history[-1].settings
    if settings.popularity_boost:  # A new row is fitted to the columns as training left them.
        trained = trained / settings.boosts(seen).astype(trained.dtype)
    fold_in = FoldIn(trained, *unobserved, saved["loss"])
    feedback = Feedback(**saved.get("feedback", {}))
    return Fitted(rows, cols, seen, fold_in, history, tuple(saved["names"]), feedback), options


def _under(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}


def _restored(module: nn.Module, state: dict[str, Any], like: np.ndarray, name: str) -> nn.Module:
    module = copy.deepcopy(module).to("cpu", getattr(torch, like.dtype.name))
    try:
        module.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    except RuntimeError as error:
        raise InputError(f"{name} is not built like the module that was saved: {error}") from None
    return module
