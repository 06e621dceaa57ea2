"""The weighted difference of means, with a standard error that is clustered by matched set."""

import math
from dataclasses import dataclass

import numpy as np

from matchless.study.sets import Members


@dataclass(frozen=True)
class Effect:
    """The effect of the treatment on one outcome. For an outcome of 0 and 1, a risk difference.

    Attributes:
        outcome: The outcome's name.
        estimand: ``"ATT"``, ``"ATC"`` or ``"ATE"``, among those who were matched.
        estimate: ``treated_mean - control_mean``.
        standard_error: Clustered by set, and also by person where someone is in several sets. A
            single set gives NaN.
        low: The lower end of the confidence interval.
        high: Its upper end.
        level: Its coverage, such as 0.95.
        p_value: Two-sided, against no effect.
        treated_mean: The weighted mean of the treated.
        control_mean: The weighted mean of the controls.
        sets: The number of matched sets behind it.
        skipped: How many matched people were left out for want of the outcome.
    """

    outcome: str
    estimand: str
    estimate: float
    standard_error: float
    low: float
    high: float
    level: float
    p_value: float
    treated_mean: float
    control_mean: float
    sets: int
    skipped: int

    def __str__(self) -> str:
        if self.sets < 2:
            return f"{self.estimand} on {self.outcome}: {self.estimate:,.4g}, from a single set."
        # Three digits of the standard error set the decimals of all the figures.
        size = self.standard_error or abs(self.estimate) or 1
        style = f",.{max(2 - math.floor(math.log10(size)), 0)}f"
        text = (
            f"{self.estimand} on {self.outcome}: {self.estimate:{style}} "
            f"({100 * self.level:g}% interval {self.low:{style}} to {self.high:{style}}; standard "
            f"error {self.standard_error:{style}}, clustered in {self.sets:,} sets)."
        )
        return text + f" {self.skipped:,} matched people lack the outcome." * (self.skipped > 0)


def _clustered(influences: np.ndarray, clusters: np.ndarray) -> float:
    """Return the sandwich variance, with the factor G / (G − 1) for its G clusters."""
    count, sums = np.count_nonzero(np.bincount(clusters)), np.bincount(clusters, influences)
    return float(sums @ sums * count / (count - 1)) if count > 1 else math.nan


def _degrees_of_freedom(variances: np.ndarray) -> float:
    """Return Satterthwaite's count of clusters with these shares of the variance, less one."""
    return max(float(variances.sum() ** 2 / (variances @ variances)) - 1, 1)


def estimate_effect(
    members: Members, outcomes: np.ndarray, name: str, estimand: str, level: float, skipped: int
) -> Effect:
    """Return the effect, given an outcome for each row of the table."""
    from scipy.special import stdtr, stdtrit

    values, shares, means = outcomes[members.rows], members.weights.copy(), []
    for side in members.groups:
        shares[side] /= shares[side].sum()
        means.append(float(shares[side] @ values[side]))
    influences = shares * np.where(members.treated, values - means[0], means[1] - values)
    variance = _clustered(influences, members.sets)
    # A few heavy sets or people leave far fewer degrees of freedom than there are sets.
    freedom = _degrees_of_freedom(np.bincount(members.sets, shares**2))
    if members.has_repeats:  # Two-way clustering, by Cameron, Gelbach and Miller (2011).
        alone = _clustered(influences, np.arange(len(values)))
        both = variance + _clustered(influences, members.rows) - alone
        variance = both if both > 0 else variance
        freedom = min(freedom, _degrees_of_freedom(np.bincount(members.rows, shares) ** 2))
    error = math.sqrt(variance * (len(values) - 1) / max(len(values) - 2, 1))

    estimate = means[0] - means[1]
    margin = error * float(stdtrit(freedom, (1 + level) / 2))
    ratio = abs(estimate) / error if error else math.inf if estimate else 0.0
    return Effect(
        outcome=name,
        estimand=estimand,
        estimate=estimate,
        standard_error=error,
        low=estimate - margin,
        high=estimate + margin,
        level=level,
        p_value=2 * float(stdtr(freedom, -ratio)),
        treated_mean=means[0],
        control_mean=means[1],
        sets=int(np.count_nonzero(np.bincount(members.sets))),
        skipped=skipped,
    )
