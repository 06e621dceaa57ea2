"""The propensity score: a logistic regression without a penalty, which notices separation."""

import numpy as np

from matchless.frames import Coordinates, standardize
from matchless.runtime.errors import InputError

# A standardized column with less variance than this left by the earlier ones repeats them.
_COLLINEAR = 1e-11
# The fit ends when a step would gain less log-likelihood than this for each person. Newton's method
# converges quadratically, so that last step leaves the scores right to about 1e-10.
_LEAST_GAIN = 1e-12
# Under separation the likelihood has no maximum. Each step then still adds about 1 to the size of
# the separated people's logits, which are huge by then, while all the others have come to rest.
_STILL_MOVING, _HUGE_LOGIT = 0.05, 10
_MOST_STEPS, _MOST_HALVINGS = 200, 30  # Even a separated fit takes only about 40 steps.


def independent_columns(standardized: np.ndarray) -> np.ndarray:
    """Return whether each column varies in a way that those before it do not, by elimination."""
    rest = standardized.T @ standardized / len(standardized)
    independent = np.zeros(len(rest), bool)
    for j in range(len(rest)):
        if rest[j, j] > _COLLINEAR:
            independent[j] = True
            rest[j:, j:] -= np.outer(rest[j:, j], rest[j, j:] / rest[j, j])
    return independent


def redundancy_notes(covariates: Coordinates) -> list[str]:
    """Return a sentence for each covariate that is constant, or that the others determine."""
    (standardized,), variables = standardize(covariates.values[0]), covariates.variables
    # One level of a category always follows from the others, which is nothing to remark on.
    is_last_level = (np.bincount(variables)[variables] > 1) & (np.diff(variables, append=-1) != 0)
    return [
        f"{covariates.names[j]!r} "
        + ("follows from the covariates before it" if standardized[:, j].any() else "is constant")
        + ", so it adds nothing to the distance."
        for j in np.flatnonzero(~independent_columns(standardized) & ~is_last_level)
    ]


def _log_loss(margins: np.ndarray) -> float:
    return float(np.sum(np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)))


def _newton(values: np.ndarray, treated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits, and whether each is on its way to infinity."""
    (standardized,) = standardize(values)
    design = np.vstack([np.ones(len(values)), standardized.T[independent_columns(standardized)]])
    # A margin is a logit that is signed so that more is a better fit.
    signs = np.where(treated, 1.0, -1.0)
    margins = signs * np.log(treated.sum() / (~treated).sum())
    loss = _log_loss(margins)
    for _ in range(_MOST_STEPS):
        with np.errstate(over="ignore"):
            misses = 1 / (1 + np.exp(margins))
        gradient, scaled = design @ (signs * misses), design * np.sqrt(misses * (1 - misses))
        step = np.linalg.lstsq(scaled @ scaled.T, gradient, rcond=np.finfo(float).eps)[0]
        change = signs * (step @ design)
        if gradient @ step < _LEAST_GAIN * len(values):
            return signs * (margins + change), (change > _STILL_MOVING) & (margins > _HUGE_LOGIT)
        for _ in range(_MOST_HALVINGS):
            if (lower := _log_loss(margins + change)) <= loss:
                break
            change /= 2
        margins, loss = margins + change, lower
    raise InputError(
        "the logistic regression for the propensity score does not converge; look for covariates "
        "with extreme values, or that nearly repeat each other."
    )


def fit_logits(values: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """Return each person's log-odds of treatment, at the limit of the greatest likelihood.

    The logit is infinite where the covariates tell the treatment for certain. The others' logits
    are then those of a fit without these people.

    >>> fit_logits(np.array([[0.0], [0], [0], [1]]), np.array([1, 0, 0, 0], bool)).round(3)
    array([-0.693, -0.693, -0.693,   -inf])
    """
    logits, rest = np.where(treated, np.inf, -np.inf), np.arange(len(values))
    while treated.any() and not treated.all():
        fitted, separated = _newton(values, treated)
        if not separated.any():
            logits[rest] = fitted
            break
        rest, values, treated = rest[~separated], values[~separated], treated[~separated]
    return logits


def separators(covariates: Coordinates, treated: np.ndarray) -> list[str]:
    """Return the covariates in which one group lies wholly on one side of the other."""
    x, y = covariates.values[0][treated], covariates.values[0][~treated]
    apart = (x.min(0) >= y.max(0)) | (y.min(0) >= x.max(0))
    return [
        covariates.names[j]
        for j in np.flatnonzero(apart & np.ptp(covariates.values[0], 0).astype(bool))
    ]
