"""What the values of the pairs mean: likes and dislikes, ratings, or counts."""

import math
from dataclasses import dataclass

import numpy as np

KINDS = ("signs", "ratings", "counts")
# The headings under which values are looked for, in order, with the kind that each one states.
KIND_OF_HEADING: dict[str, str | None] = {
    "value": None,
    "label": None,
    "rating": "ratings",
    "weight": "counts",
    "score": None,
    "count": "counts",
    "liked": "signs",
    "clicked": "signs",
    **dict.fromkeys(("ratings", "stars"), "ratings"),
    **dict.fromkeys(
        ("counts", "plays", "playcount", "play_count", "play count", "listens"), "counts"
    ),
    **dict.fromkeys(("clicks", "views", "visits", "purchases", "quantity"), "counts"),
}
# Without a heading to go by, values are ratings if they look like a usual scale: whole or half
# steps up to a top between 4 and 10, with a fair share in the upper half. Counts thin out upwards.
_LOWEST_TOP, _HIGHEST_TOP = 4, 10
_SHARE_ON_STEPS = 0.9  # The mean of a repeated rating may lie between two steps.
_SHARE_IN_UPPER_HALF = 0.25
# The confidence of the lowest rating, where the highest has about one. People choose what they
# rate, so even a poor rating says that the column is near their taste, and weighs little.
_LOWEST_RATING = 0.1
_MIDDLE_RATING = 0.01  # It is no like, and hardly a dislike.
# A count c has a confidence in proportion to 1 + this × log(1 + c / the median count), after Hu,
# Koren and Volinsky (ICDM 2008). A hundred times the median then weighs four times as much.
_COUNT_SLOPE = 2.0


@dataclass(frozen=True)
class Feedback:
    """How a model reads the values of pairs. ``str`` says it in words.

    Attributes:
        kind: ``"signs"``, ``"ratings"`` or ``"counts"``.
        scale: The highest rating, or the median count. It is the value of a plain like.

    Example:
        >>> Feedback("ratings", 5).likes(np.array([1, 3, 4, 5])).tolist()
        [False, False, True, True]
    """

    kind: str = "signs"
    scale: float = 1.0

    @property
    def threshold(self) -> float:
        """The value above which a pair is a like. For ratings, it is the middle of the scale."""
        if self.kind != "ratings":
            return 0.0
        return (1 + self.scale) / 2 if self.scale > 1 else self.scale / 2

    def likes(self, values: np.ndarray) -> np.ndarray:
        """Return which of ``values`` are likes.

        Args:
            values: The values of some pairs.
        """
        return values > self.threshold

    def labels(self, values: np.ndarray) -> np.ndarray:
        """Return 1 for each like, and -1 for each other value.

        Args:
            values: The values of some pairs.
        """
        return np.where(self.likes(values), np.float32(1), np.float32(-1))

    def confidences(self, values: np.ndarray) -> np.ndarray | None:
        """Return the weight of each pair in the loss, or ``None`` if all weigh one.

        Args:
            values: The values of some pairs.
        """
        if self.kind == "signs":
            return None
        if self.kind == "counts":
            growth = np.logaddexp(0, np.log(np.abs(values)) - math.log(self.scale))
            return (1 + _COUNT_SLOPE * growth) / (1 + _COUNT_SLOPE * math.log(2))
        distance = np.clip((values - self.threshold) / (self.scale - self.threshold), -1, 1)
        lower = np.maximum(-distance * _LOWEST_RATING, _MIDDLE_RATING)
        return np.where(distance > 0, (1 + distance) / 2, lower)

    def __str__(self) -> str:
        if self.kind == "ratings":
            return (
                f"ratings out of {self.scale:g}: those above {self.threshold:g} are likes, "
                "and those below are dislikes"
            )
        if self.kind == "counts":
            return "counts: each pair is a like, and weighs more the higher its count"
        return "signs: each positive value is a like, and each negative one a dislike"


def kind_of(values: np.ndarray, stated: str | None) -> str:
    """Return the kind of nonzero ``values``, whose heading may have ``stated`` one.

    >>> kind_of(np.array([5, 4, 1, 3]), None), kind_of(np.array([1, 1, 2, 1, 37]), None)
    ('ratings', 'counts')
    """
    lowest, highest = float(values.min()), float(values.max())
    if stated == "counts":
        return stated
    # A scale that reaches well below zero has its middle there, so the signs say what is liked.
    if stated == "signs" or lowest == highest or -lowest >= highest / 2:
        return "signs"
    if stated == "ratings":
        return stated
    on_scale = (
        _LOWEST_TOP <= highest <= _HIGHEST_TOP
        and np.mean(2 * values == np.rint(2 * values)) >= _SHARE_ON_STEPS
        and np.mean(values > (1 + highest) / 2) >= _SHARE_IN_UPPER_HALF
    )
    return "ratings" if on_scale else "counts"


def feedback_of(values: np.ndarray, kind: str) -> Feedback:
    """Return the reading of ``values``, of which some are positive, as ``kind``."""
    if kind == "ratings":
        return Feedback(kind, float(math.ceil(values.max())))
    if kind == "counts":
        if (np.abs(values) == values.max()).all():
            return Feedback()
        return Feedback(kind, float(np.median(values[values > 0])))
    return Feedback()
