"""The price of a link, checked against what chance gives.

The model learns from rivals, and a rare coincidence has none: two members of a household look like
a weak link. So some records are also scored against their own register, where they have no
counterpart. These decoys show how many links chance alone would make at each score, as in the
target-decoy searches of proteomics (Elias and Gygi 2007).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from matchless.frames import Note
from matchless.linkage.pairs import Pairs, leading_scores
from matchless.runtime.errors import Option

# Links are believed when their lead over the decoys is this many times likelier than chance. The
# bar is high because the model was fitted to these very pairs, which flatters them.
_LEAST_EVIDENCE = 1000
# The decoys count in full until more than a few runners-up say otherwise.
_IMAGINED_RUNNERS_UP = 3
# A register's own rate of coincidences counts once it rests on more than this many.
_IMAGINED_DECOYS = 2
# Two standard errors, by which an estimate is moved to be on the safe side.
_SAFE_SIDE = 2
# The share of free records and the number of links depend on each other, and settle by then.
_SHARE_STEPS = 8
# The last link must gain something even in a tie, and a price far under it would let others in.
_BITS_UNDER_LAST_LINK = (0.001, 1)


class Decoys(NamedTuple):
    """Scored pairs within one register. Entities are numbered as in the pairs across.

    Attributes:
        asked: The entities that searched their own register, in order.
        askers: For each pair, the position of its first entity in ``asked``.
        found: For each pair, its second entity.
        scores: Each pair's score.
        twin_scores: What some of the asked records would score with an exact twin.
        twin_chances: The chance that each of those has such a twin by coincidence.
    """

    asked: np.ndarray
    askers: np.ndarray
    found: np.ndarray
    scores: np.ndarray
    twin_scores: np.ndarray
    twin_chances: np.ndarray

    def best(self) -> np.ndarray:
        """Return the best score of each asked record."""
        return leading_scores(self.askers, len(self.asked), self.scores, 1)[0]

    def highest(self) -> float:
        """Return the best score that chance has reached, or by a twin is likely to."""
        order = np.argsort(-self.twin_scores)
        likely = order[self.twin_chances[order].cumsum() > 0.5]
        return float(np.r_[self.scores, self.twin_scores[likely]].max(initial=-np.inf))

    def links_above(self, levels: np.ndarray, claims: np.ndarray) -> np.ndarray:
        """Count the asked records that would be linked at each score, were they on the other side.

        To be linked, a record must outdo the best score, in ``claims``, of the entity it finds.
        """
        wins = (self.scores == self.best()[self.askers]) & (self.scores >= claims[self.found])
        winners = np.unique(self.askers[wins])
        scores = np.r_[self.best()[winners], self.twin_scores]
        chances = np.r_[np.ones(len(winners)), self.twin_chances]
        order = np.argsort(-scores)
        return np.r_[0, chances[order].cumsum()][np.searchsorted(-scores[order], -levels, "right")]


class Price(NamedTuple):
    """The default threshold, the ``Links.chance_scores``, and what the user should know."""

    threshold: float
    chance_scores: np.ndarray
    notes: list[Note]


def mutual_best(pairs: Pairs, scores: np.ndarray) -> np.ndarray:
    """Return the pairs that are the best of both their records, best first and one to a record."""
    best = np.flatnonzero(scores >= pairs.best_rivals(scores))
    for records, _ in pairs.sides():
        best = best[np.unique(records[best], return_index=True)[1]]
    return best[np.argsort(-scores[best], kind="stable")]


def _mean_rate(counts: np.ndarray, tries: np.ndarray) -> np.ndarray:
    """Return the rate across the registers, from the ``counts`` in ``tries`` within each.

    Typing errors make a register's own coincidences rarer. A pair across has the errors of one
    record of each, so its rate is the geometric mean. A register with too few tries to tell takes
    on the rate of both.
    """
    pooled = counts.sum(axis=0) / tries.sum()
    rates = pooled * (counts + _IMAGINED_DECOYS) / (pooled * tries + _IMAGINED_DECOYS)
    return np.sqrt(rates[0] * rates[1])


def _style_factor(
    links: Pairs, scores: np.ndarray, leading: list[np.ndarray], decoys: list[Decoys], margin: float
) -> float:
    """Return how often ``links`` have a close rival across the registers, for each within them.

    A register's records share a style, so they resemble each other more than they do those of the
    other register. The links show by how much. A look-alike of a link's left record is a decoy
    for that record, and should as often be a runner-up for the right one.
    """
    across, within = np.full((2, 2), _IMAGINED_RUNNERS_UP / 2)
    for side, ((near, count), (far, _)) in enumerate([links.sides(), links.sides()[::-1]]):
        own = np.full(count, np.inf, np.float32)
        own[decoys[side].asked] = decoys[side].best()
        # A runner-up cannot outdo its link, so decoys that do are left out.
        usable = own[near] <= scores
        across[side] += np.count_nonzero(usable & (leading[1 - side][1][far] >= scores[-1]))
        within[side] += np.count_nonzero(usable & (own[near] >= scores[-1]))
    return float(min(_mean_rate(across, within) * (1 + margin / np.sqrt(across.sum())), 1))


def _free_share(chance: np.ndarray, size: float, margin: float) -> float:
    """Return the share of ``size`` records that have no counterpart, given the ``chance`` links.

    The true links are at least the largest excess of the links made over those of chance.
    """
    made, share = np.arange(1, len(chance) + 1), 1.0
    for _ in range(_SHARE_STEPS):
        links = made - share * chance - margin * np.sqrt(made + share * chance)
        share = max(1 - links.max(initial=0) / size, 0)
    return share


def _evidence(chance: np.ndarray, leads: np.ndarray, exposure: float) -> float:
    """Return the log likelihood ratio for there being any links, from their number and scores.

    Args:
        chance: For each link, best first, how many as good chance would make.
        leads: The bits by which each link outscores every decoy, or less than 0.
        exposure: The decoys were found among this many times as many pairs as the links.
    """
    made = np.arange(1, len(chance) + 1)
    common = (made + chance * exposure) / (1 + exposure)
    by_number = xlogy(made, made / common) + xlogy(chance * exposure, chance / common)
    # The best of fewer pairs falls short of the best that chance can do.
    by_score = (np.log(2) * leads + np.log(min(exposure, 1))).clip(0).sum()
    return float(by_number[made > 2 * chance].max(initial=0) + by_score)


class _Chance:
    """What the decoys say about the ``mutual_best`` pairs ``ranked``, if those were the links."""

    def __init__(
        self, pairs: Pairs, scores: np.ndarray, ranked: np.ndarray, decoys: list[Decoys]
    ) -> None:
        self._decoys = decoys
        self._links, self._levels = pairs.take(ranked), scores[ranked]
        self._leading = [leading_scores(records, n, scores, 2) for records, n in pairs.sides()]
        self._sizes = np.array([pairs.n, pairs.m])
        self._asked = np.array([len(side.asked) for side in decoys])
        # How many pairs the asked records of each register could choose among.
        self._tried = self._asked * (self._sizes - 1.0).clip(1)
        sides = zip(decoys, self._leading, strict=True)
        counts = np.array([side.links_above(self._levels, top[0]) for side, top in sides])
        self._if_all_free = _mean_rate(counts, self._tried[:, None]) * pairs.n * pairs.m

    def false_links(self, margin: float = 0) -> np.ndarray:
        """Return how many pairs chance makes down to each rank, with ``margin`` standard errors."""
        style = _style_factor(self._links, self._levels, self._leading, self._decoys, margin)
        chance = style * self._if_all_free
        # A left decoy stands for a right record, which is linked by chance only if it is free.
        size = self._tried.sum() / (self._tried / self._sizes[::-1]).sum()
        return chance * _free_share(chance, size, margin)

    def shows_links(self, threshold: float) -> bool:
        """Return whether the links outdo the decoys clearly enough to believe in any."""
        leads = self._levels - max(threshold, *(side.highest() for side in self._decoys))
        # Two asked records find the same pair twice.
        exposure = self._tried @ (1 - self._asked / self._sizes / 2) / self._sizes.prod()
        evidence = _evidence(self.false_links(_SAFE_SIDE), leads, exposure)
        # A few records cannot give much evidence, and each link gives a bit. Half is enough.
        attainable = np.log(2) * (min(self._sizes) - 0.5) / 2
        return bool(evidence > min(np.log(_LEAST_EVIDENCE), attainable))


def checked_price(
    pairs: Pairs,
    scores: np.ndarray,
    threshold: float,
    ranked: np.ndarray,
    is_near_copy: np.ndarray,
    is_equal: np.ndarray,
    decoys: list[Decoys],
) -> Price:
    """Move the model's ``threshold`` to where a link is likelier true than a coincidence.

    Args:
        pairs: The pairs of entities across the registers.
        scores: Their scores.
        threshold: The model's own price.
        ranked: The ``mutual_best`` pairs.
        is_near_copy: Whether each of those is known, or nearly equal beyond what chance can
            explain.
        is_equal: Whether each of those is equal in every field.
        decoys: Those of the left and of the right register.
    """
    levels, is_evident, notes = scores[ranked], is_near_copy | is_equal, []
    # With very few links to learn from, the model can be too shy even of the evident ones.
    offered = count = int(np.logical_and.accumulate((levels > threshold) | is_evident).sum())
    if offered:
        chance = _Chance(pairs, scores, ranked[:offered], decoys)
        # Decoys that outnumber the links that they could explain are duplicates that were missed.
        doubtful = np.r_[0, np.cumsum(~is_near_copy[:offered])]
        false = doubtful + np.minimum.accumulate(np.r_[0, chance.false_links()] - doubtful)
        # True links less false ones, for each number of links, with a standard error to spare.
        gains = np.arange(offered + 1) - 2 * (false + np.sqrt(false))
        if not chance.shows_links(threshold):
            count = int(np.argmax(np.where(np.r_[True, is_evident[:offered]], gains, -np.inf)))
            notes = [_turned_down(offered - count, threshold)] * (count < offered)
        else:
            count = int(np.argmax(gains))
    if count != np.count_nonzero(levels > threshold):
        # The price lies halfway from the last link to the next pair, within limits.
        last, following = np.r_[levels[0] + 2, levels, -np.inf][count : count + 2]
        threshold = float(last - np.clip((last - following) / 2, *_BITS_UNDER_LAST_LINK))
    return Price(threshold, decoys[1].best(), notes)


def _turned_down(count: int, threshold: float) -> Note:
    return Note(
        "Pairs left unlinked because records of one register are as often that alike: {count:,}. "
        "To link them anyway, give {threshold}.",
        count=count,
        threshold=Option("threshold", round(threshold, 2)),
    )
