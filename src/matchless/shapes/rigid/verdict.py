"""Choosing among refined poses, and deciding whether the best can be trusted.

At the right pose, nearly every point that comes near the target lies on it, within the clouds' own
noise. At a wrong one the clouds cross, and as many points are merely near. A pose that fits is
still not trusted if a different one fits about as well, as with a plane or a symmetric part.
Shares of points are weighted, so that a floor or a long wall counts no more than a small feature.
"""

from typing import NamedTuple

import numpy as np

from matchless.shapes.rigid.icp import TRIAL_POINTS, Fit, Icp, PointIcp
from matchless.shapes.rigid.motions import distinct

# `python -m benchmarks align` measures the verdict that these give, both ways.
_NEAR = 4.0  # A point within this many times the noise is near the target.
_LEAST_TIGHTNESS = 0.85  # The share of the near points that must lie on the target.
_LEAST_OVERLAP = 0.2  # The share of the smaller cloud that must.
_LEAST_INLIERS = 15  # Fewer points can meet by chance, unless they are all that there are.
_SAME_POINTS = 0.7  # A tolerance below this many spacings shows that the clouds share their points.
_LOOSEST = 0.15  # Otherwise it must be below this share of their radius, or any pose would fit.
_RIVAL_SCORE = 0.8  # A different pose with this share of the best score casts doubt on it.
_STANDARD_ERRORS = 4.0  # So does one that is behind by less than this, where points are few.
_DIFFERENT = 3.0  # In spacings. Closer poses are the same answer.
_SLIDE, _SLIDE_ROUNDS = 6.0, 3  # How far to push, in spacings, and the rounds to settle there.


class Verdict(NamedTuple):
    """The best pose, and why it cannot be trusted, or ``None`` if it can."""

    best: Fit
    doubt: str | None


def score(icp: Icp, residuals: np.ndarray, tolerance: float) -> float:
    """Return the share of inliers, each counting less as it nears ``tolerance``, as in MSAC."""
    return icp.share(np.maximum(1 - (residuals / tolerance) ** 2, 0))


def judge(icp: Icp, fits: list[Fit], attainable: float) -> Verdict:
    """Return the verdict on ``fits``.

    Args:
        icp: What refined them.
        fits: At least one.
        attainable: The share of the source that the whole target could cover.
    """
    residuals = [icp.residuals(fit.pose, TRIAL_POINTS, _NEAR * icp.noise) for fit in fits]
    # All are scored at the tolerance of the tightest fit that covers enough to mean something.
    tolerance = min(
        fit.tolerance if icp.share(own < fit.tolerance) >= _LEAST_OVERLAP * attainable else np.inf
        for fit, own in zip(fits, residuals, strict=True)
    )
    tolerance = min(tolerance, icp.noise)

    scores = np.array([score(icp, own, tolerance) for own in residuals])
    order = np.argsort(-scores, kind="stable")
    best, own = fits[order[0]], residuals[order[0]]

    # A pose that is free to slide stays where it is pushed, and fits as well there.
    pushed = icp.slid(best.pose, TRIAL_POINTS, _SLIDE * icp.spacing)
    pushed = icp.refine(Fit(pushed, icp.noise), TRIAL_POINTS // 4, _SLIDE_ROUNDS).pose
    poses = [*(fits[index].pose for index in order), pushed]
    scores = np.append(
        scores[order], score(icp, icp.residuals(pushed, TRIAL_POINTS, tolerance), tolerance)
    )
    rivals = distinct(poses, icp.source, _DIFFERENT * icp.spacing, len(poses))[1:]
    inliers = round(len(own) * icp.share(own < min(best.tolerance, icp.noise)))
    same_points = isinstance(icp, PointIcp) and best.tolerance < _SAME_POINTS * icp.spacing
    fewest = attainable * len(own) * _LEAST_OVERLAP
    if inliers < max(fewest, min(_LEAST_INLIERS, round(attainable * len(own)))):
        return Verdict(best, "the clouds hardly overlap")
    if not same_points and np.mean(own < icp.noise) < _LEAST_TIGHTNESS * np.isfinite(own).mean():
        return Verdict(best, "the clouds come close without coinciding")
    if not same_points and (best.tolerance > _LOOSEST or inliers < _LEAST_INLIERS):
        return Verdict(best, "the clouds are too sparse to fix a pose")
    rival = scores[rivals].max(initial=0)
    effective_points = icp.weights.sum() ** 2 / (icp.weights @ icp.weights)  # Kish's formula.
    luck = _STANDARD_ERRORS * np.sqrt(rival / effective_points)
    if rival >= min(_RIVAL_SCORE * scores[0], scores[0] - luck):
        return Verdict(best, "a different pose fits about as well")
    return Verdict(best, None)
