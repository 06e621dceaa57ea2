"""The record of a fit."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Settings:
    """The numbers that a fit searches for. ``TwoTower`` takes each under the same name.

    Attributes:
        omega: The weight of an unobserved pair.
        regularization: λ in the penalty ½λ‖θ‖².
        popularity: The power by which a column's unobserved pairs weigh more as it has more pairs.
        feature_scale: What the features are multiplied by.
        frequency_scaling: The power by which an id vector's penalty grows with its pairs.
        dimension: The length of an embedding.
        popularity_boost: The power by which a column's trained vector is lengthened with its pairs.
    """

    omega: float
    regularization: float
    popularity: float
    feature_scale: float
    frequency_scaling: float
    dimension: int
    popularity_boost: float = 0.0

    def boosts(self, pairs: sparse.csr_array) -> np.ndarray:
        """Return what each column's trained vector is multiplied by, shape ``(n, 1)``.

        Training weighs an observed pair far above an unobserved one, so scores level off as a pair
        becomes likely, and the most popular columns may be underrated. A power of a column's number
        of pairs makes up for that. A column without pairs keeps its vector.

        Args:
            pairs: The pairs that were trained on.
        """
        counts = np.bincount(pairs.indices, minlength=pairs.shape[1])
        return (1.0 + counts[:, None]) ** self.popularity_boost


@dataclass(frozen=True)
class Check:
    """The state of a training run at one moment.

    Attributes:
        step: The steps taken so far.
        seconds: The time that they took.
        objective: The value of the objective.
        score: NDCG@20 on the validation pairs, or ``None`` in the final run.
    """

    step: int
    seconds: float
    objective: float
    score: float | None


@dataclass
class LearningCurve:
    """The record of one run, which trains from a fresh start.

    Attributes:
        settings: What it was trained with.
        final: Whether it made the model, rather than tried settings on the validation split.
        checks: Its state at ever wider intervals.
        status: Why it ended: ``"stopped early"`` where validation stopped improving,
            ``"converged"``, ``"no descent"`` where the line search found no lower point,
            ``"diverged"``, ``"step limit"`` or ``"time limit"``. Empty while it runs.
    """

    settings: Settings
    final: bool
    checks: list[Check] = field(default_factory=list)
    status: str = ""

    @property
    def best(self) -> Check:
        """The first check with the highest score."""
        return max(self.checks, key=lambda check: check.score or 0.0)

    @property
    def score(self) -> float:
        """The highest validation score, or minus infinity without one."""
        return max((c.score for c in self.checks if c.score is not None), default=-math.inf)

    @classmethod
    def from_json(cls, saved: dict[str, Any], dimension: int) -> "LearningCurve":
        """Return the curve that ``dataclasses.asdict`` turned into a dictionary.

        Args:
            saved: That dictionary.
            dimension: The model's dimension, which the first format did not store with each run.
        """
        settings = {"frequency_scaling": 0.0, "dimension": dimension} | saved["settings"]
        checks = [Check(**check) for check in saved["checks"]]
        return cls(Settings(**settings), saved["final"], checks, saved["status"])
