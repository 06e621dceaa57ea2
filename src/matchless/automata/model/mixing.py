"""From signed scores to probabilities, interpolated over context lengths.

Each level (a context length, or the whole history) proposes a distribution q. From the uniform
distribution, levels are folded in, shortest first: p ← p + λ (q − p). The trust λ is a logistic
function of the level's scores: how much weight they have, how much of it is negative, which is a
sign of noise, and how concentrated they are. Without fitted gates, the longest level alone is used.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from matchless.runtime.kernel import summing_kernel

N_FEATURES = 4
_LEAST_TOTAL = 1e-290  # Scores that add up to less cannot be normalised without overflow.
_UNIFORM_SHARE = 1e-3  # Without gates, this much uniform noise keeps every probability above zero.
# No level is ever trusted fully, so no probability is zero.
_MOST_LOGIT = 14.0
_FIT_STEPS = 60  # More steps of L-BFGS gain under 0.001 bits.
_PRIOR = 0.1  # The precision of a Gaussian prior on the gates. It matters only with little data.


class Evidence(NamedTuple):
    """What each level says of each event.

    Attributes:
        shares: q of what happened, shape (levels, events); or of every outcome, in a third axis.
        features: Shape (levels, events, features). The first is 1, or 0 if the level is silent.
    """

    shares: np.ndarray
    features: np.ndarray

    def take(self, events: np.ndarray) -> "Evidence":
        """Return the evidence of ``events``, out of that of a flat list of them."""
        return Evidence(self.shares[events], self.features[events])


def interleave(first: Evidence, second: Evidence) -> Evidence:
    """Return the levels of two sources in turn. The gate of each reads the features of both."""
    shares = np.stack([first.shares, second.shares], axis=1)
    sources = [first.features, second.features]
    features = np.stack([np.concatenate(both, axis=2) for both in (sources, sources[::-1])], axis=1)
    return Evidence(*(part.reshape(-1, *part.shape[2:]) for part in (shares, features)))


@summing_kernel
def _normalize(scores: np.ndarray, absolute: bool, features: np.ndarray) -> None:
    for i in range(len(scores)):
        row = scores[i]
        total, size = 0.0, 0.0
        for j in range(len(row)):
            total += row[j]
            size += abs(row[j])
        if not _LEAST_TOTAL < size < np.inf:
            for j in range(len(row)):
                row[j] = 0.0
            continue
        # One negative factor earlier in the sequence flips every score, so go by the majority.
        sign, mass = np.sign(total) or 1.0, size if absolute else (size + abs(total)) / 2
        scale, squares = 1 / mass, 0.0
        for j in range(len(row)):
            row[j] = (abs(row[j]) if absolute else max(sign * row[j], 0.0)) * scale
            squares += row[j] * row[j]
        features[i, 0] = 1.0
        features[i, 1] = np.log(mass + 1e-12)
        features[i, 2] = np.log((1 - abs(total) / size) / 2 + 1e-3)
        features[i, 3] = np.log(squares)


def propose(scores: np.ndarray, gated: bool) -> np.ndarray:
    """Turn each row of ``scores`` into a distribution, in place, and return the rows' features.

    Under gates a negative score is dropped, as shorter contexts fill the gap; otherwise its
    absolute value is taken.
    """
    features = np.zeros((len(scores), N_FEATURES))
    _normalize(scores, not gated, features)
    return features


def _trust(features: np.ndarray, gates: np.ndarray) -> np.ndarray:
    logits = (features @ gates[:, :, None])[..., 0]
    return special.expit(np.clip(logits, -_MOST_LOGIT, _MOST_LOGIT)) * features[..., 0]


def mix(evidence: Evidence, gates: np.ndarray | None, n_outcomes: int) -> np.ndarray:
    """Return the probabilities, in the shape of one level's shares."""
    shares, features = evidence
    trusts = features[..., 0] if gates is None else _trust(features, gates)
    mixed = np.full(shares.shape[1:], 1 / n_outcomes)
    for share, trust in zip(shares, trusts, strict=True):
        trust = trust if share.ndim == 1 else trust[:, None]
        mixed = (1 - trust) * mixed + trust * share
    if gates is None:
        return (1 - _UNIFORM_SHARE) * mixed + _UNIFORM_SHARE / n_outcomes
    # Shares in float32 sum to one only roughly.
    mixed = mixed if mixed.ndim == 1 else mixed / mixed.sum(axis=1, keepdims=True)
    return np.maximum(mixed, np.finfo(float).tiny)


def bits(evidence: Evidence, gates: np.ndarray | None, n_outcomes: int) -> float:
    """Return the mean of −log₂ of the events' probabilities."""
    return float(-np.log2(mix(evidence, gates, n_outcomes)).mean())


def fit_gates(evidence: Evidence, n_outcomes: int) -> np.ndarray:
    """Return the gates under which the events are most likely, shape (levels, features)."""
    from scipy import optimize

    shares, features = evidence.shares, evidence.features.astype(np.float64, copy=False)
    n_levels, n_events = shares.shape
    # Features are centred, so that a weak prior towards zero slopes and even trust makes sense.
    present = features[..., :1]
    means = features.sum(axis=1) / np.maximum(present.sum(axis=1), 1)
    means[:, 0] = 0
    centred = features - means[:, None] * present

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        trusts = _trust(centred, flat.reshape(means.shape))
        mixed = [np.full(n_events, 1 / n_outcomes)]
        for share, trust in zip(shares, trusts, strict=True):
            mixed.append((1 - trust) * mixed[-1] + trust * share)
        likelihood = np.maximum(mixed[-1], 1e-300)
        pull, slopes = -1 / likelihood, np.empty(means.shape)
        for level in reversed(range(n_levels)):
            pull *= 1 - trusts[level]
            slopes[level] = pull * trusts[level] * (shares[level] - mixed[level]) @ centred[level]
        value = _PRIOR * flat @ flat / 2 - np.log(likelihood).sum()
        return value / n_events, (slopes.ravel() + _PRIOR * flat) / n_events

    options = {"maxiter": _FIT_STEPS, "ftol": 1e-6}
    best = optimize.minimize(
        loss, np.zeros(means.size), jac=True, method="L-BFGS-B", options=options
    )
    gates = best.x.reshape(means.shape)
    gates[:, 0] -= (gates * means).sum(axis=1)
    return gates
