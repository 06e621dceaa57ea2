"""The price of a link, checked against what chance gives.

The model learns from rivals, and a rare coincidence has none: two members of a household look like
a weak link. So some records are also scored against their own register, where they have no
counterpart. These decoys show how many links chance alone would make at each score, as in the
target-decoy searches of proteomics.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from matchless.frames import Note
from matchless.linkage.decoys import Decoys
from matchless.linkage.pairs import Pairs, leading_scores
from matchless.runtime.errors import Option

# Links are believed when their lead over the decoys is this many times likelier than chance. The
# bar is high because the model was fitted to these very pairs, which flatters them.
_LEAST_EVIDENCE = 1000
# The decoys count in full until more than a few runners-up say otherwise.
_IMAGINED_RUNNERS_UP = 3
# A register's own rate of coincidences counts once it rests on more than this many.
_IMAGINED_DECOYS = 2
# Estimates of chance are raised by this many standard errors: to decide whether there are any
# links, and to decide where they end.
_MARGIN_FOR_ANY = 2
_MARGIN_FOR_LAST = 1
# The share of free records and the number of links depend on each other, and settle by then.
_SHARE_STEPS = 8
# The last link must gain something even in a tie, and a price far under it would let others in.
_BITS_UNDER_LAST_LINK = (0.001, 1)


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


def _rates(counts: np.ndarray, tries: np.ndarray) -> np.ndarray:
    """Return each register's ``counts / tries``, or the rate of both if it has too few to tell."""
    pooled = counts.sum(axis=0) / tries.sum()
    return pooled * (counts + _IMAGINED_DECOYS) / (pooled * tries + _IMAGINED_DECOYS)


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
    # If only one register shows it, the cause is typing errors in the other, and not style.
    return float(min(_rates(across, within).max() * (1 + margin / np.sqrt(across.sum())), 1))


def _free_share(chance: np.ndarray, size: float, margin: float) -> float:
    """Return the share of ``size`` records that have no counterpart, given the ``chance`` links.

    The true links are at least the largest excess of the links made over those of chance.
    """
    made, share = np.arange(1, len(chance) + 1), 1.0
    for _ in range(_SHARE_STEPS):
        links = made - share * chance - margin * np.sqrt(made + share * chance)
        share = max(1 - links.max(initial=0) / size, 0)
    return share


def _evidence_of_numbers(chance: np.ndarray, exposure: float) -> float:
    """Return the log likelihood ratio of the best links being more frequent than the decoys.

    Args:
        chance: For each link, best first, how many as good chance would make.
        exposure: The pairs that the decoys were found among, as a part of those across.
    """
    made = np.arange(1, len(chance) + 1)
    common = (made + chance * exposure) / (1 + exposure)
    ratios = xlogy(made, made / common) + xlogy(chance * exposure, chance / common)
    return float(ratios[made > 2 * chance].max(initial=0))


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
        # Typing errors make a register's own coincidences rarer. A pair across has the errors of
        # one record of each, so its rate is the geometric mean.
        rates = _rates(counts, self._tried[:, None])
        self._if_all_free = np.sqrt(rates[0] * rates[1]) * pairs.n * pairs.m

    def false_links(self, margin: float) -> np.ndarray:
        """Return how many pairs chance makes down to each rank, with ``margin`` standard errors."""
        style = _style_factor(self._links, self._levels, self._leading, self._decoys, margin)
        chance = style * self._if_all_free
        # A left decoy stands for a right record, which is linked by chance only if it is free.
        size = self._tried.sum() / (self._tried / self._sizes[::-1]).sum()
        return chance * _free_share(chance, size, margin)

    def are_credible(self, threshold: float) -> np.ndarray:
        """Return which links outdo the decoys clearly enough to be considered at all.

        If they are far more numerous, all are. If it takes their lead in score to make the case,
        only those in the lead are.
        """
        # Two asked records find the same pair twice. A large register's decoys are many, but that
        # makes them no more exact about the small one.
        exposure = min(self._tried @ (1 - self._asked / self._sizes / 2) / self._sizes.prod(), 1)
        evidence = _evidence_of_numbers(self.false_links(_MARGIN_FOR_ANY), exposure)
        # A few records cannot give much evidence, and each link gives a bit. Half is enough.
        needed = min(np.log(_LEAST_EVIDENCE), np.log(2) * (min(self._sizes) - 0.5) / 2)
        # The best of a sample of decoys falls short of the best that chance can do.
        highest = max(threshold, *(side.highest() for side in self._decoys)) - np.log2(exposure)
        leads = np.log(2) * (self._levels - highest).clip(0)
        return (evidence > needed) | ((leads > 0) & (evidence + leads.sum() > needed))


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
        false = doubtful + np.minimum.accumulate(
            np.r_[0, chance.false_links(_MARGIN_FOR_LAST)] - doubtful
        )
        # True links less false ones, for each number of links.
        gains = np.arange(offered + 1) - 2 * (false + _MARGIN_FOR_LAST * np.sqrt(false))
        is_credible = chance.are_credible(threshold)
        may_end = np.r_[True, is_credible | is_evident[:offered]]
        count = int(np.argmax(np.where(may_end, gains, -np.inf)))
        if count < offered and not is_credible.any():
            notes.append(_turned_down(offered - count, threshold))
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
