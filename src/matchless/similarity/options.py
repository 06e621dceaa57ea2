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
    """The arguments of ``TwoTower``, whose docstring describes them, and their checks."""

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
