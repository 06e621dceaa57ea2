"""Graduated assignment (Gold and Rangarajan, 1996) on sparse graphs, in linear memory.

A *plan* gives each node of the first graph a few likely partners in the second, with their
probabilities. A step scores each pair by the evidence that their neighbours are partners, and turns
the scores into a new plan by Sinkhorn scaling, at a temperature that falls from step to step.

The evidence from a neighbour is the logarithm of its probability, as in belief propagation, so that
many unsure neighbours outweigh one sure one. The original takes the probability itself, and then
needs far more alike graphs.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from matchless.quadratic.sparse_sinkhorn import pruned, sinkhorn
from matchless.runtime.run import Run
from matchless.runtime.threads import spans

# These were set on the graphs benchmark.
_MEMORY = 0.5  # The old plan's share in the new. Without it, two plans can take turns for ever.
_SETTLED = 0.02  # The steps end once less than this share of the plan moves.
_FIRST_STEPS = 3  # These know a neighbour only by its degree, and find the first prices.
_DEGREE_CLASSES = 48  # Nodes are sorted into this many classes, by the logarithm of their degree.
_LEAST_AFFINITY = 1e-8  # No two degrees rule a pair out.
_CLASS_ROUNDS = 50  # Sinkhorn's rounds on the small table of classes.


class Schedule(NamedTuple):
    """How one graduated assignment proceeds.

    Attributes:
        odds: A neighbour whose partner is adjacent with probability p gives the evidence
            ``log(1 + odds * p) / log(1 + odds)``.
        first_sharpness: What the evidence is multiplied by at first: the inverse temperature.
        last_sharpness: The same at the last step.
        steps: The most steps to take.
        degree_weight: A pair loses this much times the squared gap between its degrees' roots.
    """

    odds: float
    first_sharpness: float
    last_sharpness: float
    steps: int
    degree_weight: float

    def evidence(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the evidence for each of ``probabilities``."""
        return np.log1p(self.odds * probabilities) / np.float32(np.log1p(self.odds))


class GraduatedAssignment:
    """The descents on one pair of graphs.

    ``links``, ``partner_links`` and ``fixed`` are as in ``Graphs``, with weights whose mean is 1.
    """

    def __init__(
        self,
        links: sparse.csr_array,
        partner_links: sparse.csr_array,
        fixed: np.ndarray,
        schedule: Schedule,
        run: Run,
    ) -> None:
        self._links, self._partner_links = (
            links.astype(np.float32),
            partner_links.astype(np.float32),
        )
        self._schedule, self._run, self._n = schedule, run, len(fixed)
        self._free, self._taken = fixed < 0, fixed[fixed >= 0]
        self._known = _certain(fixed)
        self._directions = spans(links.shape[1], self._n)
        # The graphs are brought to one mean degree. Noise moves the roots of all degrees equally.
        total = links.sum() / len(self._directions)
        degrees = [each.sum(1) * (total / each.sum()) for each in (links, partner_links)]
        self._roots = np.sqrt(np.array(degrees) + 0.5)
        self._traits = (self._roots * schedule.degree_weight**0.5).astype(np.float32)

    def from_degrees(self) -> sparse.csr_array:
        """Return the plan for the free nodes, from a start that knows only the degrees."""
        sharpness = self._schedule.first_sharpness
        classes, partner_classes, chances = self._degree_classes()
        evidence = self._schedule.evidence(chances)
        # If a column's price is half its score against itself, a logit is like minus a distance.
        prices = self._prices(partner_classes.multiply(evidence.T).sum(1))
        plan, messages = _certain(np.full(self._n, -1)), sparse.csr_array(evidence)
        for _ in range(_FIRST_STEPS):
            if (new := self._scale(classes * sharpness, messages, prices)) is None:
                return plan
            plan = new
        return self._descend(plan, prices)

    def from_partners(self, partners: np.ndarray) -> sparse.csr_array:
        """Return the plan for the free nodes, grown from some ``partners``, with -1 for none."""
        start = _certain(np.where(self._free, partners, -1))
        return self._descend(start, self._prices(self._partner_links.sum(1)))

    def _prices(self, own_scores: np.ndarray) -> np.ndarray:
        prices = self._schedule.first_sharpness / 2 * own_scores.astype(float)
        prices[self._taken] = np.inf
        return prices

    def _scale(
        self, links: sparse.csr_array, messages: sparse.csr_array, prices: np.ndarray
    ) -> sparse.csr_array | None:
        return sinkhorn(links, messages, self._traits, prices, self._free, self._run)

    def _descend(self, plan: sparse.csr_array, prices: np.ndarray) -> sparse.csr_array:
        """Take the schedule's steps from ``plan``, or as many as there is time for."""
        schedule, sharpness = self._schedule, self._schedule.first_sharpness
        neighbours = [self._partner_links[:, part].T.tocsr() for part in self._directions]
        for sharper in np.geomspace(sharpness, schedule.last_sharpness, schedule.steps).tolist():
            prices *= sharper / sharpness
            sharpness, partners = sharper, plan + self._known
            # A node's message is, for each place, the probability that its partner is next to it.
            messages = sparse.vstack([partners @ each for each in neighbours], format="csr")
            messages.data = schedule.evidence(messages.data)
            if (new := self._scale(self._links * sharpness, messages, prices)) is None:
                break
            settled = abs(new - plan).sum() <= _SETTLED * new.sum()
            plan = pruned(_MEMORY * plan + (1 - _MEMORY) * new)
            self._run.advance(1 / schedule.steps)
            if settled:
                break
        return plan

    def _degree_classes(self) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        """Return how many neighbours of each class the nodes of each graph have, and the messages.

        Those are the probabilities that the partner of a node of each class is next to each place.
        """
        n, directions, roots = self._n, len(self._directions), self._roots.ravel()
        bounds = np.geomspace(roots.min(), roots.max(), _DEGREE_CLASSES, endpoint=False)
        _, classes = np.unique(np.searchsorted(bounds[1:], roots), return_inverse=True)
        centres = np.bincount(classes, roots) / np.bincount(classes)
        members = sparse.csr_array((np.ones(2 * n, np.float32), classes, np.arange(2 * n + 1)))

        gaps = (centres[:, None] - centres) ** 2
        affinity = np.exp(-self._schedule.degree_weight * gaps) + _LEAST_AFFINITY
        sizes, partner_sizes = members[:n].sum(0), members[n:].sum(0)
        for _ in range(_CLASS_ROUNDS):
            affinity /= sizes @ affinity
            affinity /= (affinity @ partner_sizes)[:, None]
        counts, partner_counts = (
            links @ sparse.block_diag([own] * directions, format="csr")
            for links, own in ((self._links, members[:n]), (self._partner_links, members[n:]))
        )
        chances = np.kron(np.eye(directions), affinity).astype(np.float32) @ partner_counts.T
        return counts, partner_counts, chances


def _certain(partners: np.ndarray) -> sparse.csr_array:
    """Return the plan that is sure of ``partners``, where -1 stands for none."""
    nodes, n = np.flatnonzero(partners >= 0), len(partners)
    return sparse.csr_array((np.ones(len(nodes), np.float32), (nodes, partners[nodes])), (n, n))
