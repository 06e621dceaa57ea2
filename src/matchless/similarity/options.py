"""What a two-tower model is to be, and how it is to be trained."""

import math
from dataclasses import KW_ONLY, dataclass

from torch import nn

from matchless.runtime.checks import one_of, real_number, whole_number
from matchless.runtime.errors import InputError, InputTypeError, Option
from matchless.runtime.types import Device
from matchless.similarity.data.feedback import KINDS
from matchless.similarity.objective.losses import LOSSES
from matchless.similarity.optimizers.alternating import Alternating
from matchless.similarity.optimizers.descent import GradientDescent, Newton, Optimizer
from matchless.similarity.optimizers.stochastic import Sampling, SOGram
from matchless.similarity.towers.layers import MLP, IdTable, Linear

Tower = IdTable | Linear | MLP | nn.Module

OPTIMIZERS: dict[str, Optimizer] = {
    "newton": Newton(),
    "alternating": Alternating(),
    "gd": GradientDescent(),
    "sampling": Sampling(),
    "sogram": SOGram(),
}
# The Gramians and their decompositions would take gigabytes and minutes beyond this.
_MOST_DIMENSIONS = 8192


@dataclass(eq=False)
class Options:
    """The arguments of ``TwoTower``. Each ``None`` is chosen for you.

    Attributes:
        dimension: The length of an embedding. It is searched for with linear towers, and is
            otherwise 64 or what a module returns.
        row_tower: ``IdTable()``, ``Linear()``, ``MLP()`` or a ``torch.nn.Module``, of which a copy
            is trained. By default ``Linear()`` with features, and ``IdTable()`` without.
        col_tower: Likewise. To share weights, give both sides the same module.
        loss: ``"squared"``, the default for linear towers, or ``"logistic"``.
        values: What the pairs' values are: ``"ratings"``, of which those above the middle of the
            scale are likes; ``"counts"``, which are confidences; or ``"signs"``. By default their
            heading decides, or else their distribution.
        graded: Fit the pairs' values themselves, under the squared loss.
        omega: The weight of an unobserved pair, where a plain like has weight one.
        regularization: λ in ½λ‖θ‖². The loss is a sum over pairs, not a mean. If this and ``omega``
            are both given, nothing is searched for, and validation only decides when to stop.
        popularity: Unobserved pairs of a column with c observed ones weigh in proportion to
            (1 + c) to this power.
        popularity_boost: After training, the vector of a column with c pairs is multiplied by
            (1 + c) to this power. Above 0 it favours popular columns, and below 0 rare ones.
        frequency_scaling: The id vector of an entity with c pairs is penalised in proportion to
            (1 + c) to this power.
        feature_scale: How freely a built-in tower uses its features, against its ids.
        optimizer: ``"newton"``, ``"alternating"``, ``"gd"``, ``"sampling"``, ``"sogram"``, or an
            instance of their classes. By default alternating where it applies, and else Newton.
        max_steps: The most steps of any one run.
        time_limit: Seconds for the whole fit. It is checked between steps.
        seed: Decides the starting point and the validation split.
        device: ``"cpu"`` or ``"cuda"``.
        host_cache: On a GPU, keep parameters, embeddings and pairs in host memory and run only the
            towers on the device. By default, only if they would not fit.
        chunk_size: How many entities a tower takes at once. It changes memory, not results.
        dtype: ``"float32"`` or ``"float64"``.
        threads: How many CPU threads to use.
        distributed: Whether the ranks of ``torch.distributed`` share the fit. Each must then call
            ``fit`` with the same arguments.
        progress: Whether to show a bar; by default only in a terminal.
    """

    dimension: int | None = None
    _: KW_ONLY
    row_tower: Tower | None = None
    col_tower: Tower | None = None
    loss: str | None = None
    values: str | None = None
    graded: bool = False
    omega: float | None = None
    regularization: float | None = None
    popularity: float | None = None
    popularity_boost: float | None = None
    frequency_scaling: float | None = None
    feature_scale: float | None = None
    optimizer: str | Optimizer | None = None
    max_steps: int | None = None
    time_limit: float | None = None
    seed: int = 0
    device: Device = None
    host_cache: bool | None = None
    chunk_size: int | None = None
    dtype: str = "float32"
    threads: int | None = None
    distributed: bool = False
    progress: bool | None = None

    def __post_init__(self) -> None:
        self.seed = whole_number(self.seed, "seed")
        for name in ("dimension", "max_steps", "chunk_size", "threads"):
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(getattr(self, name), name, least=1))
        for name in ("omega", "regularization", "feature_scale"):
            if getattr(self, name) is not None:
                setattr(self, name, real_number(getattr(self, name), name, least=0))
        for name in ("popularity", "popularity_boost", "frequency_scaling"):
            if getattr(self, name) is not None:
                setattr(self, name, real_number(getattr(self, name), name))
        if self.time_limit not in (None, math.inf):
            real_number(self.time_limit, "time_limit", least=0)
        if self.regularization == 0:
            raise InputError(
                "{regularization} must be above 0, or no one solution is the best.",
                regularization=Option("regularization"),
            )
        if (self.dimension or 0) > _MOST_DIMENSIONS:
            raise InputError(
                "{dimension} may be at most {most:,}, but is {value:,}.",
                dimension=Option("dimension"),
                most=_MOST_DIMENSIONS,
                value=self.dimension,
            )
        for name in ("row_tower", "col_tower"):
            if not isinstance(getattr(self, name), Tower | None):
                raise InputTypeError(
                    f"{name} must be IdTable(), Linear(), MLP() or a torch.nn.Module, "
                    f"but is {getattr(self, name)!r}."
                )
        one_of(self.dtype, "dtype", ("float32", "float64"))
        if self.values is not None:
            one_of(self.values, "values", KINDS)
        if self.loss is not None:
            one_of(self.loss, "loss", LOSSES)
        if self.optimizer is not None and not hasattr(self.optimizer, "steps"):
            one_of(self.optimizer, "optimizer", OPTIMIZERS)
        if self.graded and self.loss == "logistic":
            raise InputError(
                "{graded} values need the squared loss; the logistic one takes signs.",
                graded=Option("graded"),
            )
