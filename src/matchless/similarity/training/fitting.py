"""A whole fit: choose where to work, train, and gather what the model keeps."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError
from matchless.runtime.run import Run
from matchless.runtime.types import FilePath
from matchless.similarity.data.interactions import with_entries
from matchless.similarity.fitted import Embedded, Fitted, typical
from matchless.similarity.fold_in import FoldIn
from matchless.similarity.objective.all_pairs import Point
from matchless.similarity.placement import CPU, Placement
from matchless.similarity.towers.base import GPU_NUMBERS, Layout
from matchless.similarity.towers.embedder import detach_tower, regress_tower
from matchless.similarity.towers.layers import IdTable
from matchless.similarity.training.checkpoints import Checkpoint
from matchless.similarity.training.history import LearningCurve, Settings
from matchless.similarity.training.task import Task
from matchless.similarity.training.trainer import Trainer
from matchless.similarity.training.validation import Validation

# With more dimensions than this, NDCG rose by under 1% on citeulike-a, for three times the work.
_MOST_CHOSEN_DIMENSIONS = 1024
# The search keeps the embeddings to this many numbers. A fit holds about three copies of them.
_MOST_CHOSEN_NUMBERS = 1 << 28
# A Newton step holds about this many copies of the parameters, of the embeddings, and of a number
# for each pair. The indices of a sparse entry and of its transpose take up to this many bytes.
_PARAMETER_COPIES, _EMBEDDING_COPIES, _PAIR_COPIES, _ENTRY_BYTES = 12, 5, 10, 64
_SHARE_OF_GPU = 0.8  # The rest is for the allocator's fragments and for library workspaces.


@contextmanager
def running(task: Task) -> Iterator[tuple[Run, Placement]]:
    """Yield the run and the placement that the task's options ask for."""
    options = task.options
    run = Run(
        options.threads,
        choose_device(options.device),
        options.time_limit,
        options.progress,
        options.distributed,
        "Training",
        options.seed,
    )
    with run, run.limit_libraries(), torch.no_grad():
        device, dtype = torch.device(run.device), getattr(torch, options.dtype)
        placement = Placement(device, device, dtype, options.chunk_size, run, run.rank, run.ranks)
        if min(task.pairs.shape) < run.ranks:
            raise InputError(f"{task.pairs.shape} is too small for {run.ranks} ranks.")
        host_cache = options.host_cache
        if host_cache is None:
            host_cache = not _fits(task, task.first_guess(placement), placement)
        if host_cache:
            placement = replace(placement, store=CPU)
        try:
            yield run, placement
        except torch.OutOfMemoryError:
            advice = "a smaller chunk_size" if placement.store == CPU else "host_cache=True"
            raise MemoryError(f"The GPU is full; try {advice}.") from None


def _fits(task: Task, settings: Settings, placement: Placement) -> bool:
    """Return whether all that a Newton step keeps in the store fits there, if that is a GPU."""
    if placement.store == CPU:
        return True
    networks, size = task.networks(task.pairs, settings, placement), placement.dtype.itemsize
    numbers = _PARAMETER_COPIES * Layout(*networks).size
    for each in networks:
        numbers += _EMBEDDING_COPIES * each.count * each.dimension
        numbers += min(each.count * each.width, GPU_NUMBERS)
    needed = size * numbers + (_ENTRY_BYTES + _PAIR_COPIES * size) * task.pairs.nnz
    for features in (task.rows.features, task.cols.features):
        if features is not None:
            needed += features.size * (_ENTRY_BYTES if sparse.issparse(features) else size)
    return needed < _SHARE_OF_GPU * torch.cuda.mem_get_info(placement.device)[0]


def _most_dimensions(task: Task, start: Settings, placement: Placement) -> int:
    """Return how far the search may raise the dimension. No matrix has a rank above its side."""
    shape = task.pairs.shape
    most = min(_MOST_CHOSEN_DIMENSIONS, _MOST_CHOSEN_NUMBERS // sum(shape), min(shape))
    while most > start.dimension and not _fits(task, replace(start, dimension=most), placement):
        most //= 2
    return int(placement.agree(most))


def fit(
    task: Task, validation: Validation | None, names: tuple[str, ...], path: FilePath | None
) -> Fitted:
    """Train ``task``, resuming from and saving to the checkpoint at ``path``."""
    with running(task) as (run, placement):
        fingerprint = ""
        if path is not None or run.ranks > 1:
            tests = validation.tests if validation else []
            fingerprint = task.fingerprint(*(test.wanted for test in tests))
        start = task.first_guess(placement, searching=validation is not None)
        checkpoint = Checkpoint(path, fingerprint, placement, start.dimension)
        _same_on_all_ranks(f"{fingerprint} {checkpoint.runs}", placement)
        trainer = Trainer(task, run, placement, checkpoint)
        try:
            if validation is not None:
                most = start.dimension
                if "dimension" in task.free_settings():
                    most = _most_dimensions(task, start, placement)
                start = trainer.choose(start, most, validation)
            point = trainer.finish(start)
        finally:
            checkpoint.save()
        return _gather(task, point, tuple(checkpoint.runs), names)


def _same_on_all_ranks(text: str, placement: Placement) -> None:
    mark = float(int.from_bytes(hashlib.sha256(text.encode()).digest()[:6]))
    if placement.total(torch.tensor(float(placement.agree(mark) != mark))):
        raise InputError(
            "the ranks were given different data, options or checkpoints; give each the same, "
            "and each will take its share."
        )


def _gather(
    task: Task, point: Point, history: tuple[LearningCurve, ...], names: tuple[str, ...]
) -> Fitted:
    objective, settings, pairs = point.objective, history[-1].settings, task.pairs
    blocks, placement = objective.layout.split(point.theta), objective.placement
    sides = []
    for entities, embedding, degrees in zip(
        (task.rows, task.cols), (point.left, point.right), task.degrees, strict=True
    ):
        shard, active = embedding.shard, degrees > 0
        vectors = placement.assemble(embedding.vectors, shard.count).cpu().numpy().copy()
        if isinstance(entities.tower, IdTable) and entities.features is not None:
            embedder = regress_tower(entities, vectors, active)
        else:
            embedder = detach_tower(entities, shard.network, blocks, settings.feature_scale)
        if entities is task.rows and entities.features is None:
            vectors[~active] = typical(vectors, active)
        sides.append(Embedded(entities.ids, vectors, embedder))

    # A new row is taken to have the mean weight and imputed labels of the rows with pairs.
    rows, cols = sides
    active, dtype = task.degrees[0] > 0, cols.vectors.dtype
    left, right = (each.weights[:, 0].cpu().numpy() for each in (objective.left, objective.right))
    weights = (settings.omega * left[active].mean() * right).astype(dtype)
    imputed = (task.imputed[1] @ typical(task.imputed[0], active)).astype(dtype)
    fold_in = FoldIn(cols.vectors, weights, imputed, task.loss)
    seen = with_entries(pairs, np.ones(pairs.nnz, bool))
    if settings.popularity_boost:
        cols = replace(cols, vectors=cols.vectors * settings.boosts(seen).astype(dtype))
    return Fitted(rows, cols, seen, fold_in, history, names, task.feedback)
