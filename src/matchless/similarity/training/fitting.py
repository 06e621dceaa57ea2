"""A whole fit: choose where to work, train, and gather what the model keeps."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike

import numpy as np
import torch
from scipy import sparse

from matchless.runtime.devices import choose_device
from matchless.runtime.errors import InputError
from matchless.runtime.progress import Progress
from matchless.runtime.threads import Workers
from matchless.similarity.fitted import Embedded, Fitted, typical
from matchless.similarity.fold_in import FoldIn
from matchless.similarity.objective.all_pairs import Point
from matchless.similarity.placement import CPU, Placement
from matchless.similarity.towers.base import Layout
from matchless.similarity.towers.embedder import detach_tower, regress_tower
from matchless.similarity.towers.layers import IdTable
from matchless.similarity.training.checkpoints import Checkpoint
from matchless.similarity.training.history import Run
from matchless.similarity.training.search import Trainer
from matchless.similarity.training.task import Problem
from matchless.similarity.training.validation import Validation


@contextmanager
def placed(problem: Problem) -> Iterator[Placement]:
    """Yield the placement that the problem's options ask for, with its threads running."""
    options, usual = problem.options, torch.get_num_threads()
    device = torch.device(choose_device(options.device))
    with Workers(options.threads or usual) as workers:
        dtype = getattr(torch, options.dtype)
        placement = Placement(device, device, dtype, options.chunk_size, workers)
        if min(problem.pairs.shape) < placement.ranks[1]:
            raise InputError(f"{problem.pairs.shape} is too small for {placement.ranks[1]} ranks.")
        if device.type == "cuda" and (
            not _fits(problem, placement) if options.host_cache is None else options.host_cache
        ):
            placement = replace(placement, store=CPU)
        if options.threads:
            torch.set_num_threads(options.threads)
        try:
            yield placement
        except torch.OutOfMemoryError:
            advice = "a smaller chunk_size" if placement.store == CPU else "host_cache=True"
            raise MemoryError(f"The GPU is full; try {advice}.") from None
        finally:
            if options.threads:
                torch.set_num_threads(usual)


def _fits(problem: Problem, placement: Placement) -> bool:
    """Return whether a Newton step's vectors, embeddings and pairs fit in the GPU's free memory."""
    networks, size = problem.networks(1.0, placement), placement.dtype.itemsize
    numbers = 12 * Layout(*networks).size + 5 * sum(n.count * n.dimension for n in networks)
    numbers += sum(min(n.count * n.width, 1 << 28) for n in networks)
    needed = size * numbers + (64 + 10 * size) * problem.pairs.nnz
    for features in (problem.rows.features, problem.cols.features):
        needed += (
            0 if features is None else features.size * (64 if sparse.issparse(features) else size)
        )
    return needed < 0.8 * torch.cuda.mem_get_info(placement.device)[0]


def fit(
    problem: Problem,
    validation: Validation | None,
    names: tuple[str, ...],
    path: str | PathLike[str] | None,
) -> Fitted:
    """Train ``problem``, resuming from and saving to the checkpoint at ``path``."""
    with placed(problem) as placement, torch.no_grad():
        rank, size = placement.ranks
        fingerprint = ""
        if path is not None or size > 1:
            tasks = validation.tasks if validation else []
            fingerprint = problem.fingerprint(*(task.wanted for task in tasks))
        checkpoint = Checkpoint(path, fingerprint, placement)
        _same_on_all_ranks(f"{fingerprint} {checkpoint.runs}", placement)
        show = problem.options.progress if rank == 0 else False
        try:
            with Progress("Training", show=show) as progress:
                point = Trainer(problem, placement, checkpoint, progress).fit(validation)
        finally:
            checkpoint.save()
        return _gather(problem, point, tuple(checkpoint.runs), names)


def _same_on_all_ranks(text: str, placement: Placement) -> None:
    mark = float(int.from_bytes(hashlib.sha256(text.encode()).digest()[:6]))
    if placement.total(torch.tensor(float(placement.agree(mark) != mark))):
        raise InputError(
            "the ranks were given different data, options or checkpoints; give each the same, "
            "and each will take its share."
        )


def _gather(
    problem: Problem, point: Point, history: tuple[Run, ...], names: tuple[str, ...]
) -> Fitted:
    objective, settings, pairs = point.objective, history[-1].settings, problem.pairs
    blocks, placement = objective.layout.split(point.theta), objective.placement
    sides = []
    for entities, embedding, degrees in zip(
        (problem.rows, problem.cols), (point.left, point.right), problem.degrees, strict=True
    ):
        side, active = embedding.side, degrees > 0
        vectors = placement.assemble(embedding.vectors, side.count).cpu().numpy().copy()
        if isinstance(entities.tower, IdTable) and entities.features is not None:
            embedder = regress_tower(entities, vectors, active)
        else:
            embedder = detach_tower(entities, side.network, blocks, settings.feature_scale)
        if entities is problem.rows and entities.features is None:
            vectors[~active] = typical(vectors, active)
        sides.append(Embedded(entities.ids, vectors, embedder))

    # A new row is taken to have the mean weight and imputed labels of the rows with pairs.
    rows, cols = sides
    active, dtype = problem.degrees[0] > 0, cols.vectors.dtype
    left, right = (each.weights[:, 0].cpu().numpy() for each in (objective.left, objective.right))
    weights = (settings.omega * left[active].mean() * right).astype(dtype)
    imputed = (problem.imputed[1] @ typical(problem.imputed[0], active)).astype(dtype)
    fold_in = FoldIn(cols.vectors, weights, imputed, problem.loss, settings.regularization)
    seen = sparse.csr_array((np.ones(pairs.nnz, bool), pairs.indices, pairs.indptr), pairs.shape)
    return Fitted(rows, cols, seen, fold_in, history, names)
