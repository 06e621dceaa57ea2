"""Matching two sparse graphs, in memory that grows with their edges."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from matchless.assignment.api import assign
from matchless.quadratic.annealing import Edges, sweep
from matchless.quadratic.budget import Budget, Layout
from matchless.quadratic.frank_wolfe import complete
from matchless.quadratic.graduated import GraduatedAssignment, Schedule
from matchless.quadratic.sparse_sinkhorn import Rows

# These were set on the graphs benchmark. The first schedule suits most graphs. The second suits
# those with little noise, and the third those whose degrees are all alike.
_SCHEDULES = (
    Schedule(odds=200, first_sharpness=4, last_sharpness=6, steps=30, degree_weight=2.5),
    Schedule(odds=200, first_sharpness=5, last_sharpness=7, steps=30, degree_weight=15),
    Schedule(odds=30, first_sharpness=3, last_sharpness=5, steps=60, degree_weight=1),
)
# A descent can get one region right and another wrong. It is grown again from this share of the
# nodes, those whose surroundings up to this many edges away agree best.
_TRUSTED, _SURROUNDINGS = 0.25, 2
# That is skipped if no region is in doubt: if the agreement at this low quantile of the nodes is at
# least this share of the trusted nodes' agreement.
_WORST_NODES, _EVEN = 0.02, 0.7
_REGROWTHS, _LEAST_GAIN = 8, 0.003  # Regrowing goes on while it adds this share to the overlap.
# Even unrelated graphs can be matched so that they share about this many edges for each node. A
# matching is no accident if it gets this share of the way from there to the most overlap possible.
# By default, no other is then tried.
_CHANCE_EDGES, _CONVINCING = 1.3, 0.4
# Weighted graphs are matched with their weights raised to each of these powers. At the low one,
# a few heavy edges cannot drown the structure, and at 1 the descent follows the true objective.
_WEIGHT_POWERS = (0.25, 1)
# After rounding, sweeps at temperature 0 place the nodes that the plan was unsure of. They end at
# the first number, or after as many as the second without a gain.
_POLISHING_SWEEPS, _IDLE_SWEEPS = 50, 8
# A node with at most this many matched edges may have to try each neighbour of a hub to find its
# place. At the end, such nodes share as many moves as this many sweeps would make.
_LOOSE_EDGES, _LOOSE_SWEEPS = 2, 20
# The first annealing is this long, and each further one twice the last, up to the second number.
_ANNEALING_SWEEPS, _MOST_SWEEPS = 1000, 1_000_000
_HOT, _COLD = 0.3, 0.08  # Its temperatures, as shares of what a common edge is worth.


class Graphs:
    """Maximise the overlap ``Σ first[i, j] * second[p[i], p[j]]``, whose negative is the cost.

    Args:
        first: Weights that are not negative, in float64. Isolated nodes make up for a smaller size.
        second: Likewise.
        fixed: The place of each node that must keep one, and -1 for the others.

    Attributes:
        links: The edges of each node of ``first``, without loops. If both graphs are directed, it
            has twice the columns: the outgoing edges, and then the incoming ones.
        partner_links: The same for ``second``.
    """

    def __init__(
        self, first: sparse.csr_array, second: sparse.csr_array, fixed: np.ndarray
    ) -> None:
        self.size = n = second.shape[0]
        self.fixed = np.pad(fixed, (0, n - len(fixed)), constant_values=-1)
        first = first.copy()
        first.resize(n, n)
        loops = first.diagonal(), second.diagonal()
        first, second = (g - sparse.diags_array(g.diagonal()) for g in (first, second))
        if (first != first.T).nnz and (second != second.T).nnz:
            both = [sparse.hstack([graph, graph.T], format="csr") for graph in (first, second)]
        else:
            both = [sparse.csr_array(first + first.T), sparse.csr_array(second + second.T) / 2]
        for links in both:
            links.eliminate_zeros()
            links.sort_indices()
        self.links, self.partner_links = both
        self.edges = Edges(Rows.of(both[0]), Rows.of(both[1]), *loops, self.fixed < 0)

    def layout(self, permutation: np.ndarray) -> Layout:
        """Return ``permutation`` with its cost."""
        loops = self.edges.loops @ self.edges.partner_loops[permutation]
        return Layout(permutation, -self._common(permutation).sum() / 2 - loops)

    def agreement(self, permutation: np.ndarray) -> np.ndarray:
        """Return the share of matched edges around each node, or NaN if it has no edge."""
        degrees, edges = np.diff(self.links.indptr), self.links.sign()
        larger = np.maximum(degrees, np.diff(self.partner_links.indptr)[permutation])
        agreement = self._common(permutation).sign().sum(1) / np.maximum(larger, 1)
        for _ in range(_SURROUNDINGS):
            agreement = (agreement + edges @ np.resize(agreement, edges.shape[1])) / (1 + degrees)
        return np.where(degrees > 0, agreement, np.nan)

    def loose_nodes(self, permutation: np.ndarray) -> np.ndarray:
        """Return the movable nodes that have too few matched edges to pin them down."""
        matched = self._common(permutation).sign().sum(1)
        return np.flatnonzero((matched <= _LOOSE_EDGES) & self.edges.movable)

    def may_be_isomorphic(self) -> bool:
        """Return whether the two graphs have the same degrees."""
        ours, theirs = (
            np.sort(np.diff(links.indptr)) for links in (self.links, self.partner_links)
        )
        return np.array_equal(ours, theirs)

    def _common(self, permutation: np.ndarray) -> sparse.csr_array:
        """Return each link's weight times that of the link that it is laid on."""
        columns = np.concatenate([permutation, permutation + self.size])[: self.links.shape[1]]
        return self.links.multiply(self.partner_links[permutation][:, columns])

    def lower_bound(self) -> float:
        """Return the cost of laying the heaviest edges on each other, as an isomorphism does."""

        def paired(a: np.ndarray, b: np.ndarray) -> float:
            count = min(len(a), len(b))
            return float(np.sort(a)[::-1][:count] @ np.sort(b)[::-1][:count])

        loops = paired(self.edges.loops, self.edges.partner_loops)
        return -paired(self.links.data, self.partner_links.data) / 2 - loops


class GraphSearch:
    """One search for a matching. A step is one sweep of the annealing over all nodes."""

    def __init__(self, graphs: Graphs, budget: Budget, seeds: np.random.SeedSequence) -> None:
        self._graphs, self._budget, self._seeds = graphs, budget, seeds
        fewer = min(graphs.links, graphs.partner_links, key=lambda links: links.nnz)
        nodes = np.count_nonzero(np.diff(fewer.indptr))
        chance = min(_CHANCE_EDGES * nodes / max(fewer.nnz / 2, 1), 1)
        if graphs.may_be_isomorphic():
            chance = 1  # Then only an isomorphism convinces.
        self._convincing = (chance + _CONVINCING * (1 - chance)) * graphs.lower_bound()

    def first_layout(self, start: np.ndarray | None) -> Layout:
        """Return the best of ``start`` and of the graduated assignments."""
        graphs, budget = self._graphs, self._budget
        best = graphs.layout(complete(graphs.fixed) if start is None else start)
        if best.cost <= budget.enough or not (graphs.links.nnz and graphs.partner_links.nnz):
            return best
        if start is not None and budget.max_steps == 0:
            return best
        budget.cut_short = True  # This holds until one descent has ended in time.
        for index, schedule in enumerate(_SCHEDULES):
            budget.run.stage("Matching graphs", (index + 1) / (index + 2))
            for links, partner_links in self._weightings():
                descent = GraduatedAssignment(
                    links, partner_links, graphs.fixed, schedule, budget.run
                )
                plan = descent.from_degrees()
                budget.cut_short &= budget.late()
                best = min(best, self._regrow(self._round(plan), descent), key=_cost)
                if budget.late() or best.cost <= budget.enough:
                    return best
            if budget.default and best.cost <= self._convincing:
                break
        return self._place_loose_nodes(best)

    def improve(self, best: Layout) -> Layout:
        """Anneal until the budget is spent. By default that is once, and only where in doubt."""
        graphs, budget = self._graphs, self._budget
        if budget.default and best.cost <= self._convincing:
            return best
        means = [links.sum() / max(links.nnz, 1) for links in (graphs.links, graphs.partner_links)]
        sweeps = _ANNEALING_SWEEPS
        while not budget.spent(best):
            sweeps = int(min(sweeps, _MOST_SWEEPS, budget.max_steps - budget.steps))
            best = self._anneal(best, means[0] * means[1] * np.geomspace(_HOT, _COLD, sweeps))
            sweeps *= 2
            if budget.default:
                break
        return best

    def _weightings(self) -> Iterator[list[sparse.csr_array]]:
        """Yield the links of both graphs, with weights whose mean is 1."""
        both = self._graphs.links, self._graphs.partner_links
        weighted = all(links.data.min() < links.data.max() for links in both)
        for power in _WEIGHT_POWERS if weighted else [None]:
            powers = [links.sign() if power is None else links.power(power) for links in both]
            yield [links / links.data.mean() for links in powers]

    def _regrow(self, best: Layout, descent: GraduatedAssignment) -> Layout:
        """Descend again from the surest part of ``best``, for as long as that pays."""
        for _ in range(_REGROWTHS):
            if self._budget.late() or best.cost <= self._budget.enough:
                break
            agreement = self._graphs.agreement(best.permutation)
            worst, least = np.nanquantile(agreement, [_WORST_NODES, 1 - _TRUSTED])
            if best.cost <= self._convincing and worst >= _EVEN * least:
                break
            trusted = np.where(agreement >= least, best.permutation, -1)
            again = self._round(descent.from_partners(trusted))
            pays, best = again.cost < (1 + _LEAST_GAIN) * best.cost, min(best, again, key=_cost)
            if not pays:
                break
        return best

    def _round(self, plan: sparse.csr_array) -> Layout:
        """Return the permutation with the most probability under ``plan``, polished."""
        run, wishes = self._budget.run, self._graphs.fixed.copy()
        best = assign(-plan, unmatched_cost=0, threads=run.count, progress=False)
        wishes[best.rows] = best.cols
        return self._anneal(self._graphs.layout(complete(wishes)), np.zeros(_POLISHING_SWEEPS))

    def _place_loose_nodes(self, best: Layout) -> Layout:
        """Give many more moves to the nodes that have few matched edges, taking none that loses."""
        graphs, place_of = self._graphs, best.permutation.copy()
        loose = graphs.loose_nodes(place_of)
        nodes = np.tile(loose, _LOOSE_SWEEPS * graphs.size // max(len(loose), 1))
        draws = np.random.default_rng(self._seeds.spawn(1)[0]).random((len(nodes), 3))
        sweep(graphs.edges, place_of, place_of.argsort(), nodes, draws, 0.0)
        return min(best, graphs.layout(place_of), key=_cost)

    def _anneal(self, best: Layout, temperatures: np.ndarray) -> Layout:
        """Sweep once at each temperature, and return the best layout that a sweep ended on."""
        graphs, budget = self._graphs, self._budget
        random = np.random.default_rng(self._seeds.spawn(1)[0])
        place_of, node_at, cost = best.permutation.copy(), best.permutation.argsort(), best.cost
        nodes, idle = np.flatnonzero(graphs.edges.movable), 0
        for temperature in temperatures:
            if budget.spent(best) or (temperature == 0 and idle >= _IDLE_SWEEPS):
                break
            draws = random.random((len(nodes), 3))
            cost -= sweep(graphs.edges, place_of, node_at, nodes, draws, temperature)
            budget.steps, idle = budget.steps + 1, idle + 1
            if cost < best.cost:
                best, idle = Layout(place_of.copy(), cost), 0
        return graphs.layout(best.permutation)  # The running cost has gathered rounding errors.


def _cost(layout: Layout) -> float:
    return layout.cost
