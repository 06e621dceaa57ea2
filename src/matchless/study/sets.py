"""From pairs to matched sets, and to the weights that R's MatchIt gives their members."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matchless.study.design import Design


@dataclass(frozen=True)
class Pairs:
    """Each pair's treated person and control, as rows of the table, its set and its distance."""

    treated: np.ndarray
    controls: np.ndarray
    sets: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(
        cls, treated: np.ndarray, controls: np.ndarray, distances: np.ndarray, design: Design
    ) -> "Pairs":
        """Gather pairs into sets, which are numbered in the table's order of their centres."""
        centres = controls if design.is_flipped else treated
        if design.method == "full":
            centres = np.where(np.bincount(controls)[controls] > 1, controls, treated)
        sets = (np.cumsum(np.bincount(centres) > 0) - 1)[centres]
        return cls(treated, controls, sets, distances)

    def select(self, index: np.ndarray) -> "Pairs":
        return Pairs(*(values[index] for values in vars(self).values()))


class Members:
    """One entry for each person in each set, in the table's order.

    Attributes:
        rows: The person's row in the table.
        sets: The number of the set.
        treated: Whether the person is there as treated. In a risk set, a later case is a control.
        distances: The person's mean distance to the other group's members of the set.
        weights: The entry's weight. In each group, people's summed weights average 1.
    """

    def __init__(self, pairs: Pairs, estimand: str) -> None:
        count, ends = pairs.sets.max(initial=0) + 1, np.r_[pairs.treated, pairs.controls]
        keys = 2 * (ends * count + np.tile(pairs.sets, 2)) + np.repeat([1, 0], len(pairs.sets))
        keys, entries, partners = np.unique(keys, return_inverse=True, return_counts=True)
        self.treated, (self.rows, self.sets) = keys % 2 == 1, np.divmod(keys // 2, count)
        self.distances = np.bincount(entries, np.tile(pairs.distances, 2)) / partners

        # A set counts as much as its people whom the effect is about. Each group shares that out.
        treated, controls = (np.bincount(self.sets[side], None, count) for side in self.groups)
        stakes = {"ATT": treated, "ATC": controls, "ATE": treated + controls}[estimand]
        self.weights = np.empty(len(keys))
        for side, sizes in zip(self.groups, (treated, controls), strict=True):
            shares = stakes[self.sets[side]] / sizes[self.sets[side]]
            people = np.count_nonzero(np.diff(self.rows[side], prepend=-1))
            self.weights[side] = shares * (people / (shares.sum() or 1))

    @property
    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Which entries are of the treated, and which of the controls."""
        return self.treated, ~self.treated

    @cached_property
    def has_repeats(self) -> bool:
        """Whether someone is in more than one set."""
        return bool((np.diff(self.rows) == 0).any())

    def summed_weights(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's weight as a treated person, and as a control."""
        treated, controls = (
            np.bincount(self.rows[s], self.weights[s], length) for s in self.groups
        )
        return treated, controls
