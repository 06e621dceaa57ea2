"""``Study``: a matched cohort, and all that a paper reports about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from matchless import frames
from matchless.assignment.verify import Verification, check_answer
from matchless.frames import Balance, Frame, Missing
from matchless.frames.options import PerMember
from matchless.runtime.checks import real_number
from matchless.runtime.errors import InputError, Option
from matchless.runtime.run import Run
from matchless.runtime.types import FilePath
from matchless.study import summary
from matchless.study.cohort import Cohort
from matchless.study.design import Design
from matchless.study.effect import Effect, estimate_effect
from matchless.study.pairing import Pairing
from matchless.study.sets import Members, Pairs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REASONS = (
    "",
    "missing value",
    "no overlap",
    "no partner in the stratum",
    "no partner within the calipers",
    "no one at risk within the calipers",
    "partners went to others",
    "not needed",
)
"""Why someone may be unmatched. The first stands for the matched."""

_UNITS: dict[str, Any] = {"ATT": "left", "ATC": "right", "ATE": "pooled"}


class Comparison(NamedTuple):
    """The balance of some named columns, before and after matching."""

    names: list[str]
    before: Balance
    after: Balance


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """What ``match_study`` returns. Print it for a summary.

    Its tables come as the kind of frame that was given, or as Polars frames for a file. Each is
    computed on first use.

    Attributes:
        design: The options that chose the design.
    """

    design: Design
    cohort: Cohort
    scores: np.ndarray
    pairing: Pairing
    matched: Pairs
    reason_codes: np.ndarray
    outcome: str | None
    missing: Missing

    @cached_property
    def members(self) -> Members:
        return Members(self.matched, self.design.estimand)

    @cached_property
    def weights(self) -> np.ndarray:
        """A weight for each row of the data, which is 0 for the unmatched.

        In risk sets, a case has its weight as a case, and ``data`` also has it as a control.
        """
        as_treated, as_control = self.members.summed_weights(len(self.cohort.table))
        return np.where(self.cohort.labels == 1, as_treated, as_control)

    @cached_property
    def subclass(self) -> np.ndarray:
        """The set of each row of the data, from 0, or −1. Of several sets, it is the first."""
        members, sets = self.members, np.full(len(self.cohort.table), -1)
        own = np.flatnonzero(members.treated == self.cohort.labels[members.rows])
        own = own[np.diff(members.rows[own], prepend=-1) > 0]
        sets[members.rows[own]] = members.sets[own]
        return sets

    @cached_property
    def score(self) -> np.ndarray:
        """For each row of the data, the fitted probability of treatment or the user's own score."""
        scores = np.full(len(self.cohort.table), np.nan)
        is_fitted = "score" not in self.cohort.columns
        scores[self.cohort.rows] = (
            np.exp(-np.logaddexp(0, -self.scores)) if is_fitted else self.scores
        )
        return scores

    @property
    def reasons(self) -> np.ndarray:
        """For each row of the data, why it is unmatched, or the empty text."""
        return np.array(REASONS, object)[self.reason_codes]

    @cached_property
    def total(self) -> float:
        """The sum of the pairs' distances, which the design makes least."""
        return float(self.matched.distances.sum())

    @property
    def optimal(self) -> bool:
        """Whether the solver proved that no matching of this design has a smaller ``total``."""
        return all(part.result.optimal for part in (self.pairing.solved, *self.pairing.premises))

    def added_columns(self) -> dict[str, np.ndarray]:
        """Return the columns that ``data`` adds to the table's own."""
        members = self.members
        added = {"subclass": members.sets, "weight": members.weights, "distance": members.distances}
        if "score" not in self.cohort.columns:
            added["propensity"] = self.score[members.rows]
        if self.design.replace or self.design.method == "risk_set":
            added["person"] = members.rows
        if self.design.method == "risk_set":
            added["is_case"] = members.treated.astype(np.int64)
        while any(name in self.cohort.table for name in added):
            added = {f"match_{name}": values for name, values in added.items()}
        return added

    @cached_property
    def data(self) -> Frame:
        """The matched rows, with ``subclass``, ``weight``, ``distance`` and ``propensity``.

        Someone who is in several sets has a row in each. If the data has a column of one of these
        names, they all start with ``match_``.
        """
        return frames.rows_frame(self.cohort.table, self.members.rows, self.added_columns())

    @cached_property
    def pairs(self) -> Frame:
        """Each pair's ``subclass``, ``treated`` and ``control`` by position, and ``distance``."""
        pairs = self.matched
        pairs = pairs.select(np.lexsort((pairs.controls, pairs.treated, pairs.sets)))
        columns = pairs.sets, pairs.treated, pairs.controls, pairs.distances
        names = "subclass", "treated", "control", "distance"
        return frames.to_frame(dict(zip(names, columns, strict=True)), self.cohort.table)

    @cached_property
    def comparison(self) -> Comparison:
        """The measures behind ``balance``."""
        cohort = self.cohort
        values, treated = cohort.covariates.values[0], cohort.treated
        # In risk sets the cases are among the controls too, but not before matching.
        pool = np.ones_like(treated) if self.design.method == "risk_set" else ~treated
        weights = self.members.summed_weights(len(cohort.table))
        x, y, unit = values[treated], values[~treated], _UNITS[self.design.estimand]
        after = weights[0][cohort.rows[treated]], weights[1][cohort.rows[pool]]
        return Comparison(
            cohort.covariates.names,
            Balance(x, y, scale=unit),
            Balance(x, values if pool.all() else y, after, unit),
        )

    def balance_columns(self) -> dict[str, Any]:
        """Return the columns of ``balance``."""
        names, *stages = self.comparison
        columns: dict[str, Any] = {"covariate": names}
        for stage, balance in zip(("before", "after"), stages, strict=True):
            columns[f"treated_{stage}"], columns[f"control_{stage}"] = balance.means
            columns[f"difference_{stage}"] = balance.difference
            columns[f"variance_ratio_{stage}"] = balance.variance_ratio
            columns[f"ks_{stage}"] = balance.largest_gap
        return columns

    @cached_property
    def balance(self) -> Frame:
        """For each ``covariate``, five measures that end in ``_before`` and in ``_after``.

        They are the ``treated`` and the ``control`` mean, their standardized ``difference``, the
        ``variance_ratio``, and ``ks``, the largest gap between the distribution functions.
        """
        return frames.to_frame(self.balance_columns(), self.cohort.table)

    def size_columns(self) -> dict[str, list[Any]]:
        """Return the columns of ``sizes``."""
        labels, groups = self.cohort.labels, {}
        for name, label in (("treated", 1), ("control", 0)):
            counts = np.bincount(self.reason_codes[labels == label], minlength=len(REASONS))
            effective = self.comparison.after.effective_sizes[1 - label]
            groups[name] = np.r_[counts.sum(), counts[0], effective, counts[1:]]
        shown = groups["treated"] + groups["control"] > 0
        names = np.array(["all", "matched", "effective", *(f"dropped: {r}" for r in REASONS[1:])])
        return {
            name: column[shown].tolist() for name, column in ({"people": names} | groups).items()
        }

    @cached_property
    def sizes(self) -> Frame:
        """How many of each group there are: all, matched, effectively, and dropped by reason."""
        return frames.to_frame(self.size_columns(), self.cohort.table)

    @cached_property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the effect, in sentences."""
        return summary.notes(self)

    def effect(
        self,
        outcome: PerMember | None = None,
        *,
        level: float = 0.95,
        missing: Missing | None = None,
    ) -> Effect:
        """Return the weighted difference of an outcome's means, treated less controls.

        Args:
            outcome: A column's name, or a value for each row. By default, the study's own.
            level: The coverage of the confidence interval.
            missing: With ``"skip"``, matched people without the outcome are left out, with the
                sets that then lack a group, and the rest are weighted anew. By default it is as
                in ``match_study``.
        """
        if (outcome := self.outcome if outcome is None else outcome) is None:
            raise InputError("name the column to compare, with {option}.", option=Option("outcome"))
        if not 0 < real_number(level, "level") < 1:
            raise InputError("{option} must lie between 0 and 1.", option=Option("level"))
        column, members = self.cohort.outcome(outcome), self.members
        people = members.rows[np.diff(members.rows, prepend=-1) > 0]
        own, values = column.take(people), np.full(len(column), np.nan)
        if (missing := missing or self.missing) == "error" and own.missing.any():
            raise InputError(
                "{gap}. To leave out the {count:,} matched people without an outcome, use {skip}.",
                gap=own.gap(int(own.missing.argmax())),
                count=own.missing.sum(),
                skip=Option("missing", "skip"),
            )
        skipped = len(people) - int(frames.complete_rows([own], len(people), missing).sum())
        values[people] = own.numbers()
        if skipped:
            gaps = column.missing[self.matched.treated] | column.missing[self.matched.controls]
            if gaps.all():
                raise InputError(f"no matched set has {column.name!r} for both of its groups.")
            members = Members(self.matched.select(~gaps), self.design.estimand)
        return estimate_effect(members, values, column.name, self.design.estimand, level, skipped)

    def verify(self, *, threads: int | None = None, progress: bool | None = None) -> Verification:
        """Check the proof that the pairs are optimal against every pair, without the solver.

        Args:
            threads: The most threads to use.
            progress: Whether long work shows a progress bar. By default it does in a terminal.
        """
        pairing = self.pairing
        with Run(threads, progress=progress, description="Checking") as run:
            found = check_answer(*pairing.solved, (pairing.rows, pairing.cols), run)
            for premise in pairing.premises:
                if not (check := check_answer(*premise, None, run)):
                    found = replace(found, optimal=False, problems=found.problems + check.problems)
        return found

    def plot(self, kind: Literal["both", "love", "overlap"] = "both") -> "Figure":
        """Return a matplotlib figure of the balance (a love plot), the scores' overlap, or both.

        Args:
            kind: ``"love"`` for the balance, ``"overlap"`` for the scores, or ``"both"``.
        """
        from matchless.plots.study import plot_study

        return plot_study(self, kind)

    def report(self, path: FilePath) -> None:
        """Write the design, the tables and the plots as one self-contained HTML page.

        Args:
            path: The file to write, which is replaced atomically.
        """
        from matchless.plots.study_report import write_report

        write_report(self, path)

    def __str__(self) -> str:
        return summary.as_text(self)

    __repr__ = __str__
