"""From a cohort to two pools of people, with the distance of each pair that is allowed."""

from dataclasses import dataclass, replace

import numpy as np

from matchless import frames
from matchless.costs.base import Cost
from matchless.costs.duplicates import first_equal_rows
from matchless.costs.metrics import metric_cost
from matchless.frames import Caliper
from matchless.frames.coordinates import joint_kind
from matchless.frames.table import listed
from matchless.runtime.errors import InputError, Option
from matchless.study.cohort import Cohort
from matchless.study.design import Design
from matchless.study.propensity import fit_logits, separators


@dataclass(frozen=True)
class Pools:
    """The people for whom partners are sought, as rows, and those partners, as columns.

    Attributes:
        people: For both sides, each member's position in the cohort.
        points: For the whole cohort, coordinates whose Euclidean distance is the study's.
        calipers: Between the rows and the columns.
        strata: For the whole cohort, a code that partners must share, if there is one.
    """

    people: tuple[np.ndarray, np.ndarray]
    points: np.ndarray
    calipers: list[Caliper]
    strata: np.ndarray | None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.people[0]), len(self.people[1])

    @property
    def labels(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The stratum of each row and of each column."""
        rows, cols = self.people
        return None if self.strata is None else (self.strata[rows], self.strata[cols])

    def cost(self) -> Cost:
        """Return the distances, which know of the calipers but not of the strata."""
        x, y = (self.points[side] for side in self.people)
        return metric_cost(x, y, "euclidean", calipers=self.calipers)

    def take(self, rows: np.ndarray, cols: np.ndarray | slice = np.s_[:]) -> "Pools":
        calipers = [Caliper(left[rows], right[cols], width) for left, right, width in self.calipers]
        return replace(self, people=(self.people[0][rows], self.people[1][cols]), calipers=calipers)

    def transposed(self) -> "Pools":
        calipers = [Caliper(right, left, width) for left, right, width in self.calipers]
        return replace(self, people=self.people[::-1], calipers=calipers)

    def undivided(self) -> "Pools":
        """Return the pools with their strata as a caliper, for a design that ties them together."""
        if (labels := self.labels) is None:
            return self
        return replace(self, calipers=[*self.calipers, Caliper(*labels, 0.0)], strata=None)

    def column_classes(self, *limits: np.ndarray) -> np.ndarray:
        """Return, for each column, the first that no distance, caliper or limit tells from it."""
        values = [*(caliper.right for caliper in self.undivided().calipers), *limits]
        return first_equal_rows(np.column_stack([self.points[self.people[1]], *values]))


def find_scores(cohort: Cohort, design: Design) -> np.ndarray:
    """Return the user's scores as they are, or else the fitted logits, with notes on separation."""
    treated, values = cohort.treated, cohort.covariates.values[0]
    if "score" in cohort.columns:
        scores = cohort.columns["score"].numbers()
        x, y = scores[treated], scores[~treated]
        if design.uses_score and (x.min() > y.max() or y.min() > x.max()):
            raise InputError(
                f"there is no overlap: the scores run from {x.min():g} to {x.max():g} among the "
                f"treated, and from {y.min():g} to {y.max():g} among the controls."
            )
        return scores
    # Equal people get the very same score, so that rounding does not decide between them.
    logits = fit_logits(values, treated)[first_equal_rows(values)]
    if (certain := np.isinf(logits)).any():
        names = separators(cohort.covariates, treated)
        cause = listed(names, 5) if names else "a combination of the covariates"
        if certain.all() and design.uses_score:
            raise InputError(
                "there is no overlap: the treated are perfectly separated from the controls by "
                "{cause}, so no propensity score can be fitted. Take what follows from the "
                "treatment out of {covariates}, or use fewer of them.",
                cause=cause,
                covariates=Option("covariates"),
            )
        cohort.notes.append(
            f"Separation by {cause} leaves {np.sum(certain & treated):,} of the treated and "
            f"{np.sum(certain & ~treated):,} of the controls with no overlap with the other group."
            + " They were left out of the score's fit and of the matching."
            * design.uses_score
        )
    return logits


def _whitened(cohort: Cohort, robust: bool) -> np.ndarray:
    """Return coordinates for the Mahalanobis distance, or for Rosenbaum's form of it on ranks."""
    values, treated, covariance = cohort.covariates.values[0], cohort.treated, None
    if robust:
        values = np.column_stack([_mean_ranks(column) for column in values.T])
        # Each column gets the variance of untied ranks, so that a rare indicator weighs no more.
        (standardized,) = frames.standardize(values)
        covariance = standardized.T @ standardized * (len(values) + 1) / 12
    cost = metric_cost(values[treated], values[~treated], "mahalanobis", covariance=covariance)
    assert cost.geometry is not None
    points = np.empty((len(values), cost.geometry.x.shape[1]))
    points[treated], points[~treated] = cost.geometry[:2]
    return points[first_equal_rows(values)]


def _mean_ranks(values: np.ndarray) -> np.ndarray:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[codes]


def _at_risk(cohort: Cohort, cases: np.ndarray, others: np.ndarray) -> list[Caliper]:
    """Return the calipers under which a control is observed and event-free on the case's date."""
    time, entry = cohort.columns["time"], cohort.columns.get("entry")
    # Of those who leave on one date, the cases go first. So no case can be its own control.
    dates = 2 * np.unique(time.numbers(), return_inverse=True)[1]
    needed = frames.as_column((dates + 1)[cases], time.name)
    reached = frames.as_column((dates + ~cohort.treated)[others], time.name)
    calipers = [frames.caliper(needed, reached, (0, None))]
    if entry is not None:
        joint_kind([time, entry])  # It refuses dates beside numbers.
        if (late := entry.numbers() > time.numbers()).any():
            raise InputError(f"{entry.place(int(late.argmax()))}: this is after {time.name!r}.")
        calipers.append(frames.caliper(time.take(cases), entry.take(others), (None, 0)))
    return calipers


def make_pools(
    cohort: Cohort, design: Design, scores: np.ndarray, random: np.random.Generator
) -> Pools:
    """Return those who can be matched, in a random order, which is then what breaks ties."""
    eligible = np.flatnonzero(np.isfinite(scores) | (not design.uses_score))
    order = random.permutation(eligible)
    rows = order[cohort.treated[order]]
    cols = order if design.method == "risk_set" else order[~cohort.treated[order]]
    calipers = []
    if design.caliper is not None:
        width = design.caliper * scores[eligible].std(ddof=1)
        calipers.append(Caliper(scores[rows], scores[cols], float(width)))
    for column, limits in cohort.calipers:
        calipers.append(frames.caliper(column.take(rows), column.take(cols), limits))
    if design.method == "risk_set":
        calipers += _at_risk(cohort, rows, cols)
    if design.distance == "propensity":
        points = scores[:, None]
    else:
        points = _whitened(cohort, design.distance == "robust_mahalanobis")
    strata = frames.group_codes([column] for column in cohort.exact)[0] if cohort.exact else None
    pools = Pools((rows, cols), points, calipers, strata)
    return pools.transposed() if design.is_flipped else pools
