"""Match weights without training data, by expectation-maximisation.

As in the model of Fellegi and Sunter, a pair's weight is the log of how much likelier its
comparisons are for a link than for two unrelated records. Two things differ. The weight is a
logistic regression, so measures that say the same are not counted twice. And a record has at most
one link, which is what teaches the model: the rivals of a likely link show what chance looks like.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import expit

from matchless.linkage.comparisons import FULL_AGREEMENT, Comparisons
from matchless.linkage.pairs import Pairs
from matchless.runtime.kernel import kernel
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

# The weights settle within this many rounds. After that, the number of links can creep up by ever
# more doubtful ones, about which the data say little. So more rounds follow only while it falls by
# at least this factor, as it does when the first guess held many chance pairs.
_ROUNDS = 15
_MOST_ROUNDS = 80
_FALLING = 0.99
_FIRST_NEWTON_STEPS = 6
_PROPAGATION_SWEEPS = 8
# The ridge penalty, which is a Gaussian prior on each slope.
_RIDGE = 0.5
# The first guess at the links: pairs whose best rival has at most this part of their agreement.
_FIRST_GUESS = 0.9
# A pair that disagrees at most this part as much as its best rival always counts as half a link.
# Without that, a few links among many look-alikes would be explained away.
_EVIDENT = 0.5
# Registers of a few records teach nothing, so each fit also sees some imagined links and other
# pairs, with these agreements by every measure.
_IMAGINED_PAIRS = 10
_IMAGINED_AGREEMENTS = (0.6, 0.2)
# Each fit sees a sample of about this many pairs. Plain non-links are the least likely to be in it.
_SAMPLE = 20_000
_LEAST_INTEREST = 0.01
# Odds beyond these are as good as none and as certain, and sums of them keep their precision.
_LOG_ODDS_RANGE = (-12.0, 25.0)
_PAIRS_A_TASK = 1 << 16

# A measure has one slope below a half and another above. This is their share in each level.
_RAMPS = np.linspace([0, -1], [2, 1], FULL_AGREEMENT + 1, dtype=np.float32).clip(0, 1)
_BIT = float(np.log(2))


class Weights(NamedTuple):
    """What agreement is worth.

    Attributes:
        tables: For each measure, what each of its levels adds to a score.
        base: The score of a pair that agrees in nothing.
    """

    tables: np.ndarray
    base: float

    def scores(self, comparisons: Comparisons, run: Run) -> np.ndarray:
        """Return each pair's score."""
        scores = np.full(len(comparisons.overall), self.base, np.float32)

        def add(part: slice) -> None:
            for table, measure in zip(self.tables, comparisons.levels, strict=True):
                if table[-1]:
                    _add_looked_up(table, measure[part], scores[part])

        run.map(add, spans(len(scores), _PAIRS_A_TASK))
        return scores


def link_probabilities(pairs: Pairs, log_odds: np.ndarray) -> np.ndarray:
    """Return each pair's chance to be in a matching, by belief propagation.

    A matching's probability is in proportion to the product of its pairs' odds. The result is
    exact where the pairs form no cycle.
    """
    live = np.flatnonzero(log_odds > _LOG_ODDS_RANGE[0])
    odds = np.exp(log_odds[live].clip(*_LOG_ODDS_RANGE), dtype=np.float64)
    # For each pair, the chance that its left and its right record are free of all other pairs.
    free = [np.ones(len(live)), np.ones(len(live))]
    sides = pairs.take(live).sides()
    for _ in range(_PROPAGATION_SWEEPS):
        for side, (records, count) in enumerate(sides):
            _propagate(records, odds, free[1 - side], np.zeros(count), free[side])
    odds *= free[0] * free[1]
    probabilities = np.zeros(len(log_odds), np.float32)
    probabilities[live] = odds / (1 + odds)
    return probabilities


class _Regression:
    """A logistic regression on the comparisons, in which more agreement never lowers the odds."""

    def __init__(self, comparisons: Comparisons, run: Run) -> None:
        self._comparisons, self._levels, self._run = comparisons, comparisons.levels, run
        self._lots = run.random().random(len(comparisons.overall), np.float32)
        # The last coefficient is what is taken off every pair, so it is not negative either.
        self._coefficients = np.zeros(2 * len(self._levels) + 1)
        self._ridge = np.r_[np.full(2 * len(self._levels), _RIDGE), 1e-3]
        imagined = [_IMAGINED_AGREEMENTS if u is None else (u, u) for u in comparisons.usual]
        self._imagined = (np.array(imagined) * FULL_AGREEMENT).astype(np.uint8)

    def fit(self, labels: np.ndarray, interest: np.ndarray, steps: int) -> np.ndarray:
        """Fit soft ``labels``, sampled in proportion to ``interest``. Return all the log odds."""
        chances = interest * (_SAMPLE / max(interest.sum(dtype=float), _LEAST_INTEREST))
        sample = np.flatnonzero(self._lots < chances)
        levels = np.hstack([[measure[sample] for measure in self._levels], self._imagined])
        design = np.full((levels.shape[1], len(self._ridge)), -1, np.float32)
        design[:, :-1] = _RAMPS.take(levels.T, axis=0).reshape(len(design), -1)
        counts = np.r_[1 / chances[sample].clip(max=1), _IMAGINED_PAIRS, _IMAGINED_PAIRS]
        for _ in range(steps):
            self._newton_step(design, np.r_[labels[sample], 1, 0], counts)
        return self.weights().scores(self._comparisons, self._run)

    def weights(self) -> Weights:
        """Return the weights whose scores are the log odds."""
        tables = self._coefficients[:-1].reshape(-1, 2) @ _RAMPS.T
        return Weights(tables.astype(np.float32), -self._coefficients[-1])

    def _newton_step(self, design: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> None:
        def loss(coefficients: np.ndarray) -> float:
            log_odds = design @ coefficients.astype(np.float32)
            misfit = np.logaddexp(0, log_odds) - labels * log_odds
            return counts @ misfit + self._ridge @ coefficients**2 / 2

        old = self._coefficients
        fitted = expit(design @ old.astype(np.float32))
        scaled = design * np.sqrt(counts * fitted * (1 - fitted))[:, None]
        root = np.linalg.cholesky(scaled.T @ scaled + np.diag(self._ridge))
        descent = (counts * (labels - fitted)).astype(np.float32) @ design - self._ridge * old
        # The least of the quadratic model, among coefficients that are not negative.
        new = nnls(root.T, root.T @ old + solve_triangular(root, descent, lower=True))[0]
        before = loss(old)
        for length in 0.5 ** np.arange(10):
            if loss(old + length * (new - old)) <= before:
                self._coefficients = old + length * (new - old)
                break


def _in_contest_with(pairs: Pairs, chosen: np.ndarray) -> np.ndarray:
    """Return whether each pair is ``chosen``, or shares a record with one that is."""
    left, right = (np.bincount(ends[chosen], minlength=n)[ends] for ends, n in pairs.sides())
    return left + right > 0


def estimate_weights(
    pairs: Pairs, comparisons: Comparisons, known: np.ndarray, run: Run
) -> tuple[Weights, float]:
    """Learn what the comparisons are worth, given whether each pair is ``known`` to be a link.

    Returns:
        The weights in bits, and the score at which a link between two free records is as likely
        as not.
    """
    regression, overall = _Regression(comparisons, run), comparisons.overall
    settled = _in_contest_with(pairs, known)
    rivals = pairs.best_rivals(overall).clip(0)
    least = np.where(1 - overall < _EVIDENT * (1 - rivals), np.float32(0.5), np.float32(0))

    # A first fit tells the clear winners from their rivals, and leaves the other pairs out.
    guess = np.where(settled, known, _FIRST_GUESS * overall > rivals)
    interest = _in_contest_with(pairs, guess) * np.where(guess, 1, overall + _LEAST_INTEREST)
    log_odds = regression.fit(guess, interest, _FIRST_NEWTON_STEPS)
    probabilities = (log_odds > pairs.best_rivals(log_odds).clip(0)).astype(np.float32)

    links = np.inf
    for done in range(_MOST_ROUNDS):
        labels = np.where(settled, known, np.maximum(probabilities, least))
        before, links = links, labels.sum(dtype=float) + 1  # One is added, lest it be zero.
        if done >= _ROUNDS and links > _FALLING * before:
            break
        interest = np.maximum(labels, expit(log_odds)) + _LEAST_INTEREST
        log_odds = regression.fit(labels, interest, 1 if done else _FIRST_NEWTON_STEPS)
        # The regression's odds are those of a pair drawn from all. Between two records that no
        # other link has taken, the odds are higher.
        among_all = np.log(links / (pairs.n * pairs.m))
        free_rows, free_cols = (max(count - links + 2, 1) for count in (pairs.n, pairs.m))
        among_free = np.log((links - known.sum()) / (free_rows * free_cols))
        open_odds = np.where(settled, -np.inf, log_odds + np.float32(among_free - among_all))
        probabilities = link_probabilities(pairs, open_odds)
        run.advance(2 / _ROUNDS)
    tables, base = regression.weights()
    return Weights(tables / _BIT, (base - among_all) / _BIT), float(-among_free / _BIT)


def chances_of_links(pairs: Pairs, gains: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the chance that each pair is a link, from the bits that it scores above the price."""
    log_odds = np.where(_in_contest_with(pairs, known), -np.inf, gains * _BIT)
    return link_probabilities(pairs, log_odds) + known


@kernel
def _add_looked_up(table: np.ndarray, levels: np.ndarray, totals: np.ndarray) -> None:
    for pair in range(len(levels)):
        totals[pair] += table[levels[pair]]


@kernel
def _propagate(
    records: np.ndarray, odds: np.ndarray, far: np.ndarray, claims: np.ndarray, near: np.ndarray
) -> None:
    """Update each pair's chance that its ``near`` record is free, from that of the ``far`` one."""
    for pair, record in enumerate(records):
        claims[record] += odds[pair] * far[pair]
    for pair, record in enumerate(records):
        near[pair] = 1 / (1 + (claims[record] - odds[pair] * far[pair]))
