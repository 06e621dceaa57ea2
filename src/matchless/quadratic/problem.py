"""The dense form of a problem: square, to be minimised, with no fixed pairs or diagonals."""

from typing import NamedTuple

import numpy as np

from matchless.costs.duplicates import first_equal_rows
from matchless.runtime.kernel import summing_kernel, unsigned

LANES = 16  # The tabu search reads its rows in vectors of this many numbers.
_ALIASED_WIDTH = 128  # At multiples of this width, a whole column falls into a few cache sets.
# A swap's change adds up four entries of the gradient. While all of those are multiples of 1/2 and
# below this, float32 holds them exactly, and the search is twice as fast.
_FLOAT32_GRADIENT = 2.0**21


class Tables(NamedTuple):
    """A problem as the tabu search reads it, in float32 wherever that is exact.

    Items of one kind are interchangeable, and so are places of one kind. Here the items are
    numbered kind by kind. Rows of floats are padded with zeros to a multiple of ``LANES``.

    Attributes:
        flows: For each term, the flow between an item of each kind and each item.
        couplings: What the distance between two such items adds to the change that their swap
            makes, beyond what the gradient shows.
        distances: For each term, the distances between the places.
        linear: The cost of an item of each kind in each place.
        item_kinds: The kind of each item.
        kind_starts: The first item of each kind, and then the number of items.
        panel_heights: For each ``LANES`` items, how many items are of a kind before their last.
        place_kinds: The kind of each place.
    """

    flows: np.ndarray
    couplings: np.ndarray
    distances: np.ndarray
    linear: np.ndarray
    item_kinds: np.ndarray
    kind_starts: np.ndarray
    panel_heights: np.ndarray
    place_kinds: np.ndarray


class Problem:
    """Minimise ``Σ linear[i, p[i]] + ½ Σ flows[t, i, j] * distances[t, p[i], p[j]]``.

    Term ``t = 0`` is the symmetric part of both matrices. Term 1, the antisymmetric part, exists
    only if neither matrix is symmetric. Mixed terms sum to zero.

    Args:
        flow: Float64, shape ``(n, n)``.
        distance: Likewise.
        linear: Likewise.

    Attributes:
        flows: Shape ``(terms, n, n)``, with zero diagonals.
        distances: Likewise.
        linear: Shape ``(n, n)``. It takes over the cost of the diagonals.
        items_by_kind: The items as ``tables`` numbers them: kind by kind, the largest kind last.
        movers: How many items are not of the largest kind. Their places decide the whole layout.
    """

    def __init__(self, flow: np.ndarray, distance: np.ndarray, linear: np.ndarray) -> None:
        self.size = n = len(flow)
        flows, distances = [flow + flow.T], [(distance + distance.T) / 2]
        if (flow != flow.T).any() and (distance != distance.T).any():
            flows.append(flow - flow.T)
            distances.append((distance - distance.T) / 2)
        self._item_kinds = kinds = first_equal_rows(np.hstack([*flows, linear]))
        place_kinds = first_equal_rows(np.hstack([*distances, linear.T]))
        kind_sizes = np.bincount(kinds)[kinds]
        self.items_by_kind, self.movers = np.lexsort((kinds, kind_sizes)), int(n - kind_sizes.max())
        # Items of one kind have equal rows, so the flow between two is their diagonal entry.
        np.fill_diagonal(flows[0], np.where(kind_sizes > 1, flows[0].diagonal(), 0))
        np.fill_diagonal(distances[0], 0)
        linear = linear + np.outer(flow.diagonal(), distance.diagonal())

        largest = np.abs(linear).max() + sum(
            np.abs(a).sum(1).max() * np.abs(b).max() for a, b in zip(flows, distances, strict=True)
        )
        whole = all((matrix == matrix.round()).all() for matrix in (flow, distance, linear))
        dtype = np.float32 if whole and largest < _FLOAT32_GRADIENT else np.float64
        self.flows, self.linear = np.array(flows, dtype), linear.astype(dtype, order="C")
        self.tables = self._tabulate(np.array(distances, dtype), place_kinds)
        self.distances = self.tables.distances[..., :n]
        np.fill_diagonal(self.flows[0], 0)
        self._places_are_geometry = np.count_nonzero(distances[0]) >= np.count_nonzero(
            self.flows[0]
        )

    def _tabulate(self, distances: np.ndarray, place_kinds: np.ndarray) -> Tables:
        """Return the tables, while ``flows`` still has the flow within a kind on its diagonal."""
        n, items = self.size, self.items_by_kind
        begins = np.diff(self._item_kinds[items], prepend=-1) != 0
        kinds, starts, examples = begins.cumsum() - 1, np.flatnonzero(begins), items[begins]
        flows, within = self.flows[:, examples[:, None], items], self.flows[0].diagonal()
        couplings = 2 * flows[0] - within[examples, None] - within[items]
        last_of_panels = np.minimum(np.arange(LANES, n + LANES, LANES), n) - 1
        return Tables(
            _padded(flows),
            _padded(couplings),
            _padded(distances),
            _padded(self.linear[examples]),
            kinds,
            np.append(starts, n),
            starts[kinds[last_of_panels]],
            place_kinds,
        )

    def cost(self, permutation: np.ndarray) -> float:
        """Return the objective."""
        return _cost(self.flows, self.tables.distances, self.linear, permutation)

    def gradient(self, permutation: np.ndarray) -> np.ndarray:
        """Return what each item would cost in each place, were all the others to stay."""
        gradient = self.flows[0] @ self.distances[0, permutation]
        gradient += self.linear
        if len(self.flows) == 2:
            gradient -= self.flows[1] @ self.distances[1, permutation]
        return gradient

    def neighbourhood(self, permutation: np.ndarray, item: int) -> np.ndarray:
        """Mark the half of the items that stand nearest to ``item``.

        The two matrices may come in either order, and the one with fewer zeros is the geometry.
        """
        if self._places_are_geometry:
            distances = self.distances[0, permutation[item], permutation]
        else:
            distances = self.flows[0, item]
        return distances <= np.partition(distances, self.size // 2)[self.size // 2]

    def occupants(self, permutation: np.ndarray) -> np.ndarray:
        """Return the kind of item in each place, which is all that the cost depends on."""
        kinds = np.empty(self.size, np.int64)
        kinds[permutation] = self._item_kinds
        return kinds

    def aligned(self, permutation: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return ``permutation`` with interchangeable items exchanged to agree with ``other``."""
        kinds, occupants = self._item_kinds, self.occupants(permutation)
        moved = np.flatnonzero(occupants[other] != kinds)
        places, result = other[moved], other.copy()
        # The items that cannot agree share out the places that are left, each among its own kind.
        result[moved[kinds[moved].argsort()]] = places[occupants[places].argsort()]
        return result

    def lower_bound(self) -> float:
        """Return the cost of pairing the largest flows with the smallest distances.

        The bound is weak, but an isomorphism between two graphs reaches it.
        """
        apart = ~np.eye(self.size, dtype=bool)
        bound = max(self.linear.min(axis).sum(dtype=float) for axis in (0, 1))
        for flow, distance in zip(self.flows, self.distances, strict=True):
            bound += np.sort(flow[apart])[::-1].astype(float) @ np.sort(distance[apart]) / 2
        return float(bound)


def _padded(table: np.ndarray) -> np.ndarray:
    """Return a copy of ``table`` whose rows are whole vectors."""
    n = table.shape[-1]
    width = n + -n % LANES
    width += LANES if width % _ALIASED_WIDTH == 0 else 0
    padded = np.zeros((*table.shape[:-1], width), table.dtype)
    padded[..., :n] = table
    return padded


@summing_kernel
def _cost(
    flows: np.ndarray, distances: np.ndarray, linear: np.ndarray, place_of: np.ndarray
) -> float:
    total = 0.0
    for i in range(len(place_of)):
        here, row = place_of[i], 0.0
        for term in range(len(flows)):
            for j in range(i):  # The terms are symmetric, so this half needs no factor of 1/2.
                distance = distances[term, here, unsigned(place_of[j])]
                row += np.float64(flows[term, i, j]) * distance
        total += row + linear[i, here]
    return total
